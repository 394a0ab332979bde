"""Solving a linear equation with one factorisation, for the solution and for its derivatives of every order.

If A x = b, the share of b is the u that solves Aᵀ u = g, and the share of A is -u xᵀ. So the rule is this same
op again, with the same factors. They are the result of an op of their own, through which no gradient flows.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..drop_in import Function, Value
from ..extend import Bundle, Kind, Op, ToldWhatIsWanted, apply, array, batched_by


class Equation(NamedTuple):
    """A kind of linear equation, whose coefficients are held in one or more matrices."""

    factor: Function
    """From the matrices to a function `solve(b, transposed)`."""
    shares: Function
    """From u and x to the share of each matrix."""
    by_columns: bool = True
    """Each column of b is an equation of its own."""
    worth_keeping: bool = True
    """If not, `factor` costs nothing, and is called for each solve."""

    def __repr__(self) -> str:
        return self.factor.__name__.strip("_")


def solution(equation: Equation, b: Value, *matrices: Value, transposed: bool = False) -> Value:
    """x, for a vector or matrices b. As in SciPy, any axes before the last two are batches."""
    b = array(b)
    dtype = np.result_type(*(floating(x).dtype for x in (b, *matrices)))
    matrices = tuple(matrix if matrix.dtype == dtype else matrix.astype(dtype) for matrix in matrices)
    if not b.size:  # LAPACK refuses
        return b.astype(dtype)
    factors = apply(_FACTOR, *matrices, equation=equation) if equation.worth_keeping else 0
    columns = b[:, None] if b.ndim == 1 else b
    x = apply(_SOLVE, factors, columns, *matrices, equation=equation, transposed=transposed)
    return x[..., 0] if b.ndim == 1 else x


def floating(x: Any) -> Value:
    """`x` in a dtype that LAPACK takes."""
    x = array(x)
    return x if x.dtype.char in "fdFD" else x.astype(float)


def on_batches(op: Op) -> Op:
    """Tell `vmap` that `op` broadcasts matrices, but that its factors, which have no axes, are to be left alone."""

    def rule(size: int, batched: list[bool], *args: Value, **kwargs: Any) -> Value:
        ndim = max(len(getattr(arg, "shape", ())) - flag for arg, flag in zip(args, batched))
        aligned = (
            arg.reshape(size, *[1] * (ndim + 1 - arg.ndim), *arg.shape[1:]) if flag and arg.shape else arg
            for arg, flag in zip(args, batched)
        )
        return apply(op, *aligned, **kwargs)

    return batched_by(op, rule)


def over_batches(functions: Any, b: NDArray[Any], *args: Any, by_columns: bool = True) -> Value:
    """`function(matrix, *args)` for an array of linear functions, broadcast against the matrices in `b`."""
    if b.ndim == 2 and not functions.ndim:
        return functions.item()(b, *args)
    batch = np.broadcast_shapes(functions.shape, b.shape[:-2])
    b = np.broadcast_to(b, (*batch, *b.shape[-2:]))
    if functions.size == 1 and by_columns:  # as in a Jacobian, whose rows then all go in one call
        columns = np.moveaxis(b, -2, 0)
        out = functions.item()(columns.reshape(len(columns), -1), *args)
        return np.moveaxis(out.reshape(len(out), *columns.shape[1:]), 0, -2)
    functions = np.broadcast_to(functions, batch)
    out = np.stack([functions[index](b[index], *args) for index in np.ndindex(batch)])
    return out.reshape(*batch, *out.shape[1:])


def for_each(make: Function, *matrices: NDArray[Any]) -> NDArray[Any]:
    """An array of objects: what `make` gives for each example in the batches of `matrices`."""
    made = np.empty(_batch(matrices), object)
    if not made.ndim:
        made[()] = make(*matrices)
        return made
    matrices = tuple(np.broadcast_to(matrix, (*made.shape, *matrix.shape[-2:])) for matrix in matrices)
    for index in np.ndindex(made.shape):
        made[index] = make(*(matrix[index] for matrix in matrices))
    return made


def _batch(matrices: tuple[NDArray[Any], ...]) -> tuple[int, ...]:
    shapes = [matrix.shape[:-2] for matrix in matrices]
    return np.broadcast_shapes(*shapes) if any(shapes) else ()


def _factor(*matrices: NDArray[Any], equation: Equation) -> Bundle:
    factors = Bundle()
    factors.notes = for_each(equation.factor, *matrices)
    return factors


def _solve(
    factors: Any, b: NDArray[Any], *matrices: NDArray[Any], equation: Equation, transposed: bool
) -> Value:
    solvers = factors.notes if equation.worth_keeping else for_each(equation.factor, *matrices)
    b = b.astype(matrices[0].dtype, copy=False)
    return over_batches(solvers.reshape(_batch(matrices)), b, transposed, by_columns=equation.by_columns)


def _solve_vjp(
    wanted: list[int],
    g: Value,
    x: Value,
    factors: Value,
    _b: Value,
    *matrices: Value,
    equation: Equation,
    transposed: bool,
) -> list[Value]:
    u = apply(_SOLVE, factors, g, *matrices, equation=equation, transposed=not transposed)
    if wanted == [1]:
        return [None, u]
    return [None, u, *(equation.shares(x, u) if transposed else equation.shares(u, x))]


_FACTOR = on_batches(Op("factor", Kind.OPAQUE, _factor))
_SOLVE = on_batches(ToldWhatIsWanted("solve_factored", Kind.OPAQUE, _solve, (_solve_vjp,), joint=True))
