"""What people bring from Python and PyTorch either works or is told what to write."""

import inspect
import math
import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

import autograd_mini as ag
from autograd_mini import Tensor, nn, optim

X = np.array([[1.0, 2.0], [3.0, 5.0]])


def product(a, b):
    return np.sum(a * b**3)


@pytest.mark.parametrize(
    "f",
    [
        ag.grad(product, np.int64(1)),
        ag.value_and_grad(product, argnums=(0, 1)),
        ag.elementwise_grad(product, 1),
        ag.jacobian(product, 1),
        ag.hessian(product, 1),
        ag.hvp(np.prod),
        ag.vmap(ag.grad(ag.checkpoint(product), 1), (1, None), 1),
    ],
    ids=lambda f: repr(f).split()[0][1:],
)
def test_transforms_survive_pickling_with_their_settings(f):
    assert_equal(pickle.loads(pickle.dumps(f))(X, X + 1), f(X, X + 1))


def test_a_transform_that_decorates_a_scripts_function_travels_by_value_with_cloudpickle():
    script = (
        "import sys, cloudpickle, autograd_mini as ag\n"
        "@ag.grad\ndef slope(x): return x**3\n"
        "sys.stdout.buffer.write(cloudpickle.dumps(slope))"
    )
    assert pickle.loads(subprocess.check_output([sys.executable, "-c", script]))(2.0) == 12


def test_a_transform_can_decorate_a_method():
    class Block:
        scale = 3.0

        @ag.checkpoint
        def forward(self, x):
            return self.scale * x**2

    assert ag.grad(Block().forward)(2.0) == 12
    assert Block.forward.__name__ == "forward"


def test_a_transform_shows_the_arguments_that_it_takes():
    assert str(inspect.signature(ag.grad(product))) == "(a, b)"
    assert str(inspect.signature(ag.hvp(product))) == "(x, v, *args, **kwargs)"


def test_a_refused_write_to_a_leaf_changes_nothing():
    w = Tensor([1.0, 2.0], requires_grad=True)
    with ag.no_grad(), pytest.raises(RuntimeError, match="leaf"):
        ag.grad(lambda x: w.__setitem__(0, x))(9.0)
    assert w.tolist() == [1, 2]


def test_pythons_rounding_has_no_slope_and_divmod_has_one():
    assert ag.grad(lambda x: x * math.floor(x) + x * math.ceil(x))(2.5) == 5
    assert ag.jacobian(lambda x: (*divmod(x, 2), *divmod(7, x)))(3.0) == (0, 1, 0, -2)


@pytest.mark.parametrize("f", [nn.softmax, nn.log_softmax])
def test_softmax_takes_dim(f):
    assert_array_equal(f(X, dim=0), f(X.T).T)


@pytest.mark.parametrize(
    ("habit", "advice"),
    [
        (lambda w: w.view(4), "reshape"),
        (lambda w: w.float(), "astype"),
        (lambda w: w.sqrt(), r"np\.sqrt"),
        (lambda w: w.flatten(1), "reshape"),
        (lambda w: (w - 0.1).grad, "w -= step"),
        (lambda w: ag.grad(w.sum(), w), "backward"),
        (lambda w: ag.vmap(product, (0,))(w, w), "sequence of 2, but got tuple of 1"),
        (lambda w: optim.SGD(nn.Linear(2, 2)), r"model\.parameters\(\)"),
        (lambda w: optim.SGD(nn.Linear(2, 2).parameters), r"model\.parameters\(\)"),
    ],
)
def test_a_habit_that_does_not_work_gets_advice(habit, advice):
    with pytest.raises((AttributeError, TypeError, ValueError, RuntimeError), match=advice):
        habit(Tensor(X, requires_grad=True))
