"""`checkpoint`: keep a function's steps instead of its intermediate values, and run them again for backward.

The steps are replayed, not the Python function, so random draws, branches and later changes to
whatever it captured cannot make the second run differ from the first.
"""

from typing import Any, NamedTuple

import numpy as np

from ..core.apply import apply
from ..core.graph import Layer, Stamp, backpropagate
from ..core.inputs import ConversionError
from ..core.modes import current_mode, levels, unrecorded
from ..core.op import Function, Kind, Op, Value
from ..core.tensor import Tensor, alias, box, constant, live
from .batching import vmap
from .derivatives import Recording, entering
from .trees import flatten, unflatten
from .wrappers import transformed


class Step(NamedTuple):
    result: Stamp
    op: Op
    args: list[Stamp]
    kwargs: dict[str, Any]


class Tape(Layer):
    """Runs ops without recording them below, and notes which were run on what."""

    __slots__ = ("inputs", "steps")
    differentiates = True

    def __init__(self) -> None:
        super().__init__(next(levels))
        self.inputs: dict[Stamp, Value] = {}
        self.steps: list[Step] = []

    def capture(self, value: Value) -> Stamp:
        slot = Stamp().of(self, np.shape(value), getattr(value, "dtype", np.dtype(float)))
        self.inputs[slot] = value.copy() if type(value) is np.ndarray else alias(value)
        return slot

    def process(self, op: Op, values: list[Value], nodes: list[Any], kwargs: dict[str, Any]) -> Value:
        out = unrecorded(apply, op, *values, **kwargs)
        if not op.rules and out.dtype.kind not in "fc":
            return out
        if not op.rules or out.dtype.kind not in "fc" or self.level <= current_mode().paused:
            return constant(out)
        args = [node or self.capture(value) for value, node in zip(values, nodes)]
        self.steps.append(Step(Stamp().of(self, out.shape, out.dtype), op, args, kwargs))
        return box(entering(out) if isinstance(out, Tensor) else out, self.steps[-1].result)

    def reveal(self, node: Any, what: str) -> None:
        if not self.open:
            raise RuntimeError("This Tensor was left behind inside checkpoint. Return it from the function.")
        if current_mode().paused < self.level:
            raise ConversionError(
                f"{what} would drop this Tensor's gradient. For just the numbers, use t.detach()."
            )

    def finish(self, out: Any) -> Any:
        """`out` as the result of one op on all that went into it."""
        if not isinstance(out, Tensor) or getattr(live(out)._node, "layer", None) is not self:
            return out
        needed, steps = {out._node}, []
        for step in reversed(self.steps):
            if step.result in needed:
                needed.update(step.args)
                steps.append(step)
        inputs = {slot: value for slot, value in self.inputs.items() if slot in needed}
        tracked = [
            i for i, value in enumerate(inputs.values()) if isinstance(value, Tensor) and value.requires_grad
        ]
        replay = _replayer(list(inputs), steps[::-1], out._node)
        return apply(_segment(replay, tracked, out._value), *inputs.values())


def _replayer(slots: list[Stamp], steps: list[Step], result: Stamp) -> Function:
    last_use = {arg: step for step in steps for arg in step.args}

    def replay(*inputs: Value) -> Value:
        values = dict(zip(slots, inputs))
        for step in steps:
            values[step.result] = apply(step.op, *(values[arg] for arg in step.args), **step.kwargs)
            for arg in step.args:
                if last_use[arg] is step:
                    values.pop(arg, None)
        return values[result]

    return replay


def _segment(replay: Function, tracked: list[int], known: Value) -> Op:
    unclaimed = [] if isinstance(known, Tensor) else [known]

    def pullback(g: Value, _out: Value, *inputs: Value) -> list[Value]:
        def run(*chosen: Value) -> Value:
            given = dict(zip(tracked, chosen))
            return replay(*(given.get(i, value) for i, value in enumerate(inputs)))

        recording = Recording(run, [inputs[i] for i in tracked])
        found = backpropagate([(node, g) for node in recording.nodes if node], retain=False, masked=True)
        shares = {i: found.get(node) for i, node in zip(tracked, recording.inputs)}
        return [shares.get(i) for i in range(len(inputs))]

    return Op(
        "checkpoint",
        Kind.OPAQUE,
        lambda *inputs: unclaimed.pop() if unclaimed else replay(*inputs),
        (pullback,),
        joint=True,
        takes_masks=True,
        composite=True,
        batch=lambda _size, batched, *inputs: checkpoint(vmap(replay, [0 if b else None for b in batched]))(
            *inputs
        ),
    )


def checkpoint(f: Function) -> Function:
    """`f`, saving only its inputs for backward: less memory for one more forward pass."""

    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = flatten((args, kwargs))
        tape = Tape()
        given = {}
        for i, leaf in enumerate(leaves):
            if isinstance(leaf, Tensor) and leaf.dtype.kind in "fc":
                given[i] = tape.capture(leaf)
                leaves[i] = box(entering(leaf.detach()), given[i])
        try:
            args, kwargs = unflatten(structure, leaves)
            outputs, out_structure = flatten(f(*args, **kwargs))
            if any(leaves[i]._node is not slot for i, slot in given.items()):
                raise RuntimeError("checkpoint's arguments cannot be written to. Start with `x = x.copy()`.")
            return unflatten(out_structure, map(tape.finish, outputs))
        finally:
            tape.open, tape.inputs, tape.steps = False, {}, []  # or the tape and its nodes would form a cycle

    return transformed(checkpointed, checkpoint, f)
