import numpy as np

from table.harness import call, record, resized

record([np.shape, np.ndim], lambda d: call(d.array()))
record(np.size, lambda d: call(x := d.array(), **d.some(axis=d.axis(x))))
record(np.ravel, lambda d: call(d.array(), **d.some(order=d.one("F", "C"))))
record(np.transpose, lambda d: call(x := d.array(), **d.some(axes=d.distinct_axes(x, x.ndim))))
record(np.swapaxes, lambda d: call(x := d.array(min_dims=1), d.axis(x), d.axis(x)))
record(np.broadcast_to, lambda d: call(d.array(d.broadcastable(shape := d.shape())), shape))
record(np.squeeze, lambda d: call(d.array((1, *d.shape(), 1)), **d.some(axis=d.one(0, -1, (0, -1)))))
record(np.expand_dims, lambda d: call(x := d.array(), d.one(0, -1, x.ndim, (0, -1))))


@record(np.reshape)
def _(d):
    x = d.array()
    return call(x, d.one(x.shape[::-1], -1, x.size, (1, *x.shape)), **d.some(order="F", copy=True))


@record(np.moveaxis)
def _(d):
    x = d.array(min_dims=1)
    count = d.int(1, x.ndim)
    return call(x, d.distinct_axes(x, count), d.distinct_axes(x, count))


@record(np.concatenate)
def _(d):
    x = d.array(min_dims=1, complex=True)
    axis = d.axis(x)
    others = [d.array(resized(x.shape, axis, d.int(0, 2))) for _ in range(2)]
    return call([x, *others], d.one(axis, axis, None), **d.some(dtype=complex))


@record(np.stack)
def _(d):
    shape = d.shape()
    return call([d.array(shape) for _ in range(d.int(1, 3))], d.int(-len(shape) - 1, len(shape)))
