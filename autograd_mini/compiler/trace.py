"""Tracing: run a function, and write down each op as a step of a program."""

import functools
import operator
import sys
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..array.bulk import unrepeated
from ..array.inputs import NUMBERS, PYTHON_NUMBERS
from ..array.layers import (
    Substitution,
    computed,
    held,
    is_data,
    layers_of,
    live,
    peek,
)
from ..array.refusals import ConversionError, is_attempting
from ..array.scopes import Scope
from ..array.stand_ins import StandIn
from ..array.tensor import Tensor
from ..core.graph import EAGER, Node, Shares
from ..core.modes import Apply, Context, Pull, current_context, levels
from ..core.op import OPS, Function, Kind, Op, Value
from ..core.tensor import apply, wrap
from ..ops.basic import ADD, DIVIDE, MULTIPLY, NEGATIVE, SUBTRACT, broadcast_to
from ..ops.declare import Composite
from ..ops.indexing import INDEX
from ..ops.several import BUNDLE, PART, PART_WITHOUT_SLOPE
from ..transforms.checkpoints import RECOMPUTED
from ..transforms.custom import UserOp
from .examples import SMALL, Examples, Waiting
from .origins import Obstacle, users_line
from .program import CHECK, Program, Var
from .signatures import stops_at_float_errors
from .states import State
from .traced import Traced, TracedNumber, as_traced

T = TypeVar("T")

MAX_STEPS = 200_000

_PLAIN = NUMBERS | {np.ndarray, StandIn, Traced, TracedNumber}
"""Arrays, numbers and the commonest stand-ins for them."""

_ARITHMETIC = (ADD, SUBTRACT, MULTIPLY, DIVIDE, NEGATIVE)
_STAY_TRACED = (
    "Choose with np.where, write Tensor(a)[t] for a[t], and stay with NumPy functions "
    "(np.exp for math.exp, np.stack for np.array, np.zeros(n, like=x) for an array to assign into)."
)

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


def evaluate(op: Op, values: list[Value], kwargs: dict[str, Any]) -> Value:
    """Run `op` on the examples. Guards look away meanwhile, as the program will run it again on every call."""
    return apply(op, *values, **kwargs)


class Unwatched:
    """Work that involves none of the user's code, and that watching would make twice as slow.

    Python reports no calls while it is inside a profile hook. So the guards' hook, on seeing `result` called, does
    the work itself.
    """

    def __init__(self, work: Callable[[], Value]) -> None:
        self.work: Callable[[], Value] | None = work
        self.errors: list[BaseException] = []

    def run(self) -> None:
        work, self.work = self.work, None
        try:
            if work:
                self.value = work()
        except BaseException as error:  # Python would remove a hook that raised
            self.errors.append(error)

    def result(self) -> Value:
        self.run()
        if self.errors:
            raise self.errors.pop()
        return self.value


def active_trace() -> Any:
    """The trace that is running in this thread, or None."""
    return next((mode for mode in current_context().modes if isinstance(mode, Trace)), None)


