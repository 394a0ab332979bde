"""At the kink of a magnitude, a square has the right curvature, and another smooth function has that or NaN."""

import numpy as np
import pytest
from numpy.linalg import norm
from numpy.testing import assert_allclose

import autograd_mini as ag
from autograd_mini import Tensor, nn

A, X = np.array([[1.0, 2], [3, 4]]), np.ones(2)
CENTRING = np.eye(2) - 0.5


def by_source(f):
    def hessian(x):
        names = {}
        exec(ag.source(ag.hessian(f), x + 1), names)
        return list(names.values())[-1](x)

    return hessian


def by_backward(f):
    def hessian(x):
        leaves = [Tensor(x, requires_grad=True) for _ in x]
        for i, leaf in enumerate(leaves):
            ag.grad(f)(leaf)[i].backward()
        return np.stack([leaf.grad for leaf in leaves])

    return hessian


HESSIANS = {
    "eager": ag.hessian,
    "backward": by_backward,
    "jit": lambda f: ag.jit(ag.hessian(f)),
    "source": by_source,
    "of jit": lambda f: ag.hessian(ag.jit(f)),
    "jvp": lambda f: lambda x: np.stack([ag.jvp(ag.grad(f), (x,), (v,))[1] for v in np.eye(len(x))]),
    "vmap outside": lambda f: lambda x: ag.vmap(ag.hessian(f))(np.stack([x + 1, x]))[1],
    "vmap between": lambda f: ag.jacobian(lambda x: ag.vmap(ag.grad(f))(np.stack([x + 1, x]))[1]),
    "vmap inside": lambda f: ag.hessian(lambda x: ag.vmap(f)(np.stack([x + 1, x]))[1]),
}
each_hessian = pytest.mark.parametrize("hessian", HESSIANS.values(), ids=HESSIANS)

# Each magnitude of a residual r, with the matrix Q for which the sum of its squares is rᵀQr.
MAGNITUDES = {
    "abs": (np.abs, np.eye(2)),
    "fabs": (np.fabs, np.eye(2)),
    "copysign": (lambda r: np.copysign(r, -1.0), np.eye(2)),
    "spectrum": (lambda r: np.abs(np.fft.fft(r)), 2 * np.eye(2)),
    "norm": (norm, np.eye(2)),
    "norm of rows": (lambda r: norm(r * np.ones((3, 1)), axis=1), 3 * np.eye(2)),
    "hypot": (lambda r: np.hypot(r[0], r[1]), np.eye(2)),
    "maximum": (lambda r: np.maximum(r, -r), np.eye(2)),
    "minimum": (lambda r: np.minimum(-1 * r, r), np.eye(2)),
    "fmax": (lambda r: np.fmax(r - 0, 0 - r), np.eye(2)),
    "std": (np.std, CENTRING / 2),
}
SQUARES = {
    "**": lambda t: t**2,
    "square": np.square,
    "*": lambda t: t * t,
    "power": lambda t: np.power(t, np.array(2.0)),
    "scaled before": lambda t: 9 * (-t / 3) ** 2,
    "scaled between": lambda t: 0.5 * t * t + t * (t * 0.5),
    "converted": lambda t: t.astype(np.longdouble) ** 2,
    "moved": lambda t: t.reshape(-1)[::-1] ** 2.0,
    "with a fourth power": lambda t: t**2 + t**4,
    "inside exp": lambda t: -np.exp(-(t**2)),
    "huber": lambda t: np.where(t < 1, t**2, 2 * t - 1),
}


def of_residual(magnitude, outer):
    return lambda x: np.sum(outer(magnitude(A @ x - np.array([3.0, 7]))))


@pytest.mark.parametrize("square", SQUARES.values(), ids=SQUARES)
@pytest.mark.parametrize(("magnitude", "Q"), MAGNITUDES.values(), ids=MAGNITUDES)
def test_a_square_at_an_exact_fit(magnitude, Q, square):
    f = of_residual(magnitude, square)
    assert_allclose(ag.hessian(f)(X), 2 * A.T @ Q @ A, atol=1e-12)
    # Off the kink, the gradient that the Hessian differentiates is still the plain one.
    x = X + np.array([0.1, -0.2])
    assert_allclose(ag.jvp(ag.grad(f), (x,), (x,))[0], ag.grad(f)(x), rtol=1e-12)


@each_hessian
@pytest.mark.parametrize("square", ["**", "*", "scaled between", "huber"])
@pytest.mark.parametrize("name", ["abs", "norm", "std", "maximum"])
def test_a_square_under_each_transform(hessian, name, square):
    magnitude, Q = MAGNITUDES[name]
    assert_allclose(hessian(of_residual(magnitude, SQUARES[square]))(X), 2 * A.T @ Q @ A, atol=1e-12)


