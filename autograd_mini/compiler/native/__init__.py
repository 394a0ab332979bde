"""The native back end: fused vector loops through LLVM, around NumPy for whatever they do not cover.

rewriting  some steps give way to cheaper ones, or to ones that have kernels (winners, sums, decompositions,
           complex_parts, spelled_out)
lowering   steps become tasks: loops over lazy expressions (forms, formulas, views, loops, lookahead)
fusion     tasks over the same loops become one kernel
stages     large kernels are cut into chunks, for threads and caches (slabs)
memory     intermediates get their places in one arena
kernels    each distinct kernel becomes LLVM assembly (tiles, maths, rarer_maths, gamma, factorisations, assembly)
linking    machine code and NumPy calls become one function (machine, runtime)
control    a `scan`, `while_loop` or `cond` becomes one LLVM function around its body's kernels
"""

from collections.abc import Callable, Sequence

from ...core.op import Function
from ...transforms.custom import UserOp
from .. import numpy_backend
from ..backends import compiling
from ..loops.loop import Control
from ..program import Program, Var
from .complex_parts import in_real_parts
from .control import NativeLoop, NeedsPython
from .decompositions import decomposed_once
from .fusion import fuse
from .linking import Linker, Recovery
from .lowering import Lowering
from .spelled_out import spelled_out
from .stages import stage
from .sums import with_sums_first
from .winners import with_single_winners


def compile_program(program: Program) -> Function:
    """A function from the inputs to a tuple of outputs, each with memory of its own."""

    def with_numpy() -> Function:
        return numpy_backend.compile_program(program)  # which names the bad index or the singular matrix

    def as_written() -> Function:
        return _native(_with_kernels(program), with_numpy)

    with compiling:
        if _calls_a_user(program):  # a rewrite's fallback would call that function a second time
            return _native(program, with_numpy)
        hopeful = with_sums_first(with_single_winners(in_real_parts(program)))
        return as_written() if hopeful is program else _native(_with_kernels(hopeful), as_written)


def _calls_a_user(program: Program) -> bool:
    ops = {step.op for step in program.steps}
    return any(
        isinstance(op, UserOp) or (isinstance(op, Control) and any(map(_calls_a_user, op.bodies)))
        for op in ops
    )


def _with_kernels(program: Program) -> Program:
    return spelled_out(decomposed_once(program), in_loop=False)


def _native(program: Program, fallback: Callable[[], Function]) -> Function:
    """`fallback` makes the function to run if the failure flag is raised."""
    with compiling:
        lowered = Lowering(program)
        steps = stage(fuse(lowered.planner.work))
        recovery = Recovery(program.inputs, fallback)
        return Linker(lowered.inputs, steps, lowered.outputs, recovery, _compile_loop).function()


def _compile_loop(op: Control, args: Sequence[Var]) -> Function:
    try:
        return NativeLoop(op, args)
    except NeedsPython:
        return op.driven(compile_program)
