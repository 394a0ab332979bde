"""The engine equals hand-derived backprop to 1e-10: eagerly, and compiled by each back end."""

from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import autograd_mini as ag
from autograd_mini import Tensor, manual, nn, optim
from autograd_mini.core.op import OPS
from autograd_mini.ops import activations, softmax

ACTIVATIONS = {"tanh": np.tanh, "sigmoid": nn.sigmoid, "relu": nn.relu}
COSTS = {
    "spelled out": lambda x, d: -np.sum(d * np.log(np.exp(x) / np.exp(x).sum(axis=1, keepdims=True))),
    "softmax": lambda x, d: -np.sum(d * np.log(nn.softmax(x))),
    "cross_entropy": lambda x, d: nn.cross_entropy(x, d, reduction="sum"),
}

sizes = st.integers(1, 9)
classes = st.integers(2, 9)
generators = st.integers(0, 2**32).map(np.random.default_rng)


@pytest.fixture(params=["eager", "numpy", "native"])
def run(request):
    """Call a function eagerly, or compiled."""

    def compiled(f, *args):
        f = ag.jit(f, backend=request.param)
        f(*(decoy(arg) for arg in args))  # so that the result cannot be one left over from tracing
        return f(*args)

    return (lambda f, *args: f(*args)) if request.param == "eager" else compiled


def decoy(arg):
    return (
        [decoy(item) for item in arg] if isinstance(arg, list) else arg if arg is None else np.ones_like(arg)
    )


def assert_same(actual, expected):
    if isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    else:
        assert np.shape(actual) == np.shape(expected)
        np.testing.assert_allclose(np.asarray(actual), expected, rtol=0, atol=1e-10, equal_nan=False)


def probabilities(x):
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def targets(rng, shape, soft):
    batch, width = shape
    return rng.dirichlet(np.ones(width), batch) if soft else np.eye(width)[rng.integers(width, size=batch)]


class Network(NamedTuple):
    weights: list
    biases: list | None
    X: np.ndarray
    d: np.ndarray


def network(rng, widths, batch, biased, soft):
    weights = [rng.normal(size=(m, n)) / np.sqrt(n) for n, m in zip(widths, widths[1:])]
    biases = [rng.normal(size=m) for m in widths[1:]] if biased else None
    return Network(
        weights, biases, rng.normal(size=(batch, widths[0])), targets(rng, (batch, widths[-1]), soft)
    )


widths = st.builds(lambda first, last: [*first, last], st.lists(sizes, min_size=1, max_size=6), classes)
networks = st.builds(network, generators, widths, sizes, st.booleans(), st.booleans())


def layer_inputs(weights, biases, h, activation):
    """xᵏ for every layer."""
    xs = []
    for k, W in enumerate(weights):
        xs.append(h @ W.T if biases is None else h @ W.T + biases[k])
        h = ACTIVATIONS[activation](xs[-1])
    return xs


# The output error


@pytest.mark.parametrize("cost", COSTS)
@given(rng=generators, shape=st.tuples(sizes, classes), soft=st.booleans(), scale=st.floats(0, 10))
def test_output_error_is_p_minus_d(run, cost, rng, shape, soft, scale):
    x, d = scale * rng.normal(size=shape), targets(rng, shape, soft)
    assert_same(run(ag.grad(COSTS[cost]), x, d), probabilities(x) - d)


@given(rng=generators, shape=st.tuples(sizes, classes), soft=st.booleans())
def test_cross_entropy_holds_at_huge_logits(run, rng, shape, soft):
    x, d = rng.choice([-1e4, 1e4], shape) + rng.normal(size=shape), targets(rng, shape, soft)
    cost, delta = run(ag.value_and_grad(COSTS["cross_entropy"]), x, d)
    assert_same(delta, probabilities(x) - d)
    assert cost == pytest.approx(manual.backprop([np.eye(shape[1])], x, d).cost, rel=1e-13, abs=1e-10)


@given(rng=generators, shape=st.tuples(sizes, classes), scale=st.sampled_from([1, 1e4]))
def test_the_mean_over_class_indices_divides_by_the_batch(run, rng, shape, scale):
    x, d = scale * rng.normal(size=shape), targets(rng, shape, soft=False)
    assert_same(run(ag.grad(nn.cross_entropy), x, d.argmax(axis=1)), (probabilities(x) - d) / len(x))


@given(rng=generators, shape=st.tuples(sizes, classes))
def test_weights_that_do_not_sum_to_one_give_the_true_error(run, rng, shape):
    x, d = rng.normal(size=(2, *shape))
    expected = (probabilities(x) * d.sum(axis=1, keepdims=True) - d) / len(x)
    assert_same(run(ag.grad(nn.cross_entropy), x, d), expected)


def test_a_single_class_is_refused(run):
    with pytest.raises(ValueError, match="class axis has length 1"):
        run(ag.grad(nn.cross_entropy), np.zeros((3, 1)), np.ones((3, 1)))


# Hidden errors and weight gradients


