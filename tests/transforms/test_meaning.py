"""A transform never changes what a function means. The oracle is the function itself, in plain Python."""

import collections.abc
import copy
import functools
import json
import numbers
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.stats
from promises.support import finite_differences

import autograd_mini as ag
from autograd_mini import Tensor, nn

pytestmark = pytest.mark.filterwarnings("error:.*uncompiled")
X = np.array([1.0, 2.0, 3.0])

VALUE_BY = {
    "grad": lambda f: lambda *args: ag.value_and_grad(f)(*args)[0],
    "vjp": lambda f: lambda x, *args: ag.vjp(lambda x: f(x, *args), x)[0],
    "second order": lambda f: VALUE_BY["grad"](VALUE_BY["grad"](f)),
    "jit": ag.jit,
    "jit of grad": lambda f: lambda *args: ag.jit(ag.value_and_grad(f))(*args)[0],
}
each_transform = pytest.mark.parametrize("transform", VALUE_BY.values(), ids=VALUE_BY)


@functools.singledispatch
def dispatched(_value):
    return 0


for _number, _kind in enumerate((np.ndarray, float, int, np.float32), 1):
    dispatched.register(_kind, lambda _value, number=_number: number)


def has_length(x):
    try:
        len(x)
    except TypeError:
        return False
    return True


def by_pattern(x):
    match x:
        case float():
            return 1
        case np.ndarray():
            return 2
    return 3


def answers(x):
    kinds = (np.ndarray, np.generic, np.floating, float, int, numbers.Real, numbers.Integral, list)
    abcs = (collections.abc.Iterable, collections.abc.Sized, collections.abc.Hashable)
    return [
        *(isinstance(x, kind) for kind in kinds + abcs),
        *(np.isscalar(x), np.iterable(x), has_length(x), dispatched(x), by_pattern(x)),
        *(hasattr(x, "__len__"), hasattr(x, "__iter__"), hasattr(x, "shape"), hasattr(x, "detach")),
        getattr(x, "ndim", -1),
    ]


@each_transform
@pytest.mark.parametrize("x", [X, np.array(2.0), np.float64(2), np.float32(2), 2.0, 2], ids=repr)
def test_type_tests_give_pythons_answer(transform, x):
    def f(x):
        y = x / 1  # NumPy's integers become floats to be differentiated
        seen.append([answers(value) for value in (x, 2 * x, y, -x, np.sum(y), x * X, np.zeros_like(y))])
        return np.sum(x * 1.5)

    seen = []
    f(x)
    with warnings.catch_warnings(action="ignore"):  # noting the answers down keeps jit from compiling
        transform(f)(x)
    assert seen[1] == seen[0]


def test_an_example_under_vmap_answers_as_it_would_in_a_loop():
    for batch in X, np.ones((3, 2)):
        seen = []
        ag.vmap(lambda x, whole, seen=seen: seen.append([answers(x), answers(whole)]) or x, (0, None))(
            batch, X
        )
        assert seen == [[answers(batch[0]), answers(X)]]


def inverse_or_zero(a):
    try:
        return 1 / (a - 2)
    except ZeroDivisionError:
        return 0 * a


@pytest.mark.parametrize(
    "f",
    [
        lambda a: a * ((a > 0) + (a > 1)),
        lambda a: a * ((2 * a + 1 > 0) - (a < 1)),
        lambda a: a * sum([abs(a) >= 0, a == 2, a != 3]),
        lambda a: a * (3 if (a > 0) is True else 5),
        lambda a: a * ((np.sqrt(a) > 0) + (np.sqrt(a) > 1)),  # NumPy's booleans add as `or`
        lambda a: a * len(str(a)) + copy.deepcopy(a),
    ],
)
@each_transform
def test_python_numbers_act_as_python_numbers(transform, f):
    assert transform(f)(2.0) == f(2.0)


@np.errstate(divide="ignore")
def test_an_error_of_pythons_arithmetic_can_be_caught():
    assert ag.value_and_grad(inverse_or_zero)(2.0) == (0, 0)


def test_a_number_being_differentiated_is_no_key():
    cached = functools.cache(lambda a: a * a)
    cached(2.0)
    for f in cached, lambda a: a * {2.0: 3}.get(a, 1):
        with pytest.raises(TypeError, match="key"):
            ag.grad(f)(2.0)


