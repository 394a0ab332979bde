"""Determinants. `det` is a polynomial, so its first two derivatives exist and are right at any rank."""

from typing import Any

import numpy as np
from numpy.linalg._linalg import SlogdetResult

from ...array.functions import implements
from ...core.op import Kind, Op, Value
from ...core.tensor import apply
from ..several import Several, or_zeros, parts
from .common import diagonal, matrices, nan_where


def _cofactors(a: Value, det: Value) -> Value:
    """det(A) A⁻ᵀ, or from the SVD where A is too near singular for that."""
    a, det = np.broadcast_to(a, det.shape[:-2] + a.shape[-2:]), det[..., 0, 0]
    eye = np.eye(a.shape[-1], dtype=bool)
    singular = np.abs(det) < np.finfo(a.dtype).tiny
    inverse = np.linalg.inv(np.where(singular[..., None, None], eye, a) if singular.any() else a).mT
    out = det[..., None, None] * inverse
    singular = singular | (np.abs(a * inverse).sum((-2, -1)) > 1e8)
    if singular.any():
        u, s, vh = np.linalg.svd(a[singular])
        others = np.where(eye, 1, s[..., None, :]).prod(-1)[..., None, :]
        out[singular] = np.linalg.det(u @ vh)[..., None, None] * np.conj(u * others @ vh)
    return out


def _cofactors_along(a: Value, direction: Value) -> Value:
    """How the cofactors change in a direction, worked out in the bases where A is diagonal."""
    u, s, vh = np.linalg.svd(a)
    eye = np.eye(a.shape[-1], dtype=bool)
    rows = np.where(eye, 1, s[..., None, :])
    others = np.ones_like(rows)  # at i, j: the product of all singular values but those two
    others[..., 1:] = np.cumprod(rows[..., :-1], -1)
    others[..., :-1] *= np.cumprod(rows[..., :0:-1], -1)[..., ::-1]
    others[..., eye] = 0
    h = np.conj(u).mT @ direction @ np.conj(vh).mT
    change = eye * (others @ np.diagonal(h, 0, -2, -1)[..., None]) - others * h.mT
    return np.linalg.det(u @ vh)[..., None, None] * (np.conj(u) @ change @ np.conj(vh))


def _trace(a: Value) -> Value:
    return diagonal(a).sum(-1)[..., None, None]


def _third_derivative(g: Value, _y: Value, a: Value, direction: Value) -> Value:
    inverse = np.linalg.inv(a)
    p, q = inverse @ g, inverse @ direction
    both = p @ q + q @ p
    eye = np.eye(a.shape[-1], dtype=a.dtype)
    inner = (_trace(p) * _trace(q) - _trace(both) / 2) * eye - _trace(p) * q - _trace(q) * p + both
    condition = np.max(np.abs(a), (-2, -1), initial=0) * np.max(np.abs(inverse), (-2, -1), initial=0)
    cancels = condition > np.finfo(a.dtype).eps ** (-1 / 3)
    return nan_where(cancels, det(a))[..., None, None] * (inner @ inverse).mT


# A Hessian is symmetric, so pulling a cotangent back through the cofactors is pushing it forward.
_along: Op = Op(
    "cofactors_along",
    Kind.MATRIX,
    _cofactors_along,
    (_third_derivative, lambda g, _y, a, _direction: apply(_along, a, g)),
)
COFACTORS = Op("cofactors", Kind.MATRIX, _cofactors, (lambda g, _y, a, _det: apply(_along, a, g), None))
DET = Op(
    "det",
    Kind.MATRIX,
    np.linalg.det,
    (lambda g, y, a: g[..., None, None] * apply(COFACTORS, a, y[..., None, None]),),
)


@implements(np.linalg.det)
def det(a: Any) -> Value:
    return apply(DET, matrices(a, square=True))


def _slogdet_vjp(gs: list[Value], bundle: Value, a: Value) -> list[Value]:
    sign, _ = outputs = parts(bundle)
    by_sign, scale = or_zeros(gs, outputs)
    if a.dtype.kind == "c":  # only then does the sign turn smoothly
        scale = scale + (by_sign * sign).imag * 1j
    return [scale[..., None, None] * np.linalg.inv(a).mT]


SLOGDET = Several("slogdet", Kind.MATRIX, np.linalg.slogdet, _slogdet_vjp)


@implements(np.linalg.slogdet)
def slogdet(a: Any) -> Any:
    sign, logarithm = parts(apply(SLOGDET, matrices(a, square=True)))
    return SlogdetResult(sign if sign.dtype.kind == "c" else np.sign(sign), logarithm)
