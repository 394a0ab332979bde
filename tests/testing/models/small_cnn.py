"""A convolution by shifted slices, max pooling by reshaping, and a softmax, for one image at a time."""

import numpy as np

from autograd_mini.testing import check_backprop


def predict(params, image):
    kernel, dense = params
    conv = sum(kernel[i, j] * image[i : i + 6, j : j + 6] for i in range(2) for j in range(2))
    first = np.tanh(conv)
    second = np.zeros((4, 4), like=first)
    for i in range(4):
        for j in range(4):
            second[i, j] = np.sum(first[i : i + 2, j : j + 2] * kernel)
    pooled = second.reshape(2, 2, 2, 2).max(axis=(1, 3))
    totals = np.exp(pooled.flatten() @ dense)
    return first, second, pooled, totals / totals.sum()


def loss(params, image, label):
    return -np.log(predict(params, image)[-1][label])


def backprop(params, image, label):
    kernel, dense = params
    first, second, pooled, p = predict(params, image)
    dlogits = p - np.eye(3)[label]
    dpooled = (dense @ dlogits).reshape(2, 2)
    dsecond = np.kron(dpooled, np.ones((2, 2))) * (second == np.kron(pooled, np.ones((2, 2))))
    dfirst, dkernel = np.zeros((6, 6)), np.zeros((2, 2))
    for i, j in np.ndindex(4, 4):
        dfirst[i : i + 2, j : j + 2] += dsecond[i, j] * kernel
        dkernel += dsecond[i, j] * first[i : i + 2, j : j + 2]
    dconv = dfirst * (1 - first**2)
    for i, j in np.ndindex(2, 2):
        dkernel[i, j] += np.sum(dconv * image[i : i + 6, j : j + 6])
    return dkernel, np.outer(pooled.flatten(), dlogits)


def check(rng):
    params = rng.normal(size=(2, 2)) / 2, rng.normal(size=(4, 3)) / 2
    check_backprop(backprop, loss, params, rng.normal(size=(7, 7)), rng.integers(3))


BUGS = [
    (" * (second == np.kron(pooled, np.ones((2, 2))))", "", "goes to every entry"),
    (" * (second == np.kron(pooled, np.ones((2, 2))))", " / 4", "shared among all"),
    ("+= dsecond[i, j] * kernel", "= dsecond[i, j] * kernel", "`first` .* is overwritten"),
    ("dsecond[i, j] * kernel", "dsecond[i, j] * kernel[::-1, ::-1]", "flipped"),
    ("dkernel[i, j] +=", "dkernel[i, j] =", "overwritten"),
    ("dfirst * (1 - first**2)", "dfirst", "tanh is left out"),
    ("p - np.eye(3)[label]", "np.eye(3)[label] - p", "sign flipped"),
    ("p - np.eye(3)[label]", "(p - 1) * np.eye(3)[label]", "diagonal of softmax"),
    ("p - np.eye(3)[label]", "-np.eye(3)[label] / p", "Jacobian is left out"),
]