class Trace(Scope, Substitution):
    """The lowest layer, whose Tensors carry this call's values, or the means to compute them.

    It is a mode as well, so that it can put a traced substitute in place of each Tensor from outside.
    """

    tensor_type = Traced

    def __init__(self, keep: Collection[str] = (RECOMPUTED.name,), on_shapes: bool = True) -> None:
        """Composite ops are replaced by what they are made of, unless named in `keep`.

        With `on_shapes`, large values are computed only if they are needed.
        """
        super().__init__(level=EAGER.level - 1)
        self.keep = keep
        self.examples = Examples(on_shapes)
        self._arrays: list[NDArray[Any]] = []  # among the inputs
        self.started = next(levels)
        self.inputs: list[Var] = []
        self.steps: list[Var] = []
        self.states: dict[int, State] = {}
        self.outcomes: list[tuple[Value, Obstacle]] = []  # of the checks, each with what to say if it varies
        self.obstacle: Obstacle | None = None
        # If the function went on after an error, it has branched on the data in a way that has no check.
        self.has_raised = False
        self._checked: set[Var] = set()
        self.replaced = False
        self.needs_python = False  # the function joins a graph outside itself, which no program can do

    def run(self, function: Callable[[], T]) -> T:
        """Call `function` under this trace, and close the trace."""
        context = current_context()
        try:
            return Context(context.paused, (self, *context.modes)).run(function)
        except Exception:
            self.examples.catch_up()  # the function may have stored values, and the inputs may change
            raise
        except BaseException:  # after Ctrl-C, nobody wants to wait for that
            self.examples.queue.clear()
            raise
        finally:
            self.close()

    def retire(self) -> None:
        """A program now runs in the function's place, so the example values are stale."""
        self.replaced, self.states, self.steps, self._checked = True, {}, [], set()
        self._arrays = []

    def input(self, example: Value) -> Any:
        self.inputs.append(Var.like(self, example))
        self.inputs[-1].fortran = type(example) is np.ndarray and example.flags.fnc
        if type(example) is np.ndarray:
            self._arrays.append(example)
        return as_traced(example, self.inputs[-1])

    def expose(self, memory: Any) -> None:
        """The function can write to this array or buffer. If an input lies there, no step may wait to read that."""
        if self.examples.may_wait and any(map(functools.partial(np.may_share_memory, memory), self._arrays)):
            self.examples.stop_waiting()

    def var(self, value: Value) -> Var:
        """The variable behind a traced Tensor, or a constant for any other value."""
        while isinstance(value, Tensor):
            if value._node is not None and value._node.layer is self:
                var: Var = value._node
                return var
            value = value._value
        if type(value) is np.ndarray:  # an axis that only repeats is copied once
            core = unrepeated(value).copy()
            value = core if core.shape == value.shape else np.broadcast_to(core, value.shape)
        return Var.constant(self, value)

    def program(self, outputs: list[Value], keep_errors: bool = False) -> Program:
        """With `keep_errors`, a step that can raise is run even if nothing uses its result."""
        whole = Program(self.inputs, self.steps, [self.var(out) for out in outputs])
        program = whole.pruned()
        if not keep_errors:
            return program
        unused = set(self.steps) - set(program.steps)
        checks = [self._check(step, None) for step in self.steps if step in unused and _can_raise(step)]
        return whole._replace(steps=self.steps + checks).pruned()

    def _check(self, var: Var, expected: Value) -> Var:
        return Var.like(self, np.True_, CHECK, [var], {"expected": expected})

    def apply(self, op: Op, args: Sequence[Value], kwargs: dict[str, Any], proceed: Apply) -> Value:
        has_plain_args = _PLAIN.issuperset(map(type, args)) or all(
            isinstance(arg, Tensor) or type(arg) in _PLAIN for arg in args
        )
        if op.kind is not Kind.OPAQUE and has_plain_args and len(current_context().modes) == 1:
            return Unwatched(lambda: self._apply(op, args, kwargs, proceed)).result()
        return self._apply(op, args, kwargs, proceed)

    def _apply(self, op: Op, args: Sequence[Value], kwargs: dict[str, Any], proceed: Apply) -> Value:
        args = [live(arg) if isinstance(arg, Tensor) else arg for arg in args]
        out = proceed(op, args, kwargs)
        if _PLAIN.issuperset(map(type, args)):
            return out
        # Uncompiled, what is computed from a Tensor would be a Tensor, unless it is an index or a truth value.
        is_index_or_truth = isinstance(out, Traced) and not op.rules and out.dtype.kind in "biu"
        from_a_tensor = any(isinstance(arg, Tensor) and not isinstance(arg, StandIn) for arg in args)
        if isinstance(out, Traced) and from_a_tensor and not is_index_or_truth:
            return wrap(out._value, out._node, Tensor)
        return out

    def pull(self, node: Node, g: Value, proceed: Pull) -> Shares:
        """The cotangent below a large sum is one number, repeated. Arithmetic on it need not fill an array."""
        if type(g) is not np.ndarray or g.size <= SMALL or any(g.strides) or node.op not in _ARITHMETIC:
            return proceed(node, g)
        if len(current_context().modes) > 1:  # another mode would see the difference
            return proceed(node, g)
        return [(parent, broadcast_to(share, g.shape)) for parent, share in proceed(node, g.flat[0])]

    def process(self, op: Op, values: list[Value], nodes: list[Any], kwargs: dict[str, Any]) -> Value:
        if self not in current_context().modes:
            raise RuntimeError("jit cannot follow a function into another thread.")
        if isinstance(op, Composite) and op.name not in self.keep:
            out = op.forward(
                *(wrap(value, node) if node else value for value, node in zip(values, nodes)), **kwargs
            )
            return held(out) if isinstance(out, Tensor) else wrap(out, self.var(out))
        if op in (PART, PART_WITHOUT_SLOPE) and nodes[0].op is BUNDLE:
            (bundle,), index = values, kwargs["index"]
            parts = bundle.args if type(bundle) is Waiting and bundle.args else computed(bundle)
            return wrap(parts[index], nodes[0].args[index])
        if PYTHON_NUMBERS.issuperset(map(type, values)):
            op = _in_python(op, values)
        if not self.obstacle and stops_at_float_errors():
            cause = "has NumPy stop at floating-point errors, which a program does not look for"
            self.obstacle = _here(cause, "Test the result with np.isfinite instead.")
            self.examples.stop_waiting()
        # A user's op may not repeat, and a loop may hold one.
        if not _any_varies(nodes) and not isinstance(op, UserOp) and not hasattr(op, "bodies"):
            out = self._run(op, values, kwargs)
            return wrap(out, self.var(out))
        blank = self.examples.blank_for(op, values, kwargs)
        out = self._run(op, values, kwargs) if blank is None else blank
        args = [node or self.var(value) for value, node in zip(values, nodes)]
        step = self._record(Var.like(self, out, op, args, kwargs))
        if blank is not None:
            out = self.examples.defer(step, values, blank)
        elif op is INDEX or self.examples.queue:
            out = self.examples.kept(step, out)
        return as_traced(out, step)

    def _run(self, op: Op, values: list[Value], kwargs: dict[str, Any]) -> Value:
        if isinstance(op, UserOp):  # it may write to an input that an earlier step has yet to read
            self.examples.catch_up()
        if Waiting in map(type, values):
            values = list(map(computed, values))
        try:
            return evaluate(op, values, kwargs)
        except Exception as error:
            if not is_attempting():
                self.has_raised = True
                self.outcomes.append(
                    (None, _here(f"keeps catching {type(error).__name__}", "Test for it with `if`."))
                )
            raise

    def _record(self, step: Var) -> Var:
        if len(self.steps) >= MAX_STEPS:
            raise RuntimeError(
                f"jit unrolls Python loops, and this function has passed {MAX_STEPS:,} steps. "
                "Write the loop with ag.scan or ag.while_loop, which compile the body of the loop once."
            )
        self.steps.append(step)
        return step

    def reveal(self, tensor: Value, what: str) -> None:
        """Python may have the numbers, and the program then checks that they are the same on each call."""
        var = tensor._node
        if var.value is not None:
            return
        if self.replaced:
            raise RuntimeError(
                "This Tensor was left behind inside jit, where it is never updated. "
                "Return it from the function, or store it with t[...] = value."
            )
        if self.open and is_attempting():
            raise ConversionError(f"{what} needs numbers, but they differ from call to call. {_STAY_TRACED}")
        value = tensor._value = computed(tensor._value)
        if self.open and var not in self._checked:
            self._checked.add(var)
            expected = value.copy() if type(value) is np.ndarray else value
            self._record(self._check(var, expected))
            cause = f"hands Python a value that keeps changing. {what} needs the numbers"
            self.outcomes.append((expected, _here(cause, _STAY_TRACED)))

    def release(self, value: Any) -> Any:
        """What the function would have had in place of `value` if it had not been traced."""
        if not isinstance(value, Tensor):
            return value
        if isinstance(value, StandIn) and all(map(is_data, layers_of(value))):
            return value._value if type(value._value) in NUMBERS else peek(value)
        return next((state.tensor for state in self.states.values() if state.stand_in is value), value)

    def substitute(self, tensor: Any) -> Any:
        """What to use in place of `tensor`, so that a Tensor from outside is read anew on each call."""
        node = tensor._node
        if not self.open or (node is not None and node.layer is not EAGER):
            self.needs_python |= self.open and node.layer is not self and node.layer.level < self.started
            return tensor
        if isinstance(tensor._value, Tensor):
            return tensor
        # A Tensor that the function itself made is the same each time.
        if getattr(tensor, "_created_at", 0) > self.started:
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
        return tensor if isinstance(tensor, Traced) and tensor._node else self._state(tensor).stand_in

    def _state(self, tensor: Tensor) -> State:
        if id(tensor) not in self.states:
            self.states[id(tensor)] = State(self, tensor)
        return self.states[id(tensor)]


def _any_varies(nodes: list[Var | None]) -> bool:
    for node in nodes:  # noqa: SIM110 (a generator would be slower, and this runs for every op)
        if node is not None and node.value is None:
            return True
    return False


def _here(cause: str, remedy: str) -> Obstacle:
    return Obstacle(cause, remedy, *users_line(sys._getframe()))


def _can_raise(step: Var) -> bool:
    """Whether some numbers make it raise: a singular matrix, or an index that is out of range."""
    assert step.op
    takes_indices = any(arg.dtype.kind in "iu" and arg.value is None for arg in step.args)
    return step.op.kind in (Kind.OPAQUE, Kind.MATRIX) or takes_indices
