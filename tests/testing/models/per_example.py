"""A loop over the examples, with biases as an extra column of the weights, and a float32 `(cost, a, b)` result."""

import numpy as np

from autograd_mini.testing import check_backprop


def sigmoid(z):
    return 1 / (1 + np.e**-z)


def cost_function(thetas, X, Y, lam):
    Theta1, Theta2 = thetas
    m, J = len(X), 0
    Delta1, Delta2 = np.zeros_like(Theta1), np.zeros_like(Theta2)
    for x, y in zip(X, Y):
        a1 = np.append(1, x)
        z2 = Theta1 @ a1
        a2 = np.append(1, sigmoid(z2))
        h = np.clip(sigmoid(Theta2 @ a2), 1e-12, 1 - 1e-12)
        J += np.sum(-y * np.log(h) - (1 - y) * np.log(1 - h)) / m
        d3 = h - y
        d2 = (Theta2.T @ d3)[1:] * sigmoid(z2) * (1 - sigmoid(z2))
        Delta1 = Delta1 + np.outer(d2, a1)
        Delta2 = Delta2 + np.outer(d3, a2)
    J += lam / (2 * m) * (np.sum(Theta1[:, 1:] ** 2) + np.sum(Theta2[:, 1:] ** 2))
    grads = [Delta1 / m, Delta2 / m]
    for grad, Theta in zip(grads, thetas):
        grad[:, 1:] += lam / m * Theta[:, 1:]
    return J, *grads


def check(rng):
    thetas = [rng.uniform(-0.12, 0.12, shape).astype(np.float32) for shape in [(4, 4), (3, 5)]]
    X, Y = rng.normal(size=(5, 3)).astype(np.float32), np.eye(3, dtype=np.float32)[rng.integers(3, size=5)]
    check_backprop(cost_function, cost_function, thetas, X, Y, 3.0)


BUGS = [
    ("Delta1 = Delta1 + ", "Delta1 = ", r"thetas\[0\] is overwritten.*last use"),
    ("sigmoid(z2) * (1 - sigmoid(z2))", "z2 * (1 - z2)", "sigmoid is evaluated at its input"),
    ("d3 = h - y", "d3 = (h - y) * h * (1 - h)", "sigmoid is applied twice"),
    ("[Delta1 / m, Delta2 / m]", "[Delta1, Delta2]", "factor 1/5"),
    ("grad[:, 1:] += lam / m * Theta[:, 1:]", "pass", "penalty on .* is left out"),
    ("grad[:, 1:] += lam / m * Theta[:, 1:]", "grad += lam / m * Theta", None),
    ("(Theta2.T @ d3)[1:]", "(Theta2.T @ d3)[:-1]", None),
    ("lam / m * Theta[", "lam * Theta[", "factor 1/5"),
]
