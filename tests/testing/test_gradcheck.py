import os

import numpy as np
import pandas as pd
import pytest

import autograd_mini as ag
from autograd_mini import Tensor, nn
from autograd_mini.testing import KinkError, gradcheck

pytestmark = pytest.mark.filterwarnings("error")
X = np.array([0.3, -1.1, 0.8, 2.4])
LARGE = np.random.default_rng(0).normal(size=(20, 20))


def sine(error=0.0):
    return ag.defop(lambda x: np.sin(x), lambda g, y, x: g * np.cos(x) * (1 + error))


SITUATIONS = {
    "plain": lambda s: (s, X),
    "python float": lambda s: (s, 0.3),
    "only an integer": lambda s: (s, 3),
    "float32": lambda s: (s, X.astype(np.float32)),
    "float32 inside": lambda s: (lambda x: s(x.astype(np.float32)).astype(float) * 1.1, X),
    "complex": lambda s: (s, X + 1j * X[::-1]),
    "complex64": lambda s: (s, (X + 1j * X[::-1]).astype(np.complex64)),
    "large offset": lambda s: (lambda x: s(x).sum() + 1e9, X),
    "large offset in float32": lambda s: (lambda x: s(x).sum() + 1e6, X.astype(np.float32)),
    "offset that cancels": lambda s: (lambda x: (s(x) + 1e8) - 1e8, X),
    "huge input, same period": lambda s: (s, X * 1e6),
    "huge input": lambda s: (lambda x: s(x / 1e12), X * 1e12),
    "tiny input, same period": lambda s: (lambda x: s(x) + 1, X * 1e-12),
    "tiny input": lambda s: (lambda x: s(x * 1e12), X * 1e-12),
    "mixed scales": lambda s: (lambda x: s(np.log(x)).sum(), np.array([1e-9, 1e-3, 2.0, 1e9])),
    "mixed scales in float32": lambda s: (lambda x: s(np.log(x)).sum(), np.float32([1e-9, 1e-3, 2, 1e9])),
    "tiny output": lambda s: (lambda x: s(x) * 1e-20, X),
    "at zero": lambda s: (s, np.zeros(2)),
    "large input": lambda s: (s, LARGE),
    "large input, scalar output": lambda s: (lambda x: s(x).mean(), LARGE),
    "small slopes beside large": lambda s: (lambda a, b: np.sum(1e3 * a**2 + 1e-3 * s(b)), X, X),
    "next to a kink": lambda s: (lambda x: s(np.abs(x - 1)), np.array([1 + 1e-6])),
    "masked by -inf": lambda s: (lambda x: s(nn.softmax(x)), np.array([1, 2, -np.inf])),
    "containers": lambda s: (lambda p: {"a": [s(p["w"][0]) * p["b"]]}, {"w": [X], "b": 2.0, "none": None}),
    "static arguments": lambda s: (lambda i, x, n, how: getattr(s(x[i]) ** n, how)(), [0, 2], X, 3, "sum"),
    "Tensor": lambda s: (lambda x: s(x).tanh(), Tensor(X, requires_grad=True)),
    "pandas": lambda s: (s, pd.Series(X)),
    "swapped bytes, strided": lambda s: (s, X.astype(">f8")[::2]),
}


@pytest.mark.parametrize("situation", SITUATIONS.values(), ids=SITUATIONS)
def test_passes_the_right_rule_and_catches_a_tenth_of_a_percent(situation):
    gradcheck(*situation(sine()))
    with pytest.raises(AssertionError, match="is wrong"):
        gradcheck(*situation(sine(1e-3)))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("index", list(np.ndindex(2, 3)))
def test_names_the_one_wrong_entry_and_both_values(index, dtype):
    error = np.zeros((2, 3))
    error[index] = 1e-3
    with pytest.raises(AssertionError) as caught:
        gradcheck(lambda a, p: np.sum(a * sine(error)(p["w"])) + 1e4, 2.0, {"w": np.zeros((2, 3), dtype)})
    assert str(caught.value) == (
        f"In argument 1, ∂output/∂p['w']{list(index)} is wrong. "
        "Reverse mode gives 2.002, but finite differences give 2."
    )