def test_one_array_passed_twice_to_a_function_that_asks_which():
    with pytest.raises(ValueError, match="twice"):
        ag.grad(lambda a, b: np.sum(a) if a is b else 0.0)(X, X)
    np.testing.assert_array_equal(ag.grad(lambda a, b: 0.0 if b is None else a @ b)(X, X), X)


def weigh(x):
    return 2 if type(x) is np.ndarray else 3


class Model:
    def loss(self, x):
        doubled = 2 * x
        return np.sum(x) * {np.ndarray: 2}.get(type(doubled), 3)


TYPE_TESTS = [
    (lambda x: np.sum(x) * (2 if type(x) == np.ndarray else 3), X),  # noqa: E721
    (lambda x: np.sum(x) * weigh(x), X),
    (Model().loss, X),
    (lambda x: np.sum(x) * len(type(x).__name__ * (type(x).__module__ == "numpy")), X),
    (lambda x: x * (2 if type(x) in (int, float) else 3), 2.0),
    (lambda p: sum(p) * (2 if type(p) is list else 3), [1.0, 2.0]),
    (lambda p: sum(p) * all(type(v) is float for v in p), [1.0, 2.0]),
    (lambda p: sum(p) * all([type(v) is float for v in p]), [1.0, 2.0]),  # noqa: C419
    (lambda p: p["a"] * (2 if type(p["a"]) is float else 3), {"a": 2.0}),
]


@pytest.mark.parametrize(("f", "x"), TYPE_TESTS)
def test_an_exact_type_test_never_takes_the_other_branch(f, x):
    for transform in ag.grad, ag.hessian, lambda f: ag.grad(ag.checkpoint(f)), lambda f: ag.jit(ag.grad(f)):
        with pytest.raises(TypeError, match="Use isinstance"):
            transform(f)(x)
    with pytest.warns(UserWarning, match="Use isinstance"):
        assert ag.jit(f)(x) == f(x)


def test_an_exact_type_test_raises_under_the_other_transforms():
    f = TYPE_TESTS[1][0]
    for run in lambda: ag.vmap(f)(np.eye(2)), lambda: ag.jvp(f, [X], [X]), lambda: ag.hvp(f)(X, X):
        with pytest.raises(TypeError, match="in weigh"):
            run()


@each_transform
def test_an_exact_type_test_that_gets_the_right_answer_is_let_be(transform):
    def f(x, options):
        x = np.stack(x) if type(x) is list else x
        assert x.ndim == 1, f"{type(x)} is not a vector"
        first = np.float64(x[0]) if type(x[0]) is int else x[0]
        layer = Model()
        layer.weights = x
        x = layer.weights if type(layer) is Model else -x
        pair = [x, x]
        x = type(pair)(pair[:1])[0]
        return np.sum(x) * (2 if type(options) is str else 3) * weigh(X) * first

    assert transform(f)(X, "text") == 24


def test_is_in_a_helper_is_noticed():
    def weight(a, b):
        return 2 if a is b else 3

    def f(a, b):
        return np.sum(a) * weight(a, b) * weight(a, X)

    with pytest.raises(ValueError, match="twice"):
        ag.grad(f)(X, X)
    compiled, other = ag.jit(f), X + 1
    for args in (other, X + 2), (other, other), (X, other):
        assert compiled(*args) == f(*args)


@each_transform
def test_a_python_number_lacks_an_arrays_methods_if_asked_by_try(transform):
    def f(x):
        try:
            return x.sum()
        except AttributeError:
            return 2 * x

    assert transform(f)(2.0) == 4


# Lists


def grown(p):
    q = p[:]
    q += [p[0] * p[1]]
    q += (2 * v for v in p[:2])
    q.append(2.0)
    q[0] = q.pop() * q[0]
    return sum(q) / len(q)


def doubled_in_place(p):
    q = r = p[:]
    q *= 2
    return sum(r) * len(np.int64(2) * p) + np.sum(np.multiply(np.int64(3), p))


def unpacked(p):
    match p:
        case [first, *rest]:
            return first * rest[-1]


AS_LISTS = [
    lambda p: np.sum(np.diff([0.0] + p) ** 2),
    lambda p: sum(p + p) / len(p + [1.0]),
    lambda p: sum(2 * p[:2]) * len(p * np.int64(3)),
    lambda p: p[0] * (p == 1.0) + p[1] * isinstance(p, list) + p[2] * hasattr(p, "shape"),
    lambda p: np.sum(np.exp(p)) + X @ p[:3],
    lambda p: np.linalg.norm(p) + np.sum(np.concatenate([p, X]) * 2) + np.sum(p[:3] - X),
    grown,
    doubled_in_place,
    unpacked,
]


