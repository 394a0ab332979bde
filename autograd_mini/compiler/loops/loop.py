"""Ops that hold programs, and the plain loop that most of them are."""

import copy
import functools
import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from ...array.scopes import Scope
from ...core.modes import DEFAULT
from ...core.op import Function, Kind, Value
from ...ops.declare import ToldWhatIsWanted, batched_by
from ...ops.selection import TakesSelections
from ...ops.several import PART, Bundle
from ..program import Program, Var
from .bodies import KnowsItsShapes, blank, replay

T = TypeVar("T")
Compiler = Callable[[Program], Function]

WORTH_COMPILING = 5000
"""Steps from which an op that has to run by itself, as under `vmap` without `jit`, is compiled first."""
LIKELY_TRIPS = 1000
"""A guess for a loop whose length is not known."""


class Control(KnowsItsShapes, TakesSelections, ToldWhatIsWanted):
    """An op with several outputs that runs its `bodies`. It is never changed, once it is made."""

    trips = 1  # how often the bodies run, or a guess

    def __init__(self, name: str, bodies: Sequence[Program]) -> None:
        self.bodies = list(bodies)
        self._set_up(name)

    def _set_up(self, name: str) -> None:
        super().__init__(name, Kind.OPAQUE, _weakly(self._forward), (_weakly(self.rule),), joint=True)
        batched_by(self, _weakly(self.on_a_batch))
        self._run: Function | None = None

    def changed(self, **attributes: object) -> Self:
        new = copy.copy(self)
        vars(new).update(attributes)
        new._set_up(self.name)
        return new

    def driven(self, compiler: Compiler) -> Function:
        """The op as a Python function, which runs what `compiler` makes of each body."""
        raise NotImplementedError

    def rule(self, wanted: list[int], gs: list[Value], bundle: Value, *args: Value) -> list[Value]:
        raise NotImplementedError

    def on_a_batch(self, size: int, batched: list[bool], *args: Value) -> Value:
        raise NotImplementedError

    def work(self) -> int:
        ops = [step.op for body in self.bodies for step in body.steps]
        return self.trips * (1 + sum(op.work() if isinstance(op, Control) else 1 for op in ops))

    def _forward(self, *args: Value) -> Bundle:
        arrays = list(map(np.asarray, args))
        if self._run is None:
            is_short = self.work() < WORTH_COMPILING
            self._run = self.driven(_interpreted) if is_short else DEFAULT.run(self._compiled, arrays)
        return Bundle(out[()] for out in DEFAULT.run(self._run, *arrays))

    def _compiled(self, args: list[Value]) -> Function:
        from ..backends import compiler  # these two import this module
        from ..simplify import simplify

        layer, blanks = Scope(), self.blanks()
        inputs = [Var.like(layer, arg) for arg in args]
        bundle = Var.like(layer, Bundle(), self, inputs)
        parts = [
            Var.like(layer, out, PART, [bundle], {"index": i, "count": len(blanks)})
            for i, out in enumerate(blanks)
        ]
        function: Function = compiler(None)(simplify(Program(inputs, [bundle, *parts], parts)))
        return function


class Loop(Control):
    """Its arguments are carries, then columns, of which each trip reads one row, then values that all trips share.

    The body takes just those, and returns the next carries, then a row of each further output. With no `length`,
    the loop goes on while the first carry is true.
    """

    def __init__(
        self, name: str, body: Program, carries: int, columns: int, length: int | None, reverse: bool = False
    ) -> None:
        self.carries, self.columns, self.length, self.reverse = carries, columns, length, reverse
        self.trips = LIKELY_TRIPS if length is None else length
        super().__init__(name, [body])

    @property
    def body(self) -> Program:
        return self.bodies[0]

    def split(self, args: Sequence[T]) -> tuple[list[T], list[T], list[T]]:
        """The carries, the columns, and the shared values."""
        end = self.carries + self.columns
        return list(args[: self.carries]), list(args[self.carries : end]), list(args[end:])

    def blanks(self) -> list[Value]:
        outputs = [np.asarray(blank(var))[()] for var in self.body.outputs]
        rows = [np.broadcast_to(row, (self.trips, *row.shape)) for row in outputs[self.carries :]]
        return outputs[: self.carries] + rows

    def driven(self, compiler: Compiler) -> Function:
        trip, count = compiler(self.body), self.carries

        def run(*args: Value, length: Any = self.length) -> Bundle:
            carry, columns, shared = self.split(args)
            ys = [np.empty((length, *var.shape), var.dtype) for var in self.body.outputs[count:]]
            for t in itertools.count() if length is None else range(length)[:: -1 if self.reverse else 1]:
                if length is None and not carry[0]:
                    break
                outputs = trip(*carry, *[column[t] for column in columns], *shared)
                carry = outputs[:count]
                for y, row in zip(ys, outputs[count:]):
                    y[t] = row
            return Bundle([*map(np.array, carry), *ys])

        return run


def _interpreted(body: Program) -> Function:
    return np.errstate(all="ignore")(functools.partial(replay, body))


def _weakly(method: Function) -> Function:
    """A method that does not keep its op alive, so that the op can hold it, and be a weak key to it."""
    reference: Any = weakref.WeakMethod(method)
    return lambda *args: reference()(*args)
