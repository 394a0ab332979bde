import numpy as np
import pytest
from nn.layer_cases import assert_same_state

import autograd_mini as ag
from autograd_mini import Tensor, nn, optim


def descend(opt, w, gradients):
    for g in gradients:
        w.grad = g
        opt.step()
    return w.item()


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda p: optim.SGD(p, 0.5), 1 - 1 - 2),
        (lambda p: optim.SGD(p, 0.5, 0.5), 1 - 1 - 2.5),
        (lambda p: optim.SGD(p, 0.5, 0.5, nesterov=True), 1 - 1.5 - 3.25),
        (lambda p: optim.SGD(p, 0.5, weight_decay=1), 1 - 1.5 - 1.75),
        (lambda p: optim.Adam(p, 0.5, (0.5, 0.5), eps=0), 0.5 - 0.5 * (10 / 3) / 12**0.5),
        (lambda p: optim.AdamW(p, 0.5, (0.5, 0.5), 0, 0.5), 0.25 * 0.75 - 0.5 * (10 / 3) / 12**0.5),
    ],
)
def test_two_steps_worked_by_hand(make, expected):
    w = nn.Parameter(1.0)
    assert descend(make([w]), w, [2.0, None, 4.0]) == pytest.approx(expected, abs=1e-14)


def test_the_rate_can_change_for_all_groups_or_for_one():
    u, w = nn.Parameter(0.0), nn.Parameter(0.0)
    opt = optim.SGD([{"params": [u, u]}, {"params": w}], lr=1)
    opt.lr *= 2
    opt.param_groups[1]["lr"] += 1
    u.grad = w.grad = 1.0
    opt.step()
    assert (u.item(), w.item()) == (-2, -3)
    with pytest.raises(ValueError, match="different rates"):
        _ = opt.lr


def test_a_step_that_raises_changes_nothing():
    model = nn.Linear(1, 1)
    opt = optim.Adam(model.parameters())
    model.weight.grad, model.bias.grad = [[1.0]], [1e300]
    before = model.state_dict(), opt.state_dict()
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        opt.step()
    assert_same_state(model.state_dict(), before[0])
    assert_same_state(opt.state_dict(), before[1])


def test_a_state_that_does_not_fit_changes_nothing():
    w = nn.Parameter(1.0)
    opt, other = optim.Adam([w]), optim.Adam([w], lr=0.5)
    descend(other, w, [1.0])
    before = opt.state_dict()
    with pytest.raises(ValueError, match="unexpected 'AdamW.0.lr'"):
        opt.load_state_dict(optim.AdamW([w]).state_dict())
    with pytest.raises(ValueError, match="betas must be"):
        opt.load_state_dict({**other.state_dict(), "Adam.0.betas": [0.9, 2]})
    assert_same_state(opt.state_dict(), before)


W = nn.Parameter([1.0, 2.0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: optim.SGD([]), "no parameters"),
        (lambda: optim.SGD(W), "must be a list"),
        (lambda: optim.SGD([np.ones(2)]), "floating-point Tensors"),
        (lambda: optim.SGD([W * 2]), "computed Tensor"),
        (lambda: optim.SGD([W], lr=-1), "lr must be"),
        (lambda: optim.SGD([W], nesterov=True), "needs a momentum"),
        (lambda: optim.Adam([W], betas=(0.9, 1)), "betas must be"),
        (lambda: optim.Adam([{"params": W, "momentum": 0.9}]), "no setting 'momentum'"),
        (lambda: optim.Adam([{"params": W}, {"params": W}]), "more than one group"),
        (lambda: setattr(optim.Adam([W]), "lr", np.nan), "lr must be"),
        (lambda: nn.clip_grad_norm_([W], -1), "cannot be clipped"),
    ],
)
def test_bad_settings_name_their_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize("size", [1, 1e30])
def test_clipping_scales_all_gradients_alike(size):
    u, w, unused = (Tensor([0], requires_grad=True, dtype=np.float32) for _ in range(3))
    u.grad, w.grad = [3 * size], [-4 * size]
    assert nn.clip_grad_norm_([u, w, w, unused], 1) == pytest.approx(5 * size)
    assert nn.clip_grad_norm_([u, w], 10) == pytest.approx(1)
    np.testing.assert_allclose([u.grad, w.grad], np.float32([[0.6], [-0.8]]), 1e-6, strict=True)
    nn.clip_grad_value_([u, w, unused], 0.7)
    np.testing.assert_allclose([u.grad, w.grad], [[0.6], [-0.7]], 1e-6)


@pytest.mark.parametrize("wrap", [lambda f: f, ag.jit], ids=["eager", "jit"])
def test_adam_takes_float32_gradients_whose_squares_overflow(wrap, backend):
    w = Tensor(np.ones(3, np.float32), requires_grad=True)
    opt = optim.Adam([w], lr=0.125)

    @wrap
    def step(slopes):
        opt.zero_grad()
        np.sum(w * slopes).backward()
        opt.step()

    for _ in range(3):
        step(np.float32([1, 1e20, 1e37]))
    np.testing.assert_allclose(w.numpy(), np.full(3, 0.625, np.float32), rtol=1e-6, strict=True)
