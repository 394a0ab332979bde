"""`explain`: the forward and the backward pass as numbered equations."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...core.op import Function, Kind, Op
from ...transforms.derivatives import value_and_grad
from ..program import Var
from .listing import ACTIVATIONS, Listing, is_view
from .naming import distinct
from .notation import EDGE, Notation, Term, split, tidy

KEPT_WHOLE = ("softmax", "log_softmax", "logsumexp", "cross_entropy", *ACTIVATIONS)
Row = tuple[str, str, str, str]
"""An equation's number (or a heading), its two sides and its shape."""


def explain(f: Function, /, *args: Any, **kwargs: Any) -> "Explanation":
    """The equations by which the scalar `f(*args)` and its gradient for the first argument are computed.

    >>> def cost(w, X):
    ...     e = X @ w - 1
    ...     return 0.5 * e @ e
    >>> explain(cost, np.ones(2), np.ones((5, 2)))
    Given     w (2), X (5×2)
    Forward
    (1)      e = Xw − 1    5
    (2)      C = 0.5 eᵀe   scalar
    Backward
    (3)  ∂C/∂w = Xᵀe       2
    """
    return Explanation(Listing(value_and_grad(f), args, kwargs, KEPT_WHOLE))


class Explanation:
    """Prints as Unicode, and shows as LaTeX in a notebook."""

    def __init__(self, listing: Listing) -> None:
        _in_textbook_terms(listing)
        cost, *gradients = listing.program.outputs
        first = next(iter(listing.bound.arguments))
        prefix = (
            (first, 0)
            if listing.bound.signature.parameters[first].kind.name == "VAR_POSITIONAL"
            else (first,)
        )
        self._results = list(
            zip([listing.inputs[p] for p in listing.inputs if p[: len(prefix)] == prefix], gradients)
        )
        self._forward = set(listing.program._replace(outputs=[cost]).pruned().steps)
        lines = listing.lines(lambda var: var is cost or var.opname in ("softmax", "one_hot"), _is_slight)
        used = self._forward.union(*(step.args for step in listing.program.steps))
        lines = [var for var in lines if var in used]  # a finished gradient needs no symbol
        self._leaves = [var for var in listing.leaves() if var.shape or var.value is None]
        known = {*lines, *self._leaves}
        self._deltas = {
            g: listing.owner[g] for g in lines if listing.owner.get(g) in known and g not in self._forward
        }
        self._lines = set(lines)
        if cost.op:
            listing.chosen.setdefault(cost, "C")
        taken: set[str] = set()
        self._names = listing.names(self._leaves + [v for v in lines if v not in self._deltas], tidy, taken)
        self._names |= distinct(self._delta_names(listing.errors), taken)
        self._cost = self._names[cost] if cost.op else distinct({0: "C"}, taken)[0]
        self._listing = listing
        self._text, self._latex = self._as_text(), self._as_latex()
        del self._listing

    def _delta_names(self, errors: set[Var]) -> dict[Var, str]:
        """The cotangent of x¹ is δ¹. If the layers have no such numbers, they are counted from the input."""
        numbers = {
            g: split(self._names.get(x, ""))[1] for g, x in reversed(self._deltas.items()) if g in errors
        }
        clear = all(numbers.values()) and len(set(numbers.values())) == len(numbers)
        return {g: "δ" + n * clear for g, n in numbers.items()} | {
            g: "g" for g in self._deltas if g not in errors
        }

    def _rows(self, latex: bool) -> Iterator[Row]:
        listing, math, brief = self._listing, Notation(latex), Notation(latex)
        symbols = {var: math.symbol(name) for var, name in self._names.items()}
        cost = math.symbol(self._cost)

        def slope(x: Var) -> str:
            return (
                rf"\dfrac{{\partial {cost}}}{{\partial {symbols[x]}}}" if latex else f"∂{cost}/∂{symbols[x]}"
            )

        given = []
        for var in self._leaves:
            math.terms[var] = brief.terms[var] = Term(symbols[var])
            root, *keys = listing.paths.get(var, [""])
            place = " = " + math.word(root + "".join(f"[{key!r}]" for key in keys)) if keys else ""
            given.append(f"{symbols[var]}{place}{_SPACE[latex]}({math.shape(var.shape)})")
        for start in range(0, len(given), 4):
            yield "" if start else "Given", "", f",{_SPACE[latex]}".join(given[start : start + 4]), ""
        ones = [var for var in listing.program.steps if _sums_to_one(var, listing)]

        def equation(left: str, var: Var) -> tuple[str, str, str]:
            right, short = math.show(math.term(var)), brief.show(brief.term(var))
            if short != right:
                facts = ", ".join(
                    f"{text} = 1" for one in ones if (text := math.show(math.term(one))) in right
                )
                right = f"{short}{_SPACE[latex] * 2}({math.word('as ')}{facts}{math.word('; in general ')}{right})"
            return left, right, math.shape(var.shape)

        passes: dict[bool, list[tuple[str, str, str]]] = {True: [], False: []}
        results = self._results[::-1]
        for step in listing.program.steps:
            math.terms[step] = math.step(step)
            units = [arg for arg in step.args if arg in ones] if step.opname == "multiply" else []
            rest = step.args[step.args[0] in units] if units else step
            brief.terms[step] = brief.term(rest) if units and rest.shape == step.shape else brief.step(step)
            if step in self._lines:
                owner = self._deltas.get(step)
                left = f"{slope(owner)} = {symbols[step]}" if owner else symbols[step]
                passes[step in self._forward].append(equation(left, step))
                math.terms[step] = brief.terms[step] = Term(symbols[step])
                results = [(x, g) for x, g in results if x is not owner or g is not step]
        if not listing.program.outputs[0].op:
            passes[True].append(equation(cost, listing.program.outputs[0]))
        passes[False] += [equation(slope(x), g) for x, g in results]
        count = 0
        for heading, equations in zip(("Forward", "Backward"), passes.values()):
            yield heading, "", "", ""
            for left, right, shape in equations:
                count += 1
                yield f"({count})", left, right, shape

    def _as_text(self) -> str:
        rows = [[cell.replace(EDGE, "") for cell in row] for row in self._rows(latex=False)]
        widths = [
            max((len(row[i]) for row in rows if row[1] and len(row[i]) <= 48), default=0) for i in range(3)
        ]
        return "\n".join(
            f"{n:{widths[0]}}  {left:>{widths[1]}} = {right:{widths[2]}}   {shape}"
            if left
            else f"{n:10}{right}".rstrip()
            for n, left, right, shape in rows
        )

    def _as_latex(self) -> str:
        rows = [
            rf"{n} & {left} &= {right} & {shape}" if left else rf"\textbf{{{n}}} & & {right} &"
            for n, left, right, shape in self._rows(latex=True)
        ]
        return "$$\\begin{array}{lrll}\n" + " \\\\[1.5ex]\n".join(rows) + "\n\\end{array}$$"

    def __repr__(self) -> str:
        return self._text

    def _repr_latex_(self) -> str:
        return self._latex


