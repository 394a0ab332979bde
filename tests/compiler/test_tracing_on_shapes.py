"""A trace computes large values only when they are needed, and nobody can tell, except by the memory saved."""

import io
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from programs import filling, memory_of, python_steps, recorded

import autograd_mini as ag
from autograd_mini import Tensor, nn
from autograd_mini.compiler import examples
from autograd_mini.compiler.inference import inferred
from autograd_mini.core.op import OPS
from autograd_mini.ops.indexing import ASSIGN

LARGE = 2 * examples.SMALL


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


class TestMemory:
    def test_a_first_call_needs_little_more_than_its_gradient(self):
        step, x = ag.jit(ag.value_and_grad(rosenbrock), backend="native"), np.zeros(10**7)
        step(x[:LARGE])  # loads what all programs need
        results = []
        assert memory_of(lambda: results.extend(step(x)))[1] < 1.05 * x.nbytes
        assert results[0] == len(x) - 1 and np.all(results[1][:-1] == -2)

    def test_a_network_is_traced_without_its_activations(self):
        model, X = nn.Sequential(nn.Linear(8, 256), nn.ReLU(), nn.Linear(256, 4)), np.ones((20_000, 8))

        def step(X, labels):
            nn.cross_entropy(model(X), labels).backward()

        assert memory_of(lambda: recorded(step, X, np.zeros(len(X), int)))[1] < len(X) * 256

    def test_filling_rows_is_traced_in_linear_work_and_room(self, monkeypatch):
        copied, forward = [], ASSIGN.forward
        monkeypatch.setattr(
            ASSIGN, "forward", lambda x, *args, key: copied.append(x.size) or forward(x, *args, key=key)
        )

        def costs(rows):
            copied.clear()
            args = ag.grad(filling(rows)), np.ones(500)
            work = python_steps(recorded, *args)
            return np.array([work, sum(copied), memory_of(lambda: recorded(*args))[1]])

        assert np.all(costs(60) < 3.3 * costs(20))

    def test_filling_rows_keeps_no_old_versions_when_python_looks_at_each(self):
        def f(rate):
            y, rows = np.zeros((50, rate.size), like=rate), []
            for i in range(len(y)):
                y[i] = rate
                rows.append(y[i].copy())
                assert rows[-1][0] == 1

        assert memory_of(lambda: recorded(f, np.ones(LARGE)))[1] < 8 * 50 * 8 * LARGE

    def test_steps_that_wait_do_not_pile_up_what_was_computed_at_once(self, monkeypatch):
        x = np.ones(50_000)
        monkeypatch.setattr(examples, "MAX_HELD_BYTES", 4 * x.nbytes)
        assert memory_of(lambda: recorded(lambda x: sum(np.sinc(x) for _ in range(40)), x))[1] < 15 * x.nbytes

    def test_checkpoint_saves_memory(self, backend):
        def block(h, W):
            for _ in range(6):
                h = np.tanh(h @ W)
            return h

        def gradient(block):
            def total(W, h):
                for _ in range(6):
                    h = block(h, W)
                return h.sum()

            return ag.grad(total)

        W, h, found = np.eye(16), np.ones((8000, 16)), []
        ag.jit(gradient(block))(W, h[:2])  # loads what all programs need
        plain, saving = (
            memory_of(lambda f=f: found.append(ag.jit(gradient(f))(W, h)))[1]
            for f in (block, ag.checkpoint(block))
        )
        assert saving < plain / 2
        assert_allclose(found[1], found[0])


def test_a_loop_that_tests_its_value_computes_each_step_once(monkeypatch):
    sizes = []
    monkeypatch.setattr(OPS[np.subtract], "forward", lambda a, b: sizes.append(a.size) or a - b)

    def f(x):
        while x.max() > 0:
            x = x - 1
        return x

    recorded(f, np.full(LARGE, 30.0))
    assert sizes.count(LARGE) == 30


