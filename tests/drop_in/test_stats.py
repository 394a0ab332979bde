"""The distributions beyond the test table: the edges of their support, their far tails, and SciPy's own tools."""

import copy
import math
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from numpy.testing import assert_allclose
from programs import recorded
from scipy import integrate
from scipy import special as sp

import autograd_mini as ag
from autograd_mini import Tensor
from autograd_mini.compiler.native.expressions import Call
from autograd_mini.compiler.native.fusion import fuse
from autograd_mini.compiler.native.lowering import Lowering
from autograd_mini.scipy import stats

SHAPES = {
    **dict.fromkeys(["norm", "expon", "logistic", "cauchy", "laplace", "uniform"], ()),
    **dict.fromkeys(["gamma", "chi2", "lognorm", "weibull_min"], ([0.5, 1, 2, 3.5, 0, -1, np.nan],)),
    "t": ([0.5, 1, 49, 51, 1e12, np.inf, 0, -1],),
    "beta": ([0.5, 1, 2, 3, -1, 2], [2, 1, 1, 0.5, 2, 0]),
    "poisson": ([0, 0.5, 30, -1],),
    "binom": ([3, 3, 3, 0, 2.5, 3, -1], [0.3, 0, 1, 0.5, 0.5, 1.5, 0.5]),
    "nbinom": ([0.5, 3, 3, 0, 3], [0.3, 0.9, 1, 0.5, 0]),
    "bernoulli": ([0, 0.3, 1, 1.5],),
}
POINTS = np.array([-np.inf, -3, -1e-4, 0, 1e-3, 0.25, 0.5, 0.9, 1, 2, 2.5, 3, 11, np.inf, np.nan])[:, None]


def is_discrete(name):
    return isinstance(getattr(scipy.stats, name), scipy.stats.rv_discrete)


@pytest.mark.parametrize("name", SHAPES)
def test_values_are_scipys_everywhere(name):
    ours, theirs = getattr(stats, name), getattr(scipy.stats, name)
    methods = [
        "cdf",
        "logcdf",
        "sf",
        "logsf",
        *(["pmf", "logpmf"] if is_discrete(name) else ["pdf", "logpdf"]),
    ]
    methods += [] if is_discrete(name) or name in ("t", "gamma", "chi2", "beta") else ["ppf", "isf"]
    for method in methods:
        # At +∞ several of SciPy's densities are ∞ − ∞.
        x = POINTS[POINTS[:, 0] != np.inf] if "pdf" in method or "pmf" in method else POINTS
        for place in [{}, {"loc": -1}] if is_discrete(name) else [{}, {"loc": -1, "scale": 2}, {"scale": 0}]:
            with np.errstate(all="ignore"):
                expected = getattr(theirs, method)(x, *SHAPES[name], **place)
                # SciPy is not consistent about invalid parameters beyond the support. We always give NaN.
                expected[:, np.isnan(theirs.cdf([[0.5]], *SHAPES[name], **place)[0])] = np.nan
            # Near 0, some of SciPy's logs are right only absolutely.
            found = getattr(ours, method)(Tensor(x), *SHAPES[name], **place).numpy()
            assert_allclose(found, expected, 1e-11, 1e-15 * ("log" in method), err_msg=f"{method} {place}")


CONTINUOUS = {name: [2.5] * len(shapes) for name, shapes in SHAPES.items() if not is_discrete(name)}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", CONTINUOUS)
def test_infinite_bounds_add_no_slope_or_curvature(name):
    distribution, p = getattr(stats, name), np.array([*CONTINUOUS[name], -0.1, 1.3])

    def at_infinity(p):
        d, ends = distribution(*p), np.array([-np.inf, np.inf])
        return np.sum(d.cdf(ends) + 2 * d.sf(ends) + d.pdf(ends)) + d.logcdf(np.inf) + d.logsf(-np.inf)

    assert not ag.grad(at_infinity)(p).any()
    assert not ag.hessian(at_infinity)(p).any()


