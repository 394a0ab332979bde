"""Writes, and what they mean for Tensors that NumPy would hold in the same memory.

Values never change, so a write gives its Tensor a new value and passes it up to the bases. The other
views catch up when next used. Where only memory layout decides whether NumPy shares memory, as for
most reshapes, they raise instead.
"""

from typing import Any

import numpy as np

from ..core.graph import EAGER, Node
from ..core.modes import Context, current_context
from ..core.op import FUNCTIONS, Function, Value
from ..core.tensor import Tensor, wrap
from .layers import constant, held, is_data, is_leaf, layers_of, live, outline, reaches_a_leaf
from .refusals import Refusal

WHOLE: Any = object()


class WriteRefused(Refusal, RuntimeError):
    """NumPy would do this, but a gradient would be lost or go stale."""


class View:
    """A Tensor's place in a family that shares memory. The root has no base."""

    __slots__ = ("base", "key", "modes", "paused", "replay", "seen", "writes")

    def __init__(self, writes: list[int], base: Tensor | None, replay: Function | None, key: Any) -> None:
        self.writes = writes  # one counter for the whole family
        self.seen = writes[0]
        self.base, self.replay, self.key = base, replay, key
        context = current_context()  # a view is made again just as it was made at first
        self.paused, self.modes = context.paused, context.modes

    def is_current(self) -> bool:
        return self.seen == self.writes[0]

    def refresh(self, tensor: Tensor) -> None:
        if self.seen == self.writes[0]:
            return
        behind = []
        view: Any = self
        while view is not None and view.seen != view.writes[0]:
            if view.replay is None:
                raise WriteRefused(
                    "This Tensor may share memory with one that was written to since. "
                    "Take a .copy() where you reshaped it, or make the view again after the write."
                )
            behind.append(tensor)
            tensor, view = view.base, view.base._link
        for tensor in reversed(behind):
            view = tensor._link
            base = wrap(view.base._value, view.base._node, EAGER.tensor_type)
            fresh = Context(view.paused, view.modes).run(view.replay, base)
            tensor._value, tensor._node, view.seen = fresh._value, fresh._node, view.writes[0]


def link(view: Value, base: Value, replay: Function | None = None, key: Any = None) -> Value:
    """Declare that NumPy would have `view` share memory with `base`: surely if `replay(base)` remakes it."""
    if isinstance(base, Tensor) and (base._link is not None or not is_scalar(base)):
        if current_context().modes:
            base = live(base)
        if base._link is None:
            base._link = View([0], None, None, None)
        view._link = View(base._link.writes, base, replay, key)
    return view


def is_scalar(tensor: Tensor) -> bool:
    """Whether NumPy would hold an immutable scalar here, not an array."""
    if tensor.shape or tensor._link is not None:
        return False
    value = outline(tensor)
    return type(value) is not np.ndarray or value.ndim > 0


def write(tensor: Tensor, value: Value, key: Any = WHOLE) -> None:
    """`tensor[key] = value` or, with no key, a new value of the same shape and dtype. A refusal changes nothing."""
    chain = _writable_chain(tensor)
    assigned, updates = FUNCTIONS["assigned"], []
    for tensor in chain:
        if key is not WHOLE:
            value = assigned(tensor, key, value, may_overwrite=tensor is chain[-1])
        value = constant(value)
        _check_outlives(tensor, value)
        if not is_leaf(tensor):
            updates.append((tensor, value._value, value._node))
        elif is_data(value):
            updates.append((tensor, held(value), tensor._node))
        else:
            raise WriteRefused("A leaf cannot be given a value from inside grad or vmap.")
        view: Any = tensor._link
        if tensor is not chain[-1]:
            key = view.key if view.key is not None else _places(view)
    if view is not None:
        view.writes[0] += 1
    for tensor, value, node in updates:
        tensor._value, tensor._node = value, node
        if tensor._link is not None:
            tensor._link.seen = tensor._link.writes[0]


def _writable_chain(tensor: Tensor) -> list[Tensor]:
    """`tensor` and the bases that a write to it surely reaches."""
    chain = []
    while True:
        chain.append(tensor := live(tensor))
        _check_writable(tensor)
        view = tensor._link
        if view is None or view.base is None:
            return chain
        if (
            view.base._node is not None
            and current_context().paused < view.base._node.layer.level <= view.paused
        ):
            raise WriteRefused(
                "This view was made inside no_grad, so writing to it here would cut its base's graph."
            )
        if view.replay is None:
            _check_not_a_parameter(view)
            return chain
        tensor = view.base


def _check_outlives(tensor: Any, value: Tensor) -> None:
    """A batch or a checkpoint's value ends with its transform, and would take an older Tensor's data with it."""
    for part in layers_of(value) if hasattr(tensor, "_created_at") else ():
        if not isinstance(part._node, Node) and part._node.layer.level > tensor._created_at:
            raise WriteRefused(
                "A Tensor from outside vmap or checkpoint cannot be given a value from inside. "
                "Return the value from the function, or write to a .copy()."
            )


def _places(view: Any) -> Any:
    """Index arrays that pick the view's entries from its base."""
    shape = view.base.shape
    return (
        tuple(view.replay(np.broadcast_to(grid, shape)) for grid in np.indices(shape, sparse=True))
        or Ellipsis
    )


def _check_writable(tensor: Tensor) -> None:
    node = tensor._node
    if not isinstance(node, Node):
        return
    paused = node.layer.level <= current_context().paused
    if not node.parents and node.layer is not EAGER:
        raise WriteRefused(
            "An argument being differentiated cannot be written to. Start with `x = x.copy()`."
        )
    if not node.parents and not paused:
        raise WriteRefused("A leaf that requires grad can only be updated inside `with ag.no_grad():`.")
    if node.parents and paused and reaches_a_leaf(node):
        raise WriteRefused(
            "Writing to a computed Tensor inside no_grad would cut its graph. Write outside it."
        )


def _check_not_a_parameter(view: Any) -> None:
    while view.base is not None:
        root, view = view.base, view.base._link
        if isinstance(root._node, Node) and not root._node.parents:
            raise WriteRefused(
                "A leaf cannot be written to through a reshaped view. Index it, or take a .copy()."
            )
        if view is None:
            return
