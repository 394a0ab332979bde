"""How each value came about. Equal computations are one `Expression`, so `is` compares formulas."""

from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ....array.layers import alias, layers_of, peek
from ....core.op import Op, Shape, Value
from ....core.tensor import Tensor
from ....ops.basic import TRANSPOSE
from ....ops.shapes import RESHAPE
from ...program import Var
from ..naming import traced


@dataclass(eq=False, repr=False)
class Expression:
    value: Value  # what to compute with: a Tensor, an array or a number
    op: Op | None = None
    args: tuple["Expression", ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    number: float | None = None  # set for a real constant whose entries are all the same
    is_constant: bool = False
    is_backward: bool = False  # first computed by a derivative rule

    @property
    def example(self) -> np.ndarray[Any, Any]:
        """Its entries, for the arguments that `explain` was given."""
        return example(self.value)

    @property
    def shape(self) -> Shape:
        return tuple(self.example.shape)

    def inside(self, *ops: Op) -> "Expression | None":
        """x, if this is one of `ops` applied to x."""
        return self.args[0] if self.op in ops else None

    def beside(self, op: Op, number: float) -> "Expression | None":
        """x, if this is `op(x, number)` or `op(number, x)`."""
        if self.op is not op:
            return None
        return next((x for x, other in self.either_way() if other.number == number), None)

    def either_way(self) -> tuple[tuple["Expression", ...], ...]:
        return self.args, self.args[::-1]

    def unshaped(self) -> "Expression":
        """The same entries in the same order, as they were before any reshaping."""
        x = self
        while x.op is RESHAPE or (x.op is TRANSPOSE and x.example.size in x.shape):
            x = x.args[0]
        return x

    def as_constant(self) -> Value:
        """A constant in its place, if its entries are all the same."""
        return None if uniform(self.example) is None else np.array(self.example)[()]

    def is_constant_along(self, axis: int, ndim: int) -> bool:
        """Whether it repeats along `axis`, when it is broadcast to `ndim` axes."""
        return self.shape[axis - ndim] == 1 if ndim - axis <= len(self.shape) else True


def example(value: Value) -> np.ndarray[Any, Any]:
    return np.asarray(peek(value))


def is_variable(value: Value) -> bool:
    """Whether `value` depends on an input of the trace, or has a gradient."""
    return any(not isinstance(part._node, Var) or part._node.value is None for part in layers_of(value))


def uniform(array: np.ndarray[Any, Any]) -> float | None:
    """The real number that fills `array`, if one does."""
    is_filled = array.size and array.dtype.kind in "biuf" and (array == array.flat[0]).all()
    return float(array.flat[0]) if is_filled else None


def reduced_axis(total: Expression) -> int | None:
    """The axis of a reduction that ran along just one. Axes of length 1 do not count."""
    axes = [axis for axis in total.kwargs["axis"] if total.args[0].shape[axis] > 1]
    return axes[0] if len(axes) == 1 else None


def shaped(x: Value, shape: Shape) -> Value:
    return x if x.shape == shape else x.reshape(shape)


class Expressions:
    """The expression behind each Tensor. What has been cut off from its gradient has another one."""

    def __init__(self, backward_steps: Container[Var | None]) -> None:
        self.known: dict[Hashable, Expression] = {}
        self.backward_steps = backward_steps

    def of(self, value: Value) -> Expression:
        value = alias(value)  # the caller may yet write to its Tensor
        if is_variable(value):
            return self.known.setdefault(value._node, Expression(value))
        array = example(value)
        if (number := uniform(array)) is None:
            return Expression(value, is_constant=True)
        key: Any = type(value), array.dtype, array.shape, number
        if key not in self.known:
            self.known[key] = Expression(
                array.copy() if type(value) is np.ndarray else value, number=number, is_constant=True
            )
        return self.known[key]

    def record(self, op: Op, args: Sequence[Value], kwargs: dict[str, Any], out: Tensor) -> Expression:
        if is_variable(out) and out._node not in self.known:
            made = Expression(
                alias(out),
                op,
                tuple(map(self.of, args)),
                kwargs,
                is_backward=traced(out) in self.backward_steps,
            )
            self.known[out._node] = self.known.setdefault((op, made.args, repr(kwargs)), made)
        return self.of(out)


Rewrite = Callable[[Expression], Value | None]
"""Gives the same value in a plainer form, or None. It sees rewritten arguments, and its result is rewritten too."""


class Rewrites(defaultdict[Op | None, list[Rewrite]]):
    """The rewrites to try on the result of each op."""

    def __init__(self) -> None:
        super().__init__(list)

    def of(self, *ops: Op) -> Callable[[Rewrite], Rewrite]:
        def register(rewrite: Rewrite) -> Rewrite:
            for op in ops:
                self[op].append(rewrite)
            return rewrite

        return register
