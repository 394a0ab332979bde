"""`scipy.special`. Most of its ufuncs take Tensors as they are, and here is what they leave out."""

import math
from typing import Any

import numpy as np
import scipy.special

from .. import elementwise_grad, nn, stop_gradient
from ..drop_in import Function, Value, holds_tensor, pass_through, replaces, unsupported
from ..extend import Kind, Op, apply, array
from ._common import float_dtype, provided, real, sp
from ._tails import log_betainc, log_gammainc, log_stdtr

__all__ = [
    "betainc",
    "betaincc",
    "boxcox",
    "expm1",
    "gammainc",
    "gammaincc",
    "log1p",
    "log_softmax",
    "logsumexp",
    "multigammaln",
    "polygamma",
    "rel_entr",
    "softmax",
    "stdtr",
]

boxcox, expm1, log1p, rel_entr = sp.boxcox, sp.expm1, sp.log1p, sp.rel_entr


@replaces(scipy.special.logsumexp)
def logsumexp(
    a: Value, axis: Any = None, b: Value = None, keepdims: bool = False, return_sign: bool = False
) -> Value:
    dtype = float_dtype(a, 1 if b is None else b)
    a = np.atleast_1d(real(a, dtype))
    if b is None and not return_sign:
        return nn.logsumexp(a, axis, keepdims)
    a, b = np.broadcast_arrays(a, real(1 if b is None else b, dtype))
    top = np.max(np.where(b == 0, -np.inf, stop_gradient(a)), axis, keepdims=True, initial=-np.inf)
    top = np.where(np.isfinite(top), top, 0)
    # A term of weight 0 adds nothing, however large it is, but its weight still has a slope.
    shifted, limit = a - top, math.floor(math.log(np.finfo(dtype).max))
    total = np.sum(
        b * np.exp(np.where((b != 0) | (shifted < limit), shifted, limit)), axis, keepdims=keepdims
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        log = np.log(np.abs(total) if return_sign else total) + top.reshape(total.shape)
    return (log, np.sign(total)) if return_sign else log


def _over_any_axes(function: Function, x: Value, axis: Any) -> Value:
    """`function`, which works along one axis, over several at once."""
    x = array(x)
    if isinstance(axis, int | np.integer):
        return function(x, axis)
    axes = tuple(range(x.ndim)) if axis is None else axis
    front = range(len(axes))
    moved = np.moveaxis(x, axes, front)
    return np.moveaxis(
        function(moved.reshape(-1, *moved.shape[len(axes) :]), 0).reshape(moved.shape), front, axes
    )


@replaces(scipy.special.softmax)
def softmax(x: Value, axis: Any = None) -> Value:
    return _over_any_axes(nn.softmax, x, axis)


@replaces(scipy.special.log_softmax)
def log_softmax(x: Value, axis: Any = None) -> Value:
    return _over_any_axes(nn.log_softmax, x, axis)


def _polygamma_by_order(*_args: Value) -> Value:
    raise unsupported("polygamma", "its order n among the variables")


_polygamma: Op = Op(
    "polygamma",
    Kind.ELEMENTWISE,
    sp.polygamma,
    (_polygamma_by_order, lambda g, _y, n, x: g * apply(_polygamma, n + 1, x)),
)


@replaces(scipy.special.polygamma)
def polygamma(n: Value, x: Value) -> Value:
    return apply(_polygamma, array(n), array(x))


@replaces(scipy.special.multigammaln)
def multigammaln(a: Value, d: int) -> Value:
    if d != int(d):
        raise ValueError(f"The dimension d must be an integer, not {d}.")
    a, d = array(a), int(d)
    total = sum((sp.gammaln(a - j / 2) for j in range(d)), np.float64(d * (d - 1) / 4 * math.log(math.pi)))
    return provided(np.logical_not(a <= (d - 1) / 2), "multigammaln needs a > (d - 1) / 2.", total)


def _with_shape_rules(
    name: str, ends: tuple[float, float], log_slope: Function, shape_count: int
) -> Function:
    """An incomplete gamma or beta function. `log_slope(*args, by)` is a derivative of its log."""
    ufunc = getattr(sp, name)

    def by_shape(i: int) -> Function:
        def rule(g: Value, y: Value, *args: Value) -> Value:
            *shapes, x = args
            at_end = (x == ends[0]) | (x == ends[1])  # where it is 0 or 1, whatever the shapes
            return np.where(at_end, 0, g * y * log_slope(*shapes, np.where(at_end, 0.5, real(x)), (i,)))

        return rule

    def by_limit(g: Value, _y: Value, *args: Value) -> Value:
        return g * elementwise_grad(ufunc, shape_count)(*args[:-1], np.broadcast_to(args[-1], g.shape))

    op = Op(name, Kind.ELEMENTWISE, ufunc, (*map(by_shape, range(shape_count)), by_limit))

    def function(*args: Value) -> Value:
        if len(args) != ufunc.nin:
            raise TypeError(f"{name} on Tensors takes {ufunc.nin} arguments, not {len(args)}.")
        return apply(op, *args) if holds_tensor(args[:-1]) else ufunc(*args)

    return replaces(ufunc)(function)


gammainc = _with_shape_rules("gammainc", (0, np.inf), lambda a, x, by: log_gammainc(a, x, False, by), 1)
gammaincc = _with_shape_rules("gammaincc", (0, np.inf), lambda a, x, by: log_gammainc(a, x, True, by), 1)
betainc = _with_shape_rules(
    "betainc", (0, 1), lambda a, b, x, by: log_betainc(a, b, sp.logit(x), False, by), 2
)
betaincc = _with_shape_rules(
    "betaincc", (0, 1), lambda a, b, x, by: log_betainc(a, b, sp.logit(x), True, by), 2
)


@replaces(sp.stdtr)
def stdtr(df: Value, t: Value) -> Value:
    dtype, df, t = float_dtype(df, t), real(df), real(t)
    is_end = np.isinf(t) & (df > 0)
    with np.errstate(all="ignore"):
        tail = np.where(is_end, t > 0, np.exp(log_stdtr(df, np.where(is_end, 0, t))))
    return tail.astype(dtype, copy=False)[()]


_from_scipy, __dir__ = pass_through(__name__)


def __getattr__(name: str) -> Any:
    return bare if isinstance(bare := getattr(sp, name, None), np.ufunc) else _from_scipy(name)
