"""Faster or more accurate ways to compute what some plain ops do.

Each takes the place of an op's `forward`, and no rule changes.
"""

import functools
import math
import operator
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.typing import NDArray

from ..array.bulk import FLOATS, entrywise
from ..core.op import Function, Shape, Value
from .basic import BROADCAST_TO, MATMUL, SUBTRACT, SUM, rows
from .elementwise import POWER, WHERE

_reduce: Function = np.add.reduce
_ROW = 2048
"""Up to this length, BLAS adds a row about as accurately as NumPy's pairwise sum."""
_BLOCK = 256
_LONGEST_RUN = 1 << 16
_SHORTER_RUNS = {"e": 2, "f": 4096, "F": 4096}


def longest_run(dtype: np.dtype[Any]) -> int:
    """How many terms may be added one after another. Each is rounded to the precision of the growing total."""
    return _SHORTER_RUNS.get(dtype.char, _LONGEST_RUN)


def accumulator(dtype: np.dtype[Any], terms: int) -> np.dtype[Any]:
    """The dtype in which to add up so many terms one after another."""
    is_too_narrow = dtype.char in _SHORTER_RUNS and terms > longest_run(dtype)
    return np.promote_types(dtype, float) if is_too_narrow else dtype


def add_up(x: Value, axis: Shape, keepdims: bool = False) -> Value:
    """`np.sum(x, axis)`, but accurate along every axis, and quick for many short rows."""
    if type(x) is not np.ndarray:
        return np.sum(x, axis, keepdims=keepdims)
    if x.size >= 256 and (method := _method_for(x.shape, x.strides, x.dtype, axis, keepdims)):
        return method(x)
    if x.dtype.char == "e":  # float16 would stop counting at 2048
        return _reduce(x, axis, float, None, keepdims).astype(x.dtype)
    return _reduce(x, axis, None, None, keepdims)


@functools.lru_cache(maxsize=256)
def _method_for(
    shape: Shape, strides: Shape, dtype: np.dtype[Any], axis: Shape, keepdims: bool
) -> Function | None:
    """A better way than NumPy's to sum arrays with this layout, if there is one."""
    terms = math.prod([shape[i] for i in axis])
    if dtype.char not in "fdFD" or terms == 1:
        return None
    result = tuple([1 if i in axis else n for i, n in enumerate(shape) if keepdims or i not in axis])
    is_dense = _is_dense(shape, strides, dtype)
    sums_rows = is_dense and math.prod(shape[axis[0] :]) == terms
    if terms > longest_run(dtype):  # NumPy sums pairwise only along a row in memory
        return None if sums_rows else lambda x: _in_stages(x, axis).reshape(result)[()]
    if dtype.kind == "c" or terms == math.prod(shape):
        return None
    if not is_dense:
        return _in_memory_order(shape, strides, dtype, axis, result)
    # NumPy pays to set up a loop for each row, and a product with ones does not.
    ones = _ones(dtype)[:terms]
    product: Function
    matrix: Shape
    if axis[-1] == len(axis) - 1:
        matrix, product = (terms, -1), ones.dot
    elif sums_rows and terms <= _ROW:
        matrix, product = (-1, terms), operator.methodcaller("dot", ones)
    elif axis[-1] - axis[0] == len(axis) - 1 and not sums_rows and math.prod(shape[axis[-1] + 1 :]) < 256:
        matrix, product = (math.prod(shape[: axis[0]]), terms, -1), ones.__matmul__
    else:
        return None
    if len(shape) == 2 and not keepdims:
        return product
    return lambda x: product(x.reshape(matrix)).reshape(result)


def _is_dense(shape: Shape, strides: Shape, dtype: np.dtype[Any]) -> bool:
    return all(s == dtype.itemsize * math.prod(shape[i + 1 :]) for i, s in enumerate(strides) if shape[i] > 1)


def _in_memory_order(
    shape: Shape, strides: Shape, dtype: np.dtype[Any], axis: Shape, result: Shape
) -> Function | None:
    """The method for a transposed array."""
    order = sorted(range(len(shape)), key=lambda i: -strides[i])
    shape, strides = tuple([shape[i] for i in order]), tuple([strides[i] for i in order])
    axis, back = tuple(sorted(map(order.index, axis))), list(map(order.index, range(len(order))))
    if _is_dense(shape, strides, dtype) and (method := _method_for(shape, strides, dtype, axis, True)):
        return lambda x: method(x.transpose(order)).transpose(back).reshape(result)
    return None


@functools.cache
def _ones(dtype: np.dtype[Any]) -> NDArray[Any]:
    return np.ones(longest_run(dtype), dtype)


def _in_stages(x: NDArray[Any], axis: Shape) -> Value:
    """A long sum as a sum of short ones: one axis at a time, and a long axis in blocks."""
    first = next(i for i in axis if x.shape[i] > 1)
    length = x.shape[first]
    if length <= longest_run(x.dtype):
        return add_up(add_up(x, (first,), True), axis, True)
    before, whole = (slice(None),) * first, length - length % _BLOCK
    blocks = x[(*before, slice(whole))].reshape(*x.shape[:first], _BLOCK, -1, *x.shape[first + 1 :])
    return add_up(add_up(blocks, (first,)), axis, True) + add_up(x[(*before, slice(whole, None))], axis, True)


