"""Adding up an array's axes, faster than NumPy's reductions where those pay for each short row."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .op import Function, Shape, Value

_reduce: Function = np.add.reduce
_ROW = 2048
"""Up to this length, BLAS adds a row about as accurately as NumPy's pairwise sum."""


def add_up(x: Value, axis: Shape, keepdims: bool = False) -> Value:
    """`np.sum(x, axis)`, as a product with ones if `axis` is the first few or the last few of many."""
    if (
        type(x) is np.ndarray
        and x.size >= 256
        and (route := _route(x.shape, x.strides, x.dtype, axis, keepdims))
    ):
        matrix, ones, leading, shape = route
        x = x if x.ndim == 2 else x.reshape(matrix)
        total = ones.dot(x) if leading else x.dot(ones)
        return total if len(shape) == 1 else total.reshape(shape)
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
