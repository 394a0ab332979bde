"""`jit`: a cache of compiled programs, one for each kind of call."""

import functools
import os
import sys
import threading
import warnings
import weakref
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, Literal, ParamSpec, TypeVar

import numpy as np

from ..array.advice import PACKAGE
from ..array.inputs import Wrapper
from ..array.tensor import Tensor
from ..core.graph import EAGER
from ..core.modes import current_context
from ..core.op import Function, Value
from ..transforms.custom import UserOp
from ..transforms.trees import flatten, paths, unflatten
from ..transforms.wrappers import PickledByRecipe
from .arguments import Forms, arrays_told_apart, as_arrays, calling_with_originals, has_its_own_maths
from .backends import compiler
from .calls import TracedCall
from .guards import Guards
from .guards.checks import Checks
from .origins import Obstacle, package, users_line
from .program import Program, Var
from .signatures import MISS, describe, is_traced, normalised
from .simplify import simplify
from .trace import Trace

MAX_SIGNATURES = 32
MAX_VARIANTS = 8
"""Programs kept for one signature, which differ in what the function captured, or in the branches that it took."""
SLOW_STEPS = 20_000
"""A program that is longer takes seconds to compile."""

# Tracing costs as much as many calls, so it runs up a debt, of which each compiled call pays off 1.
NEW_SIGNATURE, NEW_VARIANT = 30, 90
SMALL_DEBT, MAX_DEBT = 200, 1000

_JOINS_A_GRAPH = Obstacle(
    "shares a graph or a view with Tensors outside itself",
    "For inference, call it inside ag.no_grad(). For training, compile the whole step, with its backward().",
)

P = ParamSpec("P")
R = TypeVar("R")
Backend = Literal["native", "numpy"]
Warn = Callable[[str], object]


def jit(
    f: Callable[P, R],
    static_argnums: int | Sequence[int] = (),
    backend: Backend | None = None,
    warn: Warn | None = None,
) -> Callable[P, R]:
    """`f`, traced into a program on the first call with each set of shapes and dtypes, and compiled.

    `backend` defaults to the environment variable AUTOGRAD_MINI_BACKEND, or else to "native" if llvmlite is
    installed. Arguments at `static_argnums` are part of the program. If a program could not do all that `f` does,
    `f` runs uncompiled, with one warning. If `warn` is given, it gets the message instead.
    """
    static = (static_argnums,) if isinstance(static_argnums, int) else tuple(static_argnums)
    return Compiled(f, static, backend, warn)


