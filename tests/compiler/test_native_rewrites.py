"""Steps that the native back end replaces, and stages over many short rows. NumPy and SciPy are the oracles."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from programs import recorded
from scipy import special

import autograd_mini as ag
from autograd_mini import nn
from autograd_mini.compiler.native import linking
from autograd_mini.compiler.native.expressions import Call
from autograd_mini.compiler.native.sums import with_sums_first
from autograd_mini.compiler.native.winners import with_single_winners
from autograd_mini.compiler.simplify import simplify

rng = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def same_draws_whatever_ran_before():
    rng.bit_generator.state = np.random.default_rng(1).bit_generator.state


@pytest.fixture
def run(monkeypatch):
    """Compiles and calls a function. Afterwards it has what was left to NumPy, the arena's size and the fallbacks."""

    def run(f, *args):
        run.calls, run.fallbacks = [], 0
        return ag.jit(f, backend="native")(*args)

    def executable(self, steps, original=linking.Executable.__init__):
        original(self, steps)
        run.calls += [step.step.op.name for step in steps if isinstance(step, Call)]
        run.arena = self.scratch_size

    def recover(self, *inputs, original=linking.Recovery.__call__):
        run.fallbacks += 1
        return original(self, *inputs)

    monkeypatch.setattr(linking.Executable, "__init__", executable)
    monkeypatch.setattr(linking.Recovery, "__call__", recover)
    return run


def assert_close(found, expected, tolerance=1e-11):
    for x, y in zip(*(r if isinstance(r, tuple) else [r] for r in (found, expected)), strict=True):
        assert_allclose(x, y, rtol=0, atol=tolerance * np.abs(y).max(), strict=True)


DISTANCES = {
    "differences": lambda C, X: ((X[:, None] - C) ** 2).sum(2).min(1).sum(),
    "centres first": lambda C, X: np.min(np.square(C[:, None] - X).sum(-1), 0).sum(),
    "expanded": lambda C, X: ((X * X).sum(1)[:, None] - 2 * X @ C.T + (C * C).sum(1)).min(1).sum(),
    "largest": lambda C, X: -(2 * C @ X.T - (X * X).sum(1) - (C * C).sum(1)[:, None]).max(0).sum(),
    "in groups": lambda C, X: ((X.reshape(3, -1, 1, 5) - C) ** 2).sum(3).min(2, keepdims=True).sum(),
}


def by_nearest(C, X):
    nearest = ((X[:, None] - C) ** 2).sum(2).argmin(1)
    by_centre = np.zeros_like(C)
    np.add.at(by_centre, nearest, 2 * (C[nearest] - X))
    return by_centre, 2 * (X - C[nearest]), np.bincount(nearest, minlength=len(C))


@pytest.mark.parametrize("name", DISTANCES)
class TestSingleWinners:
    C, X = rng.normal(size=(30, 5)), rng.normal(size=(999, 5))

    def test_gradients_and_hessian_products(self, name, run):
        gradient, v = ag.grad(DISTANCES[name], (0, 1)), rng.normal(size=self.C.shape)
        program = simplify(recorded(gradient, self.C, self.X))
        assert with_single_winners(program) is not program
        *expected, counts = by_nearest(self.C, self.X)
        assert_close(run(gradient, self.C, self.X), tuple(expected))
        assert (run.calls, run.fallbacks) == ([], 0)
        assert_close(run(ag.hvp(DISTANCES[name]), self.C, v, self.X), 2 * counts[:, None] * v)

    def test_ties_still_share_evenly(self, name, run):
        C, X = np.round(8 * self.C), np.round(self.X * 1024) / 64  # so that the sums are exact
        gradient = ag.grad(DISTANCES[name])
        found = run(gradient, np.concatenate([C, C]), X)
        assert_close(found, np.tile(gradient(C, X), (2, 1)) / 2)
        assert run.fallbacks == 1

    @pytest.mark.parametrize("bad", [np.nan, np.inf])
    def test_no_nan_is_hidden(self, name, run, bad):
        C, gradient = self.C.copy(), ag.grad(DISTANCES[name], (0, 1))
        C[7, 2] = bad
        with np.errstate(all="ignore"):
            for found, expected in zip(run(gradient, C, self.X), gradient(C, self.X)):
                assert_allclose(found, expected, atol=1e-9)


def test_a_nan_that_loses_is_not_hidden_from_a_product_with_the_winners(run):
    def f(x, w):
        return ((x == x.max(1, keepdims=True))[:, :, None] * w).sum(1)

    x, w = rng.normal(size=(900, 20)), rng.normal(size=(20, 9))
    assert_close(run(f, x, w), w[x.argmax(1)])
    x[:, 3], w[3, 4] = -9, np.nan
    assert_allclose(run(f, x, w), f(x, w))


