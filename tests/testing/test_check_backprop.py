import os
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import autograd_mini as ag
from autograd_mini import manual, nn
from autograd_mini.testing import check_backprop

pytestmark = pytest.mark.filterwarnings("error")
NAMES = ["W1", "b1", "W2", "b2", "W3", "b3"]


def network(dtype=float):
    rng = np.random.default_rng(0)
    shapes = {
        "W3": (3, 4),
        "b1": (4,),
        "W1": (4, 5),
        "b3": (3,),
        "W2": (4, 4),
        "b2": (4,),
    }  # in no useful order
    params = {name: (0.6 * rng.normal(size=shape)).astype(dtype) for name, shape in shapes.items()}
    return params, rng.normal(size=(7, 5)).astype(dtype), np.eye(3, dtype=dtype)[rng.integers(3, size=7)]


def cost(p, X, d):
    h1 = np.tanh(X @ p["W1"].T + p["b1"])
    h2 = np.tanh(h1 @ p["W2"].T + p["b2"])
    return nn.cross_entropy(h2 @ p["W3"].T + p["b3"], d)


BACKPROP = """
def gradient(p, X, d):
    W1, b1, W2, b2, W3, b3 = (p[name] for name in NAMES)
    x1 = X @ W1.T + b1
    h1 = np.tanh(x1)
    x2 = h1 @ W2.T + b2
    h2 = np.tanh(x2)
    e = np.exp(h2 @ W3.T + b3)
    delta3 = (e / e.sum(1, keepdims=True) - d) / len(X)
    gW3, gb3 = delta3.T @ h2, delta3.sum(0)
    delta2 = (1 - h2**2) * (delta3 @ W3)
    gW2, gb2 = delta2.T @ h1, delta2.sum(0)
    delta1 = (1 - h1**2) * (delta2 @ W2)
    gW1, gb1 = delta1.T @ X, delta1.sum(0)
    return dict(zip(NAMES, [gW1, gb1, gW2, gb2, gW3, gb3]))
"""


def planted(old, new):
    assert BACKPROP.count(old) == 1
    namespace = {"np": np, "NAMES": NAMES}
    exec(BACKPROP.replace(old, new), namespace)
    return namespace["gradient"]


def report(*args):
    with pytest.raises(AssertionError) as caught:
        check_backprop(*args)
    return str(caught.value)


def diagnoses(message):
    header, *rows = message.split("\n\n")[1].splitlines()
    return {row.split()[0]: row[header.index("diagnosis") :] for row in rows}


def up_to(layer, diagnosis=""):
    return dict.fromkeys(NAMES[: 2 * layer], diagnosis)


