"""Planning the arena once: a buffer takes over the room of those that are no longer needed."""

import bisect
import weakref
from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from .expressions import Buffer

ALIGNMENT = 64
WORTH_A_SECOND_PLAN = 1 << 18


def aligned(size: int) -> NDArray[np.uint8]:
    block = np.empty(size + ALIGNMENT, np.uint8)
    return block[-block.ctypes.data % ALIGNMENT :][:size]


class Pool:
    """The arenas that no call is using. Each call borrows one, so programs and threads can share them."""

    def __init__(self) -> None:
        self.size = 0
        self.free: list[NDArray[np.uint8]] = []


_pools = weakref.WeakValueDictionary[int, Pool]()


def pool_for(size: int) -> Pool:
    """The pool of all programs whose arenas are about this size. It is freed with the last of them."""
    pool = _pools.setdefault(size.bit_length(), Pool())
    if size > pool.size:
        pool.size = size
        pool.free = []  # a new list, since a running call returns its smaller arena to the old one
    return pool


def last_uses(uses: list[list[Buffer]]) -> dict[int, list[Buffer]]:
    """For each step, the buffers that no later step touches."""
    ends = defaultdict(list)
    for buffer, place in {buffer: place for place, buffers in enumerate(uses) for buffer in buffers}.items():
        ends[place].append(buffer)
    return ends


def _room(buffer: Buffer) -> int:
    """Whole cache lines. One more keeps equal arrays from all falling on the same cache sets."""
    lines = -(-buffer.nbytes // ALIGNMENT)
    return (lines + (lines >= 64)) * ALIGNMENT


def plan(uses: list[list[Buffer]]) -> tuple[dict[Buffer, int], int]:
    """The byte offset of each scratch buffer, and the arena's size.

    How much is lost in gaps depends on the order of placing, and lifetimes overlap just the same backwards.
    """
    forwards = _placed_in_turn(uses)
    if forwards[1] < WORTH_A_SECOND_PLAN:
        return forwards
    return min(forwards, _placed_in_turn(uses[::-1]), key=lambda found: found[1])


def _placed_in_turn(uses: list[list[Buffer]]) -> tuple[dict[Buffer, int], int]:
    offsets: dict[Buffer, int] = {}
    lines: list[int] = []  # free single lines, which scalars use by the thousand
    gaps: list[tuple[int, int]] = []  # (start, stop) of the other free room, in order
    size, ends = 0, last_uses(uses)
    for place, buffers in enumerate(uses):
        for buffer in buffers:
            if buffer.array or buffer.constant is not None or buffer in offsets:
                continue
            room = _room(buffer)
            if room == ALIGNMENT and lines:
                offsets[buffer] = lines.pop()
                continue
            fitting = [gap for gap in gaps[-256:] if gap[1] - gap[0] >= room]
            if fitting:
                start, stop = gap = min(fitting, key=lambda gap: gap[1] - gap[0])
                at = bisect.bisect_left(gaps, gap)
                gaps[at : at + 1] = [(start + room, stop)] if start + room < stop else []
            else:
                start = gaps.pop()[0] if gaps and gaps[-1][1] == size else size
                size = start + room
            offsets[buffer] = start
        for buffer in ends[place]:
            if buffer in offsets and _room(buffer) == ALIGNMENT:
                lines.append(offsets[buffer])
            elif buffer in offsets:
                _release(gaps, offsets[buffer], offsets[buffer] + _room(buffer))
    return offsets, size


def _release(gaps: list[tuple[int, int]], start: int, stop: int) -> None:
    at = bisect.bisect_left(gaps, (start, stop))
    if at < len(gaps) and gaps[at][0] == stop:
        stop = gaps.pop(at)[1]
    if at and gaps[at - 1][1] == start:
        at -= 1
        start = gaps.pop(at)[0]
    gaps.insert(at, (start, stop))
