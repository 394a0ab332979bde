"""Joining, splitting, repeating and reordering, all by slices, reshapes and `concatenate`."""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from ..array.functions import implements
from ..array.layers import alias
from ..array.shortcuts import dispatch_one
from ..array.tensor import Tensor
from ..array.views import link
from ..core.op import Function, Kind, Op, Shape, Value
from ..core.tensor import apply
from .axes import along, laid_along, plain, resized
from .declare import Composite, array, batched_by
from .elementwise import cast
from .selecting import take
from .shapes import as_shape, shape_only


def _at_least(function: Function) -> None:
    def padded(x: Any) -> Value:
        x = array(x)
        shape = function(shape_only(x.shape)).shape
        return x if shape == x.shape else x.reshape(shape)

    def each(*arys: Any) -> Any:
        return padded(arys[0]) if len(arys) == 1 else tuple(map(padded, arys))

    implements(function, view=True)(each)


for _function in (np.atleast_1d, np.atleast_2d, np.atleast_3d):
    _at_least(_function)


@implements(np.hstack)
def hstack(tup: Sequence[Any], **kwargs: Any) -> Value:
    parts = [np.atleast_1d(array(part)) for part in tup]
    return np.concatenate(parts, int(parts[0].ndim > 1), **kwargs)


@implements(np.vstack)
def vstack(tup: Sequence[Any], **kwargs: Any) -> Value:
    return np.concatenate([np.atleast_2d(array(part)) for part in tup], 0, **kwargs)


@implements(np.dstack)
def dstack(tup: Sequence[Any]) -> Value:
    return np.concatenate([np.atleast_3d(array(part)) for part in tup], 2)


@implements(np.column_stack)
def column_stack(tup: Sequence[Any]) -> Value:
    return np.concatenate([x if x.ndim > 1 else x.reshape(x.size, 1) for x in map(array, tup)], 1)


@implements(np.append)
def append(arr: Any, values: Any, axis: int | None = None) -> Value:
    return np.concatenate([array(arr), array(values)], axis)


def with_ndim(x: Value, ndim: int) -> Value:
    return x if x.ndim >= ndim else x.reshape((1,) * (ndim - x.ndim) + x.shape)


@implements(np.block)
def block(arrays: Any) -> Value:
    def leaves(part: Any, depth: int) -> list[tuple[int, int]]:
        if isinstance(part, tuple):
            raise TypeError("block arranges its arrays by lists, not by tuples.")
        if not isinstance(part, list):
            return [(depth, np.ndim(part))]
        if not part:
            raise ValueError("block cannot have an empty list.")
        return [leaf for item in part for leaf in leaves(item, depth + 1)]

    def joined(part: Any, axis: int) -> Value:
        if not axis:
            return with_ndim(array(part), max(*depths, *ndims))
        return np.concatenate([joined(item, axis + 1) for item in part], axis)

    depths, ndims = zip(*leaves(arrays, 0))
    if len(set(depths)) > 1:
        raise ValueError("block needs all its arrays at the same depth of lists.")
    return joined(arrays, -depths[0])


def _split(function: Function, default_axis: Function) -> None:
    @implements(function, view=True)
    def _(ary: Any, indices_or_sections: Any, *args: Any, **kwargs: Any) -> list[Value]:
        ary, cuts = array(ary), plain(indices_or_sections, f"np.{function.__name__}")
        pieces = function(shape_only(ary.shape), cuts, *args, **kwargs)
        axis = default_axis(ary, *args, **kwargs)
        if not np.ndim(cuts):
            cuts = list(itertools.accumulate(piece.shape[axis] for piece in pieces[:-1]))
        return [along(ary, axis, start, stop) for start, stop in itertools.pairwise([0, *cuts, None])]


_split(np.split, lambda _x, axis=0: axis)
_split(np.array_split, lambda _x, axis=0: axis)
_split(np.vsplit, lambda _x: 0)
_split(np.hsplit, lambda x: int(x.ndim > 1))
_split(np.dsplit, lambda _x: 2)


