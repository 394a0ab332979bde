"""The printed equations are read back as mathematics, and must give the engine's numbers."""

import contextlib
import functools
import io
import itertools
import re
import sys

import numpy as np
import pytest
from equations import as_matrix, assert_true, equations, evaluated
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import autograd_mini as ag
from autograd_mini import Tensor, manual, nn

rng = np.random.default_rng(0)
W1, W2, X = rng.normal(size=(4, 3)), rng.normal(size=(2, 4)), rng.normal(size=(5, 3))
LABELS = np.array([0, 1, 1, 0, 1])
SOFT = rng.dirichlet([1, 1], 5)


def network(W, X, d):
    first, second = W.values() if isinstance(W, dict) else W[:2]
    return nn.cross_entropy(np.tanh(X @ first.T) @ second.T, d, reduction="sum")


@pytest.mark.parametrize("d", [LABELS, np.eye(2)[LABELS], SOFT], ids=["indices", "one-hot", "soft"])
@pytest.mark.parametrize(
    "W",
    [[W1, W2], {"W1": W1, "W2": W2}, [Tensor(W1, True, name="W1"), Tensor(W2, True, name="W_2")]],
    ids=["list", "dict", "named"],
)
def test_the_delta_rules(W, d):
    def cost(W, X, d):
        W1, W2 = W.values() if isinstance(W, dict) else W
        return nn.cross_entropy(np.tanh(X @ W1.T) @ W2.T, d, reduction="sum")

    def by_labels(W, X, y):
        return cost(W, X, y)

    lines = equations(ag.explain(cost if d.ndim == 2 else by_labels, W, X, d))
    assert [line for line in lines if line != "d = onehot(y)"] == [
        "x¹ = X(W¹)ᵀ",
        "h¹ = tanh(x¹)",
        "x² = h¹(W²)ᵀ",
        "p = softmax(x²)",
        "C = −Σ(d ⊙ log(p))",
        "∂C/∂x² = δ² = p − d",
        "∂C/∂x¹ = δ¹ = (1 − h¹ ⊙ h¹) ⊙ (δ²W²)",
        "∂C/∂W² = (δ²)ᵀh¹",
        "∂C/∂W¹ = (δ¹)ᵀX",
    ]


def test_weights_that_do_not_sum_to_one_keep_the_general_rule():
    assert "∂C/∂x² = δ² = p ⊙ Σⱼ(d) − d" in equations(ag.explain(network, [W1, W2], X, 2 * SOFT))
    assert "as Σⱼ(d) = 1; in general p ⊙ Σⱼ(d) − d" in str(ag.explain(network, [W1, W2], X, SOFT))


@pytest.mark.parametrize("column", [(), (1,)])
@pytest.mark.parametrize("rows", [2, 5])
def test_adaline(column, rows):
    def cost(w, X, y, alpha):
        e = y - alpha * X @ w
        J = 0.5 * e.T @ e
        return J  # noqa: RET504

    explanation = ag.explain(cost, np.ones((3, *column)), X[:rows], np.ones((rows, *column)), 0.3)
    assert equations(explanation) == ["e = y − αXw", "J = 0.5 eᵀe", "∂J/∂w = −αXᵀe"]
    assert r"-\alpha \,X^{\top}\,e" in explanation._repr_latex_()


def test_a_deeper_network_read_back_is_manual_backprop():
    weights = [W1, rng.normal(size=(4, 4)), W2]

    def cost(W, X, d):
        h = X
        for layer in range(2):
            h = np.tanh(h @ W[layer].T)
        return nn.cross_entropy(h @ W[2].T, d)

    given = {"X": X, "d": SOFT} | dict(zip(["W¹", "W²", "W³"], weights))
    values, expected = evaluated(ag.explain(cost, weights, X, SOFT), given), manual.backprop(weights, X, SOFT)
    for k, delta, grad in zip("¹²³", expected.deltas, expected.grads, strict=True):
        np.testing.assert_allclose(values[f"δ{k}"], delta / 5)
        np.testing.assert_allclose(values[f"∂C/∂W{k}"], grad / 5)


FORMS = {
    "M": ["M + M", "M - M", "M * M", "M @ M", "M.T", "-M", "s * M", "-2.0 * M", "M + v", "v * M", "M - M.sum(0)",
          "M / (2 + M * M).sum(0, keepdims=True)", "M / s",
          "M / (2 + np.sin(M))", "M ** 2", "np.tanh(M)", "v[:, None] * v",
          "1 / (1 + np.exp(-np.sin(M)))", "np.maximum(0, M)", "M / 3", "M - M.mean(1, keepdims=True)", "1 - M",
          "np.log(nn.softmax(np.sin(M)))", "nn.softmax(np.sin(M), 0)", "np.log(1 - nn.sigmoid(np.sin(M))) * M"],
    "v": ["v + v", "v - v", "v * v", "M @ v", "v @ M", "-v", "v * s", "v * 0.5", "M.sum(1)", "v ** 3", "np.sin(v)",
          "M.mean(0)", "M[np.arange(3), y]",
          "np.log(nn.softmax(np.sin(v))) * v",
          "np.log(nn.sigmoid(np.sin(v)))"],
    "s": ["v @ v", "np.sum(M)", "s * s", "s - s", "-s", "0.5 * s", "s ** 2", "np.cos(s)",
          "np.mean(v)", "np.sum(M.sum(1))"],
}  # fmt: skip
LEAVES = {"M": ["A", "B"], "v": ["u", "w"], "s": ["a"]}


