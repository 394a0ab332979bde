"""Checks on what layers and losses are given."""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .. import Tensor
from ..extend import array

Input: TypeAlias = Tensor | ArrayLike
Output: TypeAlias = Tensor | Any
"""A Tensor if any argument is one, and otherwise an array. A type checker cannot tell which, since NumPy's
annotations call `np.tanh(t)` an array. So it checks each use of the result as it would a Tensor's."""
Value: TypeAlias = Any
"""An input once it is converted: a Tensor or an array, for NumPy spelling to run on."""
Pair: TypeAlias = int | tuple[int, int]


def floating(data: Input, dtype: DTypeLike | None = None) -> Value:
    """`data` in `dtype`: by default its own, or float64 for integers."""
    x = array(data)
    own = x.dtype
    if own.kind == "f" and (dtype is None or dtype is own):
        return x
    if own.kind == "c":
        raise TypeError(f"Layers and losses take real numbers, not {x.dtype}.")
    return x if dtype is not None and own == dtype else x.astype(float if dtype is None else dtype)


def working_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """The dtype to compute in. float16 is for storage: 256² overflows it, and 2048 + 1 is 2048."""
    return np.promote_types(dtype, np.float32)


def widened(x: Value) -> Value:
    """`x`, which is floating-point, in its working dtype."""
    return x.astype(working_dtype(x.dtype)) if x.dtype.char == "e" else x


def in_working_dtype(function: Callable[..., Value], data: Input, *args: object) -> Value:
    """`function(data, *args)`, rounded only at the end if `data` is float16."""
    x = array(data)
    return function(widened(x), *args).astype(x.dtype) if x.dtype.char == "e" else function(x, *args)


def float_dtype(dtype: DTypeLike | None) -> np.dtype[Any]:
    chosen = np.dtype(dtype)
    if chosen.kind != "f":
        raise TypeError(f"A layer's dtype must be floating-point, not {chosen}.")
    return chosen


def whole(value: int, name: str, least: int = 1) -> int:
    if not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}.")
    return operator.index(value)


def pair(value: Pair, name: str, least: int = 1) -> tuple[int, int]:
    """One setting for height and width, or one for each."""
    values = tuple(value) if np.iterable(value) else (value, value)
    if len(values) != 2:
        raise ValueError(f"{name} must be an integer or a pair of them, not {value!r}.")
    return whole(values[0], name, least), whole(values[1], name, least)
