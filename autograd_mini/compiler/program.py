"""A straight-line program: each variable is an input, a constant, or one op on earlier variables."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..array.inputs import PYTHON_NUMBERS
from ..array.scopes import Placeholder
from ..core.graph import Layer
from ..core.op import Kind, Op, Shape, Value
from ..ops.indexing import ASSIGN
from ..ops.several import Bundle
from ..transforms.custom import UserOp


class Diverged(Exception):
    """A check has failed: with these inputs, the function would not have run the steps that follow."""


def _check(value: Value, expected: Value) -> Value:
    if expected is None or value is expected or _bits(value) == _bits(expected):
        return np.True_
    raise Diverged


def _bits(value: Value) -> object:
    """Unlike `==`, this finds NaN equal to itself, and tells 0.0 from -0.0."""
    array = np.asarray(value)
    return array.item() if array.dtype.hasobject else array.tobytes()  # a Python int can be of any size


CHECK = Op("check", Kind.OPAQUE, _check, ())
"""`check(x, expected=value)` stands where Python was given `x`, and saw `value`. The steps after it rely on that.

With `expected=None` any value passes, and all that matters is whether computing `x` raises.
"""


class Var(Placeholder):
    __slots__ = ("args", "fortran", "kwargs", "op", "value", "weak")

    def __init__(
        self,
        layer: Layer,
        shape: Shape,
        dtype: np.dtype[Any],
        op: Op | None = None,
        args: Sequence["Var"] = (),
        kwargs: dict[str, Any] | None = None,
        weak: bool = False,
    ) -> None:
        self.layer, self.shape, self.dtype = layer, shape, dtype
        self.op, self.args, self.kwargs = op, tuple(args), kwargs or {}
        self.weak = weak  # a Python number, which takes on the precision of what it meets
        self.value: Value = None  # only a constant has one
        self.fortran = False  # an input that was first seen in Fortran order
        self.name = None

    @classmethod
    def like(cls, layer: Layer, example: Value, *step: Any) -> "Var":
        if type(example) in PYTHON_NUMBERS:
            var = cls(layer, (), np.dtype(type(example)), *step)
            var.weak = True
            return var
        return cls(layer, example.shape, example.dtype, *step)

    @classmethod
    def constant(cls, layer: Layer, value: Value) -> "Var":
        var = cls.like(layer, value)
        var.value = value
        return var

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Program(NamedTuple):
    inputs: list[Var]
    steps: list[Var]
    outputs: list[Var]

    def pruned(self) -> "Program":
        """Without the steps that no output or check needs."""
        needed = {*self.outputs, *(step for step in self.steps if step.op is CHECK)}
        for step in reversed(self.steps):
            if step in needed:
                needed.update(step.args)
        return self._replace(steps=[step for step in self.steps if step in needed])

    def writes_in_place(self) -> set[Var]:
        """The assignments that may change their array instead of a copy, which keeps a loop of them linear.

        That array comes from another assignment, and nothing needs it afterwards. A back end must give the
        earlier steps that read it results of their own, not views.
        """
        last_reader = {arg: step for step in self.steps for arg in step.args}
        # A user's op may hold on to its arguments, and so may a bundle of several results.
        holders = [step for step in self.steps if isinstance(step.op, UserOp) or step.dtype == Bundle.dtype]
        kept = {*self.outputs, *(arg for step in holders for arg in step.args)}
        return {
            step
            for x, step in last_reader.items()
            if x.op is step.op is ASSIGN and x not in kept and x not in step.args[1:] and x.size > 1
        }
