"""Tracing: run a function on real values, and write down each op as a step of a program."""

import operator
from collections.abc import Callable, Collection
from typing import Any, TypeVar

import numpy as np

from ..core.apply import apply
from ..core.graph import EAGER, Layer, Node
from ..core.inputs import PYTHON_NUMBERS, ConversionError
from ..core.modes import current_mode, in_mode, levels
from ..core.op import Kind, Op, Value
from ..core.tensor import Tensor, box, is_leaf, node_is_traced
from .program import Program, Var

T = TypeVar("T")

MAX_STEPS = 200_000

_OPERATORS = {
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "truediv",
    "power": "pow",
    "negative": "neg",
    "floor_divide": "floordiv",
    "remainder": "mod",
    "absolute": "abs",
    "invert": "invert",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
    "equal": "eq",
    "not_equal": "ne",
    "bitwise_and": "and_",
    "bitwise_or": "or_",
    "bitwise_xor": "xor",
}


def _in_python(op: Op, values: list[Value]) -> Op:
    """An operator on Python numbers follows Python's rules, which are NumPy's only for arithmetic on floats."""
    function = getattr(operator, _OPERATORS[op.name])
    if op.name in ("add", "subtract", "multiply", "negative") and float in map(type, values):
        return op
    return Op(op.name, Kind.OPAQUE, function, op.rules)


class Trace(Layer):
    """The lowest layer. Its Tensors stand for plain arrays, and carry example values that give every shape."""

    __slots__ = ("inputs", "keep", "needs_python", "replaced", "reusable", "started", "states", "steps")

    def __init__(self, keep: Collection[str] = ()) -> None:
        """Composite ops are replaced by what they are made of, unless named in `keep`."""
        super().__init__(-1)
        self.keep = keep
        self.started = next(levels)
        self.inputs: list[Var] = []
        self.steps: list[Var] = []
        self.states: dict[int, State] = {}
        self.reusable = True
        self.replaced = False
        self.needs_python = False  # the function joins a graph outside itself, which no program can do

    def run(self, function: Callable[[], T]) -> T:
        """Call `function` under this trace, and close the trace."""
        try:
            return in_mode(current_mode()._replace(trace=self), function)
        finally:
            self.open = False

    def retire(self) -> None:
        """A program now runs in the function's place, so the example values are stale."""
        self.replaced, self.states, self.steps = True, {}, []

    def input(self, example: Value) -> Tensor:
        self.inputs.append(Var.like(self, example))
        self.inputs[-1].fortran = type(example) is np.ndarray and example.flags.fnc
        return box(example, self.inputs[-1])

    def constant(self, value: Value) -> Tensor:
        return value if isinstance(value, Tensor) else box(value, self.var(value))

    def var(self, value: Value) -> Var:
        """The variable behind a traced Tensor, or a constant for any other value."""
        while isinstance(value, Tensor):
            if value._node is not None and value._node.layer is self:
                var: Var = value._node
                return var
            value = value._value
        if type(value) is np.ndarray:  # an axis that only repeats is copied once
            core = value[tuple(slice(None, None if step else 1) for step in value.strides) + (...,)].copy()
            value = core if core.shape == value.shape else np.broadcast_to(core, value.shape)
        return Var.constant(self, value)

    def program(self, outputs: list[Value]) -> Program:
        return Program(self.inputs, self.steps, [self.var(out) for out in outputs]).pruned()

    def process(self, op: Op, values: list[Value], nodes: list[Any], kwargs: dict[str, Any]) -> Value:
        if current_mode().trace is not self:
            raise RuntimeError("jit cannot follow a function into another thread.")
        if op.composite and op.name not in self.keep:
            args = [box(value, node) if node else value for value, node in zip(values, nodes)]
            out = op.forward(*args, **kwargs)
            return out._value if isinstance(out, Tensor) and out._node is None else out
        if (
            op.name in _OPERATORS
            and not op.foreign
            and all(type(value) in PYTHON_NUMBERS for value in values)
        ):
            op = _in_python(op, values)
        try:
            out = apply(op, *values, **kwargs)
        except Exception:
            self.reusable = False  # if the function catches this, it has branched on the data
            raise
        if not op.foreign and all(node is None or node.value is not None for node in nodes):
            return self.constant(out)
        if len(self.steps) >= MAX_STEPS:
            raise RuntimeError(
                f"jit unrolls Python loops, and this function has passed {MAX_STEPS:,} steps. "
                "Compile the body of the loop instead."
            )
        args = [node or self.var(value) for value, node in zip(values, nodes)]
        self.steps.append(Var.like(self, out, op, args, kwargs))
        return box(out, self.steps[-1])

    def reveal(self, node: Any, what: str) -> None:
        if self.replaced and node.value is None:
            raise RuntimeError(
                "This Tensor was left behind inside jit, where it is never updated. "
                "Return it from the function, or store it with t[...] = value."
            )
        if self.open and node.value is None:
            raise ConversionError(
                f"{what} needs numbers, but under jit they differ from call to call. "
                "Choose with np.where, write Tensor(a)[t] for a[t], "
                "stay with NumPy functions (np.stack, np.zeros(n, like=x)), or list the argument in static_argnums."
            )

    def stand_in(self, tensor: Tensor) -> Tensor:
        """What an op must use in place of `tensor`, so that Tensors from outside are read anew on each call."""
        node = tensor._node
        if node is not None and node.layer is not EAGER:
            self.needs_python |= node.layer is not self and node.layer.level < self.started
            return tensor
        if node_is_traced(tensor._value):
            return tensor
        state = self._state(tensor)
        state.captured = True
        return state.stand_in

    def argument(self, tensor: Tensor) -> Tensor:
        return tensor if node_is_traced(tensor) else self._state(tensor).stand_in

    def _state(self, tensor: Tensor) -> "State":
        if id(tensor) not in self.states:
            self.states[id(tensor)] = State(self, tensor)
        return self.states[id(tensor)]


class State:
    """A Tensor from outside. The trace reads and writes a stand-in, and leaves the Tensor itself alone."""

    def __init__(self, trace: Trace, tensor: Tensor) -> None:
        self.tensor = tensor
        self.captured = False  # reached other than as an argument
        self.initial = trace.input(tensor._value)
        self.initial._node.name = tensor.name
        self.leaf = TracedLeaf(trace, tensor._node) if is_leaf(tensor) else None
        self.stand_in = box(self.initial, self.leaf)
        self.stand_in._name = tensor.name
        if tensor._node is not None and not self.leaf and current_mode().paused < 0:
            trace.needs_python |= tensor._node.reaches_a_leaf()

    @property
    def written(self) -> bool:
        return self.stand_in._value._node is not self.initial._node


class TracedLeaf(Node):
    """A leaf that notes whether the function needs its old gradient, and whether it sets a new one."""

    __slots__ = ("current", "initial", "original", "read", "trace", "written")

    def __init__(self, trace: Trace, original: Node) -> None:
        self.of(EAGER, original.shape, original.dtype)
        self.trace, self.original = trace, original
        self.initial: Var | None = None
        self.current: Value = None
        self.read = self.written = False

    @property
    def grad(self) -> Value:
        if not self.read and not self.written:
            self.read, old = True, self.original.grad
            self.current = None if old is None else self.trace.input(old)
            self.initial = None if old is None else self.current._node
        return self.current

    @grad.setter
    def grad(self, value: Value) -> None:
        self.current, self.written = value, True

    @property
    def changed(self) -> bool:
        """`p.grad *= 0.5` and `p.grad[0] = 0` change the gradient in place."""
        return self.written or (self.initial is not None and self.current._node is not self.initial)
