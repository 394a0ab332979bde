"""Taking eigenvalues and singular values from the whole decomposition, where their gradient needs that anyway."""

from ...core.op import Function
from ...ops.linalg.spectra import EIGH, EIGVALSH, SVD, SVDVALS, eigh, svd
from ..program import Program, Var
from .rewriting import Rewriter


def decomposed_once(program: Program) -> Program:
    wholes = {(step.op, step.args[0]): step for step in program.steps if step.op in (EIGH, SVD)}
    formulas: list[Function | None] = [None] * len(program.steps)
    for place, step in enumerate(program.steps if wholes else ()):
        if (
            step.op is EIGVALSH
            and (whole := wholes.get((EIGH, step.args[0])))
            and whole.kwargs == step.kwargs
        ):
            formulas[place] = lambda a, options=whole.kwargs: eigh(a, **options).eigenvalues
        elif step.op is SVDVALS and (whole := wholes.get((SVD, step.args[0]))):
            formulas[place] = lambda a, options=whole.kwargs: svd(a, **options).S
    if not any(formulas):
        return program
    rewriter, remaining = Rewriter(), iter(formulas)

    def replace(step: Var) -> Var | None:
        return rewriter.traced(formula, step.args[0]) if (formula := next(remaining)) else None

    return rewriter.run(program, replace)  # which finds the two decompositions to be one
