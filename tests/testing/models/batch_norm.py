"""A forward and a backward function that share a cache, with running statistics in a dict."""

import numpy as np

from autograd_mini.testing import check_layer


def forward(x, gamma, beta, state):
    mean = x.mean(axis=0)
    var = x.var(axis=0)
    std = np.sqrt(var + state["eps"])
    normed = (x - mean) / std
    state["mean"] = 0.9 * state["mean"] + 0.1 * mean
    return gamma * normed + beta, (x - mean, normed, std, gamma)


def backward(dout, cache):
    centred, normed, std, gamma = cache
    dnormed = dout * gamma
    dvar = -0.5 * np.sum(dnormed * centred, axis=0) / std**3
    dmean = -np.sum(dnormed, axis=0) / std
    dx = dnormed / std + dvar * 2 * centred / len(dout) + dmean / len(dout)
    return dx, np.sum(dout * normed, axis=0), dout.sum(axis=0)


def check(rng):
    state = {"eps": 1e-5, "mean": np.zeros(3)}
    check_layer(forward, backward, 5 * rng.normal(size=(6, 3)) + 12, np.ones(3), np.zeros(3), state)


BUGS = [
    (" + dvar * 2 * centred / len(dout)", "", r"path through the variance.*x.var\(axis=0\)"),
    (" + dmean / len(dout)", "", r"path through the mean.*x.mean\(axis=0\)"),
    (" + dvar * 2 * centred / len(dout) + dmean / len(dout)", "", "the mean and the variance"),
    ("dout * gamma", "dout", "the factor gamma is left out"),
    ("dmean / len(dout)", "dmean", "factor 1/6 from divide `x.mean.* is left out"),
    ("dvar * 2 *", "dvar *", "factor 2 from square .* is left out"),
    ("dmean = -np", "dmean = np", "minus sign is missing"),
]