@given(st.permutations(range(3)), st.integers(0, 2), st.sets(st.integers(0, 3), min_size=1), st.data())
def test_any_sum_of_a_product_with_the_winners(order, axis, summed, data):
    def f(x, w):
        wins = (x == x.min(axis, keepdims=True)).transpose(order)[..., None]
        return (-(wins * 2.5) * (w - 1)).sum(tuple(summed))

    draw = np.random.default_rng(0).normal
    x = draw(size=(21, 21, 25))
    w = draw(size=[data.draw(st.sampled_from([1, x.shape[i]])) for i in order] + [6])
    assert_close(ag.jit(f, backend="native")(x, w), f(x, w))


@pytest.mark.parametrize("axis", [0, 1, 2, (0, 2), (1, 2), None])
def test_the_sum_of_a_product(axis, run):
    def f(a, b):
        return (-(a @ b)).transpose(2, 0, 1).sum(axis)

    a, b = rng.normal(size=(3, 50, 7)), rng.normal(size=(7, 60))
    program = simplify(recorded(f, a, b))
    assert (with_sums_first(program) is program) == (axis == 1)
    assert_close(run(f, a, b), f(a, b))


@pytest.mark.parametrize(
    "shape", [(1, 1), (3, 3), (7, 7), (2, 13, 13), (48, 48), (5000, 2, 2), (300, 3, 5, 5)]
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_small_matrices_stay_in_machine_code(shape, dtype, run):
    def f(a, s, b):
        la = np.linalg
        return (
            la.solve(a, b),
            la.inv(a),
            la.det(a),
            *la.slogdet(a),
            la.cholesky(s),
            la.cholesky(s, upper=True),
        )

    n = shape[-1]
    a = (rng.normal(size=shape) / (4 * n) + 1.5 * np.eye(n)[rng.permutation(n)]).astype(
        dtype
    )  # needs pivoting
    args = a, a @ a.mT + np.triu(np.full((n, n), 0.1 / n, dtype), 1), rng.normal(size=(n, 3)).astype(dtype)
    if a.ndim > 2:
        args = *args[:2], np.broadcast_to(args[2], (*shape[:-1], 3)).copy()
    assert_close(run(f, *args), f(*args), 100 * np.finfo(dtype).eps)
    assert (run.calls, run.fallbacks) == ([], 0)


@pytest.mark.parametrize("n", [2, 9])
def test_a_bad_matrix_gets_numpys_answer(n):
    for function in (np.linalg.inv, np.linalg.cholesky):
        compiled = ag.jit(function, backend="native")
        compiled(np.eye(n))
        with pytest.raises(np.linalg.LinAlgError):
            compiled(np.ones((n, n)))
    det = ag.jit(np.linalg.det, backend="native")
    assert (det(np.eye(n)), det(np.ones((n, n)))) == (1, 0)


def test_a_loop_over_matrices_too_large_to_unroll():
    def f(a, xs):
        return ag.scan(lambda y, x: (np.linalg.solve(a, y + x), None), xs[0], xs)[0]

    a, xs = np.eye(9) * 2 + rng.normal(size=(9, 9)) / 9, rng.normal(size=(20, 9))
    assert_close(ag.jit(f, backend="native")(a, xs), f(a, xs))


@pytest.mark.parametrize("lower", [True, False])
def test_a_large_triangle_is_solved_by_substitution(lower):
    a, b = np.tril(rng.normal(size=(301, 301)) / 30 + np.eye(301)), rng.normal(size=(301, 4))
    a = a if lower else a.T
    assert_close(np.linalg.solve(ag.Tensor(a), b).numpy(), np.linalg.solve(a, b))
    a[200, 200] = 0
    with pytest.raises(np.linalg.LinAlgError):
        np.linalg.solve(ag.Tensor(a), b)


def test_positions_and_writes_through_index_arrays(run):
    def f(x, places, values):
        y = x.copy()
        y[places, 1] = values
        return y, y.argmax(0), y.argmin(1)

    x, places = rng.integers(4, size=(50, 7)).astype(float), rng.integers(-50, 50, 203)
    x[3, 4] = np.nan
    for found, expected in zip(run(f, x, places, np.arange(203.0)), f(x, places, np.arange(203.0))):
        assert_array_equal(found, expected, strict=True)
    assert run.calls == []


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_gammaln_and_psi(dtype, run):
    sizes = np.concatenate(
        [np.geomspace(1e-30, 1e30, 999), np.linspace(0, 12, 1537), 1 + np.geomspace(1e-12, 1, 50)]
    )
    x = np.concatenate(
        [sizes, -sizes[sizes < 1e5], [np.inf, -np.inf, np.nan, 2 - 1e-9, np.finfo(dtype).min]]
    ).astype(dtype)
    found, eps = run(lambda x: (special.gammaln(x), special.psi(x)), x), np.finfo(dtype).eps
    assert run.calls == []
    wide = x.astype(float)
    near_one = np.abs(wide - 1) < 1e-6  # SciPy has only a small absolute error here
    z = wide[near_one] - 1
    assert_allclose(
        found[0][near_one], z * (z * (np.pi**2 / 12 - z * special.zeta(3) / 3) - np.euler_gamma), 8 * eps
    )
    assert_allclose(found[0], special.gammaln(wide), rtol=8 * eps, atol=20 * eps)
    # SciPy's reflection loses digits just above a pole. ψ(x) = ψ(x + 1) − 1 / x leads there from the right instead.
    is_checked = ~(x < -12)
    wide, steps = wide[is_checked], np.zeros(is_checked.sum())
    with np.errstate(all="ignore"):
        is_pole = (wide < 0) & (wide == np.rint(wide))
        for _ in range(12):
            wide, steps = np.where(wide < 0, wide + 1, wide), steps + np.where(wide < 0, 1 / wide, 0)
        expected = np.where(is_pole, np.nan, special.psi(wide) - steps)
    assert_allclose(found[1][is_checked], expected, rtol=8 * eps, atol=20 * eps)


@pytest.mark.parametrize("points", [20_000, 20_011])
def test_a_small_jacobian_at_many_points_is_done_a_few_points_at_a_time(points, run):
    def f(p):
        turned = p[:3] * np.cos(p[6]) + np.cross(p[:3], p[3:6]) * np.sin(p[6])
        return turned[:2] / (9 + turned @ turned)

    ps, steps = rng.normal(size=(points, 7)), 1e-30j * np.eye(7)
    found = run(ag.vmap(ag.jacobian(f)), ps)
    for i in (*range(0, points, 997), points - 1):
        assert_close(found[i], np.stack([f(ps[i] + step).imag / 1e-30 for step in steps], 1))
    assert_close(found, ag.vmap(ag.jacobian(f))(ps))
    assert run.arena < found.nbytes * 3


def test_the_gradient_of_logsumexp_reuses_its_exponentials():
    program = simplify(recorded(ag.value_and_grad(nn.logsumexp), np.ones(9)))
    assert [step.op.name for step in program.steps].count("exp") == 1


EDGES = [0.0, 1, 2, 3, 0.5, np.inf, np.nan, 1e-310, 1e-40, 1e17, 1e308, 2.0**53 + 2]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("f", "ulps"), [(np.power, 2), (np.arctan2, 3), (lambda x, y: np.tan(x * np.sign(y)), 4)]
)
def test_powers_and_angles(f, ulps, dtype, run):
    with np.errstate(all="ignore"):
        edges = np.meshgrid(*[[*EDGES, *np.negative(EDGES)]] * 2)
        bases = [edges[0].ravel(), np.exp(9 * rng.normal(size=9999)), rng.normal(size=9999)]
        exponents = [edges[1].ravel(), 3 * rng.normal(size=9999), rng.integers(-20, 20, 9999)]
        x, y = (np.concatenate(parts).astype(dtype) for parts in (bases, exponents))
        found, expected = run(f, x, y), f(x.astype(np.longdouble), y.astype(np.longdouble)).astype(dtype)
    assert_allclose(found, expected, rtol=ulps * np.finfo(dtype).eps, atol=np.finfo(dtype).smallest_subnormal)
    assert_array_equal(np.signbit(found[expected == 0]), np.signbit(expected[expected == 0]))
    assert run.calls == []


