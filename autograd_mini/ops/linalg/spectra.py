"""Eigenvalues, singular values and their vectors.

Values that tie share their cotangent evenly, as in `max`. The vector of a repeated value is an arbitrary
choice, so its slope is NaN. That leaves the other vectors right, but makes second derivatives NaN.
"""

from typing import Any

import numpy as np
from numpy.linalg._linalg import EighResult, EigResult, SVDResult

from ...array.functions import implements
from ...array.gradients import conjugate
from ...array.layers import is_traced
from ...array.refusals import ConversionError
from ...core.op import Kind, Op, Value
from ...core.tensor import apply
from ..elementwise import cast, keep
from .common import adjoint, diagonal, folded, matrices, nan_where, no_slope_where, resolution


def gaps(w: Value) -> Value:
    return w[..., None, :] - w[..., :, None]


def _negligible(x: Value, w: Value) -> Value:
    """Which entries of the matrices `x` are rounding noise beside the values `w`."""
    return np.abs(x) <= resolution(w) * np.max(np.abs(w), -1, initial=0)[..., None, None]


def _over(x: Value, divisor: Value, w: Value) -> Value:
    """The quotient, or 0 for a negligible divisor. A vector that needed it has sent a NaN in `x`."""
    return x * (1 / np.where(_negligible(divisor, w), np.inf, divisor))


def _repeated(w: Value) -> Value:
    return np.sum(_negligible(gaps(w), w), -2, keepdims=True) > 1


def _shared(g: Value, w: Value) -> Value:
    """The cotangent of `w` as a row, shared evenly among ties."""
    ties = cast(gaps(w) == 0, g.dtype)
    return (g[..., None, :] @ ties) / ties.sum(-2, keepdims=True)


def _on_diagonal(row: Value) -> Value:
    return row * np.eye(row.shape[-1], dtype=row.dtype)


def _with_phase(g: Value, v: Value, anchor: Value) -> Value:
    """Add what comes of LAPACK turning each complex vector so that its entry at `anchor` is real."""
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


def _values_and_vectors(y: Value) -> tuple[Value, Value]:
    return y[..., -1, :].copy(), no_slope_where(_repeated(y[..., -1, :]), y[..., :-1, :])


def _packed_eigh(a: Value, UPLO: Any) -> Value:
    w, v = np.linalg.eigh(a, UPLO)
    return np.concatenate([v, w[..., None, :]], -2)


def _in_triangle(share: Value, UPLO: str) -> Value:
    return conjugate(folded(share) if UPLO == "L" else folded(share.mT).mT)


def _eigh_vjp(g: Value, y: Value, _a: Value, UPLO: str) -> Value:
    w, v = _values_and_vectors(y)
    w, g, n = w.real, conjugate(g), v.shape[-1]
    gv = _with_phase(g[..., :-1, :], v, _row(0 if UPLO == "L" else n - 1, n))
    inner = _over(adjoint(v) @ gv, gaps(w), w) + _on_diagonal(_shared(g[..., -1, :].real, w))
    return _in_triangle(v @ inner @ adjoint(v), UPLO)


def _eigvalsh_vjp(g: Value, w: Value, a: Value, UPLO: str) -> Value:
    v = eigh(a, UPLO).eigenvectors
    return _in_triangle(v * _shared(g, w) @ adjoint(v), UPLO)


_eigh = Op("eigh", Kind.MATRIX, _packed_eigh, (_eigh_vjp,))
_eigvalsh = Op("eigvalsh", Kind.MATRIX, np.linalg.eigvalsh, (_eigvalsh_vjp,))


@implements(np.linalg.eigh)
def eigh(a: Any, UPLO: str = "L") -> Any:
    w, v = _values_and_vectors(apply(_eigh, matrices(a, square=True), UPLO=UPLO.upper()))
    return EighResult(w.real.copy(), v)


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: str = "L") -> Value:
    return apply(_eigvalsh, matrices(a, square=True), UPLO=UPLO.upper())


def _packed_eig(a: Value) -> Value:
    w, v = np.linalg.eig(a)
    return np.concatenate([v, w[..., None, :]], -2)


def _from_eigenbasis(inner: Value, v: Value) -> Value:
    inverse = np.linalg.inv(v)
    # At a defective matrix the vectors are parallel, and all that is left of the answer is noise.
    defective = np.max(np.abs(inverse), (-2, -1), keepdims=True, initial=0) > np.finfo(v.dtype).eps ** (
        -2 / 3
    )
    return nan_where(defective, conjugate(adjoint(inverse) @ inner @ adjoint(v)))


def _eig_vjp(g: Value, y: Value, _a: Value) -> Value:
    w, v = _values_and_vectors(y)
    g, gv = conjugate(g), conjugate(g[..., :-1, :])
    if v.dtype.kind == "c" and v.size:
        largest_real = np.argmax(np.abs(v) * (v.imag == 0), -2, keepdims=True)
        gv = _with_phase(gv, v, np.arange(v.shape[-1])[:, None] == largest_real)
    # A change along a vector itself is undone by making it a unit vector.
    gv = gv - v * diagonal(adjoint(v) @ gv).real[..., None, :]
    inner = _over(adjoint(v) @ gv, conjugate(gaps(w)), w) + _on_diagonal(_shared(g[..., -1, :], w))
    return _from_eigenbasis(inner, v)