# The right code, what replaces it, the diagnosis of each wrong parameter, and the layer where the error enters.
MISTAKES = {
    "d - p": ("delta3 = (", "delta3 = -(", up_to(3, "sign flipped"), 3),
    "sum for mean": (" / len(X)", "", up_to(3, "too large by a factor of 7, the batch size"), 3),
    "mean twice": (
        "delta2.sum(0)",
        "delta2.mean(0)",
        {"b2": "too small by a factor of 7, the batch size"},
        2,
    ),
    "mean over classes too": ("len(X)", "d.size", up_to(3, "off by a constant factor of 1/3"), 3),
    "descent step for gradient": (
        " / len(X)",
        " * -1",
        up_to(3, "sign flipped and too large by a factor of 7, the batch size"),
        3,
    ),
    "stray two": ("delta1 = (", "delta1 = 2 * (", up_to(1, "off by a constant factor of 2"), 1),
    "slope's sign": ("(1 - h2**2)", "(h2**2 - 1)", up_to(2, "sign flipped"), 2),
    "transposed, square": ("delta2.T @ h1", "h1.T @ delta2", {"W2": "transposed"}, 2),
    "transposed, oblong": ("delta1.T @ X", "X.T @ delta1", {"W1": "transposed"}, 1),
    "transposed and negated": ("delta3.T @ h2", "-h2.T @ delta3", {"W3": "transposed, and sign flipped"}, 3),
    "bias not summed": ("delta2.sum(0)", "delta2", {"b2": "missing sum over broadcast axis 0 of (7, 4)"}, 2),
    "bias summed along the wrong axis": ("delta3.sum(0)", "delta3.sum(1)", {"b3": "has shape (7,)"}, 3),
    "bias keeps its axis": (
        "delta1.sum(0)",
        "delta1.sum(0)[None]",
        {"b1": "right values in shape (1, 4)"},
        1,
    ),
    "bias from one example": ("delta1.sum(0)", "delta1[0]", {"b1": ""}, 1),
    "slope left out": ("(1 - h2**2) * ", "", up_to(2), 2),
    "slope of x for h": ("1 - h1**2", "1 - x1**2", up_to(1), 1),
    "tanh applied twice": ("1 - h2**2", "1 - np.tanh(h2) ** 2", up_to(2), 2),
    "sigmoid's slope": ("1 - h1**2", "h1 * (1 - h1)", up_to(1), 1),
    "wrong layer's slope": ("1 - h1**2", "1 - h2**2", up_to(1), 1),
    "W not transposed back": ("delta2 @ W2", "delta2 @ W2.T", up_to(1), 1),
    "wrong layer's input": ("delta2.T @ h1", "delta2.T @ h2", {"W2": ""}, 2),
    "softmax over the batch": ("e.sum(1,", "e.sum(0,", up_to(3), 3),
    "weights updated too soon": ("    delta2 =", "    W3 -= 0.1 * gW3\n    delta2 =", up_to(2), 2),
    "swapped": (
        "gb1, gW2, gb2",
        "gb2, gW2, gb1",
        {"b1": "is the gradient of p['b2']", "b2": "is the gradient of p['b1']"},
        2,
    ),
    "stray decay": (
        "delta2.T @ h1",
        "delta2.T @ h1 + 0.01 * W2",
        {"W2": "off by 0.01 × p['W2'], as a weight decay term would be"},
        2,
    ),
    "never filled in": ("delta1.T @ X", "np.zeros_like(W1)", {"W1": "all zero"}, 1),
    "left as None": ("delta3.sum(0)", "None", {"b3": "missing"}, 3),
    "NaN": ("delta1.T @ X", "W1 * np.nan", {"W1": "contains NaN or inf"}, 1),
    "a tenth of a percent": (
        "delta2.T @ h1",
        "delta2.T @ h1 * 1.001",
        {"W2": "off by a constant factor of 1.001"},
        2,
    ),
}


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(("old", "new", "wrong", "layer"), MISTAKES.values(), ids=MISTAKES)
def test_each_planted_mistake_is_located_and_diagnosed(old, new, wrong, layer, dtype):
    message = report(planted(old, new), cost, *network(dtype))
    assert diagnoses(message) == {f"p[{name!r}]": wrong.get(name, "ok") for name in NAMES}
    named = re.search(rf"The error enters at layer {layer} of 3 \((.*)\)", message)[1]
    assert set(named.split(", ")) == {f"p[{name!r}]" for name in wrong if name[1] == str(layer)}


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_tenth_of_a_percent_in_one_entry_is_caught_under_a_large_offset(dtype):
    gradient = planted("    return", "    gW2[2, 1] *= 1.001\n    return")
    message = report(gradient, lambda p, X, d: cost(p, X, d) + 1e6, *network(dtype))
    assert re.search(r"p\['W2'\] +\(4, 4\) +1 of 16 +\[2, 1\] +\S+ +\S+\n", message)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_badly_scaled_parameter_does_not_hide_behind_another(dtype):
    params = [np.array([1e4, 2e4], dtype), np.array([1e-4, 3e-4], dtype)]
    message = report(lambda p: [2 * p[0], 2.002 * p[1]], lambda p: p[0] @ p[0] + p[1] @ p[1], params)
    assert diagnoses(message) == {"p[0]": "ok", "p[1]": "off by a constant factor of 1.001"}
    assert "layer" not in message


def test_random_right_gradients_raise_no_alarm():
    activations = {"tanh": np.tanh, "sigmoid": nn.sigmoid, "relu": nn.relu}
    for seed in range(1000 if os.environ.get("HYPOTHESIS_PROFILE") == "long" else 100):
        rng = np.random.default_rng(seed)
        dtype, name = rng.choice([np.float32, np.float64]), rng.choice(list(activations))
        sizes, batch = rng.integers(2, 6, rng.integers(2, 5)), rng.integers(1, 9)
        gain = 10 ** rng.uniform(-2, 0.7)
        weights = [(gain * rng.normal(size=shape)).astype(dtype) for shape in zip(sizes[1:], sizes)]
        X = (rng.normal(size=(batch, sizes[0])) * 10 ** rng.uniform(-3, 1)).astype(dtype)
        d = np.eye(sizes[-1], dtype=dtype)[rng.integers(sizes[-1], size=batch)]

        def f(weights, h, d, name):
            for W in weights[:-1]:
                h = activations[name](h @ W.T)
            return nn.cross_entropy(h @ weights[-1].T, d, reduction="sum")

        check_backprop(lambda *args: manual.backprop(*args).grads, f, weights, X, d, name)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_no_false_alarm_at_an_optimum(dtype):
    rng = np.random.default_rng(0)
    X, y = (100 * rng.normal(size=(50, 3))).astype(dtype), rng.normal(size=50).astype(dtype)
    w = np.linalg.lstsq(X, y)[0]
    check_backprop(
        lambda w, X, y: X.T @ X @ w - X.T @ y, lambda w, X, y: np.sum((y - X @ w) ** 2) / 2, w, X, y
    )


