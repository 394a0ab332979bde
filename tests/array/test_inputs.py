"""Inputs as they come give the clean result, or an error that names the cause."""

import collections
import operator
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from compiler.random_programs import laid_out
from numpy.testing import assert_allclose, assert_array_equal
from promises.support import LONG

import autograd_mini as ag
from autograd_mini import Tensor, nn

CLEAN = np.array([[1.0, 0.0, 1.0], [0.0, 1.0, 1.0]])
W = np.array([[0.5, -1.0, 2.0], [1.5, 0.25, -3.0]])


def memory_mapped(a, folder):
    np.save(folder / "a.npy", a)
    return np.load(folder / "a.npy", mmap_mode="r")


FORMS = {
    "list": lambda a, _: a.tolist(),
    "tuple": lambda a, _: tuple(map(tuple, a)),
    "list of integers": lambda a, _: a.astype(int).tolist(),
    **{code: lambda a, _, code=code: a.astype(code) for code in ("int64", "uint8", "bool", ">f8", ">i2", "object")},
    **{name: lambda a, _, name=name: laid_out(a.copy(), name) for name in ("F", "strided", "read-only", "unaligned")},
    "negative strides": lambda a, _: a[::-1, ::-1].copy()[::-1, ::-1],
    "record field": lambda a, _: np.rec.fromarrays([a.astype("i1"), a])["f1"],
    "memory-mapped": memory_mapped,
    "DataFrame": lambda a, _: pd.DataFrame(a, index=["y", "x"]),
    "mixed DataFrame": lambda a, _: pd.DataFrame(a).astype({0: bool, 1: "Int64"}),
}  # fmt: skip


@pytest.fixture(params=FORMS)
def data(request, tmp_path):
    return FORMS[request.param](CLEAN, tmp_path)


def cubes(x):
    return np.sum((x + W) ** 3)


def test_as_the_data_of_a_tensor(data):
    x = Tensor(data, requires_grad=True)
    cubes(x).backward()
    assert_array_equal(x.grad, 3 * (CLEAN + W) ** 2, strict=True)


def test_as_the_argument_of_each_transform(data):
    def f(x):
        return cubes(x.reshape(2, 3))

    slope, curvature = 3 * (CLEAN + W) ** 2, 6 * (CLEAN + W)
    assert_array_equal(ag.grad(f)(data), slope, strict=True)
    assert_array_equal(ag.jacobian(f)(data), slope, strict=True)
    assert_array_equal(ag.vjp(f, data)[1](1)[0], slope, strict=True)
    assert_array_equal(ag.hvp(f)(data, data), curvature * CLEAN, strict=True)
    assert ag.jvp(f, (data,), (data,))[1] == np.sum(slope * CLEAN)
    assert_array_equal(ag.vmap(lambda row: row @ W[0])(data), CLEAN @ W[0], strict=True)


def test_as_a_cotangent(data):
    w = Tensor(W, requires_grad=True)
    (w * w).backward(data)
    assert_array_equal(w.grad, 2 * W * CLEAN, strict=True)
    assert_array_equal(ag.vjp(np.square, W)[1](data)[0], 2 * W * CLEAN, strict=True)


def test_on_either_side_of_an_operator(data):
    for combine, slope in [(operator.mul, CLEAN), (np.multiply, CLEAN), (operator.add, 1 + 0 * W)]:
        for f in (lambda w: combine(w, data), lambda w: combine(data, w)):  # noqa: B023
            value, gradient = ag.value_and_grad(lambda w: np.sum(f(w)))(W)  # noqa: B023
            assert value == combine(W, CLEAN).sum()
            assert_array_equal(gradient, slope, strict=True)
    assert_array_equal(ag.grad(lambda v: np.sum(v @ data))(np.ones(2)), CLEAN.sum(1), strict=True)


def test_joined_assigned_and_as_a_target(data):
    def f(w, d):
        h = w * 1
        h[...] += d
        return np.sum(np.concatenate([h, d]) ** 2) + nn.cross_entropy(w, d)

    value, gradient = ag.value_and_grad(f)(W, data)
    assert_allclose(value, f(W, CLEAN), rtol=1e-14)
    assert_allclose(gradient, 2 * (W + CLEAN) + nn.softmax(W) - CLEAN / 2, rtol=1e-14)


def test_under_jit_before_and_after_a_clean_array(data, backend):
    step = ag.jit(ag.value_and_grad(lambda w, d: np.sum((w * d) @ w.T) + np.sum(w * d, axis=0).max()))
    expected = step(W, CLEAN)
    np.testing.assert_equal([step(W, data), step(W, data), step(W, CLEAN)], [expected] * 3)
    assert_array_equal(ag.jit(ag.grad(lambda w: np.sum(w * data)))(W), CLEAN, strict=True)
    assert_array_equal(
        ag.jit(ag.grad(lambda x: cubes(x.reshape(2, 3))))(data), 3 * (CLEAN + W) ** 2, strict=True
    )


@pytest.mark.parametrize(
    "number", [2, 2.0, np.float64(2), np.int32(2), np.uint8(2), np.array(2), np.array(2.0, ">f8")]
)
def test_scalars(number, backend):
    for wrap in (lambda f: f, ag.jit):
        assert_array_equal(wrap(ag.grad(lambda x: x**-2))(number), np.float64(-0.25), strict=True)
        assert_array_equal(wrap(ag.grad(lambda w, k: np.sum(k * w**k)))(W, number), 4 * W, strict=True)


