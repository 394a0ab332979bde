"""`detect_anomaly`: stop at the first op that makes a NaN or an infinity."""

import linecache
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from ..core.cotangents import Partial
from ..core.graph import backpropagate
from ..core.modes import changed_mode
from ..core.op import Kind, Op, Value
from ..core.tensor import Tensor

Line = tuple[str, int]


@contextmanager
def detect_anomaly() -> Iterator[None]:
    """Raise FloatingPointError at the first op that makes a NaN or inf, forward or backward.

    An op that only passes one on, such as adding a mask of -inf, is not at fault.

    >>> x = Tensor(0.0, requires_grad=True)
    >>> with detect_anomaly(), np.errstate(divide="ignore"):
    ...     np.sqrt(x).backward()  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    FloatingPointError: The gradient of sqrt made inf in the backward pass...
    """
    with changed_mode(watch=_Watch()):
        yield


@dataclass(eq=False, slots=True)
class _Located(Op):
    """An op that remembers which of the user's lines ran it."""

    line: Line | None = None


class _Watch:
    def forward(self, op: Op, values: Sequence[Value], out: Value) -> Op:
        line = _users_line()
        made = _made(out, values, op.kind is Kind.ELEMENTWISE)
        # A rule may make a NaN that a mask then discards, so `backward` judges only what the rule returns.
        if made and not any(
            frame.f_code is backpropagate.__code__ for frame, _ in traceback.walk_stack(None)
        ):
            shapes = ", ".join(str(np.shape(value)) for value in values)
            raise FloatingPointError(
                f"{op.name} of shapes {shapes} made {made} in the forward pass{_at(line)}"
            )
        located = _Located(**{f.name: getattr(op, f.name) for f in fields(Op) if f.init}, line=line)
        located.plans = op.plans
        return located

    def backward(self, op: Op, g: Value, position: int, share: Value) -> None:
        if isinstance(share, Partial):
            share = getattr(share, "value", 0)  # a scattered share has none yet, and only holds entries of g
        if made := _made(share, [g], op.kind is Kind.ELEMENTWISE):
            where = (
                _at(op.line)
                if isinstance(op, _Located)
                else ". To see its line, run the forward pass under detect_anomaly too."
            )
            raise FloatingPointError(f"The gradient of {op.name} made {made} in the backward pass{where}")


def _made(result: Value, sources: Sequence[Value], elementwise: bool) -> str | None:
    """ "NaN" or "inf" if `result` has one that it did not inherit from `sources`."""
    out = _numbers(result)
    if np.isfinite(out).all():
        return None
    had_nan: Any = np.False_
    had_either: Any = np.False_
    for source in map(_numbers, sources):
        axis = () if elementwise and source.shape == out.shape else None
        had_nan = had_nan | np.any(np.isnan(source), axis)
        had_either = had_either | np.any(~np.isfinite(source), axis)
    if np.any(np.isnan(out) & ~had_nan):
        return "NaN"
    return "inf" if np.any(np.isinf(out) & ~had_either) else None


def _numbers(value: Value) -> Any:
    return np.asarray(value._peek() if isinstance(value, Tensor) else value)


def _users_line() -> Line | None:
    for frame, number in traceback.walk_stack(sys._getframe()):
        if frame.f_globals.get("__name__", "").partition(".")[0] not in (
            __name__.partition(".")[0],
            "numpy",
            "scipy",
        ):
            return frame.f_code.co_filename, number
    return None


def _at(line: Line | None) -> str:
    if line is None:
        return "."
    return f'.\n  File "{line[0]}", line {line[1]}\n    {linecache.getline(*line).strip()}'.rstrip()
