"""Activations at the ends of the real line, and in float16."""

import numpy as np
import pytest
from scipy import special

import autograd_mini as ag
from autograd_mini import nn

pytestmark = pytest.mark.filterwarnings("error")
INF = np.inf
LIMITS = {  # the values at −∞ and +∞, then the slopes there
    "gelu": (nn.gelu, [0, INF], [0, 1]),
    "tanh gelu": (nn.GELU("tanh"), [0, INF], [0, 1]),
    "silu": (nn.silu, [0, INF], [0, 1]),
    "softplus": (nn.softplus, [0, INF], [0, 1]),
    "relu": (nn.relu, [0, INF], [0, 1]),
    "leaky": (nn.LeakyReLU(0.5), [-INF, INF], [0.5, 1]),
    "leakless": (nn.LeakyReLU(0), [0, INF], [0, 1]),
    "sigmoid": (nn.sigmoid, [0, 1], [0, 0]),
    "tanh": (nn.Tanh(), [-1, 1], [0, 0]),
    "loss of 0": (lambda x: nn.BCEWithLogitsLoss(reduction="none")(x, np.zeros(x.shape)), [0, INF], [0, 1]),
    "loss of 1": (
        lambda x: nn.BCEWithLogitsLoss(reduction="none", pos_weight=2)(x, np.ones(x.shape)),
        [INF, 0],
        [-2, 0],
    ),
}


def with_derivatives(f, order):
    return lambda x: [f(x), *(with_derivatives(ag.elementwise_grad(f), order - 1)(x) if order else ())]


@pytest.mark.parametrize("name", LIMITS)
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16])
def test_limits_of_values_and_derivatives(name, dtype):
    f, values, slopes = LIMITS[name]
    ends, far = np.array([-INF, INF], dtype), np.array([-1, 1], dtype) * np.finfo(dtype).max / 4
    np.testing.assert_array_equal(with_derivatives(f, 3)(ends), [values, slopes, [0, 0], [0, 0]])
    np.testing.assert_array_equal(with_derivatives(f, 2)(far)[1:], [slopes, [0, 0]])
    assert np.isnan(f(np.array([np.nan], dtype))).all()


@pytest.mark.parametrize("name", LIMITS)
def test_limits_when_compiled(name, backend):
    f, values, slopes = LIMITS[name]
    with np.errstate(over="ignore"):
        actual = ag.jit(with_derivatives(f, 2))(np.array([-INF, INF]))
    np.testing.assert_array_equal(actual, [values, slopes, [0, 0]])


@pytest.mark.parametrize(
    ("f", "exact"),
    [
        (nn.gelu, lambda x: x * special.ndtr(x)),
        (nn.silu, lambda x: x * special.expit(x)),
        (nn.sigmoid, special.expit),
        (nn.softplus, lambda x: np.logaddexp(x, 0)),
        (nn.softmax, special.softmax),
        (nn.log_softmax, special.log_softmax),
        (nn.logsumexp, special.logsumexp),
    ],
)
def test_float16_is_rounded_once(f, exact):
    for x in np.linspace(-16, 4, 321, dtype=np.float16), np.zeros(70_000, np.float16):
        assert f(x).dtype == np.float16
        np.testing.assert_allclose(f(x).astype(float), exact(x.astype(float)), rtol=5e-4, atol=4e-8)
