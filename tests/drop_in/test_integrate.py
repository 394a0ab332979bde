import contextlib
import functools
import math
import os

import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
import scipy.sparse
from numpy.testing import assert_allclose
from scipy import special

import autograd_mini as ag
from autograd_mini import Tensor, nn
from autograd_mini.scipy import integrate

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
LONG = os.environ.get("HYPOTHESIS_PROFILE") == "long"
TIGHT = {"rtol": 1e-9, "atol": 1e-11}


def robertson(module, log_rates, method, rtol):
    def slope(t, y, k):
        a, b, c = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
        return [c - a, a - b - c, b]

    options = {"args": (np.exp(log_rates),), "rtol": rtol, "atol": rtol * np.array([1e-2, 1e-6, 1e-2])}
    y = module.solve_ivp(slope, (0, 1e3), [1, 0, 0], method, [0.4, 40, 1e3], **options).y
    return np.sum(np.log(y[:2]))


@functools.cache
def robertson_by_scipy(*log_rates):
    return robertson(scipy.integrate, log_rates, "LSODA", 1e-11)


@pytest.mark.parametrize("method", ["LSODA", "BDF", "Radau"])
def test_robertson_s_stiff_problem_matches_finite_differences(method):
    x, h = np.log([0.04, 3e7, 1e4]), 0.01 * np.eye(3)

    def ours(x):
        return robertson(integrate, x, method, 1e-5 if method == "Radau" else 1e-7)

    assert_allclose(
        ag.grad(ours)(x),
        [(robertson_by_scipy(*x + u) - robertson_by_scipy(*x - u)) / 0.02 for u in h],
        rtol=1e-4,
    )
    if method == "BDF" or LONG:
        mixed = [
            [
                sum(a * b * robertson_by_scipy(*x + (a * u + b * v)) for a in (1, -1) for b in (1, -1))
                for u in h
            ]
            for v in h
        ]
        assert_allclose(ag.hessian(ours)(x), np.array(mixed) / 4e-4, rtol=1e-3)


def exact(p):
    """The solution of y' = t - k y, as a function of k, y0, and three times."""
    k, y0, t0, t = p[0], p[1], p[2], p[3:]
    return np.sum(np.sin((y0 - t0 / k + k**-2) * np.exp(k * (t0 - t)) + t / k - k**-2))


def by_solve_ivp(p):
    y = integrate.solve_ivp(lambda t, y: t - p[0] * y, (p[2], p[4]), p[1:2], "DOP853", p[3:], **TIGHT).y
    return np.sum(np.sin(y))


def by_odeint(p):
    return np.sum(np.sin(integrate.odeint(lambda y, t, k: t - k * y, p[1], p[2:], (p[0],), **TIGHT)[1:]))


def by_the_adjoint(p):
    rates, start = p[0] * np.ones(40), p[1] * np.ones(40)
    y = integrate.solve_ivp(lambda t, y: t - rates * y, (p[2], p[4]), start, "DOP853", p[3:], **TIGHT).y
    return np.sum(np.sin(y)) / 40


@pytest.mark.parametrize("times", [[0.2, 0.5, 1.0], [1.0, 0.5, 0.2]])
@pytest.mark.parametrize("f", [by_solve_ivp, by_odeint, by_the_adjoint])
def test_by_parameters_initial_state_and_times(f, times):
    p, v = np.array([1.5, 2.0, *times]), np.array([1.0, -2.0, 3.0, 0.5, 2.0])
    assert_allclose(ag.grad(f)(p), ag.grad(exact)(p), rtol=1e-6)
    assert_allclose(ag.hvp(f)(p, v), ag.hvp(exact)(p, v), rtol=1e-6)


@pytest.mark.parametrize("f", [by_odeint, by_the_adjoint])
def test_compiled_on_other_numbers(f):
    compiled = ag.jit(ag.grad(f))
    for p in np.array([[1.5, 2.0, 0.2, 0.5, 1.0], [0.7, 1.0, 0.1, 0.1, 2.0]]):
        if f is by_odeint or p[2] != p[3]:
            assert_allclose(compiled(p), ag.grad(exact)(p), rtol=1e-6)


