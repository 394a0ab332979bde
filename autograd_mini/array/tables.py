"""The stand-in for a pandas Series or DataFrame.

pandas is not NumPy: it aligns by label, skips NaN, and divides a variance by n − 1. The common operations
here give pandas' answer. Every other one is refused, so that none silently gives NumPy's.
"""

import sys
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from ..core.op import Function, Value
from ..core.tensor import operand
from .inputs import Wrapper, unwrapped
from .refusals import ConversionError, refused
from .stand_ins import BINARY, COMPARISONS, is_asked_about
from .tensor import Tensor

_ADVICE = "Call .to_numpy() on it, or on the pandas data before they meet the transform's arguments."
_REDUCTIONS: dict[str, Function] = {
    name: getattr(np, f"nan{name}") for name in ("sum", "mean", "prod", "std", "var", "max", "min")
}
_CALL_A_METHOD = {
    *("amax", "amin", "all", "any", "argmax", "argmin", "argsort", "cumsum", "cumprod"),
    *("take", "repeat", "squeeze", "transpose", "swapaxes"),
}
"""NumPy's other functions that leave the work to an object's own method. The rest convert it to an array."""


@dataclass(frozen=True)
class UnreadIndex:
    """Row labels that a compiled program does not know, so that it serves for any. Equal tokens are equal labels."""

    token: Hashable

    def equals(self, other: object) -> bool:
        return self == other

    def __getitem__(self, key: object) -> "UnreadIndex":
        return self if key == slice(None) else UnreadIndex((self.token, repr(key)))


