import numpy as np

from table.harness import call, record
from table.records_reductions import mostly, reduced


def with_zeros(d, **limits):
    x = d.array(**limits)
    return np.where(d.mask(x.shape), d.integers(x.shape, 1, 4), 0)


def with_infinities(d):
    x = d.array()
    return call(np.where(d.mask(x.shape), x, np.inf * np.sign(x)))


def nearly_equal(d, **options):
    x = d.array(complex=True)
    return call(x, np.asarray(x + d.one(0, 1e-3, 1) * d.mask(x.shape)), **d.some(equal_nan=True, **options))


@record([np.argmax, np.argmin, np.nanargmax, np.nanargmin])
def _(d):
    x = d.array(min_side=1)
    return call(np.where(mostly(d, x), x, d.one(np.nan, 0.0)), **d.some(axis=d.axis(x), keepdims=True))


record([np.round, np.around], lambda d: call(d.array(complex=True), **d.some(decimals=d.int(-1, 1))))
record(np.fix, lambda d: call(d.array()))
record([np.isposinf, np.isneginf], with_infinities)
record([np.isreal, np.iscomplex, np.isrealobj, np.iscomplexobj], lambda d: call(d.array(complex=True)))
record([np.isclose, np.allclose], lambda d: nearly_equal(d, atol=0.01, rtol=0.5))
record(np.array_equal, nearly_equal)
record(np.count_nonzero, lambda d: reduced(d, with_zeros(d)))
record([np.nonzero, np.flatnonzero, np.argwhere], lambda d: call(with_zeros(d, min_dims=1)), static=False)
record(np.result_type, lambda d: call(d.array(complex=True), d.one(1, 1j, np.float32)))
record(np.can_cast, lambda d: call(d.array(complex=True), d.one(int, float), **d.some(casting="same_kind")))
record(np.digitize, lambda d: call(d.array(), np.sort(d.array((4,))), **d.some(right=True)))
record(np.isin, lambda d: call(with_zeros(d), with_zeros(d), **d.some(invert=True)))
record(np.unravel_index, lambda d: call(d.integers(d.shape(min_side=1), 0, 6), (2, 3), **d.some(order="F")))
record([np.tril_indices_from, np.triu_indices_from], lambda d: call(d.array(d.shape(2, 2)), d.int(-1, 1)))
record(np.diag_indices_from, lambda d: call(d.array((d.int(1, 3),) * 2)))


@record(np.searchsorted)
def _(d):
    table, v = d.array((d.int(0, 5),)), d.array()
    return call(np.sort(table), v, d.one("left", "right"), **d.some(sorter=np.arange(table.size)))
