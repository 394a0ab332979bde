"""Reading and writing through indices.

The ops here come in two forms. With `key`, a tuple of integers, slices and None, they index as NumPy
does without arrays. With `key=None`, they take integer arrays that index the leading axes together.
Every other kind of index is rewritten into those.
"""

import dataclasses
import math
import operator
import sys
from typing import Any, Self

import numpy as np

from ..core.apply import apply, apply_one
from ..core.cotangents import Partial, add
from ..core.dispatch import implements
from ..core.graph import Graph
from ..core.modes import current_mode
from ..core.op import Kind, Op, Shape, Value
from ..core.tensor import Tensor, alias, is_leaf, layers_of, numbers
from ..core.views import is_scalar, link, write
from .declare import array
from .elementwise import cast, keep
from .shapes import aligned, broadcast_to, hollow, with_batch

Key = tuple[Any, ...] | None
EVERYTHING = slice(None)
_INDEX = np.dtype(np.intp)
_BOUNDS = frozenset({int, type(None)})


class Owned(Partial):
    """A cotangent and mask that nothing else refers to. Editing them in place makes `y[i] = ...` in a loop linear."""

    def resolve(self, with_mask: bool) -> tuple[Value, Value]:
        return self.value, self.mask if with_mask else None


class Scattered(Partial):
    """Cotangents of indexed reads, kept apart until needed so that reading `x[i]` in a loop is linear."""

    def __init__(self, source: Any, g: Value, key: Key, indices: tuple[Value, ...]) -> None:
        self.shape, self.dtype = source.shape, source.dtype
        self.pieces: list[list[Any]] = [[g, True, key, indices]]
        self.held = g.size
        self.rest: Value = None

    def restrict(self, mask: Partial) -> None:
        assert isinstance(mask, Scattered)
        self.pieces[0][1] = mask.pieces[0][0]

    def absorb(self, other: Value) -> Self:
        if isinstance(other, Scattered):
            if len(other.pieces) > len(self.pieces):
                self.pieces, other.pieces = other.pieces, self.pieces
            self.pieces += other.pieces
            self.held += other.held
            other = other.rest
        if other is not None:
            self.rest = other if self.rest is None else add(self.rest, other)
        if self.held > 4 * math.prod(self.shape) + 4096 and not current_mode().trace:
            value, mask = self.resolve(with_mask=True)
            self.pieces, self.held, self.rest = [], 0, value if mask is None else Partial(value, mask)
        return self

    def resolve(self, with_mask: bool) -> tuple[Value, Value]:
        total = self.rest
        if self.is_owned():
            for g, mask, key, _ in self.pieces:
                total.value[key] += g
                total.mask[key] |= mask
            self.pieces = []
        elif self.pieces:
            value = self._scatter([g for g, *_ in self.pieces])
            if with_mask and (total is None or isinstance(total, Partial)):
                value = Partial(value, self._mask())
            total = value if total is None else add(total, value)
        return total.resolve(with_mask) if isinstance(total, Partial) else (total, None)

    def _mask(self) -> Value:
        if any(mask is not True or key is None for _, mask, key, _ in self.pieces):
            return self._scatter([broadcast_to(mask, g.shape) for g, mask, *_ in self.pieces])
        mask = np.zeros(self.shape, bool)
        for piece in self.pieces:
            mask[piece[2]] = True
        return mask

    def is_owned(self) -> bool:
        if type(self.rest) is not Owned:
            return False
        plain = (key is not None and Tensor not in (type(g), type(mask)) for g, mask, key, _ in self.pieces)
        return all(plain)

    def _scatter(self, values: list[Value]) -> Value:
        args = [arg for value, piece in zip(values, self.pieces) for arg in (value, *piece[3])]
        keys = tuple(len(indices) if key is None else key for _, _, key, indices in self.pieces)
        return apply(_scatter, *args, keys=keys, shape=self.shape)


def pieces_of(args: Any, keys: Any) -> list[tuple[Any, Key, tuple[Any, ...]]]:
    """Group the arguments of scatter: each value is followed by as many index arrays as an integer key says."""
    stream = iter(args)
    return [
        (next(stream), None, tuple(next(stream) for _ in range(key)))
        if type(key) is int
        else (next(stream), key, ())
        for key in keys
    ]


def _scatter_forward(*args: Value, keys: Any, shape: Shape) -> Value:
    out = np.zeros(shape, args[0].dtype)
    for number, (value, key, indices) in enumerate(pieces_of(args, keys)):
        if key is not None and number:
            part = out[key if Ellipsis in key else (*key, ...)]  # a view, also of a single entry
            part += value
        elif key is not None:
            out[key] = value
        elif len(shape) == 1:
            np.add.at(out, indices[0], value)
        elif value.size:  # np.add.at is only fast on vectors
            leading = shape[: len(indices)]
            hollow(leading)[indices]  # checks the bounds, as jit may have dropped the read that did
            places = np.asarray(
                indices[0] if len(indices) == 1 else np.ravel_multi_index(indices, leading, "wrap")
            )
            row = math.prod(shape[len(indices) :])
            places = places if row == 1 else places[..., None] * row + np.arange(row)
            np.add.at(out.reshape(-1), places.reshape(-1), value.reshape(-1))
    return out