class Labelled(Wrapper):
    """`data` is an array or a Tensor or, for columns of several dtypes, a list of them with None for text."""

    __array_priority__ = __pandas_priority__ = 6000

    def __init__(self, data: Value, axes: Sequence[Any], is_argument: bool = False) -> None:
        self._data, self._axes, self._is_argument = data, tuple(axes), is_argument

    def __setattr__(self, name: str, value: object) -> None:
        if not name.startswith("_"):  # pandas would set a column
            _refuse("Assigning to it")
        super().__setattr__(name, value)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return sys.modules["pandas"].DataFrame if self.ndim == 2 else sys.modules["pandas"].Series

    def _as_array(self) -> Value:
        return (
            np.stack([self._column(i) for i in range(len(self._data))], 1)
            if type(self._data) is list
            else self._data
        )

    def _column(self, place: int) -> Value:
        column = self._data[place] if type(self._data) is list else self._data[:, place]
        return (
            _refuse(f"The column {self._axes[1][place]!r}, which does not hold numbers,")
            if column is None
            else column
        )

    def to_numpy(self, dtype: Any = None, copy: bool = False) -> Value:
        return self._as_array().astype(dtype or self._as_array().dtype)

    values = property(to_numpy)
    ndim = property(lambda self: len(self._axes))
    shape = property(
        lambda self: self._as_array().shape if type(self._data) is not list else (len(self), len(self._data))
    )
    size = property(lambda self: int(np.prod(self.shape)))
    columns = property(lambda self: self._axes[1] if self.ndim == 2 else self.__getattr__("columns"))
    iloc = property(lambda self: _ByPosition(self))

    @property
    def index(self) -> Any:
        return (
            _refuse("Under jit, reading row labels") if type(self._axes[0]) is UnreadIndex else self._axes[0]
        )

    @property
    def T(self) -> "Labelled":
        return Labelled(self._as_array().T, self._axes[::-1])

    def __len__(self) -> int:
        return len(
            self._data if type(self._data) is not list else next(c for c in self._data if c is not None)
        )

    def __iter__(self) -> Any:
        return iter(self._axes[1] if self.ndim == 2 else self._data)

    def __contains__(self, label: object) -> bool:
        return label in (self._axes[1] if self.ndim == 2 else self.index)

    def __bool__(self) -> bool:
        raise ValueError("The truth value of a pandas object is ambiguous.")

    def __getitem__(self, key: Any) -> Value:
        if type(key) is slice and all(type(n) in (int, type(None)) for n in (key.start, key.stop)):
            return self.iloc[key]
        if isinstance(key, Tensor | Wrapper) or (self.ndim == 2 and type(key) not in (str, int, list)):
            _refuse("This kind of index")
        labels = self._axes[1] if self.ndim == 2 else self.index
        places = sys.modules["pandas"].Series(np.arange(len(labels)), labels)
        if self.ndim == 1:
            return self.iloc[np.asarray(places[key])[()]]
        return (
            self.iloc[:, np.asarray(places.loc[key])[()]]
            if np.asarray(key).dtype != bool
            else _refuse("This kind of index")
        )

    def __setitem__(self, key: object, value: object) -> None:
        _refuse("Assigning to it")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in _REDUCTIONS:
            return lambda axis=0, **options: self._reduced(
                name, axis, **{"ddof": 1} | options if name in ("std", "var") else options
            )
        if hasattr(self.__class__, name):
            raise refused(
                AttributeError(f".{name} of a pandas object is not offered inside a transform. {_ADVICE}")
            )
        if self.ndim == 2 and name in self._axes[1]:
            return self[name]
        if hasattr(np.ndarray, name) and not is_asked_about(
            name, sys._getframe(1)
        ):  # only an array could be meant
            return getattr(self._as_array(), name)
        raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}. {_ADVICE}")

    def _reduced(self, name: str, axis: Any, **options: Any) -> Value:
        if options.keys() - {"ddof"}:
            _refuse(f"{name} with {', '.join(options)}=")
        axis = {"index": 0, "columns": 1}.get(axis, axis)
        result = _REDUCTIONS[name](self._as_array(), axis, **options)
        return result if axis is None or self.ndim == 1 else labelled(result, [self._axes[1 - axis]])

    def abs(self) -> Value:
        return np.abs(self)

    def copy(self) -> "Labelled":
        return Labelled(self._data, self._axes)

    def astype(self, dtype: Any) -> "Labelled":
        return Labelled(self.to_numpy(dtype), self._axes)

    def dot(self, other: Value) -> Value:
        return self @ other

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Value, **kwargs: Any) -> Any:
        return with_labels(ufunc, method, args, kwargs)

    def __array_function__(self, function: Function, types: object, args: Any, kwargs: Any) -> Any:
        name = function.__name__
        if args and args[0] is self and name in _REDUCTIONS and len(args) <= 2:
            options = {"axis": args[1] if args[1:] else None} | kwargs
            if self.ndim == 2 and options["axis"] is None and np.ndim(function(self.__class__(np.eye(2)))):
                options["axis"] = 0  # as pandas had it before version 3
            return self._reduced(name, **options)
        if args and args[0] is self and name in ("clip", "round", "around"):
            return labelled(function(*_aligned(args)[0], **kwargs), self._axes)
        if args and args[0] is self and name in _CALL_A_METHOD:
            _refuse(f"np.{name}")
        return super().__array_function__(function, types, args, kwargs)


class _ByPosition:
    def __init__(self, table: Labelled) -> None:
        self.table = table

    def __setitem__(self, key: object, value: object) -> None:
        _refuse("Assigning to it")

    def __getitem__(self, key: Any) -> Value:
        table = self.table
        rows, columns = key if type(key) is tuple else (key, slice(None))
        axes: list[Any] = []
        if table.ndim == 1:
            data = table._data
        elif np.ndim(columns) == 0 and type(columns) is not slice:
            data = table._column(columns)
        else:
            data = np.stack([table._column(i) for i in np.arange(table.shape[1])[columns]], 1)
            axes = [table._axes[1][columns]]
        is_one_row = np.ndim(rows) == 0 and type(rows) is not slice
        return labelled(data[rows], axes if is_one_row else [table._axes[0][rows], *axes])


def _refuse(what: str) -> NoReturn:
    raise ConversionError(f"{what} is not offered for a pandas object inside a transform. {_ADVICE}")


