"""Parts of log densities that the compiler can fuse, and the tails that several distributions share."""

import math

import numpy as np
from numpy.polynomial import chebyshev

from ... import Tensor, elementwise_grad
from ...drop_in import Value
from ...extend import Composite, Kind, apply
from .. import special
from .._common import sp
from .._tails import log_betainc, log_gammainc

_BERNOULLI = {14: 7 / 6, 12: -691 / 2730, 10: 5 / 66, 8: -1 / 30, 6: 1 / 42, 4: -1 / 30, 2: 1 / 6}


def xlogy(x: Value, y: Value) -> Value:
    return x * np.log(y + ((x == 0) & (y == 0)))


def xlog1py(x: Value, y: Value) -> Value:
    return x * np.log1p(y + ((x == 0) & (y == -1)))


# SciPy's gammaln and psi would split a compiled loop in two. So under jit they are Stirling's series, which is
# right to rounding from 8 on. Below 8, Γ(x + 8) = Γ(x) u (u + 6) (u + 10) (u + 12), with u = x (x + 7).


def _raised_to_8(x: Value) -> tuple[Value, Value]:
    small = np.where(x < 8, x, 1)
    return np.where(x < 8, x + 8, x), small * (small + 7)


def _log_gamma_forward(x: Value) -> Value:
    if not isinstance(x, Tensor):
        return sp.gammaln(x)
    y, u = _raised_to_8(x)
    series = np.polyval([number / (n * (n - 1)) for n, number in _BERNOULLI.items()], y**-2) / y
    product = np.where(x < 8, u * (u + 6) * (u + 10) * (u + 12), 1)
    value = (y - 0.5) * np.log(y) - y + math.log(2 * math.pi) / 2 + series - np.log(product)
    return np.where((x == 1) | (x == 2), 0, value)


def _digamma_forward(x: Value) -> Value:
    if not isinstance(x, Tensor):
        return sp.psi(x)
    y, u = _raised_to_8(x)
    series = np.polyval([number / n for n, number in _BERNOULLI.items()], y**-2) * y**-2
    shift = np.where(x < 8, (2 * x + 7) * (1 / u + 1 / (u + 6) + 1 / (u + 10) + 1 / (u + 12)), 0)
    return np.log(y) - 0.5 / y - series - shift


_digamma = Composite(
    "digamma", Kind.ELEMENTWISE, _digamma_forward, (lambda g, _y, x: g * special.polygamma(1, x),)
)
_log_gamma = Composite(
    "log_gamma", Kind.ELEMENTWISE, _log_gamma_forward, (lambda g, _y, x: g * apply(_digamma, x),)
)


def log_gamma(x: Value) -> Value:
    """For x > 0."""
    return apply(_log_gamma, x)


# The same goes for the normal tail. Under jit, erfcx(z) is a polynomial in u = 4 / (4 + z), times u.

_U = (chebyshev.chebpts1(200) + 1) / 2
_ERFCX = chebyshev.cheb2poly(chebyshev.chebfit(2 * _U - 1, sp.erfcx(4 / _U - 4) / _U, 22))[::-1].tolist()


def _normal_parts(x: Value) -> tuple[Value, Value]:
    """Two factors of the probability beyond |x|. The second is exp(−x² / 2)."""
    u = 4 / (4 + np.abs(x) * math.sqrt(0.5))
    return np.polyval(_ERFCX, 2 * u - 1) * u * 0.5, np.exp(x * x * -0.5)


def _log_ndtr_forward(x: Value) -> Value:
    if not isinstance(x, Tensor):
        return sp.log_ndtr(x)
    scaled, bell = _normal_parts(x)
    return np.where(x < 0, np.log(scaled) - x * x * 0.5, np.log1p(-(scaled * bell)))


def _log_ndtr_slope_forward(x: Value) -> Value:
    if not isinstance(x, Tensor):
        return math.sqrt(2 / math.pi) / sp.erfcx(x * -math.sqrt(0.5))
    scaled, bell = _normal_parts(x)
    return np.where(x < 0, 1, bell) / np.where(x < 0, scaled, 1 - scaled * bell) / math.sqrt(2 * math.pi)


_curvature = elementwise_grad(elementwise_grad(sp.log_ndtr))
_log_ndtr_slope = Composite(
    "normal_hazard", Kind.ELEMENTWISE, _log_ndtr_slope_forward, (lambda g, _y, x: g * _curvature(x),)
)
_log_ndtr = Composite(
    "normal_log_cdf", Kind.ELEMENTWISE, _log_ndtr_forward, (lambda g, _y, x: g * apply(_log_ndtr_slope, x),)
)


def log_ndtr(x: Value) -> Value:
    """For finite x."""
    return apply(_log_ndtr, x)


def gamma_tail(a: Value, x: Value, upper: bool, log: bool) -> Value:
    return log_gammainc(a, x, upper) if log else (special.gammaincc if upper else special.gammainc)(a, x)


def beta_tail(a: Value, b: Value, x: Value, upper: bool, log: bool) -> Value:
    if log:
        return log_betainc(a, b, sp.logit(x), upper)
    return (special.betaincc if upper else special.betainc)(a, b, x)