def test_without_t_eval_the_steps_are_scipy_s():
    def solve(module, k, end):
        return module.solve_ivp(lambda t, y: -k * y, (0, end), [1.0], rtol=1e-8)

    k, end = Tensor(2.0, requires_grad=True), Tensor(1.0, requires_grad=True)
    ours, theirs = solve(integrate, k, end), solve(scipy.integrate, 2.0, 1.0)
    assert type(ours) is type(theirs)
    np.testing.assert_equal(
        {k: v.numpy() if isinstance(v, Tensor) else v for k, v in ours.items()}, dict(theirs)
    )
    ours.y[0, -1].backward()
    assert_allclose([k.grad, end.grad], [-np.exp(-2), -2 * np.exp(-2)], rtol=1e-4)
    with pytest.raises(TypeError, match="needs t_eval"):
        ag.vmap(lambda k: solve(integrate, k, 1.0).y[0, -1])(np.ones(2))
    compiled = ag.jit(ag.grad(lambda k: solve(integrate, k, 1.0).y[0, -1]), backend="numpy")
    assert_allclose([compiled(1.0), compiled(3.0)], -np.exp([-1, -3]), rtol=1e-4)


@pytest.mark.parametrize("cosine", [np.cos, math.cos])
def test_callbacks_made_in_a_loop_keep_their_own_variables(cosine):
    def total(k):
        out = 0
        for dose in 1.0, 10.0:
            out = out + integrate.odeint(lambda y, t: dose * k * k * cosine(t), 0, [0, 1])[1, 0]  # noqa: B023
        return out

    assert_allclose(ag.grad(total)(3.0), 66 * np.sin(1), rtol=1e-6)
    assert_allclose(ag.jit(ag.grad(total), backend="numpy")(3.0), 66 * np.sin(1), rtol=1e-6)


def test_a_parameter_that_is_first_read_late():
    def last(k):
        return integrate.solve_ivp(
            lambda t, y: 0 * y if t < 1 else -k * y, (0, 2), [1], t_eval=[2], rtol=1e-6
        ).y[0, 0]

    assert_allclose(ag.value_and_grad(last)(2.0), [np.exp(-2), -np.exp(-2)], rtol=1e-3)


@pytest.mark.parametrize("count", [1, 40])
def test_a_short_pulse_is_met_again_or_raises(count):
    def gradient(start, **options):
        def total(doses):
            def slope(y, t):
                return np.where(abs(t - start) < 0.1, np.mean(doses), 0) + 0 * y

            return integrate.odeint(slope, 0, np.linspace(0, 10, 101), **options)[-1, 0]

        return ag.value_and_grad(total)(np.ones(count))

    assert_allclose(gradient(5, hmax=0.1)[1], 0.2 / count, rtol=1e-4)
    for start in 0.15, 0.2, 1.1, 3:
        with contextlib.suppress(RuntimeError):
            value, slopes = gradient(start)
            assert_allclose(slopes.sum(), value, atol=1e-4)  # it is linear in the doses


def test_a_constant_jacobian_may_be_tracked():
    def last(k):
        return integrate.solve_ivp(lambda t, y: -k * y, (0, 1), [1], "BDF", [1], jac=[[-k]], **TIGHT).y[0, 0]

    assert_allclose(ag.grad(last)(2.0), -np.exp(-2), rtol=1e-6)


def test_a_network_as_the_slope():
    layer, y0 = nn.Linear(6, 6, bias=False), np.arange(6.0)
    integrate.solve_ivp(lambda t, y: layer(y), (0, 1), y0, t_eval=[1], **TIGHT).y.sum().backward()
    expected = scipy.linalg.expm_frechet(layer.weight.numpy().T, np.outer(np.ones(6), y0))[1]
    assert_allclose(layer.weight.grad, expected, rtol=1e-6)


SIZE = 400
PATTERN = scipy.sparse.diags_array([1.0, -2.0, 1.0], offsets=[-1, 0, 1], shape=(SIZE, SIZE), format="csc")


