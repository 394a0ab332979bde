"""`jit(f)` returns what `f` would, to rounding, or raises."""

import random
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autograd_mini as ag
from autograd_mini import Tensor, nn, optim

pytestmark = pytest.mark.usefixtures("backend")

X = np.array([1.0, 2.0])
SCALE = 1.0


def test_an_outside_tensor_is_read_on_each_call(capsys):
    w = Tensor([1.0, 1.0])
    tail = w[1:]
    f = ag.jit(lambda x: (print("traced"), x * w + tail)[1])
    assert f(X).tolist() == [2, 3]
    w[1] = 5
    assert f(X).tolist() == [6, 15]
    assert capsys.readouterr().out == "traced\n"


@pytest.mark.parametrize("make", [optim.Adam, lambda parameters, lr: optim.SGD(parameters, lr, momentum=0.9)])
def test_a_training_step_updates_model_and_optimiser(make, capsys):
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


def test_drawing_random_numbers_while_tracing_raises():
    rng, python_rng = np.random.default_rng(0), random.Random(0)
    for f in (
        lambda x: x + rng.normal(),
        lambda x: x + np.random.rand(),
        lambda x: x + random.random(),
        lambda x: x + python_rng.random(),
    ):
        with pytest.raises(RuntimeError, match="same numbers"):
            ag.jit(f)(X)


@pytest.mark.parametrize(
    "f",
    [
        lambda x, n: x if x[0] > 0 else -x,
        lambda x, n: x if n else -x,
        lambda x, n: max(x[0], x[1]),
        lambda x, n: x * (1.0 in x),
        lambda x, n: x * int(x[0]),
        lambda x, n: x[x > 0],
        lambda x, n: np.where(x > 0),
        lambda x, n: np.unique(x),
        lambda x, n: x[:n],
        lambda x, n: sum(x for _ in range(n)),
        lambda x, n: x * (n in {1, 2}),
        lambda x, n: x * {1: 5.0}.get(n, 1.0),
    ],
)
def test_a_branch_or_shape_that_depends_on_data_raises(f):
    with pytest.raises(TypeError, match=r"np\.where"):
        ag.jit(f)(X, 1)


@pytest.mark.parametrize("forward", [lambda x: x[x > 0], np.emath.sqrt], ids=["shape", "dtype"])
def test_a_users_op_whose_result_changes_kind_raises(forward):
    op = ag.defop(forward, None)
    f = ag.jit(lambda x: op(x) * 2)
    f(X)
    with pytest.raises(ValueError, match=r"np\.where"):
        f(np.array([1.0, -2.0]))


def test_text_made_from_traced_data_is_not_frozen():
    f = ag.jit(lambda x: f"{x.sum():.1f}")
    try:
        results = f(X), f(2 * X)
    except TypeError as error:
        assert "jit" in str(error)
    else:
        assert results == ("3.0", "6.0")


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
    f(w).backward()
    assert ag.grad(f)(1.0) == w.grad == 3


def test_the_docs_say_where_detection_ends():
    text = (Path(__file__).parents[2] / "docs" / "jit.md").read_text(encoding="utf-8").lower()
    assert all(word in text for word in ("clock", "file", "librar", "print"))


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


def test_a_caught_exception_is_a_branch_on_data():
    @ag.jit
    def root(a):
        try:
            return np.linalg.cholesky(a)
        except np.linalg.LinAlgError:
            return a * 0

    try:
        root(-np.eye(2))
    except (RuntimeError, TypeError) as error:
        assert "jit" in str(error)
    assert_array_equal(root(np.eye(2)), np.eye(2))


def test_a_traced_value_stored_outside_does_not_go_stale():
    notes = {"last": None}

    @ag.jit
    def f(x):
        notes["last"] = x * 2

    try:
        for k in (1, 2, 3):
            f(k * X)
        last = notes["last"].tolist()
    except (RuntimeError, TypeError) as error:
        assert "jit" in str(error)
    else:
        assert last == [6, 12]
