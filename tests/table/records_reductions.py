import numpy as np

from table.harness import call, record


def reduced(d, x, **more):
    """A call with some of the keywords that reductions share, and some of `more`."""
    return call(x, **d.some(axis=d.axes(x), keepdims=True, **more))


def mostly(d, x):
    """A mask for `where=` that is the same along no axis, yet leaves no slice empty."""
    return np.asarray(np.indices(x.shape).sum(0) % 3 != 2) if min(x.shape, default=0) > 1 else np.array(True)


@record(np.sum)
def _(d):
    x = d.array(complex=True)
    return reduced(d, x, where=d.mask(d.broadcastable(x.shape)), initial=1.5, dtype=complex)


record(np.mean, lambda d: reduced(d, x := d.array(min_side=1, complex=True), where=mostly(d, x)))
record([np.all, np.any], lambda d: reduced(d, x := d.mask(d.shape()), where=d.mask(x.shape)))


@record([np.max, np.amax, np.min, np.amin])
def _(d):
    if d.bool():
        return call(x := d.array(), d.axes(x), initial=0.5, **d.some(where=d.mask(x.shape)))
    return reduced(d, d.array(min_side=1))
