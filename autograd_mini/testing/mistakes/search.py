"""Trying each mistake, within a budget, and keeping those that fit."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from ..comparisons import Comparison
from ..differences import Array
from ..points import precision
from ..recording import Step
from .activations import between, find_activations, find_softmaxes
from .common import PATH, VAGUE, Mistake
from .factors import (
    partial_factors,
    slopes_left_out,
    spread_maxima,
    wrong_constants,
    wrong_scales,
    wrong_signs,
    wrong_sums,
)
from .mix_ups import MixUps, extra_slopes
from .paths import lost_paths, several_lost_paths
from .products import (
    flipped_kernels,
    missing_transposes,
    neighbours_cotangents,
    updated_too_soon,
    wrong_cotangents,
    wrong_factors,
)
from .slopes import fused_sigmoids, later_slopes, neighbours_slopes, wrong_slopes, wrong_softmaxes

BUDGET = 400_000
"""For the whole search, in units of one op on small arrays."""
FEWEST_TRIALS = 100
"""A model that is too large for this many backward passes is not searched."""


def can_search(comparison: Comparison) -> bool:
    if not all(p.is_comparable() and p.value.dtype.kind == "f" for p in comparison.parameters):
        return False
    return comparison.recording is not None and comparison.recording.work <= BUDGET / FEWEST_TRIALS


class Findings(NamedTuple):
    mistakes: Sequence[Mistake] = ()
    graph: Sequence[Step] = ()
    caveat: str = ""


def find_mistakes(failed: Comparison, other: Comparison | None, explained: bool) -> Findings:
    """The mistakes that give the user's numbers at both points.

    `explained` says that a factor or a rearrangement accounts for each wrong parameter already.
    """
    if other and not other.passes and other.coarse and can_search(other):
        failed, other = other, failed  # at unit scale, different mistakes give clearly different numbers
    if failed.recording and failed.recording.work > BUDGET / FEWEST_TRIALS:
        return Findings(caveat="The model is too large to search for the mistake. Check a smaller one.")
    if not can_search(failed):
        return Findings()
    wrong = [i for i, p in enumerate(failed.parameters) if not p.accepts(p.yours)]
    with np.errstate(all="ignore"):
        search = _Search(failed, wrong, explained)
        found = list(search.fitting(search.mistakes())) or list(
            islice(search.fitting(search.rarer_mistakes()), 1)
        )
        if found and other and can_search(other):
            refuted = _Search(other, wrong, explained).refuted({_key(mistake) for mistake in found})
            found = [mistake for mistake in found if _key(mistake) not in refuted]
    caveat = "The search was cut short, so a mistake that fits may be missing. Check a smaller model."
    return Findings(_distinct(found), search.recording.steps, caveat if search.spent > BUDGET else "")


class _Search:
    def __init__(self, comparison: Comparison, wrong: Sequence[int], explained: bool) -> None:
        assert comparison.recording
        self.comparison, self.recording, self.explained = comparison, comparison.recording, explained
        self.wrong = [self.recording.parameters[i] for i in wrong]
        self.activations = find_activations(self.recording.steps)
        self.softmaxes = find_softmaxes(self.recording.steps)
        # Nobody differentiates a sigmoid or a softmax op by op.
        wholes = [a for a in self.activations.values() if a.curve.slope_from_output], self.softmaxes.values()
        inside = {step for some in wholes for whole in some for step in between(whole.input, whole.output)}
        self.steps = [s for s in self.recording.steps if s not in inside or s.name == "cross_entropy"]
        self.spent = 0.0
        rights = self.recording.gradient({})
        self.cotangents = self.recording.cotangents
        unguarded = self.recording.unguarded_gradient or rights
        self.targets: list[tuple[Array, Array]] = []
        for p, right, other in zip(comparison.parameters, rights, unguarded):
            assert p.yours is not None
            rounding = max(1e-6, 1e3 * precision([p.yours, p.value]))
            tolerance = rounding * abs(p.yours).max(initial=0) + 4 * abs(right - other).max(initial=0)
            tolerance += np.where(np.isfinite(p.tolerance), p.tolerance, 0).max(initial=0)
            # Or a mistake that changes nothing could pass for a small one.
            if not comparison.passes and not p.accepts(p.yours):
                tolerance = min(tolerance, 0.02 * abs(p.yours - right).max())
            self.targets.append((p.yours, tolerance))

    def mistakes(self) -> Iterator[Mistake]:
        """The common ones first, in case the budget runs out."""
        recording, activations, steps = self.recording, self.activations, self.steps
        changed = zip(recording.parameters, self.comparison.left_behind)
        yield from wrong_slopes(activations)
        yield from fused_sigmoids(steps)
        yield from wrong_softmaxes(self.softmaxes)
        yield from wrong_constants(steps)
        yield from missing_transposes(steps)
        yield from lost_paths(steps, self.wrong, recording.is_recurrent)
        yield from updated_too_soon(steps, {step: new for step, new in changed if new is not None})
        yield from slopes_left_out(steps)
        yield from spread_maxima(steps)
        yield from wrong_cotangents(recording, steps, activations)
        yield from neighbours_slopes(activations, recording.is_recurrent)
        yield from later_slopes(activations)
        yield from flipped_kernels(steps)
        yield from neighbours_cotangents(steps, self.cotangents)
        if not self.explained:
            yield from wrong_sums(steps)
            yield from wrong_signs(steps)
        yield from partial_factors(self.wrong, self.comparison.subject.batch_size())
        yield from wrong_factors(steps, activations, recording.is_recurrent)

    def rarer_mistakes(self) -> Iterator[Mistake]:
        """These overlap with each other and with the usual ones, so only the first that fits is named."""
        mix_ups = MixUps(self.steps, self.recording.is_recurrent)
        if len(self.steps) * self.recording.work < BUDGET:
            yield from wrong_scales(self.recording, self.steps, [yours for yours, _ in self.targets])
        if not self.explained:
            yield from several_lost_paths(self.steps)
            yield from extra_slopes(self.steps, self.activations)
            yield from mix_ups.of_slopes(self.activations)
            yield from mix_ups.of_factors()
            yield from mix_ups.of_cotangents(self.cotangents)

    def reproduces(self, mistake: Mistake) -> bool:
        gradients = self.recording.gradient(dict.fromkeys(mistake.steps, mistake.change))
        return all(
            np.all(abs(g - yours) <= tolerance) for g, (yours, tolerance) in zip(gradients, self.targets)
        )

    def fitting(self, mistakes: Iterator[Mistake]) -> Iterator[Mistake]:
        wanted = _sources(self.wrong)
        while self.spent <= BUDGET and (mistake := next(mistakes, None)):
            self.spent += len(mistake.steps)
            if _sources(mistake.spoils) & wanted == wanted:  # it can reach each parameter that is wrong
                self.spent += self.recording.work + 10
                if self.reproduces(mistake):
                    yield mistake

    def refuted(self, keys: set[Hashable]) -> set[Hashable]:
        """Those of `keys` whose mistakes do not give the user's numbers here."""
        if any(not a.z.all() for a in self.activations.values()):
            return set()  # on a kink, the user's convention may differ from the engine's
        fits: dict[Hashable, bool] = {}
        spent = 0
        for mistake in chain(self.mistakes(), self.rarer_mistakes()):
            if (key := _key(mistake)) in keys:
                fits[key] = fits.get(key) or self.reproduces(mistake)
            if (spent := spent + len(mistake.steps)) > BUDGET or (
                len(fits) == len(keys) and all(fits.values())
            ):
                break
        return {key for key, fit in fits.items() if not fit}


def _sources(steps: Sequence[Step]) -> int:
    sources = 0
    for step in steps:
        sources |= step.sources
    return sources


def _key(mistake: Mistake) -> Hashable:
    """What stays the same from one point to another."""
    return mistake.text, tuple(step.index for step in mistake.steps)


def _distinct(mistakes: Sequence[Mistake]) -> list[Mistake]:
    """One of each family: the first wording of a lost path, and otherwise the one that blames the fewest steps."""
    best: dict[Hashable, Mistake] = {}
    for mistake in mistakes:
        rival = best.setdefault(mistake.family, mistake)
        if mistake.family != PATH and set(mistake.steps) < set(rival.steps):
            best[mistake.family] = mistake
    return [mistake for family, mistake in best.items() if family != VAGUE or len(best) == 1]
