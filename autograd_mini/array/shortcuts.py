"""`dispatch`, written out for the calls that most programs consist of: one or two plain values in one graph.

The core's loop over any number of arguments of any kind costs more than the arithmetic of a small op. Whatever
is not ordinary still goes to it, and a test holds that both ways record the same.
"""

import functools
from typing import Any

import numpy as np
from numpy import ndarray

from ..core.graph import NOT_KEPT, Node, countdown
from ..core.modes import DEFAULT, current_context
from ..core.op import OPS, Function, Op, Value
from ..core.tensor import NO_KEYWORDS, Tensor, dispatch, name_the_shapes
from .bulk import FOR_LARGE, LARGE
from .inputs import NUMBERS, PLAIN_VALUES

_new = object.__new__


def dispatch_one(op: Op, a: Value, kwargs: dict[str, Any] = NO_KEYWORDS) -> Value:
    """`dispatch(op, (a,), kwargs)`."""
    if (
        not isinstance(a, Tensor)
        or not (a._link is None or a._link.is_current())
        or current_context() is not DEFAULT
    ):
        if type(a) is not ndarray or a.dtype.kind == "O":
            return dispatch(op, (a,), kwargs)
        return (FOR_LARGE.get(op, op.forward) if a.size >= LARGE else op.forward)(a, **kwargs)
    x, parent = a._value, a._node
    if type(x) not in PLAIN_VALUES or not op.rules or (parent is not None and not parent.layer.records):
        return dispatch(op, (a,), kwargs)
    try:
        forward = FOR_LARGE.get(op, op.forward) if type(x) is ndarray and x.size >= LARGE else op.forward
        output = forward(x, **kwargs) if kwargs else forward(x)
    except ValueError as error:
        name_the_shapes(error, op, [x])
        raise
    plan, dtype = op.plans.get("+") or op.plan("+"), output.dtype
    if parent is None or not plan.rules or dtype.kind in "biu":
        return a._constant(output)
    node = Node()
    node.layer, node.order, node.grad = parent.layer, next(countdown), NOT_KEPT
    node.op, node.parents, node.rules = op, (parent,), plan.rules
    node.shape, node.dtype, node.output = output.shape, dtype, output if plan.reads_output else None
    node.args, node.kwargs = (x if plan.read else parent,), kwargs
    result = _new(parent.layer.tensor_type)
    result._value, result._node, result._link = output, node, None
    return result


@functools.cache
def binary(ufunc: np.ufunc, reflected: bool = False) -> Function:
    """The function that dispatches `ufunc` on two arguments, which serves as its operator too."""

    def general(a: Value, b: Value) -> Value:
        tensor: Any = a if isinstance(a, Tensor) else b
        return tensor._dispatch_pair(ufunc, a, b)

    def operator(a: Value, b: Value) -> Value:
        if reflected:
            a, b = b, a
        if type(a) in NUMBERS:
            x, left = a, None
        elif (
            isinstance(a, Tensor)
            and (a._link is None or a._link.is_current())
            and type(x := a._value) in PLAIN_VALUES
        ):
            left = a._node
        elif type(a) is ndarray and not a.dtype.hasobject:
            x, left = a, None
        else:
            return general(a, b)
        if (
            isinstance(b, Tensor)
            and (b._link is None or b._link.is_current())
            and type(y := b._value) in PLAIN_VALUES
        ):
            right = b._node
        elif type(b) in NUMBERS or (type(b) is ndarray and not b.dtype.hasobject):
            y, right = b, None
        else:
            return general(a, b)
        if left is None:
            layer, wanted = right and right.layer, "-+"
        elif right is None:
            layer, wanted = left.layer, "+-"
        else:
            layer, wanted = left.layer is right.layer and left.layer, "++"
        op = OPS[ufunc]
        plan = op.plans.get(wanted)
        if not (layer and plan and plan.rules and layer.records and current_context() is DEFAULT):
            return general(a, b)
        try:
            if (type(x) is ndarray and x.size >= LARGE) or (type(y) is ndarray and y.size >= LARGE):
                output = FOR_LARGE.get(op, op.forward)(x, y)
            else:
                output = op.forward(x, y)
        except ValueError as error:
            name_the_shapes(error, op, [x, y])
            raise
        if not plan.read:
            x, y = left, right
        else:
            x = left if 0 in plan.unread else b._snapshot(x) if x is a and type(x) is ndarray else x
            y = right if 1 in plan.unread else a._snapshot(y) if y is b and type(y) is ndarray else y
        node = Node()
        node.layer, node.order, node.grad = layer, next(countdown), NOT_KEPT
        node.op, node.parents, node.rules = op, (left, right), plan.rules
        node.shape, node.dtype = output.shape, output.dtype
        node.output, node.args, node.kwargs = output if plan.reads_output else None, (x, y), NO_KEYWORDS
        result = _new(layer.tensor_type)
        result._value, result._node, result._link = output, node, None
        return result

    return operator
