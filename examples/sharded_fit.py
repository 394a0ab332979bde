"""Logistic regression on data that never leaves the workers, fitted by SciPy's L-BFGS.

    pip install ".[dask]" scipy
    python examples/sharded_fit.py

For a real cluster, connect with Client("tcp://scheduler:8786") and have `load_shard` read a file.
"""

import dask
import numpy as np
from dask.distributed import Client, LocalCluster
from scipy.optimize import minimize

from autograd_mini import nn
from autograd_mini.distributed import value_and_grad

SHARDS, ROWS = 4, 25_000
TRUE_WEIGHTS = np.linspace(-1, 1, 10)


def load_shard(number):
    """Runs on a worker, and again on another if that one dies, so it must always give the same rows."""
    rng = np.random.default_rng(number)
    X = rng.normal(size=(ROWS, len(TRUE_WEIGHTS)))
    logits = X @ TRUE_WEIGHTS
    return X, (logits > rng.logistic(size=ROWS)).astype(float)


def loss(w, X, y):
    """One shard's share of the mean negative log-likelihood."""
    z = X @ w
    return np.sum(nn.softplus(z) - y * z) / (SHARDS * ROWS)


def report(intermediate_result):
    print(f"loss {intermediate_result.fun:.6f}")


def main():
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        shards = [dask.delayed(load_shard)(number) for number in range(SHARDS)]
        total = value_and_grad(loss, shards, client)
        fit = minimize(total, np.zeros_like(TRUE_WEIGHTS), jac=True, method="L-BFGS-B", callback=report)
    print("fitted", fit.x.round(2))
    print("true  ", TRUE_WEIGHTS.round(2))


if __name__ == "__main__":
    main()
