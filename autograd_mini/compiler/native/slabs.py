"""Which part of a buffer one chunk of a stage touches, and giving private buffers room for that part alone."""

from collections import defaultdict
from typing import Any

from .expressions import Buffer, Ref
from .fusion import Kernel
from .memory import last_uses
from .runtime import runtime


def periods(kernel: Kernel, loop: int) -> dict[Buffer, int | None]:
    """For each buffer, its period: the length of its rows, if cutting `loop` cuts each into consecutive parts.

    Two kernels that find the same period touch the same entries in the same chunk.
    """
    found: dict[Buffer, int | None] = {}
    for ref in kernel.refs:
        period = _period(ref, kernel, loop)
        found[ref.buffer] = period if found.get(ref.buffer, period) == period else None
    gathered = [i.detail.buffer for i in kernel.instructions if i.op == "load" and i.args]
    scattered = [store.target.buffer for store in kernel.stores if store.at is not None]
    return found | dict.fromkeys(gathered + scattered)


def _period(ref: Ref, kernel: Kernel, loop: int) -> int | None:
    step = ref.strides[loop]
    period = step * kernel.shape[loop]
    if period <= 0 or ref.buffer.size % period:
        return None
    others = [pair for i, pair in enumerate(zip(kernel.shape, ref.strides)) if i != loop]
    reach = [(n - 1) * stride for n, stride in others if stride % period]
    low, high = (ref.offset % period + sum(side(r, 0) for r in reach) for side in (min, max))
    return period if low >= 0 and high < step else None


def shrink(kernels: list[Kernel], private: dict[Buffer, int]) -> None:
    """Replace buffers, given with their periods, by slabs: room for one chunk on each thread, used again and again."""
    assert kernels[0].split
    loop, size, chunks = kernels[0].split
    length = kernels[0].shape[loop]
    longest = length - size * (chunks - 1)
    uses = [
        [b for b in dict.fromkeys(ref.buffer for ref in kernel.refs) if b in private] for kernel in kernels
    ]
    ends, slabs = last_uses(uses), dict[Buffer, Buffer]()
    free: defaultdict[Any, list[Buffer]] = defaultdict(list)

    def slab_period(buffer: Buffer) -> int:
        """The period within the slab: an odd number of cache lines, so that rows fall on different cache sets."""
        per_line = 64 // buffer.dtype.itemsize
        return (-(-private[buffer] * longest // (length * per_line)) | 1) * per_line

    def moved(ref: Ref) -> Ref:
        if ref.buffer not in private:
            return ref
        period, row = private[ref.buffer], slab_period(ref.buffer)
        strides = [stride if stride % period else stride // period * row for stride in ref.strides]
        return Ref(slabs[ref.buffer], ref.offset // period * row + ref.offset % period, tuple(strides))

    for place, kernel in enumerate(kernels):
        for buffer in uses[place]:
            if buffer not in slabs:
                room = buffer.size // private[buffer] * slab_period(buffer)
                if not free[buffer.dtype, room]:
                    free[buffer.dtype, room].append(Buffer(buffer.dtype, room * runtime().threads))
                slabs[buffer] = free[buffer.dtype, room].pop()
                slabs[buffer].slab = room
        kernel.move(moved)
        for buffer in ends[place]:
            free[buffer.dtype, slabs[buffer].slab].append(slabs[buffer])