def _subtract(a: Value, b: Value) -> Value:
    if type(a) is ndarray and a.ndim == 3 and type(b) is ndarray and b.ndim in (2, 3) and a.shape[1] == 1:
        return _all_differences(a, b)
    return a - b


def _all_differences(a: Value, b: Value) -> Value:
    """`x[:, None] - y`, for which NumPy would pay a loop's set-up on each pair of points."""
    count, coordinates = b.shape[-2:]
    is_pairwise = a.shape[2] == coordinates and b.size == count * coordinates and a.dtype == b.dtype
    if len(a) * count < 1024:
        return a - b
    if not is_pairwise or not 0 < coordinates <= 8:
        return entrywise(np.subtract, a, b)
    by_coordinate = a.transpose(2, 0, 1).copy() - b.reshape(1, count, -1).transpose(2, 0, 1).copy()
    return by_coordinate.transpose(1, 2, 0)


def _matmul(a: Value, b: Value) -> Value:
    if type(a) is not ndarray or type(b) is not ndarray:
        return np.matmul(a, b)
    if b.ndim <= 2 and a.size > 1 and b.size > 1:  # with one entry, dot would make NaN × 0 = 0
        if len(b) > _LONGEST_RUN and a.shape[-1] == len(b) and np.result_type(a, b).char in _SHORTER_RUNS:
            return _long_product(a, b)
        return a.dot(b) if a.ndim <= 2 else rows(a).dot(b).reshape(a.shape[:-1] + b.shape[1:])
    if a.ndim > 2 and b.ndim > 1 and a.shape[-1] == b.shape[-2] == 1:
        return a * b  # a batch of outer products, for which np.matmul has no fast loop
    return np.matmul(a, b)


def _long_product(a: NDArray[Any], b: NDArray[Any]) -> Value:
    """`a @ b` in pieces, since BLAS adds up all the terms in the operands' own narrow dtype."""
    dtype, step = np.result_type(a, b), longest_run(np.dtype(np.float32))
    total = np.zeros(a.shape[:-1] + b.shape[1:], accumulator(dtype, len(b)))
    for i in range(0, len(b), step):
        total += np.matmul(a[..., i : i + step], b[i : i + step], dtype=np.promote_types(dtype, np.float32))
    return total.astype(dtype)[()]


def bounded(x: Value, low: float, high: float = math.inf) -> Value:
    """`x`, kept between two numbers. `np.maximum` with a number takes three times as long as `clip`."""
    if type(x) is ndarray and x.size > 4096 and x.dtype.kind == "f":
        return x.clip(low, high)
    return np.maximum(x, low) if high == math.inf else np.minimum(np.maximum(x, low), high)


def _power(x: Value, p: Value) -> Value:
    """NumPy takes up to 30 times as long over a negative base, and no short cut past a square."""
    if type(p) not in (int, float) or not 3 <= abs(p) <= 64 or p % 1:
        return x**p
    if type(x) is not ndarray or x.size < 256 or x.dtype not in FLOATS:
        return x**p
    if p in (3, 4):
        square = x * x
        return np.multiply(square, x if p == 3 else square, out=square)
    return np.copysign(np.abs(x) ** p, x) if p % 2 else np.abs(x) ** p


def _where(condition: Value, a: Value, b: Value) -> Value:
    """`np.where` branches on each entry, which is slow if the outcomes have no pattern. Arithmetic on bits is not."""
    if type(condition) is not ndarray or condition.size < 4096 or condition.dtype != bool:
        return np.where(condition, a, b)
    dtype = np.result_type(a, b)
    sample = condition.flat[:256]
    if dtype not in FLOATS or np.count_nonzero(sample[1:] != sample[:-1]) < 16:
        return np.where(condition, a, b)
    a, b = (np.asarray(x, dtype).view(f"i{dtype.itemsize}") for x in (a, b))
    bits = (a ^ b) * condition
    bits ^= b
    return bits.view(dtype)


def _repeat_in_place(x: Value, shape: Shape) -> Value:
    if issubclass(type(x), np.generic):  # the cotangent of a full sum: skip np.broadcast_to's checks
        return np.ndarray(shape, x.dtype, x.tobytes(), 0, (0,) * len(shape))
    if type(x) is ndarray and x.flags.c_contiguous and x.size and x.dtype.kind in "fb":
        view = np.ndarray(shape, x.dtype, x, 0, _strides_when_repeated(x.shape, x.itemsize, shape))
        view.flags.writeable = False
        return view
    return np.broadcast_to(x, shape)


@functools.lru_cache(maxsize=256)
def _strides_when_repeated(own: Shape, itemsize: int, shape: Shape) -> Shape:
    return np.broadcast_to(np.empty(own, f"V{itemsize}"), shape).strides


SUM.forward = add_up
WHERE.forward = _where
POWER.forward = _power
SUBTRACT.forward = _subtract
MATMUL.forward = _matmul
BROADCAST_TO.forward = _repeat_in_place
