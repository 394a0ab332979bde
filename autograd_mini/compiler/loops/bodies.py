"""The body of a loop or branch as a program: capturing it, running it again, and asking what depends on what."""

from collections.abc import Collection, Iterable, Sequence
from contextvars import ContextVar
from typing import Any, Protocol

import numpy as np

from ...array.inputs import PYTHON_NUMBERS
from ...array.layers import Substitution, alias, held, layers_of, live, numbers, peek
from ...array.refusals import ConversionError, heeding_refusals
from ...array.scopes import Scope
from ...array.stand_ins import StandIn
from ...array.tensor import Tensor
from ...core.graph import EAGER
from ...core.modes import DEFAULT, Apply, Context, current_context, levels
from ...core.op import Function, Kind, Op, Value
from ...core.tensor import apply, wrap
from ...ops.declare import Composite
from ...ops.elementwise import cast
from ...ops.several import BUNDLE, PART, PART_WITHOUT_SLOPE, Bundle
from ...transforms.batching import vmap
from ...transforms.derivatives import Recording
from ..inference import inferred
from ..program import Program, Var
from ..trace import evaluate
from ..traced import Traced

DETACH = Op("detach", Kind.ELEMENTWISE, lambda x: x)
"""It has no rule, so it marks where a body was under `no_grad` or `stop_gradient`."""
SLOPE_OF = "∂"
"""Starts the name of a cotangent, which goes on with the name of its value."""


class Reader(Protocol):
    """Whoever is tracing in order to print."""

    for_equations: bool

    def read_names(self) -> None: ...


READER: ContextVar[Reader | None] = ContextVar("autograd_mini.reader", default=None)


class KnowsItsShapes(Op):
    """An op that need not run to show what it returns. A loop may never end on values that it was not meant for."""

    def blanks(self) -> list[Value]:
        raise NotImplementedError


class Capture(Scope, Substitution):
    """Writes down every op on Tensors, also those on Tensors from outside: a branch may never run them.

    Its values are only examples, which give the shapes. No other layer or mode sees its ops.
    """

    tensor_type, has_numbers = Traced, False

    def __init__(self, keep: Collection[str] | None) -> None:
        super().__init__(level=EAGER.level - 1)
        self.keep, self.started, self.outside = keep, next(levels), current_context()
        self.steps: list[Var] = []
        # By the original's id: that original, so that its id stays taken, its substitute, and the input for it.
        self.substitutes: dict[int, tuple[Tensor, Tensor, Var]] = {}
        self.captured: dict[Var, Tensor] = {}

    def var(self, value: Value) -> Var:
        if isinstance(value, Tensor):
            var: Var = layers_of(live(value))[-1]._node
            return var
        return Var.constant(self, value.copy() if type(value) is np.ndarray else value)

    def substitute(self, tensor: Any) -> Any:
        node = tensor._node
        if not self.open or (node and (node.layer is self or node.layer.level > self.started)):
            return tensor
        if node is None and isinstance(tensor._value, Tensor):
            return tensor
        if node is None and getattr(tensor, "_created_at", 0) > self.started:
            tensor._node = self.var(tensor._value)
            return tensor
        if id(tensor) not in self.substitutes:
            outer = self.outside.run(alias, tensor)
            value = self.outside.run(example, outer)
            var = Var.like(self, value)
            substitute = wrap(value, var, Traced if isinstance(tensor, StandIn) else Tensor)
            self.substitutes[id(tensor)], self.captured[var] = (tensor, substitute, var), outer
        return self.substitutes[id(tensor)][1]

    def apply(self, op: Op, args: Sequence[Value], kwargs: dict[str, Any], proceed: Apply) -> Value:
        return proceed(op, [live(arg) if isinstance(arg, Tensor) else arg for arg in args], kwargs)

    def process(self, op: Op, values: list[Value], nodes: list[Any], kwargs: dict[str, Any]) -> Value:
        if self.keep is not None and isinstance(op, Composite) and op.name not in self.keep:
            out = op.forward(*(wrap(v, node) if node else v for v, node in zip(values, nodes)), **kwargs)
            return held(out) if isinstance(out, Tensor) else wrap(out, self.var(out))
        if op in (PART, PART_WITHOUT_SLOPE) and nodes[0].op is BUNDLE:
            return wrap(values[0][kwargs["index"]], nodes[0].args[kwargs["index"]])
        if op.symbol not in (None, "+", "-", "*") and PYTHON_NUMBERS.issuperset(map(type, values)):
            # Python's numbers stay so, but follow NumPy's rules, as they will in machine code: 1 / 0 is inf.
            out = DEFAULT.run(_example_result, op, list(map(np.asarray, values)), kwargs).item()
        else:  # with `keep`, the examples are blanks already, and large ones are not worth computing on
            is_large = self.keep is not None and any(getattr(value, "size", 0) > 4096 for value in values)
            out = DEFAULT.run(inferred, op, values, kwargs) if is_large else None
            out = DEFAULT.run(_example_result, op, values, kwargs) if out is None else out
        self.steps.append(Var.like(self, out, op, [n or self.var(v) for v, n in zip(values, nodes)], kwargs))
        if current_context().paused > self.started and self.steps[-1].dtype.kind in "fc":
            self.steps.append(Var.like(self, out, DETACH, self.steps[-1:]))
        if (reader := READER.get()) is not None:
            reader.read_names()
        return wrap(out, self.steps[-1])

    def reveal(self, tensor: Value, what: str) -> None:
        if not self.open:
            raise RuntimeError(
                "This Tensor was left behind by a loop's body or a branch. Return it from there."
            )
        needed = Program(list(self.captured), self.steps, [tensor._node]).pruned()
        sources = [var for step in needed.steps for var in step.args] + needed.outputs
        if any(not var.op and var.value is None and var not in self.captured for var in sources):
            raise ConversionError(
                f"{what} needs numbers, but this is a loop's body or a branch, which is traced once for all values. "
                "Choose with ag.cond or np.where, and write Tensor(a)[i] for a[i]."
            )
        # It is the same on every trip, so the layers outside decide whether Python may have it.
        (value,) = self.outside.run(replay, needed, *self.captured.values())
        value = self.outside.run(numbers, value, what) if isinstance(value, Tensor) else value
        tensor._value = value


