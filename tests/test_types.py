"""What a user's editor flags, and what it lets through."""

import re
from pathlib import Path

from mypy import api

PROGRAM = """
import numpy as np
import autograd_mini as ag
from autograd_mini import Tensor

def loss(w: np.ndarray, scale: float) -> float:
    return scale

w = Tensor([1.0], requires_grad=True)
x = np.ones(2)
(2 * w @ w.T + x).sum(axis=0, keepdims=True).mean().reshape(1, -1).backward()
w -= 0.1 * w.grad
ag.jit(ag.value_and_grad(loss))(x, scale=2.0)
w.sum(axsi=0)  # flagged
(w * 2).max(dim=0)  # flagged
(w + 1).backwards()  # flagged
w.reshape(2, ordr="C")  # flagged
ag.grad(loss)(x)  # flagged
ag.hessian(loss)(x, "two")  # flagged
ag.jit(loss)(x, 2.0).upper()  # flagged
ag.jit(ag.grad(loss))(x, scal=2.0)  # flagged
ag.checkpoint(loss)(x, 1.0, 2.0)  # flagged
ag.gard  # flagged
"""


def test_wrong_calls_are_flagged_and_right_ones_are_not(tmp_path, monkeypatch):
    monkeypatch.setenv("MYPYPATH", str(Path(__file__).parent.parent))
    monkeypatch.chdir(tmp_path)
    report, _, _ = api.run(["--follow-imports=silent", "--cache-dir", str(tmp_path), "-c", PROGRAM])
    flagged = {int(line) for line in re.findall(r"<string>:(\d+): error", report)}
    assert flagged == {i for i, line in enumerate(PROGRAM.split("\n"), 1) if "# flagged" in line}, report
