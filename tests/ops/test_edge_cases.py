"""Inputs at which autodiff libraries go wrong, with derivatives worked out by hand."""

# ruff: noqa: E501
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import autograd_mini as ag
from autograd_mini import Tensor

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
inf, nan = np.inf, np.nan
ONE_TO_FOUR = np.arange(1.0, 5.0)

# Each case is (f, x, the gradient of the sum of f), and maybe the Hessian.
# fmt: off
SHAPES = {
    "broadcast both ways": (lambda x: x**2 * np.arange(8.0).reshape(2, 1, 4), [[1], [-2], [0.5]], [[56], [-112], [28]]),
    "einsum with a repeated index": (lambda x: np.einsum("kk,kj->j", x, [[1, 2], [3, 5]]), [[1, 2], [3, 4]], [[3, 0], [0, 8]]),
    "einsum with an index three times": (lambda x: np.einsum("iii", x), np.ones((2, 2, 2)), [[[1, 0], [0, 0]], [[0, 0], [0, 1]]]),
    "einsum stretches a contracted axis": (lambda x: np.einsum("i,i", x, ONE_TO_FOUR), [2], [10]),
    "vectors around a square matrix": (lambda x: np.array([1, -2]) @ (x @ np.array([3, 5])), [[1, 2], [3, 4]], [[3, 5], [-6, -10]]),
    "tensordot with a negative axis": (lambda x: np.tensordot(x, np.arange(6).reshape(3, 2), ([-1], [0])) ** 2, [[1, 2, 3], [-1, 0, 0.5]], [[44, 196, 348], [3, 17, 31]]),
    "tile adds axes": (lambda x: np.tile(x, (2, 1, 2)) * np.arange(16).reshape(2, 2, 4), [[1, 2], [3, 4]], [[20, 24], [36, 40]]),
    "sort down columns": (lambda x: np.sort(x, axis=0) * np.arange(1, 7).reshape(3, 2), [[3, 1], [1, 5], [2, 0]], [[5, 4], [1, 6], [3, 2]]),
    "repeated indices": (lambda x: x[np.array([2, 0, 2, -1])] * ONE_TO_FOUR, [5, 6, 7], [2, 0, 8]),
    "overlapping windows": (lambda x: sliding_window_view(x, 2), [1, 2, 3], [1, 2, 1]),
    "pad wider than the array": (lambda x: np.pad(x, (4, 0), "reflect"), [1, 2], [3, 3]),
}
EMPTY = {
    "broadcast into nothing": (lambda x: x[:, None] + np.zeros((3, 0)), [1, 2, 3], [0, 0, 0]),
    "new axis on a 0-d array": (lambda x: x[None] * np.array([1, 2, 4]), 3, 7),
    "product of nothing": (lambda x: np.prod(x[:0]) * x, [2, 3], [1, 1]),
    "running product of nothing": (lambda x: np.cumprod(x[:0]), [2, 3], [0, 0]),
    "dot of nothing": (lambda x: np.dot(x[:0], x[:0]) + x, [2, 3], [1, 1]),
    "median of a 0-d array": (np.median, 3, 1),
}
MASKS = {
    "dead square root": (lambda x: np.where(x > 0, np.sqrt(x), 3 * x), [-2, 9], [3, 1 / 6]),
    "Hessian at the optimum": (lambda x: np.where(x > 0, np.log(x), 0) ** 2, [1, -1], [0, 0], [[2, 0], [0, 0]]),
    "select": (lambda x: np.select([x > 1, x < 0], [np.log(x), np.sqrt(-x)]), [2, -4, 0], [0.5, -0.25, 0]),
    "choose": (lambda x: np.choose([0, 1], [np.sqrt(x), x]), [4, -1], [0.25, 1]),
    "clip": (lambda x: np.clip(np.log(x), -5, 5), [0, 2], [0, 0.5], [[0, 0], [0, -0.25]]),
    "clip on one side": (lambda x: np.clip(np.sqrt(x), 1, None), [0, 4], [0, 0.25]),
    "through clip": (lambda x: np.clip(np.sqrt(x), 0, 5)[1], [-1, 4], [0, 0.25]),
    "through sort": (lambda x: np.sort(np.sqrt(x))[0], [-1, 4], [0, 0.25]),
    "through cumsum": (lambda x: np.cumsum(np.sqrt(x))[1], [1, 4, -1], [0.5, 0.25, 0], np.diag([-1 / 4, -1 / 32, 0])),
    "through pad": (lambda x: np.pad(np.sqrt(x), 2, "edge")[:3], [4, -1], [0.75, 0]),
    "through roll and tile": (lambda x: np.tile(np.roll(np.sqrt(x), 1), 2)[1::2], [4, -1], [0.5, 0]),
    "through diff": (lambda x: np.diff(np.sqrt(x))[0], [1, 4, -1], [-0.5, 0.25, 0]),
    "through prod": (lambda x: np.prod(np.sqrt(x), 1)[0], [[1, 4], [-1, 0]], [[1, 0.25], [0, 0]]),
    "through std": (lambda x: np.std(x, 1)[0], [[1, 3], [nan, 0]], [[-0.5, 0.5], [0, 0]]),
    "triu": (lambda x: np.triu(np.log(x)), [[1, 2], [0, 4]], [[1, 0.5], [0, 0.25]]),
    "trace": (lambda x: np.trace(np.log(x)), [[1, 0], [0, 4]], [[1, 0], [0, 0.25]]),
    "einsum's diagonal": (lambda x: np.einsum("ii", np.log(x)), [[1, 0], [0, 4]], [[1, 0], [0, 0.25]]),
    "delete": (lambda x: np.delete(np.log(x), 0), [0, 2], [0, 0.5]),
    "median": (lambda x: np.median(np.log(x)), [0, 2, 4], [0, 0.5, 0]),
    "where= in prod": (lambda x: np.prod(np.sqrt(x), where=x > 0), [-1, 4], [0, 0.25]),
    "where= in var": (lambda x: np.var(np.sqrt(x), where=x > 0), [-1, 1, 9], [0, -0.5, 1 / 6]),
    "interp beyond its ends": (lambda x: np.interp(np.log(x), [0, 2], [0, 4]), [0, 2], [0, 1]),
}
GAPS = {
    "nansum": (lambda x: np.nansum(np.sqrt(x)), [-1, 4], [0, 0.25], [[0, 0], [0, -1 / 32]]),
    "nanmean": (lambda x: np.nanmean(x**2), [nan, 1, 3], [0, 1, 3]),
    "nanprod": (np.nanprod, [nan, 2, 3], [0, 3, 2]),
    "nanvar": (np.nanvar, [nan, 1, 3], [0, -1, 1], [[0, 0, 0], [0, 0.5, -0.5], [0, -0.5, 0.5]]),
    "nanstd": (np.nanstd, [nan, 1, 3], [0, -0.5, 0.5]),
    "nanmax": (lambda x: np.nanmax(np.sqrt(x)), [-1, 4, 4], [0, 0.125, 0.125]),
    "nanmedian": (lambda x: np.nanmedian(np.sqrt(x)), [-1, 1, 4], [0, 0.25, 0.125]),
    "nancumsum": (lambda x: np.nancumsum(np.sqrt(x)), [4, -1], [0.5, 0]),
    "nan_to_num": (lambda x: np.nan_to_num(np.sqrt(x)), [-1, 4], [0, 0.25]),
    "fmax": (lambda x: np.fmax(np.sqrt(x), 1), [-1, 4], [0, 0.25]),
    "a row of NaN in nanmean": (lambda x: np.nansum(np.nanmean(x, 1)), [[nan, nan], [1, nan]], [[0, 0], [1, 0]]),
    "a row of NaN in nanmin": (lambda x: np.nansum(np.nanmin(x, 1)), [[nan, nan], [1, nan]], [[0, 0], [1, 0]]),
}
KINKS = {
    "max of duplicates": (lambda x: np.max(np.concatenate([x, x])) + np.sum(np.maximum(x, x)), [1, 4, 2], [1, 2, 1]),
    "softplus by hand": (lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))), [0, 2], [0.5, 0.8807970779778823]),
    "norm at zero": (np.linalg.norm, [0, 0, 0], [0, 0, 0]),
    "std of constants": (np.std, [2.5, 2.5, 2.5], [0, 0, 0]),
    "std of constants whose mean rounds": (np.std, [0.1, 0.1, 0.1], [0, 0, 0]),
    "nanstd of constants": (np.nanstd, [2, nan, 2], [0, 0, 0]),
    "hypot at zero": (lambda x: np.hypot(x[0], x[1]), [0, 0], [0, 0], np.diag([np.nan, np.nan])),
    "fabs at zero": (np.fabs, [0, -1], [0, -1]),
    "clip on its bounds": (lambda x: np.clip(x, 0, 1), [0, 0.5, 1, 2], [0.5, 1, 0.5, 0]),
    "clip between equal bounds": (lambda x: np.clip(x, x, x), [1], [1]),
    "clip between crossed bounds": (lambda x: np.clip(x[0], x[1], x[2]), [0, 2, 1], [0, 0, 1]),
    "fmin of a tie": (lambda x: np.fmin(x[0], x[1]), [1, 1], [0.5, 0.5]),
    "ptp of ties": (np.ptp, [1, 1, 3, 3], [-0.5, -0.5, 0.5, 0.5]),
    "running maximum of ties": (lambda x: np.maximum.accumulate(x)[-1], [2, 1, 2, 2], [1 / 3, 0, 1 / 3, 1 / 3]),
    "a smooth function of sorted ties": (lambda x: np.sort(x) ** 2, [1, 1], [2, 2], 2 * np.eye(2)),
    "logaddexp of a tie": (lambda x: np.logaddexp(x[0], x[1]), [1, 1], [0.5, 0.5], [[0.25, -0.25], [-0.25, 0.25]]),
    "angle of a real number": (np.angle, [0, -1], [0, 0]),
    "interp at its end points": (lambda x: np.interp(x, [0, 1], [0, 3]), [0, 1], [3, 3]),
    "quantile at its end points": (lambda x: np.quantile([1, 2, 4], x), [0, 1], [2, 4]),
}
ZEROS = {
    "prod": (lambda x: np.prod(x, axis=1), [[2, 0, 5], [0, 0, 3], [1, 2, 3]], [[0, 10, 0], [0, 0, 0], [6, 3, 2]]),
    "prod with one zero": (np.prod, [2, 0, 5], [0, 10, 0], [[0, 5, 0], [5, 0, 2], [0, 2, 0]]),
    "prod with two zeros": (np.prod, [0, 0, 3], [0, 0, 0], [[0, 3, 0], [3, 0, 0], [0, 0, 0]]),
    "prod that underflows": (np.prod, [1e-200, 1e-200], [1e-200, 1e-200]),
    "cumprod": (np.cumprod, [3, 0, 2, 0, 5], [1, 9, 0, 0, 0]),
    "cumprod with two zeros": (np.cumprod, [0, 0, 2], [1, 0, 0], [[0, 3, 0], [3, 0, 0], [0, 0, 0]]),
    "polynomial": (lambda x: x ** np.arange(4.0), [0], [1], [[2]]),
    "polyval": (lambda x: np.polyval([1, 1, 1, 1], x), [0], [1], [[2]]),
    "vander": (lambda x: np.vander(x, 4), [0], [1], [[2]]),
    "float_power": (lambda x: np.float_power(x, [0, 1, 2]), [0], [1], [[2]]),
    "negative base": (lambda x: x ** np.array([3.0, 2, -1]), [-2, -3, -4], [12, -6, -0.0625]),
    "sinc": (np.sinc, [0, 1e-9], [0, -(np.pi**2) / 3e9], -(np.pi**2) / 3 * np.eye(2)),
}
TAILS = {
    "logaddexp of two -inf": (lambda x: np.logaddexp(np.logaddexp(x[0] - inf, x[1] - inf), x[2]), [1, 2, 3], [0, 0, 1], np.zeros((3, 3))),
    "logaddexp2 of two -inf": (lambda x: np.logaddexp2(np.logaddexp2(x[0] - inf, x[1] - inf), x[2]), [1, 2, 3], [0, 0, 1]),
    "running logaddexp from -inf": (lambda x: np.logaddexp.accumulate(x - [inf, inf, 0])[-1], [1, 2, 3], [0, 0, 1]),
    "logaddexp of huge numbers": (lambda x: np.logaddexp(x[0], x[1]), [1e17, 1e17], [0.5, 0.5]),
    "logaddexp's tail": (lambda x: np.logaddexp(0, x), [-700, 800], [np.exp(-700), 1]),
    "expm1's tail": (np.expm1, [-45], [2.8625185805493937e-20]),
    "arcsinh of a huge number": (np.arcsinh, [1e200], [1e-200]),
    "arccosh of a huge number": (np.arccosh, [1e200], [1e-200]),
    "arctanh next to 1": (np.arctanh, [1 - 2.0**-30], [2.0**29 / (1 - 2.0**-31)]),
    "hypot of huge numbers": (lambda x: np.hypot(x[0], x[1]), [3e200, 4e200], [0.6, 0.8]),
    "arctan2 of tiny numbers": (lambda x: np.arctan2(x[0], x[1]), [3e-200, 4e-200], [1.6e199, -1.2e199]),
    "var far from zero": (np.var, [1e9 - 1, 1e9 + 1], [-1, 1]),
}
MATRICES = {
    "det of a singular matrix": (np.linalg.det, [[0, 2], [0, 3]], [[3, 0], [-2, 0]]),
    "cholesky reads one triangle": (lambda x: np.linalg.cholesky(x)[1, 0], [[4, 2], [2, 5]], [[-0.125, 0], [0.5, 0]]),
    "complex norm": (lambda x: np.linalg.norm(x * np.array([1 + 2j, 3j])), [1, 2], np.array([5, 18]) / 41**0.5),
}
SHAPED_BY_DATA = {
    "boolean index": (lambda x: x[x > 0] ** 2, [[1, -2], [-3, 4]], [[2, 0], [0, 8]]),
    "boolean index after log": (lambda x: np.log(x)[x > 0.25], [0, 0.5, 4], [0, 2, 0.25]),
    "compress after log": (lambda x: np.compress(x > 0, np.log(x)), [0, 2], [0, 0.5]),
}
# The chain rule cannot reach these values. NaN or an error will do, but no other number.
RIGHT_OR_LOUD = {
    "x times its root": (lambda x: x * x**0.5, [0, 4], [0, 3]),
    "root squared": (lambda x: np.sqrt(x) ** 2, [0, 4], [1, 1]),
    "cube root cubed": (lambda x: np.cbrt(x) ** 3, [0, 8], [1, 1]),
    "sigmoid by hand": (lambda x: 1 / (1 + np.exp(-x)), [-800, 0, 800], [0, 0.25, 0]),
    "an eigenvector beside repeated eigenvalues": (lambda x: np.sum(np.linalg.eigh((x + x.T) / 2)[1][:, -1]) ** 2, np.diag([2, 2, 5]), np.array([[0, 0, 1], [0, 0, 1], [1, 1, 0]]) / 3),
    "an array of Tensors": (lambda x: np.sum(np.array([x[0] * x[1], x[1]])) + np.sum(x), [2, 3], [4, 4]),
    "asarray": (lambda x: np.asarray(x) * x, [2, 3], [4, 6]),
    "a Tensor as a fill value": (lambda x: np.full_like(np.ones(2), x[0]) + x, [2, 3], [3, 1]),
    "a Tensor as a padding value": (lambda x: np.pad(np.ones(2), 1, constant_values=x[0]) + x[1], [2, 3], [2, 4]),
    "a Tensor as a start": (lambda x: np.arange(x[0], 3.5, like=x), [2], [2]),
}
# fmt: on
EXACT = SHAPES | EMPTY | MASKS | GAPS | KINKS | ZEROS | TAILS | MATRICES


