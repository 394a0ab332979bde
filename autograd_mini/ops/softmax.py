"""Stable softmax and its kin. Each forward is in NumPy spelling too, so the compiler can fuse it."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..core.op import Function, Kind, Op, Shape, Value
from ..core.tensor import apply
from .declare import array
from .elementwise import cast, keep
from .reductions import reduction, restored
from .shapes import with_batch


def _floating(x: Any) -> Value:
    x = array(x)
    return x if x.dtype.kind == "f" else cast(x, np.dtype(complex if x.dtype.kind == "c" else float))


def _shifted(x: Value, axis: Any) -> Value:
    if type(x) is np.ndarray and x.ndim == 2 and x.shape[1] < 32 <= x.shape[0]:
        x = np.asfortranarray(x)  # NumPy reduces many short rows far faster when they lie side by side
    return x - x.max(axis, keepdims=True)


def _softmax_forward(x: Value, axis: int) -> Value:
    e = np.exp(_shifted(x, axis))
    return e / e.sum(axis, keepdims=True)


def _log_softmax_forward(x: Value, axis: int) -> Value:
    z = _shifted(x, axis)
    return z - np.log(np.exp(z).sum(axis, keepdims=True))


def _along_axis(name: str, forward: Function, rule: Function) -> Op:
    return Op(name, Kind.ALONG_AXIS, forward, (rule,), composite=True)


SOFTMAX = _along_axis(
    "softmax", _softmax_forward, lambda g, p, _x, axis: p * (g - (g * p).sum(axis, keepdims=True))
)
LOG_SOFTMAX = _along_axis(
    "log_softmax", _log_softmax_forward, lambda g, y, _x, axis: g - np.exp(y) * g.sum(axis, keepdims=True)
)


def softmax(x: Any, axis: int = -1) -> Any:
    """pᵢ = exp(xᵢ) / Σⱼ exp(xⱼ), without overflow."""
    x = _floating(x)
    return apply(SOFTMAX, x, axis=normalize_axis_index(axis, x.ndim))


def log_softmax(x: Any, axis: int = -1) -> Any:
    """log pᵢ = xᵢ − log Σⱼ exp(xⱼ), finite even where p rounds to 0."""
    x = _floating(x)
    return apply(LOG_SOFTMAX, x, axis=normalize_axis_index(axis, x.ndim))


def _logsumexp_forward(x: Value, axis: Shape, keepdims: bool) -> Value:
    top = x.max(axis, keepdims=True, initial=None if x.size else -np.inf)
    top = np.where(np.isfinite(top), top, 0)
    with np.errstate(divide="ignore"):  # the log of an empty sum is rightly -inf
        y = np.log(np.exp(x - top).sum(axis, keepdims=True)) + top
    return y if keepdims else y.squeeze(axis)[()]


def _logsumexp_vjp(g: Value, y: Value, x: Value, axis: Shape, keepdims: bool) -> Value:
    y = restored(y, x.shape, axis)
    weights = np.exp(x - np.where(y == -np.inf, 0, y))  # -inf entries weigh nothing, even if all are
    total = weights.sum(axis, keepdims=True)  # 1, but for the rounding of a large y
    return restored(g, x.shape, axis) / np.where(total == 0, 1, total) * weights


_logsumexp = reduction("logsumexp", _logsumexp_forward, _logsumexp_vjp, composite=True)


def logsumexp(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """log Σ exp(x), without overflow."""
    return _logsumexp(_floating(x), axis, keepdims)


def _sigmoid_forward(x: Value) -> Value:
    with np.errstate(over="ignore"):  # 1 / inf is the right limit
        return 1 / (1 + np.exp(-x))


def _activation(name: str, forward: Function, rule: Function) -> Op:
    return Op(name, Kind.ELEMENTWISE, forward, (rule,), composite=True)


_sigmoid = _activation("sigmoid", _sigmoid_forward, lambda g, y, _x: g * (y * (1 - y)))
_relu = _activation("relu", lambda x: np.maximum(x, 0), lambda g, y, _x: keep(g, y != 0))
_softplus = _activation(
    "softplus", lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))), lambda g, _y, x: g * sigmoid(x)
)


def sigmoid(x: Any) -> Any:
    """1 / (1 + exp(−x))."""
    return apply(_sigmoid, _floating(x))


def relu(x: Any) -> Any:
    """max(x, 0), with slope 0 at 0."""
    return apply(_relu, x)


def softplus(x: Any) -> Any:
    """log(1 + exp(x)), without overflow."""
    return apply(_softplus, _floating(x))


def _second_wins(a: Value, b: Value) -> Value:
    return (b > a) | (b != b)


_first_maximum = Op(
    "first_maximum",
    Kind.ELEMENTWISE,
    lambda a, b: np.maximum(a, b),
    (lambda g, _y, a, b: keep(g, ~_second_wins(a, b)), lambda g, _y, a, b: keep(g, _second_wins(a, b))),
    composite=True,
)


def first_maximum(a: Any, b: Any) -> Any:
    """`np.maximum(a, b)`, except that a tie's gradient all goes to `a`."""
    return apply(_first_maximum, a, b)