def capture(
    f: Function, examples: Sequence[Value], keep: Collection[str] | None = None
) -> tuple[Program, list[Value]]:
    """`f`, from values to a list of values, as a program; and the outside Tensors that are its further inputs.

    Composite ops keep their own rules, unless `keep` is given: then only those named in it stay whole.
    """
    layer = Capture(keep)
    inputs = [Var.like(layer, value) for value in examples]

    def run() -> list[Var]:
        return list(map(layer.var, heeding_refusals(f, *map(wrap, examples, inputs))))

    try:
        with np.errstate(all="ignore"):
            outputs = Context(layer.outside.paused, (layer,)).run(run)
        if any(substitute._node is not var for _, substitute, var in layer.substitutes.values()):
            raise RuntimeError(
                "A traced loop's body or branch cannot write to a Tensor from outside, as drawing from an "
                "nn.Generator or updating running statistics does. Put it in the carry, or pass the draws in xs."
            )
        body = Program([], layer.steps, outputs).pruned()
        used = {*outputs, *(arg for step in body.steps for arg in step.args)}
        captured = {var: tensor for var, tensor in layer.captured.items() if var in used}
        return body._replace(inputs=[*inputs, *captured]), list(map(held, captured.values()))
    finally:
        layer.close()
        layer.steps, layer.substitutes, layer.captured, layer.outside = [], {}, {}, DEFAULT


def example(value: Value) -> Value:
    """The numbers in `value`. Of a batch, it takes the first."""
    inside = peek(value)
    extra = np.ndim(inside) - np.ndim(value)
    if not extra:
        return inside
    return inside[(0,) * extra] if inside.size else blank(value)


def blank(like: Any) -> Value:
    """An example with the shape and dtype of `like`, which takes no memory, and is valid as an index."""
    number = like.dtype.type(like.dtype.kind in "fc")
    if type(like) is Var and like.weak:
        return number.item()
    return np.broadcast_to(number, like.shape) if like.shape else number


