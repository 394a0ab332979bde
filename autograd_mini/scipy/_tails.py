"""Logs of the incomplete gamma and beta functions, with two derivatives by their shape parameters.

SciPy has neither those derivatives nor the values below 10⁻³⁰⁸. Both come from one integral over the tail:

    I_x(a, b) = xᵃ (1 − x)ᵇ⁻¹ / B(a, b) · K(a, b, x / (1 − x)),   K(a, b, r) = ∫₀^∞ exp(−a v + (b − 1) L) dv,

where L = log(1 + r (1 − e⁻ᵛ)). Read as a density of v, the integrand gives the slopes of log K as the means of
−v and L, and its curvatures as their covariances. The two gamma tails are the limits b → ∞ and a → ∞.
"""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import special

from ..drop_in import Function, Value, unsupported
from ..extend import Kind, Op, apply
from ._common import sp

Array: TypeAlias = NDArray[np.float64]
By: TypeAlias = tuple[int, ...]
"""The shape parameters to differentiate by, as positions. Empty for the value itself."""
Outer: TypeAlias = tuple[NDArray[np.bool_], Array, list[Array], Array | None]

_HUGE = 2.0**100  # stands for ∞ in those limits
_STEP = 0.15  # of the trapezoid rule, which is then right to about 12 digits
_BLOCK = 2**14  # entries to work on at once, so that they stay in the cache


def _integral(a: Array, b: Array, r: Array) -> Array:
    """The rows log K, its slopes by a and b, and its curvatures by aa, ab and bb, for r ≤ (a + 1) / (b + 1).

    The integrand then falls from near v = 0 on, and the nodes crowd towards 0 doubly exponentially.
    """
    t = np.arange(-3.6, 5.4 - np.log(np.min(a, initial=1, where=a > 0)), _STEP)
    nodes = np.exp(t - np.exp(-t))
    weights = _STEP * nodes * (1 + np.exp(-t))
    width = 1 / (np.abs(a - (b - 1) * r) + np.sqrt(np.abs(b - 1) * r) * np.sqrt(1 + r) + 1 + r)
    rows, count = np.empty((6, a.size)), _BLOCK // t.size + 1
    for start in range(0, a.size, count):
        i = slice(start, start + count)
        minus_v = -width[i, None] * nodes
        L = np.log1p(-r[i, None] * np.expm1(minus_v))
        mass = np.exp(np.maximum(a[i, None] * minus_v + (b[i, None] - 1) * L, -600)) * weights
        total = mass.sum(1)
        by_a, by_b = mass * minus_v, mass * L
        products = np.vecdot(by_a, minus_v), np.vecdot(by_a, L), np.vecdot(by_b, L)
        rows[0, i], rows[1:, i] = np.log(total * width[i]), (by_a.sum(1), by_b.sum(1), *products) / total
    rows[3:] -= rows[[1, 1, 2]] * rows[[1, 2, 2]]
    return rows


# The integral covers the outer tail, which leads away from the mode. The next two functions give whether that is
# the tail wanted, its log, the slope of that by each shape in `by`, and its curvature by both if there are two.


def _gamma_by_integral(a: Array, x: Array, upper: bool, by: By) -> Outer:
    right, log_x = x > a + 1, np.log(x)
    rows = _integral(
        np.where(right, _HUGE, a), np.where(right, a, _HUGE), np.where(right, _HUGE / x, x / _HUGE)
    )
    log = rows[0] + a * log_x - x - special.gammaln(a) + np.where(right, np.log(_HUGE) - log_x, 0)
    slope = np.where(right, rows[2], rows[1]) + (log_x - special.psi(a))
    curvature = np.where(right, rows[5], rows[3]) - special.zeta(2, a) if len(by) == 2 else None
    return right == upper, log, [slope] * len(by), curvature


def _beta_by_integral(a: Array, b: Array, logit: Array, by: By) -> Outer:
    right = logit > np.log((a + 1) / (b + 1))
    rows = _integral(np.where(right, b, a), np.where(right, a, b), np.exp(np.where(right, -logit, logit)))
    rows = np.where(right, rows[[0, 2, 1, 5, 4, 3]], rows)  # on the right, a and b have changed places
    shapes, logs = (a, b), (special.log_expit(logit), special.log_expit(-logit))
    log = rows[0] + (a - right) * logs[0] + (b - ~right) * logs[1] - special.betaln(a, b)
    slopes = [rows[1 + i] + logs[i] + _rise_of_psi(shapes[i], shapes[1 - i]) for i in by]
    curvature = None
    if len(by) == 2:
        i, j = by
        curvature = rows[3 + i + j] + special.zeta(2, a + b) - (i == j) * special.zeta(2, shapes[i])
    return ~right, log, slopes, curvature


def _rise_of_psi(x: Array, step: Array) -> Value:
    """ψ(x + step) − ψ(x). For large x that cancels, and comes from ψ(x) ≈ log x − 1 / 2x − 1 / 12x²."""
    series = np.log1p(step / x) + step / (x * (x + step)) * (1 / 2 + (1 / x + 1 / (x + step)) / 12)
    return np.where(x > 1e3, series, special.psi(x + step) - special.psi(x))


