"""The cotangent of a matrix that multiplies many vectors, as in an iteration or a recurrence."""

from typing import Any

import numpy as np
from numpy import ndarray
from numpy.typing import NDArray

from ..core.graph import Node, Shares, pull, unbroadcast
from ..core.modes import current_context
from ..core.op import Function, Shape, Value
from .basic import MATMUL, TRANSPOSE
from .selection import Postponed

_SMALLEST_MATRIX = 2048
_MOST_PAIRS = 256


class OuterProducts(Postponed):
    """`rest`, if there is one, plus the outer product of each pair of vectors. All of those are one matrix product."""

    def __init__(self, pairs: list[tuple[NDArray[Any], NDArray[Any]]], rest: Value = None) -> None:
        self.pairs, self.rest = pairs, rest
        self.shape, self.dtype = (len(pairs[0][0]), len(pairs[0][1])), pairs[0][0].dtype

    def dense(self) -> Value:
        columns, rows = map(np.array, zip(*self.pairs))
        total = columns.T.dot(rows)
        if self.rest is not None:
            total += self.rest
        return total

    def __add__(self, other: Value) -> Value:
        if type(other) is ndarray:
            return OuterProducts(self.pairs, other if self.rest is None else self.rest + other)
        if type(other) is not OuterProducts:
            return self.dense() + other
        if len(self.pairs) >= min(_MOST_PAIRS, *self.shape):  # they would soon outweigh the matrix
            return other + self.dense()
        joined = OuterProducts(self.pairs + other.pairs, self.rest)
        return joined if other.rest is None else joined + other.rest

    __radd__ = __add__

    def unbroadcast(self, shape: Shape, dtype: np.dtype[Any]) -> Value:
        return unbroadcast(self.dense(), shape, dtype)

    def pull(self, node: Node) -> Shares:
        if (
            node.op is TRANSPOSE
            and node.args is not None
            and node.kwargs["axes"] == (1, 0)
            and self.rest is None
        ):
            return [(node.parents[0], OuterProducts([pair[::-1] for pair in self.pairs]))]
        return pull(node, self.dense())


def _postponing(position: int, plain: Function) -> tuple[int, Function]:
    def rule(g: Value, _y: Value, a: Value, b: Value) -> Value:
        if type(g) is ndarray and g.ndim == 1:
            vector = a if position else b
            is_plain = type(vector) is ndarray and vector.ndim == 1 and vector.dtype == g.dtype
            if is_plain and min(g.size, vector.size) > 1 and g.size * vector.size >= _SMALLEST_MATRIX:  # noqa: SIM102
                if g.dtype.char in "fd" and not current_context().modes:
                    return OuterProducts([(vector, g) if position else (g, vector)])
        return plain(g, _y, a, b)

    return position, rule


for _wanted in ("+-", "-+", "++"):
    _plan = MATMUL.plans.get(_wanted) or MATMUL.plan(_wanted)
    _plan.rules = [_postponing(position, rule) for position, rule in _plan.rules]
