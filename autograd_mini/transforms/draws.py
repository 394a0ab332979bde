"""Noticing random draws, which `vmap` would share among examples and `jit` among calls."""

import dis
import pickle
import random
import sys
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any, TypeVar

import numpy as np

from .reach import Reach

T = TypeVar("T")
Hook = Callable[[FrameType, str, Any], None]

_MAY_SEED = frozenset(
    {"random", "default_rng", "Random", "RandomState", "secrets", "urandom", "sample", "rvs"}
)


def _generator_types() -> tuple[type, ...]:
    module = sys.modules.get("numpy.random")  # importing it would slow every start
    if module is None or not hasattr(module, "RandomState"):  # it may be in the middle of its import
        return (random.Random,)
    return random.Random, module.Generator, module.RandomState, module.BitGenerator, module.SeedSequence


def is_generator(value: object) -> bool:
    return issubclass(type(value), _generator_types())


def generator_behind(frame: FrameType) -> Any:
    """The generator that one of SciPy's distributions keeps, if `frame` is about to sample from that."""
    if frame.f_code.co_name != "rvs":
        return None
    generator = getattr(frame.f_locals.get("self"), "_random_state", None)
    return generator if is_generator(generator) else None


def state_of(generator: Any) -> object:
    """A snapshot that any draw changes, unless it comes from the operating system."""
    if isinstance(generator, random.Random):
        return None if isinstance(generator, random.SystemRandom) else generator.getstate()
    if hasattr(generator, "get_state"):
        return pickle.dumps(generator.get_state(legacy=False))
    bits = getattr(generator, "bit_generator", generator)
    return pickle.dumps(bits.state), getattr(getattr(bits, "seed_seq", None), "n_children_spawned", 0)


class GlobalGenerator:
    """The one behind `np.random.rand`, which SciPy and pandas use too."""

    def __init__(self) -> None:
        self._before = state_of(np.random) if "numpy.random" in sys.modules else None

    def has_advanced(self) -> bool:
        if self._before is not None:
            return state_of(np.random) != self._before
        # It has been imported since, if at all, and that leaves a Mersenne Twister at position 623.
        module = sys.modules.get("numpy.random")
        return module is not None and module.get_state()[2] != 623


def is_unseeded(frame: FrameType) -> bool:
    """Whether this call takes its numbers from the operating system, as a generator with no seed does."""
    code = frame.f_code
    if code is random.Random.seed.__code__:
        return frame.f_locals["a"] is None
    if code is random.SystemRandom.getrandbits.__code__:
        return not is_discarded_seed(frame)
    return code is random.SystemRandom.random.__code__


def is_discarded_seed(asking: FrameType) -> bool:
    """`RandomState(0)` asks the system for a seed too, and then uses the one that it was given."""
    if asking.f_code is not random.SystemRandom.getrandbits.__code__ or not (frame := asking.f_back):
        return False
    steps = [
        step
        for step in dis.get_instructions(frame.f_code)
        if step.offset < frame.f_lasti and step.opname not in ("PUSH_NULL", "PRECALL", "KW_NAMES")
    ]
    if len(steps) < 2 or steps[-2].argval != "RandomState":
        return False
    seed = steps[-1].argval
    if steps[-1].opname.startswith(("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL")):
        seed = frame.f_locals.get(seed, frame.f_globals.get(seed))
    return steps[-1].opname.startswith("LOAD") and isinstance(seed, int | np.integer)


def profiled(hook: Hook | None, function: Callable[[], T]) -> T:
    """Call `function`, and have Python tell `hook` of each call that it makes."""
    previous: Any = sys.getprofile()
    try:
        sys.setprofile(hook)
        return function()
    finally:
        sys.setprofile(previous if callable(previous) else None)
        if hasattr(previous, "enable"):  # before Python 3.12, cProfile's hook cannot be set from Python
            previous.enable()


def with_current(hook: Hook) -> Hook:
    """`hook`, followed by whichever hook is watching already, such as that of `jit`."""
    outer: Any = sys.getprofile()

    def both(frame: FrameType, event: str, arg: Any) -> None:
        hook(frame, event, arg)
        outer(frame, event, arg)

    return both if callable(outer) else hook


def without_draws(function: Callable[[], T], reached: Iterable[Any], message: str) -> T:
    """Call `function`, and raise if it draws from a generator that it makes, or finds among `reached`."""
    reach, kinds = Reach(reached), _generator_types()
    generators = [value for value in reach.objects.values() if issubclass(type(value), kinds)]
    may_seed = not _MAY_SEED.isdisjoint(reach.names)
    if not (generators or may_seed or reach.met_a_library):
        return function()
    generators += [random.random.__self__] if "random" in reach.names else []  # type: ignore[attr-defined]
    before, shared, unseeded = list(map(state_of, generators)), GlobalGenerator(), []
    was_imported = "numpy.random" in sys.modules

    def hook(frame: FrameType, event: str, _arg: Any) -> None:
        if event != "call":
            return
        if is_unseeded(frame) and (was_imported or not _is_importing(frame)):
            unseeded.append(True)
        elif generator := generator_behind(frame):
            generators.append(generator)
            before.append(state_of(generator))

    # Watching each call is slow, so it is left to code that may make a generator.
    result = profiled(with_current(hook), function) if may_seed or None in before else function()
    if unseeded or shared.has_advanced() or list(map(state_of, generators)) != before:
        raise RuntimeError(message)
    return result


def _is_importing(frame: FrameType | None) -> bool:
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame is not None
