"""Losses through `scipy.linalg`, root finders, ODEs and sparse matrices, each small and large.

JAX cannot differentiate `sqrtm` or `solve_sylvester`, and HIPS autograd has only those, `solve_banded` and `odeint`.
"""

from functools import partial

import numpy as np
from scipy import sparse

from ..engines.common import NotEntered
from . import Draw, Workload


def _entered(f):
    def if_offered(xp, *args):
        try:
            return f(xp, *args)
        except AttributeError as error:
            if error.obj is xp:
                raise NotEntered from error
            raise

    return if_offered


def _near_identity(draw, n):
    return draw(n, n, std=0.2 * n**-0.5) + np.eye(n)


def solve(draw, n):
    return lambda xp, a, b: (xp.scipy.linalg.solve(a, b) ** 2).sum(), [_near_identity(draw, n), draw(n)]


def cho_solve(draw, n):
    def f(xp, a, b):
        return b @ xp.scipy.linalg.cho_solve(xp.scipy.linalg.cho_factor(a + a.T), b)

    return f, [_near_identity(draw, n), draw(n)]


def expm(draw, n):
    return lambda xp, a: (xp.scipy.linalg.expm(a) ** 2).sum(), [_near_identity(draw, n)]


def sqrtm(draw, n):
    return lambda xp, a: xp.sin(xp.sqrtm(a)).sum(), [_near_identity(draw, n)]


def sylvester(draw, n):
    params = [_near_identity(draw, n), _near_identity(draw, n), draw(n, n)]
    return lambda xp, a, b, q: (xp.solve_sylvester(a, b, q) ** 2).sum(), params


def tridiagonal(draw, n):
    bands = draw(3, n, std=0.1) + [[0], [1], [0]]
    return lambda xp, bands, b: (xp.solve_tridiagonal(bands, b) ** 2).sum(), [bands, draw(n, 1)]


def root(draw, n):
    def f(xp, w, b):
        return (xp.root(lambda x: x - xp.tanh(w @ x + b), np.zeros(n)) ** 2).sum()

    return f, [draw(n, n, std=0.3 * n**-0.5), draw(n)]


def predator_prey(draw, n):
    """Four parameters, and n times."""

    def f(xp, rates):
        def slope(y, t, rates):
            return y * (rates[:2] * np.array([1, -1]) + rates[2:] * np.array([-1, 1]) * y[::-1])

        return (xp.odeint(slope, np.array([6.0, 2.0]), np.linspace(0, 5, n), rates) ** 2).sum()

    return f, [np.array([1.1, 0.4, 0.4, 0.1])]


def neural_ode(draw, n):
    def f(xp, w):
        return (xp.odeint(lambda y, t, w: xp.tanh(w @ y), np.ones(n), np.array([0.0, 1.0]), w) ** 2).sum()

    return f, [draw.weights(n, n)]


def _grid(side):
    """The Laplacian of a square grid."""
    line = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return sparse.csr_array(sparse.kronsum(line, line))


def sparse_product(draw, side):
    a = _grid(side)
    return lambda xp, data, x: ((xp.csr(data, a) @ x) ** 2).sum(), [a.data, draw(side * side)]


def spsolve(draw, side):
    a = _grid(side)
    return lambda xp, data, b: (xp.spsolve(xp.csr(data, a), b) ** 2).sum(), [a.data, draw(side * side)]


SIZES = {
    solve: (10, 1000),
    cho_solve: (10, 1000),
    expm: (4, 200),
    sqrtm: (4, 200),
    sylvester: (4, 200),
    tridiagonal: (100, 100_000),
    root: (4, 200),
    predator_prey: (10, 1000),
    neural_ode: (8, 100),
    sparse_product: (10, 500),
    spsolve: (10, 150),
}


def build(make, size, scale):
    f, params = make(Draw(), round(size * scale**0.5))
    return Workload(_entered(f), params, [])


WORKLOADS = {
    f"{make.__name__.replace('_', '-')}-{label}": partial(build, make, size)
    for make, sizes in SIZES.items()
    for label, size in zip(("small", "large"), sizes)
}
