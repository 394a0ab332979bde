"""`custom_vjp`, `defop` on containers, and ops with several outputs, against closed forms."""

import numpy as np
import pytest
import scipy.linalg

import autograd_mini as ag
from autograd_mini import Tensor

A, B = np.array([[3.0, 1.0], [0.5, 2.0]]), np.array([1.0, -2.0])
X = np.linalg.solve(A, B)
SHARE_OF_B = np.linalg.solve(A.T, 2 * X)  # for the loss xᵀx


@pytest.fixture(params=[None, "numpy", "native"])
def wrap(request):
    return lambda f: ag.jit(f, backend=request.param) if request.param else f


@ag.custom_vjp
def with_scipy(A, b):
    lu = scipy.linalg.lu_factor(A)
    x = scipy.linalg.lu_solve(lu, b)

    def pullback(g):
        share = scipy.linalg.lu_solve(lu, g, trans=1)
        return -np.outer(share, x), share

    return x, pullback


@ag.custom_vjp
def with_numpy(A, b):
    inverse = np.linalg.inv(A)
    x = inverse @ b
    return x, lambda g: (-np.outer(g @ inverse, x), g @ inverse)


@ag.custom_vjp
def polar(point, scale=1.0):
    x, y = point["x"], point["y"]
    r = np.hypot(x, y)

    def pullback(g):
        by_r, (by_angle,) = g["r"] * scale, g["rest"]
        return ({"x": by_r * x / r - by_angle * y / r**2, "y": by_r * y / r + by_angle * x / r**2},)

    return {"r": scale * r, "rest": [np.arctan2(y, x)]}, pullback


@pytest.mark.parametrize("solve", [with_scipy, with_numpy])
def test_gradients_of_all_arguments(wrap, solve):
    gradient = wrap(ag.grad(lambda A, b: np.sum(solve(A, b) ** 2), (0, 1)))
    for scale in 1, 2:
        by_A, by_b = gradient(A, scale * B)
        np.testing.assert_allclose(by_b, scale * SHARE_OF_B)
        np.testing.assert_allclose(by_A, -(scale**2) * np.outer(SHARE_OF_B, X))
    np.testing.assert_allclose(solve(A, B), X)


@pytest.mark.parametrize("solve", [with_scipy, with_numpy])
def test_batches_and_jacobians(wrap, solve):
    scales = np.arange(1.0, 7.0).reshape(2, 3, 1)
    gradients = wrap(ag.vmap(ag.vmap(ag.grad(lambda b: np.sum(solve(A, b) ** 2)))))(scales * B)
    np.testing.assert_allclose(gradients, scales * SHARE_OF_B)
    summed = wrap(ag.grad(lambda bs: np.sum(ag.vmap(lambda b: solve(A, b))(bs) ** 2)))(scales[0] * B)
    np.testing.assert_allclose(summed, scales[0] * SHARE_OF_B)
    np.testing.assert_allclose(wrap(ag.jacobian(lambda b: solve(A, b)))(B), np.linalg.inv(A))


def test_second_derivatives_are_right_or_refused(wrap):
    def hessian(solve):
        return wrap(ag.hessian(lambda A: np.sum(solve(A, B) ** 2)))(A)

    np.testing.assert_allclose(hessian(with_numpy), hessian(np.linalg.solve))
    np.testing.assert_allclose(ag.jvp(lambda b: with_numpy(A, b), (B,), (B,))[1], X)
    with pytest.raises(NotImplementedError, match="not in NumPy spelling"):
        hessian(with_scipy)


def test_the_function_and_its_pullback_each_run_once():
    calls = []

    @ag.custom_vjp
    def products(a, b, c):
        calls.append("f")
        return (a * b, b * c), lambda g: calls.append("pullback") or (g[0] * b, g[0] * a + g[1] * c, g[1] * b)

    assert ag.grad(lambda *args: sum(products(*args)), (0, 1, 2))(2.0, 3.0, 5.0) == (3, 7, 3)
    assert calls == ["f", "pullback"]


def test_containers_settings_and_unused_outputs(wrap):
    gradient = wrap(ag.grad(lambda p: polar(p, scale=2.0)["r"]))({"x": 3.0, "y": 4.0})
    assert gradient == pytest.approx({"x": 1.2, "y": 1.6})


def test_the_rule_holds_at_every_order(wrap):
    rounded = ag.custom_vjp(lambda x: (np.rint(x), lambda g: (g,)))
    assert wrap(ag.grad(ag.grad(lambda x: rounded(x) ** 3)))(2.2) == 12


def test_a_function_that_draws_numbers_keeps_the_pullback_of_the_draw_that_was_used():
    rng = np.random.default_rng(0)

    @ag.custom_vjp
    def noisy(x):
        noise = rng.normal()
        return x * noise, lambda g: (g * noise,)

    values, slopes = ag.vmap(ag.value_and_grad(noisy))(np.ones(4))
    np.testing.assert_array_equal(values, slopes)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: x, "pair"),
        (lambda x: (x, lambda g: g), "one cotangent for each"),
        (lambda x: (x, lambda g: (None,)), "gave None"),
        (lambda x: (x, lambda g: (g[:1],)), r"needs shape \(2,\)"),
        (lambda x: (x * Tensor(1.0, requires_grad=True), lambda g: (g,)), "each Tensor that it reads"),
    ],
)
def test_misuse_names_its_cause(f, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ag.grad(lambda x: ag.custom_vjp(f)(x).sum())(B)


def test_source_writes_the_users_function():
    namespace = {}
    exec(ag.source(ag.value_and_grad(lambda b: np.sum(with_numpy(A, b) ** 2)), B), namespace)
    np.testing.assert_allclose(namespace["f"](2 * B)[1], 2 * SHARE_OF_B)


def test_defop_runs_its_rule_for_tensors_in_a_container(wrap):
    rounded = ag.defop(lambda p: np.rint(p[0]) * p[1]["k"], lambda g, out, p: [g * p[1]["k"], {"k": None}])
    assert wrap(ag.grad(lambda x: rounded([x, {"k": 3}])))(1.2) == 3
    with pytest.raises(TypeError, match="positional"):
        ag.grad(lambda x: rounded(p=[x, {"k": 3}]))(1.2)


def test_a_checkpoint_with_many_outputs_runs_each_step_twice():
    calls = []
    counted = ag.defop(lambda x: calls.append(1) or np.sin(x), lambda g, out, x: g * np.cos(x))

    def eight(x):
        shared = counted(x)
        return [k * shared for k in range(8)]

    assert ag.grad(lambda x: sum(ag.checkpoint(eight)(x)))(1.0) == pytest.approx(28 * np.cos(1))
    assert len(calls) == 2