@each_transform
@pytest.mark.parametrize("f", AS_LISTS)
@pytest.mark.parametrize("length", [3, 1001])
def test_a_list_means_what_it_does_in_python(transform, f, length):
    p = np.linspace(1, 2, length).tolist()
    assert transform(f)(p) == pytest.approx(f(p), rel=1e-12)


@pytest.mark.parametrize("f", AS_LISTS)
def test_the_gradient_of_a_list(f):
    p = [1.0, 3.0, 6.0]
    np.testing.assert_allclose(ag.grad(f)(p), finite_differences(lambda x: f(x.tolist()), p), atol=1e-7)


@each_transform
@pytest.mark.parametrize("kind", [list, tuple])
@pytest.mark.parametrize(
    "f",
    [
        lambda p: np.sum(p**2),
        lambda p: (p - 1).sum(),
        lambda p: np.sum(0.5 * p + -p / 2),
        lambda p: p.T @ (p[1:2] * p),
    ],
)
def test_what_only_an_array_could_mean(transform, kind, f):
    assert transform(f)(kind(X.tolist())) == pytest.approx(f(X))


def test_a_gradient_is_a_list_unless_the_list_was_used_as_an_array():
    assert ag.grad(lambda p: p[0][1] * p[1][0])(([1.0, 2.0], [3, 4])) == ([0, 3], [2, 0])
    assert ag.hessian(lambda p: p[0] ** 2 * p[1])([1.0, 2.0]) == [[4, 2], [2, 0]]
    np.testing.assert_array_equal(ag.hessian(lambda p: p @ p)([1.0, 2.0]), 2 * np.eye(2), strict=True)
    assert type(ag.grad(lambda p: p[0] * p[1])([1.0] * 1001)) is list


@pytest.mark.parametrize("f", AS_LISTS)
def test_a_list_stays_a_list_in_a_checkpoint(f):
    p = [1.0, 3.0, 6.0]
    np.testing.assert_allclose(ag.grad(ag.checkpoint(f))(p), ag.grad(f)(p))


def test_a_function_of_a_list_runs_once():
    batches, y = iter([1.0, 2.0]), np.array([5.0, 5.0])

    def f(p, y):
        y -= 1
        return next(batches) * np.sum(p**2 * y)

    np.testing.assert_array_equal(ag.grad(f)([1.0, 2.0], y), [8, 16])


# pandas

SERIES = pd.Series([1.0, 2.0, np.nan, 4.0], index=[3, 2, 1, 0])
FRAME = pd.DataFrame({"a": [1.0, 2, 3, 5], "b": [10, 20, 60, 0]}, index=SERIES.index)


def shifted_in_place(w, s, _df):
    scaled = w * s
    alias, before = scaled, scaled.copy()
    scaled += 1
    return (alias * before).sum()


WITH_PANDAS = [
    shifted_in_place,
    lambda w, s, df: w * s.std(),
    lambda w, s, df: (w * s).std() + np.std(w * s) + (s * w).var(ddof=0),
    lambda w, s, df: np.sum((s - w * df["a"]) ** 2) + np.mean(np.exp(-w * s)),
    lambda w, s, df: (w * df).sum().max() + (df * w).mean(axis=1).iloc[0] + (w * df).b.iloc[-1],
    lambda w, s, df: ((w * df - df.mean()) ** 2)[["b", "a"]].to_numpy()[0, 0],
    lambda w, s, df: (e := df.a - df.to_numpy() @ (w * np.ones(2))) @ e + np.linalg.norm(e[1:]),
    lambda w, s, df: w * isinstance(w * s, pd.Series) * len(w * df) + np.sum(np.where(s > 1, w * s, 0)),
]


@each_transform
@pytest.mark.parametrize("f", WITH_PANDAS)
def test_pandas_gives_pandas_answer(transform, f):
    expected = f(0.5, SERIES, FRAME)
    assert transform(f)(0.5, SERIES, FRAME) == pytest.approx(expected)
    assert transform(lambda w: f(w, SERIES, FRAME))(0.5) == pytest.approx(expected)