def check_backward(run, net, activation, cost):
    weights = [Tensor(W, requires_grad=True) for W in net.weights]
    biases = net.biases and [Tensor(b, requires_grad=True) for b in net.biases]

    def backprop(X, d):
        for parameter in weights + (biases or []):
            parameter.grad = None
        xs = layer_inputs(weights, biases, X, activation)
        for x in xs:
            x.retain_grad()
        C = COSTS[cost](xs[-1], d)
        C.backward()
        return C.detach(), nn.softmax(xs[-1]).detach(), [x.grad for x in xs]

    C, p, deltas = run(backprop, net.X, net.d)
    expected = manual.backprop(net.weights, net.X, net.d, activation, net.biases)
    assert_same([C, p, deltas], [expected.cost, expected.outputs, expected.deltas])
    assert_same([W.grad for W in weights], expected.grads)
    assert_same([b.grad for b in biases or []], expected.bias_grads or [])


@pytest.mark.parametrize("activation", ACTIVATIONS)
@given(net=networks, cost=st.sampled_from(list(COSTS)))
def test_backward_gives_every_layers_error_and_gradient(run, activation, net, cost):
    check_backward(run, net, activation, cost)


@given(net=networks, activation=st.sampled_from(list(ACTIVATIONS)), cost=st.sampled_from(list(COSTS)))
def test_grad_gives_every_layers_gradient(run, net, activation, cost):
    def C(weights, biases, X, d):
        return COSTS[cost](layer_inputs(weights, biases, X, activation)[-1], d)

    grads, bias_grads = run(ag.grad(C, argnums=(0, 1)), *net)
    expected = manual.backprop(net.weights, net.X, net.d, activation, net.biases)
    assert_same([grads, bias_grads or []], [expected.grads, expected.bias_grads or []])


def check_input_jacobian(run, net):
    def p(h, weights):
        return nn.softmax(weights[1] @ np.tanh(weights[0] @ h))

    assert_same(run(ag.jacobian(p), net.X[0], net.weights), manual.input_jacobian(net.weights, net.X[0]))


@given(rng=generators, widths=st.tuples(sizes, sizes, classes))
def test_input_jacobian(run, rng, widths):
    check_input_jacobian(run, network(rng, widths, batch=1, biased=False, soft=False))


# ADALINE


def squared_error(w, X, y, alpha):
    e = y - alpha * X @ w
    return 0.5 * e.T @ e


def four_terms(w, X, y, alpha):
    return 0.5 * (y.T @ y - alpha * y.T @ X @ w - alpha * w.T @ X.T @ y + alpha**2 * w.T @ X.T @ X @ w)


def adaline(rng, rows, features, column, alpha):
    X = np.column_stack([np.ones(rows), rng.normal(size=(rows, features))])
    w, y = rng.normal(size=features + 1), rng.choice([-1.0, 1.0], rows)
    return (w[:, None], X, y[:, None], alpha) if column else (w, X, y, alpha)


adalines = st.builds(
    adaline, generators, st.integers(1, 40), st.integers(0, 6), st.booleans(), st.floats(-3, 3)
)


def check_adaline(run, J, problem):
    w, X, y, alpha = problem

    def derivatives(*args):
        return *ag.value_and_grad(J)(*args), ag.hessian(J)(*args)

    cost, gradient, hessian = run(derivatives, w, X, y, np.float64(alpha))
    assert_same(cost.item(), manual.adaline_cost(*problem))
    assert_same(gradient, manual.adaline_gradient(*problem))
    assert_same(gradient, -alpha * X.T @ y + alpha**2 * X.T @ X @ w)
    assert_same(hessian.reshape(w.size, w.size), alpha**2 * X.T @ X)


@pytest.mark.parametrize("J", [squared_error, four_terms])
@given(problem=adalines)
def test_adaline_gradient_and_hessian(run, J, problem):
    check_adaline(run, J, problem)


# Gradient descent


def manual_descent(w, X, y, alpha, lr, tol, max_steps):
    path, costs = [w], [manual.adaline_cost(w, X, y, alpha)]
    while len(path) <= max_steps and (len(path) == 1 or abs(costs[-1] - costs[-2]) > tol):
        path.append(path[-1] - lr * manual.adaline_gradient(path[-1], X, y, alpha))
        costs.append(manual.adaline_cost(path[-1], X, y, alpha))
    return path, costs


def curvature(X, alpha):
    return alpha**2 * np.linalg.norm(X, 2) ** 2


@given(problem=adalines, tol=st.sampled_from([1e-6, 1e-2, 1]), max_steps=st.integers(0, 60))
def test_gradient_descent_takes_the_manual_path(problem, tol, max_steps):
    w, X, y, alpha = problem
    lr, visited = 1 / (1 + curvature(X, alpha)), []

    def J(w):
        visited.append(w.detach().numpy())
        return squared_error(w, X, y, alpha)

    result = optim.gradient_descent(J, w, lr, tol, max_steps)
    path, costs = manual_descent(*problem, lr, tol, max_steps)
    assert_same([visited, result.costs, result.params], [path, costs, path[-1]])
    assert result.reason == ("converged" if max_steps and abs(costs[-1] - costs[-2]) <= tol else "max_steps")


