import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import autograd_mini as ag
from autograd_mini import manual, nn
from autograd_mini.testing import KinkError, check_op, gradcheck, strategies


def test_right_ops_pass():
    check_op(ag.defop(lambda x: x**3, lambda g, y, x: 3 * g * x**2), order=2)
    check_op(np.log, domain=strategies.POSITIVE)
    check_op(np.maximum)
    check_op(np.matmul, strategies.matmul_arrays())
    check_op(np.sum, strategies.arrays((2, 3), dtype=np.complex64), strategies.axes(2))
    check_op(lambda x, n: x**n, strategies.arrays(), 3)


def test_a_model_passes():
    def cost(weights, h, d):
        for W in weights[:-1]:
            h = np.tanh(h @ W.T)
        return nn.cross_entropy(h @ weights[-1].T, d)

    check_op(cost, strategies.networks(max_layers=2))


def test_a_failure_shrinks_to_a_call_that_can_be_pasted():
    magnitude = ag.defop(np.abs, lambda g, y, x: g)
    with pytest.raises(AssertionError, match="is wrong") as caught:
        check_op(magnitude)
    call = str(caught.value).partition("To reproduce: ")[2]
    assert call == "gradcheck(magnitude, np.array(-1.0))"
    with pytest.raises(AssertionError, match="is wrong"):
        eval(call, {"np": np, "gradcheck": gradcheck, "magnitude": magnitude})


def test_each_parameter_gets_an_array():
    times = ag.defop(lambda a, b: a * b, lambda g, y, a, b: g * b, lambda g, y, a, b: g * b)
    with pytest.raises(AssertionError, match=r"In argument 1, ∂output/∂b is wrong"):
        check_op(times)


def test_a_crash_is_shrunk_too_and_keeps_its_dtype():
    flat = ag.defop(lambda x: 2 * x, lambda g, y, x: 2 * g.ravel())
    with pytest.raises(
        AssertionError, match=r"(?s)ValueError.*gradcheck\(flat, np.array\(\[\[1.0\]\], 'float32'\)\)"
    ):
        check_op(flat, strategies.arrays(strategies.shapes(2), dtype=np.float32))


def test_kinks_are_skipped_but_cannot_make_a_check_vacuous():
    check_op(np.abs, st.sampled_from([0.0, 1.0]))
    with pytest.raises(KinkError, match="nothing was checked"):
        check_op(np.abs, st.just(0.0))


def test_bad_input():
    with pytest.raises(TypeError, match="domain="):
        check_op(np.log, strategies.arrays(), domain=(1, 2))
    with pytest.raises(ValueError, match="low < high"):
        check_op(np.log, domain=(0, np.inf))


@given(st.data(), st.sampled_from([strategies.REAL, strategies.UNIT, (1e-9, 2e-9), (-7e8, -1e8)]))
def test_arrays_are_distinct_and_inside_their_domain(data, domain):
    x = data.draw(strategies.arrays(domain=domain))
    assert np.all((domain[0] < x) & (x < domain[1]) & (x != 0))
    assert len(np.unique(x)) == x.size


@given(strategies.broadcastable_arrays(3), strategies.matmul_arrays(), st.data())
def test_numpy_accepts_the_shapes_axes_and_indices(arrays, factors, data):
    x = sum(arrays)
    assert np.isfinite(np.matmul(*factors)).all()
    assert x.sum(data.draw(strategies.axes(x.ndim))).sum() == pytest.approx(x.sum())
    assert np.isin(x[data.draw(strategies.indices(x.shape))], x).all()


@given(strategies.positive_definite())
def test_positive_definite(matrix):
    eigenvalues = np.linalg.eigvalsh(matrix)
    assert np.array_equal(matrix, matrix.T)
    assert 1 - 1e-12 < eigenvalues[0] <= eigenvalues[-1] < len(matrix) + 1


@given(strategies.networks())
def test_networks_fit_the_manual_formulas(network):
    assert [g.shape for g in manual.backprop(*network).grads] == [W.shape for W in network.weights]


def test_only_this_part_needs_hypothesis():
    code = (
        "import sys; sys.modules['hypothesis'] = None\n"
        "from autograd_mini.testing import *\n"
        "gradcheck(abs, 1.0); check_backprop(lambda x: 1, abs, 1.0); print('checked')\n"
        "check_op(abs)"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout.strip() == "checked"
    assert 'pip install ".[testing]"' in result.stderr


def test_the_default_arrays_reach_kinks_far_from_one():
    def relu6(x):
        return np.clip(x, 0, 6)

    check_op(ag.defop(relu6, lambda g, y, x: g * (x > 0) * (x < 6)))
    with pytest.raises(AssertionError, match=r"gradcheck\(f, np.array\(10.0\)\)"):
        check_op(ag.defop(relu6, lambda g, y, x: g * (x > 0)))
    with pytest.raises(AssertionError, match="is wrong"):
        check_op(ag.defop(lambda x: np.where(abs(x) < 0.015, 0, x), lambda g, y, x: g))


def test_overflow_at_a_large_scale_is_no_failure():
    check_op(lambda x: np.exp(x * x))


def test_a_nan_gradient_at_zero_fails_unless_the_slope_is_infinite():
    length = ag.defop(lambda x: np.sqrt(np.sum(x * x)), lambda g, y, x: g * x / y)
    with pytest.raises(AssertionError, match=r"(?s)NaN at an exact zero.*np.array\(0.0\)"):
        check_op(length)
    check_op(length, domain=(1, 2))
    check_op(np.arctan2)


def test_a_warning_is_given_once_and_not_for_each_input():
    with pytest.warns(UserWarning, match="Only reverse mode") as caught:
        check_op(ag.defop(np.sin, lambda g, y, x: np.asarray(g) * np.cos(x)), domain=(1, 2))
    assert [warning.filename for warning in caught] == [__file__]
