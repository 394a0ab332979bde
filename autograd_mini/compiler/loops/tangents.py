"""The gradient of a `while_loop` with respect to a few numbers, in the loop's own pass, with nothing stored.

A trip back multiplies the cotangents by a matrix, so `Rewind` computes A₁ A₂ … Aₙ g from the right. From the left,
each row of the product can travel with the loop, as a tangent. A trip moves it by the pullback of the trip back.

This only rewrites finished programs. Every derivative, of any order, has been taken of the `Rewind` by then.
"""

import functools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ...core.op import Kind, Value
from ...core.tensor import apply
from ...ops.basic import ADD, DIVIDE, MATMUL, MULTIPLY, NEGATIVE, SUBTRACT, SUM
from ...ops.elementwise import CAST, COPY, KEEP, WHERE
from ...ops.indexing import INDEX, SCATTER, pieces_of
from ...ops.several import PART, parts
from ..program import Program, Var
from .bodies import blank, capture, placed, replay, zeros
from .branches import choice, opaque
from .tidying import flattened, inlined
from .whiles import Rewind, While, dense_shares

MAX_TANGENTS = 3
"""Each costs about as much as the way back. With more, that outweighs the two passes that they save."""
MAX_TANGENT_SIZE = 16
"""Numbers in one tangent. Small loops wait for each trip's result, so the processor has time to spare."""


def with_tangents(program: Program) -> Program:
    """`program` must be one that `simplify` has just made, because its steps are changed in place."""
    slopes: defaultdict[Var, list[Var]] = defaultdict(list)
    for step in program.steps:
        if step.op is PART:
            slopes[step.args[0]].append(step)
    steps: list[Var] = []
    for step in program.steps:
        if isinstance(step.op, Rewind) and (loop := _loop_of(step, step.op)):
            tangents = Tangents(step.op, [part.kwargs["index"] for part in slopes[step]])
            if tangents.are_cheap() and _is_linear(tangents.back, tangents.cotangents):
                carried = tangents.add_to(loop)
                steps += carried
                shares = inlined(tangents.shares, [*carried, *step.args], steps)
                for part, share in zip(slopes[step], shares):
                    part.op, part.args, part.kwargs = COPY, (share,), {}
        steps.append(step)  # a `Rewind` stays for its masks, if anything reads them
    return program._replace(steps=steps)


def _loop_of(step: Var, rewind: Rewind) -> Var | None:
    """The step that counts the trips, if it still is the very loop that `rewind` would run again."""
    (forth, _), (trips, own, _, _) = rewind.loops, rewind.split(step.args)
    for loop in trips.args:
        if isinstance(loop.op, While) and loop.op.body.steps is forth.body.steps and list(loop.args) == own:
            return loop
    return None


