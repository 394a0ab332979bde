"""The ndarray interface of a Tensor. Each method hands its work to the NumPy function of the same name."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..core.modes import current_context, unrecorded
from ..core.op import FUNCTIONS, OPS, Function
from ..core.tensor import Tensor as CoreTensor
from ..core.tensor import dispatch
from .advice import PACKAGE, package_of
from .functions import call, update
from .inputs import read_only
from .layers import as_text, is_traced, numbers
from .refusals import refused
from .shortcuts import binary, dispatch_one
from .views import is_scalar

if TYPE_CHECKING:
    from . import signatures as takes
    from .signatures import Operand
    from .tensor import Tensor


def _unary(ufunc: np.ufunc) -> takes.Unary:
    return cast("takes.Unary", lambda self: dispatch_one(OPS[ufunc], self))


def _in_place(ufunc: np.ufunc) -> takes.Binary:
    return cast("takes.Binary", lambda self, other: update(self, ufunc, other))


def _operators(ufunc: np.ufunc) -> tuple[takes.Binary, takes.Binary, takes.Binary]:
    """The plain, reflected and in-place forms."""
    return binary(ufunc), binary(ufunc, True), _in_place(ufunc)


def _method(function: Function) -> Any:
    def method(self: Tensor, *args: Any, **kwargs: Any) -> Any:
        if "dim" in kwargs or "keepdim" in kwargs:
            raise TypeError(
                f"{function.__name__} follows NumPy: write axis= for dim=, and keepdims= for keepdim=."
            )
        return call(function, (self, *args), kwargs)

    method.__doc__ = f"As `np.{function.__name__}`."
    return method


def _sequence(args: tuple[Any, ...]) -> Any:
    """Methods take a shape or axes as one argument or as several."""
    return args[0] if len(args) == 1 else args


class ArrayMethods(CoreTensor):
    __slots__ = ()
    # Above a DataFrame's, so that pandas leaves an operation with a Tensor to the Tensor.
    __array_priority__ = __pandas_priority__ = 5000

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if ufunc is np.isnan:
            self._check_caller()
        if method == "__call__" and not kwargs and ufunc in OPS:
            if len(args) == 2:
                return binary(ufunc)(*args)
            return dispatch_one(OPS[ufunc], args[0]) if len(args) == 1 else dispatch(OPS[ufunc], args)
        return call(ufunc if method == "__call__" else (ufunc, method), args, kwargs)

    def _dispatch_pair(self, ufunc: np.ufunc, a: object, b: object) -> Any:
        """The general way for two arguments, of which this Tensor is one."""
        return dispatch(OPS[ufunc], (a, b))

    def _check_caller(self) -> None:
        """SciPy's root finders test a value with `isnan` or `==`. If it passes, they return a root with no slope."""
        caller = sys._getframe(2)
        caller = caller.f_back if package_of(caller) == PACKAGE and caller.f_back else caller
        if str(caller.f_globals.get("__name__")).startswith("scipy.optimize"):
            numbers(self, "SciPy's solver")

    def __array_function__(self, function: object, types: object, args: Any, kwargs: Any) -> Any:
        return call(function, args, kwargs)

    __add__, __radd__, __iadd__ = _operators(np.add)
    __sub__, __rsub__, __isub__ = _operators(np.subtract)
    __mul__, __rmul__, __imul__ = _operators(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operators(np.divide)
    __matmul__, __rmatmul__, __imatmul__ = _operators(np.matmul)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(np.floor_divide)
    __mod__, __rmod__, __imod__ = _operators(np.remainder)
    __pow__, __rpow__, __ipow__ = _operators(np.power)
    __and__, __rand__, __iand__ = _operators(np.bitwise_and)
    __or__, __ror__, __ior__ = _operators(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operators(np.bitwise_xor)
    __lt__: takes.Comparison = binary(np.less)
    __le__: takes.Comparison = binary(np.less_equal)
    __gt__: takes.Comparison = binary(np.greater)
    __ge__: takes.Comparison = binary(np.greater_equal)
    __neg__ = _unary(np.negative)
    __pos__, __abs__, __invert__ = _unary(np.positive), _unary(np.absolute), _unary(np.invert)

    def __divmod__(self, other: Operand) -> tuple[Tensor, Tensor]:
        return self // other, self % other

    def __rdivmod__(self, other: Operand) -> tuple[Tensor, Tensor]:
        return self.__rfloordiv__(other), self.__rmod__(other)

    def __hash__(self) -> int:
        return id(self)

    def __eq__(self, other: object) -> Any:
        if not self.shape:
            self._check_caller()
        return (
            NotImplemented
            if other is None or isinstance(other, str)
            else dispatch(OPS[np.equal], (self, other))
        )

    def __ne__(self, other: object) -> Any:
        return (
            NotImplemented
            if other is None or isinstance(other, str)
            else dispatch(OPS[np.not_equal], (self, other))
        )

    exp, log, tanh = _unary(np.exp), _unary(np.log), _unary(np.tanh)
    sum: takes.Sum = _method(np.sum)
    prod: takes.Sum = _method(np.prod)
    mean: takes.Mean = _method(np.mean)
    var: takes.Spread = _method(np.var)
    std: takes.Spread = _method(np.std)
    max: takes.Extreme = _method(np.max)
    min: takes.Extreme = _method(np.min)
    cumsum: takes.Running = _method(np.cumsum)
    cumprod: takes.Running = _method(np.cumprod)
    dot: takes.Dot = _method(np.dot)
    trace: takes.Trace = _method(np.trace)
    diagonal: takes.Diagonal = _method(np.diagonal)
    round: takes.Round = _method(np.round)
    ravel: takes.Ravel = _method(np.ravel)
    squeeze: takes.Squeeze = _method(np.squeeze)
    swapaxes: takes.SwapAxes = _method(np.swapaxes)
    take: takes.Take = _method(np.take)
    repeat: takes.Repeat = _method(np.repeat)
    choose: takes.Choose = _method(np.choose)
    all: takes.Truth = _method(np.all)
    any: takes.Truth = _method(np.any)
    argmax: takes.Position = _method(np.argmax)
    argmin: takes.Position = _method(np.argmin)
    argsort: takes.ArgSort = _method(np.argsort)
    argpartition: takes.ArgPartition = _method(np.argpartition)
    nonzero: takes.NonZero = _method(np.nonzero)
    searchsorted: takes.SearchSorted = _method(np.searchsorted)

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

    def reshape(self, *shape: int | Sequence[int], order: str = "C", copy: bool | None = None) -> Tensor:
        return self._call(np.reshape, _sequence(shape), order, copy=copy)

    def transpose(self, *axes: int | Sequence[int] | None) -> Tensor:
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

    def flatten(self, order: takes.Order = "C") -> Tensor:
        if not isinstance(order, str):
            raise TypeError(
                "flatten follows NumPy, and takes no axes. Write t.reshape(len(t), -1), or nn.Flatten."
            )
        return self.ravel(order).copy()

    def clip(self, min: Operand | None = None, max: Operand | None = None, **kwargs: Any) -> Tensor:
        result: Tensor = call(np.clip, (self, min, max), kwargs)
        return result

    def conjugate(self) -> Tensor:
        """As in NumPy, the method gives a real array itself, where `np.conjugate` gives a copy."""
        return cast("Tensor", dispatch(OPS[np.conjugate], (self,)) if self.dtype.kind == "c" else self)

    conj = conjugate

    def fill(self, value: Operand) -> None:
        if np.ndim(value):
            raise ValueError("fill takes one number. To assign an array, write t[...] = values.")
        if not is_scalar(self):  # a NumPy scalar cannot change, so its `fill` does nothing
            self[...] = value

    def sort(self, *args: Any, **kwargs: Any) -> None:
        self[...] = call(np.sort, (self, *args), kwargs)

    def partition(self, *args: Any, **kwargs: Any) -> None:
        self[...] = call(np.partition, (self, *args), kwargs)

    def compress(self, condition: Operand, axis: int | None = None) -> Tensor:
        result: Tensor = call(np.compress, (condition, self, axis), {})
        return result

    def __getitem__(self, key: Any) -> Tensor:
        result: Tensor = FUNCTIONS[operator.getitem](self, key)
        return result

    def __setitem__(self, key: Any, value: Operand) -> None:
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
        return int(self._without_slope("int()", np.trunc).item())

    def __index__(self) -> int:
        return operator.index(self._without_slope("Using it as a Python integer"))

    def __bool__(self) -> bool:
        if current_context().modes and self.dtype.kind != "b" and is_traced(self):
            return bool(self != 0)  # jit then checks the outcome, and not the number
        return bool(self._without_slope("A branch"))

    def __round__(self, digits: int | None = None) -> Any:
        return round(self._without_slope("round()", np.rint if digits is None else None).item(), digits)

    def __floor__(self) -> int:
        return int(math.floor(self._without_slope("math.floor()", np.floor).item()))

    def __ceil__(self) -> int:
        return int(math.ceil(self._without_slope("math.ceil()", np.ceil).item()))

    def _numbers(self, what: str, explicit: bool = False) -> NDArray[Any]:
        return np.asarray(numbers(self, what, explicit))

    def _without_slope(self, what: str, rounding: Function | None = None) -> NDArray[Any]:
        """`rounding` keeps all that the caller will use, so that `jit` need check no more than that."""
        if rounding and current_context().modes and self.dtype.kind == "f" and is_traced(self):
            self = unrecorded(rounding, self)
        return unrecorded(self._numbers, what)

    def item(self, *index: Any) -> Any:
        """One entry as a Python number."""
        return self._numbers(".item()", explicit=True).item(*index)

    def tolist(self) -> Any:
        return self._numbers(".tolist()", explicit=True).tolist()

    def __format__(self, spec: str) -> str:
        value = as_text(self)
        return (
            format(np.asarray(value).item(), spec)
            if spec and np.size(value) == 1
            else format(str(self), spec)
        )

    def __repr__(self: Any) -> str:
        notes = [np.array2string(np.asarray(as_text(self)), separator=", ", prefix="Tensor(")]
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
    setattr(ArrayMethods, _name, _spelt_otherwise(_name, _spelling))


def _hidden(name: str) -> property:
    def refuse(_self: Any) -> None:
        raise refused(AttributeError(f"A Tensor has no .{name}, as it hides how its entries lie in memory."))

    return property(refuse)


for _name in ("base", "ctypes", "flags", "flat", "put", "resize", "strides", "tobytes"):
    setattr(ArrayMethods, _name, _hidden(_name))
