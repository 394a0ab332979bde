"""The rest of NumPy's elementwise functions. In a rule, `g` is the cotangent and `y` is the output."""

import math
from typing import Any

import numpy as np

from ..array.functions import implements
from ..array.modes import no_grad
from ..array.tensor import Tensor
from ..core.op import OPS, Function, Kind, Op, Value
from ..core.tensor import apply, operand
from .activations import sigmoid
from .axes import scalar_if_0d, unshared
from .basic import elementwise
from .declare import Composite, array
from .elementwise import cast, keep, share_of_tie
from .kinks import ABSOLUTE, kinked, magnitude, outer_node
from .reductions import no_positional_out
from .selection import Selected
from .ties import extreme_of_two

LN2, LN10, DEGREE = math.log(2), math.log(10), math.pi / 180


def _flat_at_infinity(share: Value, x: Value) -> Value:
    """A `share` that tends to 0 as `x` grows. Its own slope does too, where the chain rule would give 0 × inf."""
    return keep(share, ~np.isinf(x)) if outer_node(x) else share


elementwise(np.reciprocal, lambda g, y, _x: -(g * y) * y)
elementwise(np.cbrt, lambda g, y, _x: _flat_at_infinity(g / (3 * y * y), y))
elementwise(np.exp2, lambda g, y, _x: g * y * LN2)
elementwise(np.expm1, lambda g, _y, x: g * np.exp(x))  # y + 1 would round the left tail to 0
elementwise(np.log2, lambda g, _y, x: g / x / LN2)
elementwise(np.log10, lambda g, _y, x: g / x / LN10)
elementwise(np.tan, lambda g, y, _x: g * (1 + y * y))
elementwise(np.sinh, lambda g, _y, x: g * np.cosh(x))
elementwise(np.cosh, lambda g, _y, x: g * np.sinh(x))
# (1 - x)(1 + x) keeps its digits near ±1, and cosh(y) does not overflow where 1 + x² does.
elementwise(np.arcsin, lambda g, _y, x: g / np.sqrt((1 - x) * (1 + x)))
elementwise(np.arccos, lambda g, _y, x: -g / np.sqrt((1 - x) * (1 + x)))
elementwise(np.arctan, lambda g, _y, x: _flat_at_infinity(g / (1 + x * x), x))
elementwise(np.arcsinh, lambda g, y, _x: _flat_at_infinity(g / np.cosh(y), y))
elementwise(np.arccosh, lambda g, _y, x: _flat_at_infinity(g / (np.sqrt(x - 1) * np.sqrt(x + 1)), x))
elementwise(np.arctanh, lambda g, _y, x: g / ((1 - x) * (1 + x)))
elementwise(np.fabs, *ABSOLUTE.rules)  # with these rules, it is a magnitude too
magnitude(
    elementwise(np.copysign, lambda g, y, a, _b: kinked(g * (np.sign(a) * np.sign(y)), a, y), None),
    lambda g, _y, a, _b: g * a,
)
elementwise(np.fmod, *OPS[np.remainder].rules)
elementwise(np.ldexp, lambda g, _y, _a, n: np.ldexp(g, n), None)
elementwise(np.heaviside, None, lambda g, _y, x, _at_zero: keep(g, x == 0))

for _to_radians in (np.deg2rad, np.radians):
    elementwise(_to_radians, lambda g, _y, _x: g * DEGREE)
for _to_degrees in (np.rad2deg, np.degrees):
    elementwise(_to_degrees, lambda g, _y, _x: g / DEGREE)
for _integral in (np.left_shift, np.right_shift, np.gcd, np.lcm):
    elementwise(_integral)


def over_length(x: Value, length: Value) -> Value:
    """x / length, but 0 where the length is 0: a norm has slope 0 at its kink."""
    return x / np.where(length == 0, np.inf, length)


def _over_squares(x: Value, a: Value, b: Value) -> Value:
    length = np.hypot(a, b)  # a² + b² overflows long before the quotient underflows
    return keep(cast(x, length.dtype), length != np.inf) / length / length


def _hypot_share(g: Value, y: Value, x: Value, other: Value) -> Value:
    is_whole = np.isinf(x) & np.isfinite(other)  # then x / y is inf / inf, but tends to ±1
    if isinstance(is_whole, Tensor) or is_whole.any():
        return kinked(g * np.where(is_whole, np.sign(x), over_length(keep(x, ~is_whole), y)), x, y)
    return kinked(g * over_length(x, y), x, y)


magnitude(
    elementwise(np.hypot, _hypot_share, lambda g, y, a, b: _hypot_share(g, y, b, a)),
    lambda g, _y, a, _b: g * a,
    lambda g, _y, _a, b: g * b,
)
elementwise(
    np.arctan2,
    lambda g, _y, a, b: g * _over_squares(b, a, b),
    lambda g, _y, a, b: -(g * _over_squares(a, a, b)),
)


def log_ratio(a: Value, b: Value, total: Value) -> Value:
    """log(eᵃ / eᵇ) for terms of a sum whose logarithm is `total`. If all terms are -inf it is -inf, not NaN."""
    return a - keep(cast(b, total.dtype), total != -np.inf)


elementwise(
    np.logaddexp,
    lambda g, y, a, b: g * sigmoid(log_ratio(a, b, y)),
    lambda g, y, a, b: g * sigmoid(log_ratio(b, a, y)),
)
elementwise(
    np.logaddexp2,
    lambda g, y, a, b: g * sigmoid(log_ratio(a, b, y) * LN2),
    lambda g, y, a, b: g * sigmoid(log_ratio(b, a, y) * LN2),
)


