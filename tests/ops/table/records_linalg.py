import numpy as np
from numpy import linalg as la

from table.harness import call, record


def batch(d):
    return d.one((), (), (2,), (1, 2), (0,))


def side(d):
    return d.one(3, 2, 4, 1, 0)


def general(d, shape=None, complex=True):
    """Matrices with well-separated singular values between 0.5 and 3."""
    shape = (*batch(d), side(d), side(d)) if shape is None else shape
    u, s, vh = la.svd(d.array(shape, complex=complex), full_matrices=False)
    return u * (np.linspace(3, 0.5, s.shape[-1]) + 0.1 * d.rng.random(s.shape))[..., None, :] @ vh


def square(d, complex=True):
    return general(d, (*batch(d), *[side(d)] * 2), complex)


def positive(d):
    """Positive definite in either triangle, and not Hermitian."""
    a = square(d)
    return a @ a.conj().mT + 0.02 * d.rng.uniform(-1, 1, a.shape)


record([la.inv, la.det, la.slogdet], lambda d: call(square(d)))
record(la.cholesky, lambda d: call(positive(d), **d.some(upper=True)))
record([la.eigh, la.eigvalsh], lambda d: call(positive(d), **d.some(UPLO=d.one("U", "L", "u"))))
record([la.eig, la.eigvals], lambda d: call(square(d) + 0.3j))
record(
    [la.eig, la.eigvals], lambda d: call(square(d, complex=False)), static=False, batches=True, label="real"
)
record(la.qr, lambda d: call(general(d), d.one("reduced", "complete", "r")))
record(la.svdvals, lambda d: call(general(d)))
record(la.svd, lambda d: call(general(d), False, **d.some(compute_uv=d.one(True, False))))
record(
    la.svd,
    lambda d: call(positive(d) - 2, compute_uv=d.bool(), hermitian=True),
    label="hermitian",
)
record(la.matrix_power, lambda d: call(square(d), d.one(2, 3, -1, 0, 1, 5, -2, 4)))


def rank(a, **kwargs):
    """Older NumPy refuses a matrix with no entries."""
    return la.matrix_rank(a, **kwargs) if min(a.shape[-2:]) else np.zeros(a.shape[:-2], int)[()]


record(la.matrix_rank, lambda d: call(general(d), **d.one({}, {"tol": 1.0}, {"rtol": 0.4})), oracle=rank)


def determined_part(svd, a):
    """All of a full SVD but a null space's basis, unless that is one real vector."""
    u, s, vh = svd(a)
    lone = a.dtype.kind == "f" and abs(a.shape[-2] - a.shape[-1]) == 1
    return u[..., : s.shape[-1] + lone], s, vh[..., : s.shape[-1] + lone, :]


record(la.svd, lambda d: call(general(d)), run=determined_part, label="full")


@record(la.solve)
def _(d):
    a = square(d)
    n = a.shape[-1]
    shape = d.one((n,), (n, 2), (*a.shape[:-2], n, 1), (3, *a.shape[:-2], n, 2))
    return call(a, d.array(shape, complex=True))


@record(la.pinv)
def _(d):
    cutoff = d.one({}, {"rcond": 0.3}, {"rtol": None}, {"rtol": 1e-5})
    return (
        call(general(d), **cutoff)
        if d.one(True, True, False)
        else call(positive(d), hermitian=True, **cutoff)
    )


@record(la.lstsq)
def _(d):
    a = general(d, (d.one(4, 3, 2, 1), d.one(2, 3, 1)))
    return call(a, d.array((len(a), *d.one((), (2,))), complex=True), **d.some(rcond=d.one(1e-5, -1, None)))


record(
    la.lstsq,
    lambda d: call(general(d, (4, d.one(3, 5))), d.array((4, 2), complex=True)),
    run=lambda lstsq, a, b: lstsq(a, b, 0.3)[::3],
    label="truncated",
)
record(la.tensorinv, lambda d: call(general(d, (4, 4)).reshape(2, 2, 4), **d.some(ind=2)))


@record(la.tensorsolve)
def _(d):
    if d.one(False, False, True):  # b has as many axes as a
        return call(general(d, (1, 1)), d.array((1, 1)))
    a, b = general(d, (6, 6)).reshape(6, 2, 3), d.array((6,))
    return call(a, b) if d.bool() else call(np.moveaxis(a, 2, 0), b, axes=(0,))


def vector_order(d):
    return d.one(2, 1, np.inf, -np.inf, 0, 3, 0.5, -1, -2.5)


def matrix_order(d):
    return d.one("fro", "nuc", 2, -2, 1, -1, np.inf, -np.inf)


@record(la.norm)
def _(d):
    keepdims = d.some(keepdims=True)
    if d.one(False, False, True):
        return call(d.array(complex=True), **keepdims)
    count = d.int(1, 2)
    x = d.array(complex=True, min_dims=count, min_side=1)
    axis = None if x.ndim == count and d.bool() else d.axis(x) if count == 1 else d.distinct_axes(x, 2)
    return call(x, vector_order(d) if count == 1 else matrix_order(d), axis, **keepdims)


@record(la.vector_norm)
def _(d):
    x = d.array(complex=True, min_side=1)
    return call(x, ord=vector_order(d), **d.some(axis=d.axes(x), keepdims=True))


@record(la.matrix_norm)
def _(d):
    return call(d.array(complex=True, min_dims=2, min_side=1), **d.some(ord=matrix_order(d), keepdims=True))


record(
    la.cond,
    lambda d: call(general(d, (*d.one((), (2,)), 3, 3)), **d.some(p=matrix_order(d))),
    oracle=lambda *args, **kwargs: la.cond(*args, **kwargs).real,  # older NumPy gives it a complex dtype
)


@record(la.multi_dot)
def _(d):
    sides = [d.one(3, 1, 2, 5) for _ in range(d.int(3, 6))]
    parts = [d.array(shape, complex=True) for shape in zip(sides, sides[1:])]
    return call([d.one(parts[0], parts[0][0]), *parts[1:-1], d.one(parts[-1], parts[-1][:, 0])])


record(la.matmul, lambda d: call(d.array((2, 3)), d.array((*batch(d), 3, 2))))
record(la.outer, lambda d: call(d.array((side(d),)), d.array((2,))))
record([la.cross, la.vecdot], lambda d: call(d.array((3, 3)), d.array((3, 3)), **d.some(axis=0)))
record(la.tensordot, lambda d: call(d.array((2, 3, 3)), d.array((3, 3)), **d.some(axes=1)))
record([la.trace, la.diagonal], lambda d: call(d.array(min_dims=2), **d.some(offset=d.int(-1, 1))))
record(la.matrix_transpose, lambda d: call(d.array(min_dims=2)))
