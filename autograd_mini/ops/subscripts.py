"""`x[key]` and `x[key] = value`: every kind of NumPy index, rewritten into the ops of `indexing`."""

import math
import operator
import sys
from typing import Any

import numpy as np

from ..array.functions import implements
from ..array.layers import alias, is_leaf, layers_of, numbers
from ..array.refusals import ConversionError
from ..array.shortcuts import dispatch_one
from ..array.tensor import Tensor
from ..array.views import is_scalar, link, write
from ..core.graph import Node
from ..core.modes import current_context
from ..core.op import Shape, Value
from ..core.tensor import apply
from .basic import broadcast_to
from .declare import array
from .elementwise import cast
from .indexing import ASSIGN, EVERYTHING, INDEX, OVERWRITE
from .shapes import RESHAPE, shape_only

_INTP = np.dtype(np.intp)
_BOUNDS = frozenset({int, type(None)})


def _parse(key: Any) -> tuple[tuple[Any, ...], bool]:
    """The parts of an index, and whether it is free of arrays."""
    parts, basic = [], True
    for part in key if type(key) is tuple else (key,):
        if type(part) is slice:
            if not _BOUNDS.issuperset((type(part.start), type(part.stop), type(part.step))):
                bounds = (part.start, part.stop, part.step)
                part = slice(*(bound if bound is None else operator.index(bound) for bound in bounds))
        elif issubclass(type(part), np.integer):
            part = int(part)
        elif not (type(part) is int or part is None or part is Ellipsis):
            part, basic = alias(array(part)), False
            if part.size == 0 and part.dtype != bool:
                part = cast(part, np.dtype(int))
            if part.dtype.kind not in "biu":
                raise IndexError(f"An index must be integers, slices or booleans, not {part.dtype}.")
        parts.append(part)
    return tuple(parts), basic


def _is_array(part: Any) -> bool:
    return hasattr(part, "dtype")


def _gather(x: Value, parts: tuple[Any, ...]) -> Value:
    """Index with arrays: slice first, bring the axes that arrays index to the front, and index those."""
    if len(parts) <= len(x.shape) and all(getattr(part, "dtype", None) is _INTP for part in parts):
        return apply(INDEX, x, *parts, key=None)
    widths = [
        p.ndim if _is_array(p) and p.dtype == bool else p is not None and p is not Ellipsis for p in parts
    ]
    if sum(widths) > x.ndim or sum(part is Ellipsis for part in parts) > 1:
        raise IndexError(f"Too many indices for shape {x.shape}.")
    key: list[Any] = []
    indices: dict[int, Value] = {}  # by their axis after slicing
    spots, axis = [], 0
    for spot, (part, width) in enumerate(zip(parts, widths)):
        if part is Ellipsis:
            width = x.ndim - sum(widths)
            key += [EVERYTHING] * width
        elif part is None or type(part) is slice:
            key.append(part)
        else:
            spots.append(spot)
            is_mask = _is_array(part) and part.dtype == bool
            for index in _true_places(part, x.shape[axis : axis + width]) if is_mask else [array(part)]:
                indices[len(key)] = cast(index, _INTP)
                key.append(EVERYTHING if width else None)
        axis += width
    if any(part != EVERYTHING for part in key):
        x = apply(INDEX, x, key=tuple(key))
    if list(indices) != list(range(len(indices))):
        x = x.transpose(*indices, *(i for i in range(x.ndim) if i not in indices))
    out = apply(INDEX, x, *indices.values(), key=None)
    first, ndim = min(indices), out.ndim - x.ndim + len(indices)
    if first and ndim and spots[-1] - spots[0] < len(spots):  # adjacent arrays keep their place
        out = out.transpose(*range(ndim, ndim + first), *range(ndim), *range(ndim + first, out.ndim))
    return out


