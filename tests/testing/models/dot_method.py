"""A class with a dict of parameters, whose `X.dot(W)` Tensors cannot get through."""

import numpy as np

from autograd_mini.testing import check_backprop


class TwoLayerNet:
    def __init__(self, rng):
        shapes = {"W1": (4, 6), "b1": (6,), "W2": (6, 3), "b2": (3,)}
        self.params = {
            name: 0.1 * rng.normal(size=shape) * (len(shape) - 1) for name, shape in shapes.items()
        }

    def loss(self, X, y, reg):
        W1, b1, W2, b2 = self.params.values()
        hidden = np.maximum(X.dot(W1) + b1, 0)
        scores = np.exp(hidden.dot(W2) + b2)
        p = scores / scores.sum(axis=1, keepdims=True)
        loss = -np.log(p[range(len(X)), y]).mean() + reg * (np.sum(W1 * W1) + np.sum(W2 * W2))
        dscores = p.copy()
        dscores[range(len(X)), y] -= 1
        dscores /= len(X)
        dhidden = dscores.dot(W2.T)
        dhidden[hidden <= 0] = 0
        grads = {"W2": hidden.T.dot(dscores) + 2 * reg * W2, "b2": dscores.sum(0)}
        return loss, grads | {"W1": X.T.dot(dhidden) + 2 * reg * W1, "b1": dhidden.sum(0)}


def check(rng):
    net = TwoLayerNet(rng)
    check_backprop(
        net.loss, net.loss, rng.normal(size=(5, 4)), rng.integers(3, size=5), 0.05, params=net.params
    )


BUGS = [
    ("hidden <= 0", "hidden < 0", "finite differences.*relu is left out"),
    ("dscores /= len(X)", "pass", "factor 1/5 .* is left out"),
    ("2 * reg * W2", "reg * W2", "factor 2 from multiply `W2 . W2` is left out"),
]
