"""Formulas as students spell them come out as a textbook has them, and what is printed is true."""

import re

import numpy as np
import pytest
from equations import assert_true, equations, evaluated
from scipy import special

import autograd_mini as ag
from autograd_mini import nn
from autograd_mini.scipy import signal, stats

rng = np.random.default_rng(0)
X, W = rng.normal(size=(5, 4)), rng.normal(size=(4, 3))
LABELS = np.array([0, 2, 1, 2, 1])
BOOKKEEPING = re.compile("logical_|astype|invert|ties|scatter|reshape|assign|where|broadcast|exp\\(|\\bc\\W")


def model(*lines, captured=False, weights=W, y=LABELS):
    """Checks the explanation of a cost whose code is z = X @ W and then `lines`, and gives its equations."""
    data = {"X": X, "y": y, "Y": np.eye(3)[LABELS]}
    scope = {"np": np, "nn": nn, "ag": ag, "special": special, "n": 5, "rows": np.arange(5)} | data
    *body, result = "z = X @ W", *lines
    exec(f"def cost(W{'' if captured else ', X, y, Y'}): {'; '.join(body)}; return {result}", scope)
    explanation = assert_true(scope["cost"], weights, *([] if captured else data.values()), **data)
    return equations(explanation)


def assert_plain(lines, *expected):
    assert set(expected) <= set(lines) and not any(map(BOOKKEEPING.search, lines)), "\n".join(lines)


SIGMOIDS = [
    "1 / (1 + np.exp(-z))",
    "1.0 / (np.exp(-1 * z) + 1.0)",
    "1 / (1 + np.e ** -z)",
    "(1 + np.exp(-z)) ** -1",
    "np.reciprocal(1 + np.exp(np.negative(z)))",
    "np.divide(np.ones(z.shape), np.ones_like(z) + np.exp(-z))",
    "np.exp(z) / (1 + np.exp(z))",
    "1 / (1 + np.exp(-X @ W))",
    "np.where(z >= 0, 1 / (1 + np.exp(-z)), np.exp(z) / (np.exp(z) + 1))",
    "0.5 * (1 + np.tanh(z / 2))",
    "1 / (1 + np.exp(-np.clip(z, -500, 500)))",
    "special.expit(z)",
    "nn.sigmoid(z)",
]


@pytest.mark.parametrize("spelling", SIGMOIDS)
def test_sigmoid(spelling):
    lines = model(f"a = {spelling}", "np.sum(a * Y)")
    assert_plain(lines, "a = sigmoid(z)", "∂C/∂z = δ = (1 − a) ⊙ a ⊙ Y")


@pytest.mark.parametrize(
    "spelling",
    [
        "a = np.maximum(0, z)",
        "a = np.maximum(z, np.zeros_like(z))",
        "a = z * (z > 0)",
        "a = (z >= 0).astype(float) * z",
        "a = np.where(z > 0, z, 0)",
        "a = np.where(z <= 0, 0.0, z)",
        "a = z.clip(min=0)",
        "a = z.copy(); a[z < 0] = 0",
        "a = (z + abs(z)) / 2",
        "a = nn.relu(z)",
    ],
)
def test_relu(spelling):
    assert_plain(model(spelling, "np.sum(a * Y)"), "a = relu(z)", "∂C/∂z = δ = [z > 0] ⊙ Y")


def test_a_tie_is_shown_only_when_there_is_one():
    def cost(z):
        return np.sum(np.maximum(0, z))

    z = np.array([-1.0, 0.0, 2.0])
    values = evaluated(ag.explain(cost, z), {"z": z})
    np.testing.assert_array_equal(values["∂C/∂z"].ravel(), [0, 0.5, 1])
    assert equations(ag.explain(cost, z + 5))[-1] == "∂C/∂z = [z > 0]"


TARGETS = np.array([0.0, 1.0, 1.0, 0.0, 1.0])
BINARY_LOSSES = [
    "-np.mean(y * np.log(a) + (1 - y) * np.log(1 - a))",
    "np.sum(-y * np.log(a) - (1 - y) * np.log(1 - a)) / n",
    "-1 / n * np.sum(np.multiply(np.log(a), y) + np.multiply(1 - y, np.log(1 - a)))",
    "(-y.T @ np.log(a) - (1 - y).T @ np.log(1 - a)).sum() / n",
    "np.squeeze(-(np.dot(np.log(a).T, y) + np.dot(np.log(1 - a).T, 1 - y)) / n)",
    "-np.mean(y * np.log(a)) - np.mean((1.0 - y) * np.log1p(-a))",
    "np.mean((y - 1) * np.log(1 - a) - y * np.log(a))",
    "-np.mean(y.ravel() * np.log(a.ravel()) + (1 - y.ravel()) * np.log(1 - a.ravel()))",
    "-np.mean(y * np.log(1 / (1 + np.exp(-z))) + (1 - y) * np.log(1 - 1 / (1 + np.exp(-z))))",
    "nn.binary_cross_entropy_with_logits(z, y)",
]


