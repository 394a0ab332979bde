"""On every call, `jit(f)` does what `f` would, to rounding, or raises."""

import contextlib
import math
import random
import types
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autograd_mini as ag
from autograd_mini import Tensor, nn, optim

pytestmark = [pytest.mark.usefixtures("backend"), pytest.mark.filterwarnings("error:jit runs")]

X = np.array([1.0, 2.0])
SCALE = 1.0


def test_an_outside_tensor_is_read_on_each_call(traces):
    w = Tensor([1.0, 1.0])
    tail = w[1:]
    f = ag.jit(lambda x: x * w + tail)
    assert f(X).tolist() == [2, 3]
    w[1] = 5
    assert f(X).tolist() == [6, 15]
    assert traces() == 1


@pytest.mark.parametrize("make", [optim.Adam, lambda parameters, lr: optim.SGD(parameters, lr, momentum=0.9)])
def test_a_training_step_updates_model_and_optimiser(make):
    def train(wrap):
        nn.seed(0)
        model = nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 2))
        optimiser = make(model.parameters(), 0.1)

        @wrap
        def step(x):
            optimiser.zero_grad()
            loss = nn.cross_entropy(model(x), [0, 1])
            loss.backward()
            optimiser.step()
            return loss

        losses = []
        for i in range(6):
            losses.append(float(step(np.eye(2) * i)))
            optimiser.lr = 0.1 / (i + 2)
        return np.concatenate([losses, *(np.append(p.data, p.grad) for p in model.parameters())])

    assert_allclose(train(ag.jit), train(lambda f: f), rtol=1e-10, atol=1e-14)


def scaled(x):
    return x * SCALE


def test_a_change_to_what_the_function_names_is_seen(monkeypatch):
    offset, settings, table = 0.0, types.SimpleNamespace(power=1), np.zeros(2)

    def f(x):
        return scaled(x) ** settings.power + offset + table

    compiled = ag.jit(f)
    assert_array_equal(compiled(X), [1, 2])
    monkeypatch.setitem(globals(), "SCALE", 2.0)
    assert_array_equal(compiled(X), [2, 4])
    offset = 1.0
    assert_array_equal(compiled(X), [3, 5])
    settings.power = 2
    assert_array_equal(compiled(X), [5, 17])
    table[0] = 10
    assert_array_equal(compiled(X), [15, 17])


def test_a_tensor_read_in_a_thread_that_the_function_starts_is_not_frozen():
    w = Tensor([1.0, 1.0])

    warnings.filterwarnings("ignore", "jit runs")

    @ag.jit
    def f(x):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(lambda: x * w).result()

    try:
        f(X)
    except (RuntimeError, TypeError) as error:
        assert "thread" in str(error)
    else:
        w[0] = 5
        assert f(X).tolist() == [5, 2]


def test_each_call_draws_anew():
    rng = np.random.default_rng(0)
    for draw in (rng.normal, np.random.rand, random.random):
        f = ag.jit(lambda x, draw=draw: x + draw())
        with pytest.warns(UserWarning, match="draws random numbers"):
            assert len({f(X)[0] for _ in range(3)}) == 3


def test_each_call_prints_what_python_would(capsys):
    def f(x, n):
        print(x, n, f"{x[0]:.1f} {n!r}", [x.sum()])
        return x * n

    def printed(f):
        return [f(X * n, n).tolist() for n in (1, 2, 3)], capsys.readouterr().out

    with pytest.warns(UserWarning, match="calls print"):
        assert printed(ag.jit(f)) == printed(f)


def filled(x, n):
    out = np.zeros(2)
    out[0] = x[0] > 0
    return out


def halved(x, n):
    while x[0] > 0.6:
        x = x / 2
    return x


STEERED = [
    lambda x, n: x if x[0] > 0 else -x,
    lambda x, n: x if x[0] else -x,
    lambda x, n: x if n - 1 else -x,
    lambda x, n: x[0] > 0 and x[1] or n,
    lambda x, n: max(x[0], x[1]) * min(n, 1.5),
    lambda x, n: sorted([x[0], x[1], n]),
    lambda x, n: x * (1.0 in x),
    lambda x, n: x * int(x[0]) + round(x[1]) + math.floor(x[0]) + math.ceil(x[1]),
    lambda x, n: x[x > 0],
    lambda x, n: np.where(x > 0),
    lambda x, n: np.unique(x),
    lambda x, n: x * np.asarray(x) + x.tolist() + x[0].item(),
    lambda x, n: np.array([x[0], n]),
    lambda x, n: x[:n],
    lambda x, n: sum(x for _ in range(n)),
    lambda x, n: np.convolve(x, [1 / n] * n),
    lambda x, n: n * (x[0],) + (x[1],) * (x.argmax() + 1),
    lambda x, n: x * np.eye(n).sum() + np.zeros((n, 1)) + np.arange(n).sum() + np.linspace(0, 1, n).sum(),
    lambda x, n: np.tile(x, n).reshape(n, -1).sum(axis=n - 1),
    lambda x, n: np.linalg.matrix_power(np.diag(x), n),
    lambda x, n: x * math.sqrt(n) * math.factorial(n),
    lambda x, n: x * (n in {1, 3}),
    lambda x, n: x * {1: 5.0}.get(n, 1.0),
    lambda x, n: x * [3, 4, 5][n] * np.array([3, 4, 5])[n],
    lambda x, n: x * {"W01": 2, "W02": 3}[f"W{n:02d}"],
    lambda x, n: x * {"1": 2, "2": 3}[str(n)] * {"1": 2, "2": 3}[f"{n}"],
    lambda x, n: ag.grad(lambda x: np.sum(x[x > 0] ** 2) if x[0] < x[1] else x[n - 1])(x),
    filled,
    halved,
]


