"""Threads and nesting do not interfere, and neither do processes or interruptions."""

import asyncio
import contextlib
import contextvars
import itertools
import multiprocessing
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from promises import workers
from promises.support import LONG, count_calls, profiled

import autograd_mini as ag
from autograd_mini import Tensor, optim


def is_recording():
    return (Tensor(1.0, requires_grad=True) * 2).requires_grad


def in_threads(f, count=8):
    """`f(0)`, `f(1)`... all at once, switching between them as often as Python can."""
    start, interval = threading.Barrier(count), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(count) as pool:
            return list(pool.map(lambda i: (start.wait(), f(i))[1], range(count)))
    finally:
        sys.setswitchinterval(interval)


def test_no_grad_is_per_thread():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(is_recording).result()
        with ag.no_grad():
            assert pool.submit(is_recording).result()
            assert not is_recording()


def test_no_grad_is_per_task():
    async def task(paused, barrier):
        with ag.no_grad() if paused else np.errstate():
            await barrier.wait()
            recording = is_recording()
            await barrier.wait()
        return recording

    async def main():
        barrier = asyncio.Barrier(2)
        return await asyncio.gather(task(True, barrier), task(False, barrier))

    assert asyncio.run(main()) == [False, True]


def test_threads_accumulate_into_one_leaf():
    w = Tensor(np.ones(2000), requires_grad=True)
    in_threads(lambda i: [(w @ w).backward() for _ in range(50)])
    assert_array_equal(w.grad, 800)


def test_threads_take_nested_gradients():
    second = ag.grad(ag.grad(lambda x: x**3))
    assert in_threads(lambda i: {second(float(i)) for _ in range(30)}) == [{6 * i} for i in range(8)]


@pytest.mark.parametrize("size", [5, 20_000])
def test_eight_threads_share_one_compiled_function(backend, size):
    step = ag.jit(ag.grad(lambda x, M: np.sum((np.sin(x) @ M) ** 2)))

    def work(i):
        x, M = np.full((size + i % 2, 2), i + 1.0), np.eye(2)
        for result in [step(x, M) for _ in range(10)]:
            assert_allclose(result, np.sin(2 * x), rtol=1e-13)

    in_threads(work)


def test_a_trace_in_one_thread_leaves_other_threads_eager():
    w, pool = Tensor([1.0, 2.0], requires_grad=True), ThreadPoolExecutor(1)
    v = Tensor([3.0, 4.0], requires_grad=True)

    def elsewhere():
        (v @ v).backward()
        return float(v.grad[0])

    with pool, pytest.warns(UserWarning, match="uncompiled"):
        result = ag.jit(lambda x: x * w.detach() * pool.submit(elsewhere).result())(np.ones(2))
    assert result.tolist() == [6, 12]
    assert type(v.grad) is np.ndarray


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods())))
def test_process_pools(method):
    xs = [np.full(300_000, 2.0), np.arange(3.0)]
    functions = [workers.gradient_of_cubes, ag.jit(workers.cubes)]
    functions += [ag.grad(workers.cubes), ag.jit(ag.value_and_grad(workers.cubes)), workers.slopes_of_cubes]
    expected = [[f(x) for x in xs] for f in functions]  # compiled before the fork
    with multiprocessing.get_context(method).Pool(1) as pool:
        np.testing.assert_equal([pool.map_async(f, xs).get(120) for f in functions], expected)
        w = pool.apply_async(workers.backward, [Tensor([2.0], requires_grad=True)]).get(120)
    assert_array_equal(w.grad, [12])


@pytest.mark.parametrize("wrap", [lambda f: f, ag.jit], ids=["eager", "jit"])
def test_an_inner_grad_does_not_see_the_outer_perturbation(wrap):
    assert wrap(ag.grad(lambda x: x * ag.grad(lambda y: x + y)(1.0)))(2.0) == 1
    assert wrap(ag.grad(lambda x: x * ag.grad(lambda y: x * y)(x)))(2.0) == 4
    assert wrap(ag.grad(lambda x: x * ag.grad(lambda y: x)(x)))(2.0) == 0
    assert wrap(ag.grad(lambda x: x * ag.jvp(lambda y: x + y, (x,), (1.0,))[1]))(2.0) == 1
    assert wrap(ag.grad(lambda x: ag.grad(lambda y: ag.grad(lambda z: (x * y * z) ** 2)(y))(x)))(2.0) == 192


def test_grad_leaves_the_eager_graph_alone_and_joins_it():
    w = Tensor(3.0, requires_grad=True)
    slope = ag.grad(lambda x: (w * x) ** 2)(1.0)
    assert w.grad is None
    slope.backward()
    assert w.grad == 12


def test_grad_works_inside_no_grad_and_no_grad_inside_grad():
    def f(x):
        with ag.no_grad():
            slope = ag.grad(lambda y: y * y * x)(x)
        return x * slope

    assert ag.grad(f)(3.0) == 18


