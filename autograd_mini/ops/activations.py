"""Elementwise functions for networks. Each forward is in NumPy spelling too, so the compiler can fuse it."""

from typing import Any

import numpy as np

from ..array.shortcuts import dispatch_one
from ..core.op import Function, Kind, Op, Value
from .declare import Composite
from .elementwise import floating, keep
from .kernels import bounded


def _activation(name: str, forward: Function, *rules: Function) -> Op:
    return Composite(name, Kind.ELEMENTWISE, forward, rules)


@np.errstate(over="ignore")  # 1 / inf is the right limit
def _sigmoid_forward(x: Value) -> Value:
    return 1.0 / (np.exp(-x) + 1.0)


SIGMOID = _activation("sigmoid", _sigmoid_forward, lambda g, y, _x: (1.0 - y) * y * g)
RELU = _activation("relu", lambda x: bounded(x, 0), lambda g, y, _x: keep(g, y != 0))
SOFTPLUS = _activation(
    "softplus",
    lambda x: bounded(x, 0.0) + np.log1p(np.exp(-np.abs(x))),
    lambda g, _y, x: g * dispatch_one(SIGMOID, x),
)


def sigmoid(x: Any) -> Any:
    """1 / (1 + exp(−x))."""
    return dispatch_one(SIGMOID, floating(x))


def relu(x: Any) -> Any:
    """max(x, 0), with slope 0 at 0."""
    return dispatch_one(RELU, x)


def softplus(x: Any) -> Any:
    """log(1 + exp(x)), without overflow."""
    return dispatch_one(SOFTPLUS, floating(x))
