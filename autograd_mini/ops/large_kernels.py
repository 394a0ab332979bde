"""Faster forward functions for large arrays. Small ones are better off without the tests that these make."""

import functools
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.typing import NDArray

from ..array.bulk import FLOATS, FOR_LARGE, entrywise
from ..core.op import OPS, Shape, Value
from .basic import SUBTRACT
from .elementwise import POWER
from .reductions import MAX, MIN

_BLOCK = 1 << 15  # entries: they stay in the cache


def _subtract(a: Value, b: Value) -> Value:
    is_pairwise = type(a) is ndarray and a.ndim == 3 and a.shape[1] == 1
    return SUBTRACT.forward(a, b) if is_pairwise else entrywise(np.subtract, a, b)


def _power(x: Value, p: Value) -> Value:
    is_square = type(p) in (int, float) and p == 2 and x.dtype in FLOATS
    return entrywise(np.square, x) if is_square else POWER.forward(x, p)


def _extreme(ufunc: np.ufunc, x: NDArray[Any], axis: Shape, keepdims: bool) -> Value:
    """NumPy takes as long over a short row as over a hundred entries. So go down the columns, a block at a time."""
    if axis != (x.ndim - 1,) or x.shape[-1] > 64 or not x.flags.c_contiguous:
        return ufunc.reduce(x, axis, keepdims=keepdims)
    rows, step = x.reshape(-1, x.shape[-1]), _BLOCK // x.shape[-1]
    parts = [ufunc.reduce(rows[i : i + step].T.copy()) for i in range(0, len(rows), step)]
    return np.concatenate(parts).reshape(x.shape[:-1] + (1,) * keepdims)


_ARITHMETIC = np.add, np.multiply, np.divide, np.negative, np.square, np.maximum, np.minimum
for _ufunc in (*_ARITHMETIC, np.sqrt, np.exp, np.log, np.log1p, np.sin, np.cos, np.tanh):
    FOR_LARGE[OPS[_ufunc]] = functools.partial(entrywise, _ufunc)
FOR_LARGE[SUBTRACT], FOR_LARGE[POWER] = _subtract, _power
FOR_LARGE[MAX], FOR_LARGE[MIN] = (
    functools.partial(_extreme, np.maximum),
    functools.partial(_extreme, np.minimum),
)
