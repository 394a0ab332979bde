"""What the native passes work on: buffers, strided views of them, and elementwise expressions over those."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ...core.op import Shape
from ..program import Var

DType = np.dtype[Any]
BOOL, INDEX = np.dtype(bool), np.dtype(np.int64)

COSTS = {
    "divide": 6,
    "sqrt": 8,
    "exp": 20,
    "log": 28,
    "tanh": 28,
    "expm1": 40,
    "log1p": 36,
    "sin": 36,
    "cos": 36,
    "tan": 60,
    "arctan": 50,
    "arctan2": 60,
    "sinh": 70,
    "cosh": 50,
    "power": 100,
    "gammaln": 200,
    "psi": 200,
}
"""Rough instruction counts of the dearer operations. Others count 1."""
LIBM_COST = 300
IN_PLACE = ("accumulate", "place", "routine")
"""The kinds of task that change what another has stored. A routine factors the matrix that starts at each point."""
FLOAT32_TERMS = 8192
"""A product or scatter that may add more terms than this to one total keeps that total in float64."""


class Buffer:
    """Memory for one array: in the arena, unless it is a constant or a NumPy array of its own."""

    __slots__ = ("array", "constant", "dtype", "readers", "size", "slab")

    def __init__(self, dtype: DType, size: int, array: Var | None = None, constant: Any = None) -> None:
        self.dtype, self.size = dtype, size
        self.array = array  # the input, output or NumPy result that it is
        self.constant = constant
        self.slab = 0  # if not 0, it holds just one chunk for each thread, this many elements apart
        self.readers = 1  # how many steps of the program use it

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


class Ref(NamedTuple):
    """A view of a buffer, counted in elements. Its shape is that of the loop or variable that it belongs to."""

    buffer: Buffer
    offset: int
    strides: Shape

    def span(self, shape: Shape) -> int:
        """How many different elements it reaches."""
        return math.prod([n for n, stride in zip(shape, self.strides) if stride])

    def along(self, axes: Sequence[int | None]) -> "Ref":
        """With these axes, in this order. None is a new axis that repeats."""
        return Ref(
            self.buffer, self.offset, tuple([0 if axis is None else self.strides[axis] for axis in axes])
        )


def dense_strides(shape: Shape, order: Sequence[int] | None = None) -> Shape:
    """Strides that lay out the axes in `order`, outermost first. Any other axis, or one of length 1, gets 0."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        if shape[axis] != 1:
            strides[axis], step = step, step * shape[axis]
    return tuple(strides)


class Expr:
    """One value for each point of a shape. A load's optional argument is an offset to add, for gathers."""

    __slots__ = ("args", "cost", "detail", "dtype", "gathers", "loads", "op")

    def __init__(self, op: str, dtype: DType, args: Sequence["Expr"] = (), detail: Any = None) -> None:
        self.op, self.dtype, self.args, self.detail = op, dtype, args, detail
        self.loads: tuple[Ref, ...] = (detail,) if op == "load" else ()
        self.gathers: tuple[tuple[Ref, Expr], ...] = ((detail, args[0]),) if op == "load" and args else ()
        self.cost: int = LIBM_COST if op == "libm" else COSTS.get(op, 1) if args else 0
        for arg in dict.fromkeys(args):
            self.cost += arg.cost
            self.loads += arg.loads
            self.gathers += arg.gathers

    @property
    def ref(self) -> Ref | None:
        """Where its values lie, if they are in memory as they are."""
        return self.detail if self.op == "load" and not self.args else None

    def viewed(self, change: Callable[[Ref], Ref]) -> "Expr":
        """The same computation on other views of the same buffers. All rearrangement comes down to this."""
        if not self.loads:
            return self
        new = {arg: arg.viewed(change) for arg in dict.fromkeys(self.args)}
        detail = change(self.detail) if self.op == "load" else self.detail
        return Expr(self.op, self.dtype, [new[arg] for arg in self.args], detail)


def load(ref: Ref) -> Expr:
    return Expr("load", ref.buffer.dtype, (), ref)


def literal(value: Any, dtype: DType) -> Expr:
    return Expr("literal", dtype, (), value)


def converted(expr: Expr, dtype: DType) -> Expr:
    return expr if expr.dtype == dtype else Expr("convert", dtype, (expr,))


@dataclass(slots=True)
class Task:
    """Store `value` at `target` for each point of `shape`.

    `how` is "set", "accumulate" (add to what is there, `at` a further offset), "place" (replace it), the operation
    that combines the values along the `reduced` loops, "running" for each partial sum along one, or "routine".
    """

    shape: Shape  # of the loops, outermost first. The last is vectorised.
    axes: list[int]  # for each loop, the axis of the refs whose stride it takes
    reduced: tuple[bool, ...]
    target: Ref
    value: Expr
    how: str
    at: Expr | None = None
    addend: Ref | None = None  # added to a finished sum, such as the bias of a product


@dataclass(slots=True)
class Call:
    """A step that is left to NumPy. Its arguments are views, or the values of constants."""

    step: Var
    args: list[Any]
    result: Buffer
    parts: dict[Var, Buffer] = field(default_factory=dict)  # of a result that is a bundle