class TestLoops:
    def test_tracing_does_not_run_them(self):
        def f(rate, xs):
            total, _ = ag.scan(lambda h, x: (nn.sigmoid(rate * h + x), None), np.zeros(100), xs)
            return total.sum()

        xs = np.ones(100_000)
        recorded(ag.grad(f), 0.5, xs[:2])  # loads what all loops need
        assert memory_of(lambda: recorded(ag.grad(f), 0.5, xs))[1] < xs.nbytes

    @pytest.mark.filterwarnings("error")
    def test_python_can_still_have_a_result(self, backend):
        def f(x):
            last = ag.while_loop(lambda x: x < 100, lambda x: x * x, x)
            return last if last > 1000 else -last

        compiled = ag.jit(f)
        assert [compiled(3.0), compiled(4.0)] == [6561, -256]

    @pytest.mark.parametrize(
        "fail", [lambda a, i: a[i], lambda a, i: np.linalg.inv(a[:1, None] * (i - 3))[0, 0]]
    )
    def test_an_error_on_a_later_trip_is_raised_at_the_loop(self, fail):
        def f(a, indices):
            try:
                ag.scan(lambda total, i: (total + fail(a, i), None), 0.0, indices)
            except (IndexError, np.linalg.LinAlgError):
                return "caught"

        assert ag.jit(f)(np.ones(3), np.arange(4)) == "caught"


@pytest.mark.filterwarnings("error")
def test_computing_late_is_not_taken_for_a_side_effect(traces):
    def f(x):
        y = np.concatenate([np.cumsum(x), np.broadcast_to(x[0], x.shape)])
        y[0] = np.where(y > 1, y, 0) @ y
        return y.max() if y[np.argsort(y)][-1] > 0 else y.min()

    compiled, x = ag.jit(f), np.ones(LARGE)
    assert [compiled(x), compiled(2 * x), traces()] == [f(x), f(2 * x), 1]


def test_type_tests_get_their_answers_without_the_numbers():
    def f(x):
        total, square = np.sum(x * x), (x * x)[0, ...]
        before = total
        total += 1
        assert isinstance(total, np.float32) and isinstance(square, np.ndarray) and before is not total
        return total.astype(np.result_type(total, 1.0))

    x = np.ones(10**6, np.float32)
    assert memory_of(lambda: recorded(f, x))[1] < x.nbytes / 4
    assert repr(ag.jit(f)(x)) == repr(f(x))


@pytest.mark.parametrize("ufunc", [np.add, np.divide, np.power, np.less, np.floor_divide, np.hypot])
def test_promotion_is_numpys(ufunc):
    arrays = [np.ones(shape, dtype) for dtype in "?Bifd" for shape in ((), (2, 1), (3,))]
    for a in arrays:
        for b in (*arrays, True, 2, 0.5, np.float64(2), np.int8(2)):
            blank, out = inferred(OPS[ufunc], [a, b], {}), OPS[ufunc].forward(a, b)
            if ufunc is np.power and np.ndim(b) and out.dtype.kind in "iu":
                assert blank is None
            else:
                assert (type(blank), blank.shape, blank.dtype) == (type(out), out.shape, out.dtype)


FAILING = {
    "gather": lambda x, i: (x + 1)[i + LARGE],
    "gather of rows": lambda x, i: (x + 1).reshape(-1, 2)[i + LARGE],
    "gather by two indices": lambda x, i: (x + 1).reshape(-1, 2)[i, i + 2],
    "slice": lambda x, i: (x + 1)[LARGE],
    "scatter": lambda x, i: np.add.at(x + 1, i + LARGE, x),
    "write": lambda x, i: (x + 1).__setitem__(slice(2), x),
    "label": lambda x, i: nn.cross_entropy(np.stack([x, x], 1), i + 2),
    "singular matrix": lambda x, i: np.linalg.inv(x.reshape(-1, 4).T @ x.reshape(-1, 4)),
    "broadcast": lambda x, i: (x + 1) + x[1:],
    "product": lambda x, i: (x + 1) @ x[1:],
    "reshape": lambda x, i: (x + 1).reshape(3, 3),
    "integer power": lambda x, i: (i + 2) ** (i - 1),
    "integer power of a sum": lambda x, i: (i + 2) ** (i - 1).sum(),
    "overflow": lambda x, i: i.astype(np.uint8) + 300,
    "empty maximum": lambda x, i: (x + 1)[:0].max(),
}