def test_a_value_that_escapes_grad_is_a_constant():
    escaped = []
    ag.grad(lambda x: (escaped.append(x * 2), x)[1])(3.0)
    assert ag.grad(lambda x: x * escaped[0])(1.0) == 6


def interruptions(run):
    """Call `run` again and again, with Ctrl-C at a later moment each time. Yield after each."""
    total = count_calls(run)
    for moment in range(1, total, 1 if LONG else max(1, total // 40)):
        calls = itertools.count()

        def interrupt(frame, event, arg, calls=calls, moment=moment):
            if event in ("call", "c_return") and next(calls) == moment:  # where Python looks for signals
                raise KeyboardInterrupt

        try:
            with profiled(interrupt):
                run()
        except KeyboardInterrupt:
            pass
        yield


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
class TestInterruptions:
    def test_no_grad_ends_wherever_it_is_interrupted(self):
        w, kept = ag.Tensor([1.0], requires_grad=True), []

        def step():
            try:
                with ag.no_grad(), ag.no_grad():
                    return w * 2
            except KeyboardInterrupt as error:
                kept.append(error)  # as a REPL does, which keeps every frame of the traceback alive
                raise

        for _ in interruptions(step):
            assert (w * 2).requires_grad
        assert len(kept) > 10

    @pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer that raises")
    def test_real_signals_leave_no_mode_on_and_no_lock_held(self):
        w = ag.Tensor([1.0], requires_grad=True)
        armed = []

        def interrupt(*_):
            if armed:
                raise armed.pop()

        previous = signal.signal(signal.SIGALRM, interrupt)
        try:
            for moment in range(1500):
                with contextlib.suppress(KeyboardInterrupt):
                    armed.append(KeyboardInterrupt)
                    signal.setitimer(signal.ITIMER_REAL, 1e-5 + moment * 1e-7)
                    for _ in range(200):
                        (w * w).backward()
                        with ag.no_grad():
                            w.grad = None
                    armed.clear()
                assert (w * 2).requires_grad
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, previous)
        other = threading.Thread(target=lambda: (w * w).backward(), daemon=True)
        other.start()
        other.join(60)
        assert not other.is_alive()

    def test_a_thread_that_is_given_the_context_still_records(self):
        w, results = ag.Tensor([1.0], requires_grad=True), []
        with ag.no_grad():
            other = threading.Thread(
                target=contextvars.copy_context().run, args=(lambda: results.append(w * 2),)
            )
            other.start()
            other.join()
        assert results[0].requires_grad

    def test_backward(self):
        w = Tensor([1.0, 2.0], requires_grad=True)
        for _ in interruptions(lambda: np.sum(np.where(w > 0, w * w, 0)[::-1]).backward()):
            w.grad = None
            (w @ w).backward()
            assert_array_equal(w.grad, [2, 4])

    def test_transforms(self):
        hessian = ag.hessian(ag.checkpoint(workers.cubes))
        for _ in interruptions(lambda: hessian(np.ones(2))):
            assert is_recording()
            assert_array_equal(hessian(np.ones(2)), 6 * np.eye(2))

    def test_a_trace(self):
        w, steps = Tensor([1.0, 2.0]), []

        def first_call():
            steps.append(ag.jit(ag.grad(lambda x: np.sum(w * x * x)), backend="numpy"))
            steps[-1](np.ones(2))

        first_call()
        for _ in interruptions(first_call):
            assert is_recording()
            assert_array_equal(steps[-1](np.ones(2)), [2, 4])
            assert w.tolist() == [1, 2]

    def test_a_compiled_step_happens_whole_or_not_at_all(self, backend):
        a, b = Tensor([1.0], requires_grad=True), Tensor([1.0], requires_grad=True)
        optimiser = optim.SGD([a, b], lr=0.01, momentum=0.5)

        @ag.jit
        def step():
            optimiser.zero_grad()
            (a @ b).backward()
            optimiser.step()

        step()
        step()
        for _ in interruptions(step):
            assert a.item() == b.item() < 1


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_a_failing_rule_leaves_every_gradient_as_it_was(error):
    def fail(g, out, x):
        raise error

    early, late = Tensor(1.0, requires_grad=True), Tensor(1.0, requires_grad=True)
    loss = ag.defop(np.negative, fail)(early) * late
    with pytest.raises(error):
        loss.backward()
    assert early.grad is late.grad is None
    with pytest.raises(RuntimeError, match="freed"):
        loss.backward()


@pytest.mark.parametrize("transform", [ag.grad, ag.vmap, ag.jit, ag.checkpoint, ag.no_grad()])
def test_an_exception_leaves_no_mode_behind(transform):
    with pytest.raises(ZeroDivisionError):
        transform(lambda x: x * (1 / 0))(np.ones(2))
    assert is_recording()
    assert Tensor(2.0).item() == 2


def test_an_unrecorded_op_on_two_graphs_gives_a_whole_tensor():
    def inner(y, x):
        with ag.no_grad():
            z = y * x
        return z.reshape(()) * y * x

    assert ag.grad(lambda x: ag.grad(inner)(2.0, x))(3.0) == 6