@pytest.mark.parametrize("captured", [False, True])
@pytest.mark.parametrize("column", [(), (1,)])
@pytest.mark.parametrize("loss", BINARY_LOSSES)
def test_binary_cross_entropy(loss, column, captured):
    weights, y = W[:, 0].reshape(-1, *column), TARGETS.reshape(-1, *column)
    lines = model("a = 1 / (1 + np.exp(-z))", loss, captured=captured, weights=weights, y=y)
    assert_plain(lines, "∂C/∂z = δ = (1/5) (a − y)", "∂C/∂W = Xᵀδ")


@pytest.mark.parametrize(
    "loss",
    [
        "np.log(1 + np.exp(z)) - y * z",
        "np.logaddexp(0, z) - z * y",
        "np.maximum(z, 0) - z * y + np.log1p(np.exp(-np.abs(z)))",
    ],
)
def test_binary_cross_entropy_of_logits(loss):
    assert_plain(model(f"np.mean({loss})", weights=W[:, 0], y=TARGETS), "∂C/∂z = δ = (1/5) (sigmoid(z) − y)")


SOFTMAXES = [
    "p = np.exp(z) / np.sum(np.exp(z), axis=1, keepdims=True)",
    "e = np.exp(z - np.max(z, axis=1, keepdims=True)); p = e / e.sum(axis=-1, keepdims=True)",
    "e = np.exp(z - z.max()); p = e / e.sum(1)[:, None]",
    "e = np.exp(z - z.max(1).reshape(-1, 1)); p = e / np.expand_dims(e.sum(1), 1)",
    "e = np.exp(z - ag.stop_gradient(z.max(1))[:, np.newaxis]); p = (e.T / e.sum(1)).T",
    "e = np.exp(z.T - z.max(1)); p = (e / e.sum(0)).T",
    "p = z.copy(); p -= p.max(1, keepdims=True); p = np.exp(p); p /= p.sum(1, keepdims=True)",
    "p = np.exp(z - np.log(np.exp(z).sum(1, keepdims=True)))",
    "e = np.exp(z); p = e * (1 / e.sum(1, keepdims=True))",
    "e = np.exp(z.T); p = (e / sum(e)).T",
    "p = nn.softmax(z)",
]
CROSS_ENTROPIES = [
    "-np.mean(np.log(p[np.arange(n), y]))",
    "np.sum(-np.log(p[range(n), y])) / n",
    "-np.log(p)[rows, y].mean()",
    "-np.log(np.take_along_axis(p, y[:, None], 1)).mean()",
    "-np.sum(np.eye(3)[y] * np.log(p)) / n",
    "-np.mean(np.log(np.sum(p * np.eye(3)[y], axis=1)))",
    "-np.mean(np.sum(np.log(p) * (y[:, None] == np.arange(3)), axis=1))",
]


@pytest.mark.parametrize("spelling", SOFTMAXES)
def test_softmax(spelling):
    lines = model(spelling, CROSS_ENTROPIES[0])
    assert_plain(lines, "p = softmax(z)", "C = −(1/5) Σ(d ⊙ log(p))", "∂C/∂z = δ = (1/5) (p − d)")
    assert_plain(model(spelling, "np.sum((p - Y) ** 2)"), "∂C/∂z = δ = 2 p ⊙ (t − Σⱼ(p ⊙ t))")


@pytest.mark.parametrize("captured", [False, True])
@pytest.mark.parametrize("loss", CROSS_ENTROPIES)
def test_cross_entropy(loss, captured):
    assert_plain(model(SOFTMAXES[1], loss, captured=captured), "d = onehot(y)", "∂C/∂z = δ = (1/5) (p − d)")


