"""Eigenvalues, singular values and their vectors.

Values that tie share their cotangent evenly, as in `max`. The vector of a repeated value is an arbitrary
choice, so its slope is NaN. That leaves the other vectors right, but makes second derivatives NaN.
"""

from typing import Any

import numpy as np
from numpy.linalg._linalg import EighResult, EigResult, SVDResult

from ...array.functions import implements
from ...array.gradients import conjugate
from ...array.layers import is_traced, numbers
from ...core.modes import unrecorded
from ...core.op import Kind, Op, Value
from ...core.tensor import apply
from ..elementwise import cast, keep
from ..several import Several, or_zeros, parts
from .common import adjoint, diagonal, folded, matrices, nan_where, no_slope_where, resolution


def gaps(w: Value) -> Value:
    """wⱼ − wᵢ at row i and column j."""
    return w[..., None, :] - w[..., :, None]


def _negligible(x: Value, w: Value) -> Value:
    """Which entries of the matrices `x` are rounding noise beside the values `w`."""
    return np.abs(x) <= resolution(w) * np.max(np.abs(w), -1, initial=0)[..., None, None]


def _over(x: Value, divisor: Value, w: Value) -> Value:
    """x / divisor, or 0 where the divisor is negligible. If the vector of such a value was used, `x` is NaN."""
    return x * (1 / np.where(_negligible(divisor, w), np.inf, divisor))


def _repeated(w: Value) -> Value:
    """Which of the values `w` occur more than once, as a row."""
    return np.sum(_negligible(gaps(w), w), -2, keepdims=True) > 1


def _shared(g: Value, w: Value) -> Value:
    """The cotangent of `w` as a row, shared evenly among ties."""
    ties = cast(gaps(w) == 0, g.dtype)
    return (g[..., None, :] @ ties) / ties.sum(-2, keepdims=True)


def _on_diagonal(row: Value) -> Value:
    return row * np.eye(row.shape[-1], dtype=row.dtype)


def _with_phase(g: Value, v: Value, anchor: Value) -> Value:
    """The cotangent `g` of unit vectors `v`, corrected for their phases.

    A complex vector is determined only up to a phase, which LAPACK picks to make the entry at `anchor` real.
    Where that entry does not fix the phase, and the loss depends on the phase, the slope is NaN.
    """
    if v.dtype.kind != "c":
        return g
    small = np.finfo(v.dtype).eps ** 0.5
    turn = np.sum(np.conjugate(g) * v, -2, keepdims=True).imag
    entry = np.sum(v * anchor, -2, keepdims=True)
    free = (np.abs(entry.real) < small) | (np.abs(entry.imag) > small)
    matters = np.abs(turn) > small * np.max(np.abs(g), (-2, -1), keepdims=True, initial=0)
    return g + anchor * (1j * nan_where(free & matters, turn / np.where(free, np.inf, entry.real)))


def _row(index: int, rows: int) -> Value:
    return np.arange(rows)[:, None] == index


def _eigenpairs(bundle: Value) -> tuple[Value, Value]:
    w, v = parts(bundle)
    return w, no_slope_where(_repeated(w), v)


def _in_triangle(share: Value, UPLO: str) -> Value:
    """The share of the one triangle that LAPACK read, from that of the whole Hermitian matrix."""
    return conjugate(folded(share) if UPLO == "L" else folded(share.mT).mT)


def _eigh_vjp(gs: list[Value], bundle: Value, _a: Value, UPLO: str) -> list[Value]:
    w, v = _eigenpairs(bundle)
    gw, gv = or_zeros(gs, (w, v))
    n = w.shape[-1]
    gv = _with_phase(conjugate(gv), v, _row(0 if UPLO == "L" else n - 1, n))
    inner = _over(adjoint(v) @ gv, gaps(w), w) + _on_diagonal(_shared(gw, w))
    return [_in_triangle(v @ inner @ adjoint(v), UPLO)]


def _eigvalsh_vjp(g: Value, w: Value, a: Value, UPLO: str) -> Value:
    v = eigh(a, UPLO).eigenvectors
    return _in_triangle(v * _shared(g, w) @ adjoint(v), UPLO)


