"""Losses. `reduction` is "mean", "sum" or "none", and a target is never broadcast."""

import numpy as np

from ..ops.activations import logistic_loss
from ..ops.softmax import cross_entropy
from .inputs import Array, floating, widened
from .module import Module


def _paired(prediction: Array, target: Array) -> tuple[Array, Array]:
    prediction = widened(prediction)
    target = floating(target, prediction.dtype)
    if target.shape != prediction.shape:
        raise ValueError(
            f"The target has shape {target.shape}, but the prediction has {prediction.shape}. "
            "Reshape one of them: broadcasting would compare the wrong pairs."
        )
    return prediction, target


def _reduced(losses: Array, reduction: str) -> Array:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}.")
    return losses if reduction == "none" else getattr(losses, reduction)()


def mse_loss(prediction: Array, target: Array, reduction: str = "mean") -> Array:
    """(prediction − target)²."""
    x = floating(prediction)
    return floating(_reduced(np.square(np.subtract(*_paired(x, target))), reduction), x.dtype)


def binary_cross_entropy_with_logits(logits: Array, target: Array, reduction: str = "mean") -> Array:
    """−d log p − (1 − d) log(1 − p) with p = sigmoid(logits), accurate for logits of any size."""
    x = floating(logits)
    return floating(_reduced(logistic_loss(*_paired(x, target)), reduction), x.dtype)


class _Loss(Module):
    def __init__(self, *, reduction: str = "mean") -> None:
        self.reduction = reduction


class MSELoss(_Loss):
    def forward(self, prediction: Array, target: Array) -> Array:
        return mse_loss(prediction, target, self.reduction)


class BCEWithLogitsLoss(_Loss):
    def forward(self, logits: Array, target: Array) -> Array:
        return binary_cross_entropy_with_logits(logits, target, self.reduction)


class CrossEntropyLoss(_Loss):
    """`cross_entropy` with the classes where PyTorch has them: logits are (C,), (N, C) or (N, C, ...)."""

    def forward(self, logits: Array, target: Array) -> Array:
        return cross_entropy(logits, target, self.reduction, axis=1 if np.ndim(logits) > 1 else 0)
