"""`np.add.at`, which is fast only on vectors of floats, for arrays of any shape and for masks."""

import math

import numpy as np

from ..array.bulk import FLOATS, unrepeated
from ..core.op import Value
from .shapes import shape_only

_BLOCK = 4096  # rows: they stay in the cache from one column to the next


def add_at(out: Value, indices: tuple[Value, ...], value: Value) -> None:
    """`indices` index the leading axes of `out`, which is in C order."""
    if out.dtype == bool and unrepeated(np.asarray(value)).all():  # the mask of a plain read
        out[indices] = True
    elif out.ndim == 1:
        np.add.at(out, indices[0], value)
    elif value.size:
        leading, row = out.shape[: len(indices)], math.prod(out.shape[len(indices) :])
        shape_only(leading)[indices]  # checks the bounds, as jit may have dropped the read that did
        places = np.asarray(
            indices[0] if len(indices) == 1 else np.ravel_multi_index(indices, leading, "wrap"), np.intp
        )
        _add_rows(out.reshape(-1, row), places.reshape(-1), value.reshape(-1, row))


def _add_rows(out: Value, places: Value, rows: Value) -> None:
    if out.dtype == bool:  # NumPy has no fast `at` for these
        row, column = rows.nonzero()
        out[places[row], column] = True
        return
    if rows.dtype is out.dtype and rows.dtype in FLOATS and rows.shape[1] % 2 == 0 and rows.size > 1024:
        pair = rows.dtype.char.upper()  # as complex numbers, two entries take one step
        out, rows = out.view(pair), np.ascontiguousarray(rows).view(pair)
    width = rows.shape[1]
    if width > 32 or len(rows) < 1024:
        np.add.at(out.reshape(-1), (places[:, None] * width + np.arange(width)).reshape(-1), rows.reshape(-1))
        return
    for start in range(0, len(rows), _BLOCK):
        for column in range(width):
            np.add.at(out[:, column], places[start : start + _BLOCK], rows[start : start + _BLOCK, column])
