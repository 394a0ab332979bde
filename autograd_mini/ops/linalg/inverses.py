"""Solving equations: exactly, and in the sense of least squares."""

import math
from typing import Any

import numpy as np

from ...array.functions import implements
from ...array.gradients import conjugate
from ...array.layers import is_data, layers_of
from ...core.op import Kind, Op, Value
from ...core.tensor import apply
from ..declare import array
from ..elementwise import cast, keep
from ..several import Several, parts
from .common import adjoint, matrices, mirrored, nan_where
from .spectra import gaps, svd, svdvals_vjp

_UNSET: Any = object()
_FEW_ROWS = 128  # up to here, looking for a triangle costs more than it saves
_BLOCK = 64
INV = Op("inv", Kind.MATRIX, np.linalg.inv, (lambda g, y, _a: -(y.mT @ g @ y.mT),))


@implements(np.linalg.inv)
def inv(a: Any) -> Value:
    return apply(INV, matrices(a, square=True))


def _by_substitution(a: Value, b: Value, is_lower: bool) -> Value:
    """Solve in place with a triangle, such as a Cholesky factor. NumPy has no solver that saves factoring one."""
    if len(a) <= _BLOCK:
        b[:] = np.linalg.solve(a, b)
        return b
    first, second = (slice(len(a) // 2), slice(len(a) // 2, None))[:: 1 if is_lower else -1]
    b[second] -= a[second, first] @ _by_substitution(a[first, first], b[first], is_lower)
    _by_substitution(a[second, second], b[second], is_lower)
    return b


def _solved(a: Value, b: Value) -> Value:
    """NumPy would factor one matrix again for each of a batch of right-hand sides, as in a Jacobian."""
    if a.ndim == b.ndim == 2 and len(a) == len(b) > _FEW_ROWS and a.dtype == b.dtype == float:
        if not a[0, -1] and not np.triu(a != 0, 1).any():
            return _by_substitution(a, b.copy(), is_lower=True)
        if not a[-1, 0] and not np.tril(a != 0, -1).any():
            return _by_substitution(a, b.copy(), is_lower=False)
    if b.ndim == 2 or a.ndim > b.ndim or not b.size or a.size != b.shape[-2] ** 2:
        return np.linalg.solve(a, b)
    columns = np.moveaxis(b, -2, 0)
    x = np.linalg.solve(a.reshape(a.shape[-2:]), columns.reshape(len(columns), -1))
    return np.moveaxis(x.reshape(columns.shape), 0, -2)


def _solve_vjp(g: Value, x: Value, a: Value, _b: Value) -> tuple[Value, Value]:
    share = apply(SOLVE, a.mT, g)
    return share @ -x.mT, share


SOLVE = Op("solve", Kind.MATRIX, _solved, (_solve_vjp,), joint=True)


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Value:
    a, b = matrices(a, square=True), array(b)
    return apply(SOLVE, a, b[:, None])[..., 0] if b.ndim == 1 else apply(SOLVE, a, matrices(b))


@implements(np.linalg.tensorinv)
def tensorinv(a: Value, ind: int = 2) -> Value:
    if ind <= 0:
        raise ValueError(f"tensorinv needs a positive `ind`, not {ind}.")
    return inv(a.reshape(math.prod(a.shape[ind:]), -1)).reshape(a.shape[ind:] + a.shape[:ind])


@implements(np.linalg.tensorsolve)
def tensorsolve(a: Any, b: Any, axes: Any = None) -> Value:
    a, b = array(a), array(b)
    if axes is not None:
        a = np.moveaxis(a, axes, range(-len(axes), 0))
    shape = a.shape[b.ndim - a.ndim :]  # as in NumPy, all of a's axes if b has as many
    size = math.prod(shape)
    if a.size != size * size:
        raise np.linalg.LinAlgError(f"tensorsolve cannot make a square of shape {a.shape}, for {b.shape}.")
    return solve(a.reshape(size, size), b.reshape(b.size)).reshape(shape)


def _at_constant_rank(g: Value, p: Value, a: Value) -> Value:
    """The share of A, for P = pinv(A). The order of products keeps them as small as A's shorter side."""
    if a.shape[-2] < a.shape[-1]:
        return _at_constant_rank(g.mT, p.mT, a.mT).mT
    pg = p @ adjoint(g)
    return adjoint(p) @ (pg - pg @ (p @ a) - adjoint(pg)) + (adjoint(g) - a @ pg) @ (p @ adjoint(p))


def _with_dropped(share: Value, a: Value, rcond: Value) -> Value:
    """Correct `share` for singular values that were cut off although they are not zero."""
    u, s, vh = svd(a, full_matrices=False)
    dropped = s[..., None, :] <= rcond * s[..., None, :1]
    u, vh = (keep(side, np.any(dropped, -1, keepdims=True)) for side in (u, vh))
    s = s / np.where(s[..., :1] == 0, 1, s[..., :1])
    pairs, low = dropped != dropped.mT, keep(s[..., None, :], dropped)
    inner = adjoint(u) @ share @ adjoint(vh)
    change = (low + low.mT) ** 2 * inner + s[..., None, :] * s[..., :, None] * adjoint(inner)
    return share + u @ (change / np.where(pairs, np.abs(gaps(s * s)), np.inf)) @ vh


def _pinv_vjp(g: Value, p: Value, a: Value, rcond: Value, cuts: bool, hermitian: bool = False) -> Value:
    share = _at_constant_rank(conjugate(g), p, a)
    return conjugate(_with_dropped(share, a, rcond) if cuts else share)


def _pseudoinverse(a: Value, rcond: Value, cuts: bool, hermitian: bool) -> Value:
    a = np.broadcast_to(a, np.broadcast_shapes(a.shape, rcond.shape))
    return np.linalg.pinv(a, rcond[..., 0, 0], hermitian)


# `cuts` says that the caller chose the cutoff, so that what it drops may be more than rounding noise.
_pinv = Op("pinv", Kind.MATRIX, _pseudoinverse, (_pinv_vjp, None))


@implements(np.linalg.pinv)
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = _UNSET) -> Value:
    a = matrices(a, square=hermitian)
    if rtol is not _UNSET:
        if rcond is not None:
            raise ValueError("pinv takes `rtol` or `rcond`, not both.")
        rcond = max(a.shape[-2:]) * np.finfo(a.dtype).eps if rtol is None else rtol
    cuts = rcond is not None and rtol is not None
    rcond = array(1e-15 if rcond is None else rcond)[..., None, None]
    return apply(_pinv, mirrored(a) if hermitian else a, rcond, cuts=cuts, hermitian=bool(hermitian))


def _least_squares(a: Value, b: Value, rcond: Value, cuts: bool) -> tuple[Value, Value, Value]:
    """All but the residuals, whose shape depends on the rank."""
    x, _, rank, s = np.linalg.lstsq(a, b, rcond)
    return x, rank, s


def _lstsq_vjp(gs: list[Value], bundle: Value, a: Value, b: Value, _rcond: Value, cuts: bool) -> list[Value]:
    (gx, _, g_values), (_, rank, s) = gs, parts(bundle)
    by_values = None if g_values is None else svdvals_vjp(g_values, s, a)
    if gx is None:
        return [by_values, None, None]
    # x = pinv(a) @ b. A cutoff in the middle of the gap gives pinv the same rank, however its own SVD rounds.
    kept, s = np.arange(s.size) < rank, s / np.where(s[:1] == 0, 1, s[:1])
    rcond = (np.min(s, initial=1, where=kept) + np.max(s, initial=0, where=~kept))[None, None] / 2
    p = apply(_pinv, a, rcond, cuts=cuts, hermitian=False)
    share = _pinv_vjp(gx @ b.mT, p, a, rcond, cuts)
    return [share if by_values is None else share + by_values, p.mT @ gx, None]


_lstsq = Several("lstsq", Kind.OPAQUE, _least_squares, _lstsq_vjp)


def _may_be_true(condition: Value) -> bool:
    """`jit` checks a truth value on each call. In `vmap` or a loop's body there is no single one."""
    layers = layers_of(condition)
    return not all(is_data(part) and part._node.layer.has_numbers for part in layers) or bool(condition)


@implements(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Value, ...]:
    a, b = matrices(a), array(b)
    columns = matrices(b[:, None] if b.ndim == 1 else b)
    if a.ndim != 2 or columns.ndim != 2:
        raise np.linalg.LinAlgError(f"lstsq takes no batches, but got shapes {a.shape} and {b.shape}.")
    m, n = a.shape
    a, cuts = cast(a, np.result_type(a.dtype, columns.dtype)), rcond is not None
    rcond = rcond if cuts else np.finfo(float).eps * max(m, n)
    x, rank, s = parts(apply(_lstsq, a, columns, rcond, cuts=cuts))
    # NumPy has no residuals below full rank. Where one shape must serve many calls, they are NaN.
    if m > n and _may_be_true(rank == n):
        error = columns - a @ x
        residuals = nan_where(rank < n, np.sum((error * conjugate(error)).real, 0))
    else:
        residuals = np.zeros(0, s.dtype)
    return (x[:, 0] if b.ndim == 1 else x).copy(), residuals, rank, s
