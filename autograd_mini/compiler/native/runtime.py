"""The one piece of machine code that all programs share: see runtime.ll."""

import _thread
import ctypes
import functools
import os
import re
import time
from pathlib import Path
from string import Template
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...array.threads import thread_count
from ...core.op import Function
from . import machine

ALIGNED, C_ORDER, F_ORDER = 0x100, 0x1, 0x2
"""Bits of an ndarray's flags."""
SHORT, LONG, SHARED = range(3)
"""A plan's effort: a long one releases the GIL, and a shared one uses the workers too."""

_POLLS = 600_000
"""About 0.2 ms: enough to last from one training step to the next."""
_METH_FASTCALL = 0x80


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def _python(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def linked(assembly: str) -> str:
    """`assembly`, with the address of each function of Python's that it names as `$Name`."""

    def address(name: re.Match[str]) -> str:
        return (
            f"inttoptr (i64 {ctypes.cast(getattr(ctypes.pythonapi, name[1]), ctypes.c_void_p).value} to ptr)"
        )

    return re.sub(r"\$(\w+)", address, assembly)


class Runtime:
    def __init__(self) -> None:
        self.threads = thread_count()
        # After its object header, an ndarray has data, nd, dimensions, strides, base, descr and flags.
        data = object.__basicsize__
        values = {"THREADS": self.threads, "POLLS": _POLLS, "DATA": data, "FLAGS": data + 6 * 8}
        assembly = Template(Path(__file__).with_suffix(".ll").read_text()).safe_substitute(values)
        self._library = machine.Library(linked(assembly), False)
        self._definition = _MethodDef(b"run", self._library.address("run"), _METH_FASTCALL, None)
        new_function = _python("PyCFunction_NewEx", ctypes.py_object, *[ctypes.c_void_p] * 3)
        self.run: Function = new_function(ctypes.addressof(self._definition), None, None)
        self._has_workers = False
        _python("Py_IncRef", None, ctypes.py_object)(self)  # workers may be running this code at exit

    def start_workers(self) -> None:
        if self._has_workers:
            return
        self._has_workers = True
        worker = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_void_p)(self._library.address("worker"))
        for number in range(1, self.threads):
            lock = _python("PyThread_allocate_lock", ctypes.c_void_p)()
            _python("PyThread_acquire_lock", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(lock, 1)
            _thread.start_new_thread(worker, (number, lock))


class Pacer:
    """Runs a plan shared or alone, whichever has lately been faster on average. The results are the same.

    Sharing loses when moving data between caches outweighs the work, or when the cores are busy. Most
    shared calls are then still quick, but a few wait long for a worker that lost its core: only the mean
    of many calls shows that.
    """

    TRIAL, LONGEST_PERIOD = 4, 256  # in calls

    def __init__(self, plan: NDArray[np.int64]) -> None:
        self.run, self.plans = runtime().run, (plan, plan.copy())
        self.plans[1][2] = LONG
        self.chosen = 0
        self.calls, self.period = 0, 16  # a round is a period of the chosen plan, then a trial of the other
        self.seconds, self.counts = [0.0, 0.0], [0.0, 0.0]  # for each plan; halved after each round

    def __call__(self, *arrays: NDArray[Any]) -> Any:
        self.calls = calls = self.calls + 1
        which = self.chosen if calls <= self.period else 1 - self.chosen
        start = time.perf_counter()
        failed = self.run(self.plans[which], *arrays)
        if calls not in (1, self.period + 1):  # these find the caches cold or the workers asleep
            self.seconds[which] += time.perf_counter() - start
            self.counts[which] += 1
        if calls >= self.period + self.TRIAL:
            self.chosen = int(self.seconds[1] * self.counts[0] < self.seconds[0] * self.counts[1])
            self.seconds, self.counts = [s / 2 for s in self.seconds], [n / 2 for n in self.counts]
            self.calls, self.period = 0, min(2 * self.period, self.LONGEST_PERIOD)
        return failed


runtime = functools.cache(Runtime)
if hasattr(os, "register_at_fork"):
    # A child may inherit the queues in the middle of another thread's job, which its workers must not resume.
    os.register_at_fork(after_in_child=runtime.cache_clear)