@pytest.mark.parametrize("f", STEERED)
def test_python_gets_the_values_that_steer_it(f, traces):
    compiled = ag.jit(f)
    calls = [(X, 1), (X, 2), (np.array([0.0, -2.5]), 2), (np.array([-1.0, -1.0]), 1)]
    for args in calls * 2:
        assert_allclose(compiled(*args), f(*args), rtol=1e-15, strict=True)
    assert traces() <= len(calls)


def test_a_likelihood_with_a_barrier_has_one_program_for_each_side(traces):
    def nll(p):
        if p[1] <= 0:
            return 1e10
        return np.sum(np.log(p[1]) + 0.5 * ((X - p[0]) / p[1]) ** 2)

    f = ag.value_and_grad(nll)
    compiled = ag.jit(f)
    for p in np.random.default_rng(0).normal(size=(100, 2)):
        assert_allclose(np.append(*compiled(p)), np.append(*f(p)), rtol=1e-12)
    assert traces() == 2


def test_only_the_outcome_is_checked(traces):
    f = ag.jit(lambda x: x * (int(x[0]) + math.ceil(x[0]) + round(x[0])) if x[0] else x)
    assert [f(X + shift)[1] / (2 + shift) for shift in (0.125, 0.25, 0.375)] == [4, 4, 4]
    assert traces() == 1


def test_nothing_that_a_branch_protects_runs_or_is_stored():
    count, seen = Tensor([0]), []
    spy = ag.defop(lambda x: seen.append(x.min()) or x, None)

    @ag.jit
    def f(x, i):
        count[0] += 1
        if i >= len(x):
            return -1.0
        assert x.min() > 0, "not positive"
        return x[i] + np.linalg.cholesky(np.diag(spy(x))).sum()

    assert [f(X**2, 0), f(X**2, 1), f(X**2, 2), f(X**2, 0)] == [4, 7, -1, 4]
    with pytest.raises(AssertionError, match="not positive"):
        f(-X, 0)
    assert (count.item(), seen) == (4, [1, 1, 1])


def test_a_list_of_traced_values_is_not_checked(traces):
    f = ag.jit(lambda x: x * [x[1], 1.0])
    assert [f(k * X).tolist() for k in (1, 2)] == [[2, 2], [8, 4]]
    assert traces() == 1


def test_a_rule_that_needs_numbers_is_not_checked(traces):
    f = ag.jit(ag.grad(ag.defop(math.sin, lambda g, out, x: g * math.cos(x))))
    assert [f(x) for x in (0.0, 1.0)] == [1, math.cos(1)]
    assert traces() == 1


def test_a_write_through_asarray_is_not_lost():
    x = X.copy()
    with pytest.warns(UserWarning, match="read-only"):
        ag.jit(lambda x: np.asarray(x).fill(0))(x)
    assert not x.any()


def annealed(i):
    global SCALE
    SCALE = 1 / (i + 1)
    return X


@pytest.mark.parametrize(
    ("f", "argument", "cause"),
    [
        (lambda x: math.exp(x[0]), lambda i: X / (i + 1), r"keeps changing. float\(\)"),
        (lambda x: np.sum(np.asarray(x)), lambda i: X * i, "keeps changing. Converting"),
        (scaled, annealed, "`SCALE`, which keeps changing"),
        (np.sum, np.ones, "new shapes"),
    ],
)
def test_what_never_settles_runs_uncompiled(f, argument, cause, traces, monkeypatch):
    monkeypatch.setitem(globals(), "SCALE", 1.0)
    compiled = ag.jit(f, backend="numpy")
    with pytest.warns(UserWarning, match=cause) as caught:
        for x in map(argument, range(100)):
            assert_array_equal(compiled(x), f(x))
    assert len(caught) == 1 and traces() <= 35


def test_a_setting_that_changes_now_and_then_stays_compiled(traces, monkeypatch):
    monkeypatch.setitem(globals(), "SCALE", 1.0)
    compiled = ag.jit(scaled, backend="numpy")
    for epoch in range(30):
        annealed(epoch)
        assert [compiled(X)[0] for _ in range(100)] == [SCALE] * 100
    assert traces() == 30