def test_whole_powers_are_exact(run):
    pairs = [(x, p) for x in range(-99, 100) for p in range(23) if abs(x**p) < 2**53]
    assert run(np.power, *np.array(pairs, float).T).tolist() == [x**p for x, p in pairs]


def outcome(f, a):
    try:
        return f(a)
    except np.linalg.LinAlgError:
        return np.full(a.shape, np.nan)


@pytest.mark.parametrize("shape", [(3, 3), (5, 5), (10, 10), (700, 3, 3)])
@pytest.mark.parametrize("f", [np.linalg.inv, np.linalg.cholesky])
def test_lapack_decides_about_a_matrix_that_is_singular_but_for_rounding(f, shape):
    compiled, n = ag.jit(f, backend="native"), shape[-1]
    a = np.broadcast_to(np.eye(n), shape).copy()
    compiled(a)
    draw = np.random.default_rng(0).integers
    for _ in range(60):
        thin = draw(-5, 6, (n, n - 1))
        a.reshape(-1, n, n)[-1] = thin @ (thin if f is np.linalg.cholesky else draw(-5, 6, thin.shape)).T
        assert_array_equal(outcome(compiled, a), outcome(f, a))


@pytest.mark.parametrize("batch", [1, 1000])
def test_small_matrices_keep_numpys_range_and_precision(batch):
    det, inv = (ag.jit(f, backend="native") for f in (np.linalg.det, np.linalg.inv))
    for diagonal in ([1, 1, 1], [1e200, 1e200, 1e-200], [1e-200, 1e-200, 1e300]):
        a = np.tile(np.diag(np.array(diagonal, float)), (batch, 1, 1))
        assert_allclose(det(a), np.linalg.det(a), rtol=1e-12)
    a = np.tile(np.array([[1000, 999], [999, 998]], np.float32), (batch, 1, 1))
    assert_allclose(inv(a)[0], np.array([[-998, 999], [999, -1000]], np.float32), rtol=1e-6, strict=True)


