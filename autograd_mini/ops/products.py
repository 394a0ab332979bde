"""The matrix product under `vmap`."""

import numpy as np

from ..core.op import Value
from .basic import MATMUL
from .declare import batched_by
from .kinks import is_magnitude
from .shapes import aligned


def _batch(size: int, batched: list[bool], a: Value, b: Value) -> Value:
    a_ndim, b_ndim = np.ndim(a) - batched[0], np.ndim(b) - batched[1]
    if not a_ndim or not b_ndim:
        raise ValueError("matmul needs arguments with at least one axis.")
    if not batched[1] and b_ndim <= 2:
        return MATMUL.forward(a, b)
    if not batched[0] and a_ndim <= 2 and b_ndim == 1:
        return b @ a.T
    if a_ndim == 1 and a.shape == b.shape and all(batched) and is_magnitude(a) and is_magnitude(b):
        return (a * b).sum(-1)  # so that t @ t is still seen to be a square
    a, b = a[..., None, :] if a_ndim == 1 else a, b[..., None] if b_ndim == 1 else b
    ndim = max(a_ndim, b_ndim, 2)
    out = MATMUL.forward(aligned(a, ndim) if batched[0] else a, aligned(b, ndim) if batched[1] else b)
    return out.reshape(out.shape[:-2] + out.shape[-2:-1] * (a_ndim > 1) + out.shape[-1:] * (b_ndim > 1))


batched_by(MATMUL, _batch)