@pytest.mark.parametrize(
    "code",
    [
        "L = np.log(np.exp(z).sum(1)) - z[rows, y]",
        "s = z - z.max(1, keepdims=True); L = -s[rows, y] + np.log(np.exp(s).sum(1))",
        "m = z.max(1); L = m + np.log(np.exp(z - m[:, None]).sum(1)) - z[rows, y]",
        "s = z - z.max(1, keepdims=True); L = -(s - np.log(np.exp(s).sum(1, keepdims=True)))[rows, y]",
        "L = -np.log(np.exp(z[rows, y]) / np.exp(z).sum(1))",
        "e = np.exp(z - z.max()); L = -np.log(e[rows, y] / e.sum(1))",
        "s = z - z.max(1, keepdims=True); C = L = np.log(np.exp(s).sum(1)).mean() - s[rows, y].mean()",
        "L = nn.logsumexp(z, 1) - z[rows, y]",
        "L = -nn.log_softmax(z)[rows, y]",
    ],
)
def test_cross_entropy_of_logits(code):
    assert_plain(model(code, "L.mean()"), "∂C/∂z = δ = (1/5) (p − d)")


def test_a_mask_of_labels():
    assert_plain(model(SOFTMAXES[0], "-np.log(p[Y == 1]).sum()"), "∂C/∂z = δ = p − [Y = 1]")


def test_one_example():
    def cost(W, h, d):
        x = W @ h
        p = np.exp(x) / np.sum(np.exp(x))
        return -np.sum(d * np.log(p))

    assert_plain(equations(assert_true(cost, W.T, X[0], np.array([0.0, 1, 0]))), "∂C/∂x = δ = p − d")
    assert "∂C/∂z = p − d" in equations(assert_true(lambda z, y: -np.log(nn.softmax(z)[y]), W[0], 2))
    assert "∂C/∂z = p − d" in equations(assert_true(lambda z: -np.log(nn.softmax(z)[-1]), W[0]))


def test_a_binary_cross_entropy_that_chooses():
    code = "-np.sum(np.where(y == 1, np.log(a), np.log(1 - a)))"
    assert "∂C/∂z = δ = a − [y = 1]" in model("a = nn.sigmoid(z)", code, weights=W[:, 0], y=TARGETS)


def test_targets_as_columns():
    assert "∂C/∂Z = p − Yᵀ" in equations(
        assert_true(lambda Z, Y: -np.sum(Y.T * np.log(nn.softmax(Z, 0))), (X @ W).T, np.eye(3)[LABELS])
    )


def test_the_square_of_a_norm():
    assert equations(ag.explain(lambda w: 0.5 * np.linalg.norm(w) ** 2, W[0]))[-1] == "∂C/∂w = w"


def test_examples_as_columns():
    def cost(Z, y):
        E = np.exp(Z - Z.max(0))
        return -np.log((E / E.sum(0))[y, np.arange(5)]).sum()

    assert "∂C/∂Z = p − d" in equations(assert_true(cost, (X @ W).T, LABELS))


@pytest.mark.parametrize(
    ("code", "delta"),
    [
        ("-np.sum(Y * np.log(p + 1e-9))", "p − Y"),
        ("-np.sum(np.log(1e-12 + p[rows, y]))", "p − d"),
        ("-np.sum(np.log(np.clip(p[rows, y], 1e-12, 1 - 1e-12)))", "p − d"),
        ("-np.sum(Y * np.log(np.maximum(p, 1e-9)))", "p − Y"),
        ("-np.sum(Y * np.log(a + 1e-9) + (1 - Y) * np.log(1 - a + 1e-9))", "a − Y"),
        (
            "-np.sum(Y * np.log(a.clip(1e-9, 1 - 1e-9)) + (1 - Y) * np.log(1 - a.clip(1e-9, 1 - 1e-9)))",
            "a − Y",
        ),
    ],
)
def test_a_guard_is_neglected_openly(code, delta):
    assert f"∂C/∂z = δ ≈ {delta}" in model("p = nn.softmax(z); a = nn.sigmoid(z)", code)


