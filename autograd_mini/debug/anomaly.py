"""`detect_anomaly`: stop at the first op that makes a NaN or an infinity."""

import copy
import linecache
import sys
import traceback
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..array.advice import PACKAGE, package_of
from ..array.layers import peek
from ..array.modes import Block, using
from ..array.tensor import Tensor
from ..core.graph import Node, Shares, backpropagate, dense, unbroadcast
from ..core.modes import Apply, Mode, Pull
from ..core.op import Kind, Op, Value
from ..core.tensor import operand
from ..ops.indexing import Scattered
from ..ops.several import Gathered

Line = tuple[str, int]


def detect_anomaly() -> Block:
    """Raise FloatingPointError at the first op that makes a NaN or inf, forward or backward.

    An op that only passes one on, such as adding a mask of -inf, is not at fault.

    >>> x = Tensor(0.0, requires_grad=True)
    >>> with detect_anomaly(), np.errstate(divide="ignore"):
    ...     np.sqrt(x).backward()  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    FloatingPointError: The gradient of sqrt made inf in the backward pass...
    """
    return using(_Anomalies())


class _Anomalies(Mode):
    def apply(self, op: Op, args: Sequence[Value], kwargs: dict[str, Any], proceed: Apply) -> Value:
        out = proceed(op, args, kwargs)
        if out is NotImplemented or not any(isinstance(arg, Tensor) for arg in args):
            return out
        line, made = _users_line(), _made(out, args, op.kind is Kind.ELEMENTWISE)
        # A rule may make a NaN that a mask then discards, so `pull` judges only what the rule returns.
        if made and not any(
            frame.f_code is backpropagate.__code__ for frame, _ in traceback.walk_stack(None)
        ):
            shapes = ", ".join(str(np.shape(arg)) for arg in args)
            raise FloatingPointError(
                f"{op.name} of shapes {shapes} made {made} in the forward pass{_at(line)}"
            )
        if isinstance(out, Tensor) and isinstance(out._node, Node) and out._node.parents:
            out._node.op = copy.copy(out._node.op)  # so that it can carry this call's line
            vars(out._node.op)["line"] = line
        return out

    def pull(self, node: Node, g: Value, proceed: Pull) -> Shares:
        shares = [(parent, unbroadcast(x, parent.shape, parent.dtype)) for parent, x in proceed(node, g)]
        for _, share in shares:
            if made := _made(share, [g], node.op.kind is Kind.ELEMENTWISE):
                unknown = ". To see its line, run the forward pass under detect_anomaly too."
                where = _at(node.op.line) if hasattr(node.op, "line") else unknown
                raise FloatingPointError(
                    f"The gradient of {node.op.name} made {made} in the backward pass{where}"
                )
        return shares


def _made(result: Value, sources: Sequence[Value], elementwise: bool) -> str | None:
    """The word NaN or inf, if `result` has one that it did not inherit from `sources`."""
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
    """What there is to check in a value or a cotangent. Several arrays are laid end to end."""
    if isinstance(value, Scattered):
        value = [piece[0] for piece in value.pieces] + ([] if value.rest is None else [value.rest])
    elif isinstance(value, Gathered):
        value = list(value.received.values())
    value = peek(dense(value))
    if isinstance(value, list | tuple):
        return np.concatenate([np.empty(0), *(_numbers(part).ravel() for part in value)])
    return np.asarray(operand(value))


def _users_line() -> Line | None:
    for frame, number in traceback.walk_stack(sys._getframe()):
        if package_of(frame) not in (PACKAGE, "numpy", "scipy"):
            return frame.f_code.co_filename, number
    return None


def _at(line: Line | None) -> str:
    if line is None:
        return "."
    return f'.\n  File "{line[0]}", line {line[1]}\n    {linecache.getline(*line).strip()}'.rstrip()
