"""Small problems, solved tightly enough for finite differences, by our solver and by SciPy's of the same name."""

import functools

import numpy as np
import scipy.integrate
import scipy.optimize

from autograd_mini.scipy import integrate, optimize
from table.harness import call, record


def beside_scipy(ours, draw):
    def decorate(run):
        theirs = getattr(scipy.optimize, ours.__name__, None) or getattr(scipy.integrate, ours.__name__)
        record(ours, draw, run=run, oracle=functools.partial(run, theirs))

    return decorate


def positive(*shapes):
    return lambda d: call(*(d.array(shape, 1, 1.5) for shape in shapes))


@beside_scipy(optimize.root, positive((2,), ()))
def _(root, a, b):
    return root(lambda x, b: [x[0] ** 3 + x[0] - a[0] * b, x[1] * x[0] - a[1]], [1, 1], (b,), tol=1e-12).x


@beside_scipy(optimize.brentq, positive((), ()))
def _(brentq, a, b):
    return np.ravel(brentq(lambda x, b: x * np.exp(a * x) - b, 0, 2, (b,), xtol=1e-15))


@beside_scipy(optimize.newton, positive((2,), ()))
def _(newton, a, b):
    return newton(lambda x: x**3 + b * x - a, np.ones(2), lambda x: 3 * x**2 + b, tol=1e-13)


@beside_scipy(optimize.fixed_point, positive((2,), ()))
def _(fixed_point, a, b):
    return fixed_point(lambda x, a: np.cos(x[::-1] * b) / 8 + a, [1, 1], (a,), 1e-15, method="iteration")


@beside_scipy(integrate.quad, positive((), (), ()))
def _(quad, a, b, k):
    return np.ravel(quad(lambda x: np.exp(-k * x * x), -a, b)[0])


@beside_scipy(integrate.solve_ivp, positive((1,), ()))
def _(solve_ivp, y0, k):
    return solve_ivp(
        lambda t, y: t - k * y * y, (0, 0.02), y0, "DOP853", [0.02], first_step=0.02, rtol=1e-9, atol=1e-9
    ).y


@beside_scipy(integrate.odeint, positive((1,), ()))
def _(odeint, y0, k):
    return odeint(lambda y, t, k: (t + 0 * y) * k * k, y0, [0, 0.5, 1], (k,), rtol=1e-12, atol=1e-12)
