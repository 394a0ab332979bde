"""Grade a folder of hand-written networks into one table.

python examples/grade_submissions.py [folder]

Each submission is a .py file with a class `Network(sizes, rng)`, which has lists `weights` and `biases` and the
methods `cost(X, Y)` and `backprop(X, Y)`. With no folder, five sample submissions are written and graded.
Grading runs each file, so use a sandbox for code that you do not trust.
"""

import runpy
import sys
import tempfile
from pathlib import Path

import numpy as np

from autograd_mini.testing import BackpropError, check_backprop

SOLUTION = """\
import numpy as np


class Network:
    def __init__(self, sizes, rng):
        self.weights = [0.01 * rng.normal(size=shape) for shape in zip(sizes, sizes[1:])]
        self.biases = [np.zeros(size) for size in sizes[1:]]

    def cost(self, X, Y):
        for W, b in zip(self.weights, self.biases):
            X = np.tanh(X @ W + b)
        return np.sum((X - Y) ** 2) / len(Y)

    def backprop(self, X, Y):
        hs, zs, dWs, dbs = [X], [], [], []
        for W, b in zip(self.weights, self.biases):
            zs.append(hs[-1] @ W + b)
            hs.append(np.tanh(zs[-1]))
        dh = 2 * (hs[-1] - Y) / len(X)
        for k in reversed(range(len(zs))):
            dz = dh * (1 - hs[k + 1] ** 2)
            dWs.insert(0, hs[k].T @ dz)
            dbs.insert(0, dz.sum(axis=0))
            dh = dz @ self.weights[k].T
        return dWs, dbs
"""
SAMPLES = {
    "sample_1": SOLUTION,
    "sample_2": SOLUTION.replace("hs[k + 1] ** 2", "zs[k] ** 2"),
    "sample_3": SOLUTION.replace(" / len(X)", ""),
    "sample_4": SOLUTION.replace("dz.sum(axis=0)", "dz"),
    "sample_5": SOLUTION.replace("hs[k].T @ dz", "hs[k] @ dz"),
}


def grade(path):
    """A verdict and a comment."""
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(7, 3)), rng.uniform(-1, 1, (7, 2))
    try:
        net = runpy.run_path(str(path))["Network"]([3, 5, 4, 2], rng)
        check_backprop(net.backprop, net.cost, X, Y, params=(net.weights, net.biases))
    except BackpropError as report:
        name, diagnosis = next(iter(report.wrong.items()))
        return "wrong", " Or: ".join(report.mistakes) or f"{name}: {diagnosis or 'wrong values'}"
    except (Exception, SystemExit) as error:
        return "error", f"{type(error).__name__}: {error}".splitlines()[0][:90]
    return "right", ""


def print_table(folder):
    rows = [(path.stem, *grade(path)) for path in sorted(Path(folder).glob("*.py"))]
    if not rows:
        sys.exit(f"There are no .py files in {folder}.")
    rows.insert(0, ("submission", "verdict", "comment"))
    width = max(len(name) for name, _, _ in rows)
    for name, verdict, comment in rows:
        print(f"{name:{width}}  {verdict:7}  {comment}".rstrip())


def main():
    if len(sys.argv) > 1:
        print_table(sys.argv[1])
        return
    with tempfile.TemporaryDirectory() as folder:
        for name, source in SAMPLES.items():
            Path(folder, f"{name}.py").write_text(source, "utf-8")
        print_table(folder)


if __name__ == "__main__":
    main()
