"""Each function of ours runs beside SciPy's function of the same name."""

import functools

import numpy as np
import scipy.linalg
import scipy.sparse.linalg

from autograd_mini.scipy import linalg, sparse
from table.harness import call, fixed, record


def beside_scipy(name, draw, run=lambda f, *args, **kwargs: f(*args, **kwargs)):
    oracle = functools.partial(run, getattr(scipy.linalg, name))
    record(getattr(linalg, name), draw, run=run, oracle=oracle, label="scipy")


def matrix(d, size=None, batch=(), complex=True):
    """Well conditioned, with eigenvalues to the right of 0, and positive definite from either triangle."""
    size = size or d.one(3, 2)
    return d.array((*batch, size, size), -0.5, 0.5, complex=complex) + np.diag(3 + 2 * np.arange(size))


def batch(d):
    return d.one((), (), (2,))


def sides(d, a):
    size = a.shape[-1]
    return d.array(d.one((size,), (size, 2), (2, size, 1)), complex=True)


def system(**options):
    return lambda d: call(
        a := matrix(d, batch=batch(d)), sides(d, a), **d.some(**{k: d.one(*v) for k, v in options.items()})
    )


def real_diagonal(f, a, *args, **kwargs):
    return f(a - (a - a.real) * np.eye(a.shape[-1], dtype=np.float32), *args, **kwargs)


@functools.partial(beside_scipy, "solve", run=real_diagonal)
def _(d):
    a = matrix(d, batch=batch(d))
    structure = d.one(None, "gen", "sym", "her", "pos", "lower triangular", "upper triangular")
    options = (
        {"transposed": d.bool()} if a.dtype == float and structure in (None, "gen") else {"lower": d.bool()}
    )
    return call(a, d.array((a.shape[-1], *d.one((), (2,)))), assume_a=structure, **options)


beside_scipy("solve_triangular", system(trans=("T", 0, 2), lower=(True,), unit_diagonal=(True,)))
beside_scipy("cholesky", lambda d: call(matrix(d, batch=batch(d)), d.bool()), real_diagonal)
beside_scipy("cho_factor", lambda d: call(matrix(d), **d.some(lower=True)), real_diagonal)
beside_scipy("cho_solve", lambda d: call((a := matrix(d, complex=False), d.bool()), sides(d, a)))
beside_scipy(
    "lu_factor", lambda d: call(matrix(d, batch=batch(d))[..., ::-1, :].copy()), lambda f, a: tuple(f(a))
)
beside_scipy(
    "lu_solve",
    lambda d: call((a := matrix(d, 3), d.integers(3, 0, 3).astype(np.int32)), sides(d, a), d.int(0, 2)),
)
beside_scipy("logm", lambda d: call(matrix(d, 2)))
for name in "inv", "det", "expm", "sqrtm":
    beside_scipy(name, lambda d: call(matrix(d, batch=batch(d))))


@functools.partial(beside_scipy, "solve_banded")
def _(d):
    below, above = d.int(0, 2), d.int(0, 2)
    ab = d.array((below + above + 1, 4), -0.5, 0.5, complex=True)
    ab[above] += 4
    return call((below, above), ab, sides(d, ab))


@functools.partial(beside_scipy, "eigh", run=real_diagonal)
def _(d):
    a = matrix(d, 3, batch(d))
    b = [d.array((3, 3), -0.1, 0.1) + np.eye(3)] * d.bool()
    return call(a, *b, **d.some(lower=False, eigvals_only=True, subset_by_index=(1, 2)))


@functools.partial(beside_scipy, "solve_sylvester")
def _(d):
    a, b = matrix(d), matrix(d, complex=False)
    return call(a, b.astype(a.dtype), d.array((len(a), len(b))))


beside_scipy("solve_continuous_lyapunov", lambda d: call(a := matrix(d), d.array(a.shape)))
beside_scipy(
    "solve_discrete_lyapunov", lambda d: call(a := matrix(d) / 10, d.array(a.shape), d.one(None, "bilinear"))
)
beside_scipy("block_diag", lambda d: call(*(d.array(min_side=1, max_dims=2) for _ in range(d.int(1, 3)))))
beside_scipy("toeplitz", lambda d: call(d.array((*batch(d), 3), complex=True), *[d.array((2,))] * d.bool()))


ROWS, COLUMNS = np.array([2, 0, 1, 0, 2, 1, 0]), np.array([2, 0, 1, 2, 0, 2, 2])


def entries(d):
    """Out of order, and with one place given twice."""
    data = d.array((7,), -0.5, 0.5, complex=True) + [4, 4, 4, 0, 0, 0, 0]
    return d.one(
        (data, (fixed(ROWS), fixed(COLUMNS))), (data, fixed(COLUMNS[[1, 3, 6, 2, 5, 0, 4]]), [0, 3, 5, 7])
    )


def used(make, arg, x):
    a = make(arg, shape=(3, 3))
    return a @ x, x.T @ a, a.T.dot(x), (a * 2 - a.T / 4).tocsc().toarray(), a.tocsr() @ x


for name in sparse.__all__:
    record(
        getattr(sparse, name),
        lambda d: call(entries(d), d.array(d.one((3,), (3, 2)), complex=True)),
        run=used,
        oracle=functools.partial(used, getattr(scipy.sparse, name)),
    )


def solving(module):
    def run(spsolve, format, data, b):
        return spsolve(getattr(module, format)((data, (ROWS, COLUMNS))), b)

    return run


record(
    sparse.linalg.spsolve,
    lambda d: call(d.one(*sparse.__all__), entries(d)[0], d.array(d.one((3,), (3, 2), (3, 1)))),
    run=solving(sparse),
    oracle=functools.partial(solving(scipy.sparse), scipy.sparse.linalg.spsolve),
)
