"""`scan`, `while_loop` and `cond`: eagerly and on each back end, against formulas and plain Python."""

import _thread
import functools
import importlib.util
import random
import runpy
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import random_loops
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal
from programs import recorded
from statsmodels.tools import numdiff

import autograd_mini as ag
from autograd_mini import Tensor, nn
from autograd_mini.compiler.loops.loop import Control
from autograd_mini.compiler.simplify import simplify

pytestmark = pytest.mark.filterwarnings("error")
BACKENDS = ["numpy", *["native"] * bool(importlib.util.find_spec("llvmlite"))]
needs_llvm = pytest.mark.skipif("native" not in BACKENDS, reason="needs llvmlite")
rng, generator = np.random.default_rng(0), nn.Generator(0)


@pytest.fixture(params=[None, *BACKENDS])
def run(request):
    return lambda f: ag.jit(f, backend=request.param) if request.param else f


@pytest.fixture(params=BACKENDS)
def jit(request):
    return lambda f: ag.jit(f, backend=request.param)


@pytest.fixture
def without_python(monkeypatch):
    """Fails if a compiled call has Python drive a loop."""

    def check(f, *args):
        compiled = ag.jit(f, backend="native")
        with monkeypatch.context() as patch:
            patch.setattr("autograd_mini.compiler.loops.loop.WORTH_COMPILING", 0)
            patch.setenv("AUTOGRAD_MINI_BACKEND", "native")
            for kind in Control.__subclasses__():
                patch.setattr(kind, "driven", None)
            return compiled(*args)

    return check


def power(x, n):
    return ag.scan(lambda c, _: (c * x, None), 1, length=n)[0]


def grown(x):
    """xⁿ, for the first n that reaches 100."""
    return ag.while_loop(lambda c: c < 100, lambda c: c * x, 1.0)


@pytest.mark.parametrize("seed", [16, 19])
def test_random_programs_agree_with_plain_python(seed):
    random_loops.check(seed, BACKENDS)


@pytest.mark.parametrize("reverse", [False, True])
def test_scan_over_containers(run, reverse):
    def f(xs):
        def step(carry, x):
            total = carry["total"] + x[0] * x[1]
            return {"count": carry["count"] + 1, "total": total}, [total, None]

        return ag.scan(step, {"total": np.zeros(2), "count": 0}, xs, reverse=reverse)

    a, b = rng.normal(size=(5, 2)), np.arange(5)
    carry, (totals, nothing) = run(f)((a, b))
    order = slice(None, None, -1 if reverse else 1)
    assert_allclose(totals, np.cumsum((a * b[:, None])[order], 0)[order])
    assert_allclose(carry["total"], b @ a)
    assert carry["count"] == 5 and nothing is None


@pytest.mark.parametrize("f", [lambda x: power(x, 5), grown], ids=["scan", "while_loop"])
def test_derivatives_to_third_order(run, f):
    for expected in (3.0**5, 5 * 3.0**4, 20 * 3.0**3, 60 * 3.0**2):
        assert_allclose(run(f)(3.0), expected)
        f = ag.grad(f)


def test_one_program_serves_any_number_of_trips(jit):
    f = jit(ag.value_and_grad(grown))
    for x in (200.0, 3.0, 1.01, 1.0005):
        n = np.ceil(np.log(100) / np.log(x))
        assert_allclose(f(x), (x**n, n * x ** (n - 1)))


def test_examples_stop_at_different_times(run):
    x, n = np.array([200.0, 3.0, 1.5]), np.array([1, 5, 12])
    assert_allclose(run(ag.vmap(ag.grad(grown)))(x), n * x ** (n - 1))
    assert_allclose(run(ag.grad(lambda x: ag.vmap(grown)(x).sum()))(x), n * x ** (n - 1))
    assert_allclose(run(ag.vmap(ag.hessian(grown)))(x), n * (n - 1) * x ** (n - 2.0))


