"""Singular matrices, repeated values, kinks and sizes that the table's well-behaved samples never reach."""

import itertools
import math

import numpy as np
import pytest
from numpy import linalg as la
from numpy.testing import assert_allclose, assert_array_equal

import autograd_mini as ag
from autograd_mini import Tensor


def random(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def with_spectrum(values, rows=None):
    """Symmetric, or with more rows. Rounding keeps repeated values from being exactly equal."""
    v = la.qr(random(len(values), len(values))).Q
    return (la.qr(random(rows, len(values), seed=1)).Q if rows else v) * values @ v.T


def differences(f, x, h=1e-6):
    steps = np.eye(x.size).reshape(-1, *x.shape) * h
    return np.reshape([(f(x + step) - f(x - step)) / (2 * h) for step in steps], x.shape)


def assert_slope(f, x):
    assert_allclose(ag.grad(f)(x), differences(f, x), atol=1e-7, rtol=1e-6)


def leibniz(a):
    """The determinant as the polynomial that it is."""
    terms = itertools.permutations(range(len(a)))
    signed = [(p, (-1) ** sum(i > j for i, j in itertools.combinations(p, 2))) for p in terms]
    return sum(sign * math.prod(a[i, j] for i, j in enumerate(p)) for p, sign in signed)


SINGULAR = [
    np.array([[0.0, 2], [0, 3]]),
    np.arange(1.0, 10).reshape(3, 3),
    np.ones((3, 3)),
    np.zeros((2, 2)),
    np.zeros((1, 1)),
    with_spectrum([2, 1, 0, 0]),
    with_spectrum([2, 1, 1e-13]),
]


@pytest.mark.parametrize("a", SINGULAR)
def test_det_has_two_right_derivatives_at_any_rank(a):
    assert_allclose(ag.grad(la.det)(a), ag.grad(leibniz)(a), atol=1e-12)
    assert_allclose(ag.hessian(la.det)(a), ag.hessian(leibniz)(a), atol=1e-12)


def test_det_of_a_batch_that_is_partly_singular(backend):
    batch = np.stack([SINGULAR[1], random(3, 3), SINGULAR[2]]) * (1 + 2j)
    expected = [ag.grad(lambda a: leibniz(a).real)(a) for a in batch]
    assert_allclose(ag.jit(ag.grad(lambda a: la.det(a).real.sum()))(batch), expected, atol=1e-11)


def test_higher_derivatives_of_det_are_right_or_nan():
    b = random(4, 4)

    def third(a):
        return ag.grad(ag.grad(ag.grad(lambda t: la.det(a + t * b))))

    coefficients = np.poly(-b)  # of det(I + tB)
    assert_allclose(third(np.eye(4))(0.0), 6 * coefficients[3])
    assert_allclose(ag.grad(third(np.eye(4)))(0.0), 24 * coefficients[4])
    assert np.isnan(third(with_spectrum([3, 2, 1, 1e-13]))(0.0))


def test_cholesky_reads_one_triangle():
    a = np.array([[4.0, 2], [2, 5]])
    assert_allclose(ag.grad(lambda a: la.cholesky(a)[1, 0])(a), [[-0.125, 0], [0.5, 0]])
    assert_allclose(ag.grad(lambda a: la.cholesky(a, upper=True)[0, 1])(a), [[-0.125, 0.5], [0, 0]])


@pytest.mark.parametrize("unit", [0, 1j])
def test_a_cholesky_large_enough_to_go_by_halves(unit):
    root, weights, step = (
        random(2, 131, 131, seed=i) + unit * random(2, 131, 131, seed=9 + i) for i in range(3)
    )
    a = root @ root.conj().mT + 100 * np.eye(131)

    def f(a):
        return np.sum(weights * la.cholesky(a)).real

    expected = (f(a + 1e-4 * step) - f(a - 1e-4 * step)) / 2e-4
    assert_allclose(np.vdot(ag.grad(f)(a), step).real, expected, rtol=1e-7)


@pytest.mark.parametrize("shape", [(12, 3), (3, 12), (40, 40)])
def test_complex_singular_vectors_on_each_of_lapacks_paths(shape):
    a, step = (random(*shape, seed=i) + 1j * random(*shape, seed=i + 5) for i in range(2))

    def f(t):
        u, _, vh = la.svd(a + t * step, full_matrices=False)
        return np.sum(u**2).imag + np.sum(vh**2).real

    assert_allclose(ag.grad(f)(0.0), (f(1e-7) - f(-1e-7)) / 2e-7, rtol=1e-5)


REPEATED = [np.diag([2.0, 2, 5]), with_spectrum([2, 2, 5]), with_spectrum([0, 0, 5])]
DEFINED = [
    lambda a: np.sum(la.eigh(a)[1][:, -1]) ** 2,
    lambda a: np.sum(np.exp(la.eigh(a)[0] / 5)),
    lambda a: np.sum(la.eigvalsh(a) ** 3),
    lambda a: np.sum(la.eigvals(a + 0j) ** 2).real,
    lambda a: np.sum(la.svd(a)[0][:, 0]) ** 2 + np.sum(la.svd(a)[2][0]) ** 2,
    lambda a: np.sum(la.svd(a)[1] ** 2),
    lambda a: la.norm(a, 2),
]


@pytest.mark.parametrize("a", REPEATED)
@pytest.mark.parametrize("f", DEFINED)
def test_values_and_lone_vectors_beside_repeats(f, a):
    assert_slope(f, a)
    assert_allclose(ag.jvp(f, (a,), (random(3, 3),))[1], np.sum(differences(f, a) * random(3, 3)), atol=1e-6)


def test_a_lone_vector_beside_repeats_under_jit(backend):
    compiled = ag.jit(ag.grad(DEFINED[0]))
    for a in [random(3, 3), *REPEATED]:
        assert_allclose(compiled(a), differences(DEFINED[0], a), atol=1e-7)


def rebuilt(name, a):
    if name == "svd":
        u, s, vh = la.svd(a)
        return u * s @ vh
    w, v = getattr(la, name)(a)
    return v * w @ la.inv(v)


@pytest.mark.parametrize("a", REPEATED)
@pytest.mark.parametrize("name", ["eigh", "eig", "svd"])
def test_the_vectors_of_repeated_values_have_no_slope(name, a):
    assert np.isnan(ag.grad(lambda a: np.sum(rebuilt(name, a) * random(3, 3)).real)(a)).any()


@pytest.mark.parametrize("f", DEFINED[:3] + DEFINED[4:])
def test_second_derivatives_at_repeats_are_nan(f):
    assert np.isnan(ag.hessian(f)(REPEATED[1])).any()


def test_tied_values_share_evenly():
    assert_allclose(ag.grad(lambda a: la.eigvalsh(a)[0])(REPEATED[0]), np.diag([0.5, 0.5, 0]))
    assert_allclose(ag.grad(lambda a: la.svdvals(a)[0])(np.eye(2)), np.eye(2) / 2)


def test_a_defective_matrix_gives_nan():
    assert np.isnan(ag.grad(lambda a: np.sum(la.eigvals(a).real ** 2))(np.array([[1.0, 1], [0, 1]]))).all()


@pytest.mark.filterwarnings("ignore:(?s).*uncompiled")
def test_jit_follows_a_dtype_that_depends_on_the_data(backend):
    compiled = ag.jit(lambda a: la.eigvals(a))
    for a in [np.diag([1.0, 2]), np.array([[0.0, 1], [-1, 0]]), np.diag([3.0, 4])]:
        np.testing.assert_allclose(compiled(a), la.eigvals(a), strict=True)


def test_null_vectors():
    assert_slope(lambda a: np.sum(la.svd(a)[2][-1]) ** 2, with_spectrum([3, 1, 0], rows=5))
    assert_slope(lambda a: np.sum(la.svd(a)[2][-1]) ** 2, random(3, 4))
    assert np.isnan(ag.grad(lambda a: la.svd(a)[2][-1, 0])(random(2, 4))).all()


def test_an_unanchored_phase_is_nan_only_where_it_matters():
    a = np.diag([1, 2, 3 + 0j])
    assert np.isnan(ag.grad(lambda a: la.eigh(a)[1][2, 2].imag)(a)).any()
    step = random(3, 3) + 1j * random(3, 3, seed=1)
    assert_slope(lambda t: np.abs(np.sum(la.eigh(a + t * step)[1][:, 2])), np.zeros(()))


def test_qr_of_dependent_columns_is_nan():
    assert np.isnan(ag.grad(lambda a: np.sum(la.qr(a).R ** 2))(with_spectrum([3, 1, 0], rows=4))).all()


@pytest.mark.parametrize("solver", [lambda a, b: la.pinv(a) @ b, lambda a, b: la.lstsq(a, b)[0]])
def test_least_squares_at_a_constant_low_rank(solver):
    def f(x):
        return np.sum(solver(x[:5] @ x[5:].T, np.arange(5.0)) ** 2)

    x, step = random(8, 2), random(8, 2, seed=1)
    assert_slope(f, x)
    assert_allclose(ag.hvp(f)(x, step), differences(lambda x: np.sum(ag.grad(f)(x) * step), x), atol=1e-5)


def test_a_cutoff_beside_repeated_singular_values():
    def f(a):
        return np.sum(la.pinv(a, 0.3) * random(3, 3))

    assert_slope(f, with_spectrum([2, 2, 0.2]))
    assert_slope(f, with_spectrum([2, 0, 0]))
    expected = ag.hessian(lambda a: np.sum(la.inv(a) * random(3, 3)))(np.eye(3))
    assert_allclose(ag.hessian(f)(np.eye(3)), expected, atol=1e-12)


def test_residuals_below_full_rank(backend):
    a, b = with_spectrum([3, 1, 0], rows=5), np.arange(5.0)
    assert la.lstsq(Tensor(a), b)[1].shape == (0,)
    full, compiled = with_spectrum([3, 2, 1], rows=5), ag.jit(la.lstsq)
    for matrix in (a, full, a):
        for ours, numpys in zip(compiled(matrix, b)[:3], la.lstsq(matrix, b)):
            assert_allclose(ours, numpys, strict=True)


@pytest.mark.parametrize("each", [ag.vmap, lambda f: lambda xs: ag.scan(lambda c, x: (c, f(x)), 0.0, xs)[1]])
def test_residuals_that_must_have_one_shape_are_nan_below_full_rank(each, backend):
    a, b = np.stack([with_spectrum([3, 2, last], rows=5) for last in (0, 1)]), np.arange(5.0)
    residuals = ag.jit(each(lambda a: la.lstsq(a, b)[1]))(a)
    assert_allclose(residuals, [[np.nan], la.lstsq(a[1], b)[1]])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [float, np.float32, complex])