def test_a_rare_side_effect_leaves_the_usual_path_compiled(capsys, traces):
    f = ag.jit(lambda x: (print("negative") if x[0] < 0 else None, x * 2)[1])
    with pytest.warns(UserWarning, match="calls print"):
        assert [f(k * X)[0] for k in (1, -1, 2, -2)] == [2, -2, 4, -4]
    assert (capsys.readouterr().out, traces()) == ("negative\n" * 2, 2)


def test_a_function_with_a_side_effect_can_return_a_graph():
    w, calls = Tensor(X, requires_grad=True), []
    f = ag.jit(lambda x: calls.append(1) or np.sum(w * x))
    with pytest.warns(UserWarning, match="changes `calls`"):
        for _ in range(3):
            (f(X) + w.sum()).backward()
    assert (w.grad.tolist(), len(calls)) == ([6, 9], 3)


@pytest.mark.parametrize("forward", [lambda x: x[x > 0], np.emath.sqrt], ids=["shape", "dtype"])
def test_a_users_op_whose_result_changes_kind_raises(forward):
    op = ag.defop(forward, None)
    f = ag.jit(lambda x: op(x) * 2)
    f(X)
    with pytest.raises(ValueError, match=r"np\.where"):
        f(np.array([1.0, -2.0]))


def test_text_made_from_traced_data_is_not_frozen():
    f = ag.jit(lambda x: f"{x.sum():.1f}")
    assert (f(X), f(2 * X)) == ("3.0", "6.0")


def assigned(x, i):
    x = x.copy()
    x[i] = 0
    return x


@pytest.mark.parametrize("bad", [3, -4, 2**31 + 1, 2**32, 2**62, -(2**63)])
@pytest.mark.parametrize(
    "f",
    [
        lambda x, i: x[i],
        lambda x, i: x[:, i] * 2,
        lambda x, i: x[i, i].sum(),
        lambda x, i: x[i[1]],
        assigned,
        ag.grad(lambda x, i: x[i].sum()),
        ag.grad(lambda x, i: x[0, i].sum()),
        lambda x, i: ag.vmap(lambda row, i: row[i])(x[:2], i),
        lambda x, i: ag.vmap(assigned)(x[:2], i),
        lambda x, i: nn.cross_entropy(x[:2], i),
    ],
)
def test_indices_are_bounds_checked(f, bad):
    compiled, x, good = ag.jit(f), np.arange(9.0).reshape(3, 3), np.array([0, 2])
    compiled(x, good)
    with pytest.raises((IndexError, ValueError), match="bounds|outside|invalid entry"):
        compiled(x, np.array([0, bad]))
    assert_allclose(compiled(x, good), f(x, good), rtol=1e-14)


def test_results_are_never_overwritten_or_shared():
    constant = np.zeros(2)
    f = ag.jit(lambda x: (x, x[::-1], (y := x * 2), y, y.T, constant, np.ones(2)))
    x = X.copy()
    first, second = f(x), f(x + 1)
    assert_array_equal(first, [[1, 2], [2, 1], [2, 4], [2, 4], [2, 4], [0, 0], [1, 1]])
    for result in first:
        result += 100
    assert_array_equal(f(x + 1), second)
    assert_array_equal([x, constant], [[1, 2], [0, 0]])


def test_under_grad_it_is_just_the_function():
    f = ag.jit(lambda x: x**2 if x > 0 else -x)
    assert [ag.grad(f)(3.0), ag.grad(f)(-3.0)] == [6, -1]


def test_a_captured_value_that_is_being_differentiated_keeps_its_gradient():
    def f(w):
        return ag.jit(lambda x: x * w)(X).sum()

    w = Tensor(1.0, requires_grad=True)
    with pytest.warns(UserWarning, match="shares a graph"):
        f(w).backward()
    assert ag.grad(f)(1.0) == w.grad == 3


def test_a_change_to_a_container_argument_is_not_lost():
    @ag.jit
    def descend(params):
        params["w"] = params["w"] - 1

    params = {"w": X}
    try:
        descend(params)
        descend(params)
    except (RuntimeError, TypeError) as error:
        assert "jit" in str(error)
    else:
        assert params["w"].tolist() == [-1, 0]


def root(a):
    try:
        return np.linalg.cholesky(a)
    except np.linalg.LinAlgError:
        return a * 0


def is_definite(a):
    with contextlib.suppress(np.linalg.LinAlgError):
        np.linalg.cholesky(a)
        return True
    return False


def entry(a):
    try:
        return a[a[0, 0].astype(int) - 2]
    except IndexError:
        return a[0]


def softmax(a):
    try:
        with np.errstate(over="raise"):
            e = np.exp(-1000 * a)
    except FloatingPointError:
        e = np.exp(-1000 * (a - a.min()))
    return e / e.sum()


@pytest.mark.parametrize("f", [root, is_definite, entry, softmax])
@pytest.mark.parametrize("first", [1, -1])
def test_a_caught_exception_is_a_branch_on_data(f, first):
    warnings.filterwarnings("ignore", "jit runs softmax.*floating-point errors")
    compiled = ag.jit(f)
    for sign in (first, -first) * 2:
        assert_array_equal(compiled(sign * np.eye(2)), f(sign * np.eye(2)))
