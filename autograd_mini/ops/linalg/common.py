"""What the rules of linear algebra share."""

from typing import Any

import numpy as np

from ...array.gradients import conjugate
from ...core.op import Kind, Op, Value
from ...core.tensor import apply
from ..declare import array
from ..elementwise import cast


def matrices(a: Any, square: bool = False) -> Value:
    """`a`, checked before an op sees it: under `vmap`, a batch of vectors would pass for a matrix."""
    a = array(a)
    if a.ndim < 2 or (square and a.shape[-1] != a.shape[-2]):
        raise np.linalg.LinAlgError(f"Expected {'square ' * square}matrices, but got shape {a.shape}.")
    return cast(a, np.dtype(float)) if a.dtype.kind in "biu" else a


def adjoint(a: Value) -> Value:
    return conjugate(a).mT


def diagonal(a: Value) -> Value:
    return np.diagonal(a, 0, -2, -1)


def lower_half(a: Value) -> Value:
    """The lower triangle, with half of the diagonal."""
    n = a.shape[-1]
    return a * (np.tri(n, dtype=a.dtype) - np.eye(n, dtype=a.dtype) / 2)


def mirrored(a: Value) -> Value:
    """The Hermitian matrix that has the lower triangle of `a`."""
    half = lower_half(a)
    return half + adjoint(half)


def folded(g: Value) -> Value:
    """The transpose of `mirrored`: a cotangent for the one triangle that was read."""
    return lower_half(g + adjoint(g))


def resolution(x: Value) -> float:
    """How far apart rounding may put two computed values that should be equal, relative to the largest."""
    return max(4 * float(np.finfo(x.dtype).eps), 1e-12)


def nan_where(mask: Value, x: Value) -> Value:
    """`x`, but NaN where `mask` holds. A product keeps this linear in `x`, as a rule must be in `g`."""
    return x * np.where(mask, x.dtype.type(np.nan), x.dtype.type(1))


def _unchanged(x: Value, mask: Value) -> Value:
    shape = np.broadcast_shapes(x.shape, mask.shape)  # under vmap, the mask alone may have the batch
    return x if x.shape == shape else np.broadcast_to(x, shape)


_no_slope = Op("no_slope", Kind.ELEMENTWISE, _unchanged, (lambda g, _y, _x, mask: nan_where(mask, g), None))


def no_slope_where(mask: Value, x: Value) -> Value:
    """`x`, with a slope of NaN where `mask` holds. As with any NaN slope, unselected entries do no harm."""
    return apply(_no_slope, x, mask)
