"""Activations that are not among the engine's own ops, and every activation as a layer."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import defop
from ..ops.softmax import log_softmax, relu, sigmoid, softmax, softplus
from .inputs import Array, floating
from .module import Module

# erfc(z) = exp(−z²) t P(t) with t = 3 / (3 + z), where P is smooth enough for one polynomial to serve every z ≥ 0.
_SMALLEST_T = 3 / (3 + 26)  # math.erfc underflows soon after z = 26


def _centred(t: Array) -> Array:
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


def _normal_cdf(x: NDArray[Any]) -> Array:
    """Φ(x) = ½ erfc(−x / √2), to the precision of x's dtype. NumPy has no erfc."""
    size = np.minimum(np.abs(x), 40)  # the tail is 0 from here on
    t = 3 / (3 + size * math.sqrt(0.5))
    s = _centred(t)
    tail = np.zeros_like(s)
    for coefficient in _erfc_polynomial(20 if x.itemsize > 4 else 9):
        tail *= s
        tail += coefficient
    tail *= 0.5 * t * np.exp(-0.5 * size * size)
    return np.where(x > 0, 1 - tail, tail)


normal_cdf = defop(_normal_cdf, lambda g, _out, x: g * np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi))


def gelu(x: Array, approximate: str = "none") -> Array:
    """x Φ(x), where Φ is the standard normal distribution function, or with `approximate="tanh"` nearly that."""
    x = floating(x)
    if approximate == "tanh":
        return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    if approximate != "none":
        raise ValueError(f"approximate must be 'none' or 'tanh', not {approximate!r}.")
    return x * normal_cdf(x)


def silu(x: Array) -> Array:
    """x sigmoid(x)."""
    x = floating(x)
    return x * sigmoid(x)


def leaky_relu(x: Array, negative_slope: float = 0.01) -> Array:
    """x where it is positive, and `negative_slope` times x elsewhere."""
    x = floating(x)
    return np.where(x > 0, x, float(negative_slope) * x)


class Identity(Module):
    def forward(self, x: Array) -> Array:
        return x


class Tanh(Module):
    def forward(self, x: Array) -> Array:
        return np.tanh(floating(x))


class Sigmoid(Module):
    forward = staticmethod(sigmoid)


class Softplus(Module):
    forward = staticmethod(softplus)


class SiLU(Module):
    forward = staticmethod(silu)


class ReLU(Module):
    forward = staticmethod(relu)

    def __init__(self, inplace: bool = False) -> None:
        """`inplace` is accepted so that PyTorch's models run. The input is never changed."""


class LeakyReLU(Module):
    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self.negative_slope = negative_slope

    def forward(self, x: Array) -> Array:
        return leaky_relu(x, self.negative_slope)


class GELU(Module):
    def __init__(self, approximate: str = "none") -> None:
        self.approximate = approximate

    def forward(self, x: Array) -> Array:
        return gelu(x, self.approximate)


class _AlongAxis(Module):
    def __init__(self, axis: int = -1, *, dim: int | None = None) -> None:
        self.axis = axis if dim is None else dim


class Softmax(_AlongAxis):
    def forward(self, x: Array) -> Array:
        return softmax(x, self.axis)


class LogSoftmax(_AlongAxis):
    def forward(self, x: Array) -> Array:
        return log_softmax(x, self.axis)
