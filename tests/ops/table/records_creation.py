import numpy as np

from table.harness import call, record


def like(d, *args):
    return call(d.array(), *args, **d.some(dtype=d.one(np.float32, int, complex), shape=d.shape()))


def filled(function, *args, **kwargs):
    out = function(*args, **kwargs)
    out[...] = 3
    return out


record(np.zeros_like, like)
record(np.empty_like, like, run=filled)
record(np.ones_like, like)
record(np.full_like, lambda d: call(d.array(), d.one(d.array(()), 2), **d.some(shape=d.shape())), mixed=False)


def created(function, t, *args, **kwargs):
    """Make an array `like=t`, and assign into it."""
    out = function(*args, **kwargs, like=t)
    out[...] = t if function is np.empty else out * t
    return out


record(
    [np.zeros, np.ones, np.empty],
    lambda d: call(d.array(()), d.shape(), **d.some(dtype=complex)),
    run=created,
)
record([np.eye, np.tri], lambda d: call(d.array(()), 3, **d.some(M=2, k=d.int(-1, 1))), run=created)
record(np.identity, lambda d: call(d.array(()), d.int(0, 3)), run=created)
record(np.arange, lambda d: call(d.array(()), *d.one((3.0,), (1, 2, 0.25))), run=created)
record(
    np.full,
    lambda d: call(shape := d.shape(), d.array(d.broadcastable(shape)), **d.some(dtype=complex)),
    run=lambda f, shape, value, **kwargs: f(shape, value, **kwargs, like=value),
)


def nested(function, x, nesting, **kwargs):
    return function((x, [x, 2 * x], [[x], [np.ones(x.shape, x.dtype)]])[nesting], **kwargs, like=x)


record(
    np.array, lambda d: call(d.array(), d.int(0, 2), **d.some(dtype=complex, ndmin=2, copy=None)), run=nested
)
record(
    [np.asarray, np.asanyarray], lambda d: call(d.array(), d.int(0, 2), **d.some(dtype=complex)), run=nested
)


def spaced(d, **more):
    start, stop = d.arrays(2)
    options = d.some(endpoint=False, axis=-1, **more)
    return call(*d.one((start, stop), (0, stop), (start, 1.5)), d.one(4, 2, 1, 0), **options)


record(np.linspace, lambda d: call(*d.arrays(2), 3, retstep=True), label="step")
record(np.linspace, lambda d: spaced(d, dtype=complex))
record(np.logspace, lambda d: spaced(d, base=d.one(2.0, d.array((), 1.5, 3))))
