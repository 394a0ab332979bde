"""Faster ways to compute what some plain ops do. Each takes the place of a `forward`, and no rule changes."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.op import Function, Shape, Value
from .basic import BROADCAST_TO, MATMUL, SUBTRACT, SUM, rows

_reduce: Function = np.add.reduce
_ROW = 2048
"""Up to this length, BLAS adds a row about as accurately as NumPy's pairwise sum."""


def add_up(x: Value, axis: Shape, keepdims: bool = False) -> Value:
    """`np.sum(x, axis)`. NumPy pays for each short row, so many of those are summed by a product with ones."""
    if type(x) is not np.ndarray:
        return np.sum(x, axis, keepdims=keepdims)
    if x.size >= 256 and (route := _route(x.shape, x.strides, x.dtype, axis, keepdims)):
        matrix, ones, leading, shape = route
        x = x if x.ndim == 2 else x.reshape(matrix)
        total = ones.dot(x) if leading else x.dot(ones)
        return total if len(shape) == 1 else total.reshape(shape)
    if x.dtype.char == "e":  # float16 would stop counting at 2048
        return _reduce(x, axis, np.float32, None, keepdims).astype(x.dtype)
    return _reduce(x, axis, None, None, keepdims)


@functools.lru_cache(maxsize=256)
def _route(shape: Shape, strides: Shape, dtype: np.dtype[Any], axis: Shape, keepdims: bool) -> Any:
    terms, size = math.prod([shape[i] for i in axis]), math.prod(shape)
    is_dense = all(
        s == dtype.itemsize * math.prod(shape[i + 1 :]) for i, s in enumerate(strides) if shape[i] > 1
    )
    if dtype.char not in "fd" or not is_dense or terms in (1, size):
        return None
    result = tuple([1 if i in axis else n for i, n in enumerate(shape) if keepdims or i not in axis])
    if axis[-1] == len(axis) - 1 and terms <= len(_ones(dtype)):
        return (terms, -1), _ones(dtype)[:terms], True, result
    if axis[0] == len(shape) - len(axis) and terms <= _ROW:
        return (-1, terms), _ones(dtype)[:terms], False, result
    return None


@functools.cache
def _ones(dtype: np.dtype[Any]) -> NDArray[Any]:
    return np.ones(1 << 16, dtype)


def _subtract(a: Value, b: Value) -> Value:
    if type(a) is type(b) is np.ndarray and a.ndim == 3 and b.ndim in (2, 3) and a.shape[1] == 1:
        return _all_differences(a, b)
    return a - b


def _all_differences(a: Value, b: Value) -> Value:
    """`x[:, None] - y`, for which NumPy would pay a loop's set-up on each pair of points."""
    count, coordinates = b.shape[-2:]
    is_pairwise = a.shape[2] == coordinates and b.size == count * coordinates and a.dtype == b.dtype
    if not is_pairwise or not 0 < coordinates <= 32 or len(a) * count < 1024:
        return a - b
    if coordinates > 8:
        repeated = a.repeat(count, 1)
        repeated -= b
        return repeated
    by_coordinate = a.transpose(2, 0, 1).copy() - b.reshape(1, count, -1).transpose(2, 0, 1).copy()
    return by_coordinate.transpose(1, 2, 0)


def _matmul(a: Value, b: Value) -> Value:
    if type(a) is type(b) is np.ndarray and a.size > 1 < b.size and b.ndim <= 2:  # dot drops NaN × [0]
        return a.dot(b) if a.ndim <= 2 else rows(a).dot(b).reshape(a.shape[:-1] + b.shape[1:])
    if type(a) is type(b) is np.ndarray and a.ndim > 2 and b.ndim > 1 and a.shape[-1] == b.shape[-2] == 1:
        return a * b  # a batch of outer products, for which np.matmul has no fast loop
    return np.matmul(a, b)


def _repeat_in_place(x: Value, shape: Shape) -> Value:
    if issubclass(type(x), np.generic):  # the cotangent of a full sum: skip np.broadcast_to's checks
        return np.ndarray(shape, x.dtype, x.tobytes(), 0, (0,) * len(shape))
    return np.broadcast_to(x, shape)


SUM.forward, SUBTRACT.forward, MATMUL.forward, BROADCAST_TO.forward = (
    add_up,
    _subtract,
    _matmul,
    _repeat_in_place,
)
