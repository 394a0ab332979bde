"""One run of a cost, kept with its values and source lines, whose backward pass can be run with a change in it."""

import itertools
import math
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import CodeType, FrameType
from typing import Any, TypeAlias

import numpy as np

from .. import Tensor, no_grad, vjp
from ..extend import Kind, Mode, Node, Op, attempt, dense, node_of, using
from .differences import Array
from .points import plain
from .surroundings import is_users

MOST_STEPS, MOST_ENTRIES = 50_000, 30_000_000
GUARD = 1e-6
"""A constant up to this size that is added inside a log is only there to keep it from 0."""
_DISPATCH = "autograd_mini.core.", "autograd_mini.array."

Stack: TypeAlias = tuple[tuple[CodeType, int], ...]
"""Frames from the outermost in, each as its code and the offset of its current instruction."""


@dataclass(eq=False, repr=False)
class Step:
    """One value of the forward pass: the result of an op or, with none, a parameter or a constant."""

    index: int
    value: Array
    name: str  # of the op or the parameter
    sources: int = 0  # the parameters that it depends on, one bit for each
    frames: Stack = ()  # those of libraries too, since one call of np.var runs two different sums
    op: Op | None = None
    inputs: list["Step"] = field(default_factory=list)
    kwargs: dict[str, Any] = field(default_factory=dict)
    users: list["Step"] = field(default_factory=list)

    @cached_property
    def site(self) -> Hashable:
        """The same for each time that one piece of code runs in a loop. Hashing code itself would be slow."""
        return self.name, *((id(code), offset) for code, offset in self.frames)

    @cached_property
    def stack(self) -> Stack:
        """The user's own frames."""
        return tuple(frame for frame in self.frames if is_users(frame[0].co_filename))

    @property
    def parents(self) -> list["Step"]:
        return [step for step in dict.fromkeys(self.inputs) if step.sources]

    def is_a(self, *kinds: Kind) -> bool:
        return self.op is not None and self.op.kind in kinds

    def of(self, first: Array) -> Array:
        """What this op makes of another first argument."""
        assert self.op
        return np.asarray(self.op.forward(first, *(step.value for step in self.inputs[1:]), **self.kwargs))


Shares: TypeAlias = list[tuple[Step, Array]]
Rule: TypeAlias = Callable[[Array], Shares]
Change: TypeAlias = Callable[[Step, Array, Rule], Shares]
"""`change(step, g, rule)` gives the shares of a step's cotangent `g`, of which `rule(g)` gives the right ones."""


