"""Convolution and pooling of images (N, C, H, W) or (C, H, W), composed from slices so that jit can fuse them."""

import functools
import operator
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from ..extend import array
from .elementwise import first_maximum
from .inputs import Input, Output, Pair, Value, floating, pair, whole, widened
from .layers import weight_and_bias
from .module import Module

Two = tuple[int, int]
Margins = list[Two]  # before and after, for height and for width
MarginMaker = Callable[[Value, int, range, int], list[Value]]  # (x, axis, positions outside x, dilation)


def _windows(
    x: Value, kernel: Two, stride: Two, margins: Margins, dilation: Two, margin_of: MarginMaker
) -> list[Value]:
    """For each place in the kernel, row by row, what it sees of `x`: arrays (..., H', W', C)."""
    x = np.moveaxis(x, -3, -1)
    slices = []
    for axis, size, step, (before, after), gap in zip((-3, -2), kernel, stride, margins, dilation):
        span, length = gap * (size - 1) + 1, before + x.shape[axis] + after
        if span > length:
            raise ValueError(
                f"The kernel spans {span} pixels, but the image has only {length} with its padding."
            )
        if before or after:
            left, right = range(-before, 0), range(x.shape[axis], x.shape[axis] + after)
            x = np.concatenate([*margin_of(x, axis, left, gap), x, *margin_of(x, axis, right, gap)], axis)
        slices.append([slice(i * gap, i * gap + length - span + 1, step) for i in range(size)])
    return [x[..., rows, columns, :] for rows in slices[0] for columns in slices[1]]


def _filled(x: Value, axis: int, count: int, value: float) -> Value:
    return np.full((*x.shape[:axis], count, *x.shape[axis + 1 :]), value, x.dtype)


def _zeros(x: Value, axis: int, positions: range, gap: int) -> list[Value]:
    return [_filled(x, axis, len(positions), 0)]


def _repeats(x: Value, axis: int, positions: range, gap: int) -> list[Value]:
    """Padding that repeats the nearest pixels of the same window, which changes no maximum.

    A padding of −inf would tie with pixels of −inf and take their gradient.
    """
    length, rest = x.shape[axis], (slice(None),) * (-axis - 1)
    nearest = [i % gap if i < 0 else length - gap + (i - length) % gap for i in positions]
    return [x[..., i : i + 1, *rest] if 0 <= i < length else _filled(x, axis, 1, -np.inf) for i in nearest]


def _correlate(x: Value, weight: Value, stride: Two, margins: Margins, dilation: Two) -> Value:
    """One matrix product of every patch with every filter, giving (..., H', W', out)."""
    patches = np.concatenate(_windows(x, weight.shape[2:], stride, margins, dilation, _zeros), axis=-1)
    return patches @ weight.transpose(2, 3, 1, 0).reshape(-1, len(weight))


def _images(x: Value) -> Value:
    x = floating(x)
    if x.ndim not in (3, 4):
        raise ValueError(f"Expected images of shape (N, C, H, W) or (C, H, W), not {x.shape}.")
    return x