def labelled(data: Value, axes: Sequence[Any]) -> Value:
    """`data` with these labels: a real pandas object, if it is a plain array."""
    if not axes:
        return data
    if isinstance(data, Tensor) or any(type(axis) is UnreadIndex for axis in axes):
        return Labelled(data, axes)
    return (sys.modules["pandas"].DataFrame if len(axes) == 2 else sys.modules["pandas"].Series)(data, *axes)


def axes_of(value: Any) -> tuple[Any, ...]:
    """The labels of a pandas object or of its stand-in. Anything else has none."""
    if type(value) is Labelled:
        return value._axes
    return tuple(value.axes) if hasattr(type(value), "iloc") else ()


def _check_equal(a: Any, b: Any) -> None:
    if a is not b and not ((type(a) is UnreadIndex) == (type(b) is UnreadIndex) and a.equals(b)):
        raise ConversionError(
            "pandas would align these by their labels, which may differ. Align them before the transform or, "
            "to combine them by position, call .to_numpy() on them."
        )


def _aligned(args: Sequence[Value]) -> tuple[list[Value], tuple[Any, ...]]:
    """The numbers of elementwise operands, and the result's labels. A Series goes along a DataFrame's columns."""
    widest = max(map(axes_of, args), key=len)
    for arg in args:
        for mine, theirs in zip(axes_of(arg)[::-1], widest[::-1]):
            _check_equal(mine, theirs)
    return [operand(arg) if axes_of(arg) else unwrapped(arg) for arg in args], widest


def with_labels(ufunc: np.ufunc, method: str, args: Sequence[Value], kwargs: dict[str, Any]) -> Any:
    """A ufunc whose arguments include a pandas object."""
    if "out" in kwargs and not axes_of(kwargs["out"][0]):  # as in `array += series`
        return getattr(ufunc, method)(*_aligned(args)[0], **kwargs)
    if method != "__call__" or kwargs or ufunc.nout > 1:
        _refuse(f"This use of np.{ufunc.__name__}")
    if ufunc is np.matmul:
        left, right = map(axes_of, args)
        if left and right:
            _check_equal(left[-1], right[0])
        a, b = map(operand, args)
        result = a @ b
        if not (left[:-1] or right[1:]):
            return result
        default = [sys.modules["pandas"].RangeIndex(n) for n in result.shape]
        return labelled(
            result, [*(left[:-1] or default[: a.ndim - 1]), *(right[1:] or default[a.ndim - 1 :])]
        )
    values, axes = _aligned(args)
    result = ufunc(*values)
    if result.shape != next(x.shape for x, arg in zip(values, args) if len(axes_of(arg)) == len(axes)):
        raise ValueError(f"pandas cannot broadcast to shape {result.shape}. {_ADVICE}")
    return labelled(result, axes)


def _operator(ufunc: np.ufunc, reflected: bool = False) -> Function:
    return lambda *args: with_labels(ufunc, "__call__", args[::-1] if reflected else args, {})


def _in_place(ufunc: np.ufunc) -> Function:
    """As in pandas, `s += 1` shows under every name that `s` has."""

    def method(self: Labelled, other: Value) -> Labelled:
        if self._is_argument:
            _refuse("Changing an argument in place")
        result = with_labels(ufunc, "__call__", (self, other), {})
        self._data, self._axes = operand(result), axes_of(result)
        return self

    return method


for _name, _ufunc in BINARY.items():
    setattr(Labelled, f"__i{_name}__", _in_place(_ufunc))
    setattr(Labelled, f"__r{_name}__", _operator(_ufunc, reflected=True))
for _name, _ufunc in (BINARY | COMPARISONS | {"eq": np.equal, "ne": np.not_equal}).items():
    setattr(Labelled, f"__{_name}__", _operator(_ufunc))
for _name, _ufunc in {
    "neg": np.negative,
    "pos": np.positive,
    "abs": np.absolute,
    "invert": np.invert,
}.items():
    setattr(Labelled, f"__{_name}__", _operator(_ufunc))
