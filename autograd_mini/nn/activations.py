"""Activations that are not among the engine's own ops, and every activation as a layer."""

import math
from collections.abc import Callable

import numpy as np

from ..ops.activations import gated, normal_cdf, relu, saturated, sigmoid, softplus
from ..ops.softmax import log_softmax, softmax
from .inputs import Array, floating, widened
from .module import Module


def gelu(x: Array, approximate: str = "none") -> Array:
    """x Φ(x), where Φ is the standard normal distribution function, or with `approximate="tanh"` nearly that."""
    if approximate not in ("none", "tanh"):
        raise ValueError(f"approximate must be 'none' or 'tanh', not {approximate!r}.")
    return _times_gate(x, normal_cdf if approximate == "none" else _tanh_gate)


def _tanh_gate(x: Array) -> Array:
    """(1 + tanh u) / 2 as sigmoid(2u), which keeps its tail."""
    x = saturated(x)
    return sigmoid(math.sqrt(8 / math.pi) * x * (1 + 0.044715 * x * x))


def silu(x: Array) -> Array:
    """x sigmoid(x)."""
    return _times_gate(x, sigmoid)


def _times_gate(x: Array, gate: Callable[[Array], Array]) -> Array:
    x = floating(x)
    wide = widened(x)
    return floating(gated(wide, gate(wide)), x.dtype)


def leaky_relu(x: Array, negative_slope: float = 0.01) -> Array:
    """x where it is positive, and `negative_slope` times x elsewhere."""
    x = floating(x)
    return np.where(x > 0, x, float(negative_slope) * x) if negative_slope else relu(x)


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


def stated_axis(x: Array, axis: int | None) -> int:
    """A softmax's axis. It goes without saying only where PyTorch's default is the last axis too."""
    if axis is None and np.ndim(x) > 2:
        raise ValueError(
            f"Say which axis of shape {np.shape(x)} the softmax is over, such as axis=-1 for the last. "
            f"PyTorch would take axis {0 if np.ndim(x) == 3 else 1}."
        )
    return -1 if axis is None else axis


class _AlongAxis(Module):
    def __init__(self, axis: int | None = None, *, dim: int | None = None) -> None:
        self.axis = axis if dim is None else dim


class Softmax(_AlongAxis):
    def forward(self, x: Array) -> Array:
        return softmax(x, stated_axis(x, self.axis))


class LogSoftmax(_AlongAxis):
    def forward(self, x: Array) -> Array:
        return log_softmax(x, stated_axis(x, self.axis))
