"""Differences, integrals, convolutions, interpolation and polynomials."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..array.functions import implements
from ..core.op import Kind, Op, Value
from ..core.tensor import apply, operand
from .axes import along, laid_along, resized, scalar_if_0d, unshared
from .declare import array
from .elementwise import cast, keep
from .selecting import take


@implements(np.diff, view=True)
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Value:
    if n == 0:
        return a
    if n < 0:
        raise ValueError(f"The order of diff cannot be negative, but is {n}.")
    a = array(a)
    axis = normalize_axis_index(axis, a.ndim)
    parts = [array(part) for part in (prepend, a, append) if part is not None]
    if len(parts) > 1:
        a = np.concatenate(
            [x if x.ndim else np.broadcast_to(x, resized(a.shape, axis, 1)) for x in parts], axis
        )
    for _ in range(n):
        later, earlier = along(a, axis, 1), along(a, axis, None, -1)
        a = later != earlier if a.dtype == bool else later - earlier
    return unshared(a)


@implements(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Value:
    steps = diff(array(ary).reshape(-1))
    parts = [array(part) for part in (to_begin, steps, to_end) if part is not None]
    return np.concatenate(parts, None, dtype=steps.dtype) if len(parts) > 1 else steps


def _slopes(f: Value, spacing: Any, axis: int, edge_order: int) -> Value:
    """The slope at each point of the parabola through it and its neighbours."""
    n = f.shape[axis]
    if n <= edge_order:
        raise ValueError(f"gradient needs at least {edge_order + 1} entries along axis {axis}, not {n}.")
    if np.shape(spacing) not in ((), (n,)):
        raise ValueError(f"Coordinates of shape {np.shape(spacing)} do not fit an axis of length {n}.")
    if np.ndim(spacing):
        steps = laid_along(diff(cast(spacing, np.result_type(spacing, 1.0))), axis, f.ndim)
        before, after = along(steps, axis, None, -1), along(steps, axis, 1)
        secants = diff(f, axis=axis) / steps
        inner = (after * along(secants, axis, None, -1) + before * along(secants, axis, 1)) / (before + after)
        first, last = along(secants, axis, None, 1), along(secants, axis, -1)
    else:
        inner = (along(f, axis, 2) - along(f, axis, None, -2)) / (2.0 * spacing)
        first, last = (
            diff(end, axis=axis) / spacing for end in (along(f, axis, None, 2), along(f, axis, -2))
        )
    if edge_order == 2:  # a parabola's secant is the mean of its slopes at the two ends
        first, last = 2 * first - along(inner, axis, None, 1), 2 * last - along(inner, axis, -1)
    return cast(np.concatenate([first, inner, last], axis), f.dtype)


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f = array(f)
    f = cast(f, np.result_type(f.dtype, 1.0))
    axes = range(f.ndim) if axis is None else normalize_axis_tuple(axis, f.ndim)
    spacings = [operand(spacing) for spacing in varargs or [1.0]]
    if len(spacings) == 1 and not np.ndim(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError(f"gradient got {len(spacings)} spacings for {len(axes)} axes.")
    if edge_order not in (1, 2):
        raise ValueError(f"edge_order must be 1 or 2, not {edge_order}.")
    results = tuple(_slopes(f, spacing, i, edge_order) for spacing, i in zip(spacings, axes))
    return results[0] if len(results) == 1 else results


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Value:
    y, steps = array(y), operand(dx)
    if x is not None:
        x = array(x)
        steps = laid_along(diff(x), axis % y.ndim, y.ndim) if x.ndim == 1 else diff(x, axis=axis)
    return (steps * (along(y, axis, 1) + along(y, axis, None, -1))).sum(axis) / 2.0


def _convolve_vjp(g: Value, length: int, other: Value) -> Value:
    return apply(CONVOLVE, g, other[::-1], mode="full" if g.size + other.size - 1 == length else "valid")


CONVOLVE: Op = Op(
    "convolve",
    Kind.OPAQUE,
    np.convolve,
    (
        lambda g, _y, _a, v, mode: _convolve_vjp(g, _a.shape[0], v),
        lambda g, _y, a, _v, mode: _convolve_vjp(g, _v.shape[0], a),
    ),
)


def _convolved(a: Value, v: Value, mode: str, late: bool) -> Value:
    """An even kernel has no middle, so mode "same" starts half a step early, or late."""
    if mode != "same":
        return apply(CONVOLVE, a, v, mode=mode)
    short, long = sorted((a.size, v.size))
    start = (short - 1 + late) // 2
    return apply(CONVOLVE, a, v, mode="full")[start : start + long]


def _signal(x: Any, mode: str) -> Value:
    if mode not in ("full", "same", "valid"):
        raise ValueError(f"mode must be 'full', 'same' or 'valid', not {mode!r}.")
    return np.atleast_1d(array(x))


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Value:
    return _convolved(_signal(a, mode), _signal(v, mode), mode, late=False)


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: str = "valid") -> Value:
    a, v = _signal(a, mode), _signal(v, mode)
    return _convolved(a, v.conj()[::-1], mode, late=v.size > a.size)


@implements(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Value:
    x, xp, fp = (cast(v, np.result_type(v.dtype, float)) for v in map(array, (x, xp, fp)))
    if xp.ndim != 1 or xp.shape != fp.shape or (x.size and not xp.size):
        raise ValueError(f"interp needs xp and fp of one length, at least 1, not {xp.shape} and {fp.shape}.")
    if "c" in (x.dtype.kind, xp.dtype.kind):
        raise TypeError("interp needs real x and xp.")
    if not xp.size:
        return cast(x, fp.dtype).copy()
    if period is not None:
        if period == 0:
            raise ValueError("The period of interp cannot be 0.")
        period, left, right = abs(period), None, None
        x, xp = x % period, xp % period
        order = np.argsort(xp)
        xp, fp = take(xp, order), take(fp, order)
        xp, fp = (
            np.concatenate([xp[-1:] - period, xp, xp[:1] + period]),
            np.concatenate([fp[-1:], fp, fp[:1]]),
        )
    steps = diff(xp)
    slopes = diff(fp) / np.where(steps == 0, np.inf, steps)
    slopes = np.concatenate([slopes, slopes[-1:] if slopes.size else np.zeros(1)])
    segment = np.searchsorted(xp[1:], x, "right")
    slope, run = take(slopes, segment), x - take(xp, segment)
    inside = (
        take(fp, segment) + keep(slope, np.isfinite(slope) | (run != 0)) * run
    )  # exact at the points given
    left, right = (fp[i] if end is None else array(end).reshape(()) for i, end in ((0, left), (-1, right)))
    return scalar_if_0d(np.where(x < xp[0], left, np.where(x > xp[-1], right, inside)))


_unwrap = Op("unwrap", Kind.ALONG_AXIS, np.unwrap, (lambda g, _y, _p, axis, discont, period: g,))


@implements(np.unwrap)
def unwrap(p: Value, discont: Any = None, axis: int = -1, *, period: Any = 2 * math.pi) -> Value:
    discont, period = (x if x is None or type(x) is int else float(x) for x in (discont, period))
    return apply(_unwrap, p, axis=normalize_axis_index(axis, p.ndim), discont=discont, period=period)


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Value:
    p, x = array(p), array(x)
    y = np.zeros(x.shape, x.dtype) if len(p) else np.zeros_like(x)
    for coefficient in p:
        y = y * x + coefficient
    return y


@implements(np.vander)
def vander(x: Value, N: int | None = None, increasing: bool = False) -> Value:
    if x.ndim != 1:
        raise ValueError(f"vander needs a vector, not shape {x.shape}.")
    x = cast(x, np.promote_types(x.dtype, int))
    powers = np.arange(x.size if N is None else N)
    return x[:, None] ** (powers if increasing else powers[::-1])
