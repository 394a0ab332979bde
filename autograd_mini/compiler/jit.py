"""`jit`: a cache of compiled programs, one for each kind of call."""

import functools
import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, Literal, ParamSpec, TypeVar

from ..array.tensor import Tensor
from ..core.graph import EAGER
from ..core.modes import current_context
from ..core.op import Function
from ..transforms.trees import flatten, lists_or_arrays, paths, unflatten
from ..transforms.wrappers import PickledByRecipe
from .backends import compiler
from .calls import TracedCall
from .guards import Guards
from .signatures import MISS, describe, is_traced, normalised
from .simplify import simplify

MAX_SIGNATURES = 32
MAX_VARIANTS = 4
"""Programs kept for one signature, which differ in what the function captured (training or evaluating, say)."""

P = ParamSpec("P")
R = TypeVar("R")
Backend = Literal["native", "numpy"]


def jit(
    f: Callable[P, R], static_argnums: int | Sequence[int] = (), backend: Backend | None = None
) -> Callable[P, R]:
    """`f`, traced into a program on the first call with each set of shapes and dtypes, and compiled.

    `backend` defaults to the environment variable AUTOGRAD_MINI_BACKEND, or else to "native" if llvmlite is
    installed. Arguments at `static_argnums` are part of the program, and may steer Python's control flow.
    """
    return Compiled(
        f, (static_argnums,) if isinstance(static_argnums, int) else tuple(static_argnums), backend
    )


class Compiled(PickledByRecipe):
    def __init__(self, f: Function, static_argnums: tuple[int, ...], backend: Backend | None) -> None:
        functools.update_wrapper(self, f, updated=())
        self._f, self._static_argnums = f, static_argnums
        self._recipe = jit, (f, static_argnums, backend)
        self._compile = compiler(backend)
        self._latest: Function = lambda args, kwargs: MISS
        self._entries: OrderedDict[Any, list[Function]] = OrderedDict()
        self._lists_are_arrays: set[Any] = set()
        self._lock = threading.RLock()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        result = self._latest(args, kwargs)
        if result is not MISS:
            return result
        if current_context().modes:
            return self._f(*args, **kwargs)
        if any(not -len(args) <= i < len(args) for i in self._static_argnums):
            raise TypeError(
                f"static_argnums={self._static_argnums}, but there are {len(args)} positional arguments."
            )
        static = {i % len(args) for i in self._static_argnums}

        def look_up(others: Sequence[Any]) -> Any:
            return self._look_up(
                tuple(args[i] if i in static else x for i, x in enumerate(others)), kwargs, static
            )

        others = [None if i in static else arg for i, arg in enumerate(args)]
        return lists_or_arrays(look_up, others, self._lists_are_arrays)

    def _look_up(self, args: tuple[Any, ...], kwargs: dict[str, Any], static: set[int]) -> Any:
        leaves, structure = flatten((args, kwargs))
        fixed = (
            [path[0] == 0 and path[1] in static for path in paths(structure)]
            if static
            else [False] * len(leaves)
        )
        leaves = [leaf if is_fixed else normalised(leaf) for leaf, is_fixed in zip(leaves, fixed)]
        if any(isinstance(x, Tensor) and x._node is not None and x._node.layer is not EAGER for x in leaves):
            return self._f(*args, **kwargs)  # under grad or vmap
        traced = [not is_fixed and is_traced(leaf) for leaf, is_fixed in zip(leaves, fixed)]
        signature = structure, tuple(map(describe, leaves, traced)), current_context().paused >= 0
        args, kwargs = unflatten(structure, leaves)
        tried: list[Function] = []
        while True:
            with self._lock:
                untried = [entry for entry in self._entries.get(signature, ()) if entry not in tried]
                if untried:
                    self._entries.move_to_end(signature)
                else:
                    entry = self._trace(signature, leaves, traced)
                    break
            for entry in untried:
                if (result := entry(args, kwargs)) is not MISS:
                    self._latest = entry
                    return result
            tried += untried
        result = entry(args, kwargs)
        # It can miss only if another thread has just changed what f captured.
        return self._f(*args, **kwargs) if result is MISS else result

    def _trace(self, signature: Any, leaves: list[Any], traced: list[bool]) -> Function:
        guards = Guards(self._f, *(leaf for leaf, is_input in zip(leaves, traced) if not is_input))
        call = TracedCall(self._f, signature[0], leaves, traced)
        if not (guards.settle() and call.trace.reusable):  # this trace is good for this call alone
            if call.needs_python:
                raise RuntimeError(
                    "jit cannot return a graph from a function that changes the variables it reads."
                )
            return call.entry(call.examples, None)
        run = self._f if call.needs_python else self._compile(simplify(call.program()))
        self._latest = entry = call.entry(run, guards.hold)
        call.trace.retire()
        self._entries[signature] = [entry, *self._entries.pop(signature, ())][:MAX_VARIANTS]
        if len(self._entries) > MAX_SIGNATURES:
            self._entries.popitem(last=False)
        return entry
