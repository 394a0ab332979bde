"""The benchmark's workloads on our own engines, and its arithmetic. Nothing here is timed or needs a peer."""

import sys
from pathlib import Path

import numpy as np
import pytest

sys.path.insert(0, str(Path(__file__).parent.parent))

from benchmarks import report, runner  # noqa: E402
from benchmarks.measure import Disagreement, arrays, check  # noqa: E402
from benchmarks.race import better  # noqa: E402
from benchmarks.suites import OURS, Goal  # noqa: E402


@pytest.mark.parametrize("engine", OURS)
@pytest.mark.parametrize("name", ["adaline-small", "adaline-large", "mlp-iris", "mlp-digits", "mlp-mnist"])
def test_gradients_equal_the_hand_written_ones(name, engine):
    expected = arrays(runner(f"core/{name}", "numpy")())
    call = runner(f"core/{name}", engine)
    for _ in range(2):  # the second call is the kind that gets timed
        check(arrays(call()), expected, expected[1].dtype)


@pytest.mark.parametrize("found", [[[1, 2.000001]], [[1, np.nan]], [[[1, 2]]], []])
def test_a_wrong_gradient_is_refused(found):
    with pytest.raises(Disagreement):
        check([np.array(x) for x in found], [np.array([1.0, 2.0])], np.dtype(float))


def test_ratios_are_to_the_fastest_peer_that_finished():
    table = {
        "a": {"jit": {"time": 1}, "jax": {"time": 8}, "pytensor": {"status": "timeout"}},
        "b": {"jit": {"time": 4}, "jax": {"time": 8}, "pytensor": {"time": 2}},
        "c": {"jit": {"status": "WRONG"}, "jax": {"time": 8}},
    }
    goal = Goal("jit", ("jax", "pytensor"), 2, 1)
    assert report.ratios(goal, table) == {"a": 8, "b": 0.5}
    summary = report.verdicts(table, [goal])
    assert all(part in summary for part in ("2.00×", "0.50× b", "MISSED (on 2 of 3)"))


def test_the_better_core_count_is_kept_but_never_hides_a_fault():
    one, two = {"time": 2, "first": 5, "cores": 1}, {"time": 1, "first": 6, "cores": 2}
    assert better(one, two) == {"time": 1, "first": 5, "cores": 2}
    assert better(one, {"status": "WRONG"}) == {"status": "WRONG"}
