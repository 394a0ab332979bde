"""Stable softmax and its kin. Each forward is in NumPy spelling too, so the compiler can fuse it."""

import functools
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..array.bulk import LARGE, entrywise
from ..array.shortcuts import dispatch_one
from ..array.tensor import Tensor
from ..core.op import Function, Kind, Op, Shape, Value
from ..core.tensor import apply, dispatch
from .basic import restored
from .declare import Composite, batched_by
from .elementwise import floating, keep
from .kernels import add_up
from .reductions import largest, reducer
from .shapes import with_batch


def is_moderate(x: Value) -> bool:
    """Whether exp(x) is safe without shifting each row: one quick pass, in place of two slow ones."""
    if type(x) is not np.ndarray or x.dtype.char not in "fd" or not x.size:
        return False
    limit = 300 if x.itemsize == 8 else 35
    # One product settles it, if there are so few entries that ordinary ones, of size 4 or less, would pass.
    if x.size < (limit / 4) ** 2 and np.vdot(x, x) < limit * limit:
        return True
    return bool(np.maximum.reduce(x, None) < limit and np.minimum.reduce(x, None) > -limit)


def _sum(x: Value, axis: Shape) -> Value:
    return add_up(x, axis, True) if type(x) is np.ndarray else x.sum(axis, keepdims=True)


def _top(x: Value, axis: int) -> Value:
    return largest(x, axis, True) if type(x) is np.ndarray else x.max(axis, keepdims=True)


def _normalised(e: Value, axis: int) -> Value:
    if type(e) is np.ndarray and e.size >= LARGE:
        return entrywise(np.divide, e, _sum(e, (axis,)), spare=e)
    e /= _sum(e, (axis,))
    return e


def _softmax_forward(x: Value, axis: int) -> Value:
    return _normalised(np.exp(x if is_moderate(x) else x - _top(x, axis)), axis)


def _log_softmax_forward(x: Value, axis: int) -> Value:
    if is_moderate(x):
        return np.log(_normalised(np.exp(x), axis))
    z = x - _top(x, axis)
    return z - np.log(_sum(np.exp(z), (axis,)))


def _along_axis(name: str, forward: Function, rule: Function) -> Op:
    return Composite(name, Kind.ALONG_AXIS, forward, (rule,))


SOFTMAX = _along_axis("softmax", _softmax_forward, lambda g, p, _x, axis: (g - _sum(g * p, (axis,))) * p)
LOG_SOFTMAX = _along_axis(
    "log_softmax", _log_softmax_forward, lambda g, y, _x, axis: g - np.exp(y) * _sum(g, (axis,))
)


def softmax(x: Any, axis: int = -1) -> Any:
    """pᵢ = exp(xᵢ) / Σⱼ exp(xⱼ), without overflow."""
    x = floating(x)
    return dispatch_one(SOFTMAX, x, {"axis": normalize_axis_index(axis, x.ndim)})


def log_softmax(x: Any, axis: int = -1) -> Any:
    """log pᵢ = xᵢ − log Σⱼ exp(xⱼ), finite even where p rounds to 0."""
    x = floating(x)
    return dispatch_one(LOG_SOFTMAX, x, {"axis": normalize_axis_index(axis, x.ndim)})


def _shift(x: Value, axis: Shape) -> Value:
    top = x.max(axis, keepdims=True, initial=None if x.size else -np.inf)
    return np.where(np.isfinite(top), top, 0)


def _logsumexp_forward(x: Value, axis: Shape, keepdims: bool) -> Value:
    if is_moderate(x) and x.itemsize == 8:
        return np.log(add_up(np.exp(x), axis, keepdims))
    top = _shift(x, axis)
    with np.errstate(divide="ignore"):  # the log of an empty sum is rightly -inf
        y = np.log(_sum(np.exp(x - top), axis)) + top
    return y if keepdims else y.squeeze(axis)[()]


def _logsumexp_vjp(g: Value, y: Value, x: Value, axis: Shape, keepdims: bool) -> Value:
    g, y = restored(g, x.shape, axis), restored(y, x.shape, axis)
    if is_moderate(y):
        return np.exp(x - y) * g
    # These are the forward pass's own steps, so `jit` computes them once. The shift cancels, so it needs no slope.
    weights = np.exp(x - _shift(x.detach() if isinstance(x, Tensor) else x, axis))
    total = _sum(weights, axis)
    return g / np.where(total == 0, 1, total) * weights  # -inf entries weigh nothing, even if all are