def test_summing_first_neither_overflows_nor_hides_a_nan(run):
    def f(a, b):
        return (a @ b).sum(1)

    a, b = np.full((64, 2), 1e-10, np.float32), np.full((2, 64), 1e37, np.float32)
    assert_allclose(run(f, a, b), 1.28e29, rtol=1e-6)
    a[0, 0], b[:], b[0, 0] = np.inf, 1, -1
    with np.errstate(invalid="ignore"):
        assert np.isnan(run(f, a, b)[0])


def test_the_norm_of_a_python_number(backend):
    assert ag.jit(lambda x: np.linalg.norm(x))(-2.5) == 2.5


def impedance(p, omega, data):
    """Real in and out, with complex numbers in between."""
    z = p[0] + 1 / (1 / p[1] + 1j * omega * p[2]) + p[3] * np.exp(-1j * omega) ** 2
    rotated = np.stack([z, np.conj(z)], 1) @ np.array([[1, 2j], [0.5, -1j]], z.dtype)
    return np.sum(np.abs(np.where(omega > 0.2, np.cumsum(rotated[::-1, 0]), 1j) - data) ** 2) + z.imag.sum()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_complex_arithmetic_stays_in_machine_code(dtype, run):
    args = [rng.uniform(0.1, 2, size).astype(dtype) for size in (4, 37, 37)]
    value, gradient = run(ag.value_and_grad(impedance), *args)
    assert (run.calls, run.fallbacks) == ([], 0)
    assert_close(value, impedance(*args), 50 * np.finfo(dtype).eps)
    assert_close(gradient, ag.grad(impedance)(*args), 200 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    "f", [np.divide, np.multiply, lambda a, b: np.exp(a) + b, lambda a, b: np.abs(a) * b.real]
)
def test_complex_numbers_at_the_edges(f):
    parts = [0.0, -1.5, 1e-200, 1e200, 1e308, 709.9, np.inf, np.nan]
    compiled, numbers = ag.jit(f, backend="native"), [complex(x, y) for x in parts for y in parts]
    with np.errstate(all="ignore"):
        for a, b in itertools.product(np.array(numbers)[:, None], repeat=2):
            found, expected = compiled(a, b), f(a, b)
            if np.isfinite(expected).all():
                assert_allclose(found, expected, rtol=1e-14, atol=1e-305)
            else:
                assert not np.isfinite(found).all()


@pytest.mark.parametrize(("values", "whole"), [(np.linalg.eigvalsh, "eigh"), (np.linalg.svdvals, "svd")])
def test_a_spectrum_and_its_gradient_take_one_decomposition(values, whole, run):
    a = rng.normal(size=(5, 5))
    a = a + a.T
    value, gradient = run(ag.value_and_grad(lambda a: np.sum(values(a + a.T) ** 2)), a)
    assert [call for call in run.calls if call != "no_slope"] == [whole]
    assert_close((value, gradient), (4 * np.sum(a * a), 8 * a))


def test_a_check_that_fails_on_a_constant(run):
    def f(z):
        return z * 1j / np.array([0.0, 2.0])

    with np.errstate(all="ignore"):
        assert_array_equal(run(f, np.ones(2)), f(np.ones(2)))


def test_a_users_op_runs_once_even_where_a_rewrite_would_fail():
    calls = []
    counted = ag.defop(lambda a: calls.append(None) or a)
    compiled = ag.jit(lambda a: np.linalg.det(counted(a)), backend="native")
    compiled(np.eye(3))
    calls.clear()
    assert (compiled(np.ones((3, 3))), len(calls)) == (0, 1)
