"""Broadcasts, slices and reshapes as changes of offset and strides, which cost nothing at run time."""

import math
from typing import Any

from ...core.op import Shape
from .expressions import Expr, Ref


def broadcast(expr: Expr, shape: Shape, to: Shape) -> Expr:
    """Axes of length 1 have stride 0 already, so only missing axes need adding."""
    missing = (0,) * (len(to) - len(shape))
    return expr.viewed(lambda ref: Ref(ref.buffer, ref.offset, missing + ref.strides)) if missing else expr


def ranges(shape: Shape, key: tuple[Any, ...]) -> list[range | int | None]:
    """A basic index, spelled out: a range or a position for each axis, and None for each new one."""
    key = key if Ellipsis in key else (*key, Ellipsis)
    at, skipped = key.index(Ellipsis), len(shape) - sum(part is not None for part in key) + 1
    lengths = iter(shape)
    parts = (*key[:at], *[slice(None)] * skipped, *key[at + 1 :])
    return [None if part is None else range(next(lengths))[part] for part in parts]


def sliced(ref: Ref, parts: list[Any]) -> Ref:
    offset, strides, old = ref.offset, [], iter(ref.strides)
    for part in parts:
        stride = 0 if part is None else next(old)
        if isinstance(part, int):
            offset += part * stride
        else:
            offset += part.start * stride if part else 0
            strides.append(stride * part.step if part and len(part) > 1 else 0)
    return Ref(ref.buffer, offset, tuple(strides))


def sliced_shape(parts: list[Any]) -> Shape:
    return tuple([1 if part is None else len(part) for part in parts if not isinstance(part, int)])


def reshaped(ref: Ref, shape: Shape, to: Shape) -> Ref | None:
    """The same elements in another shape, if strides can express that."""
    runs: list[tuple[int, int]] = []  # (length, stride) of axes that step as one, innermost first
    for n, stride in zip(shape[::-1], ref.strides[::-1]):
        if runs and stride == math.prod(runs[-1]):
            runs[-1] = runs[-1][0] * n, runs[-1][1]
        elif n != 1:
            runs.append((n, stride))
    strides, left, step, remaining = [], 1, 0, iter(runs)
    for n in to[::-1]:
        if n != 1 and left == 1:
            left, step = next(remaining)
        if left % n:
            return None
        strides.append(0 if n == 1 else step)
        left, step = left // n, step * n
    return Ref(ref.buffer, ref.offset, tuple(strides[::-1]))