def _derivative(log_tail: Array, outer: Outer) -> Value:
    """Of log T, where the outer tail is either T or 1 − T."""
    is_wanted, _, slopes, curvature = outer
    odds, direct = np.expm1(-log_tail), slopes[0] if curvature is None else curvature
    other = -odds * (direct if curvature is None else direct + (1 + odds) * slopes[0] * slopes[1])
    return np.where(is_wanted, direct, np.where(odds == 0, 0, other))


def _gamma_by_scipy(a: Array, x: Array, upper: bool, opposite: bool) -> Value:
    return (special.gammaincc if upper != opposite else special.gammainc)(a, x)


def _beta_by_scipy(a: Array, b: Array, logit: Array, opposite: bool) -> Value:
    if opposite:
        a, b, logit = b, a, -logit
    tail = special.betainc(a, b, special.expit(logit))
    near_1 = logit > 4  # where x has lost digits that 1 − x keeps
    tail[near_1] = special.betaincc(b[near_1], a[near_1], special.expit(-logit[near_1]))
    return tail


def _log_tail(
    name: str, by_scipy: Function, by_integral: Function, log_density: Function, *scores: Function
) -> Op:
    """The op for log T(shapes, limit). `scores` are the slopes of the log density by each shape."""

    def forward(*args: Value, by: By, **side: bool) -> Value:
        shape = np.broadcast_shapes(*map(np.shape, args))
        flat = np.empty((len(args), *shape))
        for i, arg in enumerate(args):
            flat[i] = arg
        flat = flat.reshape(len(args), -1)
        with np.errstate(all="ignore"):
            tail = by_scipy(*flat, opposite=False, **side)
            log, large, tiny = np.log(tail), tail > 0.9, tail < 1e-250
            log[large] = np.log1p(-by_scipy(*flat[:, large], opposite=True, **side))
            if tiny.any():
                is_wanted, exact, _, _ = by_integral(*flat[:, tiny], by=(), **side)
                log[tiny] = np.where(is_wanted & ~np.isnan(exact), exact, log[tiny])  # NaN at the very end
            result = _derivative(log, by_integral(*flat, by=by, **side)) if by else log
        return result.reshape(shape)[()]

    def check_order(by: By) -> None:
        if len(by) == 2:
            raise unsupported(name, "a third derivative, after two by shape parameters")

    def by_shape(i: int) -> Function:
        def rule(g: Value, _y: Value, *args: Value, by: By, **side: bool) -> Value:
            check_order(by)
            return g * apply(op, *args, by=tuple(sorted((*by, i))), **side)

        return rule

    def by_limit(g: Value, y: Value, *args: Value, by: By, **side: bool) -> Value:
        check_order(by)
        hazard = np.exp(log_density(*args) - (apply(op, *args, by=(), **side) if by else y))
        g = -g if side.get("upper") else g
        return g * hazard * (scores[by[0]](*args) - y) if by else g * hazard

    op = Op(f"log_{name}", Kind.ELEMENTWISE, forward, (*map(by_shape, range(len(scores))), by_limit))
    return op


_gamma = _log_tail(
    "gammainc",
    _gamma_by_scipy,
    _gamma_by_integral,
    lambda a, x: sp.xlogy(a - 1, x) - x - sp.gammaln(a),
    lambda a, x: np.log(x) - sp.psi(a),
)
_beta = _log_tail(
    "betainc",
    _beta_by_scipy,
    _beta_by_integral,
    lambda a, b, logit: a * sp.log_expit(logit) + b * sp.log_expit(-logit) - sp.betaln(a, b),
    lambda a, b, logit: sp.log_expit(logit) + (sp.psi(a + b) - sp.psi(a)),
    lambda a, b, logit: sp.log_expit(-logit) + (sp.psi(a + b) - sp.psi(b)),
)


def log_gammainc(a: Value, x: Value, upper: bool, by: By = ()) -> Value:
    """The log of `gammainc`, or of `gammaincc` if `upper`."""
    return apply(_gamma, a, x, by=by, upper=upper)


def log_betainc(a: Value, b: Value, logit: Value, upper: bool, by: By = ()) -> Value:
    """The log of `betainc`, or of `betaincc` if `upper`. The logit of x keeps the digits of both x and 1 − x."""
    if upper:
        return apply(_beta, b, a, -logit, by=tuple(1 - i for i in by))
    return apply(_beta, a, b, logit, by=by)


def log_stdtr(df: Value, t: Value) -> Value:
    """The log of Student's distribution function, for finite t."""
    df = np.where(df > 1e20, 1e20, df)  # by then it is the normal one, to rounding
    # Each side is half of a beta tail. That is not smooth in t at 0, so a Taylor series covers the middle.
    middle = np.abs(t) < 1e-3 * np.sqrt(df / (df + 1))
    near, far = np.where(middle, t, 0), np.where(middle, 1, t)
    u = near * near / df
    rise = near * (1 - (df + 1) * u * (1 / 6 - (df + 3) * u / 40)) / (np.sqrt(df) * sp.beta(df / 2, 0.5))
    log_side = log_betainc(df / 2, 0.5, np.log(df) - 2 * np.log(np.abs(far)), False) - np.log(2)
    return np.where(middle, np.log(0.5 + rise), np.where(t < 0, log_side, np.log1p(-np.exp(log_side))))