def test_finds_the_wrong_entry_of_a_large_input_with_few_calls():
    x, error, calls = np.random.default_rng(1).normal(size=(100, 100)), np.zeros((100, 100)), []
    error[71, 13] = -2

    def f(x):
        calls.append(None)
        return sine(error)(x).sum()

    with pytest.raises(AssertionError, match=r"∂x\[71, 13\] is wrong"):
        gradcheck(f, x)
    assert len(calls) < x.size / 5


@pytest.mark.parametrize(
    "rule",
    [
        lambda g, y, x: np.cos(x),
        lambda g, y, x: np.abs(g) * np.cos(x),
        lambda g, y, x: 0 * g,
        lambda g, y, x: g * np.nan,
        lambda g, y, x: g * np.inf,
    ],
    ids=["forgets g", "drops its sign", "zero", "NaN", "inf"],
)
@pytest.mark.parametrize("offset", [0, 1e12])
def test_catches_broken_rules(rule, offset):
    with pytest.raises(AssertionError, match="is wrong"):
        gradcheck(lambda x: ag.defop(np.sin, rule)(x) + offset, 0.3)


def test_catches_a_slope_claimed_where_the_function_is_flat():
    with pytest.raises(AssertionError, match="gives 1, but finite differences give 0"):
        gradcheck(ag.defop(lambda x: np.maximum(x, 0), lambda g, y, x: g), -0.01)


def test_catches_a_rule_that_only_forward_mode_exposes():
    with pytest.raises(AssertionError, match="Forward mode gives 0,"):
        gradcheck(ag.defop(np.sin, lambda g, y, x: ag.stop_gradient(g) * np.cos(x)), X)


def test_catches_a_rule_that_is_wrong_only_in_float32():
    op = ag.defop(np.sin, lambda g, y, x: g * np.cos(x) * (1.001 if x.dtype == np.float32 else 1))
    gradcheck(op, X)
    with pytest.raises(AssertionError, match="is wrong in float32"):
        gradcheck(op, X.astype(np.float32))


def test_catches_a_conjugated_rule():
    with pytest.raises(AssertionError, match=r"\.(real|imag) is wrong"):
        gradcheck(ag.defop(np.sin, lambda g, y, x: g * np.conj(np.cos(x))), 1 + 1j)


def test_higher_orders():
    frozen = ag.defop(np.sin, lambda g, y, x: g * np.cos(ag.stop_gradient(x)))
    gradcheck(sine(), X, order=3)
    gradcheck(frozen, X)
    with pytest.raises(AssertionError, match="at order 2"):
        gradcheck(frozen, X, order=2)


@pytest.mark.parametrize(
    ("f", "x", "message"),
    [
        (nn.relu, np.array([1.0, 0.0]), r"\[1\].* kink: the slope is 0 from the left and 1 from the right"),
        (np.abs, 0.0, "-1 from the left and 1 from the right"),
        (lambda x: np.abs(x - 2) + np.exp(x) + 1e6, np.float32(2), "from the left"),
        (np.max, np.array([2.0, 2.0]), "from the left"),
        (lambda x: np.abs(x).sum(), np.where(np.arange(200) == 77, 0, 1.0), r"x\[77\].* kink"),
        (np.floor, 1.0, "jumps"),
        (lambda x: x**1.5, 0.0, "domain ends"),
    ],
)
def test_says_when_the_point_is_on_a_kink(f, x, message):
    with pytest.raises(KinkError, match=message):
        gradcheck(f, x)


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda x: x / x - 1, X),
        (lambda x: nn.softmax(x).sum(), X),
        (lambda x: (x - x.mean()).sum(), X.astype(np.float32)),
        (lambda x: np.log(1 + np.exp(x)), np.arange(-45.0, -10, 4)),
        (np.tanh, np.arange(0, 24, 3, dtype=np.float32)),
        (np.tanh, X.astype(np.float16)),
        (lambda x: nn.relu(x) ** 2, 0.0),
        (lambda x: x**3, 0.0),
        (nn.relu, X * 1e-9),
        (np.floor, 1.5),
        (lambda x: x[x > 0], np.array([1e-5, 1.0])),
        (np.sum, np.zeros((0, 2))),
    ],
)
def test_no_false_alarm_where_slopes_vanish(f, x):
    gradcheck(f, x)