@each_hessian
@pytest.mark.parametrize(("magnitude", "Q"), MAGNITUDES.values(), ids=MAGNITUDES)
def test_another_smooth_function_is_right_or_nan(hessian, magnitude, Q):
    found, right = hessian(of_residual(magnitude, np.cosh))(X), A.T @ Q @ A
    assert_allclose(np.where(np.isnan(found), right, found), right, atol=1e-12)


@pytest.mark.parametrize(
    ("f", "order", "right"),
    [
        (lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))), 2, 0.25),
        (lambda x: np.abs(x * x), 2, 2),
        (lambda x: norm(x * np.ones(1), 3) ** 2, 2, 2),
        (lambda x: np.abs(x) ** 3 * np.abs(x), 4, 24),
    ],
)
def test_a_hidden_smoothness_is_right_or_nan(f, order, right):
    for _ in range(order):
        f = ag.grad(f)
    assert np.isnan(found := f(0.0)) or found == right


@pytest.mark.parametrize(
    ("f", "derivatives"),
    [
        (lambda x: np.abs(x) ** 4, [0, 0, 0, 24]),
        (lambda x: np.abs(x) ** 3, [0, 0]),
        (lambda x: np.abs(x) * np.abs(x), [0, 2, 0]),
        (lambda x: np.cos(np.abs(x) ** 2), [0, 0, 0, -12]),
    ],
)
def test_higher_powers_and_orders(f, derivatives):
    for right in derivatives:
        f = ag.grad(f)
        assert f(0.0) == right


def test_an_exponent_that_is_an_input():
    curvature = ag.jit(ag.hessian(lambda x, p: np.sum(np.abs(x) ** p)))
    assert_allclose(curvature(np.array([0.0, 4]), np.array([2, 1.5])), np.diag([2, 0.375]))


@each_hessian
@pytest.mark.parametrize("relu", [nn.relu, lambda x: np.maximum(x, 0)])
def test_relu_at_its_kink_and_l1_away_from_its_own_stay_finite(hessian, relu):
    def loss(x):
        return np.sum(relu(A @ x - np.array([3.0, 0])) ** 2) + np.sum(np.abs(x))

    found = hessian(loss)(X) - 2 * np.outer(A[1], A[1])
    share = 0 if relu is nn.relu else 0.5  # of the side on which the curvature is 2
    assert_allclose(found, 2 * share * np.outer(A[0], A[0]), atol=1e-12)


def test_a_kink_spoils_only_its_own_entry_and_only_if_selected():
    x = np.array([0.0, 2])
    assert_allclose(ag.hessian(lambda x: np.sum(np.cosh(np.abs(x))))(x)[1], [0, np.cosh(2)])
    assert_allclose(ag.hessian(lambda x: np.cosh(np.abs(x))[1])(x), np.diag([0, np.cosh(2)]))


@each_hessian
@pytest.mark.parametrize(
    "f",
    [lambda x: norm(x, np.inf) ** 2, lambda x: np.sum(np.maximum(0.5, np.abs(x)) ** 2)],
    ids=["max", "maximum"],
)
def test_a_kink_that_loses_to_a_larger_value_does_no_harm(hessian, f):
    assert_allclose(hessian(f)(np.array([0.0, 2])), np.diag([0, 2]))


def shifted_logaddexp(a, b):
    top = np.maximum(a, b)
    return top + np.log(np.exp(a - top) + np.exp(b - top))


TIES = {
    "dot": (lambda x: (t := np.abs(x)) @ t, 2),
    "np.dot": (lambda x: np.dot(np.abs(x), np.abs(x)), 2),
    "max": (lambda x: np.max(np.stack([x, -x, x - np.inf]), 0) ** 2, 2),
    "both sides": (lambda x: np.maximum(x, 0) ** 2 + np.minimum(x, 0) ** 2, 2),
    "no bound": (lambda x: np.maximum(x, -np.inf) ** 2, 2),
    "softplus": (lambda x: shifted_logaddexp(x, 0), 0.25),
    "log cosh": (lambda x: shifted_logaddexp(x, -x), 1),
    "leaky relu": (lambda x: np.exp(np.maximum(x, 0.5 * x)), 0.75**2),
}


@each_hessian
@pytest.mark.parametrize(("f", "curvature"), TIES.values(), ids=TIES)
def test_a_finite_curvature_at_a_tie(hessian, f, curvature):
    assert_allclose(hessian(lambda x: np.sum(f(x)))(np.zeros(2)), curvature * np.eye(2), atol=1e-12)


def test_a_square_is_no_anomaly():
    with ag.detect_anomaly():
        assert_allclose(ag.hessian(of_residual(norm, SQUARES["scaled between"]))(X), 2 * A.T @ A)
