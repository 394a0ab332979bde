"""Sums stay accurate in float32 and float16, however many terms they have. The oracle is float64."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autograd_mini as ag
from autograd_mini import Tensor

N = 300_007
PLACES = np.arange(N) % 2


def added_at(x):
    total = np.zeros_like(x[0])
    np.add.at(total, PLACES, x[:, 0])
    return total


VALUES = {
    "columns": lambda x: x.sum(0),
    "columns, kept": lambda x: x.sum(0, keepdims=True),
    "rows of a transpose": lambda x: x.T.sum(1),
    "all of a strided view": lambda x: x[::2, ::-1].sum(),
    "a middle axis": lambda x: np.stack([x, x]).sum(1),
    "many short axes": lambda x: x[:300_000].reshape(100, 100, 30, 2).sum((0, 1, 2)),
    "axes apart": lambda x: x[:300_000].reshape(-1, 2, 2).sum((0, 2)),
    "complex": lambda x: (x * 1j).sum(0).imag,
    "mean": lambda x: x.mean(0),
    "nanmean": lambda x: np.nanmean(x, 0),
    "var": lambda x: (x * (PLACES[:, None] > 0)).var(0),
    "average": lambda x: np.average(x, 0, x),
    "cumsum": lambda x: x.cumsum(0),
    "norm": np.linalg.norm,
    "norm of columns": lambda x: np.linalg.norm(x, axis=0),
    "3-norm": lambda x: np.linalg.norm(x, 3, axis=0),
    "einsum": lambda x: np.einsum("ij->j", x),
    "product": lambda x: x.T @ x[:, 0],
    "add.at": added_at,
}
GRADIENTS = {
    "bias": lambda b, x: np.sum((x + b) * x),
    "rows looked up": lambda b, x: np.sum(np.stack([b, b])[PLACES] * x),
    "entries looked up": lambda b, x: np.sum(b[PLACES] * x[:, 0]),
    "cumsum": lambda b, x: np.sum(np.cumsum(b * (np.arange(N)[:, None] == 0), 0) * x),
    "weights": lambda b, x: np.sum(x @ b),
}
each_dtype = pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 5e-5), (np.float16, 2e-3)])


@pytest.fixture(params=[lambda f: f, ag.jit], ids=["eager", "numpy back end"])
def run(request, monkeypatch):
    monkeypatch.setenv("AUTOGRAD_MINI_BACKEND", "numpy")
    return request.param


@each_dtype
@pytest.mark.parametrize("f", VALUES.values(), ids=VALUES)
def test_a_long_sum(f, dtype, tolerance, run):
    x = np.full((N, 2), 0.1, dtype)
    found = np.asarray(run(f)(Tensor(x)))
    assert found.dtype == f(x).dtype
    assert_allclose(found, f(x.astype(float)), tolerance)


@each_dtype
@pytest.mark.parametrize("name", GRADIENTS)
def test_a_gradient_that_is_a_long_sum(name, dtype, tolerance, run):
    x = np.full((N, 2), 0.1, dtype)
    counts = np.bincount(PLACES) if name == "entries looked up" else N
    found = run(ag.grad(GRADIENTS[name]))(np.zeros(2, dtype), x)
    assert found.dtype == dtype
    assert_allclose(found, counts * float(x[0, 0]) * np.ones(2), tolerance)


@pytest.mark.parametrize(
    "f",
    [
        np.std,
        np.nanstd,
        np.linalg.norm,
        lambda x: np.average(x, weights=np.abs(x)),
        lambda x: np.mean(x * 90),
    ],
)
def test_float16_does_not_overflow_on_the_way(f, run):
    x = np.array([-300.0, 100, 500, 600])
    value, gradient = run(ag.value_and_grad(f))(x.astype(np.float16))
    assert value.dtype == gradient.dtype == np.float16
    assert_allclose(value, f(x), 2e-3)
    assert_allclose(gradient, [(f(x + h) - f(x - h)) / 2e-3 for h in 1e-3 * np.eye(4)], 5e-3, 1e-3)


def test_narrow_indices_do_not_overflow_in_a_scatter():
    gradient = ag.grad(lambda table: table[np.uint8([200])].sum())(np.zeros((201, 3)))
    assert gradient[200].sum() == gradient.sum() == 3