@implements(np.unstack, view=True)
def unstack(x: Value, *, axis: int = 0) -> tuple[Value, ...]:
    return tuple(np.moveaxis(x, axis, 0))


@implements(np.flip, view=True)
def flip(m: Value, axis: Any = None) -> Value:
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if i in axes else 1) for i in range(m.ndim))]


implements(np.flipud, view=True)(lambda m: flip(m, 0))
implements(np.fliplr, view=True)(lambda m: flip(m, 1))
implements(np.matrix_transpose, view=True)(lambda x: x.swapaxes(-1, -2))


@implements(np.rot90, view=True)
def rot90(m: Value, k: int = 1, axes: Any = (0, 1)) -> Value:
    first, second = normalize_axis_tuple(axes, m.ndim)
    turned = flip(m, ((), second, (first, second), first)[k % 4])
    return turned.swapaxes(first, second) if k % 2 else turned


@implements(np.rollaxis, view=True)
def rollaxis(a: Value, axis: int, start: int = 0) -> Value:
    return a.transpose(np.rollaxis(np.empty(range(a.ndim), bool), axis, start).shape)


def _rolled(x: Value, cut: int, axis: int) -> Value:
    before = (slice(None),) * axis
    return np.concatenate([x[(*before, slice(cut, None))], x[(*before, slice(cut))]], axis)


# Rolling back costs less than scattering two slices.
_roll: Op = batched_by(
    Composite(
        "roll",
        Kind.REARRANGEMENT,
        _rolled,
        (lambda g, _y, _x, cut, axis: dispatch_one(_roll, g, {"cut": g.shape[axis] - cut, "axis": axis}),),
    ),
    lambda _size, _batched, x, cut, axis: apply(_roll, x, cut=cut, axis=axis + 1),
)


@implements(np.roll)
def roll(a: Value, shift: Any, axis: Any = None) -> Value:
    if axis is None:
        return roll(a.reshape(a.size), shift, 0).reshape(a.shape)
    if type(shift) is int and type(axis) is int:
        return _rolled_by(a, shift, normalize_axis_index(axis, a.ndim))
    axes = normalize_axis_tuple(axis, a.ndim, allow_duplicate=True)
    if type(shift) is not int and np.ndim(shift) > 1:
        raise ValueError("roll needs a number or a sequence for shift.")
    shifts = [shift] if type(shift) is int else list(np.atleast_1d(shift))
    count = len(axes) if len(shifts) == 1 else len(shifts)
    if len(axes) not in (1, count):
        raise ValueError(f"roll got {len(shifts)} shifts for {len(axes)} axes.")
    for steps, i in itertools.islice(zip(itertools.cycle(shifts), itertools.cycle(axes)), count):
        a = _rolled_by(a, steps, i)
    return a


def _rolled_by(a: Value, steps: Value, axis: int) -> Value:
    n = a.shape[axis]
    if isinstance(steps, Tensor):
        return take(a, np.arange(n) - steps, axis, mode="wrap")
    cut = n and -int(steps) % n
    return dispatch_one(_roll, a, {"cut": cut, "axis": axis}) if cut else a


def _stretched(x: Value, narrow: Shape, wide: Shape, shape: Shape) -> Value:
    return np.broadcast_to(x.reshape(narrow), wide).reshape(shape)


@implements(np.tile)
def tile(A: Any, reps: Any) -> Value:
    reps = as_shape(reps)
    x = with_ndim(array(A), len(reps))
    pairs = list(zip((1,) * (x.ndim - len(reps)) + reps, x.shape))
    narrow = tuple(side for _, n in pairs for side in (1, n))
    return _stretched(x, narrow, tuple(itertools.chain(*pairs)), tuple(map(math.prod, pairs)))


