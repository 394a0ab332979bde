"""Elementwise ops that only layers and losses need. Each forward is in NumPy spelling, so `jit` can fuse it."""

import math
from collections.abc import Callable

import numpy as np

from ..extend import Composite, Kind, Op, apply, keep, network_ops
from .inputs import Value


def _elementwise(name: str, forward: Callable[..., Value], *rules: Callable[..., Value]) -> Op:
    return Composite(name, Kind.ELEMENTWISE, forward, rules)


def _logistic_delta(g: Value, _y: Value, x: Value, d: Value) -> Value:
    """p − d, with p taken from the nearer of 0 and 1 so that its tail is not rounded away."""
    nearer = (x > 0).astype(x.dtype)
    side = 1.0 - (nearer + nearer)
    tail = np.exp(side * x)
    return (nearer - d + side * tail / (tail + 1.0)) * g


def _logistic_loss_forward(x: Value, d: Value) -> Value:
    size = np.abs(x)
    tail = np.log1p(np.exp(-size))
    if type(size) is np.ndarray and math.isfinite(np.maximum.reduce(size, None, initial=0)):
        return network_ops.bounded(x, 0.0) - x * d + tail  # fewer passes
    miss = (x > 0).astype(x.dtype) - d  # if it is 0, even an infinite logit costs nothing
    return keep(x, miss != 0) * miss + tail


_logistic_loss = _elementwise(
    "logistic_loss",
    _logistic_loss_forward,
    _logistic_delta,
    lambda g, _y, x, _d: -(g * x),
)


def logistic_loss(x: Value, d: Value) -> Value:
    """softplus(x) − xd: the cross-entropy of p = sigmoid(x) and a target d, whose gradient is δ = p − d."""
    return apply(_logistic_loss, x, d)


def _second_wins(a: Value, b: Value) -> Value:
    return (b > a) | (b != b)


_first_maximum = _elementwise(
    "first_maximum",
    np.maximum,
    lambda g, _y, a, b: keep(g, ~_second_wins(a, b)),
    lambda g, _y, a, b: keep(g, _second_wins(a, b)),
)


def first_maximum(a: Value, b: Value) -> Value:
    """`np.maximum(a, b)`, except that a tie's gradient all goes to `a`."""
    return apply(_first_maximum, a, b)


# For x ≥ 0, Φ(−x) = exp(−x² / 2) t P(t − ½) with t = 4 / (4 + x), where P is smooth enough to be one polynomial.
# These are its coefficients from the highest down. tests/nn/test_normal_tail.py derives them.
TAIL_POLYNOMIALS = {
    "single": (
        0.02040422155783588, 0.00825772918105125, -0.05020320398783294, -0.05560060605956206,
        0.06012726269967974, 0.2415779530756411, 0.37305155869287765, 0.38713771802242025,
        0.30394823256824033, 0.18882128073551663,
    ),
    "double": (
        0.0019476263451625993, -0.001651889018174389, -0.004003398919945156, 0.0048369882778419755,
        0.004014853804312483, -0.008280262206984742, -0.00250522328386141, 0.012108285883801233,
        0.000725853674246998, -0.01799233914603803, -0.0004879536689818179, 0.02958003951314074,
        0.008534011234781577, -0.05218618640580105, -0.05567507722842526, 0.06032151164747122,
        0.24158629955479988, 0.3730437159201088, 0.38713740074226377, 0.30394832098594393,
        0.18882128260393782,
    ),
}  # fmt: skip


def _normal_cdf_forward(x: Value) -> Value:
    """Φ(x), to the precision of x's dtype. NumPy has no erfc."""
    size = np.minimum(np.abs(x), 40)  # the tail is 0 from here on
    t = 4 / (4 + size)
    s = t - 0.5
    first, second, *others = TAIL_POLYNOMIALS["double" if x.itemsize > 4 else "single"]
    tail = s * first + second
    for coefficient in others:
        tail *= s
        tail += coefficient
    tail *= t * np.exp(-0.5 * size * size)
    return np.where(x > 0, 1 - tail, tail)


def _normal_cdf_slope(g: Value, _y: Value, x: Value) -> Value:
    x = saturated(x)
    return g * np.exp(-0.5 * x * x) * (2 * math.pi) ** -0.5


_normal_cdf = _elementwise("normal_cdf", _normal_cdf_forward, _normal_cdf_slope)


def normal_cdf(x: Value) -> Value:
    return apply(_normal_cdf, x)


_FAR = 12_000.0
"""Beyond ±this, a sigmoid or Φ is exactly 0 or 1 in any float type, and its derivatives are exactly 0."""

_saturated = _elementwise("saturated", lambda x: network_ops.bounded(x, -_FAR, _FAR), lambda g, _y, _x: g)


def saturated(x: Value) -> Value:
    """`x`, made finite for a gate: a gate's 0 times an infinite x would be NaN, where the limit is 0."""
    return apply(_saturated, x)


_gated = _elementwise(
    "gated",
    lambda x, gate: network_ops.bounded(x, -_FAR) * gate,
    lambda g, _y, _x, gate: g * gate,
    lambda g, _y, x, _gate: g * saturated(x),
)


def gated(x: Value, gate: Value) -> Value:
    """x times a gate such as sigmoid(x), with the right limits at ±∞ for itself and all its derivatives."""
    return apply(_gated, x, gate)