def test_float16(backend):
    x = W.astype(np.float16)
    for wrap in (lambda f: f, ag.jit):
        assert_array_equal(wrap(ag.grad(lambda x: np.sum(x * x)))(x), 2 * x, strict=True)
        assert wrap(lambda x: np.mean(x))(np.full(5000, 100, np.float16)) == 100


def test_a_series_is_used_by_position():
    series, w = pd.Series([1.0, 2.0, 3.0], index=[2, 1, 0]), Tensor(np.ones(3), requires_grad=True)
    (np.sum(series * w) + w @ series + np.sum(series / w) + w[series > 2].sum()).backward()
    assert_array_equal(w.grad, [1, 2, 4])


@pytest.mark.parametrize("left", [pd.Series([1.0, 2.0]), pd.DataFrame(np.eye(2))])
def test_pandas_left_of_matmul_raises(left):
    with pytest.raises(TypeError, match="gradient"):
        left @ Tensor([1.0, 2.0], requires_grad=True)


@pytest.mark.parametrize(
    "index", [[2, 0], np.array([2, 0], "u1"), np.array([2, 0], ">i4"), pd.Series([2, 0]), range(2, -1, -2)]
)
def test_indices(index, backend):
    def f(w):
        return w[index] @ np.array([1.0, 2.0])

    assert ag.grad(f)(W[0]).tolist() == ag.jit(ag.grad(f))(W[0]).tolist() == [2, 0, 1]


REFUSED = {
    "mask": np.ma.array(CLEAN, mask=CLEAN),
    "masked": list(np.ma.array(CLEAN, mask=CLEAN)),
    "its mask": ([CLEAN[0], np.ma.array(CLEAN[1], mask=CLEAN[1])],),
    "matrix": CLEAN.view(np.matrix),
    "sparse": scipy.sparse.csr_array(CLEAN),
    "inhomogeneous|ragged": [[1.0, 2.0, 3.0], [4.0]],
    "string|<U1": np.array([["1", "2", "3"]] * 2),
    "str": "1.5",
    "object": pd.DataFrame({"a": [1.0, 2.0], "b": ["x", "y"], "c": [1, 2]}),
    "datetime|<M8": CLEAN.astype("datetime64[s]"),
}
USES = {
    "Tensor": Tensor,
    "right operand": lambda bad: Tensor(W, requires_grad=True) * bad,
    "ufunc": lambda bad: np.add(bad, Tensor(W, requires_grad=True)),
    "grad": ag.grad(lambda x: np.sum(Tensor(W) * x)),
    "jit": lambda bad: ag.jit(lambda w, x: w * x)(W, bad),
    "assigned": lambda bad: Tensor(W).__setitem__(..., bad),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
@pytest.mark.parametrize(("cause", "bad"), REFUSED.items(), ids=REFUSED)
def test_other_inputs_get_an_error_that_names_the_cause(use, cause, bad):
    with pytest.raises((TypeError, ValueError), match=f"{cause}|of one shape"):
        use(bad)


@pytest.mark.parametrize("cause", ["mask", "matrix", "sparse"])
def test_they_raise_left_of_an_operator_too(cause):
    with pytest.raises(TypeError):
        REFUSED[cause] * Tensor(W, requires_grad=True)


def test_containers_keep_their_types():
    Pair = collections.namedtuple("Pair", "a b")
    given = collections.OrderedDict(z=Pair(2.0, None), y=[(3.0,), {}])
    for wrap in (lambda f: f, ag.jit):
        found = wrap(ag.grad(lambda p: p["z"].a * p["y"][0][0]))(given)
        assert found == collections.OrderedDict(z=Pair(3.0, None), y=[(2.0,), {}])
        assert (type(found), type(found["z"])) == (collections.OrderedDict, Pair)


PAST_THE_LIMITS = """
import resource, sys
import numpy as np
import autograd_mini as ag
from autograd_mini.compiler import trace
from autograd_mini.transforms import trees

trace.MAX_STEPS //= int(sys.argv[1])
trees.MAX_ENTRIES //= int(sys.argv[1])
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
circular = []
circular.append(circular)
deep = doubling = [np.ones(1)]
numbers = [1.0]
for _ in range(5000):
    deep = [deep]
for _ in range(60):
    doubling, numbers = [doubling, doubling], [numbers, numbers]

def endless(x):
    while True:
        x = x + x

attempts = [(ag.grad(np.sum), tree) for tree in (circular, deep, doubling, numbers)]
attempts += [(transform(np.sum), circular) for transform in (ag.jit, ag.vmap, ag.checkpoint)]
for f, argument in [*attempts, (ag.jit(endless), 1.0)]:
    try:
        f(argument)
    except (ValueError, RuntimeError) as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits on memory")
def test_past_a_stated_limit_is_refused_within_a_cap_on_memory_and_work():
    shrink = "1" if LONG else "20"
    result = subprocess.run([sys.executable, "-c", PAST_THE_LIMITS, shrink], capture_output=True, text=True)
    *containers, trace = result.stdout.splitlines() or [result.stderr]
    assert ["Containers may be" in message for message in containers] == [True] * 7, result.stderr
    assert "body of the loop" in trace


def test_the_less_common_methods_follow_ndarrays():
    x = np.array([3.0, 1.0, 2.0])
    t = Tensor(x)
    assert t.compress([True, False, True]).tolist() == [3, 2]
    assert Tensor([1, 0, 1]).choose([t, -t]).tolist() == [-3, 1, -2]
    assert t.argpartition(0)[0] == 1
    with pytest.raises(TypeError, match="safe"):
        t.astype(np.float32, "C", "safe")
    t.partition(1)
    assert t.tolist() == [1, 2, 3]
