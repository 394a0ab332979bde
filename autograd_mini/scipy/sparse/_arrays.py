"""`csr_array` and `csc_array`, and the array that they make if their entries are a Tensor."""

import abc
import copy
import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ... import Tensor
from ...drop_in import Value, holds_tensor, unsupported
from ...extend import Kind, Op, apply, array, has_its_own_operators
from .._factored import for_each, over_batches


class Pattern:
    """Where the entries of a compressed matrix are. It has arrays of its own, so it never changes."""

    def __init__(self, matrix: Any) -> None:
        if matrix.ndim != 2:
            raise unsupported("A sparse array", f"shape {matrix.shape}")
        self.matrix = getattr(sparse, f"{matrix.format}_array")(matrix, copy=True)

    def __repr__(self) -> str:
        return f"<{self.matrix.nnz} entries of {self.matrix.shape}>"

    def holding(self, entries: NDArray[Any]) -> Any:
        """SciPy's array with these entries, made without checking the pattern again."""
        matrix = copy.copy(self.matrix)
        matrix.data = np.ascontiguousarray(entries).ravel()
        return matrix

    @functools.cached_property
    def transposed(self) -> "Pattern":
        pattern = object.__new__(Pattern)
        pattern.matrix = self.matrix.T
        return pattern

    @functools.cached_property
    def places(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """The row and the column of each entry."""
        major = np.repeat(np.arange(len(self.matrix.indptr) - 1), np.diff(self.matrix.indptr))
        return (major, self.matrix.indices) if self.matrix.format == "csr" else (self.matrix.indices, major)

    def of_product(self, left: Value, right: Value) -> Value:
        """The entries of left @ right.T that are in the pattern, as a row."""
        rows, columns = self.places
        return np.sum(np.take(left, rows, -2) * np.take(right, columns, -2), -1)[..., None, :]


def _product(entries: NDArray[Any], x: NDArray[Any], pattern: Pattern) -> Value:
    return over_batches(for_each(lambda entries: pattern.holding(entries).__matmul__, entries), x)


# The entries come as a matrix of one row, so that `vmap` can broadcast them against x.
_PRODUCT: Op = Op(
    "sparse_product",
    Kind.MATRIX,
    _product,
    (
        lambda g, _out, _entries, x, pattern: pattern.of_product(g, x),
        lambda g, _out, entries, _x, pattern: apply(_PRODUCT, entries, g, pattern=pattern.transposed),
    ),
)


class TrackedArray:
    """A matrix in CSR or CSC format whose `data` may be a Tensor."""

    ndim = 2
    __wrapped__ = property(vars)  # as for `_TakesTensors`
    __array_ufunc__ = None  # NumPy's sign that `array @ self` should call our __rmatmul__

    def __init__(self, data: Value, pattern: Pattern) -> None:
        self.data, self.pattern, matrix = data, pattern, pattern.matrix
        self.shape, self.format, self.nnz, self.dtype = matrix.shape, matrix.format, matrix.nnz, data.dtype

    def __repr__(self) -> str:
        return f"<{self.format}_array of shape {self.shape}, whose {self.nnz} stored entries are a Tensor>"

    def __array__(self, *_args: Any, **_kwargs: Any) -> Any:
        raise TypeError(
            "SciPy cannot take a sparse array whose entries are a Tensor. Put it on the left, or see spsolve."
        )

    indices = property(lambda self: self.pattern.matrix.indices.copy())
    indptr = property(lambda self: self.pattern.matrix.indptr.copy())

    def transpose(self) -> "TrackedArray":
        return TrackedArray(self.data, self.pattern.transposed)

    T = property(transpose)

    def tocsr(self) -> "TrackedArray":
        return self if self.format == "csr" else _assembled("csr", self.data, self.pattern.places, self.shape)

    def tocsc(self) -> "TrackedArray":
        return self.transpose().tocsr().transpose()

    def toarray(self) -> Value:
        places = np.ravel_multi_index(self.pattern.places, self.shape)
        return _summed(self.data, places, self.shape[0] * self.shape[1]).reshape(self.shape)

    def __matmul__(self, x: Any) -> Value:
        if sparse.issparse(x) or isinstance(x, TrackedArray):
            raise unsupported("A sparse array", "a product of two. Write A @ (B @ x)")
        x = array(x)
        if x.ndim not in (1, 2) or len(x) != self.shape[1]:
            raise ValueError(f"A sparse array of shape {self.shape} cannot multiply shape {x.shape}.")
        out = apply(_PRODUCT, self.data[None], x[:, None] if x.ndim == 1 else x, pattern=self.pattern)
        return out[:, 0] if x.ndim == 1 else out

    dot = __matmul__

    def __rmatmul__(self, x: Any) -> Value:
        return (self.T @ (x if sparse.issparse(x) else array(x)).T).T

    def __mul__(self, factor: Any) -> "TrackedArray":
        if np.ndim(factor):
            raise unsupported("A sparse array", "a factor that is not a scalar")
        return TrackedArray(self.data * factor, self.pattern)

    __rmul__ = __mul__

    def __truediv__(self, divisor: Any) -> "TrackedArray":
        data = self.data if self.dtype.kind == "c" else self.data.astype(float)  # as in SciPy
        return TrackedArray(data, self.pattern).__mul__(1 / divisor)

    def __neg__(self) -> "TrackedArray":
        return self * -1

    def __add__(self, other: Any) -> Any:
        if not sparse.issparse(other) and not isinstance(other, TrackedArray):
            return (
                self if type(other) is int and other == 0 else self.toarray() + other
            )  # `sum` starts from 0
        other = tracked(other)
        if other.shape != self.shape:
            raise ValueError(f"Sparse arrays of shapes {self.shape} and {other.shape} cannot be added.")
        places = np.concatenate([self.pattern.places, other.pattern.places], 1)
        return _assembled(self.format, np.concatenate([self.data, other.data]), places, self.shape)

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other


def tracked(matrix: Any) -> TrackedArray:
    """Any sparse matrix as a `TrackedArray`."""
    if isinstance(matrix, TrackedArray):
        return matrix
    pattern = Pattern(matrix if matrix.format == "csc" else matrix.tocsr())
    return TrackedArray(pattern.matrix.data, pattern)


def _summed(data: Value, places: NDArray[Any], size: int) -> Value:
    total = np.zeros_like(data, shape=size)
    np.add.at(total, places, data)
    return total


def _assembled(format: str, data: Value, places: Any, shape: Any) -> TrackedArray:
    """The array with `data` at the given rows and columns. Entries at the same place add up."""
    places = tuple(map(np.asarray, places))
    matrix = sparse.coo_array((np.ones(data.shape), places), shape).asformat(format)
    pattern, order = Pattern(matrix), "C" if format == "csr" else "F"
    stored, given = (np.ravel_multi_index(x, matrix.shape, order=order) for x in (pattern.places, places))  # type: ignore[call-overload]
    return TrackedArray(_summed(data, np.searchsorted(stored, given), matrix.nnz), pattern)


def _or_tracked(name: str) -> Any:
    """SciPy's operator, unless the other operand has a Tensor in it."""

    def method(self: Any, other: Any) -> Any:
        if isinstance(other, TrackedArray) or holds_tensor(other):
            return getattr(tracked(self), name)(other)
        return getattr(super(_TakesTensors, self), name)(other)

    return method


class _CountsScipysToo(abc.ABCMeta):
    def __instancecheck__(cls, instance: object) -> bool:
        """Changing the import must not change what `isinstance(matrix, sparse.csr_array)` says."""
        is_ours = cls in (csr_array, csc_array)
        return isinstance(instance, cls.__bases__[-1]) if is_ours else super().__instancecheck__(instance)


class _TakesTensors(metaclass=_CountsScipysToo):
    """Makes one of SciPy's classes give a `TrackedArray` where it would have to convert a Tensor."""

    _format = ""
    __wrapped__ = property(vars)  # which `jit` follows, to notice when the arrays inside change

    def __new__(
        cls, arg1: Any = None, shape: Any = None, dtype: Any = None, *_args: Any, **_kwargs: Any
    ) -> Any:
        if isinstance(arg1, Tensor):
            raise unsupported(
                cls.__name__, "a dense Tensor, whose zeros have slopes too. Pass (data, (row, col))"
            )
        if isinstance(arg1, TrackedArray):
            made = arg1.tocsr() if cls._format == "csr" else arg1.tocsc()
        elif not (isinstance(arg1, tuple) and holds_tensor(arg1[0])):
            return super().__new__(cls)
        elif len(arg1) == 2:
            made = _assembled(cls._format, array(arg1[0]), arg1[1], shape)
        else:
            data = array(arg1[0]).copy()
            matrix = cls((np.ones(data.shape), *map(np.asarray, arg1[1:])), shape)
            made = TrackedArray(data[: matrix.nnz], Pattern(matrix))
        return made if dtype is None else TrackedArray(made.data.astype(dtype), made.pattern)

    __matmul__, __rmatmul__ = _or_tracked("__matmul__"), _or_tracked("__rmatmul__")
    __mul__, __rmul__, __truediv__ = (
        _or_tracked("__mul__"),
        _or_tracked("__rmul__"),
        _or_tracked("__truediv__"),
    )
    __add__, __sub__, dot = _or_tracked("__add__"), _or_tracked("__sub__"), _or_tracked("dot")

    # SciPy makes the results of `.T`, `.tocsr()` and the like with these.
    _csr_container = property(lambda self: csr_array)
    _csc_container = property(lambda self: csc_array)


class csr_array(_TakesTensors, sparse.csr_array):  # type: ignore[misc]
    __doc__, _format = sparse.csr_array.__doc__, "csr"


class csc_array(_TakesTensors, sparse.csc_array):  # type: ignore[misc]
    __doc__, _format = sparse.csc_array.__doc__, "csc"


has_its_own_operators(TrackedArray)
has_its_own_operators(_TakesTensors)
