"""A gradient is right, or the failure is loud."""

import numpy as np
import pytest
from compiler.random_programs import RandomProgram, weighted_sum
from hypothesis import assume, given, note
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from promises.support import by_backward, each_gradient

import autograd_mini as ag
from autograd_mini import Tensor

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@given(st.integers(0, 2**32))
def test_random_programs_match_finite_differences(seed):
    program = RandomProgram(seed, dtypes=["float64"], kinds=["normal"])
    note(program)
    assume(all(np.result_type(value) not in (np.float16, np.float32) for value in program.values.values()))
    args, loss, rng = program.arguments(), weighted_sum(program.f), np.random.default_rng(seed)
    directions = {i: rng.normal(size=np.shape(args[i])) for i in program.argnums}

    def along(step):
        return loss(
            *(np.array(x + step * directions[i]) if i in directions else x for i, x in enumerate(args))
        )

    slope = sum(np.sum(g * v) for g, v in zip(program.gradient(*args), directions.values()))
    central, *one_sided = ((along(b) - along(a)) / (b - a) for a, b in [(-1e-6, 1e-6), (-1e-5, 0), (0, 1e-5)])
    assume(np.isfinite([slope, central, *one_sided]).all())
    doubt = np.ptp([central, *one_sided])
    assume(doubt < 0.01 * (abs(central) + 1))  # near a kink or a pole, the differences have not converged
    assert abs(slope - central) <= doubt + 1e-8 * (abs(along(0)) + abs(central) + 1)


@pytest.mark.parametrize("gradient", [ag.grad, by_backward])
def test_the_gradient_follows_the_branches_that_ran(gradient):
    def f(x):
        while x < 10:
            x = x * x if x > 2 else x + 1
        return x

    assert gradient(f)(4.0) == 8
    assert gradient(f)(1.5) == 4 * 2.5**3


@each_gradient
def test_every_use_of_a_value_counts(gradient):
    def f(x):
        h = x * x
        return np.sum(h * h + h) + x[[0, 0, 1]].sum() + np.concatenate([x, x]).sum()

    x = np.array([2.0, 3.0])
    assert_array_equal(gradient(f)(x), 4 * x**3 + 2 * x + [4, 3])


@each_gradient
@pytest.mark.parametrize(
    ("f", "x"),
    [
        (np.sqrt, 0.0),
        (np.sqrt, -1.0),
        (np.log, 0.0),
        (lambda x: 1 / x, 0.0),
        (lambda x: x**0.5, -1.0),
        (lambda x: x * np.nan, 1.0),
        (np.max, np.nan),
    ],
)
def test_a_slope_that_does_not_exist_is_not_finite(gradient, f, x):
    assert not np.isfinite(gradient(lambda x: np.sum(f(x)))(np.array([x]))).any()


@pytest.mark.parametrize("left", [(2, 1), (1, 1), (1,), (2, 2, 1)])
@pytest.mark.parametrize("right", [(1, 1), (1, 2), (1,)])
def test_a_product_with_zero_keeps_a_nan(left, right):
    assert np.isnan((Tensor(np.full(left, np.nan)) @ np.zeros(right)).numpy()).all()
    assert np.isnan((Tensor(np.zeros(left)) @ np.full(right, np.nan)).numpy()).all()


@each_gradient
def test_float16_gradients_do_not_stall_at_2048(gradient):
    rows = np.ones((5000, 2), np.float16)
    assert_array_equal(gradient(lambda b: np.sum(b + rows))(np.ones(2, np.float16)), [5000, 5000])


def test_more_float16_ties_than_float16_can_count():
    assert_allclose(ag.grad(np.max)(np.ones(2**17, np.float16)), 2.0**-17)


@each_gradient
def test_small_integer_types_do_not_wrap_inside_rules(gradient):
    powers = np.array([0, 1, 2], np.uint8)
    assert_array_equal(gradient(lambda x: np.sum(x**powers))(np.full(3, 3.0)), [0, 1, 6])


def test_a_missing_or_misshapen_rule_raises():
    with pytest.raises(NotImplementedError, match="argument 1"):
        ag.grad(ag.defop(lambda a, b: a * b, lambda g, out, a, b: g * b), 1)(2.0, 3.0)
    with pytest.raises(ValueError, match="shape"):
        ag.grad(ag.defop(lambda x: x.sum(), lambda g, out, x: g))(np.ones(3))
