"""`checkpoint`: keep a function's steps instead of its intermediate values, and run them again for backward.

The steps are replayed, not the Python function, so random draws, branches and later changes to
whatever it captured cannot make the second run differ from the first.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np

from ..array.advice import why_not
from ..array.inputs import unwrapped
from ..array.layers import alias, constant, held, is_traced, live
from ..array.lists import NumberList, number_list
from ..array.refusals import ConversionError, heeding_refusals
from ..array.scopes import Placeholder, Scope
from ..array.stand_ins import StandIn
from ..array.tensor import Tensor
from ..core.modes import current_context, unrecorded
from ..core.op import Function, Kind, Op, Value
from ..core.tensor import apply, wrap
from ..ops.declare import Composite, ToldWhatIsWanted, batched_by
from ..ops.selection import TakesSelections
from ..ops.several import Several, bundled, parts
from .arguments import stand_in_for
from .batching import vmap
from .derivatives import Recording, entering, node_in
from .trees import flatten, unflatten
from .wrappers import transformed

P = ParamSpec("P")
R = TypeVar("R")

RECOMPUTED = Composite("recomputed", Kind.ELEMENTWISE, lambda x: x, (lambda g, _y, _x: g,))
"""Marks the inputs of the second run. Otherwise `jit` would see the same steps twice, and keep the first results."""


class Step(NamedTuple):
    result: Placeholder
    op: Op
    args: list[Placeholder]
    kwargs: dict[str, Any]


class Tape(Scope):
    """Runs ops without recording them below, and notes which were run on what."""

    differentiates = True

    def __init__(self) -> None:
        super().__init__()
        self.inputs: dict[Placeholder, Value] = {}
        self.steps: list[Step] = []

    def capture(self, value: Value) -> Placeholder:
        slot = Placeholder(self, np.shape(value), getattr(value, "dtype", np.dtype(float)))
        self.inputs[slot] = value.copy() if type(value) is np.ndarray else alias(value)
        return slot

    def process(self, op: Op, values: list[Value], nodes: list[Any], kwargs: dict[str, Any]) -> Value:
        out = unrecorded(apply, op, *values, **kwargs)
        if not op.rules and out.dtype.kind in "biu":
            return out
        if not op.rules or out.dtype.kind in "biu" or self.level <= current_context().paused:
            return constant(out, StandIn)
        args = [node or self.capture(value) for value, node in zip(values, nodes)]
        self.steps.append(Step(Placeholder(self, out.shape, out.dtype), op, args, kwargs))
        return wrap(held(out), self.steps[-1].result)

    def reveal(self, tensor: Value, what: str) -> None:
        if not self.open:
            raise RuntimeError("This Tensor was left behind inside checkpoint. Return it from the function.")
        if current_context().paused < self.level:
            raise ConversionError(why_not(what))

    def finish(self, outputs: list[Any]) -> list[Any]:
        """`outputs`, with those that came from the tape made the results of one op on all that went into them."""
        results = {
            i: out for i, out in enumerate(outputs) if isinstance(out, Tensor) and node_in(live(out), self)
        }
        if not results:
            return outputs
        needed, steps = {out._node for out in results.values()}, []
        for step in reversed(self.steps):
            if step.result in needed:
                needed.update(step.args)
                steps.append(step)
        inputs = {slot: value for slot, value in self.inputs.items() if slot in needed}
        replay = _replayer(list(inputs), steps[::-1], [out._node for out in results.values()])
        segment = _segment(replay, [out._value for out in results.values()])
        finished = dict(zip(results, parts(apply(segment, *inputs.values()))))
        return [finished.get(i, out) for i, out in enumerate(outputs)]


def _replayer(slots: list[Placeholder], steps: list[Step], results: list[Placeholder]) -> Function:
    last_use = {arg: step for step in steps for arg in step.args if arg not in results}

    def replay(*inputs: Value) -> list[Value]:
        values = dict(zip(slots, inputs))
        for step in steps:
            values[step.result] = apply(step.op, *(values[arg] for arg in step.args), **step.kwargs)
            for arg in step.args:
                if last_use.get(arg) is step:
                    values.pop(arg, None)
        return [values[result] for result in results]

    return replay


class _Segment(Several, Composite, TakesSelections, ToldWhatIsWanted):
    reads_output = False


def _segment(replay: Function, known: list[Value]) -> Op:
    """The op for all the steps on a tape. Its first run has nothing to do, if the `known` results are plain."""
    unclaimed = [] if any(isinstance(out, Tensor) for out in known) else [known]

    def rule(wanted: list[int], gs: list[Value], _bundle: Value, *inputs: Value) -> list[Value]:
        inputs = tuple(apply(RECOMPUTED, x) if is_traced(x) and x.dtype.kind in "fc" else x for x in inputs)

        def run(*chosen: Value) -> Value:
            given = dict(zip(wanted, chosen))
            return replay(*(given.get(i, value) for i, value in enumerate(inputs)))

        recording = Recording(run, [inputs[i] for i in wanted])
        shares = dict(zip(wanted, recording.cotangents_of_inputs(gs, retain=False)))
        return [shares.get(i) for i in range(len(inputs))]

    def on_a_batch(_size: int, batched: list[bool], *inputs: Value) -> Value:
        return bundled(checkpoint(vmap(replay, [0 if flag else None for flag in batched]))(*inputs))

    op = _Segment(
        "checkpoint", Kind.OPAQUE, lambda *inputs: unclaimed.pop() if unclaimed else replay(*inputs), rule
    )
    return batched_by(op, on_a_batch)


def checkpoint(f: Callable[P, R]) -> Callable[P, R]:
    """`f`, saving only its inputs for backward: less memory for one more forward pass."""

    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = flatten((args, kwargs))
        tape = Tape()
        given = {}
        for i, leaf in enumerate(leaves):
            if isinstance(leaf, Tensor) and leaf.dtype.kind in "fc":
                given[i] = tape.capture(leaf)
                leaves[i] = stand_in_for(leaf, entering(leaf.detach()), given[i])
        try:
            shown, kwargs = unflatten(structure, leaves)
            args = tuple(
                number_list(new, old._readings) if type(old) is NumberList else new
                for old, new in zip(args, shown)
            )
            outputs, out_structure = flatten(heeding_refusals(f, *args, **kwargs))
            if any(leaves[i]._node is not slot for i, slot in given.items()):
                raise RuntimeError("checkpoint's arguments cannot be written to. Start with `x = x.copy()`.")
            return unflatten(out_structure, tape.finish(unwrapped(outputs)))
        finally:
            tape.close()
            tape.inputs, tape.steps = {}, []  # or the tape and its nodes would form a cycle

    return transformed(checkpointed, checkpoint, f)
