"""NumPy's ufuncs on large arrays of floats: the same entries, sooner."""

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.op import Function, Op, Shape, Value
from .threads import fill

LARGE = 1 << 15
"""From this many entries, a pass over an array costs more than the Python that would save one."""

FOR_LARGE: dict[Op, Function] = {}
"""What to call in place of an op's `forward`, if one of its arguments is large."""

FLOATS = frozenset({np.dtype(np.float32), np.dtype(np.float64)})
_FEW_COLUMNS, _SHORT_ROW = 3, 128
_LONG_ROW = 4200  # NumPy copies a broadcast operand to a buffer if two rows of it fit in 8192 entries


def unrepeated(x: Value) -> Value:
    """`x` with length 1 along each axis that it is broadcast over."""
    return x[(*[slice(None if stride else 1) for stride in x.strides], ...)]


def entrywise(ufunc: np.ufunc, *args: Value, spare: NDArray[Any] | None = None) -> Value:
    """`ufunc(*args)`. `spare` is one of the arguments, if the caller has no more use for it.

    The result is laid out as NumPy would have it, since its layout decides the order of later sums.
    """
    arrays = [x for x in args if type(x) not in (float, int)]
    first, last = arrays[0], arrays[-1]
    if getattr(first, "dtype", None) not in FLOATS or getattr(last, "dtype", None) is not first.dtype:
        return ufunc(*args)
    shape, runs = _broadcast_runs(first.shape, last.shape)
    if not shape:
        return ufunc(*args)
    is_plain = first.flags.c_contiguous and last.flags.c_contiguous
    row = runs[-1].length if len(runs) > 1 else math.inf
    has_short_rows = row < _SHORT_ROW and math.prod(shape) > 1024 * row
    if is_plain:
        out = spare if spare is not None and spare.shape == shape else None
        if has_short_rows:
            return _in_longer_rows(ufunc, first, last, runs, out).reshape(shape)
        out = np.empty(shape, first.dtype) if out is None else out
    else:
        out = np.nditer([*arrays, None], ["zerosize_ok"]).operands[-1]
        out = spare if spare is not None and (spare.shape, spare.strides) == (shape, out.strides) else out
        if (
            has_short_rows
            and shape[-1] <= _FEW_COLUMNS
            and out.flags.c_contiguous
            and first.ndim
            and last.ndim
        ):
            return _column_by_column(ufunc, [first, last], out)
    fill(out, ufunc, *args)
    return out


class Run(NamedTuple):
    """Neighbouring axes that can be looped over as one."""

    length: int
    repeats: int | None  # which operand, 0 or 1, is broadcast along them


@functools.lru_cache(maxsize=256)
def _broadcast_runs(a: Shape, b: Shape) -> tuple[Shape, list[Run]]:
    shape = np.broadcast_shapes(a, b) if a != b else a
    a, b = (1,) * (len(shape) - len(a)) + a, (1,) * (len(shape) - len(b)) + b
    axes = [Run(n, None if i == j else int(j == 1)) for n, i, j in zip(shape, a, b) if n != 1]
    groups = itertools.groupby(axes, lambda axis: axis.repeats)
    return shape, [Run(math.prod(axis.length for axis in group), repeats) for repeats, group in groups]


def _column_by_column(ufunc: np.ufunc, pair: list[Value], out: Value) -> Value:
    for i in range(out.shape[-1]):
        ufunc(*[x[..., i % x.shape[-1]] for x in pair], out=out[..., i])
    return out


def _in_longer_rows(ufunc: np.ufunc, a: Value, b: Value, runs: list[Run], out: Value) -> Value:
    """NumPy sets up a loop for each row, which for short rows costs several times as much as the arithmetic."""
    shape = [run.length for run in runs]
    pair = [x.reshape([1 if run.repeats == i else run.length for run in runs]) for i, x in enumerate((a, b))]
    axis, small = [(i, run.repeats) for i, run in enumerate(runs) if run.repeats is not None][-1]
    has_few_columns = axis == len(runs) - 1 and shape[-1] <= _FEW_COLUMNS
    if axis and not has_few_columns:
        repeated = pair[small] = pair[small].repeat(shape[axis], axis)
        return entrywise(ufunc, *pair, spare=repeated)
    out = np.empty(shape, a.dtype) if out is None else out.reshape(shape)
    if has_few_columns:
        return _column_by_column(ufunc, pair, out)
    # One row meets each row of a matrix. So do several copies of it, side by side.
    copies = min(_LONG_ROW // shape[1] + 1, shape[0] // 8)
    whole = shape[0] - shape[0] % copies
    wide = [
        x.repeat(copies, 0).reshape(-1) if i == small else x[:whole].reshape(whole // copies, -1)
        for i, x in enumerate(pair)
    ]
    fill(out[:whole].reshape(whole // copies, -1), ufunc, *wide)
    ufunc(*[x if i == small else x[whole:] for i, x in enumerate(pair)], out=out[whole:])
    return out
