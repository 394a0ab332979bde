"""An autoencoder with tied weights and a sparsity penalty, whose parameters are one flat vector."""

import numpy as np

from autograd_mini.testing import check_backprop

VISIBLE, HIDDEN, TARGET = 5, 3, 0.2


def unpack(theta):
    return theta[:15].reshape(HIDDEN, VISIBLE), theta[15:18], theta[18:]


def g(z):
    return np.exp(z) / (1 + np.exp(z))


def cost(theta, X):
    W, b, c = unpack(theta)
    code = g(X @ W.T + b)
    rho = code.mean(axis=0)
    sparsity = np.sum(TARGET * np.log(TARGET / rho) + (1 - TARGET) * np.log((1 - TARGET) / (1 - rho)))
    return np.sum((g(code @ W + c) - X) ** 2) / (2 * len(X)) + 0.3 * sparsity + 0.01 * np.abs(W).sum()


def gradient(theta, X):
    W, b, c = unpack(theta)
    code = g(X @ W.T + b)
    out, rho = g(code @ W + c), code.mean(axis=0)
    d_out = (out - X) * out * (1 - out) / len(X)
    d_rho = 0.3 * (-TARGET / rho + (1 - TARGET) / (1 - rho)) / len(X)
    d_code = (d_out @ W.T + d_rho) * code * (1 - code)
    dW = d_code.T @ X + code.T @ d_out + 0.01 * np.sign(W)
    return np.concatenate([dW.ravel(), d_code.sum(0), d_out.sum(0)])


def check(rng):
    check_backprop(gradient, cost, rng.normal(size=23) / 2, rng.uniform(size=(8, VISIBLE)))


BUGS = [
    (" + code.T @ d_out", "", "path from matmul `code @ W`"),
    ("d_code.T @ X + ", "", "path from .*W.T"),
    (" + d_rho", "", "path .*(code.mean|sparsity)"),
    ("(1 - rho)) / len(X)", "(1 - rho))", "factor 1/8 from divide `code.mean"),
    (" + 0.01 * np.sign(W)", "", "penalty|np.abs"),
    ("np.sign(W)", "W", None),
    ("* code * (1 - code)", "* g(code) * (1 - g(code))", "sigmoid is evaluated at its output"),
    (" * out * (1 - out)", "", "sigmoid is left out"),
    ("d_code.sum(0)", "d_code.mean(0)", "is a mean, where it should be a sum"),
    ("d_out.sum(0)", "d_out[0]", "one example"),
]
