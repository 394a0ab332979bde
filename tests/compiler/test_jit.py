"""`jit` as a user meets it: its cache, its arguments and results, and state. Promise 9 has its own file."""

import copy
import dataclasses
import math
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from promises.support import LONG, Memory, count_calls

import autograd_mini as ag
from autograd_mini import Tensor
from autograd_mini.compiler import jit

pytestmark = [pytest.mark.usefixtures("backend"), pytest.mark.filterwarnings("ignore::RuntimeWarning")]

X = np.array([1.0, 2.0])


def test_only_a_new_shape_dtype_or_structure_retraces(traces):
    f = ag.jit(lambda x, k=1.0: x * k)
    calls = [(X,), (X[:1],), (np.float32(X),), (X, 2.0), (X, 2), (X, np.float32(2)), (X, X)]
    for shift, new in ((0, len(calls)), (1, 0)):
        for args in calls:
            args = [arg + shift for arg in args]
            assert_array_equal(f(*args), math.prod(args), strict=True)
        assert traces() == new


def test_a_repeated_call_does_not_walk_the_program_in_python():
    def chain(x):
        for _ in range(200):
            x = x * 0.5 + 1
        return x

    f = ag.jit(chain)
    f(X)
    assert count_calls(f, X) < 30


def test_the_cache_drops_what_was_used_longest_ago(traces, monkeypatch):
    monkeypatch.setattr(jit, "MAX_SIGNATURES", 2)
    f = ag.jit(np.sum)
    for size, traced in [(1, 1), (2, 1), (1, 0), (3, 1), (1, 0), (2, 1)]:
        assert f(np.ones(size)) == size
        assert traces() == traced


def test_memory_is_flat_over_changing_shapes(monkeypatch):
    monkeypatch.setattr(jit, "MAX_SIGNATURES", 2)
    f = ag.jit(lambda x: np.sum(x * np.arange(x.size)))
    f(X)
    with Memory() as memory:
        for size in range(20_000, 21_000 if LONG else 20_016):
            assert f(np.ones(size)) == size * (size - 1) / 2
            if size == 20_003:
                before = memory.settled
        assert memory.settled - before < 8 * size  # each program holds a constant of this size


def test_static_arguments_steer_python(traces):
    f = ag.jit(lambda x, n, mode: x[:n] if mode == "head" else x[n:], static_argnums=1)
    results = [f(X, n, mode).tolist() for n, mode in [(1, "head"), (2, "head"), (1, "tail"), (1, "head")]]
    assert results == [[1], [1, 2], [2], [1]]
    assert traces() == 3


def test_static_values_that_compare_equal_are_told_apart():
    f = ag.jit(lambda x, k: (x * k[0], math.copysign(1, k[0])), static_argnums=-1)
    for k in (1, 1.0, True, np.float32(1), 0.0, -0.0):
        product, sign = f(np.int8([1]), (k,))
        assert (product.dtype, sign) == ((np.int8([1]) * k).dtype, math.copysign(1, k))


@dataclasses.dataclass(frozen=True, slots=True)
class Scales:
    compared: float
    ignored: float = dataclasses.field(default=1, compare=False)


@pytest.mark.parametrize(
    ("read", "settings"),
    [
        (lambda s: s.compared * s.ignored, lambda: [Scales(1), Scales(1.0), Scales(1, 5)]),
        (sum, lambda: [frozenset([1]), frozenset([1.0])]),
        (sum, lambda: [{1: None}, {1.0: None}]),
    ],
)
def test_equal_objects_share_a_program_only_if_their_parts_are_the_same(read, settings, traces):
    f, x = ag.jit(lambda x, s: x * read(s)), np.int8([1])
    for s in settings() + settings():
        assert_array_equal(f(x, s), x * read(s), strict=True)
    assert traces() == len(settings())


def test_a_static_argument_that_is_changed_in_place():
    class Settings:
        scale = 1.0

    f = ag.jit(lambda x, array, settings: x * float(array[0]) * settings.scale, static_argnums=(1, 2))
    array, settings = np.ones(1), Settings()
    f(X, array, settings)
    array[0] = 2
    assert f(X, array, settings).tolist() == [2, 4]
    settings.scale = 3.0
    assert f(X, array, settings).tolist() == [6, 12]


