"""The processor that kernels are made for, and LLVM as the means to get there."""

import functools
import weakref
from typing import NamedTuple

import llvmlite.binding as llvm

from ..backends import compiling


class Machine(NamedTuple):
    cpu: str
    features: str
    vector_bytes: int
    registers: int


@functools.cache
def host() -> Machine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features()
    width = 64 if features.get("avx512bw") else 32 if features.get("avx2") else 16
    registers = 32 if width == 64 or not llvm.get_process_triple().startswith("x86") else 16
    return Machine(llvm.get_host_cpu_name(), features.flatten(), width, registers)


class Library:
    """Machine code for some LLVM assembly. It lives as long as this object."""

    def __init__(self, assembly: str, optimise: bool = True, inline: bool = False) -> None:
        """With `inline`, small functions merge into their callers, and what is on the stack goes to registers."""
        machine = host()
        target = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
            machine.cpu, machine.features, opt=int(optimise), jit=True
        )
        # A context of its own frees the module's types and constants with it. The emitter has hoisted,
        # unrolled and vectorised already, so no other optimisation pass is run.
        context = llvm.create_context()
        module = llvm.parse_assembly(assembly, context)
        if inline:
            _inline(module, target)
        self._engine = llvm.create_mcjit_compiler(module, target)
        # Unlike __del__, this keeps both from the cycle collector, which would finalise them in any order.
        weakref.finalize(self, _free, self._engine, context).atexit = False
        self._engine.finalize_object()

    def address(self, function: str) -> int:
        return int(self._engine.get_function_address(function))


def _inline(module: llvm.ModuleRef, target: llvm.TargetMachine) -> None:
    module.triple, module.data_layout = target.triple, str(target.target_data)
    passes = llvm.create_new_module_pass_manager()
    passes.add_loop_unroll_pass()
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options()))


def _free(engine: llvm.ExecutionEngine, context: llvm.ContextRef) -> None:
    with compiling:
        engine.close()  # first, because its module lives in the context
        context.close()