@pytest.fixture(params=["eager", "numpy", "native"])
def run(request, monkeypatch):
    if request.param == "eager":
        return lambda f: f
    monkeypatch.setenv("AUTOGRAD_MINI_BACKEND", request.param)
    return ag.jit


def assert_close(actual, expected):
    """Relative to the largest entry, so that tails count."""
    scale = np.max(np.abs(expected)) or 1
    np.testing.assert_allclose(actual, expected, rtol=1e-12, atol=0 if np.all(expected) else 1e-14 * scale)


def check(run, f, x, gradient, hessian=None):
    x = np.array(x, float)
    value, found = run(ag.value_and_grad(lambda x: np.sum(f(x))))(x)
    assert_close(value, np.sum(f(x)))
    assert_close(found, gradient)
    if hessian is not None:
        assert_close(run(ag.hessian(lambda x: np.sum(f(x))))(x), hessian)


@pytest.mark.parametrize("name", EXACT)
def test_exact(name, run):
    check(run, *EXACT[name])


@pytest.mark.parametrize("name", SHAPED_BY_DATA)
def test_shaped_by_data(name):
    check(lambda f: f, *SHAPED_BY_DATA[name])
    check(ag.jit, *SHAPED_BY_DATA[name])


@pytest.mark.parametrize("name", RIGHT_OR_LOUD)
def test_right_or_loud(name, run):
    f, x, gradient = RIGHT_OR_LOUD[name]
    try:
        found = run(ag.grad(lambda x: np.sum(f(x))))(np.array(x, float))
    except TypeError as error:
        assert "Tensor" in str(error) or "jit" in str(error)
    else:
        assert_close(np.where(np.isfinite(found), found, gradient), gradient)


