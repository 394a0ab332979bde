"""The printed equations are read back as mathematics, and must give the engine's numbers."""

import re

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import autograd_mini as ag
from autograd_mini import Tensor, manual, nn

rng = np.random.default_rng(0)
W1, W2, X = rng.normal(size=(4, 3)), rng.normal(size=(2, 4)), rng.normal(size=(5, 3))
LABELS = np.array([0, 1, 1, 0, 1])
SOFT = rng.dirichlet([1, 1], 5)


def equations(explanation):
    """Each numbered line, without its number, remark and shape."""
    return [found[1] for found in re.finditer(r"^\(\d+\) +(.*?)  ", str(explanation), re.M)]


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


class Reader:
    """Evaluates an equation as a mathematician would: every array is a matrix, and a vector is a column."""

    TOKEN = re.compile(
        r"[\d.]+(?:e−?\d+)?|(?:Σ[ᵢⱼ]?|tanh|sin|cos|exp|log|softmax|ones|zeros|broadcast)\(|[^\Wᵀ\d][¹²³⁰⁴-⁹]*|\S"
    )

    def __init__(self, text, values):
        self.tokens, self.values = [*self.TOKEN.findall(text), "$"][::-1], values

    def take(self, *options):
        return self.tokens.pop() if self.tokens[-1] in options else None

    def sum(self):
        x = -self.entrywise() if self.take("−") else self.entrywise()
        while sign := self.take("+", "−"):
            x = x + self.entrywise() if sign == "+" else x - self.entrywise()
        return x

    def entrywise(self):
        x = self.product()
        while sign := self.take("⊙", "/"):
            x = x * self.product() if sign == "⊙" else x / self.product()
        return x

    def product(self):
        x = self.power()
        while self.take("·") or self.tokens[-1] not in "+−⊙/),$":
            y = self.power()
            x = x * y if 1 in (x.size, y.size) else x @ y
        return x

    def power(self):
        x = self.atom()
        return x.T if self.take("ᵀ") else x ** self.atom() if self.take("^") else x

    def shape(self):
        return int(self.tokens.pop()), int(self.tokens.pop()) if self.take("×") else 1

    def atom(self):
        token = self.tokens.pop()
        if token[-1] != "(":
            return (
                self.values[token] if token in self.values else np.array([[float(token.replace("−", "-"))]])
            )
        if token in ("ones(", "zeros("):
            x = getattr(np, token[:-1])(self.shape())
        elif token == "broadcast(":
            x = np.broadcast_to(self.sum(), self.take(",") and self.shape())
        elif token[0] == "Σ":
            x = self.sum().sum({"Σ(": None, "Σᵢ(": 0, "Σⱼ(": 1}[token], keepdims=True).reshape(-1, 1)
        elif token == "softmax(":
            x = np.exp(self.sum())
            x = x / x.sum(1, keepdims=True)
        else:
            x = self.sum() if token == "(" else getattr(np, token[:-1])(self.sum())
        assert self.take(")")
        return x


def as_matrix(x):
    return np.reshape(x, (len(x), -1) if np.ndim(x) else (1, 1))


def evaluated(explanation, values):
    values = {name: as_matrix(x) for name, x in values.items()}
    for line in equations(explanation):
        *names, right = line.split(" = ")
        reader = Reader(right, values)
        values |= dict.fromkeys(names, reader.sum())
        assert reader.tokens == ["$"], line
    return values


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
          "M / (2 + np.sin(M))", "M ** 2", "np.tanh(M)", "v[:, None] * v"],
    "v": ["v + v", "v - v", "v * v", "M @ v", "v @ M", "-v", "v * s", "v * 0.5", "M.sum(1)", "v ** 3", "np.sin(v)"],
    "s": ["v @ v", "np.sum(M)", "s * s", "s - s", "-s", "0.5 * s", "s ** 2", "np.cos(s)"],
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
    for matrix, vector in formulas:
        f = eval(f"lambda p: (lambda A, B, u, w, a: np.sum(np.sin(({matrix}) @ ({vector}))))(**p)")
        explanation = ag.explain(f, point)
        values, (cost, grads) = evaluated(explanation, point), ag.value_and_grad(f)(point)
        for name, expected in {"C": cost, **{f"∂C/∂{key}": g for key, g in grads.items()}}.items():
            np.testing.assert_allclose(
                values[name], as_matrix(expected), 1e-9, 1e-12, err_msg=str(explanation)
            )


def test_a_part_of_a_derivative_is_not_called_the_whole():
    explanation = ag.explain(lambda w, X: np.sum(np.sin(X @ w)) + np.sum(np.exp(X @ w)), W1[0], X)
    assert "∂C/∂x" not in str(explanation)
    values = evaluated(explanation, {"w": W1[0], "X": X})
    np.testing.assert_allclose(values["∂C/∂w"][:, 0], X.T @ (np.cos(X @ W1[0]) + np.exp(X @ W1[0])))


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
