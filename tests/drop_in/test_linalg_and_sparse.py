import pickle

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse.linalg
from numpy.testing import assert_allclose

import autograd_mini as ag
from autograd_mini import Tensor
from autograd_mini.scipy import linalg, sparse
from autograd_mini.scipy.sparse.linalg import spsolve
from autograd_mini.testing import gradcheck

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def laplacian(size):
    return sparse.csr_array(sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(size, size)))


@pytest.mark.parametrize("compile", [lambda f: f, ag.jit])
def test_a_hessian_takes_one_factorisation(compile, monkeypatch):
    calls, splu = [], scipy.sparse.linalg.splu
    monkeypatch.setattr(scipy.sparse.linalg, "splu", lambda *args: calls.append(args) or splu(*args))
    stiffness, identity, b = laplacian(5), sparse.eye_array(5), np.arange(5.0)
    identity = sparse.csc_array(identity)

    def ours(p):
        return np.sum(spsolve(p[0] * stiffness + identity * p[1], b) ** 2)

    def dense(p):
        return np.sum(np.linalg.solve(p[0] * stiffness.toarray() + p[1] * np.eye(5), b) ** 2)

    hessian, p = compile(ag.hessian(ours)), np.array([1.0, 2.0])
    hessian(p + 1)
    calls.clear()
    assert_allclose(hessian(p), ag.hessian(dense)(p), rtol=1e-12)
    assert len(calls) == 1


def test_sparse_and_banded_matrices_are_never_made_dense():
    size = 100_000  # a dense copy would take 80 GB
    stiffness, ones = laplacian(size), np.ones(size)
    bands = np.array([-ones, 2 * ones, -ones])
    by_sparse = ag.grad(
        lambda k: ones @ spsolve(stiffness * k + sparse.eye_array(size), k * ones @ stiffness)
    )
    by_bands = ag.grad(
        lambda k: ones @ linalg.solve_banded((1, 1), bands * k + [[0], [1], [0]], stiffness @ (k * ones))
    )
    # From each end, x decays as r ** (i + 1), where k (r - 2 + 1 / r) = 1. So its sum is 2 r / (1 - r).
    expected = ag.grad(lambda k: np.sqrt(1 + 4 * k) - 1)
    assert_allclose([by_sparse(2.0), by_bands(2.0)], expected(2.0), rtol=1e-9)


def test_a_constant_array_is_scipy_s_and_may_change_after_use():
    a, x = laplacian(3), Tensor(np.ones(3), requires_grad=True)
    assert all(
        isinstance(b, scipy.sparse.csr_array) and type(b) is type(a) for b in (a + a, a.T.T, a @ a, a[:2])
    )
    assert isinstance(scipy.sparse.eye_array(2).tocsr(), sparse.csr_array) and not isinstance(a.T, type(a))
    assert (pickle.loads(pickle.dumps(a)) != a).nnz == 0
    out, compiled = a @ x, ag.jit(lambda x: a @ x)
    assert_allclose(compiled(np.ones(3)), [1, 0, 1])
    a.data[:] = 1
    out.sum().backward()
    assert_allclose(x.grad, [1, 0, 1])
    assert_allclose(compiled(np.ones(3)), [2, 3, 2])


def test_a_constant_matrix_is_factored_once_when_compiled(backend):
    a = laplacian(4)
    compiled = ag.jit(ag.grad(lambda b: np.sum(spsolve(a, b) ** 2) + linalg.solve(a.toarray(), b).sum()))
    inverse = np.linalg.inv(a.toarray())
    for b in np.eye(4):
        assert_allclose(compiled(b), 2 * inverse @ inverse @ b + inverse.sum(0))


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda a: linalg.eigh(a, a, type=2), "type="),
        (lambda a: linalg.eigh(a, subset_by_value=(0, 1)), "subset_by_value="),
        (lambda a: linalg.solve(a, a, assume_a="diagonal"), "assume_a="),
        (lambda a: linalg.lu_factor(a[:1]), "not square"),
        (lambda a: sparse.csr_array(a), "dense Tensor"),
    ],
)
def test_what_is_not_supported_raises_by_name(f, message):
    with pytest.raises(NotImplementedError, match=message):
        f(Tensor(np.eye(2), requires_grad=True))


def test_a_singular_matrix_raises():
    with pytest.raises(np.linalg.LinAlgError, match="singular"):
        linalg.solve(Tensor(np.ones((2, 2))), [1, 2])
    with pytest.raises(np.linalg.LinAlgError, match="positive definite"):
        linalg.solve(Tensor(-np.eye(2)), [1, 2], assume_a="pos")


@pytest.mark.parametrize("name", ["expm", "logm", "sqrtm"])
@pytest.mark.parametrize("a", [np.eye(2), [[2.0, 1.0], [0.0, 2.0]], [[1.0, -3.0], [2.0, 1.0]]], ids=str)
def test_matrix_functions_at_repeated_and_complex_eigenvalues(name, a):
    gradcheck(getattr(linalg, name), np.array(a))


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_the_size_of_a_cotangent_costs_no_accuracy(scale):
    a, g = np.array([[0.0, 1.0], [-2.0, 0.5]]), np.array([[1.0, 2.0], [3.0, 4.0]])
    assert_allclose(
        ag.vjp(linalg.expm, a)[1](scale * g)[0], scale * scipy.linalg.expm_frechet(a.T, g)[1], rtol=1e-12
    )
