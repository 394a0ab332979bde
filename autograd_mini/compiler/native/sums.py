"""Summing an operand in place of a product: Σⱼ (AB)ᵢⱼ is A times the sum of B's columns."""

from collections import Counter

import numpy as np

from ...core.op import Value
from ...ops.basic import MATMUL, NEGATIVE, SUM, TRANSPOSE
from ..program import Program, Var
from .rewriting import Rewriter, failing_if

FEWEST_ENTRIES = 4096


def with_sums_first(program: Program) -> Program:
    """Such sums are the gradients of what is broadcast before a product, as μ is in `(x - μ) @ W`."""
    uses = Counter([*program.outputs, *(arg for step in program.steps for arg in step.args)])
    wanted = {step for step in program.steps if step.op is SUM and {uses[x] for x in _path(step)} == {1}}
    if not wanted:
        return program
    rewriter = Rewriter()
    return rewriter.run(program, lambda step, old: _summed_first(rewriter, step) if old in wanted else None)


def _path(total: Var) -> list[Var]:
    """The steps from a sum's argument back to a large product of matrices, if they only turn or negate it."""
    path = [total.args[0]]
    while path[-1].op in (NEGATIVE, TRANSPOSE):
        path.append(path[-1].args[0])
    product = path[-1]
    if product.op is not MATMUL or product.size < FEWEST_ENTRIES or product.dtype.char not in "fd":
        return []
    return path if all(x.ndim > 1 and x.dtype == product.dtype for x in product.args) else []


def _summed_first(rewriter: Rewriter, total: Var) -> Var | None:
    *moves, product = _path(total)
    axes = set(total.kwargs["axis"])
    for move in moves:
        axes = {move.kwargs["axes"][i] for i in axes} if move.op is TRANSPOSE else axes
    sums_rows, sums_columns = product.ndim - 2 in axes, product.ndim - 1 in axes

    def result(a: Value, b: Value) -> Value:
        y = (a.sum(-2, keepdims=True) if sums_rows else a) @ (b.sum(-1, keepdims=True) if sums_columns else b)
        for move in moves[::-1]:
            y = y.transpose(move.kwargs["axes"]) if move.op is TRANSPOSE else np.negative(y)
        y = y.sum(**total.kwargs)
        return failing_if(~np.isfinite(y), y)  # in the order written, it might be finite, or NaN and not inf

    return rewriter.traced(result, *product.args) if sums_rows or sums_columns else None
