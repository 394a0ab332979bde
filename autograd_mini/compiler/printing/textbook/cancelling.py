"""How cross-entropy comes to p − d.

A logarithm sends back g = something / p. The slope of the softmax or sigmoid that made p has a factor p. So g is
multiplied out into a sum of products, and if each of them divides by p (or 1 − p), that factor cancels.
"""

import functools
import itertools
import operator
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ....core.op import OPS, Value
from ....core.tensor import apply
from ....ops.activations import SIGMOID
from ....ops.basic import ADD, BROADCAST_TO, DIVIDE, MULTIPLY, NEGATIVE, SUBTRACT, TRANSPOSE
from ....ops.elementwise import CAST, KEEP
from ....ops.shapes import RESHAPE
from ....ops.softmax import SOFTMAX
from .expressions import Expression, Expressions, uniform
from .labels import guarded

MAX_STEPS = 60  # to be multiplied out for one cotangent, which keeps the whole pass linear
MAX_TERMS = 16


class Term(NamedTuple):
    """number × factors, perhaps divided by p or 1 − p."""

    number: float
    factors: tuple[Expression, ...] = ()
    over: "Divisor | None" = None


class Divisor(NamedTuple):
    p: Expression  # in the shape that the logarithm took it in
    is_complement: bool


class Cancellation:
    """The share that the softmax or sigmoid `p` passes back for the cotangent `g`, with nothing divided by p."""

    def __init__(self, expressions: Expressions, p: Expression) -> None:
        self.expressions, self.p = expressions, p
        self.steps_left = MAX_STEPS
        self.is_exact = True  # false once a guard such as + 1e-9 has been neglected

    def share(self, g: Expression) -> Value:
        """None if g is of another form."""
        terms = self._expanded(g.unshaped() if self.p.op is SIGMOID else g)
        divisors = [term.over for term in terms if term.over]
        if not terms or len(divisors) < len(terms) or len({divisor.p for divisor in divisors}) > 1:
            return None
        p = divisors[0].p
        if self.p.op is SIGMOID and p.shape == g.unshaped().shape:
            terms = _through_sigmoid(terms)
        elif p is self.p and p.op is SOFTMAX and not any(divisor.is_complement for divisor in divisors):
            terms += [self._times_total(term) for term in terms]
        else:
            return None
        share = _added_up(terms)
        return share if np.shape(share) == g.shape else np.broadcast_to(share, p.shape).reshape(g.shape)

    def _times_total(self, term: Term) -> Term:
        """Softmax's rule is δ = u − p Σu, with u = g ⊙ p. This is the second part, for one term of u."""
        axis, ndim = self.p.kwargs["axis"], len(self.p.shape)
        outside = [x for x in term.factors if x.is_constant_along(axis, ndim)]
        inside = [x for x in term.factors if x not in outside]
        if not inside:
            return Term(-term.number * self.p.shape[axis], (self.p, *outside))
        summand = _product(inside)
        total = self.expressions.of(np.sum(summand, axis - ndim, keepdims=summand.ndim > 1))
        return Term(-term.number, (self.p, *outside) if total.number == 1 else (self.p, total, *outside))

    def _expanded(self, x: Expression) -> list[Term]:
        if x.number is not None:
            return [Term(x.number)]
        self.steps_left -= 1
        terms = self._multiplied_out(x) if self.steps_left > 0 else None
        return terms if terms and len(terms) <= MAX_TERMS else [Term(1, (x,))]

    def _multiplied_out(self, x: Expression) -> list[Term] | None:
        if x.op in (ADD, SUBTRACT) and (x.is_backward or 1 in (arg.number for arg in x.args)):
            first, second = map(self._expanded, x.args)
            terms = first + _scaled(second, 1 if x.op is ADD else -1)
            # Multiplying out a later layer's δ would only make this one longer.
            return None if x.is_backward and not any(term.over for term in terms) else terms
        if x.op is OPS[np.logical_not] and x.args[0].example.dtype == bool:
            return [Term(1), Term(-1, x.args)]
        if x.op is NEGATIVE:
            return _scaled(self._expanded(x.args[0]), -1)
        if x.op is BROADCAST_TO or (x.op is CAST and x.example.dtype.kind == "f"):
            return self._expanded(x.args[0])
        if x.op in (RESHAPE, TRANSPOSE):
            return self._rearranged(self._expanded(x.args[0]), x)
        if x.op is KEEP and uniform(x.args[1].example) == 1:  # a clip that clipped nothing
            self.is_exact = False
            return self._expanded(x.args[0])
        if x.op in (MULTIPLY, KEEP):
            first, second = map(self._expanded, x.args)
            if not (any(term.over for term in first) and any(term.over for term in second)):
                pairs = itertools.product(first, second)
                return [Term(a.number * b.number, a.factors + b.factors, a.over or b.over) for a, b in pairs]
        if x.op is DIVIDE:
            terms, bottom = self._expanded(x.args[0]), x.args[1]
            if bottom.number:
                return _scaled(terms, 1 / bottom.number)
            if not any(term.over for term in terms) and (divisor := self._divisor(bottom)):
                return [term._replace(over=divisor) for term in terms]
        return None

    def _rearranged(self, terms: list[Term], step: Expression) -> list[Term] | None:
        """(1 − y)ᵀ is 1 − yᵀ."""
        assert step.op
        op, shapes = step.op, {x.shape for term in terms for x in term.factors}
        if any(term.over for term in terms) or not shapes <= {(), step.args[0].shape}:
            return None

        def moved(x: Expression) -> Expression:
            return self.expressions.of(apply(op, x.value, **step.kwargs)) if x.shape else x

        return [Term(term.number, tuple(map(moved, term.factors))) for term in terms]

    def _divisor(self, x: Expression) -> Divisor | None:
        """What x is, if it is p or 1 − p, apart from guards."""
        is_complement, is_exact = False, True
        for _ in range(4):
            if x.unshaped() is self.p:
                self.is_exact &= is_exact
                return Divisor(x, is_complement)
            if x.op is SUBTRACT and x.args[0].number is not None and abs(x.args[0].number - 1) < 1e-3:
                is_complement, is_exact, x = not is_complement, is_exact and x.args[0].number == 1, x.args[1]
            elif inner := guarded(x):
                is_exact, x = False, inner
        return None


