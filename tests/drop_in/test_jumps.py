"""A switch inside an integral gives the right derivative, or raises."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autograd_mini as ag
from autograd_mini.scipy import integrate, optimize


def by_quad(f, p):
    return integrate.quad(f, 0, 2, (p,))[0]


def by_odeint(f, p):
    return integrate.odeint(lambda y, t: f(t, p), 0, [0, 2])[1, 0]


def by_loose_solve_ivp(f, p):
    return integrate.solve_ivp(lambda t, y: f(t, p), (2, 0), [0], t_eval=[0]).y[0, 0]


def by_the_adjoint(f, p):
    return integrate.odeint(lambda y, t: np.ones(40) * f(t, p), p * np.zeros(40), [0, 2])[1, 0]


MOVING = {
    "where": lambda t, p: np.where(t < p, 0, 1),
    "if": lambda t, p: p if t < p else 1,
    "small": lambda t, p: np.exp(t * p) + 1e-3 * (t > p),
    "sign": lambda t, p: np.sign(t - p),
    "remainder": lambda t, p: t % p,
    "int": lambda t, p: p * [1, 2, 4][int(t / p)],
    "from a parameter of 0": lambda t, p: np.where(t - 1 < p - 0.75, 0, 1),
    "beside a fixed one": lambda t, p: 5.0 * (t > 0.75) + (t > p),
}


@pytest.mark.parametrize(
    ("solve", "name"),
    [(solve, name) for solve in (by_quad, by_loose_solve_ivp) for name in MOVING]
    + [(by_odeint, "if"), (by_the_adjoint, "where")],
)
def test_a_jump_that_moves_with_a_parameter_raises(solve, name):
    with pytest.raises(NotImplementedError, match="jump that moves"):
        ag.grad(lambda p: solve(MOVING[name], p))(0.75)


@pytest.mark.parametrize("level", [0, 0.5])
def test_a_jump_that_moves_with_the_state_raises_only_if_it_is_met(level):
    def last(y0):
        return integrate.odeint(lambda y, t: np.where(y > level, -1, -2), y0, [0, 1])[1, 0]

    compiled = ag.jit(ag.grad(last), backend="numpy")
    assert_allclose(compiled(3.0), 1)
    with pytest.raises(NotImplementedError, match=f"across {0.7 - level:.1f}"):
        compiled(0.7)


@pytest.mark.parametrize(
    ("solve", "kink"),
    [(solve, lambda t, p: np.maximum(t - p, 0)) for solve in (by_quad, by_odeint)]
    + [(by_odeint, lambda t, p: max(t - p, 0))],
)
def test_a_kink_has_a_gradient_but_no_hessian(solve, kink):
    gradient = ag.grad(lambda p: solve(kink, p))
    assert_allclose(gradient(0.7), -1.3, rtol=1e-6)
    with pytest.raises(NotImplementedError, match="a kink counts too"):
        ag.grad(gradient)(0.7)


@pytest.mark.parametrize("solve", [by_quad, by_odeint])
def test_a_jump_that_stays_is_no_obstacle(solve):
    def area(p, onset):
        return solve(lambda t, p: np.where(t < onset, 0, p**3), p)

    assert_allclose(ag.value_and_grad(ag.grad(area))(2.0, np.array(0.5)), [18, 18], rtol=1e-6)


def test_the_two_sides_may_be_integrated_separately():
    def last(onset):
        def slope(y, t):
            return np.where(t < onset, -y, -3 * y)

        y = integrate.odeint(lambda y, t: -y, 1, np.stack([0, onset]))[1]
        return integrate.odeint(slope, y, np.stack([onset, 1]))[1, 0]

    assert_allclose(ag.grad(last)(0.5), 2 * np.exp(-2), rtol=1e-5)


def test_rounding_near_an_equilibrium_is_no_jump():
    def last(k):
        return integrate.odeint(lambda y, t: 1e4 * (k - y) * math.exp(-t / 100), 2 - 1e-9, [0, 50])[1, 0]

    assert_allclose(ag.grad(last)(2.0), 1, rtol=1e-6)


def test_a_tensor_that_is_compared_in_a_rare_branch_is_noticed():
    onset = ag.Tensor(0.84, requires_grad=True)
    area, _ = integrate.quad(lambda t: (1.0 if t < onset else 0.0) if 0.81 < t < 0.87 else 1.0, 0, 1)
    with pytest.raises(NotImplementedError, match="across 0.84"):
        (area + onset).backward()


def test_a_compiled_callback_stays_compiled_under_no_grad(traces):
    ag.Tensor(1.0, requires_grad=True)
    with ag.no_grad():
        assert_allclose(integrate.quad(ag.jit(np.sin), 0, np.pi)[0], 2)
    assert traces() == 1


def test_a_tensor_that_is_only_compared_is_noticed():
    onset = ag.Tensor(0.7, requires_grad=True)
    area, _ = integrate.quad(lambda t: 2 if t > 0.9 else np.where(t < onset, 0, 1), 0, 2)
    with pytest.raises(NotImplementedError, match="across 0.7"):
        area.backward()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("step", [lambda x, p: np.sign(x - p), lambda x, p: -1 if x < p else 1])
def test_a_root_at_a_moving_jump_has_no_slope(step):
    slope = ag.grad(lambda p: optimize.brentq(lambda x: step(x, p), 0, 2))
    assert np.isnan(slope(0.7))
    assert np.isnan(ag.value_and_grad(slope)(0.7)[0])
