"""Running sums, products and extremes. No rule divides by an entry that may be zero."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..array.bulk import FOR_LARGE
from ..array.functions import implements
from ..array.shortcuts import dispatch_one
from ..array.tensor import Tensor
from ..core.op import Function, Kind, Op, Value
from ..core.tensor import apply
from .axes import along, resized
from .declare import batched_by
from .elementwise import cast
from .kernels import accumulator
from .reductions import no_positional_out
from .selection import KEEPS_TO_LINES
from .ufuncs import log_ratio


def _reversed(x: Value, axis: int) -> Value:
    return along(x, axis, step=-1)


def _sums_to_the_end(g: Value, axis: int) -> Value:
    return _reversed(_running(CUMSUM, _reversed(g, axis), axis, None), axis)


CUMSUM: Op = batched_by(
    Op("cumsum", Kind.REARRANGEMENT, np.cumsum, (lambda g, _y, _x, axis: _sums_to_the_end(g, axis),)),
    lambda _size, _batched, x, axis: apply(CUMSUM, x, axis=axis + 1),
)


def _running_sums(x: Value, axis: int) -> Value:
    """NumPy finishes one line before it starts the next, so each addition waits for the last. Advance all together."""
    if x.size < 256 * x.shape[axis] or x.dtype.kind not in "fb" or not x.dtype.isnative:
        return np.cumsum(x, axis)
    out = np.empty_like(x, np.cumsum(x[:0]).dtype, "K" if all(x.strides) else "C")
    terms, sums = np.moveaxis(x, axis, 0), np.moveaxis(out, axis, 0)
    sums[0] = terms[0]
    for i in range(1, len(terms)):
        np.add(sums[i - 1], terms[i], out=sums[i])
    return out


FOR_LARGE[CUMSUM] = _running_sums
KEEPS_TO_LINES.add(CUMSUM)


def _recurrence(links: Value, terms: Value, axis: int) -> Value:
    """sᵢ = termsᵢ + linksᵢ₋₁ sᵢ₋₁. Each pass doubles the number of terms that an entry has taken in."""
    reach = 1
    while reach < terms.shape[axis]:
        tail = along(terms, axis, reach) + links * along(terms, axis, None, -reach)
        terms = np.concatenate([along(terms, axis, None, reach), tail], axis)
        links = along(links, axis, reach) * along(links, axis, None, -reach)
        reach *= 2
    return terms


def _recurrence_from_the_end(links: Value, terms: Value, axis: int) -> Value:
    """sᵢ = termsᵢ + linksᵢ sᵢ₊₁."""
    return _reversed(_recurrence(_reversed(links, axis), _reversed(terms, axis), axis), axis)


def _starting_with(first: Any, x: Value, axis: int) -> Value:
    return np.concatenate([np.full(resized(x.shape, axis, 1), first, x.dtype), x], axis)


def _products_before(running: Value, axis: int) -> Value:
    return along(_starting_with(1, running, axis), axis, None, -1)


def products_of_the_others(x: Value, axis: int) -> Value:
    before, after = (_products_before(np.cumprod(part, axis), axis) for part in (x, _reversed(x, axis)))
    return before * _reversed(after, axis)


def can_divide_out(products: Value) -> bool:
    """Whether these are plain numbers, which are not differentiated again, and none is zero or out of range."""
    if isinstance(products, Tensor):
        return False
    sizes: Value = np.abs(np.asarray(products))
    safe = np.sqrt(np.finfo(sizes.dtype).max)
    return bool(1 / safe < sizes.min(initial=1) and sizes.max(initial=1) < safe)


def _cumprod_vjp(g: Value, y: Value, x: Value, axis: int) -> Value:
    if can_divide_out(y):
        return _sums_to_the_end(g * y, axis) / x
    return _products_before(y, axis) * _recurrence_from_the_end(along(x, axis, 1), g, axis)


def _extreme_vjp(g: Value, y: Value, x: Value, axis: int) -> Value:
    """Each output is shared evenly among the entries so far that equal it."""
    ties = cast(x == y, g.dtype)
    level = cast(along(y, axis, 1) == along(y, axis, None, -1), g.dtype)
    return ties * _recurrence_from_the_end(level, g / _recurrence(level, ties, axis), axis)


def _logaddexp_vjp(g: Value, y: Value, x: Value, axis: int) -> Value:
    later = along(y, axis, 1)
    links = np.exp(log_ratio(along(y, axis, None, -1), later, later))
    return np.exp(log_ratio(x, y, y)) * _recurrence_from_the_end(links, g, axis)


_RUNNING = {
    np.add: CUMSUM,
    np.multiply: Op("cumprod", Kind.ALONG_AXIS, np.cumprod, (_cumprod_vjp,)),
    np.maximum: Op(
        "cummax", Kind.ALONG_AXIS, lambda x, axis: np.maximum.accumulate(x, axis), (_extreme_vjp,)
    ),
    np.minimum: Op(
        "cummin", Kind.ALONG_AXIS, lambda x, axis: np.minimum.accumulate(x, axis), (_extreme_vjp,)
    ),
    np.logaddexp: Op(
        "logcumsumexp", Kind.ALONG_AXIS, lambda x, axis: np.logaddexp.accumulate(x, axis), (_logaddexp_vjp,)
    ),
}


def _running(op: Op, a: Value, axis: int, dtype: Any) -> Value:
    axis, a = normalize_axis_index(axis, a.ndim), a if dtype is None else cast(a, dtype)
    adds = op in (CUMSUM, _RUNNING[np.logaddexp])
    if adds and (wide := accumulator(a.dtype, a.shape[axis])) != a.dtype:
        return cast(apply(op, cast(a, wide), axis=axis), a.dtype)
    result = dispatch_one(op, a, {"axis": axis})
    return result if dtype is None else cast(result, dtype)


def _declare(ufunc: Any, classic: Function, standard: Function, skipping_nan: Function) -> None:
    @implements(classic)
    def flattening(a: Value, axis: int | None = None, dtype: Any = None, out: None = None) -> Value:
        no_positional_out(out)
        a = a.reshape(a.size) if axis is None or not a.ndim else a
        return _running(_RUNNING[ufunc], a, axis or 0, dtype)

    @implements(standard)
    def _(x: Value, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False) -> Value:
        if axis is None and x.ndim > 1:
            raise ValueError(f"{standard.__name__} needs axis= for an array with several axes.")
        result = flattening(x, axis, dtype)
        return (
            _starting_with(ufunc.identity, result, (axis or 0) % result.ndim) if include_initial else result
        )

    @implements(skipping_nan)
    def _(a: Value, axis: int | None = None, dtype: Any = None, out: None = None) -> Value:
        return flattening(np.where(np.isnan(a), a.dtype.type(ufunc.identity), a), axis, dtype, out)


_declare(np.add, np.cumsum, np.cumulative_sum, np.nancumsum)
_declare(np.multiply, np.cumprod, np.cumulative_prod, np.nancumprod)


def _accumulate(op: Op) -> Function:
    return lambda array, axis=0, dtype=None: _running(op, array, axis, dtype)


for _ufunc, _op in _RUNNING.items():
    implements((_ufunc, "accumulate"))(_accumulate(_op))
