"""One record for each distribution, which draws the method too, and points inside the support."""

import numpy as np
import scipy.stats

from autograd_mini.scipy import stats
from table.harness import call, record

TAILS = ["logsf", "cdf", "logcdf", "sf"]


def caller(module, name):
    def function(method, frozen, x, *args, **kwargs):
        distribution = getattr(module, name)
        if frozen:
            return getattr(distribution(*args, **kwargs), method)(*x)
        return getattr(distribution, method)(*x, *args, **kwargs)

    function.__name__, function.__module__ = f"stats.{name}", None
    return function


def distribution(name, draw):
    record(caller(stats, name), draw, oracle=caller(scipy.stats, name))


def continuous(name, shape_count, low, high, quantiles=True):
    def draw(d):
        method = d.one("logpdf", *TAILS, "pdf", *["ppf", "isf"] * quantiles)
        shape = d.shape(max_dims=2)
        x = d.array(shape, *((0.05, 0.95) if method in ("ppf", "isf") else (low, high)))
        loc, scale, *shapes = (
            d.array(d.broadcastable(shape), *limits)
            for limits in [(-0.1, 0), (0.9, 1.5), *[(0.6, 4)] * shape_count]
        )
        return call(method, d.bool(), (x,), *shapes, **d.some(loc=loc, scale=scale))

    distribution(name, draw)


for _name in "norm", "logistic", "cauchy", "laplace":
    continuous(_name, 0, -4, 4)
continuous("t", 1, -4, 4, quantiles=False)
continuous("gamma", 1, 0.1, 7, quantiles=False)
continuous("chi2", 1, 0.1, 9, quantiles=False)
continuous("beta", 2, 0.05, 0.75, quantiles=False)
continuous("expon", 0, 0.1, 4)
continuous("lognorm", 1, 0.1, 4)
continuous("weibull_min", 1, 0.1, 2)
continuous("uniform", 0, 0.05, 0.75)


def discrete(name, top, *parameters):
    def draw(d):
        shape = d.shape(max_dims=2)
        shapes = [
            d.integers(d.broadcastable(shape), *limits)
            if type(limits) is list
            else d.array(d.broadcastable(shape), *limits)
            for limits in parameters
        ]
        method, loc = d.one("logpmf", *TAILS, "pmf"), d.one(0, 2)
        k = d.integers(shape, loc, loc + top - (method == "logsf"))
        return call(method, d.bool(), (k,), *shapes, loc=loc)

    distribution(name, draw)


discrete("poisson", 9, (0.5, 6))
discrete("binom", 5, [5, 9], (0.1, 0.9))
discrete("nbinom", 9, (0.5, 5), (0.1, 0.9))
discrete("bernoulli", 2, (0.1, 0.9))


def normal_call(d):
    size = d.one(3, 2, 1)
    matrix = d.array((size, size), -0.3, 0.3) + np.eye(size)
    cov = d.one(matrix, d.array((size,), 0.5, 2), d.array((), 0.5, 2))
    x = d.array((*d.one((5,), (), (2,), (2, 1), (2, 3)), size))
    method = d.one("logpdf", "pdf", "entropy")
    return call(method, d.bool(), () if method == "entropy" else (x,), d.array((size,)), cov=cov)


def dirichlet_call(d):
    size = d.int(2, 4)
    x = d.array((size - 1, *d.one((3,), (), (1,))), 0.1, 0.3)
    return call(d.one("logpdf", "pdf"), d.bool(), (x,), d.array((size,), 0.5, 4))


distribution("multivariate_normal", normal_call)
distribution("dirichlet", dirichlet_call)
