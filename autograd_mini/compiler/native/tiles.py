"""Choosing how much of a kernel's loops one pass of its body covers."""

import math
from typing import NamedTuple

from . import machine
from .expressions import IN_PLACE
from .fusion import Kernel


class Tile(NamedTuple):
    """`rows` steps of `row_loop` by `vectors` vectors of the last loop. A product keeps one such block in registers."""

    width: int
    vectors: int = 1
    row_loop: int | None = None
    rows: int = 1


def choose(kernel: Kernel) -> Tile:
    shape, width, cost = list(kernel.shape), kernel.width, kernel.cost
    if not shape or (kernel.stores[0].how == "running" and kernel.reduced[-1]):
        return Tile(1)
    if kernel.split:
        shape[kernel.split[0]] = kernel.split[1]
    needed = -(-shape[-1] // width)
    sums = sum(store.how not in ("set", *IN_PLACE) for store in kernel.stores)
    loads = [ref for ref in kernel.loads if any(ref.strides)]
    outer = [loop for loop in range(len(shape) - 1) if not kernel.reduced[loop]]
    strided = [ref for ref in kernel.refs if abs(ref.strides[-1]) > 1]
    if not sums:
        turned = [
            loop
            for loop in outer
            for ref in strided
            if ref in loads and ref.strides[loop] == 1 and shape[loop] >= 4
        ]
        if turned and width >= 4 and cost <= 8 and kernel.stores[0].how == "set":
            return Tile(width, 1, turned[0], min(8, width, 1 << shape[turned[0]].bit_length() - 1))
        return Tile(width, needed if needed * cost <= 16 and needed <= 4 and not strided else 1)
    reusing = [loop for loop in outer if any(ref.strides[-1] and not ref.strides[loop] for ref in loads)]
    # A matrix that is read once from main memory comes faster as one stream than as several rows at a time.
    streams = len(shape) == 2 and kernel.footprint > 16 << 20
    row_loop = reusing[-1] if reusing and not streams else None
    # Code costs compile time, so a small kernel gets a small tile.
    room = min((machine.host().registers - 4) // sums, max(1, 64 // (cost + width * len(strided))))
    room = min(room, max(4, int(math.sqrt(math.prod(kernel.shape) / width) / 2)))

    def time(rows: int, vectors: int) -> float:
        passes = -(-needed // vectors) * (1 if row_loop is None else -(-shape[row_loop] // rows))
        fetched = sum(
            (rows if row_loop is not None and ref.strides[row_loop] else 1)
            * (vectors if ref.strides[-1] else 1)
            for ref in loads
        )
        masked = kernel.reduced[-1] and vectors < needed and shape[-1] % (vectors * width)
        return passes * (max(rows * vectors * (cost + bool(masked) / 2), fetched, 8) + fetched / 4 + 1)

    tiles = [
        (rows, vectors)
        for vectors in range(1, min(needed, 4 if row_loop is not None or kernel.reduced[-1] else 8) + 1)
        for rows in range(
            1, 2 if row_loop is None else min(shape[row_loop], 4 if kernel.reduced[-1] else 12) + 1
        )
        if rows * vectors == 1
        or (rows * vectors <= room and (rows + 1) * vectors * sums < machine.host().registers)
    ]
    rows, vectors = min(tiles, key=lambda tile: time(*tile))
    return Tile(width, vectors, row_loop, rows)
