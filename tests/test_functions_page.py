"""docs/functions.md lists what is registered, and its rewrites work. Run this file to regenerate the list."""

import math
import re
import textwrap
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.special
import scipy.stats

import autograd_mini as ag
from autograd_mini import Tensor, nn
from autograd_mini.array.functions import LOADERS
from autograd_mini.core.op import FUNCTIONS, OPS

PAGE = Path(__file__).parent.parent / "docs" / "functions.md"
MARKER = "<!-- Generated: python tests/test_functions_page.py -->\n"
MODULES = (np, np.lib.stride_tricks, np.linalg, np.fft, scipy.special)
REWRITES = re.findall(r"^\| `([^`]+)` \| `([^`]+)` \|$", PAGE.read_text("utf-8"), re.MULTILINE)


def regenerated_page():
    for load in LOADERS:
        load()
    registered = [*OPS, *FUNCTIONS]
    known = set(map(id, registered))
    sections = {
        f"`{module.__name__}`": [
            name for name, f in vars(module).items() if id(f) in known and name[0] != "_"
        ]
        for module in MODULES
    }
    sections["Methods of ufuncs"] = [f"{f[0].__name__}.{f[1]}" for f in registered if isinstance(f, tuple)]
    listing = "".join(
        f"\n### {title}\n\n{textwrap.fill(', '.join(f'`{name}`' for name in sorted(names)), 110)}\n"
        for title, names in sections.items()
    )
    return PAGE.read_text("utf-8").partition(MARKER)[0] + MARKER + listing


def test_the_list_is_up_to_date():
    assert PAGE.read_text("utf-8") == regenerated_page(), "Run: python tests/test_functions_page.py"


def summed(code, t, u, i):
    names = {"np": np, "math": math, "scipy": scipy, "nn": nn, "Tensor": Tensor, "t": t, "u": u, "i": i}
    names |= {"a": np.array([1.0, -2.0, 3.0]), "df": pd.DataFrame(np.arange(6.0).reshape(2, 3))}
    statements, _, result = code.rpartition("; ")
    exec(statements, names)
    return np.sum(eval(result, names) ** 2) + np.sum(t)


@pytest.mark.parametrize(("spelling", "rewrite"), REWRITES, ids=[spelling for spelling, _ in REWRITES])
def test_a_spelling_raises_and_its_rewrite_works(spelling, rewrite):
    t, u, i = np.array([0.5, 1.0, 2.0]), np.array([3.0, -1.0, 0.25]), np.array([2, 0])

    def compiled(code):
        return ag.jit(ag.value_and_grad(lambda t, u, i: summed(code, t, u, i)))(t, u, i)

    if re.search(r"\bi\b", spelling):
        with pytest.raises((TypeError, ValueError, IndexError)):
            ag.vmap(lambda i: summed(spelling, t, u, i))(i[None])
    else:
        with pytest.raises((TypeError, ValueError)):
            compiled(spelling)
        with pytest.raises((TypeError, ValueError)):
            summed(spelling, Tensor(t, requires_grad=True), Tensor(u, requires_grad=True), i)
    value, gradient = compiled(rewrite)
    slopes = [
        (summed(spelling, t + h, u, i) - summed(spelling, t - h, u, i)) / 2e-6 for h in 1e-6 * np.eye(3)
    ]
    assert value == pytest.approx(summed(spelling, t, u, i), rel=1e-12)
    assert gradient == pytest.approx(slopes, rel=1e-6)


if __name__ == "__main__":
    PAGE.write_text(regenerated_page(), "utf-8")
