"""A whole training step, optimiser included, takes the same path with and without `jit`."""

import numpy as np
import pytest
from nn.layer_cases import OPTIMIZERS, assert_same_state, cnn, images, training_step

import autograd_mini as ag
from autograd_mini import nn, optim


def assert_same_run(run, tolerance=1e-10):
    """`run(decorate)` yields what is to be compared: losses, and things with a state."""

    def record(decorate):
        nn.seed(0)
        return [item.state_dict() if hasattr(item, "state_dict") else float(item) for item in run(decorate)]

    for compiled, eager in zip(record(ag.jit), record(lambda f: f), strict=True):
        if isinstance(eager, float):
            assert compiled == pytest.approx(eager, rel=tolerance, abs=tolerance)
        else:
            assert_same_state(compiled, eager, tolerance)


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS, ids=str)
def test_each_optimiser(backend, name, options):
    def run(decorate):
        model = nn.Sequential(nn.Flatten(), nn.Linear(25, 4), nn.Tanh(), nn.Linear(4, 3))
        opt = getattr(optim, name)(model.parameters(), **options)
        step = decorate(training_step(model, opt))
        yield from (step(*images(8, seed)) for seed in range(20))
        yield from (model, opt)

    assert_same_run(run)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-10), (np.float32, 1e-4)])
def test_every_change_of_state_takes_effect(backend, dtype, tolerance):
    def run(decorate):
        model = cnn(dtype=dtype)
        opt = optim.AdamW(model.parameters(), lr=0.01)
        step, start = decorate(training_step(model, opt)), opt.state_dict()
        changes = [
            lambda: None,
            lambda: setattr(opt, "lr", 0.03),
            model.eval,
            model.train,
            lambda: model.load_state_dict(cnn().state_dict()),
            lambda: opt.load_state_dict(start),
            lambda: opt.param_groups[0].update(weight_decay=0.5),
            lambda: setattr(model[5], "p", 0.6),
            lambda: model[0].requires_grad_(False),
        ]
        for change in changes[: None if dtype is np.float64 else 2]:
            change()
            yield from (step(*images(8)), step(*images(8)), model, opt)
        yield from (step(*images(3)), model, opt, model[6].bias.grad[0])

    assert_same_run(run, tolerance)


def test_clipping_accumulation_and_a_rate_given_as_an_argument(backend):
    def run(decorate):
        model = nn.Sequential(nn.Embedding(3, 4), nn.LayerNorm(4), nn.GELU(), nn.Linear(4, 3))
        opt = optim.SGD(model.parameters(), momentum=0.9)

        @decorate
        def accumulate(tokens):
            nn.cross_entropy(model(tokens[:-1]), tokens[1:]).backward()

        @decorate
        def update(lr):
            opt.lr = lr
            norm = nn.clip_grad_norm_(model.parameters(), 1.5)
            opt.step()
            opt.zero_grad()
            return norm

        for i in range(6):
            for count in range(1 + i % 3):
                accumulate(images(6, i + count)[1])
            yield from (update(0.1 / (1 + i)), model, opt)

    assert_same_run(run)


def test_a_new_rate_or_new_weights_compile_nothing_anew(backend, traces):
    model = cnn()
    opt = optim.Adam(model.parameters())
    step = ag.jit(training_step(model, opt))
    for lr in 0.1, 0.2, 0.3:
        opt.lr = lr
        model.load_state_dict(cnn().state_dict())
        opt.load_state_dict(opt.state_dict())
        step(*images(4))
    assert traces() == 1


def test_dropout_draws_afresh_on_each_call(backend):
    drop = ag.jit(nn.Dropout())
    assert len({np.asarray(drop(np.ones(100))).tobytes() for _ in range(4)}) == 4


@pytest.mark.parametrize("steps_before", [0, 2])
def test_a_step_that_raises_leaves_the_state_as_it_was(backend, steps_before):
    model = cnn()
    opt = optim.Adam(model.parameters())
    step, (X, y) = ag.jit(training_step(model, opt)), images(4)
    for _ in range(steps_before):
        step(X, y)
    before = model.state_dict(), opt.state_dict()
    with pytest.raises(IndexError, match="outside 0..2"):
        step(X, y + 3)
    assert_same_state(model.state_dict(), before[0])
    assert_same_state(opt.state_dict(), before[1])
