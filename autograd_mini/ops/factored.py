"""A cotangent that puts off its arithmetic on large arrays, since what comes next often saves most of it.

No rule changes. A rule is simply run on a `Product`, as it can be on an array or a Tensor.
"""

import itertools
import math
import string
import sys
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.typing import NDArray

from ..array.bulk import FLOATS, LARGE, entrywise, unrepeated
from ..array.inputs import PLAIN_VALUES
from ..core.graph import Node, Shares, _broadcast_axes, pull, unbroadcast
from ..core.modes import current_context
from ..core.op import OPS, Plan, Shape, Value
from .activations import SIGMOID, SOFTPLUS
from .basic import BROADCAST_TO, SUM, broadcast_to, restored
from .elementwise import POWER
from .kernels import add_up, longest_run
from .selection import Postponed

_ARITHMETIC = np.add, np.subtract, np.multiply, np.divide, np.negative, np.power, np.square, np.absolute
_CURVES = np.sqrt, np.exp, np.log, np.log1p, np.sin, np.cos, np.tanh
_ONLY_SCALE_G = {SIGMOID, SOFTPLUS, *(OPS[ufunc] for ufunc in (*_ARITHMETIC, *_CURVES))}
"""The ops whose rules do nothing with `g` but multiply it, divide it and negate it."""
_SCALES = 1e-12, 1e6
"""A number in this range may wait. One that is more extreme is a factor like any other, and is applied in its turn."""


class Product(Postponed):
    """The cotangent `scale * factors[0] * factors[1]`, broadcast to `shape`. It may have fewer factors.

    So the cotangent of a sum stays a number for as long as it can, signs and constants cost no pass over memory,
    and the share of a broadcast argument is summed without being stored.
    """

    def __init__(self, like: Value, scale: float, factors: list[Value], borrows: bool = False) -> None:
        self.shape, self.dtype, self.scale, self.factors = like.shape, like.dtype, scale, factors
        self.borrows = borrows  # whether a factor may be a value of the forward pass

    def _scaled(self, scale: float) -> "Product":
        return Product(self, scale, [*self.factors], self.borrows)

    def _spare(self) -> NDArray[Any] | None:
        """A factor to which nothing else refers, so that it can be overwritten. A caller's local variable counts."""
        for i in range(len(self.factors)):
            # One reference is the list's, and one is the argument of getrefcount.
            if self.factors[i].shape == self.shape and sys.getrefcount(self.factors[i]) == 2:
                x: NDArray[Any] = self.factors[i]
                is_only_view = (
                    type(x.base) is ndarray and sys.getrefcount(x.base) == 2 and x.base.flags.owndata
                )
                if (x.flags.owndata or is_only_view) and x.flags.writeable and x.flags.forc:
                    return x
        return None

    def _scale_is_due(self) -> bool:
        """float32 has too few decades to spare any: the factors alone could overflow, where with the scale they fit."""
        return self.dtype.itemsize == 4 and not 0.1 < abs(self.scale) < 10

    def _join_factors(self) -> None:
        if len(self.factors) == 2:
            if self._scale_is_due() or (self.scale != 1 and 4 * self.factors[0].size <= self.factors[1].size):
                self.factors[0], self.scale = entrywise(np.multiply, self.factors[0], self.scale), 1.0
            spare = self._spare()
            self.factors, self.borrows = [entrywise(np.multiply, *self.factors, spare=spare)], False

    def _multiply_out(self) -> None:
        """Leave one factor, and a scale of 1."""
        self._join_factors()
        if not self.factors:
            self.factors = [self.dtype.type(self.scale)]
        elif self.scale != 1:
            spare = self._spare()
            self.factors, self.borrows = (
                [entrywise(np.multiply, self.factors[0], self.scale, spare=spare)],
                False,
            )
        self.scale = 1.0

    def dense(self) -> Value:
        self._multiply_out()
        if self.factors[0].shape != self.shape:
            return BROADCAST_TO.forward(self.factors[0], self.shape)
        if self.borrows and self._spare() is None:  # it may become a gradient, which its owner can change
            self.factors, self.borrows = [self.factors[0].copy("K")], False
        return self.factors[0]

    def _fits(self, x: Value) -> bool:
        return type(x) in (float, int) or (
            type(x) in PLAIN_VALUES and getattr(x, "dtype", None) is self.dtype
        )

    def __mul__(self, x: Value) -> Value:
        if not self._fits(x):
            return self.dense() * x
        if not getattr(x, "ndim", 0):
            if _may_wait(self.scale * float(x)):
                return self._scaled(self.scale * float(x))
            x = self.dtype.type(x)
        self._join_factors()
        return Product(self, self.scale, sorted([*self.factors, x], key=lambda x: x.size), borrows=True)

    __rmul__ = __mul__

    def __neg__(self) -> Value:
        return self._scaled(-self.scale)

    def __truediv__(self, x: Value) -> Value:
        if not self._fits(x):
            return self.dense() / x
        if not getattr(x, "ndim", 0) and x and _may_wait(self.scale / float(x)):
            return self._scaled(self.scale / float(x))
        self._join_factors()
        if not self.factors or self._scale_is_due():
            self._multiply_out()
        return Product(self, self.scale, [entrywise(np.divide, self.factors[0], x)])

    def __add__(self, other: Value) -> Value:
        """The walk has no more use for either, so the sum may be written over a spare factor of theirs."""
        if type(other) is ndarray:
            other = Product(self, 1.0, [other])
        if type(other) is not Product:
            return self.dense() + other
        self._join_factors()
        other._join_factors()
        if abs(self.scale) != abs(other.scale) or not (self.factors and other.factors):
            self._multiply_out()
            other._multiply_out()
        if self.scale < other.scale:  # so that a difference has no sign left to apply
            self, other = other, self
        spare = self._spare()
        spare = other._spare() if spare is None else spare
        ufunc = np.add if self.scale == other.scale else np.subtract
        return Product(self, self.scale, [entrywise(ufunc, self.factors[0], other.factors[0], spare=spare)])

    __radd__ = __add__

    def unbroadcast(self, shape: Shape, dtype: np.dtype[Any]) -> Value:
        axes = _broadcast_axes(shape, self.shape)
        if self._scale_is_due():
            self._multiply_out()
        factors = [x.reshape((1,) * (len(self.shape) - x.ndim) + x.shape) for x in self.factors]
        summed = [x for x in factors if any(x.shape[i] > 1 for i in axes)]
        if dtype != self.dtype or not summed:
            return unbroadcast(self.dense(), shape, dtype)
        repeats = math.prod([self.shape[i] for i in axes if all(x.shape[i] == 1 for x in summed)])
        total = _sum_of_product(summed, axes)
        for x in factors:
            total = total if any(x is y for y in summed) else entrywise(np.multiply, total, x)
        total = (total * (self.scale * repeats)).reshape(total.shape[len(self.shape) - len(shape) :])
        return total[()] if total.shape == shape else np.broadcast_to(total, shape)

    def pull(self, node: Node) -> Shares:
        if not _takes_products(node):
            return pull(node, self.dense())
        if len(node.rules) > 1:
            self._join_factors()  # or each share would do it again
        shares = [
            (node.parents[position], rule(self, node.output, *node.args)) for position, rule in node.rules
        ]
        return [(parent, self._scaled(self.scale) if share is self else share) for parent, share in shares]


