"""Choosing a back end, and the native one beside forks, the cycle collector and busy cores."""

import gc
import os
import subprocess
import sys
from types import SimpleNamespace

import llvmlite
import llvmlite.binding as llvm
import numpy as np
import pytest

import autograd_mini as ag
from autograd_mini.compiler import backends, native, numpy_backend
from autograd_mini.compiler.native import machine, runtime


@pytest.mark.parametrize(
    ("version", "chosen"),
    [("0.43.0", numpy_backend), ("0.44.0rc2", numpy_backend), ("0.45.0", native), ("0.100.1", native)],
)
def test_the_default_is_native_only_with_an_llvmlite_that_works(monkeypatch, version, chosen):
    monkeypatch.delenv("AUTOGRAD_MINI_BACKEND", raising=False)
    monkeypatch.setattr(llvmlite, "__version__", version)
    assert backends.compiler(None) is chosen.compile_program


def test_asking_for_native_with_an_old_llvmlite_names_both_versions(monkeypatch):
    monkeypatch.setattr(llvmlite, "__version__", "0.44.0")
    with pytest.raises(ImportError, match=r"0\.45 or later, not 0\.44\.0"):
        ag.jit(np.sin, backend="native")


FORK = """
import os, signal, threading, numpy as np, autograd_mini as ag
from llvmlite.binding import ffi

inside, forking = threading.Event(), threading.Event()

def linger():  # runs with LLVM's lock held
    if not inside.is_set():
        inside.set()
        forking.wait()

def double():
    return ag.jit(lambda x: 2 * x, backend="native")(np.ones(2))

ag.jit(abs, backend="native")
ffi.register_lock_callback(linger, lambda: None)
os.register_at_fork(before=forking.set)
threading.Thread(target=double).start()
inside.wait()
if not os.fork():
    signal.alarm(20)
    print(double(), flush=True)
    os._exit(0)
os.wait()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_while_another_thread_compiles_can_compile():
    assert subprocess.check_output([sys.executable, "-c", FORK], text=True, timeout=60) == "[2. 2.]\n"


def test_the_cycle_collector_frees_an_engine_before_its_context(monkeypatch):
    gc.collect()
    freed = []
    for kind in (llvm.ExecutionEngine, llvm.ContextRef):
        dispose = kind._dispose
        monkeypatch.setattr(kind, "_dispose", lambda self, f=dispose: (freed.append(type(self)), f(self)))
    # Made before the library, the context comes first in the collector's list.
    contexts = [llvm.create_context()]
    monkeypatch.setattr(llvm, "create_context", contexts.pop)
    library = machine.Library("define void @f() { ret void }")
    library.cycle = library
    del library
    gc.collect()
    assert freed == [llvm.ExecutionEngine, llvm.ContextRef]


class TestPacer:
    @pytest.fixture
    def shared_part(self, monkeypatch):
        """On a made-up clock, where a call takes 10 alone: the part of 5,000 calls that are shared."""
        now = [0]
        monkeypatch.setattr(runtime, "time", SimpleNamespace(perf_counter=lambda: now[0]))
        pacer = runtime.Pacer(np.array([0, 0, runtime.SHARED]))

        def measure(shared_time):
            shared = []

            def run(plan):
                shared.append(bool(plan[2] == runtime.SHARED))
                now[0] += shared_time(shared.count(True)) if shared[-1] else 10

            pacer.run = run
            for _ in range(5000):
                pacer()
            return np.mean(shared)

        return measure

    def test_it_shares_on_idle_cores_despite_a_rare_hitch(self, shared_part):
        assert shared_part(lambda n: 6 if n % 1000 else 300) > 0.95

    def test_it_works_alone_while_shared_calls_stall_now_and_then(self, shared_part):
        assert shared_part(lambda n: 6 if n % 20 else 800) < 0.1
        assert shared_part(lambda n: 6) > 0.6
