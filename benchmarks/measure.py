"""One engine's run: starts a process for each workload, checks its results against a peer's, and only then times it."""

import contextlib
import ctypes
import gc
import json
import multiprocessing
import signal
import statistics
import sys
import time
from pathlib import Path

import numpy as np

from .engines import module_of, prepare
from .engines.common import NotEntered
from .workloads import Workload, load

TRAINING_STEPS_CHECKED = 4
TOLERANCES = {"float64": 1e-9, "float32": 2e-4}  # as a share of each array's largest entry


class Disagreement(Exception):
    """An engine's results are not the reference's."""


def arrays(result):
    if isinstance(result, list | tuple):
        return [array for part in result for array in arrays(part)]
    return [np.asarray(result.detach() if hasattr(result, "detach") else result)]


def check(found, expected, dtype):
    if [x.shape for x in found] != [x.shape for x in expected]:
        raise Disagreement(f"shapes {[x.shape for x in found]}, not {[x.shape for x in expected]}")
    for i, (x, y) in enumerate(zip(found, expected)):
        error, size = np.abs(x - y).max(), np.abs(y).max()
        if not error <= TOLERANCES[dtype.name] * size:
            raise Disagreement(f"result {i} is off by {error:.1e}, with entries up to {size:.1e}")


def seconds_per_call(call, budget):
    """The median over batches of a few milliseconds each, and at least three. The collector stays on."""

    def batch(count):
        start = time.perf_counter()
        for _ in range(count):
            call()
        return (time.perf_counter() - start) / count

    count, end = 1, time.perf_counter() + budget
    while batch(count) * count < 0.002:
        count *= 2
    times = []
    while len(times) < 3 or time.perf_counter() < end:
        times.append(batch(count))
    return statistics.median(times)


def peak_resident_bytes():
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def reset_peak():
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or memory freed while loading would be reused unseen
    Path("/proc/self/clear_refs").write_text("5")
    return peak_resident_bytes()


def measure(engine, workload, reference, budget):
    """With no budget, nothing is timed. Without a `reference` file, the results are unchecked."""
    build = prepare(engine, workload)
    before, start = reset_peak(), time.perf_counter()
    call = build()
    results = [call()]
    first = time.perf_counter() - start
    if workload.task == "train":  # each later loss depends on all the gradients and on Adam
        results += [call() for _ in range(TRAINING_STEPS_CHECKED - 1)]
    memory = peak_resident_bytes() - before
    if checked := reference.exists():
        with np.load(reference) as saved:
            expected = list(saved.values())[: 1 if engine == "numpy-value" else None]
        check(arrays(results), expected, workload.params[0].dtype)
    if not budget:
        return {"checked": checked}, results
    results = expected = None
    return {
        "checked": checked,
        "first": first,
        "memory": memory,
        "time": seconds_per_call(call, budget),
    }, None


def start_up(engine):
    """Pays for the imports and the first use of the compiler, so that no workload's first call does."""

    def loss(xp, w, X):
        return xp.tanh(X @ w).sum()

    start = time.perf_counter()
    by_hand = lambda w, X: None  # noqa: E731
    prepare(engine, Workload(loss, [np.ones(2)], [np.ones((2, 2))], by_hand=by_hand))()()
    return time.perf_counter() - start


def run(engine, name, scale, budget, timeout, folder, is_reference):
    signal.alarm(timeout)  # ends this process even inside a compiler
    reference = Path(folder, name.replace("/", ".") + ".npz")
    try:
        start_up_time = start_up(engine)
        cell, results = measure(engine, load(name, scale), reference, budget)
        if is_reference:
            np.savez(reference, *arrays(results))
        return cell | {"start_up": start_up_time} if budget else cell
    except NotEntered:
        return {}
    except Exception as error:
        missing = isinstance(error, ModuleNotFoundError)
        status = "missing" if missing else "WRONG" if isinstance(error, Disagreement) else "failed"
        return {"status": status, "why": f"{type(error).__name__}: {error}".splitlines()[0][:200]}


def in_a_new_process(engine, name, **job):
    """What one workload has freed changes how glibc serves the next, which can make that several times faster."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(
        target=lambda: sender.send(run(engine, name, **job))
    )
    process.start()
    process.join()
    if process.exitcode == -signal.SIGALRM:
        return {"status": "timeout", "why": f"not done in {job['timeout']} s"}
    if process.exitcode:
        return {"status": "failed", "why": f"its process ended with status {process.exitcode}"}
    return receiver.recv()


def main(engine, names, **job):
    start = time.perf_counter()
    with contextlib.suppress(ModuleNotFoundError):  # each workload reports it
        module_of(engine)
    import_time = time.perf_counter() - start
    cells = [in_a_new_process(engine, name, **job) for name in names]
    for cell in cells:
        if "start_up" in cell:
            cell["start_up"] += import_time
    Path(job["folder"], "cells").write_text(json.dumps(cells))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