def test_a_models_parameters_train_through_a_loop(run):
    cell, xs = nn.Linear(20, 20), rng.normal(size=(6, 20))

    def step(xs):
        cell.zero_grad()
        ag.scan(lambda h, x: (np.tanh(cell(h) + x), None), np.zeros(20), xs)[0].sum().backward()

    compiled = run(step)
    for _ in range(2):
        compiled(xs)
        found, h = cell.weight.grad, np.zeros(20)
        cell.zero_grad()
        for x in xs:
            h = np.tanh(cell(h) + x)
        h.sum().backward()
        assert_allclose(found, cell.weight.grad, atol=1e-12)
        with ag.no_grad():
            cell.weight *= 0.5


@pytest.mark.parametrize("mapped", [False, True])
def test_the_branch_not_taken_adds_exactly_zero(run, mapped):
    def f(x, w):
        root = np.sqrt(np.abs(x))  # its slope at 0 is infinite
        return ag.cond(x > 0, lambda: np.log(x * w) + root, lambda: 0)

    def total(xs, w):
        return ag.vmap(f, (0, None))(xs, w).sum() if mapped else sum(f(x, w) for x in xs)

    by_x, by_w = run(ag.grad(total, (0, 1)))(np.array([-1.0, 0.0, 4.0]), 2.0)
    assert_array_equal(by_x, [0, 0, 0.5])
    assert by_w == 0.5


def test_what_does_not_run_neither_raises_nor_hangs(run):
    def f(a, i, n):
        inverse = ag.cond(a[0, 0] != 0, np.linalg.inv, np.zeros_like, a)
        entry = ag.cond(i < 2, lambda: a[i, 0], lambda: -1.0)
        endless = ag.cond(i < 2, lambda: ag.while_loop(lambda k: k != 2, lambda k: k + 1, i), lambda: i)
        never = ag.while_loop(lambda b: b[0, 0] > 0, lambda b: -np.linalg.cholesky(b), a)
        return inverse.sum() + entry + endless + never.sum() + ag.cond(n != 0, lambda: 1 / n, lambda: 0)

    assert run(f)(np.zeros((2, 2)), np.int64(7), 0.0) == 6
    batch = run(ag.vmap(f, (0, 0, None)))(np.array([np.zeros((2, 2)), np.eye(2)]), np.array([7, 1]), 0.0)
    assert_array_equal(batch, [6, 2])


def test_what_was_not_selected_adds_exactly_zero(run):
    def last_carry_unused(x):
        return ag.scan(lambda c, _: (np.sqrt(c) - 2, c), x, length=3)[1].sum() / 2

    def missing_data(w, xs):
        _, errors = ag.scan(lambda c, x: (c * w, (c - x) ** 2), w, xs)
        return np.where(np.isnan(xs), 0, errors).sum()

    with np.errstate(invalid="ignore"):
        assert_allclose(run(ag.grad(last_carry_unused))(16.0), (1 + 1 / 8 + 1 / 8 / 8**0.5) / 2)
    assert_allclose(run(ag.grad(lambda x: ag.scan(lambda c, _: (np.sqrt(c), c), x, length=1)[1][0]))(0.0), 1)
    assert run(ag.grad(missing_data))(2.0, np.array([1, np.nan, 7])) == 2 + 24


def test_no_trips(run):
    carry, ys = run(lambda xs: ag.scan(lambda c, x: (c / x.sum(), np.outer(x, x)), 2.0, xs))(np.ones((0, 3)))
    assert carry == 2 and ys.shape == (0, 3, 3)
    f = ag.grad(lambda x: ag.while_loop(lambda c: c > 1, lambda c: c * np.log(x), x))
    assert run(f)(0.0) == 1


def test_stop_gradient_in_a_body(run):
    f = ag.grad(lambda x: ag.scan(lambda c, _: (c * ag.stop_gradient(x), None), x, length=3)[0])
    assert run(f)(2.0) == 8


