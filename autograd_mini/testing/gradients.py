"""`gradcheck`: the engine's derivatives of a function, against finite differences of its values."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .. import jvp, no_grad, vjp
from .differences import Array, KinkError, Verdict
from .points import Function, Point, entry_name, packed, unpacked, width

SMALL = 64
"""Arrays of up to this many entries are checked entry by entry, and larger ones along random directions."""
DIRECTIONS = 3


def gradcheck(f: Function, *args: Any, order: int = 1) -> None:
    """Raise AssertionError unless reverse and forward mode agree with finite differences, up to `order`.

    Arguments and results may be nested containers of arrays of any shape. Floating-point and complex
    leaves are differentiated, and the others are held fixed. A point with no derivative raises `KinkError`.

    >>> gradcheck(lambda x, n: np.tanh(x) ** n, np.array([0.5, 2.0]), 3, order=2)
    """
    __tracebackhide__ = True
    if not isinstance(order, int) or order < 1:
        raise ValueError(f"order must be a positive integer, not {order!r}.")
    rng = np.random.default_rng(0)
    with no_grad():  # Tensors that f closes over are constants here
        point = Point.of(f, args)
        for done in range(order):
            point = _gradient_of(point, rng) if done else point
            _Check(point, rng, f" at order {done + 1}" if done else "").run()


def _random(rng: np.random.Generator, *shape: int) -> Array:
    """Never near 0, which would hide an entry, nor 1, which would hide a rule that forgets `g`."""
    return np.copysign(rng.uniform(0.4, 0.9, shape), rng.normal(size=shape))


@contextmanager
def _rules_on_tensors() -> Iterator[None]:
    """For rules that have already run on arrays. NumPy reports `array[i] = tensor` as a ValueError of its own."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise NotImplementedError(
            f"A rule runs on plain arrays only, so it cannot be differentiated itself: {error}"
        ) from error


def _gradient_of(point: Point, rng: np.random.Generator) -> Point:
    cotangent = unpacked(_random(rng, point.y.size), point.outputs)

    def gradient(*inputs: Any) -> Any:
        pullback = vjp(point.listed, *inputs)[1]
        with _rules_on_tensors():
            return pullback(cotangent)

    higher = Point(gradient, point.given, point.names, point.arguments)
    higher.output_names = [f"grad_{name}" for name in point.names]
    return higher


