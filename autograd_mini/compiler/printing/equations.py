"""The rows of an explanation: which steps get a line, what they are called, and what is remarked on them."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...core.op import OPS, Kind
from ...ops.basic import DIVIDE, MATMUL, MULTIPLY, SUM, TRANSPOSE
from ...ops.elementwise import CAST
from ...ops.shapes import RESHAPE
from ...ops.softmax import CHECK_RANGE, ONE_HOT, SOFTMAX
from ...transforms.custom import UserOp
from ..loops.loop import Control
from ..program import Var
from .listing import Listing
from .naming import distinct
from .notation import Term, split, tidy
from .recurrences import Recurrences
from .steps import COMPARISONS, Steps, is_slight
from .textbook.mode import ROUGHLY

MAX_COUNTS = 50
_OPPOSITES: dict[str | None, str] = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}
_CUSTOMARY = {SOFTMAX: "p", ONE_HOT: "d"}
Equation = tuple[str, str, str]
"""Its left side, the rest of it, and its shape."""
Row = tuple[str, str, str, str]
"""A number or a heading, and then an equation."""


class Equations:
    """Which steps get a line, and what they are called."""

    def __init__(self, listing: Listing) -> None:
        _tidy_up(listing)
        self.listing, steps = listing, listing.program.steps
        self.cost, *gradients = listing.results
        first = next(iter(listing.bound.arguments))
        is_starred = listing.bound.signature.parameters[first].kind.name == "VAR_POSITIONAL"
        prefix = (first, 0) if is_starred else (first,)
        self.gradients = dict(
            zip([x for p, x in listing.inputs.items() if p[: len(prefix)] == prefix], gradients)
        )
        cost_name = listing.chosen.get(self.cost)  # which `loss += ...` has given to its parts as well
        listing.chosen = {
            v: name for v, name in listing.chosen.items() if name != cost_name or v is self.cost
        }
        self.forward = set(listing.program._replace(outputs=[self.cost, *listing.conditions]).pruned().steps)
        lines = listing.lines(
            lambda var: var is self.cost or var.op in (SOFTMAX, ONE_HOT, ROUGHLY), is_slight
        )
        used = self.forward.union(*(step.args for step in steps))
        lines = [var for var in lines if var in used]  # a finished gradient needs no symbol
        self.lines = set(lines)
        self.leaves = [var for var in listing.leaves() if var.shape or var.value is None]
        known = {*lines, *self.leaves}
        self.deltas = {
            g: listing.owner[g] for g in lines if listing.owner.get(g) in known and g not in self.forward
        }
        if self.cost.op:
            listing.chosen.setdefault(self.cost, "C")
        self.taken = taken = set[str]()
        self.names = listing.names(self.leaves + [v for v in lines if v not in self.deltas], tidy, taken)
        self.names |= distinct(self._delta_names(), taken)
        self.cost_name = self.names[self.cost] if self.cost.op else distinct({0: "C"}, taken)[0]
        self.counts = _counts(self.forward)
        self.ones = {step for step in steps if _sums_to_one(step, listing)}

    def _delta_names(self) -> dict[Var, str]:
        """The cotangent of x¹ is δ¹. If the layers have no such numbers, they are counted from the input."""
        errors = self.listing.errors
        numbers = {
            g: split(self.names.get(x, ""))[1] for g, x in reversed(self.deltas.items()) if g in errors
        }
        clear = all(numbers.values()) and len(set(numbers.values())) == len(numbers)
        return {g: "δ" + n * clear for g, n in numbers.items()} | {
            g: "g" for g in self.deltas if g not in errors
        }

    def rows(self, latex: bool, spaced: bool = False) -> Iterator[Row]:
        page = Page(self, latex, spaced)
        given = list(map(page.given, self.leaves))
        for start in range(0, len(given), 4):
            yield "" if start else "Given", "", f",{page.space}".join(given[start : start + 4]), ""
        forward: list[Equation] = []
        backward: list[Equation] = []
        left_to_show = dict(reversed(self.gradients.items()))
        for step in self.listing.program.steps:
            page.recurrences.is_backward = step not in self.forward
            (forward if step in self.forward else backward).extend(page.visit(step))
            if step in self.lines:
                owner = self.deltas.get(step)
                left = (
                    f"{page.slope(page.symbols[owner])} = {page.symbols[step]}"
                    if owner
                    else page.symbols[step]
                )
                (forward if step in self.forward else backward).append(page.equation(left, step))
                page.abbreviate(step)
                if owner and left_to_show.get(owner) is step:
                    del left_to_show[owner]
            if step in self.listing.conditions:
                forward.append(page.condition(step, self.listing.conditions[step]))
        if not self.cost.op:
            forward.append(page.equation(page.cost, self.cost))
        backward += [page.equation(page.slope(page.symbols[x]), g) for x, g in left_to_show.items()]
        numbers = itertools.count(1)
        for heading, equations in (("Forward", forward), ("Backward", backward)):
            yield heading, "", "", ""
            for equation in equations:
                yield f"({next(numbers)})" if equation[0] else "", *equation


class Page:
    """The equations in one script. Each is written twice: in general, and for targets that sum to 1."""

    def __init__(self, equations: Equations, latex: bool, spaced: bool) -> None:
        self.listing, self.ones, self.latex = equations.listing, equations.ones, latex
        self.general, self.brief = (Steps(latex, equations.counts, spaced) for _ in range(2))
        self.symbols = {var: self.general.symbol(name) for var, name in equations.names.items()}
        self.cost = self.general.symbol(equations.cost_name)
        self.space = r"\ " if latex else " "
        self.assumed: dict[Var, list[Var]] = {}  # the sums that a step's brief form has taken to be 1
        self.recurrences = Recurrences(self, equations.taken)

    def slope(self, symbol: str) -> str:
        return (
            rf"\dfrac{{\partial {self.cost}}}{{\partial {symbol}}}"
            if self.latex
            else f"∂{self.cost}/∂{symbol}"
        )

    def given(self, var: Var) -> str:
        """A symbol, with what it stands for unless the user has named it."""
        self.abbreviate(var)
        listing, math = self.listing, self.general
        root, *keys = listing.paths.get(var, [""])
        meaning = " = " + math.word(root + "".join(f"[{key!r}]" for key in keys)) if keys else ""
        if not root and var not in listing.chosen and var not in listing.hinted:
            meaning = " = " + math.entries(np.asarray(listing.examples.get(var, var.value)))
        return f"{self.symbols[var]}{meaning}{self.space}({math.shape(var.shape)})"

    def visit(self, step: Var) -> Iterator[Equation]:
        """Work out how `step` is written. Only a loop or a branch has equations of its own."""
        if isinstance(step.op, Control):
            yield from self.recurrences.equations(step, step.op)
        elif results := self.recurrences.results.get(step.args[0]):
            self.define(step, results[step.kwargs["index"]])
        elif _shows_nothing(step):
            self.define(step, self.general.term(step.args[0]))
        else:
            self._write(step)

    def _write(self, step: Var) -> None:
        self.general.terms[step], self.brief.terms[step] = self.general.step(step), self.brief.step(step)
        assumed = [one for arg in step.args for one in self.assumed.get(arg, ())]
        for one, rest in (step.args, step.args[::-1]) if step.op is MULTIPLY else ():
            if one in self.ones and rest.shape == step.shape:
                self.brief.terms[step] = self.brief.term(rest)
                assumed.append(one)
        self.assumed[step] = list(dict.fromkeys(assumed))

    def abbreviate(self, var: Var) -> None:
        self.define(var, Term(self.symbols[var]))

    def define(self, var: Var, term: Term) -> None:
        self.general.terms[var] = self.brief.terms[var] = term
        self.assumed[var] = []

    def equation(self, left: str, var: Var) -> Equation:
        math, remarks = self.general, []
        if self.assumed.get(var):
            facts = ", ".join(f"{math.show(math.term(one))} = 1" for one in self.assumed[var])
            remarks.append(
                f"{math.word('as ')}{facts}{math.word('; in general ')}{math.show(math.term(var))}"
            )
        if var.op is ROUGHLY and math.term(var).body != self.symbols.get(var):
            remarks.append(math.word("neglecting the guard inside log"))
        sign = math.signs("≈") if remarks and var.op is ROUGHLY else "="
        remark = f"{self.space * 2}({'; '.join(remarks)})" if remarks else ""
        return left, f"{sign} {self.brief.show(self.brief.term(var))}{remark}", math.shape(var.shape)

    def condition(self, var: Var, value: Any) -> Equation:
        math = self.general
        remark = f"{self.space * 2}({math.word('the case that ran')})"
        if var.op and var.op.symbol in COMPARISONS:
            left, right = (math.show(math.term(arg)) for arg in var.args)
            sign = COMPARISONS[var.op.symbol if value else _OPPOSITES[var.op.symbol]]
            return left, f"{math.signs(sign)} {right}{remark}", math.shape(())
        return (
            math.show(math.term(var)),
            f"= {math.entries(np.asarray(value))}{remark}",
            math.shape(var.shape),
        )


def _counts(forward: set[Var]) -> list[int]:
    """The numbers that a mean might divide by, smallest first."""
    divisors = [step.args[1] for step in forward if step.op is DIVIDE]
    counts = {abs(complex(x.value)) for x in divisors if not x.shape and x.value is not None}
    for step in forward:
        if step.op is SUM:
            counts |= {*step.args[0].shape, step.args[0].size}
        elif step.op is MATMUL:
            counts |= {step.args[0].shape[-1]} - {2}  # 0.5 eᵀe is no mean, even of two rows
    return sorted(int(n) for n in counts if n > 1 and float(n).is_integer())[:MAX_COUNTS]


def _sums_to_one(step: Var, listing: Listing) -> bool:
    """Whether `step` adds up given data to 1, as it does with probabilities."""
    if step.op is not SUM:
        return False
    (x,) = step.args
    given = x.args[0] if x.op is TRANSPOSE and x.ndim == 2 else x
    data = listing.examples.get(given, given.value)
    if data is None:
        return False
    return bool(np.all(abs(np.sum(data if given is x else data.T, step.kwargs["axis"]) - 1) < 1e-6))


def _shows_nothing(step: Var) -> bool:
    """Whether mathematics has no sign for `step`."""
    loses_nothing = step.op is CAST and np.can_cast(step.args[0].dtype, step.dtype, "same_kind")
    return (
        loses_nothing or step.op is CHECK_RANGE or (step.op is RESHAPE and step.size == 1 and not step.shape)
    )


def _tidy_up(listing: Listing) -> None:
    """Drop the steps that mathematics has no sign for, and put each slope before the error that it scales."""
    for var, value in listing.seen.constants.items():
        var.value = None if var.shape else value
    same: dict[Var, Var] = {}
    linear = set(listing.owner)
    for step in listing.program.steps:
        step.args = tuple(same.get(arg, arg) for arg in step.args)
        x, y = step.args[0], step.args[-1]
        if step.op and step.weak and step.op.kind is Kind.OPAQUE and not isinstance(step.op, UserOp):
            step.op = OPS[getattr(np, step.op.name)]  # Python's arithmetic is written as NumPy's is
        if _shows_nothing(step):
            same[step] = x
        elif step.op is MULTIPLY and step.shape and x in linear and y not in linear:
            step.args = y, x
        if not linear.isdisjoint(step.args):
            linear.add(step)
    for old, var in same.items():
        if old in listing.chosen and var.op:
            listing.chosen.setdefault(var, listing.chosen[old])
    listing.hinted |= {step: _CUSTOMARY[step.op] for step in listing.program.steps if step.op in _CUSTOMARY}
    listing.results = [same.get(var, var) for var in listing.results]
    # An array that Python has read shows where it is used.
    scalars = [(var, value) for var, value in listing.conditions.items() if not var.shape]
    listing.conditions = {same.get(var, var): value for var, value in scalars}
    listing.program = listing.program._replace(outputs=[*listing.results, *listing.conditions]).pruned()
