"""Where names come from: the variables that held a value, and the value whose cotangent it is."""

import functools
import inspect
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any

import numpy as np

from ...array.advice import PACKAGE
from ...array.layers import layers_of, peek
from ...array.modes import using
from ...array.tensor import Tensor
from ...core.graph import Node, Shares, backpropagate, dense, unbroadcast
from ...core.modes import Apply, Mode, Pull
from ...core.op import Function, Op, Value
from ...core.tensor import wrap
from ...ops.basic import ADD
from ...ops.elementwise import CAST
from ...ops.indexing import SCATTER, Scattered
from ...ops.selection import Selected
from ...ops.several import Bundle
from ...transforms.trees import flatten
from ..loops.bodies import READER, Capture
from ..program import Var
from ..trace import active_trace

_SAY_NOTHING = ("out", "result", "value", "share")


def traced(value: Any) -> Var | None:
    """The variable behind a Tensor, or behind a masked or scattered cotangent."""
    if isinstance(value, Selected):
        value = value.pieces[0][0] if isinstance(value, Scattered) else value.value
    return next((part._node for part in layers_of(value) if isinstance(part._node, Var)), None)


def callers() -> list[FrameType]:
    """The frames that are running inside `Observer.run`, outermost first."""
    frames, frame = [], inspect.currentframe()
    while frame and frame.f_code is not Observer.run.__code__:
        frames.append(frame)
        frame = frame.f_back
    return frames[::-1]


class Observer(list[Var], Mode):
    """Stands in for a trace's list of steps and sees each op as a mode, to note what things are called."""

    def __init__(self, for_equations: bool) -> None:
        self.for_equations = for_equations
        self.chosen: dict[Var, str] = {}  # by the user's code
        self.hinted: dict[Var, str] = {}  # by the code of ops, such as `d` in cross_entropy
        self.arrays: dict[int, tuple[str, Any]] = {}  # plain arrays, which the trace knows only as constants
        self.values: dict[Node, Var] = {}
        self.cotangents: dict[Node, tuple[Var, Var]] = {}  # each with the value that it belongs to
        self.shares: dict[Var, list[Var]] = {}
        self.backward_steps: set[Var] = set()
        self.frames: list[FrameType] = []
        self.constants: dict[Var, Value] = {}  # inputs that stand for plain arrays
        self.revealed: list[Tensor] = []  # what Python has been told, such as the condition of an `if`
        self.may_be_revealed: dict[Var, Value] = {}

    def run(self, f: Function, /, *args: Any, **kwargs: Any) -> Any:
        self.trace = trace = active_trace()
        READER.set(self)  # the trace runs in a context of its own
        trace.steps, trace.reveal = self, functools.partial(self._reveal, trace.reveal)
        for leaf in flatten((args, kwargs))[0]:
            self._allow(leaf)
        with using(self):
            result = f(*args, **kwargs)
        self._read([])
        return result

    def append(self, step: Var) -> None:
        super().append(step)
        frames = callers()
        if any(frame.f_code is backpropagate.__code__ for frame in frames):
            self.backward_steps.add(step)
        self._read(frames)

    def read_names(self) -> None:
        self._read(callers())

    def _allow(self, value: Value) -> None:
        """Python may ask for truth values and indices. A Python number that it asks for is better built in.

        Equations only have to hold for the given data. Code that asserted all of it would be of no use.
        """
        kinds = "biuf" if self.for_equations else "biu"
        if (
            isinstance(value, Tensor)
            and (var := traced(value))
            and var.dtype.kind in ("b" if var.weak else kinds)
        ):
            self.may_be_revealed[var] = peek(value)

    def _reveal(self, otherwise: Callable[[Value, str], None], tensor: Value, what: str) -> None:
        var = tensor._node
        if var.value is None and var in self.may_be_revealed:
            self.revealed.append(wrap(self.may_be_revealed[var], var))
        elif what != "Formatting" or var.dtype.kind != "f":  # a cost that is printed steers nothing
            otherwise(tensor, what)

    def _read(self, frames: list[FrameType]) -> None:
        """A value gets its name after its step, so the frames of the step before are read again."""
        for frame in dict.fromkeys(self.frames + frames):
            code = frame.f_code
            package, _, module = str(frame.f_globals.get("__name__")).partition(".")
            ours = package in (PACKAGE, "numpy") and not code.co_filename.startswith("<doctest")
            if code.co_name == "forward":  # a layer's parameters go by their attributes
                for name, value in getattr(frame.f_locals.get("self"), "__dict__", {}).items():
                    if state := self.trace.states.get(id(value)):
                        self.hinted.setdefault(state.initial._node, name)
            gives_hints = module.startswith("ops.") and module not in ("ops.indexing", "ops.subscripts")
            if ours and (self.for_equations or not gives_hints):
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
                    if isinstance(var.layer, Capture) and not ours:  # so that it follows the body
                        var.name = var.name or name
        self.frames = frames

    def _stand_in(self, tensor: Tensor) -> Value:
        state = self.trace.states.get(id(tensor))
        return state.initial if state else tensor

    def apply(self, op: Op, args: Sequence[Value], kwargs: dict[str, Any], proceed: Apply) -> Value:
        out = proceed(op, args, kwargs)
        self._allow(out)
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
            parts = [out, *out.args[::-1]] if out.op is ADD else [out]
            parts += [part.args[0] for part in parts if part.op is SCATTER]
            owners = [var for part in parts for var in self.shares.get(part, ())]
            inputs = [x for var in owners if not (x := var.args[0] if var.op is CAST else var).op]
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
