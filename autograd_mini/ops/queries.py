"""Functions with no slope. They are ops without rules, so `jit` runs them on each call and `vmap` batches them."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..array.functions import implements
from ..array.layers import outline
from ..array.tensor import Tensor
from ..core.op import Function, Kind, Op, Value
from ..core.tensor import apply
from .axes import plain
from .declare import array, batched_by
from .reductions import no_positional_out
from .selecting import take
from .shapes import as_shape, shape_only, with_batch


def _position(function: Function) -> None:
    op = Op(function.__name__, Kind.ALONG_AXIS, function)

    @implements(function)
    def _(a: Value, axis: int | None = None, out: None = None, *, keepdims: bool = False) -> Value:
        no_positional_out(out)
        if axis is not None and a.ndim:
            return apply(op, a, axis=normalize_axis_index(axis, a.ndim), keepdims=bool(keepdims))
        place = apply(op, a.reshape(a.size), axis=0)
        return place.reshape((1,) * a.ndim) if keepdims and a.ndim else place


for _extreme in (np.argmax, np.argmin, np.nanargmax, np.nanargmin):
    _position(_extreme)

_round = Op("round", Kind.ELEMENTWISE, np.round)
_isclose = Op("isclose", Kind.ELEMENTWISE, np.isclose)


@implements(np.round, np.around)
def round_(a: Value, decimals: int = 0, out: None = None) -> Value:
    no_positional_out(out)
    return a if a.dtype.kind in "iu" and decimals >= 0 else apply(_round, a, decimals=decimals)


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Value:
    return apply(_isclose, a, b, rtol, atol, equal_nan=bool(equal_nan))


def _everywhere(truths: Value) -> Value:
    verdict = np.all(truths)
    return verdict if isinstance(verdict, Tensor) else bool(verdict)


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Value:
    a, b = array(a1), array(a2)
    return a.shape == b.shape and _everywhere((a == b) | ((a != a) & (b != b)) if equal_nan else a == b)


@implements(np.count_nonzero)
def count_nonzero(a: Value, axis: Any = None, *, keepdims: bool = False) -> Value:
    return np.sum(a != 0, axis, keepdims=keepdims)


implements(np.allclose)(lambda *args, **kwargs: _everywhere(isclose(*args, **kwargs)))
implements(np.fix)(lambda x: np.trunc(x))
implements(np.isposinf)(lambda x: np.isinf(x) & ~np.signbit(x))
implements(np.isneginf)(lambda x: np.isinf(x) & np.signbit(x))
implements(np.isreal)(lambda x: x.imag == 0)
implements(np.iscomplex)(lambda x: x.imag != 0)
implements(np.isrealobj)(lambda x: x.dtype.kind != "c")
implements(np.iscomplexobj)(lambda x: x.dtype.kind == "c")
implements(np.can_cast)(lambda from_, to, casting="safe": np.can_cast(from_.dtype, to, casting))


@implements(np.result_type)
def result_type(*arrays_and_dtypes: Any) -> Any:
    # Under jit, a Tensor with no axes may stand for a Python number, which promotes weakly.
    return np.result_type(
        *((x.dtype if x.shape else outline(x)) if isinstance(x, Tensor) else x for x in arrays_and_dtypes)
    )


def _lookup(name: str, forward: Function) -> Op:
    """An op on `(x, table)` that treats each entry of `x` alone."""

    def batch(size: int, batched: list[bool], x: Value, table: Value, **kwargs: Any) -> Value:
        if not batched[1]:
            return apply(op, x, table, **kwargs)
        return np.stack([apply(op, *pair, **kwargs) for pair in zip(with_batch(x, batched[0], size), table)])

    op = batched_by(Op(name, Kind.OPAQUE, forward), batch)
    return op


_searchsorted = _lookup("searchsorted", lambda x, table, side: np.searchsorted(table, x, side))
_digitize = _lookup("digitize", np.digitize)
_isin = _lookup("isin", np.isin)


@implements(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Value:
    return apply(_searchsorted, v, a if sorter is None else take(array(a), sorter), side=side)


@implements(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> Value:
    return apply(_digitize, x, bins, right=bool(right))


@implements(np.isin)
def isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False, *, kind: Any = None
) -> Value:
    return apply(_isin, element, test_elements, assume_unique=assume_unique, invert=invert, kind=kind)


_coordinate = Op(
    "coordinate", Kind.ELEMENTWISE, lambda x, shape, order, of: np.unravel_index(x, shape, order)[of]
)


@implements(np.unravel_index)
def unravel_index(indices: Value, shape: Any, order: str = "C") -> tuple[Value, ...]:
    shape = as_shape(shape)
    return tuple(apply(_coordinate, indices, shape=shape, order=order, of=i) for i in range(len(shape)))


def _on_numbers(function: Function) -> Function:
    return lambda a: function(plain(a, f"np.{function.__name__}"))


def _on_shape(function: Function) -> Function:
    return lambda arr, *args, **kwargs: function(shape_only(arr.shape), *args, **kwargs)


for _function in (np.nonzero, np.flatnonzero, np.argwhere):
    implements(_function)(_on_numbers(_function))
for _indices in (np.diag_indices_from, np.tril_indices_from, np.triu_indices_from):
    implements(_indices)(_on_shape(_indices))
