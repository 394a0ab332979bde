"""Linear maps, look-ups and reshaping. A layer with a dtype converts its input to it."""

import math

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from ..extend import array, network_ops
from .inputs import Input, Output, float_dtype, floating, whole
from .module import Module, Parameter
from .randomness import generator


def weight_and_bias(
    shape: tuple[int, ...], bias: bool, dtype: DTypeLike
) -> tuple[Parameter, Parameter | None]:
    """PyTorch's initialisation of a weight (out, in, ...): uniform within ±1/√(fan in)."""
    bound, dtype = 1 / math.sqrt(math.prod(shape[1:])), float_dtype(dtype)
    weight = Parameter(generator.uniform(-bound, bound, shape), dtype=dtype)
    return weight, Parameter(generator.uniform(-bound, bound, shape[0]), dtype=dtype) if bias else None


def linear(x: Input, weight: Input, bias: Input | None = None) -> Output:
    """x Wᵀ + b, over the last axis of `x`."""
    x, weight = array(x), array(weight)
    if weight.ndim != 2 or x.shape[-1:] != weight.shape[1:]:
        raise ValueError(
            f"An input of shape {x.shape} does not fit a weight (out_features, in_features) of {weight.shape}."
        )
    y = x @ weight.T
    return y if bias is None else y + bias


class Linear(Module):
    """y = x Wᵀ + b, with W of shape (out_features, in_features)."""

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, *, dtype: DTypeLike = float
    ) -> None:
        self.in_features = whole(in_features, "in_features")
        self.out_features = whole(out_features, "out_features")
        self.weight, self.bias = weight_and_bias((self.out_features, self.in_features), bias, dtype)

    def forward(self, x: Input) -> Output:
        return linear(floating(x, self.weight.dtype), self.weight, self.bias)


class Embedding(Module):
    """The rows of W that the indices name. The row at `padding_idx` starts at zero and is not trained."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        dtype: DTypeLike = float,
    ) -> None:
        self.num_embeddings = whole(num_embeddings, "num_embeddings")
        self.embedding_dim = whole(embedding_dim, "embedding_dim")
        rows = generator.normal(size=(num_embeddings, embedding_dim))
        if padding_idx is not None:
            rows[padding_idx] = 0
            padding_idx %= num_embeddings
        self.padding_idx = padding_idx
        self.weight = Parameter(rows, dtype=float_dtype(dtype))

    def forward(self, indices: Input) -> Output:
        indices = array(indices)
        if indices.dtype.kind not in "iu":
            raise TypeError(f"Embedding takes integer indices, not {indices.dtype}.")
        rows = self.weight[network_ops.in_range(indices, len(self.weight))]
        if self.padding_idx is None:
            return rows
        return np.where(indices[..., None] == self.padding_idx, rows.detach(), rows)


class Flatten(Module):
    """Merge the axes from `start_dim` to `end_dim`: by default, all but the batch."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, x: Input) -> Output:
        x = array(x)
        start, end = (
            normalize_axis_index(self.start_dim, x.ndim),
            normalize_axis_index(self.end_dim, x.ndim) + 1,
        )
        if start >= end:
            raise ValueError(f"Flatten's start_dim comes after its end_dim for shape {x.shape}.")
        return x.reshape(*x.shape[:start], math.prod(x.shape[start:end]), *x.shape[end:])
