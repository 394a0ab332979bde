"""Norms, and what is measured with them. Every norm has slope 0 at 0."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ...array.functions import implements
from ...array.gradients import conjugate
from ...array.tensor import Tensor
from ...core.op import Kind, Op, Shape, Value
from ..basic import axes_of, restored
from ..declare import array
from ..elementwise import at_least_single, cast, floating
from ..kinks import kinked, magnitude
from ..reductions import reducer
from .common import matrices, nan_where
from .inverses import inv
from .spectra import svd, svdvals


def _root_of_squares(x: Value, axis: Shape, keepdims: bool) -> Value:
    """In plain NumPy, because `source` prints it."""
    if type(x) is np.ndarray and len(axis) == x.ndim and x.size <= 65536:
        return np.linalg.norm(x, None, None, keepdims)  # one BLAS call, which keeps many running totals
    squares = x * x if x.dtype.kind != "c" else (np.conj(x) * x).real
    if squares.dtype == np.float32 and math.prod(x.shape[i] for i in axis) > 4096:
        return np.sqrt(np.sum(squares, axis, float, keepdims=keepdims)).astype(np.float32)
    return np.sqrt(np.sum(squares, axis, keepdims=keepdims))


def _euclidean_vjp(g: Value, y: Value, x: Value, axis: Shape, keepdims: bool) -> Value:
    share = conjugate(x) * restored(g / np.where(y == 0, np.inf, y), x.shape, axis)
    return kinked(share, x, restored(y, x.shape, axis))


NORM = magnitude(
    Op("norm", Kind.REDUCTION, _root_of_squares, (_euclidean_vjp,)),
    lambda g, _y, x, axis, keepdims: conjugate(x) * restored(g, x.shape, axis),
)
_euclidean = reducer(NORM)


def _power(x: Value, p: float) -> Value:
    """xᵖ for p < 1, with slope 0 at 0."""
    return np.where(x == 0, 0 if p > 0 else np.inf, np.where(x == 0, 1, x) ** p)


@implements(np.linalg.vector_norm)
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Value:
    if isinstance(ord, str):
        raise ValueError(f"Invalid norm order {ord!r} for vectors.")
    x, p = floating(x), 2.0 if ord is None else float(ord)
    if x.dtype == np.float16:
        return cast(vector_norm(at_least_single(x), axis=axis, keepdims=keepdims, ord=ord), x.dtype)
    if p == 2:
        return _euclidean(cast(x, x.dtype), axis, keepdims)  # under jit, x may stand for a Python number
    size = np.abs(x)
    if p == np.inf:
        return np.max(size, axis, keepdims=keepdims, initial=0)
    if p == -np.inf:
        return np.min(size, axis, keepdims=keepdims)
    if p in (0, 1):
        return np.sum(size if p else cast(x != 0, size.dtype), axis, keepdims=keepdims)
    total = np.sum(size**p if p > 1 else _power(size, p), axis, keepdims=keepdims)
    root = _power(total, 1 / p) if 1 / p < 1 else total ** (1 / p)
    if p > 0 and (isinstance(at_kink := total == 0, Tensor) or at_kink.any()):
        root = np.where(at_kink, _euclidean(x, axis, keepdims), root)  # also 0, but with a curvature of NaN
    return root[()].copy()


def _matrix_norm(x: Value, ord: Any, axes: Shape, keepdims: bool) -> Value:
    if ord in (None, "fro", "f"):
        return vector_norm(x, axis=axes, keepdims=keepdims)
    if ord not in ("nuc", 1, -1, 2, -2, np.inf, -np.inf):
        raise ValueError(f"Invalid norm order {ord!r} for matrices.")
    a = np.moveaxis(x, axes, (-2, -1))
    sizes = svdvals(a) if ord in ("nuc", 2, -2) else np.sum(np.abs(a), -2 if ord in (1, -1) else -1)
    out = (
        np.sum(sizes, -1) if ord == "nuc" else np.max(sizes, -1, initial=0) if ord > 0 else np.min(sizes, -1)
    )
    return np.expand_dims(out, axes) if keepdims else out


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Value:
    x = floating(x)
    if ord is None and axis is None:
        return vector_norm(x, keepdims=keepdims)
    axes = axes_of(x, None) if axis is None else normalize_axis_tuple(axis, x.ndim)
    if len(axes) == 1:
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2:
        raise ValueError(f"norm with `ord` or `axis` works on one or two axes, not on {len(axes)}.")
    return _matrix_norm(x, ord, axes, keepdims)


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Value:
    return norm(x, ord, (-2, -1), keepdims)


def _singular_values_or_nan(x: Value) -> Value:
    """LAPACK raises for a matrix that is not finite, where `cond` has an answer."""
    finite = np.all(np.isfinite(x), (-2, -1))[..., None]
    return nan_where(~finite, svdvals(np.where(finite[..., None], x, 1)))


@implements(np.linalg.cond)
def cond(x: Any, p: Any = None) -> Value:
    x = matrices(x)
    if 0 in x.shape[-2:]:
        raise np.linalg.LinAlgError("cond is not defined on empty matrices.")
    if p in (None, 2, -2):
        s = _singular_values_or_nan(x)
        with np.errstate(all="ignore"):
            ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    else:
        singular = np.linalg.slogdet(x).sign == 0
        inverse = inv(np.where(singular[..., None, None], np.eye(x.shape[-1], dtype=x.dtype), x))
        sizes = [
            np.sum(_singular_values_or_nan(a), -1) if p == "nuc" else matrix_norm(a, ord=p)
            for a in (x, inverse)
        ]
        ratio = np.where(singular, np.inf, sizes[0] * sizes[1])
    return np.where(np.isnan(ratio) & ~np.any(np.isnan(x), (-2, -1)), np.inf, ratio)[()]


@implements(np.linalg.matrix_rank)
def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Value:
    if tol is not None and rtol is not None:
        raise ValueError("matrix_rank takes `tol` or `rtol`, not both.")
    A = array(A)
    if A.ndim < 2:
        return cast(np.any(A != 0), np.dtype(int))
    s = svd(A, compute_uv=False, hermitian=hermitian)
    if tol is None:
        rtol = max(A.shape[-2:]) * np.finfo(s.dtype).eps if rtol is None else array(rtol)
        tol = np.max(s, -1, initial=0) * rtol
    return np.sum(s > array(tol)[..., None], -1)
