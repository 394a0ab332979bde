"""Shares a ufunc's work on a long array among threads. No entry depends on which thread computed it."""

import contextvars
import functools
import itertools
import os
import threading
from typing import TYPE_CHECKING

import numpy as np

from ..core.op import Value

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

MAX_THREADS = 8
_CHEAP = frozenset({np.add, np.subtract, np.multiply, np.negative, np.square, np.maximum, np.minimum})
_BYTES_PER_THREAD = 1 << 19
"""Waking a thread takes about 50 µs, and so does `exp` on this much. Cheap ufuncs need four times as much."""


def thread_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(cores, MAX_THREADS, int(limit) if limit.isdigit() else cores))


@functools.cache
def _workers(_process: int) -> "ThreadPoolExecutor":
    """One pool for each process, since threads do not survive a fork."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(thread_count() - 1)


def _may_share() -> bool:
    """A program with threads of its own has other uses for the cores. And pools close when the main thread ends."""
    return threading.current_thread() is threading.main_thread() and threading.main_thread().is_alive()


def fill(out: Value, ufunc: np.ufunc, *args: Value) -> None:
    """`ufunc(*args, out=out)`."""
    count = out.nbytes // (4 * _BYTES_PER_THREAD if ufunc in _CHEAP else _BYTES_PER_THREAD)
    if count < 2 or (count := min(count, thread_count())) < 2 or not _may_share():
        ufunc(*args, out=out)
        return
    axis = max(range(out.ndim), key=lambda i: (out.shape[i] >= count, out.strides[i]))
    after, edges = (slice(None),) * (out.ndim - axis - 1), np.arange(count + 1) * out.shape[axis] // count
    parts = {
        number: [
            x[(..., slice(*span), *after)] if np.ndim(x) > len(after) and x.shape[axis - out.ndim] > 1 else x
            for x in (*args, out)
        ]
        for number, span in enumerate(itertools.pairwise(edges))
    }

    def fill_part(number: int) -> None:
        *operands, target = parts.pop(number)  # so that an idle worker holds on to no array
        ufunc(*operands, out=target)

    # The context carries `np.errstate` over.
    submit = _workers(os.getpid()).submit
    jobs = [submit(contextvars.copy_context().run, fill_part, number) for number in range(1, count)]
    fill_part(0)
    for number, job in enumerate(jobs, 1):
        if job.cancel():  # no core was free for it
            fill_part(number)
        else:
            job.result()
