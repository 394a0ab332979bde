"""An LSTM over a batch of sequences, with the four gates in one matrix and lists of cached steps."""

import numpy as np

from autograd_mini.testing import check_layer


def logistic(x):
    return 0.5 * (1 + np.tanh(x / 2))


def lstm_forward(x, h0, Wx, Wh, b):
    h, c, hs, caches = h0, np.zeros(h0.shape), [], []
    for t in range(x.shape[1]):
        a = x[:, t] @ Wx + h @ Wh + b
        ai, af, ao, ag = np.split(a, 4, axis=1)
        i, f, o, g = logistic(ai), logistic(af), logistic(ao), np.tanh(ag)
        next_c = f * c + i * g
        caches.append((h, c, i, f, o, g, next_c))
        h, c = o * np.tanh(next_c), next_c
        hs.append(h)
    return np.stack(hs, axis=1), (x, Wx, Wh, caches)


def lstm_backward(dhs, cache):
    x, Wx, Wh, caches = cache
    dx, dWx, dWh, db, dh, dc = np.zeros_like(x), 0, 0, 0, 0, 0
    for t in range(x.shape[1] - 1, -1, -1):
        prev_h, prev_c, i, f, o, g, c = caches[t]
        dh = dh + dhs[:, t]
        dc = dc + dh * o * (1 - np.tanh(c) ** 2)
        di, df = dc * g * i * (1 - i), dc * prev_c * f * (1 - f)
        do, dg = dh * np.tanh(c) * o * (1 - o), dc * i * (1 - g**2)
        da = np.hstack([di, df, do, dg])
        dx[:, t] = da @ Wx.T
        dWx, dWh, db = dWx + x[:, t].T @ da, dWh + prev_h.T @ da, db + da.sum(0)
        dh, dc = da @ Wh.T, dc * f
    return dx, dh, dWx, dWh, db


def check(rng):
    shapes = (2, 3, 5), (2, 3), (5, 12), (3, 12), (12,)
    check_layer(lstm_forward, lstm_backward, *(rng.normal(size=shape) / 2 for shape in shapes))


BUGS = [
    ("dc = dc + dh", "dc = dh", "carry through time is dropped.*f . c"),
    ("dh = dh + dhs", "dh = dhs", "carry through time is dropped.*o . np.tanh"),
    ("1 - np.tanh(c) ** 2", "1 - c**2", "tanh is evaluated at its input"),
    ("dc * prev_c", "dc * c", "`f . c`.* from the next"),
    ("dh * np.tanh(c) * o", "dh * c * o", "`next_c` .* is used in place of `np.tanh"),
    (" * i * (1 - i)", "", "sigmoid is left out"),
    ("(1 - g**2)", "g * (1 - g)", "tanh is replaced by the slope of sigmoid"),
    ("dc * f\n", "dc\n", "`f . c`, the factor .* is left out"),
    ("dWh + prev_h.T", "prev_h.T", "Wh is overwritten"),
    ("[di, df, do, dg]", "[di, df, dg, do]", None),
    ("f * (1 - f)", "i * (1 - i)", "sigmoid is evaluated at the value of another activation, .logistic.ai"),
]
