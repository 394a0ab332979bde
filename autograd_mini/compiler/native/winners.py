"""The gradient of `min` or `max`, kept as one entry for each line instead of an array that is nearly all zeros.

That assumes a single winner in each line, and that all entries are finite. The new program checks this, and raises
the failure flag if it is not so.
"""

import math
from typing import NamedTuple

import numpy as np

from ...core.op import OPS, Kind, Shape, Value
from ...core.tensor import apply
from ...ops.assembly import with_ndim
from ...ops.axes import kept_shape, laid_along, resized
from ...ops.basic import ADD, BROADCAST_TO, MATMUL, MULTIPLY, NEGATIVE, SUBTRACT, SUM, TRANSPOSE
from ...ops.elementwise import CAST, SQUARE, keep
from ...ops.indexing import SCATTER
from ...ops.reductions import MAX, MIN
from ...ops.shapes import RESHAPE
from ...ops.softmax import in_range
from ..program import Program, Var
from .formulas import supported
from .rewriting import Rewriter, failing_if

SHORTEST_LINE, FEWEST_ENTRIES = 12, 10_000
_CHEAP = {ADD, SUBTRACT, MULTIPLY, NEGATIVE, SQUARE, CAST}
_LONGEST_LINE = 1 << 20  # its places must be exact in float32
_DEEPEST = 8


class OneHot(NamedTuple):
    """An array that is zero but for one entry in each line along `axis`: `values`, at `places`.

    Both have as many axes as the array, and length 1 along `axis`. `places` may be broadcast along others too.
    """

    values: Var
    places: Var
    axis: int
    length: int
    origin: Var  # the places as first found


def with_single_winners(program: Program) -> Program:
    """`program` itself, unless assuming single winners saves 15% of its work, which repays the checks."""
    if not any(map(_winning_axis, program.steps)):
        return program
    winners = Winners()
    rewritten = winners.run(program, winners.replace)
    return rewritten if _work(rewritten) < 0.85 * _work(program) else program


def _work(program: Program) -> float:
    """Elementwise steps do not count: they are fused into these."""
    computing = [step for step in program.steps if step.op and step.op.kind in (Kind.PRODUCT, Kind.REDUCTION)]
    return sum(
        step.size * step.args[0].shape[-1] / 2
        if step.op is MATMUL
        else max(x.size for x in (step, *step.args))
        for step in computing
    )


def _winning_axis(step: Var) -> Shape:
    """The axis, if `step` is `x == x.min(axis, keepdims=True)` or the like. Otherwise ()."""
    if step.op is not OPS[np.equal] or step.size < FEWEST_ENTRIES:
        return ()
    x, best = step.args
    extreme = best.args[0] if best.op is RESHAPE else best
    if extreme.op not in (MIN, MAX) or extreme.args[0] is not x or x.dtype.char not in "fd":
        return ()
    axis: Shape = extreme.kwargs["axis"]
    fits = len(axis) == 1 and SHORTEST_LINE <= x.shape[axis[0]] < _LONGEST_LINE
    return axis if fits and best.shape == kept_shape(x.shape, axis) else ()


def _only_place(x: Value, wins: Value, axis: int) -> Value:
    """Each winner adds n + its place, so the total is in range only for exactly one. An inf or NaN adds too much."""
    n = x.shape[axis]
    codes = np.where(
        np.abs(x) < np.inf, keep(laid_along(np.arange(n, 2 * n, dtype=x.dtype), axis, x.ndim), wins), 2 * n
    )
    return in_range(codes.sum(axis, keepdims=True).astype(np.int64) - n, n)


def _finite(x: Value) -> Value:
    """The zeros that are skipped would have made NaN of an inf or NaN."""
    return failing_if(~np.isfinite(x), x) if x.dtype.kind in "fc" else x