EIGH = Several("eigh", Kind.MATRIX, np.linalg.eigh, _eigh_vjp)
EIGVALSH = Op("eigvalsh", Kind.MATRIX, np.linalg.eigvalsh, (_eigvalsh_vjp,))


@implements(np.linalg.eigh)
def eigh(a: Any, UPLO: str = "L") -> Any:
    return EighResult(*_eigenpairs(apply(EIGH, matrices(a, square=True), UPLO=UPLO.upper())))


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: str = "L") -> Value:
    return apply(EIGVALSH, matrices(a, square=True), UPLO=UPLO.upper())


def _from_eigenbasis(inner: Value, v: Value) -> Value:
    inverse = np.linalg.inv(v)
    # At a defective matrix the vectors are parallel, and all that is left of the answer is noise.
    limit = np.finfo(v.dtype).eps ** (-2 / 3)
    defective = np.max(np.abs(inverse), (-2, -1), keepdims=True, initial=0) > limit
    return nan_where(defective, conjugate(adjoint(inverse) @ inner @ adjoint(v)))


def _eig_vjp(gs: list[Value], bundle: Value, _a: Value) -> list[Value]:
    w, v = _eigenpairs(bundle)
    gw, gv = map(conjugate, or_zeros(gs, (w, v)))
    if v.dtype.kind == "c" and v.size:
        largest_real = np.argmax(np.abs(v) * (v.imag == 0), -2, keepdims=True)
        gv = _with_phase(gv, v, np.arange(v.shape[-1])[:, None] == largest_real)
    # A change along a vector itself is undone by making it a unit vector.
    gv = gv - v * diagonal(adjoint(v) @ gv).real[..., None, :]
    inner = _over(adjoint(v) @ gv, conjugate(gaps(w)), w) + _on_diagonal(_shared(gw, w))
    return [_from_eigenbasis(inner, v)]


def _eigvals_vjp(g: Value, w: Value, a: Value) -> Value:
    again, v = _eigenpairs(apply(_eig, a))
    if not w.size:
        return v
    # Without the vectors, LAPACK may find the same values in another order.
    nearest = np.argmin(np.abs(again[..., :, None] - w[..., None, :]), -1)
    g = np.take_along_axis(_shared(conjugate(g), w)[..., 0, :], nearest, -1)
    return _from_eigenbasis(_on_diagonal(g[..., None, :]), v)


_eig = Several("eig", Kind.MATRIX, np.linalg.eig, _eig_vjp)
_eigvals = Op("eigvals", Kind.MATRIX, np.linalg.eigvals, (_eigvals_vjp,))


def _of_known_dtype(a: Any, name: str) -> Value:
    """The data decide whether a real matrix has real eigenvalues, so `jit` must check that they are unchanged."""
    a = matrices(a, square=True)
    if a.dtype.kind != "c" and is_traced(a):
        unrecorded(numbers, a, f"Unlike {name}(a + 0j), {name} of a real matrix, to know its dtype,")
    return a


@implements(np.linalg.eig)
def eig(a: Any) -> Any:
    return EigResult(*_eigenpairs(apply(_eig, _of_known_dtype(a, "eig"))))


@implements(np.linalg.eigvals)
def eigvals(a: Any) -> Value:
    return apply(_eigvals, _of_known_dtype(a, "eigvals"))


def _singular_vectors(y: Value, s: Value, other_side: int) -> Value:
    """One side's vectors, with no slope for those that the matrix does not determine."""
    rows, k = y.shape[-2], s.shape[-1]
    is_complex, zero = y.dtype.kind == "c", _negligible(s[..., None, :], s)
    arbitrary = _repeated(s) | zero if rows > k or (is_complex and rows == other_side) else _repeated(s)
    if y.shape[-1] > k:  # a lone real null vector is determined, up to its sign
        rest = np.any(zero, -1, keepdims=True) | (is_complex or rows > k + 1)
        arbitrary = np.concatenate([arbitrary, np.broadcast_to(rest, (*rest.shape[:-1], rows - k))], -1)
    return no_slope_where(arbitrary, y)


