"""The library's own layers in a Module, against a backward pass in plain NumPy."""

import numpy as np

from autograd_mini import nn
from autograd_mini.testing import check_backprop


def check(rng):
    nn.seed(int(rng.integers(1000)))
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 3))

    def loss(X, y):
        return nn.cross_entropy(model(X), y)

    def by_hand(X, y):
        W1, b1, W2, b2, W3, b3 = (parameter.numpy() for parameter in model.parameters())
        h1 = np.tanh(X @ W1.T + b1)
        h2 = np.tanh(h1 @ W2.T + b2)
        p = nn.softmax(h2 @ W3.T + b3)
        d3 = (p - np.eye(3)[y]) / len(X)
        d2 = (d3 @ W3) * (1 - h2**2)
        d1 = (d2 @ W2) * (1 - h1**2)
        return [d1.T @ X, d1.sum(0), d2.T @ h1, d2.sum(0), d3.T @ h2, d3.sum(0)]

    check_backprop(by_hand, loss, rng.normal(size=(6, 3)), rng.integers(3, size=6), params=model)


BUGS = [
    ("1 - h1**2", "1 - h2**2", "tanh is evaluated at the value of the next"),
    ("d2 @ W2", "d2 @ W2.T", "transpose of 2.weight"),
    ("d3.T @ h2", "d3.T @ h1", "gradient of 4.weight .* previous layer"),
    (" / len(X)", "", "factor 1/6 .* is left out"),
    ("[y]) / len(X)", "[y]) * p * (1 - p) / len(X)", r"multiplied by p\(1 − p\)"),
    ("(d2 @ W2) * (1 - h1**2)", "(d2 * (1 - h1**2)) @ W2", None),
    ("d1 = (d2 @ W2)", "d1 = (d3 @ W3 @ W2)", "slope of tanh is left out of"),
    ("(1 - h2**2)", "(1 - h2**2) ** 2", "tanh is applied twice"),
    ("d2.T @ h1", "d1.T @ h1", "incoming gradient is that of the previous layer"),
]
