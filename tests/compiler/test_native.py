"""The native back end's passes, one by one, and its machine code against NumPy."""

import itertools
import os
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from programs import python_steps, recorded
from random_programs import disagreements

import autograd_mini as ag
from autograd_mini import nn
from autograd_mini.compiler.native import (
    compile_program,
    kernels,
    linking,
    lookahead,
    loops,
    machine,
    maths,
    memory,
    runtime,
    slabs,
    stages,
    tiles,
    views,
)
from autograd_mini.compiler.native.expressions import Buffer, Call, Ref
from autograd_mini.compiler.native.fusion import fuse
from autograd_mini.compiler.native.lowering import Lowering
from autograd_mini.compiler.simplify import simplify

rng = np.random.default_rng(0)
seeds = st.integers(0, 2**32)


def native(f):
    return ag.jit(f, backend="native")


def traced(f, *args):
    return simplify(recorded(f, *args))


def fused(f, *args):
    return fuse(Lowering(traced(f, *args)).planner.work)


doubled = ag.defop(lambda x: 2 * x)


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def layout(array, base):
    offset = (array.ctypes.data - base.ctypes.data) // base.itemsize
    return offset, tuple(0 if n == 1 else s // base.itemsize for n, s in zip(array.shape, array.strides))


class TestViews:
    @pytest.mark.parametrize(
        "key", [(1,), (..., -1), (None, slice(None, None, -2), 2), (slice(1, 2), ..., None)]
    )
    def test_a_slice_has_numpys_offset_and_strides(self, key):
        base = np.zeros((4, 5, 6))
        parts = views.ranges(base.shape, key)
        assert views.sliced(Ref(None, *layout(base, base)), parts)[1:] == layout(base[key], base)
        assert views.sliced_shape(parts) == base[key].shape

    @pytest.mark.parametrize("shape", [(48,), (2, 24), (8, 6), (4, 2, 3, 2), (1, 4, 12, 1), (6, 8)])
    def test_a_reshape_is_free_exactly_when_numpys_is(self, shape):
        base = np.zeros((4, 4, 6))
        for array in (base[:, :2], base[:, ::2], base[:2].transpose(1, 0, 2), base[:2]):
            ref, result = (
                views.reshaped(Ref(None, *layout(array, base)), array.shape, shape),
                array.reshape(shape),
            )
            assert (ref and ref[1:]) == (layout(result, base) if np.shares_memory(result, base) else None)


class TestFormulas:
    def test_promotion_is_spelled_out(self):
        (kernel,) = fused(lambda x, n: x * n, np.ones(9, "f4"), np.ones(9, "i4"))
        steps = [(i.op, i.dtype) for i in kernel.instructions if i.op != "load"]
        assert steps == [("convert", float), ("convert", float), ("multiply", float)]

    def test_a_small_power_is_multiplied_out(self):
        (kernel,) = fused(lambda x: x**5, np.ones(900))
        assert [i.op for i in kernel.instructions] == ["load", *["multiply"] * 3]

    @pytest.mark.parametrize("source", "?bBhiIlLfd")
    def test_every_conversion_is_numpys(self, source):
        def f(x):
            return [x.astype(dtype) for dtype in "?bBhiIlLfd"]

        x = np.array([0, 1, 2.5, 100] if source in "fd" else [0, 1, -1, 200, -70_000, 2**40]).astype(source)
        for found, expected in zip(native(f)(x), f(x), strict=True):
            np.testing.assert_array_equal(found, expected, strict=True)


class TestLoweringAndFusion:
    @pytest.mark.parametrize(("zero", "dtype"), [(0.0, bool), (-0.0, float)])
    def test_a_constant_of_zeros_and_ones_is_stored_as_a_mask(self, zero, dtype):
        constant, x = np.where(np.eye(40), 1, zero), np.ones((40, 40))
        (kernel,) = fused(lambda x: x * constant, x)
        assert [buffer.dtype for buffer in kernel.reads if not buffer.array] == [dtype]
        assert native(lambda x: x * constant)(x).tobytes() == constant.tobytes()

    def test_scalar_settings_do_not_come_between_tasks_that_fuse(self):
        def f(x, rate):
            y = np.exp(x)
            return y, y * np.sqrt(np.exp(rate))

        assert [kernel.shape for kernel in fused(f, np.ones(50), np.array(0.1))] == [(), (50,)]

    def test_a_chain_and_its_row_sums_are_one_kernel(self):
        def f(x, b):
            e = np.exp(np.tanh(x.T[1:] * b) + 1)
            return e, e.sum(axis=1)

        assert len(fused(f, np.ones((65, 40)).T, np.ones(40))) == 1

    def test_shifted_slices_and_their_scatter_need_no_large_intermediate(self):
        steps = fused(ag.value_and_grad(rosenbrock), np.ones(1000))
        assert [buffer for step in steps for buffer in step.writes if not buffer.array] == []

    def test_a_cheap_broadcast_is_recomputed_rather_than_stored(self):
        def f(centres, x):
            return np.sum(np.exp(-((x[:, None] - centres) ** 2).sum(2)))

        steps = fused(ag.grad(f), np.ones((20, 30)), np.ones((100, 30)))
        assert max(buffer.size for step in steps for buffer in step.writes) <= 100 * 20

    def test_a_scale_is_applied_in_the_loop_of_a_thin_product(self):
        def f(a, b):
            return (2.0**-10 * a) @ b

        a, b = np.full((40, 32), 2**64, "f"), np.full((32, 2), 2**64, "f")
        assert all(
            store.how == "add" or store.target.buffer.size < a.size
            for k in fused(f, a, b)
            for store in k.stores
        )
        np.testing.assert_array_equal(native(f)(a, b), np.full((40, 2), 2.0**123))

    def test_only_large_products_and_unknown_ops_are_left_to_numpy(self):
        def left(f, n):
            return [step.step.op.name for step in fused(f, np.ones((n, n), "f")) if isinstance(step, Call)]

        assert left(lambda a: a.T @ a, 50) == []
        assert left(lambda a: a.T @ a, 1100) == ["matmul"]
        assert left(lambda a: ag.defop(np.sort)(a) + 1, 5) == ["sort"]

    def test_an_unrolled_loop_has_no_more_distinct_kernels_for_being_longer(self):
        def distinct(length):
            def f(W, h):
                for step in range(length):
                    h = np.tanh(h @ W + step / 7)
                return h.sum()

            steps = fused(ag.grad(f), np.eye(8), np.ones((4, 8)))
            return len({kernels.identity(kernel, kernels.operands(kernel)) for kernel in steps})

        assert distinct(200) <= distinct(40) + 2 < 25

    def test_repeated_squaring_is_not_walked_as_a_tree(self):
        def steps(times):
            def f(x, i):
                y = x[i]
                for _ in range(times):
                    y = y * y
                return y, y.sum(1)

            return python_steps(compile_program, traced(f, np.ones((3, 5)), np.arange(3)))

        assert steps(14) < 2 * steps(7)

    def test_a_kernel_has_few_stores_however_often_a_value_is_returned(self):
        assert max(len(kernel.stores) for kernel in fused(lambda x: [x + 1] * 200, np.ones(9))) < 60

    @pytest.mark.parametrize("size", [4, 2000])
    def test_other_byte_orders_are_left_to_numpy(self, size):
        x = np.arange(size, dtype=float)
        swapped, mask = (a.astype(x.dtype.newbyteorder()) for a in (x, x % 2))

        def f(x):
            return x * swapped, x * mask, x.astype(swapped.dtype), x.astype(np.dtype("i4").newbyteorder())

        for found, expected in zip(native(f)(x), f(x), strict=True):
            np.testing.assert_array_equal(found, expected)


class TestLoopsAndTiles:
    def test_an_operand_is_packed_once_for_each_part_of_it_that_is_read(self):
        def f(W, x, y):
            return x @ W[:32].T, y @ W[:32].T, x @ W[32:].T

        args = [rng.normal(size=shape) for shape in ((64, 40), (100, 40), (100, 40))]
        assert sum(store.how == "set" for kernel in fused(f, *args) for store in kernel.stores) == 2
        np.testing.assert_allclose(native(f)(*args), f(*args), rtol=0, atol=1e-12)

    def test_a_kernel_whose_sum_was_dropped_can_still_transpose(self):
        def f(x, z):
            y = x.T * 2
            return y, np.concatenate([y.sum(1), z])[64:] * z

        x, z = rng.normal(size=(64, 64)), rng.normal(size=9)
        for found, expected in zip(native(f)(x, z), f(x, z), strict=True):
            np.testing.assert_array_equal(found, expected)

    def test_short_rows_are_vectorised_along_the_long_axis(self):
        (kernel,) = fused(lambda x: np.exp(x).sum(axis=1), np.ones((1000, 3)))
        assert kernel.shape == (3, 1000)

    @pytest.mark.parametrize(("size", "registers"), [(64, 32), (32, 16), (16, 16)])
    def test_a_products_tile_fits_the_registers(self, monkeypatch, size, registers):
        other = machine.host()._replace(vector_bytes=size, registers=registers)
        monkeypatch.setattr(machine, "host", lambda: other)
        (kernel,) = fused(lambda a: a @ a, np.ones((96, 96)))
        tile = tiles.choose(kernel)
        assert tile.width == size // 8
        assert registers / 2 <= tile.rows * tile.vectors < registers - tile.vectors


class TestStages:
    def test_a_product_and_its_transpose_share_one_pass(self):
        steps = stages.stage(fused(lambda X, w: X.T @ (X @ w - 1), np.ones((40_000, 50)), np.ones(50)))
        readers = [[k for k in step.kernels if any(b.size == 40_000 * 50 for b in k.reads)] for step in steps]
        assert [len(kernels) for kernels in readers if kernels] == [2]

    def test_results_do_not_depend_on_the_number_of_threads(self, monkeypatch):
        script = (
            "import numpy as np, autograd_mini as ag; x = np.random.default_rng(0).normal(size=(3001, 67));"
            "f = ag.jit(lambda x: (np.sin(x).sum(), np.tanh(x).sum(0) @ x[0]), backend='native');"
            "print({tuple(v.hex() for v in f(x)) for _ in range(50)})"
        )
        printed = set()
        for threads in "12":
            monkeypatch.setenv("OMP_NUM_THREADS", threads)
            printed.add(subprocess.check_output([sys.executable, "-c", script], text=True))
        assert len(printed) == 1
        assert printed.pop().count("(") == 1

    @given(seeds)
    def test_random_programs_agree_when_cut_into_tiny_chunks(self, seed):
        with pytest.MonkeyPatch.context() as patch:
            for name, value in {"WORTH_SHARING": 5, "PROGRAM_WORTH_SHARING": 0, "CACHE": 64}.items():
                patch.setattr(stages, name, value)
            for module in (loops, lookahead):
                patch.setattr(module, "TALL", 16)
            assert disagreements(seed, ["native"]) == []

    def test_private_buffers_hold_one_chunk_for_each_thread(self, monkeypatch):
        monkeypatch.setattr(stages, "CACHE", 4096)
        f = ag.grad(lambda W, U, X: np.sin(np.tanh(X @ W) @ U).sum(), (0, 1))
        args = [rng.normal(size=shape) / 4 for shape in ((13, 17), (17, 9), (3001, 13))]
        private = [b for step in stages.stage(fused(f, *args)) for b in stages.touched(step) if b.slab]
        assert private
        assert all(buffer.slab < 3001 for buffer in private)
        for found, expected in zip(native(f)(*args), f(*args), strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-10)


class TestLinking:
    @pytest.mark.parametrize(
        "f",
        [
            lambda x, n: [doubled(x[i]) for i in range(8 * n)],
            lambda x, n: list(itertools.accumulate(range(n), lambda x, _: doubled(np.sin(x)), initial=x))[-1],
        ],
    )
    def test_many_numpy_calls_take_linear_work(self, f):
        x = np.ones(20_000)
        short, long = (python_steps(compile_program, traced(lambda x, n=n: f(x, n), x)) for n in (20, 100))
        assert long < 5.2 * short

    def test_an_op_may_keep_its_argument(self):
        seen = []
        remembering = ag.defop(lambda x: seen.append(x) or 2 * x)
        compiled = native(lambda x: remembering(x + 1))
        for value in range(3):
            compiled(np.full(4, float(value)))
        assert [x[0] for x in seen[-3:]] == [1, 2, 3]

    def test_a_constant_is_copied_once(self):
        constant = rng.normal(size=200_000)
        program = traced(lambda x: x * constant, constant)
        compile_program(program)  # loads what all programs share
        tracemalloc.start()
        try:
            compiled = compile_program(program)
            held = tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()
        assert held < 1.5 * constant.nbytes
        np.testing.assert_array_equal(compiled(constant)[0], constant**2)

    def test_inputs_may_change_their_layout_between_calls(self):
        def f(x):
            return doubled(x.T[1:]) + 1, doubled(x) * x

        x = rng.normal(size=(5, 7))
        layouts = [x, np.asfortranarray(x), x[::-1], np.broadcast_to(x[0], x.shape)]
        for first in layouts[:2]:
            compiled = native(f)
            for array in (first, *layouts):
                for found, expected in zip(compiled(array), f(array), strict=True):
                    np.testing.assert_array_equal(found, expected)


class TestRuntime:
    def test_callers_on_several_threads_share_a_program_and_four_workers(self, monkeypatch):
        monkeypatch.setattr(runtime, "thread_count", lambda: 5)
        pool = linking.runtime.Runtime()
        for module in (linking.runtime, slabs):
            monkeypatch.setattr(module, "runtime", lambda: pool)
        monkeypatch.setattr(stages, "CACHE", 4096)
        compiled = native(ag.grad(lambda W, X: np.tanh(X @ W).sum()))
        W, inputs = rng.normal(size=(13, 17)), rng.normal(size=(3, 3001, 13))
        expected = [X.T @ (1 - np.tanh(X @ W) ** 2) for X in inputs]
        with ThreadPoolExecutor(3) as callers:
            found = list(callers.map(lambda i: compiled(W, inputs[i % 3]), range(60)))
        np.testing.assert_allclose(found, expected * 20, rtol=0, atol=1e-10)

    @pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
    def test_a_forked_child_runs_old_programs_and_gives_new_ones_queues_of_their_own(self):
        script = """
import os, threading, numpy as np, autograd_mini as ag
from autograd_mini.compiler.native.runtime import runtime
x = np.linspace(0, 1, 300_000)
old, new = (ag.jit(lambda x: np.sin(x).sum(), backend="native") for _ in range(2))
expected, inherited = old(x), runtime()
threading.Thread(target=lambda: [old(x) for _ in range(300)], daemon=True).start()
if not os.fork():
    print(old(x) == new(x) == expected, runtime() is inherited, flush=True)
    os._exit(0)
os.wait()
"""
        assert (
            subprocess.check_output([sys.executable, "-c", script], text=True, timeout=60) == "True False\n"
        )


class TestMemory:
    @given(st.lists(st.tuples(st.integers(1, 600), st.integers(0, 9), st.integers(0, 9)), max_size=40))
    def test_buffers_that_are_alive_together_never_overlap(self, lives):
        spans = {Buffer(np.dtype(float), size): sorted(ends) for size, *ends in lives}
        offsets, size = memory.plan([[b for b, span in spans.items() if step in span] for step in range(10)])
        assert all(offsets[b] % 64 == 0 and offsets[b] + b.nbytes <= size for b in spans)
        for a, b in itertools.combinations(spans, 2):
            if spans[a][0] <= spans[b][1] and spans[b][0] <= spans[a][1]:
                assert offsets[a] + a.nbytes <= offsets[b] or offsets[b] + b.nbytes <= offsets[a]

    def test_a_chain_needs_room_for_two_links(self):
        links = [Buffer(np.dtype(float), 1000) for _ in range(50)]
        assert memory.plan([list(pair) for pair in itertools.pairwise(links)])[1] < 3 * 8000


class TestMachineCode:
    @pytest.mark.parametrize("dtype", [np.float32, np.float64])
    @pytest.mark.parametrize(
        "function", [np.exp, np.expm1, np.log, np.log1p, np.tanh, np.sin, np.cos, np.arctan, np.sinh, np.cosh]
    )
    def test_elementary_functions_are_within_three_ulps_everywhere(self, function, dtype):
        info = np.finfo(dtype)
        sizes = np.geomspace(info.smallest_subnormal, info.max / 2, 20_000).astype(dtype)
        edges = [0, 1, np.inf, np.nan, info.max, info.tiny, np.log(info.max), *(np.pi / 2 * np.arange(3000))]
        x = np.concatenate([sizes, edges, rng.uniform(0, 760, 20_000), rng.uniform(0, 3, 20_000)]).astype(
            dtype
        )
        x = np.concatenate([x, -x])
        with np.errstate(all="ignore"):
            exact, found = function(x.astype(np.longdouble)), native(function)(x)
            rounded = exact.astype(dtype)
        finite = np.isfinite(rounded)
        np.testing.assert_array_equal(found[~finite], rounded[~finite])
        assert np.array_equal(np.signbit(found[finite]), np.signbit(rounded[finite]))
        assert (
            np.max(
                np.abs(found[finite] - exact[finite]) / np.spacing(np.abs(rounded[finite]) / 2) / 2,
                where=rounded[finite] != 0,
                initial=0,
            )
            <= 3
        )

    @pytest.mark.parametrize("shape", [(3_000_001,), (700, 1001), (5000, 3)])
    def test_long_float32_sums_are_as_accurate_as_numpys(self, shape):
        for x in (np.full(shape, 0.1, "f"), rng.uniform(size=shape).astype("f")):
            for axis in (None, 0, -1):
                exact = x.sum(axis, dtype=float)
                error = np.abs(native(lambda x, axis=axis: x.sum(axis))(x) - exact).max()
                assert error <= max(
                    np.abs(x.sum(axis) - exact).max(), 2 * np.spacing(np.float32(exact.max()))
                )

    @pytest.mark.parametrize(
        "f",
        [
            lambda x, i: x.sum(0),
            lambda x, i: x.reshape(2, -1).sum(1),
            lambda x, i: x.reshape(-1, 2, 2).sum((0, 2)),
            lambda x, i: (i + 1).astype("f") @ x,
            lambda x, i: ag.grad(lambda w: (w[i] * x).sum())(x[:3])[0],
            lambda x, i: ag.grad(lambda w: (w[:, i] * x.T).sum())(x[:2])[:, 0],
        ],
    )
    def test_ten_million_float32_terms_add_up_along_any_axis_and_in_scatters(self, f):
        x = np.full((10**7, 2), 0.1, "f")
        found = native(f)(x, np.zeros(len(x), np.int8))
        np.testing.assert_allclose(found, np.full(2, 1e6, "f"), rtol=1e-6, strict=True)

    @pytest.mark.parametrize(
        ("m", "k", "n"), [(1, 1, 1), (7, 3, 5), (33, 65, 17), (130, 201, 67), (9000, 13, 10)]
    )
    def test_products_in_every_orientation(self, m, k, n):
        def f(a, b, at, bt):
            return a @ b + 1, at.T @ b, a @ bt.T, (at.T @ bt.T).T, at @ (a @ b)

        a, b = rng.normal(size=(m, k)), rng.normal(size=(k, n))
        args = a, b, a.T.copy(), b.T.copy()
        for found, expected in zip(native(f)(*args), f(*args), strict=True):
            np.testing.assert_allclose(found, expected, rtol=0, atol=1e-13 * np.abs(expected).max())

    @pytest.mark.parametrize("bad", [5, -6, 2**62, -(2**63)])
    def test_an_index_out_of_range_raises_and_the_next_call_works(self, bad):
        x, good = np.arange(10.0).reshape(5, 2), np.arange(40) % 5
        wrong = np.where(np.arange(40) == 37, bad, good)
        for f in (
            lambda x, i: x[i],
            lambda x, i: x[i, 0],
            lambda x, i: (x[i] + 1)[:3],
            ag.grad(lambda x, i: x[i].sum()),
            lambda x, i: nn.cross_entropy(np.ones((40, 1)) * x[:, 0], i),
        ):
            compiled = native(f)
            compiled(x, good)
            with pytest.raises(IndexError):
                compiled(x, wrong)
            np.testing.assert_allclose(compiled(x, good), f(x, good), rtol=1e-14)

    @pytest.mark.skipif(
        "+avx2" not in machine.host().features, reason="needs an x86 that can run older ones' code"
    )
    @pytest.mark.parametrize(
        "cpu", [machine.Machine("haswell", "", 32, 16), machine.Machine("x86-64", "", 16, 16)]
    )
    @given(seed=seeds)
    def test_random_programs_agree_on_narrower_vectors(self, cpu, seed):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(machine, "host", lambda: cpu)
            assert disagreements(seed, ["native"]) == []

    def test_the_random_programs_notice_a_broken_kernel(self, monkeypatch):
        monkeypatch.setitem(maths.OPERATIONS, "multiply", lambda a, b: a * b + b)
        assert any(disagreements(seed, ["native"]) for seed in range(20))


@pytest.mark.parametrize("shape", [(1,), (5,), (70_001,), (3, 1), (2500, 52), (37, 3), (9, 300, 19)])
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int32, bool])
def test_running_sums_are_numpys_to_the_bit(shape, dtype):
    def f(x):
        return [np.cumsum(y, axis) for axis in range(x.ndim) for y in (x, x[::-1].T)]

    x = (3 * rng.normal(size=shape)).astype(dtype)
    assert not any(isinstance(step, Call) for step in fused(f, x))
    is_widened = dtype is np.float32 and shape == (70_001,)  # so long a sum is kept in float64
    sums = [total.astype(dtype) for total in f(x.astype(float))] if is_widened else f(x)
    for found, expected in zip(native(f)(x), sums, strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("step", [2, 3, 4, 5])
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int8])
def test_nearby_entries_are_picked_out_rightly(step, dtype):
    def f(x):
        return x[::step] + x[step - 1 :: step], x.reshape(-1, step).max(1)

    x = rng.integers(-50, 50, 101 * step).astype(dtype)
    for found, expected in zip(native(f)(x), f(x), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)
