"""Kinks have stated values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from promises.support import each_gradient, finite_differences

from autograd_mini import nn

KINKS = {
    "max": (np.max, [3, 1, 3, 3], [1 / 3, 0, 1 / 3, 1 / 3]),
    "min": (np.min, [1, 1, 2], [0.5, 0.5, 0]),
    "max by rows": (lambda x: x.max(1), [[1, 1], [1, 2]], [[0.5, 0.5], [0, 1]]),
    "max of signed zeros": (np.max, [0.0, -0.0], [0.5, 0.5]),
    "max of infinities": (np.max, [-np.inf, -np.inf], [0.5, 0.5]),
    "maximum": (lambda x: np.maximum(x, 1), [0, 1, 2], [0, 0.5, 1]),
    "minimum": (lambda x: np.minimum(1, x), [0, 1, 2], [1, 0.5, 0]),
    "maximum with itself": (lambda x: np.maximum(x, x), [1], [1]),
    "abs": (np.abs, [-1, 0, 1], [-1, 0, 1]),
    "complex abs": (lambda x: np.abs(x * (3 + 4j)), [0, 1], [0, 5]),
    "relu": (nn.relu, [-1, 0, 1], [0, 0, 1]),
    "norm": (np.linalg.norm, [0, 0], [0, 0]),
    "norm by rows": (lambda x: np.linalg.norm(x, axis=1), [[0, 0], [3, 4]], [[0, 0], [0.6, 0.8]]),
    "std": (np.std, [2, 2], [0, 0]),
    "pooling": (lambda x: nn.max_pool2d(x[None, None], 2), [[0, 1], [1, 1]], [[0, 1], [0, 0]]),
}


@each_gradient
@pytest.mark.parametrize(("f", "x", "expected"), KINKS.values(), ids=KINKS)
def test_the_value_at_a_kink(gradient, f, x, expected):
    assert_allclose(gradient(lambda x: f(x).sum())(np.array(x, float)), expected, rtol=1e-14)


@each_gradient
def test_cholesky_reads_one_triangle(gradient):
    def f(a):
        return np.sum(np.sin(np.linalg.cholesky(a)))

    a = np.array([[2.0, 99.0], [0.5, 3.0]])
    assert_allclose(gradient(f)(a), finite_differences(f, a), atol=1e-9)


@each_gradient
@pytest.mark.parametrize(
    "f",
    [
        lambda z: np.sum(np.abs(z - (1 + 2j)) ** 2),
        lambda z: np.real(z @ (z * 1j)),
        lambda z: np.sum(np.exp(z).imag * np.conj(z).real),
        lambda z: np.abs(np.sum(z / np.conj(z[::-1]))),
    ],
)
def test_a_complex_gradient_points_uphill(gradient, f):
    z = np.array([0.3 - 1j, -0.7 + 0.4j])
    g = gradient(f)(z)
    real, imaginary = finite_differences(lambda parts: f(parts[0] + 1j * parts[1]), [z.real, z.imag])
    assert_allclose(g, real + 1j * imaginary, atol=1e-9)
    assert f(z - 1e-3 * g) < f(z)
