"""Oracles and meters that know nothing of the engine."""

import gc
import os
import sys
import tracemalloc
from contextlib import contextmanager

import numpy as np
import pytest

import autograd_mini as ag

LONG = os.environ.get("HYPOTHESIS_PROFILE") == "long"


def finite_differences(f, x, step=1e-4):
    """The Jacobian of plain NumPy's `f` at a real `x`, with an error of order step⁴."""
    x = np.asarray(x, float)

    def slope(direction):
        far_left, left, right, far_right = (np.asarray(f(x + k * step * direction)) for k in (-2, -1, 1, 2))
        return (8 * (right - left) - (far_right - far_left)) / (12 * step)

    columns = [slope(direction.reshape(x.shape)) for direction in np.eye(x.size)]
    return np.stack(columns, -1).reshape(columns[0].shape + x.shape)


def by_backward(f):
    def gradient(x):
        x = ag.Tensor(x, requires_grad=True)
        f(x).backward()
        return x.grad

    return gradient


GRADIENTS = {
    "backward": by_backward,
    "grad": ag.grad,
    "jit-numpy": lambda f: ag.jit(ag.grad(f), backend="numpy"),
    "jit-native": lambda f: ag.jit(ag.grad(f), backend="native"),
    "vmap": lambda f: lambda x: ag.vmap(ag.grad(f))(np.stack([x, x]))[1],
}
each_gradient = pytest.mark.parametrize("gradient", GRADIENTS.values(), ids=GRADIENTS)
"""Run a test with each way of getting the gradient of a function of one array."""


class Memory:
    """Bytes allocated inside a `with` block, with the cycle collector off: `now`, and `peak` afterwards."""

    def __enter__(self):
        gc.disable()
        tracemalloc.start()
        return self

    @property
    def now(self):
        return tracemalloc.get_traced_memory()[0]

    @property
    def settled(self):
        """`now`, without Python's free lists, which take thousands of steps to fill."""
        gc.collect()
        return self.now

    def __exit__(self, *error):
        self.peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        gc.enable()


def count_calls(f, *args):
    """How many functions, in Python or C, `f(*args)` calls: a measure of work that load cannot disturb."""
    calls = 0

    def note(frame, event, arg):
        nonlocal calls
        calls += event in ("call", "c_call")

    with profiled(note):
        f(*args)
    return calls


@contextmanager
def profiled(note):
    sys.setprofile(note)
    try:
        yield
    finally:
        sys.setprofile(None)
