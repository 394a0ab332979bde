"""Generated source is run on its own, and compared with the eager engine or with plain NumPy."""

import ast
import collections
import functools
import importlib
import inspect
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from table import checks
from table.harness import RECORDS, cases

import autograd_mini as ag
from autograd_mini import Tensor, manual, nn
from autograd_mini.array.refusals import ConversionError

for path in sorted(Path(checks.__file__).parent.glob("records_*.py")):
    importlib.import_module(f"table.{path.stem}")

rng = np.random.default_rng(0)
WEIGHTS = [rng.normal(size=(4, 3)), rng.normal(size=(2, 4))]
X, LABELS, V = rng.normal(size=(5, 3)), np.array([0, 1, 1, 0, 1]), rng.normal(size=3)
AWKWARD = [
    'a"b',
    "a'b",
    "x\nraise SystemExit",
    "back\\",
    "lambda",
    "np",
    "1st",
    "",
    "ﬁ",
    "{x}",
    "#",
    "complex",
    "X",
]


def loss(W, X, y):
    return nn.cross_entropy(np.tanh(X @ W[0].T) @ W[1].T, y, reduction="sum")


def load(code):
    namespace = {}
    exec(code, namespace)
    return namespace[ast.parse(code).body[-1].name]


def written(f, *args, **kwargs):
    return load(ag.source(f, *args, **kwargs))


ONLY_NUMPY = """
import pickle, sys
class OnlyNumPy:
    def find_spec(name, path=None, target=None):
        if name.split(".")[0] not in {"numpy", *sys.stdlib_module_names}:
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, OnlyNumPy)
code, args = pickle.load(sys.stdin.buffer)
exec(code)
pickle.dump(loss(*args), sys.stdout.buffer)
"""


def test_runs_where_only_numpy_can_be_imported():
    code = ag.source(ag.value_and_grad(loss), WEIGHTS, X, LABELS)
    args = [2 * W for W in WEIGHTS], X + 1, 1 - LABELS
    done = subprocess.run(
        [sys.executable, "-c", ONLY_NUMPY], input=pickle.dumps((code, args)), capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    value, grads = pickle.loads(done.stdout)
    checks.assert_same([value, grads], ag.value_and_grad(loss)(*args))
    checks.assert_same(grads, manual.backprop(args[0], args[1], np.eye(2)[args[2]]).grads)


def test_reads_like_backprop_by_hand():
    code = ag.source(ag.grad(loss), WEIGHTS, X, LABELS)
    for line in (
        "def loss(W, X, y):",
        "x1 = X @ W1.T  # (5, 4)",
        "grad_x2 = p - d  # (5, 2)",
        "grad_x1 = (grad_x2 @ W2) * (1 - h1 * h1)  # (5, 4)",
        "grad_W1 = grad_x1.T @ X  # (4, 3)",
        "return [grad_W1, grad_W2]",
    ):
        assert line in map(str.strip, code.splitlines())


def test_a_gradient_is_named_after_its_own_argument():
    code = ag.source(ag.grad(lambda a, b: np.sum(np.sin(a * b)), 1), V, V + 1)
    assert code.endswith("return grad_b\n")


def test_local_variables_keep_their_names():
    def f(x):
        steps = x[1:] - x[:-1]
        return np.sum(steps, axis=0)

    assert "steps = x[1:] - x[:-1]  # (2,)" in ag.source(f, V)


SOLVERS = {
    *("root", "brentq", "newton", "fixed_point", "quad", "solve_ivp", "odeint"),
    *("csc_array", "csr_array", "linalg.spsolve"),
    *(f"linalg.{name}-scipy" for name in ("solve", "solve_banded", "solve_sylvester", "sqrtm")),
    *(f"linalg.solve_{name}_lyapunov-scipy" for name in ("continuous", "discrete")),
}


def needs_a_solver(case):
    """Callbacks, sparse patterns and kept factors have no NumPy spelling. A triangle needs no factors."""
    return case.record.name in SOLVERS and "triangular" not in (case.call[1].get("assume_a") or "")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [name for name, record in RECORDS.items() if record.static])