def _margins(padding: Pair | str, kernel: Two, stride: Two, dilation: Two) -> Margins:
    if not isinstance(padding, str):
        return [(n, n) for n in pair(padding, "padding", least=0)]
    if padding != "valid" and (padding, stride) != ("same", (1, 1)):
        raise ValueError(f"padding must be a size, 'valid', or with stride 1 'same'; not {padding!r}.")
    totals = [gap * (size - 1) if padding == "same" else 0 for size, gap in zip(kernel, dilation)]
    return [(total // 2, total - total // 2) for total in totals]


def conv2d(
    x: Input,
    weight: Input,
    bias: Input | None = None,
    stride: Pair = 1,
    padding: Pair | str = 0,
    dilation: Pair = 1,
    groups: int = 1,
) -> Output:
    """Cross-correlate images with `weight`, of shape (out, C / groups, kH, kW), and add `bias`."""
    x, weight, groups = array(x), floating(weight), whole(groups, "groups")
    x = _images(floating(x, np.result_type(x.dtype, weight.dtype)))
    if weight.ndim != 4 or x.shape[-3] != weight.shape[1] * groups or len(weight) % groups:
        raise ValueError(
            f"Images (N, C, H, W) of shape {x.shape} do not fit a weight (out, C / groups, kH, kW) "
            f"of shape {weight.shape} with groups={groups}."
        )
    if bias is not None and np.shape(bias) != weight.shape[:1]:
        raise ValueError(f"The bias must have shape {weight.shape[:1]}, not {np.shape(bias)}.")
    stride, dilation = pair(stride, "stride"), pair(dilation, "dilation")
    geometry = stride, _margins(padding, weight.shape[2:], stride, dilation), dilation
    if groups == 1:
        y = _correlate(x, weight, *geometry)
    else:
        images = x.reshape(*x.shape[:-3], groups, weight.shape[1], *x.shape[-2:])
        filters = weight.reshape(groups, -1, *weight.shape[1:])
        parts = [_correlate(images[..., i, :, :, :], filters[i], *geometry) for i in range(groups)]
        y = np.concatenate(parts, axis=-1)
    return np.moveaxis(y if bias is None else y + bias, -1, -3)


def _pooled(
    x: Value, kernel_size: Pair, stride: Pair | None, padding: Pair, dilation: Pair, margin_of: MarginMaker
) -> list[Value]:
    kernel, margin = pair(kernel_size, "kernel_size"), pair(padding, "padding", least=0)
    if any(2 * n > size for n, size in zip(margin, kernel)):
        raise ValueError(f"Pooling's padding {margin} may be at most half of its kernel_size {kernel}.")
    stride = kernel if stride is None else pair(stride, "stride")
    return _windows(
        _images(x), kernel, stride, [(n, n) for n in margin], pair(dilation, "dilation"), margin_of
    )


def max_pool2d(
    x: Input, kernel_size: Pair, stride: Pair | None = None, padding: Pair = 0, dilation: Pair = 1
) -> Output:
    """The largest entry of each window, or NaN if it has one. In a tie, the first gets the gradient."""
    best, *others = _pooled(x, kernel_size, stride, padding, dilation, _repeats)
    return np.moveaxis(functools.reduce(first_maximum, others, best) if others else best.copy(), -1, -3)


def avg_pool2d(x: Input, kernel_size: Pair, stride: Pair | None = None, padding: Pair = 0) -> Output:
    """The mean of each window. Padding counts as zeros."""
    x = floating(x)
    windows = _pooled(widened(x), kernel_size, stride, padding, 1, _zeros)
    return np.moveaxis(floating(functools.reduce(operator.add, windows) / len(windows), x.dtype), -1, -3)


class Conv2d(Module):
    """`conv2d` with a weight (out_channels, in_channels / groups, kH, kW) and a bias of its own."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Pair,
        stride: Pair = 1,
        padding: Pair | str = 0,
        dilation: Pair = 1,
        groups: int = 1,
        bias: bool = True,
        *,
        dtype: DTypeLike = float,
    ) -> None:
        self.in_channels, self.out_channels = (
            whole(in_channels, "in_channels"),
            whole(out_channels, "out_channels"),
        )
        self.kernel_size, self.stride = pair(kernel_size, "kernel_size"), pair(stride, "stride")
        self.padding, self.dilation, self.groups = (
            padding,
            pair(dilation, "dilation"),
            whole(groups, "groups"),
        )
        if in_channels % groups or out_channels % groups:
            raise ValueError(f"groups={groups} must divide both {in_channels} and {out_channels} channels.")
        self.weight, self.bias = weight_and_bias(
            (out_channels, in_channels // groups, *self.kernel_size), bias, dtype
        )

    def forward(self, x: Input) -> Output:
        x = floating(x, self.weight.dtype)
        return conv2d(x, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups)


class MaxPool2d(Module):
    def __init__(
        self, kernel_size: Pair, stride: Pair | None = None, padding: Pair = 0, dilation: Pair = 1
    ) -> None:
        self.kernel_size, self.stride, self.padding, self.dilation = kernel_size, stride, padding, dilation

    def forward(self, x: Input) -> Output:
        return max_pool2d(x, self.kernel_size, self.stride, self.padding, self.dilation)


class AvgPool2d(Module):
    def __init__(self, kernel_size: Pair, stride: Pair | None = None, padding: Pair = 0) -> None:
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding

    def forward(self, x: Input) -> Output:
        return avg_pool2d(x, self.kernel_size, self.stride, self.padding)
