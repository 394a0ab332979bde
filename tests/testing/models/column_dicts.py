"""Functions over a dict of parameters, with examples in columns and gradients under dW1, db1 and so on."""

import numpy as np

from autograd_mini.testing import check_backprop

LAMBDA = 0.3


def forward(parameters, X):
    Z1 = np.dot(parameters["W1"], X) + parameters["b1"]
    A1 = np.maximum(0, Z1)
    Z2 = np.dot(parameters["W2"], A1) + parameters["b2"]
    A2 = np.tanh(Z2)
    Z3 = np.dot(parameters["W3"], A2) + parameters["b3"]
    A3 = 1 / (1 + np.exp(-Z3))
    return Z1, A1, Z2, A2, A3


def cost(parameters, X, Y):
    m = X.shape[1]
    A3 = forward(parameters, X)[-1]
    entropy = -np.sum(Y * np.log(A3 + 1e-8) + (1 - Y) * np.log(1 - A3 + 1e-8)) / m
    penalty = sum(np.sum(np.square(parameters[name])) for name in ("W1", "W2", "W3"))
    return np.squeeze(entropy + LAMBDA / (2 * m) * penalty)


def backward(parameters, X, Y):
    m = X.shape[1]
    W1, W2, W3 = parameters["W1"], parameters["W2"], parameters["W3"]
    Z1, A1, Z2, A2, A3 = forward(parameters, X)
    dZ3 = A3 - Y
    dW3 = np.dot(dZ3, A2.T) / m + LAMBDA / m * W3
    dA2 = np.dot(W3.T, dZ3)
    dZ2 = dA2 * (1 - A2**2)
    dW2 = np.dot(dZ2, A1.T) / m + LAMBDA / m * W2
    dZ1 = np.dot(W2.T, dZ2) * (Z1 > 0)
    dW1 = np.dot(dZ1, X.T) / m + LAMBDA / m * W1
    db1, db2, db3 = (np.sum(dZ, axis=1, keepdims=True) / m for dZ in (dZ1, dZ2, dZ3))
    return {"dZ3": dZ3, "dW3": dW3, "db3": db3, "dW2": dW2, "db2": db2, "dW1": dW1, "db1": db1}


def check(rng):
    parameters, sizes = {}, [3, 4, 5, 1]
    for k in 1, 2, 3:
        parameters[f"W{k}"] = rng.normal(size=(sizes[k], sizes[k - 1])) * 0.01
        parameters[f"b{k}"] = np.zeros((sizes[k], 1))
    check_backprop(backward, cost, parameters, rng.normal(size=(3, 7)), rng.integers(2, size=(1, 7)))


BUGS = [
    ("1 - A2**2", "1 - Z2**2", r"tanh is evaluated at its input.*A2 = np.tanh\(Z2\)"),
    ("1 - A2**2", "A2 * (1 - A2)", "tanh is replaced by the slope of sigmoid"),
    ("dZ3 = A3 - Y", "dZ3 = (A3 - Y) * A3 * (1 - A3)", "sigmoid is applied twice"),
    (" * (Z1 > 0)", "", "relu is left out"),
    ("(Z1 > 0)", "A1", "relu is replaced by the activation's own value"),
    (" + LAMBDA / m * W2", "", "penalty on parameters..W2.. is left out"),
    ("np.dot(dZ2, A1.T) / m", "np.dot(dZ2, A1.T)", "lacks the factor 1/7"),
    ("np.dot(dZ2, A1.T)", "np.dot(dA2, A1.T)", "slope of tanh is left out of the gradient of parameters..W2"),
    ("np.dot(dZ2, A1.T)", "np.dot(dZ2, Z1.T)", "`Z1` .* is used in place of `A1`"),
    ("keepdims=True) / m", "keepdims=True)", "too large by a factor of 7, the batch size"),
]
