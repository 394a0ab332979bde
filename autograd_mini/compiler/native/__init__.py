"""The native back end: fused vector loops through LLVM, around NumPy for whatever they do not cover.

lowering   steps become tasks: loops over lazy expressions (formulas, views, loops, lookahead)
fusion     tasks over the same loops become one kernel
stages     large kernels are cut into chunks, for threads and caches
memory     intermediates get their places in one arena
kernels    each distinct kernel becomes LLVM assembly (tiles, maths, assembly)
linking    machine code and NumPy calls become one function (machine, runtime)
"""

from ...core.op import Function
from ..backends import compiling
from ..program import Program
from .fusion import fuse
from .linking import Linker
from .lowering import Lowering
from .stages import stage


def compile_program(program: Program) -> Function:
    """A function from the inputs to a tuple of outputs, each with memory of its own."""
    with compiling:
        lowered = Lowering(program)
        return Linker(program, lowered.inputs, stage(fuse(lowered.planner.work)), lowered.outputs).function()