@pytest.mark.parametrize("function", [np.median, lambda x: np.quantile(x, 0.1), np.ptp, np.std])
def test_a_nan_is_not_hidden(function):
    assert np.isnan(function(Tensor([1.0, nan, 2.0, 3.0, 4.0])).item())


@pytest.mark.parametrize(
    "copy",
    [
        lambda x: np.array(x, like=x),
        lambda x: np.roll(x, 0),
        lambda x: np.pad(x, 0),
        lambda x: np.tile(x, 1),
        lambda x: np.diag(x)[1],
        np.nan_to_num,
    ],
)
def test_a_copy_of_an_argument_can_be_written_to(copy, run):
    def f(x):
        y = copy(x)
        y[0] = 3 * x[1]
        return np.sum(y * x)

    assert_close(run(ag.grad(f))(np.array([1.0, 2.0])), [6, 7])


METHODS = {
    **dict.fromkeys(["sum", "mean", "prod", "var", "std", "max", "min", "cumsum", "cumprod"], (1,)),
    **dict.fromkeys(
        ["all", "any", "argmax", "argmin", "argsort", "round", "trace", "diagonal", "take"], (1,)
    ),
    **dict.fromkeys(["ravel", "flatten", "squeeze", "transpose", "conj", "copy", "nonzero"], ()),
    "dot": ([1, 2, 3],),
    "repeat": (2, 0),
    "clip": (2, 4),
    "swapaxes": (0, 1),
    "reshape": (3, 2),
}