def zeros(like: Any) -> Value:
    return np.broadcast_to(like.dtype.type(0), like.shape) if like.shape else like.dtype.type(0)


def _example_result(op: Op, values: list[Value], kwargs: dict[str, Any]) -> Value:
    if isinstance(op, KnowsItsShapes):
        return Bundle(op.blanks())
    try:
        return evaluate(op, values, kwargs)
    except Exception:  # the op may never get these values. If their shapes are at fault, it fails again.
        return evaluate(op, list(map(_harmless, values)), kwargs)


def _harmless(value: Value) -> Value:
    if not isinstance(value, np.ndarray | np.generic):
        return type(value)(type(value) is not int) if type(value) in PYTHON_NUMBERS else value
    if value.ndim < 2 or value.dtype.kind not in "fc":
        return blank(value)
    return np.broadcast_to(np.eye(*value.shape[-2:], dtype=value.dtype), value.shape)


def values_in(body: Program, inputs: Sequence[Value]) -> dict[Var, Value]:
    """Run the steps again, on any kind of value."""
    values = dict(zip(body.inputs, inputs, strict=True))
    for step in body.steps:
        assert step.op
        out = apply(step.op, *(values.get(arg, arg.value) for arg in step.args), **step.kwargs)
        # A batch has no Python numbers, and what it has instead may have widened the result.
        values[step] = out if step.weak or out.dtype == step.dtype else cast(out, step.dtype)
    for var, copy in copies(values).items() if READER.get() is not None else ():
        copy.name = copy.name or var.name
    return values


def copies(values: dict[Var, Value]) -> dict[Var, Var]:
    """For each variable of a body that was run again while another was being captured, its variable in that one."""
    nodes = {var: part._node for var, value in values.items() for part in layers_of(value)[-1:]}
    return {var: node for var, node in nodes.items() if isinstance(node.layer, Capture)}


def replay(body: Program, *inputs: Value) -> list[Value]:
    values = values_in(body, inputs)
    return [values.get(out, out.value) for out in body.outputs]


def replay_on_a_batch(
    body: Program, inputs: Sequence[Value], batched: Sequence[bool], results: Sequence[bool]
) -> list[Value]:
    """The flags say which inputs have a batch as their first axis, and which results are to have one."""
    in_axes, out_axes = ([0 if flag else None for flag in flags] for flags in (batched, results))
    return list(vmap(lambda *args: replay(body, *args), in_axes, out_axes)(*inputs))


def shares_of(
    f: Function, inputs: Sequence[Value], wanted: Sequence[int], gs: Sequence[Value]
) -> list[Value]:
    """The ordinary backward walk over `f(*inputs)`: the cotangent, or None, of each input that is `wanted`."""
    recording = Recording(lambda *chosen: f(*placed(chosen, wanted, inputs)), [inputs[i] for i in wanted])
    return recording.cotangents_of_inputs(gs, retain=False)


def placed(items: Iterable[Any], places: Iterable[int], others: Sequence[Any]) -> list[Any]:
    """`others`, with `items` at these places."""
    given = dict(zip(places, items, strict=True))
    return [given.get(i, other) for i, other in enumerate(others)]


def downstream(body: Program, sources: Iterable[int], carries: int, slopes: bool = False) -> set[Var]:
    """What depends on the inputs at `sources`, on this trip or a later one. With `slopes`, by a derivative."""
    found, count = {body.inputs[i] for i in sources}, -1
    while count != len(found):
        count = len(found)
        for step in body.steps:
            assert step.op
            if not found.isdisjoint(step.args) and (
                not slopes or (step.op.rules and step.dtype.kind in "fcO")
            ):
                found.add(step)
        found.update(var for var, out in zip(body.inputs[:carries], body.outputs) if out in found)
    return found


def upstream(body: Program, results: Iterable[int], carries: int) -> set[Var]:
    """What the outputs at `results` depend on, on this trip or an earlier one."""
    found, count = {body.outputs[i] for i in results}, -1
    while count != len(found):
        count = len(found)
        for step in reversed(body.steps):
            if step in found:
                found.update(step.args)
        found.update(out for var, out in zip(body.inputs[:carries], body.outputs) if var in found)
    return found