@pytest.mark.parametrize("f", WITH_PANDAS)
def test_the_gradient_through_pandas(f):
    expected = finite_differences(lambda w: f(float(w), SERIES, FRAME), 0.5)
    for gradient in ag.grad(f), ag.jit(ag.grad(f)):
        assert gradient(0.5, SERIES, FRAME) == pytest.approx(expected)


@pytest.mark.parametrize(
    "change",
    [lambda df: df.__isub__(1), lambda df: setattr(df, "a", 0), lambda df: df.iloc.__setitem__(0, 1)],
)
def test_a_change_to_a_pandas_argument_is_not_lost(change):
    with pytest.raises(TypeError, match="to_numpy"):
        ag.jit(change)(FRAME)


@pytest.mark.parametrize("f", [lambda w: SERIES.copy().__iadd__(w), lambda w: FRAME.mul(w[:2])])
def test_pandas_own_errors_about_a_tensor_name_the_fix(f):
    with pytest.raises((TypeError, AttributeError), match="to_numpy"):
        ag.grad(f)(np.ones(4))


def test_a_series_is_indexed_by_label_and_can_be_differentiated():
    assert ag.grad(lambda w: (w * SERIES)[0])(1.0) == 4
    np.testing.assert_allclose(ag.grad(lambda s: s.var())(pd.Series(X)), [-1, 0, 1])
    assert ag.grad(lambda w: (w * ag.stop_gradient(w * SERIES)).sum())(1.0) == 7


@each_transform
@pytest.mark.parametrize(
    "f",
    [
        lambda w, s: np.sum((w * s - s[::-1]) ** 2),
        lambda w, s: np.sum((w * s)[1:] - (w * s)[:-1]),
        lambda w, s: np.cumsum(w * s).iloc[-1],
        lambda w, s: (w * s).rolling(2).mean().sum(),
    ],
)
def test_what_pandas_would_do_otherwise_is_refused(transform, f):
    with pytest.raises((TypeError, AttributeError), match="to_numpy"):
        transform(f)(2.0, SERIES)


# Refusals


def swallowing(risky):
    def f(p):
        try:
            return np.sum(risky(p))
        except Exception:
            return 1e10

    return f


@pytest.mark.parametrize(
    "transform", [ag.grad, ag.hessian, lambda f: ag.jit(ag.grad(f)), lambda f: ag.grad(ag.checkpoint(f))]
)
@pytest.mark.parametrize(
    "risky",
    [
        lambda p: scipy.stats.norm.logpdf(X, p[0]),
        np.spacing,
        lambda p: p.__setitem__(0, 1) or p,
        lambda p: p.flat[0],
    ],
)
def test_a_refusal_cannot_be_swallowed(transform, risky):
    with pytest.raises((TypeError, RuntimeError, AttributeError), match="was caught|written to"):
        transform(swallowing(risky))(X)


def test_a_refusal_is_not_lost_in_minpack():
    with pytest.raises(TypeError, match="Use root"):
        ag.grad(lambda a: scipy.optimize.fsolve(lambda x: x - a, 0.0))(2.0)


def test_a_refusal_under_vmap_cannot_be_swallowed():
    with pytest.raises(TypeError, match="was caught"):
        ag.vmap(swallowing(lambda a: a if a > 1 else -a))(X)


def test_numpys_own_errors_can_be_caught():
    assert ag.value_and_grad(swallowing(lambda p: np.linalg.cholesky(-np.diag(p))))(X)[0] == 1e10


@pytest.mark.parametrize("wrap", [lambda f: f, ag.no_grad(), ag.jit])
@pytest.mark.parametrize("penalty", [lambda params: 0, lambda params: np.sum(params[0] ** 2)])
def test_parameters_that_are_passed_but_read_through_the_model(wrap, penalty):
    model = nn.Linear(3, 1)
    with pytest.raises(ValueError, match="through a model"):
        wrap(ag.grad(lambda params: np.sum(model(X)) + penalty(params)))(model.parameters())


def test_a_tensor_can_be_both_argument_and_constant():
    x = Tensor(3.0, requires_grad=True)
    assert ag.grad(lambda y: x * y)(x).item() == 3


# Under jit, on later calls too