@pytest.mark.parametrize(
    "code",
    [
        "-np.sum(Y * np.log(nn.softmax(z) + 0.1))",
        "-np.sum(Y * np.log(nn.softmax(5 * z) + 1e-4))",
        "-np.sum(Y * np.log(np.clip(nn.softmax(z), 0.1, 0.9)))",
        "-np.sum(Y * np.log(np.exp(z) / np.exp(z).sum()))",  # no axis
        "-np.sum(Y * np.log(np.exp(z) / np.exp(z).sum(0)))",  # the wrong axis
        "np.sum(np.sin(np.exp(z @ z.T) / np.exp(z @ z.T).sum(1)))",  # no keepdims
        "np.sum(Y * nn.softmax(z - z.max(0)))",  # a shift that matters
        "np.sum(Y * np.exp(z) / np.exp(2 * z).sum(1, keepdims=True))",
        "np.sum(Y / (1 + np.exp(z))) + np.sum(2 / (1 + np.exp(-z))) + np.sum(1 / (2 + np.exp(-z)))",
        "-np.sum(Y * np.log(nn.sigmoid(z)) + 2 * (1 - Y) * np.log(1 - nn.sigmoid(z)))",
        "-np.sum(np.log(nn.softmax(z))[rows, y] * X.sum(1)) + np.sum(nn.softmax(z) ** 2)",
        "-np.sum(np.log(nn.softmax(z))[rows, y] * X.sum(1))",
        "-np.sum((0.9 * Y + 0.02) * np.log(nn.softmax(z))) - np.sum(np.log(nn.softmax(z)))",
        "-np.sum(Y * np.log(nn.softmax(z)) + (1 - Y) * np.log(1 - nn.softmax(z)))",
        "-np.sum(np.where(Y == 1, np.log(nn.sigmoid(z)), np.log(1 - nn.sigmoid(z))))",
        "np.sum(np.where(z > 0, z, 0.01 * z) ** 2) + np.sum(np.maximum(0.2 * z, z)) + np.sum(z.clip(-1, 1) ** 2)",
        "np.sum(nn.silu(z) * Y) + np.sum(np.asarray(X) @ W * z)",
        "np.sum(z.max(1) ** 2) + np.sum(np.log(np.exp(z - z.max()).sum(1)))",
        "np.sum(((z - z.mean(0)) / np.sqrt(z.var(0) + 1e-5)) * Y)",
        "np.sum(Y * (np.exp(z) - np.exp(-z)) / (np.exp(z) + np.exp(-z)))",
    ],
)
def test_near_misses_stay_true(code):
    assert not any("≈" in line or "logical" in line for line in model(code))


@pytest.mark.parametrize("captured", [False, True])
def test_hinge_loss(captured):
    code = "m = np.maximum(0, z - z[rows, y][:, None] + 1); m[rows, y] = 0"
    assert_plain(model(code, "m.sum() / n", captured=captured), "∂C/∂z = δ = g − d ⊙ Σⱼ(g)")


def test_what_has_no_gradient_gets_none_from_a_formula():
    def cost(z, c):
        return np.sum(c * (np.exp(z) / ag.stop_gradient(np.exp(z)).sum()))

    values = evaluated(ag.explain(cost, X[1], X[0]), {"z": X[1], "c": X[0]})
    np.testing.assert_allclose(values["∂C/∂z"].ravel(), X[0] * special.softmax(X[1]))


def test_nn_shows_none_of_its_guards_against_overflow():
    norm = nn.LayerNorm(3)
    text = str(ag.explain(lambda z: np.sum(nn.gelu(nn.silu(norm(z)))), W))
    assert not re.search("max|min|where|∞", text)


def test_a_copy_of_an_argument_can_be_written_to():
    def cost(z):
        a = z.copy()
        a[z < 0] = 0
        return np.sum(a)

    assert equations(assert_true(cost, W))[-1] == "∂C/∂z = [z > 0]"


def test_a_negative_label_is_not_called_one_hot():
    assert "onehot" not in str(ag.explain(lambda z, y: z[np.arange(5), y].sum(), X, LABELS - 1))


def test_the_function_sees_its_own_numbers_where_the_formula_would_overflow():
    def cost(z):
        loss = nn.binary_cross_entropy_with_logits(z, np.array([0.0, 1.0]))
        return loss if loss < 1e4 else -loss

    assert "< 10000  (the case that ran)" in str(ag.explain(cost, np.array([1000.0, -1000.0])))


@pytest.mark.parametrize(
    ("x", "shown"), [(2.0, ["x > 0", "C = x^2", "∂C/∂x = 2 x"]), (-2.0, ["x ≤ 0", "C = −x", "∂C/∂x = −1"])]
)
def test_a_branch_shows_the_case_that_ran(x, shown):
    assert equations(ag.explain(lambda x: x**2 if x > 0 else -x, x)) == shown


def test_a_boolean_index_shows_its_condition():
    lines = equations(ag.explain(lambda z: np.sum(np.log(z[z > 0])), W))
    assert lines == ["t = z[z > 0]", "C = Σ(log(t))", "∂C/∂z = scatter(4×3, [z > 0] += 1 / t)"]


