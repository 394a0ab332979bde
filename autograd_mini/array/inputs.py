"""Turning what users bring into plain numeric arrays, and handing arrays back safely."""

import numbers
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from ..core.op import Function, Value
from ..core.tensor import IMMUTABLE, Tensor, operand

_MAX_AXES = 64
PYTHON_NUMBERS = frozenset({float, int, bool, complex})
NUMBERS = frozenset({*PYTHON_NUMBERS, *(np.dtype(code).type for code in "?bhilqBHILQefdgFDG")})
PLAIN_VALUES = NUMBERS | {np.ndarray}


class Wrapper:
    """Stands in for something that is not an array, such as a list, and holds Tensors."""

    def _as_array(self) -> Value:
        raise NotImplementedError

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._as_array(), dtype)

    def __array_function__(self, function: Function, types: object, args: Any, kwargs: Any) -> Any:
        return function(*unwrapped(args), **{name: unwrapped(value) for name, value in kwargs.items()})


def unwrapped(value: Any) -> Any:
    """`value`, with its array in place of each `Wrapper` that it is or holds."""
    if type(value) in (list, tuple):
        return type(value)(map(unwrapped, value))
    return value._as_array() if issubclass(type(value), Wrapper) else value


def as_array(data: Any) -> NDArray[Any]:
    """`data` as a plain ndarray of numbers in this machine's byte order. It may share memory with `data`."""
    if issubclass(type(data), np.ndarray) and type(data) is not np.ndarray:
        if isinstance(data, np.matrix):
            raise TypeError("np.matrix gives * and ** another meaning. Convert it with np.asarray(m).")
        if isinstance(data, np.ma.MaskedArray):
            _refuse_mask()
    array = np.asarray(data)
    if array.ndim > 1 and isinstance(data, list | tuple):
        _check_rows(data, array.ndim - 1)
    if array.dtype == object and all(isinstance(item, numbers.Number | np.bool_) for item in array.flat):
        array = array.astype(complex if any(isinstance(item, complex) for item in array.flat) else float)
    if array.dtype.kind not in "biufc":
        if hasattr(data, "toarray"):
            raise TypeError(
                f"A sparse {type(data).__name__} cannot be used as an array. To multiply Tensors, wrap it in "
                "autograd_mini.scipy.sparse.csr_array. Under jit, close over it instead of passing it in."
            )
        content = "strings" if array.dtype.kind in "SUT" else f"dtype {array.dtype}"
        raise TypeError(f"Expected numeric data, but got {type(data).__name__} ({content}).")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


@operand.register(object)
def _operand(value: object) -> Value:
    """Whatever users pass to an op. A list that holds Tensors is stacked, so that their gradients still flow."""
    if isinstance(value, Tensor) or type(value) in IMMUTABLE:
        return value
    if isinstance(value, Wrapper):
        return value._as_array()
    if isinstance(value, list | tuple) and _holds_tensors(value, _MAX_AXES):
        return np.stack([operand(item) for item in value])
    return as_array(value)


def _holds_tensors(items: Any, depth: int) -> bool:
    kinds = set(map(type, items))
    if any(issubclass(kind, Tensor | Wrapper) for kind in kinds):
        return True
    has_rows = depth > 0 and not kinds.isdisjoint((list, tuple))
    return has_rows and any(_holds_tensors(row, depth - 1) for row in items if type(row) in (list, tuple))


def _check_rows(rows: Any, depth: int) -> None:
    """NumPy also drops the masks of arrays that lie up to `depth` deep in a list."""
    for row in rows:
        if isinstance(row, list | tuple):
            if depth > 1:
                _check_rows(row, depth - 1)
        elif type(row) is not np.ndarray and isinstance(row, np.ma.MaskedArray):
            _refuse_mask()


def _refuse_mask() -> NoReturn:
    raise TypeError("A masked array would lose its mask. Use m.filled(value), and np.where for the mask.")


def read_only(value: Any) -> NDArray[Any]:
    view = np.asarray(value).view()
    view.flags.writeable = False
    return view


class Data(np.ndarray[Any, np.dtype[Any]]):
    """What `Tensor.data` gives: a read-only array whose refusal to be written names the fix."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:  # type: ignore[override, unused-ignore]
        if method == "at" and isinstance(inputs[0], Data) and not inputs[0].flags.writeable:
            _refuse_write()  # NumPy's `at` ignores the flag
        if "out" in kwargs:
            if any(isinstance(out, Data) and not out.flags.writeable for out in kwargs["out"]):
                _refuse_write()
            kwargs["out"] = tuple(map(_plain, kwargs["out"]))
        if "where" in kwargs:
            kwargs["where"] = _plain(kwargs["where"])
        return getattr(ufunc, method)(*map(_plain, inputs), **kwargs)

    def __setitem__(self, key: Any, value: Any) -> None:
        if not self.flags.writeable:
            _refuse_write()
        super().__setitem__(key, value)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def _plain(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, Data) else value


def _refuse_write() -> NoReturn:
    raise ValueError(
        "A Tensor's .data is read-only, because graphs may still need the old values. "
        "Write `with ag.no_grad(): w -= step` (or `w[i] = value`), or `w.data = w.data - step`."
    )