def test_a_density_curve_may_start_at_zero(backend):
    def area(p, times):
        return np.sum(stats.gamma.pdf(times, p[0], scale=p[1]))

    p = np.array([2.5, 1.5])
    for derivative in ag.grad(area), ag.hessian(area):
        assert_allclose(ag.jit(derivative)(p, np.arange(-1.0, 4)), derivative(p, np.arange(1.0, 4)))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: stats.norm.logpdf(1.0, 0, x),
        lambda x: stats.expon.cdf(1.0, scale=x),
        lambda x: stats.gamma.logpdf(1.0, x),
        lambda x: stats.gamma.logsf(1.0, x),
        lambda x: stats.poisson.logpmf(1, x),
        lambda x: stats.bernoulli.logpmf(0, x),
        lambda x: stats.uniform.ppf(x),
    ],
)
def test_an_invalid_parameter_has_a_nan_slope(f):
    assert np.isnan(ag.value_and_grad(f)(-0.5)).all()


def test_a_count_of_zero_may_have_a_rate_of_zero():
    assert ag.value_and_grad(lambda mu: stats.poisson.logpmf(0, mu))(0.0) == (0, -1)
    assert ag.value_and_grad(lambda p: stats.binom.logpmf(3, 3, p))(1.0) == (0, 3)
    assert ag.value_and_grad(lambda p: stats.binom.cdf(0, 3, p))(0.0) == pytest.approx((1, -3))


@pytest.mark.parametrize(
    ("f", "x", "value", "slope"),
    [
        (lambda x: stats.gamma.logsf(x, 2), 1e4, math.log(10001) - 1e4, -1e4 / 10001),
        (lambda x: stats.gamma.logcdf(x, 3), 1e-150, 3 * math.log(1e-150) - math.log(6), 3e150),
        (lambda x: stats.gamma.logcdf(x, 1), 100.0, -math.exp(-100), math.exp(-100)),
        (lambda x: stats.chi2.logsf(x, 2), 5e3, -2500, -0.5),
        (lambda x: stats.beta.logcdf(x, 900, 1), 0.25, 900 * math.log(0.25), 3600),
        (lambda x: stats.beta.logsf(x, 1, 1e12), 1e-9, 1e12 * math.log1p(-1e-9), -1e12 / (1 - 1e-9)),
        (lambda x: stats.t.logsf(x, 2), 1e160, -2 * math.log(1e160) - math.log(2), -2e-160),
        (lambda x: stats.t.logcdf(x, np.inf), -50.0, sp.log_ndtr(-50), 50.01998403190564),
        (lambda x: stats.weibull_min.logcdf(x, 200), 0.01, 200 * math.log(0.01), 2e4),
        (lambda x: stats.expon.logcdf(x), 50.0, -math.exp(-50), math.exp(-50)),
        (lambda x: stats.laplace.logsf(x), 900.0, -900 - math.log(2), -1),
        (lambda x: stats.cauchy.logcdf(x), 1e20, -1e-20 / math.pi, 1e-40 / math.pi),
        (lambda mu: stats.poisson.logcdf(1, mu), 2e3, math.log(2001) - 2e3, -2000 / 2001),
        (lambda p: stats.binom.logsf(1999, 2000, p), 0.5, 2000 * math.log(0.5), 4000),
        (lambda p: stats.nbinom.logsf(1999, 1, p), 0.5, 2000 * math.log(0.5), -4000),
    ],
)
def test_log_tails_stay_accurate(f, x, value, slope):
    assert_allclose(ag.value_and_grad(f)(x), (value, slope), rtol=1e-10)


