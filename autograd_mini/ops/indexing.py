"""The ops that read and write through indices, and the cotangents that keep loops of them linear.

The ops here come in two forms. With `key`, a tuple of integers, slices and None, they index as NumPy
does without arrays. With `key=None`, they take integer arrays that index the leading axes together.
`subscripts` rewrites every other kind of index into those.
"""

import dataclasses
import math
from typing import Any, Self

import numpy as np

from ..array.inputs import PLAIN_VALUES
from ..array.tensor import Tensor
from ..core.graph import dense
from ..core.modes import current_context
from ..core.op import Kind, Op, Shape, Value
from ..core.tensor import apply
from .adding_at import add_at
from .basic import broadcast_to
from .declare import batched_by
from .elementwise import keep
from .kernels import accumulator, longest_run
from .selection import Selected, TakesSelections, split
from .shapes import aligned, shape_only, with_batch

Key = tuple[Any, ...] | None
EVERYTHING = slice(None)
_FEW_PIECES = 6  # as in a stencil, whose pieces `jit` adds up in one pass


class Owned(Selected):
    """A cotangent and mask that nothing else refers to, and that may therefore be edited in place.

    Going back through a loop of `y[i] = ...` would otherwise copy the whole cotangent for each write.
    If the cotangent is a Tensor, as under `jit`, only the mask is edited.
    """

    def dense(self) -> Value:
        return self.value.copy()  # the walk may go on to edit it

    def split(self) -> tuple[Value, Value]:
        return self.value, self.mask


class Scattered(Selected):
    """The shares of indexed reads, kept as small pieces until their sum is needed.

    As an array, the share of `x[i]` is all zeros but for one entry, so a loop over `i` would take quadratic time.
    Each piece is a list: its values, its mask, and the key or index arrays that say where it goes. `held` counts
    their entries, and `rest` is the sum of any shares that are not pieces.
    """

    def __init__(self, source: Any, g: Value, key: Key, indices: tuple[Value, ...]) -> None:
        self.shape, self.dtype = source.shape, source.dtype
        self.pieces: list[list[Any]] = [[g, True, key, indices]]
        self.held = g.size
        self.rest: Value = None

    def restrict(self, mask: Selected) -> None:
        assert isinstance(mask, Scattered)
        self.pieces[0][1] = mask.pieces[0][0]

    def absorb(self, other: Value) -> Self:
        if isinstance(other, Scattered):
            if len(other.pieces) > len(self.pieces):
                self.pieces, other.pieces = other.pieces, self.pieces
            if len(other.pieces) != 1 or not self._add_to_a_recent_piece(*other.pieces[0]):
                self.pieces += other.pieces
                self.held += other.held
            other = other.rest
        if other is not None:
            self.rest = other if self.rest is None else self.rest + other
        # Add the pieces up once they outweigh the whole array. Under jit, the trace would keep them anyway.
        if self.held > 4 * math.prod(self.shape) + 4096 and not current_context().modes:
            value, mask = self.split()
            self.pieces, self.held, self.rest = [], 0, value if mask is None else Selected(value, mask)
        return self

    def _add_to_a_recent_piece(self, g: Value, mask: Value, key: Key, _indices: Any) -> bool:
        """Whether there was one for the same slice. A loop that reads a long slice then need not keep every share."""
        is_worth_it = len(self.pieces) > _FEW_PIECES and g.size > 256
        # In a narrower dtype, so many terms need the scatter's wider total.
        if is_worth_it and mask is True and key is not None and g.dtype.char in "dD":
            for piece in self.pieces[-4:]:
                total, its_mask, its_key, _ = piece
                if its_mask is True and its_key == key:
                    piece[0] = total + g
                    return True
        return False

    def dense(self) -> Value:
        return dense(self._total(with_mask=False))

    def split(self) -> tuple[Value, Value]:
        return split(self._total(with_mask=True))

    def _total(self, with_mask: bool) -> Value:
        total = self.rest
        if self.is_owned():
            gs = [g for g, *_ in self.pieces]
            in_place = not any(isinstance(g, Tensor) for g in (total.value, *gs))
            if gs and not in_place:
                total.value = total.value + self._scatter(gs)
            for g, mask, key, _ in self.pieces:
                if in_place:
                    total.value[key] += g
                total.mask[key] |= mask
            self.pieces = []
        elif self.pieces:
            value = self._scatter([g for g, *_ in self.pieces])
            if with_mask and (total is None or isinstance(total, Selected)):
                value = Selected(value, self._mask())
            total = value if total is None else total + value
        return total

    def _mask(self) -> Value:
        if any(key is None or type(mask) not in PLAIN_VALUES for _, mask, key, _ in self.pieces):
            return self._scatter([broadcast_to(mask, g.shape) for g, mask, *_ in self.pieces])
        mask = np.zeros(self.shape, bool)
        for _, selected, key, _ in self.pieces:
            mask[key] = True if selected is True else mask[key] | selected
        return mask

    def is_owned(self) -> bool:
        if type(self.rest) is not Owned:
            return False
        return all(key is not None and not isinstance(mask, Tensor) for _, mask, key, _ in self.pieces)

    def _scatter(self, values: list[Value]) -> Value:
        args = [arg for value, piece in zip(values, self.pieces) for arg in (value, *piece[3])]
        keys = tuple(len(indices) if key is None else key for _, _, key, indices in self.pieces)
        if PLAIN_VALUES.issuperset(map(type, args)) and not current_context().modes:
            return _scatter_forward(*args, keys=keys, shape=self.shape)
        return apply(SCATTER, *args, keys=keys, shape=self.shape)


