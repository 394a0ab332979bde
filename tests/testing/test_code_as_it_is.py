"""The ways in which hand-written code keeps its parameters and returns its gradients."""

import functools
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from autograd_mini import Tensor, defop, grad, nn
from autograd_mini.testing import BackpropError, check_backprop, check_layer
from autograd_mini.testing.mistakes import search
from autograd_mini.testing.mistakes.activations import find_activations
from autograd_mini.testing.recording import Recording

pytestmark = pytest.mark.filterwarnings("error")
RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(6, 3)), RNG.normal(size=(6, 2))
W, B = RNG.normal(size=(3, 2)), RNG.normal(size=2)


def cost(W, b, X=X, Y=Y):
    return np.sum((np.tanh(X @ W + b) - Y) ** 2) / 2


def gradients(W, b, X=X, Y=Y, slope=lambda z: 1 - np.tanh(z) ** 2):
    z = X @ W + b
    delta = (np.tanh(z) - Y) * slope(z)
    return X.T @ delta, delta.sum(0)


def failure(*args, **kwargs):
    with pytest.raises(BackpropError) as caught:
        check_backprop(*args, **kwargs)
    return caught.value


class Net:
    def __init__(self):
        self.W, self.b, self.history = W.copy(), B.copy(), []

    def cost(self, X, Y):
        self.last = cost(self.W, self.b, X, Y)
        self.history.append(self.last)
        return self.last

    def train(self, X, Y):
        dW, db = gradients(self.W, self.b, X, Y)
        self.W -= dW
        self.b = self.b - db
        return dW, db

    def crash(self, X, Y):
        self.train(X, Y)
        raise KeyError("oops")


def test_the_model_is_as_it_was_afterwards_even_after_an_error():
    net = Net()
    params = [net.W, net.b]
    check_backprop(net.train, net.cost, X, Y, params=params)
    with pytest.raises(KeyError, match="oops"):
        check_backprop(net.crash, net.cost, X, Y, params=params)
    assert net.W is params[0] and net.b is params[1]
    assert np.array_equal(net.W, W) and np.array_equal(net.b, B)
    assert net.history == [] and not hasattr(net, "last")


def test_a_module_keeps_its_parameters_and_their_gradients():
    model = nn.Sequential(nn.Linear(3, 2), nn.Dropout(0.5))
    weight, before = model[0].weight, model.state_dict()

    def by_hand(X):
        mask = model(X).numpy() != 0
        return {"0.weight": 2 * mask.T @ X, "0.bias": 2 * mask.sum(0)}

    check_backprop(by_hand, lambda X: model(X).sum(), X, params=model)
    assert model[0].weight is weight and weight.grad is None and weight.is_leaf and weight.requires_grad
    assert np.array_equal(weight.numpy(), before["0.weight"]) and model.state_dict().streams == before.streams


def in_tuples(slope):
    net = SimpleNamespace(layers=((W.copy(), B.copy()),))
    return lambda: [gradients(*net.layers[0], slope=slope)], lambda: cost(*net.layers[0]), net.layers


def in_a_closure(slope):
    w, b = W.copy(), B.copy()
    return lambda: gradients(w, b, slope=slope), lambda: cost(w, b), (w, b)


def in_a_partial(slope):
    p = {"W": W.copy(), "b": B.copy()}
    return lambda: gradients(**p, slope=slope), functools.partial(cost, **p), p


def in_defaults(slope):
    w, b = W.copy(), B.copy()
    return lambda w=w, b=b: gradients(w, b, slope=slope), lambda w=w, b=b: cost(w, b), (w, b)


def as_views_of_one_vector(slope):
    theta = np.concatenate([W.ravel(), B])
    w, b = theta[:6].reshape(3, 2), theta[6:]
    return (
        lambda: np.concatenate([g.ravel() for g in gradients(w, b, slope=slope)]),
        lambda: cost(w, b),
        theta,
    )


def read_only_and_float32(slope):
    w, b = W.astype(np.float32), B.astype(np.float32)
    w.flags.writeable = False
    return lambda: gradients(w, b, slope=slope), lambda: cost(w, b), (w, b)


