"""Loops and branches for `explain`. A loop is written once, for a trip t that counts from 1."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ...core.op import Kind
from ..loops.bodies import SLOPE_OF
from ..loops.branches import Cond
from ..loops.loop import Control, Loop
from ..loops.tidying import terms_of_sums
from ..loops.whiles import Rewind
from ..program import Program, Var
from .listing import is_product
from .naming import distinct
from .notation import RAISED, Term, tidy
from .steps import is_slight

if TYPE_CHECKING:
    from .equations import Equation, Page

_SUBSCRIPTS = str.maketrans("tsrp", "ₜₛᵣₚ")
TRIPS = "tsrp"
"""The letters that count trips, from the outermost loop inwards."""


class Output(NamedTuple):
    """A result of a body, with its symbol and the left side of its equation."""

    var: Var
    symbol: Term
    left: str


class Recurrences:
    def __init__(self, page: "Page", taken: set[str]) -> None:
        self.page, self.math, self.taken = page, page.general, set(taken)
        self.results: dict[Var, list[Term]] = {}  # for each loop or branch, its outputs
        self.rows: dict[Term, Term] = {}  # for a stacked output, its row on trip t
        self.granted: dict[str, str] = {}  # the symbol that each of the user's names got last
        self.depth, self.is_backward = 0, False

    def equations(self, step: Var, op: Control) -> Iterator["Equation"]:
        args, results = list(map(self.math.term, step.args)), self.results.setdefault(step, [])
        if isinstance(op, Loop):
            yield from self._loop(op, args, str(op.length or "n"), results)
        elif isinstance(op, Rewind):
            (forth, back), (_, own, start, shared), history = op.loops, op.split(args), list[Term]()
            yield from self._loop(forth, own, "n", history) if forth.body.outputs else ()
            yield from self._loop(back, [*start, *history[forth.carries :], *shared], "n", results)
        elif isinstance(op, Cond):
            results += [Term(self._symbol(out.name or "y")) for out in op.bodies[0].outputs]
            for branch, body in enumerate(op.bodies):
                yield self._remark("otherwise") if branch else self._remark("if ", self.math.show(args[0]))
                outputs = [Output(out, symbol, symbol.body) for out, symbol in zip(body.outputs, results)]
                yield from self._body(body, args[op.places(branch)], outputs, "")
            yield self._remark("end")

    def _loop(self, loop: Loop, args: list[Term], length: str, results: list[Term]) -> Iterator["Equation"]:
        math, body, t = self.math, loop.body, TRIPS[self.depth % len(TRIPS)]
        starts, columns, shared = loop.split(args)
        before, after = (t, f"{t}−1") if loop.reverse else (f"{t}−1", t)
        first, last = (length, "0") if loop.reverse else ("0", length)
        terms, inputs, outputs = terms_of_sums(loop), [], []
        for place, (var, out, start) in enumerate(zip(body.inputs, body.outputs, starts)):
            symbol = "" if place in terms else self._carry(var, out)
            inputs.append(self._at(symbol, before))
            results.append(self._at(symbol, last))
            if symbol:
                outputs.append(Output(out, self._at(symbol, after), self._left(var, symbol, after)))
                yield self._left(var, symbol, first), f"= {math.show(start)}", math.shape(var.shape)
        inputs += [self.rows.get(x) or self._at(math.show(x, RAISED), t) for x in columns] + shared
        order = f"{length}, …, 1" if loop.reverse else f"1, …, {length}"
        test = [math.word(", while "), math.show(inputs[0])] if loop.length is None else []
        yield self._remark("for ", math.signs(f"{t} = {order}"), *test)
        stacked = body.outputs[loop.carries :]
        shown = body._replace(outputs=[*(out.var for out in outputs), *terms.values(), *stacked]).pruned()
        self.depth += 1
        yield from self._body(shown, inputs, outputs, t, stacked)
        self.depth -= 1
        yield self._remark("end")
        sign = rf"\sum_{{{t}}}" if math.latex else f"Σ{t.translate(_SUBSCRIPTS)}"
        for place, term in terms.items():
            start, total = starts[place], math.call(sign, math.show(math.term(term)))
            results[place] = total if start == math.zeros(term.shape) else math.added(start, total)
        for row in map(math.term, stacked):
            results.append(math.call(math.word("stack"), math.show(row)))
            self.rows[results[-1]] = row

    def _body(
        self,
        body: Program,
        inputs: Sequence[Term],
        outputs: list[Output],
        t: str,
        stacked: Sequence[Var] = (),
    ) -> Iterator["Equation"]:
        page, named = self.page, {out.var: out for out in reversed(outputs)}
        for var, term in zip(body.inputs, inputs):
            page.define(var, term)
        errors = _errors(body) if self.is_backward else set()
        required = {*named, *errors, *(var for var in stacked if not var.op or not is_slight(var))}
        lines = page.listing.lines(lambda var: var in required or bool(var.name), is_slight, body)
        for step in body.steps:
            yield from page.visit(step)
            if step in named:
                yield page.equation(named[step].left, step)
                page.define(step, named[step].symbol)
            elif step in lines:
                wish = "δ" if step in errors else step.name or ("z" if is_product(step) else "u")
                symbol = self._at(self._symbol(wish), t)
                yield page.equation(symbol.body, step)
                page.define(step, symbol)
        yield from (
            page.equation(out.left, out.var) for out in outputs if self.math.term(out.var) != out.symbol
        )

    def _carry(self, var: Var, out: Var) -> str:
        name = var.name or out.name or "carry"
        return self._symbol("g" if name.startswith(SLOPE_OF) else name)

    def _symbol(self, wish: str) -> str:
        self.granted[wish] = self.math.symbol(distinct({0: tidy(wish)}, self.taken)[0])
        return self.granted[wish]

    def _left(self, carry: Var, symbol: str, place: str) -> str:
        """A carry that is a cotangent says of what."""
        name, text = carry.name or "", self._at(symbol, place).body
        owner = name.startswith(SLOPE_OF) and self.granted.get(name.removeprefix(SLOPE_OF))
        return f"{self.page.slope(self._at(owner, place).body)} = {text}" if owner else text

    def _at(self, symbol: str, place: str) -> Term:
        return Term(self.math.apart(f"{symbol}[{self.math.signs(place)}]") if place else symbol)

    def _remark(self, word: str, *rest: str) -> "Equation":
        return "", self.math.word(word) + "".join(rest), ""


def _errors(body: Program) -> set[Var]:
    """In the way back, the steps that go into a product: the δ of each layer."""
    factors = [arg for step in body.steps if step.op and step.op.kind is Kind.PRODUCT for arg in step.args]
    return {var for var in factors if var.op and not var.name and not is_slight(var)}
