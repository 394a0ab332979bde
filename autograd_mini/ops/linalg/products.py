"""The products in `np.linalg`, most of which are stricter spellings of NumPy's main functions."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...array.functions import implements
from ...core.op import Value
from ..declare import array
from .common import matrices
from .inverses import inv

implements(np.linalg.matmul)(lambda x1, x2, /: np.matmul(x1, x2))
implements(np.linalg.vecdot)(lambda x1, x2, /, *, axis=-1: np.vecdot(x1, x2, axis=axis))
implements(np.linalg.tensordot)(lambda x1, x2, /, *, axes=2: np.tensordot(x1, x2, axes))
implements(np.linalg.trace)(lambda x, /, *, offset=0, dtype=None: np.trace(x, offset, -2, -1, dtype))
implements(np.linalg.diagonal, view=True)(lambda x, /, *, offset=0: np.diagonal(x, offset, -2, -1))
implements(np.linalg.matrix_transpose, view=True)(lambda x, /: np.matrix_transpose(x))


@implements(np.linalg.outer)
def outer(x1: Any, x2: Any, /) -> Value:
    x1, x2 = array(x1), array(x2)
    if x1.ndim != 1 or x2.ndim != 1:
        raise ValueError(f"linalg.outer needs two vectors, not shapes {x1.shape} and {x2.shape}.")
    return np.outer(x1, x2)


@implements(np.linalg.cross)
def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Value:
    x1, x2 = array(x1), array(x2)
    if x1.shape[axis] != 3 or x2.shape[axis] != 3:
        raise ValueError(f"linalg.cross needs vectors of length 3, not shapes {x1.shape} and {x2.shape}.")
    return np.cross(x1, x2, axis=axis)


def _power(a: Value, n: int) -> Value:
    if n < 2:
        return a if n else np.zeros_like(a) + np.eye(a.shape[-1], dtype=a.dtype)
    root = _power(a, n // 2)
    return root @ root @ a if n % 2 else root @ root


@implements(np.linalg.matrix_power, view=True)
def matrix_power(a: Value, n: int) -> Value:
    """NumPy's first power is `a` itself. The others are indexed, so that they count as views of no argument."""
    matrices(a, square=True)
    n = operator.index(n)
    return a if n == 1 else _power(inv(a) if n < 0 else a, abs(n))[...]


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Sequence[Any]) -> Value:
    parts = [array(part) for part in arrays]
    if len(parts) == 2:
        return np.dot(*parts)
    ranks = [part.ndim for part in parts]
    if len(parts) < 2 or set(ranks[1:-1]) != {2} or not {ranks[0], ranks[-1]} <= {1, 2}:
        raise ValueError(f"multi_dot needs matrices, with vectors only at the ends, not ranks {ranks}.")
    sides = [parts[0].shape[0] if ranks[0] == 2 else 1, *(part.shape[0] for part in parts[1:])]
    sides.append(parts[-1].shape[1] if ranks[-1] == 2 else 1)

    @functools.cache
    def cheapest(start: int, end: int) -> tuple[int, int]:
        """The multiplications that a run of parts takes, and where to split it."""
        costs = [
            (cheapest(start, cut)[0] + cheapest(cut, end)[0] + sides[start] * sides[cut] * sides[end], cut)
            for cut in range(start + 1, end)
        ]
        return min(costs, default=(0, start))

    return _product(parts, cheapest, 0, len(parts))


def _product(parts: list[Value], cheapest: Any, start: int, end: int) -> Value:
    if end - start == 1:
        return parts[start]
    cut = cheapest(start, end)[1]
    return _product(parts, cheapest, start, cut) @ _product(parts, cheapest, cut, end)
