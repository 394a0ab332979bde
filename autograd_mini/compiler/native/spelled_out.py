"""Ops that have no kernel, spelled out in ops that have, so that a loop need not leave machine code for them.

A matrix that is singular, or not positive definite, raises the flag for a bad index. NumPy then runs the loop.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from ...core.op import Function, Kind, Value
from ...core.tensor import apply
from ...ops.axes import laid_along
from ...ops.indexing import ASSIGN
from ...ops.linalg.determinants import COFACTORS, DET, SLOGDET
from ...ops.linalg.factors import CHOLESKY
from ...ops.linalg.inverses import INV, SOLVE
from ...ops.linalg.norms import NORM
from ...ops.softmax import CHECK_RANGE
from ..loops.tidying import inlined
from ..program import Program, Var
from ..simplify import simplify

MAX_ROWS = 6
MAX_WRITES = 16


def spelled_out(body: Program) -> Program:
    steps: list[Var] = []
    new: dict[Var, Var] = {}
    bundles: dict[Var, list[Var]] = {}
    for step in body.steps:
        args = [new.get(arg, arg) for arg in step.args]
        if step.op and _is_worth_it(step) and (form := _FORMS.get(step.op.forward)):
            bundles[step] = inlined(functools.partial(form, **step.kwargs), args, steps)
            new[step] = bundles[step][0]
        elif step.args[0] in bundles and step.args[0].op is SLOGDET:
            new[step] = bundles[step.args[0]][step.kwargs["index"]]
        else:
            new[step] = Var(step.layer, step.shape, step.dtype, step.op, args, step.kwargs, step.weak)
            steps.append(new[step])
    if not bundles:
        return body
    return simplify(Program(body.inputs, steps, [new.get(out, out) for out in body.outputs]))


def _is_worth_it(step: Var) -> bool:
    x = step.args[0]
    if step.op is ASSIGN:
        return step.kwargs["key"] is None and 0 < step.args[1].size <= MAX_WRITES
    if step.op and step.op.kind is Kind.MATRIX:
        return x.shape[-1] <= MAX_ROWS and all(
            a.size and a.dtype == x.dtype in (np.float32, float) for a in step.args
        )
    return x.size > 0 and x.dtype.kind != "c"


def _assign(x: Value, values: Value, places: Value, key: None) -> list[Value]:
    for value, place in zip(np.broadcast_to(values, places.shape), places):
        x = np.where(np.arange(len(x)) == place, value, x)
    return [x]


def _position(extreme: Function, x: Value, axis: int, keepdims: bool = False) -> list[Value]:
    """The first of equals, or the first NaN, which has made the extreme NaN too."""
    n = x.shape[axis]
    is_found = (x == extreme(x, axis, keepdims=True)) | (x != x)
    return [np.min(np.where(is_found, laid_along(np.arange(n), axis, x.ndim), n), axis, keepdims=keepdims)]


def _unless(is_bad: Value, x: Value) -> Value:
    return x * (1 - apply(CHECK_RANGE, is_bad.astype(np.int64), size=1)).astype(x.dtype)


def _entries(a: Value) -> list[list[Value]]:
    return [[a[..., i, j] for j in range(a.shape[-1])] for i in range(a.shape[-2])]


def _triangular(rows: list[list[Value]]) -> Value:
    """Gaussian elimination in place, with partial pivoting. Returns the sign of the permutation."""
    sign = np.ones_like(rows[0][0])
    for k, top in enumerate(rows):
        for row in rows[k + 1 :]:
            swap = np.abs(row[k]) > np.abs(top[k])
            sign = np.where(swap, -sign, sign)
            for j in range(k, len(row)):
                top[j], row[j] = np.where(swap, row[j], top[j]), np.where(swap, top[j], row[j])
        top[k] = _unless(top[k] == 0, top[k])
        for row in rows[k + 1 :]:
            factor = row[k] / top[k]
            row[k + 1 :] = [x - factor * above for x, above in zip(row[k + 1 :], top[k + 1 :])]
    return sign


def _solve(a: Value, b: Value) -> list[Value]:
    """Each row of `b` is one more entry in a row of `a`, whose own entries get an axis to broadcast with it."""
    n = a.shape[-1]
    rows = [[*row, b[..., i, :]] for i, row in enumerate(_entries(a[..., None, :, :] if a.ndim > 2 else a))]
    _triangular(rows)
    for i in reversed(range(n)):
        for j in range(i + 1, n):
            rows[i][n] = rows[i][n] - rows[i][j] * rows[j][n]
        rows[i][n] = rows[i][n] / rows[i][i]
    return [np.stack([row[n] for row in rows], -2)]


def _inv(a: Value) -> list[Value]:
    return _solve(a, np.eye(a.shape[-1], dtype=a.dtype))


def _pivots(a: Value) -> tuple[Value, Value]:
    sign = _triangular(rows := _entries(a))
    return sign, [row[i] for i, row in enumerate(rows)]


def _det(a: Value) -> list[Value]:
    sign, pivots = _pivots(a)
    return [math.prod(pivots, start=sign)]


def _slogdet(a: Value) -> list[Value]:
    sign, pivots = _pivots(a)
    return [math.prod(map(np.sign, pivots), start=sign), np.log(np.abs(np.stack(pivots, -1))).sum(-1)]


def _cofactors(a: Value, det: Value) -> list[Value]:
    inverse = _inv(a)[0].mT
    is_singular = np.abs(a * inverse).sum((-2, -1), keepdims=True) > 1e8
    return [_unless(is_singular | (np.abs(det) < np.finfo(a.dtype).tiny), det) * inverse]


def _cholesky(a: Value, upper: bool) -> list[Value]:
    rows = _entries(a.mT if upper else a)
    for i, row in enumerate(rows):
        for j in range(i + 1):
            for k in range(j):
                row[j] = row[j] - row[k] * rows[j][k]
            row[j] = row[j] / rows[j][j] if j < i else np.sqrt(_unless(~(row[j] > 0), row[j]))
        row[i + 1 :] = map(np.zeros_like, row[i + 1 :])
    lower = np.stack([np.stack(row, -1) for row in rows], -2)
    return [lower.mT if upper else lower]


_FORMS: dict[Function, Callable[..., list[Value]]] = {
    SOLVE.forward: _solve,
    INV.forward: _inv,
    DET.forward: _det,
    SLOGDET.forward: _slogdet,
    COFACTORS.forward: _cofactors,
    CHOLESKY.forward: _cholesky,
    NORM.forward: lambda x, **options: [NORM.forward(x, **options)],
    ASSIGN.forward: _assign,
    np.argmax: functools.partial(_position, np.max),
    np.argmin: functools.partial(_position, np.min),
}
