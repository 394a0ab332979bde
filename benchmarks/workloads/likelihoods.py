"""Losses over `scipy.stats`, `special` and `signal`, on about 100 and 100,000 observations."""

from functools import partial

import numpy as np

from autograd_mini.scipy import signal, special, stats  # noqa: F401  so that no first call pays for the imports

from . import Draw, Workload, named


def normal(draw, n):
    def f(xp, p, x):
        return xp.scipy.stats.norm.logpdf(x, p[0], xp.exp(p[1])).sum()

    return Workload(f, [draw(2)], [draw(n)])


def student(draw, n):
    def f(xp, p, x):
        return xp.scipy.stats.t.logpdf(x, xp.exp(p[0]), p[1], xp.exp(p[2])).sum()

    return Workload(f, [draw(3)], [draw(n)])


def beta_regression(draw, n):
    def f(xp, w, X, y):
        mean = xp.sigmoid(X @ w)
        return xp.scipy.stats.beta.logpdf(y, 5 * mean, 5 * (1 - mean)).sum()

    return Workload(f, [draw(4, std=0.3)], [draw(n, 4), draw.rng.beta(2, 3, n)])


def poisson_regression(draw, n):
    def f(xp, w, X, counts):
        return xp.scipy.stats.poisson.logpmf(counts, xp.exp(X @ w)).sum()

    return Workload(f, [draw(4, std=0.3)], [draw(n, 4), draw.indices(9, n)])


def negative_binomial(draw, n):
    def f(xp, w, size, X, counts):
        return xp.scipy.stats.nbinom.logpmf(counts, size, size / (size + xp.exp(X @ w))).sum()

    return Workload(f, [draw(4, std=0.3), np.array(2.5)], [draw(n, 4), draw.indices(9, n)])


def probit(draw, n):
    def f(xp, w, X, signs):
        return xp.scipy.stats.norm.logcdf(signs * (X @ w)).sum()

    return Workload(f, [draw(4, std=0.3)], [draw(n, 4), 2 * draw.flags(n) - 1])


def censored_gamma(draw, n):
    def f(xp, p, seen, censored):
        gamma, shape, scale = xp.scipy.stats.gamma, xp.exp(p[0]), xp.exp(p[1])
        return gamma.logpdf(seen, shape, scale=scale).sum() + gamma.logsf(censored, shape, scale=scale).sum()

    return Workload(
        f, [np.array([0.9, 0.1])], [draw.rng.gamma(2.5, 1, size) for size in (n * 7 // 10, n * 3 // 10)]
    )


def multivariate_normal(draw, n):
    def f(xp, mean, root, x):
        return xp.scipy.stats.multivariate_normal.logpdf(x, mean, root @ root.T).sum()

    return Workload(f, [draw(5), draw(5, 5, std=0.1) + np.eye(5)], [draw(n, 5)])


def dirichlet(draw, n):
    def f(xp, logs, x):
        return xp.scipy.stats.dirichlet.logpdf(x, xp.exp(logs)).sum()

    return Workload(f, [draw(5)], [draw.rng.dirichlet(np.full(5, 2), n).T.copy()])


def weighted_logsumexp(draw, n):
    def f(xp, a, b):
        return xp.scipy.special.logsumexp(a, 1, b).sum()

    return Workload(f, [draw(n, 5), np.exp(draw(5))], [])


def convolve2d(draw, n):
    def f(xp, image, kernel):
        return (xp.scipy.signal.convolve2d(image, kernel, "same") ** 2).sum()

    side = round(n**0.5)
    return Workload(f, [draw(side, side), draw(5, 5)], [])


def build(builder, n, scale):
    return builder(Draw(), n * scale)


BUILDERS = [
    *(normal, student, beta_regression, poisson_regression, negative_binomial, probit, censored_gamma),
    *(multivariate_normal, dirichlet, weighted_logsumexp, convolve2d),
]
WORKLOADS = {
    f"{name}-{size}": partial(build, builder, n)
    for size, n in (("small", 100), ("large", 100_000))
    for name, builder in named(*BUILDERS).items()
}
