import copy
import itertools
import math
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st
from nn.layer_cases import CASES

import autograd_mini as ag
from autograd_mini import Tensor, nn
from autograd_mini.testing import gradcheck

every_layer = pytest.mark.parametrize("case", CASES, ids=str)


def as_function(layer):
    """The layer as a function of its input and its parameters."""

    def f(x, parameters):
        twin = copy.copy(layer)
        vars(twin).update(parameters)
        return twin(x)

    return f, {name: p.numpy() for name, p in layer.named_parameters()}


@every_layer
@pytest.mark.parametrize("training", [True, False])
def test_gradcheck(case, training):
    f, parameters = as_function(case.ours().train(training))
    gradcheck(f, case.input(), parameters, order=2 if training else 1)


def test_gradcheck_of_dropout():
    layer = nn.Dropout(0.4)
    gradcheck(lambda x: pickle.loads(pickle.dumps(layer))(x), np.linspace(-1, 1, 12), order=2)


@pytest.mark.parametrize("loss", [nn.MSELoss, nn.BCEWithLogitsLoss, nn.CrossEntropyLoss])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_gradcheck_of_losses(loss, reduction):
    x = np.linspace(-2, 3, 6).reshape(2, 3)  # includes 0, where a careless stable form has a kink
    gradcheck(loss(reduction=reduction), x, np.random.default_rng(0).random((2, 3)), order=2)


@every_layer
def test_compiled_layer_equals_eager(case, backend):
    def output_and_gradients(layer, x):
        y = layer(x)
        np.sin(y).sum().backward()
        return [y.detach(), *(t.grad for t in [x, *layer.parameters()] if t.requires_grad)]

    eager, compiled = case.ours(), case.ours()
    run = ag.jit(lambda x: output_and_gradients(compiled, x))
    for x in map(case.input, (1, 2)):
        compiled.zero_grad(), eager.zero_grad()
        actual = run(Tensor(x, requires_grad=x.dtype == float))
        expected = output_and_gradients(eager, Tensor(x, requires_grad=x.dtype == float))
        for pair in zip(actual, expected, strict=True):
            np.testing.assert_allclose(*map(np.asarray, pair), 1e-11, 1e-11, equal_nan=False)


@every_layer
def test_float32_stays_float32(case):
    has_dtype = bool(case.build().state_dict())
    layer = case.build(dtype=np.float32) if has_dtype else case.build()
    x = case.input()
    if x.dtype == float:
        x = Tensor(x, requires_grad=True, dtype=float if has_dtype else np.float32)
    y = layer(x)
    y.sum().backward()
    assert {y.dtype, *(p.grad.dtype for p in layer.parameters())} == {np.dtype(np.float32)}
    assert not any(value.dtype == float for value in layer.state_dict().values())


@given(
    size=st.tuples(st.integers(5, 8), st.integers(5, 8)),
    kernel=st.tuples(st.integers(1, 3), st.integers(1, 3)),
    stride=st.tuples(st.integers(1, 3), st.integers(1, 3)),
    padding=st.tuples(st.integers(0, 2), st.integers(0, 2)),
    dilation=st.tuples(st.integers(1, 2), st.integers(1, 2)),
)
def test_conv2d_is_the_sum_over_each_window(size, kernel, stride, padding, dilation):
    rng = np.random.default_rng(0)
    x, weight, bias = rng.normal(size=(2, 3, *size)), rng.normal(size=(4, 3, *kernel)), rng.normal(size=4)
    padded = np.pad(x, [(0, 0), (0, 0), *zip(padding, padding)])
    span = [gap * (n - 1) + 1 for n, gap in zip(kernel, dilation)]
    windows = np.lib.stride_tricks.sliding_window_view(padded, span, axis=(2, 3))
    windows = windows[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]
    expected = np.einsum("nchwij,ocij->nohw", windows, weight) + bias[:, None, None]
    np.testing.assert_allclose(nn.conv2d(x, weight, bias, stride, padding, dilation), expected, atol=1e-12)


def test_a_pooling_tie_goes_to_the_first_and_nan_propagates():
    x = np.array([[[1.0, 5, 0, np.nan], [5, 5, 9, 2]]])
    np.testing.assert_array_equal(nn.max_pool2d(x, 2), [[[5, np.nan]]])
    slopes = ag.elementwise_grad(lambda x: nn.max_pool2d(x, 2))(x)
    np.testing.assert_array_equal(slopes, [[[0, 1, 0, 1], [0, 0, 0, 0]]])


