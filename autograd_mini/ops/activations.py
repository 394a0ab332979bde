"""Elementwise functions for networks. Each forward is in NumPy spelling too, so the compiler can fuse it."""

import functools
import math
from typing import Any

import numpy as np

from ..core.apply import apply
from ..core.op import Function, Kind, Op, Value
from .elementwise import floating, keep


def _activation(name: str, forward: Function, *rules: Function) -> Op:
    return Op(name, Kind.ELEMENTWISE, forward, rules, composite=True)


def _sigmoid_forward(x: Value) -> Value:
    with np.errstate(over="ignore"):  # 1 / inf is the right limit
        return 1.0 / (np.exp(-x) + 1.0)


_sigmoid = _activation("sigmoid", _sigmoid_forward, lambda g, y, _x: (1.0 - y) * y * g)
_relu = _activation("relu", lambda x: np.maximum(x, 0), lambda g, y, _x: keep(g, y != 0))
_softplus = _activation(
    "softplus",
    lambda x: np.maximum(x, 0.0) + np.log1p(np.exp(-np.abs(x))),
    lambda g, _y, x: g * apply(_sigmoid, x),
)


def sigmoid(x: Any) -> Any:
    """1 / (1 + exp(−x))."""
    return apply(_sigmoid, floating(x))


def relu(x: Any) -> Any:
    """max(x, 0), with slope 0 at 0."""
    return apply(_relu, x)


def softplus(x: Any) -> Any:
    """log(1 + exp(x)), without overflow."""
    return apply(_softplus, floating(x))


def _logistic_delta(g: Value, _y: Value, x: Value, d: Value) -> Value:
    """p − d, with p taken from the nearer of 0 and 1 so that its tail is not rounded away."""
    nearer = (x > 0).astype(x.dtype)
    side = 1.0 - (nearer + nearer)
    tail = np.exp(side * x)
    return (nearer - d + side * tail / (tail + 1.0)) * g


_logistic_loss = _activation(
    "logistic_loss",
    lambda x, d: np.maximum(x, 0.0) - x * d + np.log1p(np.exp(-np.abs(x))),
    _logistic_delta,
    lambda g, _y, x, _d: -(g * x),
)


def logistic_loss(x: Value, d: Value) -> Value:
    """softplus(x) − xd: the cross-entropy of p = sigmoid(x) and a target d, whose gradient is δ = p − d."""
    return apply(_logistic_loss, x, d)


def _second_wins(a: Value, b: Value) -> Value:
    return (b > a) | (b != b)


_first_maximum = _activation(
    "first_maximum",
    np.maximum,
    lambda g, _y, a, b: keep(g, ~_second_wins(a, b)),
    lambda g, _y, a, b: keep(g, _second_wins(a, b)),
)


def first_maximum(a: Any, b: Any) -> Any:
    """`np.maximum(a, b)`, except that a tie's gradient all goes to `a`."""
    return apply(_first_maximum, a, b)


# erfc(z) = exp(−z²) t P(t) with t = 3 / (3 + z), where P is smooth enough for one polynomial to serve every z ≥ 0.
_SMALLEST_T = 3 / (3 + 26)  # math.erfc underflows soon after z = 26


def _centred(t: Value) -> Value:
    """t moved onto [−1, 1], where Horner's rule is well conditioned."""
    return (t - (1 + _SMALLEST_T) / 2) * (2 / (1 - _SMALLEST_T))


@functools.cache
def _erfc_polynomial(degree: int) -> list[float]:
    """P's coefficients from the highest down, fitted to `math.erfc`."""
    chebyshev = np.polynomial.chebyshev
    t = _SMALLEST_T + (1 - _SMALLEST_T) * (chebyshev.chebpts1(200) + 1) / 2
    z = (3 / t - 3).astype(np.float32).astype(float)  # so that z² is exact
    t = 3 / (3 + z)
    values = np.array([math.erfc(point) for point in z]) * np.exp(z * z) / t
    return [float(c) for c in chebyshev.cheb2poly(chebyshev.chebfit(_centred(t), values, degree))[::-1]]


def _normal_cdf_forward(x: Value) -> Value:
    """Φ(x) = ½ erfc(−x / √2), to the precision of x's dtype. NumPy has no erfc."""
    size = np.minimum(np.abs(x), 40)  # the tail is 0 from here on
    t = 3 / (3 + size * math.sqrt(0.5))
    s = _centred(t)
    first, second, *others = _erfc_polynomial(20 if x.itemsize > 4 else 9)
    tail = s * first + second
    for coefficient in others:
        tail *= s
        tail += coefficient
    tail *= 0.5 * t * np.exp(-0.5 * size * size)
    return np.where(x > 0, 1 - tail, tail)


_normal_cdf = _activation(
    "normal_cdf", _normal_cdf_forward, lambda g, _y, x: g * np.exp(-0.5 * x * x) * (2 * math.pi) ** -0.5
)


def normal_cdf(x: Any) -> Any:
    return apply(_normal_cdf, floating(x))
