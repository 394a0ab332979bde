"""Guarding the body of a loop, or a branch. It is traced once however often it runs, so it may only compute."""

import functools
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, TypeVar

from ...core.op import Function
from ...transforms.draws import GlobalGenerator, profiled
from . import Guards

T = TypeVar("T")


def without_effects(run: Callable[[], T], functions: list[Function], may_fill_a_cache: bool = True) -> T:
    """Call `run`, which calls the user's `functions`. Under `jit`, raise if they change something, or read a stream."""
    outer = getattr(sys.getprofile(), "__self__", None)
    if not isinstance(outer, Guards):
        return run()
    guards = _Inner(outer)
    result = profiled(None, functools.partial(guards.watch, run, functions))
    effect = None if guards._is_full else guards.obstacle or guards.change
    if not effect:
        return result
    if may_fill_a_cache:
        return without_effects(run, functions, may_fill_a_cache=False)
    raise RuntimeError(
        f"Under jit, a loop's body or a branch is traced once, but at line {effect.line} it {effect.cause}. "
        "Put what changes in the carry, and pass in what it reads as xs."
    )


class _Inner(Guards):
    """These also see the variables of the function around the body, which its own guards have no need of."""

    def __init__(self, outer: Guards) -> None:
        super().__init__(outer._trace)
        self._outer = outer

    def _notice(self, frame: FrameType, event: str, function: Any) -> None:
        self._outer._notice(frame, event, function)
        super()._notice(frame, event, function)

    def _settle(self, generator: GlobalGenerator) -> None:
        """An object that cannot be compared may be the function's own, and so the same on every call."""
        self._scan.hidden = [
            (value, at) for value, at in self._scan.hidden if issubclass(type(value), Iterator)
        ]
        super()._settle(generator)
