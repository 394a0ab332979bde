"""The graph, and the backward walk over it."""

import itertools
from collections.abc import Iterable, Sequence
from heapq import heappop, heappush
from typing import Any, Self

import numpy as np

from .cotangents import Partial, add, fit, shares_of
from .modes import current_mode
from .op import Op, Shape, Value, passes

NOT_KEPT: Any = object()
_PLAIN = frozenset({np.ndarray, np.float64, np.float32})
countdown = itertools.count(0, -1)


class Layer:
    """One interpretation of ops: a gradient graph here, and elsewhere a batch or a trace.

    A Tensor is a value and a node of some layer. When transforms nest, the value is itself a Tensor of
    a lower layer, so each layer sees the others' Tensors as constants.
    """

    __slots__ = ("level", "open")
    differentiates = False

    def __init__(self, level: int) -> None:
        self.level = level
        self.open = True

    def process(self, op: Op, values: list[Value], nodes: list[Any], kwargs: dict[str, Any]) -> Value:
        """Apply `op`. `nodes` has None for each argument that is not of this layer."""
        raise NotImplementedError

    def reveal(self, node: Any, what: str) -> None:
        """Raise if handing out the numbers behind `node` would mislead."""


class Graph(Layer):
    __slots__ = ()
    differentiates = True


EAGER = Graph(0)
"""The graph that `Tensor(..., requires_grad=True)` starts and `backward` walks."""


class Stamp:
    """What the nodes of all layers have in common. It has no `__init__`, which would slow each op."""

    __slots__ = ("dtype", "layer", "name", "shape")
    layer: Layer
    shape: Shape
    dtype: np.dtype[Any]
    name: str | None

    def of(self, layer: Layer, shape: Shape, dtype: np.dtype[Any]) -> Self:
        self.layer, self.shape, self.dtype = layer, shape, dtype
        return self

    @property
    def ndim(self) -> int:
        return len(self.shape)


class Node(Stamp):
    """One application of an op or, with no op, a leaf. It holds values and other nodes, never a user's Tensor."""

    __slots__ = ("grad", "op", "order", "parents", "saved")
    op: Op | None
    parents: tuple[Any, ...]
    saved: tuple[Sequence[tuple[int, Any]], Value, Sequence[Value], Any] | None
    grad: Value
    order: int

    def of(self, layer: Layer, shape: Shape, dtype: np.dtype[Any]) -> Self:
        """Make this a leaf."""
        self.layer, self.shape, self.dtype = layer, shape, dtype
        self.op = self.saved = self.grad = None
        self.parents, self.order = (), next(countdown)
        return self

    def reaches_a_leaf(self) -> bool:
        """Whether a gradient could still flow from here, through nodes that are not freed."""
        stack, seen = [self], {self}
        while stack:
            node = stack.pop()
            if node.op is None:
                return True
            if node.saved is not None:
                fresh = {parent for parent in node.parents if parent is not None and parent not in seen}
                seen |= fresh
                stack += fresh
        return False


def backpropagate(
    seeds: Iterable[tuple[Node, Value]], retain: bool, masked: bool = False
) -> dict[Node, Value]:
    """Carry cotangents back from `seeds`. Return those of the leaves and of the retained nodes.

    With `masked`, a result is a `Partial` if only some of its entries were selected.
    A node is younger than its parents, so taking the youngest first visits each node after all its uses.
    """
    pending: dict[Node, Value] = {}
    for node, g in seeds:
        pending[node] = add(pending[node], g) if node in pending else g
    queue = sorted([(node.order, node) for node in pending if node.op])
    found = {}
    sums: set[Node] = set()  # whose cotangent is an array that was made here, and so can be added to in place
    watch = current_mode().watch
    while queue:
        node = heappop(queue)[1]
        g, mask, op = pending.pop(node), None, node.op
        assert op
        if (
            type(g) not in _PLAIN
            and isinstance(g, Partial)
            and not (op.takes_masks and node.grad is NOT_KEPT)
        ):
            g, mask = g.resolve(with_mask=True)
        if node.grad is not NOT_KEPT:
            found[node] = g
        if node.saved is None:
            raise RuntimeError(
                f"backward has already freed this graph (at {op.name}). "
                "Pass retain_graph=True to the first backward, or compute the value again."
            )
        rules, out, args, kwargs = node.saved
        if not retain:
            node.saved = None
        parents = node.parents
        computed = mask is not None or op.joint  # then `rules` has the shares themselves
        if computed:
            rules = shares_of(op, rules, parents, mask, g, out, args, kwargs or {})
        for position, rule in rules:
            parent = parents[position]
            if computed:
                share = rule
            elif rule is passes:
                share = g
            elif kwargs is None:  # two arguments, in the form of call that Python makes fastest
                share = rule(g, out, args[0], args[1])
            else:
                share = rule(g, out, *args, **kwargs) if kwargs else rule(g, out, *args)
            if share.shape != parent.shape or share.dtype is not parent.dtype:
                share = fit(share, parent.shape, parent.dtype)
            if watch:
                watch.backward(op, g, position, share)
            if parent not in pending:
                pending[parent] = share
                if parent.op:
                    heappush(queue, (parent.order, parent))
            elif type(share) not in _PLAIN or type(total := pending[parent]) is not type(share):
                pending[parent] = add(pending[parent], share)
            elif parent in sums:
                total += share
            else:
                pending[parent] = total + share
                if parent.shape:
                    sums.add(parent)
    for leaf, g in pending.items():
        g, mask = (
            g.resolve(with_mask=masked) if type(g) not in _PLAIN and isinstance(g, Partial) else (g, None)
        )
        found[leaf] = g if mask is None else Partial(g, mask)
    return found
