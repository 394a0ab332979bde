"""Reductions, and sums along an axis."""

import math
from typing import Any

import numpy as np

from ..array.bulk import FLOATS
from ..array.functions import implements
from ..array.shortcuts import dispatch_one
from ..core.op import Function, Kind, Op, Shape, Value
from .basic import SUM, axes_of, broadcast_to, restored, total
from .declare import array
from .elementwise import cast, keep


def reduction(name: str, forward: Function, rule: Function | None = None) -> Function:
    """Declare an op on `(x, axis, keepdims)`, and return its `reducer`."""
    return reducer(Op(name, Kind.REDUCTION, forward, (rule,) if rule else ()))


def reducer(op: Op) -> Function:
    """A function that applies a reduction, and takes any `axis` that NumPy does."""

    def reduce(x: Value, axis: Any = None, keepdims: bool = False) -> Value:
        return dispatch_one(op, x, {"axis": axes_of(x, axis), "keepdims": bool(keepdims)})

    return reduce


def _extreme_vjp(g: Value, y: Value, x: Value, axis: Shape, keepdims: bool) -> Value:
    ties = x == restored(y, x.shape, axis)
    if type(ties) is np.ndarray and np.count_nonzero(ties) == y.size and np.all(y == y):  # no ties after all
        return ties * restored(g, x.shape, axis)
    return ties * cast(restored(g, x.shape, axis) / total(ties, axis, True), g.dtype)


MAX = Op("max", Kind.REDUCTION, np.maximum.reduce, (_extreme_vjp,))
MIN = Op("min", Kind.REDUCTION, np.minimum.reduce, (_extreme_vjp,))
ALL = Op("all", Kind.REDUCTION, np.logical_and.reduce)
ANY = Op("any", Kind.REDUCTION, np.logical_or.reduce)
_sum, largest, smallest, _all, _any = map(reducer, (SUM, MAX, MIN, ALL, ANY))


def no_positional_out(out: Any) -> None:
    if out is not None:
        raise TypeError("With Tensors, pass `out` by keyword.")


@implements(np.sum)
def sum_(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Value:
    a = array(a)
    if dtype is None and out is None and initial is None and where is True:
        return _sum(a, axis, keepdims)
    no_positional_out(out)
    if where is not True:
        a = keep(a, broadcast_to(cast(array(where), np.dtype(bool)), a.shape))
    result = total(a if dtype is None else cast(a, dtype), axis, keepdims)
    if initial is not None:
        result = result + cast(initial, result.dtype)
    return result if dtype is None else cast(result, dtype)


@implements(np.mean)
def mean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Value:
    a = array(a)
    if dtype is None and out is None and where is True and a.dtype in FLOATS:
        summed = _sum(a, axis, keepdims)
        return summed / math.prod([a.shape[i] for i in axes_of(a, axis)])
    if np.dtype(a.dtype if dtype is None else dtype) == np.float16:  # its sum would overflow
        return cast(mean(a, axis, np.float32, out, keepdims, where=where), np.float16)
    summed = sum_(
        a, axis, float if dtype is None and a.dtype.kind in "biu" else dtype, out, keepdims, None, where
    )
    count = math.prod([a.shape[i] for i in axes_of(a, axis)])
    if where is not True:
        count = cast(total(broadcast_to(array(where), a.shape), axis, keepdims), summed.dtype)
    return cast(summed / count, summed.dtype)


def _extreme(reduce: Function, pair: np.ufunc) -> Function:
    def extreme(
        a: Any,
        axis: Any = None,
        out: None = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Value:
        no_positional_out(out)
        a = array(a)
        if initial is None:
            if where is not True:
                raise ValueError(f"{pair.__name__} with where= needs initial=, for when nothing is selected.")
            return reduce(a, axis, keepdims)
        initial = cast(initial, a.dtype)
        if a.size == 0:
            return cast(total(a, axis, keepdims), a.dtype) + initial
        return pair(reduce(a if where is True else np.where(where, a, initial), axis, keepdims), initial)

    return extreme


implements(np.max, np.amax)(_extreme(largest, np.maximum))
implements(np.min, np.amin)(_extreme(smallest, np.minimum))


@implements(np.all)
def all_(a: Any, axis: Any = None, out: None = None, keepdims: bool = False, *, where: Any = True) -> Value:
    no_positional_out(out)
    return _all(a if where is True else np.logical_or(a, np.logical_not(where)), axis, keepdims)


@implements(np.any)
def any_(a: Any, axis: Any = None, out: None = None, keepdims: bool = False, *, where: Any = True) -> Value:
    no_positional_out(out)
    return _any(a if where is True else np.logical_and(a, where), axis, keepdims)
