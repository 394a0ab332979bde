"""Replacing some steps of a program by a function in NumPy spelling."""

from collections.abc import Callable

import numpy as np

from ...core.op import Function, Value
from ...ops.softmax import in_range
from ..loops.tidying import inlined
from ..program import Program, Var
from ..simplify import Builder


def failing_if(is_bad: Value, x: Value) -> Value:
    """`x`. Computing it where `is_bad` holds raises the failure flag, as a bad index does, and the fallback runs.

    The check is a factor of 1, so that it is kept for just as long as `x` is needed.
    """
    return x * (1 - in_range(is_bad.astype(np.int64), 1)).astype(x.dtype)


class Rewriter:
    def __init__(self) -> None:
        self.steps: list[Var] = []

    def traced(self, f: Function, *args: Var) -> Var:
        """Add the steps of `f(*args)`."""
        return inlined(lambda *xs: [f(*xs)], args, self.steps)[0]

    def run(self, program: Program, replace: Callable[[Var, Var], Var | None]) -> Program:
        """`replace` sees each step with its new arguments, and as it was. If it replaces none, `program` comes back."""
        new: dict[Var, Var] = {}
        is_changed = False
        for old in program.steps:
            step = Var(
                old.layer,
                old.shape,
                old.dtype,
                old.op,
                [new.get(a, a) for a in old.args],
                old.kwargs,
                old.weak,
            )
            self.steps.append(step)
            new[old] = replace(step, old) or step
            is_changed |= new[old] is not step
        if not is_changed:
            return program
        rewritten = Program(program.inputs, self.steps, [new.get(out, out) for out in program.outputs])
        return Builder(move_scales=True, signed_zeros=True).run(rewritten.pruned())
