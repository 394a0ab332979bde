"""A program's steps in mathematical notation. Vectors are columns."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...core.op import OPS, Kind, Op, Shape
from ...ops.basic import ADD, BROADCAST_TO, DIVIDE, MATMUL, MULTIPLY, NEGATIVE, SUBTRACT, SUM, TRANSPOSE
from ...ops.elementwise import KEEP, POWER, WHERE
from ...ops.indexing import ASSIGN, INDEX, SCATTER, pieces_of
from ...ops.several import PART, PART_WITHOUT_SLOPE
from ...ops.shapes import CONCATENATE, RESHAPE
from ...ops.signals import CONVOLVE
from ...ops.softmax import ONE_HOT, SOFTMAX
from ...ops.ufuncs import AT_LEAST, AT_MOST
from ..program import Var
from .listing import is_view, subscript
from .notation import ADDITION, ATOM, EDGE, ENTRYWISE, PRODUCT, QUOTIENT, RAISED, Notation, Term
from .textbook.images import CORRELATE, FULL_CONVOLUTION
from .textbook.labels import NONZERO
from .textbook.mode import ROUGHLY

CONNECTIVES = {
    OPS[np.logical_and]: "∧",
    OPS[np.logical_or]: "∨",
    OPS[np.bitwise_and]: "∧",
    OPS[np.bitwise_or]: "∨",
}
COMPARISONS: dict[str | None, str] = {"<": "<", "<=": "≤", ">": ">", ">=": "≥", "==": "=", "!=": "≠"}
"""Python's symbols, and their signs in print."""
TITLES: dict[Op | None, str] = {
    ONE_HOT: "onehot",
    OPS[np.maximum]: "max",
    AT_LEAST: "max",
    OPS[np.minimum]: "min",
    AT_MOST: "min",
    OPS[np.absolute]: "abs",
    BROADCAST_TO: "broadcast",
}


def _is_row(var: Var) -> bool:
    return var.ndim == 2 and var.shape[0] == 1 < var.size


def turns_a_vector(step: Var) -> bool:
    """Whether a reshape or an index only changes between a vector, a row and a column."""
    key = step.kwargs.get("key", ())
    whole = key is not None and all(part in (None, ..., slice(None)) for part in key)
    is_vector = all(v.ndim <= 2 and v.size in (1, *v.shape) for v in (step, step.args[0]))
    return step.op in (RESHAPE, INDEX) and whole and is_vector


def is_slight(step: Var) -> bool:
    """Whether `step` reads better written out than under a name of its own."""
    assert step.op
    by_a_number = any(not arg.shape and not arg.op for arg in step.args)
    if step.weak and sum(arg.op is not None for arg in step.args) <= 1:
        return True
    if step.op in (MULTIPLY, DIVIDE) or step.op.symbol in COMPARISONS:
        return by_a_number and (step.op is not DIVIDE or step.args[1].value is not None)
    is_complement = step.op is SUBTRACT and not step.args[0].shape and step.args[0].value == 1
    return (
        is_complement or is_view(step) or turns_a_vector(step) or step.op in (NEGATIVE, BROADCAST_TO, NONZERO)
    )