def _check_range(index: Value, size: int) -> Value:
    index = np.asarray(index)
    if index.size and np.maximum.reduce(index.astype(np.uint64), None) >= size:  # negatives wrap to huge
        raise IndexError(f"Index {index[(index < 0) | (index >= size)].flat[0]} is outside 0..{size - 1}.")
    return index.copy()


_in_range = Op("check_range", Kind.ELEMENTWISE, _check_range)


def in_range(index: Any, size: int) -> Any:
    """`index`, once it is known to lie in 0..size − 1. The check also runs under `jit`."""
    return apply(_in_range, index, size=size)


def _cross_entropy_forward(
    _x: Value, log_p: Value, d: Value, axis: Shape, divisor: int, classes: int
) -> Value:
    terms = keep(log_p, d) if d.dtype == bool else d * keep(log_p, (d != 0) | (log_p != -np.inf))
    return terms.sum(axis) / -divisor


def _cross_entropy_by_logits(
    g: Value, _y: Value, _x: Value, log_p: Value, d: Value, axis: Shape, divisor: int, classes: int
) -> Value:
    p = np.exp(log_p)
    delta = p - d if d.dtype == bool else p * d.sum(classes, keepdims=True) - d
    return delta * (restored(g, d.shape, axis) / divisor)


# The logits' rule accounts for log p too, so none flows through it. It is an argument to save recomputing it.
_cross_entropy: Op = Op(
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
    composite=True,
    batch=lambda size, batched, *args, axis, divisor, classes: apply(
        _cross_entropy,
        *(with_batch(arg, flag, size) for arg, flag in zip(args, batched)),
        axis=tuple(i + 1 for i in axis),
        divisor=divisor,
        classes=classes + 1,
    ),
)


def cross_entropy(logits: Any, target: Any, reduction: str = "mean", axis: int = -1) -> Any:
    """C = −Σᵢ dᵢ log pᵢ with p = softmax(logits), whose gradient is δ = p Σd − d.

    `target` is class indices, or weights d shaped like the logits. `reduction` is "mean", "sum" or "none",
    over the examples.
    """
    x, d = _floating(logits), array(target)
    shape = x.shape
    axis = normalize_axis_index(axis, len(shape))
    classes = shape[axis]
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}.")
    if classes < 2:
        raise ValueError(
            f"The class axis has length {classes}, so the loss is constant. Use a binary cross-entropy."
        )
    if d.shape == shape:
        d = cast(d, x.dtype)
    elif d.shape != shape[:axis] + shape[axis + 1 :]:
        raise ValueError(
            f"A target of shape {d.shape} is neither class indices nor weights for logits {shape}."
        )
    elif d.dtype.kind not in "iub":
        raise TypeError(f"Class indices must be integers, not {d.dtype}. Use target.astype(int).")
    else:
        labels = in_range(d, classes).reshape(*shape[:axis], 1, *shape[axis + 1 :])
        d = labels == np.arange(classes).reshape((classes,) + (1,) * (len(shape) - axis - 1))
    return apply(
        _cross_entropy,
        x,
        apply(LOG_SOFTMAX, x, axis=axis),
        d,
        axis=(axis,) if reduction == "none" else tuple(range(len(shape))),
        divisor=x.size // classes if reduction == "mean" else 1,
        classes=axis,
    )
