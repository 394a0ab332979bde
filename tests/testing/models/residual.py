"""Closures over the data, with an embedding, residual blocks that share their weights, and `(loss, grads)`."""

import numpy as np

from autograd_mini.testing import check_backprop


def check(rng):
    tokens, labels = rng.integers(5, size=17), rng.integers(3, size=17)

    def loss(p):
        h = p["E"][tokens]
        for _ in range(2):
            h = h + np.tanh(h @ p["W"])
        scores = h @ p["V"]
        log_p = scores - np.log(np.exp(scores).sum(1, keepdims=True))
        return -log_p[np.arange(17), labels].mean()

    def gradients(p):
        hs, ts = [p["E"][tokens]], []
        for _ in range(2):
            ts.append(np.tanh(hs[-1] @ p["W"]))
            hs.append(hs[-1] + ts[-1])
        e = np.exp(hs[-1] @ p["V"])
        delta = (e / e.sum(1, keepdims=True) - np.eye(3)[labels]) / 17
        dh, dW, dE = delta @ p["V"].T, 0, np.zeros_like(p["E"])
        for k in 1, 0:
            dz = dh * (1 - ts[k] ** 2)
            dW = dW + hs[k].T @ dz
            dh = dh + dz @ p["W"].T
        np.add.at(dE, tokens, dh)
        return loss(p), {"grad_E": dE, "grad_W": dW, "grad_V": hs[-1].T @ delta}

    shapes = {"E": (5, 4), "W": (4, 4), "V": (4, 3)}
    check_backprop(gradients, loss, {name: rng.normal(size=shape) / 2 for name, shape in shapes.items()})


BUGS = [
    ("dh = dh + dz", "dh = dz", r"residual.*h = h \+ np.tanh"),
    ("dW = dW + ", "dW = ", "p..W.. is overwritten"),
    ("np.add.at(dE, tokens, dh)", "dE[tokens] += dh", "index that repeats"),
    ("[labels]) / 17", "[labels])", "factor of 17, the batch size.*factor 1/17 .* is left out"),
    ("1 - ts[k] ** 2", "1 - hs[k + 1] ** 2", "tanh is evaluated at `h`"),
    ("e / e.sum(1,", "e / e.sum(0,", "normalises its softmax along the wrong axis"),
]