class Steps(Notation):
    def operand(self, x: Var, step: Var) -> Term:
        """A vector that is broadcast lies along the rows."""
        spread = step.op is BROADCAST_TO or (step.op and step.op.kind is Kind.ELEMENTWISE)
        return (
            self.transposed(self.term(x)) if spread and x.ndim == 1 < min(step.ndim, x.size) else self.term(x)
        )

    def times(self, x: Var, y: Var, step: Var) -> Term:
        a, b = self.operand(x, step), self.operand(y, step)
        if not x.shape or not y.shape:
            return self.scaled(*((a, b) if not x.shape and (y.shape or b.body) else (b, a)))
        if step.ndim == 2 and 1 not in step.shape and step.size not in (x.size, y.size):
            return self.matrix_product(*((a, b) if x.shape[-1] == 1 else (b, a)))  # a column times a row
        sides = (self.core(t, ENTRYWISE if t.level == ENTRYWISE else RAISED) for t in (a, b))
        return self.product(a, b, self.signs(" ⊙ ").join(sides), ENTRYWISE)

    def call(self, name: str, *arguments: str) -> Term:
        return Term(self.apart(name + self.grouped(", ".join(arguments))))

    def zeros(self, shape: Shape) -> Term:
        return self.call(self.word("zeros"), self.shape(shape))

    def key(self, key: Any, indices: Any) -> str:
        if indices and all(index.op is NONZERO for index in indices):
            mask = self.show(self.term(indices[0].args[0])).strip(EDGE)
            return mask if mask.startswith("[") and mask.count("[") == 1 else f"[{mask}]"
        inside = (
            ", ".join(self.show(self.term(i)) for i in indices) if key is None else self.word(subscript(key))
        )
        return f"[{inside}]"

    def step(self, step: Var) -> Term:
        assert step.op
        terms = [self.operand(arg, step) for arg in step.args]
        if step.op.symbol in COMPARISONS:
            left, right = map(self.show, terms)
            return Term(self.apart(f"[{left} {self.signs(COMPARISONS[step.op.symbol])} {right}]"))
        if turns_a_vector(step):
            return terms[0] if _is_row(step.args[0]) == _is_row(step) else self.transposed(terms[0])
        special = step.op in _WRITERS and _WRITERS[step.op](self, step, *terms)
        return special or self.function(step, terms, step.kwargs)

    def function(self, step: Var, terms: Sequence[Term], options: dict[str, Any]) -> Term:
        assert step.op
        name, x = TITLES.get(step.op, step.op.name), step.args[0]
        if callable(options.get("function")):  # one op may stand for several of a library's functions
            options = dict(options)
            name = options.pop("function").__name__
        head = self.word(name if name.isidentifier() else repr(name))
        if step.op.kind is not Kind.REDUCTION or x.ndim > 6:
            settings = (self.word(" ".join(f"{k}={v!r}".split())) for k, v in options.items())
            return self.call(head, *map(self.show, terms), *settings)
        axes = options["axis"] if len(options["axis"]) < x.ndim else ()
        letters = "".join(("ijklmn" if self.latex else "ᵢⱼₖₗₘₙ")[axis] for axis in axes)
        head = (r"\sum" if self.latex else "Σ") if step.op is SUM else head
        result = self.call(
            head + (f"_{{{letters}}}" if self.latex and letters else letters), self.show(terms[0])
        )
        return self.transposed(result) if _is_row(step) else result

    def added(self, a: Term, b: Term) -> Term:
        """a + b, with a factor that they share in front."""
        if a.is_number and not a.factor:
            return b
        size = abs(a.factor)
        if size not in (0, 1) and size == abs(b.factor) and not a.is_number and not b.is_number:
            a, b = (b, a) if a.factor < 0 < b.factor else (a, b)
            inner = self.added(a._replace(factor=1), b._replace(factor=b.factor / a.factor))
            return inner._replace(factor=a.factor)
        right = self.show(b._replace(factor=abs(b.factor)), QUOTIENT)
        return Term(self.show(a) + self.signs(" − " if b.factor < 0 else " + ") + right, ADDITION)

    # Each of the following writes one kind of op, or gives None to have it written as a function.

    def _negative(self, step: Var, a: Term) -> Term:
        return a._replace(factor=-a.factor)

    def _add(self, step: Var, a: Term, b: Term) -> Term:
        return self.added(a, b if step.op is ADD else self._negative(step, b))

    def _multiply(self, step: Var, *_terms: Term) -> Term:
        x, y = step.args if step.op is MULTIPLY else step.args[::-1]  # a mask comes first
        return self.times(x, y, step)

    def _divide(self, step: Var, a: Term, b: Term) -> Term:
        if b.is_number and b.factor in self.counts and not a.is_number:
            return a._replace(factor=a.factor / b.factor)
        top, bottom = (term._replace(factor=abs(term.factor)) for term in (a, b))
        factor: float = -1 if (a.factor < 0) != (b.factor < 0) else 1
        if not b.is_number and (fraction := self.fraction(top.factor, is_factor=True)):
            if top.is_number:
                bottom = bottom._replace(factor=bottom.factor * fraction.denominator)
                top = top._replace(factor=fraction.numerator)
            else:
                factor, top = factor * top.factor, top._replace(factor=1)
        if self.latex:
            return Term(rf"\dfrac{{{self.show(top)}}}{{{self.show(bottom)}}}", RAISED, factor)
        return Term(f"{self.show(top, PRODUCT)} / {self.show(bottom, RAISED)}", QUOTIENT, factor)

    def _power(self, step: Var, a: Term, b: Term | None = None) -> Term:
        b = b or Term("", factor=2)
        entrywise = r"\odot " if step.args[0].ndim > 1 else ""
        if self.latex:
            exponent = f"^{{{entrywise}{self.show(b, PRODUCT if entrywise else ADDITION)}}}"
        else:
            exponent = f"^{self.show(b, ATOM)}"
        return Term(self.raised(a, exponent) + self.edge, RAISED)

    def _matmul(self, step: Var, a: Term, b: Term) -> Term | None:
        x, y = step.args
        if x.ndim > 1:
            return self.matrix_product(a, b, regroup=step.ndim <= 2 and x.ndim == 2)
        if y.ndim > 2:
            return None
        return (
            self.matrix_product(self.transposed(b), a)
            if step.shape
            else self.matrix_product(self.transposed(a), b)
        )

    def _sum(self, step: Var, a: Term) -> Term | None:
        if not a.body:
            return None
        summand = a.summand if a.summand and not step.shape else Term(a.body, a.level)
        total = self.function(step, [summand], step.kwargs)
        return total._replace(factor=a.factor, scalars=a.scalars, summand=summand)

    def _transpose(self, step: Var, a: Term) -> Term | None:
        return self.transposed(a) if step.ndim == 2 else None

    def _reshape(self, step: Var, a: Term) -> Term:
        if step.op is RESHAPE or step.args[0].shape:
            return self.call(self.word(TITLES.get(step.op, "reshape")), self.show(a), self.shape(step.shape))
        if a.is_number and not a.factor:
            return self.zeros(step.shape)
        return self.scaled(a, self.call(self.word("ones"), self.shape(step.shape)))

    def _index(self, step: Var, a: Term, *_indices: Term) -> Term:
        return Term(self.show(a, ATOM) + self.key(step.kwargs["key"], step.args[1:]), RAISED)

    def _part(self, step: Var, a: Term) -> Term:
        return Term(f"{self.show(a, ATOM)}[{step.kwargs['index']}]", RAISED)

    def _scatter(self, step: Var, *_terms: Term) -> Term:
        sign = "{+}{=}" if self.latex else "+="
        pieces = pieces_of(step.args, step.kwargs["keys"])
        places = [f"{self.key(key, at)} {sign} {self.show(self.term(value))}" for value, key, at in pieces]
        return self.call(self.word("scatter"), self.shape(step.shape), *places)

    def _assign(self, step: Var, a: Term, b: Term, *_indices: Term) -> Term:
        place = self.key(step.kwargs["key"], step.args[2:])
        return self.call(self.word("assign"), self.show(a), f"{place} = {self.show(b)}")

    def _along_an_axis(self, step: Var, *terms: Term) -> Term:
        axis = step.kwargs["axis"]
        is_usual = step.op is not CONCATENATE and axis == step.ndim - 1
        return self.function(step, terms, {} if is_usual else {"axis": axis})

    def _connective(self, step: Var, *terms: Term) -> Term | None:
        if not step.op or any(arg.dtype != bool for arg in step.args):
            return None
        if not terms[1:]:
            return self.added(Term(""), self._negative(step, terms[0]))
        sides = (self.show(term, ATOM) for term in terms)
        return Term(self.grouped(self.signs(f" {CONNECTIVES[step.op]} ").join(sides)))

    def _where(self, step: Var, condition: Term, yes: Term, no: Term) -> Term | None:
        """A choice between two numbers, such as the half that each side of a tie gets."""
        if not yes.is_number or not no.is_number or not math.isfinite(yes.factor - no.factor):
            return None
        change = condition._replace(factor=yes.factor - no.factor)
        return self.added(no, change) if no.factor else change

    def _convolution(self, step: Var, a: Term, b: Term) -> Term | None:
        if step.kwargs.get("mode") == "valid":
            return None
        sides = (self.core(term, RAISED) for term in (a, b))
        return self.product(a, b, self.signs(" ⋆ " if step.op is CORRELATE else " ∗ ").join(sides), QUOTIENT)

    def _unchanged(self, step: Var, a: Term) -> Term:
        return a


_WRITERS: dict[Op, Callable[..., Term | None]] = {
    NEGATIVE: Steps._negative,
    **dict.fromkeys((ADD, SUBTRACT), Steps._add),
    **dict.fromkeys((MULTIPLY, KEEP), Steps._multiply),
    DIVIDE: Steps._divide,
    **dict.fromkeys((POWER, OPS[np.square]), Steps._power),
    MATMUL: Steps._matmul,
    SUM: Steps._sum,
    TRANSPOSE: Steps._transpose,
    **dict.fromkeys((RESHAPE, BROADCAST_TO), Steps._reshape),
    INDEX: Steps._index,
    **dict.fromkeys((PART, PART_WITHOUT_SLOPE), Steps._part),
    SCATTER: Steps._scatter,
    ASSIGN: Steps._assign,
    **dict.fromkeys((CONCATENATE, SOFTMAX, ONE_HOT), Steps._along_an_axis),
    **dict.fromkeys((*CONNECTIVES, OPS[np.logical_not], OPS[np.invert]), Steps._connective),
    WHERE: Steps._where,
    **dict.fromkeys((CONVOLVE, FULL_CONVOLUTION, CORRELATE), Steps._convolution),
    ROUGHLY: Steps._unchanged,
}
