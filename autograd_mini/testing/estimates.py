"""Finite differences as the reference for one parameter's gradient, where the engine cannot be."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from .diagnoses import Parameter
from .differences import RATIO, Array, Verdict, judge
from .points import precision, widened

COARSE = 1e-4
"""The share of a gradient's largest entry by which a coarse comparison lets any entry differ."""
MOST_ENTRIES, SAMPLE = 500, 20
"""Each entry takes four calls of the cost, so of a larger parameter only a sample is estimated."""
EPS = precision([])


class NotFiniteError(AssertionError):
    """The point is outside the function's domain."""


class Differences:
    """Of `cost` around `x`, where it is `value`. A step is in units of the typical size of x's entries."""

    def __init__(self, cost: Callable[[Array], float], x: Array, value: float) -> None:
        self.cost, self.x, self.value = cost, x, value
        self.unit = float(abs(x).mean()) if x.any() else 0.1

    def change(self, step: Array, t: float) -> Array:
        with suppress(ValueError, ArithmeticError), np.errstate(all="ignore"):  # as outside the domain
            return np.array([self.cost(np.asarray(self.x + t * self.unit * step)) - self.value])
        return np.array([np.nan])

    def estimate(self, step: Array) -> tuple[float, float]:
        """The slope along `step` from central differences of two sizes, and a rough bound on its error."""
        wide, narrow = (
            (self.change(step, t) - self.change(step, -t)).item() / (2 * t * self.unit)
            for t in (1e-4, 1e-4 / RATIO)
        )
        return narrow, 4 * abs(wide - narrow) + 16 * EPS * abs(self.value) / (1e-4 * self.unit)

    def judge(self, step: Array, gradient: Array) -> Verdict:
        """Slower than `estimate` and surer, unless its first try confirms `gradient`."""
        claim = np.array([self.unit * np.vdot(step, gradient).real])
        with np.errstate(all="ignore"):
            return judge(
                lambda t: self.change(step, t), claim, np.array([abs(self.value)]), EPS, 1 / self.unit
            )

    def confirm(self, step: Array, gradient: Array) -> bool:
        slope, error = self.estimate(step)
        is_far_off = abs(np.vdot(step, gradient).real - slope) > 100 * error + 0.01 * abs(slope) and slope
        return not is_far_off and bool(self.judge(step, gradient).right[0])

    def compare(self, name: str, value: Array, yours: Array | None) -> Parameter:
        """Entry by entry is slow, so that waits until a random direction shows something to be wrong."""
        x, rng = self.x, np.random.default_rng(0)
        p = Parameter(name, value, yours, np.zeros_like(x), np.full(x.shape, np.inf))
        coarse = max(COARSE, 1e3 * precision([yours]))
        step = None
        if yours is not None and p.is_comparable():
            steps = (_random_like(x, rng) for _ in range(3 if x.size else 0))
            step = next((step for step in steps if not self.confirm(step, yours)), None)
            if step is None:
                return Parameter(
                    name, value, yours, widened(yours), np.full(x.shape, coarse * abs(yours).max(initial=0))
                )
        for entry in range(x.size) if x.size <= MOST_ENTRIES else rng.choice(x.size, SAMPLE, replace=False):
            p.right.flat[entry], p.tolerance.flat[entry] = self.entry(entry)
        if x.size > MOST_ENTRIES and step is not None and yours is not None and p.accepts(yours):
            entry = self.entry_at_fault(step, yours)
            p.right.flat[entry], p.tolerance.flat[entry] = self.entry(entry)
        p.tolerance += coarse * abs(p.right).max(initial=0)
        # An estimate can be worse than it looks, so the surer method has the last word.
        while yours is not None and p.is_comparable() and not p.accepts(yours):
            step, index = np.zeros_like(x), p.worst()
            error = (yours - p.right)[index]
            step[index] = error / abs(error) if x.dtype.kind == "c" else 1
            if not self.confirm(step, yours):
                break
            p.right[index] = yours[index]
        return p

    def entry(self, place: int) -> tuple[complex, float]:
        step = np.eye(1, self.x.size, place).reshape(self.x.shape)
        slope, error = self.estimate(step)
        if not np.isfinite(error):
            raise NotFiniteError("f is NaN or inf next to this point, so it has no gradient to check here.")
        if self.x.dtype.kind != "c":
            return slope, error
        imaginary, its_error = self.estimate(1j * step)
        return complex(slope, imaginary), error + its_error

    def entry_at_fault(self, step: Array, yours: Array) -> int:
        """Halve a step along which `yours` is wrong, and keep a half that is wrong too."""
        while len(entries := np.flatnonzero(step)) > 1:
            half = step.copy()
            half.flat[entries[len(entries) // 2 :]] = 0
            step = step - half if self.confirm(half, yours) else half
        return int(entries[0])


def _random_like(x: Array, rng: np.random.Generator) -> Array:
    """No entry is near 0, which would hide it."""
    real, imaginary = rng.uniform(0.5, 1, (2, *x.shape)) * rng.choice([-1, 1], (2, *x.shape))
    return np.array(real + 1j * imaginary if x.dtype.kind == "c" else real)
