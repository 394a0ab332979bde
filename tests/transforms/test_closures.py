import functools
import math
from types import SimpleNamespace

import numpy as np
import pytest

import autograd_mini as ag
from autograd_mini import Tensor, nn
from autograd_mini.extend import ConversionError, convert_closure


def test_work_that_no_argument_affects_is_done_once_outside():
    k = Tensor([0.0, 1.0], requires_grad=True)
    closure = convert_closure(lambda x: {"y": np.exp(k[1]) * x, "k": k}, np.ones(2))
    assert not closure.needs_numbers
    assert [tensor.shape for tensor in closure.captured] == [(), (2,)]
    out = closure.bind([np.float64(3), np.zeros(2)])(np.array([1.0, 2.0]))
    assert type(out["y"]) is np.ndarray
    np.testing.assert_array_equal([out["y"], out["k"]], [[3, 6], [0, 0]])


def test_a_stopped_gradient_stays_stopped():
    closure = convert_closure(lambda x: x * ag.stop_gradient(x), 1.0)
    assert ag.grad(closure.bind([]))(3.0) == 3


class Holder:
    def __init__(self, k):
        self.rates = {"late": [k]}

    def slope(self, t):
        return t if t < 1 else self.rates["late"][0] * t


def in_a_cell(k):
    return lambda t: t if t < 1 else k * t


def in_a_global(k):
    return eval("lambda t: t if t < 1 else sum(k * t for _ in range(1))", {"k": k})


def in_a_record(k):
    record = SimpleNamespace(k=k)
    return lambda t: t if t < 1 else record.k * t


def behind_a_transform(k):
    slope = ag.grad(lambda t: k * t * t / 2)
    return lambda t: t if t < 1 else slope(t)


@pytest.mark.parametrize(
    "make",
    [
        in_a_cell,
        in_a_global,
        in_a_record,
        behind_a_transform,
        lambda k: Holder(k).slope,
        lambda k: lambda t, k=k: t if t < 1 else k * t,
        lambda k: functools.partial(lambda k, t: t if t < 1 else k * t, k),
    ],
)
def test_a_tensor_on_a_branch_not_yet_taken_is_found(make):
    k = Tensor(2.0, requires_grad=True)
    closure = convert_closure(make(k), 0.0)
    assert closure.needs_numbers
    assert closure.bind([np.float64(5)])(3.0) == 15
    closure.bind(closure.captured)(3.0).backward()
    assert k.grad == 3


def test_a_module_s_parameters_are_found():
    layer = nn.Linear(2, 1)
    closure = convert_closure(lambda t, y: math.cos(t) * layer(y), 0.0, np.ones(2))
    assert closure.bind([np.ones((1, 2)), np.ones(1)])(0.0, np.array([2.0, 3.0])) == [6]


@pytest.mark.parametrize("sine", [np.sin, math.sin])
def test_later_changes_to_variables_and_arrays_are_not_seen(sine):
    closures, table = [], np.ones(1)
    for factor in (2, 3):
        closures.append(convert_closure(lambda t: factor * table * sine(t), 0.0))  # noqa: B023
        table *= 10
    assert [closure.bind([])(np.pi / 2) for closure in closures] == [2, 30]


def test_what_cannot_be_searched_or_copied_raises():
    class Settings:
        k, scale = Tensor(2.0, requires_grad=True), 1.0

    closure = convert_closure(lambda t: Settings.scale if t < 1 else Settings.k, 0.0)
    with pytest.raises(ConversionError, match="Pass it in `args`"):
        closure.bind([])(3.0)
    Settings.scale = 2.0
    with pytest.raises(RuntimeError, match="no longer gives"):
        closure.bind([])


def test_a_caught_error_still_counts_as_needing_numbers():
    def f(x):
        try:
            return float(x) * 2
        except TypeError:
            return x

    assert convert_closure(f, 1.0).bind([])(4.0) == 8
