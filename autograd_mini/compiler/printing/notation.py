"""Steps as mathematics, in Unicode or in LaTeX. Vectors are columns."""

import re
import unicodedata
from typing import Any, NamedTuple

from ...core.op import Kind
from ...ops.indexing import pieces_of
from ..program import Var
from .listing import subscript

SUM, QUOTIENT, ENTRYWISE, PRODUCT, POWER, ATOM = range(6)
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta kappa lambda mu nu xi pi rho sigma tau phi chi psi omega"
)
GREEK = dict(zip(_GREEK.split(), "αβγδεζηθκλμνξπρστφχψω"))
CONDITIONS = {"logical_and": "∧", "logical_or": "∨", "bitwise_and": "∧", "bitwise_or": "∨"}
COMPARISONS = {
    "less": "<",
    "less_equal": "≤",
    "greater": ">",
    "greater_equal": "≥",
    "equal": "=",
    "not_equal": "≠",
}
_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
_COMMANDS = {
    **{letter: rf"\{name} " for name, letter in GREEK.items()},
    "−": "-",
    "⊙": r"\odot ",
    "·": r"\cdot ",
    "×": r"\times ",
    "∞": r"\infty ",
    "∂": r"\partial ",
    "≤": r"\le ",
    "≥": r"\ge ",
    "≠": r"\ne ",
    "∧": r"\land ",
    "∨": r"\lor ",
}
EDGE = "\0"
"""Marks the ends of words in Unicode, where a product needs a space. Only single letters may touch."""
_ESCAPES = {c: "\\" + c for c in "_{}$%#& "} | {"\\": r"\backslash ", "^": r"{\wedge}", "~": r"{\sim}"}


def tidy(name: str) -> str:
    """The one spelling of names that would look alike: alpha_1, alpha1 and α¹ are α1."""
    stem, index = split(unicodedata.normalize("NFKC", name))
    return GREEK.get(stem.removesuffix("_"), stem) + index


def split(name: str) -> tuple[str, str]:
    found = re.fullmatch(r"(.*[^\d_])_?([0-9]+)", name)
    return (found[1], found[2]) if found else (name, "")


def _is_row(var: Var) -> bool:
    return var.ndim == 2 and var.shape[0] == 1 < var.size


def _turns_a_vector(step: Var) -> bool:
    """Whether a reshape or an index only changes between a vector, a row and a column."""
    key = step.kwargs.get("key", ())
    whole = key is not None and all(part in (None, ..., slice(None)) for part in key)
    return whole and all(0 < v.ndim <= 2 and v.size in v.shape for v in (step, step.args[0]))


class Term(NamedTuple):
    """factor × scalars × body. Products bring their signs and scalars to the front."""

    body: str
    level: int = ATOM
    factor: float = 1
    scalars: tuple[str, ...] = ()
    transpose: "Term | None" = None


