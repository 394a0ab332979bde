import math

import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose

import autograd_mini as ag
from autograd_mini import Tensor
from autograd_mini.scipy import integrate, optimize

METHODS = ["hybr", "lm", "krylov", "df-sane"]
CUBE_ROOTS = {
    "brentq": lambda a: optimize.brentq(lambda x: x**3 - a, 0, 5),
    "brentq, branching": lambda a: optimize.brentq(lambda x: -1.0 if x < 0.5 else x**3 - a, 0, 5),
    "newton, warm": lambda a: optimize.newton(lambda x: x**3 - a, 2.0),
    "halley": lambda a: optimize.newton(
        lambda x, a: x**3 - a, a, lambda x, a: 3 * x * x, (a,), fprime2=lambda x, a: 6 * x
    ),
    "fixed_point": lambda a: optimize.fixed_point(lambda x: np.sqrt(a / x), 1.0),
    "broadcast": lambda a: optimize.fixed_point(lambda x: np.sqrt(a * np.ones(2) / x), 1.0)[1],
    "root with jac": lambda a: optimize.root(lambda x: (x**3 - a, np.diag(3 * x * x)), 1, jac=True).x[0],
    "nested": lambda a: optimize.brentq(lambda x: integrate.quad(lambda t: 3 * t * t / a, 0, x)[0] - 1, 1, 5),
    **{m: lambda a, m=m: optimize.root(lambda x: x**3 - a, [2.5], method=m, tol=1e-12).x[0] for m in METHODS},
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", CUBE_ROOTS)
def test_a_cube_root_to_second_order_and_compiled(name):
    f = CUBE_ROOTS[name]
    both = ag.value_and_grad(ag.grad(f))
    compiled = ag.jit(both, backend="numpy")
    for run, a in (both, 8.0), (compiled, 8.0), (compiled, 9.0):
        assert_allclose(run(a), [a ** (-2 / 3) / 3, -2 / 9 * a ** (-5 / 3)], rtol=1e-7)
    f(a := Tensor(8.0, requires_grad=True)).backward()
    assert_allclose(a.grad, 1 / 12, rtol=1e-7)


def test_results_have_scipy_s_types_and_fields():
    a = Tensor(2.0, requires_grad=True)
    for call in (
        lambda module, a: module.root(lambda x: x * x - a, [1.0]),
        lambda module, a: module.brentq(lambda x: x * x - a, 0, 2, full_output=True)[1],
        lambda module, a: module.newton(lambda x: x * x - a, 1, full_output=True)[1],
    ):
        ours, theirs = call(optimize, a), call(scipy.optimize, 2.0)
        assert type(ours) is type(theirs)
        np.testing.assert_equal(
            {k: v.numpy() if isinstance(v, Tensor) else v for k, v in ours.items()}, dict(theirs)
        )
    assert type(optimize.brentq(math.sin, 3, 4)) is float
    assert not optimize.root(lambda x: x * x + 1, 1.0).success
    with pytest.raises(NotImplementedError, match="not offered"):
        optimize.root(lambda x: x * x - a, [1.0]).r.sum().backward()


def test_counts_follow_the_call_under_jit():
    def calls(a):
        return optimize.brentq(lambda x: x**3 - a, 0, 5, full_output=True)[1].function_calls

    compiled = ag.jit(calls)
    assert [compiled(a) for a in (0.001, 100.0)] == [calls(0.001), calls(100.0)]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "solve",
    [
        lambda a: optimize.root(lambda x: x * x - a, 1.0).x[0],
        lambda a: optimize.newton(lambda x: x * x - a, 1.0, lambda x: 2 * x, disp=False),
        lambda a: optimize.newton(lambda x: x * x - np.stack([a, a * a]), np.ones(2), lambda x: 2 * x)[1],
        lambda a: optimize.brentq(lambda x: (x - 1) * np.exp(x * (a - 4) ** 2), 0, 3, maxiter=3, disp=False),
        lambda a: optimize.fixed_point(lambda x: x * (a - 4) / 2 + 1, 0.0, method="iteration"),
    ],
)
def test_failure_never_gives_a_gradient(solve):
    compiled = ag.jit(ag.grad(solve), backend="numpy")
    compiled(4.0)
    for gradient in ag.grad(solve), compiled:
        with pytest.raises(RuntimeError, match="converge"):
            gradient(-2.0)


def test_a_jump_across_zero_is_no_root():
    assert np.isnan(ag.grad(lambda a: optimize.brentq(lambda x: np.sign(x - 1) + a * x, 0, 3))(0.1))


def test_least_squares_that_are_not_zero():
    t, y = np.arange(4.0), np.array([1.0, 0.0, 3.0, 2.0])
    slopes = ag.grad(lambda y: optimize.root(lambda x: x * t - y, 1.0, method="lm").x[0])(y)
    assert_allclose(slopes, t / (t @ t), atol=1e-12)


@pytest.mark.parametrize("coupling", [0, 0.2])
def test_many_unknowns_need_no_dense_jacobian(coupling):
    size = 100_000  # its Jacobian would take 80 GB
    b, matrix = np.cos(np.arange(size)), lambda x: x / 4 + coupling * np.roll(x, 1)

    def loss(b):
        return (
            np.sum(optimize.fixed_point(lambda x: matrix(x) + b, b, xtol=1e-9, method="iteration") ** 2) / 2
        )

    spectrum = np.abs(0.75 - coupling * np.exp(-2j * np.pi * np.fft.rfftfreq(size))) ** 2
    assert_allclose(ag.hvp(loss)(b + 3, b), np.fft.irfft(np.fft.rfft(b) / spectrum), atol=1e-7)


def test_a_branch_that_only_some_examples_take():
    def solve(a, b):
        return optimize.newton(lambda x: x - a if x < 2 else 2 * x - b, 0.0)

    expected = [[1, 0], [0, 0.5]]
    assert_allclose(ag.vmap(ag.grad(solve, (0, 1)))(np.array([1.0, 5.0]), np.full(2, 9.0)), expected)
    total = ag.grad(lambda a, b: ag.vmap(solve)(a, b).sum(), (0, 1))
    assert_allclose(total(np.array([1.0, 5.0]), np.full(2, 9.0)), expected)
    compiled = ag.jit(ag.grad(solve, (0, 1)))
    assert_allclose([compiled(1.0, 9.0), compiled(5.0, 9.0)], expected)


def test_complex_roots_are_refused_by_name():
    with pytest.raises(NotImplementedError, match="newton.*complex"):
        ag.grad(lambda a: optimize.newton(lambda x: x * x + a, 1j).imag)(2.0)