@pytest.mark.parametrize("by_start", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"method": "BDF", "jac_sparsity": PATTERN},
        {"method": "Radau", "jac": lambda t, y, k: 1e4 * PATTERN},
        {"method": "LSODA", "lband": 1, "uband": 1},
    ],
)
def test_a_stiff_system_keeps_its_sparsity(options, by_start, monkeypatch):
    for solver in "bdf", "radau":
        monkeypatch.setattr(f"scipy.integrate._ivp.{solver}.lu_factor", None)
    mode, rate = np.sin(np.pi * np.arange(1, SIZE + 1) / (SIZE + 1)), 2e4 * (np.cos(np.pi / (SIZE + 1)) - 1)

    def heat(t, y, k):
        return 1e4 * k * np.diff(np.pad(y, 1), 2)

    def amplitude(k, y0):
        return (
            mode @ integrate.solve_ivp(heat, (0, 1), y0, t_eval=[1], args=(k,), rtol=1e-6, **options).y[:, 0]
        )

    expected = np.exp(rate) * (mode if by_start else rate * mode @ mode)
    assert_allclose(ag.grad(amplitude, int(by_start))(1.0, mode), expected, rtol=1e-3)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "f",
    [
        lambda k: integrate.solve_ivp(lambda t, y: k * y * y, (0, 2), [1.0], t_eval=[0.5]).y[0, 0],
        lambda k: integrate.odeint(lambda y, t: k * y * y, 1.0, [0, 2])[1, 0],
        lambda k: integrate.quad(lambda x: k / x, 0, 1)[0],
        lambda k: integrate.solve_ivp(lambda t, y: np.sqrt(y + k - 1), (0, 1), [0.0]).y[0, -1],
    ],
)
def test_failure_never_gives_a_gradient(f):
    with pytest.raises(RuntimeError, match="did not converge"):
        ag.grad(f)(1.0)


@pytest.mark.parametrize("option", ["events", "dense_output", "vectorized"])
def test_options_that_are_not_supported_raise_by_name(option):
    def solve(k):
        return integrate.solve_ivp(lambda t, y: -k * y, (0, 1), [1.0], **{option: lambda t, y: y[0]}).y[0, -1]

    assert_allclose(solve(1.0), np.exp(-1), rtol=1e-3)
    with pytest.raises(NotImplementedError, match=f"{option}="):
        ag.grad(solve)(1.0)


INTEGRALS = {
    "singular and infinite": (
        lambda s: integrate.quad(lambda x: x ** (s - 1) * np.exp(-x), 0, np.inf),
        special.gamma,
    ),
    "with math": (lambda s: integrate.quad(lambda x: x ** (s - 1) * math.exp(-x), 0, np.inf), special.gamma),
    "an infinite Tensor": (
        lambda s: integrate.quad(lambda x: np.exp(-x), *np.stack([s, np.inf])),
        lambda s: np.exp(-s),
    ),
    "weighted": (
        lambda s: integrate.quad(lambda x: np.exp(-s * x), 0, np.inf, weight="cos", wvar=1),
        lambda s: s / (s * s + 1),
    ),
    "cancelling": (
        lambda s: integrate.quad(lambda x: 1 + np.sin(x - s), 0, 2 * np.pi, epsabs=0),
        lambda s: 0 * s + 2 * np.pi,
    ),
    "double": (
        lambda s: integrate.quad(lambda x: integrate.quad(lambda y: s * x * y, 0, x)[0], s, 0),
        lambda s: -(s**5) / 8,
    ),
}


@pytest.mark.parametrize("name", INTEGRALS)
def test_quad_to_second_order(name):
    ours, closed_form = INTEGRALS[name]
    found = ag.value_and_grad(ag.grad(lambda s: ours(s)[0]))(0.7)
    assert_allclose(found, ag.value_and_grad(ag.grad(closed_form))(0.7), rtol=1e-6, atol=1e-12)


def test_jit_notices_a_change_to_what_only_a_late_branch_reads():
    doses = [1.0]

    def dose():
        return doses[0]

    def total(k):
        return integrate.odeint(lambda y, t: 0.0 if t < 0.5 else k * dose(), 0, [0, 1], hmax=0.1)[1, 0]

    compiled = ag.jit(total, backend="numpy")
    before, doses[0] = compiled(1.0), 2.0
    assert_allclose([before, compiled(1.0)], [0.5, 1], rtol=1e-6)
