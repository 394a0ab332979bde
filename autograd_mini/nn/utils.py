"""Gradient clipping, for between `backward` and `step`."""

import functools
import math
from collections.abc import Iterable

import numpy as np

from .. import Tensor
from .inputs import Output, Value, widened, working_dtype


def _with_gradients(parameters: Tensor | Iterable[Tensor], limit: float) -> list[Tensor]:
    if not limit >= 0:
        raise ValueError(f"Gradients cannot be clipped to {limit}.")
    distinct = {id(p): p for p in ([parameters] if isinstance(parameters, Tensor) else parameters)}
    return [p for p in distinct.values() if p.grad is not None]


def clip_grad_norm_(parameters: Tensor | Iterable[Tensor], max_norm: float, norm_type: float = 2.0) -> Output:
    """Scale all gradients alike so that their joint norm is at most `max_norm`. Return the norm they had."""
    if not norm_type > 0:
        raise ValueError(f"norm_type must be positive, not {norm_type}.")
    clipped = _with_gradients(parameters, max_norm)
    # In float64 and in units of the largest entry, since the powers of an exploding gradient would overflow.
    sizes = [np.abs(p.grad).astype(float) for p in clipped]
    norm: Value = functools.reduce(np.maximum, (size.max(initial=0) for size in sizes), np.float64(0))
    if norm_type < math.inf:
        unit = np.where((norm > 0) & (norm < math.inf), norm, 1)
        norm = unit * sum(np.sum((size / unit) ** norm_type) for size in sizes) ** (1 / norm_type)
    scale = np.minimum(max_norm / (norm + 1e-6), 1)
    for p in clipped:
        p.grad = p.grad * scale.astype(working_dtype(p.dtype))
    return norm


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Clip each entry of each gradient to ±`clip_value`."""
    for p in _with_gradients(parameters, clip_value):
        p.grad = np.minimum(np.maximum(widened(p.grad), -float(clip_value)), float(clip_value))