@implements(np.repeat)
def repeat(a: Value, repeats: Any, axis: int | None = None) -> Value:
    a = a.reshape(a.size) if axis is None or not a.ndim else a
    axis, repeats = normalize_axis_index(axis or 0, a.ndim), plain(repeats, "np.repeat")
    if np.ndim(repeats):
        return take(a, np.arange(a.shape[axis]).repeat(repeats), axis)
    count, narrow = operator.index(repeats), (*a.shape[: axis + 1], 1, *a.shape[axis + 1 :])
    return _stretched(
        a, narrow, resized(narrow, axis + 1, count), resized(a.shape, axis, a.shape[axis] * count)
    )


@implements(np.resize)
def resize(a: Value, new_shape: Any) -> Value:
    size = shape_only(new_shape).size
    if not a.size:
        return np.zeros_like(a, shape=new_shape)
    return tile(a.reshape(a.size), -(-size // a.size))[:size].reshape(new_shape)


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: int | None = None) -> Value:
    arr = array(arr).reshape(-1) if axis is None else array(arr)
    axis, obj = normalize_axis_index(axis or 0, arr.ndim), plain(obj, "np.delete")
    if type(obj) is not int:
        return take(arr, np.delete(np.arange(arr.shape[axis]), obj), axis)
    place = range(arr.shape[axis])[obj]
    return np.concatenate([along(arr, axis, None, place), along(arr, axis, place + 1)], axis)


@implements(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Value:
    arr = array(arr).reshape(-1) if axis is None else array(arr)
    axis, obj = normalize_axis_index(axis or 0, arr.ndim), plain(obj, "np.insert")
    n, values = arr.shape[axis], with_ndim(array(values), arr.ndim)
    if isinstance(values, Tensor) and values.requires_grad and arr.dtype.kind in "biu":
        raise TypeError(
            f"Inserting {values.dtype} into an array of dtype {arr.dtype} would lose its gradient."
        )
    places = np.arange(*obj.indices(n)) if isinstance(obj, slice) else np.asarray(obj)
    places = np.flatnonzero(places) if places.dtype == bool else places
    if not places.ndim:
        values = np.moveaxis(values, 0, axis)
    if values.ndim > arr.ndim:  # as in any assignment, leading axes of length 1 are dropped
        values = values.reshape(values.shape[-arr.ndim :])
    count = values.shape[axis] if places.size == 1 else places.size
    values = np.broadcast_to(cast(values, arr.dtype), resized(arr.shape, axis, count))
    if places.size != 1:
        order = np.insert(np.arange(n), obj, np.arange(n, n + count))
        return take(np.concatenate([arr, values], axis), order, axis)
    place = places.item()
    if not -n <= place <= n:
        raise IndexError(f"Index {place} is out of bounds for axis {axis} with size {n}.")
    return np.concatenate([along(arr, axis, None, place), values, along(arr, axis, place)], axis)


@implements(np.broadcast_arrays, view=True)
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Value, ...]:
    arrays = [array(x) for x in args]
    shape = np.broadcast_shapes(*(x.shape for x in arrays))
    return tuple(np.broadcast_to(x, shape) for x in arrays)


@implements(np.meshgrid)
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing must be 'xy' or 'ij', not {indexing!r}.")
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    grids = tuple(laid_along(array(x), axis, len(xi)) for x, axis in zip(xi, axes))
    grids = grids if sparse else broadcast_arrays(*grids)
    return tuple(grid.copy() for grid in grids) if copy else grids


@implements(sliding_window_view, view=True)
def sliding_windows(
    x: Value, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False
) -> Value:
    sliding_window_view(shape_only(x.shape), window_shape, axis)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, allow_duplicate=True)

    def read(x: Value) -> Value:
        for i, width in zip(axes, as_shape(window_shape)):
            places = np.add.outer(np.arange(x.shape[i] - width + 1), np.arange(width))
            x = np.moveaxis(take(x, places, i), i + 1, -1)
        return alias(x)

    # Windows overlap, so a write through them has no one meaning.
    return link(read(x), x, None if writeable else read)