def test_keywords_flags_and_containers():
    @ag.jit
    def f(p, *, flip=False, shift=None):
        difference = p["a"] - p["b"][0]
        return {
            "y": (-difference if flip else difference) + (0 if shift is None else shift),
            "n": [1, 2.5, None],
        }

    assert f({"a": 5.0, "b": [X]})["n"] == [1, 2.5, None]
    assert f({"b": [X], "a": 5.0})["y"].tolist() == [4, 3]
    assert f({"a": 5.0, "b": (X,)}, flip=True)["y"].tolist() == [-4, -3]
    assert f({"a": 5.0, "b": (X,)}, shift=1.0, flip=False)["y"].tolist() == [5, 4]
    assert f({"a": 5.0, "b": (X,)}, flip=False, shift=2.0)["y"].tolist() == [6, 5]


def test_the_same_array_twice_while_tracing():
    f = ag.jit(lambda a, b: a - 2 * b)
    assert [f(X, X).tolist(), f(X, 0 * X).tolist()] == [[-1, -2], [1, 2]]


def outcome(f, *args):
    try:
        return np.asarray(f(*args))
    except ArithmeticError:
        return None


@pytest.mark.parametrize(
    ("f", "numbers"),
    [
        (lambda x, s: x * s, [2.0, 0.1, 1e300, 3, True]),
        (lambda x, s: x * (1 - s * 2), [0.1, 3]),
        (lambda x, s: x * abs(s), [-2.0, -3]),
        (lambda x, n: x * (n // 2 + n % 2), [4, -3, 2.5]),
        (lambda x, s: x * np.add(s, 1), [2.0]),
        (lambda x, s: x * np.sqrt(s), [4.0, -1.0]),
        (lambda x, s: x * np.divide(1, s), [2.0, 0.0]),
        (lambda x, s: x * (1 / s), [2.0, 0.0]),
        (lambda x, s: x * ((s > 0) + (s > 1)), [4.0]),
        (lambda x, s: x * ((s > 0) - (s < 0)), [-4.0]),
        (lambda x, n: x * 2**n, [2, -1, 70]),
        (lambda x, n: x * (n * n), [2, 2**40]),
        (lambda x, s: x * s**0.5, [4.0, -4.0]),
        (lambda x, n: x.astype(np.int8) + n, [1, 300]),
        (lambda x, n: x.astype(np.uint8) > n, [1, -1, 300]),
        (lambda x, n: x * n, [1, 2**64]),
    ],
)
def test_python_numbers_keep_pythons_arithmetic_or_raise(f, numbers):
    compiled, x = ag.jit(f), np.float32(X)
    assert_array_equal(compiled(x, numbers[0]), f(x, numbers[0]), strict=True)
    for number in numbers:
        try:
            found = outcome(compiled, x, number)
        except (TypeError, ValueError):
            continue
        if found is not None:
            assert_array_equal(found, outcome(f, x, number), strict=True)


@pytest.mark.parametrize(
    "f", [np.sum, lambda x: x[0], lambda x: x[0, ...], lambda x: x.argmax() > 0, lambda x: x > 1, len]
)
def test_results_have_the_type_that_the_function_gives(f):
    assert type(ag.jit(f)(X)) is type(f(X))


@pytest.mark.parametrize(
    ("f", "args"),
    [
        (lambda x: x * 0, [[np.inf, np.nan, 1]]),
        (lambda x: x - x, [[np.inf, np.nan, 1]]),
        (lambda x: x / x, [[np.inf, 0, 1]]),
        (lambda x: np.log(np.exp(x)), [[800.0, -800, 0]]),
        (lambda x: np.sqrt(x) ** 2, [[-1.0, 4]]),
        (lambda x: x**0.5, [[-1.0, 4, np.inf]]),
        (lambda x: (x + 1e16) - 1e16, [[1.0, 0.5]]),
        (lambda x: np.maximum(x, 0) + np.minimum(0, x), [[np.nan, 1]]),
        (lambda x: np.stack([x.max(), x.min()]), [np.r_[np.ones(20), np.nan, np.ones(20)]]),
        (lambda q, k: (q * 0.125) @ k, [np.full((4, 64), 60, "e"), np.full((64, 2), 60, "e")]),
        (lambda z: np.exp(z - np.log(np.exp(z).sum(keepdims=True))), [[1000.0, 0]]),
        (lambda n: n * n + n // 0, [np.int8([100, -128])]),
    ],
)
def test_no_rewrite_changes_what_floating_point_gives(f, args):
    args = list(map(np.asarray, args))
    assert_array_equal(ag.jit(f)(*args), outcome(f, *args), strict=True)


@pytest.mark.parametrize(("shape", "axis"), [((1_000_003,), None), ((2, 500_001), 1), ((1001, 999), None)])
def test_long_float32_sums_are_as_accurate_as_numpys(shape, axis):
    for x in (np.full(shape, 0.1, np.float32), np.random.default_rng(0).random(shape, np.float32)):
        exact = x.sum(axis, float)
        allowed = np.maximum(np.abs(x.sum(axis) - exact), 2 * np.spacing(np.float32(exact)))
        assert np.all(np.abs(ag.jit(lambda x: x.sum(axis))(x) - exact) <= allowed)


def test_tensor_arguments_are_updated_and_accumulate_gradients():
    @ag.jit
    def step(w, count):
        (w @ w).backward()
        count += 1

    for _ in range(2):
        w, count = Tensor(X, requires_grad=True), Tensor([0])
        for _ in range(3):
            step(w, count)
        assert (w.grad.tolist(), count.tolist()) == ([6, 12], [3])


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (3, 2, 1, 0), (1, 0, 3, 2)])
def test_arguments_that_share_memory_behave_as_they_would(order):
    captured = Tensor([0.0])

    def f(a, b):
        a += 1
        return b + 10 * captured

    def results(f):
        captured[...] = 0
        u, v = Tensor([0.0]), Tensor([0.0])
        pairs = [(u, v), (u, u), (v, v[:]), (captured, u)]
        return [f(*pairs[i]).item() for i in order * 2] + [u.item(), v.item(), captured.item()]

    assert results(ag.jit(f)) == results(f)


def test_a_write_under_jit_shows_in_views_and_spares_earlier_graphs():
    state, w = Tensor([1.0, 2.0]), Tensor([1.0, 1.0], requires_grad=True)
    double = ag.jit(lambda: state.__imul__(2))
    double()
    view, loss = state[1:], w @ state
    double()
    loss.backward()
    assert (view.tolist(), w.grad.tolist()) == ([8], [2, 4])


def test_a_result_that_depends_on_a_leaf_can_be_differentiated():
    w = Tensor(X, requires_grad=True)
    f = ag.jit(lambda x: np.sum(w * x))
    with pytest.warns(UserWarning, match="no_grad"):
        for _ in range(2):
            with ag.no_grad():
                assert not f(X).requires_grad
            f(X).backward()
    assert_array_equal(w.grad, 2 * X)


def test_freezing_a_leaf_is_seen():
    a, b = Tensor(1.0, requires_grad=True), Tensor(2.0, requires_grad=True)
    step = ag.jit(lambda: (a * b).backward())
    step()
    step()
    b.requires_grad = False
    step()
    b.requires_grad, b.grad = True, None
    step()
    assert (a.grad, b.grad) == (8, 1)


def test_a_failed_call_changes_no_state():
    count = Tensor([0.0])

    @ag.jit
    def f(x, i):
        count[0] += 1
        return x[i]

    for _ in range(2):  # while tracing, and then compiled
        with pytest.raises(IndexError):
            f(X, 5)
        f(X, 0)
    assert count.item() == 2


def test_an_array_made_and_changed_inside_is_read_when_used():
    def f(x):
        a = np.ones(2)
        y = x * a
        a *= 5
        return y + a

    assert ag.jit(f)(X).tolist() == [6, 7]


def test_a_users_op_runs_on_every_call():
    seen = []
    spy = ag.defop(lambda x: (seen.append(x[0]), x + 1)[1], None)
    f = ag.jit(lambda x: spy(x * 2) * 2)
    f(X)
    assert f(10 * X).tolist() == [42, 82]
    assert seen == [2, 20]


def test_methods_nesting_copying_and_metadata():
    class Scaler:
        def __init__(self, k):
            self.k = k

        @ag.jit
        def scale(self, x):
            """Times k."""
            return ag.jit(np.abs)(x) * self.k

    assert [Scaler(k).scale(X).tolist() for k in (2, 3, 4)] == [[2, 4], [3, 6], [4, 8]]
    assert (Scaler.scale.__name__, Scaler.scale.__doc__) == ("scale", "Times k.")
    f = ag.jit(np.exp)
    f(X)
    for other in (copy.deepcopy(f), pickle.loads(pickle.dumps(f))):
        assert_allclose(other(X), np.exp(X), rtol=1e-15)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ag.jit(np.sin, backend="gpu"), "'native' or 'numpy'"),
        (lambda: ag.jit(np.sin, static_argnums=1)(X), "static_argnums"),
        (lambda: ag.jit(lambda x: lambda: x)(X), "function"),
        (lambda: ag.jit(lambda x: x + np.ones(3))(X), r"\(2,\).*\(3,\)"),
    ],
)
def test_misuse_names_its_cause(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_a_copy_of_a_python_number_is_a_numpy_number(backend):
    assert ag.jit(lambda a, s: a * np.copy(s))(np.ones(3, np.float32), 0.1).dtype == np.float64


def test_a_gradient_resized_in_place_is_not_read_past_its_end(backend):
    w = Tensor(np.ones(1000), requires_grad=True)
    w.grad = np.ones(1000)
    total = ag.jit(lambda: w.grad.sum())
    assert total() == 1000
    w.grad.resize(2, refcheck=False)
    assert total() == 2


def test_a_decorated_function_of_a_script_travels_by_cloudpickle():
    dump = "import sys, cloudpickle, autograd_mini as ag\n@ag.jit\ndef f(x): return x * 3\n"
    data = subprocess.check_output(
        [sys.executable, "-c", dump + "sys.stdout.buffer.write(cloudpickle.dumps(f))"]
    )
    assert pickle.loads(data)(2.0) == 6


def test_a_broadcast_boolean_squared_has_numpys_dtype(backend):
    def f(x):
        return np.broadcast_to(x > 0, 2) ** 2

    assert_array_equal(ag.jit(f)(np.float64(1)), f(np.float64(1)), strict=True)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_while_another_thread_traces_can_call_the_function():
    script = """
import os, signal, threading, autograd_mini as ag
inside, parent = threading.Event(), os.getpid()
@ag.defop
def stuck_in_the_parent(x):
    if os.getpid() == parent:
        inside.set()
        threading.Event().wait()
    return 2 * x
f = ag.jit(stuck_in_the_parent, backend="numpy")
threading.Thread(target=f, args=(1.0,), daemon=True).start()
inside.wait()
if not os.fork():
    signal.alarm(30)
    print(f(2.0), flush=True)
    os._exit(0)
os.wait()
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True, timeout=60) == "4.0\n"


def test_a_long_python_loop_gets_one_warning_that_names_scan(monkeypatch):
    monkeypatch.setattr("autograd_mini.compiler.jit.SLOW_STEPS", 50)

    def unrolled(x, length):
        for _ in range(length):
            x = x + 1
        return x

    def scanned(x):
        return ag.scan(lambda x, _: (x + 1, None), x, length=60)[0]

    compiled = ag.jit(unrolled, static_argnums=1)
    with pytest.warns(UserWarning, match=r"unrolled has 60 steps.*ag\.scan") as caught:
        results = [compiled(0.0, 40), compiled(0.0, 60), compiled(0.0, 70), ag.jit(scanned)(0.0)]
    assert results == [40, 60, 70, 60]
    assert [warning.filename for warning in caught] == [__file__]
