"""Course-style models, checked as they are written.

Each file in models/ has a correct model, `check(rng)`, and `BUGS`: the right code, what replaces it, and a
pattern for what the report must say. With None for a pattern, the report must name no mistake.
"""

import os
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

from autograd_mini.testing import BackpropError

MODELS = {path.stem: path for path in sorted(Path(__file__).with_name("models").glob("*.py"))}
LONG = os.environ.get("HYPOTHESIS_PROFILE") == "long"
SLOW = "lstm_cell", "gru_class", "char_rnn", "per_example", "sigmoid_class", "small_cnn", "conv_loops"
"""Models with long loops, of whose bugs the quick profile tries every third."""
BUGS = {
    f"{name}-{number}": (path, *bug)
    for name, path in MODELS.items()
    for number, bug in enumerate(runpy.run_path(str(path))["BUGS"])
    if LONG or name not in SLOW or number % 3 == 1
}


@pytest.mark.parametrize("path", MODELS.values(), ids=MODELS)
def test_correct_code_passes(path):
    check = runpy.run_path(str(path))["check"]
    for seed in range(1000 if LONG else 1):
        check(np.random.default_rng(seed))


@pytest.mark.parametrize("seed", range(10 if LONG else 1))
@pytest.mark.parametrize(("path", "right", "wrong", "pattern"), BUGS.values(), ids=BUGS)
def test_a_planted_bug_is_caught_and_named(path, right, wrong, pattern, seed, tmp_path):
    source = path.read_text("utf-8").partition("\nBUGS = ")[0]
    assert source.count(right) == 1
    (planted := tmp_path / path.name).write_text(source.replace(right, wrong), "utf-8")
    with pytest.raises(BackpropError) as caught:
        runpy.run_path(str(planted))["check"](np.random.default_rng(seed))
    report = caught.value
    assert re.search(pattern, str(report), re.DOTALL) if pattern else not report.mistakes, report
    assert len(report.mistakes) <= 3, report