def _through_sigmoid(terms: list[Term]) -> list[Term]:
    """The terms times the slope p (1 − p)."""
    result = []
    for number, factors, divisor in terms:
        assert divisor
        times_p = (divisor.p, *factors)
        result += (
            [Term(number, times_p)]
            if divisor.is_complement
            else [Term(-number, times_p), Term(number, factors)]
        )
    return result


def _scaled(terms: list[Term], number: float) -> list[Term]:
    return [term._replace(number=term.number * number) for term in terms]


def _product(factors: Iterable[Expression]) -> Value:
    return functools.reduce(operator.mul, [x.value for x in factors] or [1.0])


def _added_up(terms: list[Term]) -> Value:
    """The sum with like terms collected, positive ones first, and what they have in common in front."""
    collected: dict[tuple[int, ...], Term] = {}
    for term in terms:
        key = tuple(sorted(map(id, term.factors)))
        collected[key] = Term(term.number + (collected[key].number if key in collected else 0), term.factors)
    terms = sorted((term for term in collected.values() if term.number), key=lambda term: term.number < 0)
    if not terms:
        return 0.0
    common = functools.reduce(operator.and_, (Counter(term.factors) for term in terms))
    scale = min(abs(term.number) for term in terms)
    parts = [term.number / scale * _product((Counter(term.factors) - common).elements()) for term in terms]
    return scale * _product(common.elements()) * functools.reduce(operator.add, parts)
