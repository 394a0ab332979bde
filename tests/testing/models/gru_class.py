"""A GRU class with one attribute for each matrix, read out at its last step, whose backward needs forward first."""

import numpy as np
from scipy.special import expit

from autograd_mini.testing import check_backprop


class GRU:
    def __init__(self, rng):
        self.Wz, self.Wr, self.Wh = rng.uniform(-0.1, 0.1, (3, 3, 2))
        self.Uz, self.Ur, self.Uh = rng.uniform(-0.1, 0.1, (3, 3, 3))
        self.v, self.c = rng.uniform(-0.1, 0.1, 3), 0.0

    def forward(self, xs, target):
        self.steps, h = [], np.zeros(3)
        for x in xs:
            z = expit(self.Wz @ x + self.Uz @ h)
            r = expit(self.Wr @ x + self.Ur @ h)
            new = np.tanh(self.Wh @ x + self.Uh @ (r * h))
            self.steps.append((x, h, z, r, new))
            h = (1 - z) * h + z * new
        self.h, self.error = h, self.v @ h + self.c - target
        return self.error**2 / 2

    def backward(self, xs, target):
        d = dict.fromkeys(["dWz", "dWr", "dWh", "dUz", "dUr", "dUh"], 0)
        dh = self.error * self.v
        for x, h, z, r, new in self.steps[::-1]:
            dnew = dh * z * (1 - new**2)
            dz = dh * (new - h) * z * (1 - z)
            drh = self.Uh.T @ dnew
            dr = drh * h * r * (1 - r)
            for gate, delta, state in ("z", dz, h), ("r", dr, h), ("h", dnew, r * h):
                d["dW" + gate] += np.outer(delta, x)
                d["dU" + gate] += np.outer(delta, state)
            dh = dh * (1 - z) + drh * r + self.Uz.T @ dz + self.Ur.T @ dr
        return {**d, "dv": self.error * self.h, "dc": self.error}


def check(rng):
    net = GRU(rng)
    params = {name: getattr(net, name) for name in ("Wz", "Wr", "Wh", "Uz", "Ur", "Uh", "v", "c")}
    check_backprop(net.backward, net.forward, rng.normal(size=(3, 2)), 1.5, params=params)


BUGS = [
    (" + self.Ur.T @ dr", "", "path from matmul `self.Ur @ h`"),
    ("dh = dh * (1 - z) + ", "dh = ", r"path from multiply `\(1 - z\) . h`"),
    ("(new - h)", "new", "path from .*1 - z"),
    ("(new - h)", "(new + h)", "minus sign"),
    ("dnew, r * h)", "dnew, h)", "is used in place of `r . h`"),
    ("self.Uz.T @ dz", "self.Uz @ dz", "transpose of Uz"),
    ("drh * r + ", "drh + ", "`r . h`, the factor .* is left out"),
    ("self.steps[::-1]", "self.steps[-1:]", "carry through time"),
    ("self.steps[::-1]", "self.steps", None),
    ("self.steps[::-1]", "self.steps[:0:-1]", "leaves out the first of the 3"),
]
