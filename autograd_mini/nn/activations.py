"""Activations, as functions and as layers."""

import math
from collections.abc import Callable

import numpy as np

from ..extend import network_ops
from .elementwise import gated, normal_cdf, saturated
from .inputs import Input, Output, Value, floating, in_working_dtype
from .module import Module


def relu(x: Input) -> Output:
    """max(x, 0), with slope 0 at 0."""
    return network_ops.relu(x)


def sigmoid(x: Input) -> Output:
    """1 / (1 + exp(−x))."""
    return in_working_dtype(network_ops.sigmoid, x)


def softplus(x: Input) -> Output:
    """log(1 + exp(x)), without overflow."""
    return in_working_dtype(network_ops.softplus, x)


def softmax(x: Input, axis: int = -1, *, dim: int | None = None) -> Output:
    """pᵢ = exp(xᵢ) / Σⱼ exp(xⱼ), without overflow. `dim` is PyTorch's name for `axis`."""
    return in_working_dtype(network_ops.softmax, x, axis if dim is None else dim)


def log_softmax(x: Input, axis: int = -1, *, dim: int | None = None) -> Output:
    """log pᵢ = xᵢ − log Σⱼ exp(xⱼ), finite even where p rounds to 0."""
    return in_working_dtype(network_ops.log_softmax, x, axis if dim is None else dim)


def logsumexp(x: Input, axis: int | tuple[int, ...] | None = None, keepdims: bool = False) -> Output:
    """log Σ exp(x), without overflow."""
    return in_working_dtype(network_ops.logsumexp, x, axis, keepdims)


def gelu(x: Input, approximate: str = "none") -> Output:
    """x Φ(x), where Φ is the standard normal distribution function, or with `approximate="tanh"` nearly that."""
    if approximate not in ("none", "tanh"):
        raise ValueError(f"approximate must be 'none' or 'tanh', not {approximate!r}.")
    return _times_gate(x, normal_cdf if approximate == "none" else _tanh_gate)


def _tanh_gate(x: Value) -> Value:
    """(1 + tanh u) / 2 as sigmoid(2u), which keeps its tail."""
    x = saturated(x)
    return sigmoid(math.sqrt(8 / math.pi) * x * (1 + 0.044715 * x * x))


def silu(x: Input) -> Output:
    """x sigmoid(x)."""
    return _times_gate(x, sigmoid)


def _times_gate(x: Value, gate: Callable[[Value], Value]) -> Value:
    return in_working_dtype(lambda x: gated(x, gate(x)), floating(x))


def leaky_relu(x: Input, negative_slope: float = 0.01) -> Output:
    """x where it is positive, and `negative_slope` times x elsewhere."""
    x = floating(x)
    return np.where(x > 0, x, float(negative_slope) * x) if negative_slope else relu(x)


class Identity(Module):
    def forward(self, x: Input) -> Output:
        return x


class Tanh(Module):
    def forward(self, x: Input) -> Output:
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

    def forward(self, x: Input) -> Output:
        return leaky_relu(x, self.negative_slope)


class GELU(Module):
    def __init__(self, approximate: str = "none") -> None:
        self.approximate = approximate

    def forward(self, x: Input) -> Output:
        return gelu(x, self.approximate)


def stated_axis(x: Input, axis: int | None) -> int:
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
    def forward(self, x: Input) -> Output:
        return softmax(x, stated_axis(x, self.axis))


class LogSoftmax(_AlongAxis):
    def forward(self, x: Input) -> Output:
        return log_softmax(x, stated_axis(x, self.axis))
