"""Modes that belong to the current thread or task."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

levels = itertools.count(1)
"""Each transform takes the next level, so an inner one always ranks above those around it."""


class Mode(NamedTuple):
    paused: int = -1  # graphs up to this level do not record
    trace: Any = None  # the compiler's trace, while a function is being traced
    watch: Any = None  # the checker of `detect_anomaly`


DEFAULT = Mode()
_mode = ContextVar("autograd_mini.mode", default=DEFAULT)
current_mode = _mode.get


@contextmanager
def changed_mode(**changes: Any) -> Iterator[None]:
    token = _mode.set(current_mode()._replace(**changes))
    try:
        yield
    finally:
        _mode.reset(token)


@contextmanager
def no_grad() -> Iterator[None]:
    """Stop recording, in this thread or task only. A `grad` that starts inside still works."""
    # Not through changed_mode: after Ctrl-C, two nested generators can be finalised in the wrong order.
    token = _mode.set(current_mode()._replace(paused=next(levels)))
    try:
        yield
    finally:
        _mode.reset(token)


def in_mode(mode: Mode, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Call `function` in a context of its own. Unlike a `with` block, this leaves Ctrl-C nothing to undo."""
    context = copy_context()
    context.run(_mode.set, mode)
    return context.run(function, *args, **kwargs)


def unrecorded(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    _, trace, watch = current_mode()
    return in_mode(Mode(next(levels), trace, watch), function, *args, **kwargs)
