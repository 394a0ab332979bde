"""A gradient has its input's shape and dtype and its own memory."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from numpy.testing import assert_array_equal
from promises.support import each_gradient, finite_differences

import autograd_mini as ag
from autograd_mini import Tensor, extend, nn


@each_gradient
@given(mutually_broadcastable_shapes(num_shapes=2, max_dims=3, min_side=0, max_side=3))
def test_broadcasting_and_promotion_are_undone(gradient, shapes):
    x, other = np.ones(shapes.input_shapes[0], np.float32), np.ones(shapes.input_shapes[1])
    uses = np.broadcast(x, other).size / max(x.size, 1)
    assert_array_equal(gradient(lambda x: np.sum(x * other))(x), np.full_like(x, uses), strict=True)


@each_gradient
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.longdouble, np.complex64])
def test_the_dtype_is_kept(gradient, dtype):
    def f(x):
        loss = np.mean(np.abs(np.tanh(2.5 * x) ** 2 + 1 / x))
        assert loss.dtype == np.finfo(dtype).dtype
        return loss

    assert gradient(f)(np.ones(3, dtype)).dtype == dtype


@pytest.mark.parametrize(
    "other", [2, 2.5, True, 1j, np.float64(2), np.int8(2), np.int64(2), np.ones(2), [1, 2]]
)
def test_promotion_is_numpys(other):
    x = np.ones(2, np.float32)
    for f in (np.add, np.power, np.maximum, lambda a, b: b / a, lambda a, b: np.where(a > 0, a, b)):
        assert f(Tensor(x, requires_grad=True), other).dtype == f(x, other).dtype


def test_float32_stays_float32_through_a_network():
    X, W = np.ones((4, 3), np.float32), np.ones((3, 2), np.float32)
    loss, g = ag.value_and_grad(lambda W: nn.cross_entropy(nn.relu(X @ W), [0, 1, 1, 0]))(W)
    assert loss.dtype == g.dtype == np.float32


@each_gradient
@pytest.mark.parametrize(
    "x", [1, 1.0, True, np.int8(1), np.ones(2, int), np.ones(2, np.uint8), np.ones(2, bool)]
)
def test_numbers_and_integers_become_float64(gradient, x):
    assert_array_equal(gradient(lambda x: np.sum((x + x) ** -1))(x), np.full(np.shape(x), -0.5), strict=True)


@each_gradient
@pytest.mark.parametrize("shape", [(), (1,), (1, 1, 1)])
def test_any_output_of_size_one_is_a_scalar(gradient, shape):
    assert_array_equal(gradient(lambda x: (x @ x).reshape(shape))(np.ones(2)), [2, 2])


@each_gradient
def test_a_larger_output_is_refused(gradient):
    with pytest.raises(ValueError, match=r"scalar.*\(2,\)"):
        gradient(np.sin)(np.ones(2))


@pytest.mark.parametrize("wrap", [lambda f: f, ag.jit], ids=["eager", "jit"])
def test_an_unused_input_gets_zeros_from_grad(wrap, backend):
    x = np.ones(2, np.float32)
    assert_array_equal(wrap(ag.grad(lambda a, b: b @ b))(x, x), 0 * x, strict=True)
    assert_array_equal(wrap(ag.grad(lambda a: 3.0))(x), 0 * x, strict=True)


def test_an_unused_leaf_keeps_none_after_backward():
    used, unused = Tensor(1.0, requires_grad=True), Tensor(1.0, requires_grad=True)
    np.where(unused * 2 > 0, used, 0).backward()
    assert type(used.grad) is np.ndarray
    assert unused.grad is None


SHARING = [
    lambda a, b: np.sum(a + b),
    lambda a, b: np.sum(np.sin(a + b)),
    lambda a, b: np.sum(np.sin(a.T + b.reshape(2, 2))),
    lambda a, b: np.sum(np.sin(np.stack([a, b]))),
    lambda a, b: np.sum(a * b),
]


def assert_all_apart(arrays):
    assert all(array.flags.writeable and 0 not in array.strides for array in arrays)
    assert not any(np.shares_memory(a, b) for a, b in itertools.combinations(arrays, 2))


@pytest.mark.parametrize("f", SHARING)
def test_gradients_have_their_own_memory(f, backend):
    a, b = np.eye(2), np.ones((2, 2))
    leaves = Tensor(a, requires_grad=True), Tensor(b, requires_grad=True)
    f(*leaves).backward()
    eager, compiled = ag.grad(f, (0, 1)), ag.jit(ag.grad(f, (0, 1)))
    gradients = [leaves[0].grad, leaves[1].grad, *eager(a, b), *compiled(a, b), *compiled(a, b)]
    assert_all_apart([a, b, *gradients])
    assert np.allclose(gradients[::2], finite_differences(lambda a: f(a, b), a))


def test_a_gradient_is_apart_from_the_seed_and_from_earlier_gradients():
    w, seed = Tensor([1.0, 2.0], requires_grad=True), np.ones(2)
    h = w + 1
    h.retain_grad()
    h.backward(seed, retain_graph=True)
    first = w.grad
    h.backward(seed)
    assert_array_equal([first, w.grad], [[1, 1], [2, 2]])
    assert_all_apart([seed, first, w.grad, h.grad, *ag.vjp(np.add, seed, seed)[1](seed)])


def test_a_gradient_does_not_share_a_buffer_that_is_not_an_array():
    buffer = bytearray(16)
    shares = np.frombuffer(buffer)
    op = extend.Op("foreign", extend.Kind.OPAQUE, np.sum, (lambda g, _y, _x: shares,))
    assert not np.shares_memory(ag.grad(lambda x: extend.apply(op, x))(np.ones(2)), shares)
