"""Checks on what layers and losses are given."""

import operator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from .. import Tensor

Array: TypeAlias = Any
"""A Tensor or an ndarray or, as an argument, anything that converts to one."""
Pair: TypeAlias = int | tuple[int, int]


def numeric(x: Array) -> Array:
    if isinstance(x, Tensor | np.floating):
        return x
    if type(x) is np.ndarray and x.dtype.kind in "biuf" and x.dtype.isnative:
        return x
    return Tensor(x).numpy()  # which converts lists, frames and the like, or says why not


def floating(x: Array, dtype: DTypeLike | None = None) -> Array:
    """`x` in `dtype`: by default its own, or float64 for integers."""
    x = numeric(x)
    if x.dtype.kind == "c":
        raise TypeError(f"Layers and losses take real numbers, not {x.dtype}.")
    if dtype is None:
        dtype = x.dtype if x.dtype.kind == "f" else float
    return x if x.dtype == dtype else x.astype(dtype)


def working_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """The dtype to compute in. float16 is for storage: 256² overflows it, and 2048 + 1 is 2048."""
    return np.promote_types(dtype, np.float32)


def widened(x: Array) -> Array:
    """`x`, which is floating-point, in its working dtype."""
    return x.astype(working_dtype(x.dtype)) if x.dtype == np.float16 else x


def float_dtype(dtype: DTypeLike | None) -> np.dtype[Any]:
    chosen = np.dtype(dtype)
    if chosen.kind != "f":
        raise TypeError(f"A layer's dtype must be floating-point, not {chosen}.")
    return chosen


def whole(value: int, name: str, least: int = 1) -> int:
    if not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}.")
    return operator.index(value)


def pair(value: Any, name: str, least: int = 1) -> tuple[int, int]:
    """One setting for height and width, or one for each."""
    values = tuple(value) if np.iterable(value) else (value, value)
    if len(values) != 2:
        raise ValueError(f"{name} must be an integer or a pair of them, not {value!r}.")
    return whole(values[0], name, least), whole(values[1], name, least)
