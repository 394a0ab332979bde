import numpy as np

from table.harness import call, fixed, record
from table.records_reductions import over_axes, reduced, with_gaps

METHODS = [
    *("linear", "lower", "higher", "nearest", "midpoint", "inverted_cdf", "averaged_inverted_cdf"),
    *("closest_observation", "interpolated_inverted_cdf", "hazen", "weibull"),
    *("median_unbiased", "normal_unbiased"),
]


@record([np.sort, np.argsort])
def _(d):
    x = d.array(min_dims=1, complex=True)
    return call(x, **d.some(axis=d.one(d.axis(x), None), **d.one({"kind": "stable"}, {"stable": True})))


@record([np.partition, np.argpartition])
def _(d):
    x = d.array(d.one(d.shape(1, 3, 2), (40,)))
    return call(x, d.one(1, -1, (0, 1)), **d.some(axis=d.one(d.axis(x), None)))


@record(np.unique, static=False)
def _(d):
    x = d.array(min_dims=1, min_side=1)
    return call(x, **d.some(return_index=True, return_inverse=True, return_counts=True, axis=d.axis(x)))


record(np.median, lambda d: reduced(d, d.array(min_side=1)))
record(np.nanmedian, lambda d: over_axes(d, with_gaps(d, d.array(min_side=1))))


def quantiles(top, gaps, methods=METHODS):
    def draw(d):
        x = d.array(min_dims=1, min_side=1)
        q = d.one(d.array(d.shape(0, 2, 1), 0, top), top / 2, [0, top / 4, top], top)
        axis = d.axis(x) if gaps else d.axes(x)
        return call(with_gaps(d, x) if gaps else x, q, axis, method=d.one(*methods), **d.some(keepdims=True))

    return draw


record(np.quantile, quantiles(1, gaps=False))
record(np.percentile, quantiles(100, gaps=False))
record(np.nanquantile, quantiles(1, gaps=True))
record(np.nanpercentile, quantiles(100, gaps=True))


@record(np.quantile, label="weights")
def _(d):
    x = d.array(min_dims=1, min_side=1)
    axis = d.axis(x)
    weights = d.array(d.one(x.shape, (x.shape[axis],)), 0.1, 2)
    return call(x, d.one(0.3, [0, 0.6, 1]), axis, method="inverted_cdf", weights=fixed(weights))
