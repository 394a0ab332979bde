"""Dropout and random numbers, which are fresh on each call of a compiled step and are saved with a run."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .inputs import Input, Output, Value, float_dtype, floating, whole, working_dtype
from .module import IncompatibleKeys, Module
from .randomness import Sampler, Shape, Stream, new_key
from .state import check_names

Size = int | Sequence[int] | None


def _bernoulli(rng: np.random.Generator, shape: Shape, p: float) -> NDArray[np.bool_]:
    return rng.random(shape, np.float32) < p


def _normal(rng: np.random.Generator, shape: Shape, dtype: np.dtype[Any]) -> NDArray[Any]:
    return rng.standard_normal(shape, dtype)


def _uniform(rng: np.random.Generator, shape: Shape, dtype: np.dtype[Any]) -> NDArray[Any]:
    return rng.random(shape, dtype)


class Dropout(Module):
    """While training, zero each entry with probability `p` and scale the others by 1 / (1 − p)."""

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        if not 0 <= p <= 1:
            raise ValueError(f"Dropout's p must be between 0 and 1, not {p}.")
        self.p = p
        self.stream = Stream(new_key())

    def forward(self, x: Input) -> Output:
        x, kept = floating(x), 1 - float(self.p)
        if not self.training or kept == 1:
            return x
        return np.where(self.stream.draw(_bernoulli, x.shape, kept), x * (1 / kept if kept else 0), 0)


class Generator(Module):
    """Random Tensors, called for as from NumPy's generator. Without a `seed`, `nn.seed` fixes them.

    A draw can be differentiated by the distribution's parameters, as a variational autoencoder needs.

    >>> Generator(0).normal(size=(2, 3)).shape
    (2, 3)
    """

    def __init__(self, seed: int | None = None) -> None:
        key = new_key() if seed is None else np.random.default_rng(whole(seed, "seed", 0)).integers(2**63)
        self.stream = Stream(int(key))

    def normal(
        self, loc: Input = 0.0, scale: Input = 1.0, size: Size = None, *, dtype: DTypeLike | None = None
    ) -> Output:
        """loc + scale · ε, where ε is standard normal."""
        noise, loc, scale, dtype = self._noise(_normal, loc, scale, size, dtype)
        return floating(loc + scale * noise, dtype)

    def uniform(
        self, low: Input = 0.0, high: Input = 1.0, size: Size = None, *, dtype: DTypeLike | None = None
    ) -> Output:
        """low + (high − low) · u, where u is uniform on [0, 1)."""
        noise, low, high, dtype = self._noise(_uniform, low, high, size, dtype)
        return floating(low + (high - low) * noise, dtype)

    def _noise(
        self, sample: Sampler, first: Value, second: Value, size: Size, dtype: DTypeLike | None
    ) -> tuple[Value, Value, Value, np.dtype[Any]]:
        """Standard noise that fits a distribution's two parameters, those parameters, and the result's dtype."""
        first, second = (x if type(x) in (int, float) else floating(x) for x in (first, second))
        dtype = float_dtype(np.result_type(first, second, 0.0) if dtype is None else dtype)
        shape = needed = np.broadcast_shapes(np.shape(first), np.shape(second))
        if size is not None:
            shape = tuple(whole(n, "size", 0) for n in (size if np.iterable(size) else [size]))
            if np.broadcast_shapes(shape, needed) != shape:
                raise ValueError(f"size {shape} is too small for parameters of shape {needed}.")
        return self.stream.draw(sample, shape, working_dtype(dtype)), first, second, dtype

    def load_state_dict(self, state: Mapping[str, Input], strict: bool = True) -> IncompatibleKeys:
        # A model may lack its streams, as PyTorch's files do, but the stream is all that a Generator has.
        if strict and "stream" not in getattr(state, "streams", {}):
            check_names(["stream"], [])
        return super().load_state_dict(state, strict)
