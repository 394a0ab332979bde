"""Mutation never misleads."""

import numpy as np
import pytest
from hypothesis import given, note
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from promises.mutating_programs import mutating_program
from promises.support import Memory, each_gradient, finite_differences

import autograd_mini as ag
from autograd_mini import Tensor


def with_backward(f, x):
    x = Tensor(x, requires_grad=True)
    loss = f(x)
    loss.backward()
    return float(loss), np.zeros(x.shape) if x.grad is None else x.grad


def compiled(backend):
    def run(f, x):
        step = ag.jit(ag.value_and_grad(f), backend=backend)
        step(x + 1)
        return ag.jit(f, backend=backend)(x), step(x)[1]

    return run


RUNNERS = {
    "backward": with_backward,
    "grad": lambda f, x: ag.value_and_grad(f)(x),
    "jit-numpy": compiled("numpy"),
    "jit-native": compiled("native"),
    "vmap-of-grad": lambda f, x: [out[1] for out in ag.vmap(ag.value_and_grad(f))(np.stack([x + 1, x]))],
    "grad-of-vmap": lambda f, x: ag.value_and_grad(lambda x: ag.vmap(f)(np.stack([x + 1, x]))[1])(x),
    "checkpoint": lambda f, x: ag.value_and_grad(ag.checkpoint(f))(x),
}


@pytest.mark.parametrize("run", RUNNERS.values(), ids=RUNNERS)
@given(seed=st.integers(0, 2**32), layout_dependent=st.booleans())
def test_programs_with_views_and_writes_equal_numpy(run, seed, layout_dependent):
    f, text = mutating_program(seed, layout_dependent)
    note(text)
    x = np.random.default_rng(seed).uniform(-1, 1, (3, 4))
    try:
        value, gradient = run(f, x)
    except RuntimeError as error:
        assert layout_dependent and "may share memory" in str(error)
        return
    assert_allclose(value, f(x), rtol=1e-11, atol=1e-11)
    expected = finite_differences(f, x, step=1e-5)
    assert_allclose(gradient, expected, atol=1e-7 * (1 + np.abs(expected).max()))


def read_only_view(a):
    return np.broadcast_to(a, a.shape)


scale = ag.defop(lambda x, c: x * np.ravel(c), lambda g, out, x, c: g * np.ravel(c))


@pytest.mark.parametrize("size", [3, 5000])
@pytest.mark.parametrize(
    "use",
    [
        lambda w, a: w * a,
        lambda w, a: a @ w,
        lambda w, a: w / a,
        lambda w, a: w * a[::-1],
        lambda w, a: w * read_only_view(a),
        lambda w, a: w * memoryview(a),
        lambda w, a: w * Tensor(a),
        lambda w, a: w * np.stack([w, a])[1],
        lambda w, a: scale(w, a),
        lambda w, a: scale(w, [a]),
        lambda w, a: scale(w, (a,)),
        lambda w, a: scale(w, c=a),
        lambda w, a: scale(w, c=(a,)),
        lambda w, a: ag.checkpoint(lambda w: w * a)(w),
        lambda w, a: ag.checkpoint(np.multiply)(w, a),
        lambda w, a: ag.vmap(np.multiply)(w, a),
        lambda w, a: ag.vmap(lambda w: w * a)(w[None]),
        lambda w, a: ag.jit(lambda w, a: w * a)(w, a),
        lambda w, a: ag.grad(lambda x: np.sum(x * x * w))(a) / 2,
    ],
)
def test_changing_an_array_after_use_leaves_the_gradient(use, size):
    w, a = Tensor(np.ones(size), requires_grad=True), np.ones(size)
    loss = use(w, a).sum()
    a *= 7
    loss.backward()
    assert_array_equal(w.grad, 1)


@pytest.mark.parametrize("index", [[0, 0], np.array([0, 0]), Tensor([0, 0])], ids=lambda i: type(i).__name__)
def test_changing_an_index_after_use_leaves_the_gradient(index):
    w = Tensor([1.0, 2.0], requires_grad=True)
    h = w * 1
    h[index] = 0
    loss = w[index].sum() + 10 * h.sum()
    index[1] = 1
    loss.backward()
    assert_array_equal(w.grad, [2, 10])


def test_changing_a_mask_after_use_leaves_the_gradient():
    w = Tensor([1.0, 2.0], requires_grad=True)
    mask = w > 1.5
    loss = np.where(mask, w, 0).sum() + w[mask].sum() + np.sum(w, where=mask)
    mask[:] = [True, False]
    loss.backward()
    assert_array_equal(w.grad, [0, 3])


def test_a_reused_batch_buffer():
    w, buffer, loss = Tensor([1.0, 1.0], requires_grad=True), np.empty(2), 0
    for batch in ([1, 2], [30, 40]):
        buffer[:] = batch
        loss = loss + buffer @ w
    loss.backward()
    assert_array_equal(w.grad, [31, 42])


@pytest.mark.parametrize(
    "change",
    [
        lambda c: c.__setitem__(0, 5),
        lambda c: c.__imul__(5),
        lambda c: c.numpy().fill(5),
        lambda c: c.data.fill(5),
        lambda c: np.asarray(c).fill(5),
        lambda c: np.add.at(c, [0], 5),
        lambda c: np.add.at(c.data, [0], 5),
        lambda c: np.add.at(np.asarray(c), [0], 5),
        lambda c: np.copyto(c, 5),
        lambda c: np.add(c, 5, out=c.data),
        lambda c: ag.vjp(lambda x: x + 1, np.ones(2))[1](c)[0].fill(5),
        lambda c: ag.jvp(lambda x: x + 1, (np.ones(2),), (c,))[1].fill(5),
        lambda c: ag.vjp(lambda x: x, c)[0].fill(5),
        lambda c: ag.vmap(lambda x: x)(c).fill(5),
        lambda c: ag.defop(lambda x: x.__imul__(5), None)(c),
    ],
)
def test_no_route_changes_a_saved_tensor(change):
    w, c = Tensor([1.0, 1.0], requires_grad=True), Tensor([1.0, 2.0])
    loss = w @ c
    try:
        change(c)
    except (ValueError, TypeError) as error:
        assert any(reason in str(error) for reason in ("read-only", "Tensor"))
    loss.backward()
    assert_array_equal(w.grad, [1, 2])


