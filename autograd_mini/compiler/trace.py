"""Tracing: run a function on real values, and write down each op as a step of a program."""

import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

import numpy as np

from ..array.inputs import NUMBERS, PYTHON_NUMBERS
from ..array.layers import (
    Substitution,
    held,
    is_data,
    is_leaf,
    is_traced,
    layers_of,
    live,
    numbers,
    reaches_a_leaf,
)
from ..array.refusals import ConversionError
from ..array.scopes import Scope
from ..array.stand_ins import StandIn
from ..array.tensor import Tensor
from ..core.graph import EAGER, Node
from ..core.modes import Apply, Context, current_context, levels
from ..core.op import OPS, Function, Kind, Op, Value
from ..core.tensor import apply, wrap
from ..ops.declare import Composite
from ..ops.several import BUNDLE, PART, PART_WITHOUT_SLOPE
from ..transforms.custom import UserOp
from .program import Program, Var

T = TypeVar("T")

MAX_STEPS = 200_000

_OPERATORS: dict[tuple[str | None, int], Function] = {
    ("+", 2): operator.add,
    ("-", 2): operator.sub,
    ("*", 2): operator.mul,
    ("/", 2): operator.truediv,
    ("**", 2): operator.pow,
    ("//", 2): operator.floordiv,
    ("%", 2): operator.mod,
    ("<", 2): operator.lt,
    ("<=", 2): operator.le,
    (">", 2): operator.gt,
    (">=", 2): operator.ge,
    ("==", 2): operator.eq,
    ("!=", 2): operator.ne,
    ("-", 1): operator.neg,
    ("~", 1): operator.invert,
    ("&", 2): operator.and_,
    ("|", 2): operator.or_,
    ("^", 2): operator.xor,
}
"""Python's operators, by their symbol and their number of operands."""


def _in_python(op: Op, values: list[Value]) -> Op:
    """An operator on Python numbers follows Python's rules, which are NumPy's only for arithmetic on floats."""
    function = operator.abs if op is OPS[np.absolute] else _OPERATORS.get((op.symbol, len(values)))
    if function is None or (op.symbol in ("+", "-", "*") and float in map(type, values)):
        return op
    return Op(op.name, Kind.OPAQUE, function, op.rules)


class Traced(StandIn):
    """An array or a number that is an input of the program, or is computed from one."""

    __slots__ = ()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Value, **kwargs: Any) -> Any:
        # Given only Python numbers, a ufunc returns a NumPy scalar, where an operator would return a Python number.
        if all(type(getattr(arg, "_value", arg)) in PYTHON_NUMBERS for arg in args):
            args = tuple(arg.astype(arg.dtype) if isinstance(arg, Tensor) else arg for arg in args)
        return super().__array_ufunc__(ufunc, method, *args, **kwargs)

    def __hash__(self) -> int:
        if type(self._value) in NUMBERS and is_traced(self):
            return hash(numbers(self, "A lookup in a set or dict"))
        return id(self)


Traced._result_type = Traced


def active_trace() -> Any:
    """The trace that is running in this thread, or None."""
    return next((mode for mode in current_context().modes if isinstance(mode, Trace)), None)


