import numpy as np

from table.harness import call, record, resized


def increasing(d, n):
    return np.cumsum(d.array((n,), 0.3, 1)) - 1.5


@record(np.diff)
def _(d):
    x = d.array(min_dims=1, complex=True)
    axis = d.axis(x)
    ends = d.some(prepend=d.one(0, d.array(())), append=d.array(resized(x.shape, axis, 2)))
    n = d.one(1, 2, 3, 0)
    return call(x, n, axis, **(ends if n else {}))


record(np.ediff1d, lambda d: call(d.array(), **d.some(to_begin=d.array(), to_end=1.5)))
record(np.unwrap, lambda d: call(x := d.array(None, -9, 9, min_dims=1), axis=d.axis(x), **d.some(period=4.0)))
record(np.polyval, lambda d: call(d.array((d.int(1, 4),), complex=True), d.one(d.array(complex=True), 0.5)))
record(np.vander, lambda d: call(d.array(d.shape(1, 1)), **d.some(N=d.int(0, 4), increasing=True)))
record(
    [np.convolve, np.correlate],
    lambda d: call(*(d.array((d.int(1, 6),), complex=True) for _ in "av"), d.one("same", "full", "valid")),
)


@record(np.gradient)
def _(d):
    f = d.array(min_dims=1, min_side=3, complex=True)
    axes = d.distinct_axes(f, d.int(1, f.ndim))
    each = [d.one(increasing(d, f.shape[i]), d.array((), 0.5, 2), 2) for i in axes]
    return call(f, *d.one(each, [], [0.5]), axis=axes, **d.some(edge_order=2))


@record(np.trapezoid, mixed=False)
def _(d):
    y = d.array(min_dims=1, complex=True)
    axis = d.axis(y)
    steps = d.one({"x": increasing(d, y.shape[axis])}, {"x": d.array(y.shape)}, {"dx": d.array(())}, {})
    return call(y, axis=axis, **steps)


@record(np.interp, mixed=False)
def _(d):
    n = d.one(4, 2, 1)
    options = d.some(left=d.array(()), right=0.5, period=d.one(7.0, -2.5))
    return call(d.array(), increasing(d, n), d.array((n,), complex=True), **options)