def test_every_constant_has_a_name_or_a_value():
    scale = np.array([1.0, 2.0, 4.0])
    text = str(ag.explain(lambda w: np.sum(np.sin(w * scale) * np.array([3, 5, 7.5]) / 4), W[0]))
    assert text.splitlines()[0] == "Given     w (3), scale (3), c = [3, 5, 7.5] (3)"


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(("rows", "half"), [(5, "(1/10)"), (17, "(1/34)"), (1000, "(1/2000)")])
def test_one_over_m_is_a_fraction(rows, half, dtype):
    def cost(w, X):
        e = X @ w
        return 1 / (2 * len(X)) * np.sum(e**2) + 0.003 * np.sum(w)

    explanation = ag.explain(cost, np.ones(4, dtype), np.ones((rows, 4), dtype))
    assert f"C = {half} Σ(e^2) + 0.003 Σ(w)" in equations(explanation)
    assert f"∂C/∂w = 0.003 + (1/{rows}) Xᵀe" in equations(explanation)
    assert rf"\frac{{1}}{{{rows}}}" in explanation._repr_latex_()


def conv2d(x, K):
    (height, width), (h, w) = x.shape, K.shape
    rows = [
        [np.sum(x[i : i + h, j : j + w] * K) for j in range(width - w + 1)] for i in range(height - h + 1)
    ]
    return np.stack([np.stack(row) for row in rows])


def correlate(image, kernel):
    return np.einsum("ijkl,kl->ij", np.lib.stride_tricks.sliding_window_view(image, kernel.shape), kernel)


def convolve(x, K):
    """This one flips its kernel."""
    return correlate(x, K[::-1, ::-1])


@pytest.mark.parametrize("function", [conv2d, correlate])
def test_a_hand_written_correlation_is_one_sign(function):
    def cost(K, x):
        u = function(x, K)
        h = np.tanh(u)
        v = function(h, K)
        return np.sum(np.sin(v))

    lines = equations(assert_true(cost, W[:2, :2], X))
    assert "u = x ⋆ K" in lines and lines[-1] == "∂C/∂K = h ⋆ δ² + x ⋆ δ¹"


def test_another_convolution_keeps_its_name():
    text = str(ag.explain(lambda K: np.sum(np.sin(convolve(X, K))), W[:2, :2]))
    assert "⋆" not in text and "convolve(X, K)" in text and "convolve_grad_K(" in text


def test_a_convolution_that_reads_more_than_its_arguments_is_written_out():
    def cost(w, x):
        def conv(x):
            return np.sin(x) * w

        return np.sum(conv(x))

    assert "conv" not in str(assert_true(cost, W[0], W[1]))


def test_numpys_convolutions():
    assert "x ∗ k" in str(assert_true(lambda k, x: np.sum(np.convolve(x, k) ** 2), W[0], X[:, 0]))
    assert "x ⋆ k" in str(assert_true(lambda k, x: np.sum(np.correlate(x, k) ** 2), W[0], X[:, 0]))


def test_scipys_functions_keep_their_names():
    lines = equations(ag.explain(lambda k, X: np.sum(signal.convolve2d(X, k, "valid")), W[:2], X))
    assert lines[0] == "C = Σ(convolve2d(X, k, mode='valid'))"
    lines = equations(ag.explain(lambda a, x: stats.gamma.logpdf(x, a).sum(), 2.0, abs(W[0])))
    assert_plain(lines)
    assert "log_gamma(a)" in "".join(lines) and "digamma(a)" in lines[-1]


def test_a_convolutional_network():
    images = rng.normal(size=(2, 2, 8, 8))

    def cost(P):
        z = nn.conv2d(images, P["K"], P["b"], stride=2, padding=1)
        a = nn.max_pool2d(z, 2)
        return np.sum(a * a)

    assert equations(ag.explain(cost, {"K": rng.normal(size=(3, 2, 3, 3)), "b": W[0]})) == [
        "z = conv2d(images, K, b, stride=2, padding=1)",
        "a = max_pool2d(z, kernel_size=2)",
        "C = Σ(a ⊙ a)",
        "∂C/∂z = δ = max_pool2d_grad_x(2 a, z, kernel_size=2)",
        "∂C/∂b = Σᵢₖₗ(δ)",
        "∂C/∂K = conv2d_grad_weight(δ, images, K, b, stride=2, padding=1)",
    ]
