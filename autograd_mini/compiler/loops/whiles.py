"""A loop whose length depends on the data. It counts its trips, so its derivative knows how much room it needs."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from ...core.graph import dense
from ...core.modes import DEFAULT
from ...core.op import Function, Kind, Value
from ...core.tensor import apply
from ...ops.declare import ToldWhatIsWanted
from ...ops.several import Bundle, Several, bundled, parts
from ...ops.shapes import aligned, with_batch
from ..program import Program
from .bodies import capture, downstream, example, replay, replay_on_a_batch, shares_of, zeros
from .branches import only_where
from .loop import LIKELY_TRIPS, Compiler, Control, Loop, T
from .scans import Reversal, Scan, batched_loop, examples_for

COUNTER = 1
"""The place of the carry that counts the trips. The condition comes before it, and the user's carries after."""


class While(Loop):
    def __init__(self, body: Program, carries: int) -> None:
        super().__init__("while_loop", body, carries, 0, None)

    def rule(self, wanted: list[int], gs: list[Value], bundle: Value, *args: Value) -> list[Value]:
        reversal = Reversal(self, wanted, gs, args)
        if not reversal.places:
            return []
        rewind = Rewind(reversal.forth, reversal.back, reversal.carried)
        trips, shared = parts(bundle)[COUNTER], args[self.carries :]
        return reversal.shares(parts(apply(rewind, trips, *args, *reversal.start, *shared)))

    def on_a_batch(self, size: int, batched: list[bool], *args: Value) -> Value:
        sources = [i for i, flag in enumerate(batched) if flag]
        if self.body.inputs[0] not in downstream(self.body, sources, self.carries):
            loop, new_args, results = batched_loop(self, size, batched, args)
            outputs = parts(apply(loop, *new_args))
            return bundled([with_batch(out, flag, size) for out, flag in zip(outputs, results)])
        count = self.carries
        flags = [True] * count + batched[count:]
        inputs = [with_batch(arg, flag, size) for arg, flag in zip(args[:count], batched)] + [*args[count:]]

        def trip(_goes_on: Value, trips: Value, *inputs: Value) -> list[Value]:
            """The loop goes on while any example does. Those that have finished keep their carries."""
            active = inputs[0]
            outputs = replay_on_a_batch(self.body, only_where(active, inputs, flags), flags, flags[:count])
            outputs = [np.where(aligned(active, new.ndim - 1), new, old) for new, old in zip(outputs, inputs)]
            return [np.any(outputs[0]), trips + 1, *outputs]

        if not size:
            return bundled(inputs[:count])
        body, _ = capture(trip, [np.True_, np.int64(0), *examples_for(self, inputs)])
        return bundled(parts(apply(While(body, 2 + count), np.any(inputs[0]), np.int64(0), *inputs))[2:])


class Rewind(Control):
    """Runs `forth` and then `back`, for as many trips as its first argument says. Their history never leaves it.

    The arguments of `forth` follow, and then those of `back` but for its columns, which are the history. It returns
    the carries of `back`, which begin with the cotangents of the arguments of `forth` at `places`.
    """

    trips = LIKELY_TRIPS

    def __init__(self, forth: Loop, back: Loop, places: list[int]) -> None:
        self._loops, self.places = (forth, back), places
        super().__init__("rewind", [forth.body, back.body])

    @property
    def loops(self) -> list[Loop]:
        return [loop.changed(bodies=[body]) for loop, body in zip(self._loops, self.bodies)]

    def blanks(self) -> list[Value]:
        return self._loops[1].blanks()

    def split(self, args: Sequence[T]) -> tuple[T, list[T], list[T], list[T]]:
        """The number of trips, the arguments of `forth`, and the carries and the shared values of `back`."""
        middle = 1 + len(self.bodies[0].inputs)
        end = middle + self._loops[1].carries
        return args[0], list(args[1:middle]), list(args[middle:end]), list(args[end:])

    def driven(self, compiler: Compiler) -> Function:
        forth, back = (loop.driven(compiler) for loop in self.loops)

        def run(*args: Value) -> Value:
            trips, own, start, shared = self.split(args)
            history = forth(*own, length=int(trips))[self._loops[0].carries :]
            return back(*start, *history, *shared, length=int(trips))

        return run

    def rule(self, wanted: list[int], gs: list[Value], bundle: Value, *args: Value) -> list[Value]:
        """Higher derivatives would have to pass the history around, and no array has a shape for it."""
        forth, places = self._loops[0], self.places
        count, carries = len(forth.body.inputs), forth.carries

        def unrolled(trips: Value, *args: Value) -> list[Value]:
            def repeated(*inputs: Value) -> Sequence[Value]:
                carry = inputs[:carries]
                for _ in range(trips):
                    carry = tuple(replay(forth.body, *carry, *inputs[carries:])[:carries])
                return carry

            given = dict(zip(places, args[count:]))
            return dense_shares(repeated, args[:count], places, list(map(given.get, range(carries))))

        return _through_python(unrolled, wanted, list(map(dense, gs[: len(places)])), bundle, *args)

    def on_a_batch(self, size: int, batched: list[bool], *args: Value) -> Value:
        """One example after another, as each may need a history of its own length."""
        order = sorted(range(len(args)), key=lambda i: not batched[i])
        if not size:
            return Bundle(with_batch(out, False, 0) for out in self.blanks())
        examples = [example(args[i])[0] if batched[i] else example(args[i]) for i in order]
        body, _ = capture(
            lambda *xs: parts(apply(self, *(xs[order.index(i)] for i in sorted(order)))), examples
        )
        return apply(Scan(body, 0, sum(batched), size), *(args[i] for i in order))


class _InPython(Several, ToldWhatIsWanted):
    reads_output = False


def _through_python(
    f: Callable[..., Sequence[Value]], wanted: list[int], gs: list[Value], _bundle: Value, *args: Value
) -> list[Value]:
    """The rule for `f`, whose Python needs numbers: an op that differentiates it eagerly, and has this rule too."""
    seeded = [i for i, g in enumerate(gs) if g is not None]

    def pullback(*values: Value) -> list[Value]:
        given = dict(zip(seeded, values[count:]))
        return dense_shares(f, values[:count], wanted, list(map(given.get, range(results))))

    count, results = len(args), len(gs)
    forward = np.errstate(all="ignore")(functools.partial(DEFAULT.run, pullback))
    op = _InPython("rewind_vjp", Kind.OPAQUE, forward, functools.partial(_through_python, pullback))
    shares = dict(zip(wanted, parts(apply(op, *args, *(gs[i] for i in seeded)))))
    return list(map(shares.get, range(count)))


def dense_shares(
    f: Function, args: Sequence[Value], wanted: Sequence[int], gs: Sequence[Value]
) -> list[Value]:
    shares = shares_of(f, args, wanted, gs)
    return [zeros(args[i]) if share is None else dense(share) for i, share in zip(wanted, shares)]
