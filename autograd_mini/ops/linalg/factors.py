"""Cholesky and QR."""

from typing import Any

import numpy as np
from numpy.linalg._linalg import QRResult

from ...array.functions import implements
from ...array.gradients import conjugate
from ...core.op import Kind, Op, Value
from ...core.tensor import apply
from .common import adjoint, diagonal, folded, lower_half, matrices, mirrored, nan_where, resolution


def _over_lower(b: Value, lower: Value) -> Value:
    """B L⁻¹. Solving with an upper triangle never pivots, so it is back substitution."""
    return np.linalg.solve(lower.mT, b.mT).mT


def _cholesky_share(g: Value, lower: Value) -> Value:
    """The cotangent of the lower triangle. Going by halves saves most of the work on zeros."""
    n = lower.shape[-1]
    if n <= 64:
        inverse = np.linalg.inv(adjoint(lower))
        return folded(inverse @ lower_half(adjoint(lower) @ np.tril(g)) @ adjoint(inverse))
    half = n // 2
    first, below = lower[..., :half, :half], lower[..., half:, :half]
    last = _cholesky_share(g[..., half:, half:], lower[..., half:, half:])
    side = _over_lower(g[..., half:, :half] - (last + adjoint(last)) @ below, first)
    top = _cholesky_share(g[..., :half, :half] - adjoint(side) @ below, first)
    unread = np.zeros((*top.shape[:-1], n - half), g.dtype)
    return np.concatenate([np.concatenate([top, unread], -1), np.concatenate([side, last], -1)], -2)


def _cholesky_vjp(g: Value, y: Value, _a: Value, upper: bool) -> Value:
    if upper:
        return _cholesky_vjp(g.mT, y.mT, _a, False).mT
    return conjugate(_cholesky_share(conjugate(g), y))


_cholesky = Op("cholesky", Kind.MATRIX, np.linalg.cholesky, (_cholesky_vjp,))


@implements(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: bool = False) -> Value:
    return apply(_cholesky, matrices(a, square=True), upper=bool(upper))


def _packed_qr(a: Value, mode: Any) -> Value:
    q, r = np.linalg.qr(a, mode)
    return np.concatenate([q, r.mT], -2)


def _through_completion(g: Value, rest: Value, q: Value) -> Value:
    """The last columns of a complete Q follow from its first ones: they share their Householder reflections."""
    k = q.shape[-1]
    z = q[..., k:, :] @ np.linalg.pinv(q[..., :k, :] - np.eye(k, dtype=q.dtype))
    back = adjoint(g) @ (rest @ z)
    return rest @ (adjoint(rest) @ (g @ z) - back - adjoint(g) @ q) + q @ (adjoint(z) @ back)


def _tall_qr_share(gq: Value, gr: Value, q: Value, r: Value) -> Value:
    share = _over_lower(gq + q @ mirrored(r @ adjoint(gr) - adjoint(gq) @ q), adjoint(r))
    dependent = np.abs(diagonal(r)) <= resolution(r) * np.max(np.abs(r), -2, initial=0)
    return nan_where(np.any(dependent, -1)[..., None, None], share)


def _qr_vjp(g: Value, y: Value, a: Value, mode: str) -> Value:
    m, n = a.shape[-2:]
    k, g = min(m, n), conjugate(g)
    q, r, gq, gr = y[..., :m, :k], y[..., m:, :k].mT, g[..., :m, :k], np.triu(g[..., m:, :k].mT)
    if y.shape[-1] > k:
        gq = gq + _through_completion(g[..., :m, k:], y[..., :m, k:], q)
    if m >= n:
        return conjugate(_tall_qr_share(gq, gr, q, r))
    square = _tall_qr_share(gq + a[..., k:] @ adjoint(gr[..., k:]), gr[..., :k], q, r[..., :k])
    return conjugate(np.concatenate([square, q @ gr[..., k:]], -1))


_qr = Op("qr", Kind.MATRIX, _packed_qr, (_qr_vjp,))


@implements(np.linalg.qr)
def qr(a: Any, mode: str = "reduced") -> Any:
    if mode == "raw":
        raise NotImplementedError("qr(mode='raw') is not offered for Tensors. Use 'reduced' or 'complete'.")
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f"qr's mode must be 'reduced', 'complete' or 'r', not {mode!r}.")
    a = matrices(a)
    out, m = apply(_qr, a, mode="reduced" if mode == "r" else mode), a.shape[-2]
    r = out[..., m:, :].mT.copy()
    return r if mode == "r" else QRResult(out[..., :m, :].copy(), r)
