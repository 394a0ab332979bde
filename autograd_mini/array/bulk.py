"""NumPy's ufuncs on large arrays of floats: the same entries, sooner."""

import functools
import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.op import Function, Op, Shape, Value
from .threads import fill

LARGE = 1 << 15
"""From this many entries, a pass over an array costs more than the Python that would save one."""

FOR_LARGE: dict[Op, Function] = {}
"""What to call in place of an op's `forward`, if one of its arguments is large."""

FLOATS = frozenset({np.dtype(np.float32), np.dtype(np.float64)})
_SHORT_ROW = 128
_LONG_ROW = 4200  # NumPy copies a broadcast operand to a buffer if two rows of it fit in 8192 entries


def unrepeated(x: Value) -> Value:
    """`x` with length 1 along each axis that it is broadcast over."""
    return x[tuple([slice(None if stride else 1) for stride in x.strides])]


def entrywise(ufunc: np.ufunc, *args: Value, spare: NDArray[Any] | None = None) -> Value:
    """`ufunc(*args)`. `spare` is one of the arguments, if the caller has no more use for it."""
    arrays = [x for x in args if type(x) not in (float, int)]
    first, last = arrays[0], arrays[-1]
    if getattr(first, "dtype", None) not in FLOATS or getattr(last, "dtype", None) is not first.dtype:
        return ufunc(*args)
    shape, runs = _layout(first.shape, last.shape)
    # The result's layout decides the order of later sums, so it must not depend on whether there is a spare.
    like = first if first.shape == shape else last
    out = spare if spare is not None and (spare.shape, spare.strides) == (shape, like.strides) else None
    has_short_rows = len(runs) > 1 and runs[-1][0] < _SHORT_ROW and math.prod(shape) > 1024 * runs[-1][0]
    if has_short_rows and first.flags.c_contiguous and last.flags.c_contiguous:
        return _in_longer_rows(ufunc, first, last, runs, out).reshape(shape)
    if len(runs) > 1 and like.shape == shape and like.size >= LARGE and not like.flags.c_contiguous:
        # NumPy would settle on C order for both, whatever that does to the larger one.
        order = sorted(range(like.ndim), key=lambda i: -like.strides[i])
        a, b = (x.reshape((1,) * (like.ndim - x.ndim) + x.shape).transpose(order) for x in (first, last))
        if (a if like is first else b).flags.c_contiguous:
            turned = entrywise(ufunc, np.ascontiguousarray(a), np.ascontiguousarray(b))
            return turned.transpose(np.argsort(order))
    if out is None:
        if not shape or like.shape != shape:
            return ufunc(*args)
        out = np.empty_like(like)
    fill(out, ufunc, *args)
    return out


Runs = list[tuple[int, int | None]]
"""Runs of axes that can be looped over as one: each with its length, and which operand is stretched along it."""


@functools.lru_cache(maxsize=256)
def _layout(a: Shape, b: Shape) -> tuple[Shape, Runs]:
    shape = np.broadcast_shapes(a, b) if a != b else a
    a, b = (1,) * (len(shape) - len(a)) + a, (1,) * (len(shape) - len(b)) + b
    axes = [(n, None if i == j else int(j == 1)) for n, i, j in zip(shape, a, b) if n != 1]
    runs = itertools.groupby(axes, lambda axis: axis[1])
    return shape, [(math.prod(n for n, _ in run), stretched) for stretched, run in runs]


def _in_longer_rows(ufunc: np.ufunc, a: Value, b: Value, runs: Runs, out: Value) -> Value:
    """NumPy sets up a loop for each row, which for short rows costs several times as much as the arithmetic."""
    shape = [n for n, _ in runs]
    pair = [x.reshape([1 if stretched == i else n for n, stretched in runs]) for i, x in enumerate((a, b))]
    axis, stretched = [(i, stretched) for i, (_, stretched) in enumerate(runs) if stretched is not None][-1]
    has_few_columns = axis == len(runs) - 1 and shape[-1] <= 3
    if axis and not has_few_columns:
        repeated = pair[stretched] = pair[stretched].repeat(shape[axis], axis)
        return entrywise(ufunc, *pair, spare=repeated)
    out = np.empty(shape, a.dtype) if out is None else out.reshape(shape)
    if has_few_columns:
        for i in range(shape[-1]):
            ufunc(*[x[..., i % x.shape[-1]] for x in pair], out=out[..., i])
        return out
    # One row meets each row of a matrix. So do several copies of it, side by side.
    copies = min(_LONG_ROW // shape[1] + 1, shape[0] // 8)
    whole = shape[0] - shape[0] % copies
    wide = [
        x.repeat(copies, 0).reshape(-1) if i == stretched else x[:whole].reshape(whole // copies, -1)
        for i, x in enumerate(pair)
    ]
    fill(out[:whole].reshape(whole // copies, -1), ufunc, *wide)
    ufunc(*[x if i == stretched else x[whole:] for i, x in enumerate(pair)], out=out[whole:])
    return out