def _unless(g: Value, loses: Value, ties: Value) -> Selected:
    """A share of `g` for an argument that is not selected where it loses, and so may be NaN there."""
    return Selected(share_of_tie(g, loses, ties), np.logical_not(loses))


def _ignoring_nan(ufunc: np.ufunc, loses: Function) -> None:
    def rule(g: Value, _y: Value, a: Value, b: Value) -> Selected:
        return _unless(g, loses(a, b) | np.isnan(a), a == b)

    extreme_of_two(elementwise(ufunc, rule, lambda g, _y, a, b: rule(g, _y, b, a)))


_ignoring_nan(np.fmax, np.less)
_ignoring_nan(np.fmin, np.greater)


def _bound(ufunc: np.ufunc, loses: Function) -> Op:
    rules = (
        lambda g, _y, a, b: _unless(g, loses(a, b), a == b),
        lambda g, _y, a, b: _unless(g, loses(b, a), a == b),
    )
    return Op(ufunc.__name__, Kind.ELEMENTWISE, ufunc, rules)


def _clip_by_low(g: Value, _y: Value, x: Value, low: Value, high: Value) -> Selected:
    on_x, on_high = np.equal(low, x), np.equal(low, high)
    return _unless(g, (low < x) | (low > high) | (on_x & on_high), on_x | on_high)


AT_LEAST, AT_MOST = _bound(np.maximum, np.less), _bound(np.minimum, np.greater)
CLIP = Composite(
    "clip",
    Kind.ELEMENTWISE,
    lambda x, low, high: np.minimum(np.maximum(x, low), high),
    (
        lambda g, _y, x, low, high: _unless(g, (x < low) | (x > high), (x == low) | (x == high)),
        _clip_by_low,
        lambda g, _y, x, low, high: _unless(g, (high > x) & (high > low), high == np.maximum(x, low)),
    ),
)


@implements(np.clip)
def clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: None = None,
    *,
    min: Any = None,
    max: Any = None,
    dtype: Any = None,
) -> Value:
    no_positional_out(out)
    if (a_min is not None or a_max is not None) and (min is not None or max is not None):
        raise ValueError("clip takes a_min and a_max, or min and max, but not both.")
    a, low, high = array(a), a_min if min is None else min, a_max if max is None else max
    if dtype is not None:
        if not np.can_cast(a.dtype, dtype, "same_kind"):
            raise TypeError(f"clip cannot cast {a.dtype} to {np.dtype(dtype)}.")
        a, low, high = (x if x is None else cast(array(x), dtype) for x in (a, low, high))
    if a.dtype.kind in "iu":  # a bound that the dtype cannot hold is no bound
        low = None if type(low) is int and low <= np.iinfo(a.dtype).min else low
        high = None if type(high) is int and high >= np.iinfo(a.dtype).max else high
    if low is None:
        return +a if high is None else apply(AT_MOST, a, high)
    return apply(AT_LEAST, a, low) if high is None else apply(CLIP, a, low, high)


@implements(np.float_power)
def float_power(x: Any, p: Any) -> Value:
    x, p = array(x), operand(p)
    return cast(x, np.result_type(x, p, np.float64)) ** p


@implements(np.divmod)
def divmod_(a: Any, b: Any) -> tuple[Value, Value]:
    return np.floor_divide(a, b), np.remainder(a, b)


@implements(np.modf)
def modf(x: Value) -> tuple[Value, Value]:
    x = cast(x, np.result_type(x, np.float16))
    return np.fmod(keep(x, ~np.isinf(x)), 1), np.trunc(x)


def _sinc_derivative(x: Value, order: int) -> Value:
    if not order:
        return np.sinc(x)
    z = np.pi * np.asarray(x)
    near = np.abs(z) < 1  # the closed form cancels there, so the series takes over
    far = np.where(near, 1, z)
    sin, cos = np.sin(far), np.cos(far)
    slope = sin / far
    for n in range(1, order + 1):
        slope = ((sin, cos)[n % 2] * (-1) ** (n // 2) - n * slope) / far
    slope, z, series = np.asarray(slope), z[near], 0
    for n in range(20, -1, -1):
        series = series * z / (n + 1) + (1, 0, -1, 0)[(n + order) % 4] / (n + order + 1)
    slope[near] = series
    return slope * np.pi**order


_sinc: Op = Op(
    "sinc",
    Kind.ELEMENTWISE,
    _sinc_derivative,
    (lambda g, _y, x, order: g * apply(_sinc, x, order=order + 1),),
)


@implements(np.sinc)
def sinc(x: Value) -> Value:
    return apply(_sinc, x, order=0)


@implements(np.angle)
def angle(z: Value, deg: bool = False) -> Value:
    if z.dtype.kind == "c":
        radians = np.arctan2(z.imag, z.real)
    else:
        with no_grad():  # 0 or π
            radians = np.arctan2(0, z)
    return radians / DEGREE if deg else radians


@implements(np.nan_to_num, view=True)
def nan_to_num(x: Value, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Value:
    def finite(x: Value) -> Value:
        top = np.finfo(x.dtype).max
        fills = nan, top if posinf is None else posinf, -top if neginf is None else neginf
        for_nan, above, below = (cast(array(fill), x.dtype) for fill in fills)
        return np.where(np.isfinite(x), x, np.where(np.isnan(x), for_nan, np.where(x > 0, above, below)))

    kind = x.dtype.kind
    result = finite(x.real) + 1j * finite(x.imag) if kind == "c" else finite(x) if kind == "f" else x
    if not copy:
        x[...] = result
    return unshared(scalar_if_0d(result)) if copy else scalar_if_0d(x)
