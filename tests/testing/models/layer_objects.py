"""A list of layer objects, each of which keeps what its backward pass needs and adds to its own gradients."""

import numpy as np

from autograd_mini.testing import check_backprop


class Dense:
    def __init__(self, n, m, rng):
        self.W, self.b = rng.normal(size=(n, m)) / np.sqrt(n), np.zeros(m)
        self.dW, self.db = np.zeros((n, m)), np.zeros(m)

    def forward(self, x):
        self.x = x
        return x @ self.W + self.b

    def backward(self, g):
        self.dW += self.x.T @ g
        self.db += g.sum(0)
        return g @ self.W.T


class Relu:
    def forward(self, x):
        self.mask = x > 0
        return x * self.mask

    def backward(self, g):
        return g * self.mask


class Dropout:
    def forward(self, x):
        self.keep = (np.random.rand(*x.shape) < 0.8) / 0.8
        return x * self.keep

    def backward(self, g):
        return self.keep * g


class Softmax:
    def forward(self, x):
        e = np.exp(x - x.max(axis=1, keepdims=True))
        self.p = e / e.sum(axis=1, keepdims=True)
        return self.p

    def backward(self, g):
        return self.p * (g - (g * self.p).sum(axis=1, keepdims=True))


class Net:
    def __init__(self, rng):
        self.layers = [
            Dense(3, 5, rng),
            Relu(),
            Dense(5, 5, rng),
            Relu(),
            Dropout(),
            Dense(5, 4, rng),
            Softmax(),
        ]
        self.dense = [layer for layer in self.layers if isinstance(layer, Dense)]

    def loss(self, x, y):
        for layer in self.layers:
            x = layer.forward(x)
        self.out = x
        return np.mean((x - y) ** 2)

    def backward(self, x, y):
        g = 2 * (self.out - y) / y.size
        for layer in reversed(self.layers):
            g = layer.backward(g)
        return [(layer.dW, layer.db) for layer in self.dense]


def check(rng):
    net, x, y = Net(rng), rng.normal(size=(6, 3)), np.eye(4)[rng.integers(4, size=6)]
    np.random.seed(rng.integers(2**31))
    check_backprop(net.backward, net.loss, x, y, params=[(layer.W, layer.b) for layer in net.dense])


BUGS = [
    ("(g - (g * self.p).sum(axis=1, keepdims=True))", "(1 - self.p) * g", "diagonal of softmax's Jacobian"),
    ("self.p * (g - (g * self.p).sum(axis=1, keepdims=True))", "g", "Softmax's Jacobian is left out"),
    ("(g * self.p).sum(axis=1,", "(g * self.p).sum(axis=0,", "runs along the wrong axis"),
    ("return g * self.mask", "return g * (g > 0)", "relu is evaluated at the incoming gradient"),
    ("return self.keep * g", "return g", r"`x \* self.keep`.*its mask"),
    ("g = 2 * (", "g = (", "factor 2 from power .* is left out"),
    (" / y.size", "", "factor 1/24 from divide .* is left out"),
    (
        "return g @ self.W.T",
        "self.W -= 0.1 * self.dW\n        return g @ self.W.T",
        "used after it has been updated",
    ),
]
