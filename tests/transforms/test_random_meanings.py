"""Small random Python programs mean the same in plain Python, under `value_and_grad`, and on each call of `jit`."""

import itertools
import warnings

import numpy as np
import pytest
from hypothesis import given, note
from hypothesis import strategies as st

import autograd_mini as ag

# Each program is f(a, x, p, n): a Python float, an array, a list of floats and an int. It updates a total t.
CONDITIONS = st.sampled_from(
    [
        *(
            "a > 0",
            "t > 2",
            "x[0] < x[1]",
            "n % 2",
            "(a > 0) is True",
            "np.all(x > 0)",
            "len(p) > 3",
            "p[0] == a",
        ),
        *("isinstance(x, np.ndarray)", "isinstance(a, float)", "isinstance(p, list)", "isinstance(n, int)"),
        *("np.isscalar(a)", "np.isscalar(x)", "hasattr(a, '__len__')", "hasattr(p, 'shape')", "state['on']"),
    ]
)
TERMS = st.sampled_from(
    [
        *(
            "a",
            "np.sum(x * a)",
            "p[-1]",
            "sum(p) / len(p)",
            "x @ p[:3]",
            "np.sum(np.tanh(p))",
            "max(a, p[0])",
        ),
        *("(a > 0) + (a > 1)", "sum([a] * n)", "len(p * n)", "np.sum(np.diff([0.0] + p) ** 2)", "x[n % 3]"),
        *(
            "{1: 2.0, 2: 3.0}.get(n, a)",
            "len(f'{n:02d}{a:.1f}')",
            "np.sum(x[x > 0])",
            "state['scale']",
            "min(x)",
        ),
    ]
)
EFFECTS = st.sampled_from(
    [
        "state['calls'] += 1",
        "log.append(n)",
        "t = t + next(counter)",
        "state['scale'] *= 0.5",
        "state['on'] = not state['on']",
    ]
)
CHANGES = st.sampled_from(["p = p + [t]", "p = [a] + p[1:]", "x = x[::-1] * a", "a = a - 1", "n = n + 1"])


def indented(lines):
    return ["    " + line for line in lines]


def compound(statements):
    blocks = st.lists(statements, min_size=1, max_size=2).map(lambda parts: indented(sum(parts, [])))
    return st.one_of(
        st.builds(lambda test, yes, no: [f"if {test}:", *yes, "else:", *no], CONDITIONS, blocks, blocks),
        st.builds(lambda test, term: [f"if {test}:", f"    return t + ({term})"], CONDITIONS, TERMS),
        st.builds(lambda body: ["for _ in range(n % 3):", *body], blocks),
    )


SUMS = TERMS.map(lambda term: [f"t = t + ({term})"])
SIMPLE = st.one_of(SUMS, SUMS, CHANGES.map(lambda line: [line]), EFFECTS.map(lambda line: [line]))
PROGRAMS = st.lists(st.recursive(SIMPLE, compound, max_leaves=4), min_size=2, max_size=5).map(
    lambda parts: "\n".join(["def f(a, x, p, n):", *indented(["t = 0.0 * a", *sum(parts, []), "return t"])])
)
# Eighths keep sums exact, so that rounding rarely decides a branch.
NUMBERS = st.integers(-16, 16).map(lambda k: k / 8)
TRIPLES = st.lists(NUMBERS, min_size=3, max_size=3)
CALLS = st.lists(
    st.tuples(NUMBERS, TRIPLES.map(np.array), TRIPLES, st.integers(1, 3)), min_size=3, max_size=4
)


def history(source, transform, calls):
    """The result of each call, twice over, and what the calls left behind."""
    scope = {"np": np, "__name__": "__main__", "log": [], "counter": itertools.count()}
    scope["state"] = {"calls": 0, "scale": 4.0, "on": True}
    exec(source, scope)
    f = transform(scope["f"])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "jit runs")
        results = [float(f(*args)) for args in calls * 2]
    return results, scope["log"], scope["state"], next(scope["counter"])


def value_beside_gradient(f, wrap=lambda f: f):
    both = wrap(ag.value_and_grad(f, (0, 1, 2)))
    return lambda *args: both(*args)[0]


@pytest.mark.parametrize(
    "transform",
    [value_beside_gradient, ag.jit, lambda f: value_beside_gradient(f, ag.jit)],
    ids=["value_and_grad", "jit", "jit of value_and_grad"],
)
@given(PROGRAMS, CALLS)
def test_a_program_means_the_same(transform, source, calls):
    note(source)
    expected, *effects = history(source, lambda f: f, calls)
    results, *found = history(source, transform, calls)
    assert results == pytest.approx(expected, rel=1e-12, abs=1e-12)
    assert found == effects
