"""Second derivatives where a magnitude is zero. Magnitudes are `abs`, `norm`, `hypot` and `std`.

A magnitude t = |x| has slope 0 at its kink, by convention. The chain rule would then make the curvature of
any function of t zero there, although t² = x² is smooth and has curvature 2. Two things prevent that:

- `kinked` makes the curvature NaN at the kink.
- A square's share g · 2t is not multiplied out. When it reaches the magnitude, t · (x / t) becomes x, so the
  kink never enters, and the curvature is right.

Both act only in a backward pass that is itself being differentiated.
"""

import copy
import functools
from typing import Any

import numpy as np

from ..array.gradients import conjugate
from ..array.layers import layers_of
from ..array.tensor import Tensor
from ..core.graph import Node, Shares, dense, pull, unbroadcast
from ..core.op import Function, Kind, Op, Plan, Shape, Value
from ..core.tensor import apply
from .basic import BROADCAST_TO, DIVIDE, MATMUL, MULTIPLY, NEGATIVE, TRANSPOSE, broadcast_to, elementwise
from .declare import Composite
from .elementwise import CAST, COPY, POWER, SQUARE, cast, keep
from .indexing import INDEX
from .selection import Selected, masked, split
from .shapes import RESHAPE

# An op is known here by its rules, because `detect_anomaly` gives each node its own copy of the op.
_HALF_SQUARE_RULES: dict[object, tuple[Function, ...]] = {}
_MOVES = {op.rules for op in (INDEX, RESHAPE, TRANSPOSE, BROADCAST_TO, COPY, CAST)}
_SCALES = {op.rules for op in (MULTIPLY, DIVIDE, NEGATIVE)}
_FARTHEST = 8
"""How many ops may lie between a magnitude and its square. With no limit, a loop would take quadratic time."""


def magnitude(op: Op, *half_square_rules: Function) -> Op:
    """Declare that `op` gives a magnitude y. The rules are those of y² / 2, which has no kink."""
    _HALF_SQUARE_RULES[op.rules] = half_square_rules
    return op


def outer_node(x: Value) -> Node | None:
    """The node of a value that a rule was given. It has one only if the backward pass is being differentiated."""
    nodes = [part._node for part in layers_of(x) if isinstance(part._node, Node)]
    return nodes[0] if nodes else None


_kinked = Composite(
    "kinked",
    Kind.ELEMENTWISE,
    lambda share, _x, _at_kink: share,
    (
        lambda g, _y, _share, _x, _at_kink: g,
        lambda g, _y, _share, _x, at_kink: keep(g * np.nan, at_kink),
        None,
    ),
)


def kinked(share: Value, x: Value, y: Value) -> Value:
    """The `share` of `x` in the magnitude `y`, unchanged, but with a slope of NaN by `x` wherever `y` is zero."""
    return apply(_kinked, share, x, y == 0) if isinstance(x, Tensor) and outer_node(x) else share


def _absolute_vjp(g: Value, y: Value, x: Value) -> Value:
    slope = np.conjugate(x) / np.where(y == 0, 1, y) if x.dtype.kind == "c" else np.sign(x)
    return kinked(g * slope, x, y)


ABSOLUTE = magnitude(elementwise(np.absolute, _absolute_vjp), lambda g, _y, x: g * conjugate(x))


def _path_to_magnitude(node: Node | None) -> list[Node]:
    """The nodes from `node` back to a magnitude, if all between only move entries or scale them by constants."""
    path: list[Node] = []
    while node is not None and node.parents and len(path) <= _FARTHEST:
        path.append(node)
        if node.op.rules in _HALF_SQUARE_RULES:
            return path
        sources = [parent for parent in node.parents if parent]
        is_linear = node.op.rules in _MOVES | _SCALES and (node.op.rules != DIVIDE.rules or node.parents[0])
        node = sources[0] if is_linear and len(sources) == 1 else None
    return []


class TimesOutput(Selected):
    """The cotangent `factor * output + rest`, for the node that gave `output`. `rest` may be None."""

    def __init__(self, factor: Value, output: Value, rest: Value = None) -> None:
        self.factor, self.output, self.rest = factor, output, rest
        self.shape, self.dtype = factor.shape, factor.dtype

    def multiplied_out(self) -> Value:
        factor, mask = split(self.factor)
        product = factor * self.output if mask is None else masked(factor * self.output, mask)
        return product if self.rest is None else product + self.rest

    @functools.cached_property
    def value(self) -> Value:
        return dense(self.multiplied_out())

    def split(self) -> tuple[Value, Value]:
        return split(self.multiplied_out())

    def within(self, mask: Value) -> "TimesOutput":
        rest = None if self.rest is None else masked(self.rest, mask)
        return TimesOutput(masked(self.factor, mask), self.output, rest)

    def absorb(self, other: Value) -> "TimesOutput":
        factor, rest = self.factor, self.rest
        if isinstance(other, TimesOutput):
            factor, other = factor + other.factor, other.rest
        if other is not None:
            rest = other if rest is None else rest + other
        return TimesOutput(factor, self.output, rest)

    def unbroadcast(self, shape: Shape, dtype: np.dtype[Any]) -> Any:
        rest = None if self.rest is None else unbroadcast(self.rest, shape, dtype)
        return TimesOutput(unbroadcast(self.factor, shape, dtype), self.output, rest)

    def pull(self, node: Node) -> Shares:
        """Go straight to the arguments of the magnitude, if there is one behind `node`."""
        path = _path_to_magnitude(node)
        if not path:
            return pull(node, self.multiplied_out())
        factor = self.factor
        for step in path[:-1]:
            ((parent, factor),) = pull(step, factor)
            if (
                step.op.rules in _SCALES
            ):  # for an output k t, the scale comes in once by the rule and once with t
                ((parent, factor),) = pull(step, factor)
            factor = unbroadcast(factor, parent.shape, parent.dtype)
        smooth = copy.copy(path[-1])
        smooth.rules = [(i, _HALF_SQUARE_RULES[smooth.op.rules][i]) for i, _ in smooth.rules]
        return pull(smooth, factor) + ([] if self.rest is None else pull(node, self.rest))


