"""Cutting large kernels into chunks, for the threads to share and for the cache to hold.

A stage is one or more kernels that run chunk by chunk, so that what one has just read or written is
still in the cache for the next. The chunks depend on the program alone, never on the number of
threads, so results are reproducible.
"""

import math
from collections import Counter
from dataclasses import dataclass

from . import slabs
from .expressions import Buffer, Call, Ref, Task, dense_strides, load
from .fusion import Kernel, reads
from .loops import Planner
from .memory import last_uses

WORTH_SHARING = 12_000
"""Cycles from which a kernel repays the hand-over to other threads."""
PROGRAM_WORTH_SHARING = 100_000
"""Cycles from which a program repays waking them."""
CACHE = 256 << 10
"""Bytes that one chunk should touch."""
CHUNKS = 8


@dataclass
class Stage:
    kernels: list[Kernel]
    chunks: int = 1


class Chain:
    """Kernels that could form a stage, each with the loop that would be cut."""

    def __init__(self, kernel: Kernel, loop: int) -> None:
        self.kernels: list[Kernel] = []
        self.loops: list[int] = []
        self.periods: dict[Buffer, int | None] = {}
        self.written: set[Buffer] = set()
        self.before: list[Kernel] = []  # small kernels from among the members, which go first
        self.after: list[Kernel] = []  # and those that must wait for the stage
        self.cycles, self.footprint, self.most_chunks = 0.0, 0, kernel.shape[loop]
        self.units = 0  # the most equal parts into which all the members' loops divide
        self._add(kernel, loop, slabs.periods(kernel, loop))

    def __len__(self) -> int:
        """How many of the program's steps it has taken."""
        return len(self.kernels) + len(self.before) + len(self.after)

    def _add(self, kernel: Kernel, loop: int, periods: dict[Buffer, int | None]) -> None:
        self.kernels.append(kernel)
        self.loops.append(loop)
        self.periods |= {b: p if self.periods.get(b, p) == p else None for b, p in periods.items()}
        self.written |= kernel.writes
        self.cycles, self.footprint = self.cycles + kernel.cycles, max(self.footprint, kernel.footprint)
        self.most_chunks, self.units = (
            self._most_chunks_with(kernel, loop),
            math.gcd(self.units, kernel.shape[loop]),
        )

    def _most_chunks_with(self, kernel: Kernel, loop: int) -> int:
        units = math.gcd(self.units, kernel.shape[loop])
        fewest_units = math.ceil(_shortest_chunk(kernel, loop) / (kernel.shape[loop] // units))
        most = min(self.most_chunks, units // fewest_units)
        if not kernel.reduced[loop]:
            return most
        totals = [store.target for store in kernel.stores if store.how != "set"]
        results = sum(ref.span(kernel.shape) * ref.buffer.dtype.itemsize for ref in totals)
        return min(
            most, max(CHUNKS, kernel.footprint // (16 * results or 1))
        )  # partial results must stay small

    def takes(self, kernel: Kernel) -> bool:
        """Make `kernel` a member, or find it a place before or after the members."""
        is_held_up = any(_conflict(kernel, other) for other in self.after)
        if not is_held_up and self._joins(kernel):
            return True
        if kernel.cycles >= WORTH_SHARING:
            return False
        if not (is_held_up or kernel.writes & self.periods.keys() or kernel.reads & self.written):
            self.before.append(kernel)
        elif len(self.after) < 8:
            self.after.append(kernel)
        else:
            return False
        return True

    def _joins(self, kernel: Kernel) -> bool:
        """Add `kernel` if each of its chunks needs only the same chunk of the others."""
        if not any(buffer.size > 1 for buffer in (kernel.reads | kernel.writes) & self.periods.keys()):
            return False
        wanted = _wanted_chunks(self.cycles + kernel.cycles, max(self.footprint, kernel.footprint))
        shared = (kernel.writes & self.periods.keys()) | (kernel.reads & self.written)
        for loop in _cuttable(kernel):
            if self._most_chunks_with(kernel, loop) >= min(self.most_chunks, wanted):
                periods = slabs.periods(kernel, loop)
                if all(periods[buffer] and periods[buffer] == self.periods[buffer] for buffer in shared):
                    self._add(kernel, loop, periods)
                    return True
        return False

    def working_set(self) -> int:
        """The most bytes that the members pass to one another at any time."""
        uses = [[ref.buffer for ref in kernel.refs if self.periods[ref.buffer]] for kernel in self.kernels]
        ends, seen, live, most = last_uses(uses), set[Buffer](), 0, 0
        for place, buffers in enumerate(uses):
            live += sum(buffer.nbytes for buffer in set(buffers) - seen)
            seen.update(buffers)
            most, live = max(most, live), live - sum(buffer.nbytes for buffer in ends[place])
        return most


def stage(steps: list[Kernel | Call]) -> list[Stage | Call]:
    if sum(step.cycles for step in steps if isinstance(step, Kernel) and step.shape) < PROGRAM_WORTH_SHARING:
        return [Stage([step]) if isinstance(step, Kernel) else step for step in steps]
    result: list[Stage | Call] = []
    joined: list[tuple[Stage, Chain]] = []
    place = alone_until = 0  # up to there, joining kernels was found not to pay
    while place < len(steps):
        step = steps[place]
        if isinstance(step, Call) or step.cycles < WORTH_SHARING or not (loops := _cuttable(step)):
            result.append(Stage([step]) if isinstance(step, Kernel) else step)
            place += 1
            continue
        chain = Chain(step, loops[0])
        if place >= alone_until:
            longest = max(loops, key=step.shape.__getitem__)
            grown = [_grown(steps, place, step, loop) for loop in dict.fromkeys([loops[0], longest])]
            best = max(grown, key=lambda chain: chain.cycles)
            if best.footprint >= CHUNKS * CACHE or best.working_set() >= 2 * CHUNKS * CACHE:
                chain = best
            else:  # it all fits in the cache anyway, so each kernel may as well be cut in its own best way
                alone_until = place + len(best)
        current, combining = _cut(chain)
        result += [
            *(Stage([k]) for k in chain.before),
            current,
            *(Stage([k]) for k in (*combining, *chain.after)),
        ]
        joined.append((current, chain))
        place += len(chain)
    uses = Counter(buffer for step in result for buffer in touched(step))
    for current, chain in joined:
        private = {
            b: p
            for b, p in chain.periods.items()
            if p and b in chain.written and uses[b] == 1 and not b.array
        }
        if private and current.chunks > CHUNKS:
            slabs.shrink(current.kernels, private)
    return result


def _grown(steps: list[Kernel | Call], place: int, first: Kernel, loop: int) -> Chain:
    chain = Chain(first, loop)
    for step in map(steps.__getitem__, range(place + 1, len(steps))):
        if isinstance(step, Call) or not chain.takes(step):
            break
    return chain


def touched(step: Stage | Call) -> list[Buffer]:
    if isinstance(step, Call):
        return [*reads(step), step.result, *step.parts.values()]
    return list(dict.fromkeys(ref.buffer for kernel in step.kernels for ref in kernel.refs))


def _conflict(a: Kernel, b: Kernel) -> bool:
    return bool(a.writes & (b.reads | b.writes) or a.reads & b.writes)


def _shortest_chunk(kernel: Kernel, loop: int) -> int:
    if loop == len(kernel.shape) - 1:
        return 4 * kernel.width
    return 16 if kernel.reduced[loop] else 8 if any(kernel.reduced) and len(kernel.shape) == 3 else 1


def _cuttable(kernel: Kernel) -> list[int]:
    """The loops that can be cut, best first: those that walk the largest array in the largest steps.

    Among equals that is an array being written, so that threads do not share its cache lines.
    """
    shape = kernel.shape
    largest = max(kernel.refs[::-1], key=lambda ref: ref.span(shape))
    results = math.prod([n for n, reduced in zip(shape, kernel.reduced) if not reduced])
    loops = [
        loop
        for loop, n in enumerate(shape)
        if n >= 2 * _shortest_chunk(kernel, loop)
        and (not kernel.reduced[loop] or 4 * CHUNKS * results <= largest.span(shape))
        and not (kernel.reduced[loop] and kernel.stores[0].how == "running")
        and not any(
            store.at is not None or (store.addend and kernel.reduced[loop]) for store in kernel.stores
        )
    ]

    def reread(loop: int) -> int:
        """A product goes through all of the matrix that lacks this loop once for each chunk."""
        spans = [ref.span(shape) * (1 + kernel.reduced[loop]) for ref in kernel.refs if not ref.strides[loop]]
        matters = kernel.exclusive and max(spans, default=0) > max(CACHE // 8, largest.span(shape) // 16)
        return max(spans) if matters else 0

    loops.sort(key=lambda i: (shape[i] < 6 and shape[i] % 2, reread(i), -abs(largest.strides[i])))
    return [loop for loop in loops if reread(loop) <= reread(loops[0])]


def _wanted_chunks(cycles: float, footprint: int) -> int:
    for_threads = 2 if cycles < 8 * WORTH_SHARING else 4 if cycles < 32 * WORTH_SHARING else CHUNKS
    return max(footprint // CACHE, for_threads)


def _cut(chain: Chain) -> tuple[Stage, list[Kernel]]:
    """Fix the chunks. The kernels that come with the stage combine the partial results of its reductions."""
    footprint = max(chain.footprint, 2 * chain.working_set() // 3 if len(chain.kernels) > 1 else 0)
    units, chunks = chain.units, min(_wanted_chunks(chain.cycles, footprint), chain.most_chunks)
    chunks = chunks if chunks > CHUNKS else 1 << chunks.bit_length() - 1
    size = units // chunks
    if size > 256 or (
        size > 32 and chunks > CHUNKS
    ):  # whole vectors and tiles; the last chunk takes the rest
        size -= size % (32 if size > 256 else 8)
    chunks = units // size if chunks > CHUNKS else chunks
    planner = Planner()
    for kernel, loop in zip(chain.kernels, chain.loops):
        kernel.split = loop, size * (kernel.shape[loop] // units), chunks
        if kernel.reduced[loop]:
            shape = tuple(
                [chunks if i == loop else 1 if kernel.reduced[i] else n for i, n in enumerate(kernel.shape)]
            )
            order = [loop, *(i for i in range(len(shape)) if i != loop)]
            for place, store in enumerate(kernel.stores):
                if store.how != "set":
                    partial = Ref(
                        Buffer(store.target.buffer.dtype, math.prod(shape)), 0, dense_strides(shape, order)
                    )
                    kernel.stores[place] = store._replace(target=partial)
                    planner.compute(shape, load(partial), store.how, [loop], target=store.target)
    return Stage(chain.kernels, chunks), [Kernel(task) for task in planner.work if isinstance(task, Task)]
