"""Eager mode's fast paths give what the general ones do."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from scipy import special

import autograd_mini as ag
from autograd_mini import Tensor, nn
from autograd_mini.ops import indexing
from autograd_mini.ops.kernels import add_up


@given(
    array_shapes(min_dims=2, max_dims=4, min_side=1, max_side=20),
    st.data(),
    st.booleans(),
    st.sampled_from("CF"),
)
def test_sums_through_blas_equal_numpys(shape, data, keepdims, order):
    axes = tuple(sorted(data.draw(st.sets(st.integers(0, len(shape) - 1)))))
    x = np.asarray(np.random.default_rng(0).integers(-9, 9, shape), float, order=order)
    np.testing.assert_array_equal(add_up(x, axes, keepdims), x.sum(axes, keepdims=keepdims), strict=True)


@pytest.mark.parametrize(("dtype", "limit"), [(np.float32, 35), (np.float64, 300)])
@pytest.mark.parametrize("factor", [0.01, 0.99, 1.01, 30])
def test_softmax_is_accurate_on_both_sides_of_where_it_starts_to_shift(dtype, limit, factor):
    x = (np.linspace(-1, 1, 600).reshape(3, 200) * limit * factor).astype(dtype)
    z = x.astype(np.longdouble) - x.max(1, keepdims=True)
    exact = z - np.log(np.exp(z).sum(1, keepdims=True))
    eps = np.finfo(dtype).eps
    np.testing.assert_allclose(nn.log_softmax(x), exact, rtol=4 * eps, atol=4 * eps)
    np.testing.assert_allclose(nn.softmax(x), np.exp(exact), rtol=0, atol=4 * eps)


def test_differences_of_many_points_equal_numpys():
    for coordinates in (0, 1, 3, 10, 40):
        x = np.random.default_rng(0).normal(size=(40, coordinates))
        for b in (x[None], x[:33], x.astype(np.float32), x[:, :1], x[None].repeat(40, 0)):
            np.testing.assert_array_equal((Tensor(x[:, None]) - b).numpy(), x[:, None] - b, strict=True)


def test_filling_an_array_in_a_loop_does_not_copy_it_each_time(monkeypatch):
    def trajectory(k):
        y = np.zeros((200, 2), like=k)
        y[0] = 1
        for i in range(199):
            y[i + 1] = y[i]
            y[i + 1] *= k
        return y[-1].sum()

    copies, forward = [], indexing.ASSIGN.forward
    monkeypatch.setattr(
        indexing.ASSIGN, "forward", lambda *args, key: copies.append(key) or forward(*args, key=key)
    )
    k = np.array([1.01, 0.99])
    np.testing.assert_allclose(ag.grad(trajectory)(k), 199 * k**198, rtol=1e-12)
    assert len(copies) < 5


def test_importing_the_package_loads_only_the_engine():
    script = "import sys, autograd_mini; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    parts = {name.split(".")[1] for name in loaded if name.startswith("autograd_mini.")}
    assert parts == {"core", "array", "ops"}
    assert not {"scipy", "llvmlite", "hypothesis", "numpy.random", "numpy.ma"} & set(loaded)


@pytest.mark.parametrize("shape", [(7, 3), (300, 200)])
@pytest.mark.parametrize("spread", [1, 1000])
@pytest.mark.parametrize(("dtype", "order"), [(np.float32, "F"), (np.float64, "C")])
@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_cross_entropy_that_keeps_its_slope(shape, spread, dtype, order, reduction):
    rng = np.random.default_rng(0)
    x, labels = (
        np.asarray(spread * rng.normal(size=shape), dtype, order),
        rng.integers(shape[1], size=shape[0]),
    )
    divisor, d, eps = shape[0] if reduction == "mean" else 1, np.eye(shape[1])[labels], np.finfo(dtype).eps
    leaf = Tensor(x, requires_grad=True)
    loss = nn.cross_entropy(leaf, labels, reduction)
    for _ in range(2):
        loss.backward(retain_graph=True)
    assert loss.dtype == leaf.grad.dtype == dtype
    log_p = special.log_softmax(x.astype(float), 1)
    np.testing.assert_allclose(loss.item(), -np.sum(d * log_p) / divisor, rtol=8 * eps)
    np.testing.assert_allclose(leaf.grad * divisor / 2, np.exp(log_p) - d, rtol=0, atol=8 * eps)