def test_a_pullback_outlives_changes_to_its_inputs_and_outputs():
    x = np.zeros(2)
    value, pullback = ag.vjp(lambda x: np.exp(x * x + x), x)
    x += 1
    value += 1
    assert_array_equal(pullback(np.ones(2))[0], [1, 1])


@pytest.mark.parametrize("product", [lambda X, w: X @ w, lambda X, w: w @ X.T, lambda X, w: X[1:] @ w])
def test_large_data_in_a_tensor_is_not_copied_again(product):
    X, w = Tensor(np.ones((2000, 500))), Tensor(np.ones(500), requires_grad=True)

    def loss(w):
        return np.sum(product(X, w) ** 2)

    with Memory() as memory:
        loss(w).backward()
        ag.grad(loss)(np.ones(500))
        ag.hvp(loss)(np.ones(500), np.ones(500))
    assert memory.peak < X.nbytes / 10


@each_gradient
def test_writes_are_differentiable(gradient):
    def f(x):
        t = x * x
        t += x  # a² + a, b² + b, c² + c
        t[0] = x[1] * x[2]
        t[1] += t[0]
        t[[2, 2]] = x[:2]  # the last write counts
        return t.sum()  # 2bc + b² + 2b

    assert_array_equal(gradient(f)(np.array([2.0, 3.0, 5.0])), [0, 18, 6])


@each_gradient
def test_adding_to_a_scalar_rebinds_its_name(gradient):
    def f(x):
        first = total = x[0]
        total += x[1]
        return first * total * x[0]

    assert_array_equal(gradient(f)(np.array([2.0, 3.0])), [24, 4])


def test_a_write_shows_in_the_base_and_its_views():
    base = Tensor(np.zeros((2, 2)))
    row, flipped = base[0], base.T
    row += 1
    flipped[0, 1] = 5
    base[0, 1] = 3
    assert (base.tolist(), row.tolist(), flipped.tolist()) == ([[1, 3], [5, 0]], [1, 3], [[1, 5], [3, 0]])


def test_a_write_through_an_unrecorded_view_does_not_cut_the_graph():
    w = Tensor([1.0, 2.0], requires_grad=True)
    h = w * 2
    with ag.no_grad():
        view = h[:1]
    with pytest.raises(RuntimeError, match="no_grad"):
        view *= 3


WRITES = [lambda w: w.__isub__(1), lambda w: w.__setitem__(..., [0, 1]), lambda w: np.subtract(w, 1, out=w)]


@pytest.mark.parametrize("write", [*WRITES, lambda w: w[:].__isub__(1)])
def test_a_leaf_is_updated_only_inside_no_grad_and_stays_a_leaf(write):
    w = Tensor([1.0, 2.0], requires_grad=True)
    earlier = w @ w
    with pytest.raises(RuntimeError, match="no_grad"):
        write(w)
    assert w.tolist() == [1, 2]
    with ag.no_grad():
        write(w)
    (w @ w).backward()
    assert_array_equal(w.grad, [0, 2])
    earlier.backward()
    assert_array_equal(w.grad, [2, 6])


@pytest.mark.parametrize("transform", [ag.grad, ag.vmap, ag.jit])
@pytest.mark.parametrize("write", WRITES)
def test_a_write_to_an_argument_names_the_fix(transform, write):
    x = np.ones((2, 2))
    with pytest.raises(RuntimeError, match=r"x\.copy\(\)"):
        transform(lambda x: (write(x), x.sum())[1])(x)
    assert_array_equal(x, 1)


def test_data_is_reassigned_but_not_written_through():
    w, new = Tensor([1.0, 2.0], requires_grad=True), np.array([3.0, 4.0])
    w.data = new
    new += 1
    with pytest.raises(ValueError, match="no_grad"):
        w.data -= 1
    with pytest.raises(ValueError, match="no_grad"):
        w.data[0] = 0
    (w @ w).backward()
    assert_array_equal(w.grad, [6, 8])


@each_gradient
def test_a_scalar_has_no_views(gradient):
    def f(x):
        total = x.sum()
        total[None][0] = 0
        total.reshape(1)[0] = 0
        return total

    assert_array_equal(gradient(f)(np.ones(2)), [1, 1])


@each_gradient
def test_a_view_with_no_axes_is_still_a_view(gradient):
    def f(x):
        h = x * 1
        first = h[0, ...]
        h *= 2
        first *= 3
        return first + h.sum()

    assert_array_equal(gradient(f)(np.ones(2)), [12, 2])


@pytest.mark.parametrize("transform", [ag.vmap, ag.checkpoint])
@pytest.mark.parametrize("key", [..., 0, slice(1, None)])
def test_a_value_from_inside_a_transform_cannot_ruin_an_outside_tensor(transform, key):
    outside = Tensor([1.0, 2.0]) * 2

    def f(x):
        outside[key] = np.sum(x)
        return x

    with pytest.raises(RuntimeError, match="from outside"):
        transform(f)(Tensor(np.ones(3)))
    assert outside.tolist() == [2, 4]
