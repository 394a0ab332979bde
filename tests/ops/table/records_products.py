import numpy as np
from hypothesis import strategies as st

from table.harness import call, record


@record(np.matmul)
def _(d):
    n, k, m = d.shape(3, 3)
    batch = d.shape(max_dims=2)
    a = d.one((*d.broadcastable(batch), n, k), (k,))
    b = d.one((*d.broadcastable(batch), k, m), (k,))
    return call(d.array(a, complex=True), d.array(b, complex=True))


def pair(d, a, b):
    return d.array(a, complex=True), d.array(b, complex=True)


@record(np.dot)
def _(d):
    k, left, right = d.int(0, 3), d.shape(max_dims=2), d.shape(1, 2)
    return call(*pair(d, d.one((*left, k), (*left, k), ()), d.one((*right[:-1], k, right[-1]), (k,), ())))


@record(np.inner)
def _(d):
    k = d.int(0, 3)
    return call(*pair(d, *(d.one((*d.shape(max_dims=2), k), (2, k), ()) for _ in "ab")))


@record(np.tensordot)
def _(d):
    a = d.array(complex=True)
    count = d.int(0, a.ndim)
    if d.bool():
        return call(a, d.array((*a.shape[a.ndim - count :], *d.shape(max_dims=1))), count)
    axes = d.distinct_axes(a, count)
    return call(a, d.array((2, *(a.shape[i] for i in axes))), (axes, list(range(-count, 0))))


@record(np.vecdot)
def _(d):
    batch, k = d.shape(max_dims=2), d.int(0, 3)
    if d.bool():
        return call(*pair(d, (k, *batch), (k, *d.broadcastable(batch))), axis=0)
    return call(*pair(d, (*d.broadcastable(batch), k), (*d.broadcastable(batch), k)), **d.some(keepdims=True))


def matrix_and_vector(d, side):
    batch, matrix = d.shape(max_dims=2), d.shape(2, 2)
    return pair(d, (*d.broadcastable(batch), *matrix), (*d.broadcastable(batch), matrix[side]))


record(np.matvec, lambda d: call(*matrix_and_vector(d, 1)))
record(np.vecmat, lambda d: call(*matrix_and_vector(d, 0)[::-1]))
record(np.vdot, lambda d: call(*pair(d, shape := d.shape(), shape[::-1])))
record([np.outer, np.kron], lambda d: call(*pair(d, d.shape(max_dims=2), d.shape(max_dims=2))))
record(
    [
        (ufunc, "outer")
        for ufunc in (
            *(np.add, np.subtract, np.multiply, np.divide, np.power, np.maximum, np.minimum, np.hypot),
            *(np.logaddexp, np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal),
        )
    ],
    lambda d: call(d.array(None, 0.3, 2, max_dims=2), d.array(None, 0.3, 2, max_dims=1)),
)


@record(np.cross)
def _(d):
    batch = d.shape(max_dims=2)
    if d.bool():
        return call(*pair(d, (3, *batch), (3, *d.broadcastable(batch))), axis=0)
    return call(*pair(d, (3, *batch), (*d.broadcastable(batch), 3)), axisa=0, **d.some(axisc=0))


def einsum_operands(d):
    """Each operand, and its subscripts as numbers. Subscripts may repeat, and axes may broadcast."""
    sizes, batch = dict(zip((0, 1, 30, 31), d.shape(4, 4))), d.shape(max_dims=2)
    operands = []
    for _ in range(d.one(2, 1, 3, 4)):
        labels = [d.one(*sizes) for _ in range(d.one(2, 1, 3, 0))]
        narrow = d.one(None, None, *sizes)
        shape = [1 if label == narrow else sizes[label] for label in labels]
        if d.one(False, False, True):
            place = d.int(0, len(labels))
            labels.insert(place, ...)
            shape[place:place] = d.broadcastable(batch)
        operands.append((d.array(tuple(shape), complex=True), labels))
    used = sorted({label for _, labels in operands for label in labels if label is not ...})
    output = [label for label in d(st.permutations(used)) if d.bool()]
    output.insert(d.int(0, len(output)), ...)
    return operands, d.one(output, None)


@record(np.einsum)
def _(d):
    def text(labels):
        return "".join({0: "A", 1: "B", 30: "e", 31: "f", ...: "..."}[label] for label in labels)

    operands, output = einsum_operands(d)
    subscripts = ", ".join(text(labels) for _, labels in operands) + (f"->{text(output)}" if output else "")
    return call(subscripts, *(x for x, _ in operands), **d.some(optimize=False, dtype=complex))


@record(np.einsum, label="sublists")
def _(d):
    operands, output = einsum_operands(d)
    return call(*(part for operand in operands for part in operand), *([output] if output else []))
