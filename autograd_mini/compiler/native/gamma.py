"""log Γ and its derivative ψ on vectors. Only a program that uses SciPy's has this imported."""

import math

import numpy as np
from scipy import special

from .assembly import Val
from .maths import OPERATIONS, log, series

_FAR = 8
"""From here on, Stirling's series is accurate. Below, Γ(x + 1) = x Γ(x) leads to within ½ of 2."""
_BERNOULLI = [-2 * math.factorial(2 * k) * special.zeta(2 * k) / (-4 * math.pi**2) ** k for k in range(1, 11)]
"""B₂, B₄ and so on. Those of `special.bernoulli` lack the last few digits."""
_TAYLOR = [1 - np.euler_gamma, *((-1) ** k * special.zetac(k) / k for k in range(2, 31))]
"""log Γ(2 + z) / z, in powers of z."""


def _near_two(x: Val) -> tuple[Val, list[Val]]:
    """z with |z| ≤ ½; and, with 1 for each that is not needed, the factors by which Γ(x) exceeds Γ(2 + z)."""
    whole = x.call("llvm.rint")
    return x - whole, [(x - k).unless(whole.test("le", k + 1), 1) for k in range(1, _FAR - 1)]


def _reflected(x: Val) -> tuple[Val, Val, Val]:
    """Whether x is negative, 1 − x if so and otherwise x, and π times its distance from the nearest integer."""
    is_left = x.test("lt", 0)
    return is_left, (-x + 1).where(is_left, x), (x - x.call("llvm.rint")) * math.pi


def gammaln(given: Val) -> Val:
    is_left, x, angle = _reflected(given.to(np.dtype(float)))
    z, factors = _near_two(x)
    is_far, is_small, inverse = x.test("gt", _FAR), x.test("lt", 1.5), x.alike(1)[1] / x
    # One logarithm serves all cases: of x itself, of the factors, or of what Γ(x) falls short of Γ(2 + z) by.
    shortfall = (x * (x + 1)).where(x.test("le", 0.5), x)
    logarithm = log(x.where(is_far, shortfall.where(is_small, math.prod(factors[1:], start=factors[0]))))
    near = z.fma(series(z, _TAYLOR), (-logarithm).where(is_small, logarithm))
    tail = series(inverse * inverse, [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)])
    far = (x - 0.5).fma(logarithm - 1, inverse.fma(tail, 0.5 * math.log(2 * math.pi) - 0.5))
    y = far.where(is_far, near)
    y = (-(log(OPERATIONS["sin"](angle).call("llvm.fabs") / math.pi) + y)).where(is_left, y)
    y = y.unless(is_left & angle.test("eq", 0), math.inf)
    return y.to(given.dtype).where(given.call("llvm.fabs").test("lt", math.inf), given)


def psi(given: Val) -> Val:
    is_left, x, angle = _reflected(given.to(np.dtype(float)))
    z, factors = _near_two(x)
    one = x.alike(1)[1]
    product, slope, inverse = one, x.alike(0)[1], one / x
    for factor in factors:  # the slope of the product over the product is the sum of the reciprocals
        product, slope = product * factor, slope.fma(factor, product.where(factor.test("gt", 1), 0))
    shortfall = (inverse + one / (x + 1)).where(x.test("le", 0.5), inverse)
    steps = (-shortfall).where(x.test("lt", 1.5), slope / product)
    near = series(z, [k * c for k, c in enumerate(_TAYLOR, 1)]) + steps
    tail = series(inverse * inverse, [b / (2 * k) for k, b in enumerate(_BERNOULLI, 1)])
    y = (log(x) - inverse * inverse.fma(tail, 0.5)).where(x.test("gt", _FAR), near)
    cotangent = (OPERATIONS["cos"](angle) / OPERATIONS["sin"](angle)).unless(angle.test("eq", 0), math.nan)
    return cotangent.fma(-math.pi, y).where(is_left, y).to(given.dtype)


OPERATIONS.update(gammaln=gammaln, psi=psi)
