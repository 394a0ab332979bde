"""The ufuncs of `scipy.special`. This file loads only after the user has imported them."""

import functools
import inspect
import math
from types import SimpleNamespace

import numpy as np
import scipy.special

from ..array.bulk import FOR_LARGE, entrywise
from ..array.shortcuts import dispatch_one
from ..core.graph import Node, Shares, pull
from ..core.op import OPS, Function, Kind, Op, Value
from ..core.tensor import apply
from .basic import ADD, DIVIDE, MULTIPLY, NEGATIVE, SUBTRACT, elementwise
from .declare import Composite, not_offered
from .elementwise import keep
from .selection import Selected

# With SCIPY_ARRAY_API=1, SciPy hides its ufuncs in wrappers that refuse Tensors.
sp = SimpleNamespace(**{name: inspect.unwrap(getattr(scipy.special, name)) for name in scipy.special.__all__})

_ROOT_PI, _ROOT_2 = math.sqrt(math.pi), math.sqrt(2)

_zeta: Op = Op(
    "zeta",
    Kind.ELEMENTWISE,
    sp.zeta,
    (None, lambda g, _y, s, x: -s * g * apply(_zeta, s + 1, x)),
)


def _psi_vjp(g: Value, _y: Value, x: Value) -> Value:
    return not_offered("psi at a complex number")() if x.dtype.kind == "c" else g * apply(_zeta, 2, x)


def _rgamma_vjp(g: Value, y: Value, x: Value) -> Value:
    """The reflection formula avoids the 0 × inf of -y ψ(x) at the poles of gamma."""
    left = x.real < 0.5
    reflected = sp.gamma(np.where(left, 1 - x, 1)) * np.cos(math.pi * keep(x, left))
    return g * (keep(reflected, left) - y * sp.psi(np.where(left, 1 - x, np.where(y == 0, 1, x))))


elementwise(sp.psi, _psi_vjp)
elementwise(sp.gamma, lambda g, y, x: g * y * sp.psi(x))
elementwise(sp.gammaln, lambda g, _y, x: g * dispatch_one(OPS[sp.psi], x))
elementwise(sp.loggamma, lambda g, _y, x: g * sp.psi(x))
elementwise(sp.gammasgn)
elementwise(sp.rgamma, _rgamma_vjp)
elementwise(
    sp.beta,
    lambda g, y, a, b: g * y * (sp.psi(a) - sp.psi(a + b)),
    lambda g, y, a, b: g * y * (sp.psi(b) - sp.psi(a + b)),
)
elementwise(
    sp.betaln,
    lambda g, _y, a, b: g * (sp.psi(a) - sp.psi(a + b)),
    lambda g, _y, a, b: g * (sp.psi(b) - sp.psi(a + b)),
)


# The densities below take a power xᵖ into the exponent, where it cannot overflow. At x = 0 it stays a power,
# because its slopes there are finite but those of its log are not.


def _power_if_zero(x: Value, p: Value) -> Value:
    return np.where(x == 0, x, 1) ** p


def _gamma_density(a: Value, x: Value) -> Value:
    log_x = np.log(np.where((x == 0) | (x == np.inf), 1, x))
    return _power_if_zero(x, a - 1) * np.exp((a - 1) * log_x - x - sp.gammaln(a))


def _beta_density(a: Value, b: Value, x: Value) -> Value:
    exponent = (a - 1) * np.log(np.where(x == 0, 1, x)) + (b - 1) * np.log1p(-keep(x, x != 1))
    # At a high-order zero, the other factor may overflow, and does not matter.
    matters = ((x != 0) | (a < 20)) & ((x != 1) | (b < 20))
    at_ends = _power_if_zero(x, a - 1) * _power_if_zero(1 - x, b - 1)
    return at_ends * np.exp(keep(exponent - sp.betaln(a, b), matters))


def _student_density(df: Value, t: Value) -> Value:
    return np.exp((df + 1) / -2 * np.log1p(t * t / df) - sp.betaln(df / 2, 0.5)) / np.sqrt(df)


def _incomplete(ufunc: np.ufunc, by_limit: Function) -> None:
    """Declare an integral of a density up to, or on from, its last argument."""

    def by_shape(*_args: Value) -> Value:
        raise NotImplementedError(
            f"To differentiate {ufunc.__name__} by a shape parameter, import it from autograd_mini.scipy.special."
        )

    elementwise(ufunc, *[by_shape] * (ufunc.nin - 1), by_limit)


_incomplete(sp.gammainc, lambda g, _y, a, x: g * _gamma_density(a, x))
_incomplete(sp.gammaincc, lambda g, _y, a, x: -g * _gamma_density(a, x))
_incomplete(sp.betainc, lambda g, _y, a, b, x: g * _beta_density(a, b, x))
_incomplete(sp.betaincc, lambda g, _y, a, b, x: -g * _beta_density(a, b, x))
_incomplete(sp.stdtr, lambda g, _y, df, t: g * _student_density(df, t))


