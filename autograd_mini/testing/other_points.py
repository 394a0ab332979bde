"""Points besides the user's own at which to compare, and when a difference there is not the user's fault."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from .comparisons import DISPUTED, KINK, Comparison
from .diagnoses import Parameter
from .differences import Array
from .estimates import NotFiniteError
from .points import packed

OUTSIDE_THE_DOMAIN = ValueError, ArithmeticError, AssertionError


def off_kinks(comparison: Comparison) -> Comparison:
    """Zero biases put a relu exactly on its kink, where every convention is valid. Nearby, only one slope is."""
    excuses = set() if comparison.passes else set(map(comparison.second_opinion, comparison.wrong()))
    if not excuses & {KINK, DISPUTED}:
        return comparison
    rng, values = np.random.default_rng(0), comparison.values
    sizes = [abs(value).mean() if value.any() else 0.01 for value in values]
    moved = _cast([v + 0.01 * size * rng.normal(size=v.shape) for v, size in zip(values, sizes)], values)
    where = comparison.where or "next to your parameters, which are on a kink"
    try:
        nearby = Comparison(comparison.subject, moved, comparison.coarse, where)
    except NotFiniteError:
        return comparison
    return nearby if nearby.passes or KINK in excuses else comparison


def at_unit_scale(given: Comparison) -> Comparison | None:
    """Tiny weights make every activation look linear, and zeros and ones hide a missing term or factor."""
    rng = np.random.default_rng(0)
    values = [_rescaled(value, rng) for value in given.wide]
    try:
        with np.errstate(all="ignore"):
            # With large inputs those weights would saturate the network, which a much higher cost gives away.
            costs = [given.value, given.cost([value / 1000 for value in values])]
            limit = 2 * np.nanmax(np.abs(costs)) + 1 if given.subject.has_layers else np.inf
            for shrink in 1, 3, 10, 30, 100:
                if abs(given.cost(shrunk := [np.asarray(value / shrink) for value in values])) < limit:
                    where = "at a second point, where the parameters are of unit scale"
                    return off_kinks(Comparison(given.subject, _cast(shrunk, given.values), True, where))
    except OUTSIDE_THE_DOMAIN:
        pass
    return None


def _rescaled(value: Array, rng: np.random.Generator) -> Array:
    """The size that keeps a layer's output near 1. Scaling keeps signs, symmetry and zeros, on which f may rely."""
    if not value.any():
        value = value + rng.normal(size=value.shape)
    elif _is_uniform(value):
        return np.asarray(value / abs(value) * rng.uniform(0.5, 0.9, value.shape))
    fan = value.size / min(value.shape) if value.ndim > 1 else value.size
    return np.asarray(value / np.sqrt(max(fan, 2) * np.mean(abs(value) ** 2))) if value.size else value


def _cast(values: Sequence[Any], like: Sequence[Array]) -> list[Array]:
    return [np.asarray(value, array.dtype) for value, array in zip(values, like)]


def _is_uniform(value: Array) -> bool:
    return bool(np.all(value == value.flat[:1]))


def is_unfair(given: Comparison, second: Comparison) -> bool:
    """Whether manual_grad was never meant to be right at the second point."""
    return not second.passes and (
        _is_clipped(second) or _same_answer(given, second) or _keeps_old_values(given, second)
    )


def _is_clipped(comparison: Comparison) -> bool:
    """Recurrent networks clip their gradients on purpose, by entry or by norm, and it was we who made them large."""
    wrong = comparison.wrong()
    return all(p.clipped_at() or _is_cut_to_a_norm([p]) for p in wrong) or _is_cut_to_a_norm(
        comparison.parameters
    )


def _is_cut_to_a_norm(parameters: Sequence[Parameter]) -> bool:
    if not all(p.is_comparable() for p in parameters):
        return False
    yours = np.linalg.norm(packed(p.yours for p in parameters))
    right = np.linalg.norm(packed(p.right for p in parameters))
    is_round = np.isclose(yours, float(f"{yours:.2g}"), rtol=1e-5, atol=0)
    return bool(is_round and 0 < yours < right) and all(
        p.matches(p.right * yours / right) for p in parameters
    )


def _same_answer(a: Comparison, b: Comparison) -> bool:
    """Then manual_grad had its answer ready, and knows of no point but the user's."""
    pairs = [(p.yours, q.yours) for p, q in zip(a.parameters, b.parameters)]
    is_same = all(x is not None and y is not None and np.array_equal(x, y) for x, y in pairs)
    return is_same and any(p.right.any() for p in a.parameters) and a.subject.may_be_cached


def _keeps_old_values(given: Comparison, second: Comparison) -> bool:
    """Whether manual_grad, run at the second point, still holds a value of the forward pass at the user's own."""
    if not given.subject.may_be_cached or not given.recording:
        return False

    def is_among(array: Array, values: Sequence[Array]) -> bool:
        return any(array.shape == v.shape and np.allclose(array, v, rtol=1e-6, atol=0) for v in values)

    steps = given.recording.steps
    inputs = [operand.value for step in steps for operand in step.inputs if not operand.op]
    results = [step.value for step in steps if step.value.size > 1]
    held = [array for array in given.subject.held_at(second.values) if array.dtype.kind in "fc"]
    return any(is_among(array, results) and not is_among(array, inputs) for array in held)


def follows_the_parameters(given: Comparison) -> bool:
    """Whether manual_grad, which is right at the user's point, is right at another that hides just as much.

    What small weights, zeros or ones hide stays hidden with smaller weights and the same zeros and ones. But a
    cache from before the check is out of date there. The signs are flipped, if f allows it, to outdate masks too.
    """
    for factor in (-0.1, 0.1) if given.subject.may_be_cached else ():
        values = [value if _is_uniform(value) else factor * value for value in given.values]
        with suppress(*OUTSIDE_THE_DOMAIN), np.errstate(all="ignore"):
            return off_kinks(Comparison(given.subject, _cast(values, given.values), coarse=True)).passes
    return True
