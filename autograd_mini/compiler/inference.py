"""The shape and dtype of an op's result, without running it on the numbers.

The op's kind says how to find the shape. For the dtype, and for whether NumPy gives a scalar or an array, the op
runs on arrays of one entry. So NumPy's promotion rules are not written down a second time.

An op that has no rule here has to run. That is right for any op that some numbers can make raise.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..array.layers import computed, outline
from ..core.op import Function, Kind, Op, Shape, Value
from ..ops.basic import BROADCAST_TO, MATMUL, SUM, TRANSPOSE
from ..ops.declare import Composite
from ..ops.elementwise import CAST, IMAG, KEEP, POWER, REAL, WHERE
from ..ops.indexing import ASSIGN, INDEX, SCATTER, pieces_of
from ..ops.reductions import ALL, ANY, MAX, MIN
from ..ops.several import BUNDLE, PART, PART_WITHOUT_SLOPE, Bundle
from ..ops.shapes import CONCATENATE, RESHAPE, shape_only
from ..transforms.checkpoints import RECOMPUTED
from .program import Var


def inferred(op: Op, values: list[Value], kwargs: dict[str, Any]) -> Value:
    """A blank with the type, shape and dtype of the result, or None if only running `op` will tell.

    Of the `values` that are deferred, it computes only those that could make the op raise, such as indices.
    """
    if hasattr(op, "bodies"):  # a loop or a branch, which knows its shapes
        return None if _may_raise(op, ()) else Bundle(op.blanks())  # type: ignore[attr-defined]
    rule = _rule_for(op)
    if rule is None or any(0 in getattr(value, "shape", ()) for value in values):
        return None
    try:
        with np.errstate(all="ignore"):
            out = rule(op.forward, *values, **kwargs)
    except (ArithmeticError, IndexError, TypeError, ValueError):  # the op itself will give the right error
        return None
    return out if op is BUNDLE or isinstance(out, np.ndarray | np.number | np.bool_) else None


def _rule_for(op: Op) -> Function | None:
    is_ufunc = op.kind is Kind.ELEMENTWISE and (op.symbol or isinstance(op.forward, np.ufunc))
    return _RULES.get(op) or _RULES.get(op.forward) or (_elementwise if is_ufunc else None)


def _may_raise(op: Op | None, args: Sequence[Var]) -> bool:
    """Whether a step that has run on some numbers could raise on others, as inside a loop."""
    assert op
    if hasattr(op, "bodies"):
        return any(_may_raise(step.op, step.args) for body in op.bodies for step in body.steps)
    is_formula = isinstance(op, Composite) and op.kind in (Kind.ELEMENTWISE, Kind.REDUCTION, Kind.ALONG_AXIS)
    integers = [arg for arg in args if arg.dtype.kind in "iu" and arg.value is None]
    if is_formula or op in (INDEX, ASSIGN, SCATTER, POWER):
        return bool(integers)
    return _rule_for(op) is None or any(arg.weak for arg in integers)


def _blank(shape: Shape, dtype: np.dtype[Any]) -> Value:
    """An array that takes no memory."""
    return np.ndarray(shape, dtype, bytes(dtype.itemsize), strides=(0,) * len(shape))


def _stretched(sample: Value, shape: Shape) -> Value:
    return _blank(shape, sample.dtype) if shape else sample


def _one_entry(value: Value) -> Value:
    """A scalar stays as it is, since NumPy checks that a Python integer fits the dtype that it meets."""
    value = outline(value)
    return np.ones((1,) * value.ndim, value.dtype) if type(value) is np.ndarray else value


def _hollow(value: Value) -> Value:
    """An array with no data in its entries, on which NumPy checks shapes and indices as usual."""
    return shape_only(getattr(value, "shape", ()))


def _elementwise(forward: Function, *args: Value, **kwargs: Any) -> Value:
    shape = np.broadcast(*map(_hollow, args)).shape
    return _stretched(forward(*map(_one_entry, args), **kwargs), shape)


def _power(forward: Function, x: Value, exponent: Value) -> Value:
    if not getattr(exponent, "shape", ()):  # NumPy's shortcuts for some exponents have dtypes of their own
        return _stretched(forward(_one_entry(x), computed(exponent)), getattr(x, "shape", ()))
    out = _elementwise(forward, x, exponent)
    return None if out.dtype.kind in "iu" else out  # a negative power of an integer raises


def _reduction(forward: Function, x: Value, axis: int | Shape, keepdims: bool) -> Value:
    axes = axis if isinstance(axis, tuple) else (axis,)
    shape = tuple(1 if i in axes else n for i, n in enumerate(x.shape) if keepdims or i not in axes)
    return _stretched(forward(_one_entry(x), axis=axis, keepdims=keepdims), shape)


def _along_axis(forward: Function, x: Value, **kwargs: Any) -> Value:
    return _stretched(forward(_one_entry(x), **kwargs), x.shape) if x.shape else None


def _product(forward: Function, a: Value, b: Value) -> Value:
    sample = forward(_one_entry(a), _one_entry(b))
    inner, *columns = b.shape[-2:]
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *columns)
    return _stretched(sample, shape) if a.shape[-1] == inner else None


def _rearrangement(forward: Function, x: Value, *indices: Value, **kwargs: Any) -> Value:
    if not getattr(x, "shape", ()):
        return forward(outline(x), *map(computed, indices), **kwargs)
    moved = forward(_hollow(x), *map(computed, indices), **kwargs)
    return _blank(moved.shape, x.dtype) if type(moved) is np.ndarray else x.dtype.type(0)


def _broadcast(forward: Function, x: Value, shape: Shape) -> Value:
    return _blank(np.broadcast_to(_hollow(x), shape).shape, np.asarray(outline(x)).dtype)


def _concatenation(forward: Function, *parts: Value, **kwargs: Any) -> Value:
    shape = forward(*map(_hollow, parts), **kwargs).shape
    return _blank(shape, np.result_type(*{part.dtype for part in parts}))


def _assignment(_forward: Function, x: Value, value: Value, *indices: Value, key: Any) -> Value:
    _hollow(x)[tuple(map(computed, indices)) if key is None else key] = _hollow(value)
    return _blank(x.shape, x.dtype)


def _scatter(_forward: Function, *args: Value, keys: Any, shape: Shape) -> Value:
    for _, key, indices in pieces_of(args, keys):
        shape_only(shape)[tuple(map(computed, indices)) if key is None else key]
    return _blank(shape, args[0].dtype)


_RULES: dict[Op | Function, Callable[..., Value]] = {
    **dict.fromkeys((WHERE, KEEP, CAST, REAL, IMAG, RECOMPUTED), _elementwise),
    POWER: _power,
    **dict.fromkeys((SUM, MAX, MIN, ALL, ANY, np.argmax, np.argmin), _reduction),
    **dict.fromkeys((np.cumsum, np.cumprod, np.argsort), _along_axis),
    MATMUL: _product,
    **dict.fromkeys((TRANSPOSE, RESHAPE, INDEX), _rearrangement),
    BROADCAST_TO: _broadcast,
    CONCATENATE: _concatenation,
    ASSIGN: _assignment,
    SCATTER: _scatter,
    **dict.fromkeys(
        (PART, PART_WITHOUT_SLOPE), lambda part, bundle, **kwargs: part(outline(bundle), **kwargs)
    ),
    BUNDLE: lambda _forward, *parts: Bundle(map(outline, parts)),
}
"""By op, or by the NumPy function that it runs. Every ufunc is elementwise without being listed."""
