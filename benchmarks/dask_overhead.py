"""What one call of `distributed.value_and_grad` costs beyond the work itself.

    python benchmarks/dask_overhead.py

Prints a Markdown table of median times for a logistic loss: every shard in turn in this process, and on a
local cluster of single-threaded worker processes. Both sides are compiled and use one BLAS thread.
"""

import argparse
import os
import statistics
import time

for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[variable] = "1"  # before NumPy loads

import dask  # noqa: E402
import numpy as np  # noqa: E402
from dask.distributed import Client, LocalCluster  # noqa: E402

import autograd_mini as ag  # noqa: E402
from autograd_mini import nn  # noqa: E402
from autograd_mini.distributed import value_and_grad  # noqa: E402

# Shards, rows in each, parameters. The first four rows have next to no work, so they show the overhead.
CASES = [(2, 1, 10), (8, 1, 10), (32, 1, 10), (2, 1, 100_000), (2, 100_000, 20), (2, 1_000_000, 20)]


def load_shard(number, rows, columns):
    rng = np.random.default_rng(number)
    return rng.normal(size=(rows, columns)), rng.integers(0, 2, rows).astype(float)


def loss(w, X, y):
    z = X @ w
    return np.sum(nn.softplus(z) - y * z)


def median_ms(function, w, calls):
    times = []
    for _ in range(calls):
        start = time.perf_counter()
        function(w)
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def measure(client, shards, rows, columns, calls):
    data = [load_shard(number, rows, columns) for number in range(shards)]
    step = ag.jit(ag.value_and_grad(loss))

    def local(w):
        return [sum(terms) for terms in zip(*(step(w, *shard) for shard in data))]

    remote = value_and_grad(loss, [dask.delayed(load_shard)(i, rows, columns) for i in range(shards)], client)
    w = np.full(columns, 1 / columns)
    for ours, expected in zip(remote(w), local(w)):  # which also compiles both
        np.testing.assert_allclose(ours, expected, rtol=1e-9)
    return median_ms(local, w, calls), median_ms(remote, w, calls)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--calls", type=int, default=50)
    options = parser.parse_args()
    with (
        LocalCluster(n_workers=options.workers, threads_per_worker=1, dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        print(f"| Shards | Rows in each | Parameters | One process (ms) | {options.workers} workers (ms) |")
        print("|---:|---:|---:|---:|---:|")
        for shards, rows, columns in CASES:
            local, remote = measure(client, shards, rows, columns, options.calls)
            print(f"| {shards} | {rows:,} | {columns:,} | {local:.2f} | {remote:.2f} |", flush=True)


if __name__ == "__main__":
    main()
