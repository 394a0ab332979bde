"""Each rewrite fires where it should, stays away where it must, and keeps what NumPy computes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from programs import recorded

from autograd_mini import nn
from autograd_mini.compiler import simplify
from autograd_mini.compiler.numpy_backend import compile_program
from autograd_mini.core.tensor import apply
from autograd_mini.ops.indexing import SCATTER

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

X = np.array([[1.5, -2.0, 0.25], [3.0, 0.5, -1.0], [-0.75, 2.0, 4.0]])
AWKWARD = np.array([[np.nan, 1.0, -0.0], [np.inf, -2.0, 0.0], [-np.inf, 0.5, 3.0]])
Y = X[::-1] + 1


def updated(x, y):
    """Adds a scatter to an array that was written to, as the gradient of a loop of writes does."""
    x = x.copy()
    x[0, 0] = 1
    return x + apply(SCATTER, y[1, 1].astype(x.dtype), keys=((2, 1),), shape=x.shape)


# A function of two 3×3 matrices, and the steps that are left of it.
REWRITES = {
    "dead code": (lambda x, y: (np.exp(y), x + y)[1], "add"),
    "common subexpression": (lambda x, y: (x * y) / (y * x), "multiply divide"),
    "equal constants": (lambda x, y: (x + X) / (x + X.copy()), "add divide"),
    "constant folding": (lambda x, y: x + np.exp(np.where(True, X, y)), "add"),
    "late broadcast": (lambda x, y: np.exp(np.broadcast_to(x, (2, 3, 3))), "exp broadcast_to"),
    "positive": (lambda x, y: +x.copy(), ""),
    "conjugate of a real": (lambda x, y: np.conjugate(x), ""),
    "same dtype": (lambda x, y: x.astype(x.dtype), ""),
    "two reshapes": (lambda x, y: x.reshape(9).reshape(1, 9), "reshape"),
    "rearranged scalar": (lambda x, y: np.broadcast_to(x.max(), (2, 3)).T[1:], "max broadcast_to"),
    "two transposes": (lambda x, y: x.T.T, ""),
    "transposed product": (lambda x, y: (x.T @ y.T).T, "matmul"),
    "transposed multiple": (lambda x, y: (3 * x.T).T, "multiply"),
    "sum of one": (lambda x, y: x.reshape(9, 1).sum(1, keepdims=True), "reshape"),
    "minus zero": (lambda x, y: -0.0 + (x - 0), ""),
    "integer plus zero": (lambda x, y: 0 + x.argmax() + 0, "reshape argmax"),
    "plus a negative": (lambda x, y: x + -y, "subtract"),
    "a negative plus": (lambda x, y: -x + y, "subtract"),
    "minus a negative": (lambda x, y: x - (-y), "add"),
    "half of twice": (lambda x, y: 0.5 * (x + x), ""),
    "times one": (lambda x, y: np.ones_like(x) * x * 1, ""),
    "times one, wider": (lambda x, y: x * np.ones((2, 3, 3), x.dtype), "broadcast_to"),
    "times minus one": (lambda x, y: -1 * x, "negative"),
    "two signs": (lambda x, y: -x * -y, "multiply"),
    "exact scales": (lambda x, y: 4 * (x * 3), "multiply"),
    "by one": (lambda x, y: (x / 1) ** 1, ""),
    "by minus one": (lambda x, y: x / -1, "negative"),
    "known choice": (lambda x, y: np.where(False, x, y), ""),
    "1×1 matrix": (lambda x, y: np.full((1, 1), 3, x.dtype) @ x[:1], "index multiply"),
    "update of a few entries": (updated, "assign index index add assign"),
    "sign after product": (lambda x, y: -x @ y[0], "index matmul negative"),
    "softmax": (lambda x, y: np.exp(nn.log_softmax(x)), "max subtract exp sum divide"),
}


def simplified(f, *args):
    return simplify.simplify(recorded(f, *args))


@pytest.mark.parametrize("case", REWRITES)
def test_a_rewrite_fires(case):
    f, left = REWRITES[case]
    assert [step.op.name for step in simplified(f, X, Y).steps] == left.split()


def test_every_rule_has_a_case(monkeypatch):
    unused = {rule for rules in simplify.RULES.values() for rule in rules}

    def watched(rule):
        def run(builder, var):
            if (simpler := rule(builder, var)) is not None:
                unused.discard(rule)
            return simpler

        return run

    monkeypatch.setattr(simplify, "RULES", {k: list(map(watched, v)) for k, v in simplify.RULES.items()})
    for f, _ in REWRITES.values():
        simplified(f, X, Y)
    assert not unused


@pytest.mark.parametrize("case", REWRITES)
def test_a_rewrite_keeps_value_shape_dtype_nan_and_inf(case):
    f, _ = REWRITES[case]
    for first, second in ["dd", "ff", "ee", "fd", "df", "ii", "id", "DD"]:
        x, y = (4 * X).astype(first), (4 * Y).astype(second)
        if first == "D" and case == "softmax":
            continue  # not defined
        program = simplified(f, x, y)
        pairs = [(x, y)]
        if first + second in ("dd", "ff", "ee", "fd", "df"):
            pairs += [(AWKWARD.astype(first), y), (x, AWKWARD.T.astype(second))]
        for args in pairs:
            (found,), expected = compile_program(program)(*args), np.asarray(f(*args))
            assert (program.outputs[0].shape, program.outputs[0].dtype) == (expected.shape, expected.dtype)
            limits = np.finfo(np.result_type(expected.dtype, np.float16))
            rounding = 40 * float(limits.eps) if case == "softmax" else 0  # exp magnifies its argument's
            assert_allclose(found, expected, rounding, float(limits.tiny), strict=True)


@pytest.mark.parametrize(
    ("f", "args"),
    [
        (lambda x: 1 / (x + 0), [np.array([-0.0])]),
        (lambda x: 1 / (x - -0.0), [np.array([-0.0])]),
        (lambda z: np.sqrt(0 + z), [np.array([complex(-1, -0.0)])]),
        (lambda x: x * 1024.0 * 1000.0, [np.float16([0, 0.001])]),
        (lambda x: (x * 2.0**-100) @ x, [np.float32([2**80, 2**80])]),
        (lambda x: (x * 2.0**100) @ x, [np.float32([2**-100, 2**-100])]),
        (lambda x, s: (x * s) @ x, [np.float32([2**-100, 2**-100]), 2.0**100]),
        (lambda x: (x * 2.0**-10) @ x, [np.float32([2**66, 2**66])]),
        (lambda x: (x * 2.0**10) @ x, [np.float32([2**-78, 2**-78])]),
        (lambda x, s: (x * s) @ x, [np.full(2, 2.0**-600), 2.0**600]),
        (lambda x, s: x @ (s * x), [np.full(2, 2.0**600), 2.0**-600]),
        (lambda x: x * 0.1 * 3, [np.linspace(1, 2, 50)]),
        (lambda x, n: x + -n, [np.ones(1), np.uint8([1])]),
        (lambda x: x + x, [np.array([True])]),
    ],
)
def test_a_rewrite_that_would_change_the_result_is_not_made(f, args):
    (found,) = compile_program(simplified(f, *args))(*args)
    assert_array_equal(found, f(*args), strict=True)
