"""Random programs agree between eager, NumPy source and native code, and the judge of that can tell."""

import numpy as np
import pytest
from compiler.random_programs import RandomProgram, disagreements, quiet
from compiler.rounding import Rounding
from hypothesis import given
from hypothesis import strategies as st

from autograd_mini.compiler import simplify
from autograd_mini.ops.basic import ADD, SUBTRACT

PROGRAMS_AN_EXAMPLE = 3


@given(st.integers(0, 2**32))
def test_random_programs_agree(first):
    for seed in range(first, first + PROGRAMS_AN_EXAMPLE):
        found = disagreements(seed)
        assert not found, "\n".join([f"seed {seed}", *found, str(RandomProgram(seed))])


def test_a_seed_always_gives_the_same_program_and_data():
    first, again = RandomProgram(7), RandomProgram(7)
    assert str(first) == str(again) != str(RandomProgram(8))
    np.testing.assert_equal(first.arguments(), again.arguments())


def test_a_broken_rewrite_is_caught(monkeypatch):
    def as_addition(builder, var):
        return builder.elementwise(ADD, var, *var.args)

    monkeypatch.setitem(simplify.RULES, SUBTRACT, [as_addition])
    assert any("entries are wrong" in fault for seed in range(15) for fault in disagreements(seed, ["numpy"]))


def test_the_judge_notices_small_errors_in_most_random_programs():
    verdicts = []
    with quiet():
        for program in (RandomProgram(seed, dtypes=["float64"], kinds=["normal"]) for seed in range(20)):
            rounding = Rounding(program.f, program.arguments())
            off = [out * (1 + 1e-11) if out.dtype == float else out for out in rounding.expected]
            if not all(np.array_equal(a, b, equal_nan=True) for a, b in zip(off, rounding.expected)):
                verdicts.append(bool(rounding.faults(off)))
    assert len(verdicts) >= 10
    assert np.mean(verdicts) >= 0.9


@pytest.mark.parametrize(
    ("result", "is_fault"),
    [
        ([1e-3 + 1e-16, 1e3, np.inf], False),  # cancellation
        ([1e-3, 1e3 + 1e-10, np.inf], True),
        ([1e-3, np.nan, np.inf], True),
        ([1e-3, 1e3, -np.inf], True),
        ([1e-3, 1e3, np.nan], True),
        (np.float32([1e-3, 1e3, np.inf]), True),
        ([[1e-3, 1e3, np.inf]], True),
    ],
)
def test_the_judge_gives_each_entry_the_room_that_it_needs(result, is_fault):
    rounding = Rounding(lambda x: [(x + 1) - 1], [np.array([1e-3, 1e3, np.inf])])
    assert bool(rounding.faults([result])) is is_fault


def test_the_judge_lets_only_a_near_tie_go_either_way():
    rounding = Rounding(lambda x: [np.floor(x * 10)], [np.array([0.3, 0.35])])
    assert not rounding.faults([[2.0, 3.0]])
    assert rounding.faults([[3.0, 2.0]])
