"""Stand-ins for Python's own numbers, which differ from NumPy's: `True + True` is 2, and `1 / 0.0` raises."""

import cmath
import operator
import sys
import traceback
from typing import Any, ClassVar

from ..core.op import Function, Value
from .inputs import PYTHON_NUMBERS
from .layers import is_traced, layers_of, outline, peek
from .refusals import heeding_refusals
from .stand_ins import StandIn, answer_as_values_would, retype
from .tensor import Tensor


class Number(StandIn):
    __slots__ = ()
    python_type: ClassVar[type]

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.python_type

    def is_integer(self) -> bool:
        return bool(self % 1 == 0)


_BY_TYPE: dict[type, type] = {
    kind: type(f"Python{kind.__name__.title()}", (Number,), {"__slots__": (), "python_type": kind})
    for kind in (bool, int, float, complex)
}
_TYPE_OF = {kind: kind for kind in PYTHON_NUMBERS} | {cls: kind for kind, cls in _BY_TYPE.items()}
_RANK = {bool: 1, int: 1, float: 2, complex: 3}
_BY_RANK = {1: _BY_TYPE[int], 2: _BY_TYPE[float], 3: _BY_TYPE[complex]}


def like(model: object, tensor: Value) -> Value:
    """`tensor`, which nobody else has yet, made to act as a Python number if `model` is or acts as one."""
    if model.__class__ in PYTHON_NUMBERS and isinstance(tensor, StandIn):
        retype(tensor, _BY_TYPE[model.__class__])
    return tensor


def _python_type(value: object) -> type | None:
    kind = _TYPE_OF.get(type(value))
    return value.__class__ if kind is None and isinstance(value, StandIn) else kind


def _arithmetic(name: str, reflected: bool) -> Function:
    inherited = getattr(StandIn, f"__{'r' * reflected}{name}__")
    least = 2 if name == "truediv" else 1
    may_raise = name in ("truediv", "floordiv", "mod", "pow")

    def method(self: Number, other: Value) -> Any:
        if name == "mul" and self.python_type is int and isinstance(other, list | tuple | str):
            return NotImplemented  # `[v] * n` is the list's own business
        result, rank = inherited(self, other), _RANK.get(_python_type(other))  # type: ignore[arg-type]
        if rank and isinstance(result, StandIn):
            retype(result, _BY_RANK[max(least, rank, _RANK[self.python_type])])
            if (
                may_raise
                and not cmath.isfinite(outline(result))
                and _might_be_caught()
                and not is_traced(result)
            ):
                operands = [x.__class__(peek(x)) for x in ((other, self) if reflected else (self, other))]
                getattr(operator, name)(*operands)  # raises if Python would
        return result

    return method


def _might_be_caught() -> bool:
    """Whether the user's function has a `try`. Without one, inf is as loud as an error, and `where` can drop it."""
    for frame, _ in traceback.walk_stack(sys._getframe(2)):
        if frame.f_code is heeding_refusals.__code__:
            break
        if frame.f_code.co_exceptiontable:
            return True
    return False


def comparison(name: str) -> Function:
    """Python's numbers compare to Python's own True or False, which add as integers and can be tested with `is`."""
    inherited = getattr(StandIn, f"__{name}__")

    def method(self: Number, other: Value) -> Any:
        result = inherited(self, other)
        is_known = all(part._node.layer.has_numbers for part in layers_of(result))
        return bool(result) if _python_type(other) in PYTHON_NUMBERS and is_known else result

    return method


def _unary(name: str) -> Function:
    inherited = getattr(Tensor, f"__{name}__")
    return lambda self: like(getattr(operator, name)(self.python_type(1)), inherited(self))


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    setattr(Number, f"__{_name}__", _arithmetic(_name, reflected=False))
    setattr(Number, f"__i{_name}__", _arithmetic(_name, reflected=False))
    setattr(Number, f"__r{_name}__", _arithmetic(_name, reflected=True))
for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    setattr(Number, f"__{_name}__", comparison(_name))
for _name in ("neg", "pos", "abs"):
    setattr(Number, f"__{_name}__", _unary(_name))
answer_as_values_would(Number, (float,))