def _may_wait(scale: float) -> bool:
    return _SCALES[0] < abs(scale) < _SCALES[1]


def _takes_products(node: Node) -> bool:
    if node.op not in _ONLY_SCALE_G or node.args is None:
        return False
    are_plain = all(
        x is None or type(x) is Node or type(x) in PLAIN_VALUES for x in (node.output, *node.args)
    )
    return are_plain and not (node.op is POWER and type(node.args[1]) in (int, float) and node.args[1] == 0)


def _row_length(a: Shape, b: Shape, summed: Shape) -> int:
    """How long einsum's inner loop is: it runs over the last axes, for as long as they all play the same part."""
    roles = [(i in summed, m == 1, n == 1) for i, (m, n) in enumerate(zip(a, b))]
    alike = itertools.takewhile(lambda i: roles[i] == roles[-1], reversed(range(len(roles))))
    return math.prod(max(a[i], b[i]) for i in alike)


def _sum_of_product(factors: list[NDArray[Any]], axes: Shape) -> Value:
    """The sum over `axes`, which are kept, of the product of one or two arrays with as many axes as each other."""
    if len(factors) == 1:
        return add_up(factors[0], axes, True)
    a, b = factors
    shape = np.broadcast_shapes(a.shape, b.shape)
    # einsum saves storing the product. But it adds one term after another, and sets up a loop for each row.
    terms, is_dense = math.prod([shape[i] for i in axes]), a.flags.c_contiguous and b.flags.c_contiguous
    if not is_dense or terms > longest_run(a.dtype) or _row_length(a.shape, b.shape, axes) < 16:
        return add_up(entrywise(np.multiply, a, b), axes, True)
    labels = string.ascii_letters[: len(shape)]
    kept = "".join(label for i, label in enumerate(labels) if i not in axes)
    return np.expand_dims(np.einsum(f"{labels},{labels}->{kept}", a, b), axes)


def for_each_term(g: Value, terms: Value, axis: Shape) -> Value:
    """The cotangent of a sum, ready to be multiplied by the slopes of its `terms`."""
    g = restored(g, terms.shape, axis)
    if math.prod(terms.shape) < LARGE or type(g) not in PLAIN_VALUES or current_context().modes:
        return g
    if g.dtype not in FLOATS or g.dtype != terms.dtype:
        return g
    g = unrepeated(g)  # it may be the broadcast cotangent of another sum
    return Product(terms, 1.0, []) * (g if g.size > 1 else g.reshape(()))


def _sum_rule(g: Value, _y: Value, _x: Value, axis: Shape, keepdims: bool) -> Value:
    g = for_each_term(g, _x, axis)
    if type(g) in PLAIN_VALUES and g.shape != _x.shape and not current_context().modes:
        return BROADCAST_TO.forward(g, _x.shape)
    return broadcast_to(g, _x.shape)


SUM.plans["+"] = Plan([(0, _sum_rule)], reads_output=False, read=[], unread=[0])