@given(problem=adalines)
def test_a_compiled_step_takes_the_manual_path(backend, problem):
    w, X, y, alpha = problem
    lr = 1 / (1 + curvature(X, alpha))
    step = ag.jit(lambda w: w - lr * ag.grad(squared_error)(w, X, y, alpha))
    for expected in manual_descent(*problem, lr, 0, 10)[0][1:]:
        w = step(w)
        assert_same(w, expected)


@given(net=networks)
def test_gradient_descent_trains_a_network_as_backprop_does(net):
    def C(params):
        return COSTS["cross_entropy"](layer_inputs(params["W"], None, net.X, "tanh")[-1], net.d)

    result = optim.gradient_descent(C, {"W": net.weights}, lr=0.01, tol=0, max_steps=5)
    weights = net.weights
    for _ in range(5):
        weights = [W - 0.01 * g for W, g in zip(weights, manual.backprop(weights, net.X, net.d).grads)]
    assert_same(result.params["W"], weights)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("max_steps", [20, 10_000])
@given(problem=adalines)
def test_divergence_is_reported(problem, max_steps):
    w, X, y, alpha = problem
    assume(abs(alpha) > 0.01)
    result = optim.gradient_descent(
        lambda w: squared_error(w, X, y, alpha), w, 100 / curvature(X, alpha), 1e-12, max_steps
    )
    assert result.reason == "diverged"
    assert np.isfinite(result.costs).all()
    assert result.costs[-1] == pytest.approx(squared_error(result.params, X, y, alpha).item())


def test_a_cost_that_starts_as_nan_has_diverged():
    assert optim.gradient_descent(np.log, -1.0).reason == "diverged"


@pytest.mark.parametrize(
    ("start", "dtype"),
    [(np.array([1, 2]), "float64"), (np.ones(2, "float32"), "float32"), (Tensor([1, 2], True), "float64")],
)
def test_gradient_descent_gives_arrays_and_leaves_its_start_alone(start, dtype):
    before = start.tolist()
    result = optim.gradient_descent(lambda w: np.sum((w - 3) ** 2), start, lr=np.float64(0.5))
    np.testing.assert_array_equal(result.params, np.full(2, 3, dtype), strict=True)
    assert type(result.params) is np.ndarray
    assert start.tolist() == before


@pytest.mark.parametrize("setting", [{"lr": 0}, {"lr": np.nan}, {"tol": -1}, {"max_steps": -1}])
def test_gradient_descent_refuses_bad_settings(setting):
    with pytest.raises(ValueError, match="Expected lr > 0"):
        optim.gradient_descent(np.square, 1.0, **setting)


# The checks can fail

NET = network(np.random.default_rng(0), [4, 5, 3], batch=6, biased=True, soft=True)
ADALINE = adaline(np.random.default_rng(0), 10, 2, column=False, alpha=0.7)
CHECKS = {
    "tanh": (OPS[np.tanh], lambda run: check_backward(run, NET, "tanh", "softmax")),
    "sigmoid": (activations.SIGMOID, lambda run: check_backward(run, NET, "sigmoid", "softmax")),
    "relu": (activations.RELU, lambda run: check_backward(run, NET, "relu", "softmax")),
    "log": (OPS[np.log], lambda run: check_backward(run, NET, "tanh", "spelled out")),
    "cross_entropy": (softmax.CROSS_ENTROPY, lambda run: check_backward(run, NET, "tanh", "cross_entropy")),
    "softmax": (softmax.SOFTMAX, lambda run: check_input_jacobian(run, NET)),
    "matmul": (OPS[np.matmul], lambda run: check_adaline(run, squared_error, ADALINE)),
}


@pytest.mark.parametrize("name", CHECKS)
def test_a_rule_that_is_off_by_a_millionth_is_caught(run, name, monkeypatch):
    op, check = CHECKS[name]
    check(run)
    rule = op.rules[0]
    monkeypatch.setattr(
        op, "rules", (lambda *args, **kwargs: rule(*args, **kwargs) * 1.000001, *op.rules[1:])
    )
    monkeypatch.setattr(op, "plans", {})
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        check(run)


# The manual formulas themselves


@given(net=networks, activation=st.sampled_from(["tanh", "sigmoid"]), rng=generators)
def test_manual_gradients_are_the_slope_of_the_manual_cost(net, activation, rng):
    direction = [rng.normal(size=W.shape) for W in net.weights]

    def at(t):
        moved = [W + t * V for W, V in zip(net.weights, direction)]
        return manual.backprop(moved, net.X, net.d, activation, net.biases)

    slope = sum(np.sum(g * V) for g, V in zip(at(0).grads, direction))
    assert (at(1e-6).cost - at(-1e-6).cost) / 2e-6 == pytest.approx(slope, abs=1e-6)


def test_manual_takes_a_column_of_biases_as_a_vector():
    net = network(np.random.default_rng(0), [3, 3, 3], batch=3, biased=True, soft=True)
    columns = manual.backprop(net.weights, net.X, net.d, biases=[b[:, None] for b in net.biases])
    assert_same(columns.grads, manual.backprop(net.weights, net.X, net.d, biases=net.biases).grads)
