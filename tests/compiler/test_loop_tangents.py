"""Gradients of a `while_loop` that travel with the loop, against formulas and the plain Python loop."""

import importlib.util

import numpy as np
import pytest
import random_loops
from numpy.testing import assert_allclose, assert_array_equal

import autograd_mini as ag
from autograd_mini.compiler.loops import tangents
from autograd_mini.compiler.loops.whiles import Rewind
from autograd_mini.core.op import Kind, Op
from autograd_mini.core.tensor import apply

pytestmark = pytest.mark.filterwarnings("error")
BACKENDS = ["numpy", *["native"] * bool(importlib.util.find_spec("llvmlite"))]


@pytest.fixture(params=BACKENDS)
def jit(request):
    return lambda f: ag.jit(f, backend=request.param)


def repeated(n, step, first):
    return ag.while_loop(lambda c: c[0] < n, lambda c: (c[0] + 1, step(c[1])), (0, first))[1]


def throw(velocity, drag=0.02, dt=0.05):
    def fly(state):
        x, y, u, v = state
        slowing = drag * np.sqrt(u * u + v * v)
        return x + dt * u, y + dt * v, u - dt * slowing * u, v - dt * (9.8 + slowing * v)

    x, y, u, v = ag.while_loop(lambda state: state[1] > 0, fly, (0.0, 1.0, velocity[0], velocity[1]))
    return x - y * u / v


def turned(p):
    matrix = np.array([[0.5, 1.0], [-1.0, 0.3]], p.dtype)
    return repeated(5, lambda h: np.tanh(matrix @ h)[::-1], p)[0]


SMALL = {
    "first carries": ag.grad(throw),
    "a shared value": ag.grad(lambda p: throw([10.0, 10.0], drag=p[0] / 50)),
    "a vector": ag.grad(turned),
    "a shared vector": ag.grad(lambda p: repeated(4, lambda c: np.sin(c * p).sum(), 1.0)),
    "selections": ag.grad(lambda p: repeated(6, lambda c: np.where(c > 1, c / p[0], c * 3), p[1])),
    "no trips": ag.grad(lambda p: repeated(0, np.sin, p) @ p),
    "in a scan": lambda p: ag.scan(lambda q, _: (q - ag.grad(throw)(q) / 10, None), p, length=3)[0],
}


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("name", SMALL)
def test_a_few_slopes_need_no_history(jit, monkeypatch, name, dtype):
    f, p = SMALL[name], np.array([1.5, 0.7], dtype)
    histories, driven = [], Rewind.driven

    def watched(op, compiler):
        run, stored = driven(op, compiler), op.loops[0].body.outputs[op.loops[0].carries :]
        return lambda *args: histories.extend(stored) or run(*args)

    monkeypatch.setattr(Rewind, "driven", watched)  # seen on the NumPy back end, which runs the same program
    got = jit(f)(p)
    assert got.dtype == dtype and not histories
    assert_allclose(got, f(p), 1000 * np.finfo(dtype).eps)


def test_what_was_not_selected_adds_exactly_zero(jit):
    def unused_carry(x):
        return repeated(3, lambda c: (c[0] * x, np.sqrt(c[1] - 5)), (1.0, x))[0]

    def unused_result(x):
        return np.where(x > 0, repeated(2, lambda c: np.log(c) + 9, x), 3 * x)

    def overwritten(x):
        return repeated(2, lambda c: 2 * x, np.sqrt(x))

    def skipped(x):
        return repeated(2, lambda c: np.where(c > 0, np.sqrt(c), 2 * c), x)

    assert jit(ag.grad(unused_carry))(2.0) == 12
    assert jit(ag.grad(unused_result))(0.0) == 3
    assert jit(ag.grad(overwritten))(0.0) == 2
    assert jit(ag.grad(skipped))(-1.0) == 4


def test_a_selected_slope_of_infinity_stays(jit):
    assert jit(ag.grad(lambda x: repeated(2, np.sqrt, x)))(0.0) == np.inf


def test_a_tangent_may_overflow_where_the_gradient_does_not(jit):
    slope = jit(ag.grad(lambda x: repeated(4, lambda c: c * 1e100, x) * 1e-300))(1e-300)
    assert_allclose(slope, 1e100)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (lambda g: np.clip(g, -1, 1), 2),
        (lambda g: g + 1, 46),
        (lambda g: g * g, 80_000),
        (lambda g: np.float64(1), 2),
    ],
    ids=["clipped", "shifted", "squared", "constant"],
)
def test_a_users_rule_need_not_be_linear(jit, rule, expected):
    mark = Op("mark", Kind.ELEMENTWISE, lambda x: x, (lambda g, _y, _x: rule(g),))
    assert jit(ag.grad(lambda x: 10 * repeated(2, lambda c: apply(mark, 2 * c), x)))(1.0) == expected


def test_several_gradients_of_one_loop(jit):
    def f(x):
        _, pull = ag.vjp(lambda x: repeated(3, lambda c: c * x, 1.0), x)
        return pull(1.0)[0], pull(x)[0]

    assert_array_equal(jit(f)(2.0), [12, 24])


def test_a_random_program_with_many_tangents(monkeypatch):
    monkeypatch.setattr(tangents, "MAX_TANGENTS", 12)
    random_loops.check(4, BACKENDS[-1:])
