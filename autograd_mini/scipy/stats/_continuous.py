"""The continuous distributions, as formulas in the standardised variable z."""

import math

import numpy as np

from ...drop_in import Function, Value
from .._common import sp
from .._tails import log_stdtr
from ._formulas import beta_tail, gamma_tail, log_gamma, log_ndtr, xlog1py, xlogy
from ._objects import Distribution
from ._univariate import Formulas, distribution

_LOG_2, _LOG_ROOT_2PI = math.log(2), math.log(2 * math.pi) / 2


def _symmetric(
    name: str, log_density: Function, cdf: Function, log_cdf: Function, ppf: Function | None = None
) -> Distribution:
    def tail(z: Value, *shapes: Value, upper: bool, log: bool) -> Value:
        return (log_cdf if log else cdf)(-z if upper else z, *shapes)

    quantile = ppf and (lambda q, upper: -ppf(q) if upper else ppf(q))
    return distribution(name, Formulas(log_density, tail, quantile))


def _from_left_half(
    name: str, log_density: Function, cdf: Function, log_cdf: Function, ppf: Function
) -> Distribution:
    """A symmetric distribution, from formulas that hold left of its median."""
    return _symmetric(
        name,
        log_density,
        lambda z: np.where(z < 0, cdf(z), 1 - cdf(-z)),
        lambda z: np.where(z < 0, log_cdf(z), np.log1p(-cdf(-z))),
        lambda q: np.where(q < 0.5, ppf(q), -ppf(1 - q)),
    )


def _t_log_density(z: Value, df: Value) -> Value:
    df = np.where(df > 1e20, 1e20, df)  # by then it is the normal one, to rounding
    # log Γ(h + ½) − log Γ(h) − ½ log h, which cancels for large h, and then comes from its series.
    large, h = df > 50, df / 2
    series = np.polyval([17 / 14336, -1 / 640, 1 / 192, -1 / 8], 1 / (h * h)) / h
    constant = np.where(large, series, log_gamma(h + 0.5) - log_gamma(h) - np.log(h) / 2)
    return constant - _LOG_ROOT_2PI - (h + 0.5) * np.log1p(z * z / df)


def _cauchy_cdf(z: Value) -> Value:
    return np.arctan2(1, -z) / math.pi


norm = _symmetric("norm", lambda z: z * z * -0.5 - _LOG_ROOT_2PI, sp.ndtr, log_ndtr, sp.ndtri)
logistic = _symmetric(
    "logistic", lambda z: -2 * np.logaddexp(z / 2, z / -2), sp.expit, sp.log_expit, sp.logit
)
t = _symmetric("t", _t_log_density, lambda z, df: np.exp(log_stdtr(df, z)), lambda z, df: log_stdtr(df, z))
cauchy = _from_left_half(
    "cauchy",
    lambda z: -math.log(math.pi) - np.log1p(z * z),
    _cauchy_cdf,
    lambda z: np.log(_cauchy_cdf(z)),
    lambda q: np.where(q < 0.25, -1 / np.tan(math.pi * q), np.tan(math.pi * (q - 0.5))),
)
laplace = _from_left_half(
    "laplace",
    lambda z: -_LOG_2 - np.abs(z),
    lambda z: np.exp(z) / 2,
    lambda z: z - _LOG_2,
    lambda q: np.log(2 * q),
)


def _gamma_log_density(z: Value, a: Value) -> Value:
    return xlogy(a - 1, z) - z - log_gamma(a)


def _beta_log_density(z: Value, a: Value, b: Value) -> Value:
    return xlogy(a - 1, z) + xlog1py(b - 1, -z) + (log_gamma(a + b) - log_gamma(a) - log_gamma(b))


gamma = distribution(
    "gamma", Formulas(_gamma_log_density, lambda z, a, **how: gamma_tail(a, z, **how), low=0)
)
chi2 = distribution(
    "chi2",
    Formulas(
        lambda z, df: _gamma_log_density(z / 2, df / 2) - _LOG_2,
        lambda z, df, **how: gamma_tail(df / 2, z / 2, **how),
        low=0,
    ),
)
beta = distribution(
    "beta", Formulas(_beta_log_density, lambda z, a, b, **how: beta_tail(a, b, z, **how), low=0, high=1)
)


def _weibull_tail(z: Value, c: Value = None, *, upper: bool, log: bool) -> Value:
    """Without `c`, the exponential distribution's."""
    hazard = z if c is None else np.exp(np.minimum(c * np.log(z), 709))  # accumulated up to z
    if upper:
        return -hazard if log else np.exp(-hazard)
    if not log:
        return -np.expm1(-hazard)
    tiny = (1 if c is None else c) * np.log(z) - hazard / 2  # the hazard itself may have underflowed
    return np.where(
        hazard > 1, np.log1p(-np.exp(-hazard)), np.where(hazard < 1e-8, tiny, np.log(-np.expm1(-hazard)))
    )


def _expon_quantile(q: Value, upper: bool) -> Value:
    return -np.log(q) if upper else -np.log1p(-q)


expon = distribution("expon", Formulas(np.negative, _weibull_tail, _expon_quantile, low=0))
weibull_min = distribution(
    "weibull_min",
    Formulas(
        lambda z, c: np.log(c) + xlogy(c - 1, z) - np.exp(c * np.log(z)),
        _weibull_tail,
        lambda q, c, upper: _expon_quantile(q, upper) ** (1 / c),
        low=0,
    ),
)


def _lognorm_log_density(z: Value, s: Value) -> Value:
    log_z = np.log(z)
    return np.where(z == 0, -math.inf * s, (log_z / s) ** 2 * -0.5 - log_z - (np.log(s) + _LOG_ROOT_2PI))


lognorm = distribution(
    "lognorm",
    Formulas(
        _lognorm_log_density,
        lambda z, s, upper, log: (log_ndtr if log else sp.ndtr)(np.log(z) / (-s if upper else s)),
        lambda q, s, upper: np.exp(sp.ndtri(q) * (-s if upper else s)),
        low=0,
    ),
)


def _uniform_tail(z: Value, upper: bool, log: bool) -> Value:
    if log:
        return np.log1p(-z) if upper else np.log(z)
    return 1 - z if upper else z


uniform = distribution(
    "uniform", Formulas(lambda z: 0 * z, _uniform_tail, lambda q, upper: 1 - q if upper else q, low=0, high=1)
)
