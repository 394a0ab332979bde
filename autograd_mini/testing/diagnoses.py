"""What a wrong gradient has to do with the right one. A diagnosis is given only if undoing it repairs every entry."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .differences import Array


@dataclass(eq=False)
class Parameter:
    name: str
    value: Array
    yours: Array | None
    right: Array
    tolerance: Array  # inf for an entry that was not checked

    def accepts(self, gradient: Array | None) -> bool:
        return gradient is not None and gradient.shape == self.right.shape and not self.misses(gradient).any()

    def misses(self, gradient: Array) -> Array:
        return ~(abs(gradient - self.right) <= self.tolerance)

    def matches(self, reference: Array) -> bool:
        """Whether the user's gradient would pass if this were the right one."""
        return replace(self, right=reference).accepts(self.yours)

    def is_comparable(self) -> bool:
        yours = self.yours
        return yours is not None and yours.shape == self.right.shape and bool(np.isfinite(yours).all())

    def clipped_at(self) -> float | None:
        """The round number at which the user's gradient is clipped, if that is all that is wrong with it."""
        if self.yours is None or not self.is_comparable() or self.right.dtype.kind == "c":
            return None
        limit = float(abs(self.yours).max(initial=0))
        return (
            limit
            if limit and limit == float(f"{limit:.2g}") and self.matches(self.right.clip(-limit, limit))
            else None
        )

    def worst(self) -> tuple[int, ...]:
        """The index of the largest error that counts."""
        assert self.yours is not None
        errors = np.where(self.misses(self.yours), abs(self.yours - self.right), -1)
        return tuple(map(int, np.unravel_index(np.argmax(errors), errors.shape)))


def diagnose(p: Parameter, others: Sequence[Parameter], batch: int | None) -> str:
    """The mistake that the numbers show, or an empty string."""
    if p.yours is None:
        return "missing"
    if not np.isfinite(p.yours).all():
        return "contains NaN or inf"
    fits = p.yours.shape == p.right.shape
    shape = "" if fits else f"has shape {p.yours.shape}"
    if not p.yours.any() or p.accepts(np.zeros_like(p.right)):
        return shape or ("should be zero" if p.yours.any() else "all zero")
    for mistake, repaired in _rearrangements(p.yours, p.right.shape):
        if p.accepts(repaired):
            return mistake
    for other in others:
        if _variety(other) > 1 and other.accepts(p.yours):
            return f"is the gradient of {other.name}"
    for mistake, repaired in _rearrangements(p.yours, p.right.shape):
        if factor := _factor(p, repaired, batch):
            return f"{mistake}, and {factor}" if mistake else factor
    if _variety(p) > 1 and (limit := p.clipped_at()):
        return f"clipped at ±{limit:g}"
    if fits and _variety(p) > 2 and p.value.any():
        decay = _ratio(p.yours - p.right, p.value * np.isfinite(p.tolerance))
        if p.accepts(p.yours - decay * p.value):
            return f"off by {decay:.4g} × {p.name}, as a weight decay term would be"
    return shape


def _rearrangements(yours: Array, shape: tuple[int, ...]) -> Iterator[tuple[str, Array]]:
    """Each way to bring `yours` to `shape`, with the mistake that it undoes."""
    if yours.size == math.prod(shape) and (yours.shape == shape or yours.squeeze().shape == _squeezed(shape)):
        yield "" if yours.shape == shape else f"right values in shape {yours.shape}", yours.reshape(shape)
    if yours.ndim > 1 and yours.mT.shape == shape:
        yield "transposed", yours.mT
    if yours.ndim > 2 and yours.shape == shape:
        yield "flipped, as a convolution's kernel is", yours[..., ::-1, ::-1]
    for count in range(1, yours.ndim + 1):
        for axes in itertools.combinations(range(yours.ndim), count):
            if all(yours.shape[i] > 1 for i in axes) and _squeezed(yours.sum(axes).shape) == _squeezed(shape):
                which = f"axis {axes[0]}" if count == 1 else f"axes {axes}"
                yield f"missing sum over broadcast {which} of {yours.shape}", yours.sum(axes).reshape(shape)


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(n for n in shape if n != 1)


def _factor(p: Parameter, yours: Array, batch: int | None) -> str:
    named = {-1.0: "sign flipped"}
    if batch:
        named[batch] = f"too large by a factor of {batch}, the batch size"
        named[1 / batch] = f"too small by a factor of {batch}, the batch size"
        named |= {-factor: f"sign flipped and {named[factor]}" for factor in (batch, 1 / batch)}
        named[batch**-2] = f"too small by a factor of {batch**2}, the batch size squared"
    named = {factor: f"off by a constant factor of {factor}" for factor in (2, 0.5)} | named
    for factor, text in named.items():
        if p.accepts(yours / factor):
            return text
    factor = _ratio(yours, p.right)
    # Any one number is some multiple of any other, so an arbitrary factor needs a second witness.
    if factor and _variety(p) > 1 and p.accepts(yours / factor):
        whole = round(1 / factor)
        fraction = f"1/{whole}" if whole > 2 and p.accepts(yours * whole) else f"{factor:.6g}"
        return f"off by a constant factor of {fraction}"
    return ""


def _ratio(a: Array, b: Array) -> float:
    """The real c for which c·b is nearest to a."""
    size = abs(b).max()
    return float(np.vdot(b / size, a / size).real / np.vdot(b / size, b / size).real)


def _variety(p: Parameter) -> int:
    """How many clearly different magnitudes the right gradient has, not counting zero."""
    sizes = np.sort(abs(p.right), axis=None)
    return int(
        np.sum(np.diff(sizes, prepend=0) > 10 * p.tolerance.max(initial=0, where=np.isfinite(p.tolerance)))
    )
