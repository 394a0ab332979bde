import copy
import pickle

import numpy as np
import pytest
from nn.layer_cases import assert_same_state, cnn, images, training_step

import autograd_mini as ag
from autograd_mini import Tensor, nn, optim


class Tangle(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(2, 2)
        self.blocks = [
            {"tied": self.first, "own": nn.Linear(2, 2, bias=False)},
            (nn.Parameter([1, 2]), "text"),
        ]
        self.plain = Tensor(1.0, requires_grad=True)
        self.register_buffer("total", np.zeros(2))
        self.register_buffer("mask", np.ones(2), persistent=False)
        self.blocks.append(self.blocks)
        self.first.owner = self

    def forward(self, x):
        self.output = self.first(x) * self.plain
        self.total = self.total + self.output
        return self.output


def test_parameters_are_found_in_containers_once_each():
    model = Tangle()
    model(np.ones(2))
    names = ["first.weight", "first.bias", "blocks.0.own.weight", "blocks.1.0", "plain"]
    assert [name for name, _ in model.named_parameters()] == names
    assert set(model.state_dict()) == {*names, "blocks.0.tied.weight", "blocks.0.tied.bias", "total"}
    assert [name for name, _ in model.named_children()] == ["first", "blocks.0.own"]
    assert [module.training for module in model.eval().modules()] == [False] * 3


def test_assigning_to_a_buffer_updates_it_and_keeps_no_graph():
    model = Tangle()
    total, y = model.total, model(np.ones(2))
    assert model.total is total
    assert total.tolist() == y.tolist()
    assert not total.requires_grad


def test_a_parameter_cannot_be_lost_by_assignment():
    layer = nn.Linear(2, 2)
    with pytest.raises(TypeError, match="no longer be trained"):
        layer.weight = layer.weight * 2
    with ag.no_grad():
        layer.weight *= 0
    assert not layer.state_dict()["weight"].any()


def test_frozen_parameters_are_saved_but_not_trained():
    model = cnn()
    model[0].requires_grad_(False)
    before = model.state_dict()
    training_step(model, optim.AdamW(model.parameters()))(*images(4))
    assert np.array_equal(model.state_dict()["0.weight"], before["0.weight"])
    assert not np.array_equal(model.state_dict()["6.weight"], before["6.weight"])
    model.zero_grad()
    assert all(p.grad is None for p in model.parameters())


def test_sequential_is_indexed_sliced_named_and_printed():
    model = nn.Sequential(nn.Linear(1, 2), np.tanh).append(nn.Linear(2, 1, bias=False))
    assert list(model.state_dict()) == ["0.weight", "0.bias", "2.weight"]
    assert model[-1](model[:2]([1.0])).tolist() == model([1.0]).tolist()
    named = nn.Sequential({"hidden": model[0], "act": nn.ReLU()})
    assert list(named.state_dict()) == ["hidden.weight", "hidden.bias"]
    assert repr(named) == "Sequential()\n  hidden: Linear(in_features=1, out_features=2)\n  act: ReLU()"


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_copy_trains_on_identically_and_independently(clone):
    model = cnn()
    opt = optim.Adam(model.parameters())
    training_step(model, opt)(*images(4))
    twin, twin_opt = clone((model, opt))
    if clone is copy.deepcopy:  # which gives dropout a stream of its own
        twin[5].load_state_dict(model[5].state_dict())
    assert np.array_equal(twin[0].weight.grad, model[0].weight.grad)
    for pair in (model, opt), (twin, twin_opt):
        training_step(*pair)(*images(4))
    assert twin[1].num_batches_tracked == 2
    assert_same_state(twin.state_dict(), model.state_dict())
    assert_same_state(clone(model.state_dict()), model.state_dict())
    tangle = clone(Tangle())
    assert tangle.first is tangle.blocks[0]["tied"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop("6.bias"), "lacks '6.bias'"),
        (lambda state: state.update(extra=1), "unexpected 'extra'"),
        (lambda state: state.update({"6.bias": np.ones(1)}), r"6.bias has shape \(1,\)"),
        (lambda state: state.update({"6.bias": np.ones(3, complex)}), "6.bias has dtype complex128"),
        (lambda state: state.update({"6.bias": np.full(3, 1e300)}), "too large for float32"),
        (lambda state: state.update({"6.bias": "abc"}), "6.bias: Expected numeric"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(change, message):
    model, state = cnn(dtype=np.float32), cnn().state_dict()
    before = model.state_dict()
    change(state)
    with pytest.raises((ValueError, TypeError), match=message):
        model.load_state_dict(state)
    assert_same_state(model.state_dict(), before)


def test_loading_copies_and_keeps_the_dtype():
    layer, weight = nn.Linear(1, 1, dtype=np.float32), np.array([[0.1]])
    assert layer.load_state_dict({"weight": weight, "other": 1}, strict=False) == (["bias"], ["other"])
    weight[...] = layer.state_dict()["weight"][...] = 7
    np.testing.assert_array_equal(layer.weight.numpy(), np.float32([[0.1]]), strict=True)


def test_a_shared_parameter_needs_one_name_and_one_value():
    model = nn.Sequential(*[nn.Linear(1, 1, bias=False)] * 2)
    model.load_state_dict({"1.weight": [[3.0]]})
    with pytest.raises(ValueError, match="is shared here"):
        model.load_state_dict({"0.weight": [[1.0]], "1.weight": [[2.0]]})
    assert model([1.0]).item() == 9


def test_minibatches_cover_each_row_once_in_a_fresh_order():
    nn.seed(0)
    rows = np.arange(50)
    batches = nn.Minibatches(rows, Tensor(-rows), batch_size=16)
    assert [len(x) for x, y in batches if np.array_equal(x, -y)] == [16, 16, 16, 2]
    next(iter(batches))  # a loop left early does not shorten the next
    first, second = (np.concatenate([x for x, _ in batches]) for _ in range(2))
    assert sorted(first) == sorted(second) == list(rows)
    assert list(first) != list(second)
    assert [len(x) for (x,) in nn.Minibatches(rows, batch_size=16, drop_last=True)] == [16, 16, 16]
    with pytest.raises(ValueError, match="same number of rows"):
        nn.Minibatches(rows, rows[1:], batch_size=16)
    with pytest.raises(ValueError, match="batch size"):
        nn.Minibatches(rows, batch_size=8).load_state_dict(batches.state_dict())
