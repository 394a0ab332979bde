"""The options of the two cross-entropies, against their definitions written out example by example."""

import numpy as np
import pytest
from scipy import special

import autograd_mini as ag
from autograd_mini import nn
from autograd_mini.nn import functional as F
from autograd_mini.testing import gradcheck

rng = np.random.default_rng(0)
LOGITS, LABELS, WEIGHT = 3 * rng.normal(size=(5, 3)), np.array([2, 0, 1, 1, 2]), np.array([0.5, 2, 3])
OPTIONS = [
    {"weight": WEIGHT},
    {"ignore_index": 1},
    {"label_smoothing": 0.2},
    {"weight": WEIGHT, "ignore_index": 0, "label_smoothing": 0.1},
]


def by_definition(x, labels, reduction, weight=(1, 1, 1), ignore_index=None, label_smoothing=0):
    losses, total = np.zeros(len(x)), 0
    for i, label in enumerate(labels):
        if label != ignore_index:
            costs = -special.log_softmax(x[i]) * weight
            losses[i] = (1 - label_smoothing) * costs[label] + label_smoothing * costs.mean()
            total += weight[label]
    return {"none": losses, "sum": losses.sum(), "mean": losses.sum() / total}[reduction]


@pytest.mark.parametrize("options", OPTIONS, ids="-".join)
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_cross_entropy_options(options, reduction):
    def loss(x):
        return nn.cross_entropy(x, LABELS, reduction, **options)

    np.testing.assert_allclose(loss(LOGITS), by_definition(LOGITS, LABELS, reduction, **options), 1e-13)
    assert loss(np.float32(LOGITS)).dtype == np.float32
    gradcheck(loss, LOGITS, order=2)


@pytest.mark.parametrize("options", OPTIONS, ids="-".join)
def test_options_follow_the_labels_when_compiled_or_batched(options, backend):
    eager = ag.value_and_grad(nn.CrossEntropyLoss(**options))
    compiled, batch = ag.jit(eager), np.uint8([LABELS, [0, 0, 0, 2, 1]])
    for labels, value, slopes in zip(batch, *ag.vmap(eager, (None, 0))(LOGITS, batch)):
        np.testing.assert_allclose(value, by_definition(LOGITS, labels, "mean", **options), 1e-13)
        np.testing.assert_allclose(compiled(LOGITS, labels)[0], value, 1e-13)
        np.testing.assert_allclose(compiled(LOGITS, labels)[1], slopes, atol=1e-14)
    with pytest.raises(IndexError, match="3 is outside"):
        compiled(LOGITS, labels + 1)


@pytest.mark.parametrize("loss", [F.cross_entropy, nn.CrossEntropyLoss()])
def test_pytorchs_spellings_ignore_class_minus_100(loss):
    value, slopes = ag.value_and_grad(loss)(LOGITS, [2, 0, -100, -100, -100])
    assert value == pytest.approx(by_definition(LOGITS[:2], [2, 0], "mean"))
    assert not slopes[2:].any()


def test_weighted_binary_cross_entropy(backend):
    x, d, weight = LOGITS * [1, 10, 300], rng.random(LOGITS.shape).round(1), rng.random((5, 1))
    loss = nn.BCEWithLogitsLoss(weight, reduction="none", pos_weight=WEIGHT)
    expected = -weight * (WEIGHT * d * special.log_expit(x) + (1 - d) * special.log_expit(-x))
    slopes = weight * ((1 - d) * special.expit(x) - WEIGHT * d * special.expit(-x))
    for run in ag.jit, lambda f: f:
        np.testing.assert_allclose(run(loss)(x, d), expected, 1e-13)
        np.testing.assert_allclose(run(ag.elementwise_grad(loss))(x, d), slopes, 1e-12)


def test_the_class_axis_is_pytorchs_or_the_only_one_that_fits():
    x, labels = rng.normal(size=(2, 3, 4)), rng.integers(3, size=(2, 4))
    expected = by_definition(x.swapaxes(1, 2).reshape(8, 3), labels.ravel(), "mean")
    assert F.cross_entropy(x, labels) == pytest.approx(expected)
    assert F.cross_entropy(x.swapaxes(1, 2), labels) == pytest.approx(expected)


CUBE = np.ones((3, 3, 3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: F.cross_entropy(CUBE, np.eye(3, dtype=int)), "Pass axis=1 or axis=-1"),
        (lambda: F.cross_entropy(CUBE, CUBE), "Pass axis=1 or axis=-1"),
        (lambda: F.softmax(CUBE), "PyTorch would take axis 0"),
        (lambda: F.log_softmax(CUBE), "which axis"),
        (lambda: nn.Softmax()(CUBE[None]), "PyTorch would take axis 1"),
        (lambda: nn.LogSoftmax()(CUBE), "which axis"),
        (lambda: F.cross_entropy(LOGITS, LABELS, WEIGHT), "as weight="),
        (lambda: nn.cross_entropy(LOGITS, LABELS, weight=LABELS), "each of 3 classes"),
        (lambda: nn.cross_entropy(LOGITS, LABELS, label_smoothing=2), "between 0 and 1"),
        (lambda: nn.cross_entropy(LOGITS, LOGITS, ignore_index=0), "needs a target of class indices"),
        (lambda: nn.BCEWithLogitsLoss(pos_weight=CUBE)(WEIGHT, WEIGHT), "pos_weight of shape"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