def _scatter_vjp(g: Value, _y: Value, *args: Value, keys: Any, shape: Shape) -> list[Value]:
    pieces = pieces_of(args, keys)
    return [s for _, key, at in pieces for s in (apply(_index, g, *at, key=key), *[None] * len(at))]


def _batch_indices(size: int, batched: list[bool], indices: Any) -> list[Value]:
    """Index arrays that also pick each example from a leading batch axis."""
    ndim = max(np.ndim(index) - flag for index, flag in zip(indices, batched))
    examples = np.arange(size).reshape((size,) + (1,) * ndim)
    return [examples, *(aligned(index, ndim) if flag else index for index, flag in zip(indices, batched))]


def _scatter_batch(size: int, batched: list[bool], *args: Value, keys: Any, shape: Shape) -> Value:
    new_args, new_keys = [], []
    for (value, key, indices), (flag, _, flags) in zip(pieces_of(args, keys), pieces_of(batched, keys)):
        new_args.append(with_batch(value, flag, size))
        new_args += _batch_indices(size, list(flags), indices) if key is None else []
        new_keys.append(len(indices) + 1 if key is None else (EVERYTHING, *key))
    return apply(_scatter, *new_args, keys=tuple(new_keys), shape=(size, *shape))


_scatter = Op(
    "scatter", Kind.REARRANGEMENT, _scatter_forward, (_scatter_vjp,), joint=True, batch=_scatter_batch
)


def _index_forward(x: Value, *indices: Value, key: Key) -> Value:
    if key is not None:
        return x[key]
    return x.take(indices[0], 0) if len(indices) == 1 and x.flags.c_contiguous else x[indices]


def _index_batch(size: int, batched: list[bool], x: Value, *indices: Value, key: Key) -> Value:
    if key is not None:
        return apply(_index, x, key=(EVERYTHING, *key))
    return apply(_index, x, *_batch_indices(size, batched[1:], indices)[not batched[0] :], key=None)


_index = Op(
    "index",
    Kind.REARRANGEMENT,
    _index_forward,
    (lambda g, _y, _x, *indices, key: Scattered(_x, g, key, indices),),
    batch=_index_batch,
)


def _overwrite_forward(x: Value, value: Value, *indices: Value, key: Key) -> Value:
    x[indices if key is None else key] = value
    return x


def _assign_forward(x: Value, value: Value, *indices: Value, key: Key) -> Value:
    out = np.array(x)
    out[indices if key is None else key] = value
    return out


def _assign_vjp(g: Value, _y: Value, _x: Value, _value: Value, *indices: Value, key: Key) -> list[Value]:
    """What was overwritten is not selected, nor is a value that a later one replaced."""
    is_owned = type(g) is Owned or (type(g) is Scattered and g.is_owned())
    g, mask = g.resolve(with_mask=True) if isinstance(g, Partial) else (g, None)
    share = apply(_index, g, *indices, key=key).copy()  # not a view, which would keep all of g
    chosen = None if mask is None else apply(_index, mask, *indices, key=key).copy()
    if key is None:
        turns = np.arange(indices[0].size)
        last = apply(_assign, np.zeros(g.shape, int), turns, *indices, key=None)
        counts = apply(_index, last, *indices, key=None) == turns
        share, chosen = keep(share, counts), counts if chosen is None else counts & chosen
    clear = _overwrite if is_owned and key is not None else _assign
    g = apply(clear, g, g.dtype.type(0), *indices, key=key)
    mask = apply(clear, broadcast_to(np.True_, g.shape) if mask is None else mask, False, *indices, key=key)
    left = Owned(g, mask) if type(g) is type(mask) is np.ndarray else Partial(g, mask)
    return [left, share if chosen is None else Partial(share, chosen)]


def _assign_batch(size: int, batched: list[bool], x: Value, value: Value, *indices: Value, key: Key) -> Value:
    x = with_batch(x, batched[0], size)
    if key is None:
        length, count = x.shape[1], indices[0].shape[-1]
        places = (indices[0] + length * np.arange(size)[:, None]).reshape(size * count)
        value = broadcast_to(aligned(value, 1) if batched[1] else value, (size, count))
        return apply(
            _assign, x.reshape(size * length), value.reshape(size * count), places, key=None
        ).reshape(x.shape)
    ndim = hollow(x.shape[1:])[key].ndim
    return apply(_assign, x, aligned(value, ndim) if batched[1] else value, key=(EVERYTHING, *key))


