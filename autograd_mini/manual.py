"""Backprop by hand, in plain NumPy: the δ rules that the engine generalises.

Examples are rows and weights are out×in, so layer k computes xᵏ = hᵏ⁻¹(Wᵏ)ᵀ + bᵏ and hᵏ = f(xᵏ).
Nothing here uses the engine, which is what makes it a fair check on it.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]

# Each activation f, and its slope f′(x) written in terms of h = f(x).
ACTIVATIONS: dict[str, tuple[Callable[[Array], Array], Callable[[Array], Array]]] = {
    "tanh": (np.tanh, lambda h: 1 - h * h),
    "sigmoid": (lambda x: np.exp(-np.logaddexp(0, -x)), lambda h: h * (1 - h)),
    "relu": (lambda x: np.maximum(x, 0), lambda h: h > 0),
}


class Backprop(NamedTuple):
    cost: float  # C = −Σ d log p, summed over the examples
    outputs: Array  # p, one row for each example
    deltas: list[Array]  # δᵏ = ∂C/∂xᵏ, from the first layer to the last
    grads: list[Array]  # ∂C/∂Wᵏ
    bias_grads: list[Array] | None  # ∂C/∂bᵏ, if there are biases


def _forward(
    weights: list[Array], X: Array, activation: str, biases: Sequence[ArrayLike] | None
) -> tuple[list[Array], Array]:
    """Each layer's input h, and log p."""
    if activation not in ACTIVATIONS:
        raise ValueError(f"activation must be one of {list(ACTIVATIONS)}, not {activation!r}.")
    if not weights or (biases is not None and len(biases) != len(weights)):
        raise ValueError("There must be at least one weight matrix, and one bias for each if there are any.")
    if X.ndim > 2:
        raise ValueError(f"X must have one row for each example, not shape {X.shape}.")
    inputs = [X]
    for k, W in enumerate(weights):
        x = inputs[-1] @ W.T
        if biases is not None:
            x = x + np.reshape(biases[k], len(W))  # a column would broadcast over the examples
        if k < len(weights) - 1:
            inputs.append(ACTIVATIONS[activation][0](x))
    x = x - x.max(axis=-1, keepdims=True)
    return inputs, x - np.log(np.exp(x).sum(axis=-1, keepdims=True))


def backprop(
    weights: Sequence[ArrayLike],
    X: ArrayLike,
    d: ArrayLike,
    activation: str = "tanh",
    biases: Sequence[ArrayLike] | None = None,
) -> Backprop:
    """The cost and gradients of a softmax network with targets `d`, one row for each example."""
    W, d = [np.asarray(matrix) for matrix in weights], np.atleast_2d(d)
    h, log_p = _forward(W, np.atleast_2d(X), activation, biases)
    if d.shape != log_p.shape:
        raise ValueError(
            f"d must have the outputs' shape {log_p.shape}, not {d.shape}. One-hot encode labels."
        )
    slope = ACTIVATIONS[activation][1]
    p = np.exp(log_p)
    deltas = [p * d.sum(axis=1, keepdims=True) - d]  # δᵃ = p − d when Σd = 1
    for k in range(len(W) - 1, 0, -1):
        deltas.insert(0, slope(h[k]) * (deltas[0] @ W[k]))  # δᵏ = f′(xᵏ) ⊙ (Wᵏ⁺¹)ᵀδᵏ⁺¹
    grads = [delta.T @ inputs for delta, inputs in zip(deltas, h)]  # ∂C/∂Wᵏ = δᵏ(hᵏ⁻¹)ᵀ
    bias_grads = None if biases is None else [delta.sum(axis=0) for delta in deltas]
    return Backprop(float(-np.sum(d * log_p)), p, deltas, grads, bias_grads)


def input_jacobian(weights: Sequence[ArrayLike], x: ArrayLike) -> Array:
    """∂p/∂h⁰ = (diag p − ppᵀ) W² diag(f′(x¹)) W¹ of a tanh network at one input, and likewise for more layers."""
    W, x = [np.asarray(matrix) for matrix in weights], np.asarray(x)
    if x.ndim != 1:
        raise ValueError(f"x must be one example, a vector, not shape {x.shape}.")
    h, log_p = _forward(W, x, "tanh", None)
    p = np.exp(log_p)
    jacobian: Array = (np.diag(p) - np.outer(p, p)) @ W[-1]
    for k in range(len(W) - 1, 0, -1):
        jacobian = jacobian @ np.diag(1 - h[k] ** 2) @ W[k - 1]
    return jacobian


def _adaline_error(w: ArrayLike, X: ArrayLike, y: ArrayLike, alpha: float) -> Array:
    prediction, y = alpha * (np.asarray(X) @ np.asarray(w)), np.asarray(y)
    if y.size != prediction.size:
        raise ValueError(f"y must have one entry for each row of X, not shape {y.shape}.")
    error: Array = y.reshape(prediction.shape) - prediction
    return error


def adaline_cost(w: ArrayLike, X: ArrayLike, y: ArrayLike, alpha: float) -> float:
    """J = ½eᵀe with e = y − αXw. `w` is a vector or a column."""
    return float(np.sum(_adaline_error(w, X, y, alpha) ** 2) / 2)


def adaline_gradient(w: ArrayLike, X: ArrayLike, y: ArrayLike, alpha: float) -> Array:
    """∂J/∂w = −αXᵀy + α²XᵀXw = −αXᵀe, shaped like `w`."""
    gradient: Array = -alpha * (np.asarray(X).T @ _adaline_error(w, X, y, alpha))
    return gradient