@pytest.mark.parametrize("name", FAILING)
def test_an_error_is_raised_where_python_would_raise_it(name):
    args = np.ones(LARGE), np.zeros(LARGE, int)
    with pytest.raises((IndexError, ValueError, OverflowError)) as plain:
        FAILING[name](*args)

    def f(x, i):
        try:
            FAILING[name](x, i)
        except plain.type:
            return "caught"

    assert ag.jit(f, backend="numpy")(*args) == "caught"


def test_a_floating_point_error_is_raised_only_where_it_was_asked_for():
    def f(x):
        quiet = np.log(x - 1)
        with np.errstate(divide="raise"):
            quiet = quiet + 1
            try:
                return np.log(x - 1)
            except FloatingPointError:
                return np.isinf(quiet).all()

    with pytest.warns(UserWarning, match="floating-point"):
        assert ag.jit(f)(np.ones(LARGE)) is np.True_


class TestChangedArrays:
    @pytest.fixture(autouse=True)
    def running_uncompiled_is_no_fault(self):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "jit runs")
            yield

    @pytest.mark.parametrize("fails", [False, True])
    def test_a_stored_value_is_from_before_the_input_changed(self, fails):
        x, log = np.ones(LARGE), []

        def f(x):
            log.append(np.sum(2 * x))
            assert not fails

        try:
            ag.jit(f)(x)
        except AssertionError:
            assert fails
        x[:] = 5
        assert [float(value) for value in log] == [2 * LARGE]

    def test_a_value_stored_before_ctrl_c_is_not_computed_from_later_inputs(self):
        log = []

        def f(x):
            log.append(2 * x)
            raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            ag.jit(f)(np.ones(LARGE))
        with pytest.raises(RuntimeError, match="interrupted"):
            np.asarray(log[0])

    def test_a_constant_is_read_when_the_op_is_called(self):
        log = []

        def f(x):
            scale = np.ones(LARGE)
            y = x * scale
            scale[:] = 7
            log.append(y.sum())

        ag.jit(f)(np.ones(LARGE))
        assert log == [LARGE]

    @pytest.mark.parametrize("way", ["array", "view", "buffer", "series", "iterator", "file", "op"])
    def test_an_input_may_be_overwritten_under_another_name(self, way):
        x = np.ones(LARGE)
        view, buffer, series = x[:5], memoryview(x), pd.Series(x, copy=False)
        iterator, file = iter(lambda: x.fill(0), 1), io.BytesIO(bytes(8))
        op = ag.defop(lambda a: x.fill(0) or a)
        overwrite = {
            "array": lambda _: x.fill(0),
            "view": lambda _: view.fill(0),
            "buffer": lambda _: buffer.__setitem__(0, 0.0),
            "series": lambda _: series.iloc.__setitem__(0, 0.0),
            "iterator": lambda _: next(iterator),
            "file": lambda _: file.readinto(buffer),
            "op": op,
        }[way]

        def f(a):
            doubled = 2 * a
            overwrite(a)
            return doubled

        assert_array_equal(ag.jit(f)(x), np.full(LARGE, 2.0))
        assert x[0] == 0


def test_a_call_with_effects_is_finished_from_the_trace():
    w, losses = Tensor(np.ones(LARGE), requires_grad=True), []

    def step(x):
        loss = ag.checkpoint(lambda w: np.sum((w * x) ** 2))(w)
        loss.backward()
        with ag.no_grad():
            w[...] -= w.grad / 16
        losses.append(loss)
        return x + 1

    assert_array_equal(ag.jit(step)(np.full(LARGE, 2.0)), np.full(LARGE, 3.0))
    assert [float(loss) for loss in losses] == [4 * LARGE]
    assert np.all(w.grad == 8) and np.all(w.numpy() == 0.5)
