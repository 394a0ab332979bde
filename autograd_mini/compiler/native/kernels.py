"""A kernel as an LLVM function `(bases, operands, chunk, thread)`.

Operand i lies at `bases[slot] + offset`, from the ith pair in `operands`. Kernels that differ only in
their operands are therefore the same function.

A loop whose length is no multiple of its step moves its last step back, so that it overlaps the one
before. Storing a value twice is harmless, and sums leave out the repeated lanes.
"""

import math
from typing import Any

import numpy as np

from . import factorisations, rarer_maths, tiles  # noqa: F401 (rarer_maths adds to OPERATIONS)
from .assembly import POINTER, Code, Val, type_name
from .expressions import BOOL, FLOAT32_TERMS, IN_PLACE, INDEX, Buffer, DType, Ref
from .fusion import Kernel, Store
from .loops import NEARBY
from .maths import OPERATIONS, libm

_BYTE, _LANE, _DOUBLE = np.dtype(np.uint8), np.dtype(np.int32), np.dtype(np.float64)
RARELY = '!0 = !{!"branch_weights", i32 1, i32 10000}'
Shift = dict[int, int]
"""A place within the tile: how far along each loop."""


def operands(kernel: Kernel) -> dict[Buffer, int]:
    """The kernel's buffers, in order, each with the offset from which its refs count."""
    origins: dict[Buffer, int] = {}
    for ref in kernel.refs:
        origins.setdefault(ref.buffer, ref.offset)
    return origins


def identity(kernel: Kernel, origins: dict[Buffer, int]) -> Any:
    """Equal for kernels that compile to the same function."""
    numbers = {buffer: number for number, buffer in enumerate(origins)}

    def anonymous(ref: Ref) -> Any:
        return numbers[ref.buffer], ref.offset - origins[ref.buffer], ref.strides, ref.buffer.slab

    instructions = [(*i[:3], anonymous(i.detail)) if i.op == "load" else i for i in kernel.instructions]
    stores = [
        (anonymous(s.target), s.value, s.how, s.at, s.addend and anonymous(s.addend)) for s in kernel.stores
    ]
    return kernel.shape, kernel.reduced, kernel.split, tuple(instructions), tuple(stores)


