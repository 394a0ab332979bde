"""Whole fits, against SciPy's and statsmodels' own."""

import numpy as np
import scipy.stats
from numpy.testing import assert_allclose
from statsmodels.discrete.discrete_model import NegativeBinomial
from statsmodels.miscmodels.ordinal_model import OrderedModel

import autograd_mini as ag
from autograd_mini.scipy import optimize, stats


def maximum_likelihood(cost, start):
    hessian = ag.jit(ag.hessian(cost))
    fit = optimize.minimize(
        ag.jit(ag.value_and_grad(cost)), start, method="trust-exact", jac=True, hess=hessian, tol=1e-7
    )
    return fit.x, np.sqrt(np.diag(np.linalg.inv(hessian(fit.x))))


def test_censored_gamma():
    times = np.random.default_rng(0).gamma(2.5, 3.0, 200)
    seen, censored = times[times < 9], np.full(np.sum(times >= 9), 9.0)

    def cost(logs):
        lifetime = stats.gamma(np.exp(logs[0]), scale=np.exp(logs[1]))
        return -np.sum(lifetime.logpdf(seen)) - np.sum(lifetime.logsf(censored))

    shape, _, scale = scipy.stats.gamma.fit(scipy.stats.CensoredData(seen, right=censored), floc=0)
    assert_allclose(np.exp(maximum_likelihood(cost, [0, 0])[0]), [shape, scale], rtol=1e-4)  # its tolerance


def test_negative_binomial():
    rng = np.random.default_rng(0)
    X = np.c_[np.ones(300), rng.normal(size=(300, 2))]
    counts = rng.negative_binomial(2, 2 / (2 + np.exp(X @ [1, 0.5, -0.3])))

    def cost(p):
        return -np.sum(stats.nbinom.logpmf(counts, 1 / p[3], 1 / (1 + p[3] * np.exp(X @ p[:3]))))

    expected = NegativeBinomial(counts, X).fit([1, 0.5, -0.3, 0.5], method="newton", disp=False)
    estimates, errors = maximum_likelihood(cost, [1, 0.5, -0.3, 0.5])
    assert_allclose(estimates, expected.params, rtol=1e-6)
    assert_allclose(errors, expected.bse, rtol=1e-6)


def test_ordered_probit():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 2))
    grades = np.digitize(X @ [1, -0.5] + rng.normal(size=300), [-1, 0, 1.5])

    def cost(p):  # as in statsmodels: the first cut point, then the logs of the gaps
        cuts = np.concatenate([[-np.inf], np.cumsum(np.concatenate([p[2:3], np.exp(p[3:])])), [np.inf]])
        latent = stats.norm(X @ p[:2])
        return -np.sum(np.log(latent.cdf(cuts[grades + 1]) - latent.cdf(cuts[grades])))

    expected = OrderedModel(grades, X, distr="probit").fit(method="newton", disp=False)
    estimates, errors = maximum_likelihood(cost, np.zeros(5))
    assert_allclose(estimates, expected.params, rtol=1e-5)
    assert_allclose(errors, expected.bse, rtol=1e-4)  # its Hessian is from finite differences
