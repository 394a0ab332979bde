"""Sorting and order statistics. Each finds a permutation, which has no slope, and reads through it."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..array.functions import implements
from ..array.tensor import Tensor
from ..core.op import Function, Kind, Op, Value
from ..core.tensor import apply
from .axes import kept_shape, merged, plain, scalar_if_0d
from .basic import axes_of
from .declare import array
from .elementwise import cast, keep
from .reductions import no_positional_out
from .selecting import take, take_along_axis
from .shapes import as_shape
from .statistics import weights_for


def _partition_order(x: Value, kth: Any, axis: int) -> Value:
    """np.argpartition may order the two sides differently from np.partition."""
    order = np.empty(x.shape, np.intp)
    np.put_along_axis(order, np.argsort(np.partition(x, kth, axis), axis), np.argsort(x, axis), axis)
    return order


_argsort = Op("argsort", Kind.ALONG_AXIS, np.argsort)
_argpartition = Op("argpartition", Kind.ALONG_AXIS, np.argpartition)
_partitioning = Op("partition_order", Kind.ALONG_AXIS, _partition_order)


def _order(op: Op, a: Value, axis: int | None, fields: Any, **kwargs: Any) -> Value:
    if fields is not None:
        raise ValueError("order= names fields, and a Tensor has none.")
    a = a.reshape(a.size) if axis is None or not a.ndim else a
    return apply(op, a, axis=normalize_axis_index(axis or 0, a.ndim), **kwargs)


def _ranks(kth: Any, kind: str) -> tuple[int, ...]:
    if kind != "introselect":
        raise ValueError(f"kind must be 'introselect', not {kind!r}.")
    return as_shape(kth)


@implements(np.argsort)
def argsort(a: Value, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None) -> Value:
    return _order(_argsort, a, axis, order, kind=kind, stable=stable)


@implements(np.sort)
def sort(a: Value, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None) -> Value:
    return take_along_axis(a, argsort(a, axis, kind, order, stable=stable), axis)


@implements(np.argpartition)
def argpartition(a: Value, kth: Any, axis: Any = -1, kind: str = "introselect", order: Any = None) -> Value:
    return _order(_argpartition, a, axis, order, kth=_ranks(kth, kind))


@implements(np.partition)
def partition(a: Value, kth: Any, axis: Any = -1, kind: str = "introselect", order: Any = None) -> Value:
    return take_along_axis(a, _order(_partitioning, a, axis, order, kth=_ranks(kth, kind)), axis)


@implements(np.unique)
def unique(
    ar: Value,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    **kwargs: Any,
) -> Any:
    found = np.unique(plain(ar, "np.unique"), True, return_inverse, return_counts, axis, **kwargs)
    values, others = take(ar, found[1], axis), found[1 if return_index else 2 :]
    return (values, *others) if others else values


def _at_ranks(rows: Value, ranks: list[Value], skip_nan: bool) -> list[Value]:
    """What sorted rows would hold at each array of ranks. As in NumPy, a NaN that is not skipped spoils its row."""
    last = np.array([rows.shape[-1] - 1])
    ranks = [cast(rank, last.dtype) for rank in (*ranks, last)]
    if skip_nan or any(isinstance(rank, Tensor) for rank in ranks):
        order = argsort(rows)
    else:
        order = argpartition(rows, np.unique(np.concatenate(ranks, None)).tolist())
    wanted = [np.broadcast_to(rank, (*rows.shape[:-1], rank.shape[-1])) for rank in ranks]
    *found, top = (take_along_axis(rows, take_along_axis(order, rank)) for rank in wanted)
    return found if skip_nan else [np.where(np.isnan(top), top, values) for values in found]


def _rows_and_counts(a: Value, axis: Any, skip_nan: bool) -> tuple[Value, Value]:
    """One row for each result, and how many of its entries count."""
    rows = merged(a, axes_of(a, axis))
    if not rows.shape[-1]:
        rows = np.full((*rows.shape[:-1], 1), np.nan, np.result_type(a.dtype, 1.0))
    return rows, np.maximum((rows == rows).sum(-1, keepdims=True), 1) if skip_nan else np.array(
        rows.shape[-1:]
    )


def _median(skip_nan: bool) -> Function:
    def median(
        a: Value, axis: Any = None, out: None = None, overwrite_input: bool = False, keepdims: bool = False
    ) -> Value:
        no_positional_out(out)
        rows, n = _rows_and_counts(a, axis, skip_nan)
        middle = np.concatenate(_at_ranks(rows, [(n - 1) // 2, n // 2], skip_nan), -1).mean(-1)
        return scalar_if_0d(middle.reshape(kept_shape(a.shape, axes_of(a, axis)))) if keepdims else middle

    return median


implements(np.median)(_median(skip_nan=False))
implements(np.nanmedian)(_median(skip_nan=True))


def _hyndman_fan(alpha: float, beta: float) -> Function:
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


# Where quantile q of n sorted entries lies: at one of them, or between two.
_PICKED: dict[str, Function] = {
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
    "inverted_cdf": lambda n, q: np.ceil(n * q - 1),
    "closest_observation": lambda n, q: np.rint(n * q) - 1,
}
_INTERPOLATED: dict[str, Function] = {
    "linear": lambda n, q: (n - 1) * q,
    "midpoint": lambda n, q: (np.floor((n - 1) * q) + np.ceil((n - 1) * q)) / 2,
    "averaged_inverted_cdf": lambda n, q: (np.ceil(n * q - 1) + np.floor(n * q)) / 2,
    "interpolated_inverted_cdf": _hyndman_fan(0, 1),
    "hazen": _hyndman_fan(1 / 2, 1 / 2),
    "weibull": _hyndman_fan(0, 0),
    "median_unbiased": _hyndman_fan(1 / 3, 1 / 3),
    "normal_unbiased": _hyndman_fan(3 / 8, 3 / 8),
}


def _within(x: Value, top: float, what: str) -> Value:
    if not np.all((x >= 0) & (x <= top)):
        raise ValueError(f"{what} must be in the range [0, {top}].")
    return x + 0


_checked = Op("check_within", Kind.ELEMENTWISE, _within, (lambda g, _y, _x, top, what: g,))


def _weighted_ranks(rows: Value, weights: Value, q: Value) -> Value:
    mass = take_along_axis(np.where(rows == rows, weights, 0), argsort(rows)).cumsum(-1, float)
    share = cast(mass / mass[..., -1:], q.dtype)[..., None]
    return ((share < q) | (share == 0)).sum(-2)


def _interpolated(rows: Value, n: Value, place: Value, dtype: Any, skip_nan: bool) -> Value:
    place = np.where(place < 0, 0, np.where(place > n - 1, n - 1, place))
    rank = np.clip(np.floor(place), 0, np.maximum(n - 2, 0))
    low, high = _at_ranks(rows, [rank, np.minimum(rank + 1, n - 1)], skip_nan)
    t = cast(place - rank, dtype)
    gap = high - low
    gap = keep(
        gap, np.isfinite(gap) | ((t > 0) & (t < 1))
    )  # an infinite neighbour with no weight does no harm
    return np.where(t < 0.5, low + gap * t, high - gap * (1 - t))


def _quantile(top: int, skip_nan: bool) -> Function:
    def quantile(
        a: Any,
        q: Any,
        axis: Any = None,
        out: None = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
        *,
        weights: Any = None,
    ) -> Value:
        no_positional_out(out)
        a = array(a)
        if a.dtype.kind == "c":
            raise TypeError("Quantiles need real numbers.")
        dtype = np.result_type(a.dtype, q if type(q) in (int, float) else array(q).dtype, 1.0)
        q = array(q)
        levels = apply(_checked, q.reshape(q.size), top=top, what="q") / top
        rows, n = _rows_and_counts(a, axis, skip_nan)
        if weights is not None:
            if method != "inverted_cdf":
                raise ValueError(f"Only method='inverted_cdf' takes weights, not {method!r}.")
            weights = apply(_checked, weights_for(a, weights, axis), top=np.inf, what="weights")
            weights = merged(np.broadcast_to(weights, a.shape), axes_of(a, axis))
            (found,) = _at_ranks(rows, [_weighted_ranks(rows, weights, levels)], skip_nan)
        elif method in _PICKED:
            place = _PICKED[method](cast(n, levels.dtype), levels)
            (found,) = _at_ranks(rows, [np.clip(place, 0, n - 1)], skip_nan)
        elif method in _INTERPOLATED:
            found = _interpolated(rows, n, _INTERPOLATED[method](n, levels), dtype, skip_nan)
        else:
            raise ValueError(f"method must be one of {[*_INTERPOLATED, *_PICKED]}, not {method!r}.")
        shape = kept_shape(a.shape, axes_of(a, axis)) if keepdims else rows.shape[:-1]
        return scalar_if_0d(np.moveaxis(found, -1, 0).reshape(q.shape + shape))

    return quantile


implements(np.quantile)(_quantile(1, skip_nan=False))
implements(np.percentile)(_quantile(100, skip_nan=False))
implements(np.nanquantile)(_quantile(1, skip_nan=True))
implements(np.nanpercentile)(_quantile(100, skip_nan=True))
