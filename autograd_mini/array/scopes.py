"""Layers that last for one call of a transform."""

from typing import Any

import numpy as np

from ..core.graph import Layer
from ..core.modes import levels
from ..core.op import Op, Shape, Value
from ..core.tensor import dispatch, wrap
from .layers import live
from .stand_ins import StandIn


class Scope(Layer):
    """A layer that a transform opens, and closes when the user's function returns."""

    tensor_type = StandIn
    differentiates = False
    has_numbers = True  # not so in a loop's body, which is traced once for all trips

    def __init__(self, records: bool = False, level: int | None = None) -> None:
        super().__init__(next(levels) if level is None else level, records)
        self.open = True

    def close(self) -> None:
        self.open = self.records = False

    def interpret(self, op: Op, values: list[Value], nodes: list[Any], kwargs: dict[str, Any]) -> Value:
        if self.open:
            return self.process(op, values, nodes, kwargs)
        # A Tensor has outlived its transform, in a list perhaps. It is now just the value that it held.
        args = [live(wrap(value, node)) if node else value for value, node in zip(values, nodes)]
        return dispatch(op, args, kwargs)

    def process(self, op: Op, values: list[Value], nodes: list[Any], kwargs: dict[str, Any]) -> Value:
        """Apply `op` to the `values` of its arguments. `nodes` has None for each that is not of this layer."""
        raise NotImplementedError

    def reveal(self, tensor: Value, what: str) -> None:
        """Raise if it would mislead to hand out the numbers inside `tensor`, to do `what` with them."""


class Placeholder:
    """The node of a layer that keeps no graph. It gives a Tensor the shape and dtype that the user sees."""

    __slots__ = ("dtype", "layer", "name", "shape")
    name: str | None

    def __init__(self, layer: Layer, shape: Shape, dtype: np.dtype[Any]) -> None:
        self.layer, self.shape, self.dtype = layer, shape, dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)