class _Check:
    def __init__(self, point: Point, rng: np.random.Generator, order: str) -> None:
        self.point, self.rng, self.order = point, rng, order
        count = point.y.size
        self.weights = None if count <= SMALL else _random(rng, DIRECTIONS, count)
        self.owners = np.repeat(point.arguments, [width(array) for array in point.inputs])
        self.blur = 0.0

    def run(self) -> None:
        point = self.point
        if not np.isfinite(point.y).all():
            place = int(np.argmin(np.isfinite(point.y)))
            name = entry_name(point.output_names, point.outputs, place)
            raise AssertionError(f"{name} is {point.y[place]}{self.order}, so it has no derivative to check.")
        if not np.allclose(point.evaluate(point.x), point.y, rtol=1e3 * point.eps, atol=0):
            raise ValueError("The function gave two different values at one point. Seed it on each call.")
        if not point.y.size or not point.x.size:
            return
        rows = self.reverse(point.inputs)
        for direction in self.directions(SMALL):
            self.compare("Reverse", lambda v: rows[:, v != 0] @ v[v != 0], direction, self.weights)
        try:
            for direction in self.directions(0):
                self.compare("Forward", self.forward, direction, None)
        except NotImplementedError as error:
            warnings.warn(f"Only reverse mode was checked. {error}", stacklevel=3)
        if any(given.dtype != wide.dtype for given, wide in zip(point.given, point.inputs)):
            self.compare_precisions(rows)
        if self.blur > 1e-3 * max(1, abs(rows * point.scale).max()):
            warnings.warn("Rounding in the function's value could hide an error of 0.1%.", stacklevel=3)

    def reverse(self, inputs: list[Array]) -> Array:
        """The Jacobian's rows, or `weights` times them."""
        point = self.point
        pullback = vjp(point.listed, *inputs)[1]
        seeds = np.eye(point.y.size) if self.weights is None else self.weights
        factors = -abs(_random(self.rng, len(seeds)))
        factors[1::2] *= -1
        return np.array(
            [packed(pullback(unpacked(c * u, point.outputs))) / c for c, u in zip(factors, seeds)]
        )

    def forward(self, direction: Array) -> Array:
        point = self.point
        with _rules_on_tensors():
            return packed(jvp(point.listed, point.inputs, unpacked(direction, point.inputs))[1])

    def directions(self, small: int) -> Iterator[Array]:
        """Each moves one leaf only, so that a leaf with small slopes cannot hide behind another."""
        scale, start = self.point.scale, 0
        for count in map(width, self.point.inputs):
            for part in (
                np.eye(count) if count <= small else _random(self.rng, DIRECTIONS if small else 1, count)
            ):
                direction = np.zeros_like(scale)
                direction[start : start + count] = part * scale[start : start + count]
                if direction.any():
                    yield direction
            start += count

    def compare(self, mode: str, claim: Callable[[Array], Array], v: Array, weights: Array | None) -> None:
        verdict = self.point.judge(v, claim(v), weights)
        if verdict.right.all():
            self.blur = max(self.blur, verdict.uncertainty.max())
            return
        # Halve the direction for as long as one half still fails, to find the entry at fault.
        while len(places := np.flatnonzero(v)) > 1:
            first = np.where(np.arange(v.size) < places[len(places) // 2], v, 0)
            for half in first, v - first:
                if not (narrower := self.point.judge(half, claim(half), weights)).right.all():
                    v, verdict = half, narrower
                    break
            else:
                break
        raise self.failure(mode, v, claim(v), verdict, weights is not None)

    def failure(self, mode: str, v: Array, claim: Array, verdict: Verdict, weighted: bool) -> AssertionError:
        wrong = ~verdict.right & (verdict.kink == 0)
        row, places = int(np.argmax(wrong if wrong.any() else ~verdict.right)), np.flatnonzero(v)
        what = self.derivative(None if weighted else row, places)
        unit = v[places[0]] if len(places) == 1 else 1
        claimed, slope, kink = claim[row] / unit, verdict.slope[row] / unit, verdict.kink[row] / abs(unit)
        if kink == 0 and (misuse := self.misuse_of_g(row, v / unit)):
            return AssertionError(f"{what} is wrong. {misuse}. Finite differences give {slope + 0:.7g} × g.")
        if kink == 0:
            return AssertionError(
                f"{what} is wrong. {mode} mode gives {claimed + 0:.7g}, but finite differences give {slope + 0:.7g}."
            )
        reason = (
            "the function jumps there, or its domain ends"
            if np.isnan(kink)
            else f"the slope is {round(slope - kink / 2, 9) + 0:.6g} from the left "
            f"and {round(slope + kink / 2, 9) + 0:.6g} from the right"
        )
        return KinkError(
            f"{what} cannot be checked, because the point is on a kink: {reason}. "
            f"{mode} mode gives {claimed + 0:.7g}. Check at a point nearby."
        )

    def misuse_of_g(self, row: int, v: Array) -> str:
        """A rule must be linear in g. If it is not, dividing g out again leaves a number that it never gave."""
        point = self.point
        seed = np.eye(1, point.y.size, row)[0] if self.weights is None else self.weights[row % DIRECTIONS]
        pullback = vjp(point.listed, *point.inputs)[1]
        with np.errstate(all="ignore"):
            shares = np.array([packed(pullback(unpacked(g * seed, point.outputs))) for g in (1, 0, -2)])
            one, zero, other = shares[:, v != 0] @ v[v != 0] + 0
        if not np.isfinite([one, zero, other]).all():
            return ""
        if zero:
            return f"A rule ignores g: reverse mode gives {one:.7g} for g = 1, and {zero:.7g} for g = 0"
        if not np.isclose(other, -2 * one, rtol=1e-3, atol=0):
            return f"A rule is not linear in g: reverse mode gives {one:.7g} for g = 1, but {other:.7g} for g = -2"
        return ""

    def derivative(self, row: int | None, places: Array) -> str:
        point = self.point
        top = (
            "(a random mix of outputs)" if row is None else entry_name(point.output_names, point.outputs, row)
        )
        first, last = (entry_name(point.names, point.inputs, places[end]) for end in (0, -1))
        bottom = first if len(places) == 1 else f"(a random mix of {first} to {last})"
        return f"In argument {self.owners[places[0]]}{self.order}, ∂{top}/∂{bottom}"

    def compare_precisions(self, rows: Array) -> None:
        """The rules passed in float64. In the user's own dtype they must give the same, to its rounding."""
        point = self.point
        dtype = max((array.dtype for array in point.given), key=lambda dtype: float(np.finfo(dtype).eps))
        eps = float(np.finfo(dtype).eps)
        narrow = self.reverse(point.given)
        size = np.maximum(abs(point.y) if self.weights is None else abs(self.weights) @ abs(point.y), 1)
        allowed = 1e3 * eps * abs(rows).max(1, keepdims=True)
        allowed = allowed + 16 * eps * size[:, None] / np.clip(point.scale, 1e-100, 1)
        for _ in range(8):  # an ill-conditioned gradient moves as much when its input moves by one rounding
            wrong = ~(abs(narrow - rows) <= allowed) & (point.scale > 0)
            if not wrong.any():
                return
            nudged = unpacked(point.x * (1 + 4 * eps * _random(self.rng, point.x.size)), point.given)
            allowed = np.fmax(allowed, 8 * abs(self.reverse(nudged) - narrow))
        row, place = map(int, np.argwhere(wrong)[0])
        raise AssertionError(
            f"{self.derivative(row if self.weights is None else None, np.array([place]))} is wrong in {dtype}. "
            f"Reverse mode gives {narrow[row, place]:.7g}, but finite differences give {rows[row, place]:.7g}."
        )
