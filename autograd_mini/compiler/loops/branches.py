"""A choice between two programs. Its derivative is the same choice between theirs."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from ...array.layers import constant
from ...array.stand_ins import StandIn
from ...core.op import Function, Value
from ...core.tensor import apply
from ...ops.basic import broadcast_to
from ...ops.indexing import INDEX
from ...ops.selection import Selected, split
from ...ops.several import Bundle, bundled, parts
from ...ops.shapes import aligned, with_batch
from .bodies import DETACH, blank, capture, replay, replay_on_a_batch, shares_of, zeros
from .loop import Compiler, Control

Branch = Callable[[], Sequence[Value]]


class Cond(Control):
    """Its arguments are the condition, the inputs of the body for true, and those of the body for false."""

    def places(self, branch: int) -> slice:
        middle = 1 + len(self.bodies[0].inputs)
        return slice(middle, middle + len(self.bodies[1].inputs)) if branch else slice(1, middle)

    def blanks(self) -> list[Value]:
        return [np.asarray(blank(var))[()] for var in self.bodies[0].outputs]

    def driven(self, compiler: Compiler) -> Function:
        functions = list(map(compiler, self.bodies))

        def run(*args: Value) -> Bundle:
            branch = 0 if args[0] else 1
            return Bundle(map(np.array, functions[branch](*args[self.places(branch)])))

        return run

    def rule(self, wanted: list[int], gs: list[Value], _bundle: Value, *args: Value) -> list[Value]:
        seeds = [(None, None) if g is None else split(g) for g in gs]
        inputs = list(map(opaque, args))
        is_masked: dict[int, bool] = {}  # for each argument that gets a share

        def back(branch: int) -> list[Value]:
            """The shares, and then their masks, which select nothing of the other branch's inputs."""
            own = range(len(args))[self.places(branch)]
            places = [i for i in wanted if i in own]
            gs = [g if mask is None else Selected(g, mask) for g, mask in seeds]
            trip = functools.partial(replay, self.bodies[branch])
            shares = shares_of(trip, inputs[self.places(branch)], [i - own.start for i in places], gs)
            found = {i: split(share) for i, share in zip(places, shares) if share is not None}
            is_masked.update({i: mask is not None for i, (_, mask) in found.items()})
            pairs = [found.get(i, (zeros(args[i]), np.False_)) for i in wanted]
            masks = [broadcast_to(np.True_ if mask is None else mask, g.shape) for g, mask in pairs]
            return [g for g, _ in pairs] + masks

        outputs = choice(args[0], lambda: back(0), lambda: back(1))
        shares: list[Value] = [None] * len(args)
        for i, g, mask in zip(wanted, outputs, outputs[len(wanted) :]):
            is_taken = args[0] if i < self.places(0).stop else ~args[0]
            shares[i] = Selected(g, mask if is_masked[i] else is_taken) if i in is_masked else None
        return shares

    def on_a_batch(self, size: int, batched: list[bool], *args: Value) -> Value:
        inputs = list(map(opaque, args))

        def run(branch: int, active: Value = None) -> list[Value]:
            body, own = self.bodies[branch], self.places(branch)
            given = inputs[own] if active is None else only_where(active, inputs[own], batched[own])
            if any(batched[own]):
                return replay_on_a_batch(body, given, batched[own], [True] * len(body.outputs))
            return [with_batch(out, False, size) for out in replay(body, *given)]

        def nothing() -> list[Value]:
            return [with_batch(zeros(out), False, size) for out in self.blanks()]

        if not size:
            return Bundle(nothing())
        if not batched[0]:
            return bundled(choice(args[0], lambda: run(0), lambda: run(1)))
        sides = [
            choice(np.any(active), functools.partial(run, branch, active), nothing)
            for branch, active in enumerate([args[0], ~args[0]])
        ]
        return bundled([np.where(aligned(args[0], a.ndim - 1), a, b) for a, b in zip(*sides)])


def choice(pred: Value, if_true: Branch, if_false: Branch) -> Sequence[Value]:
    """The results of one of two functions, which return values of the same shapes and dtypes."""
    (first, first_args), (second, second_args) = capture(if_true, []), capture(if_false, [])
    return parts(apply(Cond("cond", [first, second]), pred, *first_args, *second_args))


def opaque(value: Value) -> Value:
    """An array as a Tensor, so that ops on it are traced, and run only if their branch is taken."""
    return (
        constant(value, StandIn)
        if type(value) is np.ndarray or issubclass(type(value), np.generic)
        else value
    )


def only_where(active: Value, args: Sequence[Value], batched: Sequence[bool]) -> list[Value]:
    """Batches in which each example that is not active has given way to one that is, with no gradient.

    So a body only meets values that it was meant for. Others could make it raise, never end, or have NaN slopes.
    """
    last = np.max(np.where(active, np.arange(len(active)), 0))
    return [
        np.where(aligned(active, x.ndim - 1), x, apply(DETACH, apply(INDEX, x, last, key=None)))
        if flag
        else x
        for x, flag in zip(args, batched)
    ]
