"""Products, moments and the reductions that skip NaN."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..array.functions import implements
from ..array.tensor import Tensor
from ..core.op import Function, Kind, Op, Shape, Value
from ..core.tensor import apply, operand
from .axes import arranged, kept_shape, merged, scalar_if_0d
from .basic import axes_of, restored
from .cumulative import can_divide_out, products_of_the_others
from .declare import array
from .elementwise import at_least_single, cast, keep
from .kinks import kinked, magnitude
from .reductions import _extreme, _extreme_vjp, no_positional_out, reduction
from .selection import Selected
from .ufuncs import over_length


def _prod_vjp(g: Value, y: Value, x: Value, axis: Shape, keepdims: bool) -> Value:
    if can_divide_out(y):
        return restored(g * y, x.shape, axis) / x
    order = [i for i in range(x.ndim) if i not in axis] + list(axis)
    others = products_of_the_others(merged(x, axis), x.ndim - len(axis))
    others = others.reshape([x.shape[i] for i in order])
    return restored(g, x.shape, axis) * arranged(others, [order.index(i) for i in range(x.ndim)])


_prod = reduction("prod", np.multiply.reduce, _prod_vjp)


def _mask(where: Any, a: Value) -> Value:
    return np.broadcast_to(cast(array(where), np.dtype(bool)), a.shape)


@implements(np.prod)
def prod(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Value:
    no_positional_out(out)
    a = array(a) if dtype is None else cast(array(a), dtype)
    result = _prod(a if where is True else np.where(_mask(where, a), a, a.dtype.type(1)), axis, keepdims)
    if initial is not None:
        result = result * cast(initial, result.dtype)
    return result if dtype is None else cast(result, dtype)


@implements(np.ptp)
def ptp(a: Value, axis: Any = None, out: None = None, keepdims: bool = False) -> Value:
    no_positional_out(out)
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)


def _variance(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: float | None = None,
) -> tuple[Value, Value, np.dtype[Any]]:
    """The variance in at least float32, its degrees of freedom, and the dtype that NumPy would give it."""
    no_positional_out(out)
    if correction is not None and ddof:
        raise ValueError("ddof and correction mean the same. Give only one.")
    a = array(a)
    if dtype is None and a.dtype.kind in "biu":
        dtype = float
    given = np.promote_types(a.dtype, getattr(mean if mean is None else operand(mean), "dtype", a.dtype))
    is_half = np.dtype(given if dtype is None else dtype) == np.float16
    if is_half:
        a, dtype = at_least_single(a), np.float32
    deviations = a - (np.mean(a, axis, dtype, keepdims=True, where=where) if mean is None else mean)
    count: Value = math.prod(a.shape[i] for i in axes_of(a, axis))
    if where is not True:
        where = _mask(where, a)
        deviations, count = keep(deviations, where), np.sum(where, axis, keepdims=keepdims)
    squares = (deviations * deviations.conj()).real if a.dtype.kind == "c" else np.square(deviations)
    summed = np.sum(squares, axis, dtype, keepdims=keepdims)
    freedom = np.maximum(count - (ddof if correction is None else correction), 0)
    return summed / cast(freedom, summed.dtype), freedom, np.dtype("e") if is_half else summed.dtype


_root = magnitude(
    Op("sqrt", Kind.ELEMENTWISE, np.sqrt, (lambda g, y, x: kinked(over_length(g, 2 * y), x, y),)),
    lambda g, _y, _x: g / 2,
)


def _spread(root: bool, skip_nan: bool) -> Function:
    def spread(a: Any, *args: Any, where: Any = True, **kwargs: Any) -> Value:
        a = array(a)
        skips = skip_nan and a.dtype.kind in "fc"
        result, freedom, dtype = _variance(a, *args, where=_present(a, where) if skips else where, **kwargs)
        if skips:  # with too few entries, var may be inf, but nanvar is NaN
            result = result * cast(np.where(freedom > 0, 1, np.nan), result.dtype)
        return cast(apply(_root, result) if root else result, dtype)

    return spread


implements(np.var)(_spread(root=False, skip_nan=False))
implements(np.std)(_spread(root=True, skip_nan=False))
implements(np.nanvar)(_spread(root=False, skip_nan=True))
implements(np.nanstd)(_spread(root=True, skip_nan=True))


def _present(a: Value, where: Any) -> Value:
    return a == a if where is True else (a == a) & _mask(where, a)


def _skipping_nan(function: Function, position: int | None = None) -> Function:
    """`function` of the entries that are not NaN. It may take `where` at `position`, counted after the array."""

    def skipping(a: Any, *args: Any, where: Any = True, **kwargs: Any) -> Value:
        if position is not None and len(args) > position:
            args, where = args[:position], args[position]
        a = array(a)
        return function(a, *args, where=_present(a, where), **kwargs)

    return skipping


implements(np.nansum)(_skipping_nan(np.sum, 5))
implements(np.nanprod)(_skipping_nan(prod, 5))
implements(np.nanmean)(_skipping_nan(np.mean))


def _nan_extreme_vjp(g: Value, y: Value, x: Value, axis: Shape, keepdims: bool) -> Selected:
    present = x == x
    return Selected(keep(_extreme_vjp(g, y, x, axis, keepdims), present), present)


implements(np.nanmax)(_extreme(reduction("nanmax", np.fmax.reduce, _nan_extreme_vjp), np.fmax))
implements(np.nanmin)(_extreme(reduction("nanmin", np.fmin.reduce, _nan_extreme_vjp), np.fmin))


def weights_for(a: Value, weights: Any, axis: Any) -> Value:
    """Weights that have the shape of `a`, or that of its axes `axis`, made to broadcast against it."""
    weights = array(weights)
    if weights.shape == a.shape:
        return weights
    if axis is None:
        raise TypeError(f"Weights of shape {weights.shape} for an array of shape {a.shape} need axis=.")
    axes = normalize_axis_tuple(axis, a.ndim)
    if weights.shape != tuple(a.shape[i] for i in axes):
        raise ValueError(f"Weights of shape {weights.shape} do not fit axis {axis} of shape {a.shape}.")
    others = tuple(i for i in range(a.ndim) if i not in axes)
    return arranged(weights, np.argsort(axes).tolist(), kept_shape(a.shape, others))


@implements(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    a = array(a)
    if weights is None:
        result = np.mean(a, axis, keepdims=keepdims)
        total: Value = np.asarray(math.prod(a.shape[i] for i in axes_of(a, axis)))
    else:
        weights = weights_for(a, weights, axis)
        dtype = np.result_type(a.dtype, weights.dtype, *[float] * (a.dtype.kind in "biu"))
        a, weights = (at_least_single(cast(x, dtype)) for x in (a, weights))
        total = np.sum(weights, axis, keepdims=keepdims)
        if not isinstance(total, Tensor) and not total.all():
            raise ZeroDivisionError("The weights sum to zero, so they cannot be normalised.")
        result = cast(np.sum(a * weights, axis, keepdims=keepdims) / total, dtype)
    if not returned:
        return result
    return result, scalar_if_0d(np.broadcast_to(cast(total, result.dtype), result.shape).copy())


def _observation_weights(weights: Any, count: int, name: str) -> Value:
    if not isinstance(weights, Tensor):  # NumPy knows which weights it allows
        np.cov(np.zeros(count), ddof=0, **{name: weights})
    weights = cast(array(weights), np.dtype(float))
    if weights.shape != (count,):
        raise RuntimeError(f"{name} has shape {weights.shape}, but there are {count} observations.")
    return weights


@implements(np.cov)
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Value:
    parts = [array(m)] if y is None else [array(m), array(y)]
    if any(part.ndim > 2 for part in parts):
        raise ValueError(f"cov needs at most two axes, not shapes {[part.shape for part in parts]}.")
    if ddof is not None and ddof != int(ddof):
        raise ValueError(f"ddof must be an integer, not {ddof}.")
    dtype = np.result_type(*parts, float) if dtype is None else dtype
    rows = [np.atleast_2d(cast(part, dtype)) for part in parts]
    if not rowvar:  # NumPy leaves a vector m as one variable, and a y of one row too
        rows = [x.T if flip else x for x, flip in zip(rows, (parts[0].ndim != 1, len(rows[-1]) != 1))]
    if not len(rows[0]):
        return np.zeros((0, 0))
    x = rows[0] if y is None else np.concatenate(rows)
    ddof = int(not bias) if ddof is None else ddof
    count = x.shape[1]
    if fweights is None and aweights is None:
        weighted = x = x - x.mean(1, keepdims=True)
        freedom: Value = count - ddof
    else:
        f = 1 if fweights is None else _observation_weights(fweights, count, "fweights")
        a = 1 if aweights is None else _observation_weights(aweights, count, "aweights")
        w: Value = f * a
        x = x - cast(average(x, 1, w, keepdims=True), dtype)
        weighted, freedom = x * w, w.sum() - ddof * (w * a).sum() / w.sum()
    products = x @ weighted.conj().T
    return (products / cast(np.maximum(freedom, 0), products.dtype)).squeeze()


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Value:
    c = cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    spread = np.sqrt(c.diagonal().real)
    return apply(_within_one, c / spread[:, None] / spread)


# This clip only undoes rounding, so it is no kink.
_within_one = Op(
    "within_one",
    Kind.ELEMENTWISE,
    lambda c: (
        np.clip(c.real, -1, 1) + 1j * np.clip(c.imag, -1, 1) if c.dtype.kind == "c" else np.clip(c, -1, 1)
    ),
    (lambda g, _y, _c: g,),
)
