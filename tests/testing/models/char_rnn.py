"""A script with its parameters in globals, and one function that returns the loss and every gradient."""

import numpy as np

from autograd_mini.testing import check_backprop

HIDDEN, VOCABULARY = 4, 5
Wxh = Whh = Why = bh = by = None


def loss_and_gradients(inputs, targets, start):
    xs, hs, ps, loss = {}, {-1: np.copy(start)}, {}, 0
    for t in range(len(inputs)):
        xs[t] = np.zeros((VOCABULARY, 1))
        xs[t][inputs[t]] = 1
        hs[t] = np.tanh(np.dot(Wxh, xs[t]) + np.dot(Whh, hs[t - 1]) + bh)
        scores = np.dot(Why, hs[t]) + by
        ps[t] = np.exp(scores) / np.sum(np.exp(scores))
        loss += -np.log(ps[t][targets[t], 0])
    dWxh, dWhh, dWhy, dbh, dby = map(np.zeros_like, (Wxh, Whh, Why, bh, by))
    carried = np.zeros_like(hs[0])
    for t in reversed(range(len(inputs))):
        dy = np.copy(ps[t])
        dy[targets[t]] -= 1
        dWhy += np.dot(dy, hs[t].T)
        dby += dy
        dh = np.dot(Why.T, dy) + carried
        raw = (1 - hs[t] * hs[t]) * dh
        dbh += raw
        dWxh += np.dot(raw, xs[t].T)
        dWhh += np.dot(raw, hs[t - 1].T)
        carried = np.dot(Whh.T, raw)
    return loss, dWxh, dWhh, dWhy, dbh, dby, hs[len(inputs) - 1]


def check(rng):
    global Wxh, Whh, Why, bh, by
    shapes = (HIDDEN, VOCABULARY), (HIDDEN, HIDDEN), (VOCABULARY, HIDDEN)
    Wxh, Whh, Why = (0.01 * rng.normal(size=shape) for shape in shapes)
    bh, by = np.zeros((HIDDEN, 1)), np.zeros((VOCABULARY, 1))
    text, start = rng.integers(VOCABULARY, size=6).tolist(), rng.uniform(-1, 1, (HIDDEN, 1))
    f = loss_and_gradients
    check_backprop(f, f, text[:-1], text[1:], start, params=[Wxh, Whh, Why, bh, by])


BUGS = [
    (" + carried", "", r"carry through time is dropped.*hs\[t\] = np.tanh"),
    ("dWhh += ", "dWhh = ", "gradient of Whh is overwritten.*first use"),
    ("dby += ", "dby = ", "gradient of by is overwritten"),
    ("np.dot(Whh.T, raw)", "np.dot(Whh, raw)", "a transpose of Whh"),
    ("np.dot(Whh.T, raw)", "np.dot(Whh.T, dh)", "slope of tanh is left out of the gradient of `np.tanh"),
    ("np.dot(raw, hs[t - 1].T)", "np.dot(raw, hs[t].T)", "gradient of Whh .* taken from the next"),
    ("1 - hs[t] * hs[t]", "1 - hs[t - 1] ** 2", "tanh is evaluated at the value of the previous"),
    ("1 - hs[t] * hs[t]", "1 - np.tanh(hs[t]) ** 2", "tanh is evaluated at its output"),
    ("dy[targets[t]] -= 1", "pass", "p for p − y"),
]
