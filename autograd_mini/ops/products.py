"""The matrix product, from which the other products are made."""

import math

import numpy as np

from ..core.op import OPS, Kind, Op, Value
from .shapes import aligned


def _rows(x: Value) -> Value:
    """A stack of matrices as one tall matrix, so that its product is one BLAS call."""
    return x if x.ndim == 2 else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def _matmul(a: Value, b: Value) -> Value:
    if type(a) is type(b) is np.ndarray and a.size > 1 < b.size and b.ndim <= 2:  # dot drops NaN × [0]
        return a.dot(b) if a.ndim <= 2 else _rows(a).dot(b).reshape(a.shape[:-1] + b.shape[1:])
    if type(a) is type(b) is np.ndarray and a.ndim > 2 and b.ndim > 1 and a.shape[-1] == b.shape[-2] == 1:
        return a * b  # a batch of outer products, for which np.matmul has no fast loop
    return np.matmul(a, b)


def _by_left(g: Value, _y: Value, _a: Value, b: Value) -> Value:
    if b.ndim == 2:
        return _matmul(g, b.T)
    if b.ndim == 1:
        return g[..., None] * b if g.ndim else g * b
    return (b @ g[..., None])[..., 0] if _a.ndim == 1 else g @ b.swapaxes(-1, -2)


def _by_right(g: Value, _y: Value, a: Value, _b: Value) -> Value:
    rank = len(_b.shape)
    if a.ndim == 1:
        return g * a if rank == 1 else a[:, None] * g[..., None, :]
    if rank > 2:
        return a.swapaxes(-1, -2) @ g
    if a.ndim > 2:
        a, g = _rows(a), _rows(g) if rank == 2 else g.reshape(g.size)
    return _matmul(a.T, g)


def _batch(size: int, batched: list[bool], a: Value, b: Value) -> Value:
    a_ndim, b_ndim = np.ndim(a) - batched[0], np.ndim(b) - batched[1]
    if not a_ndim or not b_ndim:
        raise ValueError("matmul needs arguments with at least one axis.")
    if not batched[1] and b_ndim <= 2:
        return _matmul(a, b)
    if not batched[0] and a_ndim <= 2 and b_ndim == 1:
        return b @ a.T
    a, b = a[..., None, :] if a_ndim == 1 else a, b[..., None] if b_ndim == 1 else b
    ndim = max(a_ndim, b_ndim, 2)
    out = _matmul(aligned(a, ndim) if batched[0] else a, aligned(b, ndim) if batched[1] else b)
    return out.reshape(out.shape[:-2] + out.shape[-2:-1] * (a_ndim > 1) + out.shape[-1:] * (b_ndim > 1))


OPS[np.matmul] = Op("matmul", Kind.PRODUCT, _matmul, (_by_left, _by_right), batch=_batch)