@pytest.mark.parametrize(
    ("shape", "order"),
    [((3,), p) for p in (None, 1, 2, 3, 1.5, 0.5, 0, -1, np.inf, -np.inf)]
    + [((2, 3), p) for p in ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)],
)
def test_every_norm_has_slope_zero_at_zero(shape, order, dtype):
    value, slope = ag.value_and_grad(la.norm)(np.zeros(shape, dtype), order)
    assert value == 0
    assert_array_equal(slope, np.zeros(shape, dtype), strict=True)


def test_distances_with_a_zero_diagonal(backend):
    def f(x):
        return la.norm(x[:, None] - x, axis=-1).sum()

    assert_allclose(ag.jit(ag.grad(f))(random(4, 2)), differences(f, random(4, 2)), atol=1e-8)


def test_integers_and_empty_norms():
    a = np.array([[2, 1], [1, 3]])
    for f in (la.inv, la.det, la.cholesky, la.pinv, la.norm, la.eigvalsh, la.svdvals):
        assert_allclose(f(Tensor(a)).numpy(), f(a), strict=True)
    for order in (1, 2, 3, np.inf):
        assert la.norm(Tensor(np.zeros(0)), order) == 0


def test_bad_input_is_named():
    with pytest.raises(la.LinAlgError, match=r"square matrices, but got shape \(3,\)"):
        ag.vmap(la.inv)(np.eye(3))
    with pytest.raises(la.LinAlgError, match="Singular"):
        la.solve(Tensor(np.ones((2, 2))), [1, 2])
    with pytest.raises(NotImplementedError, match="raw"):
        la.qr(Tensor(np.eye(2)), "raw")
    with pytest.raises(ValueError, match="norm order 3"):
        la.norm(Tensor(np.eye(2)), 3)
