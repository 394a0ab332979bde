"""The functions of `nn` for `import autograd_mini.nn.functional as F`, the spelling of code ported from PyTorch.

Three of them differ from those in `nn`, so that they never silently read another axis than PyTorch would.
"""

import numpy as np

from . import activations, losses
from .activations import gelu, leaky_relu, logsumexp, relu, sigmoid, silu, softplus, stated_axis
from .convolution import avg_pool2d, conv2d, max_pool2d
from .inputs import Input, Output
from .layers import linear
from .losses import binary_cross_entropy_with_logits, mse_loss

__all__ = [
    "avg_pool2d",
    "binary_cross_entropy_with_logits",
    "conv2d",
    "cross_entropy",
    "gelu",
    "leaky_relu",
    "linear",
    "log_softmax",
    "logsumexp",
    "max_pool2d",
    "mse_loss",
    "relu",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
]


def softmax(x: Input, axis: int | None = None, *, dim: int | None = None) -> Output:
    """`nn.softmax`, which needs to be told the axis if `x` has more than two."""
    return activations.softmax(x, stated_axis(x, axis if dim is None else dim))


def log_softmax(x: Input, axis: int | None = None, *, dim: int | None = None) -> Output:
    """`nn.log_softmax`, which needs to be told the axis if `x` has more than two."""
    return activations.log_softmax(x, stated_axis(x, axis if dim is None else dim))


def cross_entropy(
    logits: Input,
    target: Input,
    reduction: str = "mean",
    axis: int | None = None,
    *,
    weight: Input | None = None,
    ignore_index: int | None = -100,
    label_smoothing: float = 0.0,
) -> Output:
    """`nn.cross_entropy`, with the classes on axis 1 or on the last, whichever alone fits the target's shape."""
    if axis is None:
        axis = _class_axis(np.shape(logits), np.shape(target))
    return losses.cross_entropy(
        logits,
        target,
        reduction,
        axis,
        weight=weight,
        ignore_index=ignore_index,
        label_smoothing=label_smoothing,
    )


def _class_axis(logits: tuple[int, ...], target: tuple[int, ...]) -> int:
    if len(logits) < 3 or target not in (logits, logits[:1] + logits[2:]):
        return -1
    if target not in (logits, logits[:-1]):
        return 1
    raise ValueError(
        f"With logits {logits} and a target {target}, the classes could be on axis 1, as in PyTorch, "
        "or on the last axis. Pass axis=1 or axis=-1."
    )
