"""The plain rules: enough for the gradients of a neural network. This file needs nothing but `core/`.

In each rule, `g` is the cotangent of the output and `y` is the output itself. The op's arguments follow.
Rules are written in ordinary NumPy, so they also run on Tensors, which is what gives second derivatives.
"""

import math
import operator

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..core.op import FUNCTIONS, OPS, Function, Kind, Op, Shape, Value
from ..core.tensor import apply, dispatch

# Python's operators are faster than ufuncs on scalars, and they leave a Python number a Python number.
_FASTER = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


def elementwise(
    ufunc: np.ufunc, *rules: Function | None, symbol: str | None = None, forward: Function | None = None
) -> Op:
    """Declare the op behind a ufunc, with one rule for each argument, or with none if it has no slope."""
    OPS[ufunc] = Op(
        ufunc.__name__, Kind.ELEMENTWISE, forward or _FASTER.get(symbol or "", ufunc), rules, symbol
    )
    return OPS[ufunc]


def passes(g: Value, _y: Value, _a: Value, _b: Value) -> Value:
    """The rule for an argument with slope 1."""
    return g


ADD = elementwise(np.add, passes, passes, symbol="+")
SUBTRACT = elementwise(np.subtract, passes, lambda g, _y, _a, _b: -g, symbol="-")
MULTIPLY = elementwise(np.multiply, lambda g, _y, _a, b: g * b, lambda g, _y, a, _b: g * a, symbol="*")
DIVIDE = elementwise(np.divide, lambda g, _y, _a, b: g / b, lambda g, y, _a, b: -(g * y) / b, symbol="/")
NEGATIVE = elementwise(np.negative, lambda g, _y, _x: -g, symbol="-", forward=operator.neg)
EXP = elementwise(np.exp, lambda g, y, _x: g * y)
LOG = elementwise(np.log, lambda g, _y, x: g / x)
TANH = elementwise(np.tanh, lambda g, y, _x: g * (1 - y * y))


# Summing and broadcasting undo each other: every term of a sum gets the sum's cotangent.


def restored(y: Value, shape: Shape, axis: Shape) -> Value:
    """The result of reducing `axis` of an array of `shape`, with those axes put back so that it broadcasts."""
    if not y.shape or len(y.shape) == len(shape):
        return y
    return y.reshape([1 if i in axis else n for i, n in enumerate(shape)])


def broadcast_to(x: Value, shape: Shape) -> Value:
    return x if getattr(x, "shape", None) == shape else dispatch(BROADCAST_TO, (x,), {"shape": shape})


SUM = OPS[np.sum] = Op(
    "sum",
    Kind.REDUCTION,
    lambda x, axis, keepdims: x.sum(axis, keepdims=keepdims),
    (lambda g, _y, _x, axis, keepdims: broadcast_to(restored(g, _x.shape, axis), _x.shape),),
)
# Its rule has nothing to do, as the backward walk undoes broadcasting for every op.
BROADCAST_TO = Op("broadcast_to", Kind.REARRANGEMENT, np.broadcast_to, (lambda g, _y, _x, shape: g,))


def axes_of(x: Value, axis: int | Shape | None) -> Shape:
    """`axis`, in any form that NumPy takes, as a sorted tuple."""
    ndim = len(x.shape)
    if axis is None or (ndim == 0 and axis in (0, -1)):
        return tuple(range(ndim))
    if type(axis) is int and -ndim <= axis < ndim:
        return (axis % ndim,)
    return tuple(sorted(normalize_axis_tuple(axis, ndim)))


def total(x: Value, axis: int | Shape | None = None, keepdims: bool = False) -> Value:
    return dispatch(SUM, (x,), {"axis": axes_of(x, axis), "keepdims": bool(keepdims)})


# For matrices Y = AB, the share of A is G Bᵀ and the share of B is Aᵀ G.
# Each rule has that case first. Its other lines say the same for vectors, and for stacks of matrices.


def _share_of_left(g: Value, _y: Value, _a: Value, b: Value) -> Value:
    if b.ndim == 2:
        return MATMUL.forward(g, b.T)
    if b.ndim == 1:
        return g[..., None] * b if g.ndim else g * b
    return (b @ g[..., None])[..., 0] if _a.ndim == 1 else g @ b.swapaxes(-1, -2)


def _share_of_right(g: Value, _y: Value, a: Value, _b: Value) -> Value:
    rank = len(_b.shape)
    if a.ndim == 2 and rank <= 2:
        return MATMUL.forward(a.T, g)
    if a.ndim == 1:
        return g * a if rank == 1 else a[:, None] * g[..., None, :]
    if rank > 2:
        return a.swapaxes(-1, -2) @ g
    return MATMUL.forward(rows(a).T, rows(g) if rank == 2 else g.reshape(g.size))


def rows(x: Value) -> Value:
    """A stack of matrices as one tall matrix."""
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


MATMUL: Op = Op("matmul", Kind.PRODUCT, np.matmul, (_share_of_left, _share_of_right), "@")
OPS[np.matmul] = MATMUL

TRANSPOSE = Op(
    "transpose",
    Kind.REARRANGEMENT,
    lambda x, axes: x.transpose(axes),
    (lambda g, _y, _x, axes: g.transpose([axes.index(i) for i in range(len(axes))]),),
)

# The whole package replaces these two by versions that take all of NumPy's options.
FUNCTIONS[np.sum] = total
FUNCTIONS[np.transpose] = lambda x: apply(TRANSPOSE, x, axes=axes_of(x, None)[::-1])
