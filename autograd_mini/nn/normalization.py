"""Layers that compute y = (x − mean) / √(variance + eps) · weight + bias."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from .. import Tensor, no_grad
from .inputs import Input, Output, Value, float_dtype, floating, whole, widened, working_dtype
from .module import Buffer, Module, Parameter
from .state import assign


def _mean(x: Value, axes: tuple[int, ...]) -> Value:
    if isinstance(x, Tensor):
        return x.mean(axes, keepdims=True)
    # Unlike a Tensor's, an array's float32 sum down a long column drifts.
    return x.mean(axes, np.promote_types(x.dtype, float), keepdims=True).astype(x.dtype)


def _moments(x: Value, axes: tuple[int, ...]) -> tuple[Value, Value, Value]:
    """The mean, the deviations from it, and their mean square."""
    mean = _mean(x, axes)
    deviations = x - mean
    return mean, deviations, _mean(deviations * deviations, axes)


def _inverse_root(variance: Value) -> Value:
    """1 / √variance, or NaN if the variance overflowed: 0 would pass for an answer."""
    return np.where(variance == np.inf, np.nan, 1 / np.sqrt(variance))


class LayerNorm(Module):
    """Normalise each example over its last axes, which have `normalized_shape`."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        dtype: DTypeLike = float,
    ) -> None:
        shape = tuple(whole(n, "normalized_shape") for n in np.ravel(normalized_shape).tolist())
        self.normalized_shape, self.eps, dtype = shape, float(eps), float_dtype(dtype)
        self.weight = Parameter(np.ones(shape, dtype)) if elementwise_affine else None
        self.bias = Parameter(np.zeros(shape, dtype)) if elementwise_affine and bias else None

    def forward(self, x: Input) -> Output:
        x, shape = floating(x, None if self.weight is None else self.weight.dtype), self.normalized_shape
        if x.shape[-len(shape) :] != shape:
            raise ValueError(f"LayerNorm needs an input whose shape ends with {shape}, not {x.shape}.")
        _, deviations, variance = _moments(widened(x), tuple(range(-len(shape), 0)))
        y = deviations * _inverse_root(variance + self.eps)
        y = y if self.weight is None else y * self.weight
        return floating(y if self.bias is None else y + self.bias, x.dtype)


class BatchNorm(Module):
    """Normalise each channel of (batch, channels, ...): by the batch while training, then by running averages.

    Each batch moves the averages by the fraction `momentum`. With None, all batches count equally.
    """

    _ranks: Sequence[int] = range(2, 65)
    _layout = "(N, C, ...)"

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        *,
        dtype: DTypeLike = float,
    ) -> None:
        self.num_features, self.eps = whole(num_features, "num_features"), float(eps)
        self.momentum, self.dtype = momentum, float_dtype(dtype)
        ones, zeros = (
            np.ones(num_features, working_dtype(dtype)),
            np.zeros(num_features, working_dtype(dtype)),
        )
        self.weight = Parameter(ones, dtype=dtype) if affine else None
        self.bias = Parameter(zeros, dtype=dtype) if affine else None
        self.running_mean, self.running_var = Buffer(zeros), Buffer(ones)
        self.num_batches_tracked = Buffer(0, dtype=np.int64)

    def forward(self, x: Input) -> Output:
        x = widened(floating(x, self.dtype))
        if x.ndim not in self._ranks or x.shape[1] != self.num_features:
            raise ValueError(
                f"{type(self).__name__} needs shape {self._layout} with C = {self.num_features}, not {x.shape}."
            )
        channels = (self.num_features,) + (1,) * (x.ndim - 2)
        if self.training:
            count = math.prod(x.shape) // self.num_features
            if count < 2:
                raise ValueError(
                    f"Batch norm needs more than one value per channel to train, but got shape {x.shape}. "
                    "Call model.eval() to predict, or drop a last batch of one."
                )
            mean, deviations, variance = _moments(x, (0, *range(2, x.ndim)))
            self._track(mean, variance, count)
        else:
            deviations, variance = x - self.running_mean.reshape(channels), self.running_var.reshape(channels)
        scale = _inverse_root(variance + self.eps)
        y = deviations * (scale if self.weight is None else scale * self.weight.reshape(channels))
        return floating(y if self.bias is None else y + self.bias.reshape(channels), self.dtype)

    def _track(self, mean: Value, variance: Value, count: int) -> None:
        with no_grad():
            batches = self.num_batches_tracked + 1
            share = (1 / batches).astype(mean.dtype) if self.momentum is None else float(self.momentum)
            latest = (self.running_mean, mean), (self.running_var, variance * (count / (count - 1)))
            try:
                updates = [(old, Tensor((1 - share) * old + share * new.reshape(-1))) for old, new in latest]
            except TypeError as error:  # Tensor() refuses a batched value
                raise RuntimeError("Batch norm cannot train under vmap. Call model.eval() first.") from error
        assign([*updates, (self.num_batches_tracked, batches)])


class BatchNorm1d(BatchNorm):
    _ranks, _layout = (2, 3), "(N, C) or (N, C, L)"


class BatchNorm2d(BatchNorm):
    _ranks, _layout = (4,), "(N, C, H, W)"
