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


def with_gaps(d, x):
    """NaN in some entries, but in no whole slice."""
    return np.where(mostly(d, x), x, np.nan)


def over_axes(d, x, **more):
    """Like `reduced`, but never over no axes, where a NaN or a masked entry would be all there is."""
    axis = d.axes(x)
    return call(x, None if axis == () else axis, **d.some(keepdims=True, **more))


@record(np.prod)
def _(d):
    x = d.array(complex=True)
    x[d.mask(x.shape) & d.mask(x.shape)] *= d.one(1, 0)
    return reduced(d, x, where=d.mask(d.broadcastable(x.shape)), initial=1.5, dtype=complex)


@record([np.var, np.std])
def _(d):
    x = d.array(min_dims=1, min_side=3, complex=True)
    freedom = d.one({"ddof": 1}, {"correction": 0.5})
    return over_axes(d, x, where=mostly(d, x), mean=d.array((1,) * x.ndim), **freedom)


record(np.ptp, lambda d: reduced(d, d.array(min_side=1)))
record(
    [np.nansum, np.nanprod],
    lambda d: reduced(d, x := with_gaps(d, d.array(complex=True)), initial=1.5, where=d.mask(x.shape)),
)
record(np.nanmean, lambda d: over_axes(d, with_gaps(d, d.array(min_side=1, complex=True))))
record([np.nanvar, np.nanstd], lambda d: over_axes(d, with_gaps(d, d.array(min_dims=1, min_side=3)), ddof=1))
record([np.nanmax, np.nanmin], lambda d: over_axes(d, with_gaps(d, d.array(min_side=1)), initial=0.5))


@record(np.average)
def _(d):
    x = d.array(min_dims=1, min_side=1, complex=True)
    axes = d.distinct_axes(x, d.int(1, x.ndim))
    weights = d.array(d.one(x.shape, tuple(x.shape[i] for i in axes)), 0.5, 2)
    return call(x, axes, **d.some(weights=weights, returned=True, keepdims=True))


def observations(d, **more):
    count, rowvar = d.int(3, 5), d.bool()
    x, y = (
        d.array(d.one((2, count), (3, count), (count,))[:: 1 if rowvar else -1], complex=True) for _ in "xy"
    )
    more = {name: make(count) for name, make in more.items()}
    return call(x, rowvar=rowvar, **d.some(y=y, **more))


record(np.corrcoef, observations)
record(
    np.cov,
    lambda d: observations(
        d,
        bias=lambda _: True,
        ddof=lambda _: d.int(0, 1),
        fweights=lambda n: d.integers(n, 1, 4),
        aweights=lambda n: d.array((n,), 0.5, 2),
    ),
)
record(
    [
        (ufunc, "reduce")
        for ufunc in (np.add, np.multiply, np.maximum, np.minimum, np.fmax, np.fmin, np.logaddexp)
    ],
    lambda d: reduced(d, d.array(min_dims=1, min_side=1), initial=0.5),
)
record([(np.logical_and, "reduce"), (np.logical_or, "reduce")], lambda d: reduced(d, d.mask(d.shape(1))))
record(
    [np.cumsum, np.nancumsum, np.nancumprod],
    lambda d: call(x := d.array(complex=True), **d.some(axis=d.axis(x), dtype=complex)),
)
record([np.nancumsum, np.nancumprod], lambda d: call(x := with_gaps(d, d.array()), d.axis(x)), label="gaps")
record(
    [np.cumulative_sum, np.cumulative_prod],
    lambda d: call(x := d.array(), axis=d.axis(x), **d.some(include_initial=True)),
)
record(
    [(ufunc, "accumulate") for ufunc in (np.add, np.multiply, np.maximum, np.minimum, np.logaddexp)],
    lambda d: call(x := d.array(min_dims=1), **d.some(axis=d.axis(x))),
)


@record(np.cumprod)
def _(d):
    x = d.array(complex=True)
    x[d.mask(x.shape) & d.mask(x.shape)] *= d.one(1, 0)
    return call(x, **d.some(axis=d.axis(x)))
