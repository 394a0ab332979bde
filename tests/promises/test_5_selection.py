"""What `where` or an index did not select contributes exactly zero."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from promises.support import each_gradient

import autograd_mini as ag

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

X = np.array([-1.0, 0.0, np.nan, 4.0])


def overwritten(x):
    roots = np.sqrt(x)
    roots[:2] = 0
    roots[[2]] = 0
    return roots


def masked_write(x):
    roots = np.sqrt(x)
    roots[~(x > 0)] = 0
    return roots


LAST_ROOT = {  # each adds up to √x₃
    "where": lambda x: np.where(x > 0, np.sqrt(x), 0),
    "else": lambda x: np.where(~(x > 0), 0, np.sqrt(x)),
    "chain": lambda x: np.where(x > 0, np.exp(np.log(x) / 2), 0),
    "nested": lambda x: np.where(x >= 0, np.where(x != 0, x / np.sqrt(x), 0), 0),
    "integer": lambda x: np.sqrt(x)[3],
    "slice": lambda x: np.sqrt(x)[3:],
    "array": lambda x: np.sqrt(x)[[3, 3]] / 2,
    "mask": lambda x: np.sqrt(x)[np.arange(4) == 3],
    "two selections": lambda x: (r := np.sqrt(x))[3] / 2 + np.where(x > 0, r, 0).sum() / 2,
    "rearranged": lambda x: np.sqrt(x).reshape(2, 2).T[::-1][0, 1],
    "joined": lambda x: np.concatenate([np.log(x), np.sqrt(x)])[7],
    "summed": lambda x: np.sqrt(x)[:, None].sum(1)[3],
    "broadcast": lambda x: (np.sqrt(x) * np.ones((3, 1)))[1, 3],
    "sum where": lambda x: np.sum(np.sqrt(x), where=x > 0),
    "overwritten": overwritten,
    "masked write": masked_write,
    "selected outside checkpoint": lambda x: np.where(x > 0, ag.checkpoint(np.sqrt)(x), 0),
    "selected inside checkpoint": lambda x: ag.checkpoint(lambda r: r[3])(np.sqrt(x)),
}
each_selection = pytest.mark.parametrize("f", LAST_ROOT.values(), ids=LAST_ROOT)


@each_gradient
@each_selection
def test_unselected_entries_get_zero(gradient, f):
    assert_allclose(gradient(lambda x: f(x).sum())(X), [0, 0, 0, 0.25], rtol=1e-14)


@each_selection
def test_it_holds_in_forward_mode_and_at_second_order(f):
    def loss(x):
        return f(x).sum()

    assert_allclose(ag.jvp(loss, (X,), (np.ones(4),))[1], 0.25, rtol=1e-14)
    assert_allclose(ag.hessian(loss)(X), np.diag([0, 0, 0, -1 / 32]), rtol=1e-14)
    assert_allclose(ag.hvp(loss)(X, np.ones(4)), [0, 0, 0, -1 / 32], rtol=1e-14)


@each_gradient
def test_a_shared_parameter_is_not_spoilt_by_unselected_data(gradient):
    data = np.tile([np.nan, np.inf, 2.0], 300)
    assert gradient(lambda w: np.where(np.isfinite(data), (w * data) ** 2, 0).sum())(np.array(1.0)) == 2400


@pytest.mark.parametrize("copies", [1, 5], ids=["reverse", "forward"])
def test_one_bad_slope_spoils_no_other_entry_of_a_jacobian(copies):
    jacobian = ag.jacobian(lambda x: np.stack([np.sqrt(x)] * copies))(np.array([0.0, 4.0]))
    assert_array_equal(jacobian, [[[np.inf, 0], [0, 0.25]]] * copies)


def test_many_reads_keep_their_selection():
    def f(x):
        roots = np.sqrt(x)
        return sum(roots[1:].sum() for _ in range(40))

    assert_array_equal(ag.grad(f)(np.r_[-1.0, np.full(500, 4.0)]), np.r_[0, np.full(500, 10.0)])


@each_gradient
@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.sqrt(x) ** 2,
        lambda x: np.where(x >= 0, np.sqrt(x) ** 2, 0),
        lambda x: (r := np.sqrt(x))[1] + r**2,
        lambda x: (r := np.sqrt(x))[1] + r[0] ** 2,
    ],
)
def test_a_zero_cotangent_is_not_a_selection(gradient, f):
    assert np.isnan(gradient(lambda x: f(x).sum())(np.array([0.0, 1.0]))[0])


def test_a_hessian_at_an_optimum():
    def f(x):
        return np.sum(np.where(x > 0, np.log(x), 0) ** 2)

    assert_array_equal(ag.hessian(f)(np.array([1.0, -1.0])), [[2, 0], [0, 0]])
