"""Turning what users bring into plain numeric arrays, and handing arrays back safely."""

import numbers
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from ..core.op import Value
from ..core.tensor import IMMUTABLE, Tensor, operand

PYTHON_NUMBERS = frozenset({float, int, bool, complex})
NUMBERS = frozenset({*PYTHON_NUMBERS, *(np.dtype(code).type for code in "?bhilqBHILQefdgFDG")})


class ConversionError(TypeError):
    """A Tensor was used where its gradient, its batch or its place in a compiled program would be lost."""


def as_array(data: Any) -> NDArray[Any]:
    """`data` as a plain ndarray of numbers in this machine's byte order. It may share memory with `data`."""
    if isinstance(data, np.ndarray) and type(data) is not np.ndarray:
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
            raise TypeError(f"A sparse {type(data).__name__} is not supported. Use .toarray(), or defop.")
        content = "strings" if array.dtype.kind in "SUT" else f"dtype {array.dtype}"
        raise TypeError(f"Expected numeric data, but got {type(data).__name__} ({content}).")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


@operand.register(object)
def _operand(value: object) -> Value:
    """Whatever users pass to an op. A list that holds Tensors is stacked, so that their gradients still flow."""
    if isinstance(value, Tensor) or type(value) in IMMUTABLE:
        return value
    if isinstance(value, list | tuple):
        try:
            return as_array(value)
        except ConversionError:
            return np.stack([operand(item) for item in value])
    return as_array(value)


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
