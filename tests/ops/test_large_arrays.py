"""Large arrays take other ways through eager mode. NumPy is the oracle for values, and complex steps for slopes."""

import itertools
import os
import platform
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import autograd_mini as ag
from autograd_mini import Tensor, nn
from autograd_mini.array import threads
from autograd_mini.array.bulk import LARGE, entrywise

rng = np.random.default_rng(0)
SHAPES = [(LARGE // 9 + 1, 3, 3), (LARGE // 40 + 2, 2, 20), (41, 53, 17), (3, 5, LARGE // 8)]


@pytest.fixture(autouse=True)
def same_draws_whatever_ran_before():
    rng.bit_generator.state = np.random.default_rng(1).bit_generator.state


def stretched(shape):
    return [
        tuple(n if keep else 1 for n, keep in zip(shape, kept))
        for kept in itertools.product((1, 0), repeat=3)
    ]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_way_of_broadcasting_gives_numpys_bits(shape, dtype):
    for left, right in itertools.product(stretched(shape), repeat=2):
        a, b = rng.normal(size=left).astype(dtype), rng.normal(size=right).astype(dtype)
        expected, kept = a - b, b.copy()
        assert_array_equal((Tensor(a, True) - b).data, expected, strict=True)
        assert_array_equal(entrywise(np.subtract, a, b, spare=a), expected, strict=True)
        assert_array_equal(b, kept)


@pytest.mark.parametrize("other", [2, 2.5, True, 1j, np.float64(3), np.arange(4), np.ones(4, ">f4")])
def test_large_arrays_promote_as_numpy_does(other):
    x = rng.normal(size=(LARGE, 4)).astype(np.float32)
    for f in (lambda x: x * other, lambda x: other - x, lambda x: np.abs(x) ** other):
        assert_array_equal(f(Tensor(x, True)).data, f(x), strict=True)


UNARY = [
    np.negative,
    np.square,
    np.tanh,
    np.sin,
    lambda x: x**3,
    lambda x: 3 * x,
    lambda x: x / -7,
    lambda x: 1e-14 * x,
]
UNARY += [lambda x: np.sqrt(1 + x * x), lambda x: np.exp(-(x**2)), lambda x: x.sum(1, keepdims=True) / 50]
BINARY = [np.add, np.subtract, np.multiply, lambda a, b: a / (2 + np.cos(b))]
steps = st.tuples(st.sampled_from(UNARY + BINARY + BINARY), st.integers(0, 99), st.integers(0, 2))


@given(
    st.sampled_from(SHAPES), st.lists(st.integers(0, 7), min_size=2, max_size=2), st.lists(steps, max_size=7)
)
def test_random_programs_have_the_slopes_of_a_complex_step(shape, layouts, program):
    def f(*values):
        values = list(values)
        for function, i, back in program:
            pair = values[i % len(values)], values[-1 - back]
            values.append(function(*pair) if function in BINARY else function(pair[1]))
        return (values[-1] + values[-2] * values[0]).sum(2).mean()

    draw = np.random.default_rng(1).uniform
    xs = [draw(-1, 1, size) for size in (shape, *(stretched(shape)[i] for i in layouts))]
    leaves = [Tensor(x, True) for x in xs]
    loss = f(*leaves)
    loss.backward(retain_graph=True)
    first = [np.zeros(x.shape) if x.grad is None else x.grad.copy() for x in leaves]
    loss.backward()  # would differ if the first walk had written over a saved value
    for i, (leaf, x, gradient) in enumerate(zip(leaves, xs, first)):
        v = draw(-1, 1, x.shape)
        slope = f(*xs[:i], x + 1e-30j * v, *xs[i + 1 :]).imag / 1e-30
        assert abs(np.sum(gradient * v) - slope) <= 1e-10 * (1e-3 + np.abs(gradient * v).sum())
        assert_array_equal(leaf.data, x)
        if leaf.grad is not None:
            assert_allclose(leaf.grad, 2 * gradient, rtol=1e-12, atol=1e-15 * np.abs(gradient).max())


def test_a_gradient_is_never_a_saved_value_or_another_gradient():
    data = Tensor(rng.normal(size=LARGE))
    expected, (u, v) = data.numpy(), (Tensor(np.ones(LARGE), True) for _ in range(2))
    ((u + v) * data).sum().backward()
    u.grad[:] = 0
    assert_array_equal(v.grad, expected)
    v.grad[:] = 0
    assert_array_equal(data.data, expected)


def test_a_retained_gradient_is_not_written_over():
    x = Tensor(rng.normal(size=LARGE), True)
    y = np.exp(x)
    y.retain_grad()
    (np.sin(y) + y * y).sum().backward()
    assert_allclose(y.grad, np.cos(y.data) + 2 * y.data, rtol=1e-13)
    assert_allclose(x.grad, y.grad * y.data, rtol=1e-13)


@pytest.mark.parametrize("scale", [1e25, 1e-25, 0.0])
def test_an_extreme_factor_is_applied_in_its_turn(scale):
    a = np.full((LARGE // 32, 32), 1 / (scale or 1), np.float32)
    gradient = ag.grad(lambda w: (w * a * a).sum() * scale if scale > 1 else ((w * a) * scale * a).sum())
    assert_allclose(gradient(np.ones(32, np.float32)), len(a) / scale if scale else 0, rtol=1e-4)


def test_selection_holds_on_large_arrays():
    x = rng.normal(size=(LARGE // 4, 8))
    x[::2] = np.abs(x[::2])
    chosen = (x > 0).all(1)
    with np.errstate(invalid="ignore"):
        gradients = ag.grad(lambda x, w: np.where(chosen, (np.sqrt(x) * w).sum(1), 0).sum(), (0, 1))(
            x, np.ones(8)
        )
    assert_allclose(gradients[0], np.where(chosen[:, None], 0.5 / np.sqrt(np.abs(x)), 0), rtol=1e-14)
    assert_allclose(gradients[1], np.sqrt(x[chosen]).sum(0), rtol=1e-12)


def test_a_chain_of_products_works_in_place():
    x = Tensor(rng.normal(size=8 * LARGE), True)
    loss = np.exp(-0.5 * (3 * x - 1) ** 2).sum()
    tracemalloc.start()
    loss.backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.1 * x.nbytes


@pytest.mark.parametrize("transposed", [False, True])
def test_a_matrix_that_multiplies_many_vectors(transposed):
    def f(A, v):
        for i in range(300):
            v = np.tanh((A.T if transposed and i % 2 else A) @ v + v @ A) + 0.1
        return (v * A[0]).sum() + (A * A).sum() * 1e-3

    A, v, direction = rng.normal(size=(50, 50)) / 20, rng.normal(size=50), rng.normal(size=(50, 50))
    assert_allclose(
        np.sum(ag.grad(f)(A, v) * direction), f(A + 1e-30j * direction, v).imag / 1e-30, rtol=1e-10
    )


@pytest.mark.parametrize("width", [1, 2, 3, 12, 70])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_gradient_of_many_picked_rows(width, dtype):
    picks, weights = rng.integers(-40, 40, 9001), rng.integers(9, size=(9001, width)).astype(dtype)
    x, expected = np.ones((100, width), dtype), np.zeros((100, width), dtype)
    x[40:60] = 0  # never picked, so the infinite slope there does not count
    np.add.at(expected, picks, weights / 2)
    assert_array_equal(ag.grad(lambda x: (np.sqrt(x)[picks] * weights).sum())(x), expected, strict=True)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("axis", range(3))
def test_reductions_and_running_sums_along_each_axis(shape, axis):
    x = rng.integers(-99, 99, shape).astype(float)
    x[1, 1, 1] = np.nan
    for view, f in itertools.product(
        (lambda x: x, lambda x: x.transpose(2, 0, 1)), (np.max, np.min, np.sum, np.cumsum)
    ):
        assert_array_equal(f(view(Tensor(x, True)), axis).data, f(view(x), axis), strict=True)


@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize(
    ("spread", "dtype"), [(1, float), (1000, float), (1, np.float32), (1000, np.float32)]
)
def test_a_large_logsumexp(axis, spread, dtype):
    x = (spread * rng.normal(size=(LARGE // 4, 5))).astype(dtype)
    if spread > 1:
        x[3, 2] = -np.inf
    leaf, tolerance = Tensor(x, True), 200 * np.finfo(dtype).eps
    y = nn.logsumexp(leaf, axis)
    y.sum().backward()
    assert y.dtype == dtype
    assert_allclose(y.data, special.logsumexp(x.astype(float), axis), rtol=tolerance, atol=tolerance)
    assert_allclose(leaf.grad, special.softmax(x.astype(float), axis), rtol=tolerance, atol=1e-30)


class TestThreads:
    @pytest.fixture(autouse=True)
    def three_threads(self, monkeypatch):
        monkeypatch.setattr(threads, "thread_count", lambda: 3)

    @pytest.mark.parametrize("shape", [(900_001,), (2, 450_001), (1001, 901)])
    def test_the_bits_are_numpys(self, shape):
        x, row = rng.normal(size=shape), rng.normal(size=shape[-1])
        for f in (np.exp, lambda x: np.tanh(x.T), lambda x: x / row, lambda x: 2 - x):
            assert_array_equal(f(Tensor(x, True)).data, f(x))

    def test_errstate_reaches_every_part(self):
        x = np.ones(900_000)
        x[-1] = -1
        with np.errstate(invalid="raise"), pytest.raises(FloatingPointError):
            np.log(Tensor(x, True))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_large_ops_work_after_a_fork_and_at_exit():
    program = """if True:
        import atexit, os, numpy as np, autograd_mini as ag
        work = lambda: print(ag.grad(lambda x: np.exp(x).sum())(np.zeros(10**6)).sum(), flush=True)
        work()
        if os.fork():
            os.wait()
            atexit.register(work)
        else:
            work()
    """
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert run.stdout.split() == ["1000000.0"] * 3, run.stderr


@pytest.mark.parametrize("p", [3, 4.0, 5, 6, -3, -4])
def test_whole_powers_of_negative_numbers(p):
    x = np.concatenate([rng.normal(size=999), [0.0, -0.0, np.inf, -np.inf, np.nan]])
    with np.errstate(all="ignore"):
        found, expected = (Tensor(x, True) ** p).data, x**p
        assert_allclose(ag.elementwise_grad(lambda x: x**p)(x), p * x ** (p - 1), rtol=1e-15)
    assert_allclose(found, expected, rtol=5e-16)
    assert_array_equal(np.signbit(found[:-1]), np.signbit(expected[:-1]))


@pytest.mark.parametrize("b", [0, -0.0, np.nan, np.float64(2), np.arange(3), np.ones((2, 1, 1), np.float32)])
def test_where_without_a_pattern(b):
    condition, a = rng.random((5000, 3)) < 0.5, rng.normal(size=(5000, 1)).astype(np.float32)
    found, expected = np.where(condition, Tensor(a, True), b).numpy(), np.where(condition, a, b)
    assert (found.dtype, found.shape, found.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())


def test_broadcasting_against_a_transposed_array():
    x, w = rng.normal(size=(3, 22, 900)), rng.normal(size=(900, 22, 1))
    assert_array_equal((w - Tensor(x, True).T).data, w - x.T)


def test_selection_passes_through_running_sums():
    x = rng.uniform(1, 2, (LARGE // 4, 8))
    x[::3, 2] = 0
    chosen = x.all(1)
    with np.errstate(divide="ignore"):
        expected = np.where(chosen[:, None], np.arange(8, 0, -1) / (2 * np.sqrt(x)), 0)
    assert_allclose(
        ag.grad(lambda x: np.where(chosen, np.sqrt(x).cumsum(1).sum(1), 0).sum())(x), expected, rtol=1e-14
    )


def test_the_layout_of_a_result_is_numpys_and_so_are_later_sums():
    x = rng.normal(size=(3, 110, 120))
    views = [
        x,
        x.T.copy().T,
        x[:, ::-1],
        x[:, :, :1],
        x[0].T.copy().T,
        np.broadcast_to(x[0, 0], x.shape),
        2.0,
    ]
    for a, b in itertools.product(views[:-1], views):
        assert entrywise(np.divide, a, b).strides == np.divide(a, b).strides


def test_many_reads_of_one_slice_add_up_in_float16():
    x = Tensor(np.zeros(400_000, np.float16), requires_grad=True)
    sum(x[:300].sum() for _ in range(3000)).backward()
    assert x.grad[0] == 3000


def test_picked_rows_in_another_byte_order():
    picks, weights = np.arange(2000) % 5, rng.normal(size=(2000, 4))
    gradient = ag.grad(lambda x: (x.astype(">f8")[picks] * weights).sum())(np.ones((5, 4)))
    assert_allclose(gradient, weights.reshape(400, 5, 4).sum(0), rtol=1e-12)


def test_a_float32_gradient_that_fits_only_with_the_scale_of_a_mean():
    x, rates = np.zeros(40_000, np.float32), np.full(40_000, 100, np.float32)
    x[0] = 0.85
    expected = np.exp(85.0) * 100 / 40_000
    assert_allclose(ag.grad(lambda x: np.exp(x * rates).mean())(x)[0], expected, rtol=1e-4)
    assert_allclose(
        ag.grad(lambda k: np.exp(k * (x * rates)).mean())(np.float32(1)), expected * 0.85, rtol=1e-4
    )
    assert_allclose(ag.grad(lambda x: (1 / x).mean())(rates * np.float32(1e-22)), -1e40 / 40_000, rtol=1e-4)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators have rules of their own")
def test_a_repeated_gradient_reuses_its_memory():
    program = """if True:
        import resource, numpy as np, autograd_mini as ag
        gradient, x = ag.grad(lambda x: (np.sin(x) * np.exp(x) * np.cos(x)).sum()), np.ones(50_000)
        for _ in range(5):
            before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            gradient(x)
        print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
    """
    assert int(subprocess.check_output([sys.executable, "-c", program])) < 98  # the pages of one such array
