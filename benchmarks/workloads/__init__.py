"""One module for each suite. Its WORKLOADS maps names to functions from a scale to a Workload."""

import importlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Workload(NamedTuple):
    f: Callable  # f(xp, *params, *data), where xp is an engine's namespace
    params: list
    data: list
    task: str = "value_and_grad"  # or "train", "vjp", or another key of engines.common.transformed
    vector: np.ndarray | None = None  # for "vjp" and "hvp"
    by_hand: Callable | None = None  # (*params, *data) -> (loss, gradients), in plain NumPy
    layers: Callable | None = None  # nn -> the model within f, built from our layers


class Draw:
    """Seeded random arrays of one dtype, the same in every process."""

    def __init__(self, dtype=np.float64):
        self.rng, self.dtype = np.random.default_rng(0), dtype

    def __call__(self, *shape, std=1.0, mean=0.0):
        return np.asarray(mean + std * self.rng.standard_normal(shape), self.dtype)

    def weights(self, inputs, outputs):
        return self(inputs, outputs, std=inputs**-0.5)

    def layer(self, inputs, outputs):
        return [self.weights(inputs, outputs), self(outputs, std=0.1)]

    def indices(self, limit, *shape):
        return self.rng.integers(limit, size=shape)

    def flags(self, *shape):
        return self.indices(2, *shape).astype(self.dtype)


def named(*builders):
    return {builder.__name__.replace("_", "-"): builder for builder in builders}


def builders(suite):
    return importlib.import_module(f".{suite}", __name__).WORKLOADS


def load(name, scale=1):
    """The workload "suite/name", with about `scale` times the work."""
    suite, name = name.split("/")
    return builders(suite)[name](scale)