def _outside_span(g: Value, u: Value, basis: Value, s: Value) -> Value:
    """The share that comes of the longer side's vectors `u` turning out of the space that they span."""
    k = s.shape[-1]
    share = g[..., :k] - u @ (adjoint(u) @ g[..., :k])
    if basis.shape[-1] > k:  # the rest of a full basis turns with them
        share = share - basis[..., k:] @ (adjoint(g[..., k:]) @ u)
    return _over(share, s[..., None, :], s)


def _svd_vjp(gs: list[Value], bundle: Value, _a: Value, full_matrices: bool) -> list[Value]:
    all_u, s, vh = outputs = parts(bundle)
    all_gu, g, gvh = or_zeros(gs, outputs)
    all_v, all_gu, all_gv = adjoint(vh), conjugate(all_gu), gvh.mT
    (m, n), k = _a.shape[-2:], s.shape[-1]
    u, v = _singular_vectors(all_u[..., :k], s, n), _singular_vectors(all_v[..., :k], s, m)
    gu, gv = all_gu[..., :k], all_gv[..., :k]
    if u.dtype.kind == "c":  # u and v share one free phase, which LAPACK fixes on the shorter side
        both = np.concatenate([gu, gv], -2), np.concatenate([all_u[..., :k], all_v[..., :k]], -2)
        gu, gv = np.split(_with_phase(*both, _row(m if m >= n else 0, m + n)), [m], -2)
    left, right = adjoint(u) @ gu, adjoint(v) @ gv
    left, right = (left - adjoint(left)) / 2, (right - adjoint(right)) / 2
    inner = _over(left + right, gaps(s), s) + _over(left - right, s[..., None, :] + s[..., :, None], s)
    inner = inner + _on_diagonal(_shared(g, s))
    if m < n:
        return [conjugate(u @ (inner @ adjoint(v) + adjoint(_outside_span(all_gv, v, all_v, s))))]
    return [conjugate((u @ inner + (_outside_span(all_gu, u, all_u, s) if m > n else 0)) @ adjoint(v))]


def svdvals_vjp(g: Value, s: Value, a: Value) -> Value:
    """A singular value of 0 is a kink, like that of `abs`."""
    u, _, vh = svd(a, full_matrices=False)
    zero = s[..., None, :] == 0
    return conjugate(no_slope_where(zero, u) * keep(_shared(g, s), ~zero) @ vh)


SVD = Several("svd", Kind.MATRIX, np.linalg.svd, _svd_vjp)
SVDVALS = Op("svdvals", Kind.MATRIX, np.linalg.svdvals, (svdvals_vjp,))


@implements(np.linalg.svdvals)
def svdvals(x: Any, /) -> Value:
    return apply(SVDVALS, matrices(x))


_ZERO_HAS_A_SIGN = np.linalg.svd(np.zeros((1, 1)), hermitian=True).Vh.any()  # not in older NumPy


def _hermitian_svd(a: Value) -> Any:
    w, u = eigh(a)
    sign = np.where(np.signbit(w), w.dtype.type(-1), w.dtype.type(1)) if _ZERO_HAS_A_SIGN else np.sign(w)
    order = np.argsort(w * sign)[..., ::-1]
    s, sign = np.take_along_axis(w * sign, order, -1), np.take_along_axis(sign, order, -1)
    u = np.take_along_axis(u, order[..., None, :], -1)
    return SVDResult(u, s, adjoint(u * sign[..., None, :]))


@implements(np.linalg.svd)
def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    if not compute_uv:
        return np.sort(np.abs(eigvalsh(a)))[..., ::-1] if hermitian else svdvals(a)
    if hermitian:
        return _hermitian_svd(a)
    u, s, vh = parts(apply(SVD, matrices(a), full_matrices=bool(full_matrices)))
    u, v = _singular_vectors(u, s, vh.shape[-1]), _singular_vectors(adjoint(vh), s, u.shape[-2])
    return SVDResult(u, s, adjoint(v).copy())
