"""Corners where it is easy to depart from NumPy, which is the oracle throughout."""

import numpy as np
import pytest

import autograd_mini as ag
from autograd_mini import Tensor

BYTES = np.uint8([200, 3])


@pytest.mark.parametrize(
    "f, x",
    [
        (lambda x: np.left_shift(x, 4, dtype=np.int64), BYTES),
        (lambda x: np.lcm(x, x - 1, dtype=np.int32), BYTES),
        (lambda x: np.invert(x, dtype=np.int16), BYTES),
        (lambda x: np.add(x, 100, dtype=np.uint8), BYTES),
        (lambda x: np.less(x, 300, dtype=bool), BYTES),
        (lambda x: np.floor_divide(x, 0.1, dtype=np.float64), np.float32([1, 2])),
        (lambda x: np.floor(x, dtype=np.float32), np.array([1 - 1e-12])),
        (lambda x: np.ldexp(x, 3, dtype=np.float64), np.float32([3e38])),
        (lambda x: np.absolute(x, dtype=np.float64), np.array([3 + 4j])),
    ],
)
def test_dtype_applies_to_a_ufuncs_inputs(f, x):
    for ours in f(Tensor(x)), ag.jit(f)(x):
        np.testing.assert_array_equal(np.asarray(ours), f(x), strict=True)


@pytest.mark.parametrize("ufunc, dtype", [(np.add, int), (np.less, float), (np.add, bool)])
def test_a_dtype_that_numpy_refuses(ufunc, dtype):
    for x in np.ones(2), Tensor(np.ones(2)):
        with pytest.raises(TypeError):
            ufunc(x, x, dtype=dtype)


def write_after_conj(x):
    y = x * 1.5
    method, function = y.conj(), np.conj(y)
    y += x
    return np.sum(method * 2 + function).real


def fill_a_scalar_and_a_0d_array(x):
    scalar, array = x[0] * 1.5, (x * 2)[1, ...]
    scalar.fill(0.5)
    array.fill(0.5)
    return (scalar + array).real


@pytest.mark.parametrize("f", [write_after_conj, fill_a_scalar_and_a_0d_array])
@pytest.mark.parametrize("x", [np.array([1.0, 2]), np.array([1 + 1j, 2])])
def test_methods_alias_as_in_numpy(f, x):
    assert ag.value_and_grad(f)(x)[0] == ag.jit(f)(x) == f(x)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda a: np.inner(2.0, a), np.arange(4.0).reshape(2, 2)),
        (np.sign, np.array([complex(np.inf, 1), complex(1, -np.inf), 0, 3 + 4j])),
        (lambda x: np.nanvar(x, ddof=2), np.array([1, 2, np.nan])),
        (lambda x: np.nanstd(x, ddof=2), np.array([1, 2])),
        (lambda a: np.linalg.cond(a, "fro"), np.array([np.ones((2, 2)), np.eye(2)])),
        (lambda x: np.quantile(x, 1), np.array([-np.inf, 5])),
        (lambda y: np.interp(np.array([0.0, 0.5]) + 0 * y[0], [0, 1], y), np.array([1, -np.inf])),
    ],
)
def test_a_corner(f, x):
    for ours in f(Tensor(x)), ag.jit(f)(x):
        np.testing.assert_allclose(np.asarray(ours), f(x), strict=True)


def test_subtracting_unsigned_integers_at_indices():
    t = Tensor(np.zeros(2))
    np.subtract.at(t, [0, 0], BYTES)
    assert t.tolist() == [-203, 0]
