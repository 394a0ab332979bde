"""Fusing tasks that run over the same loops into kernels, and dropping the stores that this leaves unread."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from .expressions import COSTS, IN_PLACE, LIBM_COST, Buffer, Call, DType, Expr, Ref, Task
from .loops import lanes

MAX_INSTRUCTIONS = 48
"""Small kernels fit the registers, and those of an unrolled loop come out alike and are compiled once."""
LOOK_BACK = 12


class Instruction(NamedTuple):
    op: str
    dtype: DType
    args: tuple[int, ...]  # places of earlier instructions
    detail: Any


class Store(NamedTuple):
    target: Ref
    value: int
    how: str
    at: int | None
    addend: Ref | None


class Kernel:
    """One loop nest. Its refs have a stride for each loop. Its costs are only asked for once it is complete."""

    def __init__(self, task: Task) -> None:
        self.shape, self.reduced = task.shape, task.reduced
        self.instructions: list[Instruction] = []
        self.stores: list[Store] = []
        self.loads: set[Ref] = set()
        self.held: dict[Ref, int] = {}  # what it stores point by point, and so has in a register
        self.exclusive = False
        self._places: dict[Instruction, int] = {}
        self.split: tuple[int, int, int] | None = None  # a loop, its length in one chunk, and the chunks
        self.add(task)

    def add(self, task: Task) -> None:
        value, at = self._place(task.value, task), self._place(task.at, task) if task.at else None
        target = task.target.along(task.axes)
        self.stores.append(Store(target, value, task.how, at, task.addend and task.addend.along(task.axes)))
        self.exclusive = _is_exclusive(task)
        if task.how == "set":
            self.held[target] = value
        elif any(task.reduced):
            self.reduced = task.reduced

    def _place(self, expr: Expr, task: Task) -> int:
        detail = expr.detail
        if expr.op == "load":
            detail = detail.along(task.axes)
            if detail in self.held and not expr.args:
                return self.held[detail]
            self.loads.add(detail)
        places = {arg: self._place(arg, task) for arg in dict.fromkeys(expr.args)}
        instruction = Instruction(expr.op, expr.dtype, tuple([places[arg] for arg in expr.args]), detail)
        place = self._places.setdefault(instruction, len(self.instructions))
        if place == len(self.instructions):
            self.instructions.append(instruction)
        return place

    def accepts(self, task: Task, loads: set[Ref]) -> bool:
        is_full = max(len(self.instructions), len(self.stores)) > MAX_INSTRUCTIONS
        if task.shape != self.shape or self.exclusive or is_full:
            return False
        if any(task.reduced) and any(self.reduced) and task.reduced != self.reduced:
            return False
        written = self.writes
        if any(ref.buffer in written and (ref not in self.held or task.value.gathers) for ref in loads):
            return False
        shared = {ref.buffer for ref in loads if any(ref.strides)}
        return not self.shape or any(ref.buffer in shared for ref in (*self.loads, *self.held))

    def move(self, moved: Callable[[Ref], Ref]) -> None:
        """Use other memory, once the kernel is complete."""
        self.instructions = [
            i._replace(detail=moved(i.detail)) if i.op == "load" else i for i in self.instructions
        ]
        self.stores = [
            s._replace(target=moved(s.target), addend=s.addend and moved(s.addend)) for s in self.stores
        ]
        self.loads = set(map(moved, self.loads))

    @property
    def reads(self) -> set[Buffer]:
        return {ref.buffer for ref in (*self.loads, *(store.addend for store in self.stores)) if ref}

    @property
    def writes(self) -> set[Buffer]:
        return {store.target.buffer for store in self.stores}

    @property
    def refs(self) -> list[Ref]:
        loads = [instruction.detail for instruction in self.instructions if instruction.op == "load"]
        return loads + [ref for store in self.stores for ref in (store.target, store.addend) if ref]

    @property
    def varying(self) -> list[Instruction]:
        """The instructions that run on vectors, unlike those on values that all lanes share."""
        flags: list[bool] = []
        for op, _, args, detail in self.instructions:
            flags.append(any(flags[arg] for arg in args) or (op == "load" and any(detail.strides[-1:])))
        return list(itertools.compress(self.instructions, flags))

    @functools.cached_property
    def cost(self) -> int:
        """Instructions for one vector."""
        if self.stores[0].how == "routine":
            _, rows, columns = self.instructions[-1].detail
            return int(rows * columns * (rows // 4 + 8))
        return sum(LIBM_COST if i.op == "libm" else COSTS.get(i.op, 1) for i in self.varying if i.args) or 1

    @functools.cached_property
    def width(self) -> int:
        if self.stores[0].how == "routine" or (self.stores[0].how == "running" and self.reduced[-1]):
            return 1
        dtypes = [i.dtype for i in self.varying] + [store.target.buffer.dtype for store in self.stores]
        return lanes(dtypes, self.shape[-1]) if self.shape else 1

    @functools.cached_property
    def footprint(self) -> int:
        """Bytes of memory touched."""
        return sum({r.buffer: r.span(self.shape) * r.buffer.dtype.itemsize for r in self.refs}.values())

    @functools.cached_property
    def cycles(self) -> float:
        points = math.prod(self.shape)
        strided = sum(abs(ref.strides[-1]) > 1 for ref in self.refs) if self.shape else 0
        return points * (self.cost / self.width / 2 + strided) + self.footprint / 24


def _is_exclusive(task: Task) -> bool:
    """An accumulation must not run twice, and a product needs all the registers for itself."""
    is_product = (
        any(task.reduced) and len(task.shape) > 2 and task.value.op == "multiply" and task.value.cost == 1
    )
    return task.how in (*IN_PLACE, "running") or is_product or task.addend is not None


def fuse(work: list[Task | Call]) -> list[Kernel | Call]:
    steps: list[Kernel | Call] = []
    writer: dict[Buffer, int] = {}  # the last step that writes each buffer
    reader: dict[Buffer, int] = {}  # and the last that reads it
    barrier = 0
    for task in _settings_first(work):
        if isinstance(task, Call):
            steps.append(task)
            barrier = len(steps)
            continue
        loads = {ref.along(task.axes) for ref in task.value.loads}
        earliest = max(
            barrier,
            len(steps) - (LOOK_BACK if task.shape else 2),
            writer.get(task.target.buffer, -1) + 1,
            reader.get(task.target.buffer, -1) + 1,
            *(writer.get(ref.buffer, 0) for ref in loads),
        )
        for place in () if _is_exclusive(task) else range(len(steps) - 1, earliest - 1, -1):
            if isinstance(kernel := steps[place], Kernel) and kernel.accepts(task, loads):
                kernel.add(task)
                break
        else:
            place = len(steps)
            steps.append(Kernel(task))
        writer[task.target.buffer] = place
        for ref in (*loads, *(task.at.loads if task.at else ()), *filter(None, [task.addend])):
            reader[ref.buffer] = max(place, reader.get(ref.buffer, 0))
    return _without_dead_stores(steps)


def _settings_first(work: list[Task | Call]) -> list[Task | Call]:
    """Move scalars that need no array work to the front, where they cannot come between tasks that would fuse."""
    early: list[Task | Call] = []
    late: list[Task | Call] = []
    waiting: set[Buffer] = set()
    for task in work:
        if isinstance(task, Task) and task.target.buffer.size == 1 and not task.shape and task.how == "set":
            refs = (task.target, *task.value.loads)
            if waiting.isdisjoint([ref.buffer for ref in refs]):
                early.append(task)
                continue
        late.append(task)
        waiting.update(
            [task.result, *task.parts.values()] if isinstance(task, Call) else [task.target.buffer]
        )
    return early + late


def _without_dead_stores(steps: list[Kernel | Call]) -> list[Kernel | Call]:
    needed: set[Buffer] = set()
    alive = []
    for step in reversed(steps):
        if isinstance(step, Kernel):
            step.stores = [s for s in step.stores if s.target.buffer in needed or s.target.buffer.array]
            if not step.stores:
                continue
        needed |= reads(step)
        alive.append(step)
    return alive[::-1]


def reads(step: Kernel | Call) -> set[Buffer]:
    return (
        step.reads if isinstance(step, Kernel) else {arg.buffer for arg in step.args if isinstance(arg, Ref)}
    )
