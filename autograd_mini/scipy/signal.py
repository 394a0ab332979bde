"""`scipy.signal`, with convolutions that take Tensors."""

from typing import Any

import numpy as np
import scipy.signal

from ..drop_in import Function, Value, pass_through, replaces
from ..extend import Kind, Op, apply, array

__all__ = ["convolve", "convolve2d"]

_PADDING: dict[str, Any] = {
    **dict.fromkeys(("fill", "pad"), "constant"),
    **dict.fromkeys(("wrap", "circular"), "wrap"),
    **dict.fromkeys(("symm", "symmetric"), "symmetric"),
}


def _share(g: Value, shape: tuple[int, ...], other: Value, how: dict[str, Any]) -> Value:
    """A correlation of g with the other argument. Only the larger argument of a valid convolution exceeds g."""
    is_full = all(n == m + k - 1 for n, m, k in zip(shape, g.shape, other.shape))
    return apply(_convolve, g, np.flip(other), mode="full" if is_full else "valid", **how)


_convolve: Op = Op(
    "convolve_nd",
    Kind.OPAQUE,
    lambda a, b, function, **options: function(a, b, **options)[()],
    (
        lambda g, _y, _a, b, mode, **how: _share(g, _a.shape, b, how),
        lambda g, _y, a, _b, mode, **how: _share(g, _b.shape, a, how),
    ),
)


def _convolved(function: Function, a: Value, b: Value, mode: str, **options: str) -> Value:
    if mode != "same":
        return apply(_convolve, a, b, mode=mode, function=function, **options)
    full = apply(_convolve, a, b, mode="full", function=function, **options)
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
