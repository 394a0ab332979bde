"""No gradient is dropped silently."""

import math
import re

import numpy as np
import pandas as pd
import pytest
import scipy.interpolate
import scipy.linalg
import scipy.optimize
import scipy.special
import scipy.stats
from matplotlib.figure import Figure
from numpy.testing import assert_array_equal

import autograd_mini as ag
from autograd_mini import Tensor


def filled(t):
    out = np.zeros(2)
    out[:] = t


def added(t):
    total = np.zeros(2)
    total += t


CONVERSIONS = {
    "asarray": (lambda t: np.asarray(t), "needs no conversion"),
    "array": (lambda t: np.array([t, t]), "np.stack"),
    "object array": (lambda t: np.array([t, t], dtype=object), "np.stack"),
    "float": (lambda t: float(t[0]), "Leave the conversion out"),
    "complex": (lambda t: complex(t[0]), "Leave the conversion out"),
    "np.float64": (lambda t: np.float64(t[0]), "needs no conversion"),
    "math.exp": (lambda t: math.exp(t[0]), "Use np.exp"),
    "math.atan": (lambda t: math.atan(t[0]), "Use np.arctan"),
    "Tensor": (Tensor, "detach"),
    "a.dot(t)": (lambda t: np.ones(2).dot(t), "Write np.ones(2) @ t"),
    "np.full": (lambda t: np.full(2, t[0]), "like=t"),
    "np.sum of a list": (lambda t: np.sum([t, t]), "np.stack"),
    "a[:] = t": (filled, "np.zeros_like(t)"),
    "a += t": (added, "Write total = total + t"),
    "out=a": (lambda t: np.exp(t, out=np.ones(2)), "like=t"),
    "df @ t": (lambda t: pd.DataFrame(np.eye(2)) @ t, "df.to_numpy() @ t"),
    "no source": (eval("lambda t: np.ones(2).dot(t)"), "a @ t for a.dot(t)"),
    "scipy.special": (scipy.special.logsumexp, "scipy.special.logsumexp"),
    "scipy.linalg": (scipy.linalg.norm, "Write np.linalg.norm"),
    "scipy.stats": (lambda t: scipy.stats.gamma(2).logpdf(t), "scipy.stats.gamma.logpdf"),
    "brentq": (lambda t: scipy.optimize.brentq(lambda x: x - t[0], -9, 9), "scipy.optimize.brentq"),
    "newton": (
        lambda t: scipy.optimize.newton(lambda x: x - t[0] / t[0], 1.0, lambda x: 1),
        "scipy.optimize.newton",
    ),
    "wrapped": (lambda t: scipy.stats.skew(t), "scipy.stats.skew,"),
    "np.r_": (lambda t: np.r_[t, 1], "np.hstack"),
    "a draw": (lambda t: np.random.default_rng(0).normal(t[0]), "mean + std *"),
    "no rule": (lambda t: np.polynomial.legendre.legval(0.5, t), "ag.defop"),
    "no version": (lambda t: scipy.interpolate.CubicSpline([0, 1], t), "ag.custom_vjp"),
}


def leaf():
    return Tensor([1.0, 2.0], requires_grad=True)


@pytest.mark.parametrize(("convert", "advice"), CONVERSIONS.values(), ids=CONVERSIONS)
def test_conversions_raise_and_say_what_to_write(convert, advice):
    for attempt in (convert, lambda t: convert(t * 2), ag.grad(convert), ag.checkpoint(convert)):
        with pytest.raises(TypeError, match=re.escape(advice)) as caught:
            attempt(leaf())
        assert "scipy" not in str(caught.value) or not re.search("detach|stop_gradient", str(caught.value))
    with pytest.raises(TypeError, match=re.escape(advice)):
        ag.jit(ag.grad(convert))(np.ones(2))


def test_storing_in_one_entry_of_an_array_raises():
    def store(t):
        np.ones(2)[0] = t[0]

    with pytest.raises(TypeError, match="zeros_like"):
        ag.grad(store)(np.ones(2))
    with pytest.raises((TypeError, ValueError)) as caught:  # NumPy puts an error of its own in front of ours
        store(leaf())
    assert "zeros_like" in str(caught.value.__cause__ or caught.value)


def test_conversions_work_where_there_is_nothing_to_lose():
    w = leaf()
    with ag.no_grad():
        assert np.asarray(w).tolist() == [1, 2]
    assert np.asarray(w.detach()).tolist() == w.numpy().tolist() == w.data.tolist() == [1, 2]
    assert w.sum().item() == 3