def test_float32_stays_beside_python_numbers(run):
    def f(xs, dt):
        def step(carry, x):
            total, time, i = carry
            return (total + x * time / (i + 1), time + dt / 2, i + 1), 0.5 * total * x

        return ag.scan(step, (0, 0, 0), xs)

    (total, time, i), ys = run(f)(np.ones(3, np.float32), 0.5)
    assert total.dtype == ys.dtype == np.float32 and (time, i) == (0.75, 3)
    assert_allclose(total, 0.25 / 2 + 0.5 / 3, 1e-6)


def test_a_body_may_write_to_its_own_arguments(run):
    def step(c, x):
        c += x
        x[0] = 9
        return c, c

    init, xs = np.zeros(2), np.ones((3, 2))
    assert_array_equal(run(lambda *args: ag.scan(step, *args)[1])(init, xs), [[1, 1], [2, 2], [3, 3]])
    assert not init.any() and (xs == 1).all()


def test_a_users_op_in_a_body(run):
    cube = ag.defop(lambda x: np.asarray(x) ** 3, lambda g, _y, x: 3 * g * x**2)
    assert_allclose(
        run(ag.grad(lambda x: ag.scan(lambda c, _: (cube(c), None), x, length=2)[0]))(1.1), 9 * 1.1**8
    )