LOGSUMEXP = Composite("logsumexp", Kind.REDUCTION, _logsumexp_forward, (_logsumexp_vjp,))
_logsumexp = reducer(LOGSUMEXP)


def logsumexp(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """log Σ exp(x), without overflow."""
    return _logsumexp(floating(x), axis, keepdims)


def _check_range(index: Value, size: int) -> Value:
    try:
        return np.ravel_multi_index((index,), (size,))
    except ValueError:
        outside = np.extract((index < 0) | (index >= size), index)
        raise IndexError(f"Index {outside[0]} is outside 0..{size - 1}.") from None


CHECK_RANGE = Op("check_range", Kind.ELEMENTWISE, _check_range)


def in_range(index: Any, size: int) -> Any:
    """`index`, once it is known to lie in 0..size − 1. The check also runs under `jit`."""
    return apply(CHECK_RANGE, index, size=size)


@functools.cache
def _identity(size: int) -> Value:
    return np.identity(size, bool)


def _one_hot_forward(labels: Value, classes: int, axis: int) -> Value:
    shape, labels = labels.shape, dispatch_one(CHECK_RANGE, labels, {"size": classes})
    if type(labels) is np.ndarray and axis == len(shape) and classes <= 128:
        return _identity(classes).take(labels, 0)
    labels = labels.reshape(shape[:axis] + (1,) + shape[axis:])
    return labels == np.arange(classes).reshape((classes,) + (1,) * (len(shape) - axis))


ONE_HOT = Composite("one_hot", Kind.ALONG_AXIS, _one_hot_forward)


def _cross_entropy_forward(
    _x: Value, log_p: Value, d: Value, axis: Shape, divisor: int, classes: int
) -> Value:
    if d.dtype != bool:
        return (d * keep(log_p, (d != 0) | (log_p != -np.inf))).sum(axis) / -divisor
    if type(log_p) is type(d) is np.ndarray and len(axis) == d.ndim:
        return np.add.reduce(log_p[d]) / -divisor
    return keep(log_p, d).sum(axis) / -divisor


def _cross_entropy_by_logits(
    g: Value, _y: Value, _x: Value, log_p: Value, d: Value, axis: Shape, divisor: int, classes: int
) -> Value:
    p = np.exp(log_p)
    delta = p - d if d.dtype == bool else p * _sum(d, (classes,)) - d
    return delta * (restored(g, d.shape, axis) / divisor)


# The logits' rule accounts for log p too, so none flows through it. It is an argument to save recomputing it.
CROSS_ENTROPY: Op = batched_by(
    Composite(
        "cross_entropy",
        Kind.OPAQUE,
        _cross_entropy_forward,
        (
            _cross_entropy_by_logits,
            None,
            lambda g, _y, _x, log_p, _d, axis, divisor, classes: (
                log_p * (restored(g, log_p.shape, axis) / -divisor)
            ),
        ),
    ),
    lambda size, batched, *args, axis, divisor, classes: apply(
        CROSS_ENTROPY,
        *(with_batch(arg, flag, size) for arg, flag in zip(args, batched)),
        axis=tuple(i + 1 for i in axis),
        divisor=divisor,
        classes=classes + 1,
    ),
)


def cross_entropy(logits: Value, target: Value, reduction: str, axis: int) -> Value:
    """C = −Σᵢ dᵢ log pᵢ with p = softmax(logits), whose gradient is δ = p Σd − d. `nn` checks the arguments.

    `target` is weights d with the logits' shape and dtype, or class indices. `axis` is not negative.
    """
    x, d, shape = logits, target, logits.shape  # `source` and `explain` print these names
    if d.shape != shape:
        d = dispatch_one(ONE_HOT, d, {"classes": shape[axis], "axis": axis})
    options = {
        "axis": (axis,) if reduction == "none" else tuple(range(len(shape))),
        "divisor": math.prod(shape) // shape[axis] if reduction == "mean" else 1,
        "classes": axis,
    }
    return dispatch(CROSS_ENTROPY, (x, dispatch_one(LOG_SOFTMAX, x, {"axis": axis}), d), options)