def test_every_op_and_its_gradient(name):
    drawn = []
    settings(max_examples=max(2, settings().max_examples // 10))(
        given(cases(RECORDS[name]))(lambda case: drawn.append(case))
    )()
    for case in drawn[1:] or drawn:
        both, examples = checks.results_and_gradients(case)
        if needs_a_solver(case):
            with pytest.raises(TypeError, match="source cannot write .* in NumPy"):
                ag.source(both, *examples[0])
            continue
        function = written(both, *examples[0])
        for example in examples:
            eager = both(*example)
            checks.assert_same(function(*example), eager, checks.precision(eager))


@pytest.mark.parametrize(
    "f",
    [
        lambda x, y: x - (y - x) / (x * y) ** -x,
        lambda x, y: (-x) ** 2 - -(x**2) + (x**y) ** x + x ** (y**x) + (-2) ** np.floor(x),
        lambda x, y: (x * y) @ (x / y) * (x @ y) / (x @ (y * 2)),
        lambda x, y: np.where(((x > 1) == (y > 1)) | (x < y) & ~(y > 1), -(x + y), -(2 * x)),
        lambda x, y: (x + y).T[::-1, 1:][None, ..., 0],
    ],
)
def test_brackets(f):
    x, y = rng.uniform(0.5, 2, (2, 3, 3))
    checks.assert_same(written(f, x, y)(x, y), f(x, y))


def test_signature_and_structure():
    def f(p: dict, /, scale=0.1, *rest, depth=2, act=np.tanh, mode="a\n'", **more) -> dict:
        x = p["x"][0]
        for _ in range(depth):
            x = act(x * scale)
        return {"y": [x, (rest[0] + more["b"],)], 3: None, "n": 1.5 * len(mode)}

    function = written(f, {"x": (V,)}, 0.3, V, b=V)
    assert (
        str(inspect.signature(function))
        == """(p, /, scale=0.1, *rest, depth=2, act=None, mode="a\\n'", **more)"""
    )
    np.testing.assert_equal(function({"x": (-V,)}, 0.7, 2 * V, b=V), f({"x": (-V,)}, 0.7, 2 * V, b=V))
    assert type(function({"x": (V,)}, 0.7, V, b=V)["y"][1]) is tuple
    with pytest.raises(AssertionError):
        function({"x": (V,)}, 0.7, V, b=V, depth=3)


def test_other_shapes_and_bad_labels_are_refused():
    function = written(ag.grad(loss), WEIGHTS, X, LABELS)
    for args in ((X[:4], LABELS[:4]), (X, LABELS + 1)):
        with pytest.raises(AssertionError):
            function(WEIGHTS, *args)


def test_lists_and_numbers_as_arguments():
    gradient = ag.grad(lambda x, a: np.sum((x * x) @ x * a))
    checks.assert_same(written(gradient, [1, 2], 3)([3, 4], 5), np.array([135.0, 240.0]))
    assert written(ag.grad(lambda x: x**3), 2)(3) == 27


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", ">f8", "g", "c8", "c16", "i1", "u8", "?"])
@pytest.mark.parametrize("shape", [(), (0, 2), (7,), (3, 7, 2), (60, 70)])
def test_constants_are_exact(dtype, shape):
    data = rng.uniform(0, 100, shape).astype(dtype) if shape else np.array(1 / 3, dtype)
    if data.dtype.kind in "fc" and data.size > 1:
        data.flat[:5] = [np.nan, np.inf, -np.inf, -0.0, 7.038531e-26]
    captured = Tensor(data)
    for result in written(lambda x: (np.where(x, data, data), captured), np.array(True))(np.array(True)):
        assert (result.dtype, result.shape) == (data.dtype.newbyteorder("="), shape)
        np.testing.assert_array_equal(result, data)
        np.testing.assert_array_equal(np.signbit(result.real), np.signbit(data.real))


def test_a_captured_matrix_is_written_once_under_its_name():
    code = ag.source(ag.grad(lambda w: np.sum(np.sin(X @ w))), V)
    assert code.count("np.array(") == 1 and "X.T @" in code


def test_results_have_their_own_memory():
    function = written(lambda x: (x, x.T, y := x + 1, y[0], X, np.broadcast_to(x, (2, 5, 3))), X)
    results = [X, *function(X), *function(X)]
    for i, result in enumerate(results):
        assert result.flags.writeable and not any(np.shares_memory(result, other) for other in results[:i])


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_names(name):
    captured = Tensor(V, name=name)

    def f(p, X):
        h = np.tanh(p[name] * captured + X)
        h.name = name
        return np.sum(h * h * p["other"])

    f.__name__ = name
    args = {name: V, "other": Tensor(2 * V, name=name)}, X
    result = written(ag.grad(f), *args)({name: V, "other": 2 * V}, X)
    expected = ag.grad(f)({name: V, "other": 2 * V}, X)
    checks.assert_same([result[key] for key in expected], list(expected.values()))


def test_a_parameter_called_np():
    sin = np.sin
    np.testing.assert_array_equal(written(lambda np, np_: sin(np) * np_, V, X)(np=V, np_=X), sin(V) * X)


def test_a_users_op_in_plain_numpy():
    shift = -2.0
    sine = ag.defop(np.sin, lambda g, y, x: g * np.cos(x))
    power = ag.defop(
        lambda n, x, k=3: k * np.abs(x) ** n + shift**2, None, lambda g, y, n, x, k: 4 * k * g * x**3
    )
    f = ag.value_and_grad(lambda x: np.sum(sine(power(4, x, k=0.5))))
    checks.assert_same(written(f, V)(V / 2), f(V / 2))


def test_a_users_op_that_reads_a_named_tuple():
    line = collections.namedtuple("Line", "slope intercept")(2.0, 1.0)
    op = ag.defop(lambda x: line.slope * x + line.intercept, None)
    checks.assert_same(written(op, V)(-V), 1 - 2 * V)


def test_what_cannot_be_written_is_named():
    def solver(x):
        return Path("table").read_text()

    def lookup(x):
        return x if x.size else solver(x)

    with pytest.raises(TypeError, match="cannot write the op 'lookup'.*Path"):
        ag.source(ag.defop(lookup, None), V)
    with pytest.raises(ConversionError, match="needs numbers"):
        ag.source(np.asarray, V)
    w = Tensor(V)
    with pytest.raises(RuntimeError, match="writes to an outside Tensor"):
        ag.source(w.__iadd__, V)
    np.testing.assert_array_equal(w.data, V)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.sum(x**2) if x.sum() > 0 else np.sum(x),
        lambda x: np.sum(x) if x.sum() < 0 or not x.all() else np.sum(x**2),
        lambda x: np.sum(x[x > 0] ** 2),
        lambda x: np.sum(x * np.eye(3)[np.argmax(x)]),
    ],
)
def test_what_python_was_told_is_asserted(f):
    x = np.array([3.0, -1.0, 2.0])
    function = written(ag.value_and_grad(f), x)
    checks.assert_same(function(2 * x), ag.value_and_grad(f)(2 * x))
    with pytest.raises(AssertionError):
        function(-x)


