"""A loop of known length. Its derivative is another, which goes the other way, and pulls back one trip at a time."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from ...core.op import Kind, Value
from ...core.tensor import apply
from ...ops.basic import broadcast_to
from ...ops.selection import Selected, split
from ...ops.several import bundled, parts
from ...ops.shapes import with_batch
from ..program import Program, Var
from .bodies import (
    READER,
    SLOPE_OF,
    blank,
    capture,
    copies,
    downstream,
    example,
    replay_on_a_batch,
    shares_of,
    upstream,
    values_in,
    zeros,
)
from .loop import Loop

WORTH_STORING = 256
"""Multiplications from which a product's result is stored for the way back. Cheaper steps are done again."""


class Scan(Loop):
    def __init__(self, body: Program, carries: int, columns: int, length: int, reverse: bool = False) -> None:
        super().__init__("scan", body, carries, columns, length, reverse)

    def rule(self, wanted: list[int], gs: list[Value], _bundle: Value, *args: Value) -> list[Value]:
        reversal = Reversal(self, wanted, gs, args)
        if not reversal.places:
            return []
        _, columns, shared = self.split(args)
        history = parts(apply(reversal.forth, *args))[self.carries :] if reversal.history else ()
        return reversal.shares(
            parts(apply(reversal.back, *reversal.start, *history, *columns, *reversal.seeds, *shared))
        )

    def on_a_batch(self, size: int, batched: list[bool], *args: Value) -> Value:
        loop, new_args, results = batched_loop(self, size, batched, args)
        outputs = parts(apply(loop, *new_args))
        outputs = tuple(
            out.swapaxes(0, 1) if flag and i >= self.carries else with_batch(out, flag, size)
            for i, (out, flag) in enumerate(zip(outputs, results))
        )
        return bundled(outputs)


def examples_for(loop: Loop, args: Sequence[Value]) -> list[Value]:
    """The numbers that the body gets on the first trip."""
    carries, columns, shared = loop.split(list(map(example, args)))
    values = [*carries, *(column[-1 if loop.reverse else 0] for column in columns), *shared]
    return [
        np.asarray(value).item() if var.weak and not np.ndim(value) else value
        for var, value in zip(loop.body.inputs, values)
    ]


def batched_loop(
    loop: Loop, size: int, batched: Sequence[bool], args: Sequence[Value]
) -> tuple[Loop, list[Value], list[bool]]:
    """The loop for a whole batch, its arguments, and which of its outputs have a batch axis."""
    varying = downstream(loop.body, itertools.compress(itertools.count(), batched), loop.carries)
    flags = [var in varying for var in loop.body.inputs]
    results = flags[: loop.carries] + [out in varying for out in loop.body.outputs[loop.carries :]]
    carries, columns, shared = loop.split(list(zip(args, batched)))
    args = [
        *(with_batch(arg, was, size) if now else arg for (arg, was), now in zip(carries, flags)),
        *(arg.swapaxes(0, 1) if flag else arg for arg, flag in columns),
        *(arg for arg, _ in shared),
    ]
    body, _ = capture(
        lambda *inputs: replay_on_a_batch(loop.body, inputs, flags, results), examples_for(loop, args)
    )
    return loop.changed(bodies=[body]), args, results


