"""A whole loop or branch, with all that is nested in it, as one LLVM function.

A body is lowered like any program. Its small kernels are inlined, and its small buffers are put on the stack,
from where LLVM moves them to registers. Each value here is the name of a pointer to an array in C order.
"""

import ctypes
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...core.op import Function, Value
from ...ops.several import Bundle
from .. import numpy_backend
from ..loops.branches import Cond
from ..loops.loop import Control, Loop
from ..loops.whiles import Rewind
from ..program import Program, Var
from . import kernels, memory, runtime
from .assembly import POINTER, Val
from .expressions import Buffer, Call, Ref, dense_strides
from .formulas import supported
from .fusion import Kernel, fuse
from .lowering import Lowering
from .machine import Library
from .spelled_out import spelled_out

SMALL = 512
"""Bytes up to which a buffer is on the stack."""
UNROLLED = 128
"""Points up to which a kernel is inlined."""
WORTH_THREADS = 400_000
"""Cycles from which one trip gains more from threads than it loses by returning to Python."""
POLL = 10_000_000
"""Cycles between two looks for Ctrl-C."""

_FRAME = """
define i64 @run(ptr %arrays) nounwind {{
%bases.flag = alloca i64
%budget = alloca i64
{stack}
%bases = getelementptr i64, ptr %bases.flag, i64 1
store i64 0, ptr %bases.flag
store i64 {poll}, ptr %budget
{unpacking}
%state = call ptr $PyEval_SaveThread()
{body}
call void $PyEval_RestoreThread(ptr %state)
%failed = load i64, ptr %bases.flag
ret i64 %failed
}}

define internal i1 @must_stop(i64 %flag, ptr %state) cold noinline nounwind {{
%failed = icmp ne i64 %flag, 0
br i1 %failed, label %stop, label %ask
ask:
call void $PyEval_RestoreThread(ptr %state)
%error = call i32 $PyErr_CheckSignals()
call ptr $PyEval_SaveThread()
%interrupted = icmp ne i32 %error, 0
ret i1 %interrupted
stop:
ret i1 true
}}

declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
"""


class NeedsPython(Exception):
    """A body has a step that only NumPy can run, or is so large that threads should share it."""


class NativeLoop:
    def __init__(self, op: Control, args: Sequence[Var]) -> None:
        self.op, self.dtypes = op, [arg.dtype for arg in args]
        self.results = [(out.shape, out.dtype) for out in op.blanks()]
        if not all(supported(dtype) for dtype in [*self.dtypes, *(dtype for _, dtype in self.results)]):
            raise NeedsPython
        writer = Writer()
        library = Library(writer.module(op, len(args), len(self.results)), inline=True)
        self.scratch_size, self._kept = writer.scratch_size, (library, writer.constants)
        self._run = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.py_object)(library.address("run"))

    def __call__(self, *args: Value) -> Value:
        arrays = [np.asarray(arg, dtype, "C") for arg, dtype in zip(args, self.dtypes)]
        arrays = [array if array.flags.aligned else array.copy() for array in arrays]
        results = [np.empty(*result) for result in self.results]
        if self._run((np.empty(self.scratch_size + memory.ALIGNMENT, np.uint8), *arrays, *results)):
            return self._with_numpy(*arrays)  # which names the bad index or the singular matrix
        return Bundle(results)

    @functools.cached_property
    def _with_numpy(self) -> Function:
        return self.op.driven(numpy_backend.compile_program)


class Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.stack: list[str] = []
        self.definitions: list[str] = []
        self.declarations: set[str] = set()
        self.kernels: dict[object, str] = {}
        self.constants: list[Value] = []
        self.scratch_size = self._count = 0

    def module(self, op: Control, args: int, results: int) -> str:
        """`run` takes a tuple of ndarrays: scratch memory, the arguments and the results. It returns 1 on failure."""
        arrays = [
            self._pointer_at(self._pointer_at("%arrays", tuple.__basicsize__ + 8 * i), object.__basicsize__)
            for i in range(1 + args + results)
        ]
        end = self._offset(arrays[0], memory.ALIGNMENT)
        self.lines.append(f"%scratch = call ptr @llvm.ptrmask.p0.i64(ptr {end}, i64 {-memory.ALIGNMENT})")
        self.declarations.add("declare ptr @llvm.ptrmask.p0.i64(ptr, i64)")
        unpacking, self.lines = self.lines, []
        self._control(op, arrays[1 : 1 + args], arrays[1 + args :])
        parts = {"stack": self.stack, "unpacking": unpacking, "body": self.lines}
        frame = _FRAME.format(poll=POLL, **{name: "\n".join(lines) for name, lines in parts.items()})
        return "\n".join(
            [runtime.linked(frame), *self.definitions, *sorted(self.declarations), kernels.RARELY]
        )

    # Loops and branches.

    def _control(self, op: Control, args: list[str], results: list[str]) -> None:
        if isinstance(op, Loop):
            self._loop(op, args, results, None if op.length is None else str(op.length))
        elif isinstance(op, Rewind):
            self._rewind(op, args, results)
        elif isinstance(op, Cond):
            labels, after = (self._name(), self._name()), self._name()
            self.lines.append(f"br i1 {self._is_true(args[0])}, label {labels[0]}, label {labels[1]}")
            for branch, (body, label) in enumerate(zip(op.bodies, labels)):
                self._label(label)
                self._body(body, args[op.places(branch)], results)
                self.lines.append(f"br label {after}")
            self._label(after)

    def _loop(self, loop: Loop, args: list[str], results: list[str], length: str | None) -> None:
        body, count = loop.body, loop.carries
        carries, columns, shared = loop.split(list(zip(body.inputs, args)))
        # A private copy is one that no store can alias, so it can stay in registers.
        fixed = [self._copied(var, arg) if _bytes(var) <= SMALL else arg for var, arg in shared]
        rooms = [(self._copied(var, arg), self._room(_bytes(var))) for var, arg in carries]
        counter, head, trip, after = self._room(8), self._name(), self._name(), self._name()
        self.lines += [f"store i64 0, ptr {counter}", f"br label {head}"]
        self._label(head)
        done = self._let(f"load i64, ptr {counter}")
        is_odd = self._let(f"trunc i64 {done} to i1")
        for i, ((var, _), pair) in enumerate(zip(carries, rooms)):
            if _bytes(var) > SMALL:  # its two rooms take turns, which saves a copy
                now, then = (
                    self._let(f"select i1 {is_odd}, ptr {b}, ptr {a}") for a, b in (pair, pair[::-1])
                )
                rooms[i] = now, then
        goes_on = self._let(f"icmp slt i64 {done}, {length}") if length else self._is_true(rooms[0][0])
        self.lines.append(f"br i1 {goes_on}, label {trip}, label {after}")
        self._label(trip)
        following = self._let(f"add i64 {done}, 1")
        row = self._let(f"sub i64 {length}, {following}") if loop.reverse else done

        def row_of(var: Var, array: str) -> str:
            return self._let(f"getelementptr [{_bytes(var)} x i8], ptr {array}, i64 {row}")

        inputs = [*(now for now, _ in rooms), *(row_of(*column) for column in columns), *fixed]
        outputs = [*(then for _, then in rooms), *map(row_of, body.outputs[count:], results[count:])]
        cycles = self._body(body, inputs, outputs)
        for (var, _), (now, then) in zip(carries, rooms):
            if _bytes(var) <= SMALL:
                self._copy(var, then, now)
        self.lines.append(f"store i64 {following}, ptr {counter}")
        self._poll(cycles, head, after)
        self._label(after)
        for (var, _), (now, _), result in zip(carries, rooms, results):
            self._copy(var, now, result)

    def _poll(self, cycles: float, go_on: str, stop: str) -> None:
        """Once it says stop, the budget stays spent and the flag raised, so that each loop around it stops too."""
        left = self._let(f"sub i64 {self._let('load i64, ptr %budget')}, {int(cycles) + 1}")
        is_spent, ask, refill = self._let(f"icmp slt i64 {left}, 0"), self._name(), self._name()
        self.lines += [
            f"store i64 {left}, ptr %budget",
            f"br i1 {is_spent}, label {ask}, label {go_on}, !prof !0",
        ]
        self._label(ask)
        must_stop = self._let(f"call i1 @must_stop(i64 {self._let('load i64, ptr %bases.flag')}, ptr %state)")
        self.lines.append(f"store i64 {self._let(f'zext i1 {must_stop} to i64')}, ptr %bases.flag")
        self.lines.append(f"br i1 {must_stop}, label {stop}, label {refill}")
        self._label(refill)
        self.lines += [f"store i64 {POLL}, ptr %budget", f"br label {go_on}"]

    def _rewind(self, op: Rewind, args: list[str], results: list[str]) -> None:
        forth, back = op.loops
        counter, own, start, shared = op.split(args)
        trips = self._let(f"load i64, ptr {counter}")
        sizes = [-(-_bytes(var) // 8) * 8 for var in forth.body.outputs[forth.carries :]]
        block = self._let(runtime.linked(f"call ptr $PyMem_RawMalloc(i64 {self._times(trips, sum(sizes))})"))
        has_room, run, fail, after = (
            self._let(f"icmp ne ptr {block}, null"),
            *(self._name() for _ in range(3)),
        )
        self.lines.append(f"br i1 {has_room}, label {run}, label {fail}")
        self._label(fail)
        self.lines += ["store i64 1, ptr %bases.flag", f"br label {after}"]
        self._label(run)
        history = [self._offset(block, self._times(trips, sum(sizes[:i]))) for i in range(len(sizes))]
        unread = [self._room(_bytes(var)) for var in forth.body.inputs[: forth.carries]]
        self._loop(forth, own, unread + history, trips)
        self._loop(back, [*start, *history, *shared], results, trips)
        self.lines += [runtime.linked(f"call void $PyMem_RawFree(ptr {block})"), f"br label {after}"]
        self._label(after)

    # Bodies.

    def _body(self, body: Program, inputs: list[str], outputs: list[str]) -> float:
        """Write one run of `body`. Returns the cycles that it takes, without the loops in it."""
        lowered = _BodyLowering(spelled_out(body, in_loop=True))
        steps = fuse(lowered.planner.work)
        cycles = sum(step.cycles for step in steps if isinstance(step, Kernel))
        if cycles > WORTH_THREADS:
            raise NeedsPython
        places = dict(zip(lowered.inputs, inputs))
        places |= {buffer: out for buffer, out in zip(lowered.outputs, outputs) if buffer.nbytes > SMALL}

        def address(buffer: Buffer, offset: int = 0) -> str:
            if buffer not in places:
                is_constant = buffer.constant is not None
                places[buffer] = self._constant(buffer.constant) if is_constant else self._room(buffer.nbytes)
            return self._offset(places[buffer], offset * buffer.dtype.itemsize)

        for step in steps:
            if isinstance(step, Kernel):
                self._kernel(step, address)
            elif isinstance(step.step.op, Control):
                self._nested(step.step.op, step, address)
            else:
                raise NeedsPython
        for var, buffer, out in zip(body.outputs, lowered.outputs, outputs):
            if buffer.nbytes <= SMALL:
                self._copy(var, address(buffer), out)
        return cycles

    def _nested(self, op: Control, call: Call, address: Callable[..., str]) -> None:
        args = [
            address(arg.buffer, arg.offset) if isinstance(arg, Ref) else self._constant(np.asarray(arg))
            for arg in call.args
        ]
        parts = {part.kwargs["index"]: address(buffer) for part, buffer in call.parts.items()}
        self._control(op, args, [parts.get(i) or self._room(out.nbytes) for i, out in enumerate(op.blanks())])

    def _kernel(self, kernel: Kernel, address: Callable[..., str]) -> None:
        origins = kernels.operands(kernel)
        key = kernels.identity(kernel, origins)
        if key not in self.kernels:
            self.kernels[key] = f"k{len(self.kernels)}"
            self.definitions.append(_BodyEmitter(kernel, self.declarations).function(self.kernels[key]))
        operands = "".join(f", ptr {address(buffer, origin)}" for buffer, origin in origins.items())
        self.lines.append(f"call void @{self.kernels[key]}(ptr %bases{operands})")

    # Memory, and single instructions.

    def _room(self, size: int) -> str:
        if size <= SMALL:
            self.stack.append(f"{(name := self._name())} = alloca [{size} x i8], align 16")
            return name
        self.scratch_size += (room := -(-size // memory.ALIGNMENT) * memory.ALIGNMENT)
        return self._offset("%scratch", self.scratch_size - room)

    def _constant(self, array: Any) -> str:
        if array.nbytes > SMALL:
            self.constants.append(np.ascontiguousarray(array))
            return f"inttoptr (i64 {self.constants[-1].ctypes.data} to ptr)"
        name, data = f"@{self._name()[1:]}", "".join(f"\\{byte:02x}" for byte in array.tobytes())
        self.definitions.append(f'{name} = private constant [{array.nbytes} x i8] c"{data}", align 16')
        return name

    def _copied(self, var: Var, source: str) -> str:
        self._copy(var, source, room := self._room(_bytes(var)))
        return room

    def _copy(self, var: Var, source: str, target: str) -> None:
        self.lines.append(
            f"call void @llvm.memcpy.p0.p0.i64(ptr {target}, ptr {source}, i64 {_bytes(var)}, i1 0)"
        )

    def _offset(self, pointer: str, count: int | str) -> str:
        return self._let(f"getelementptr i8, ptr {pointer}, i64 {count}") if count else pointer

    def _pointer_at(self, pointer: str, offset: int) -> str:
        return self._let(f"load ptr, ptr {self._offset(pointer, offset)}")

    def _times(self, value: str, factor: int) -> str:
        return self._let(f"mul i64 {value}, {factor}")

    def _is_true(self, pointer: str) -> str:
        return self._let(f"icmp ne i8 {self._let(f'load i8, ptr {pointer}')}, 0")

    def _let(self, instruction: str) -> str:
        self.lines.append(f"{(name := self._name())} = {instruction}")
        return name

    def _label(self, name: str) -> None:
        self.lines.append(f"{name[1:]}:")

    def _name(self) -> str:
        self._count += 1
        return f"%n{self._count}"


def _bytes(var: Var) -> int:
    return var.size * var.dtype.itemsize


class _BodyLowering(Lowering):
    def _lower(self, step: Var) -> None:
        for arg in step.args if isinstance(step.op, Control) else ():
            if not arg.size or not supported(arg.dtype):
                raise NeedsPython
            if not (ref := self.value(arg).ref) or ref.strides != dense_strides(arg.shape):
                self.store(arg, range(arg.ndim))
        super()._lower(step)


class _BodyEmitter(kernels.Emitter):
    """Its functions take their operands' addresses, so that LLVM can see what is read where."""

    def __init__(self, kernel: Kernel, declarations: set[str]) -> None:
        self.is_small = math.prod(kernel.shape) <= UNROLLED
        if self.is_small and kernel.shape and kernel.shape[-1] % kernel.width:
            kernel.width = 1  # vectors that overlap would have to go through memory
        super().__init__(kernel, declarations)

    def _signature(self, name: str) -> str:
        operands = "".join(f", ptr %operand{number}" for number in range(len(self.origins)))
        return f"internal void @{name}(ptr %bases{operands}){' alwaysinline' * self.is_small}"

    def _operand(self, number: int) -> Val:
        return Val(self.code, f"%operand{number}", POINTER, 1, 0)
