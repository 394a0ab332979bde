"""`autograd_mini.numpy` beyond the test table."""

import pickle

import numpy
import pytest
from numpy.testing import assert_allclose

import autograd_mini as ag
import autograd_mini.numpy as np


@pytest.mark.parametrize(
    "create",
    [
        lambda: np.zeros((2, 2)),
        lambda: np.ones((2, 2)),
        lambda: np.empty((2, 2)),
        lambda: np.eye(2),
        lambda: np.identity(2),
        lambda: np.full((2, 2), 3.0),
        lambda: np.zeros_like([[1.0, 2], [3, 4]]),
        lambda: np.ones_like([[1.0, 2], [3, 4]]),
        lambda: np.empty_like([[1.0, 2], [3, 4]]),
        lambda: np.full_like([[1.0, 2], [3, 4]], 5),
    ],
)
def test_a_new_array_can_be_assigned_into_inside_a_transform(create):
    def f(x):
        a = create()
        assert isinstance(a, np.ndarray)
        a[0], a[1] = x, x[0] * x[1]
        a[1, 1] += x[0]
        return np.sum(a)

    x = numpy.array([2.0, 3.0])
    assert type(create()) is numpy.ndarray
    assert f(x) == 19
    assert_allclose(ag.grad(f)(x), [8, 5])
    assert_allclose(ag.jit(ag.hessian(f), backend="numpy")(x), [[0, 2], [2, 0]])
    assert_allclose(ag.vmap(f)(numpy.stack([x, 0 * x])), [19, 0])


def test_indices_and_masks_stay_plain():
    def f(x):
        chosen = np.zeros(2, bool)
        chosen[1] = True
        return np.sum(x * numpy.array([5, 7])[chosen])

    assert ag.grad(f)(1.0) == 7


def test_all_else_is_numpys():
    from autograd_mini.numpy.linalg import norm
    from autograd_mini.numpy.random import default_rng

    assert (np.exp, np.ndarray, norm, default_rng) == (
        numpy.exp,
        numpy.ndarray,
        numpy.linalg.norm,
        numpy.random.default_rng,
    )
    assert np.array(["a", None]).dtype == object
    assert np.r_["1,2,0", [1, 2], [3, 4]].tolist() == [[1, 3], [2, 4]]
    assert pickle.loads(pickle.dumps(np.sum)) is np.sum


def test_a_directive_raises_by_name():
    with pytest.raises(NotImplementedError, match="r_.*'0,2'"):
        ag.grad(lambda x: np.r_["0,2", x, x].sum())(numpy.ones(2))
