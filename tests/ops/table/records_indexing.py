import operator

import numpy as np
from hypothesis.extra.numpy import basic_indices

from table.harness import call, fixed, in_place, record


def basic(d, x):
    return d(basic_indices(x.shape, allow_newaxis=True))


def advanced(d, x):
    """Integer arrays, with repeats and negatives, among slices, integers, lists and new axes."""
    shape, forced = d.shape(max_dims=2), d.int(0, x.ndim - 1)
    key = []
    for axis, n in enumerate(x.shape):
        array = d.integers(d.broadcastable(shape), -n, n)
        key += d.one([], [], [None])
        key.append(array if axis == forced else d.one(slice(None), array, -1, slice(None, None, -2), [0]))
    return tuple(key)


def boolean(d, x):
    """A mask over some axes. It is fixed, because the shape of the result depends on it."""
    start = d.int(0, x.ndim)
    shape = x.shape[start : d.int(start, x.ndim)]
    mask = np.random.default_rng(d.int(0, 9)).random(shape) < 0.6
    return (*[slice(None)] * start, fixed(np.asarray(mask)))


def add_to(_setitem, x, key, value):
    x = x.copy()
    x[key] += value
    return x


def indexing(kind, **limits):
    def reading(d):
        return call(x := d.array(complex=True, **limits), kind(d, x))

    def writing(d):
        x = d.array(**limits)
        key = kind(d, x)
        bare = tuple(getattr(part, "value", part) for part in key) if type(key) is tuple else key
        return call(x, key, d.one(d.array(d.broadcastable(x[bare].shape)), 1.5))

    record(operator.getitem, reading, mixed=False, label=kind.__name__)
    record(operator.setitem, writing, run=in_place, mixed=False, label=kind.__name__)
    record(operator.setitem, writing, run=add_to, mixed=False, label=f"{kind.__name__}-add")


indexing(basic)
indexing(advanced, min_dims=1, min_side=1)
indexing(boolean)
record(operator.getitem, lambda d: call(d.array()), run=lambda f, x: f(x, x > 0), static=False, label="data")
record(
    operator.setitem,
    lambda d: call(d.array(), d.array(())),
    run=lambda f, x, value: in_place(f, x, x > 0, value),
    mixed=False,
    label="data",
)
record(iter, lambda d: call(d.array(min_dims=1)), run=lambda f, x: list(f(x)))