@pytest.mark.parametrize(
    "make",
    [in_tuples, in_a_closure, in_a_partial, in_defaults, as_views_of_one_vector, read_only_and_float32],
)
def test_parameters_are_found_wherever_they_are_kept(make):
    manual_grad, f, params = make(lambda z: 1 - np.tanh(z) ** 2)
    check_backprop(manual_grad, f, params=params)
    manual_grad, f, params = make(lambda z: 1 - z**2)
    assert failure(manual_grad, f, params=params).wrong


def test_a_use_through_a_view_is_not_lost():
    net = SimpleNamespace(W=W.copy())
    net.back = net.W.T

    def f():
        return np.sum(X @ net.W @ net.back)

    def encoder():
        return np.outer(X.sum(0), net.W.sum(0))

    check_backprop(lambda: encoder() + (X @ net.W).sum(0), f, params=net.W)
    assert "finite differences" in str(failure(encoder, f, params=net.W))


def test_a_parameter_that_is_a_plain_number():
    net = SimpleNamespace(b=0.0, reg=0.0)
    args = (lambda: [np.cos(net.b) + net.reg]), (lambda: np.sin(net.b) + net.reg * net.b)
    check_backprop(*args, params={"b": net.b})
    with pytest.raises(TypeError, match="plain number"):
        check_backprop(*args, params=[net.b])


def test_a_forward_pass_that_moves_its_state_on():
    net = SimpleNamespace(w=B.copy(), h=np.ones(2))

    def f():
        net.h = np.tanh(net.w * net.h)
        return net.h.sum()

    check_backprop(lambda: net.h / np.cosh(net.w * net.h) ** 2, f, params=net.w)


def test_parameters_that_f_does_not_use_are_called_that():
    net = Net()
    with pytest.raises(ValueError, match="never uses its first argument.*params="):
        check_backprop(lambda p: gradients(net.W, net.b), lambda p: net.cost(X, Y), [net.W, net.b])
    with pytest.raises(ValueError, match="not copies"):
        check_backprop(net.train, net.cost, X, Y, params=[net.W, B.copy()])
    with pytest.raises(TypeError, match="params="):
        check_backprop(net.train, net.cost, X, Y, params=net)


def test_data_that_were_meant_as_data_get_a_hint():
    net = Net()
    with pytest.raises(BackpropError, match="params="):
        check_backprop(net.train, net.cost, X, Y)


@pytest.mark.parametrize(
    "pack",
    [
        lambda c, dW, db: (c, {"W": dW, "b": db}),
        lambda c, dW, db: ({"dW": dW, "db": db, "dZ": X}, c),
        lambda c, dW, db: {"grad_W": dW, "grad_b": db, "loss": c},
        lambda c, dW, db: (c, dW, db),
        lambda c, dW, db: [dW.tolist(), pd.Series(db)],
    ],
)
def test_results_are_read_in_their_usual_forms(pack):
    def check(error):
        def manual_grad(p):
            dW, db = gradients(**p)
            return pack(cost(**p), dW, db + error)

        check_backprop(manual_grad, lambda p: (cost(**p), "a cache"), {"W": W, "b": B})

    check(0)
    with pytest.raises(BackpropError) as caught:
        check(1e-3)
    assert list(caught.value.wrong) == ["p['b']"]


def test_a_loss_is_not_taken_for_the_gradient_of_one_number():
    check_backprop(lambda x: (np.sin(x), np.cos(x)), np.sin, 0.3)
    assert failure(lambda x: (np.exp(x), 2.0), np.exp, 0.3).wrong


def test_a_key_that_is_absent_is_a_missing_gradient():
    assert failure(lambda p: {"dW": gradients(**p)[0]}, lambda p: cost(**p), {"W": W, "b": B}).wrong == {
        "p['b']": "missing"
    }


def filling_zeros(W, b):
    out = np.zeros(1)
    out[0] = cost(W, b)
    return out


@pytest.mark.parametrize(
    "f", [lambda W, b: float(cost(W, b)), lambda W, b: cost(np.eye(3).dot(W), b), filling_zeros]
)
def test_finite_differences_stand_in_where_tensors_cannot_get_through(f):
    check_backprop(lambda p: gradients(*p), lambda p: f(*p), (W, B))
    report = failure(lambda p: (gradients(*p)[0], 1.001 * gradients(*p)[1]), lambda p: f(*p), (W, B))
    assert "Tensors cannot get through f (line " in str(report) and "finite differences" in str(report)
    assert list(report.wrong) == ["p[1]"]


