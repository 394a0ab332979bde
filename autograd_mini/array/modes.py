"""`no_grad`, and other `with` blocks that change what the engine does."""

from __future__ import annotations

import functools
import threading
import weakref
from contextlib import ContextDecorator
from typing import TYPE_CHECKING, Any

from ..core.modes import CONTEXT, Context, Mode, current_context, levels


def no_grad() -> Block:
    """Stop recording, in this thread or task only. A `grad` that starts inside still works."""
    return Block(pauses=True)


def using(mode: Mode) -> Block:
    """A `with` block, or a decorator, in which `mode` sees each op and each step of a backward walk."""
    return Block(modes=(mode,))


class _InOneThread(threading.local, Context):
    """Other threads see the defaults. Free-threaded Python would hand a new thread its parent's context."""


class _Exit:
    """An `__exit__` that Ctrl-C cannot skip.

    An interrupt can land just after `__enter__` or just as `__exit__` starts, and then the block would never
    end. But `with` fetches this method before it enters, and drops it on every way out. So that ends it too.
    """

    def __get__(self, block: Block | None, owner: type[Block]) -> Any:
        if block is None:
            return owner._leave
        method = functools.partial(block._leave)
        if block._inside is None:
            block._when_dropped = weakref.ref(method, block._leave)
        return method


class Block(ContextDecorator):
    def __init__(self, pauses: bool = False, modes: tuple[Mode, ...] = ()) -> None:
        self._pauses, self._modes = pauses, modes
        self._inside: Context | None = None
        self._when_dropped: object = None

    def _recreate_cm(self) -> Block:
        """Each call of a decorated function gets a block of its own."""
        return Block(self._pauses, self._modes)

    def __enter__(self) -> None:
        if self._inside is not None:
            raise RuntimeError("This block is in use already. Make another, as in `with ag.no_grad():`.")
        outside, inside = current_context(), _InOneThread()
        inside.paused = next(levels) if self._pauses else outside.paused
        inside.modes = outside.modes + self._modes
        self._outside, self._inside = outside, inside
        CONTEXT.set(inside)

    def _leave(self, *_details: object) -> None:
        if current_context() is self._inside:  # not so if another thread collects an abandoned generator
            CONTEXT.set(self._outside)
        self._inside = self._when_dropped = None

    if TYPE_CHECKING:

        def __exit__(self, *details: object) -> None: ...
    else:
        __exit__ = _Exit()
