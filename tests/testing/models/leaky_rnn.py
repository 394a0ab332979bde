"""A leaky recurrent network with examples as rows, dicts indexed by time, and a linear output at the end."""

import numpy as np

from autograd_mini.testing import check_backprop


def run(p, xs):
    h, z = {-1: np.zeros((5, 4))}, {}
    for t, x in enumerate(xs):
        z[t] = x @ p["U"] + h[t - 1] @ p["W"]
        h[t] = 0.3 * h[t - 1] + np.tanh(z[t])
    return h, z, h[len(xs) - 1] @ p["V"]


def cost(p, xs, y):
    out = run(p, xs)[2]
    return np.mean(np.square(out - y)) + np.sum(np.abs(out)) / 7


def gradients(p, xs, y):
    h, z, out = run(p, xs)
    dout = 2 * (out - y) / y.size + np.sign(out) / 7
    dU, dW, dV, dh = 0, 0, h[2].T @ dout, dout @ p["V"].T
    for t in 2, 1, 0:
        dz = dh / np.cosh(z[t]) ** 2
        dU, dW = dU + xs[t].T @ dz, dW + h[t - 1].T @ dz
        dh = 0.3 * dh + dz @ p["W"].T
    return dU, dW, dV


def check(rng):
    p = {name: rng.normal(size=shape) / 2 for name, shape in {"U": (2, 4), "W": (4, 4), "V": (4, 3)}.items()}
    check_backprop(gradients, cost, p, rng.normal(size=(3, 5, 2)), rng.normal(size=(5, 3)))


BUGS = [
    ("h[t - 1].T", "h[t].T", "taken from the next layer or time step"),
    ("xs[t].T", "xs[t - 1].T", "the data is taken from the previous layer or time step"),
    ("cosh(z[t])", "cosh(h[t])", r"tanh is evaluated at `0.3 \* h"),
    ("/ y.size", "/ len(y)", "factor 1/15 .* is taken as 1/5"),
    ("2 * (out - y) / y.size", "(out - y)", "factor 1/15 .* is left out, and so is the 2"),
    ("np.sign(out) / 7", "np.sign(out) / 7 / len(y)", "factor 1/5 is extra"),
    (
        "    dU, dW, dV, dh",
        "    dout *= 1 - out**2\n    dU, dW, dV, dh",
        "tanh is applied to .* no activation",
    ),
]
