"""New Tensors that can be assigned into: `np.ones_like(t)`, `np.zeros(n, like=t)` and their kin."""

import operator
from typing import Any

import numpy as np

from ..array.functions import implements
from ..array.inputs import as_array
from ..array.layers import constant
from ..array.tensor import Tensor
from ..core.op import Function, Value
from ..core.tensor import operand
from .assembly import with_ndim
from .axes import unshared
from .declare import array
from .elementwise import cast, keep
from .subscripts import assigned


def _tensor(value: Value) -> Value:
    return value if isinstance(value, Tensor) else constant(np.array(value))


def _as_constant(function: Function) -> Function:
    def create(*args: Any, **kwargs: Any) -> Value:
        # A tracked Tensor among the arguments refuses this conversion.
        args = tuple(np.asarray(arg)[()] if isinstance(arg, Tensor) else arg for arg in args)
        kwargs = {name: np.asarray(v)[()] if isinstance(v, Tensor) else v for name, v in kwargs.items()}
        return constant(as_array(function(*args, **kwargs)))

    return create


for _function in (np.zeros, np.ones, np.eye, np.identity, np.tri, np.arange):
    implements(_function)(_as_constant(_function))
implements(np.empty)(_as_constant(np.zeros))


@implements(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C", *, device: Any = None) -> Value:
    value = array(fill_value)
    zeros = np.zeros(shape, value.dtype if dtype is None else dtype, order, device=device)
    return _tensor(assigned(zeros, ..., value))


@implements(np.full_like)
def full_like(
    a: Value,
    fill_value: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Value:
    return full(
        a.shape if shape is None else shape, fill_value, a.dtype if dtype is None else dtype, device=device
    )


implements(np.ones_like)(lambda a, *args, **kwargs: full_like(a, 1, *args, **kwargs))


@implements(np.array, view=True)
def array_(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Value:
    x = array(object)
    x = x if dtype is None else cast(x, np.dtype(dtype))
    if x is object and isinstance(x, Tensor) and not copy:
        return with_ndim(x, ndmin)
    if copy is False:
        raise ValueError("These data cannot become a Tensor of that dtype without a copy.")
    x = with_ndim(x, ndmin)
    return unshared(_tensor(x if x.ndim else x[...]))


@implements(np.asarray, np.asanyarray, view=True)
def asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: bool | None = None) -> Value:
    return array_(a, dtype, copy=copy)


with np.errstate(invalid="ignore"):
    _SPANS_EQUAL_INFINITIES = np.linspace(np.inf, np.inf, 2)[0] == np.inf  # older NumPy gives NaN


@implements(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    if operator.index(num) < 0:
        raise ValueError(f"The number of samples cannot be negative, but is {num}.")
    ends: list[Value] = [operand(x) for x in (start, stop)]
    working = np.result_type(*ends, 1.0)
    start, stop = np.broadcast_arrays(cast(array(start), working), cast(array(stop), working))
    gaps = num - 1 if endpoint else num
    spanned = ~(np.isinf(start) & (start == stop)) if _SPANS_EQUAL_INFINITIES else np.True_
    step = (keep(stop, spanned) - keep(start, spanned)) / max(gaps, 1)
    counts = np.arange(num, dtype=working, device=device).reshape(num, *[1] * start.ndim)
    if endpoint and num > 1:  # the end is exact
        samples = np.concatenate([counts[:-1] * step + start, stop[None]])
    else:
        samples = counts * step + start
    samples = np.moveaxis(samples, 0, axis).copy()
    if dtype is not None:
        samples = cast(np.floor(samples) if np.dtype(dtype).kind in "iu" else samples, np.dtype(dtype))
    return (samples, step if gaps > 0 else np.nan) if retstep else samples


@implements(np.logspace)
def logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Value:
    base = operand(base)
    if np.ndim(base):
        start, stop = (with_ndim(array(x), base.ndim) for x in (start, stop))
    samples = np.moveaxis(base ** linspace(start, stop, num, endpoint), 0, axis)
    return samples if dtype is None else cast(samples, np.dtype(dtype))