@st.composite
def expressions(draw, kind, depth):
    if not depth:
        return draw(st.sampled_from(LEAVES[kind]))
    form = draw(st.sampled_from(FORMS[kind])).replace("/ s", "/ (2 + np.sin(s))")
    return re.sub(
        r"\b[Mvs]\b",
        lambda m: f"({draw(expressions(m[0], depth - draw(st.integers(1, min(2, depth)))))})",
        form,
    )


@settings(phases=[Phase.generate])  # shrinking takes minutes
@given(st.lists(st.tuples(expressions("M", 3), expressions("v", 3)), min_size=3, max_size=3))
def test_random_formulas_read_back(formulas):
    draw = np.random.default_rng(1).uniform
    point = {
        "A": draw(-1, 1, (3, 3)),
        "B": draw(-1, 1, (3, 3)),
        "u": draw(-1, 1, 3),
        "w": draw(-1, 1, 3),
        "a": 0.7,
    }
    y = np.array([2, 0, 2])
    for matrix, vector in formulas:
        f = eval(
            f"lambda p: (lambda A, B, u, w, a: np.sum(np.sin(({matrix}) @ ({vector}))))(**p)",
            {"np": np, "nn": nn, "y": y},
        )
        explanation = ag.explain(f, point)
        values, (cost, grads) = evaluated(explanation, point | {"y": y}), ag.value_and_grad(f)(point)
        for name, expected in {"C": cost, **{f"∂C/∂{key}": g for key, g in grads.items()}}.items():
            np.testing.assert_allclose(
                values[name], as_matrix(expected), 1e-9, 1e-12, err_msg=str(explanation)
            )


def test_a_value_that_is_computed_twice_gets_its_whole_derivative():
    assert_true(lambda w, X: np.sum(np.sin(X @ w)) + np.sum(np.exp(X @ w)), W1[0], X)


def test_captured_arrays_and_named_intermediates():
    def cost(w):
        hidden = np.tanh(X @ w)
        hidden.name = "theta"
        return np.sum(hidden)

    assert equations(ag.explain(cost, W1[0]))[:2] == ["x¹ = Xw", "θ = tanh(x¹)"]


@pytest.mark.parametrize(
    "name", ['a"b', "a'b", "a\nb", "\\input{x}", "}{", "$$", "a%#&_^~", "lambda", "np", "C", "δ1", "\0"]
)
def test_awkward_names_stay_text(name):
    plain = ag.explain(lambda p: np.sum(np.tanh(X @ p["a"]) * p["b"]), {"a": W1[0], "b": X[:, 0]})
    odd = ag.explain(
        lambda p: np.sum(np.tanh(X @ p[name]) * p["b"]), {name: W1[0], "b": Tensor(X[:, 0], name=name)}
    )
    assert len(str(odd).splitlines()) == len(str(plain).splitlines())
    symbols = [line.split(" = ")[0] for line in equations(odd)]
    assert len(set(symbols)) == len(symbols)
    latex = re.sub(r"\\[\\{}$%#&_]", "", odd._repr_latex_())
    assert [latex.count(c) for c in "$%#&\n"] == [plain._repr_latex_().count(c) for c in "$%#&\n"]
    assert latex.count("{") == latex.count("}") and r"\input" not in latex


def test_constant_cost_and_unused_argument():
    assert equations(ag.explain(lambda x: 2.0, 1.0)) == ["C = 2", "∂C/∂x = 0"]
    assert equations(ag.explain(lambda x: x, 1.0)) == ["C = x", "∂C/∂x = 1"]


def test_only_a_scalar_is_explained():
    with pytest.raises(ValueError, match="scalar output"):
        ag.explain(np.tanh, X)


def test_prints_in_ascii_where_the_symbols_cannot_be_encoded():
    def cost(w, X, alpha, größe):
        e = größe - alpha * X @ w
        return 0.5 * e @ e

    pipe = io.TextIOWrapper(io.BytesIO(), "cp1252")
    with contextlib.redirect_stdout(pipe):
        print(ag.explain(cost, W1[0], X, 0.1, X[:, 0]), flush=True)
    text = pipe.buffer.getvalue().decode("ascii")
    assert equations(text) == [r"e = gr\xf6\xdfe - alpha X w", "C = 0.5 e^T e", "dC/dw = -alpha X^T e"]


def calls_made(function):
    calls = itertools.count()
    previous = sys.getprofile()
    sys.setprofile(lambda *_: next(calls))
    try:
        result = function()
    finally:
        sys.setprofile(previous)
    return next(calls), len(str(result))


@pytest.mark.parametrize(
    "printer", [ag.explain, lambda f, *args: ag.source(ag.grad(f), *args)], ids=["explain", "source"]
)
@pytest.mark.parametrize(
    "step",
    [
        lambda _x, _s: _s * _x,
        lambda _x, _s: _x * _x,
        lambda _x, _s: _x[::-1] + np.sin(_x),
        lambda _x, _s: np.log(1 / (1 + np.exp(-_x))) + _x,
    ],
    ids=["scaled", "squared", "shared", "sigmoids"],
)
def test_work_and_text_grow_in_proportion(printer, step):
    def run(length):
        return printer(lambda x, s: functools.reduce(step, [s] * length, x).sum(), np.ones(2), 1.0)

    with np.errstate(all="ignore"):
        run(1)
        short, long = calls_made(lambda: run(10)), calls_made(lambda: run(40))
    assert all(b < 5 * a for a, b in zip(short, long))


def test_depth_needs_no_recursion():
    explanation = ag.explain(lambda x: functools.reduce(lambda _x, _: np.sin(_x), range(1100), x), 1.0)
    assert str(explanation).count("cos(") == 1100
