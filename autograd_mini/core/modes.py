"""What the current thread or asyncio task has asked for: not to record, or to see each op as it runs."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from .op import Op, Value

if TYPE_CHECKING:
    from .graph import Node, Shares

T = TypeVar("T")
Apply = Callable[[Op, Sequence[Value], dict[str, Any]], Value]
Pull = Callable[["Node", Value], "Shares"]

levels = itertools.count(1)
"""Each new layer takes the next level, so it ranks above all the layers that were started before it."""


class Mode:
    """Sees each step before the engine does. `proceed` takes the step, as if this mode were not there."""

    def apply(self, op: Op, args: Sequence[Value], kwargs: dict[str, Any], proceed: Apply) -> Value:
        """Called for each op of the forward pass."""
        return proceed(op, args, kwargs)

    def pull(self, node: Node, g: Value, proceed: Pull) -> Shares:
        """Called for each node of the backward walk."""
        return proceed(node, g)


@dataclass
class Context:
    paused: int = -1  # graphs up to this level do not record, but one that starts later does
    modes: tuple[Mode, ...] = ()  # the first sees each step first

    def wrap_pull(self, pull: Pull) -> Pull:
        for mode in reversed(self.modes):
            pull = functools.partial(mode.pull, proceed=pull)
        return pull

    def run(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        """Call `function` in this context. The caller's own is never changed, so Ctrl-C leaves nothing to undo."""
        variables = copy_context()
        variables.run(CONTEXT.set, self)
        return variables.run(function, *args, **kwargs)


DEFAULT = Context()
CONTEXT = ContextVar("autograd_mini.context", default=DEFAULT)
current_context = CONTEXT.get


def unrecorded(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Call `function` without recording on any graph that exists now."""
    return Context(next(levels), current_context().modes).run(function, *args, **kwargs)