class Reversal:
    """The two scans that differentiate a loop: `forth` stores the `history` that `back` reads.

    `back` carries a cotangent for each carry, a running total for each shared value, and then a mask for each of
    those, which says what was selected. Its columns are the history, the loop's own, and the `seeds`, which are the
    cotangents of the stacked outputs. It stacks the cotangents of the loop's columns, and then their masks.
    """

    def __init__(self, loop: Loop, wanted: list[int], gs: Sequence[Value], args: Sequence[Value]) -> None:
        body, count = loop.body, loop.carries
        self.loop, self.given = loop, {i: split(g) for i, g in enumerate(gs) if g is not None}
        # Equations read best with no masks, and with nothing computed twice.
        self.is_textbook = (reader := READER.get()) is not None and reader.for_equations
        active = downstream(body, wanted, count, slopes=True)
        self.given = {i: g for i, g in self.given.items() if i < count or body.outputs[i] in active}
        involved = active & upstream(body, self.given, count)
        self.places = [
            i
            for i, var in enumerate(body.inputs)
            if var.dtype.kind in "fc"
            and (var in involved or (i < count and i in self.given and var in active))
        ]
        self.stacked = [i for i in self.places if count <= i < count + loop.columns]
        self.carried = [i for i in self.places if i not in self.stacked]
        self.seeded = [i for i in self.given if i >= count]
        self.seeds = [part for i in self.seeded for part in self.given[i] if part is not None]
        firsts = [self._first(i) for i in self.carried]
        self.start = [value for value, _ in firsts] + [mask for _, mask in firsts]
        # A mask costs a selection at each step, so it is only used once it is seen to leave something out.
        self.masked = {
            i for i in self.carried if i < count and (i not in self.given or self.given[i][1] is not None)
        }
        if self.places:
            self._build(examples_for(loop, args))

    def _first(self, place: int) -> tuple[Value, Value]:
        var = self.loop.body.inputs[place]
        value, mask = self.given.get(place, (None, None)) if place < self.loop.carries else (None, None)
        if mask is None:
            mask = broadcast_to(np.bool_(value is not None), var.shape)
        return zeros(var) if value is None else value, mask

    def _build(self, inputs: list[Value]) -> None:
        loop, count = self.loop, len(self.start)
        examples = [*inputs, *map(blank, self.start), *(blank(seed)[0] for seed in self.seeds)]
        known: set[int] | None = None
        while known != (known := {i for i in self.masked if i < loop.carries}):
            back, _ = capture(self._trip_back, examples)
        carries, columns, shared = loop.split(back.inputs[: len(inputs)])
        own = back.inputs[len(inputs) :]
        for i, total in zip(self.carried, own):
            name = loop.body.inputs[i].name
            total.name = (
                SLOPE_OF + (name or loop.body.outputs[i].name or "carry") if i < loop.carries else "total"
            )
        stored = {
            self.copies[var]: var for var in _worth_storing(loop, self.is_textbook) if var in self.copies
        }
        stored |= dict(zip(carries, loop.body.inputs))
        back = back._replace(steps=[step for step in back.steps if step not in stored]).pruned()
        read = {*back.outputs, *(arg for step in back.steps for arg in step.args)}
        self.history = {copy: var for copy, var in stored.items() if copy in read}
        columns = [*self.history, *columns, *own[count:]]
        back = back._replace(inputs=[*own[:count], *columns, *shared])
        forth = loop.body._replace(outputs=[*loop.body.outputs[: loop.carries], *self.history.values()])
        self.forth = Scan(forth, loop.carries, loop.columns, loop.trips, loop.reverse)
        self.back = Scan(back, count, len(columns), loop.trips, not loop.reverse)

    def _trip_back(self, *values: Value) -> list[Value]:
        body, count, stream = self.loop.body, self.loop.carries, iter(values)
        inputs = [next(stream) for _ in body.inputs]
        totals, masks = ({i: next(stream) for i in self.carried} for _ in range(2))
        gs: list[Value] = [None] * len(body.outputs)
        for i in self.carried:
            if i < count:
                gs[i] = (
                    Selected(totals[i], masks[i]) if i in self.masked and not self.is_textbook else totals[i]
                )
        for i in self.seeded:
            gs[i] = next(stream) if self.given[i][1] is None else Selected(next(stream), next(stream))
        found = {}
        for i, share in zip(self.places, shares_of(self._trip, inputs, self.places, gs)):
            value, mask = (zeros(body.inputs[i]), np.False_) if share is None else split(share)
            self.masked |= set() if mask is None else {i}
            mask = broadcast_to(np.True_ if mask is None else mask, value.shape)
            found[i] = (totals[i] + value, masks[i] | mask) if i in totals and i >= count else (value, mask)
        return [found[i][half] for group in (self.carried, self.stacked) for half in (0, 1) for i in group]

    def _trip(self, *inputs: Value) -> list[Value]:
        values = values_in(self.loop.body, inputs)
        self.copies = copies(values)
        return [values.get(out, out.value) for out in self.loop.body.outputs]

    def shares(self, outputs: Sequence[Value]) -> list[Value]:
        """The share of each of the loop's arguments, from the outputs of `back`."""
        shares: list[Value] = [None] * len(self.loop.body.inputs)
        for group in (self.carried, self.stacked):
            for i, value, mask in zip(group, outputs, outputs[len(group) :]):
                shares[i] = Selected(value, mask) if i in self.masked or self.loop.length is None else value
            outputs = outputs[2 * len(group) :]
        return shares


def _worth_storing(loop: Loop, everything: bool) -> list[Var]:
    """The steps that it would take a large product to compute again, but for views, which are free."""
    varying, dear = downstream(loop.body, range(loop.carries + loop.columns), 0), {}
    for step in filter(varying.__contains__, loop.body.steps):
        assert step.op
        is_large = step.op.kind in (Kind.PRODUCT, Kind.MATRIX) and _multiplications(step) > WORTH_STORING
        if everything or is_large or any(arg in dear for arg in step.args):
            dear[step] = step.op.kind is not Kind.REARRANGEMENT and step.dtype.kind in "fc"
    return [step for step, is_stored in dear.items() if is_stored]


def _multiplications(product: Var) -> int:
    return max(product.size, product.args[0].size // 2) * math.prod(product.args[0].shape[-1:])
