"""Elementwise operations on vectors, with NumPy's treatment of NaN and inf.

The transcendental functions reduce their argument to a small interval and sum a Taylor series there,
to within about 2 units in the last place. They give the same bits at every vector width, and nothing
else is fused into multiply-adds, so a value that two kernels recompute is equal in both.
"""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from .assembly import Val

_DOUBLE, _INT32 = np.dtype(np.float64), np.dtype(np.int32)
LN2 = Fraction("0.693147180559945309417232121458176568075500134360255254120680")
_HALF_PI = Fraction("1.570796326794896619231321691639751442098584699687552910487472")


def in_parts(constant: Fraction, bits: int, count: int) -> list[float]:
    """`constant` as a sum of floats, all but the last so short that whole multiples of them are exact."""
    parts = []
    for number in range(1, count):
        parts.append(Fraction(round(constant * 2 ** (bits * number)), 2 ** (bits * number)))
        constant -= parts[-1]
    return [float(part) for part in (*parts, constant)]


def series(x: Val, coefficients: list[float]) -> Val:
    """Σ cₖxᵏ, as its even and odd terms, which the processor can work on side by side."""
    square = x * x
    halves = []
    for half in (coefficients[0::2], coefficients[1::2]):
        total = x.code.literal(half[-1], x.dtype)
        for coefficient in half[-2::-1]:
            total = total.fma(square, coefficient)
        halves.append(total)
    return halves[1].fma(x, halves[0])


def as_bits(x: Val) -> Val:
    return x.cast("bitcast", np.dtype(f"i{x.dtype.itemsize}"))


def reduced(x: Val, period: Fraction, parts: list[float]) -> tuple[Val, Val]:
    """The nearest integer k to x / period, and x − k · period."""
    shifter = x.code.literal(1.5 * 2.0 ** np.finfo(x.dtype).nmant, x.dtype)  # adding it rounds to an integer
    shifted = x.fma(float(1 / period), shifter)
    k = shifted - shifter
    for part in parts:
        x = k.fma(-part, x)
    return as_bits(shifted) - as_bits(shifter), x


def _clamp(x: Val, low: float, high: float) -> Val:
    x = x.unless(x.test("lt", low), low)
    return x.unless(x.test("gt", high), high)


def _exp_parts(x: Val) -> tuple[Val, Val]:
    """k and q such that eˣ = 2ᵏ(1 + q)."""
    is_double = x.dtype == _DOUBLE
    k, r = reduced(x, LN2, in_parts(LN2, 32 if is_double else 12, 2))
    return k, (r * r).fma(series(r, [1 / math.factorial(n) for n in range(2, 14 if is_double else 8)]), r)


def power_of_two(biased: Val, like: Val) -> Val:
    return biased.binary("shl", np.finfo(like.dtype).nmant).cast("bitcast", like.dtype)


def exp(x: Val) -> Val:
    k, q = _exp_parts(_clamp(x, *((-746, 710) if x.dtype == _DOUBLE else (-104, 89))))
    # 2ᵏ in two factors, as it may not be a normal number
    twice_biased = k + 2 * (np.finfo(x.dtype).maxexp - 1)
    first = twice_biased.binary("lshr", 1)
    scale = power_of_two(first, x)
    return q.fma(scale, scale) * power_of_two(twice_biased - first, x)


def _expm1_up_to_40(x: Val) -> Val:
    k, q = _exp_parts(x)
    scale = power_of_two(k + (np.finfo(x.dtype).maxexp - 1), x)
    return q.fma(scale, scale - 1)


def expm1(x: Val) -> Val:
    return exp(x).where(x.test("gt", 40), _expm1_up_to_40(_clamp(x, -40, 40))).unless(x.test("eq", 0), x)


def tanh(x: Val) -> Val:
    size = x.call("llvm.fabs")
    size = size.unless(size.test("gt", 20), 20)
    t = _expm1_up_to_40(size + size)
    return (t / (t + 2)).call("llvm.copysign", x)


def log(x: Val) -> Val:
    """With x = 2ᵏ(1 + f) and s = f / (2 + f), log(1 + f) = 2 artanh s."""
    info = np.finfo(x.dtype)
    is_subnormal = x.test("lt", float(info.tiny))
    bits = as_bits((x * 2.0**64).where(is_subnormal, x))
    k = (bits - as_bits(x.code.literal(math.sqrt(0.5), x.dtype))).binary("ashr", info.nmant)
    f = (bits - k.binary("shl", info.nmant)).cast("bitcast", x.dtype) - 1
    k = k.to(_INT32).to(x.dtype)
    k = (k - 64).where(is_subnormal, k)
    s = f / (f + 2)
    rest = (s * s).fma(series(s * s, [2 / n for n in range(3, 23 if x.dtype == _DOUBLE else 11, 2)]), -f)
    high, low = in_parts(LN2, 32 if x.dtype == _DOUBLE else 12, 2)
    y = k.fma(high, k.fma(low, s.fma(rest, f))).where(x.test("lt", math.inf), x)
    return y.unless(x.test("eq", 0), -math.inf).unless(x.test("lt", 0), math.nan)