@pytest.mark.parametrize(
    ("a", "x"), [(0.01, 0.5), (0.5, 1e-3), (3, 3.999), (3, 4.001), (2, 900), (1e4, 10100)]
)
def test_shape_derivatives_are_the_moments_of_the_tail(a, x):
    def moment(n):
        def integrand(t):
            return math.log(t / x) ** n * math.exp((a - 1) * math.log(t / x) - (t - x))

        return integrate.quad(integrand, x, x + 60 + 12 * a**0.5, epsabs=0, epsrel=1e-12, limit=200)[0]

    mean, square = moment(1) / moment(0), moment(2) / moment(0)
    slope = ag.grad(lambda a: stats.gamma.logsf(x, a))
    assert_allclose(slope(a), mean + math.log(x) - sp.psi(a), rtol=1e-9)
    assert_allclose(ag.grad(slope)(a), square - mean**2 - sp.polygamma(1, a), rtol=1e-8)


@pytest.mark.parametrize("x", [0.0, 1e-9, 8e-4, 9e-4, -0.01])
def test_students_distribution_is_smooth_at_its_centre(x):
    slope, density = ag.grad(lambda x: stats.t.cdf(x, 3)), scipy.stats.t.pdf(x, 3)
    assert_allclose([slope(x), ag.grad(slope)(x)], [density, -density * 4 * x / (3 + x * x)], 1e-11, 1e-11)


@pytest.mark.parametrize("df", [1e5, 1e10, 1e15])
def test_students_tail_approaches_the_normal_one(df):
    """By Fisher's expansion, F(x) = Φ(x) − φ(x) (x³ + x) / 4 df + O(1 / df²)."""
    slope = ag.grad(lambda log_df: stats.t.cdf(2.0, np.exp(log_df)))(math.log(df))
    assert slope == pytest.approx(scipy.stats.norm.pdf(2) * 10 / 4 / df, abs=1e-10)


def test_the_compiled_log_gamma_and_its_slope_are_scipys(backend):
    a = np.concatenate([np.geomspace(1e-300, 1e300, 41), np.linspace(0.25, 12, 48)])

    def f(a):
        return stats.gamma.logpdf(1.0, a)

    assert_allclose(ag.jit(f)(a), -1 - sp.gammaln(a), rtol=1e-14, atol=2e-14)
    assert_allclose(ag.jit(ag.elementwise_grad(f))(a), -sp.psi(a), rtol=1e-14, atol=1e-14)


def test_scipys_own_tools_accept_the_distributions():
    data = stats.gamma.rvs(2, size=50, random_state=0)
    assert_allclose(data, scipy.stats.gamma.rvs(2, size=50, random_state=0), rtol=0)
    assert stats.gamma.fit(data, floc=0) == scipy.stats.gamma.fit(data, floc=0)
    assert stats.kstest(data, stats.gamma(2).cdf) == scipy.stats.kstest(data, "gamma", (2,))
    assert stats.fit(stats.poisson, [2, 4], {"mu": (1, 9)}).params.mu == pytest.approx(3, abs=1e-3)
    assert isinstance(stats.norm, stats.rv_continuous)
    assert stats.multivariate_normal([1, 2], seed=0).mean.tolist() == [1, 2]
    frozen = stats.norm(1, 2)
    frozen.random_state = 0
    assert frozen.rvs() == scipy.stats.norm.rvs(1, 2, random_state=0)


def test_other_methods_take_tensors_that_have_no_gradient_to_lose():
    assert stats.t.ppf(Tensor(0.9), 3) == scipy.stats.t.ppf(0.9, 3)
    assert stats.norm(Tensor(2.0)).mean() == 2
    seeded = stats.multivariate_normal(Tensor(1.0), seed=0)
    assert [seeded.rvs(), seeded.rvs()] == list(scipy.stats.multivariate_normal(1.0, seed=0).rvs(2))


def test_arguments_may_be_lists_and_pandas_objects():
    counts = pd.Series([1, 2, 5])
    slope = ag.grad(lambda p: np.sum(stats.poisson.logpmf(counts, p[0] * counts) + stats.norm.logpdf(p)))
    assert_allclose(slope([2.0, 1.0, 0.0]), [-6, -1, 0])


def test_copies_still_take_tensors():
    for duplicate in copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)):
        assert ag.grad(duplicate(stats.norm(1, 2)).logpdf)(3.0) == -0.5
        assert ag.grad(duplicate(stats.norm).logpdf)(3.0) == -3


