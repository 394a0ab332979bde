"""Adding and unbroadcasting cotangents, and tracking which of their entries were selected.

What `where` or an index left out must contribute exactly zero, even through a NaN slope. A zero
cotangent cannot say so (0 × inf is rightly NaN for `sqrt(x)**2` at 0), so a mask travels beside it.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from .op import Function, Kind, Op, Shape, Value
from .sums import add_up

_ARRAYS = (np.ndarray, np.generic)


class Partial:
    """A cotangent that is zero by selection wherever `mask` is false."""

    def __init__(self, value: Value, mask: Value) -> None:
        self.value, self.mask = value, mask
        self.shape, self.dtype = value.shape, value.dtype

    def resolve(self, with_mask: bool) -> tuple[Value, Value]:
        """The plain cotangent, and a mask of the same shape unless everything is selected."""
        if not with_mask or (
            isinstance(self.mask, _ARRAYS) and np.count_nonzero(self.mask) == self.mask.size
        ):
            return self.value, None
        return self.value, _spread(self.mask, self.shape)

    def restrict(self, moved: "Partial") -> None:
        """Select only what the same rule made of the incoming mask."""
        self.mask = moved.value

    def absorb(self, other: Value) -> Self | None:
        """Take in another cotangent without adding it yet, if this kind can."""
        return None


def _spread(mask: Value, shape: Shape) -> Value:
    return mask if getattr(mask, "shape", None) == shape else np.broadcast_to(mask, shape)


def add(a: Value, b: Value) -> Value:
    if not isinstance(a, Partial):
        return a + b if not isinstance(b, Partial) else b.absorb(a) or a + b.value
    if absorbed := a.absorb(b) or (isinstance(b, Partial) and b.absorb(a)):
        return absorbed
    return Partial(a.value + b.value, a.mask | b.mask) if isinstance(b, Partial) else a.value + b


def fit(g: Value, shape: Shape, dtype: np.dtype[Any]) -> Value:
    """Undo broadcasting and promotion: the one place where that happens."""
    if type(g) is not np.ndarray and isinstance(g, Partial):
        if g.shape == shape and g.dtype == dtype:
            return g
        mask = _spread(g.mask, g.shape)
        return Partial(fit(g.value, shape, dtype), fit(mask, shape, np.dtype(bool)))
    if g.shape != shape:
        axes = _broadcast_axes(g.shape, shape)
        if type(g) is np.ndarray and g.dtype.itemsize > 2:
            g = add_up(g, axes)
        else:  # float16 would stop counting at 2048
            g = g.sum(axis=axes, dtype=np.float32 if g.dtype == np.float16 else None)
        g = g if g.shape == shape else g.reshape(shape)
    if g.dtype != dtype:
        g = (g.real if g.dtype.kind == "c" and dtype.kind != "c" else g).astype(dtype)
    return g


@functools.lru_cache(maxsize=256)
def _broadcast_axes(full: Shape, shape: Shape) -> Shape:
    extra = len(full) - len(shape)
    return (*range(extra), *[extra + i for i, n in enumerate(shape) if n != full[extra + i]])


def shares_of(
    op: Op,
    rules: Sequence[tuple[int, Function]],
    parents: Sequence[Any],
    mask: Value,
    g: Value,
    out: Value,
    args: Sequence[Value],
    kwargs: dict[str, Any],
) -> list[tuple[int, Value]]:
    """Run the rules on `g` and carry `mask` along. Returns each argument's position and share."""

    def run(g: Value) -> list[tuple[int, Value]]:
        if op.joint:
            shares = rules[0][1](g, out, *args, **kwargs)
            return [(i, share) for i, share in enumerate(shares) if parents[i] and share is not None]
        return [(i, rule(g, out, *args, **kwargs)) for i, rule in rules]

    if mask is None or op.takes_masks:
        return run(g if mask is None else Partial(g, mask))
    if op.kind is Kind.REARRANGEMENT:
        return [(i, _moved(share, moved)) for (i, share), (_, moved) in zip(run(g), run(mask))]
    if op.kind is Kind.REDUCTION:
        mask = mask if kwargs["keepdims"] else np.expand_dims(mask, kwargs["axis"])
    elif op.kind is not Kind.ELEMENTWISE:
        return run(g)
    with np.errstate(all="ignore"):  # the entries that would warn are about to be discarded
        return [(i, Partial(g, mask) if share is g else _selected(share, mask)) for i, share in run(g)]


def _moved(share: Value, mask: Value) -> Partial:
    if not isinstance(share, Partial):
        return Partial(share, mask.astype(bool, copy=False))
    share.restrict(mask)
    return share


def _is_finite(x: Value) -> bool:
    """True only if every entry is finite. One product with itself is the quickest way to find out."""
    return math.isfinite(abs(np.vdot(x, x))) if x.flags.c_contiguous else bool(np.isfinite(x).all())


def _selected(share: Value, mask: Value) -> Partial:
    if isinstance(share, Partial):
        return Partial(share.value, share.mask & mask)
    if type(share) is np.ndarray and _is_finite(share):
        return Partial(share, mask)  # rules are linear in g, so finite entries outside the mask are zero
    return Partial(np.where(mask, share, 0), mask)
