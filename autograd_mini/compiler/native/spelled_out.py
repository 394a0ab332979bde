"""Ops that have no kernel, spelled out in ops that have, so that a program need not leave machine code for them.

A matrix that is nearly singular, or not clearly positive definite, raises the failure flag. NumPy then takes over.
"""

import functools

import numpy as np

from ...core.op import Function, Kind, Value
from ...core.tensor import apply
from ...ops.axes import laid_along
from ...ops.elementwise import keep
from ...ops.linalg.determinants import COFACTORS, DET, SLOGDET
from ...ops.linalg.factors import CHOLESKY
from ...ops.linalg.inverses import INV, SOLVE
from ...ops.linalg.norms import NORM
from ..loops.tidying import inlined
from ..program import Program, Var
from .factorisations import FACTORED
from .formulas import supported
from .rewriting import Rewriter, failing_if

MAX_ROWS = 48
"""From here on, LAPACK repays the way back to Python."""
MAX_UNROLLED_ROWS = 6
"""Up to here a matrix can be taken entry by entry: in registers if in a loop, and in vectors across a large batch."""
_CANCELLED = 1e-12
"""A pivot this small beside what it came from might be zero for LAPACK, which rounds otherwise."""
LONGEST_LINE = 2048
"""Outside loops, NumPy finds the position of a longer line's extreme sooner."""


def spelled_out(program: Program, in_loop: bool) -> Program:
    rewriter, bundles = Rewriter(), dict[Var, list[Var]]()

    def replace(step: Var, _old: Var) -> Var | None:
        if step.args and step.args[0] in bundles:
            return bundles[step.args[0]][int(step.kwargs["index"])]
        if not (form := _form(step, in_loop)):
            return None
        results = inlined(functools.partial(form, **step.kwargs), step.args, rewriter.steps)
        if step.op is SLOGDET:
            bundles[step] = results
            return None
        return results[0]

    has_forms = any(_form(step, in_loop) for step in program.steps)
    return rewriter.run(program, replace) if has_forms else program


def _form(step: Var, in_loop: bool) -> Function | None:
    if not step.op or not (form := _FORMS.get(step.op.forward)):
        return None
    x = step.args[0]
    if step.op.kind is not Kind.MATRIX:
        is_position = step.op.kind is Kind.ALONG_AXIS
        is_short = not is_position or in_loop or x.shape[step.kwargs["axis"]] <= LONGEST_LINE
        return form if x.size and supported(x.dtype) and is_short else None
    n, sides = x.shape[-1], step.args[1].size if step.op is SOLVE else 0
    if n > MAX_ROWS or not all(a.size and a.dtype == x.dtype in (np.float32, float) for a in step.args):
        return None
    repays_compiling = in_loop or x.size >= 8 * n**6 + 64  # unrolled code grows steeply with n
    if n <= MAX_UNROLLED_ROWS and repays_compiling:
        return functools.partial(_in_float64, form, Unrolled)
    # LAPACK is quicker with many right-hand sides, and factors one matrix only once for a whole batch of them.
    if sides and (step.shape[:-2] != x.shape[:-2] or n * sides > 4 * MAX_ROWS * x.size):
        return None
    return functools.partial(_in_float64, form, InMemory)


def _in_float64(form: Function, method: "Method", a: Value, *others: Value, **options: Value) -> list[Value]:
    """As in NumPy, float32 is only the dtype of the results."""
    return [out.astype(a.dtype) for out in form(method, a.astype(float), *others, **options)]


def _position(extreme: Function, x: Value, axis: int, keepdims: bool = False) -> list[Value]:
    """The first of equals, or the first NaN, which has made the extreme NaN too."""
    n = x.shape[axis]
    is_found = (x == extreme(x, axis, keepdims=True)) | (x != x)
    return [np.min(np.where(is_found, laid_along(np.arange(n), axis, x.ndim), n), axis, keepdims=keepdims)]


