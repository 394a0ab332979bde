"""Cholesky and QR."""

from typing import Any

import numpy as np
from numpy.linalg._linalg import QRResult

from ...array.functions import implements
from ...array.gradients import conjugate
from ...core.op import Kind, Op, Value
from ...core.tensor import apply
from ..several import Several, or_zeros, parts
from .common import adjoint, diagonal, folded, lower_half, matrices, mirrored, nan_where, resolution
from .inverses import SOLVE


def _over_lower(b: Value, lower: Value) -> Value:
    """B L⁻¹. Solving with an upper triangle never pivots, so it is back substitution."""
    return apply(SOLVE, lower.mT, b.mT).mT


def _cholesky_share(g: Value, lower: Value) -> Value:
    """The cotangent of the lower triangle. Going by halves saves most of the work on zeros."""
    n = lower.shape[-1]
    if n <= 48:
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


CHOLESKY = Op("cholesky", Kind.MATRIX, np.linalg.cholesky, (_cholesky_vjp,))


@implements(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: bool = False) -> Value:
    return apply(CHOLESKY, matrices(a, square=True), upper=bool(upper))


def _through_completion(g: Value, rest: Value, q: Value) -> Value:
    """The share of `q`, the first columns of a complete Q, from the cotangent `g` of the `rest`.

    The rest follow from the first, because the same Householder reflections make both.
    """
    k = q.shape[-1]
    z = q[..., k:, :] @ np.linalg.pinv(q[..., :k, :] - np.eye(k, dtype=q.dtype))
    back = adjoint(g) @ (rest @ z)
    return rest @ (adjoint(rest) @ (g @ z) - back - adjoint(g) @ q) + q @ (adjoint(z) @ back)


def _tall_qr_share(gq: Value, gr: Value, q: Value, r: Value) -> Value:
    share = _over_lower(gq + q @ mirrored(r @ adjoint(gr) - adjoint(gq) @ q), adjoint(r))
    dependent = np.abs(diagonal(r)) <= resolution(r) * np.max(np.abs(r), -2, initial=0)
    return nan_where(np.any(dependent, -1)[..., None, None], share)


def _qr_vjp(gs: list[Value], bundle: Value, a: Value, mode: str) -> list[Value]:
    m, n = a.shape[-2:]
    q, r = outputs = parts(bundle)
    gq, gr = map(conjugate, or_zeros(gs, outputs))
    gr = np.triu(gr)
    if m < n:  # the first m columns decide Q, and the others are only multiplied by it
        square = _tall_qr_share(gq + a[..., m:] @ adjoint(gr[..., m:]), gr[..., :m], q, r[..., :m])
        return [conjugate(np.concatenate([square, q @ gr[..., m:]], -1))]
    if q.shape[-1] > n:  # mode "complete"
        gq = gq[..., :n] + _through_completion(gq[..., n:], q[..., n:], q[..., :n])
        q, r, gr = q[..., :n], r[..., :n, :], gr[..., :n, :]
    return [conjugate(_tall_qr_share(gq, gr, q, r))]


_qr = Several("qr", Kind.MATRIX, np.linalg.qr, _qr_vjp)


@implements(np.linalg.qr)
def qr(a: Any, mode: str = "reduced") -> Any:
    if mode == "raw":
        raise NotImplementedError("qr(mode='raw') is not offered for Tensors. Use 'reduced' or 'complete'.")
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f"qr's mode must be 'reduced', 'complete' or 'r', not {mode!r}.")
    q, r = parts(apply(_qr, matrices(a), mode="reduced" if mode == "r" else mode))
    return r if mode == "r" else QRResult(q, r)
