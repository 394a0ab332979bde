"""The examples run as their users run them; the longer ones for fewer steps."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run_example(name, *args):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *args])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    return run_example


def numbers_after(label, printed):
    return [float(number) for number in re.findall(rf"{label} (\d[\d.e-]*)", printed)]


def test_digits(run):
    printed = run("digits")
    assert numbers_after("Held-out accuracy:", printed)[0] >= 96
    differences = numbers_after("(?:weights|biases)", printed)
    assert len(differences) == 4
    assert max(differences) < 1e-10
    assert re.search(r"us with jit, .* us in manual NumPy", printed)
    assert imread("digits.png").std() > 0


def test_adaline(run):
    printed = run("adaline")
    assert "converged" in printed
    assert numbers_after("Largest difference:", printed)[0] < 1e-6
    assert imread("adaline.png").std() > 0


def test_cnn(run):
    assert numbers_after("Held-out accuracy:", run("cnn", "--epochs", "1"))[0] > 90
    assert imread("cnn.png").std() > 0


def test_transformer(run):
    printed = run("transformer", "--steps", "60")
    assert numbers_after("Held-out loss:", printed)[0] < numbers_after("against", printed)[0] - 0.4
    assert len(printed.partition("Sample:\n")[2]) > 400


@pytest.mark.parametrize(("content", "message"), [(b"short", "at least 960"), (b"\xff" * 2000, "UTF-8")])
def test_transformer_refuses_text_that_it_cannot_use(run, tmp_path, capsys, content, message):
    (tmp_path / "book.txt").write_bytes(content)
    with pytest.raises(SystemExit):
        run("transformer", "book.txt")
    assert message in capsys.readouterr().err


def test_attention_does_not_see_the_future():
    model = runpy.run_path(str(EXAMPLES / "transformer.py"))["Transformer"](5)
    first, second = model(np.array([[0, 1, 2, 3], [0, 1, 4, 3]])).numpy()
    np.testing.assert_allclose(first[:2], second[:2], atol=1e-5)
    assert np.abs(first[3] - second[3]).max() > 1e-3
