"""Cotangents that know which of their entries were selected.

What `where` or an index left out must contribute exactly zero, even through a NaN slope. A zero
cotangent cannot say so (0 × inf is rightly NaN for `sqrt(x)**2` at 0), so a mask travels beside it.
"""

import math
from typing import Any, Self

import numpy as np

from ..array.bulk import LARGE, unrepeated
from ..core.graph import Cotangent, Node, Shares, dense, pull, unbroadcast
from ..core.op import Kind, Op, Shape, Value

KEEPS_TO_LINES: set[Op] = set()
"""Rearrangements, such as `cumsum`, that move entries along their `axis` alone."""


class TakesSelections(Op):
    """An op with a joint rule that gets a `Selected` cotangent as it is, and passes its mask on by itself."""


class Postponed(Cotangent):
    """A cotangent with nothing to say about selection, whose arithmetic is yet to be done."""


class Selected(Cotangent):
    """A cotangent that is zero by selection wherever `mask` is false."""

    def __init__(self, value: Value, mask: Value) -> None:
        self.value, self.mask = value, mask
        self.shape, self.dtype = value.shape, value.dtype

    def dense(self) -> Value:
        return self.value

    def split(self) -> tuple[Value, Value]:
        """The plain cotangent, and a mask of the same shape, or None if everything is selected."""
        mask = self.mask
        if type(mask) in (np.ndarray, np.bool_):
            distinct = mask if mask.size < LARGE else unrepeated(mask)
            if np.count_nonzero(distinct) == distinct.size:
                return self.value, None
        return self.value, _spread(mask, self.shape)

    def restrict(self, moved: "Selected") -> None:
        """Take a new mask from `moved`: the result of running on the old mask the rule that made this share."""
        self.mask = moved.value

    def within(self, mask: Value) -> "Selected":
        """This cotangent, which is zero outside `mask` already, with only those entries selected."""
        return Selected(self.value, self.mask & mask)

    def absorb(self, other: Value) -> Self | None:
        """The sum with `other`, for a subclass that can put off the adding. Otherwise None."""
        return None

    def __add__(self, other: Value) -> Value:
        if not isinstance(other, Selected):
            other = dense(other)
            return self.absorb(other) or self.value + other
        joined = self.absorb(other) or other.absorb(self)
        return joined or Selected(self.value + other.value, self.mask | other.mask)

    def __radd__(self, other: Value) -> Value:
        return self.absorb(other) or other + self.value

    def unbroadcast(self, shape: Shape, dtype: np.dtype[Any]) -> "Selected":
        if self.shape == shape and self.dtype == dtype:
            return self
        if (
            type(self.mask) is np.ndarray and self.value.size >= LARGE
        ):  # where the mask is only repeated, there is no need to look at it all
            mask = unrepeated(self.mask)
            needed = [min(n, m) for n, m in zip(mask.shape[::-1], shape[::-1])][::-1]
            mask = unbroadcast(mask, tuple(needed), np.dtype(bool))
        else:
            mask = unbroadcast(_spread(self.mask, self.shape), shape, np.dtype(bool))
        return Selected(unbroadcast(self.value, shape, dtype), mask)

    def pull(self, node: Node) -> Shares:
        """Run the node's rules, and carry the mask along as far as the op's kind allows."""
        if isinstance(node.op, TakesSelections):
            return pull_jointly(node, self)
        (g, mask), kind = self.split(), node.op.kind
        if mask is None or kind not in (Kind.REARRANGEMENT, Kind.REDUCTION, Kind.ELEMENTWISE):
            return pull(node, g)
        if kind is Kind.REARRANGEMENT and not _stays_put(mask, node):  # it moves just as the cotangent does
            pairs = zip(pull(node, g), pull(node, mask))
            return [(parent, _moved(share, moved)) for (parent, share), (_, moved) in pairs]
        if type(mask) is np.ndarray and mask.size >= LARGE:
            mask = unrepeated(mask)
        if kind is Kind.REARRANGEMENT:
            return [(parent, Selected(share, mask)) for parent, share in pull(node, g)]
        if kind is Kind.REDUCTION and not node.kwargs["keepdims"]:
            mask = np.expand_dims(mask, node.kwargs["axis"])
        with np.errstate(all="ignore"):  # the entries that would warn are about to be discarded
            shares = pull(node, g)
        return [
            (parent, Selected(g, mask) if share is g else masked(share, mask)) for parent, share in shares
        ]


def split(g: Value) -> tuple[Value, Value]:
    """Any cotangent as a plain one and its mask, which is None if everything is selected."""
    return g.split() if isinstance(g, Selected) else (g, None)


def pull_jointly(node: Node, g: Value) -> Shares:
    """Run the one rule that gives all of a node's shares, on a cotangent that need not be an array."""
    shares = node.rules[0][1](g, node.output, *node.args, **node.kwargs)
    return [(parent, share) for parent, share in zip(node.parents, shares) if parent and share is not None]


def _spread(mask: Value, shape: Shape) -> Value:
    return mask if getattr(mask, "shape", None) == shape else np.broadcast_to(mask, shape)


def _stays_put(mask: Value, node: Node) -> bool:
    """Whether the op moves entries only along an axis on which the mask does not vary."""
    is_large = type(mask) is np.ndarray and mask.size >= LARGE
    return is_large and node.op in KEEPS_TO_LINES and not mask.strides[node.kwargs["axis"]]


def _moved(share: Value, mask: Value) -> Selected:
    if not isinstance(share, Selected):
        return Selected(share, mask.astype(bool, copy=False))
    share.restrict(mask)
    return share


def _is_finite(x: Value) -> bool:
    """True only if every entry is finite. One product with itself is the quickest way to find out."""
    return (
        math.isfinite(abs(np.vdot(x, x))) if x.flags.c_contiguous else bool(np.isfinite(unrepeated(x)).all())
    )


def masked(share: Value, mask: Value) -> Selected:
    """The share that a rule made of a cotangent with this mask, cleared of NaN where that was not selected."""
    if isinstance(share, Selected):
        return share.within(mask)
    share = dense(share)
    if type(share) is np.ndarray and _is_finite(share):
        return Selected(share, mask)  # rules are linear in g, so finite entries outside the mask are zero
    return Selected(np.where(mask, share, 0), mask)
