"""Where names come from: the variables that held a value, and the value whose cotangent it is."""

import itertools
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any

import numpy as np

from ...array.layers import layers_of
from ...array.modes import using
from ...array.tensor import Tensor
from ...core.graph import Node, Shares, backpropagate, dense, unbroadcast
from ...core.modes import Apply, Mode, Pull
from ...core.op import Function, Op, Value
from ...ops.indexing import Scattered
from ...ops.selection import Selected
from ...ops.several import Bundle
from ..program import Var
from ..trace import active_trace

_PACKAGE = __name__.split(".")[0]
_SAY_NOTHING = ("out", "result", "value", "share")


def traced(value: Any) -> Var | None:
    """The variable behind a Tensor, or behind a masked or scattered cotangent."""
    if isinstance(value, Selected):
        value = value.pieces[0][0] if isinstance(value, Scattered) else value.value
    return next((part._node for part in layers_of(value) if isinstance(part._node, Var)), None)


class Observer(list[Var], Mode):
    """Stands in for a trace's list of steps and sees each op as a mode, to note what things are called."""

    def __init__(self) -> None:
        self.chosen: dict[Var, str] = {}  # by the user's code
        self.hinted: dict[Var, str] = {}  # by the code of ops, such as `d` in cross_entropy
        self.arrays: dict[int, tuple[str, Any]] = {}  # plain arrays, which the trace knows only as constants
        self.values: dict[Node, Var] = {}
        self.cotangents: dict[Node, tuple[Var, Var]] = {}  # each with the value that it belongs to
        self.shares: dict[Var, list[Var]] = {}
        self.backward_steps: set[Var] = set()
        self.frames: list[FrameType] = []

    def run(self, f: Function, /, *args: Any, **kwargs: Any) -> Any:
        active_trace().steps = self
        with using(self):
            result = f(*args, **kwargs)
        self._read([])
        return result

    def append(self, step: Var) -> None:
        super().append(step)
        frames, frame = [], sys._getframe().f_back
        while frame and frame.f_code is not Observer.run.__code__:
            frames.append(frame)
            if frame.f_code is backpropagate.__code__:
                self.backward_steps.add(step)
            frame = frame.f_back
        self._read(frames[::-1])

    def _read(self, frames: list[FrameType]) -> None:
        """A value gets its name after its step, so the frames of the step before are read again."""
        for frame in dict.fromkeys(self.frames + frames):
            code = frame.f_code
            package, _, module = str(frame.f_globals.get("__name__")).partition(".")
            ours = package in (_PACKAGE, "numpy") and not code.co_filename.startswith("<doctest")
            if code.co_name == "forward":  # a layer's parameters go by their attributes
                for name, value in getattr(frame.f_locals.get("self"), "__dict__", {}).items():
                    if state := active_trace().states.get(id(value)):
                        self.hinted.setdefault(state.initial._node, name)
            if ours and (not module.startswith("ops.") or module in ("ops.indexing", "ops.subscripts")):
                continue
            scope = dict(frame.f_locals)
            if ours:
                own = code.co_varnames[code.co_argcount :]
                scope = {name: scope.get(name) for name in own if name not in _SAY_NOTHING}
            else:
                scope |= {name: frame.f_globals.get(name) for name in code.co_names if name not in scope}
            for name, value in scope.items():
                if type(value) is np.ndarray:
                    self.arrays.setdefault(id(value), (name, value))
                elif isinstance(value, Tensor) and name[0] != "_" and (var := traced(self._stand_in(value))):
                    (self.hinted if ours else self.chosen).setdefault(var, name)
        self.frames = frames

    def _stand_in(self, tensor: Tensor) -> Value:
        state = active_trace().states.get(id(tensor))
        return state.initial if state else tensor

    def apply(self, op: Op, args: Sequence[Value], kwargs: dict[str, Any], proceed: Apply) -> Value:
        out = proceed(op, args, kwargs)
        for tensor in (*args, out):
            if isinstance(tensor, Tensor) and isinstance(tensor._node, Node) and (var := traced(tensor)):
                self.values.setdefault(tensor._node, var)
        return out

    def pull(self, node: Node, g: Value, proceed: Pull) -> Shares:
        if node in self.values and node.dtype != Bundle.dtype and (cotangent := traced(dense(g))):
            self.cotangents[node] = cotangent, self.values[node]
        shares = [(parent, unbroadcast(x, parent.shape, parent.dtype)) for parent, x in proceed(node, g)]
        for parent, share in shares:
            if parent in self.values and (var := traced(share)):
                self.shares.setdefault(var, []).append(self.values[parent])
        return shares

    def gradients(self, outputs: list[Var]) -> Iterator[tuple[Var, Var]]:
        """The outputs that add up the shares of an input, each with that input."""
        for out in outputs:
            parts = [out, *out.args[::-1]] if out.opname == "add" else [out]
            parts += [part.args[0] for part in parts if part.opname == "scatter"]
            owners = [var for part in parts for var in self.shares.get(part, ())]
            inputs = [x for var in owners if not (x := var.args[0] if var.opname == "astype" else var).op]
            if inputs and out in self.backward_steps:
                yield out, inputs[0]


def distinct(wishes: dict[Any, str], taken: set[str], numbered: Any = ()) -> dict[Any, str]:
    """Grant each wish that is nobody else's. The others, and the keys in `numbered`, are numbered in order."""
    counts = Counter(wishes.values())
    names = {k: w for k, w in wishes.items() if counts[w] == 1 and w not in taken and k not in numbered}
    taken.update(names.values())
    numbers: dict[str, Iterator[int]] = {}
    for key, wish in wishes.items():
        if key not in names:
            stem = wish + "_" * wish[-1:].isdigit()
            options = (f"{stem}{n}" for n in numbers.setdefault(stem, itertools.count(1)))
            names[key] = next(name for name in options if name not in taken)
            taken.add(names[key])
    return names
