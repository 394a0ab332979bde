import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from table.harness import call, fixed, record, resized


def alike(d, **limits):
    shape = d.shape(**limits)
    return [d.array(shape, complex=True) for _ in range(d.int(1, 3))]


record(
    [np.atleast_1d, np.atleast_2d, np.atleast_3d], lambda d: call(*(d.array() for _ in range(d.int(1, 2))))
)
record([np.hstack, np.vstack], lambda d: call(alike(d), **d.some(dtype=complex)))
record([np.dstack, np.column_stack], lambda d: call(alike(d)))
record(np.append, lambda d: call(x := d.array(), d.array(x.shape), **d.some(axis=d.axis(x))))
record(np.unstack, lambda d: call(x := d.array(min_dims=1), **d.some(axis=d.axis(x))))
record(np.flip, lambda d: call(x := d.array(), **d.some(axis=d.axes(x))))
record([np.fliplr, np.flipud, np.matrix_transpose], lambda d: call(d.array(min_dims=2)))
record(np.rot90, lambda d: call(x := d.array(min_dims=2), d.int(-4, 4), **d.some(axes=d.distinct_axes(x, 2))))
record(np.rollaxis, lambda d: call(x := d.array(min_dims=1), d.axis(x), d.int(-x.ndim, x.ndim)))
record(np.tile, lambda d: call(d.array(max_dims=2), d.one(2, d.shape(), 0)))
record(np.resize, lambda d: call(d.array(), d.one(7, d.shape())))
record(np.broadcast_arrays, lambda d: call(*d.arrays(2)))


@record(np.block)
def _(d):
    n, m = d.shape(2, 2)
    rows = [[d.array((n, m)), d.array((n, 1))], [d.array((m,)), d.one(d.array(()), 1.0)]]
    return call(d.one(rows, rows[0], rows[1], [rows], rows[0][0]))


def cuts(d, length, even=True):
    counts = [n for n in range(1, 5) if length % n == 0 or not even]
    return d.one(d.one(*counts), [d.int(-5, 5) for _ in range(d.int(0, 3))])


record(np.split, lambda d: call(x := d.array(min_dims=1), cuts(d, x.shape[axis := d.axis(x)]), axis))
record(np.array_split, lambda d: call(x := d.array(min_dims=1), cuts(d, 0, False), **d.some(axis=d.axis(x))))
record(np.vsplit, lambda d: call(x := d.array(min_dims=2), cuts(d, x.shape[0])))
record(np.hsplit, lambda d: call(x := d.array(min_dims=1), cuts(d, x.shape[x.ndim > 1])))
record(np.dsplit, lambda d: call(x := d.array(min_dims=3), cuts(d, x.shape[2])))


@record(np.roll)
def _(d):
    x = d.array(min_dims=1)
    pair = (d.axis(x), d.axis(x))
    shift = d.int(-6, 6)
    return call(x, *d.one((shift,), (shift, d.axis(x)), (shift, pair), ((shift, 1), pair), ((shift, 1),)))


record(np.roll, lambda d: call(d.array(min_side=1), d.integers((), -4, 4)), mixed=False, label="traced")


def with_length(d, **limits):
    x = d.array(**limits)
    axis = d.one(d.axis(x), None)
    return x, axis, x.size if axis is None else x.shape[axis]


@record(np.repeat)
def _(d):
    x, axis, n = with_length(d)
    return call(x, d.one(2, 0, [3], [i % 3 for i in range(n)]), axis)


def places(d, n):
    return d.one(
        d.int(-n, n - 1), [n - 1, 0, 0], [-1], slice(None, None, 2), fixed(np.arange(n) % 2 == 0), []
    )


@record(np.delete)
def _(d):
    x, axis, n = with_length(d, min_side=1)
    return call(x, places(d, n), axis)


@record(np.insert)
def _(d):
    x, axis, n = with_length(d, min_side=1)
    where = places(d, n)
    count = np.size(np.arange(n)[getattr(where, "value", where)])
    shape = (count,) if axis is None else resized(x.shape, axis, count)
    if type(where) is int and axis is not None:
        shape = (2, *np.delete(x.shape, axis))
    return call(x, where, d.one(d.array(shape), d.array(()), 1.5), axis)


@record(np.meshgrid)
def _(d):
    vectors = [d.array(max_dims=1) for _ in range(d.int(1, 3))]
    return call(*vectors, **d.some(indexing="ij", **d.one({"sparse": True}, {"copy": False})))


@record(sliding_window_view)
def _(d):
    x = d.array(min_dims=1, min_side=3)
    return call(
        x, *d.one((2, d.axis(x)), ((2,) * x.ndim,), ((2, 1), (d.axis(x), d.axis(x))), ((2, 2), (0, 0)))
    )


def padding(modes, **options):
    def draw(d):
        x = d.array(min_dims=1, max_dims=2, min_side=1)
        pairs = [(d.int(0, 7), d.int(0, 7)) for _ in x.shape]
        chosen = d.some(**{name: d.one(*values(d)) for name, values in options.items()})
        return call(x, d.one(pairs, pairs[0], 2, (1,)), d.one(*modes), **chosen)

    record(np.pad, draw, mixed=False, label=modes[0])


padding(["constant"], constant_values=lambda d: (1.5, (1, 2), d.array((2,))))
padding(["edge", "wrap"])
padding(["reflect", "symmetric"], reflect_type=lambda d: ("odd", "even"))
padding(["linear_ramp"], end_values=lambda d: (1.5, (1, 2), d.array((2,))))
padding(["maximum", "minimum", "mean", "median"], stat_length=lambda d: (2, (1, 9)))
record(
    np.pad, lambda d: call(d.array((2, 3)), 1, "empty"), run=lambda f, *a: f(*a)[1:-1, 1:-1], label="empty"
)
