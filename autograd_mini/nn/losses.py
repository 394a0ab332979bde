"""Losses. `reduction` is "mean", "sum" or "none", and a target is never broadcast."""

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from .. import Tensor
from ..extend import array, network_ops
from .elementwise import logistic_loss
from .inputs import Input, Output, Value, floating, widened
from .module import Buffer, Module


def _target_for(prediction: Value, target: Value) -> Value:
    target = floating(target, prediction.dtype)
    if target.shape != prediction.shape:
        raise ValueError(
            f"The target has shape {target.shape}, but the prediction has {prediction.shape}. "
            "Reshape one of them: broadcasting would compare the wrong pairs."
        )
    return target


def _check_reduction(reduction: str) -> None:
    if not isinstance(reduction, str):  # PyTorch takes weights in this position
        raise TypeError("reduction must be 'mean', 'sum' or 'none'. Pass weights by keyword, as weight=.")
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}.")


def _reduced(losses: Value, reduction: str) -> Value:
    _check_reduction(reduction)
    return losses if reduction == "none" else getattr(losses, reduction)()


def mse_loss(prediction: Input, target: Input, reduction: str = "mean") -> Output:
    """(prediction − target)²."""
    prediction = floating(prediction)
    x = widened(prediction)
    return floating(_reduced(np.square(x - _target_for(x, target)), reduction), prediction.dtype)


def binary_cross_entropy_with_logits(
    logits: Input,
    target: Input,
    reduction: str = "mean",
    *,
    weight: Input | None = None,
    pos_weight: Input | None = None,
) -> Output:
    """−weight · (pos_weight · d log p + (1 − d) log(1 − p)) with p = sigmoid(logits), for logits of any size."""
    logits = floating(logits)
    x = widened(logits)
    d = _target_for(x, target)
    if pos_weight is None:
        losses = logistic_loss(x, d)
    else:
        positive = _weights_for(x, pos_weight, "pos_weight") * d
        losses = _weighted(positive, logistic_loss(x, 1.0)) + _weighted(1 - d, logistic_loss(x, 0.0))
    if weight is not None:
        losses = _weighted(_weights_for(x, weight, "weight"), losses)
    return floating(_reduced(losses, reduction), logits.dtype)


def _weights_for(x: Value, weight: Value, name: str) -> Value:
    weight = floating(weight, x.dtype)
    if weight.ndim > x.ndim or any(n not in (1, m) for n, m in zip(weight.shape[::-1], x.shape[::-1])):
        raise ValueError(f"{name} of shape {weight.shape} does not broadcast to the logits' {x.shape}.")
    return weight


def _weighted(weight: Value, losses: Value) -> Value:
    """Their product, where an infinite loss of no weight counts for nothing."""
    return weight * np.where((weight == 0) & (losses == np.inf), 0, losses)


def cross_entropy(
    logits: Input,
    target: Input,
    reduction: str = "mean",
    axis: int = -1,
    *,
    weight: Input | None = None,
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
) -> Output:
    """C = −Σᵢ dᵢ log pᵢ with p = softmax(logits), whose gradient is δ = p Σd − d.

    `target` is class indices, or weights d shaped like the logits. As in PyTorch, `label_smoothing` spreads that
    share of d over all classes, `weight` then scales d by class, and examples of class `ignore_index` are left
    out. With class indices, "mean" divides by the total weight of the examples' classes.
    """
    _check_reduction(reduction)
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing must be between 0 and 1, not {label_smoothing}.")
    logits, target = floating(logits), array(target)
    x, shape, given = widened(logits), logits.shape, target.shape
    axis = normalize_axis_index(axis, len(shape))
    classes = shape[axis]
    if classes < 2:
        raise ValueError(
            f"The class axis has length {classes}, so the loss is constant. Use a binary cross-entropy."
        )
    if weight is not None:
        weight = floating(weight, x.dtype)
        if weight.shape != (classes,):
            raise ValueError(
                f"weight needs one entry for each of {classes} classes, not shape {weight.shape}."
            )
    if given == shape:
        if ignore_index is not None and ignore_index >= 0:
            raise ValueError("ignore_index needs a target of class indices, not one shaped like the logits.")
        d = _adjusted(floating(target, x.dtype), axis, weight, float(label_smoothing))
        loss = network_ops.cross_entropy(x, d, reduction, axis)
    elif given != shape[:axis] + shape[axis + 1 :]:
        raise ValueError(
            f"A target of shape {target.shape} is neither class indices nor weights for logits {x.shape}."
        )
    elif target.dtype.kind not in "iub":
        raise TypeError(f"Class indices must be integers, not {target.dtype}. Use target.astype(int).")
    elif weight is None and not label_smoothing and not _may_hold(target, ignore_index):
        loss = network_ops.cross_entropy(x, target, reduction, axis)
    else:
        losses, weights = _losses_and_weights(x, target, axis, weight, ignore_index, float(label_smoothing))
        loss = losses.sum() / weights.sum() if reduction == "mean" else _reduced(losses, reduction)
    return loss if x is logits else loss.astype(logits.dtype)


