"""Compiling takes work and memory in proportion to the program, however deep or heavily shared it is."""

import gc
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from programs import filling, memory_of, python_steps, recorded

import autograd_mini as ag
from autograd_mini.compiler import native, numpy_backend
from autograd_mini.compiler.native import memory
from autograd_mini.compiler.native.expressions import Buffer
from autograd_mini.compiler.simplify import simplify
from autograd_mini.transforms import jacobians

both_backends = pytest.mark.parametrize("module", [numpy_backend, native], ids=["numpy", "native"])
TURN = np.array([[0.6, -0.8], [0.8, 0.6]])

LINKS = {
    "squaring": lambda x, A: x @ x,
    "product": lambda x, A: x @ A,
    "transposed product": lambda x, A: (x @ A).T,
    "Gram matrix": lambda x, A: x.T @ x,
    "transposed multiple": lambda x, A: (A[0, 0] * x).T,
    "signs": lambda x, A: -x * -x,
    "gather": lambda x, A: x[[1, 0]] * x,
}


def chain(link, length):
    def f(x, A):
        for _ in range(length):
            x = link(x, A)
        return x.T[0] @ TURN[0]

    return ag.value_and_grad(f, (0, 1))


@pytest.mark.parametrize("name", LINKS)
def test_every_pass_does_linear_work(name):
    def work(length):
        program = recorded(chain(LINKS[name], length), np.eye(2), TURN)
        simple = simplify(program)
        compilers = (numpy_backend.compile_program, native.compile_program)
        return np.array([python_steps(simplify, program), *(python_steps(c, simple) for c in compilers)])

    assert np.all(work(60) < 3.5 * work(20))


def test_a_long_chain_of_products_needs_no_deep_stack(backend):
    f = chain(LINKS["product"], 1000)
    (value, grads), (expected, expected_grads) = ag.jit(f)(np.eye(2), TURN), f(np.eye(2), TURN)
    assert_allclose(value, expected)
    assert_allclose(grads, expected_grads)


def test_transposing_a_long_chain_needs_no_deep_stack():
    def f(x, A):
        for _ in range(1000):
            x = x @ A
        return x.T

    assert_allclose(ag.jit(f, backend="numpy")(np.eye(2), TURN), np.linalg.matrix_power(TURN, 1000).T)


def test_a_product_is_not_computed_again_for_its_transpose():
    steps = simplify(recorded(chain(LINKS["product"], 10), np.eye(2), TURN)).steps
    assert sum(step.op.name == "matmul" and step.ndim == 2 for step in steps) == 3 * 10


@both_backends
def test_taking_one_of_several_outputs_costs_next_to_nothing(module):
    def work(f):
        return python_steps(module.compile_program(simplify(recorded(f, TURN))), TURN)

    def taking_a_part(a):
        return np.linalg.slogdet(2 * a)[1]

    def extra(f, alone):
        return work(f) - python_steps(alone, TURN)

    # One line takes the part. Nothing else is called or checked for its sake.
    assert extra(taking_a_part, np.linalg.slogdet) <= extra(lambda a: np.linalg.det(2 * a), np.linalg.det) + 2


def test_a_gap_that_is_just_too_small_does_not_grow_the_arena():
    first, second, third = (Buffer(np.dtype(float), size) for size in (100_000, 100_000, 101_000))
    assert memory.plan([[first, second], [second, third]])[1] < 1.01 * (second.nbytes + third.nbytes)


