"""A convolution in loops that fill an array of zeros, so that only finite differences can check it."""

import numpy as np

from autograd_mini.testing import check_layer


def forward(x, w, b, pad):
    padded = np.pad(x, ((0, 0), (pad, pad), (pad, pad)))
    out = np.zeros((len(x), len(w), padded.shape[1] - 1, padded.shape[2] - 1))
    for n, f, i, j in np.ndindex(out.shape):
        out[n, f, i, j] = np.sum(padded[n, i : i + 2, j : j + 2] * w[f]) + b[f]
    return out, (padded, w, pad)


def backward(dout, cache):
    padded, w, pad = cache
    dpadded, dw = np.zeros_like(padded), np.zeros_like(w)
    for n, f, i, j in np.ndindex(dout.shape):
        dpadded[n, i : i + 2, j : j + 2] += w[f] * dout[n, f, i, j]
        dw[f] += padded[n, i : i + 2, j : j + 2] * dout[n, f, i, j]
    return dpadded[:, pad:-pad, pad:-pad], dw, dout.sum(axis=(0, 2, 3))


def check(rng):
    check_layer(
        forward, backward, rng.normal(size=(2, 2, 3)), rng.normal(size=(2, 2, 2)), rng.normal(size=2), 1
    )


BUGS = [
    ("j + 2] += w[f]", "j + 2] = w[f]", None),
    ("dw[f] +=", "dw[f] =", None),
    ("pad:-pad, pad:-pad], dw,", "pad:-pad, pad:-pad], dw[:, ::-1, ::-1],", "flipped"),
    (
        "dout.sum(axis=(0, 2, 3))",
        "dout.sum(axis=(2, 3)).mean(0)",
        "too small by a factor of 2, the batch size",
    ),
]
