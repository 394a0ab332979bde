"""Taking eigenvalues and singular values from the whole decomposition, where their gradient needs that anyway."""

from ...ops.linalg.spectra import EIGH, EIGVALSH, SVD, SVDVALS, eigh, svd
from ..program import Program, Var
from .rewriting import Rewriter


def decomposed_once(program: Program) -> Program:
    options = {(step.op, step.args[0]): step.kwargs for step in program.steps if step.op in (EIGH, SVD)}
    rewriter = Rewriter()

    def replace(step: Var, old: Var) -> Var | None:
        if step.op is EIGVALSH and options.get((EIGH, old.args[0])) == step.kwargs:
            return rewriter.traced(lambda a: eigh(a, **step.kwargs).eigenvalues, step.args[0])
        if step.op is SVDVALS and (SVD, old.args[0]) in options:
            return rewriter.traced(lambda a: svd(a, **options[SVD, old.args[0]]).S, step.args[0])
        return None

    return (
        rewriter.run(program, replace) if options else program
    )  # which finds the two decompositions to be one