class TestWrites:
    @both_backends
    def test_filling_rows_and_its_gradient_need_room_for_a_few_arrays(self, module):
        rows, rate = 60, np.full(2000, 0.99)

        program = simplify(recorded(ag.value_and_grad(filling(rows)), rate))
        whole = {step for step in program.steps if step.size == rows * rate.size}
        assert len(whole - program.writes_in_place()) < 6
        compiled = module.compile_program(program)
        assert memory_of(lambda: compiled(rate))[1] < 5 * rows * rate.nbytes
        assert_allclose(compiled(rate)[1], sum((k + 1) * rate**k for k in range(rows)))

    @both_backends
    @given(seed=st.integers(0, 2**32))
    def test_what_was_read_before_a_write_keeps_its_value(self, module, seed):
        def f(x):
            rng, y, seen = np.random.default_rng(seed), x.copy(), []
            for _ in range(12):
                i, j = map(int, rng.integers(len(x), size=2))
                reads = [
                    lambda y, i: y[i].copy(),
                    lambda y, i: y[:, i] * 2,
                    lambda y, i: y[i, i] + x[0],
                    lambda y, i: y.T.copy()[i],
                    lambda y, i: y.T.reshape(-1)[:9].copy(),
                    lambda y, i: y[[i, 0]][0],
                    lambda y, i: (x @ y.T)[i] % 5,
                    lambda y, i: (y @ x)[i],
                    lambda y, i: y.max(0),
                    lambda y, i: np.sort(y)[i],
                    lambda y, i: np.linalg.slogdet(y)[0] * x[i],
                ]
                seen.append(reads[rng.integers(len(reads))](y, i))
                product = y @ x if rng.random() < 0.2 else None
                key = [j, (..., j), (j, slice(None, None, -1)), slice(j, j + 2), [j]][rng.integers(5)]
                y[key] = seen[rng.integers(len(seen))] % 7 if rng.random() < 0.5 else seen[-1]
                if product is not None:
                    seen.append((product + x)[j])
                if rng.random() < 0.2:
                    y[1:] = y[:-1]
            return y, *seen

        x = np.random.default_rng(seed).integers(-1, 2, (9, 9)).astype(float)
        found = module.compile_program(simplify(recorded(f, x)))(x)
        for result, expected in zip(found, f(x), strict=True):
            assert_array_equal(result, expected)

    def test_an_op_may_keep_an_array_that_is_written_to_later(self, backend):
        kept = []
        keeping = ag.defop(lambda y: kept.append(y) or y[0] + 1)

        def f(x):
            y = x.copy()
            y[0] = 5
            y[1] = keeping(y)
            return y

        assert_array_equal(ag.jit(f)(np.zeros(3)), [5, 6, 0])
        assert_array_equal(kept[-1], [5, 0, 0])


def test_programs_share_their_scratch_memory_and_free_it_when_they_go():
    X, W = np.ones((30_000, 16)), np.eye(16)
    steps = [ag.jit(lambda X: np.sort(X @ W).sum(), backend="native")]
    steps[0](X[:1])  # loads what all programs need
    held = []

    def run():
        for rows in (*range(29_000, 29_004), 28_999):
            assert steps[0](X[:rows]) == 16 * rows
        held.append(tracemalloc.get_traced_memory()[0])
        steps.clear()
        gc.collect()

    assert memory_of(run)[0] < X.nbytes / 2 < held[0] < 2 * X.nbytes


class TestHessianInSeveralBatches:
    @pytest.fixture(autouse=True)
    def small_batches(self, monkeypatch):
        monkeypatch.setattr(jacobians, "CHUNK_ENTRIES", 40_000)

    x = np.linspace(0, 1, 600)
    exact = np.diag(np.r_[2 * x[1:], 0]) + np.diag(2 * x[:-1], 1) + np.diag(2 * x[:-1], -1)

    @staticmethod
    def f(x):
        return np.sum(x[:-1] ** 2 * x[1:])

    def test_it_needs_a_few_times_the_room_of_its_result(self, backend):
        compiled = ag.jit(ag.hessian(self.f))
        compiled(self.x[:2])  # loads what all programs need
        assert memory_of(lambda: compiled(self.x))[1] < 4 * self.exact.nbytes
        assert_allclose(compiled(2 * self.x), 2 * self.exact)

    def test_it_still_nests(self):
        hessian = ag.hessian(self.f)
        assert type(hessian(self.x)) is np.ndarray
        assert_allclose(ag.vmap(hessian)(np.array([self.x, -self.x])), [self.exact, -self.exact])
        assert_allclose(ag.grad(lambda x: hessian(x).sum())(self.x), [4, *[6] * 598, 2])
