"""One head of self-attention, as a layer."""

import numpy as np

from autograd_mini.testing import check_layer


def softmax(s):
    e = np.exp(s - np.max(s, axis=-1, keepdims=True))
    return e / np.sum(e, axis=-1, keepdims=True)


def forward(x, Wq, Wk, Wv):
    q, k, v = x @ Wq, x @ Wk, x @ Wv
    weights = softmax(q @ k.T / np.sqrt(3))
    return weights @ v, (x, Wq, Wk, Wv, q, k, v, weights)


def backward(dout, cache):
    x, Wq, Wk, Wv, q, k, v, weights = cache
    dv = weights.T @ dout
    dweights = dout @ v.T
    ds = weights * (dweights - np.sum(dweights * weights, axis=-1, keepdims=True))
    ds /= np.sqrt(3)
    dq, dk = ds @ k, ds.T @ q
    return dq @ Wq.T + dk @ Wk.T + dv @ Wv.T, x.T @ dq, x.T @ dk, x.T @ dv


def check(rng):
    check_layer(forward, backward, rng.normal(size=(5, 4)), *rng.normal(size=(3, 4, 3)) / 2)


BUGS = [
    ("weights.T @ dout", "weights @ dout", "a transpose of"),
    ("ds /= np.sqrt(3)", "pass", "factor 0.57735 .* is left out"),
    (" + dk @ Wk.T", "", "path from matmul `x @ Wk` back to x is dropped"),
    ("ds.T @ q", "ds @ q", "transpose"),
    ("ds @ k,", "ds @ q,", "`x @ Wq` .* is used in place of `x @ Wk`"),
    (
        "(dweights - np.sum(dweights * weights, axis=-1, keepdims=True))",
        "dweights",
        "softmax's denominator is dropped",
    ),
]