def test_finite_differences_find_one_wrong_entry_of_a_large_array_in_few_calls():
    x, calls = RNG.normal(size=(100, 100)), []

    def f(x):
        calls.append(None)
        return float(np.sum(np.sin(x)))

    def wrong(x):
        gradient = np.cos(x)
        gradient[71, 13] += 0.5
        return gradient

    assert "[71, 13]" in str(failure(wrong, f, x))
    assert len(calls) < x.size / 2


def test_tiny_weights_do_not_hide_a_mistake():
    for seed in range(10):
        w = 1e-4 * np.random.default_rng(seed).normal(size=(3, 2))
        report = failure(lambda p: gradients(*p, slope=lambda z: 1 - z**2), lambda p: cost(*p), (w, 0 * B))
        assert "second point" in str(report) and "evaluated at its input" in report.mistakes[0]


def test_the_second_point_raises_no_false_alarm():
    ready = gradients(W, B)
    check_backprop(lambda p: ready, lambda p: cost(*p), (W, B))
    check_backprop(lambda p: 1 / p - 1 / (0.1 - p), lambda p: np.log(p) + np.log(0.1 - p), 0.03)
    check_backprop(np.linalg.inv, lambda S: np.linalg.slogdet(S)[1], X.T @ X)  # right only if S is symmetric
    pixels, labels = RNG.uniform(0, 255, (6, 3)), Y > 0

    def entropy(W):
        a = np.clip(nn.sigmoid(pixels @ W), 1e-7, 1 - 1e-7)
        return -np.mean(np.log(np.where(labels, a, 1 - a)))

    check_backprop(lambda W: pixels.T @ (nn.sigmoid(pixels @ W) - labels) / 12, entropy, W / 1000)


class Cached:
    """Its backward pass reads what `forward` stored, and its cost stores nothing."""

    def __init__(self, W, slope=lambda h: 1 - h * h):
        self.W, self.V, self.slope = W, np.ones((2, 2)), slope

    def forward(self):
        self.h = np.tanh(X @ self.W)
        self.error = self.h @ self.V - Y

    def cost(self):
        return np.sum((np.tanh(X @ self.W) @ self.V - Y) ** 2) / 2

    def backward(self):
        return X.T @ (self.error @ self.V.T * self.slope(self.h)), self.h.T @ self.error


@pytest.mark.parametrize("finish", [lambda cost: cost, float], ids=["engine", "finite differences"])
def test_a_cache_from_before_the_check_raises_no_false_alarm(finish):
    (net := Cached(W.copy())).forward()
    check_backprop(net.backward, lambda: finish(net.cost()), params=(net.W, net.V))


def test_nor_does_an_old_cache_at_uniform_weights_or_an_old_mask():
    (net := Cached(np.ones((3, 2)))).forward()
    check_backprop(net.backward, net.cost, params=(net.W, net.V))
    mask = X @ W > 0

    def backward(p):
        delta = (nn.relu(X @ p[0] + p[1]) - Y) * mask
        return X.T @ delta, delta.sum(0)

    check_backprop(backward, lambda p: np.sum((nn.relu(X @ p[0] + p[1]) - Y) ** 2) / 2, (W, 0 * B))


def test_a_mistake_is_named_despite_an_old_cache():
    (net := Cached(W.copy(), slope=np.ones_like)).forward()
    assert "tanh is left out" in failure(net.backward, net.cost, params=(net.W, net.V)).mistakes[0]


def test_a_hidden_mistake_that_has_no_name_is_still_caught():
    def slope(z):
        return 1 - np.tanh(z) ** 2 + z**3

    report = failure(lambda p: gradients(*p, slope=slope), lambda p: cost(*p), (1e-4 * W, 0 * B))
    assert "second point" in str(report) and not report.mistakes


def test_manual_grad_may_call_backward():
    layer = nn.Linear(3, 2)

    def loss():
        return np.sum((layer(X) - Y) ** 2)

    def backward():
        loss().backward()
        return [p.grad for p in layer.parameters()]

    check_backprop(backward, loss, params=layer)
    assert all(p.grad is None for p in layer.parameters())


def test_a_gradient_that_is_cut_to_a_norm_fails_only_at_the_users_own_point():
    args = (lambda w: 40 * w * min(1, 5 / (np.linalg.norm(40 * w) + 1e-6))), (lambda w: 20 * w @ w + 100)
    check_backprop(*args, np.array([0.01, -0.02, 0.03]))
    assert failure(*args, np.array([0.01, -2, 3])).wrong