class Trace(Scope, Substitution):
    """The lowest layer, whose Tensors carry example values that give every shape.

    It is a mode as well, so that it can put a traced substitute in place of each Tensor from outside.
    """

    tensor_type = Traced

    def __init__(self, keep: Collection[str] = ()) -> None:
        """Composite ops are replaced by what they are made of, unless named in `keep`."""
        super().__init__(level=EAGER.level - 1)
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
        context = current_context()
        try:
            return Context(context.paused, (self, *context.modes)).run(function)
        finally:
            self.close()

    def retire(self) -> None:
        """A program now runs in the function's place, so the example values are stale."""
        self.replaced, self.states, self.steps = True, {}, []

    def input(self, example: Value) -> Any:
        self.inputs.append(Var.like(self, example))
        self.inputs[-1].fortran = type(example) is np.ndarray and example.flags.fnc
        return wrap(example, self.inputs[-1])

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

    def apply(self, op: Op, args: Sequence[Value], kwargs: dict[str, Any], proceed: Apply) -> Value:
        args = [live(arg) if isinstance(arg, Tensor) else arg for arg in args]
        out = proceed(op, args, kwargs)
        # Uncompiled, what is computed from a Tensor would be a Tensor, unless it is an index or a truth value.
        is_index_or_truth = type(out) is Traced and not op.rules and out.dtype.kind in "biu"
        from_a_tensor = any(isinstance(arg, Tensor) and not isinstance(arg, StandIn) for arg in args)
        if type(out) is Traced and from_a_tensor and not is_index_or_truth:
            return wrap(out._value, out._node, Tensor)
        return out

    def process(self, op: Op, values: list[Value], nodes: list[Any], kwargs: dict[str, Any]) -> Value:
        if self not in current_context().modes:
            raise RuntimeError("jit cannot follow a function into another thread.")
        if isinstance(op, Composite) and op.name not in self.keep:
            out = op.forward(
                *(wrap(value, node) if node else value for value, node in zip(values, nodes)), **kwargs
            )
            return held(out) if isinstance(out, Tensor) else wrap(out, self.var(out))
        if op in (PART, PART_WITHOUT_SLOPE) and nodes[0].op is BUNDLE:
            return wrap(values[0][kwargs["index"]], nodes[0].args[kwargs["index"]])
        if all(type(value) in PYTHON_NUMBERS for value in values):
            op = _in_python(op, values)
        try:
            out = apply(op, *values, **kwargs)
        except Exception:
            self.reusable = False  # if the function catches this, it has branched on the data
            raise
        if not isinstance(op, UserOp) and all(node is None or node.value is not None for node in nodes):
            return wrap(out, self.var(out))
        if len(self.steps) >= MAX_STEPS:
            raise RuntimeError(
                f"jit unrolls Python loops, and this function has passed {MAX_STEPS:,} steps. "
                "Compile the body of the loop instead."
            )
        args = [node or self.var(value) for value, node in zip(values, nodes)]
        self.steps.append(Var.like(self, out, op, args, kwargs))
        return wrap(out, self.steps[-1])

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

    def substitute(self, tensor: Any) -> Any:
        """What to use in place of `tensor`, so that a Tensor from outside is read anew on each call."""
        node = tensor._node
        if not self.open or (node is not None and node.layer is not EAGER):
            self.needs_python |= self.open and node.layer is not self and node.layer.level < self.started
            return tensor
        if isinstance(tensor._value, Tensor):
            return tensor
        if (
            getattr(tensor, "_created_at", 0) > self.started
        ):  # by the function itself, so it is the same each time
            if node is None:
                tensor._node = self.var(tensor._value)
            else:
                tensor._value = wrap(tensor._value, self.var(tensor._value))
            if tensor.name is not None:
                self.var(tensor).name = tensor.name
            return tensor
        state = self._state(tensor)
        state.captured = True
        return state.stand_in

    def argument(self, tensor: Any) -> Any:
        return tensor if type(tensor) is Traced and tensor._node else self._state(tensor).stand_in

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
        self.stand_in = (
            wrap(self.initial, self.leaf) if self.leaf else wrap(tensor._value, self.initial._node, Tensor)
        )
        self.stand_in._name = tensor.name
        if tensor._node is not None and not self.leaf and current_context().paused < 0:
            trace.needs_python |= reaches_a_leaf(tensor._node)

    @property
    def joined_a_graph(self) -> bool:
        """Whether the function has given it a value that has a graph, or has changed its `requires_grad`."""
        return self.stand_in._node is not self.leaf if self.leaf else not is_data(self.stand_in)

    @property
    def written(self) -> bool:
        return layers_of(self.stand_in)[-1]._node is not self.initial._node


class TracedLeaf(Node):
    """A leaf that notes whether the function needs its old gradient, and whether it sets a new one."""

    __slots__ = ("current", "initial", "original", "read", "trace", "written")

    def __init__(self, trace: Trace, original: Node) -> None:
        self.layer, self.order, self.parents = EAGER, original.order, []
        self.shape, self.dtype = original.shape, original.dtype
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