def test_python_gets_what_is_the_same_on_every_trip(jit):
    f = jit(lambda x, a: ag.scan(lambda c, _: (c * 2 if a.sum() > 0 else c + 1, None), x, length=3)[0])
    assert [f(1.0, np.ones(2)), f(1.0, -np.ones(2)), f(2.0, np.ones(2))] == [8, 4, 16]


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda c: {"a": c["a"][:1]}, r"carry\['a'\] went into a trip as float64\[2\].*float64\[1\]"),
        (lambda c: {"a": c["a"].astype(np.float32)}, r"carry\['a'\].*float32\[2\]"),
        (lambda c: {"b": c["a"]}, r"carry has the wrong structure.*\['a'\].*\['b'\]"),
        (lambda c: {"a": (c["a"],)}, "carry has the wrong structure"),
        (lambda c: {"a": "text"}, "arrays and numbers, not str"),
    ],
)
def test_a_carry_that_changes_is_named(run, step, message):
    for loop in (
        lambda c: ag.scan(lambda c, _: (step(c), None), c, length=2),
        lambda c: ag.while_loop(lambda c: True, step, c),
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            run(loop)({"a": np.ones(2)})


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: ag.scan(lambda c, v: (c + 1 if v > 0 else c, None), 0, x), "ag.cond"),
        (lambda x: ag.scan(lambda c, v: (c + np.ones(3)[c], None), 0, x), r"Tensor\(a\)\[i\]"),
        (lambda x: ag.scan(lambda c, v: (c + rng.normal(), None), 0, x), "random numbers"),
        (lambda x: ag.scan(lambda c, v: (c + np.random.rand(), None), 0, x), "random numbers"),
        (lambda x: ag.scan(lambda c, v: (c + generator.normal(), None), 0, x), "cannot write"),
        (lambda x: ag.scan(lambda c, v: (x.__setitem__(0, v), None), None, x), "cannot write"),
        (lambda x: ag.scan(lambda c, v: c, 0, x), "a pair"),
        (lambda x: ag.scan(lambda c, v: (c, v), 0, x, length=2), r"one length.*\[2, 3\]"),
        (lambda x: ag.cond(x > 0, np.sin, np.cos, x), "must be a scalar"),
        (lambda x: ag.cond(x[0] > 0, np.sin, np.sum, x), r"float64\[3\] in one and float64\[\]"),
    ],
)
def test_refusals(f, message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        ag.jit(f, backend="numpy")(np.ones(3))


def test_errors_on_a_later_call_are_numpys(jit):
    walk = jit(lambda a: ag.while_loop(lambda i: a[i] > 0, lambda i: i + 1, 0))
    assert walk(np.array([1, 1, 0])) == 2
    with pytest.raises(IndexError):
        walk(np.array([1, 1, 1]))
    invert = jit(lambda stack: ag.scan(lambda c, a: (c, np.linalg.inv(a)), None, stack)[1])
    assert_array_equal(invert(np.array([[[0, 2.0], [1, 0]]])), [[[0, 1], [0.5, 0]]])
    with pytest.raises(np.linalg.LinAlgError):
        invert(np.ones((1, 2, 2)))


def test_ctrl_c_stops_an_endless_loop(jit):
    f = jit(lambda x: ag.scan(lambda c, _: (grown(x), None), 0.0, length=10)[0])
    f(200.0)
    threading.Timer(0.05, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        f(1.0)
    assert f(10.0) == 100


@needs_llvm
@pytest.mark.parametrize("n", [1, 2, 4])
def test_small_linear_algebra_stays_in_machine_code(without_python, n):
    def f(stack, b):
        def step(total, a):
            parts = [np.linalg.solve(a, b), np.linalg.inv(a), np.linalg.det(a), *np.linalg.slogdet(a)]
            return total + sum(np.sin(x).sum() for x in [*parts, np.linalg.cholesky(a @ a.T)]), None

        return ag.scan(step, 0, stack)[0]

    args = rng.normal(size=(4, n, n)), rng.normal(size=(n, 2))
    (value, (g, _)), (expected, (wanted, _)) = (
        without_python(h := ag.value_and_grad(f, (0, 1)), *args),
        h(*args),
    )
    assert_allclose([value, *g.flat], [expected, *wanted.flat], 1e-7)


@needs_llvm
def test_nested_loops_stay_in_machine_code(without_python):
    def f(xs):
        return ag.scan(lambda c, x: (c + ag.cond(x > 1, grown, np.sin, x), None), 0, xs)[0]

    assert_allclose(without_python(ag.grad(f), np.array([3.0, 0.0])), [5 * 3**4, 1])


@needs_llvm
def test_a_long_scan_stores_only_what_the_way_back_reads():
    def f(w, xs):
        def step(carry, x):
            h, total, unread = carry
            h = np.tanh(w * h + x)
            return (h, total + h * h, unread + x), h * unread

        return ag.scan(step, (0.0, 0.0, np.zeros(1)), xs)[0][1]

    xs, compiled = rng.normal(size=1_000_000), ag.jit(ag.value_and_grad(f), backend="native")
    compiled(0.5, xs)
    tracemalloc.start()
    compiled(0.5, xs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * xs.nbytes


def test_plain_loops_take_lists_and_tensors():
    x = Tensor([1.0, 2.0, 3.0], requires_grad=True)
    ag.scan(lambda c, v: (c * v, None), 1, x)[0].backward()
    assert_array_equal(x.grad, [6, 3, 2])
    assert_array_equal(ag.scan(lambda c, v: (c + v, c), 0, [1, 2, 3])[1], [0, 1, 3])


def test_a_side_effect_in_a_traced_body_is_refused():
    def counting(x):
        seen = []
        ag.scan(lambda c, v: (seen.append(1), None), None, x)
        return x * len(seen)

    def reading(x):
        numbers = iter(range(9))
        return ag.scan(lambda c, v: (c + next(numbers), None), 0, x)[0]

    for f in (counting, reading):
        with pytest.raises(RuntimeError, match="traced once, but at line"):
            ag.jit(f, backend="numpy")(np.ones(3))


def test_a_changed_variable_in_a_body_is_noticed(jit):
    settings = {"rate": 2.0}

    def rate():
        return settings["rate"]

    f = jit(lambda x: ag.scan(lambda c, _: (c * rate(), None), x, length=2)[0])
    assert f(1.0) == 4
    settings["rate"] = 3.0
    assert f(1.0) == 9


def test_a_long_loop_on_constants_alone(jit):
    assert jit(lambda x: x * ag.while_loop(lambda i: i < 5000, lambda i: i + 1, 0))(2.0) == 10_000
    endless = functools.partial(ag.while_loop, lambda i: i >= 0, lambda i: i, 0)
    assert jit(lambda x: ag.cond(x[0] > 0, endless, lambda: 7))(-np.ones(1)) == 7


def test_reading_rows_by_index_costs_only_those_rows(jit):
    def f(table, tokens):
        return ag.scan(lambda c, i: (c + table[i] @ table[i - 1] + table[0, 1], None), 0, tokens)[0]

    table, tokens = rng.normal(size=(300, 2)), np.array([5, 7, 5, 0, 299])
    for g in (ag.grad(f), lambda table, tokens: ag.hvp(f)(table, table**2, tokens)):
        assert_allclose(jit(g)(table, tokens), g(table, tokens))
    loops = [s.op for s in simplify(recorded(ag.grad(f), table, tokens)).steps if isinstance(s.op, Control)]
    assert max(step.size for loop in loops for step in loop.body.steps) == 2


@needs_llvm
def test_remainders_positions_and_writes_stay_in_machine_code(without_python):
    def step(row, pair):
        a, b = pair
        row = row.copy()
        row[a % 3] = a / 4 % (b + 0.5)
        return row, (a // b, a % b, np.argmax(row), np.argmin(np.sqrt(row)), np.linalg.norm(row), row)

    def f(pairs):
        return ag.scan(step, np.ones(3), pairs)[1]

    pairs = np.array([[a, b] for a in (-(2**63), -7, -6, 0, 6, 7) for b in (-3, -2, -1, 0, 1, 2)])
    with np.errstate(all="ignore"):
        for found, expected in zip(without_python(f, pairs), f(pairs)):
            assert_allclose(found, expected, 1e-14)


@pytest.mark.parametrize("seed", [11, 16, 19, 22])
def test_source_runs_as_the_program_does(seed):
    program, x = random_loops.block(random.Random(seed), 2), rng.normal(size=random_loops.SIZE)

    def f(x):
        return program(ag, [np.cos(x), x]).sum()

    scope = {}
    exec(ag.source(ag.grad(f), x), scope)
    assert_allclose(scope["f"](-x), ag.grad(f)(-x))
    assert "Backward" in repr(ag.explain(f, x))


def test_an_rnn_is_printed_once_however_long():
    def rnn(W, xs):
        def step(h, x):
            h = np.tanh(W @ h + x)
            return h, None

        return ag.scan(step, np.zeros(3), xs)[0].sum()

    short, long = ((np.eye(3), np.ones((n, 3))) for n in (17, 59))
    assert ag.source(ag.grad(rnn), *short).replace("17", "59") == ag.source(ag.grad(rnn), *long)
    text = repr(ag.explain(rnn, *long))
    for part in ("h[t] = tanh(W h[t−1] + xs[t])", "for t = 59, …, 1", "g[t−1] = Wᵀ δ[t]", "Σₜ(δ[t] h[t−1]ᵀ)"):
        assert text.count(part) == 1


def test_the_volatility_example_finds_the_maximum_and_its_curvature():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "volatility.py"))
    (estimates, errors), y = example["main"](), example["load"]()

    def log_likelihood(p):
        e, variances = y[1:] - p[0] * y[:-1], [y.var()]
        for error in e[:-1]:
            variances.append(p[1] + p[2] * error**2 + p[3] * variances[-1])
        return scipy.stats.norm.logpdf(e, 0, np.sqrt(variances)).sum()

    assert_allclose(numdiff.approx_fprime(estimates, log_likelihood, centered=True), 0, atol=1e-3)
    assert_allclose(
        errors, np.diag(np.linalg.inv(-numdiff.approx_hess(estimates, log_likelihood))) ** 0.5, 1e-4
    )
