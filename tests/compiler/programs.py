"""Getting at a function's program, and measuring a pass without a clock."""

import itertools
import sys
import tracemalloc

import numpy as np

from autograd_mini.compiler.calls import TracedCall
from autograd_mini.transforms.trees import flatten


def recorded(f, *args):
    """The program of `f(*args)`, not yet simplified."""
    leaves, structure = flatten((args, {}))
    return TracedCall(f, structure, leaves, [True] * len(leaves)).program()


def filling(rows):
    """A function that writes the rows of an array one after another."""

    def total(rate):
        y = np.zeros((rows, rate.size), like=rate)
        y[0] = rate
        for i in range(rows - 1):
            y[i + 1] = y[i] * rate
        return y.sum()

    return total


def memory_of(run):
    """The bytes that are still held after `run()`, and the most that were held."""
    tracemalloc.start()
    try:
        run()
        return tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


def python_steps(f, *args):
    """How many lines and calls `f(*args)` runs."""
    counter, before = itertools.count(), sys.gettrace()

    def tracer(*_):
        next(counter)
        return tracer

    sys.settrace(tracer)
    try:
        f(*args)
    finally:
        sys.settrace(before)
    return next(counter)
