"""The native back end: fused vector loops through LLVM, around NumPy for whatever they do not cover.

lowering   steps become tasks: loops over lazy expressions (formulas, views, loops, lookahead)
fusion     tasks over the same loops become one kernel
stages     large kernels are cut into chunks, for threads and caches
memory     intermediates get their places in one arena
kernels    each distinct kernel becomes LLVM assembly (tiles, maths, assembly)
linking    machine code and NumPy calls become one function (machine, runtime)
control    a `scan`, `while_loop` or `cond` becomes one LLVM function around its body's kernels (spelled_out)
"""

from collections.abc import Sequence

from ...core.op import Function
from ..backends import compiling
from ..loops.loop import Control
from ..program import Program, Var
from .control import NativeLoop, NeedsPython
from .fusion import fuse
from .linking import Linker
from .lowering import Lowering
from .stages import stage


def compile_program(program: Program) -> Function:
    """A function from the inputs to a tuple of outputs, each with memory of its own."""
    with compiling:
        lowered = Lowering(program)
        steps = stage(fuse(lowered.planner.work))
        return Linker(program, lowered.inputs, steps, lowered.outputs, _compile_loop).function()


def _compile_loop(op: Control, args: Sequence[Var]) -> Function:
    try:
        return NativeLoop(op, args)
    except NeedsPython:
        return op.driven(compile_program)
