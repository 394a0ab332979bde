"""Modes that belong to the current thread or task."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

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
    with changed_mode(paused=next(levels)):
        yield
