"""The graph, and the backward walk over it."""

import itertools
from collections.abc import Iterable
from heapq import heappop, heappush
from typing import Any

import numpy as np

from .cotangents import Partial, add, fit, masked_rules
from .modes import current_mode
from .op import Function, Op, Shape, Value

NOT_KEPT: Any = object()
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
    """What the nodes of all layers have in common."""

    __slots__ = ("dtype", "layer", "name", "shape")

    def __init__(self, layer: Layer, shape: Shape, dtype: np.dtype[Any]) -> None:
        self.layer = layer
        self.shape = shape
        self.dtype = dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)


class Node(Stamp):
    """One application of an op or, with no op, a leaf. It holds values and other nodes, never a user's Tensor."""

    __slots__ = ("grad", "op", "order", "parents", "saved")
    op: Op | None
    parents: list[Any]
    saved: tuple[tuple[tuple[int, Function], ...], Value, list[Value], dict[str, Any]] | None
    grad: Value

    def __init__(self, layer: Layer, shape: Shape, dtype: np.dtype[Any]) -> None:
        super().__init__(layer, shape, dtype)
        self.op = self.saved = self.grad = None
        self.parents = []
        self.order = next(countdown)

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
    queue = [(node.order, node) for node in pending]
    queue.sort()
    found = {}
    watch = current_mode().watch
    while queue:
        node = heappop(queue)[1]
        g, mask, op = pending.pop(node), None, node.op
        if node.grad is not NOT_KEPT:
            if isinstance(g, Partial):
                g, mask = g.resolve(with_mask=masked or op is not None)
            found[node] = Partial(g, mask) if masked and mask is not None else g
        elif isinstance(g, Partial) and op and not op.takes_masks:
            g, mask = g.resolve(with_mask=True)
        if op is None:
            continue
        if node.saved is None:
            raise RuntimeError(
                f"backward has already freed this graph (at {op.name}). "
                "Pass retain_graph=True to the first backward, or compute the value again."
            )
        rules, out, args, kwargs = node.saved
        if not retain:
            node.saved = None
        parents = node.parents
        if mask is not None or op.joint:
            rules = masked_rules(op, rules, parents, mask, g, out, args, kwargs)
        for position, rule in rules:
            parent = parents[position]
            share = rule(g, out, *args, **kwargs) if kwargs else rule(g, out, *args)
            if share.shape != parent.shape or share.dtype is not parent.dtype:
                share = fit(share, parent.shape, parent.dtype)
            if watch:
                watch.backward(op, g, share)
            if parent in pending:
                pending[parent] = add(pending[parent], share)
            else:
                pending[parent] = share
                heappush(queue, (parent.order, parent))
    return found