class Winners(Rewriter):
    """Follows each one-hot array to the sums that use it. The dense steps stay, for whatever else needs them."""

    def __init__(self) -> None:
        super().__init__()
        self.hot: dict[Var, OneHot] = {}

    def replace(self, step: Var, _old: Var) -> Var | None:
        if axis := _winning_axis(step):
            places = self.traced(lambda x, wins: _only_place(x, wins, axis[0]), step.args[0], step)
            # Made from the places, so that whatever uses them has the check run too.
            ones = self.traced(lambda places: places >= 0, places)
            self.hot[step] = OneHot(ones, places, axis[0], step.shape[axis[0]], places)
        elif step.size and supported(step.dtype) and any(arg in self.hot for arg in step.args):
            found = self._follow(step)
            if not isinstance(found, OneHot):
                return found
            self.hot[step] = found
        return None

    def _follow(self, step: Var) -> OneHot | Var | None:
        x = next(arg for arg in step.args if arg in self.hot)
        hot, other = self.hot[x], step.args[-1] if x is step.args[0] else step.args[0]
        if step.op is SUM:
            return self._shaped(self._summed(hot, step.kwargs["axis"]), step)
        if step.op is MATMUL and x.ndim == other.ndim == 2 and step.dtype.kind == "f":
            is_left = x is step.args[0]
            hot = self._reshaped(hot, x.shape, (*x.shape, 1) if is_left else (1, *x.shape))
            spread = other if is_left else self.traced(lambda other: other[:, :, None], other)
            return self._shaped(self._summed(self._times(hot, spread), (1,)), step)
        if step.op is MULTIPLY:
            hot = self._reshaped(hot, x.shape, (1,) * (step.ndim - x.ndim) + x.shape)
            return self._times(hot, other)
        if step.op is RESHAPE and [n for n in x.shape if n > 1] == [n for n in step.shape if n > 1]:
            return self._reshaped(hot, x.shape, step.shape)
        if step.op is TRANSPOSE:
            axes = step.kwargs["axes"]
            values, places = (
                self.traced(lambda x: x.transpose(axes), part) for part in (hot.values, hot.places)
            )
            return hot._replace(values=values, places=places, axis=axes.index(hot.axis))
        if step.op is BROADCAST_TO and x.ndim == step.ndim:
            shape = resized(step.shape, hot.axis, 1)
            return hot._replace(values=self.traced(lambda x: np.broadcast_to(x, shape), hot.values))
        if step.op in (NEGATIVE, ADD, SUBTRACT) and all(self._is_alike(arg, x) for arg in step.args):
            return hot._replace(values=self._like(step, *(self.hot[arg].values for arg in step.args)))
        return None

    def _is_alike(self, a: Var, b: Var) -> bool:
        if a not in self.hot or a.shape != b.shape or len(set(a.shape) - {1}) < sum(n > 1 for n in a.shape):
            return a is b  # with two axes of one length, shapes would not tell how each was transposed
        first, second = self.hot[a], self.hot[b]
        return (first.origin, first.axis, first.places.shape) == (
            second.origin,
            second.axis,
            second.places.shape,
        )

    def _like(self, step: Var, *args: Var) -> Var:
        """The elementwise `step`, on other arguments."""
        shape = np.broadcast_shapes(*(arg.shape for arg in args))
        self.steps.append(Var(step.layer, shape, step.dtype, step.op, args, step.kwargs))
        return self.steps[-1]

    def _shaped(self, total: OneHot | Var, step: Var) -> OneHot | Var:
        if isinstance(total, OneHot):
            return self._reshaped(total, resized(total.values.shape, total.axis, total.length), step.shape)
        return self.traced(lambda x: _finite(x).reshape(step.shape), total)

    def _reshaped(self, hot: OneHot, shape: Shape, to: Shape) -> OneHot:
        """Add or remove axes of length 1."""
        moves = dict(zip(*([i for i, n in enumerate(lengths) if n > 1] for lengths in (to, shape))))

        def moved(x: Value) -> Value:
            return x.reshape([x.shape[moves[i]] if i in moves else 1 for i in range(len(to))])

        axis = next(new for new, old in moves.items() if old == hot.axis)
        return hot._replace(
            values=self.traced(moved, hot.values), places=self.traced(moved, hot.places), axis=axis
        )

    def _times(self, hot: OneHot, factor: Var) -> OneHot:
        picked = self._picked(factor, hot, _DEEPEST)
        return hot._replace(values=self.traced(np.multiply, hot.values, picked))

    def _picked(self, x: Var, hot: OneHot, depth: int) -> Var:
        """The entries of `x` at the winners' places. Cheap steps are done again on just those."""
        ndim, axis = hot.places.ndim, hot.axis
        shape = (1,) * (ndim - x.ndim) + x.shape
        if shape[axis] == 1:
            return x
        if depth and x.op in _CHEAP and x.size > hot.places.size:
            return self._like(x, *(self._picked(arg, hot, depth - 1) for arg in x.args))
        varying = [i for i, n in enumerate(hot.places.shape) if n > 1]
        others = [i for i in range(ndim) if i not in varying]

        def by_mask(x: Value, places: Value) -> Value:
            return keep(_finite(x), places == laid_along(np.arange(hot.length), axis, ndim)).sum(
                axis, x.dtype, keepdims=True
            )

        def by_index(x: Value, places: Value) -> Value:
            rows = np.moveaxis(with_ndim(_finite(x), ndim), axis, 0).reshape(hot.length, -1)[
                places.reshape(-1)
            ]
            lengths = [hot.places.shape[i] for i in varying] + [1 if i == axis else shape[i] for i in others]
            return rows.reshape(lengths).transpose(np.argsort(varying + others).tolist())

        return self.traced(by_mask if any(shape[i] > 1 for i in varying) else by_index, x, hot.places)

    def _summed(self, hot: OneHot, axes: Shape) -> OneHot | Var:
        """The sum, with its axes kept."""
        if hot.axis in axes:
            return self.traced(lambda values: values.sum(axes, keepdims=True), hot.values)
        varying = [i for i, n in enumerate(hot.places.shape) if n > 1]
        values = self.traced(lambda x: x.sum(tuple(set(axes) - set(varying)), keepdims=True), hot.values)
        if set(axes).isdisjoint(varying):
            return hot._replace(values=values)
        kept = [i for i in varying if i not in axes]
        others = [i for i in range(values.ndim) if i not in varying and i != hot.axis]
        lengths = [values.shape[i] for i in kept]

        def scattered(values: Value, places: Value) -> Value:
            groups = np.arange(math.prod(lengths)).reshape(
                [n if i in kept else 1 for i, n in enumerate(places.shape)]
            )
            places = (places + hot.length * groups).reshape(-1)
            rows = values.transpose(*varying, hot.axis, *others).reshape(len(places), -1)
            total = apply(SCATTER, rows, places, keys=(1,), shape=(groups.size * hot.length, rows.shape[1]))
            total = total.reshape(*lengths, hot.length, *(values.shape[i] for i in others))
            return total.transpose(np.argsort([*kept, hot.axis, *others]).tolist())

        return self.traced(scattered, values, hot.places)
