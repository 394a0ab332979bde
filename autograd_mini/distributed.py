"""A loss and its gradient, summed over shards of data that stay on the workers of a Dask cluster."""

import copy
import itertools
import pickle
import uuid
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

import autograd_mini as ag

from .extend import flatten, require, tree_map, unflatten

if TYPE_CHECKING:
    from distributed import Client

__all__ = ["value_and_grad"]


def value_and_grad(
    f: Callable[..., object], shards: Iterable[object], client: "Client"
) -> Callable[[Any], tuple[np.floating[Any], Any]]:
    """A function of `params` giving the sum of `f(params, *shard)` over `shards`, and its gradient.

    A shard is a tuple of arrays. A Dask future or delayed object may stand for a shard or for an array in
    one. `f` and what it captures are sent once, here. The workers hold the shards for as long as the
    returned function lives.
    """
    distributed, dumps = require("distributed", "dask"), require("cloudpickle", "dask").dumps
    if not isinstance(client, distributed.Client) or client.asynchronous:
        raise TypeError(f"client must be a synchronous dask.distributed.Client, not {client!r}.")
    if not callable(f):
        raise TypeError(f"f must be a function of (params, *shard), not {type(f).__name__}.")
    if hasattr(shards, "shape"):
        raise TypeError("shards must be a list of tuples of arrays. Split the data with np.array_split.")
    loss = _Loss(uuid.uuid4().hex, pickle.loads(dumps(f)))  # workers that are threads would share its arrays
    homes = itertools.cycle(sorted(client.nthreads()) or [None])
    held = [_place(loss, shard, client, home) for shard, home in zip(shards, homes)]
    if not held:
        raise ValueError("shards is empty, so there is nothing to sum.")
    distributed.wait(held)
    client.gather([future for future in held if future.status == "error"])

    def value_and_gradient(params: Any) -> Any:
        params = tree_map(lambda leaf: leaf.numpy() if isinstance(leaf, ag.Tensor) else leaf, params)
        # As bytes, because Dask would take the containers apart in search of tasks.
        futures = client.map(_evaluate, held, [dumps(params)] * len(held), key=_keys("gradient", len(held)))
        results = [flatten(result) for result in client.gather(futures)]
        sums = [_add_up(*terms) for terms in zip(*(leaves for leaves, _ in results))]
        return unflatten(results[0][1], sums)

    return value_and_gradient


def _add_up(first: NDArray[Any], *others: NDArray[Any]) -> NDArray[Any]:
    """In the order of the shards, whichever finished first, and with at least float64's precision."""
    return sum(others, first.astype(np.promote_types(first.dtype, float))).astype(first.dtype)


class _Loss:
    """`f`, ready to run. All its copies that reach one process become one object, which compiles once."""

    def __init__(self, token: str, f: Callable[..., Any]) -> None:
        self.token, self.f = token, f
        self.eager = ag.value_and_grad(f)
        self.compiled: Callable[..., Any] | None = ag.jit(
            self.eager, warn=require("distributed", "dask").warn
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _shared_loss, (self.token, self.f)

    def evaluate(self, *args: Any) -> Any:
        if (compiled := self.compiled) is None:
            return self.eager(*args)
        try:
            return compiled(*args)
        except Exception as error:
            reason = str(error)
        result = self.eager(*args)  # if this raises too, tracing was not the trouble
        self.compiled = None
        require("distributed", "dask").warn(f"The loss runs uncompiled on this worker. {reason}")
        return result


_losses: WeakValueDictionary[str, _Loss] = WeakValueDictionary()


def _shared_loss(token: str, f: Callable[..., Any]) -> _Loss:
    return _losses.setdefault(token, _Loss(token, f))


def _place(loss: _Loss, shard: Any, client: Any, home: str | None) -> Any:
    """A future of `loss` with the shard. It is a task, as scattered data would die with its worker."""
    future, is_lazy = require("distributed", "dask").Future, require("dask", "dask").is_dask_collection
    whole = not isinstance(shard, tuple | list)
    parts = [shard] if whole else shard
    is_placed = any(isinstance(part, future) for part in parts)
    where = {} if is_placed or home is None else {"workers": home, "allow_other_workers": True}
    # Dask sends an array's memory later, by when a generator of shards may have written the next one over it.
    parts = [part if isinstance(part, future) else copy.deepcopy(part) for part in parts]
    parts = [client.compute(part, **where) if is_lazy(part) else part for part in parts]
    return client.submit(_hold, loss, whole, *parts, key=_keys("shard", 1)[0], **where)


def _keys(name: str, count: int) -> list[tuple[str, int]]:
    """A new group of tasks. Those in a large group with few inputs would be run away from their data."""
    group = f"{name}-{uuid.uuid4().hex}"
    return [(group, i) for i in range(count)]


def _hold(loss: _Loss, whole: bool, *parts: Any) -> tuple[Any, ...]:
    return (loss, *(parts[0] if whole and isinstance(parts[0], tuple | list) else parts))


def _evaluate(held: tuple[Any, ...], params: bytes) -> Any:
    loss, *shard = held
    with ag.no_grad():  # a leaf that f captured is only a copy here, and must not start a graph
        return loss.evaluate(pickle.loads(params), *shard)