@given(size=st.integers(1, 5), kernel=st.integers(2, 4), dilation=st.integers(1, 3), seed=st.integers(0, 99))
@example(size=2, kernel=2, dilation=3, seed=0)  # a window of nothing but padding
def test_padding_never_wins_a_pooling_window(size, kernel, dilation, seed):
    padding, span = kernel // 2, dilation * (kernel - 1) + 1
    assume(span <= size + 2 * padding)
    x = np.random.default_rng(seed).choice([-np.inf, 0, 1], (1, size, size), p=[0.8, 0.1, 0.1])
    starts = range(-padding, size + padding - span + 1)
    lines = [[i for i in range(start, start + span, dilation) if 0 <= i < size] for start in starts]
    maxima, wins = [], np.zeros_like(x)
    for rows, columns in itertools.product(lines, lines):
        window = list(itertools.product([0], rows, columns))
        maxima.append(max((x[pixel] for pixel in window), default=-np.inf))
        if window:
            wins[max(window, key=x.__getitem__)] += 1
    pool = nn.MaxPool2d(kernel, 1, padding, dilation)
    assert pool(x).ravel().tolist() == maxima
    np.testing.assert_array_equal(ag.elementwise_grad(pool)(x), wins)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("dtype", "lowest"), [(np.float64, -37), (np.float32, -12)])
def test_gelu_is_exact_far_into_the_tail(dtype, lowest):
    x = np.linspace(lowest, 50, 5001, dtype=dtype)
    expected = np.array([v / 2 * math.erfc(-v / math.sqrt(2)) for v in x.tolist()])
    # exp(−x² / 2) magnifies the rounding of x by x², here and in the reference.
    allowed = np.finfo(dtype).eps * (16 + 2 * np.minimum(x, 0) ** 2) * np.abs(expected)
    assert nn.gelu(x).dtype == dtype
    assert np.all(np.abs(nn.gelu(x) - expected) <= allowed)
    np.testing.assert_array_equal([nn.gelu(v) for v in (0, np.inf, -1e300, np.nan)], [0, np.inf, 0, np.nan])


def test_binary_cross_entropy_holds_at_huge_logits():
    x, d = np.array([-1e4, 1e4, 1e4, 40]), np.array([1, 0, 1, 1])
    np.testing.assert_allclose(
        nn.binary_cross_entropy_with_logits(x, d, "none"), [1e4, 1e4, 0, math.exp(-40)]
    )
    slopes = ag.grad(nn.binary_cross_entropy_with_logits)(x, d, "sum")
    np.testing.assert_allclose(slopes, [-1, 1, 0, -math.exp(-40)])


def test_dropout_draws_afresh_keeps_the_mean_and_rests_in_eval():
    nn.seed(0)
    layer, x = nn.Dropout(0.25), np.ones(20_000, np.float32)
    first, second, other = layer(x).numpy(), layer(x).numpy(), nn.Dropout(0.25)(x).numpy()
    np.testing.assert_array_equal(np.unique(first), np.float32([0, 4 / 3]), strict=True)
    assert first.mean() == pytest.approx(1, abs=0.02)
    assert np.abs(np.corrcoef([first, second, other]) - np.eye(3)).max() < 0.03
    np.testing.assert_array_equal(layer.eval()(x), x)
    np.testing.assert_array_equal(nn.Dropout(1)(x), 0)
    np.testing.assert_array_equal(nn.Dropout(0)(x), x)


def test_checkpoint_neither_redraws_dropout_nor_counts_a_batch_twice():
    model = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout())
    twin, x = pickle.loads(pickle.dumps(model)), np.random.default_rng(0).normal(size=(5, 3))
    np.sin(model(x)).sum().backward()
    np.sin(ag.checkpoint(twin)(Tensor(x))).sum().backward()
    np.testing.assert_allclose(twin[0].weight.grad, model[0].weight.grad, atol=1e-12)
    np.testing.assert_array_equal(twin[1].running_mean, model[1].running_mean)


def test_the_padding_row_is_zero_and_untrained():
    layer = nn.Embedding(3, 2, padding_idx=-1)
    layer([0, 2, 0]).sum().backward()
    assert layer.weight.tolist()[2] == [0, 0]
    assert layer.weight.grad.tolist() == [[2, 2], [0, 0], [0, 0]]


def test_initialisation_is_scaled_by_fan_in_and_fixed_by_seed():
    def weights(seed):
        nn.seed(seed)
        return nn.Conv2d(25, 40, 2).weight.numpy()

    np.testing.assert_array_equal(weights(1), weights(1))
    assert not np.any(weights(1) == weights(2))
    assert 0.099 < np.abs(weights(1)).max() <= 0.1
    weight = nn.Parameter(np.zeros((100, 50, 2)))
    assert nn.init.kaiming_normal_(weight).numpy().var() == pytest.approx(2 / 100, rel=0.05)
    assert nn.init.xavier_uniform_(weight).numpy().var() == pytest.approx(2 / 300, rel=0.05)


