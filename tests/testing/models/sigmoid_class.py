"""A class with lists of weights and biases, which takes one column vector at a time."""

import numpy as np

from autograd_mini.testing import check_backprop


def sigmoid(z):
    return 1.0 / (1.0 + np.exp(-z))


def sigmoid_prime(z):
    return sigmoid(z) * (1 - sigmoid(z))


class Network:
    def __init__(self, sizes, rng):
        self.biases = [rng.normal(size=(n, 1)) for n in sizes[1:]]
        self.weights = [rng.normal(size=(n, m)) for m, n in zip(sizes, sizes[1:])]

    def feedforward(self, a):
        for b, w in zip(self.biases, self.weights):
            a = sigmoid(np.dot(w, a) + b)
        return a

    def cost(self, x, y):
        return 0.5 * np.linalg.norm(self.feedforward(x) - y) ** 2

    def backprop(self, x, y):
        acts, zs = [x], []
        for b, w in zip(self.biases, self.weights):
            zs.append(np.dot(w, acts[-1]) + b)
            acts.append(sigmoid(zs[-1]))
        delta = (acts[-1] - y) * sigmoid_prime(zs[-1])
        nabla_b, nabla_w = [delta], [np.dot(delta, acts[-2].T)]
        for k in range(2, len(self.weights) + 1):
            delta = np.dot(self.weights[-k + 1].T, delta) * sigmoid_prime(zs[-k])
            nabla_b.insert(0, delta)
            nabla_w.insert(0, np.dot(delta, acts[-k - 1].T))
        return nabla_b, nabla_w


def check(rng):
    net = Network([4, 4, 4, 4], rng)
    x, y = rng.normal(size=(4, 1)), np.eye(4)[:, [rng.integers(4)]]
    check_backprop(net.backprop, net.cost, x, y, params=(net.weights, net.biases))


BUGS = [
    (
        "(acts[-1] - y) * sigmoid_prime(zs[-1])",
        "acts[-1] - y",
        r"sigmoid is left out.*np.dot\(w, a\).*run 3 of 3",
    ),
    (" * sigmoid_prime(zs[-k])", "", "sigmoid is left out.*runs 1 to 2 of 3"),
    ("sigmoid_prime(zs[-k])", "sigmoid_prime(acts[-k])", "sigmoid is evaluated at its output"),
    ("return sigmoid(z) * (1 - sigmoid(z))", "return z * (1 - z)", "sigmoid is evaluated at its input"),
    ("sigmoid_prime(zs[-k])", "sigmoid_prime(zs[-k + 1])", "sigmoid is evaluated at the value of the next"),
    ("self.weights[-k + 1].T", "self.weights[-k + 1]", "a transpose of weights"),
    ("self.weights[-k + 1].T", "self.weights[-k].T", r"weights\[1\] is used in place of weights\[2\]"),
    ("acts[-k - 1].T", "acts[-k].T", "taken from the next layer"),
    ("acts[-2].T", "zs[-2].T", "b` .* is used in place of `a`"),
]
