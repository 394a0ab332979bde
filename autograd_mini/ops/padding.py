"""`np.pad`: one axis after another, a mode makes the two borders and they are joined on."""

from typing import Any

import numpy as np

from ..array.functions import implements
from ..core.op import Function, Value
from .axes import along, laid_along, resized
from .declare import array
from .elementwise import cast, keep
from .selecting import take

_STATISTICS: dict[str, Function] = {
    "maximum": np.max,
    "minimum": np.min,
    "mean": np.mean,
    "median": np.median,
}
_OPTIONS: dict[str, tuple[str | None, Any]] = {
    "constant": ("constant_values", 0),
    "linear_ramp": ("end_values", 0),
    **dict.fromkeys(_STATISTICS, ("stat_length", None)),
    **dict.fromkeys(("reflect", "symmetric"), ("reflect_type", "even")),
    **dict.fromkeys(("edge", "wrap", "empty"), (None, 0)),
}


def _copied(x: Value, axis: int, width: int, after: bool, mode: str, odd: bool) -> Value:
    n = x.shape[axis]
    places = np.arange(n, n + width) if after else np.arange(-width, 0)
    if mode in ("edge", "wrap"):
        return take(x, places, axis, mode="clip" if mode == "edge" else "wrap")
    turns, steps = np.divmod(places, n if mode == "symmetric" else max(n - 1, 1))
    backwards = turns % 2
    border = take(x, np.where(backwards, n - 1 - steps, steps), axis)
    if not odd:
        return border
    # Each turn mirrors the values in an end point too.
    sign, first, last = (
        laid_along(factor.astype(x.dtype), axis, x.ndim)
        for factor in (1 - 2 * backwards, backwards - turns, backwards + turns)
    )
    ends = [(first, along(x, axis, None, 1)), (last, along(x, axis, -1))]
    return sum((keep(factor * end, factor != 0) for factor, end in ends if factor.any()), sign * border)


def _border(x: Value, axis: int, width: int, after: bool, mode: str, option: Any) -> Value:
    shape = resized(x.shape, axis, width)
    if mode in ("constant", "empty"):
        return np.broadcast_to(cast(array(option), x.dtype), shape)
    if not x.shape[axis]:
        raise ValueError(f"Axis {axis} is empty, so only the modes 'constant' and 'empty' can extend it.")
    if mode == "linear_ramp":
        edge = take(x, -1 if after else 0, axis)
        ramp = np.linspace(option, edge, width, endpoint=False, dtype=x.dtype, axis=axis)
        return np.flip(ramp, axis) if after else ramp
    if mode not in _STATISTICS:
        return _copied(x, axis, width, after, mode, option == "odd")
    length = x.shape[axis] if option is None else min(round(option), x.shape[axis])
    if length < 0:
        raise ValueError("stat_length cannot be negative.")
    near = along(x, axis, x.shape[axis] - length) if after else along(x, axis, None, length)
    value = _STATISTICS[mode](near, axis, keepdims=True)
    return np.broadcast_to(cast(np.round(value) if x.dtype.kind in "iu" else value, x.dtype), shape)


def _widths(pad_width: Any, ndim: int) -> Any:
    if isinstance(pad_width, dict):
        by_axis, pad_width = pad_width, [(0, 0)] * ndim
        for axis, width in by_axis.items():
            pad_width[axis] = np.broadcast_to(width, 2)
    widths = np.asarray(pad_width)
    if widths.dtype.kind not in "iu":
        raise TypeError(f"pad_width must be integers, not {widths.dtype}.")
    if (widths < 0).any():
        raise ValueError("pad_width cannot be negative.")
    return np.broadcast_to(widths, (ndim, 2)).tolist()


@implements(np.pad)
def pad(array: Value, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> Value:
    if mode not in _OPTIONS:
        raise ValueError(f"With Tensors, the mode of pad must be one of {list(_OPTIONS)}, not {mode!r}.")
    name, default = _OPTIONS[mode]
    if kwargs.keys() - {name}:
        raise ValueError(f"pad with mode {mode!r} does not take {sorted(kwargs.keys() - {name})}.")
    x, options = array, _pairs(kwargs.get(name or "", default), array.ndim)
    for axis, widths in enumerate(_widths(pad_width, x.ndim)):
        before, after = (
            [_border(x, axis, width, bool(side), mode, options[axis, side])] if width else []
            for side, width in enumerate(widths)
        )
        if before or after:
            x = np.concatenate([*before, x, *after], axis)
    return x.copy()


def _pairs(option: Any, ndim: int) -> Value:
    """An option for each side of each axis."""
    options = np.array(option) if option is None or isinstance(option, str) else array(option)
    return np.broadcast_to(options, (ndim, 2))