def pieces_of(args: Any, keys: Any) -> list[tuple[Any, Key, tuple[Any, ...]]]:
    """Group the arguments of scatter: each value is followed by as many index arrays as an integer key says."""
    stream = iter(args)
    return [
        (next(stream), None, tuple(next(stream) for _ in range(key)))
        if type(key) is int
        else (next(stream), key, ())
        for key in keys
    ]


def _most_terms(pieces: list[tuple[Any, Key, tuple[Any, ...]]], shape: Shape, enough: int) -> int:
    """An upper bound on how many terms a scatter adds to one entry. It is tightened only while above `enough`."""
    most = 0
    for _, key, indices in pieces:
        count = bound = 1 if key is not None else np.broadcast(*indices).size
        for index, length in zip(indices, shape):
            if (
                bound > enough and length and len(shape) > 1
            ):  # for a vector, counting costs more than it saves
                repeats = np.bincount(np.ravel(index).astype(np.intp) % length).max()
                bound = min(bound, repeats * (count // np.size(index)))
        most += bound
    return most


def _scatter_forward(*args: Value, keys: Any, shape: Shape) -> Value:
    pieces, dtype = pieces_of(args, keys), args[0].dtype
    wide = accumulator(dtype, sum([1 if key is not None else g.size for g, key, _ in pieces]))
    if wide != dtype:
        wide = accumulator(dtype, _most_terms(pieces, shape, longest_run(dtype)))
    out = np.zeros(shape, wide)
    for number, (value, key, indices) in enumerate(pieces):
        if key is not None and number:
            part = out[key if Ellipsis in key else (*key, ...)]  # a view, also of a single entry
            part += value
        elif key is not None:
            out[key] = value
        else:
            add_at(out, indices, value if wide == dtype else value.astype(wide))
    return out.astype(dtype, copy=False)


def _scatter_vjp(g: Value, _y: Value, *args: Value, keys: Any, shape: Shape) -> list[Value]:
    pieces = pieces_of(args, keys)
    return [s for _, key, at in pieces for s in (apply(INDEX, g, *at, key=key), *[None] * len(at))]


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
    return apply(SCATTER, *new_args, keys=tuple(new_keys), shape=(size, *shape))


SCATTER = batched_by(
    Op("scatter", Kind.REARRANGEMENT, _scatter_forward, (_scatter_vjp,), joint=True), _scatter_batch
)


def _index_forward(x: Value, *indices: Value, key: Key) -> Value:
    if key is not None:
        return x[key]
    return x.take(indices[0], 0) if len(indices) == 1 and x.flags.c_contiguous else x[indices]


def _index_batch(size: int, batched: list[bool], x: Value, *indices: Value, key: Key) -> Value:
    if key is not None:
        return apply(INDEX, x, key=(EVERYTHING, *key))
    return apply(INDEX, x, *_batch_indices(size, batched[1:], indices)[not batched[0] :], key=None)


INDEX = batched_by(
    Op(
        "index",
        Kind.REARRANGEMENT,
        _index_forward,
        (lambda g, _y, _x, *indices, key: Scattered(_x, g, key, indices),),
    ),
    _index_batch,
)


def _overwrite_forward(x: Value, value: Value, *indices: Value, key: Key) -> Value:
    x[indices if key is None else key] = value
    return x


def _assign_forward(x: Value, value: Value, *indices: Value, key: Key) -> Value:
    return _overwrite_forward(np.array(x), value, *indices, key=key)


def _assign_vjp(g: Value, _y: Value, _x: Value, _value: Value, *indices: Value, key: Key) -> list[Value]:
    """The entries that were written pass their cotangent to `value`, and the others pass theirs to `x`.

    If an index repeats, only its last value counts. Masks mark what was overwritten as not selected.
    """
    is_owned = type(g) is Owned or (type(g) is Scattered and g.is_owned())
    g, mask = split(g)
    share = apply(INDEX, g, *indices, key=key).copy()  # not a view, which would keep all of g
    chosen = None if mask is None else apply(INDEX, mask, *indices, key=key).copy()
    if key is None:
        turns = np.arange(indices[0].size)
        last = apply(ASSIGN, np.zeros(g.shape, int), turns, *indices, key=None)
        counts = apply(INDEX, last, *indices, key=None) == turns
        share, chosen = keep(share, counts), counts if chosen is None else counts & chosen
    clear = OVERWRITE if is_owned and key is not None else ASSIGN
    g = apply(clear if type(g) is np.ndarray else ASSIGN, g, g.dtype.type(0), *indices, key=key)
    mask = apply(clear, broadcast_to(np.True_, g.shape) if mask is None else mask, False, *indices, key=key)
    left = Owned(g, mask) if type(mask) is np.ndarray else Selected(g, mask)
    return [left, share if chosen is None else Selected(share, chosen)]


def _assign_batch(size: int, batched: list[bool], x: Value, value: Value, *indices: Value, key: Key) -> Value:
    x = with_batch(x, batched[0], size)
    if key is None:
        length, count = x.shape[1], indices[0].shape[-1]
        places = (indices[0] + length * np.arange(size)[:, None]).reshape(size * count)
        value = broadcast_to(aligned(value, 1) if batched[1] else value, (size, count))
        return apply(ASSIGN, x.reshape(size * length), value.reshape(size * count), places, key=None).reshape(
            x.shape
        )
    ndim = shape_only(x.shape[1:])[key].ndim
    return apply(ASSIGN, x, aligned(value, ndim) if batched[1] else value, key=(EVERYTHING, *key))


# With key=None, this takes a vector and one vector of non-negative places. The last write to a place counts.
ASSIGN = batched_by(
    TakesSelections("assign", Kind.REARRANGEMENT, _assign_forward, (_assign_vjp,), joint=True), _assign_batch
)
OVERWRITE = dataclasses.replace(ASSIGN, forward=_overwrite_forward)