# With key=None, this takes a vector and one vector of non-negative places. The last write to a place counts.
_assign = Op(
    "assign", Kind.REARRANGEMENT, _assign_forward, (_assign_vjp,), True, takes_masks=True, batch=_assign_batch
)
_overwrite = dataclasses.replace(_assign, forward=_overwrite_forward)


def _parse(key: Any) -> tuple[tuple[Any, ...], bool]:
    """The parts of an index, and whether it is free of arrays."""
    parts, basic = [], True
    for part in key if type(key) is tuple else (key,):
        if type(part) is slice:
            if not _BOUNDS.issuperset((type(part.start), type(part.stop), type(part.step))):
                bounds = (part.start, part.stop, part.step)
                part = slice(*(bound if bound is None else operator.index(bound) for bound in bounds))
        elif isinstance(part, np.integer):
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
    if len(parts) <= len(x.shape) and all(getattr(part, "dtype", None) is _INDEX for part in parts):
        return apply(_index, x, *parts, key=None)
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
                indices[len(key)] = cast(index, np.dtype(np.intp))
                key.append(EVERYTHING if width else None)
        axis += width
    if any(part != EVERYTHING for part in key):
        x = apply(_index, x, key=tuple(key))
    if list(indices) != list(range(len(indices))):
        x = x.transpose(*indices, *(i for i in range(x.ndim) if i not in indices))
    out = apply(_index, x, *indices.values(), key=None)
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
            return x.reshape(hollow(x.shape)[parts].shape)  # new axes only: no scatter is needed
        out = apply_one(_index, x, {"key": parts})
        if (
            isinstance(x, Tensor)
            and getattr(x._node, "op", None) in (_assign, _overwrite)
            and type(out._value) is np.ndarray
        ):
            # A row of an array that is being filled must not hold on to it, or each write would copy it all.
            out._value = out._value.copy() if 8 * out.size < x.size else out._value
    else:
        out = alias(_gather(x, parts))
        # Under jit a Python integer arrives as a Tensor, and still makes a view.
        if not all(isinstance(p, Tensor) and is_scalar(p) and p.dtype != bool for p in parts if _is_array(p)):
            return out
    is_array = out.shape or any(part is Ellipsis for part in parts)
    return link(out, x, operator.itemgetter(parts), parts) if is_array else out


@implements("assigned")
def assigned(x: Value, key: Any, value: Any, spend: bool = False) -> Value:
    """What `x` would be after `x[key] = value`. With `spend`, the caller is about to replace `x` by that."""
    parts, basic = _parse(key)
    value = array(value)
    drops_slope = x.dtype.kind in "biu" and isinstance(value, Tensor) and value.requires_grad
    if drops_slope or (value.dtype.kind == "c" and x.dtype.kind != "c"):
        raise TypeError(f"Storing {value.dtype} in a Tensor of dtype {x.dtype} would lose part of it.")
    value = cast(value, x.dtype)
    if key is Ellipsis and value.shape == x.shape != ():
        return value.copy()
    mask = parts[0] if len(parts) == 1 and _is_array(parts[0]) and parts[0].dtype == bool else None
    if mask is not None and value.ndim == 0 and mask.shape == x.shape[: mask.ndim]:
        return np.where(mask.reshape(mask.shape + (1,) * (x.ndim - mask.ndim)), value, x)
    places = hollow(x.shape)[parts] if basic else _gather(np.arange(x.size).reshape(x.shape), parts)
    extra = value.ndim - places.ndim
    if extra > 0:
        if math.prod(value.shape[:extra]) != 1:
            raise ValueError(f"Cannot assign shape {value.shape} to entries of shape {places.shape}.")
        value = value.reshape(value.shape[extra:])
    if basic:
        return apply(_overwrite if spend and _can_overwrite(x, value) else _assign, x, value, key=parts)
    value = broadcast_to(value, places.shape).reshape(places.size)
    return apply(_assign, x.reshape(x.size), value, places.reshape(places.size), key=None).reshape(x.shape)


@implements(operator.setitem)
def setitem(x: Tensor, key: Any, value: Any) -> None:
    write(x, value, key)


def _can_overwrite(x: Tensor, value: Value) -> bool:
    """Whether `x` alone refers to its array, so that no graph or view can see it change."""
    if type(x._value) is not np.ndarray or x._value.base is not None or sys.getrefcount(x._value) > 2:
        return False
    if is_leaf(x) and layers_of(value):  # that write may yet be refused
        return False
    layers = [part._node.layer for part in (*layers_of(x), *layers_of(value))]
    return (
        not current_mode().trace
        and not current_mode().watch
        and all(type(layer) is Graph for layer in layers)
    )
