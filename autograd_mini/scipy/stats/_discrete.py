"""The discrete distributions, as formulas in the count k."""

import functools

import numpy as np

from ...drop_in import Value
from ._formulas import beta_tail, gamma_tail, log_gamma, xlog1py, xlogy
from ._univariate import Formulas, distribution

_of_counts = functools.partial(Formulas, low=0, discrete=True)


def _is_probability(p: Value) -> Value:
    return (p >= 0) & (p <= 1)


poisson = distribution(
    "poisson",
    _of_counts(
        lambda k, mu: xlogy(k, mu) - log_gamma(k + 1) - mu,
        lambda k, mu, upper, log: gamma_tail(k + 1, mu, not upper, log),
        valid=lambda mu: [mu >= 0],
    ),
)
binom = distribution(
    "binom",
    _of_counts(
        lambda k, n, p: (
            log_gamma(n + 1) - log_gamma(k + 1) - log_gamma(n - k + 1) + xlogy(k, p) + xlog1py(n - k, -p)
        ),
        lambda k, n, p, upper, log: beta_tail(k + 1, n - k, p, not upper, log),
        high=lambda n, p: n,
        valid=lambda n, p: [(n >= 0) & (np.floor(n) == n), _is_probability(p)],
    ),
)
nbinom = distribution(
    "nbinom",
    _of_counts(
        lambda k, n, p: log_gamma(n + k) - log_gamma(n) - log_gamma(k + 1) + n * np.log(p) + xlog1py(k, -p),
        lambda k, n, p, upper, log: beta_tail(n, k + 1, p, upper, log),
        valid=lambda n, p: [n > 0, (p > 0) & (p <= 1)],
    ),
)
bernoulli = distribution(
    "bernoulli",
    _of_counts(
        lambda k, p: xlogy(k, p) + xlog1py(1 - k, -p),
        lambda k, p, upper, log: beta_tail(k + 1, 1, p, not upper, log),
        high=1,
        valid=lambda p: [_is_probability(p)],
    ),
)
