"""Joining stages and NumPy calls into one Python function."""

import functools
import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.op import Function, Kind
from ...ops.several import Bundle
from ...transforms.custom import UserOp
from .. import numpy_backend
from ..loops.loop import Control
from ..program import Var
from ..script import Script, row
from . import kernels, memory, runtime
from .expressions import Buffer, Call, Ref, dense_strides
from .fusion import Kernel
from .machine import Library
from .stages import Stage, touched

ARENA, CONSTANTS = 0, 1
"""The first two slots. Each input, output and NumPy result has another.

Constants are reached by their whole address, from a base of 0, so that an arena fits any program.
"""


class Executable:
    """A program's machine code, constants and tables."""

    def __init__(self, steps: list[Stage | Call]) -> None:
        uses = [touched(step) for step in steps]
        offsets, self.scratch_size = memory.plan(uses)
        buffers = list(dict.fromkeys(itertools.chain(*uses)))
        arrays = [buffer for buffer in buffers if buffer.array]
        header = -(-8 * (len(arrays) + 3) // memory.ALIGNMENT) * memory.ALIGNMENT  # a flag, then the bases
        self.places = {buffer: (ARENA, header + offset) for buffer, offset in offsets.items()}
        self.places |= {buffer: (slot, 0) for slot, buffer in enumerate(arrays, CONSTANTS + 1)}
        self._lay_out([buffer for buffer in buffers if buffer.constant is not None])
        self._compile([kernel for step in steps if isinstance(step, Stage) for kernel in step.kernels])
        self.pool = memory.pool_for(header + self.scratch_size)

    def _lay_out(self, constants: list[Buffer]) -> None:
        rooms = [
            8 if b.nbytes <= 8 else -(-b.nbytes // memory.ALIGNMENT) * memory.ALIGNMENT for b in constants
        ]
        self.constants, offset = memory.aligned(sum(rooms)), 0
        for room, buffer in sorted(zip(rooms, constants), key=lambda pair: -pair[0]):
            place = self.constants[offset : offset + buffer.nbytes]
            place[:] = buffer.constant.reshape(-1).view(np.uint8)
            buffer.constant = place  # frees the copy that it had
            self.places[buffer] = CONSTANTS, offset
            offset += room

    def _compile(self, all_kernels: list[Kernel]) -> None:
        """Compile each distinct kernel, and make the table of (function, operands) for all of them in turn."""
        distinct: dict[Any, tuple[int, Kernel]] = {}
        calls, words, constants = [], list[int](), self.constants.ctypes.data
        for kernel in all_kernels:
            origins = kernels.operands(kernel)
            number, _ = distinct.setdefault(kernels.identity(kernel, origins), (len(distinct), kernel))
            calls.append((number, len(words)))
            for buffer, origin in origins.items():
                slot, offset = self.places[buffer]
                words += (
                    slot,
                    offset + origin * buffer.dtype.itemsize + (constants if slot == CONSTANTS else 0),
                )
        if distinct:
            self.library = Library(kernels.module([kernel for _, kernel in distinct.values()]))
        functions = [self.library.address(f"k{number}") for number in range(len(distinct))]
        self.operands = np.array(words, np.int64)
        start = self.operands.ctypes.data
        self.calls = np.array([(functions[number], start + 8 * word) for number, word in calls], np.int64)

    def new_arena(self) -> NDArray[np.uint8]:
        arena = memory.aligned(self.pool.size)
        arena[8:24].view(np.int64)[:] = arena.ctypes.data, 0  # the bases of the first two slots
        return arena


class Linker:
    def __init__(
        self,
        inputs: list[Buffer],
        steps: list[Stage | Call],
        outputs: list[Buffer],
        recovery: "Recovery",
        run_loop: Callable[[Control, Sequence[Var]], Function],
    ) -> None:
        self.executable, self.script = Executable(steps), Script()
        self.inputs, self.steps, self.outputs = inputs, steps, outputs
        self.parameters = {buffer: self.script.local() for buffer in inputs}
        self.names = dict(self.parameters)
        self.unseen = dict.fromkeys(b for b in inputs if b in self.executable.places)  # by the runtime
        self.next_call = self.executable.calls.ctypes.data
        self.calls = [step.step for step in steps if isinstance(step, Call)]
        self.uses_blas = any(map(_is_large_blas_call, self.calls))
        self.recovery, self.run_loop = recovery, run_loop

    def function(self) -> Function:
        script, bind = self.script, self.script.bind
        for buffer in self.unseen:
            if buffer.array and not buffer.array.shape:
                self.names[buffer] = script.local(
                    f"{bind(np.asarray)}({self.names[buffer]}, {bind(buffer.dtype)})"
                )
        script.lines += [
            f"free = {bind(self.executable.pool)}.free",
            "try: arena = free.pop()",
            f"except IndexError: arena = {bind(self.executable)}.new_arena()",
        ]
        stages: list[Stage] = []
        dead: list[Buffer] = []
        ends, kept = memory.last_uses(list(map(touched, self.steps))), {*self.inputs, *self.outputs}
        for place, step in enumerate(self.steps):
            if isinstance(step, Stage):
                stages.append(step)
            else:
                if stages or place == 0:  # the first run also checks the inputs' layouts
                    self._run(stages)
                for buffer in dead:
                    script.lines.append(f"del {self.names[buffer]}")
                    self.unseen.pop(buffer, None)
                stages, dead = [], []
                self._call(step)
            dead += [buffer for buffer in ends[place] if buffer.array and buffer not in kept]
        if stages:
            self._run(stages)
        script.lines += [
            "free.append(arena)",
            f"return ({row(self.names[buffer] for buffer in self.outputs)})",
        ]
        function = script.function(list(self.parameters.values()))
        self.recovery.function = weakref.ref(function)
        return np.errstate(all="ignore")(function) if self.calls else function

    def _run(self, stages: list[Stage]) -> None:
        script, bind = self.script, self.script.bind
        for buffer in dict.fromkeys(buffer for stage in stages for buffer in touched(stage)):
            if buffer.array and buffer not in self.names:
                self.names[buffer] = script.local(
                    f"{bind(np.empty)}({buffer.array.shape}, {bind(buffer.dtype)})"
                )
                self.unseen[buffer] = None
        arrays, self.unseen = self.unseen, {}
        table = []
        for chunks, group in itertools.groupby(stages, lambda stage: stage.chunks):
            counts = [len(stage.kernels) for stage in group]
            for count in [sum(counts)] if chunks == 1 else counts:
                table += [chunks, count, self.next_call]
                self.next_call += 16 * count
        layouts = [
            (self.executable.places[buffer][0], _layout(buffer, buffer in self.parameters))
            for buffer in arrays
        ]
        plan = np.array(
            [len(arrays), len(table) // 3, self._effort(stages), *itertools.chain(*layouts), *table], np.int64
        )
        is_shared = plan[2] == runtime.SHARED
        run = (
            f"{bind(runtime.Pacer(plan))}(" if is_shared else f"{bind(runtime.runtime().run)}({bind(plan)}, "
        )
        script.lines += [
            f"if {run}arena, {row(self.names[buffer] for buffer in arrays)}):",
            "    free.append(arena)",
            f"    return {bind(self.recovery)}({row(self.parameters.values())})",
        ]

    def _effort(self, stages: list[Stage]) -> int:
        if all(stage.chunks == 1 for stage in stages):
            return runtime.SHORT
        # BLAS's threads keep spinning after a large call, and would take the cores from ours.
        if self.uses_blas or runtime.runtime().threads == 1:
            return runtime.LONG
        runtime.runtime().start_workers()
        return runtime.SHARED

    def _call(self, call: Call) -> None:
        script = self.script
        op, is_bundle = call.step.op, call.step.dtype == Bundle.dtype
        assert op
        is_foreign = isinstance(op, UserOp) or (is_bundle and op.kind is Kind.OPAQUE)
        args = [
            self._view(arg, var, is_foreign) if isinstance(arg, Ref) else script.bind(arg)
            for arg, var in zip(call.args, call.step.args)
        ]
        if isinstance(op, Control):
            result = script.local(f"{script.bind(self.run_loop(op, call.step.args))}({row(args)})")
        else:
            result = script.local(numpy_backend.call(script, call.step, args))
        self.names[call.result] = result
        if not is_bundle:
            self._adopt(call.step, call.result)
        for part, buffer in call.parts.items():
            self.names[buffer] = script.local(numpy_backend.call(script, part, [result]))
            self._adopt(part, buffer)

    def _adopt(self, step: Var, buffer: Buffer) -> None:
        """NumPy's result must not be a view of the arena or of an argument, and kernels read it in C order."""
        bind, name = self.script.bind, self.names[buffer]
        copy = None if numpy_backend.makes_an_array(step) else True
        self.script.lines.append(
            f"{name} = {bind(np.array)}({name}, {bind(step.dtype)}, order='C', copy={copy})"
        )
        self.unseen[buffer] = None

    def _view(self, ref: Ref, var: Var, may_be_kept: bool) -> str:
        """An argument for NumPy. A user's op may keep its own, say in a cache, where the arena would change it."""
        bind, buffer = self.script.bind, ref.buffer
        if buffer.array is var and buffer in self.parameters:
            return self.parameters[buffer]
        if var.dtype == Bundle.dtype:
            return self.names[buffer]
        slot, offset = self.executable.places[buffer]
        if buffer.array and buffer.array.shape == var.shape and ref[1:] == (0, dense_strides(var.shape)):
            view = self.names[buffer]
            if buffer not in self.parameters or not buffer.array.fortran:
                return f"{view}.item()" if var.weak else view
        memory_ = {ARENA: "arena", CONSTANTS: bind(self.executable.constants)}.get(slot) or self.names[buffer]
        size = buffer.dtype.itemsize
        offset += ref.offset * size
        strides = tuple([stride * size for stride in ref.strides])
        view = f"{bind(np.ndarray)}({var.shape}, {bind(var.dtype)}, {memory_}, {offset}, {strides})"
        view += ".copy('K')" if may_be_kept and slot == ARENA else ""
        return f"{view}.item()" if var.weak else view


def _is_large_blas_call(step: Var) -> bool:
    assert step.op
    return step.op.kind in (Kind.PRODUCT, Kind.MATRIX) and max(arg.size for arg in step.args) > 10_000


def _layout(buffer: Buffer, is_input: bool) -> int:
    return runtime.ALIGNED | (
        runtime.F_ORDER if is_input and buffer.array and buffer.array.fortran else runtime.C_ORDER
    )


class Recovery:
    """What to do when the runtime refuses: copy inputs into the planned layout, or else run the fallback."""

    def __init__(self, inputs: list[Var], fallback: Callable[[], Function]) -> None:
        self.inputs, self.fallback = inputs, functools.cache(fallback)
        self.function: Any = None

    def __call__(self, *inputs: Any) -> Any:
        fitted = [
            np.require(value, requirements=["A", "F" if var.fortran else "C"])
            if type(value) is np.ndarray
            else value
            for value, var in zip(inputs, self.inputs)
        ]
        if any(new is not old for new, old in zip(fitted, inputs)):
            return self.function()(*fitted)
        return self.fallback()(*inputs)
