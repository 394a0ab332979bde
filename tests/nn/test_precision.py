"""Narrow dtypes and extreme values, against the same formula in float64."""

import numpy as np
import pytest

import autograd_mini as ag
from autograd_mini import Tensor, nn, optim

pytestmark = pytest.mark.filterwarnings("error")
HALF = np.float16


@pytest.fixture(params=["eager", "compiled"])
def run(request):
    return ag.jit if request.param == "compiled" else lambda f: f


def assert_rounds_to(actual, expected):
    actual = actual.numpy() if isinstance(actual, Tensor) else actual
    assert actual.dtype == HALF
    np.testing.assert_allclose(actual.astype(float), expected, rtol=1e-3, atol=1e-7, equal_nan=False)


@pytest.mark.parametrize("size", [300, 1e-3])
@pytest.mark.parametrize(("layer", "shape"), [(nn.LayerNorm, (1, 4)), (nn.BatchNorm, (4, 1))])
def test_float16_norms_and_their_gradients(run, layer, shape, size):
    x, g = HALF([-size, 0, size, 3 * size]).reshape(shape), np.array([1.0, -2, 0, 4]).reshape(shape)
    layer = layer(shape[1], dtype=HALF).requires_grad_(False)
    deviation = np.sqrt(x.var(dtype=float) + 1e-5)
    y = (x - x.mean(dtype=float)) / deviation
    assert_rounds_to(run(layer)(x), y)
    slopes = run(ag.grad(lambda x: np.sum(layer(x) * g)))(x)
    assert_rounds_to(slopes, (g - g.mean() - y * np.mean(g * y)) / deviation)


def test_float16_batch_norm_remembers_a_variance_that_float16_cannot_hold():
    layer, x = nn.BatchNorm(1, momentum=None, dtype=HALF), np.tile(HALF([[-300], [300]]), (40_000, 1))
    layer(x)
    assert_rounds_to(layer.eval()(x[:2]), [[-1], [1]])


def test_float32_batch_norm_over_a_million_rows(run):
    x = 100 + np.random.default_rng(0).standard_normal((10**6, 2), np.float32)
    y = run(nn.BatchNorm(2, affine=False, dtype=np.float32))(x)
    np.testing.assert_allclose(y, (x - x.mean(0, dtype=float)) / x.std(0, dtype=float), atol=2e-4)


def test_a_variance_that_overflows_gives_nan_and_not_zeros():
    with np.errstate(all="ignore"):
        assert np.isnan(nn.LayerNorm(2, dtype=np.float32)([-1e30, 1e30])).all()


def test_float16_average_pooling(run):
    assert_rounds_to(run(nn.AvgPool2d(3))(np.full((1, 3, 3), 30_000, HALF)), [[[30_000]]])


@pytest.mark.parametrize("loss", [nn.cross_entropy, nn.binary_cross_entropy_with_logits])
def test_float16_cross_entropies_over_many_examples(run, loss):
    x, d = np.tile(HALF([0, 8]), (10_000, 1)), np.tile([1, 0], (10_000, 1))
    for narrow, wide in zip(run(ag.value_and_grad(loss))(x, d), ag.value_and_grad(loss)(x.astype(float), d)):
        assert_rounds_to(narrow, wide)


def test_float16_squared_error(run):
    x, target = np.zeros(100_000, HALF), np.zeros(100_000)
    target[0] = 70_000
    loss, slopes = run(ag.value_and_grad(nn.mse_loss))(x, target)
    assert_rounds_to(loss, 49_000)
    assert_rounds_to(slopes[:2], [-1.4, 0])


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda p: optim.Adam(p, lr=0.125), [0, -0.25, -0.25, -0.25]),
        (lambda p: optim.AdamW(p, lr=0.125, weight_decay=0), [0, -0.25, -0.25, -0.25]),
        (lambda p: optim.SGD(p, lr=1e-8, momentum=0.5), [0, 0, 0, -2.5 * 60_000e-8]),
    ],
)
def test_float16_optimisers(run, make, expected):
    w = nn.Parameter(np.zeros(4, HALF))
    step = run(make([w]).step)
    w.grad = [0, 1, 1e-3, 60_000]
    step(), step()
    assert_rounds_to(w, expected)


def test_float16_gradient_descent_with_a_rate_that_float16_cannot_hold():
    result = optim.gradient_descent(lambda w: 60_000 * w, HALF(0), lr=1e-8, max_steps=1)
    assert_rounds_to(result.params, -6e-4)


@pytest.mark.parametrize(
    ("dtype", "size", "norm_type"), [(HALF, 60_000, 2), (float, 1e200, 2), (np.float32, 1e5, 100)]
)
def test_clipping_an_exploding_gradient(run, dtype, size, norm_type):
    w = nn.Parameter(np.zeros(100, dtype))
    w.grad = np.full(100, size)
    norm = run(lambda: nn.clip_grad_norm_([w], 0.01, norm_type))()
    assert float(norm) == pytest.approx(size * 100 ** (1 / norm_type))
    np.testing.assert_allclose(w.grad, 0.01 / 100 ** (1 / norm_type), rtol=1e-3)
