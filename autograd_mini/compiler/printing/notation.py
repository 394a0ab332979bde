"""Symbols, numbers, products and brackets, in Unicode or in LaTeX."""

import math
import re
import unicodedata
from collections.abc import Collection
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from ..program import Var

ADDITION, QUOTIENT, ENTRYWISE, PRODUCT, RAISED, ATOM = range(6)
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta kappa lambda mu nu xi pi rho sigma tau phi chi psi omega"
)
GREEK = dict(zip(_GREEK.split(), "αβγδεζηθκλμνξπρστφχψω"))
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
    "∗": r"\ast ",
    "⋆": r"\star ",
    "≈": r"\approx ",
    "…": r"\ldots ",
}
EDGE = "\0"
"""Marks the ends of words in Unicode, where a product needs a space. Only single letters may touch."""
_ESCAPES = {c: "\\" + c for c in "_{}$%#& "} | {"\\": r"\backslash ", "^": r"{\wedge}", "~": r"{\sim}"}


_ASCII = str.maketrans(
    {letter: name for name, letter in GREEK.items()}
    | dict(zip("⁰¹²³⁴⁵⁶⁷⁸⁹ᵢⱼₖₗₘₙₜₛᵣₚ−⊙·×∂∧∨", [*"0123456789", *(f"_{i}" for i in "ijklmntsrp"), *"-**xd&|"]))
    | {
        "ᵀ": "^T",
        "Σ": "sum",
        "∞": "inf",
        "≤": "<=",
        "≥": ">=",
        "≠": "!=",
        "≈": "~=",
        "…": "...",
        "∗": "conv",
        "⋆": "corr",
    }
)


def in_ascii(text: str) -> str:
    return text.translate(_ASCII).encode("ascii", "backslashreplace").decode()


def tidy(name: str) -> str:
    """The one spelling of names that would look alike: alpha_1, alpha1 and α¹ are α1."""
    stem, index = split(unicodedata.normalize("NFKC", name))
    return GREEK.get(stem.removesuffix("_"), stem) + index


def split(name: str) -> tuple[str, str]:
    found = re.fullmatch(r"(.*[^\d_])_?([0-9]+)", name)
    return (found[1], found[2]) if found else (name, "")


class Term(NamedTuple):
    """factor × scalars × body. Products bring their signs and scalars to the front."""

    body: str
    level: int = ATOM
    factor: float = 1
    scalars: tuple[str, ...] = ()
    transpose: "Term | None" = None
    summand: "Term | None" = None  # of a sum along some axes

    @property
    def is_number(self) -> bool:
        return not self.body and not self.scalars


class Notation:
    def __init__(self, latex: bool, counts: Collection[int], spaced: bool = False) -> None:
        """`counts` are the m for which 1/m is a fraction, however short its decimal. `spaced` keeps letters apart."""
        self.latex, self.counts, self.spaced = latex, counts, spaced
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
        return text if is_letter and not self.spaced else self.apart(text)

    def apart(self, text: str) -> str:
        return self.edge + text + self.edge

    def shape(self, shape: Any) -> str:
        return self.signs("×".join(map(str, shape))) or self.word("scalar")

    def number(self, x: Any) -> str:
        rounded = f"{x:.6g}"
        text = (
            rounded if len(rounded.strip("-0.")) > 3 else f"{x:.13g}"
        )  # so that 1 − 1e-9 does not pass for 1
        text = text.replace("inf", "∞").replace("-", "−").replace("nan", self.word("NaN"))
        return self.apart(
            self.signs(re.sub(r"e\+?(−?)0*(\d+)", r"×10^{\1\2}" if self.latex else r"e\1\2", text))
        )

    def fraction(self, x: float, is_factor: bool) -> Fraction | None:
        """x as the factor of a mean, or as any small fraction whose decimal would have to be cut off."""
        if not 0 < x < 1000 or math.isclose(x, round(x)):
            return None
        for count in self.counts if is_factor else ():
            for top, bottom in ((1, count), (2, count), (1, 2 * count)):
                if math.isclose(x, top / bottom, rel_tol=1e-7):  # which allows for float32
                    return Fraction(top, bottom)
        nearest = Fraction(x).limit_denominator(1000)
        return nearest if math.isclose(x, nearest) and not math.isclose(x, float(f"{x:.6g}")) else None

    def coefficient(self, term: Term) -> str:
        x = abs(term.factor)
        if not (fraction := self.fraction(x, not term.is_number)):
            return self.number(x)
        top, bottom = fraction.as_integer_ratio()
        return rf"\frac{{{top}}}{{{bottom}}}" if self.latex else self.apart(f"({top}/{bottom})")

    def entries(self, array: Any) -> str:
        """A constant's first few entries, in brackets."""
        if not np.shape(array):
            return self.show(self.constant(array))
        most = 6 if array.ndim == 1 else 3 if array.size <= 12 else 1
        return (
            "["
            + ", ".join([*map(self.entries, array[:most]), *self.signs("…").split() * (len(array) > most)])
            + "]"
        )

    def constant(self, value: Any) -> Term:
        if np.iscomplexobj(value):
            return Term(self.number(complex(value)), ADDITION)
        return Term("", factor=float(str(value)) if isinstance(value, np.floating) else float(value))

    def term(self, var: Var) -> Term:
        return self.terms[var] if var in self.terms else self.constant(var.value)

    def show(self, term: Term, level: int = ADDITION) -> str:
        """`term`, in brackets unless it binds as tightly as `level`."""
        size = abs(term.factor)
        parts = (
            [] if math.isclose(size, 1, rel_tol=1e-14) and not term.is_number else [self.coefficient(term)]
        )
        parts += term.scalars
        own = term.level if not parts else min(term.level, PRODUCT) if parts[1:] or term.body else ATOM
        if term.body:
            scaled = bool(parts) or term.factor < 0
            parts.append(self.grouped(term.body) if scaled and own == ADDITION else term.body)
            own = PRODUCT if scaled and own == ADDITION else own
        text = self.beside(*parts)
        if term.factor < 0:
            text, own = self.signs("−") + text, ADDITION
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
            self.raised(body, r"^{\top}" if self.latex else "ᵀ"), RAISED, transpose=body
        )
        return flipped._replace(factor=x.factor, scalars=x.scalars)

    def product(self, a: Term, b: Term, body: str, level: int) -> Term:
        return Term(body, level, a.factor * b.factor, a.scalars + b.scalars)

    def matrix_product(self, a: Term, b: Term, regroup: bool = True) -> Term:
        return self.product(
            a, b, self.beside(self.core(a, PRODUCT), self.core(b, PRODUCT if regroup else RAISED)), PRODUCT
        )

    def scaled(self, scalar: Term, x: Term) -> Term:
        scalars = scalar.scalars + ((self.core(scalar, RAISED),) if scalar.body else ())
        return x._replace(factor=scalar.factor * x.factor, scalars=scalars + x.scalars)