def test_a_clipped_gradient_fails_only_at_the_users_own_point():
    args = (lambda w: np.clip(40 * w, -5, 5)), (lambda w: 20 * w @ w)
    check_backprop(*args, np.array([0.01, -0.02, 0.03]))
    assert failure(*args, np.array([0.01, -2, 3])).wrong == {"w": "clipped at ±5"}


def test_the_batch_size_is_found_in_a_closure_without_a_graph():
    report = failure(lambda p: gradients(*p), lambda p: float(cost(*p, X, Y)) / len(X), (W, B))
    assert set(report.wrong.values()) == {"too large by a factor of 6, the batch size"}


def test_an_answer_that_never_changes_is_not_always_excused():
    assert failure(np.zeros_like, lambda w: w @ w, np.zeros(2)).wrong == {"w": "all zero"}
    with pytest.raises(BackpropError, match="tanh is left out"):
        check_layer(lambda x: (np.tanh(x), None), lambda dout, cache: dout, 1e-5 * X)


def test_an_adapter_that_stores_the_parameters_is_left_with_the_given_ones():
    net = Net()

    def f(p):
        net.W, net.b = p
        return net.cost(X, Y)

    check_backprop(lambda p: gradients(*p), f, (W, B))
    assert type(net.W) is np.ndarray and np.array_equal(net.W, W)


def test_f_may_need_tensors():
    check_backprop(lambda w: np.exp(w), lambda w: w.exp().sum(), B)
    check_backprop(lambda w: w.exp(), lambda w: w.exp().sum(), Tensor(B))


def test_mistakes_that_give_the_same_numbers_are_all_named():
    report = failure(lambda w: X.T @ (X @ w), lambda w: 0.5 * np.sum((X @ w) ** 2) / 2, W)
    assert len(report.mistakes) == 2 and "cannot tell them apart" in str(report)


def test_a_forgotten_two_is_not_passed_off_as_a_lost_path():
    report = failure(lambda w: X.T @ (X @ w), lambda w: (X @ w) @ (X @ w), W[:, 0])
    assert "constant factor of 0.5" in report.mistakes[-1] and "cannot tell them apart" in str(report)