def test_one_number_is_not_called_a_multiple_of_another():
    assert diagnoses(report(np.tan, np.sin, 0.4)).popitem()[1] == ""


def test_the_batch_may_lie_in_columns():
    rng = np.random.default_rng(0)
    W, X, Y = rng.normal(size=(2, 3)), rng.normal(size=(3, 5)), rng.normal(size=(2, 5))
    message = report(
        lambda W, X, Y: (W @ X - Y) @ X.T, lambda W, X, Y: np.sum((W @ X - Y) ** 2) / 10, W, X, Y
    )
    assert diagnoses(message) == {"W": "too large by a factor of 5, the batch size"}


def test_another_convention_at_a_kink_is_not_called_wrong():
    x = np.array([1.0, 0.0, -1.0])
    for f in (lambda x: nn.relu(x).sum()), (lambda x: float(np.maximum(x, 0).sum())):
        check_backprop(lambda x: x >= 0, f, x)
        assert "1 of 3" in report(lambda x: np.array([1, 5, 0]), f, x)


def test_a_wrong_rule_inside_f_is_not_blamed_on_the_user():
    sine = ag.defop(np.sin, lambda g, y, x: -g * np.cos(x))
    assert "side with you" in report(np.cos, lambda x: sine(x).sum(), np.array([0.3, 0.5]))


def test_an_unused_parameter():
    check_backprop(lambda p: (2 * p[0], 0), lambda p: p[0] ** 2, (3, 4))
    assert diagnoses(report(lambda p: (2 * p[0], 1), lambda p: p[0] ** 2, (3, 4)))["p[1]"] == "should be zero"


def test_complex_parameters():
    z = np.array([1 + 2j, 3 - 1j])
    check_backprop(lambda z: 2 * z, lambda z: np.sum(np.abs(z) ** 2), z)
    assert "2 of 2" in report(lambda z: 2 * z.conj(), lambda z: np.sum(np.abs(z) ** 2), z)


@pytest.mark.parametrize("make", [np.array, lambda w: ag.Tensor(w, requires_grad=True)])
def test_arguments_survive_a_gradient_that_works_in_place(make):
    w = make([1.0, 2.0])
    check_backprop(lambda w: np.multiply(w, 2, out=w), lambda w: w @ w, w)
    assert w.tolist() == [1, 2]


def test_bad_input():
    with pytest.raises(ValueError, match="manual_grad has the wrong structure"):
        check_backprop(lambda p, X, d: [], cost, *network())
    with pytest.raises(TypeError, match="manual_grad"):
        check_backprop(lambda w: "2w", lambda w: w @ w, np.ones(3))
    with pytest.raises(TypeError, match="needs the parameters"):
        check_backprop(np.cos, np.sin)
    with pytest.raises(AssertionError, match="NaN or inf"), np.errstate(invalid="ignore"):
        check_backprop(lambda x: 1 / x, np.log, -1.0)


def test_the_example_finds_its_bug(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "find_the_bug.py"), run_name="__main__")
    buggy, fixed = capsys.readouterr().out.split("Without it")
    assert "enters at layer 2 of 3 (W[1])" in buggy and "passes" in fixed
    assert "slope of tanh is evaluated at its output" in buggy and "h2 = np.tanh(h1 @ W[1].T)" in buggy


def test_the_example_grades_each_submission(capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["grade_submissions.py"])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "grade_submissions.py"), run_name="__main__")
    rows = capsys.readouterr().out.splitlines()[1:]
    expected = ["right", "wrong.*at its input", "wrong.*1/7", "wrong.*missing sum", "error.*ValueError"]
    assert len(rows) == len(expected) and all(map(re.search, expected, rows))