def log1p(x: Val) -> Val:
    u = x + 1
    rounded_off = (x - (u - 1)) / u
    return (log(u) + rounded_off.where(rounded_off.test("eq", rounded_off), 0)).unless(x.test("eq", 0), x)


def _sine(x: Val, quarter_turns: int) -> Val:
    wide = x.to(_DOUBLE)
    k, r = reduced(wide, _HALF_PI, in_parts(_HALF_PI, 32, 3))
    k, z, terms = k + quarter_turns, r * r, 9 if x.dtype == _DOUBLE else 6
    sine = (r * z).fma(series(z, [(-1) ** n / math.factorial(2 * n + 1) for n in range(1, terms)]), r)
    cosine = z.fma(series(z, [(-1) ** n / math.factorial(2 * n) for n in range(1, terms)]), 1)
    y = cosine.where((k & 1).test("ne", 0), sine)
    y = as_bits(y).binary("xor", (k & 2).binary("shl", 62)).cast("bitcast", _DOUBLE)
    if not quarter_turns:
        y = y.unless(wide.test("eq", 0), wide)
    is_huge = wide.call("llvm.fabs").test("gt", 1e5)  # these need the C library's exact reduction
    function = f"llvm.{'cos' if quarter_turns else 'sin'}.{f'v{y.width}' * (y.width > 1)}f64"
    x.code.declarations.add(f"declare {y.type} @{function}({y.type})")
    return y.rarely(is_huge.any(), f"call {y.type} @{function}({wide})").where(is_huge, y).to(x.dtype)


def libm(name: str, *args: Val) -> Val:
    wide = args[0].to(_DOUBLE).alike(*(arg.to(_DOUBLE) for arg in args[1:]))
    results = [wide[0].lane(i).call(name, *(arg.lane(i) for arg in wide[1:])) for i in range(wide[0].width)]
    return args[0].code.lanes(results).to(args[0].dtype)


def _extreme(relation: str) -> Callable[[Val, Val], Val]:
    def extreme(a: Val, b: Val) -> Val:
        chosen = a.where(a.test(relation, b), b)  # b if either is NaN
        return a.where(a.test("ne", a), chosen) if a.dtype.kind == "f" else chosen

    return extreme


def _sign(x: Val) -> Val:
    zero = x.code.literal(0, x.dtype).where(x.test("eq", 0), x)
    return zero.unless(x.test("gt", 0), 1).unless(x.test("lt", 0), -1)


def _floor_divide(a: Val, b: Val) -> Val:
    """Of signed integers. The processor would trap on a divisor of 0, and on the least integer over −1."""
    is_zero, negates = b.test("eq", 0), b.test("eq", -1)
    divisor = b.unless(is_zero | negates, 1)
    quotient, rest = a.binary("sdiv", divisor), a.binary("srem", divisor)
    was_rounded_up = rest.test("ne", 0) & rest.binary("xor", divisor).test("lt", 0)
    return (quotient - was_rounded_up.to(a.dtype)).unless(negates, -a).unless(is_zero, 0)


OPERATIONS: dict[str, Callable[..., Val]] = {
    "add": Val.__add__,
    "running": Val.__add__,
    "subtract": Val.__sub__,
    "multiply": Val.__mul__,
    "divide": Val.__truediv__,
    "floor_divide": _floor_divide,
    "negative": Val.__neg__,
    "and": Val.__and__,
    "or": Val.__or__,
    "xor": lambda a, b: a.binary("xor", b),
    "select": lambda condition, a, b: a.where(condition, b),
    "maximum": _extreme("gt"),
    "minimum": _extreme("lt"),
    "absolute": lambda x: x.call("llvm.fabs") if x.dtype.kind == "f" else x.unless(x.test("lt", 0), -x),
    "sign": _sign,
    "sin": lambda x: _sine(x, 0),
    "cos": lambda x: _sine(x, 1),
    **{function.__name__: function for function in (exp, expm1, tanh, log, log1p)},
    **{
        name: lambda x, name=name: x.call(f"llvm.{name}")
        for name in ("sqrt", "floor", "ceil", "trunc", "rint")
    },
    **{
        name: lambda a, b, relation=relation: a.test(relation, b)
        for name, relation in zip(
            ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal"),
            ("lt", "le", "gt", "ge", "eq", "ne"),
        )
    },
}