def _may_hold(labels: Value, index: int | None) -> bool:
    """A Tensor's labels may be different on the next call of a compiled step, so they are not looked at."""
    return index is not None and (isinstance(labels, Tensor) or index in labels.ravel())


def _along(vector: Value, axis: int, ndim: int) -> Value:
    return vector.reshape(-1, *[1] * (ndim - axis - 1))


def _adjusted(d: Value, axis: int, weight: Value, smoothing: float) -> Value:
    if smoothing:
        d = (1 - smoothing) * d + smoothing / d.shape[axis]
    return d if weight is None else d * _along(weight, axis, d.ndim)


def _losses_and_weights(
    x: Value, labels: Value, axis: int, weight: Value, ignore_index: int | None, smoothing: float
) -> tuple[Value, Value]:
    """Each example's loss, and what it counts for in a mean."""
    labels = labels.astype(np.int64)
    counted = np.ones(labels.shape, bool) if ignore_index is None else labels != ignore_index
    labels = np.where(counted, labels, 0)
    if weight is None and not smoothing:
        losses, weights = network_ops.cross_entropy(x, labels, "none", axis), counted.astype(x.dtype)
    else:
        classes = _along(np.arange(x.shape[axis]), axis, x.ndim)
        hot = (np.expand_dims(network_ops.in_range(labels, classes.size), axis) == classes).astype(x.dtype)
        losses = network_ops.cross_entropy(x, _adjusted(hot, axis, weight, smoothing), "none", axis)
        weights = _adjusted(hot, axis, weight, 0).sum(axis) * counted
    return np.where(counted, losses, 0), weights


class MSELoss(Module):
    def __init__(self, *, reduction: str = "mean") -> None:
        self.reduction = reduction

    def forward(self, prediction: Input, target: Input) -> Output:
        return mse_loss(prediction, target, self.reduction)


def _buffer(weight: Value) -> Buffer | None:
    return None if weight is None else Buffer(floating(weight))


class BCEWithLogitsLoss(Module):
    def __init__(
        self, weight: Input | None = None, *, reduction: str = "mean", pos_weight: Input | None = None
    ) -> None:
        self.weight, self.pos_weight, self.reduction = _buffer(weight), _buffer(pos_weight), reduction

    def forward(self, logits: Input, target: Input) -> Output:
        return binary_cross_entropy_with_logits(
            logits, target, self.reduction, weight=self.weight, pos_weight=self.pos_weight
        )


class CrossEntropyLoss(Module):
    """`cross_entropy` with the classes where PyTorch has them: logits are (C,), (N, C) or (N, C, ...)."""

    def __init__(
        self,
        weight: Input | None = None,
        *,
        ignore_index: int | None = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        self.weight, self.ignore_index = _buffer(weight), ignore_index
        self.reduction, self.label_smoothing = reduction, label_smoothing

    def forward(self, logits: Input, target: Input) -> Output:
        return cross_entropy(
            logits,
            target,
            self.reduction,
            axis=1 if np.ndim(logits) > 1 else 0,
            weight=self.weight,
            ignore_index=self.ignore_index,
            label_smoothing=self.label_smoothing,
        )
