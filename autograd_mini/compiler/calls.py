"""One traced call of a function: its program, and the entry that runs that program in its place."""

import operator
from collections import deque
from collections.abc import Iterable
from types import CellType
from typing import Any

import numpy as np

from ..array.inputs import NUMBERS, unwrapped
from ..array.layers import is_data, layers_of, live, outline, peek, reaches_a_leaf
from ..array.lists import NumberList
from ..array.refusals import heeding_refusals
from ..array.stand_ins import StandIn
from ..array.tensor import Tensor
from ..core.graph import EAGER
from ..core.modes import DEFAULT, current_context
from ..core.op import Function, Value
from ..core.tensor import wrap
from ..transforms.trees import Structure, flatten, unflatten
from . import signatures
from .arguments import presented
from .guards.checks import Checks
from .program import Diverged, Program
from .script import Script, row
from .signatures import MISS, pack, read_tensor, require
from .trace import Trace


class TracedCall:
    """`f` traced on the (args, kwargs) that `leaves` and `structure` make. Nothing outside has changed yet."""

    def __init__(
        self,
        f: Function,
        structure: Structure,
        leaves: list[Any],
        traced: list[bool],
        trace: Trace | None = None,
    ) -> None:
        self.structure, self.leaves, self.traced = structure, leaves, traced
        self.trace = trace = trace or Trace()
        self.arrays = {
            i: trace.input(x) for i, x in enumerate(leaves) if traced[i] and not isinstance(x, Tensor)
        }
        self.variables = {i: handle._node for i, handle in self.arrays.items()}
        given = [self.arrays.get(i, leaf) for i, leaf in enumerate(leaves)]
        given = [trace.argument(leaf) if is_input else leaf for leaf, is_input in zip(given, traced)]
        args, kwargs = unflatten(structure, given)
        trace.run(lambda: self._call(f, args, kwargs, given))

    def _call(self, f: Function, args: Any, kwargs: Any, given: list[Any]) -> None:
        shown, keywords = presented(args, kwargs)
        results, self.out_structure = flatten(heeding_refusals(f, *shown, **keywords))
        results = unwrapped(results)
        self.results = [live(out) if isinstance(out, Tensor) else out for out in results]
        for out in results:
            if not _is_numeric(out) and type(out) not in (*NUMBERS, str):
                raise TypeError(
                    f"jit can return arrays, numbers and strings in containers, not {type(out).__name__}."
                )
        after, structure = flatten((args, kwargs))
        lists = {i: arg for i, arg in enumerate(shown) if type(arg) is NumberList}
        self.read_as_arrays = [i for i, arg in lists.items() if arg._readings]
        changed_a_list = any(arg._was_changed() for arg in lists.values())
        if changed_a_list or structure != self.structure or any(map(operator.is_not, after, given)):
            raise RuntimeError("jit cannot change a list or dict that is an argument. Return a new one.")
        if any(live(self.arrays[i])._node is not var for i, var in self.variables.items()):
            raise RuntimeError(
                "jit cannot write to an array argument. Start with `x = x.copy()`, or pass a Tensor."
            )
        self.states = list(self.trace.states.values())
        self._state_needs_python = self._has_state_beyond_a_program()
        self.needs_python = (
            self.trace.needs_python or self._state_needs_python or any(map(_has_a_graph, self.results))
        )
        outputs = [out for out in self.results if _is_numeric(out)]
        for state in self.states:
            outputs += [state.stand_in] if state.written else []
            if state.leaf and state.leaf.changed and state.leaf.current is not None:
                outputs.append(state.leaf.current)
        self.outputs = [_innermost(live(out) if isinstance(out, Tensor) else out) for out in outputs]

    def _has_state_beyond_a_program(self) -> bool:
        """Whether an outside Tensor is in a graph, or has changed in a way that only Python can repeat."""
        families = [id(state.tensor._link.writes) for state in self.states if state.tensor._link]
        for state in self.states:
            view = state.tensor._link
            shared = view and (view.base is not None or families.count(id(view.writes)) > 1)
            if (
                state.has_a_graph
                or state.joined_a_graph
                or (state.written and (shared or (state.tensor._node and not state.leaf)))
            ):
                return True
        return False

    def program(self, keep_errors: bool = False) -> Program:
        return self.trace.program(self.outputs, keep_errors)

    def finish(self, places: Iterable[object] = ()) -> Any:
        """Complete the call with what tracing computed. The function may have stored some of that in `places`."""
        if self._state_needs_python:
            raise RuntimeError(
                "jit cannot trace a function that both has side effects and uses a computed Tensor, or writes to "
                "a view, from outside. Call it without jit."
            )
        self.trace.examples.catch_up()  # the caller may change an input, and then use what the function stored
        for state in self.states:
            if state.written:
                state.tensor._value = np.array(peek(state.stand_in))
                if view := state.tensor._link:
                    view.seen = view.writes[0] = view.seen + 1
            if leaf := state.leaf:
                if leaf.changed:
                    leaf.original.grad = None if leaf.current is None else np.array(peek(leaf.current))
                leaf.hand_over()
        _replace_within(places, self.trace.release)
        results = [self.trace.release(out) if _has_a_graph(out) else _copied(out) for out in self.results]
        return unflatten(self.out_structure, results)

    def entry(
        self,
        run: Function,
        checks: Checks,
        on_error: Function | None = None,
        apart: list[Any] | None = None,
    ) -> Function:
        """A function of (args, kwargs) that checks them, and returns MISS or what `f` would.

        `run` is the compiled program, or `f` itself if the call needs Python. If it raises, `on_error` is called
        in its place: nothing has been stored by then. With `apart`, no array argument may be one of those, or another.
        """
        script = Script()
        names = self._check_arguments(script)
        if apart is not None:
            arrays = [names[i] for i in self.arrays if type(self.leaves[i]) is np.ndarray] + list(
                map(script.bind, apart)
            )
            require(script, f"len({{0, {row(f'id({name})' for name in arrays)}}}) == {1 + len(arrays)}")
        if checks.source:
            script.namespace |= checks.constants
            script.lines += [f"try: unchanged = {checks.source}", "except Exception: unchanged = False"]
            require(script, "unchanged")
        tensors = self._check_states(script, names)
        if self.needs_python:
            script.lines.append(f"return {script.bind(run)}(*args, **kwargs)")
            return script.function(["args", "kwargs"])
        inputs = {var: names[i] for i, var in self.variables.items()}
        for state, name in zip(self.states, tensors):
            inputs[state.initial._node] = f"{name}_value"
            if state.leaf and state.leaf.read:
                grad = script.local(f"{name}._node.grad")
                var = state.leaf.initial
                require(script, f"{grad} is {'not None' if var else 'None'}")
                if var:
                    require(
                        script, f"{grad}.shape == {var.shape} and {grad}.dtype == {script.bind(var.dtype)}"
                    )
                    inputs[var] = grad
        outputs = [script.local() for _ in self.outputs]
        script.lines += [
            f"try: ({row(outputs)}) = {script.bind(run)}({row(inputs[var] for var in self.trace.inputs)})",
            f"except {script.bind(Diverged)}: return {script.bind(MISS)}",
        ]
        if on_error:
            script.lines.append(f"except Exception: return {script.bind(on_error)}(*args, **kwargs)")
        values = iter(outputs)
        results = [
            _result(script, out, next(values)) if _is_numeric(out) else script.bind(out)
            for out in self.results
        ]
        result = script.local(pack(script, self.out_structure, iter(results)))
        # No call from here on, so Ctrl-C cannot land between two of these stores.
        for state, name in zip(self.states, tensors):
            if state.written:
                script.lines.append(f"{name}._value = {next(values)}")
                script.lines.append(
                    f"if (view := {name}._link) is not None: view.seen = view.writes[0] = view.seen + 1"
                )
            if state.leaf and state.leaf.changed:
                script.lines.append(
                    f"{name}._node.grad = {'None' if state.leaf.current is None else next(values)}"
                )
        script.lines.append(f"return {result}")
        return script.function(["args", "kwargs"])

    def _check_arguments(self, script: Script) -> list[str]:
        context = script.local(f"{script.bind(current_context)}()")
        if current_context().paused >= 0:
            require(script, f"{context}.paused >= 0 and not {context}.modes")
        else:
            require(
                script, f"{context} is {script.bind(DEFAULT)} or {context}.paused < 0 and not {context}.modes"
            )
        signatures.check_error_handling(script)
        args, kwargs = self.structure[2]
        names = signatures.unpack(script, args, "args")
        if kwargs[2]:
            names += signatures.unpack(script, kwargs, "kwargs")
        else:
            require(script, "not kwargs")
        for name, leaf, traced in zip(names, self.leaves, self.traced):
            signatures.check_leaf(script, name, leaf, traced)
        return names

    def _check_states(self, script: Script, names: list[str]) -> list[str]:
        """The variable that holds each outside Tensor, which is an argument or else was captured."""
        arguments: dict[int, str] = {}
        for name, leaf, traced in zip(names, self.leaves, self.traced):
            if traced and isinstance(leaf, Tensor) and arguments.setdefault(id(leaf), name) != name:
                require(script, f"{name} is {arguments[id(leaf)]}")
        tensors = []
        for state in self.states:
            tensors.append(arguments.get(id(state.tensor)) or script.local(script.bind(state.tensor)))
            if id(state.tensor) not in arguments:
                read_tensor(script, tensors[-1], state.tensor)
            elif state.captured:
                require(script, f"{tensors[-1]} is {script.bind(state.tensor)}")
        changed = [name for s, name in zip(self.states, tensors) if s.written or (s.leaf and s.leaf.changed)]
        for name in arguments.values() if changed else ():
            others = row(other for other in (tensors if name in changed else changed) if other != name)
            require(script, f"{script.bind(_apart)}({name}, ({others}))")
            if name in changed:
                require(script, f"{name}._link is None or {name}._link.base is None")
        return tensors


