"""Running one op on Tensors, and recording it."""

from typing import Any

import numpy as np

from .graph import NOT_KEPT, Graph, Layer, Node, countdown
from .inputs import NUMBERS
from .modes import DEFAULT, current_mode
from .op import Op, Value
from .tensor import Tensor, box, constant, live, operand, safe_to_save

_ndarray = np.ndarray
_new = object.__new__
_DIFFERENTIABLE = frozenset(map(np.dtype, "efdgFDG"))


def apply(op: Op, /, *args: Value, **kwargs: Any) -> Value:
    """Run `op`, and record it if an argument is tracked. With no Tensor among `args`, just run it."""
    if len(args) == 1:
        return apply_one(op, args[0], kwargs)
    return apply_two(op, args[0], args[1]) if len(args) == 2 and not kwargs else apply_any(op, args, kwargs)


def apply_any(op: Op, args: tuple[Value, ...], kwargs: dict[str, Any]) -> Value:
    """Let the highest layer among the arguments interpret `op`, on values from the layers below."""
    mode = current_mode()
    values: list[Value] = []
    layer: Any = None
    constants = nested = False
    for value in args:
        if isinstance(value, Tensor):
            node = value._node
            if mode.trace or value._view or type(value._value) is Tensor or (node and not node.layer.open):
                value = live(value)
                node = value._node
            if node is None:
                value, constants = value._value, True
                node = value._node if type(value) is Tensor else None
            if node and (layer is None or node.layer.level > layer.level):
                layer = node.layer
        elif value.dtype.hasobject if type(value) is _ndarray else type(value) not in NUMBERS:
            return apply(op, *map(operand, args), **kwargs)
        values.append(value)
    nodes: list[Any] = [None] * len(values)
    tracked = 0
    for position, value in enumerate(values):
        if isinstance(value, Tensor):
            if value._node.layer is layer:
                values[position], nodes[position] = value._value, value._node
                tracked |= 0 if op.joint else 1 << position
            else:
                values[position] = box(value._value, value._node)  # out of reach of later writes
            nested = nested or type(values[position]) is Tensor
    if layer is not None and type(layer) is not Graph:
        out = layer.process(op, values, nodes, kwargs)
        if mode.watch:
            mode.watch.forward(op, args, out)
        return untracked(op, out) if constants else out
    try:
        out = apply(op, *values, **kwargs) if nested else op.forward(*values, **kwargs)
    except ValueError as error:
        raise error if nested else _naming_shapes(error, op, values) from None
    if layer is None and not constants:
        return out
    if mode.watch:
        op = mode.watch.forward(op, values, out)
    if layer is None or layer.level <= mode.paused:
        return untracked(op, out)
    if nested and isinstance(out, Tensor) and out._node is None:
        out = out._value
    return _record(layer, op, out, values, tuple(nodes), kwargs, tracked, args)


def _record(
    layer: Layer,
    op: Op,
    out: Value,
    values: list[Value],
    parents: tuple[Any, ...],
    kwargs: dict[str, Any],
    tracked: int,
    args: tuple[Value, ...],
) -> Value:
    """Give `out` a node that saves what the rules will read. `args` may hold arrays that are not ours."""
    rules, reads_output, unread, _, _ = op.plans.get(tracked) or op.plan(tracked, len(values))
    dtype = out.dtype
    if not rules or dtype not in _DIFFERENTIABLE:
        return untracked(op, out)
    for position in unread:
        values[position] = parents[position]
    for position, arg in enumerate(args):
        if type(arg) is _ndarray and values[position] is arg:
            values[position] = safe_to_save(arg)
    node = Node()
    node.layer, node.op, node.parents, node.order = layer, op, parents, next(countdown)
    node.shape, node.dtype, node.grad = out.shape, dtype, NOT_KEPT
    node.saved = rules, out if reads_output else None, values, kwargs
    return box(out, node)


def untracked(op: Op, out: Value) -> Value:
    # Comparisons and argmax give plain arrays, which can index other plain arrays.
    return out if not op.rules and out.dtype.kind in "biu" else constant(out)


