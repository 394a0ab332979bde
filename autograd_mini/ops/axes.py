"""Small steps that many compositions share."""

import math
from typing import Any

import numpy as np

from ..array.layers import numbers
from ..array.modes import no_grad
from ..array.tensor import Tensor
from ..array.views import is_scalar, link
from ..core.op import Shape, Value


def along(x: Value, axis: int, start: Any = None, stop: Any = None, step: Any = None) -> Value:
    """A slice of one axis."""
    return x[(*[slice(None)] * (axis % x.ndim), slice(start, stop, step))]


def resized(shape: Shape, axis: int, length: int) -> Shape:
    """`shape`, with another length for one axis."""
    return (*shape[:axis], length, *shape[axis + 1 :])


def laid_along(vector: Value, axis: int, ndim: int) -> Value:
    """`vector`, shaped to broadcast along one of `ndim` axes."""
    return vector.reshape(resized((1,) * ndim, axis, vector.size))


def merged(x: Value, axes: Shape) -> Value:
    """`x` with `axes` joined into one last axis."""
    others = [i for i in range(x.ndim) if i not in axes]
    shape = (*(x.shape[i] for i in others), math.prod(x.shape[i] for i in axes))
    return arranged(x, (*others, *axes), shape)


def arranged(x: Value, order: Any, shape: Shape | None = None) -> Value:
    """Transpose, then reshape, and skip either if it would change nothing."""
    if list(order) != list(range(x.ndim)):
        x = x.transpose(order)
    return x if shape is None or x.shape == shape else x.reshape(shape)


def kept_shape(shape: Shape, axes: Shape) -> Shape:
    """The shape of a reduction with keepdims."""
    return tuple(1 if i in axes else n for i, n in enumerate(shape))


def scalar_if_0d(x: Value) -> Value:
    """Most NumPy functions give a scalar, not an array with no axes. The two differ under `+=`."""
    return x if x.shape else x[()]


def plain(x: Any, function: str) -> Any:
    """The numbers in an argument that decides a shape. `jit` checks them on each call, and `vmap` refuses."""
    if not isinstance(x, Tensor):
        return x
    with no_grad():
        return np.array(numbers(x, f"{function}, whose result has a shape that depends on the data,"))


def unshared(result: Value) -> Value:
    """Mark `result` as a copy, in a function that is registered as giving views.

    Such a function's result is linked to its first argument unless it has a link already. So this links it
    to a Tensor that nobody else holds.
    """
    if not isinstance(result, Tensor) or is_scalar(result):
        return result
    return link(result.copy(), result.copy())