class Recording(Mode):
    """`cost(values)` is known to be `value`. With `lenient`, masks are Tensors too, so that their `dot` works."""

    def __init__(
        self,
        cost: Callable[[list[Any]], Any],
        values: Sequence[Array],
        names: Sequence[str],
        value: float,
        lenient: bool,
    ) -> None:
        self.value, self.lenient = value, lenient
        self.ends: dict[int, list[int]] = {}
        self.result: Tensor | None = None  # the latest that has the cost's value
        self.parameters = [
            Step(-1, value, name, 1 << i) for i, (value, name) in enumerate(zip(values, names))
        ]
        self.step_of: dict[Node | None, Step] = {}  # None is never a key, but a constant is looked up as None
        self.entries = 0
        self.caller: FrameType | None = None  # set while ops are to be recorded
        self.changes: Mapping[Step, Change] = {}
        self.cotangents: dict[Step, Array] = {}  # of the steps that the present backward pass has reached

        def recorded(tensors: list[Tensor]) -> Any:
            self.step_of.update(zip(map(node_of, tensors), self.parameters))
            self.caller = sys._getframe()
            try:
                result = attempt(cost, tensors)
            except (TypeError, ValueError):
                # Tensors may have been stopped only after the cost, in a backward pass of the function's own.
                if (result := self.result) is None:
                    raise
            finally:
                self.caller = None
            self.output = self.step_of[node_of(result)]
            if not self.is_cost(self.output):
                raise ValueError("The function gives another value on Tensors.")
            return result

        with using(self):
            self.pullback = vjp(recorded, list(values))[1]
        self.node_for = {step: node for node, step in self.step_of.items()}
        # Keep the steps that the cost depends on. The function may have gone on to do a backward pass of its own.
        needed = {self.output}
        for step in reversed(self.step_of.values()):
            for parent in step.parents if step in needed else ():
                needed.add(parent)
                parent.users.insert(0, step)
        self.steps = [step for step in self.step_of.values() if step in needed and step.op]

    def apply(self, op: Op, args: Sequence[Any], kwargs: dict[str, Any], proceed: Any) -> Any:
        caller, self.caller = self.caller, None  # reading a Tensor's value is an op too
        try:
            out = proceed(op, args, kwargs)
            if caller and (node := node_of(out)) is not None and node not in self.step_of:
                self.record(node, op, args, kwargs, out, self.frames(caller))
            is_mask = caller and self.lenient and type(out) is np.ndarray and out.dtype == bool
            return Tensor(out) if is_mask else out
        finally:
            self.caller = caller

    def frames(self, caller: FrameType) -> Stack:
        frames = []
        frame: FrameType | None = sys._getframe(2)
        while frame and frame is not caller:
            # `h @ W` takes one route to its op while h is the initial array, and another once it is a Tensor.
            if not str(frame.f_globals.get("__name__")).startswith(_DISPATCH):
                if id(code := frame.f_code) not in self.ends:
                    self.ends[id(code)] = _ends(code)
                frames.append((code, self.ends[id(code)][frame.f_lasti // 2]))
            frame = frame.f_back
        return tuple(reversed(frames))

    def record(self, node: Node, op: Op, args: Sequence[Any], kwargs: Any, out: Tensor, stack: Stack) -> None:
        index, inputs = len(self.step_of), []
        for position, arg in enumerate(args):
            known = self.step_of.get(node_of(arg))
            inputs.append(
                known or Step(index - 1, _numbers(arg), f"{op.name}'s argument {position}", 0, stack)
            )
            self.entries += 0 if known else inputs[-1].value.size
        step = self.step_of[node] = Step(index, _numbers(out), op.name, 0, stack, op, inputs, kwargs)
        for parent in inputs:
            step.sources |= parent.sources
        if self.is_cost(step):
            self.result = out
        self.entries += step.value.size
        if index > MOST_STEPS or self.entries > MOST_ENTRIES:
            raise MemoryError("The function is too large to keep all its values.")

    def is_cost(self, step: Step) -> bool:
        return step.value.size == 1 and math.isclose(step.value.item().real, self.value, rel_tol=1e-9)

    def pull(self, node: Node, g: Any, proceed: Any) -> Any:
        step = self.step_of.get(node)
        if step is None:
            return proceed(node, g)
        self.cotangents[step] = g
        # The cotangent of a bundle of outputs is no array, and cannot be changed like one.
        if step not in self.changes or not all(s.value.size for s in (step, *step.inputs)):
            return proceed(node, g)

        def rule(g: Array) -> Shares:
            return [(self.step_of[parent], dense(share)) for parent, share in proceed(node, g)]

        return [(self.node_for[parent], share) for parent, share in self.changes[step](step, dense(g), rule)]

    def gradient(self, changes: Mapping[Step, Change]) -> list[Array]:
        self.changes, self.cotangents = changes, {}
        with no_grad(), using(self), np.errstate(all="ignore"):
            return [plain(gradient) for gradient in self.pullback(np.ones_like(self.output.value))[0]]

    @cached_property
    def unguarded_gradient(self) -> list[Array] | None:
        """The gradient with 1/p as the slope of log(p + 1e-8), or None if there is no such log."""

        def guard(step: Step) -> float:
            inner = step.inputs[0]
            terms = [term.value for term in inner.inputs if not term.sources and not term.value.ndim]
            return float(terms[0]) if step.name == "log" and inner.name == "add" and terms else 0

        def change(step: Step, g: Array, _rule: Rule) -> Shares:
            return [(step.inputs[0], np.where(g == 0, 0, g / (step.inputs[0].value - guard(step))))]

        logs = [step for step in self.steps if 0 < guard(step) <= GUARD]
        return self.gradient(dict.fromkeys(logs, change)) if logs else None

    @cached_property
    def is_recurrent(self) -> bool:
        """Whether a loop uses one parameter again and again, as one over time does and one over layers does not."""
        return any(len({user.site for user in p.users}) < len(p.users) for p in self.parameters)

    def layer_numbers(self) -> list[int | None]:
        """For each parameter. Layers count from 1 at the input, and products separate them."""
        after = {self.output: 0}  # the most products between a step and the output
        joins = {self.output: 0}  # the same, from where the step first meets other values
        for step in reversed(self.steps):
            product, parents = step.is_a(Kind.PRODUCT, Kind.OPAQUE), step.parents
            for parent in parents:
                after[parent] = max(after.get(parent, 0), after[step] + product)
                joins[parent] = max(
                    joins.get(parent, 0), (after if product or len(parents) > 1 else joins)[step]
                )
        depths = [joins.get(parameter) for parameter in self.parameters]
        ranked = sorted({depth for depth in depths if depth is not None}, reverse=True)
        return [None if depth is None else ranked.index(depth) + 1 for depth in depths]

    @cached_property
    def work(self) -> float:
        """The cost of a backward pass, in units of one op on small arrays."""
        sizes = [[step.value.size, *(operand.value.size for operand in step.inputs)] for step in self.steps]
        products = [
            math.prod(size) ** 0.5 for step, size in zip(self.steps, sizes) if step.is_a(Kind.PRODUCT)
        ]
        return len(sizes) + sum(map(max, sizes)) / 2000 + sum(products) / 30_000


def _numbers(value: Any) -> Array:
    """An op with several outputs has a bundle as its value. The numbers are in the steps that take its parts."""
    return np.zeros(0) if getattr(value, "dtype", None) == np.dtype(object) else plain(value)


def _ends(code: CodeType) -> list[int]:
    """For each instruction, where its expression ends. A frame's own offset shifts as Python optimises a loop."""
    ends: list[int] = []
    for _, run in itertools.groupby(code.co_positions()):
        count = len(list(run))
        ends += [2 * (len(ends) + count - 1)] * count
    return ends
