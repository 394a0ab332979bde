"""The sharded gradient on a real cluster of two worker processes, against hand-derived formulas."""

import gc
import os
import sys
import time
from collections import namedtuple
from concurrent.futures import CancelledError

import numpy as np
import pytest

import autograd_mini as ag
from autograd_mini.distributed import value_and_grad

distributed = pytest.importorskip("distributed")
dask = pytest.importorskip("dask")
cloudpickle = pytest.importorskip("cloudpickle")

rng = np.random.default_rng(0)
X, y, W = rng.normal(size=(40, 3)), rng.normal(size=40), rng.normal(size=3)
SHARDS = list(zip(np.split(X, 4), np.split(y, 4)))
Line = namedtuple("Line", "w rest")


def loss(w, X, y):
    return 0.5 * np.sum((X @ w - y) ** 2)


def assert_is_the_whole_loss(result, w=W):
    residual = X @ w - y
    np.testing.assert_allclose(result[0], 0.5 * residual @ residual, rtol=1e-13)
    np.testing.assert_allclose(result[1], X.T @ residual, rtol=1e-12)


def eventually(condition):
    for _ in range(600):
        if condition():
            return True
        time.sleep(0.05)
    return False


@pytest.fixture(scope="module")
def client():
    """Workers cannot import this module, so its functions go by value, as those of a script do."""
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    with (
        # Stealing depends on timings, and would make it a matter of luck where a shard is.
        dask.config.set({"distributed.scheduler.work-stealing": False}),
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # any free port for its health routes
            silence_logs=50,
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client
    cloudpickle.unregister_pickle_by_value(sys.modules[__name__])


def test_equals_the_single_process_result(client):
    total = value_and_grad(loss, SHARDS, client)
    assert_is_the_whole_loss(total(W))
    assert_is_the_whole_loss(total(2 * W), 2 * W)


def test_futures_and_delayed_objects_stand_for_shards_or_their_arrays(client):
    shards = [
        client.submit(lambda: SHARDS[0]),
        dask.delayed(lambda: SHARDS[1])(),
        (client.scatter(SHARDS[2][0]), dask.delayed(np.copy)(SHARDS[2][1])),
        list(SHARDS[3]),
    ]
    assert_is_the_whole_loss(value_and_grad(loss, iter(shards), client)(W))


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: (x[:],), lambda x: dask.delayed(np.copy)(x)])
def test_a_generator_may_reuse_its_buffer(client, wrap):
    def shards():
        buffer = np.zeros(1000)
        for i in range(7):
            buffer[:] = i
            yield wrap(buffer)

    assert value_and_grad(lambda w, x: np.sum(w * x), shards(), client)(1.0) == (21_000, 21_000)


def test_a_delayed_shard_may_be_built_on_a_future(client):
    shards = (dask.delayed(np.negative)(client.scatter(np.full(2, i))) for i in range(3))
    assert value_and_grad(lambda w, x: np.sum(w * x), shards, client)(1.0) == (-6, -6)


def test_narrow_floats_are_added_accurately(client):
    shards = [np.float16([term]) for term in (2048, 1, 1, 1, 1)]
    value, slope = value_and_grad(lambda w, x: np.sum(w * x), shards, client)(np.float16(1))
    assert (value, slope, slope.dtype) == (2052, 2052, np.float16)


def test_a_bare_array_is_one_argument(client):
    total = value_and_grad(lambda w, X: np.sum(X @ w), [X[:20], client.scatter(X[20:])], client)
    np.testing.assert_allclose(total(W)[1], X.sum(axis=0), rtol=1e-12)


def test_gradient_keeps_the_structure_and_dtypes_of_the_parameters(client):
    def nested(params, X, y):
        return loss(params.w, X, y - params.rest["b"])

    params = Line(ag.Tensor(W, requires_grad=True), {"b": 0.0, "unused": np.ones(2, np.float32)})
    value, gradient = value_and_grad(nested, SHARDS, client)(params)
    assert type(gradient) is Line
    assert_is_the_whole_loss((value, gradient.w))
    np.testing.assert_allclose(gradient.rest["b"], np.sum(X @ W - y), rtol=1e-12)
    np.testing.assert_array_equal(gradient.rest["unused"], np.zeros(2, np.float32), strict=True)


def test_the_sum_is_in_the_order_of_the_shards(client):
    terms = [1e16, 1.0, -1e16, 1.0, 3.0]  # in order, the first 1.0 is lost and the second is not
    total = value_and_grad(lambda w, c: w * c, [(np.array(term),) for term in terms], client)
    assert [total(1.0) for _ in range(3)] == [(4.0, 4.0)] * 3


