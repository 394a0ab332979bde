"""`logsumexp` and `cross_entropy` where nothing will differentiate them twice.

The slope of each is a softmax, which the forward pass has all but computed. An op's rule must compute it again, from
the op's arguments, so that it can be differentiated in turn. Here it is simply kept.
"""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..array.bulk import FLOATS, LARGE, entrywise
from ..core.graph import Node
from ..core.modes import DEFAULT, current_context
from ..core.op import Kind, Op, Shape, Value
from ..core.tensor import record
from . import softmax
from .basic import axes_of
from .factored import for_each_term
from .kernels import add_up
from .reductions import largest


def _with_known_slope(name: str) -> Op:
    def rule(
        g: Value, _y: Value, _x: Value, _value: Value, slope: Value, axis: Shape, keepdims: bool
    ) -> Value:
        return for_each_term(g, _x, axis) * slope

    return Op(name, Kind.REDUCTION, lambda _x, value, _slope, axis, keepdims: value, (rule, None, None))


_LOGSUMEXP, _CROSS_ENTROPY = _with_known_slope("logsumexp"), _with_known_slope("cross_entropy")


def _recorded(op: Op, x: Value, value: Value, slope: Value, axis: Shape, keepdims: bool) -> Value:
    plan, options = op.plans.get("+--") or op.plan("+--"), {"axis": axis, "keepdims": keepdims}
    return record(x._node.layer, op, plan, value, [x._value, value, slope], [x._node, None, None], options)


def _is_differentiated_once(x: Value) -> bool:
    """Whether `x` has plain numbers and one graph, and no mode is looking on."""
    if type(getattr(x, "_node", None)) is not Node or type(x._value) is not np.ndarray:
        return False
    is_current = x._link is None or x._link.is_current()
    return is_current and current_context() is DEFAULT and x._node.layer.records and x._node.dtype in FLOATS


def _finite_maxima(x: NDArray[Any], axis: Shape) -> Value:
    """The largest of each line, or None if one is not finite."""
    top = largest(x, axis, True)
    return top if np.isfinite(top).all() else None


def _softmax_and_totals(z: NDArray[Any], axis: Shape) -> tuple[Value, Value]:
    if z.size < LARGE:
        totals = add_up(e := np.exp(z), axis, True)
        return np.divide(e, totals, e), totals
    totals = add_up(e := entrywise(np.exp, z), axis, True)
    return entrywise(np.divide, e, totals, spare=e), totals


def logsumexp(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """log Σ exp(x), without overflow."""
    if not _is_differentiated_once(x) or not x._value.size or not x._value.ndim:
        return softmax.logsumexp(x, axis, keepdims)
    z, axes = x._value, axes_of(x._value, axis)
    if z.itemsize == 8 and softmax.is_moderate(z):
        p, totals = _softmax_and_totals(z, axes)
        y = np.log(totals)
    elif (top := _finite_maxima(z, axes)) is not None:
        p, totals = _softmax_and_totals(z - top, axes)
        y = np.log(totals) + top
    else:
        return softmax.logsumexp(x, axis, keepdims)
    return _recorded(_LOGSUMEXP, x, y if keepdims else y.squeeze(axes)[()], p, axes, bool(keepdims))


@functools.lru_cache(maxsize=8)
def _rows(count: int) -> NDArray[Any]:
    return np.arange(count)


def cross_entropy(logits: Value, target: Value, reduction: str, axis: int) -> Value:
    """As `softmax.cross_entropy`."""
    if _is_differentiated_once(logits) and logits._value.ndim == 2 and axis == 1 and reduction != "none":
        is_constant = type(target) is not np.ndarray and target._node is None and target._link is None
        labels = target._value if is_constant else target
        if type(labels) is np.ndarray and labels.ndim == 1 and labels.dtype.kind == "i" and labels.size:
            loss = _of_labels(logits, labels, labels.size if reduction == "mean" else 1)
            if loss is not None:
                return loss
    return softmax.cross_entropy(logits, target, reduction, axis)


def _of_labels(logits: Value, labels: NDArray[Any], divisor: int) -> Value:
    """None if a label or a logit is amiss."""
    z = logits._value
    if not (is_moderate := softmax.is_moderate(z)):
        if (top := _finite_maxima(z, (1,))) is None:
            return None
        z = z - top
    p, totals = _softmax_and_totals(z, (1,))
    order: Any = "C" if p.flags.c_contiguous else "F"
    try:
        places = np.ravel_multi_index((_rows(len(z)), labels), z.shape, order=order)
    except ValueError:
        return None
    entries = p.ravel(order)
    chosen = entries.take(places)
    log_p = np.log(chosen) if is_moderate else z.ravel(order).take(places) - np.log(totals[:, 0])
    entries[places] = chosen - 1.0
    if divisor > 1:
        p *= 1 / divisor
    return _recorded(_CROSS_ENTROPY, logits, np.add.reduce(log_p) / -divisor, p, (0, 1), False)
