"""Affine, layer norm and relu functions with caches, stacked by a class that numbers its parameters."""

import numpy as np

from autograd_mini.testing import check_backprop


def affine_forward(x, w, b):
    out = x.reshape(x.shape[0], -1).dot(w) + b
    return out, (x, w)


def affine_backward(dout, cache):
    x, w = cache
    return dout.dot(w.T).reshape(x.shape), x.reshape(len(x), -1).T.dot(dout), np.sum(dout, axis=0)


def norm_forward(x, gamma, beta):
    mu = 1.0 / x.shape[1] * np.sum(x, axis=1, keepdims=True)
    xmu = x - mu
    var = 1.0 / x.shape[1] * np.sum(xmu**2, axis=1, keepdims=True)
    ivar = 1.0 / np.sqrt(var + 1e-5)
    xhat = xmu * ivar
    return gamma * xhat + beta, (xhat, gamma, ivar)


def norm_backward(dout, cache):
    xhat, gamma, ivar = cache
    dxhat = dout * gamma
    dx = dxhat - dxhat.mean(1, keepdims=True) - xhat * (dxhat * xhat).mean(1, keepdims=True)
    return ivar * dx, (dout * xhat).sum(0), dout.sum(0)


def leaky_forward(x):
    out = np.where(x > 0, x, 0.15 * x)
    return out, x


def leaky_backward(dout, x):
    return np.where(x > 0, dout, 0.15 * dout)


def hinge_loss(x, y):
    rows = np.arange(len(x))
    margins = np.maximum(0, x - x[rows, y][:, np.newaxis] + 1.0)
    margins[rows, y] = 0
    dx = 1.0 * (margins > 0)
    dx[rows, y] -= dx.sum(axis=1)
    return np.sum(margins) / len(x), dx / len(x)


class FullyConnectedNet:
    def __init__(self, sizes, rng):
        self.depth, self.reg, self.params = len(sizes) - 1, 0.1, {}
        for k in range(1, len(sizes)):
            self.params[f"W{k}"] = 0.05 * rng.normal(size=sizes[k - 1 : k + 1])
            self.params[f"b{k}"] = np.zeros(sizes[k])
            if k < self.depth:
                self.params[f"gamma{k}"], self.params[f"beta{k}"] = np.ones(sizes[k]), np.zeros(sizes[k])

    def loss(self, X, y):
        p, caches, grads = self.params, {}, {}
        for k in range(1, self.depth + 1):
            X, caches["affine", k] = affine_forward(X, p[f"W{k}"], p[f"b{k}"])
            if k < self.depth:
                X, caches["norm", k] = norm_forward(X, p[f"gamma{k}"], p[f"beta{k}"])
                X, caches["leaky", k] = leaky_forward(X)
        loss, dX = hinge_loss(X, y)
        for k in range(self.depth, 0, -1):
            if k < self.depth:
                dX = leaky_backward(dX, caches["leaky", k])
                dX, grads[f"gamma{k}"], grads[f"beta{k}"] = norm_backward(dX, caches["norm", k])
            dX, dW, grads[f"b{k}"] = affine_backward(dX, caches["affine", k])
            loss += 0.5 * self.reg * np.sum(p[f"W{k}"] ** 2)
            grads[f"W{k}"] = dW + self.reg * p[f"W{k}"]
        return loss, grads


def check(rng):
    net = FullyConnectedNet([2, 3, 3, 3], rng)
    check_backprop(net.loss, net.loss, rng.normal(size=(4, 1, 2)), rng.integers(3, size=4), params=net.params)


BUGS = [
    (" - xhat * (dxhat * xhat).mean(1, keepdims=True)", "", "path through the variance"),
    (" - dxhat.mean(1, keepdims=True)", "", "path through the mean"),
    ("return ivar * dx", "return dx", "factor .* is left out"),
    ("dout, 0.15 * dout", "dout, 0", "replaced by the slope of relu"),
    ('leaky_backward(dX, caches["leaky", k])', "dX", "leaky relu is left out"),
    ('dX, caches["leaky", k])', 'dX, caches["leaky", 1])', "value of the previous layer"),
    ("dx[rows, y] -= dx.sum(axis=1)", "pass", r"path from .*x\[rows, y\]"),
    ("dx / len(x)", "dx", "factor 1/4 .* is left out"),
    ("dW + self.reg", "dW + 2 * self.reg", "penalty .* twice too large"),
    ("(dout * xhat).sum(0)", "(dxhat * xhat).sum(0)", r"`gamma \* xhat` .* in place of `xhat`"),
    ("dxhat.mean(1, keepdims=True)", "dxhat.mean(0, keepdims=True)", None),
]