@pytest.mark.parametrize(
    "convert", [np.ndarray.tolist, pd.DataFrame, np.uint8, np.asfortranarray, lambda x: x.astype(">f8")]
)
def test_other_kinds_of_input_give_the_clean_result(convert):
    layer, x = nn.Linear(3, 3), np.array([[200.0, 1, 2], [3, 250, 5]])
    assert layer(convert(x)).tolist() == layer(x).tolist()
    assert nn.mse_loss(convert(x), convert(x[::-1])) == np.mean((x - x[::-1]) ** 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.Linear(3, 2)(np.ones((3, 2))), r"shape \(3, 2\) does not fit"),
        (lambda: nn.Linear(0, 2), "in_features must be an integer of at least 1"),
        (lambda: nn.Linear(2, 2, dtype=int), "floating-point"),
        (lambda: nn.Linear(2, 2)(np.ones(2, complex)), "real numbers"),
        (lambda: nn.Linear(2, 2)(np.ma.ones(2)), "mask"),
        (lambda: nn.Conv2d(3, 2, 3)(np.ones((1, 8, 8, 3))), "do not fit a weight"),
        (lambda: nn.Conv2d(1, 2, 3)(np.ones((8, 8))), r"\(N, C, H, W\)"),
        (lambda: nn.Conv2d(1, 2, 3, dilation=2)(np.ones((1, 4, 4))), "spans 5 pixels"),
        (lambda: nn.Conv2d(1, 2, 3, 2, "same")(np.ones((1, 4, 4))), "with stride 1"),
        (lambda: nn.Conv2d(1, 2, 3, stride=0), "stride must be"),
        (lambda: nn.conv2d(np.ones((1, 2, 2)), np.ones((2, 1, 1, 1)), np.ones(1)), "bias must have shape"),
        (lambda: nn.MaxPool2d(2, padding=2)(np.ones((1, 4, 4))), "at most half"),
        (lambda: nn.Embedding(3, 2)([3]), "Index 3 is outside"),
        (lambda: nn.Embedding(3, 2)([-1]), "Index -1 is outside"),
        (lambda: nn.Embedding(3, 2)([True, False, True]), "integer indices"),
        (lambda: nn.LayerNorm(3)(np.ones((3, 1))), "ends with"),
        (lambda: nn.BatchNorm(3)(np.ones((1, 3))), "more than one value"),
        (lambda: nn.BatchNorm2d(3)(np.ones((3, 3, 3))), r"\(N, C, H, W\)"),
        (lambda: nn.Dropout(1.5), "between 0 and 1"),
        (lambda: nn.mse_loss(np.ones((4, 1)), np.ones(4)), "broadcasting"),
        (lambda: nn.BCEWithLogitsLoss()(np.ones(4), np.ones((4, 1))), "broadcasting"),
        (lambda: nn.mse_loss(1, 2, reduction="max"), "reduction must be"),
        (lambda: nn.CrossEntropyLoss()(np.ones((2, 3)), [0, 3]), "Index 3 is outside"),
        (lambda: nn.Sequential(nn.ReLU), "such as nn.ReLU"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises((ValueError, TypeError, IndexError), match=message):
        call()


def test_embedding_checks_its_indices_when_compiled(backend):
    look_up = ag.jit(nn.Embedding(3, 2).requires_grad_(False))
    look_up(np.array([0, 2]))
    with pytest.raises(IndexError, match="-1"):
        look_up(np.array([0, -1]))


def test_dropout_that_is_made_inside_jit_is_not_frozen():
    drop = ag.jit(lambda x: nn.Dropout()(x))
    with pytest.warns(UserWarning, match="draws random numbers"):
        assert len({np.asarray(drop(np.ones(100))).tobytes() for _ in range(3)}) == 3


def test_batch_norm_tracks_under_grad_but_refuses_vmap(backend):
    layer, x = nn.BatchNorm(1, momentum=None), np.array([[1.0], [3.0]])
    slope = ag.grad(lambda x: layer(x).sum())
    slope(x), ag.jit(slope)(2 * x)
    with pytest.raises(RuntimeError, match="under vmap"):
        ag.vmap(layer)(np.stack([x, x]))
    assert [buffer.item() for buffer in layer.buffers()] == [3, 5, 2]