def test_each_worker_compiles_once(client):
    def marked(w, X, y):
        return loss(w, X, y)

    def programs():
        from autograd_mini.distributed import _losses

        found = [held.compiled for held in _losses.values() if held.f.__name__ == "marked"]
        return [len(entries) for compiled in found for entries in compiled._entries.values()]

    total = value_and_grad(marked, SHARDS, client)
    for scale in (1, 2, 3):
        assert_is_the_whole_loss(total(scale * W), scale * W)
    assert list(client.run(programs).values()) == [[1], [1]]


def test_shards_stay_put_and_go_with_the_function(client):
    def held():
        return client.run(lambda dask_worker: {key for key in dask_worker.data if "shard-" in str(key)})

    def transfers():
        return client.run(lambda dask_worker: dask_worker.state.transfer_incoming_count_total)

    gc.collect()
    assert eventually(lambda: not any(held().values()))
    total = value_and_grad(loss, SHARDS, client)
    places, before = held(), transfers()
    assert [len(keys) for keys in places.values()] == [2, 2]
    for _ in range(20):
        total(W)
    assert (held(), transfers()) == (places, before)
    del total
    assert eventually(lambda: not any(held().values()))


def test_a_loss_that_cannot_be_traced_runs_eagerly_with_a_warning(client):
    def printing(w, X, y):
        print(end="")
        return loss(w, X, y) * (1 if w[0] == W[0] else 2)

    total = value_and_grad(printing, SHARDS, client)
    with pytest.warns(UserWarning, match="uncompiled") as caught:
        assert_is_the_whole_loss(total(W))
        assert eventually(lambda: sum("uncompiled" in str(item.message) for item in caught) == 2)
    assert_is_the_whole_loss([part / 2 for part in total(-W)], -W)


def test_an_error_in_the_loss_reaches_the_caller_and_spoils_nothing(client):
    total = value_and_grad(loss, SHARDS, client)
    with pytest.raises(ValueError, match="matmul"):
        total(np.ones(5))
    assert_is_the_whole_loss(total(W))


def test_bad_input(client):
    with pytest.raises(ValueError, match="empty"):
        value_and_grad(loss, [], client)
    with pytest.raises(TypeError, match="array_split"):
        value_and_grad(loss, X, client)
    with pytest.raises(TypeError, match="Client"):
        value_and_grad(loss, SHARDS, client.cluster)
    with pytest.raises(TypeError, match="function"):
        value_and_grad(SHARDS, loss, client)
    with pytest.raises(FileNotFoundError):
        value_and_grad(loss, [dask.delayed(np.load)("no such shard.npy")], client)


def test_differentiating_it_again_raises(client):
    total = value_and_grad(loss, SHARDS, client)
    with pytest.raises(TypeError, match="gradient"):
        ag.grad(lambda w: total(w)[0])(W)


def test_scipy_finds_the_least_squares_solution(client):
    optimize = pytest.importorskip("scipy.optimize")
    fit = optimize.minimize(value_and_grad(loss, SHARDS, client), np.zeros(3), jac=True, tol=1e-8)
    np.testing.assert_allclose(fit.x, np.linalg.lstsq(X, y)[0], atol=1e-7)


def test_survives_a_worker_killed_between_calls(client):
    total = value_and_grad(loss, [*SHARDS[:2], *map(dask.delayed, SHARDS[2:])], client)
    before = total(W)
    address, victim_id = next(iter(client.run(os.getpid).items()))
    scattered = value_and_grad(loss, [(client.scatter(X, workers=address), y)], client)
    os.kill(victim_id, 9)
    after = total(W)
    assert_is_the_whole_loss(after)
    assert after[0] == before[0] and (after[1] == before[1]).all()
    assert eventually(lambda: len(client.nthreads()) == 2)
    assert victim_id not in client.run(os.getpid).values()
    with pytest.raises(CancelledError):  # nobody has another copy of that one
        scattered(W)


def test_survives_a_worker_that_dies_during_a_call(client, tmp_path):
    fuse = tmp_path / "fuse"
    fuse.touch()

    def fatal_once(w, X, y):
        try:
            fuse.unlink()
        except FileNotFoundError:
            return loss(w, X, y)
        os._exit(1)

    assert_is_the_whole_loss(value_and_grad(fatal_once, SHARDS, client)(W))
    assert not fuse.exists()


def test_a_missing_dask_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ModuleNotFoundError, match=r"\.\[dask\]"):
        value_and_grad(loss, SHARDS, None)