def test_batches_of_a_dataframe_share_one_program(backend):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=200), "n": rng.integers(9, size=200), "label": "text"})

    def f(w, df, y):
        return ((y - w * df["x"] * df.n) ** 2).mean() + df["x"].std()

    compiled = ag.jit(f)
    for seed in range(60):  # tracing each would end in a warning, which is an error here
        batch = frame.sample(8, random_state=seed)
        assert compiled(0.5, batch, batch["n"]) == pytest.approx(f(0.5, batch, batch["n"]))
    with pytest.raises(TypeError, match="to_numpy"):
        compiled(0.5, batch, batch["n"][::-1])


def test_a_series_and_an_array_do_not_share_a_program(backend):
    compiled = ag.jit(lambda x: x.std())
    assert [compiled(x) for x in (X, pd.Series(X), X)] == pytest.approx([X.std(), 1, X.std()])


def test_source_keeps_pandas_meaning():
    namespace = {}
    exec(ag.source(lambda s: s.std(), pd.Series(X)), namespace)
    assert namespace["f"](pd.Series(2 * X)) == pytest.approx(2)


@pytest.mark.parametrize("length", [2, 100])
def test_a_list_argument_cannot_be_changed_under_jit(length):
    for change in lambda p: p.append(1.0), lambda p: p.__setitem__(0, 5.0):
        with pytest.raises(RuntimeError, match="cannot change a list"):
            ag.jit(change)([1.0] * length)


def test_the_integers_of_a_long_list_stay_integers():
    def f(p):
        return sum(p[1:][: p[0]]) * isinstance(p[0], int)

    compiled = ag.jit(f)
    for p in [2] + [0.5] * 99, [3] + [0.5] * 99, list(range(4, 104)):
        assert compiled(p) == f(p)


def test_is_tells_arrays_apart_on_every_call(backend):
    def f(a, b):
        return np.sum(a) * (1 + (a is b) + 2 * (a is X))

    compiled, other = ag.jit(f), X.copy()
    for args in [(other, X + 1), (other, other), (X, other), (other, X + 1)]:
        assert compiled(*args) == f(*args)


@pytest.mark.parametrize(
    "indices", [[(0, 1), (2, 1)], [([0, 1], [1, 2]), ([2, 2], [0, 1])], [([1] * 40, [2] * 40)]]
)
def test_a_tuple_argument_indexes_one_axis_with_each_item(indices):
    table = np.arange(9.0).reshape(3, 3)

    def f(x, where):
        return np.sum((table * x)[where]) + np.sum(table[where])

    compiled = ag.jit(f)
    assert [compiled(X, where) for where in indices] == [f(X, where) for where in indices]


@pytest.mark.parametrize(
    "f",
    [
        lambda x, k: x @ np.random.default_rng(k).normal(size=3),
        lambda x, k: x.sum() * FRAME.iloc[k, 0],
        lambda x, k: x.sum() * k.bit_length(),
        lambda x, k: x.sum() * len(json.dumps([10**k])),
    ],
)
def test_code_that_turns_a_traced_value_down_runs_uncompiled(f):
    compiled = ag.jit(f)
    with pytest.warns(UserWarning, match=f"line {f.__code__.co_firstlineno} .*static_argnums") as caught:
        assert [compiled(X, k) for k in (1, 2, 3)] == [f(X, k) for k in (1, 2, 3)]
    assert len(caught) == 1


def test_an_error_of_the_functions_own_does_not_stop_it_compiling(traces):
    def f(x):
        assert x[0] > 0
        return x.sum()

    compiled = ag.jit(f)
    with pytest.raises(AssertionError):
        compiled(-X)
    assert (compiled(X), compiled(2 * X), traces()) == (6, 12, 2)


def test_another_librarys_array_keeps_its_own_maths():
    with pytest.warns(UserWarning, match="Index"):
        assert ag.jit(lambda data: data.max())(pd.Index([1.0, np.nan])) == 1


def test_the_caller_can_ask_for_floating_point_errors_after_compiling(backend):
    compiled = ag.jit(np.log)
    compiled(X)
    with np.errstate(all="ignore"):
        assert np.isnan(compiled(-X)).all()
    with np.errstate(all="raise"), pytest.raises(FloatingPointError):
        compiled(-X)


def test_a_model_called_outside_no_grad_warns_once():
    messages = []
    compiled = ag.jit(nn.Linear(3, 1), warn=messages.append)
    for rows in 1, 2:
        assert compiled(np.ones((rows, 3))).requires_grad
    assert len(messages) == 1 and "no_grad" in messages[0]
