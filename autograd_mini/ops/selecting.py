"""Functions that read or write entries chosen by indices or conditions."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..array.functions import implements
from ..array.tensor import Tensor
from ..array.views import link
from ..core.op import Function, Kind, Op, Value
from ..core.tensor import apply, operand
from .axes import laid_along, plain, scalar_if_0d, unshared
from .declare import array
from .elementwise import cast, keep
from .indexing import Scattered
from .reductions import no_positional_out
from .subscripts import assigned, getitem


def _read(x: Value, key: Any) -> Value:
    """`x[key]`, also where `x` is a plain array and the key has Tensors."""
    parts = (x, *key) if type(key) is tuple else (x, key)
    return getitem(x, key) if any(isinstance(part, Tensor) for part in parts) else x[key]


def _indices(indices: Any, length: int, mode: str) -> Value:
    indices = array(indices)
    if indices.dtype == bool or not indices.size:
        indices = cast(indices, np.dtype(np.intp))
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}.")
    return indices if mode == "raise" else indices % length if mode == "wrap" else indices.clip(0, length - 1)


@implements(np.take)
def take(a: Value, indices: Any, axis: int | None = None, out: None = None, mode: str = "raise") -> Value:
    no_positional_out(out)
    a = a.reshape(a.size) if axis is None or not a.ndim else a
    axis = normalize_axis_index(axis or 0, a.ndim)
    return _read(a, (*[slice(None)] * axis, _indices(indices, a.shape[axis], mode)))


def _key_along(a: Value, indices: Value, axis: int) -> tuple[Value, ...]:
    if indices.ndim != a.ndim:
        raise ValueError(
            f"Indices of shape {indices.shape} need as many axes as the array, of shape {a.shape}."
        )
    if indices.dtype.kind not in "iu":
        raise IndexError(f"Indices must be integers, not {indices.dtype}.")
    axis = normalize_axis_index(axis, a.ndim)
    return tuple(indices if i == axis else laid_along(np.arange(n), i, a.ndim) for i, n in enumerate(a.shape))


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Value:
    arr = array(arr).reshape(-1) if axis is None else array(arr)
    return _read(arr, _key_along(arr, array(indices), axis or 0))


def _put_flat(a: Value, key: Any, values: Any) -> None:
    a[...] = assigned(a.reshape(a.size), key, values).reshape(a.shape)


@implements(np.put_along_axis)
def put_along_axis(arr: Value, indices: Any, values: Any, axis: int | None) -> None:
    if axis is None:
        _put_flat(arr, _key_along(arr.reshape(arr.size), array(indices), 0), values)
    else:
        arr[_key_along(arr, array(indices), axis)] = values


@implements(np.put)
def put(a: Value, ind: Any, v: Any, mode: str = "raise") -> None:
    places, v = _indices(ind, a.size, mode).reshape(-1), array(v)
    if v.size:
        _put_flat(a, places, np.resize(v, places.size))


@implements(np.copyto)
def copyto(dst: Value, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    src = operand(src)
    np.copyto(np.empty(0, dst.dtype), np.empty(0, src.dtype) if hasattr(src, "dtype") else src, casting)
    dst[...] = src if where is True else np.where(where, src, dst)


@implements(np.fill_diagonal)
def fill_diagonal(a: Value, val: Any, wrap: bool = False) -> None:
    diagonal = np.zeros(a.shape, bool)
    np.fill_diagonal(diagonal, True, wrap)
    if array(val).size:
        a[diagonal] = np.resize(array(val), np.count_nonzero(diagonal))


def summed_at(values: Value, places: Value, length: int) -> Value:
    """A vector in which each value has been added at its place."""
    target = np.broadcast_to(values.dtype.type(0), (length,))
    return Scattered(target, values, None, (places,)).dense()


def _at(ufunc: np.ufunc) -> Function:
    def at(a: Value, indices: Any, b: Any) -> None:
        places = _read(np.arange(a.size).reshape(a.shape), indices)
        b = array(b)
        b = np.broadcast_to(cast(b, np.result_type(a.dtype, b.dtype)), places.shape)
        a[...] = ufunc(a, summed_at(b, array(places), a.size).reshape(a.shape))

    return at


implements((np.add, "at"))(_at(np.add))
implements((np.subtract, "at"))(_at(np.subtract))


@implements(np.bincount)
def bincount(x: Any, weights: Any = None, minlength: int = 0) -> Value:
    x = array(plain(x, "np.bincount"))
    counts = np.bincount(x, minlength=minlength)
    if weights is None:
        return counts
    weights = array(weights)
    if weights.shape != x.shape or weights.dtype.kind == "c":
        raise ValueError(
            f"bincount needs real weights of shape {x.shape}, not {weights.dtype} {weights.shape}."
        )
    return summed_at(cast(weights, np.dtype(float)), x.astype(np.intp), counts.size)


@implements(np.compress)
def compress(condition: Any, a: Any, axis: int | None = None) -> Value:
    condition = array(plain(condition, "np.compress"))
    if condition.ndim != 1:
        raise ValueError(f"compress needs a condition with one axis, not shape {condition.shape}.")
    return take(array(a), np.flatnonzero(condition), axis)


@implements(np.select)
def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Value:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError("select needs as many choices as conditions, and at least one.")
    conditions, choices = [array(c) for c in condlist], [operand(c) for c in (*choicelist, default)]
    if any(condition.dtype != bool for condition in conditions):
        raise TypeError("The conditions of select must be boolean.")
    result = cast(choices[-1], np.result_type(*choices))
    for condition, choice in reversed(list(zip(conditions, choices))):
        result = np.where(condition, choice, result)
    return result


_choice = Op("choice", Kind.ELEMENTWISE, lambda a, count, mode: np.choose(a, np.arange(count), mode=mode))


@implements(np.choose)
def choose(a: Any, choices: Sequence[Any], out: None = None, mode: str = "raise") -> Value:
    no_positional_out(out)
    index = apply(_choice, a, count=len(choices), mode=mode)
    return scalar_if_0d(select([index == i for i in range(len(choices))], choices, False))


def _lower_triangle(m: Value, k: int) -> Value:
    return np.tri(m.shape[-2:][0], m.shape[-1], k, bool)


@implements(np.triu)
def triu(m: Value, k: int = 0) -> Value:
    return keep(m, ~_lower_triangle(m, k - 1))


@implements(np.tril)
def tril(m: Value, k: int = 0) -> Value:
    return keep(m, _lower_triangle(m, k))


@implements(np.diagonal, view=True)
def diagonal(a: Value, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    def read(a: Value) -> Value:
        is_matrix = (a.ndim, axis1, axis2) == (2, 0, 1)
        matrices = a if is_matrix else np.moveaxis(a, (axis1, axis2), (-2, -1))
        (rows, columns), top, left = matrices.shape[-2:], max(-offset, 0), max(offset, 0)
        count = min(rows - top, columns - left)
        if is_matrix and count > 0 and type(offset) is int:  # a slice costs less than index arrays
            start = top * columns + left
            return a.reshape(a.size)[start : start + count * (columns + 1) : columns + 1].copy()
        steps = np.arange(count)
        return matrices[..., steps + top, steps + left]

    return link(read(a), a, read)


@implements(np.trace)
def trace(
    a: Value, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: None = None
) -> Value:
    no_positional_out(out)
    return diagonal(a, offset, axis1, axis2).sum(-1, dtype)


@implements(np.diagflat)
def diagflat(v: Value, k: int = 0) -> Value:
    n = v.size + abs(k)
    start = k if k >= 0 else -k * n
    places = slice(start, start + v.size * (n + 1), n + 1)
    return assigned(np.zeros(n * n, v.dtype), places, v.reshape(v.size)).reshape(n, n)


@implements(np.diag, view=True)
def diag(v: Tensor, k: int = 0) -> Value:
    if v.ndim not in (1, 2):
        raise ValueError(f"diag needs a vector or a matrix, not shape {v.shape}.")
    return diagonal(v, k) if v.ndim == 2 else unshared(diagflat(v, k))


@implements(np.apply_along_axis)
def apply_along_axis(func1d: Any, axis: int, arr: Value, *args: Any, **kwargs: Any) -> Value:
    axis = normalize_axis_index(axis, arr.ndim)
    rows = np.moveaxis(arr, axis, -1)
    outer = rows.shape[:-1]
    if not math.prod(outer):
        raise ValueError(f"apply_along_axis has nothing to call the function on in shape {arr.shape}.")
    results = [array(func1d(rows[index], *args, **kwargs)) for index in np.ndindex(outer)]
    inner = results[0].shape
    stacked = np.stack(results).reshape(outer + inner)
    return np.moveaxis(stacked, range(len(outer), stacked.ndim), range(axis, axis + len(inner)))
