"""What a step's later uses say about how to lower it."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence

from ...core.op import Shape
from ...ops.basic import ADD, MATMUL, MULTIPLY, TRANSPOSE
from ...ops.indexing import ASSIGN
from ...ops.shapes import RESHAPE
from ..program import Program, Var
from .loops import TALL


def demands(program: Program) -> tuple[dict[Var, Sequence[int]], set[Var]]:
    """The layouts that outputs need, and the variables that will have to be stored in any case."""
    orders: dict[Var, Sequence[int]] = {var: range(var.ndim) for var in program.outputs}
    stored = set(program.outputs)
    for step in reversed(program.steps):
        x = step.args[0] if step.args else step
        if step.op is MATMUL and step.size > 1:
            stored.update(arg for arg in step.args if not is_scaled_in_the_loop(arg, step))
            if (right := step.args[1]).op is TRANSPOSE and right.shape[-1] >= TALL and right.args[0].op:
                orders.setdefault(right, range(right.ndim))  # computed as the product will read it
        elif step.op is ASSIGN and x.op is ASSIGN and step in orders:
            orders.setdefault(x, orders[step])
        elif step.op in (RESHAPE, TRANSPOSE):
            if step in stored:
                stored.add(x)
            if step.op is TRANSPOSE and step in orders:
                orders.setdefault(x, [step.kwargs["axes"][i] for i in orders[step]])
            elif step.op is RESHAPE and (
                _joins_axes(x.shape, step.shape) or list(orders.get(step, [-1])) == list(range(step.ndim))
            ):
                orders.setdefault(x, range(x.ndim))
    return orders, stored


def has_short_rows(var: Var) -> bool:
    return not var.shape or var.shape[-1] < 8


def by_columns(shape: Shape) -> list[int] | None:
    """The layout with the long axis last, for an array with very many rows that are too short for vectors."""
    tall = max(range(len(shape)), key=shape.__getitem__, default=0)
    if len(shape) < 2 or shape[tall] < TALL or not 1 < math.prod(shape[tall + 1 :]) <= 64:
        return None
    return [*range(tall), *range(tall + 1, len(shape)), tall]


def is_scaled_in_the_loop(x: Var, product: Var) -> bool:
    """Whether `x` is a multiple of a matrix whose entries `product` reads too few times to repay storing it."""
    is_multiple = x.op is MULTIPLY and x.ndim > 1 and not all(arg.shape for arg in x.args)
    return is_multiple and product.size * product.args[0].shape[-1] <= 2 * x.size


def added_products(program: Program, uses: Counter[Var]) -> dict[Var, Var]:
    """For each addition that is the only use of a matrix product, that product."""
    return {
        step: x
        for step in program.steps
        if step.op is ADD and step.dtype.char in "fd" and step.size and step.args[0] is not step.args[1]
        for x in step.args
        if x.op is MATMUL and uses[x] == 1 and x.shape == step.shape
        if all(var.dtype == step.dtype for var in (*step.args, *x.args))
        if all(arg.ndim > 1 for arg in x.args) and 1 < x.args[0].shape[-1] <= 2048
    }


def _joins_axes(shape: Shape, to: Shape) -> bool:
    return not {*itertools.accumulate(shape, int.__mul__), 1} <= {*itertools.accumulate(to, int.__mul__), 1}