class InMemory:
    """Factorisations by a routine with loops."""

    @staticmethod
    def solve(a: Value, b: Value) -> Value:
        both = np.concatenate([a, np.broadcast_to(b, (*a.shape[:-1], b.shape[-1]))], -1, dtype=float)
        return apply(FACTORED, both, routine="eliminate")[..., a.shape[-1] :]

    @staticmethod
    def pivots(a: Value) -> Value:
        """Along the last axis, numbers whose product is the determinant."""
        factored = apply(FACTORED, a, routine="eliminate")
        return factored.reshape(*a.shape[:-2], -1)[..., :: a.shape[-1] + 1]

    @staticmethod
    def cholesky(a: Value) -> Value:
        upper = apply(FACTORED, a.mT, routine="cholesky")
        return keep(upper.mT, np.tri(a.shape[-1], dtype=bool))


class Unrolled:
    """The same, with a step for each operation on an entry."""

    @staticmethod
    def solve(a: Value, b: Value) -> Value:
        """Each row of `b` is one more entry in a row of `a`, whose own entries get an axis to broadcast with it."""
        n = a.shape[-1]
        rows = [
            [*row, b[..., i, :]] for i, row in enumerate(_entries(a[..., None, :, :] if a.ndim > 2 else a))
        ]
        _triangular(rows)
        for i in reversed(range(n)):
            for j in range(i + 1, n):
                rows[i][n] = rows[i][n] - rows[i][j] * rows[j][n]
            rows[i][n] = rows[i][n] / rows[i][i]
        return np.stack([row[n] for row in rows], -2)

    @staticmethod
    def pivots(a: Value) -> Value:
        sign = _triangular(rows := _entries(a))
        return np.stack([row[i] if i else sign * row[i] for i, row in enumerate(rows)], -1)

    @staticmethod
    def cholesky(a: Value) -> Value:
        rows = _entries(a)
        for i, row in enumerate(rows):
            for j in range(i + 1):
                for k in range(j):
                    row[j] = row[j] - row[k] * rows[j][k]
                if j < i:
                    row[j] = row[j] / rows[j][j]
            row[i] = np.sqrt(failing_if(~(row[i] > _CANCELLED * a[..., i, i]), row[i]))
            row[i + 1 :] = map(np.zeros_like, row[i + 1 :])
        return np.stack([np.stack(row, -1) for row in rows], -2)


Method = type[InMemory | Unrolled]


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
        scale = functools.reduce(np.add, [np.abs(row[k]) for row in rows[: k + 1]])
        top[k] = failing_if(~(np.abs(top[k]) > _CANCELLED * scale), top[k])
        for row in rows[k + 1 :]:
            factor = row[k] / top[k]
            row[k + 1 :] = [x - factor * above for x, above in zip(row[k + 1 :], top[k + 1 :])]
    return sign


def _inv(method: Method, a: Value) -> list[Value]:
    return [method.solve(a, np.eye(a.shape[-1], dtype=a.dtype))]


def _slogdet(method: Method, a: Value) -> list[Value]:
    pivots = method.pivots(a)
    return [1 - 2 * ((pivots < 0).sum(-1) & 1), np.log(np.abs(pivots)).sum(-1)]


def _det(method: Method, a: Value) -> list[Value]:
    """A few moderate pivots cannot overflow on the way. More go through their logarithms, as in NumPy."""
    if a.shape[-1] > MAX_UNROLLED_ROWS:
        sign, logarithm = _slogdet(method, a)
        return [sign * np.exp(logarithm)]
    pivots = [
        failing_if((np.abs(p) > 1e50) | (np.abs(p) < 1e-50), p) for p in np.moveaxis(method.pivots(a), -1, 0)
    ]
    return [functools.reduce(np.multiply, pivots)]


def _cofactors(method: Method, a: Value, det: Value) -> list[Value]:
    inverse = _inv(method, a)[0].mT
    is_singular = np.abs(a * inverse).sum((-2, -1), keepdims=True) > 1e8
    return [failing_if(is_singular | (np.abs(det) < np.finfo(det.dtype).tiny), det) * inverse]


_FORMS: dict[Function, Function] = {
    SOLVE.forward: lambda method, a, b: [method.solve(a, b)],
    INV.forward: _inv,
    DET.forward: _det,
    SLOGDET.forward: _slogdet,
    COFACTORS.forward: _cofactors,
    CHOLESKY.forward: lambda method, a, upper: [method.cholesky(a.mT).mT if upper else method.cholesky(a)],
    NORM.forward: lambda x, **options: [NORM.forward(x, **options)],
    np.argmax: functools.partial(_position, np.max),
    np.argmin: functools.partial(_position, np.min),
}
