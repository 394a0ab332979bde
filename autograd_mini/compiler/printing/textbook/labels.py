"""Indexing by class labels, as a product with their one-hot matrix d."""

import math
from typing import NamedTuple

import numpy as np

from ....array.layers import layers_of
from ....core.graph import Node
from ....core.op import OPS, Kind, Op, Shape, Value
from ....core.tensor import apply
from ....ops.basic import ADD, DIVIDE, EXP, LOG, MULTIPLY, SUM
from ....ops.elementwise import cast
from ....ops.indexing import ASSIGN, INDEX
from ....ops.shapes import RESHAPE
from ....ops.softmax import ONE_HOT, SOFTMAX, softmax
from ....ops.ufuncs import AT_LEAST, CLIP
from .expressions import Expression, Rewrites, reduced_axis, shaped

LABELS = Rewrites()
NONZERO = Op("nonzero", Kind.OPAQUE, lambda mask, axis: np.nonzero(mask)[axis])
"""One of the index arrays that `x[mask]` comes to."""
GUARDS = (ADD, CLIP, OPS[np.maximum], AT_LEAST)
"""What people do to a probability, with tiny numbers, to keep its logarithm finite."""


class Choice(NamedTuple):
    """The entries of x at which the one-hot d has its ones."""

    d: Expression
    x: Expression
    axis: int

    def of(self, other: Value, shape: Shape) -> Value:
        """The same entries of another array."""
        return picked(self.d.value, other, self.axis, shape)


def picked(d: Value, x: Value, axis: int, shape: Shape) -> Value:
    return shaped(np.sum(d * x, axis), shape)


def choice_in(step: Expression) -> "Choice | None":
    """Set if `step` is Σ(d ⊙ x) for a one-hot d, and so has one entry from each line of x."""
    product = step.inside(SUM)
    if not product or product.op is not MULTIPLY or (axis := reduced_axis(step)) is None:
        return None
    found = (
        Choice(d, x, axis) for d, x in product.either_way() if d.shape == x.shape and _is_one_hot(d, axis)
    )
    return next(found, None)


def _is_one_hot(d: Expression, axis: int) -> bool:
    if any(isinstance(part._node, Node) for part in layers_of(d.value)):  # it has a gradient of its own
        return False
    return bool(np.isin(d.example, (0, 1)).all() and (d.example.sum(axis) == 1).all())


def _counts_up(index: Expression, length: int) -> bool:
    """Whether `index` is the constant 0, 1, ... length − 1."""
    return index.is_constant and np.array_equal(index.example.ravel(), np.arange(length))


def _one_hot(labels: Expression, shape: Shape, axis: int) -> Value:
    """The d of this shape that has its ones where `labels` say along `axis`. NumPy's negative indices have none."""
    if (
        labels.example.size * shape[axis] != math.prod(shape)
        or not np.isin(labels.example, np.arange(shape[axis])).all()
    ):
        return None
    flat = shaped(cast(labels.unshaped().value, np.dtype(int)), shape[:axis] + shape[axis + 1 :])
    return apply(ONE_HOT, flat, classes=shape[axis], axis=axis)


def _labelled(step: Expression) -> tuple[Value, int] | None:
    """A one-hot d and its axis, if the index `step` takes one entry from each row, or from each column."""
    x, *indices = step.args
    if step.kwargs["key"] is not None or len(indices) != len(x.shape):
        return None
    if len(indices) == 1:
        d = _one_hot(indices[0], x.shape, 0) if not step.shape else None
        return None if d is None else (d, 0)
    is_diagonal = indices[0] is indices[-1] and not is_probability(x.inside(LOG) or x)
    if len(indices) == 2 and indices[0].shape == indices[1].shape and not is_diagonal:
        for axis in (1, 0):
            counts_up = _counts_up(indices[1 - axis], x.shape[1 - axis])
            if counts_up and (d := _one_hot(indices[axis], x.shape, axis)) is not None:
                return d, axis
    return None


@LABELS.of(INDEX)
def _pick_by_label(step: Expression) -> Value:
    """x[np.arange(n), y] is Σⱼ(d ⊙ x)."""
    is_numeric = step.example.dtype.kind == "f" and not np.isnan(step.args[0].example).any()
    found = _labelled(step) if is_numeric else None
    return found and picked(found[0], step.args[0].value, found[1], step.shape)