def _eigvals_vjp(g: Value, w: Value, a: Value) -> Value:
    again, v = _values_and_vectors(apply(_eig, a))
    if not w.size:
        return v
    # Without the vectors, LAPACK may find the same values in another order.
    nearest = np.argmin(np.abs(again[..., :, None] - w[..., None, :]), -1)
    g = np.take_along_axis(_shared(conjugate(g), w)[..., 0, :], nearest, -1)
    return _from_eigenbasis(_on_diagonal(g[..., None, :]), v)


_eig = Op("eig", Kind.MATRIX, _packed_eig, (_eig_vjp,))
_eigvals = Op("eigvals", Kind.MATRIX, np.linalg.eigvals, (_eigvals_vjp,))


def _of_known_dtype(a: Any, name: str) -> Value:
    a = matrices(a, square=True)
    if a.dtype.kind != "c" and is_traced(a):
        raise ConversionError(
            f"Whether {name} of a real matrix is real or complex depends on the data, which jit cannot follow. "
            f"Write np.linalg.{name}(a + 0j), or use eigh for a symmetric matrix."
        )
    return a


@implements(np.linalg.eig)
def eig(a: Any) -> Any:
    return EigResult(*_values_and_vectors(apply(_eig, _of_known_dtype(a, "eig"))))


@implements(np.linalg.eigvals)
def eigvals(a: Any) -> Value:
    return apply(_eigvals, _of_known_dtype(a, "eigvals"))


def _packed_svd(a: Value, full_matrices: bool) -> Value:
    """U above V above s, each padded with zeros on its right."""
    u, s, vh = np.linalg.svd(a, full_matrices)
    m, n = a.shape[-2:]
    out = np.zeros((*a.shape[:-2], m + n + 1, max(u.shape[-1], vh.shape[-2])), u.dtype)
    out[..., :m, : u.shape[-1]] = u
    out[..., m:-1, : vh.shape[-2]] = np.conj(vh).mT
    out[..., -1, : s.shape[-1]] = s
    return out


def _singular_vectors(y: Value, s: Value, other_side: int) -> Value:
    """One side's vectors, with no slope for those that the matrix does not determine."""
    rows, k = y.shape[-2], s.shape[-1]
    is_complex, zero = y.dtype.kind == "c", _negligible(s[..., None, :], s)
    arbitrary = _repeated(s) | zero if rows > k or (is_complex and rows == other_side) else _repeated(s)
    if y.shape[-1] > k:  # a lone real null vector is determined, up to its sign
        rest = np.any(zero, -1, keepdims=True) | (is_complex or rows > k + 1)
        arbitrary = np.concatenate([arbitrary, np.broadcast_to(rest, (*rest.shape[:-1], rows - k))], -1)
    return no_slope_where(arbitrary, y)


def _outside_span(g: Value, u: Value, g_rest: Value, rest: Value, s: Value) -> Value:
    """The share that turns the long side's vectors out of their span, and with them the rest of a full basis."""
    share = g - u @ (adjoint(u) @ g)
    return _over(share - rest @ (adjoint(g_rest) @ u) if rest.shape[-1] else share, s[..., None, :], s)


def _svd_vjp(g: Value, y: Value, _a: Value, full_matrices: bool) -> Value:
    m, n = _a.shape[-2:]
    k, g = min(m, n), conjugate(g)
    s = y[..., -1, :k].real
    u, v = _singular_vectors(y[..., :m, :k], s, n), _singular_vectors(y[..., m:-1, :k], s, m)
    both = _with_phase(g[..., :-1, :k], y[..., :-1, :k], _row(m if m >= n else 0, m + n))
    gu, gv = both[..., :m, :], both[..., m:, :]
    left, right = adjoint(u) @ gu, adjoint(v) @ gv
    left, right = (left - adjoint(left)) / 2, (right - adjoint(right)) / 2
    inner = _over(left + right, gaps(s), s) + _over(left - right, s[..., None, :] + s[..., :, None], s)
    inner = inner + _on_diagonal(_shared(g[..., -1, :k].real, s))
    if m < n:
        outside = _outside_span(gv, v, g[..., m:-1, k:], y[..., m:-1, k:], s)
        return conjugate(u @ (inner @ adjoint(v) + adjoint(outside)))
    outside = _outside_span(gu, u, g[..., :m, k:], y[..., :m, k:], s) if m > n else 0
    return conjugate((u @ inner + outside) @ adjoint(v))


def svdvals_vjp(g: Value, s: Value, a: Value) -> Value:
    """A singular value of 0 is a kink, like that of `abs`."""
    u, _, vh = svd(a, full_matrices=False)
    zero = s[..., None, :] == 0
    return conjugate(no_slope_where(zero, u) * keep(_shared(g, s), ~zero) @ vh)


_svd = Op("svd", Kind.MATRIX, _packed_svd, (_svd_vjp,))
_svdvals = Op("svdvals", Kind.MATRIX, np.linalg.svdvals, (svdvals_vjp,))


@implements(np.linalg.svdvals)
def svdvals(x: Any, /) -> Value:
    return apply(_svdvals, matrices(x))


def _hermitian_svd(a: Value) -> Any:
    w, u = eigh(a)
    sign = np.where(np.signbit(w), w.dtype.type(-1), w.dtype.type(1))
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
    a = matrices(a)
    m, n = a.shape[-2:]
    k, y = min(m, n), apply(_svd, a, full_matrices=bool(full_matrices))
    s = y[..., -1, :k].real.copy()
    u = _singular_vectors(y[..., :m, : m if full_matrices else k], s, n)
    v = _singular_vectors(y[..., m:-1, : n if full_matrices else k], s, m)
    return SVDResult(u, s, adjoint(v).copy())
