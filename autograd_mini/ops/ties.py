"""Second derivatives at a tie in `maximum`, `max` and their kin. See `kinks` for magnitudes.

A tie shares its slope evenly, so the chain rule would give a function of it the curvature along the mean of
the branches: none at all for max(x, −x)². In a backward pass that is itself being differentiated:

- A square gets the mean of the branches' curvatures, which is right whenever they agree.
- `maximum(x, -x)` is |x|, so any other function of it has curvature NaN at 0.
- A magnitude of zero that loses to something larger, as in `np.maximum(norm(x), eps)`, puts no kink in the result.
"""

from typing import Any

import numpy as np

from ..array.tensor import Tensor
from ..core.graph import Node, dense
from ..core.op import OPS, Op, Shape, Value
from .basic import MULTIPLY, NEGATIVE, restored
from .elementwise import keep
from .kinks import is_magnitude, kinked, magnitude, outer_node
from .reductions import MAX, MIN
from .selection import Selected

_SUBTRACT = OPS[np.subtract]
_MOST_SEARCHED = 64


def _made_by(node: Node, op: Op) -> bool:
    return bool(node.parents) and node.op.rules == op.rules


def _negates(a: Node, b: Node) -> bool:
    """Whether `a` is written as -b or -1 * b, or they are u - v and v - u, up to constants."""
    if _made_by(a, _SUBTRACT) and _made_by(b, _SUBTRACT):
        return [*a.parents] == [*b.parents][::-1]
    if _made_by(a, MULTIPLY):
        return b in a.parents and any(type(k) in (int, float) and k == -1 for k in a.args or ())
    return _made_by(a, NEGATIVE) and b in a.parents


def _is_a_shift(g: Value, pair: set[Node]) -> bool:
    """Whether the extreme of `pair` is subtracted from one of them, as in a log-sum-exp, where it cancels."""
    nodes = [outer_node(g)]
    for node in nodes:  # grows as it goes
        if node is None or len(nodes) > _MOST_SEARCHED:
            continue
        if _made_by(node, _SUBTRACT):
            first, second = node.parents
            if first in pair and second and set(second.parents) == pair:
                return True
        nodes += [parent for parent in node.parents if parent not in nodes]
    return False


def _is_absolute_value(g: Value, own: Value, other: Value) -> bool:
    a, b = outer_node(own), outer_node(other)
    if not (a and b):
        return False
    return (_negates(a, b) or _negates(b, a)) and not _is_a_shift(g, {a, b})


def extreme_of_two(op: Op) -> None:
    """Declare that `op` picks one of its arguments, by symmetric rules that do not read the output."""
    plain: Any = op.rules[0]

    def share(g: Value, _y: Value, own: Value, other: Value) -> Value:
        result = plain(g, _y, own, other)
        return Selected(result, ~(own < other)) if op is OPS[np.maximum] and is_magnitude(own) else result

    def rule(g: Value, _y: Value, own: Value, other: Value) -> Value:
        if not isinstance(own, Tensor):
            return plain(g, _y, own, other)
        if _is_absolute_value(g, own, other):
            return kinked(dense(plain(g, _y, own, other)), own, own - other)
        return share(g, _y, own, other)

    def half_square_rule(g: Value, _y: Value, own: Value, other: Value) -> Value:
        with np.errstate(invalid="ignore"):  # an infinite loser is about to be discarded
            return share(g * own, _y, own, other)

    op.rules = (rule, lambda g, _y, a, b: rule(g, _y, b, a))
    magnitude(op, half_square_rule, lambda g, _y, a, b: half_square_rule(g, _y, b, a))


def _extreme_of_many(op: Op) -> None:
    plain: Any = op.rules[0]

    def among_winners(share: Value, y: Value, x: Value, axis: Shape) -> Value:
        if op is MAX and isinstance(x, Tensor) and is_magnitude(x):
            return Selected(share, ~(x < restored(y, x.shape, axis)))
        return share

    def rule(g: Value, y: Value, x: Value, axis: Shape, keepdims: bool) -> Value:
        return among_winners(plain(g, y, x, axis, keepdims), y, x, axis)

    def half_square_rule(g: Value, y: Value, x: Value, axis: Shape, keepdims: bool) -> Value:
        winners = keep(x, x == restored(y, x.shape, axis))
        return among_winners(plain(g, y, x, axis, keepdims) * winners, y, x, axis)

    op.rules = (rule,)
    magnitude(op, half_square_rule)


extreme_of_two(OPS[np.maximum])
extreme_of_two(OPS[np.minimum])
_extreme_of_many(MAX)
_extreme_of_many(MIN)
