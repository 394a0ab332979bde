"""The record of the operations that ran, and the backward walk over it."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from .modes import current_context
from .op import OPS, Function, Op, Shape, Value

if TYPE_CHECKING:
    from .tensor import Tensor

Shares: TypeAlias = list[tuple["Node", Value]]
"""The parents of a node, each with its share of the node's cotangent."""

NOT_KEPT: Any = object()
"""The `grad` of a node that nobody has asked to keep a gradient for."""

countdown = itertools.count(0, -1)
"""Numbers the nodes as they are made, downwards because a heap gives the smallest first and we want the newest."""


class Layer:
    """One graph (and not a layer of a network). `backward` needs only one, but each `grad` starts another.

    That is how derivatives nest. In grad(grad(f)), the graph that starts later has the higher level, and its
    values are Tensors of the lower one. Its rules run on those, so the lower graph records the backward pass.

    A subclass can give ops another meaning, such as "do this for every example", by turning `records` off and
    defining `interpret`.
    """

    tensor_type: type[Tensor]  # the class of this layer's results

    def __init__(self, level: int, records: bool = True) -> None:
        self.level, self.records = level, records

    def interpret(self, op: Op, values: list[Value], nodes: list[Any], kwargs: dict[str, Any]) -> Value:
        """Apply `op` to unwrapped arguments. `nodes` has None for each that is not of this layer."""
        raise NotImplementedError


EAGER = Layer(level=0)
"""The default graph, which `Tensor(..., requires_grad=True)` starts and `backward` walks."""


@dataclass(init=False, repr=False, eq=False, slots=True)
class Node:
    """How one value came about: an op and its arguments or, for a leaf such as a weight, nothing.

    A node holds values and older nodes, never a user's Tensor. So changing a Tensor later cannot change a
    gradient, and as there are no cycles, a graph is freed as soon as its last Tensor goes.
    """

    layer: Layer
    order: int
    shape: Shape
    dtype: np.dtype[Any]
    grad: Value
    name: str | None  # set only if the user gave one

    op: Op
    parents: Sequence[Any]  # for each argument its node, or None for a constant. A leaf has no arguments.
    rules: list[tuple[int, Function]]
    # What the rules will read. The backward walk drops the first two once it has used them.
    output: Value
    args: Any
    kwargs: Any

    @property
    def ndim(self) -> int:
        return len(self.shape)


def leaf(layer: Layer, shape: Shape, dtype: np.dtype[Any]) -> Node:
    node = Node()
    node.layer, node.order, node.shape, node.dtype = layer, next(countdown), shape, dtype
    node.parents, node.grad = (), None
    return node


def backpropagate(seeds: dict[Node, Value], retain_graph: bool = False) -> dict[Node, Value]:
    """Given the cotangents of some nodes, find those of the leaves, and of the nodes that keep theirs.

    A node's cotangent is the sum of its shares from all the nodes that used it. Those are all newer than it
    is, so if we always take the newest node that is waiting, its sum is complete.
    """
    run_rules, cotangents, kept = current_context().wrap_pull(pull), dict(seeds), {}
    heap = sorted([(node.order, node) for node in cotangents if node.parents])
    while heap:
        _, node = heappop(heap)
        g = cotangents.pop(node)
        if node.grad is not NOT_KEPT:
            kept[node] = dense(g)
        for parent, share in run_rules(node, g):
            if share.shape != parent.shape or share.dtype is not parent.dtype:
                share = unbroadcast(share, parent.shape, parent.dtype)
            if parent in cotangents:
                share = cotangents[parent] + share
            elif parent.parents:
                heappush(heap, (parent.order, parent))
            cotangents[parent] = share
        if not retain_graph:
            node.output = node.args = None
    return kept | cotangents  # only the leaves' are left


def pull(node: Node, g: Value) -> Shares:
    """One step of the chain rule: run the rules of `node` on its cotangent `g`."""
    if node.args is None:
        raise RuntimeError(
            f"backward has already freed this graph (at {node.op.name}). "
            "Pass retain_graph=True to the first backward, or compute the value again."
        )
    if isinstance(g, Cotangent):
        return g.pull(node)
    args, shares = node.args, []
    for position, rule in node.rules:
        if node.kwargs or len(args) != 2:
            share = rule(g, node.output, *args, **node.kwargs)
        else:  # the same call, in the form that Python makes fastest
            share = rule(g, node.output, args[0], args[1])
        if node.op.joint:
            return [
                (parent, part) for parent, part in zip(node.parents, share) if parent and part is not None
            ]
        shares.append((node.parents[position], share))
    return shares


def unbroadcast(g: Value, shape: Shape, dtype: np.dtype[Any]) -> Value:
    """Give a share the shape and dtype of the argument that it belongs to.

    Broadcasting uses one entry in many places, so that entry's share is the sum over those places.
    """
    if isinstance(g, Cotangent):
        return g.unbroadcast(shape, dtype)
    if g.shape != shape:
        g = OPS[np.sum].forward(g, _broadcast_axes(shape, g.shape), False)
        g = g if g.shape == shape else g.reshape(shape)
    if g.dtype != dtype:
        g = (g.real if g.dtype.kind == "c" and dtype.kind != "c" else g).astype(dtype)
    return g


@functools.lru_cache(maxsize=256)
def _broadcast_axes(shape: Shape, full: Shape) -> Shape:
    """The axes that broadcasting added or stretched, to get from `shape` to `full`."""
    added = len(full) - len(shape)
    return (*range(added), *[added + i for i, n in enumerate(shape) if n != full[added + i]])


class Cotangent:
    """Most cotangents are arrays. This is for one that knows more, such as that only one entry is not zero.

    A rule may return one. The walk then leaves it to add itself up, and to run the next node's rules.
    """

    __array_ufunc__ = None  # NumPy's sign that `array + self` should call our __radd__
    shape: Shape
    dtype: np.dtype[Any]

    def pull(self, node: Node) -> Shares:
        raise NotImplementedError

    def unbroadcast(self, shape: Shape, dtype: np.dtype[Any]) -> Cotangent:
        raise NotImplementedError

    def dense(self) -> Value:
        """The same cotangent as an ordinary array."""
        raise NotImplementedError


def dense(g: Value) -> Value:
    return g.dense() if isinstance(g, Cotangent) else g