def test_jit_sees_a_change_to_a_frozen_distributions_parameters():
    centre = np.zeros(2)
    prior = stats.norm(centre)
    slope = ag.jit(ag.grad(lambda x: np.sum(prior.logpdf(x))))
    for _ in range(3):
        centre += 1
        assert_allclose(slope(np.zeros(2)), centre)


@pytest.mark.parametrize(
    ("f", "error", "message"),
    [
        (lambda x: stats.gamma.ppf(0.5, x), NotImplementedError, "gamma.ppf"),
        (lambda x: stats.norm(x).entropy(), NotImplementedError, "norm.entropy"),
        (
            lambda x: stats.multivariate_normal.logpdf(x, allow_singular=True),
            NotImplementedError,
            "allow_singular",
        ),
        (lambda x: stats.multivariate_normal.logpdf(x, [0, 0], np.eye(3)), ValueError, "shape"),
        (lambda x: stats.multivariate_normal.logpdf(x, [0, 0], [1, -1]), ValueError, "positive"),
        (lambda x: stats.dirichlet.logpdf([x, 0.7], [1, 2]), ValueError, "sum to 1"),
        (lambda x: stats.gamma.logpdf(x), TypeError, "'a'"),
        (lambda x: stats.norm.logpdf(x * 1j), TypeError, "complex"),
        (ag.grad(ag.grad(lambda a: stats.gamma.cdf(1.0, a))), NotImplementedError, "third"),
    ],
)
def test_refusals_name_their_cause(f, error, message):
    with pytest.raises(error, match=message):
        ag.grad(f)(0.5)


@pytest.mark.filterwarnings("error")
def test_a_prior_may_be_frozen_inside_jit():
    def log_prior(x):
        return (
            stats.norm(1, 2).logpdf(x) + stats.gamma(2).logpdf(1.0) + stats.multivariate_normal(1).logpdf(x)
        )

    f = ag.jit(ag.grad(log_prior))
    assert [f(x) for x in (1.0, 3.0, 5.0)] == [0, -2.5, -5]


def test_jit_does_not_repeat_a_random_draw(monkeypatch):
    monkeypatch.setattr(scipy.stats.norm, "_random_state", np.random.RandomState(0))
    for distribution in stats.norm, stats.multivariate_normal([0.0], seed=0):
        f = ag.jit(lambda x, distribution=distribution: x + distribution.rvs())
        with pytest.warns(Warning, match="random"):
            assert len({float(f(0.0)) for _ in range(4)}) == 4


def test_a_compiled_check_runs_on_every_call(backend):
    f = ag.jit(lambda x: stats.dirichlet.logpdf(x, [1, 2]))
    for _ in range(2):
        assert f(np.array([0.5, 0.5])) == pytest.approx(0, abs=1e-14)
    with pytest.raises(ValueError, match="sum to 1"):
        f(np.array([0.5, 0.6]))


@pytest.mark.parametrize("name", SHAPES)
def test_log_densities_fuse(name):
    density = getattr(getattr(stats, name), "logpmf" if is_discrete(name) else "logpdf")
    place = [] if is_discrete(name) else [0.0, 2.0]

    def cost(p, x):
        return np.sum(density(x, *p))

    program = recorded(ag.value_and_grad(cost), np.array([1.0] * len(SHAPES[name]) + place), np.ones(1000))
    assert not [step for step in fuse(Lowering(program).planner.work) if isinstance(step, Call)]


def test_the_compiled_normal_tail_is_scipy_s(backend):
    x = np.concatenate([np.linspace(-30, 8, 381), [-1e3, -1e8]])
    assert_allclose(ag.jit(stats.norm.logcdf)(x), scipy.stats.norm.logcdf(x), rtol=1e-13)
    hazard = np.sqrt(2 / np.pi) / sp.erfcx(-x / np.sqrt(2))
    assert_allclose(ag.jit(ag.elementwise_grad(stats.norm.logcdf))(x), hazard, rtol=1e-13)