def _bell_forward(x: Value, rate: float) -> Value:
    with np.errstate(over="ignore"):
        return np.exp(x * x * -rate)


# exp(−rate x²). Where that is 0 so are all its derivatives, even if x is infinite.
_bell = Composite(
    "bell", Kind.ELEMENTWISE, _bell_forward, (lambda g, y, x, rate: g * y * keep(x, y != 0) * (-2 * rate),)
)


def _erfcx_vjp(g: Value, y: Value, x: Value) -> Value:
    """Far to the right the plain formula cancels, and a continued fraction gives what is left of it."""
    far = x.real > 12
    tail = fraction = np.where(far, x, 12)
    for k in range(10, 1, -1):
        fraction = tail + k / 2 / fraction
    return g * np.where(far, -y / fraction, 2 * keep(x, ~far) * y - 2 / _ROOT_PI)


def _normal_density(x: Value) -> Value:
    return apply(_bell, x, rate=0.5) / (_ROOT_2 * _ROOT_PI)


def _density_over_ndtr(x: Value) -> Value:
    """On the left both underflow, and erfcx is their ratio."""
    with np.errstate(divide="ignore"):
        return _ROOT_2 / _ROOT_PI / sp.erfcx(x / -_ROOT_2)


def _density_over_ndtr_vjp(g: Value, y: Value, x: Value) -> Value:
    """−y (x + y). Far to the left that sum cancels, and a continued fraction gives what is left of it."""
    far = x.real < -17
    distance = fraction = np.where(x.real < -1e9, 1e9, np.where(far, -x, 17))  # by 10⁹ it has reached −1
    for k in range(10, 1, -1):
        fraction = distance + k / fraction
    near = keep(y, ~far)
    return -g * np.where(far, (distance + 1 / fraction) / fraction, near * (keep(x, near != 0) + near))


_log_ndtr_slope = Composite("log_ndtr_slope", Kind.ELEMENTWISE, _density_over_ndtr, (_density_over_ndtr_vjp,))


class _FlatTail(Selected):
    """Zero where a bell curve's tail is flat. That outweighs any infinite slope but that of the curve's own inverse."""

    def pull(self, node: Node) -> Shares:
        if node.op in (OPS[sp.ndtri], OPS[sp.erfinv], OPS[sp.erfcinv]):
            return pull(node, self.value)  # 0 × ∞ is NaN, where a mask would wrongly make it 0
        shares = super().pull(node)
        if node.op not in (ADD, SUBTRACT, MULTIPLY, DIVIDE, NEGATIVE):
            return shares
        return [(parent, _FlatTail(x.value, x.mask) if type(x) is Selected else x) for parent, x in shares]


def _levelling_off(ufunc: np.ufunc, slope: Function, flat_at: Function = np.isinf) -> None:
    """Declare a function whose tail is so flat that it outweighs the infinite slope of (∞ − μ) / σ."""

    def rule(g: Value, _y: Value, x: Value) -> Selected:
        varies = np.logical_not(flat_at(x))
        return _FlatTail(keep(g, varies) * slope(keep(x, varies)), varies)

    elementwise(ufunc, rule)


_levelling_off(sp.erf, lambda x: apply(_bell, x, rate=1.0) * (2 / _ROOT_PI))
_levelling_off(sp.erfc, lambda x: apply(_bell, x, rate=1.0) * (-2 / _ROOT_PI))
_levelling_off(sp.ndtr, _normal_density)
_levelling_off(sp.log_ndtr, lambda x: apply(_log_ndtr_slope, x), lambda x: x == np.inf)
elementwise(sp.erfcx, _erfcx_vjp)
elementwise(sp.erfinv, lambda g, y, _x: g * np.exp(y * y) * (_ROOT_PI / 2))
elementwise(sp.erfcinv, lambda g, y, _x: g * np.exp(y * y) * (-_ROOT_PI / 2))
elementwise(sp.ndtri, lambda g, y, _x: g / _normal_density(y))
elementwise(sp.expit, lambda g, y, x: g * y * sp.expit(-x))  # 1 - y would lose the right tail
elementwise(sp.log_expit, lambda g, _y, x: g * sp.expit(-x))
elementwise(sp.logit, lambda g, _y, x: g / (x * (1 - x)))


def _zero_over_zero_is_zero(x: Value, y: Value) -> Value:
    return x / (y + ((x == 0) & (y == 0)))