SPELLINGS = {
    "sigmoid, in two branches": lambda x: np.where(x > 0, 1 / (1 + np.exp(-x)), np.exp(x) / (1 + np.exp(x))),
    "sigmoid, clipped": lambda x: 1 / (1 + np.exp(-np.clip(x, -500, 500))),
    "tanh, from exp": lambda x: (np.exp(x) - np.exp(-x)) / (np.exp(x) + np.exp(-x)),
    "relu, from abs": lambda x: (x + abs(x)) / 2,
    "elu": lambda x: np.maximum(x, 0) + np.minimum(np.exp(x) - 1, 0),
    "softplus": lambda x: np.logaddexp(0, x),
    "softsign": lambda x: x / (1 + abs(x)),
    "gelu": nn.gelu,
    "sin": np.sin,
    "cbrt, as an op of the user's": defop(np.cbrt, lambda g, y, x: g / (3 * y * y)),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_an_activation_is_known_however_it_is_spelled(name):
    with pytest.raises(BackpropError) as caught:
        check_layer(lambda x: (SPELLINGS[name](x), None), lambda dout, cache: dout, X)
    assert caught.value.mistakes[0].startswith(f"The slope of {name.partition(',')[0]} is left out")


def test_a_leaky_relu_whose_inputs_are_all_negative():
    with pytest.raises(BackpropError, match="slope of leaky relu is left out"):
        check_layer(lambda x: (np.where(x > 0, x, 0.15 * x), None), lambda dout, cache: dout, -abs(X))


def test_a_zero_bias_on_tiny_values_is_not_taken_for_a_tanh():
    f, values = (lambda p: np.sum(p[0] + p[1])), [1e-7 * B, 0 * B]
    assert find_activations(Recording(f, values, ["z", "b"], f(values), lenient=False).steps) == {}


def test_a_sigmoid_inside_a_cross_entropy():
    w, y = W[:, 0], 1.0 * (Y[:, 0] > 0)
    report = failure(
        lambda w: X.T @ (((a := nn.sigmoid(X @ w)) - y) * a * (1 - a)) / 6,
        lambda w: nn.binary_cross_entropy_with_logits(X @ w, y),
        w,
    )
    assert report.mistakes == ["The slope of sigmoid is applied twice."]


def test_a_mistake_is_named_beside_an_op_with_several_outputs():
    def f(W):
        values, vectors = np.linalg.eigh(W.T @ W)
        return np.sum(values) + 0 * np.sum(vectors**2) + np.sum(np.tanh(X @ W))

    assert failure(lambda W: 2 * W + X.T @ np.ones((6, 2)), f, W).mistakes == [
        "The slope of tanh is left out."
    ]


def test_a_function_that_stops_tensors_only_after_its_cost_is_searched_too():
    def both(W):
        value, dW = cost(W, B), np.zeros((3, 2))
        dW += gradients(W, B, slope=lambda z: 1)[0]
        return value, dW

    assert failure(both, both, W).mistakes == ["The slope of tanh is left out."]


def test_a_tied_weight_whose_second_share_is_transposed():
    def backward(S):
        delta = 2 * X @ S @ S.T
        return X.T @ delta @ S + (X @ S).T @ delta

    report = failure(backward, lambda S: np.sum((X @ S @ S.T) ** 2), RNG.normal(size=(3, 3)))
    assert any("the result is transposed" in mistake for mistake in report.mistakes)


def test_an_unpacked_value_is_not_given_the_first_name():
    def f(S):
        q, k = np.tanh(S)
        return np.sum(X @ q @ k)

    def without_transpose(S):
        first = X.T @ np.ones_like(X) @ np.tanh(S[1])
        return np.stack([first / np.cosh(S[0]) ** 2, grad(f)(S)[1]])

    assert "a transpose of `q, k`" in failure(without_transpose, f, RNG.normal(size=(2, 3, 3))).mistakes[0]


def test_two_mistakes_at_once_are_not_named_as_one():
    def twice_wrong(p):
        dW, db = gradients(*p, slope=lambda z: 1)
        return dW, db + 0.1

    assert failure(twice_wrong, lambda p: cost(*p), (W, B)).mistakes == []


@pytest.mark.parametrize(("depth", "side", "words"), [(60, 4, "cut short"), (2, 150, "too large to search")])
def test_the_search_is_bounded(depth, side, words, monkeypatch):
    def f(weights):
        h = np.eye(side)
        for w in weights:
            h = np.tanh(h @ w)
        return h.sum()

    passes, gradient = [], Recording.gradient
    monkeypatch.setattr(search, "BUDGET", 20_000)
    monkeypatch.setattr(Recording, "gradient", lambda *args: passes.append(None) or gradient(*args))
    weights = list(RNG.normal(size=(depth, side, side)) / side**0.5)
    assert words in str(failure(lambda weights: [weights[0], *grad(f)(weights)[1:]], f, weights))
    assert len(passes) < 20_000 / (2 * depth)


def test_a_layer_with_two_outputs_and_fixed_arguments():
    def forward(x, index, w, power):
        return x[index] * w, x**power, (x, index, w, power)

    def backward(dfirst, dsecond, cache):
        x, index, w, power = cache
        dx = dsecond * power * x ** (power - 1)
        dx[index] += dfirst * w
        return dx, dfirst * x[index]

    check_layer(forward, backward, B, np.array([1, 0]), -B, 2.0)
    with pytest.raises(BackpropError, match="index that repeats"):
        check_layer(forward, backward, B, np.array([1, 1]), -B, 2.0)


def test_a_layer_of_one_argument_that_draws_a_mask():
    def dropout(x):
        mask = np.random.rand(*x.shape) < 0.5
        return x * mask, mask

    check_layer(dropout, lambda dout, mask: dout * mask, X)
    with pytest.raises(BackpropError):
        check_layer(dropout, lambda dout, mask: mask, X)


def test_bad_input_to_check_layer():
    with pytest.raises(TypeError, match=r"\(out, cache\)"):
        check_layer(np.tanh, lambda dout, cache: dout, X)
    with pytest.raises(TypeError, match="floating-point array"):
        check_layer(lambda n: (n, None), lambda dout, cache: dout, np.arange(3))
    with pytest.raises(ValueError, match="a gradient for each"):
        check_layer(lambda x, w: (x @ w, w), lambda dout, w: dout @ w.T, X, W)
