"""Every record gets every check, and every registered function has a record."""

import importlib
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from promises.support import LONG

import autograd_mini as ag
from autograd_mini.array.functions import LOADERS
from autograd_mini.core.op import FUNCTIONS, OPS, Op
from table import checks
from table.harness import RECORDS, cases, name_of

for path in sorted(Path(__file__).parent.glob("records_*.py")):
    importlib.import_module(f"table.{path.stem}")

COSTS = {
    "table.records_scipy_solvers": 6,
    "table.records_scipy_linalg": 2,
    "table.records_stats": 2,
    "table.records_drop_in": 2,
    "table.records_special": 3,
}
"""The records of these files are slow, or have few choices to draw. They get so many times fewer examples."""


def run_checks(name, functions, **overrides):
    passed = []

    @settings(**overrides)
    @given(cases(RECORDS[name]))
    def test(case):
        for check in functions:
            check(case)
        passed.append(case)

    test()
    return passed


def run_on_some(cases, functions, count):
    """The first `count` cases that can be checked, once they have been."""
    passed = []
    for case in cases:
        try:
            for check in functions:
                check(case)
        except checks.TooNearAKink:
            continue
        except Exception as error:
            backend = os.getenv("AUTOGRAD_MINI_BACKEND", "default")
            error.add_note(f"In {check.__name__}: {case}, with the {backend} back end")
            raise
        passed.append(case)
        if len(passed) >= count:
            break
    assert passed, "Every case was too near a kink."
    return passed


@pytest.mark.filterwarnings("ignore:(?s).*broadcast_array")
@pytest.mark.parametrize("name", RECORDS)
def test_record(name, monkeypatch):
    examples = settings().max_examples // COSTS.get(RECORDS[name].draw.__module__, 1)
    drawn = run_checks(name, checks.CHEAP_CHECKS, max_examples=examples)[
        ::-1
    ]  # the last are the least simple
    spread = drawn[::3] + drawn[1::3] + drawn[2::3]  # neighbours are often variations of one call
    passed = run_on_some(spread, checks.COSTLY_CHECKS, len(drawn) if LONG else max(3, examples // 3))
    run_on_some(passed, [checks.check_inference], max(2, len(passed) // 4))
    for backend, share in (("numpy", 10), ("native", 20)):
        monkeypatch.setenv("AUTOGRAD_MINI_BACKEND", backend)
        run_on_some(passed, [checks.check_jit], len(passed) // share)


def test_every_registered_function_has_a_record():
    for load in LOADERS:
        load()
    recorded = {record.function for record in RECORDS.values()}
    missing = [f for f in (*OPS, *FUNCTIONS) if not isinstance(f, str) and f not in recorded]
    assert not missing, f"Add records for {sorted(map(name_of, missing))}"


def test_a_write_that_always_raises_fails(monkeypatch):
    def refuse(*_args):
        raise RuntimeError("refused")

    monkeypatch.setattr(ag.Tensor, "__setitem__", refuse)
    with pytest.raises(RuntimeError, match="refused"):
        run_checks("transpose", [checks.check_aliasing], phases=[Phase.generate], report_multiple_bugs=False)


def test_a_missing_refusal_fails(monkeypatch):
    monkeypatch.setattr(RECORDS["tanh"], "batches", False)
    with pytest.raises(pytest.fail.Exception, match="DID NOT RAISE"):
        run_checks("tanh", [checks.check_vmap], phases=[Phase.generate], report_multiple_bugs=False)


def frozen(x):
    """The right numbers with the wrong slope."""
    return ag.stop_gradient(x)


@pytest.mark.parametrize(
    "rule",
    [
        lambda g, y, _x: g * (1 - y),
        lambda g, y, _x: g * (1 - y * y) * 1.0001,
        lambda g, y, _x: g * (1 - y * frozen(y)),
        lambda g, y, _x: frozen(g) * (1 - y * y),
    ],
    ids=["wrong", "slightly wrong", "wrong at second order", "not linear in g"],
)
def test_a_broken_rule_fails(rule, monkeypatch):
    monkeypatch.setitem(OPS, np.tanh, Op("tanh", OPS[np.tanh].kind, np.tanh, (rule,)))
    with pytest.raises(AssertionError, match="differences give"):
        run_checks("tanh", [checks.check_derivatives], phases=[Phase.generate], report_multiple_bugs=False)