def _apart(tensor: Tensor, others: tuple[Tensor, ...]) -> bool:
    """Whether a write to one would not reach the other."""
    if tensor._link is None:
        return id(tensor) not in map(id, others)
    return not any(other._link is not None and other._link.writes is tensor._link.writes for other in others)


def _has_a_graph(value: Any) -> bool:
    nodes = [part._node for part in layers_of(value) if not is_data(part)]
    return any(node.layer is not EAGER or reaches_a_leaf(node) for node in nodes)


def _copied(out: Any) -> Any:
    """A result as a program would return it: with no graph, and with memory of its own."""
    value = out._value if isinstance(out, Tensor) and type(out._value) in NUMBERS else peek(out)
    value = value.copy() if isinstance(value, np.ndarray) else value
    return wrap(value, None, Tensor) if isinstance(out, Tensor) and not isinstance(out, StandIn) else value


def _replace_within(places: Iterable[object], replace: Function) -> None:
    """Pass all that is in these containers and cells, however deep, through `replace`."""
    pending, seen = list(places), set()

    def replaced(value: Any) -> Any:
        if type(value) is tuple:
            items = tuple(map(replaced, value))
            return items if any(map(operator.is_not, items, value)) else value
        pending.append(value)
        return replace(value) if issubclass(type(value), Tensor) else value

    while pending:
        place: Any = pending.pop()
        if type(place) is CellType and place != CellType():
            place.cell_contents = replaced(place.cell_contents)
        elif issubclass(type(place), dict | list | deque) and id(place) not in seen:
            seen.add(id(place))
            for key, value in list(dict.items(place) if isinstance(place, dict) else enumerate(place)):
                if (new := replaced(value)) is not value:
                    place[key] = new


def _is_numeric(value: Any) -> bool:
    return isinstance(value, Tensor | np.ndarray)


def _innermost(value: Value) -> Value:
    while isinstance(value, Tensor) and not (value._node and is_data(value)):
        value = value._value
    return value


def _result(script: Script, out: Value, name: str) -> str:
    """A program's output as the kind of thing that `f` returned."""
    example = _innermost(out)
    example = outline(example._value) if isinstance(example, Tensor) else example
    if type(example) in NUMBERS:
        name = f"{name}[()]" if hasattr(example, "dtype") else f"{name}.item()"
    return (
        f"{script.bind(wrap)}({name}, None, {script.bind(Tensor)})"
        if isinstance(out, Tensor) and not isinstance(out, StandIn)
        else name
    )