def _naming_shapes(error: ValueError, op: Op, values: list[Value]) -> ValueError:
    if type(error) is not ValueError:
        return error
    named = ValueError(f"{op.name} of shapes {', '.join(str(np.shape(v)) for v in values)}: {error}")
    return named.with_traceback(error.__traceback__)


# Two shortcuts, which are `apply_any` spelled out for plain values on one graph. They halve an op's overhead.


def apply_one(op: Op, a: Value, kwargs: dict[str, Any]) -> Value:
    if not isinstance(a, Tensor):
        is_plain = type(a) is _ndarray and not a.dtype.hasobject
        return op.forward(a, **kwargs) if is_plain else apply_any(op, (a,), kwargs)
    if a._view is not None:
        a._view.refresh(a)
    x, parent = a._value, a._node
    if type(x) is Tensor or (parent and type(parent.layer) is not Graph):
        return apply_any(op, (a,), kwargs)
    if (mode := current_mode()) is not DEFAULT:
        if mode.trace or mode.watch:
            return apply_any(op, (a,), kwargs)
        parent = parent if parent and parent.layer.level > mode.paused else None
    try:
        out = op.forward(x, **kwargs) if kwargs else op.forward(x)
    except ValueError as error:
        raise _naming_shapes(error, op, [x]) from None
    if parent is None:
        return untracked(op, out)
    rules, reads_output, _, reads_x, _ = op.plans.get(1) or op.plan(1, 1)
    node = Node()
    node.dtype = dtype = out.dtype
    if not rules or dtype not in _DIFFERENTIABLE:
        return untracked(op, out)
    node.layer, node.op, node.parents = parent.layer, op, (parent,)
    node.shape, node.grad, node.order = out.shape, NOT_KEPT, next(countdown)
    node.saved = rules, out if reads_output else None, (x if reads_x else parent,), kwargs
    tensor = _new(Tensor)
    tensor._value, tensor._node, tensor._view = out, node, None
    return tensor


def apply_two(op: Op, a: Value, b: Value) -> Value:
    if isinstance(a, Tensor):
        if a._view is not None:
            a._view.refresh(a)
        x, left = a._value, a._node
    elif type(a) in NUMBERS or (type(a) is _ndarray and not a.dtype.hasobject):
        x, left = a, None
    else:
        return apply_any(op, (a, b), {})
    if isinstance(b, Tensor):
        if b._view is not None:
            b._view.refresh(b)
        y, right = b._value, b._node
    elif type(b) in NUMBERS or (type(b) is _ndarray and not b.dtype.hasobject):
        y, right = b, None
    else:
        return apply_any(op, (a, b), {})
    if left is None:
        layer, tracked = right and right.layer, 2
    else:
        layer, tracked = left.layer, 1 if right is None else 3 if right.layer is left.layer else 0
    if not tracked or type(x) is Tensor or type(y) is Tensor or (layer and type(layer) is not Graph):
        return apply_any(op, (a, b), {})
    if (mode := current_mode()) is not DEFAULT:
        if mode.trace or mode.watch:
            return apply_any(op, (a, b), {})
        layer = layer if layer and layer.level > mode.paused else None
    try:
        out = op.forward(x, y)
    except ValueError as error:
        raise _naming_shapes(error, op, [x, y]) from None
    if layer is None:
        return out if x is a and y is b else untracked(op, out)
    rules, reads_output, _, reads_x, reads_y = op.plans.get(tracked) or op.plan(tracked, 2)
    node = Node()
    node.dtype = dtype = out.dtype
    if not rules or dtype not in _DIFFERENTIABLE:
        return untracked(op, out)
    x = left if not reads_x else safe_to_save(x) if x is a and type(x) is _ndarray else x
    y = right if not reads_y else safe_to_save(y) if y is b and type(y) is _ndarray else y
    node.layer, node.op, node.parents = layer, op, (left, right)
    node.shape, node.grad, node.order = out.shape, NOT_KEPT, next(countdown)
    node.saved = rules, out if reads_output else None, (x, y), None
    tensor = _new(Tensor)
    tensor._value, tensor._node, tensor._view = out, node, None
    return tensor
