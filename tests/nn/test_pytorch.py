"""From the same weights, layers, losses and optimisers match PyTorch to 1e-9 in float64."""

import numpy as np
import pytest
from nn.layer_cases import CASES, OPTIMIZERS, cnn, images

from autograd_mini import Tensor, nn, optim

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def assert_close(ours, theirs):
    ours = ours.numpy() if isinstance(ours, Tensor) else ours
    np.testing.assert_allclose(ours, theirs.detach().numpy(), rtol=0, atol=1e-9, equal_nan=False, strict=True)


def assert_same_weights(ours, theirs):
    assert list(ours.state_dict()) == list(theirs.state_dict())
    for pair in zip(ours.state_dict().values(), theirs.state_dict().values()):
        assert_close(*pair)


def with_our_weights(theirs, ours):
    theirs.double().load_state_dict({name: torch.tensor(value) for name, value in ours.state_dict().items()})
    return theirs


def compare(ours, theirs, *arrays):
    inputs = [Tensor(x, requires_grad=x.dtype == float) for x in arrays]
    their_inputs = [torch.tensor(x, requires_grad=x.dtype == float) for x in arrays]
    y, their_y = ours(*inputs), theirs(*their_inputs)
    assert_close(y, their_y)
    cotangent = np.random.default_rng(1).normal(size=y.shape)
    y.backward(cotangent)
    their_y.backward(torch.tensor(cotangent))
    for a, b in zip([*inputs, *ours.parameters()], [*their_inputs, *theirs.parameters()], strict=True):
        if b.requires_grad:
            assert_close(a.grad, b.grad)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_layer(case):
    ours = case.ours()
    theirs = with_our_weights(case.build(torch.nn), ours)
    for seed, training in enumerate([True, True, False]):
        compare(ours.train(training), theirs.train(training), case.input(seed))
        assert_same_weights(ours, theirs)


def test_pooling_ties():
    x = np.random.default_rng(0).integers(2, size=(2, 2, 7, 7)).astype(float)
    compare(nn.MaxPool2d(3, 2, 1), torch.nn.MaxPool2d(3, 2, 1), x)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("name", ["MSELoss", "BCEWithLogitsLoss", "CrossEntropyLoss"])
def test_loss(name, reduction):
    rng = np.random.default_rng(0)
    losses = [getattr(library, name)(reduction=reduction) for library in (nn, torch.nn)]
    compare(*losses, 5 * rng.normal(size=(4, 3)), rng.random((4, 3)))
    if name == "CrossEntropyLoss":
        compare(*losses, rng.normal(size=(4, 3, 3)), rng.integers(3, size=(4, 3)))


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("smoothing", [0, 0.2])
@pytest.mark.parametrize("weighted", [False, True])
def test_options_of_the_cross_entropies(reduction, smoothing, weighted):
    def both(name, **options):
        options["reduction"] = reduction
        theirs = {key: torch.tensor(v) if isinstance(v, np.ndarray) else v for key, v in options.items()}
        return getattr(nn, name)(**options), getattr(torch.nn, name)(**theirs)

    rng = np.random.default_rng(0)
    x, d, labels = 5 * rng.normal(size=(4, 3, 2)), rng.random((4, 3, 2)), rng.integers(3, size=(4, 2))
    options = {"weight": rng.random(3) if weighted else None, "label_smoothing": smoothing}
    compare(*both("CrossEntropyLoss", **options), x, d)
    compare(*both("CrossEntropyLoss", **options), x, np.where(labels == 0, -100, labels))
    compare(*both("CrossEntropyLoss", **options, ignore_index=1), x, labels)
    losses = both(
        "BCEWithLogitsLoss", weight=rng.random((3, 1)) if weighted else None, pos_weight=rng.random(2)
    )
    compare(*losses, x, d)
    assert_same_weights(*losses)


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS, ids=str)
@pytest.mark.parametrize("norm_type", [None, 2, np.inf])
def test_twenty_steps(name, options, norm_type):
    nn.seed(0)
    ours = cnn(dropout=0)
    theirs = with_our_weights(cnn(torch.nn, dropout=0), ours)
    for model, library, optimizers, convert in (
        (ours, nn, optim, Tensor),
        (theirs, torch.nn, torch.optim, torch.tensor),
    ):
        first, *rest = model.parameters()
        opt = getattr(optimizers, name)(
            [{"params": [first], "weight_decay": 0.1}, {"params": rest}], **options
        )
        for step in range(20):
            X, y = map(convert, images(8, step))
            opt.zero_grad()
            library.CrossEntropyLoss()(model(X), y).backward()
            if step % 5 == 0:
                rest[0].grad = None  # so that its own count of steps falls behind
                opt.param_groups[1]["lr"] *= 0.8
            if norm_type:
                library.utils.clip_grad_norm_(model.parameters(), 0.5, norm_type)
            opt.step()
    assert_same_weights(ours, theirs)


def test_a_pytorch_state_dict_loads_as_it_is():
    ours, theirs = cnn(), cnn(torch.nn).double()
    ours.load_state_dict(theirs.state_dict())
    compare(ours.eval(), theirs.eval(), images(4)[0])