_SPACE = {False: " ", True: r"\ "}


def _is_slight(step: Var) -> bool:
    scaled = step.opname == "multiply" and any(not arg.shape and not arg.op for arg in step.args)
    return scaled or is_view(step) or step.opname in ("negative", "broadcast_to")


def _sums_to_one(step: Var, listing: Listing) -> bool:
    """Whether `step` adds up given data to 1, as it does with probabilities."""
    data = listing.examples.get(step.args[0], step.args[0].value) if step.opname == "sum" else None
    return data is not None and bool(np.all(abs(np.sum(data, step.kwargs["axis"]) - 1) < 1e-6))


def _in_textbook_terms(listing: Listing) -> None:
    """Rewrite the steps that are there for stability or speed as the formulas that they stand for."""
    steps: list[Var] = []
    same: dict[Var, Var] = {}
    linear = set(listing.owner)

    def new(name: str, like: Var, *args: Var, **options: Any) -> Var:
        kind = Kind.REDUCTION if name == "sum" else Kind.OPAQUE
        steps.append(Var(like.layer, like.shape, like.dtype, Op(name, kind, NotImplemented), args, options))
        return steps[-1]

    def become(step: Var, other: Var) -> None:
        step.op, step.args, step.kwargs = other.op, other.args, other.kwargs
        steps[-1] = step

    for step in listing.program.steps:
        step.args = tuple(same.get(arg, arg) for arg in step.args)
        x, y, options = step.args[0], step.args[-1], step.kwargs
        if step.opname == "log_softmax":
            become(step, new("log", step, new("softmax", step, x, **options)))
        elif step.opname == "exp" and x.opname == "log" and x.args[0].opname == "softmax":
            same[step] = x.args[0]
        elif step.opname == "check_range" or (
            step.opname == "astype" and np.can_cast(x.dtype, step.dtype, "same_kind")
        ):
            same[step] = x
        elif step.opname == "cross_entropy":
            total = new("sum", step, new("multiply", x, y, step.args[1]), axis=options["axis"])
            mean = (
                new("divide", step, total, Var.constant(x.layer, options["divisor"]))
                if options["divisor"] != 1
                else total
            )
            become(step, new("negative", step, mean))
        elif _is_one_hot(step):
            become(step, new("one_hot", step, x.args[0]))
        else:
            steps.append(step)
            if step.opname == "multiply" and step.shape and x in linear and y not in linear:
                step.args = y, x  # the slope comes before the error
        if not linear.isdisjoint(step.args):
            linear.add(step)
    for old, var in same.items():
        if old in listing.chosen and var.op:
            listing.chosen.setdefault(var, listing.chosen[old])
    listing.hinted |= {step: "p" for step in steps if step.opname == "softmax"}
    outputs = [same.get(out, out) for out in listing.program.outputs]
    listing.program = listing.program._replace(steps=steps, outputs=outputs).pruned()


def _is_one_hot(step: Var) -> bool:
    """Whether `step` compares a column of labels with 0, 1, 2..."""
    labels, classes = step.args[0], step.args[-1].value
    column = (
        step.opname == "equal" and labels.opname == "reshape" and labels.shape == (*labels.args[0].shape, 1)
    )
    return column and classes is not None and np.array_equal(classes, np.arange(step.shape[-1]))
