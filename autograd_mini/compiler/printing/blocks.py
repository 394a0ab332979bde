"""Loops and branches for `source`, as Python's `for`, `while` and `if`."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from ..loops.bodies import SLOPE_OF
from ..loops.branches import Cond
from ..loops.loop import Control, Loop
from ..loops.whiles import Rewind
from ..program import Var
from .literals import identifier

if TYPE_CHECKING:
    from .source import Writer


class Blocks:
    def __init__(self, writer: "Writer") -> None:
        self.writer, self.text = writer, writer.text
        self.results: dict[Var, list[str]] = {}  # for each loop or branch, the names of its outputs

    def statements(self, step: Var, op: Control) -> Iterator[str]:
        names = self.results[step] = list[str]()
        if isinstance(op, Loop):
            yield from self._loop(op, self._texts(step.args), str(op.length), names)
        elif isinstance(op, Rewind):
            (forth, back), history = op.loops, list[str]()
            trips, own, start, shared = op.split(self._texts(step.args))
            yield from self._loop(forth, own, trips, history) if forth.body.outputs else ()
            yield from self._loop(back, [*start, *history[forth.carries :], *shared], trips, names)
        elif isinstance(op, Cond):
            names += [self.name(out, "chosen") for out in op.bodies[0].outputs]
            for branch, (head, body) in enumerate(
                zip([f"if {self.text(step.args[0])}:", "else:"], op.bodies)
            ):
                yield head
                yield from _indented(self.writer.body(body, self._texts(step.args[op.places(branch)])))
                yield from _indented(self._assignment(names, body.outputs))

    def name(self, var: Var, otherwise: str) -> str:
        return self.writer.fresh(identifier((var.name or otherwise).replace(SLOPE_OF, "grad_")))

    def _loop(self, loop: Loop, args: list[str], length: str, names: list[str]) -> Iterator[str]:
        body, count, trip = loop.body, loop.carries, self.writer.fresh("i")
        carries, columns, shared = loop.split(args)
        names += [self.name(var, "carry") for var in body.inputs[:count]]
        yield from (f"{name} = {value}" for name, value in zip(names, carries))
        for out in body.outputs[count:]:
            names.append(self.writer.fresh(f"all_{identifier((out.name or 'y').replace(SLOPE_OF, 'grad_'))}"))
            shape = ", ".join([length, *map(str, out.shape)]) + "," * (not out.shape)
            yield f"{names[-1]} = np.empty(({shape}){self.writer.dtype(out)})"
        trips = f"reversed(range({length}))" if loop.reverse else f"range({length})"
        yield f"while {names[0]}:" if loop.length is None else f"for {trip} in {trips}:"
        yield from _indented(
            self.writer.body(body, [*names[:count], *(f"{x}[{trip}]" for x in columns), *shared])
        )
        yield from (
            f"    {y}[{trip}] = {self.text(out)}" for y, out in zip(names[count:], body.outputs[count:])
        )
        yield from _indented(self._assignment(names[:count], body.outputs))

    def _assignment(self, names: list[str], values: Sequence[Var]) -> list[str]:
        """All at once, as one value may read the name that another gets."""
        return [f"{', '.join(names)} = {', '.join(map(self.text, values[: len(names)]))}"] if names else []

    def _texts(self, args: Sequence[Var]) -> list[str]:
        return list(map(self.writer.atom, args))


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]