STEPS = [
    np.sin,
    np.tanh,
    np.abs,
    nn.relu,
    nn.sigmoid,
    nn.softplus,
    nn.softmax,
    nn.log_softmax,
    lambda x: np.exp(-x * x),
    lambda x: np.log(1 + x * x),
    lambda x: x / np.sqrt(np.sum(x * x) + 1e-3),
    lambda x: x - x.mean(),
    lambda x: x * x[::-1],
    lambda x: x * (x @ np.cos(np.arange(len(x)))),
]


def test_random_right_gradients_raise_no_alarm():
    for seed in range(1000 if os.environ.get("HYPOTHESIS_PROFILE") == "long" else 100):
        rng = np.random.default_rng(seed)
        steps = [STEPS[i] for i in rng.integers(len(STEPS), size=rng.integers(1, 4))]
        scale = 10.0 ** rng.integers(-8, 9, rng.integers(2, 4))
        gain, offset = 10.0 ** rng.integers(-3, 4), float(rng.choice([0, 0, 1e3, 1e6]))
        x = (rng.normal(size=scale.shape) * scale).astype(rng.choice([np.float32, np.float64]))

        def f(x, steps=steps, unit=(1 / scale).astype(x.dtype), gain=float(gain), offset=offset):  # noqa: B008
            x = x * unit
            for step in steps:
                x = step(x)
            return x * gain + offset

        try:
            gradcheck(f, x)
        except AssertionError as error:
            raise AssertionError(f"seed {seed}: {error}") from None


def test_a_rule_outside_numpy_spelling_is_checked_in_reverse_mode_with_a_warning():
    with pytest.warns(UserWarning, match="Only reverse mode"):
        gradcheck(ag.defop(np.sin, lambda g, y, x: np.asarray(g) * np.cos(x)), X)


def test_warns_when_rounding_leaves_nothing_to_check():
    with pytest.warns(UserWarning, match="could hide an error"):
        gradcheck(lambda x: np.sin(x) + 1e17, 0.3)


def test_leaves_arguments_and_captured_tensors_alone():
    x, w = X.copy(), Tensor(X, requires_grad=True)
    gradcheck(lambda x: x * w, x)
    assert np.array_equal(x, X) and w.grad is None


def test_bad_input():
    rng = np.random.default_rng(0)
    with pytest.raises(ValueError, match="two different values"):
        gradcheck(lambda x: x * rng.random(), X)
    with pytest.raises(AssertionError, match=r"output\[1\] is nan"), np.errstate(invalid="ignore"):
        gradcheck(np.log, X)
    with pytest.raises(TypeError, match="nothing to differentiate"):
        gradcheck(len, "text")
    with pytest.raises(TypeError, match="must return numbers"):
        gradcheck(lambda x: None, X)
    with pytest.raises(ValueError, match="order"):
        gradcheck(np.sin, X, order=0)


def test_a_rule_that_stores_g_in_a_plain_array():
    def rule(g, out, x, pick=np.argmax):
        d = np.zeros(x.shape)
        d[pick(x)] = g
        return d

    largest = ag.defop(np.max, rule)
    with pytest.warns(UserWarning, match="Only reverse mode"):
        gradcheck(largest, X)
    with pytest.raises(NotImplementedError, match="rule"), pytest.warns(UserWarning):
        gradcheck(lambda x: largest(x) ** 2, X, order=2)
    with pytest.raises(AssertionError, match="is wrong"):
        gradcheck(ag.defop(np.max, lambda *args: rule(*args, np.argmin)), X)


def test_a_rule_that_misuses_g_is_quoted_as_it_ran():
    with pytest.raises(AssertionError, match=f"ignores g: reverse mode gives {np.cos(0.3):.7g} for g = 1"):
        gradcheck(ag.defop(np.sin, lambda g, y, x: np.cos(x)), X)
    with pytest.raises(AssertionError, match="not linear in g"):
        gradcheck(ag.defop(np.sin, lambda g, y, x: abs(g) * np.cos(x)), X)
