import numpy as np

from table.harness import call, fixed, in_place, record, resized


@record(np.take, mixed=False)
def _(d):
    x, mode = d.array(min_side=1), d.one("raise", "wrap", "clip")
    axis = d.one(d.axis(x), None)
    n = (x.size if axis is None else x.shape[axis]) + 3 * (mode != "raise")
    return call(x, d.one(d.integers(d.shape(max_dims=2), -n, n), -1, [0, 0]), axis, mode=mode)


def along_an_axis(d):
    x = d.array(min_dims=1, min_side=1)
    axis = d.one(d.axis(x), d.axis(x), None)
    shape, n = ((4,), x.size) if axis is None else (resized(x.shape, axis, d.int(0, 3)), x.shape[axis])
    return x, d.integers(shape, -n, n), axis


record(np.take_along_axis, lambda d: call(*along_an_axis(d)))


@record(np.put_along_axis, run=in_place, mixed=False)
def _(d):
    x, indices, axis = along_an_axis(d)
    return call(x, indices, d.one(d.array(indices.shape), 1.5), axis)


@record(np.put, run=in_place, mixed=False)
def _(d):
    x = d.array(min_dims=1, min_side=1)
    return call(x, d.integers(d.int(0, 4), -x.size, x.size), d.array(max_dims=1), d.one("raise", "clip"))


@record(np.copyto, run=in_place, mixed=False)
def _(d):
    x = d.array()
    return call(x, d.one(d.array(d.broadcastable(x.shape)), 2), **d.some(where=d.mask(x.shape)))


@record(np.fill_diagonal, run=in_place, mixed=False)
def _(d):
    x = d.array(d.one(d.shape(2, 2), (2, 2, 2), (7, 2)))
    return call(x, d.one(d.array(max_dims=1), 1.5), **d.some(wrap=True))


@record([(np.add, "at"), (np.subtract, "at")], run=in_place, mixed=False)
def _(d):
    x = d.array(min_dims=1, min_side=1)
    indices = d.integers(d.shape(max_dims=2), -len(x), len(x))
    key = d.one(indices, (indices, ...), slice(1, None), 0)
    return call(x, key, d.one(d.array(d.broadcastable(x[key].shape)), 1))


@record(np.bincount)
def _(d):
    bins = np.random.default_rng(d.int(0, 9)).integers(0, 4, d.int(1, 6))
    return call(fixed(bins), d.array(bins.shape), **d.some(minlength=6))


record(np.bincount, lambda d: call(d.integers(5, 0, 4)), static=False, label="counts")
record(np.compress, lambda d: call([True, False, True], x := d.array(min_dims=1, min_side=3), d.axis(x)))


# The choices come first, so that one is a Tensor with a slope: NumPy does not dispatch on `default`.
@record(np.select, mixed=False, run=lambda f, choices, conditions, **kwargs: f(conditions, choices, **kwargs))
def _(d):
    a, b, default, *conditions = d.arrays(5)
    return call([a, d.one(b, 2.0)], [np.asarray(c > 0) for c in conditions], **d.some(default=default))


@record(np.choose)
def _(d):
    a, b, c = d.arrays(3)
    return call(d.integers(c.shape, 0, 3), [a, b, d.one(c, 2.0)], **d.some(mode=d.one("wrap", "clip")))


record([np.triu, np.tril], lambda d: call(d.array(min_dims=1, complex=True), **d.some(k=d.int(-3, 3))))
record(np.diag, lambda d: call(d.array(min_dims=1, max_dims=2), **d.some(k=d.int(-3, 3))))
record(np.diagflat, lambda d: call(d.array(max_dims=2), **d.some(k=d.int(-3, 3))))
record(
    [np.diagonal, np.trace], lambda d: call(x := d.array(min_dims=2), d.int(-3, 3), *d.distinct_axes(x, 2))
)


@record(np.apply_along_axis)
def _(d):
    x = d.array(min_dims=1, max_dims=2, min_side=1)
    return call(d.one(np.sum, np.cumsum, lambda v: np.outer(v, v)), d.axis(x), x)
