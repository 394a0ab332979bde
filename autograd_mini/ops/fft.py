"""`np.fft`. The DFT matrix is symmetric, so each transform is its own rule."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..array.functions import implements
from ..array.gradients import conjugate
from ..core.op import Function, Kind, Op, Value
from ..core.tensor import apply
from .reductions import no_positional_out

_SWAPPED: dict[Any, Any] = {None: "forward", "backward": "forward", "ortho": "ortho", "forward": "backward"}


def _cropped(x: Value, length: int, axis: int) -> Value:
    return x if x.shape[axis] <= length else x[(slice(None),) * axis + (slice(length),)]


def _multiplicity(spectrum: Value, n: int, axis: int) -> Value:
    """How many entries of the whole spectrum each entry of its half stands for."""
    counts = np.full(spectrum.shape[axis], 2, np.finfo(spectrum.dtype).dtype)
    counts[[0, 0 if n % 2 else -1]] = 1
    return counts.reshape((-1,) + (1,) * (spectrum.ndim - axis - 1))


def _rfft_transposed(g: Value, n: int, axis: int, norm: Any) -> Value:
    return np.fft.irfft(conjugate(g) * (1 / _multiplicity(g, n, axis)), n, axis, _SWAPPED[norm])


def _irfft_transposed(g: Value, n: int, axis: int, norm: Any) -> Value:
    spectrum = np.fft.rfft(g, n, axis, _SWAPPED[norm])
    return conjugate(spectrum) * _multiplicity(spectrum, n, axis)


def _transform(function: Function, transposed: Function) -> Function:
    def rule(g: Value, _y: Value, _x: Value, n: int, axis: int, norm: Any) -> Value:
        return _cropped(transposed(g, n, axis, norm), _x.shape[axis], axis)

    op = Op(function.__name__, Kind.ALONG_AXIS, function, (rule,))
    from_half = function is np.fft.irfft

    @implements(function)
    def transform(a: Value, n: Any = None, axis: int = -1, norm: Any = None, out: None = None) -> Value:
        no_positional_out(out)
        axis = normalize_axis_index(axis, a.ndim)
        if n is None:
            n = 2 * (a.shape[axis] - 1) if from_half else a.shape[axis]
        if n < 1:
            raise ValueError(f"{op.name} needs at least one point, not {n}.")
        a = _cropped(a, n // 2 + 1 if from_half else n, axis)
        return apply(op, a, n=operator.index(n), axis=axis, norm=norm)

    return transform


fft = _transform(np.fft.fft, np.fft.fft)
ifft = _transform(np.fft.ifft, np.fft.ifft)
rfft = _transform(np.fft.rfft, _rfft_transposed)
irfft = _transform(np.fft.irfft, _irfft_transposed)


@implements(np.fft.hfft)
def hfft(a: Value, n: Any = None, axis: int = -1, norm: Any = None, out: None = None) -> Value:
    return irfft(conjugate(a), n, axis, _SWAPPED.get(norm, norm), out)


@implements(np.fft.ihfft)
def ihfft(a: Value, n: Any = None, axis: int = -1, norm: Any = None, out: None = None) -> Value:
    return conjugate(rfft(a, n, axis, _SWAPPED.get(norm, norm), out))


def _over_axes(on_last: Function, on_others: Function, default_axes: Any) -> Function:
    def transform(
        a: Value, s: Any = None, axes: Any = default_axes, norm: Any = None, out: None = None
    ) -> Value:
        no_positional_out(out)
        if axes is None:
            axes = range(-(a.ndim if s is None else len(s)), 0)
        if s is None:
            s = [None if on_last is irfft and i == len(axes) - 1 else -1 for i in range(len(axes))]
        if len(s) != len(axes):
            raise ValueError(f"`s` has {len(s)} lengths, but `axes` has {len(axes)} axes.")
        steps = [
            (on_last if i == len(axes) - 1 else on_others, a.shape[axis] if n == -1 else n, axis)
            for i, (n, axis) in enumerate(zip(s, axes))
        ]
        # The real side of a real transform must be its first or last step.
        for step, n, axis in steps if on_last is irfft else reversed(steps):
            a = step(a, n, axis, norm)
        return a

    return transform


for _many, _two, _last, _others in (
    (np.fft.fftn, np.fft.fft2, fft, fft),
    (np.fft.ifftn, np.fft.ifft2, ifft, ifft),
    (np.fft.rfftn, np.fft.rfft2, rfft, fft),
    (np.fft.irfftn, np.fft.irfft2, irfft, ifft),
):
    implements(_many)(_over_axes(_last, _others, None))
    implements(_two)(_over_axes(_last, _others, (-2, -1)))


def _shifted(x: Value, axes: Any, direction: int) -> Value:
    axes = tuple(range(x.ndim) if axes is None else axes if np.iterable(axes) else [axes])
    return np.roll(x, [direction * (x.shape[axis] // 2) for axis in axes], axes) if axes else x


implements(np.fft.fftshift)(lambda x, axes=None: _shifted(x, axes, 1))
implements(np.fft.ifftshift)(lambda x, axes=None: _shifted(x, axes, -1))