class Emitter:
    def __init__(self, kernel: Kernel, declarations: set[str]) -> None:
        self.kernel, self.code, self.tile = kernel, Code(declarations), tiles.choose(kernel)
        self.origins = operands(kernel)
        self.last = len(kernel.shape) - 1
        self.index: dict[int, Val] = {}  # where the tile starts along each loop, outermost first
        self.repeated: dict[int, Val] = {}  # and how many of its first steps the tile before has done
        self.latches: list[str] = []
        self.floor = 0  # the depth above which nothing is hoisted, lest it take up the product's registers
        self.chunk = Val(self.code, "%chunk", INDEX, 1, 0)

    def function(self, name: str) -> str:
        kernel, code, (width, vectors, row_loop, rows) = self.kernel, self.code, self.tile
        length = kernel.split[1] if kernel.split and kernel.split[0] == self.last else (1, *kernel.shape)[-1]
        extent = min(length, width * vectors)
        steps = {row_loop: rows, self.last: extent}
        loops = sorted(range(len(kernel.shape)), key=self._nesting)
        for loop in loops:
            if not kernel.reduced[loop]:
                self._open(loop, steps.get(loop, 1))
        outside = len(self.latches)
        entries = [self._open(loop, steps.get(loop, 1)) for loop in loops if kernel.reduced[loop]]
        self.depth = len(self.latches)
        sums: dict[tuple[Store, int], list[tuple[Shift, Val]]] = {}
        for row in range(rows):
            for start in range(0, extent, width):
                lane = min(start, extent - width)
                shift = {self.last: lane} | ({} if row_loop is None else {row_loop: row})
                values = self._evaluate(shift)
                for store in kernel.stores:
                    if store.how == "set":
                        self._store(store, shift, values[store.value], self.depth)
                    elif store.how == "routine":
                        self._factor(store, shift, *kernel.instructions[store.value].detail)
                    elif store.how in IN_PLACE:
                        new = self._new_lanes(lane, start) if store.how == "accumulate" else None
                        self._update(store, shift, values, new)
                    elif store.how == "running":
                        total = self._reduce(store, values, None, outside, entries)
                        self._store(store._replace(how="set"), shift, total, self.depth)
                    else:
                        total = self._reduce(store, values, self._new_lanes(lane, start), outside, entries)
                        sums.setdefault((store, row), []).append((shift, total.at_depth(self.depth + 1)))
        self.floor = self.depth + 1
        for (store, _), totals in sums.items():
            self._finish(store, totals)
        lines = [line for depth in range(self.depth + 1) for line in code.lines.get(depth, ())]
        closing = self.latches[::-1]
        lines += [
            *closing[: self.depth - outside],
            *code.lines.get(self.depth + 1, ()),
            *closing[self.depth - outside :],
        ]
        body = "\n".join(lines)
        return f"define {self._signature(name)} nounwind {{\n{body}\nret void\n}}"

    def _signature(self, name: str) -> str:
        return f"void @{name}(ptr %bases, ptr %operands, i64 %chunk, i64 %thread)"

    def _operand(self, number: int) -> Val:
        table, bases = (Val(self.code, name, POINTER, 1, 0) for name in ("%operands", "%bases"))
        slot, offset = (_read(table.offset(2 * number + i, INDEX), INDEX) for i in (0, 1))
        return _read(bases.offset(slot, INDEX), POINTER).offset(offset, _BYTE)

    def _nesting(self, loop: int) -> int:
        """A product finishes a panel of columns before the next, if they would not all stay in the cache."""
        if loop != self.tile.row_loop or not any(self.kernel.reduced):
            return 2 * loop
        panels = [ref for ref in self.kernel.loads if ref.strides[-1] and not ref.strides[loop]]
        return 2 * self.last + (1 if any(ref.span(self.kernel.shape) > 4096 for ref in panels) else -1)

    def _open(self, loop: int, step: int) -> tuple[str, str] | None:
        """Start a loop, unless it has one step. Returns the blocks from which its header is reached."""
        code, n = self.code, self.kernel.shape[loop]
        start, stop, even = code.literal(0, INDEX), code.literal(n, INDEX), n % step == 0
        if self.kernel.split and self.kernel.split[0] == loop:
            _, size, chunks = self.kernel.split
            start, even = self.chunk * size, even and size % step == 0
            stop = stop.where(self.chunk.test("eq", chunks - 1), start + size)
        elif n == step:
            return None
        final = None if even else stop - step
        before, header, latch, after, counter, following, more = (code.name() for _ in range(7))
        depth = len(self.latches) + 1
        code.write(depth, f"br label {before}\n{before[1:]}:\nbr label {header}\n{header[1:]}:")
        code.write(depth, f"{counter} = phi i64 [{start.name}, {before}], [{following}, {latch}]")
        self.latches.append(
            f"br label {latch}\n{latch[1:]}:\n{following} = add nuw nsw i64 {counter}, {step}\n"
            f"{more} = icmp {'ne' if even else 'ult'} i64 {following}, {stop.name}\n"
            f"br i1 {more}, label {header}, label {after}\n{after[1:]}:"
        )
        self.index[loop] = index = Val(code, counter, INDEX, 1, depth)
        if final:
            self.index[loop] = index.call("llvm.umin", final)
            self.repeated[loop] = index - self.index[loop]
        return before, latch

    def _new_lanes(self, lane: int, start: int) -> Val | None:
        """Which lanes of the vector at `lane` no earlier vector has covered, if not all."""
        width, reduced = self.tile.width, self.kernel.reduced
        is_summed = not any(reduced) or reduced[-1]
        if not is_summed or (lane == start and self.last not in self.repeated):
            return None
        places = [-1 if lane + i < start else lane + i for i in range(width)]
        text = f"<{', '.join(f'i32 {place}' for place in places)}>" if width > 1 else str(places[0])
        done = self.repeated[self.last].to(_LANE) if self.last in self.repeated else 0
        return Val(self.code, text, _LANE, width, 0).test("ge", done)

    def _evaluate(self, shift: Shift) -> list[Val]:
        values: list[Val] = []
        for op, dtype, places, detail in self.kernel.instructions:
            args = [values[place] for place in places]
            if op == "load":
                value = self._load(detail, shift, *args)
            elif op == "literal":
                value = self.code.literal(detail, dtype)
            elif op == "convert":
                value = args[0].to(dtype)
            elif op == "routine":  # it runs in place of the store
                value = args[0]
            elif op == "bounded":
                value = self._bounded(args[0], *detail)
            else:
                value = libm(detail, *args) if op == "libm" else OPERATIONS[op](*args)
            values.append(value)
        return values

    def _bounded(self, index: Val, size: int, wraps: bool) -> Val:
        """An index that is safe to use. One out of range is a failure."""
        if wraps:
            index = (index + size).where(index.test("lt", 0), index)
        is_outside = index.binary("icmp uge", size, BOOL)
        self._fail_if(is_outside.any())
        return index.unless(is_outside, 0)

    def _fail_if(self, condition: Val) -> None:
        """Raise the flag that precedes `bases`."""
        flag = Val(self.code, "%bases", POINTER, 1, 0).offset(-1, INDEX)
        condition.rarely(condition, f"store i64 1, {flag}", result=False)

    def _address(self, ref: Ref, shift: Shift, partial: bool = False) -> Val:
        code, dtype = self.code, ref.buffer.dtype
        pointer = self._operand(list(self.origins).index(ref.buffer))
        if ref.buffer.slab and self.kernel.split:
            loop, size, _ = self.kernel.split
            mine = Val(code, "%thread", INDEX, 1, 0) * ref.buffer.slab
            pointer = pointer.offset(mine - self.chunk * (size * ref.strides[loop]), dtype)
        for loop, index in self.index.items():
            if ref.strides[loop]:  # a partial result's stride along a reduced loop is from chunk to chunk
                index = self.chunk if partial and self.kernel.reduced[loop] else index
                pointer = pointer.offset(index * ref.strides[loop], dtype)
        within = sum(ref.strides[loop] * steps for loop, steps in shift.items() if steps)
        pointer = pointer.at_depth(max(pointer.depth, self.floor))
        return pointer.offset(ref.offset - self.origins[ref.buffer] + within, dtype)

    def _places(self, ref: Ref, pointer: Val, at: Val | None, width: int) -> list[Val]:
        """One address if the lanes lie side by side or coincide, or else one for each lane."""
        stride, dtype = (0, *ref.strides)[-1], ref.buffer.dtype
        if at and at.width > 1:
            return [pointer.offset(i * stride, dtype).offset(at.lane(i), dtype) for i in range(width)]
        pointer = pointer.offset(at, dtype) if at else pointer
        return [pointer.offset(i * stride, dtype) for i in range(1 if stride in (0, 1) else width)]

    def _load(self, ref: Ref, shift: Shift, at: Val | None = None) -> Val:
        (width, _, row_loop, rows), dtype = self.tile, ref.buffer.dtype
        stride = (0, *ref.strides)[-1]
        if not at and width > 1 and dtype != BOOL:
            if stride == -1:
                return _read(self._address(ref, shift).offset(1 - width, dtype), dtype, width).shuffle(
                    range(width)[::-1]
                )
            can_turn = abs(stride) > 1 and rows in (4, 8) and rows <= width
            if can_turn and row_loop is not None and ref.strides[row_loop] == 1:
                return self._transposed(ref, shift | {row_loop: 0})[shift[row_loop]]
            if 1 < stride <= NEARBY:
                stretch = _read(self._address(ref, shift), dtype, stride * (width - 1) + 1)
                return stretch.shuffle(range(0, stretch.width, stride))
        places = self._places(ref, self._address(ref, shift), at, width)
        if len(places) > 1:
            return self.code.lanes([_read(place, dtype, raw=True) for place in places]).to(dtype)
        return _read(places[0], dtype, width if stride else 1)

    def _transposed(self, ref: Ref, shift: Shift) -> list[Val]:
        """The tile's rows of an array that is contiguous across them: read it that way, and turn it in registers."""
        (width, _, _, rows), dtype = self.tile, ref.buffer.dtype
        pointer = self._address(ref, shift)
        parts = [_read(pointer.offset(i * ref.strides[-1], dtype), dtype, rows) for i in range(width)]
        while parts[0].width < width:
            parts = [a.shuffle(range(2 * a.width), b) for a, b in zip(parts[0::2], parts[1::2])]
        for _ in range(rows.bit_length() - 1):
            pairs = list(zip(parts[0::2], parts[1::2]))
            parts = [a.shuffle(range(odd, 2 * width, 2), b) for odd in (0, 1) for a, b in pairs]
        return parts

    def _store(self, store: Store, shift: Shift, value: Val, depth: int) -> None:
        is_total = store.how != "set"
        width = 1 if is_total and self.kernel.reduced[-1] else self.tile.width
        value = value.to(store.target.buffer.dtype).splat(width)
        places = self._places(store.target, self._address(store.target, shift, is_total), None, width)
        for lane, place in enumerate(places):
            self._write(place, value.lane(lane) if len(places) > 1 else value, depth)

    def _write(self, place: Val, value: Val, depth: int) -> None:
        value = value.to(_BYTE) if value.dtype == BOOL else value
        self.code.write(depth, f"store {value}, {place}, align {value.dtype.itemsize}")

    def _update(self, store: Store, shift: Shift, values: list[Val], new: Val | None) -> None:
        value, at = values[store.value].splat(self.tile.width), None if store.at is None else values[store.at]
        value = value.where(new, 0) if new else value
        is_mask = value.dtype == BOOL
        value = value.to(_BYTE) if is_mask else value
        places = self._places(store.target, self._address(store.target, shift), at, value.width)
        if len(places) == 1 and value.width > 1 and not store.target.strides[-1]:
            places *= value.width
        for lane, place in enumerate(places):
            part = value.lane(lane) if len(places) > 1 else value
            if store.how == "accumulate":
                old = self.code.fresh(
                    f"load {part.type}, {place}, align 1", part.dtype, part.width, self.depth
                )
                part = old | part if is_mask else old + part
            self._write(place, part, self.depth)

    def _factor(self, store: Store, shift: Shift, routine: str, rows: int, columns: int) -> None:
        function, matrix = factorisations.address(routine), self._address(store.target, shift)
        call = f"call i1 inttoptr (i64 {function} to ptr)({matrix}, i64 {rows}, i64 {columns})"
        self._fail_if(self.code.fresh(call, BOOL, 1, self.depth))

    def _reduce(
        self, store: Store, values: list[Val], new: Val | None, outside: int, entries: list[Any]
    ) -> Val:
        """One accumulator, carried through the reduced loops. Returns its value after them."""
        code, width, value = self.code, self.tile.width, values[store.value]
        dtype = _DOUBLE if store.how == "add" and value.dtype.kind == "f" and self._is_long() else value.dtype
        total = code.literal(_neutral(store.how, dtype), dtype).splat(width)
        final, entries = code.name(), [entry for entry in entries if entry]
        for depth, (before, latch) in enumerate(entries, outside + 1):
            carried = Val(code, code.name(), dtype, width, depth)
            code.lines[depth].insert(
                1, f"{carried.name} = phi {total.type} [{total.name}, {before}], [{final}, {latch}]"
            )
            total = carried
        op, _, factors, _ = self.kernel.instructions[store.value]
        if store.how == "add" and op == "multiply" and dtype.kind == "f" and dtype == value.dtype:
            result = values[factors[0]].fma(values[factors[1]], total)
        else:
            result = OPERATIONS[store.how](total, value.to(dtype))
        result = result.where(new, total) if new else result
        code.write(self.depth, f"{final} = bitcast {result} to {result.type}")
        return Val(code, final, dtype, width, self.depth)

    def _is_long(self) -> bool:
        """Whether a float32 accumulator would lose more than NumPy's pairwise sum, or BLAS, does."""
        kernel = self.kernel
        terms = math.prod([n for n, reduced in zip(kernel.shape, kernel.reduced) if reduced])
        terms //= self.tile.width * self.tile.vectors if kernel.reduced[-1] else 1
        terms //= kernel.split[2] if kernel.split and kernel.reduced[kernel.split[0]] else 1
        return terms > (FLOAT32_TERMS if kernel.exclusive else 16 if kernel.reduced[-1] else 128)

    def _finish(self, store: Store, totals: list[tuple[Shift, Val]]) -> None:
        combine = OPERATIONS[store.how]
        if self.kernel.reduced[-1]:
            shift, total = totals[0]
            for _, other in totals[1:]:
                total = combine(total, other)
            while (half := total.width // 2) > 0:
                total = combine(total.shuffle(range(half)), total.shuffle(range(half, 2 * half)))
            totals = [(shift, total)]
        for shift, total in totals:
            if store.addend:
                total = total + self._load(store.addend, shift).to(total.dtype)
            self._store(store, shift, total, self.depth + 1)


def _read(pointer: Val, dtype: DType, width: int = 1, raw: bool = False) -> Val:
    stored = _BYTE if dtype == BOOL else dtype
    value = pointer.code.pure(
        f"load {type_name(stored, width)}, {pointer}, align {dtype.itemsize}", stored, width, pointer
    )
    return value if raw or stored is dtype else value.to(dtype)


def _neutral(how: str, dtype: DType) -> Any:
    if how in ("maximum", "minimum"):
        low, high = (-math.inf, math.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return low if how == "maximum" else high
    return -0.0 if how == "running" else int(how == "and")  # −0 + x is x, also for x = −0


def module(kernels: list[Kernel]) -> str:
    """Assembly in which `kernels[i]` is the function `k<i>`."""
    declarations: set[str] = set()
    functions = [
        Emitter(kernel, declarations).function(f"k{number}") for number, kernel in enumerate(kernels)
    ]
    return "\n".join([*functions, *sorted(declarations), RARELY])
