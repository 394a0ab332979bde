"""Noticing when a trace no longer stands for its function.

`bytecode` says which names a function uses, `scan` follows them to objects as far as `origins` allows, and
`checks` turns those into one generated function.
"""

import pickle
import random
import sys
import threading
from collections.abc import Callable
from typing import Any

from .scan import Scan

_ADVICE = (
    "Compiled, it would repeat the same numbers on every call. "
    "Draw them outside and pass them as an argument, or use nn.Dropout."
)


class Guards:
    """Made just before tracing `f`, and settled just after."""

    hold: Callable[[], bool] | None
    """Whether all that `f` can read is as it was before tracing. None if there is nothing to check."""

    def __init__(self, f: Any, *static_arguments: Any) -> None:
        scan = Scan(f, static_arguments)
        self.hold = scan.checks.function()
        self._unseeded = scan.unseeded
        self._repeatable = not scan.advances_iterator and not scan.unseeded
        self._had_numpy_random = "numpy.random" in sys.modules
        self._generators = [(f"a captured {type(found).__name__}", found) for found in scan.generators]
        # Servers' threads, such as a Dask worker's, draw from this one at any time for their jitter.
        if scan.reached(random) or threading.active_count() == 1:
            self._generators.insert(0, ("the global generator of Python's random module", random))
        if self._had_numpy_random:
            self._generators.insert(0, ("the global generator of np.random", sys.modules["numpy.random"]))
        self._states = [_state(generator) for _, generator in self._generators]

    def settle(self) -> bool:
        """Whether the trace can be used again. Raises if it drew random numbers."""
        for (what, generator), before in zip(self._generators, self._states):
            if before is None or _state(generator) != before:
                raise RuntimeError(f"Tracing this function advanced {what}. {_ADVICE}")
        if not self._had_numpy_random and "numpy.random" in sys.modules and not _is_untouched():
            raise RuntimeError(f"Tracing this function advanced the global generator of np.random. {_ADVICE}")
        for name, certain in self._unseeded.items():
            if certain:
                raise RuntimeError(
                    f"This function makes a random generator with no seed, {name}(). {_ADVICE}"
                )
        return self._repeatable and (self.hold is None or self.hold())


def _state(generator: Any) -> Any:
    """A snapshot to compare, or None for a generator that draws from the operating system."""
    if isinstance(generator, random.SystemRandom):
        return None
    if hasattr(generator, "getstate"):
        return generator.getstate()
    if hasattr(generator, "get_state"):
        return pickle.dumps(generator.get_state(legacy=False))
    bits = getattr(generator, "bit_generator", generator)
    return pickle.dumps(bits.state), getattr(getattr(bits, "seed_seq", None), "n_children_spawned", 0)


def _is_untouched() -> bool:
    """Whether NumPy's global Mersenne Twister is still as importing it leaves it."""
    state = sys.modules["numpy.random"].get_state(legacy=False)["state"]
    return bool(state["pos"] == 623 and state["key"][0] == 1 << 31)
