"""The Tensors that a traced function sees in place of its arrays and numbers."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..array.inputs import PYTHON_NUMBERS, read_only
from ..array.layers import numbers
from ..array.scalars import comparison
from ..array.stand_ins import StandIn, answer_as_values_would
from ..array.tensor import Tensor
from ..core.op import Value
from ..core.tensor import wrap
from .program import Var


class Traced(StandIn):
    """An array or a number that is an input of the program, or is computed from one."""

    __slots__ = ()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Value, **kwargs: Any) -> Any:
        # Given only Python numbers, a ufunc returns a NumPy scalar, where an operator would return a Python number.
        if all(type(getattr(arg, "_value", arg)) in PYTHON_NUMBERS for arg in args):
            args = tuple(arg.astype(arg.dtype) if isinstance(arg, Tensor) else arg for arg in args)
        return super().__array_ufunc__(ufunc, method, *args, **kwargs)

    def __format__(self, spec: str) -> str:
        return format(numbers(self, "Formatting"), spec)

    def __str__(self) -> str:
        return str(numbers(self, "Formatting"))

    def __repr__(self) -> str:
        return repr(numbers(self, "Formatting"))

    def __mul__(self, other: Any) -> Any:
        return NotImplemented if self._repeats(other) else super().__mul__(other)

    def __rmul__(self, other: Any) -> Any:
        return NotImplemented if self._repeats(other) else super().__rmul__(other)

    def _repeats(self, other: object) -> bool:
        """Whether this is the `n` of `[v] * n`. Python does that itself, if we decline."""
        return isinstance(self._value, int | np.integer) and isinstance(other, list | tuple | str)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        # Where NumPy would share memory, a write to a copy would be lost.
        values = numbers(self, "Converting to an array")
        return np.array(read_only(values) if type(values) is np.ndarray else values, dtype, copy=copy)


class TracedNumber(Traced):
    """A Python number. The trace holds it as one, so its arithmetic is Python's already."""

    __slots__ = ()
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = map(comparison, ("lt", "le", "gt", "ge", "eq", "ne"))
    __hash__ = Traced.__hash__


Traced._result_type = Traced
answer_as_values_would(TracedNumber, (float,))


def as_traced(value: Value, var: Var) -> Any:
    return wrap(value, var, TracedNumber if var.weak else Traced)
