"""Hypothesis strategies for inputs on which a gradient can be checked: small, well-conditioned and easy to read."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ..extend import require
from .differences import Array

require("hypothesis", "testing")

from hypothesis import strategies as st  # noqa: E402
from hypothesis.extra import numpy as hnp  # noqa: E402

Shape = tuple[int, ...]
Domain = tuple[float, float]

REAL: Domain = (-3, 3)
POSITIVE: Domain = (0.1, 4)
UNIT: Domain = (-0.95, 0.95)
PROBABILITY: Domain = (0.05, 0.95)
MAX_SIDE = 3


def shapes(min_dims: int = 0, max_dims: int = 3, max_side: int = MAX_SIDE) -> st.SearchStrategy[Shape]:
    """Shapes with no empty axis."""
    return hnp.array_shapes(min_dims=min_dims, max_dims=max_dims, max_side=max_side)


def broadcastable_shapes(count: int = 2) -> st.SearchStrategy[tuple[Shape, ...]]:
    """`count` shapes that broadcast together."""
    found = hnp.mutually_broadcastable_shapes(num_shapes=count, max_dims=3, max_side=MAX_SIDE)
    return found.map(lambda shapes: shapes.input_shapes)


def matmul_shapes() -> st.SearchStrategy[tuple[Shape, ...]]:
    """Two shapes that `@` accepts: vectors, matrices and stacks of them."""
    found = hnp.mutually_broadcastable_shapes(signature=np.matmul.signature, max_dims=1, max_side=MAX_SIDE)
    return found.map(lambda shapes: shapes.input_shapes)


@functools.cache
def _grid(low: float, high: float) -> list[float]:
    """Hundreds of short decimals inside the domain. The roundest come first, and failures shrink towards them."""
    if not -math.inf < low < high < math.inf:
        raise ValueError(f"A domain is a finite (low, high) with low < high, not {(low, high)}.")
    digits = -math.floor(math.log10((high - low) / 200))
    ticks = range(math.floor(low * 10**digits), math.ceil(high * 10**digits))
    ordered = sorted(filter(None, ticks), key=lambda n: (n % 100 > 0, n % 10 > 0, abs(n), n < 0))
    return [value for n in ordered if low < (value := round(n / 10**digits, digits)) < high]


@st.composite
def arrays(
    draw: st.DrawFn,
    shape: int | Shape | st.SearchStrategy[Shape] | None = None,
    domain: Domain = REAL,
    dtype: DTypeLike = float,
) -> Array:
    """Arrays inside `domain`. No entry is zero and, in up to 100 entries, none repeats: kinks tend to lie there."""
    shape = shapes() if shape is None else shape
    array = np.empty(draw(shape) if isinstance(shape, st.SearchStrategy) else shape, dtype)
    if array.dtype.kind not in "fc":
        raise TypeError(f"arrays makes floating-point or complex arrays, not {array.dtype}. See indices.")
    entries = st.lists(
        st.sampled_from(_grid(*domain)), min_size=array.size, max_size=array.size, unique=array.size <= 100
    )
    array.flat[:] = np.array(draw(entries)) + (1j * np.array(draw(entries)) if array.dtype.kind == "c" else 0)
    return array


def _arrays_of(
    found: st.SearchStrategy[tuple[Shape, ...]], domain: Domain, dtype: DTypeLike
) -> st.SearchStrategy[tuple[Array, ...]]:
    return found.flatmap(lambda shapes: st.tuples(*(arrays(shape, domain, dtype) for shape in shapes)))


def broadcastable_arrays(
    count: int = 2, domain: Domain = REAL, dtype: DTypeLike = float
) -> st.SearchStrategy[tuple[Array, ...]]:
    """`count` arrays that broadcast together."""
    return _arrays_of(broadcastable_shapes(count), domain, dtype)


def matmul_arrays(domain: Domain = REAL, dtype: DTypeLike = float) -> st.SearchStrategy[tuple[Array, ...]]:
    """Two arrays that `@` accepts."""
    return _arrays_of(matmul_shapes(), domain, dtype)


def axes(ndim: int) -> st.SearchStrategy[int | Shape | None]:
    """Any `axis` of a reduction: None, an integer or a tuple, negative ones included."""
    return st.none() | (st.integers(-ndim, ndim - 1) if ndim else st.nothing()) | hnp.valid_tuple_axes(ndim)


def indices(shape: Shape) -> st.SearchStrategy[Any]:
    """Any index into `shape`: basic, a boolean mask, or integer arrays, which may repeat an entry."""
    basic = hnp.basic_indices(shape, allow_newaxis=True)
    if not shape or 0 in shape:
        return basic
    return basic | hnp.arrays(bool, shape) | hnp.integer_array_indices(shape, result_shape=shapes(1, 2))


@st.composite
def positive_definite(draw: st.DrawFn, size: int | None = None) -> Array:
    """Symmetric matrices whose eigenvalues lie between 1 and size + 1."""
    size = draw(st.integers(1, 4)) if size is None else size
    root = draw(arrays((size, size), UNIT))
    matrix: Array = root @ root.T / size + np.eye(size)
    return matrix


class Network(NamedTuple):
    """The arguments of `manual.backprop`."""

    weights: list[Array]  # out×in, from the first layer to the last
    X: Array  # one example in each row
    d: Array  # one-hot targets


@st.composite
def networks(draw: st.DrawFn, max_layers: int = 3) -> Network:
    """Small classifiers with a batch of data, whose weights are too small to saturate them."""
    sizes = draw(st.lists(st.integers(1, MAX_SIDE), min_size=1, max_size=max_layers))
    sizes.append(draw(st.integers(2, MAX_SIDE)))
    labels = draw(st.lists(st.integers(0, sizes[-1] - 1), min_size=1, max_size=4))
    weights = [draw(arrays((rows, columns), UNIT)) for columns, rows in zip(sizes, sizes[1:])]
    return Network(weights, draw(arrays((len(labels), sizes[0]))), np.eye(sizes[-1])[labels])
