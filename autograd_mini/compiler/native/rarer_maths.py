"""Powers, and the rarer trigonometric functions, on vectors. See `maths`."""

import math
from fractions import Fraction

import numpy as np

from .assembly import Val
from .maths import LN2, OPERATIONS, as_bits, exp, expm1, in_parts, power_of_two, reduced, series

_DOUBLE, _INT32 = np.dtype(np.float64), np.dtype(np.int32)


def _exactly(a: Val, b: Val, c: Val) -> Val:
    """a b + c with one rounding, on any processor."""
    return a.call("llvm.fma", b, c)


def _long_sum(large: Val, small: Val) -> tuple[Val, Val]:
    """The rounded sum, and what was rounded off."""
    total = large + small
    return total, small - (total - large)


def _long_log(x: Val) -> tuple[Val, Val]:
    """The logarithm of a positive normal number, as a sum of two: a power multiplies its error."""
    k = (as_bits(x) - as_bits(x.code.literal(math.sqrt(0.5), _DOUBLE))).binary("ashr", 52)
    f = (as_bits(x) - k.binary("shl", 52)).cast("bitcast", _DOUBLE) - 1
    k, (below, below_rest) = k.to(_INT32).to(_DOUBLE), _long_sum(*f.alike(2)[::-1])
    inverse = f.alike(1)[1] / below
    s = f * inverse  # log(1 + f) = 2 artanh s
    s_rest = (-s).fma(below_rest, _exactly(-s, below, f)) * inverse
    square, (ln2, ln2_rest) = s * s, in_parts(LN2, 32, 2)
    tail = (s * square).fma(
        series(square, [2 / n for n in range(3, 27, 2)]), (s_rest + s_rest) * (square + 1)
    )
    head, rest = _long_sum(k * ln2, s + s)
    return _long_sum(head, k.fma(ln2_rest, rest) + tail)


def power(base: Val, exponent: Val) -> Val:
    """Within an ulp or so, and exact where the result is a float of moderate size, such as 10³."""
    x, p = base.to(_DOUBLE).alike(exponent.to(_DOUBLE))
    size = x.call("llvm.fabs")
    head, rest = _long_log(size)
    y = p * head
    y_rest = p.fma(rest, _exactly(p, head, -y))
    ln2, ln2_rest = in_parts(LN2, 32, 2)
    k, r = reduced(y, LN2, [ln2])
    r, r_rest = _long_sum(r, k.to(_INT32).to(_DOUBLE).fma(-ln2_rest, y_rest))
    one, one_rest = _long_sum(*r.alike(1)[::-1])
    tail = (r * r).fma(series(r, [1 / math.factorial(n) for n in range(2, 15)]), r_rest.fma(one, one_rest))
    result = (one + tail) * power_of_two(k + 1023, x)
    # A negative base needs a whole exponent, and an odd one keeps the sign.
    half, is_negative = p * 0.5, x.test("lt", 0)
    result = (-result).where(is_negative & half.call("llvm.rint").test("ne", half), result)
    result = result.unless(is_negative & p.call("llvm.rint").test("ne", p), math.nan)
    is_usual = size.test("ge", float(np.finfo(float).tiny)) & size.test("lt", math.inf)
    is_usual = is_usual & y.call("llvm.fabs").test("lt", 700)
    is_plain_zero = as_bits(x).test("eq", 0) & p.test("gt", 0)
    is_rare = (is_usual | is_plain_zero).binary("xor", 1)
    function = f"llvm.pow.{f'v{x.width}' * (x.width > 1)}f64"
    x.code.declarations.add(f"declare {x.type} @{function}({x.type}, {x.type})")
    result = result.unless(is_plain_zero, 0)
    careful = result.rarely(is_rare.any(), f"call {x.type} @{function}({x}, {p})")
    return careful.where(is_rare, result).to(base.dtype)


def _angle(rise: Val, run: Val) -> Val:
    """arctan(rise / run), for two sizes. It is measured from the nearest of 0, π/4 and π/2, so at most π/8."""
    slope = math.tan(math.pi / 8)
    is_steep, is_flat = (rise * slope).test("gt", run), rise.test("le", run * slope)
    above = rise.where(is_flat, (-run).where(is_steep, rise - run))
    t = above / run.where(is_flat, rise.where(is_steep, rise + run))
    terms = 21 if t.dtype == _DOUBLE else 9
    near = (t * t * t).fma(series(t * t, [(-1) ** n / (2 * n + 1) for n in range(1, terms)]), t)
    eighths = t.alike(0)[1].where(is_flat, t.alike(2)[1].where(is_steep, 1))
    quarter_pi = in_parts(Fraction("0.785398163397448309615660845819875721"), 20, 2)
    return eighths.fma(quarter_pi[0], eighths.fma(quarter_pi[1], near))


def arctan(x: Val) -> Val:
    return _angle(*x.call("llvm.fabs").alike(1)).call("llvm.copysign", x)


def arctan2(y: Val, x: Val) -> Val:
    rise, run = y.call("llvm.fabs").alike(x.call("llvm.fabs"))
    ratio = (rise / run).unless(rise.test("eq", run), 1).unless(rise.test("eq", 0) & run.test("eq", 0), 0)
    angle = _angle(*ratio.alike(1))
    return (-angle + math.pi).where(as_bits(x).test("lt", 0), angle).call("llvm.copysign", y)


def _half_exp(size: Val) -> Val:
    """eˣ / 2, also where eˣ overflows."""
    root = exp(size * 0.5)
    return root * 0.5 * root


def sinh(given: Val) -> Val:
    x = given.to(_DOUBLE)
    size = x.call("llvm.fabs")
    t = expm1(size)
    return (
        _half_exp(size)
        .where(size.test("gt", 700), (t + t / (t + 1)) * 0.5)
        .call("llvm.copysign", x)
        .to(given.dtype)
    )


def cosh(given: Val) -> Val:
    size = given.to(_DOUBLE).call("llvm.fabs")
    half = exp(size) * 0.5
    return _half_exp(size).where(size.test("gt", 700), half + size.alike(0.25)[1] / half).to(given.dtype)


def tan(x: Val) -> Val:
    wide = x.to(_DOUBLE)
    return (OPERATIONS["sin"](wide) / OPERATIONS["cos"](wide)).to(x.dtype)


OPERATIONS.update({function.__name__: function for function in (power, arctan, arctan2, sinh, cosh, tan)})
