"""Seeing through a Tensor's layers, down to its numbers.

Inside transforms, a Tensor's value is another Tensor, and so on inwards: one for each transform that it
depends on, the newest outermost. Below those comes the eager graph, and below that, under `jit`, the trace.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..core.graph import EAGER, Node
from ..core.modes import Mode, current_context, levels
from ..core.op import Shape, Value
from ..core.tensor import Tensor, wrap
from .advice import why_not
from .inputs import NUMBERS
from .refusals import ConversionError


class Substitution(Mode):
    """A mode that has everything use other Tensors in place of the user's, as `jit` does while it traces."""

    def substitute(self, tensor: Tensor) -> Tensor:
        raise NotImplementedError


class Deferred:
    """A value under `jit` whose numbers have not been computed, and may never be."""

    __slots__ = ("blank", "dtype", "shape")
    blank: Value  # of the right type, shape and dtype, but with meaningless numbers
    shape: Shape
    dtype: np.dtype[Any]

    def compute(self) -> Value:
        raise NotImplementedError


def computed(value: Value) -> Value:
    return value.compute() if isinstance(value, Deferred) else value


def live(tensor: Tensor) -> Any:
    """The Tensor to use now for `tensor`: up to date, rid of finished transforms, and perhaps a substitute."""
    if tensor._link is not None:
        tensor._link.refresh(tensor)
    _shed_finished_layers(tensor)
    for mode in current_context().modes:
        if isinstance(mode, Substitution):
            tensor = mode.substitute(tensor)
    return tensor


def _shed_finished_layers(tensor: Tensor) -> None:
    while (node := tensor._node) is not None and node.layer is not EAGER and not node.layer.open:
        node.layer.reveal(tensor, "Using it")
        inner = tensor._value
        if isinstance(inner, Tensor):
            tensor._value, tensor._node = inner._value, inner._node
        else:
            tensor._value, tensor._node = np.asarray(inner)[()] if type(inner) in NUMBERS else inner, None
    if type(inner := tensor._value) is not np.ndarray and isinstance(inner, Tensor):
        _shed_finished_layers(inner)
        if inner._node is None:
            tensor._value = inner._value


def alias(value: Value) -> Value:
    """Another Tensor with the same value and graph, which later writes to `value` will not reach."""
    if not isinstance(value, Tensor):
        return value
    value = live(value)
    return wrap(value._value, value._node, value._result_type)


def held(value: Value) -> Value:
    """`value` as a higher layer holds it: a plain array, or a Tensor that nobody else can write to."""
    if not isinstance(value, Tensor):
        return value
    value = live(value)
    return value._value if value._node is None else wrap(value._value, value._node)


def constant(value: Value, tensor_type: type[Tensor] | None = None) -> Any:
    """`value`, which nobody else may hold, as a Tensor."""
    if isinstance(value, Tensor):
        return value
    tensor = wrap(value, None, tensor_type or EAGER.tensor_type)
    tensor._created_at = next(levels)
    return tensor


def layers_of(value: Value) -> list[Tensor]:
    """The nested Tensors in `value` that have a node, outermost first."""
    parts = []
    while isinstance(value, Tensor):
        if value._node is not None:
            parts.append(value)
        value = value._value
    return parts


def peek(value: Value) -> Value:
    """The numbers inside `value`, just to look at. To compute with them, see `numbers`."""
    value = live(value) if isinstance(value, Tensor) else value
    while isinstance(value, Tensor):
        value = value._value
    return value.compute() if isinstance(value, Deferred) else value


def outline(value: Value) -> Value:
    """As `peek`, for those who need only the type, shape and dtype. The numbers may be meaningless."""
    value = live(value) if isinstance(value, Tensor) else value
    while isinstance(value, Tensor):
        value = value._value
    return value.blank if isinstance(value, Deferred) else value


def as_text(tensor: Tensor) -> Value:
    """The numbers inside `tensor`, to make text of. Text can steer a program, so `jit` must know."""
    for part in filter(is_data, layers_of(live(tensor))):
        part._node.layer.reveal(part, "Formatting")
    return peek(tensor)


def numbers(tensor: Tensor, what: str, explicit: bool = False) -> Value:
    """The array inside `tensor`, unless `what` would lose something by taking it.

    An `explicit` request, such as `.numpy()`, may leave the eager graph behind, except inside `jit`.
    """
    value, paused = live(tensor), current_context().paused
    while isinstance(value, Tensor):
        node = value._node
        if isinstance(node, Node):
            is_harmless = node.layer.level <= paused or (
                explicit and node.layer is EAGER and not is_traced(value)
            )
            if not is_harmless and reaches_a_leaf(node):
                raise ConversionError(why_not(what))
        elif node is not None:
            node.layer.reveal(value, what)
        value = value._value
    return value


def is_leaf(tensor: Tensor) -> bool:
    """Whether `backward` will give `tensor` a gradient without being asked to retain it."""
    return tensor._node is not None and tensor._node.layer is EAGER and not tensor._node.parents


def is_data(tensor: Tensor) -> bool:
    """Whether `tensor` is a constant to the eager graph and to every transform above it."""
    return tensor._node is None or tensor._node.layer.level < EAGER.level


def is_traced(value: Value) -> bool:
    """Whether `value` depends on the input of a program that `jit` will run on other numbers."""
    return isinstance(value, Tensor) and any(map(is_data, layers_of(live(value))))


def reaches_a_leaf(node: Node) -> bool:
    """Whether a gradient could still flow from `node`, through nodes that `backward` has not freed."""
    stack, seen = [node], {node, None}
    while stack:
        node = stack.pop()
        if not node.parents:
            return True
        if node.args is not None:
            fresh = set(node.parents) - seen
            seen |= fresh
            stack += fresh
    return False


def ancestors(roots: Iterable[Node]) -> list[Node]:
    """`roots` and all the nodes that they were computed from, nearest first."""
    nodes = list(dict.fromkeys(roots))
    seen = {*nodes, None}
    for node in nodes:  # grows as it goes
        for parent in node.parents:
            if parent not in seen:
                seen.add(parent)
                nodes.append(parent)
    return nodes