# The ways to write a square. Each keeps its plain rule for all but magnitudes.

_plain_square: Any = SQUARE.rules[0]
_plain_power: Any = POWER.rules[0]


def is_magnitude(x: Value) -> bool:
    return x.dtype.kind == "f" and bool(_path_to_magnitude(outer_node(x)))


def _square_vjp(g: Value, _y: Value, x: Value) -> Value:
    if isinstance(x, Tensor) and is_magnitude(x):
        return TimesOutput(g * 2, x)
    return _plain_square(g, _y, x)


def _power_vjp(g: Value, _y: Value, x: Value, p: Value) -> Value:
    """From p = 2 up, the share g p xᵖ⁻¹ has a factor x to give."""
    if not (isinstance(x, Tensor) and g.dtype.kind == "f" and is_magnitude(x)):
        return _plain_power(g, _y, x, p)
    if type(p) in (int, float):
        if p < 2:
            return _plain_power(g, _y, x, p)
        return TimesOutput(g * p if p == 2 else g * p * x ** (p - 2), x)
    p = cast(p, g.dtype)
    has_factor = p >= 2
    factor = masked(keep(g, has_factor) * p * x ** keep(p - 2, has_factor), has_factor)
    rest = masked(keep(_plain_power(g, _y, x, p), ~has_factor), ~has_factor)
    return TimesOutput(factor, x, rest)


def _is_same_magnitude(a: Node, b: Node) -> bool:
    """Whether these are one node, or two calls such as those in `abs(x) * abs(x)`."""
    is_repeat = a.op.rules == b.op.rules and [*a.parents] == [*b.parents] and all(a.parents)
    return a is b or (a.op.rules in _HALF_SQUARE_RULES and is_repeat and a.kwargs == b.kwargs)


def _scale(multiple: Node, base: Node) -> float | None:
    """k, if `multiple` is k * base for a plain number k other than zero."""
    if multiple.op.rules != MULTIPLY.rules or multiple.args is None:
        return None
    for parent, k in zip(multiple.parents, multiple.args[::-1]):
        if parent and _is_same_magnitude(parent, base) and type(k) in (int, float, np.float64) and k:
            return float(k)
    return None


def _product_vjp(g: Value, own: Value, other: Value) -> Value:
    """The share of `own` in `own * other`. That is a square if one is a multiple of the other, as in `0.5 * t * t`."""
    if is_magnitude(other) and isinstance(own, Tensor) and is_magnitude(own):
        mine: Any = outer_node(own)
        theirs: Any = outer_node(other)
        if _is_same_magnitude(mine, theirs):
            return TimesOutput(g, own)
        if k := _scale(theirs, mine):
            return TimesOutput(g * k, own)
        if k := _scale(mine, theirs):
            return TimesOutput(g / k, own)
    return g * other


SQUARE.rules = (_square_vjp,)
POWER.rules = (_power_vjp, POWER.rules[1])
# Only a product of two variables can be a square, so other products pay nothing for the test.
MULTIPLY.plans["++"] = Plan(
    [
        (0, lambda g, _y, a, b: _product_vjp(g, a, b) if isinstance(b, Tensor) else g * b),
        (1, lambda g, _y, a, b: _product_vjp(g, b, a) if isinstance(a, Tensor) else g * a),
    ],
    reads_output=False,
    read=[0, 1],
    unread=[],
)


def _dot_rule(position: int) -> tuple[int, Function]:
    plain: Any = MATMUL.rules[position]

    def rule(g: Value, _y: Value, a: Value, b: Value) -> Value:
        if isinstance(a, Tensor) and a.ndim == b.ndim == 1 and is_magnitude(a):
            return _product_vjp(broadcast_to(g, a.shape), *((b, a) if position else (a, b)))
        return plain(g, _y, a, b)

    return position, rule


MATMUL.plans["++"] = Plan([_dot_rule(0), _dot_rule(1)], reads_output=False, read=[0, 1], unread=[])