class Compiled(PickledByRecipe):
    def __init__(
        self, f: Function, static_argnums: tuple[int, ...], backend: Backend | None, warn: Warn | None
    ) -> None:
        functools.update_wrapper(self, f, updated=())
        self._f, self._static_argnums = f, static_argnums
        self._name = getattr(f, "__name__", type(f).__name__)
        self._uncompiled = calling_with_originals(f)
        self._recipe = jit, (f, static_argnums, backend, warn)
        self._deliver, self._has_warned = warn, False
        self._compile = compiler(backend)
        self._latest: Function = _miss
        self._recent: list[Function] = []  # the entries for the signature of the last call
        self._debt = 0
        self._has_given_up = self._has_suggested_scan = False
        self._changed_state: set[Any] = set()  # the signatures whose last trace had a side effect
        self._last_checks: Checks | None = None
        self._last_outcomes: list[tuple[Value, Obstacle]] = []
        self._entries: OrderedDict[Any, list[Function]] = OrderedDict()
        self._lock = threading.RLock()
        _all_compiled.add(self)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        result = self._latest(args, kwargs)
        if result is not MISS:
            return result
        for entry in self._recent:
            if entry is not self._latest and (result := entry(args, kwargs)) is not MISS:
                self._prefer(entry)
                return result
        if current_context().modes:
            return self._f(*args, **kwargs)
        if any(not -len(args) <= i < len(args) for i in self._static_argnums):
            raise TypeError(
                f"static_argnums={self._static_argnums}, but there are {len(args)} positional arguments."
            )
        static = {i % len(args) for i in self._static_argnums}
        return self._look_up(*as_arrays(args, kwargs, static), static)

    def _look_up(self, args: tuple[Any, ...], kwargs: dict[str, Any], static: set[int]) -> Any:
        leaves, structure = flatten((args, kwargs))
        fixed = (
            [path[0] == 0 and path[1] in static for path in paths(structure)]
            if static
            else [False] * len(leaves)
        )
        if foreign := [x for x, is_fixed in zip(leaves, fixed) if not is_fixed and has_its_own_maths(x)]:
            cause = f"is given a {type(foreign[0]).__name__}, whose maths may not be NumPy's"
            self._warn(Obstacle(cause, "Pass np.asarray() of it."))
            return self._uncompiled(*args, **kwargs)
        leaves = [leaf if is_fixed else normalised(leaf) for leaf, is_fixed in zip(leaves, fixed)]
        if any(isinstance(x, Tensor) and x._node is not None and x._node.layer is not EAGER for x in leaves):
            return self._uncompiled(*args, **kwargs)  # under grad or vmap
        if any(isinstance(x, Wrapper) for x in leaves) or self._would_confuse(leaves):
            return self._uncompiled(*args, **kwargs)
        traced = [not is_fixed and is_traced(leaf) for leaf, is_fixed in zip(leaves, fixed)]
        signature = structure, tuple(map(describe, leaves, traced)), current_context().paused >= 0
        args, kwargs = unflatten(structure, leaves)
        tried: list[Function] = []
        while True:
            with self._lock:
                entries = self._entries.get(signature, [])
                untried = [entry for entry in entries if entry not in tried]
                if untried:
                    self._entries.move_to_end(signature)
                elif self._has_given_up:
                    break
                else:
                    return self._trace(signature, leaves, traced)
            for entry in untried:
                if (result := entry(args, kwargs)) is not MISS:
                    self._recent = entries
                    self._prefer(entry)
                    return result
            tried += untried
        return self._uncompiled(*args, **kwargs)

    def _would_confuse(self, leaves: list[Any]) -> bool:
        """Whether `f` could ask with `is` about an array that it has under two names."""
        captured = arrays_told_apart(self._f)
        arrays = [id(x) for x in leaves + (captured or []) if type(x) is np.ndarray]
        return captured is not None and len(set(arrays)) < len(arrays)

    def _prefer(self, entry: Function) -> None:
        """Try `entry` first next time. That way calls are not counted, so it waits until the debt is small."""
        if self._debt > SMALL_DEBT:
            self._debt -= 1
        self._latest = _miss if self._debt > SMALL_DEBT else entry

    def _trace(self, signature: Any, leaves: list[Any], traced: list[bool]) -> Any:
        """Make this call by tracing it, and keep a program for later calls if one can stand for `f`."""
        static = [x for x, is_input in zip(leaves, traced) if not is_input and type(x) is not Forms]
        guards = Guards(trace := Trace())
        args, kwargs = unflatten(signature[0], leaves)
        try:
            watched = functools.partial(guards.watch, self._f, static)
            call = TracedCall(watched, signature[0], leaves, traced, trace)
        except Exception:
            if not guards.failure or guards.obstacle or guards.change or _has_acted(trace):
                raise
        if guards.failure:  # nothing has changed, so `f` can start again on plain values
            result = self._uncompiled(*args, **kwargs)  # if this raises too, tracing was not the trouble
            self._give_up(guards.type_test or guards.failure)
            return result
        obstacle = self._obstacle(signature, guards, call)
        had_effects = guards.obstacle or guards.change
        is_repeatable = not (obstacle or had_effects or call.trace.has_raised)
        entry = self._keep(signature, guards, call) if is_repeatable else None
        if guards.type_test and had_effects:
            cause, remedy, _, line = guards.type_test
            raise TypeError(f"Under jit, line {line} {cause}. {remedy}")
        if (call.needs_python or guards.type_test) and not had_effects:
            result = self._uncompiled(*args, **kwargs)
        elif entry and not any(map(_runs_users_code, call.trace.steps)):
            result = entry(args, kwargs)  # rounding can fail a check, and so can another thread
            result = call.finish() if result is MISS else result
        else:
            result = call.finish(guards.places() if had_effects else ())
        if entry:
            call.trace.retire()
        if obstacle:
            self._give_up(obstacle)
        elif (
            entry and call.needs_python and not call.trace.needs_python
        ):  # under a transform, that is as it should be
            self._warn(_JOINS_A_GRAPH)
        return result

    def _keep(self, signature: Any, guards: Guards, call: TracedCall) -> Function:
        run = self._uncompiled if call.needs_python else self._built(call.program(guards.catches))
        entry = call.entry(
            run, guards.checks, self._uncompiled if guards.catches else None, arrays_told_apart(self._f)
        )
        self._recent = self._entries[signature] = [entry, *self._entries.pop(signature, ())][:MAX_VARIANTS]
        self._prefer(entry)
        if len(self._entries) > MAX_SIGNATURES:
            self._entries.popitem(last=False)
        return entry

    def _built(self, program: Program) -> Function:
        if len(program.steps) > SLOW_STEPS and not self._has_suggested_scan:
            self._has_suggested_scan = True
            self._tell(
                f"jit unrolls Python loops, so {self._name} has {len(program.steps):,} steps and is slow to compile. "
                "With ag.scan or ag.while_loop, a loop's body is compiled once.",
                *users_line(sys._getframe()),
            )
        run: Function = self._compile(simplify(program))
        return run

    def _obstacle(self, signature: Any, guards: Guards, call: TracedCall) -> Obstacle | None:
        """The reason to stop tracing, if this trace and those before it give one."""
        obstacle = guards.type_test or guards.obstacle or call.trace.obstacle
        if not guards.change:
            self._changed_state.discard(signature)
        elif signature in self._changed_state:
            obstacle = obstacle or guards.change
        else:
            self._changed_state.add(signature)  # this time, it may only have filled a cache
        is_known = signature in self._entries or call.trace.has_raised
        self._debt += NEW_VARIANT if is_known else NEW_SIGNATURE
        if not obstacle and self._debt > MAX_DEBT:
            obstacle = self._why_it_retraces(call, is_known)
            self._entries.clear()  # trying them all in vain would be slower than `f`
        self._last_checks, self._last_outcomes = guards.checks, call.trace.outcomes
        return obstacle

    def _why_it_retraces(self, call: TracedCall, is_known: bool) -> Obstacle:
        if not is_known:
            remedy = "Pad to a few fixed shapes, and pass numbers that change as ordinary arguments."
            return Obstacle("keeps getting new shapes, types or static arguments", remedy)
        if self._last_checks and (changed := self._last_checks.first_broken()):
            remedy = "Pass it as an argument, or keep it in a Tensor and write t[...] = value."
            return Obstacle(f"reads `{changed.name}`, which keeps changing", remedy, *changed[1:])
        for (old, _), (new, obstacle) in zip(self._last_outcomes, call.trace.outcomes):
            if new is None or not np.array_equal(old, new):
                return obstacle
        return Obstacle("keeps being traced again", "Pass what changes as arguments.")

    def _give_up(self, obstacle: Obstacle) -> None:
        """Trace no more. Programs that exist are still right for the calls that pass their checks."""
        f = self._f
        self._has_given_up, self._last_checks, self._last_outcomes = True, None, []
        if not self._entries:
            self._latest, self._recent = lambda args, kwargs: f(*args, **kwargs), []
        self._warn(obstacle)

    def _warn(self, obstacle: Obstacle) -> None:
        if self._has_warned:
            return
        self._has_warned = True
        file, line = obstacle[2:] if obstacle.line else users_line(sys._getframe())
        message = f"jit runs {self._name} uncompiled: at line {line} it {obstacle.cause}. {obstacle.remedy}"
        self._tell(message, file, line)

    def _tell(self, message: str, file: str, line: int) -> None:
        if self._deliver:
            self._deliver(message)
        else:
            warnings.warn_explicit(message, UserWarning, file, line)


def _has_acted(trace: Trace) -> bool:
    """Whether the function has written to a Tensor, or has run an op that may have effects of its own."""
    has_written = any(state.written or (state.leaf and state.leaf.changed) for state in trace.states.values())
    return has_written or any(map(_runs_users_code, trace.steps))


_all_compiled = weakref.WeakSet[Compiled]()


def _renew_locks() -> None:
    """A forked child has none of the other threads, so one that was tracing would hold its lock for ever."""
    for compiled in _all_compiled:
        compiled._lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)


def _runs_users_code(step: Var) -> bool:
    """Tracing has run it already, and it may have effects that one call must not have twice."""
    if not isinstance(step.op, UserOp):
        return False
    return step.op.call is None or package(getattr(step.op.call.function, "__module__", None)) != PACKAGE


def _miss(args: Any, kwargs: Any) -> Any:
    return MISS
