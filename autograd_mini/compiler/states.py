"""Tensors from outside a traced function, whose values and gradients it may read and write."""

from typing import TYPE_CHECKING

import numpy as np

from ..array.layers import is_data, is_leaf, layers_of, reaches_a_leaf
from ..array.tensor import Tensor
from ..core.graph import EAGER, NOT_KEPT, Node, countdown
from ..core.modes import current_context
from ..core.op import OPS, Value
from ..core.tensor import wrap
from .program import Var

if TYPE_CHECKING:
    from .trace import Trace


class State:
    """A Tensor from outside. The trace reads and writes a stand-in, and leaves the Tensor itself alone."""

    def __init__(self, trace: "Trace", tensor: Tensor) -> None:
        self.tensor = tensor
        self.captured = False  # reached other than as an argument
        self.initial = trace.input(tensor._value)
        self.initial._node.name = tensor.name
        self.leaf = TracedLeaf(trace, tensor._node) if is_leaf(tensor) else None
        self.stand_in = (
            wrap(self.initial, self.leaf) if self.leaf else wrap(tensor._value, self.initial._node, Tensor)
        )
        self.stand_in._name = tensor.name
        is_computed = tensor._node is not None and not self.leaf
        self.has_a_graph = is_computed and current_context().paused < 0 and reaches_a_leaf(tensor._node)

    @property
    def joined_a_graph(self) -> bool:
        """Whether the function has given it a value that has a graph, or has changed its `requires_grad`."""
        return self.stand_in._node is not self.leaf if self.leaf else not is_data(self.stand_in)

    @property
    def written(self) -> bool:
        return layers_of(self.stand_in)[-1]._node is not self.initial._node


class TracedLeaf(Node):
    """A leaf that notes whether the function needs its old gradient, and whether it sets a new one."""

    __slots__ = ("current", "initial", "original", "read", "trace", "written")

    def __init__(self, trace: "Trace", original: Node) -> None:
        self.layer, self.order, self.parents = EAGER, next(countdown), []
        self.shape, self.dtype = original.shape, original.dtype
        self.trace, self.original = trace, original
        self.initial: Var | None = None
        self.current: Value = None
        self.read = self.written = False

    def hand_over(self) -> None:
        """The trace is over, so a graph that outlives it must lead on to the real leaf."""
        self.op, self.parents, self.rules = OPS[np.positive], [self.original], [(0, lambda g, _out: g)]
        self.output, self.args, self.kwargs = None, (), {}

    @property
    def grad(self) -> Value:
        if self.parents:
            return NOT_KEPT
        if not self.read and not self.written:
            self.read, old = True, self.original.grad
            self.current = None if old is None else self.trace.input(old)
            self.initial = None if old is None else self.current._node
        return self.current

    @grad.setter
    def grad(self, value: Value) -> None:
        self.current, self.written = value, True

    @property
    def changed(self) -> bool:
        """`p.grad *= 0.5` and `p.grad[0] = 0` change the gradient in place."""
        return self.written or (self.initial is not None and self.current._node is not self.initial)