class Notation:
    def __init__(self, latex: bool) -> None:
        self.latex = latex
        self.edge = "" if latex else EDGE
        self.terms: dict[Var, Term] = {}

    def signs(self, text: str) -> str:
        return text.translate(str.maketrans(_COMMANDS)) if self.latex else text

    def word(self, text: str) -> str:
        """Anybody's text, as text."""
        if not self.latex:
            return text
        pieces = (c if c.isascii() and c.isalnum() else _ESCAPES.get(c, rf"\text{{{c}}}") for c in text)
        return rf"\mathrm{{{''.join(pieces)}}}"

    def symbol(self, name: str) -> str:
        stem, index = split(name)
        is_letter = stem in GREEK.values() or (len(stem) == 1 and stem.isascii() and stem.isalpha())
        stem = self.signs(stem) if is_letter else self.word(stem if stem.isidentifier() else repr(stem))
        text = stem + (f"^{{({index})}}" if index and self.latex else index.translate(_SUPERSCRIPTS))
        return text if is_letter else self.apart(text)

    def apart(self, text: str) -> str:
        return self.edge + text + self.edge

    def shape(self, shape: Any) -> str:
        return self.signs("×".join(map(str, shape))) or self.word("scalar")

    def number(self, x: Any) -> str:
        text = f"{x:.6g}".replace("inf", "∞").replace("-", "−").replace("nan", self.word("NaN"))
        return self.apart(
            self.signs(re.sub(r"e\+?(−?)0*(\d+)", r"×10^{\1\2}" if self.latex else r"e\1\2", text))
        )

    def term(self, var: Var) -> Term:
        if var in self.terms:
            return self.terms[var]
        return (
            Term(self.number(complex(var.value)), SUM)
            if var.dtype.kind == "c"
            else Term("", factor=float(var.value))
        )

    def show(self, term: Term, level: int = SUM) -> str:
        """`term`, in brackets unless it binds as tightly as `level`."""
        size = abs(term.factor)
        parts = [self.number(size)] * (size != 1 or not (term.scalars or term.body)) + list(term.scalars)
        own = term.level if not parts else min(term.level, PRODUCT) if parts[1:] or term.body else ATOM
        if term.body:
            scaled = bool(parts) or term.factor < 0
            parts.append(self.grouped(term.body) if scaled and own == SUM else term.body)
            own = PRODUCT if scaled and own == SUM else own
        text = self.beside(*parts)
        if term.factor < 0:
            text, own = self.signs("−") + text, SUM
        return text if own >= level and not (level == ATOM and "10^" in text) else self.grouped(text)

    def grouped(self, text: str) -> str:
        return rf"\left({text}\right)" if self.latex else f"({text})"

    def beside(self, *parts: str) -> str:
        text = parts[0]
        for part in parts[1:]:
            space = r"\," if self.latex else " " * (EDGE in (text.rstrip("ᵀ")[-1], part[0]))
            text += (self.signs(" · ") if part.lstrip(EDGE)[0].isdigit() else space) + part
        return text

    def core(self, term: Term, level: int) -> str:
        return self.show(Term(term.body, term.level), level)

    def raised(self, term: Term, exponent: str) -> str:
        text = self.show(term, ATOM)
        indexed = text.endswith(")}") if self.latex else text.rstrip(EDGE)[-1] in "⁰¹²³⁴⁵⁶⁷⁸⁹"
        return (self.grouped(text) if indexed else text) + exponent

    def transposed(self, x: Term) -> Term:
        body = Term(x.body, x.level)
        flipped = x.transpose or Term(
            self.raised(body, r"^{\top}" if self.latex else "ᵀ"), POWER, transpose=body
        )
        return flipped._replace(factor=x.factor, scalars=x.scalars)

    def product(self, a: Term, b: Term, body: str, level: int) -> Term:
        return Term(body, level, a.factor * b.factor, a.scalars + b.scalars)

    def matrix_product(self, a: Term, b: Term, regroup: bool = True) -> Term:
        return self.product(
            a, b, self.beside(self.core(a, PRODUCT), self.core(b, PRODUCT if regroup else POWER)), PRODUCT
        )

    def scaled(self, scalar: Term, x: Term) -> Term:
        scalars = scalar.scalars + ((self.core(scalar, POWER),) if scalar.body else ())
        return x._replace(factor=scalar.factor * x.factor, scalars=scalars + x.scalars)

    def operand(self, x: Var, step: Var) -> Term:
        """A vector that is broadcast lies along the rows."""
        spread = step.opname == "broadcast_to" or (step.op and step.op.kind is Kind.ELEMENTWISE)
        return (
            self.transposed(self.term(x)) if spread and x.ndim == 1 < min(step.ndim, x.size) else self.term(x)
        )

    def times(self, x: Var, y: Var, step: Var) -> Term:
        a, b = self.operand(x, step), self.operand(y, step)
        if not x.shape or not y.shape:
            return self.scaled(*((a, b) if not x.shape and (y.shape or b.body) else (b, a)))
        if step.ndim == 2 and 1 not in step.shape and step.size not in (x.size, y.size):
            return self.matrix_product(*((a, b) if x.shape[-1] == 1 else (b, a)))  # a column times a row
        sides = (self.core(t, ENTRYWISE if t.level == ENTRYWISE else POWER) for t in (a, b))
        return self.product(a, b, self.signs(" ⊙ ").join(sides), ENTRYWISE)

    def call(self, name: str, *arguments: str) -> Term:
        return Term(self.apart(name + self.grouped(", ".join(arguments))))

    def key(self, key: Any, indices: Any) -> str:
        inside = (
            ", ".join(self.show(self.term(i)) for i in indices) if key is None else self.word(subscript(key))
        )
        return f"[{inside}]"

    def step(self, step: Var) -> Term:
        assert step.op
        args, options, x = step.args, step.kwargs, step.args[0]
        a, b, *_ = terms = [self.operand(arg, step) for arg in args] + [Term("")]
        texts = [self.show(term) for term in terms[:-1]]
        match step.opname:
            case "negative":
                return a._replace(factor=-a.factor)
            case "add" | "subtract":
                sign = " − " if (b.factor < 0) == (step.opname == "add") else " + "
                right = self.show(b._replace(factor=abs(b.factor)), QUOTIENT)
                return Term(texts[0] + self.signs(sign) + right, SUM)
            case "multiply":
                return self.times(x, args[1], step)
            case "keep":
                return self.times(args[1], x, step)
            case "divide":
                top, bottom = (term._replace(factor=abs(term.factor)) for term in (a, b))
                factor = -1 if (a.factor < 0) != (b.factor < 0) else 1
                if self.latex:
                    return Term(rf"\dfrac{{{self.show(top)}}}{{{self.show(bottom)}}}", POWER, factor)
                return Term(f"{self.show(top, PRODUCT)} / {self.show(bottom, POWER)}", QUOTIENT, factor)
            case "power" | "square":
                b = b if args[1:] else Term("", factor=2)
                entrywise = r"\odot " if x.ndim > 1 else ""
                exponent = (
                    f"^{{{entrywise}{self.show(b, PRODUCT if entrywise else SUM)}}}"
                    if self.latex
                    else f"^{self.show(b, ATOM)}"
                )
                return Term(self.raised(a, exponent) + self.edge, POWER)
            case "matmul" if x.ndim == 1 and args[1].ndim <= 2:
                return self.matrix_product(
                    *((self.transposed(a), b) if not step.shape else (self.transposed(b), a))
                )
            case "matmul" if x.ndim > 1:
                return self.matrix_product(a, b, regroup=step.ndim <= 2 and x.ndim == 2)
            case "transpose" if x.ndim == 2:
                return self.transposed(a)
            case "reshape" | "index" if _turns_a_vector(step):
                return a if _is_row(x) == _is_row(step) else self.transposed(a)
            case "broadcast_to" if not (x.shape or a.body or a.factor):
                return self.call(self.word("zeros"), self.shape(step.shape))
            case "broadcast_to" if not x.shape:
                return self.scaled(a, self.call(self.word("ones"), self.shape(step.shape)))
            case "broadcast_to" | "reshape":
                return self.call(
                    self.word(step.op.name.removesuffix("_to")), texts[0], self.shape(step.shape)
                )
            case "index":
                return Term(self.show(a, ATOM) + self.key(options["key"], args[1:]), POWER)
            case "scatter":
                pieces = pieces_of(args, options["keys"])
                places = [
                    f"{self.key(key, at)} {'{+}{=}' if self.latex else '+='} {self.show(self.term(v))}"
                    for v, key, at in pieces
                ]
                return self.call(self.word("scatter"), self.shape(step.shape), *places)
            case "assign":
                return self.call(
                    self.word("assign"), texts[0], f"{self.key(options['key'], args[2:])} = {texts[1]}"
                )
            case "one_hot":
                return self.call(self.word("onehot"), texts[0])
            case "concatenate":
                options = {"axis": options["axis"]}
            case "softmax" | "log_softmax" if options["axis"] == x.ndim - 1:
                options = {}
            case name if name in CONDITIONS and step.dtype == bool:
                sides = (self.show(term, ATOM) for term in (a, b))
                return Term(self.grouped(self.signs(f" {CONDITIONS[name]} ").join(sides)))
            case name if name in COMPARISONS:
                return Term(self.apart(f"[{texts[0]} {self.signs(COMPARISONS[name])} {texts[1]}]"))
        name = step.op.name
        head = self.word(name if name.isidentifier() else repr(name))
        if step.op.kind is Kind.REDUCTION and x.ndim <= 6:
            axes = options["axis"] if len(options["axis"]) < x.ndim else ()
            letters = "".join(("ijklmn" if self.latex else "ᵢⱼₖₗₘₙ")[axis] for axis in axes)
            head = (r"\sum" if self.latex else "Σ") if name == "sum" else head
            result = self.call(head + (f"_{{{letters}}}" if self.latex and letters else letters), texts[0])
            return self.transposed(result) if _is_row(step) else result
        return self.call(
            head, *texts, *(self.word(" ".join(f"{k}={v!r}".split())) for k, v in options.items())
        )
