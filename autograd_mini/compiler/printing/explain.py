"""`explain`: the forward and the backward pass as numbered equations."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

from ...core.op import Function
from ...transforms.derivatives import value_and_grad
from .equations import Equations, Row
from .listing import Listing
from .notation import EDGE, in_ascii


def explain(f: Function, /, *args: Any, **kwargs: Any) -> "Explanation":
    """The equations by which the scalar `f(*args)` and its gradient for the first argument are computed.

    >>> import numpy as np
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
    return Explanation(Listing(value_and_grad(f), args, kwargs, as_textbook=True))


class Explanation:
    """Prints as Unicode, and shows as LaTeX in a notebook."""

    def __init__(self, listing: Listing) -> None:
        equations = Equations(listing)
        self._text = _as_text(equations.rows(latex=False))
        self._ascii = _as_text(tuple(map(in_ascii, row)) for row in equations.rows(latex=False, spaced=True))
        self._latex = _as_latex(equations.rows(latex=True))

    def __repr__(self) -> str:
        """In ASCII where `print` could not write the symbols, as in a pipe on Windows."""
        try:
            self._text.encode(getattr(sys.stdout, "encoding", None) or "utf-8")
        except UnicodeEncodeError:
            return self._ascii
        return self._text

    def _repr_latex_(self) -> str:
        return self._latex


def _as_text(rows: Iterable[Sequence[str]]) -> str:
    table = [[cell.replace(EDGE, "") for cell in row] for row in rows]
    widths = [
        max((len(row[i]) for row in table if row[1] and len(row[i]) <= 50), default=0) for i in range(3)
    ]
    return "\n".join(
        f"{n:{widths[0]}}  {left:>{widths[1]}} {right:{widths[2]}}   {shape}"
        if left
        else f"{n:10}{right}".rstrip()
        for n, left, right, shape in table
    )


def _as_latex(rows: Iterable[Row]) -> str:
    lines = [
        rf"{n} & {left} &{right} & {shape}" if left else rf"\textbf{{{n}}} & & {right} &"
        for n, left, right, shape in rows
    ]
    return "$$\\begin{array}{lrll}\n" + " \\\\[1.5ex]\n".join(lines) + "\n\\end{array}$$"
