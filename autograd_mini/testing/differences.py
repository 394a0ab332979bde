"""Judging claimed slopes by finite differences that measure their own error.

No one step suits every function, so a claim that the first step does not confirm is held against a
whole ladder of them. How much neighbouring rungs disagree shows both truncation and rounding.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

RTOL = 1e-5
RESOLUTION = 3e-4  # an estimate this sharp would show an error of 0.1%
MARGIN = 4  # a claim may be this many estimated errors away
RATIO = 2.3  # between rungs; a power of two would make their rounding errors alike
SMALLEST_STEP = 1e-11


class KinkError(AssertionError):
    """The function has no derivative at this point, so its gradient can be neither right nor wrong."""


class Verdict(NamedTuple):
    """One entry for each output."""

    right: Array
    slope: Array
    uncertainty: Array
    kink: Array  # the slope from the right minus that from the left; NaN at a jump or the domain's edge


def judge(change: Callable[[float], Array], claim: Array, size: Array, eps: float, unit: float) -> Verdict:
    """Whether `claim` is the slope at 0 of `change(t)`, which is f(x + t·v) − f(x).

    `size` is |f(x)| and `eps` its precision. t = 1 moves x by its own size, and t = `unit` moves it by 1.
    """
    h = 1e-4 * max(1, unit / 10)
    ahead, behind = change(h) / h, change(-h) / -h
    slope, gap = (ahead + behind) / 2, abs(ahead - behind)
    confirmed = (abs(slope - claim) <= RTOL * abs(claim)) & (gap <= 1e-2 * abs(claim))
    if np.all(confirmed & np.isfinite(claim) & ((claim != 0) | (eps * size / h < 1e-6))):
        return Verdict(confirmed, slope, RTOL * abs(slope), np.zeros_like(slope))
    top = 0.6 * max(1, unit)
    steps = top / RATIO ** np.arange(math.ceil(math.log(top / SMALLEST_STEP, RATIO)))
    ahead, behind = (np.array([change(sign * h) for h in steps]) for sign in (1, -1))
    return _judge_ladder(steps[:, None], ahead, behind, claim, size, eps)


def _judge_ladder(
    steps: Array, ahead: Array, behind: Array, claim: Array, size: Array, eps: float
) -> Verdict:
    """The first axis runs over the rungs, from coarse to fine."""
    flat = (ahead == 0) & (behind == 0)
    tiny = 1e-5 * np.maximum(size, 1)
    # A function that rounds inside is a staircase, flat on a fine scale. A relu is flat on a coarse one too.
    stair = np.maximum(*(np.where(abs(side) > 0, abs(side), np.inf).min(0) for side in (ahead, behind)))
    plateau = (claim == 0) & np.any(flat & (steps > 1e-2), 0)
    noise = np.maximum(eps * size, np.where(flat[-1] & (stair < tiny) & ~plateau, stair / RATIO, 0)) / 2
    slopes, errors = _extrapolate((ahead - behind) / (2 * steps), 2, steps, noise)
    kinks, kink_errors = _extrapolate((ahead + behind) / steps, 1, steps, 4 * noise)

    smooth = abs(kinks) <= RTOL * abs(slopes) + kink_errors
    # Rungs too coarse for the function can agree with each other. A finer one then contradicts them.
    floor = np.fmax.accumulate((slopes - 2 * errors)[::-1])[::-1]
    ceiling = np.fmin.accumulate((slopes + 2 * errors)[::-1])[::-1]
    doubt = np.where((slopes + errors < floor) | (slopes - errors > ceiling), np.inf, errors)
    sharp = (errors <= RESOLUTION * abs(claim)) | (doubt <= 2 * doubt.min(0))
    # Rules round too, and cancellation in them may leave a little of a slope that is exactly zero.
    residue = 16 * eps * np.maximum(abs(np.where(np.isfinite(claim), claim, 0)).max(), flat[: len(slopes)])
    agrees = abs(slopes - claim) <= RTOL * abs(slopes) + errors + residue
    moved = abs(ahead) + abs(behind)
    broken = np.isinf(doubt.min(0)) | ((moved[-1] > tiny) & (2 * moved[-1] > moved[-4]))
    best = doubt.argmin(0), np.arange(len(claim))
    return Verdict(
        np.any(smooth & sharp & agrees, 0) & ~broken,
        slopes[best],
        errors[best],
        np.where(broken, np.nan, np.where(smooth[best], 0, kinks[best])),
    )


def _extrapolate(values: Array, power: int, steps: Array, noise: Array) -> tuple[Array, Array]:
    """Cancel the term in step**power from each pair of rungs, and bound the error that is left."""
    limits = values[1:] + (values[1:] - values[:-1]) / (RATIO**power - 1)
    # Rounding in f is the same size at every step, so what finer rungs show of it counts here too.
    scatter = np.maximum.accumulate((abs(np.diff(limits, axis=0)) * steps[2:])[::-1])[::-1]
    errors = MARGIN * np.maximum(scatter, noise) / steps[2:]
    return limits[:-4], np.where(np.isnan(errors), np.inf, errors)[:-3]  # the finest have too few witnesses
