"""Every record gets every check, and every registered function has a record."""

import importlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import Phase, given, settings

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


@pytest.mark.filterwarnings("ignore:(?s).*broadcast_array")
@pytest.mark.parametrize("name", RECORDS)
def test_record(name, monkeypatch):
    examples = settings().max_examples // COSTS.get(RECORDS[name].draw.__module__, 1)
    passed = run_checks(name, checks.EAGER_CHECKS, max_examples=examples)
    for case in passed[::-4]:
        checks.check_inference(case)
    # Compiling is slow, so it gets a share of the cases: the last ones, which are the least simple.
    for backend, share in (("numpy", 10), ("native", 20)):
        monkeypatch.setenv("AUTOGRAD_MINI_BACKEND", backend)
        for case in passed[::-1][: max(1, len(passed) // share)]:
            try:
                checks.check_jit(case)
            except Exception as error:
                error.add_note(f"On the {backend} back end: {case}")
                raise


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
