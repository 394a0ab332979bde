"""Find the bug in a hand-written backprop that hides it by still lowering the cost.

python examples/find_the_bug.py
"""

from functools import partial

import numpy as np

from autograd_mini import nn
from autograd_mini.testing import check_backprop


def cost(W, X, d):
    h1 = np.tanh(X @ W[0].T)
    h2 = np.tanh(h1 @ W[1].T)
    return nn.cross_entropy(h2 @ W[2].T, d)


def backprop(W, X, d, bug):
    h1 = np.tanh(X @ W[0].T)
    h2 = np.tanh(h1 @ W[1].T)
    delta3 = (nn.softmax(h2 @ W[2].T) - d) / len(X)
    slope2 = 1 - np.tanh(h2) ** 2 if bug else 1 - h2**2  # the bug: h2 has been through tanh already
    delta2 = slope2 * (delta3 @ W[2])
    delta1 = (1 - h1**2) * (delta2 @ W[1])
    return [delta1.T @ X, delta2.T @ h1, delta3.T @ h2]


def main():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(64, 2))
    d = np.eye(2)[(X[:, 0] > np.sin(2 * X[:, 1])).astype(int)]
    start = [rng.normal(size=shape) / 2 for shape in [(6, 2), (5, 6), (2, 5)]]

    for bug in True, False:
        gradient, W = partial(backprop, bug=bug), start
        for _ in range(300):
            W = [weights - 0.3 * g for weights, g in zip(W, gradient(W, X, d))]
        print("With the bug," if bug else "Without it,", end=" ")
        print(f"training takes the cost from {cost(start, X, d):.3f} to {cost(W, X, d):.3f}.")
        try:
            check_backprop(gradient, cost, start, X, d)
        except AssertionError as report:
            print(report, end="\n\n")
        else:
            print("check_backprop passes.")


if __name__ == "__main__":
    main()
