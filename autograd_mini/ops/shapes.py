"""Ops that only rearrange entries. A batch rule gets each batched argument with the batch axis first."""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..array.functions import implements
from ..array.layers import constant
from ..array.shortcuts import dispatch_one
from ..array.views import link
from ..core.op import Kind, Op, Shape, Value
from ..core.tensor import apply
from .axes import unshared
from .basic import BROADCAST_TO, TRANSPOSE, broadcast_to
from .declare import array, batched_by
from .elementwise import cast

_NOTHING = np.dtype([])


def as_shape(shape: Any) -> Shape:
    is_sequence = type(shape) in (tuple, list) or np.iterable(shape)
    return tuple(map(operator.index, shape)) if is_sequence else (operator.index(shape),)


def shape_only(shape: Shape) -> Any:
    """An array with no data, on which NumPy can work out a shape."""
    return np.empty(shape, _NOTHING)


def with_batch(x: Value, batched: bool, size: int) -> Value:
    return x if batched else broadcast_to(x, (size, *np.shape(x)))


def aligned(x: Value, ndim: int) -> Value:
    """A batch whose examples have `ndim` axes, by the rule of broadcasting."""
    missing = ndim + 1 - x.ndim
    return x.reshape(x.shape[:1] + (1,) * missing + x.shape[1:]) if missing else x


RESHAPE = batched_by(
    Op(
        "reshape",
        Kind.REARRANGEMENT,
        lambda x, shape: np.asarray(x).reshape(shape),
        (lambda g, _y, _x, shape: g.reshape(_x.shape),),
    ),
    lambda size, _batched, x, shape: x.reshape((size, *shape)),
)


@implements(np.reshape, view=True)
def reshape(a: Value, shape: Any, order: str = "C", *, copy: bool | None = None) -> Value:
    shape, before = as_shape(shape), a.shape
    if order != "C":
        if order != "F":
            raise ValueError(
                f"order={order!r} depends on memory layout, which a Tensor hides. Use 'C' or 'F'."
            )
        return reshape(a.T, shape[::-1], copy=copy).T
    if -1 in shape:
        known = -math.prod(shape)
        if known <= 0 or a.size % known:
            raise ValueError(f"cannot reshape shape {before} into {shape}")
        shape = tuple(a.size // known if n == -1 else n for n in shape)
    out = dispatch_one(RESHAPE, a, {"shape": shape})
    if copy:
        return unshared(out)
    long_axes = [n for n in before if n != 1]
    surely_a_view = len(long_axes) <= 1 or long_axes == [n for n in shape if n != 1]
    return link(out, a, operator.methodcaller("reshape", shape) if surely_a_view else None)


@implements(np.ravel, view=True)
def ravel(a: Value, order: str = "C") -> Value:
    # Unlike reshape, ravel copies a strided vector, so it is never sure to be a view.
    return link(reshape(a, (a.size,), order, copy=True).copy(), a)


batched_by(TRANSPOSE, lambda _size, _batched, x, axes: x.transpose(0, *(i + 1 for i in axes)))


@implements(np.transpose, view=True)
def transpose(a: Value, axes: Any = None) -> Value:
    ndim = len(a.shape)
    if axes is None and ndim < 2:
        return a
    axes = tuple(range(ndim - 1, -1, -1)) if axes is None else normalize_axis_tuple(axes, ndim)
    return link(dispatch_one(TRANSPOSE, a, {"axes": axes}), a, operator.methodcaller("transpose", axes))


@implements(np.swapaxes, view=True)
def swapaxes(a: Value, axis1: int, axis2: int) -> Value:
    axes = list(range(a.ndim))
    first, second = normalize_axis_index(axis1, a.ndim), normalize_axis_index(axis2, a.ndim)
    axes[first], axes[second] = second, first
    return transpose(a, axes)


@implements(np.moveaxis, view=True)
def moveaxis(a: Value, source: Any, destination: Any) -> Value:
    # An empty array with a different length on each axis lets NumPy work out the permutation.
    return transpose(a, np.moveaxis(np.empty(range(a.ndim), bool), source, destination).shape)


@implements(np.expand_dims, view=True)
def expand_dims(a: Value, axis: Any) -> Value:
    return reshape(a, np.expand_dims(shape_only(a.shape), axis).shape)


@implements(np.squeeze, view=True)
def squeeze(a: Value, axis: Any = None) -> Value:
    return reshape(a, shape_only(a.shape).squeeze(axis).shape)


batched_by(
    BROADCAST_TO, lambda size, _batched, x, shape: broadcast_to(aligned(x, len(shape)), (size, *shape))
)


@implements(np.broadcast_to, view=True)
def _broadcast_view(array: Value, shape: Any, subok: bool = False) -> Value:
    return broadcast_to(array, as_shape(shape))


def _split_cotangent(g: Value, _y: Value, *_parts: Value, axis: int, ends: Shape) -> list[Value]:
    before = (slice(None),) * axis
    return [g[(*before, slice(start, end))] for start, end in zip((0, *ends), ends)]


def _concatenate_batch(size: int, batched: list[bool], *parts: Value, axis: int, ends: Shape) -> Value:
    return concatenate([with_batch(part, flag, size) for part, flag in zip(parts, batched)], axis + 1)


CONCATENATE = batched_by(
    Op(
        "concatenate",
        Kind.REARRANGEMENT,
        lambda *parts, axis, ends: np.concatenate(parts, axis),
        (_split_cotangent,),
        joint=True,
    ),
    _concatenate_batch,
)


@implements(np.concatenate)
def concatenate(
    arrays: Sequence[Any], axis: int | None = 0, *, dtype: Any = None, casting: Any = "same_kind"
) -> Value:
    parts = [array(part) for part in arrays]
    if axis is None:
        parts, axis = [part.reshape(part.size) for part in parts], 0
    if len({part.ndim for part in parts}) != 1 or not parts[0].ndim:
        raise ValueError(
            f"concatenate needs arrays of one rank, at least 1, not {[part.shape for part in parts]}"
        )
    if dtype is not None or casting != "same_kind":
        dtype = np.concatenate(
            [np.empty(0, part.dtype) for part in parts], dtype=dtype, casting=casting
        ).dtype
        parts = [cast(part, dtype) for part in parts]
    axis = normalize_axis_index(axis, parts[0].ndim)
    ends = tuple(itertools.accumulate(part.shape[axis] for part in parts))
    return apply(CONCATENATE, *parts, axis=axis, ends=ends)


@implements(np.stack)
def stack(arrays: Sequence[Any], axis: int = 0, **kwargs: Any) -> Value:
    parts = [array(part) for part in arrays]
    shape = parts[0].shape
    if any(part.shape != shape for part in parts):
        raise ValueError(f"stack needs arrays of one shape, not {sorted({part.shape for part in parts})}")
    axis = normalize_axis_index(axis, len(shape) + 1)
    shape = (*shape[:axis], 1, *shape[axis:])
    return concatenate([dispatch_one(RESHAPE, part, {"shape": shape}) for part in parts], axis, **kwargs)


@implements(np.shape)
def _shape(a: Value) -> Any:
    return a.shape


@implements(np.ndim)
def _ndim(a: Value) -> Any:
    return a.ndim


@implements(np.size)
def _size(a: Value, axis: Any = None) -> Any:
    return np.size(shape_only(a.shape), axis)


@implements(np.zeros_like, np.empty_like)
def zeros_like(a: Value, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None) -> Value:
    return constant(np.zeros(a.shape if shape is None else shape, a.dtype if dtype is None else dtype))