@pytest.mark.parametrize("name", METHODS)
def test_a_method_gives_what_ndarrays_gives(name):
    x = np.array([[3.25, 1, 4], [1.5, 5, 9]])
    ours, theirs = (getattr(a, name)(*METHODS[name]) for a in (Tensor(x), x))
    np.testing.assert_allclose(np.asarray(ours), theirs, rtol=1e-14, strict=True)


INTEGER_CALLS = [
    *(
        np.prod,
        np.cumsum,
        np.cumprod,
        np.var,
        np.std,
        np.median,
        np.average,
        np.nanmean,
        np.nansum,
        np.nanmax,
    ),
    *(
        np.cov,
        np.gradient,
        np.trapezoid,
        np.diff,
        np.trace,
        np.triu,
        np.sinc,
        np.modf,
        np.round,
        np.nan_to_num,
    ),
    lambda x: np.quantile(x, 0.3),
    lambda x: np.percentile(x, [30], method="lower"),
    lambda x: np.einsum("ij,ij", x, x),
    lambda x: np.vecdot(x, x),
    lambda x: np.clip(x, 2, 4.5),
    lambda x: np.clip(x, -1000, 1000),
    lambda x: np.pad(x, 2, "mean"),
    lambda x: np.pad(x, 2, "linear_ramp"),
    lambda x: np.pad(x, 4, "reflect", reflect_type="odd"),
    lambda x: np.interp(x, [0, 9], [1, 2]),
    lambda x: np.linspace(x, 20, 4, dtype=int),
    lambda x: np.insert(x, 1, 2.5),
    lambda x: np.float_power(x, -1),
]


