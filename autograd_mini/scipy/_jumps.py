"""Refusing a derivative that would miss a moving jump.

If f jumps by J at a point τ, then ∫ f changes by J dτ as τ moves. No derivative of f shows that, so we look for
such jumps. A kink does no harm to a first derivative. It is a jump in the integrand of that derivative, though,
and so it is found when the second is taken.
"""

import functools
import heapq
import itertools
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..drop_in import Function, Value
from ..extend import Closure
from ._callbacks import Params, derived, replaced

Array: TypeAlias = NDArray[np.float64]

_NUDGE = 1e-6  # the relative change of the parameters that shows whether a jump moves
_SMALLEST_JUMP = 1e-6  # relative to the size of f
_SUSPECTS = 4  # how many parts of one step are followed at once
_HALVINGS = 60
_FIFTH_DIFFERENCE = np.array([1, -5, 10, -10, 5, -1])


def nudgeable(f: Closure, params: Params, wanted: list[int]) -> Closure | None:
    """`f`, with a last argument that moves the `wanted` parameters by that relative amount. None if `f` is smooth."""

    def call(params: Params, *args: Value) -> Value:
        *variables, nudge = args
        moved = [
            params[i] + nudge * _uneven(params[i], i) * (abs(params[i]) + (params[i] == 0)) for i in wanted
        ]
        return np.ravel(f.bind(replaced(params, wanted, moved))(*variables))

    return None if f.is_smooth else derived(f, call, params)


def _uneven(x: Value, offset: int) -> Value:
    """Weights between 1 and 2 that all differ, so that a nudge also changes ratios and differences."""
    return 1 + np.sqrt(np.arange(np.size(x)) + np.pi * (offset + 1)).reshape(np.shape(x)) % 1


def refuse_moving_jumps_along(name: str, slope: Function, times: Array, states: Array) -> None:
    """For the `nudgeable` slope of an ODE, and the steps of its solver. A jump may also move with the state."""
    start, order = times[0], np.argsort(times)
    times, states, weights = times[order], states[order], _uneven(states[0], -1)

    def along(t: float, nudge: float) -> Value:
        later = np.clip(t + nudge * (t - start), times[0], times[-1])
        i = max(np.searchsorted(times, later), 1)
        share = (later - times[i - 1]) / (times[i] - times[i - 1])
        y = states[i - 1] + share * (states[i] - states[i - 1])
        return slope(t, y * (1 + nudge * weights), nudge)

    refuse_moving_jumps(name, along, times)


@np.errstate(all="ignore")
def refuse_moving_jumps(name: str, f: Callable[[float, float], Value], nodes: Array) -> None:
    """Raise if `f(x, 0)` has a jump between the sorted `nodes` that `f(x, nudge)` has elsewhere."""
    if len(nodes) < 2:
        return
    sizes = np.abs([f(x, 0.0) for x in nodes], dtype=float)
    sizes = np.maximum(sizes[:-1], sizes[1:])
    typical = np.average(np.where(np.isfinite(sizes), sizes, 0), 0, np.diff(nodes))
    for (low, high), size in zip(itertools.pairwise(nodes), sizes):
        at = functools.cache(lambda x: np.array(f(x, 0.0), float))
        # Where large terms cancel, rounding makes jumps too. The nudge shows how large those terms are.
        floor = (
            _SMALLEST_JUMP * (size + typical + 100 * np.abs(f(low, _NUDGE) - at(low))) + np.finfo(float).tiny
        )
        for left, right in _jumps(at, low, high, floor):
            if left == nodes[0] or right == nodes[-1]:  # at a limit, which has a rule of its own
                continue
            jump = at(right) - at(left)
            nudged = sum(f(right, nudge) - f(left, nudge) for nudge in (_NUDGE, -_NUDGE)) / 2
            if np.any(np.abs(nudged - jump) > np.abs(jump) / 100 + floor):
                raise NotImplementedError(
                    f"{name} cannot be differentiated across {left:.6g}, where its callback has a jump that moves "
                    "with a parameter or with the state. For a second derivative, a kink counts too. Integrate the "
                    "two sides separately, with that point as their limit, or use a smooth switch such as np.tanh."
                )


def _jumps(f: Function, low: float, high: float, floor: Array) -> list[tuple[float, float]]:
    """The tiniest intervals across which `f` still jumps by more than `floor`."""

    @functools.cache
    def roughness(interval: tuple[float, float]) -> float:
        """A fifth difference. It is about as large as a jump, and fades fast where `f` is smooth."""
        difference = _FIFTH_DIFFERENCE @ [f(x) for x in np.linspace(*interval, 6)]
        return float(np.fmax.reduce(np.abs(difference) / floor, initial=0))

    suspects = [(low, high)]
    for _ in range(_HALVINGS):
        suspects = [each for each in heapq.nlargest(_SUSPECTS, suspects, roughness) if roughness(each) > 1]
        if all(b - a <= 64 * np.spacing(abs(a)) for a, b in suspects):
            break
        suspects = [half for a, b in suspects for half in ((a, (a + b) / 2), ((a + b) / 2, b))]
    return suspects
