"""The ndarray interface of a Tensor. Each method hands its work to the NumPy function of the same name."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .. import core
from .inputs import NUMBERS, PYTHON_NUMBERS, read_only
from .modes import unrecorded
from .op import FUNCTIONS, OPS, Shape, Value

if TYPE_CHECKING:
    from .tensor import Tensor

    Binary = Callable[[Any, Any], Tensor]


def _operator(ufunc: np.ufunc) -> Callable[[Any, Any], Any]:
    return lambda self, other: core.apply.apply_two(OPS[ufunc], self, other)


def _operators(ufunc: np.ufunc) -> tuple[Binary, Binary, Binary]:
    """The plain, reflected and in-place forms."""
    return (
        _operator(ufunc),
        lambda self, other: core.apply.apply_two(OPS[ufunc], other, self),
        lambda self, other: core.dispatch.update(self, ufunc, other),
    )


def _unary(ufunc: np.ufunc) -> Callable[[Any], Tensor]:
    return lambda self: core.apply.apply_one(OPS[ufunc], self, {})


def _method(function: Any) -> Callable[..., Tensor]:
    def method(self: Tensor, *args: Any, **kwargs: Any) -> Any:
        if "dim" in kwargs or "keepdim" in kwargs:
            raise TypeError(
                f"{function.__name__} follows NumPy: write axis= for dim=, and keepdims= for keepdim=."
            )
        return core.dispatch.call(function, self, *args, **kwargs)

    method.__doc__ = f"As `np.{function.__name__}`."
    return method


def _query(function: Any) -> Callable[..., Any]:
    """A method whose result has no slope, and so is a plain array."""
    return _method(function)


def _sequence(args: tuple[Any, ...]) -> Any:
    """Methods take a shape or axes as one argument or as several."""
    return args[0] if len(args) == 1 else args


def _as_numpy_sees_them(args: tuple[Any, ...]) -> tuple[Any, ...]:
    """Under jit a Python number is a Tensor. A ufunc of such numbers alone gives a NumPy scalar, unlike an operator."""
    if any(type(getattr(arg, "_value", arg)) not in PYTHON_NUMBERS for arg in args):
        return args
    return tuple(arg.astype(arg.dtype) if isinstance(arg, ArraySurface) else arg for arg in args)


class ArraySurface:
    __slots__ = ()
    __array_priority__ = 1000
    __pandas_priority__ = 5000

    _value: Value
    _node: Any

    if TYPE_CHECKING:

        @property
        def shape(self) -> Shape: ...
        @property
        def dtype(self) -> np.dtype[Any]: ...
        def _numbers(self, what: str, explicit: bool = False) -> NDArray[Any]: ...
        def _peek(self) -> Value: ...

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if type(self._value) in PYTHON_NUMBERS:
            args = _as_numpy_sees_them(args)
        if not kwargs and method == "__call__" and ufunc in OPS:
            op = OPS[ufunc]
            return (
                core.apply.apply_one(op, args[0], kwargs) if len(args) == 1 else core.apply.apply(op, *args)
            )
        return core.dispatch.call(ufunc if method == "__call__" else (ufunc, method), *args, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return core.dispatch.call(function, *args, **kwargs)

    __add__, __radd__, __iadd__ = _operators(np.add)
    __sub__, __rsub__, __isub__ = _operators(np.subtract)
    __mul__, __rmul__, __imul__ = _operators(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operators(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(np.floor_divide)
    __mod__, __rmod__, __imod__ = _operators(np.remainder)
    __pow__, __rpow__, __ipow__ = _operators(np.power)
    __matmul__, __rmatmul__, __imatmul__ = _operators(np.matmul)
    __and__, __rand__, __iand__ = _operators(np.bitwise_and)
    __or__, __ror__, __ior__ = _operators(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operators(np.bitwise_xor)
    __lt__, __le__ = _operator(np.less), _operator(np.less_equal)
    __gt__, __ge__ = _operator(np.greater), _operator(np.greater_equal)
    __neg__, __pos__ = _unary(np.negative), _unary(np.positive)
    __abs__, __invert__ = _unary(np.absolute), _unary(np.invert)

    def __divmod__(self, other: Any) -> tuple[Tensor, Tensor]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Tensor, Tensor]:
        return self.__rfloordiv__(other), self.__rmod__(other)

    def __hash__(self) -> int:
        if type(self._value) in NUMBERS and self._node is not None and self._node.layer.level < 0:
            return hash(self._numbers("A lookup in a set or dict").item())  # a number under jit
        return id(self)

    def __eq__(self, other: object) -> Any:
        return (
            NotImplemented
            if other is None or isinstance(other, str)
            else core.apply.apply(OPS[np.equal], self, other)
        )

    def __ne__(self, other: object) -> Any:
        return (
            NotImplemented
            if other is None or isinstance(other, str)
            else core.apply.apply(OPS[np.not_equal], self, other)
        )

    exp, log, tanh = _unary(np.exp), _unary(np.log), _unary(np.tanh)
    conj = conjugate = _unary(np.conjugate)
    sum, mean, prod, var, std = map(_method, (np.sum, np.mean, np.prod, np.var, np.std))
    max, min, cumsum, cumprod = map(_method, (np.max, np.min, np.cumsum, np.cumprod))
    dot, trace, diagonal, round = map(_method, (np.dot, np.trace, np.diagonal, np.round))
    ravel, squeeze, swapaxes = map(_method, (np.ravel, np.squeeze, np.swapaxes))
    take, repeat, choose = map(_method, (np.take, np.repeat, np.choose))
    all, any, argmax, argmin = map(_query, (np.all, np.any, np.argmax, np.argmin))
    argsort, argpartition = map(_query, (np.argsort, np.argpartition))
    nonzero, searchsorted = map(_query, (np.nonzero, np.searchsorted))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def T(self) -> Tensor:
        return self._call(np.transpose)

    @property
    def mT(self) -> Tensor:
        return self.swapaxes(-1, -2)

    @property
    def real(self) -> Tensor:
        return self._call(np.real)

    @property
    def imag(self) -> Tensor:
        return self._call(np.imag)

    def _call(self, function: Any, *args: Any, **kwargs: Any) -> Tensor:
        result: Tensor = FUNCTIONS[function](self, *args, **kwargs)
        return result

    def reshape(self, *shape: Any, **kwargs: Any) -> Tensor:
        return self._call(np.reshape, _sequence(shape), **kwargs)

    def transpose(self, *axes: Any) -> Tensor:
        return self._call(np.transpose, _sequence(axes) if axes else None)

    def astype(
        self, dtype: DTypeLike, order: str = "K", casting: Any = "unsafe", *, copy: bool = True
    ) -> Tensor:
        """As for `copy`, `order` can change nothing that a Tensor shows."""
        if casting != "unsafe" and not np.can_cast(self.dtype, dtype, casting):
            raise TypeError(f"Cannot cast {self.dtype} to {np.dtype(dtype)} by the rule {casting!r}.")
        return self._call(np.astype, dtype, copy=copy)

    def copy(self, order: str = "C") -> Tensor:
        return self._call(np.copy, order)

    def flatten(self, order: str = "C") -> Tensor:
        if not isinstance(order, str):
            raise TypeError(
                "flatten follows NumPy, and takes no axes. Write t.reshape(len(t), -1), or nn.Flatten."
            )
        return self.ravel(order).copy()

    def clip(self, min: Any = None, max: Any = None, **kwargs: Any) -> Tensor:
        result: Tensor = core.dispatch.call(np.clip, self, min, max, **kwargs)
        return result

    def fill(self, value: Any) -> None:
        self[...] = value

    def sort(self, *args: Any, **kwargs: Any) -> None:
        self[...] = core.dispatch.call(np.sort, self, *args, **kwargs)

    def partition(self, *args: Any, **kwargs: Any) -> None:
        self[...] = core.dispatch.call(np.partition, self, *args, **kwargs)

    def compress(self, condition: Any, axis: int | None = None) -> Tensor:
        result: Tensor = core.dispatch.call(np.compress, condition, self, axis)
        return result

    def __getitem__(self, key: Any) -> Tensor:
        result: Tensor = FUNCTIONS[operator.getitem](self, key)
        return result

    def __setitem__(self, key: Any, value: Any) -> None:
        self._call(operator.setitem, key, value)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A 0-d Tensor has no length, and cannot be iterated over.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        values = self._numbers("Converting to an array")
        return np.array(read_only(values) if copy is False else values, dtype, copy=copy is not False)

    def __float__(self) -> float:
        return float(self._numbers("float()").item())

    def __complex__(self) -> complex:
        return complex(self._numbers("complex()").item())

    def __int__(self) -> int:
        return int(self._without_slope("int()").item())

    def __index__(self) -> int:
        return operator.index(self._without_slope("Using it as a Python integer"))

    def __bool__(self) -> bool:
        return bool(self._without_slope("A branch"))

    def __round__(self, digits: int | None = None) -> Any:
        return round(self._without_slope("round()").item(), digits)

    def __floor__(self) -> int:
        return int(math.floor(self._without_slope("math.floor()").item()))

    def __ceil__(self) -> int:
        return int(math.ceil(self._without_slope("math.ceil()").item()))

    def _without_slope(self, what: str) -> NDArray[Any]:
        return unrecorded(self._numbers, what)

    def item(self, *index: Any) -> Any:
        """One entry as a Python number."""
        return self._numbers(".item()", explicit=True).item(*index)

    def tolist(self) -> Any:
        return self._numbers(".tolist()", explicit=True).tolist()

    def __format__(self, spec: str) -> str:
        value = self._peek()
        return (
            format(np.asarray(value).item(), spec)
            if spec and np.size(value) == 1
            else format(str(self), spec)
        )

    def __repr__(self: Any) -> str:
        notes = [np.array2string(np.asarray(self._peek()), separator=", ", prefix="Tensor(")]
        if self.dtype.name not in ("float64", "int64", "bool", "complex128"):
            notes.append(f"dtype={self.dtype}")
        if self.requires_grad:
            notes.append("requires_grad=True")
        if self.name is not None:
            notes.append(f"name={self.name!r}")
        return f"Tensor({', '.join(notes)})"


def _spelt_otherwise(name: str, spelling: str) -> property:
    def refuse(_self: Any) -> None:
        raise AttributeError(f"A Tensor has no .{name}: write {spelling}.")

    return property(refuse)


# PyTorch's commonest methods. They are properties because a `__getattr__` would slow every attribute.
for _name, _spelling in {
    "view": "t.reshape(shape)",
    "permute": "t.transpose(axes)",
    "unsqueeze": "np.expand_dims(t, axis)",
    "clone": "t.copy()",
    "numel": "t.size",
    "requires_grad_": "t.requires_grad = True",
    **dict.fromkeys(("float", "double", "long", "to"), "t.astype(dtype)"),
    **{name: f"np.{name}(t, ...)" for name in ("abs", "sqrt", "pow", "sin", "cos", "matmul")},
    **{name: f"nn.{name}(t)" for name in ("relu", "sigmoid", "softmax", "log_softmax")},
}.items():
    setattr(ArraySurface, _name, _spelt_otherwise(_name, _spelling))
