"""SciPy's optimisers take our derivatives as they are, and its special functions are right at their edges."""

import math
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose
from scipy import integrate, optimize
from scipy import special as sp

import autograd_mini as ag

ROOT = Path(__file__).parents[2]


def rosenbrock(x, steepness=100.0):
    return np.sum(steepness * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def test_derivatives_equal_scipys_own():
    x, v = np.array([1.3, 0.7, 0.8, 1.9]), np.arange(4.0)
    assert_allclose(ag.grad(rosenbrock)(x), optimize.rosen_der(x))
    assert_allclose(ag.hessian(rosenbrock)(x), optimize.rosen_hess(x))
    assert_allclose(ag.hvp(rosenbrock)(x, v), optimize.rosen_hess_prod(x, v))


@pytest.mark.parametrize("wrap", [lambda f: f, ag.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(
    ("method", "second"),
    [("BFGS", None), ("L-BFGS-B", None), ("SLSQP", None), ("trust-exact", "hess"), ("Newton-CG", "hessp")],
)
def test_minimize(method, second, wrap):
    extra = {second: wrap({"hess": ag.hessian, "hessp": ag.hvp}[second](rosenbrock))} if second else {}
    both = wrap(ag.value_and_grad(rosenbrock))
    fit = optimize.minimize(both, [1.3, 0.7, 0.8], args=(10.0,), jac=True, method=method, tol=1e-10, **extra)
    assert_allclose(fit.x, 1, atol=1e-4)


# A robust loss scales the Jacobian in place.
@pytest.mark.parametrize("options", [{}, {"method": "lm"}, {"method": "dogbox"}, {"loss": "soft_l1"}])
def test_least_squares(options):
    def residuals(p, t, y):
        return p[0] * np.exp(-p[1] * t) - y

    t = np.linspace(0, 4, 30)
    fit = optimize.least_squares(
        residuals, [1, 1], ag.jacobian(residuals), args=(t, 3 * np.exp(-t / 2)), **options
    )
    assert_allclose(fit.x, [3, 0.5], rtol=1e-6)


def derivative(f, order=1):
    return derivative(ag.grad(f), order - 1) if order else f


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("f", "x", "slopes"),
    [
        (sp.expit, 50.0, [math.exp(-50), -math.exp(-50)]),
        (sp.expit, -800.0, [0, 0]),
        (sp.log_expit, 50.0, [math.exp(-50), -math.exp(-50)]),
        (sp.log_expit, -800.0, [1, 0]),
        (sp.log_ndtr, -1e8, [1e8, -1]),
        (sp.log_ndtr, -1e3, [1e3 + 1e-3 - 2e-9, -1 + 1e-6 - 6e-12]),
        (sp.log_ndtr, 0.0, [math.sqrt(2 / math.pi), -2 / math.pi]),
        (sp.log_ndtr, 30.0, np.array([1, -30]) * math.exp(-450) / math.sqrt(2 * math.pi)),
        (sp.log_ndtr, 100.0, [0, 0]),
        (sp.rgamma, 0.0, [1, 2 * np.euler_gamma]),
        (sp.rgamma, -3.0, [-6, 12 * (11 / 6 - np.euler_gamma)]),
        (sp.rgamma, 500.0, [0, 0]),
        (sp.j0, 0.0, [0, -1 / 2, 0, 3 / 8]),
        (sp.j1, 0.0, [1 / 2, 0, -3 / 8]),
        (sp.j1, 1e-9, [1 / 2, -3e-9 / 8, -3 / 8]),
        (sp.i0, 0.0, [0, 1 / 2, 0, 3 / 8]),
        (sp.i1, 0.0, [1 / 2, 0, 3 / 8]),
        (sp.i1e, 0.0, [1 / 2]),
        (lambda x: sp.jv(2, x), 0.0, [0, 1 / 4]),
        (lambda x: sp.iv(1, x), 0.0, [1 / 2, 0]),
        (lambda x: sp.ive(1, x), 0.0, [1 / 2]),
        (lambda y: sp.xlogy(0, y), 0.0, [0, 0]),
        (lambda y: sp.xlog1py(0.0, y), -1.0, [0, 0]),
        (lambda x: sp.xlogy(x, 2.0), 0.0, [math.log(2), 0]),
        (lambda x: sp.gammainc(1, x), 0.0, [1, -1]),
        (lambda x: sp.betainc(1, 3, x), 0.0, [3, -6]),
        (lambda x: sp.betainc(2, 1, x), 1.0, [2, 2]),
        (lambda x: sp.gammainc(2.0, x), 0.0, [0, 1, -2]),
        (lambda x: sp.gammaincc(3, x), 0.0, [0, 0, -1]),
        (lambda x: sp.betainc(2, 2, x), 0.0, [0, 6, -12]),
        (lambda x: sp.betaincc(2, 2, x), 1.0, [0, 6, 12]),
        (lambda x: sp.betainc(2000, 2000, x), 1.0, [0, 0]),
        (lambda power: sp.boxcox(math.e, power), 0.0, [1 / 2, 1 / 3, 1 / 4]),
        (lambda power: sp.boxcox(0.0, power), 2.0, [1 / 4, -1 / 4]),
        (lambda y: sp.rel_entr(0.0, y), 0.0, [0, 0]),
    ],
)
def test_special_functions_at_their_edges(f, x, slopes):
    assert_allclose([derivative(f, n + 1)(x) for n in range(len(slopes))], slopes, rtol=1e-12)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("far", [np.inf, 1e200])
def test_flat_ends_have_no_slope_and_no_curvature(far, backend):
    def f(x):
        both_ways = sp.ndtr(x) + sp.erf(x) + 2 * sp.erfc(x) + sp.expit(x)
        right = sp.log_ndtr(x[1]) + sp.gammainc(2.0, x[1]) + sp.gammaincc(0.5, x[1]) + sp.rgamma(x[1])
        return np.sum(both_ways) + right

    for derivative in ag.grad(f), ag.hessian(f):
        assert not derivative(np.array([-far, far])).any()
        with np.errstate(all="ignore"):
            assert not ag.jit(derivative)(np.array([-far, far])).any()


@pytest.mark.parametrize("x", [-np.inf, -1e200])
def test_log_ndtr_ends_as_a_parabola(x):
    assert derivative(sp.log_ndtr)(x) == pytest.approx(-x)
    assert derivative(sp.log_ndtr, 2)(x) == pytest.approx(-1)


def test_edges_under_jit(backend):
    def f(x):
        return sp.log_ndtr(x[0]) + sp.rgamma(x[1]) + sp.j1(x[2]) + sp.xlogy(0, x[3])

    compiled = ag.jit(ag.grad(f))
    compiled(np.ones(4))
    assert_allclose(compiled(np.array([-1e8, -3, 0, 0])), [1e8, -6, 0.5, 0])


@pytest.mark.parametrize("name", ["jv", "yn", "iv", "ive"])
def test_a_derivative_that_is_not_offered_is_named(name):
    with pytest.raises(NotImplementedError, match=f"{name} by"):
        ag.grad(getattr(sp, name))(2.0, 1.0)


def test_scipy_is_never_imported_by_us_and_may_come_late():
    script = """
import sys, numpy as np, autograd_mini as ag
ag.grad(np.linalg.det)(np.eye(2))
assert "scipy" not in sys.modules
from scipy.special import expit
assert ag.grad(expit)(0.0) == 0.25
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)


def test_the_likelihood_example():
    example = runpy.run_path(ROOT / "examples/likelihood.py")
    estimates, errors = example["main"]()
    X, y = example["load"]()
    # A gamma regression's coefficients come from reweighted least squares, and its shape from one equation.
    beta = np.linalg.lstsq(X, np.log(y))[0]
    for _ in range(50):
        beta += np.linalg.lstsq(X, y / np.exp(X @ beta) - 1)[0]
    ratio = y / np.exp(X @ beta)
    shape = optimize.brentq(lambda k: np.log(k) - sp.psi(k) + np.mean(1 + np.log(ratio) - ratio), 0.1, 100)
    variances = np.diag(np.linalg.inv(shape * (X.T * ratio) @ X))
    information = len(y) * shape**2 * (sp.polygamma(1, shape) - 1 / shape)
    assert_allclose(estimates, [*beta, np.log(shape)], rtol=1e-6)
    assert_allclose(errors, np.sqrt([*variances, 1 / information]), rtol=1e-6)


def test_the_ode_example():
    example = runpy.run_path(ROOT / "examples/ode_fit.py")
    estimates, errors = example["main"]()
    times, observed = example["TIMES"], example["observe"]()

    def model(times, a, b, c, d):
        def slope(_t, z):
            return [z[0] * (a - b * z[1]), z[1] * (c * z[0] - d)]

        path = integrate.solve_ivp(
            slope, (0, times[-1]), example["START"], "DOP853", times, rtol=1e-11, atol=1e-11
        )
        return np.log(path.y.T).ravel()

    expected, covariance = optimize.curve_fit(model, times, np.log(observed).ravel(), example["TRUTH"])
    assert_allclose(estimates, expected, rtol=1e-3)
    assert_allclose(errors, np.sqrt(np.diag(covariance)), rtol=1e-2)
    assert np.all(np.abs(estimates - example["TRUTH"]) < 4 * errors)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("wrap", [lambda f: f, ag.jit])
def test_a_flat_tail_does_not_hide_the_pole_of_its_own_inverse(wrap):
    """The slope of each is 1 up to the end of its domain, so 0 would be silently wrong."""
    for f, end in [
        (lambda u: scipy.special.ndtr(scipy.special.ndtri(u)), 0.0),
        (lambda u: scipy.special.ndtr(-scipy.special.ndtri(1 - u) / 1.0), 0.0),
        (lambda u: scipy.special.erf(scipy.special.erfinv(u)), 1.0),
    ]:
        assert np.isnan(wrap(ag.grad(f))(end))
    assert wrap(ag.grad(lambda u: scipy.special.ndtr(np.where(u > 0, scipy.special.ndtri(u), -9))))(0.0) == 0
