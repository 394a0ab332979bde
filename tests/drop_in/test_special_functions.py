"""`autograd_mini.scipy.special` beyond the test table."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import autograd_mini as ag
from autograd_mini.scipy import special


def test_a_term_of_weight_zero_adds_nothing_but_its_weight_has_a_slope():
    a, b = np.array([0.0, 1.0, 1e4]), np.array([2.0, 0.0, 0.0])
    value, by_a = ag.value_and_grad(lambda a: special.logsumexp(a, b=b))(a)
    assert_allclose([value, *by_a], [np.log(2), 1, 0, 0])
    assert_allclose(ag.grad(lambda b: special.logsumexp(a[:2], b=b))(b[:2]), [1 / 2, np.e / 2])


@pytest.mark.filterwarnings("error")
def test_shapes_do_not_matter_at_the_ends():
    def f(p):
        ends = special.gammainc(p[0], [0, np.inf]) + special.betainc(p[0], p[1], [0, 1])
        return np.sum(ends + special.stdtr(p[1], [-np.inf, np.inf]))

    p = np.array([0.5, 3.0])
    assert ag.value_and_grad(f)(p)[0] == 3
    assert not ag.grad(f)(p).any()
    assert not ag.hessian(f)(p).any()


@pytest.mark.parametrize("f", [scipy.special.gammainc, scipy.special.stdtr])
def test_scipys_own_by_a_shape_parameter_names_our_import(f):
    with pytest.raises(NotImplementedError, match="autograd_mini.scipy.special"):
        ag.grad(f)(2.0, 1.0)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("f", [special.ndtr, special.erf, special.erfc, special.log_ndtr])
def test_an_infinite_cut_point_adds_nothing_to_the_slopes(f):
    def total(p, cuts):
        return np.sum(f((cuts - p[0]) / p[1]))

    p, cuts = np.array([0.3, 1.5]), np.array([1, np.inf, np.inf if f is special.log_ndtr else -np.inf])
    for derivative in ag.grad(total), ag.hessian(total), ag.jit(ag.hessian(total), backend="numpy"):
        assert_allclose(derivative(p, cuts), derivative(p, cuts[:1]), equal_nan=False)


def test_what_is_not_supported_raises():
    with pytest.raises(NotImplementedError, match="gammainc.*out="):
        ag.grad(lambda a: special.gammainc(a, 1.0, out=np.empty(())))(2.0)
    with pytest.raises(NotImplementedError, match="order"):
        ag.grad(special.polygamma)(2.0, 1.0)
    with pytest.raises(ValueError, match="multigammaln"):
        ag.grad(special.multigammaln)(0.5, 3)


def test_scipys_array_api_mode():
    script = """
import numpy as np, autograd_mini as ag
from autograd_mini.scipy import special, stats
assert ag.grad(special.expit)(0.0) == 0.25
assert np.isclose(ag.jit(ag.grad(ag.grad(special.gammaln)))(1.0), np.pi**2 / 6)
assert np.isclose(ag.grad(lambda x: stats.gamma.logsf(x, 1) + special.polygamma(0, x))(1.0), np.pi**2 / 6 - 1)
"""
    environment = {**os.environ, "SCIPY_ARRAY_API": "1"}
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2], env=environment)
