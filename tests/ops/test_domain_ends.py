"""Where a slope or a curvature has a finite limit at the end of a ufunc's domain, it is that limit."""

import numpy as np
import pytest
from numpy import inf

import autograd_mini as ag

# Each function and point, with the slope and the curvature there.
LIMITS = {
    **{f.__name__: (f, inf, 0, 0) for f in (np.arctan, np.arcsinh, np.arccosh, np.tanh, np.cbrt, np.sqrt)},
    **{f.__name__: (f, inf, 0, 0) for f in (np.log, np.log2, np.log10, np.log1p, np.reciprocal)},
    **{f"{f.__name__}, left": (f, -inf, 0, 0) for f in (np.exp, np.exp2, np.expm1, np.arctan, np.arcsinh)},
    "abs": (np.abs, -inf, -1, 0),
    "hypot": (lambda x: np.hypot(x, 2.0), -inf, -1, 0),
    "hypot by the other": (lambda x: np.hypot(inf, x), 2.0, 0, 0),
    "arctan2": (lambda x: np.arctan2(x, 2.0), inf, 0, 0),
    "arctan2 by the second": (lambda x: np.arctan2(2.0, x), inf, 0, 0),
    "arctan2 by the other": (lambda x: np.arctan2(x, inf), 2.0, 0, 0),
    "logaddexp": (lambda x: np.logaddexp(x, 2.0), inf, 1, 0),
    "logaddexp, left": (lambda x: np.logaddexp(x, 2.0), -inf, 0, 0),
    "divide": (lambda x: 2 / x, inf, 0, 0),
    "negative power": (lambda x: x**-1.5, inf, 0, 0),
    "power at 0": (lambda x: x**2.5, 0.0, 0, 0),
    "first power at 0": (lambda x: x ** np.array(1.0), 0.0, 1, 0),
    "exponent": (lambda p: 2.0**p, -inf, 0, 0),
    "exponent of 0": (lambda p: 0.0**p, 2.0, 0, 0),
    "exponent of infinity": (lambda p: inf**p, -2.0, 0, 0),
    "sinc": (np.sinc, 0.0, 0, -(np.pi**2) / 3),
}


@pytest.mark.parametrize(("f", "x", "slope", "curvature"), LIMITS.values(), ids=LIMITS)
def test_a_finite_limit(f, x, slope, curvature):
    def derivatives(x):
        return ag.grad(f)(x), ag.jvp(f, (x,), (1.0,))[1], ag.hessian(f)(x)

    for run in derivatives, ag.jit(derivatives):
        assert run(np.float64(x)) == pytest.approx((slope, slope, curvature))