@pytest.mark.parametrize("dtype", [np.int64, np.int8, np.uint8])
def test_integer_data_gives_what_numpy_gives(dtype):
    x = np.array([[3, 1, 4], [1, 5, 9]], dtype)
    for f in INTEGER_CALLS:
        np.testing.assert_allclose(np.asarray(f(Tensor(x))), f(x), rtol=1e-12, strict=True, err_msg=repr(f))


@pytest.mark.parametrize(
    ("f", "error", "cause"),
    [
        (lambda x: np.pad(x, 1, lambda *_: None), ValueError, "mode"),
        (lambda x: np.pad(x, 1, "edge", constant_values=1), ValueError, "constant_values"),
        (lambda x: np.pad(x, -1), ValueError, "negative"),
        (lambda x: np.sort(x, order="a"), ValueError, "order="),
        (lambda x: np.quantile(x, 1.5), ValueError, "range"),
        (lambda x: np.quantile(x, 0.5, method="best"), ValueError, "method"),
        (lambda x: np.quantile(x, 0.5, weights=[1, 1, 1]), ValueError, "weights"),
        (lambda x: np.var(x, ddof=1, correction=1), ValueError, "only one"),
        (lambda x: np.average(x, weights=[1, -1, 0]), ZeroDivisionError, "sum to zero"),
        (lambda x: np.cov(x, fweights=[1, -1, 1]), ValueError, "negative"),
        (lambda x: np.einsum("ij", x), ValueError, "subscripts"),
        (lambda x: np.einsum("i,i", x, x[:2]), ValueError, "do not fit"),
        (lambda x: np.einsum("i->j", x), ValueError, "output"),
        (lambda x: np.tensordot(x, x[:2], 1), ValueError, "cannot pair"),
        (lambda x: np.take(x, 3), IndexError, "bounds"),
        (lambda x: np.split(x, 2), ValueError, "equal"),
        (lambda x: np.insert(np.arange(3), 1, x), TypeError, "gradient"),
        (lambda x: np.hypot(x, x, where=x > 1), TypeError, "where="),
        (lambda x: np.histogram(x), TypeError, "histogram has no rule"),
    ],
)
def test_a_bad_argument_is_named(f, error, cause):
    with pytest.raises(error, match=cause):
        f(Tensor([1.0, 2.0, 3.0], requires_grad=True))