def test_an_argument_that_indexes_a_plain_array_is_asserted():
    function = written(lambda y: np.eye(2)[y], LABELS)
    np.testing.assert_array_equal(function(LABELS), np.eye(2)[LABELS])
    with pytest.raises(AssertionError):
        function(1 - LABELS)


def test_a_notebook_shows_code():
    code = ag.source(np.sin, V)
    assert code._repr_markdown_() == f"```python\n{code}```"
    assert ag.source(lambda p: p["```"], {"```": V})._repr_markdown_().startswith("````python\n")


def test_a_long_chain_of_views_is_valid_python():
    def f(x):
        return functools.reduce(lambda _x, _: _x[1:], range(3000), x)

    x = np.arange(3003.0)
    np.testing.assert_array_equal(written(f, x)(x), x[3000:])


def test_backward_and_checkpoints():
    def f(w):
        np.sum(ag.checkpoint(np.sin)(w) * w).backward()
        return w.grad

    checks.assert_same(
        written(f, Tensor(V, requires_grad=True))(2 * V), np.sin(2 * V) + 2 * V * np.cos(2 * V)
    )


def test_layers():
    model = nn.Sequential(nn.Linear(3, 4), nn.GELU(), nn.Linear(4, 2))
    f = ag.value_and_grad(lambda X: np.sum(model(X)))
    code = ag.source(f, X)
    assert "X @ weight1.T + bias1" in code
    with ag.no_grad():
        checks.assert_same(load(code)(-X), [checks.plain(x) for x in f(-X)])


def test_numpys_own_functions():
    checks.assert_same(written(ag.grad(np.sum), V)(V), np.ones(3))
    checks.assert_same(written(np.tanh, V)(-V), np.tanh(-V))


def test_a_long_chain():
    def f(x):
        for _ in range(1100):
            x = np.sin(x)
        return x

    checks.assert_same(written(f, V)(V), f(V))