def _true_places(mask: Value, shape: Shape) -> tuple[Value, ...]:
    if mask.shape != shape:
        raise IndexError(f"A boolean index of shape {mask.shape} does not match axes of shape {shape}.")
    if isinstance(mask, Tensor):
        mask = numbers(mask, "A boolean index, whose result has a shape that depends on the data,")
    return np.nonzero(np.atleast_1d(mask))


@implements(operator.getitem)
def getitem(x: Value, key: Any) -> Value:
    parts, basic = ((key,), True) if type(key) is int else _parse(key)
    if basic:
        if None in parts and all(part is None or part is Ellipsis or part == EVERYTHING for part in parts):
            shape = shape_only(x.shape)[parts].shape  # new axes only: no scatter is needed
            return link(
                dispatch_one(RESHAPE, x, {"shape": shape}), x, operator.methodcaller("reshape", shape)
            )
        out = dispatch_one(INDEX, x, {"key": parts})
        if (
            isinstance(x, Tensor)
            and getattr(x._node, "op", None) in (ASSIGN, OVERWRITE)
            and type(out._value) is np.ndarray
        ):
            # A row of an array that is being filled must not hold on to it, or each write would copy it all.
            out._value = out._value.copy() if 8 * out.size < x.size else out._value
    else:
        out = alias(_gather(x, parts))
        # An array index makes a copy. But under jit a Python integer arrives as a Tensor, and must make a view.
        if not all(isinstance(p, Tensor) and is_scalar(p) and p.dtype != bool for p in parts if _is_array(p)):
            return out
    is_array = out.shape or any(part is Ellipsis for part in parts)
    return link(out, x, operator.itemgetter(parts), parts) if is_array else out


@implements("assigned")
def assigned(x: Value, key: Any, value: Any, may_overwrite: bool = False) -> Value:
    """What `x` would be after `x[key] = value`. With `may_overwrite`, the caller is about to replace `x` by that."""
    parts, basic = _parse(key)
    value = array(value)
    drops_slope = x.dtype.kind in "biu" and isinstance(value, Tensor) and value.requires_grad
    if drops_slope or (value.dtype.kind == "c" and x.dtype.kind != "c"):
        raise ConversionError(f"Storing {value.dtype} in a Tensor of dtype {x.dtype} would lose part of it.")
    value = cast(value, x.dtype)
    if key is Ellipsis and value.shape == x.shape != ():
        return value.copy()
    mask = parts[0] if len(parts) == 1 and _is_array(parts[0]) and parts[0].dtype == bool else None
    if mask is not None and value.ndim == 0 and mask.shape == x.shape[: mask.ndim]:
        return np.where(mask.reshape(mask.shape + (1,) * (x.ndim - mask.ndim)), value, x)
    places = shape_only(x.shape)[parts] if basic else _gather(np.arange(x.size).reshape(x.shape), parts)
    extra = value.ndim - places.ndim
    if extra > 0:
        if math.prod(value.shape[:extra]) != 1:
            raise ValueError(f"Cannot assign shape {value.shape} to entries of shape {places.shape}.")
        value = value.reshape(value.shape[extra:])
    if basic:
        return apply(OVERWRITE if may_overwrite and _can_overwrite(x, value) else ASSIGN, x, value, key=parts)
    value = broadcast_to(value, places.shape).reshape(places.size)
    return apply(ASSIGN, x.reshape(x.size), value, places.reshape(places.size), key=None).reshape(x.shape)


@implements(operator.setitem)
def setitem(x: Tensor, key: Any, value: Any) -> None:
    write(x, value, key)


def _can_overwrite(x: Tensor, value: Value) -> bool:
    """Whether `x` alone refers to its array, so that no graph or view can see it change."""
    if type(x._value) is not np.ndarray or x._value.base is not None or sys.getrefcount(x._value) > 2:
        return False
    if is_leaf(x) and layers_of(value):  # `write` may still refuse this, and must then find `x` unchanged
        return False
    in_graphs_only = all(isinstance(part._node, Node) for part in (*layers_of(x), *layers_of(value)))
    return in_graphs_only and all(hasattr(mode, "keeps_no_values") for mode in current_context().modes)
