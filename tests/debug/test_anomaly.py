import threading

import numpy as np
import pytest

import autograd_mini as ag
from autograd_mini import Tensor, nn
from autograd_mini.core.modes import DEFAULT, current_context

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
X = np.array([1.0, 0.0])


def log_of_negative(x):
    y = np.log(x - 0.5)
    return np.sum(y * 2)


def root_of_zero(x):
    y = np.sqrt(x)
    return np.sum(y[::-1] * 2)


WAYS = {
    "backward": lambda f: f(Tensor(X, requires_grad=True)).backward(),
    "grad": lambda f: ag.grad(f)(X),
    "hessian": lambda f: ag.hessian(f)(X),
    "vmap of grad": lambda f: ag.vmap(ag.grad(f))(np.stack([X + 1, X])),
    "grad of vmap": lambda f: ag.grad(lambda x: ag.vmap(f)(x).sum())(np.stack([X + 1, X])),
    "jit": lambda f: ag.jit(ag.grad(f))(X),
}
FORWARD_WAYS = {
    "constant": lambda f: f(Tensor(X)),
    "vmap": lambda f: ag.vmap(f)(np.stack([X + 1, X])),
    "checkpoint": lambda f: ag.grad(ag.checkpoint(f))(X),
}


def line_of(f, code):
    return f'File "{__file__}", line {f.__code__.co_firstlineno + 1}\n    {code}'


@pytest.mark.parametrize("way", WAYS | FORWARD_WAYS)
def test_forward_names_the_op_and_the_line(way):
    with (
        pytest.raises(FloatingPointError, match="^log of .* made NaN in the forward") as caught,
        ag.detect_anomaly(),
    ):
        (WAYS | FORWARD_WAYS)[way](log_of_negative)
    assert str(caught.value).endswith(line_of(log_of_negative, "y = np.log(x - 0.5)"))


@pytest.mark.parametrize("way", WAYS)
def test_backward_names_the_op_and_its_forward_line(way):
    with (
        pytest.raises(FloatingPointError, match="^The gradient of sqrt made inf in the backward") as caught,
        ag.detect_anomaly(),
    ):
        WAYS[way](root_of_zero)
    assert str(caught.value).endswith(line_of(root_of_zero, "y = np.sqrt(x)"))


def test_overflow():
    with pytest.raises(FloatingPointError, match="^exp .* made inf"), ag.detect_anomaly():
        np.exp(Tensor(np.float32(100)))


def test_a_users_own_op():
    op = ag.defop(np.cosh, lambda g, y, x: g * np.nan)
    with pytest.raises(FloatingPointError, match="gradient of cosh made NaN"), ag.detect_anomaly():
        ag.grad(op)(1.0)


def test_passing_an_infinity_on_is_no_fault_but_making_a_nan_of_it_is():
    mask = np.array([0, -np.inf])
    with ag.detect_anomaly():
        assert ag.grad(lambda x: nn.softmax(x + mask)[0])(X).tolist() == [0, 0]
        with pytest.raises(FloatingPointError, match="^multiply .* made NaN"):
            (Tensor(X) + mask) * 0


def test_an_old_nan_does_not_hide_a_new_one():
    with ag.detect_anomaly():
        assert np.isnan(np.log(Tensor([np.nan, 1.0])).numpy()[0])
        with pytest.raises(FloatingPointError, match="^log"):
            np.log(Tensor([np.nan, -1.0]))


@pytest.mark.parametrize("transform", [ag.grad, ag.hessian])
@pytest.mark.parametrize("f", [lambda x: np.sqrt(x)[0], lambda x: np.where(x > 0, np.sqrt(x), 0).sum()])
def test_an_infinite_slope_that_is_not_selected_is_no_fault(f, transform):
    with ag.detect_anomaly():
        watched = transform(f)(X)
    assert np.isfinite(watched).all() and np.array_equal(watched, transform(f)(X))


def test_a_graph_built_outside_names_the_op_only():
    y = root_of_zero(Tensor(X, requires_grad=True))
    with pytest.raises(FloatingPointError, match="sqrt .* run the forward pass under"), ag.detect_anomaly():
        y.backward()


def test_it_is_off_in_other_threads_and_afterwards():
    results = []
    with pytest.raises(FloatingPointError), ag.detect_anomaly():
        thread = threading.Thread(target=lambda: results.append(np.log(Tensor(0.0)).item()))
        thread.start()
        thread.join()
        np.log(Tensor(0.0))
    assert results == [-np.inf]
    assert current_context() is DEFAULT  # the mode in which ops take their fast path


@pytest.mark.parametrize("op", [np.add, np.matmul])
def test_a_shape_error_names_the_op_and_the_shapes(op):
    a, b = Tensor(np.ones((2, 3)), requires_grad=True), np.ones((4, 5))
    message = rf"{op.__name__} of shapes \(2, 3\), \(4, 5\)"
    with pytest.raises(ValueError, match=message):
        op(a, b)
    with pytest.raises(ValueError, match=message), ag.detect_anomaly():
        ag.grad(op)(a, b)