class Tangents:
    """One for each number in the `wanted` outputs of `rewind`. Each has a part for every cotangent that it carries."""

    def __init__(self, rewind: Rewind, wanted: list[int]) -> None:
        self.rewind, self.wanted = rewind, wanted
        self.forth, back = rewind.loops
        self.back, self.count = flattened(back.body, (), {}), len(rewind.places)
        self.cotangents = self.back.inputs[: self.count]
        self.number = sum(self.cotangents[i].size for i in wanted)

    def are_cheap(self) -> bool:
        return (
            0 < self.number <= MAX_TANGENTS
            and sum(var.size for var in self.cotangents) <= MAX_TANGENT_SIZE
            and all(var.size and var.dtype.kind == "f" for var in self.cotangents)
        )

    def add_to(self, loop: Var) -> list[Var]:
        """Have the loop carry the tangents too. Returns the steps that take them from its result."""
        end, firsts = self.forth.carries, self._firsts()
        inputs = list(map(blank, self.forth.body.inputs))
        body, _ = capture(self._trip, [*inputs[:end], *firsts, *inputs[end:]])
        loop.op = While(body, end + len(firsts))
        loop.args = (*loop.args[:end], *(Var.constant(loop.layer, x) for x in firsts), *loop.args[end:])
        return [Var.like(loop.layer, x, PART, [loop], {"index": i}) for i, x in enumerate(firsts, end)]

    def shares(self, *values: Value) -> Sequence[Value]:
        """The wanted outputs, from the last tangents and then the arguments of `rewind`.

        Only the way back knows whether a slope of inf or NaN was selected, so it takes over if one shows.
        """
        tangents, args = values[: self.number * self.count], values[self.number * self.count :]
        gs = self.rewind.split(args)[2]
        entries = (sum(np.sum(part * g) for part, g in zip(row, gs)) for row in self._rows(tangents))
        shares = [
            np.stack([next(entries) for _ in range(var.size)], dtype=var.dtype).reshape(var.shape)
            for var in (self.cotangents[i] for i in self.wanted)
        ]

        def rewound() -> list[Value]:
            outputs = parts(apply(self.rewind, *args))
            return [outputs[i] for i in self.wanted]

        is_finite = functools.reduce(np.logical_and, (np.isfinite(share).all() for share in shares))
        return choice(is_finite, lambda: shares, rewound)

    def _firsts(self) -> list[Value]:
        """Rows of the identity matrix."""
        nothing, firsts = list(map(zeros, self.cotangents)), []
        for i in self.wanted:
            var = self.cotangents[i]
            for unit in np.eye(var.size, dtype=var.dtype):
                firsts += placed([unit.reshape(var.shape)[()]], [i], nothing)
        return firsts

    def _trip(self, *inputs: Value) -> list[Value]:
        start, end = self.forth.carries, self.forth.carries + self.number * self.count
        outputs = replay(self.forth.body, *inputs[:start], *inputs[end:])
        masks = [np.ones(var.shape, bool)[()] for var in self.cotangents]
        # The trip back is linear, so any cotangents show its slopes.
        args = [*(opaque(zeros(var)) for var in self.cotangents), *masks, *outputs[start:], *inputs[end:]]

        def trip_back(*args: Value) -> list[Value]:
            return replay(self.back, *args)[: self.count]

        rows = [
            dense_shares(trip_back, args, range(self.count), row) for row in self._rows(inputs[start:end])
        ]
        return [*outputs[:start], *(part for row in rows for part in row)]

    def _rows(self, tangents: Sequence[Value]) -> list[Sequence[Value]]:
        return [tangents[i : i + self.count] for i in range(0, len(tangents), self.count)]


def _is_linear(body: Program, inputs: list[Var]) -> bool:
    """Whether as many first outputs are plainly linear in `inputs`. A user's rule that clips gradients is not."""
    linear = set(inputs)

    def is_term(var: Var) -> bool:
        return var in linear or (var.value is not None and not np.any(var.value))

    for step in body.steps:
        if reached := [arg for arg in step.args if arg in linear]:
            terms = _terms(step, reached[0])
            is_only_in_terms = len(reached) == sum(term in linear for term in terms)
            if step.dtype.kind != "f" or not is_only_in_terms or not all(map(is_term, terms)):
                return False
            linear.add(step)
    return all(map(is_term, body.outputs[: len(inputs)]))


def _terms(step: Var, factor: Var) -> Sequence[Var]:
    """Arguments in which the step is linear, all together. For a product, that is any one `factor`."""
    assert step.op
    if step.op in (MULTIPLY, MATMUL):
        return [factor]
    if step.op in (DIVIDE, KEEP, INDEX):
        return step.args[:1]
    if step.op is WHERE:
        return step.args[1:]
    if step.op is SCATTER:
        return [piece for piece, _, _ in pieces_of(step.args, step.kwargs["keys"])]
    is_additive = step.op in (ADD, SUBTRACT, NEGATIVE, SUM, CAST, COPY) or step.op.kind is Kind.REARRANGEMENT
    return step.args if is_additive else ()
