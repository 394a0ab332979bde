"""The multivariate normal and Dirichlet distributions."""

import math

import numpy as np
import scipy.stats

from ...drop_in import Value, unsupported
from .._common import float_dtype, provided, real
from ._formulas import log_gamma, xlogy
from ._objects import Distribution


def _mean_and_factor(mean: Value, cov: Value, allow_singular: bool) -> tuple[Value, Value]:
    """The mean as a vector, and the covariance's Cholesky factor, or just its diagonal if the rest is 0."""
    if allow_singular:
        raise unsupported("multivariate_normal", "allow_singular=True")
    cov = real(cov.covariance if isinstance(cov, scipy.stats.Covariance) else 1 if cov is None else cov)
    mean = np.zeros(len(cov) if cov.ndim == 2 else 1) if mean is None else np.atleast_1d(real(mean))
    size = mean.size
    if size == 1 == cov.size:
        mean, cov = mean.reshape(1), cov.reshape(1)
    if mean.ndim != 1 or cov.shape not in ((), (size,), (size, size)):
        raise ValueError(f"A mean of shape {mean.shape} does not go with a covariance of shape {cov.shape}.")
    if cov.ndim == 2:
        return mean, np.linalg.cholesky(cov)
    return mean, np.sqrt(provided(cov > 0, "Variances must be positive.", np.broadcast_to(cov, size)))


def _log_normaliser(factor: Value) -> Value:
    diagonal = factor if factor.ndim == 1 else np.diagonal(factor)
    return np.sum(np.log(diagonal)) + len(factor) * math.log(2 * math.pi) / 2


def _normal_logpdf(x: Value, mean: Value = None, cov: Value = 1, allow_singular: bool = False) -> Value:
    (mean, factor), x = _mean_and_factor(mean, cov, allow_singular), real(x)
    deviations = (x[:, None] if x.ndim == 1 == len(mean) else x) - mean
    rows = deviations.reshape(-1, len(mean))
    if factor.ndim == 1:
        white = rows / factor
    else:  # for many points, a product with the inverse is much faster than solving
        white = rows @ np.linalg.inv(factor).T if len(rows) > len(mean) else np.linalg.solve(factor, rows.T).T
    log = np.sum(white * white, -1) * -0.5 - _log_normaliser(factor)
    return log.reshape(deviations.shape[:-1]).squeeze()[()]


def _normal_entropy(mean: Value = None, cov: Value = 1, allow_singular: bool = False) -> Value:
    mean, factor = _mean_and_factor(mean, cov, allow_singular)
    return _log_normaliser(factor) + len(mean) / 2


def _dirichlet_logpdf(x: Value, alpha: Value) -> Value:
    """Points are the columns of `x`, which may leave out their last entry."""
    dtype, tolerance = float_dtype(x, alpha), 1e-9 if float_dtype(x) == np.float64 else 1e-5
    x, alpha = real(x), real(alpha)
    if alpha.ndim != 1 or x.ndim not in (1, 2) or len(x) not in (len(alpha), len(alpha) - 1):
        raise ValueError(f"Points of shape {x.shape} do not go with an alpha of shape {alpha.shape}.")
    if len(x) < len(alpha):
        x = np.concatenate([x, 1 - np.sum(x, 0, keepdims=True)])
    on_simplex = np.all((x.T > 0) | ((x.T == 0) & (alpha >= 1)), -1) & (np.abs(np.sum(x, 0) - 1) <= tolerance)
    with np.errstate(all="ignore"):
        log = np.sum(xlogy(alpha - 1, x.T), -1) + (log_gamma(np.sum(alpha)) - np.sum(log_gamma(alpha)))
    message = "dirichlet needs alpha > 0, and points x >= 0 that sum to 1 and are not 0 where alpha < 1."
    return provided(on_simplex & np.all(alpha > 0), message, log).astype(dtype).squeeze()[()]


multivariate_normal = Distribution(
    "multivariate_normal",
    logpdf=_normal_logpdf,
    pdf=lambda *args, **kwargs: np.exp(_normal_logpdf(*args, **kwargs)),
    entropy=_normal_entropy,
)
dirichlet = Distribution(
    "dirichlet", logpdf=_dirichlet_logpdf, pdf=lambda x, alpha: np.exp(_dirichlet_logpdf(x, alpha))
)
