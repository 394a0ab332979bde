"""`scipy.signal`, with convolutions that take Tensors."""

import math
from typing import Any

import numpy as np
import scipy.signal

from .. import Tensor
from ..drop_in import Function, Value, pass_through, replaces
from ..extend import Composite, Kind, Op, apply, array

__all__ = ["convolve", "convolve2d"]

_PADDING: dict[str, Any] = {
    **dict.fromkeys(("fill", "pad"), "constant"),
    **dict.fromkeys(("wrap", "circular"), "wrap"),
    **dict.fromkeys(("symm", "symmetric"), "symmetric"),
}


_MOST_TERMS = 64
"""A convolution with no more entries than this in its kernel, or in its result, compiles as a sum of slices."""


def _share(g: Value, shape: tuple[int, ...], other: Value, how: dict[str, Any]) -> Value:
    """A correlation of g with the other argument. Only the larger argument of a valid convolution exceeds g."""
    is_full = all(n == m + k - 1 for n, m, k in zip(shape, g.shape, other.shape))
    return _convolve(g, np.flip(other), mode="full" if is_full else "valid", **how)


_RULES = (
    lambda g, _y, _a, b, mode, **how: _share(g, _a.shape, b, how),
    lambda g, _y, a, _b, mode, **how: _share(g, _b.shape, a, how),
)
_BY_SCIPY = Op("convolve_nd", Kind.OPAQUE, lambda a, b, function, **how: function(a, b, **how)[()], _RULES)


def _by_slices(a: Value, b: Value, function: Function, mode: str) -> Value:
    """SciPy is quicker on plain arrays. The compiler passes Tensors, and fuses the slices into a few loops."""
    if not isinstance(a, Tensor) and not isinstance(b, Tensor):
        return function(a, b, mode)
    large, small = (a, np.flip(b)) if a.size >= b.size else (b, np.flip(a))
    large = np.pad(large, [(k - 1, k - 1) for k in small.shape]) if mode == "full" else large
    rows, columns = (n - k + 1 for n, k in zip(large.shape, small.shape))
    if small.size <= _MOST_TERMS:
        return sum(small[i, j] * large[i : i + rows, j : j + columns] for i, j in np.ndindex(small.shape))
    height, width = small.shape
    sums = [np.sum(small * large[i : i + height, j : j + width]) for i, j in np.ndindex(rows, columns)]
    return np.stack(sums).reshape(rows, columns)


_BY_SLICES = Composite("convolve_nd", Kind.OPAQUE, _by_slices, _RULES)


def _convolve(a: Value, b: Value, function: Function, mode: str, **options: str) -> Value:
    large, small = sorted((a.shape, b.shape), key=math.prod, reverse=True)
    spare = [n - k + 1 for n, k in zip(large, small)]
    terms = min(math.prod(small), math.prod(spare) if mode == "valid" else math.inf)
    is_plain = (
        function is scipy.signal.convolve2d
        and mode in ("full", "valid")
        and a.dtype.kind == b.dtype.kind == "f"
    )
    op = _BY_SLICES if is_plain and min(*spare, *small) > 0 and terms <= _MOST_TERMS else _BY_SCIPY
    return apply(op, a, b, function=function, mode=mode, **options)


def _convolved(function: Function, a: Value, b: Value, mode: str, **options: str) -> Value:
    if mode != "same":
        return _convolve(a, b, mode=mode, function=function, **options)
    full = _convolve(a, b, mode="full", function=function, **options)
    return full[tuple(slice((k - 1) // 2, (k - 1) // 2 + n) for n, k in zip(a.shape, b.shape))].copy()


@replaces(scipy.signal.convolve)
def convolve(in1: Value, in2: Value, mode: str = "full", method: str = "auto") -> Value:
    return _convolved(scipy.signal.convolve, array(in1), array(in2), mode, method=method)


@replaces(scipy.signal.convolve2d)
def convolve2d(
    in1: Value, in2: Value, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Value:
    a, b = array(in1), array(in2)
    if not a.ndim == b.ndim == 2:
        raise ValueError(f"convolve2d takes two matrices, not shapes {a.shape} and {b.shape}.")
    if boundary not in _PADDING:
        raise ValueError(f"boundary must be 'fill', 'wrap' or 'symm', not {boundary!r}.")
    if mode not in ("full", "same"):
        return _convolved(scipy.signal.convolve2d, a, b, mode)
    widths = [(k - 1, k - 1) if mode == "full" else (k // 2, (k - 1) // 2) for k in b.shape]
    padded = np.pad(a.astype(np.result_type(a, b), copy=False), widths, _PADDING[boundary])
    if _PADDING[boundary] == "constant":  # np.pad would not see a Tensor in its constant_values
        inside = np.pad(np.ones(a.shape, bool), widths)
        padded = np.where(inside, padded, array(fillvalue).reshape(()).astype(padded.dtype))
    return _convolved(scipy.signal.convolve2d, padded, b, "valid")


__getattr__, __dir__ = pass_through(__name__)
