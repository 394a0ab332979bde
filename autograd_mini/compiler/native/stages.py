"""Cutting large kernels into chunks, for the threads to share and for the cache to hold.

A stage is one or more kernels that run chunk by chunk, so that what one has just read or written is
still in the cache for the next. The chunks depend on the program alone, never on the number of
threads, so results are reproducible.
"""

import math
from collections import Counter
from dataclasses import dataclass, field

from .expressions import Buffer, Call, Ref, Task, dense_strides, load
from .fusion import Kernel, reads
from .loops import Planner
from .runtime import runtime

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
    loops: list[int] = field(default_factory=list)  # for each kernel, the loop that is cut
    chunks: int = 1


def stage(steps: list[Kernel | Call]) -> list[Stage | Call]:
    if sum(step.cycles for step in steps if isinstance(step, Kernel) and step.shape) < PROGRAM_WORTH_SHARING:
        return [Stage([step]) if isinstance(step, Kernel) else step for step in steps]
    result: list[Stage | Call] = []
    current: Stage | None = None
    waiting: list[Kernel] = []  # small kernels that let the current stage's later members go first
    for step in [*steps, None]:
        if current and isinstance(step, Kernel):
            if not any(_conflict(step, other) for other in waiting) and _join(current, step):
                continue
            if step.cycles < WORTH_SHARING and not any(
                _conflict(step, k) for k in (*current.kernels, *waiting)
            ):
                result.append(Stage([step]))
                continue
            if step.cycles < WORTH_SHARING and len(waiting) < 8:
                waiting.append(step)
                continue
        if current:
            result += [current, *(Stage([kernel]) for kernel in (*_cut(current), *waiting))]
        current, waiting = None, []
        if isinstance(step, Kernel) and step.cycles >= WORTH_SHARING and (loops := _cuttable(step)):
            current = Stage([step], loops[:1])
        elif step:
            result.append(Stage([step]) if isinstance(step, Kernel) else step)
    _shrink_private_buffers(result)
    return result


def _shrink_private_buffers(steps: list[Stage | Call]) -> None:
    """A buffer that never leaves its stage needs room for one chunk on each thread, and stays in the cache."""
    uses = Counter(buffer for step in steps for buffer in touched(step))
    for step in steps:
        for kernel in step.kernels if isinstance(step, Stage) and step.chunks > CHUNKS else ():
            assert kernel.split
            loop, size, chunks = kernel.split
            longest = kernel.shape[loop] - size * (chunks - 1)
            for target in (store.target for store in kernel.stores):
                buffer = target.buffer
                if uses[buffer] == 1 and not buffer.array and not buffer.slab:
                    buffer.slab = -(-longest * target.strides[loop] // 64) * 64
                    buffer.size = buffer.slab * runtime().threads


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

    return sorted(loops, key=lambda i: (shape[i] < 6 and shape[i] % 2, reread(i), -abs(largest.strides[i])))


def _join(current: Stage, kernel: Kernel) -> bool:
    """Add `kernel` if the stage overflows the cache, and each of its chunks needs only the stage's same chunk."""
    if max(member.footprint for member in current.kernels) < CHUNKS * CACHE or len(current.kernels) >= 64:
        return False
    touched = kernel.reads | kernel.writes
    if not any(touched & (member.reads | member.writes) for member in current.kernels):
        return False
    for loop in _cuttable(kernel)[: 1 if kernel.exclusive else None]:
        joined = Stage([*current.kernels, kernel], [*current.loops, loop])
        if _most_chunks(joined) >= min(_most_chunks(current), _wanted_chunks(joined)) and all(
            _same_slabs(kernel, loop, member, its_loop)
            for member, its_loop in zip(current.kernels, current.loops)
        ):
            current.kernels, current.loops = joined.kernels, joined.loops
            return True
    return False


def _same_slabs(a: Kernel, a_loop: int, b: Kernel, b_loop: int) -> bool:
    for buffer in (a.writes & (b.reads | b.writes)) | (a.reads & b.writes):
        for kernel, loop in ((a, a_loop), (b, b_loop)):
            if any(i.op == "load" and i.args and i.detail.buffer is buffer for i in kernel.instructions):
                return False
            if not all(_is_slabwise(ref, kernel, loop) for ref in kernel.refs if ref.buffer is buffer):
                return False
    return True


def _is_slabwise(ref: Ref, kernel: Kernel, loop: int) -> bool:
    """Whether the loop cuts the whole buffer into equal, consecutive parts."""
    reach = [(n - 1) * stride for i, (n, stride) in enumerate(zip(kernel.shape, ref.strides)) if i != loop]
    low, high = (ref.offset + sum(side(r, 0) for r in reach) for side in (min, max))
    return ref.strides[loop] * kernel.shape[loop] == ref.buffer.size and low >= 0 and high < ref.strides[loop]


def _units(current: Stage) -> int:
    return math.gcd(*(kernel.shape[loop] for kernel, loop in zip(current.kernels, current.loops)))


def _most_chunks(current: Stage) -> int:
    units, pairs = _units(current), list(zip(current.kernels, current.loops))
    most = units // max(
        -(-_shortest_chunk(kernel, loop) * units // kernel.shape[loop]) for kernel, loop in pairs
    )
    for kernel, loop in pairs:
        if kernel.reduced[loop]:  # the partial results must stay small beside the data
            results = sum(
                s.target.span(kernel.shape) * s.target.buffer.dtype.itemsize
                for s in kernel.stores
                if s.how != "set"
            )
            most = min(most, max(CHUNKS, kernel.footprint // (16 * results or 1)))
    return most


def _wanted_chunks(current: Stage) -> int:
    cycles = sum(kernel.cycles for kernel in current.kernels)
    for_cache = max(kernel.footprint for kernel in current.kernels) // CACHE
    return max(for_cache, 2 if cycles < 8 * WORTH_SHARING else 4 if cycles < 32 * WORTH_SHARING else CHUNKS)


def _cut(current: Stage) -> list[Kernel]:
    """Fix the chunks. Returns the kernels that combine the partial results of reductions."""
    units, chunks = _units(current), min(_wanted_chunks(current), _most_chunks(current))
    current.chunks = chunks = chunks if chunks > CHUNKS else 1 << chunks.bit_length() - 1
    size = units // chunks
    if size > 256:  # whole vectors and tiles; the last chunk takes the rest
        size -= size % 32
    current.chunks = chunks = units // size if chunks > CHUNKS else chunks
    planner = Planner()
    for kernel, loop in zip(current.kernels, current.loops):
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
    return [Kernel(task) for task in planner.work if isinstance(task, Task)]