@pytest.mark.parametrize("function", [np.spacing, np.frompyfunc(abs, 1, 1), np.packbits])
def test_a_function_with_no_rule_raises(function):
    with pytest.raises(TypeError, match=r"no rule.*defop"):
        function(leaf())


@pytest.mark.parametrize(
    "transform",
    [ag.grad, lambda f: ag.jit(ag.grad(f)), lambda f: lambda x: ag.jit(f)(Tensor(x, requires_grad=True))],
)
@pytest.mark.parametrize("read", [Tensor.item, Tensor.numpy, Tensor.tolist, lambda t: t.data])
def test_explicit_reads_raise_inside_a_transform(transform, read):
    with pytest.raises(TypeError, match=r"detach|np\.where"):
        transform(lambda x: x * read(x * 2))(np.array(1.0))


def test_an_integer_tensor_cannot_swallow_a_gradient():
    counts = Tensor([1, 2])
    with pytest.raises(TypeError, match="int64"):
        counts[:] = leaf()
    with pytest.raises(TypeError, match="int64"):
        counts += leaf()


MASK = np.array([[True, False, True], [False, True, True]])


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.sum(x, where=MASK),
        lambda x: np.sum(x, 0, np.float32),
        lambda x: x.sum(1, initial=5, keepdims=True),
        lambda x: np.mean(x, 1, where=MASK),
        lambda x: np.max(x, 0, initial=2.5, where=MASK),
        lambda x: np.add(x, 1, dtype=np.float32),
        lambda x: np.add(x, 1, out=x * 2, where=MASK),
        lambda x: np.add(x, 1, dtype=np.float32, casting="no"),
        lambda x: np.add(x, 1, dtype=int),
        lambda x: np.less(x, 1, dtype=bool),
        lambda x: np.exp(x, out=x * 2),
        lambda x: (out := x[0] * 2, np.sum(x, 0, None, out), out)[2],
        lambda x: (out := x[0] * 2, np.sum(x, 0, out=out), out)[2],
        lambda x: np.sum(x, out=x[0] * 2),
        lambda x: np.matmul(x, x, axes=[(1, 0), (0, 1), (0, 1)]),
        lambda x: x.reshape(3, 2, order="F"),
        lambda x: x.T.ravel("K"),
        lambda x: x.T.reshape(6, order="A"),
        lambda x: x.flatten("F"),
        lambda x: np.concatenate([x, x], None, dtype=np.float32),
        lambda x: np.stack([x, x], dtype=int),
        lambda x: np.zeros_like(x, int, shape=4),
    ],
)
def test_a_numpy_argument_is_honoured_or_refused(f):
    x = np.arange(6.0).reshape(2, 3) + 0.5
    try:
        result = f(Tensor(x, requires_grad=True))
    except (TypeError, ValueError):
        return
    expected = f(x)  # what NumPy refuses must have been refused above
    assert_array_equal(result.numpy() if isinstance(result, Tensor) else result, expected, strict=True)


def test_printing_comparing_and_branching_work():
    def f(x):
        loss = x @ x
        assert f"{loss:.3f}" == "5.000"
        assert "[1., 2.]" in str(x)
        assert_array_equal(x > 1.5, [False, True], strict=True)
        return loss if loss and loss == 5 else -loss

    assert f(leaf()).item() == 5
    assert_array_equal(ag.grad(f)(np.array([1.0, 2.0])), [2, 4])


def test_losses_are_numbers_after_backward():
    w = leaf()
    losses = [k * (w @ w) for k in (1, 2)]
    losses[0].backward(retain_graph=True)
    with pytest.raises(TypeError, match="detach"):
        float(losses[0])
    for loss in losses:
        loss.backward()
    assert float(losses[0]) == 5
    assert np.mean(losses) == 7.5
    (line,) = Figure().subplots().plot(losses)
    assert_array_equal(line.get_xydata(), [[0, 5], [1, 10]])


def test_the_grad_of_an_intermediate_names_retain_grad():
    kept, lost = leaf() * 2, leaf() * 3
    kept.retain_grad()
    (kept @ lost).backward()
    assert_array_equal(kept.grad, [3, 6])
    with pytest.raises(RuntimeError, match="retain_grad"):
        _ = lost.grad