_ratio: Op = Op(
    "ratio",
    Kind.ELEMENTWISE,
    _zero_over_zero_is_zero,
    (lambda g, _out, _x, y: g / y, lambda g, out, _x, y: -g * apply(_ratio, out, y)),
)
elementwise(sp.xlogy, lambda g, _out, _x, y: g * np.log(y), lambda g, _out, x, y: g * apply(_ratio, x, y))
elementwise(
    sp.xlog1py, lambda g, _out, _x, y: g * np.log1p(y), lambda g, _out, x, y: g * apply(_ratio, x, 1 + y)
)
elementwise(sp.entr, lambda g, _y, x: -g * (1 + np.log(x)))
elementwise(
    sp.rel_entr,
    lambda g, _out, x, y: g * (1 + np.log(x) - np.log(y)),
    lambda g, _out, x, y: -g * apply(_ratio, x, y),
)
elementwise(sp.log1p, lambda g, _y, x: g / (1 + x))
elementwise(sp.expm1, lambda g, _y, x: g * np.exp(x))


def _boxcox_by_power(g: Value, y: Value, x: Value, power: Value) -> Value:
    """(xᵖ log x − y) / p. That cancels where u = p log x is small, and there it is log²x Σ (n + 1)uⁿ / (n + 2)!."""
    log_x = np.log(np.where((x == 0) & (power > 0), 1, x))
    u = power * log_x
    small = (np.abs(u) < 0.1) & (x != 0)
    series = np.polyval([(n + 1) / math.factorial(n + 2) for n in range(10, -1, -1)], keep(u, small))
    return g * np.where(small, log_x * log_x * series, (np.exp(u) * log_x - y) / np.where(small, 1, power))


elementwise(sp.boxcox, lambda g, _y, x, power: g * x ** (power - 1.0), _boxcox_by_power)


def _first_order_slope(y: Value, x: Value, zeroth: Value, general: Function, sign: int) -> Value:
    """f₀ - f₁/x. Near 0 the quotient comes from the recurrence, whose general function is much slower."""
    near = np.abs(x) < 0.1
    return zeroth - np.where(near, (zeroth + sign * general(2, keep(x, near))) / 2, y / np.where(near, 1, x))


def _unscaled(g: Value, y: Value, x: Value) -> Value:
    """The share of the factor exp(-|Re x|)."""
    return -np.sign(np.real(x)) * np.real(g * y)


def _ive_vjp(g: Value, y: Value, v: Value, x: Value) -> Value:
    return g * (sp.ive(v - 1.0, x) + sp.ive(v + 1.0, x)) / 2 + _unscaled(g, y, x)


def _bessel(ufunc: np.ufunc, below: float, above: float) -> None:
    """Declare a function whose slope is a weighted sum of its two neighbouring orders."""

    def rule(g: Value, _y: Value, v: Value, x: Value) -> Value:
        v = np.trunc(v) if ufunc is sp.yn and type(v) is not int else v
        return g * (below * ufunc(v - 1.0, x) + above * ufunc(v + 1.0, x))

    elementwise(ufunc, not_offered(f"{ufunc.__name__} by its order"), rule)


elementwise(sp.j0, lambda g, _y, x: -g * sp.j1(x))
elementwise(sp.y0, lambda g, _y, x: -g * sp.y1(x))
elementwise(sp.i0, lambda g, _y, x: g * sp.i1(x))
elementwise(sp.k0, lambda g, _y, x: -g * sp.k1(x))
elementwise(sp.j1, lambda g, y, x: g * _first_order_slope(y, x, sp.j0(x), sp.jv, 1))
elementwise(sp.y1, lambda g, y, x: g * (sp.y0(x) - y / x))
elementwise(sp.i1, lambda g, y, x: g * _first_order_slope(y, x, sp.i0(x), sp.iv, -1))
elementwise(sp.k1, lambda g, y, x: -g * (sp.k0(x) + y / x))
elementwise(sp.i0e, lambda g, y, x: g * sp.i1e(x) + _unscaled(g, y, x))
elementwise(sp.i1e, lambda g, y, x: g * _first_order_slope(y, x, sp.i0e(x), sp.ive, -1) + _unscaled(g, y, x))
elementwise(sp.ive, not_offered("ive by its order"), _ive_vjp)
_bessel(sp.jv, 0.5, -0.5)
_bessel(sp.yv, 0.5, -0.5)
_bessel(sp.yn, 0.5, -0.5)
_bessel(sp.iv, 0.5, 0.5)
_bessel(sp.kv, -0.5, -0.5)


def _on_threads(ufunc: np.ufunc, x: Value) -> Value:
    """Other threads would not see what `scipy.special.errstate` has asked for."""
    return (
        entrywise(ufunc, x)
        if all(action == "ignore" for kind, action in sp.geterr().items() if kind != "memory")
        else ufunc(x)
    )


for _ufunc in (sp.erf, sp.erfc, sp.ndtr, sp.log_ndtr, sp.gammaln, sp.psi, sp.expit):
    FOR_LARGE[OPS[_ufunc]] = functools.partial(_on_threads, _ufunc)