@LABELS.of(DIVIDE)
def _softmax_of_the_label_only(step: Expression) -> Value:
    """exp(z)[label] / Σ exp(z), or exp(z[label]) / Σ exp(z)."""
    top, total = step.args
    choice, powers = choice_in(top.inside(EXP) or top), total.inside(SUM)
    if not choice or not powers or powers.op is not EXP or total.shape != top.shape:
        return None
    (z,) = powers.args
    if choice.x is (z if top.op is EXP else powers) and reduced_axis(total) == choice.axis:
        return choice.of(softmax(z.value, choice.axis), step.shape)
    return None


@LABELS.of(INDEX)
def _pick_by_mask(step: Expression) -> Value:
    """p[Y == 1], for a one-hot Y."""
    x, mask = step.args[0], step.args[-1].inside(NONZERO)
    if (
        mask
        and is_probability(x.inside(LOG) or x)
        and mask.shape == x.shape
        and _is_one_hot(mask, len(x.shape) - 1)
    ):
        return picked(mask.value, x.value, len(x.shape) - 1, step.shape)
    return None


@LABELS.of(OPS[np.equal])
def _compared_with_each_class(step: Expression) -> Value:
    """y[:, None] == np.arange(k)."""
    for labels, classes in step.either_way() if len(step.shape) == 2 and step.shape[1] > 1 else ():
        is_column = labels.shape == (step.shape[0], 1) and labels.example.dtype.kind in "iu"
        if is_column and classes.shape[-1:] == step.shape[1:] and _counts_up(classes, step.shape[1]):
            return _one_hot(labels, step.shape, 1)
    return None


@LABELS.of(INDEX)
def _pick_a_fixed_class(step: Expression) -> Value:
    """p[2], for one example."""
    x, key = step.args[0], step.kwargs["key"]
    if (x.inside(LOG) or x).op is SOFTMAX and len(x.shape) == 1 and key is not None and not step.shape:
        return picked(apply(ONE_HOT, np.arange(x.shape[0])[key], classes=x.shape[0], axis=0), x.value, 0, ())
    return None


@LABELS.of(ASSIGN)
def _clear_by_label(step: Expression) -> Value:
    """x[np.arange(n), y] = 0 is (1 − d) ⊙ x. Such a write goes to the flattened x, at places in a table."""
    if step.kwargs["key"] is not None or step.args[1].number != 0:
        return None
    x, places = step.args[0].inside(RESHAPE), step.args[2].unshaped()
    if x and places.is_constant and len(x.shape) == 2:
        rows, labels = np.divmod(places.example.ravel(), x.shape[1])
        if np.array_equal(rows, np.arange(x.shape[0])):
            return ((1 - apply(ONE_HOT, labels, classes=x.shape[1], axis=1)) * x.value).reshape(step.shape)
    if (
        x
        and places.op is INDEX
        and places.args[0].shape == x.shape
        and _counts_up(places.args[0], x.example.size)
    ):
        found = _labelled(places)
        return found and ((1 - found[0]) * x.value).reshape(step.shape)
    return None


@LABELS.of(LOG, *GUARDS)
def _log_before_picking(step: Expression) -> Value:
    """log Σⱼ(d ⊙ p) is Σⱼ(d ⊙ log p), which is the cross-entropy."""
    assert step.op
    for arg in step.args:
        choice = choice_in(arg.unshaped())
        if choice and is_probability(choice.x) and all(x is arg or not x.shape for x in step.args):
            return choice.of(
                apply(step.op, *((choice.x if x is arg else x).value for x in step.args)), step.shape
            )
    return None


def guarded(x: Expression) -> Expression | None:
    """p, if x is p with a guard such as + 1e-9."""
    others = [arg for arg in x.args if arg.shape or not _is_near_an_end(arg)] if x.op in GUARDS else []
    return others[0] if len(others) == 1 and others[0].shape == x.shape else None


def _is_near_an_end(x: Expression) -> bool:
    return bool(min(abs(x.example), abs(1 - x.example)) < 1e-3)


def is_probability(x: Expression) -> bool:
    return SOFTMAX in (x.op, (guarded(x) or x).op)
