"""Closure conversion: make arguments of the Tensors that a function reads from outside itself.

A solver calls its callback on plain arrays, and again in the backward pass, when the variables that the
callback closes over may have moved on. So it needs a version that depends on nothing but its arguments.
"""

import contextlib
import contextvars
import copy
import dis
import functools
import sys
from collections.abc import Callable, Sequence
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ..array.inputs import NUMBERS
from ..array.layers import alias, constant, held, layers_of, live, peek, reaches_a_leaf
from ..array.modes import using
from ..array.refusals import ConversionError, attempt, in_transform
from ..array.scopes import Placeholder, Scope
from ..array.stand_ins import StandIn
from ..array.tensor import Tensor
from ..core.graph import EAGER, Node
from ..core.modes import Apply, Mode, current_context, levels, unrecorded
from ..core.op import Function, Kind, Op, Value
from ..core.tensor import apply, wrap
from .derivatives import node_in
from .trees import container, flatten, tree_map, unflatten
from .wrappers import PickledByRecipe

_LIBRARIES = {*sys.stdlib_module_names, "numpy", "scipy", "pandas"}
_FIXED_CODE = {*_LIBRARIES, "autograd_mini"}
_SMOOTH = {
    *(
        "add",
        "subtract",
        "multiply",
        "divide",
        "negative",
        "power",
        "square",
        "sqrt",
        "sum",
        "copy",
        "astype",
    ),
    *("exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "expit"),
}
"""Common ops that have neither jumps nor kinks. To leave one out only costs time."""


class Closure(NamedTuple):
    """`bind(captured)` does what the function did. `bind(values)` reads those values in place of the Tensors."""

    bind: Callable[[Sequence[Value]], Function]
    captured: list[Tensor]
    needs_numbers: bool
    """It branches on its arguments, say, so it cannot be batched or compiled."""
    is_smooth: bool
    """It is known to have neither jumps nor kinks."""


def convert_closure(f: Function, *examples: Value) -> Closure:
    """`f`, which must have no side effects, as a `Closure` for arguments that are shaped like `examples`."""
    examples = tuple(map(_example, examples))
    tape = _Tape()
    with contextlib.closing(tape), contextlib.suppress(Exception), np.errstate(all="ignore"):
        closure = attempt(tape.record, f, examples)  # an error of f's own will come again below
        if not tape.is_incomplete:
            return closure
    return _copied(f, examples)


def isolated(f: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Call `f` as if no transform or `no_grad` were running, so that it can use transforms of its own on arrays."""
    return contextvars.Context().run(np.errstate(**np.geterr())(f), *args, **kwargs)


def without_gradients(f: Function, /, *args: Any) -> Any:
    """Call `f`, but raise ConversionError if it so much as compares an outside Tensor that has a gradient."""
    if not in_transform() and not (Tensor._any_is_tracked and current_context().paused < EAGER.level):
        return f(*args)  # there is no such Tensor, and unwatched, a compiled function stays compiled
    with using(_RefusingGradients()):
        return f(*args)


class _RefusingGradients(Mode):
    def __init__(self) -> None:
        self.level = next(levels)  # transforms that start later are the function's own business

    def apply(self, op: Op, args: Sequence[Value], kwargs: dict[str, Any], proceed: Apply) -> Value:
        recording = range(current_context().paused + 1, self.level)
        for arg in args:
            node = arg._node if isinstance(arg, Tensor) else None
            if isinstance(node, Node) and node.layer.level in recording and reaches_a_leaf(node):
                raise ConversionError("A callback reads a Tensor that has a gradient.")
        return proceed(op, args, kwargs)


def _example(value: Value) -> Value:
    """A copy of the numbers in `value`. Of a batch, it takes the first."""
    numbers = peek(value)
    while type(numbers) is np.ndarray and numbers.ndim > value.ndim:
        numbers = numbers[0]
    return numbers.copy() if type(numbers) is np.ndarray else numbers


def _is_numeric(value: object) -> bool:
    return isinstance(value, Tensor | np.ndarray) or type(value) in NUMBERS


class _Tape(Scope):
    """Notes the ops that depend on the arguments. The others run outside it, once, and their results are captured."""

    differentiates = True

    def __init__(self) -> None:
        super().__init__()
        self.is_incomplete, self.is_smooth = False, True
        self.constants: dict[Placeholder, Value] = {}
        self.captured: dict[tuple[int, int], tuple[Placeholder, Tensor]] = {}
        self.steps: list[tuple[Placeholder, Function, list[Placeholder]]] = []

    def record(self, f: Function, examples: Sequence[Value]) -> Closure:
        arguments = [self._slot(example) for example in examples]
        outputs, structure = flatten(f(*map(wrap, examples, arguments)))
        self.is_incomplete |= not all(map(_is_numeric, outputs))  # another object may hide a Tensor
        outputs = list(map(held, outputs))
        results = [node_in(out, self) or self._capture(out) for out in outputs]
        slots, constants, steps = [slot for slot, _ in self.captured.values()], self.constants, self.steps

        def replay(captured: Sequence[Value], *args: Value) -> Any:
            values = constants | dict(zip([*slots, *arguments], [*captured, *args], strict=True))
            for result, run, operands in steps:
                values[result] = run(*(values[operand] for operand in operands))
            return unflatten(structure, [values[result] for result in results])

        tensors = [tensor for _, tensor in self.captured.values()]
        return Closure(lambda captured: functools.partial(replay, captured), tensors, False, self.is_smooth)

    def process(self, op: Op, values: list[Value], nodes: list[Any], kwargs: dict[str, Any]) -> Value:
        operands = [node or self._capture(value) for value, node in zip(values, nodes)]
        run = functools.partial(apply, op, **kwargs)
        out = run(*(_example(value) if isinstance(value, Tensor) else value for value in values))
        if self.level <= current_context().paused:
            run = functools.partial(unrecorded, run)
        self.steps.append((result := self._slot(out), run, operands))
        is_linear = op.kind in (Kind.REARRANGEMENT, Kind.PRODUCT)
        self.is_smooth &= (is_linear or op.name in _SMOOTH) and result.dtype.kind == "f"
        return wrap(out, result)

    def reveal(self, node: Any, what: str) -> None:
        if not self.open:
            raise RuntimeError("This Tensor was left behind by a callback, which must have no side effects.")
        raise ConversionError(f"{what} needs numbers, which differ from one call of a callback to the next.")

    def close(self) -> None:
        super().close()
        self.constants, self.captured, self.steps = {}, {}, []  # or the tape and its slots would form a cycle

    def _slot(self, value: Value) -> Placeholder:
        dtype = value.dtype if hasattr(value, "dtype") else np.result_type(value)
        return Placeholder(self, getattr(value, "shape", ()), dtype)

    def _capture(self, value: Value) -> Placeholder:
        slot = self._slot(value)
        if isinstance(value, Tensor):
            self.is_incomplete |= value.dtype == object  # several results in one, which no argument can hold
            return self.captured.setdefault((id(value._node), id(value._value)), (slot, alias(value)))[0]
        self.constants[slot] = value.copy() if type(value) is np.ndarray else value
        return slot


def _copied(f: Function, examples: Sequence[Value]) -> Closure:
    """For a function that no one run can stand for: a copy of it, and of the variables that its code names."""
    aliases: dict[int, Tensor] = {}

    def snapshot(value: Value) -> Value:
        return aliases.setdefault(id(value), alias(value)) if isinstance(value, Tensor) else value.copy()

    original, captured = _rebuilt(f, snapshot, {}), list(aliases.values())

    def bind(values: Sequence[Value]) -> Function:
        given = {
            id(tensor): value if isinstance(tensor, StandIn) else constant(value)
            for tensor, value in zip(captured, values, strict=True)
        }
        function = _rebuilt(original, lambda value: given.get(id(value), value), {})
        is_plain = not any(isinstance(value, Tensor) for value in values)

        def call(*args: Value) -> Any:
            if is_plain and not any(isinstance(arg, Tensor) for arg in args):
                return tree_map(_plain, function(*map(copy.copy, args)))
            return function(*(arg.copy() if hasattr(arg, "dtype") else arg for arg in args))

        return call

    on_examples = np.errstate(all="ignore")(bind(list(map(_example, captured))))

    def probe() -> list[Value]:
        return list(filter(_is_numeric, flatten(isolated(on_examples, *examples))[0]))

    first = probe()

    def bind_if_unchanged(values: Sequence[Value]) -> Function:
        if not all(map(functools.partial(np.allclose, rtol=1e-12, atol=0, equal_nan=True), probe(), first)):
            raise RuntimeError("A callback no longer gives what it first did. Pass it what varies in `args`.")
        return bind(values)

    return Closure(bind_if_unchanged, captured, True, False)


def _plain(out: Value) -> Value:
    if isinstance(out, Tensor) and layers_of(live(out)):
        raise ConversionError(
            "A callback reads a Tensor from a place that cannot be searched, such as a class or a module, "
            "and its gradient would be lost. Pass it in `args`."
        )
    return peek(out)


def _rebuilt(value: Any, replace: Function, done: dict[int, Any]) -> Any:
    """A copy of a function, or of what one refers to, in which each Tensor and array has gone through `replace`."""
    kind, again = type(value), functools.partial(_rebuilt, replace=replace, done=done)
    if id(value) in done:
        return done[id(value)]
    if isinstance(value, Tensor) or kind is np.ndarray:
        return done.setdefault(id(value), replace(value))
    if kind is tuple or (isinstance(value, tuple) and hasattr(kind, "_fields")):
        return container(kind, None, list(map(again, value)))
    if isinstance(value, list | dict):
        done[id(value)] = new = copy.copy(value)
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            new[key] = again(item)
        return new
    if isinstance(value, PickledByRecipe):
        return value._recipe[0](*again(value._recipe[1]))
    if kind is MethodType:
        return MethodType(again(value.__func__), again(value.__self__))
    if kind is functools.partial:
        return kind(again(value.func), *again(value.args), **again(value.keywords))
    if kind is FunctionType and _package(value.__globals__.get("__name__", "")) not in _FIXED_CODE:
        return _rebuilt_function(value, again, done)
    is_record = kind is SimpleNamespace or _package(kind.__module__) not in _LIBRARIES
    if is_record and hasattr(value, "__dict__") and not isinstance(value, type | ModuleType):
        done[id(value)] = new = copy.copy(value)
        vars(new).update({name: again(item) for name, item in vars(value).items()})
        return new
    return value


def _rebuilt_function(f: FunctionType, again: Function, done: dict[int, Any]) -> Function:
    cells, scope = tuple(CellType() for _ in f.__closure__ or ()), dict(f.__globals__)
    done[id(f)] = new = FunctionType(f.__code__, scope, f.__name__, None, cells)
    for cell, old in zip(cells, f.__closure__ or ()):
        if old != CellType():  # its variable has a value
            cell.cell_contents = again(old.cell_contents)
    scope.update(
        {name: again(scope[name]) for name in dict.fromkeys(_globals_read(f.__code__)) if name in scope}
    )
    new.__defaults__, new.__kwdefaults__ = again(f.__defaults__), again(f.__kwdefaults__)
    vars(new).update(again(vars(f)))
    return new


@functools.lru_cache(maxsize=256)
def _globals_read(code: CodeType) -> list[str]:
    names = [step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"]
    return names + [
        name for inner in code.co_consts if type(inner) is CodeType for name in _globals_read(inner)
    ]


def _package(module: str) -> str:
    return module.partition(".")[0]
