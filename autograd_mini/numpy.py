"""NumPy, with the few calls that a Tensor cannot intercept: write `import autograd_mini.numpy as np`.

NumPy hands a call over only if a Tensor is itself an argument. It does not look inside lists, and it cannot know
that a new array will have a Tensor assigned into it. Every name that is not in `__all__` is NumPy's own.
"""

from typing import Any

import numpy as np

from . import Tensor
from .drop_in import Function, Value, holds_tensor, named_as, pass_through, unsupported
from .extend import array as _as_operand
from .extend import assignable, flatten, in_transform

_CONVERSIONS = ["array", "asarray", "asanyarray"]
_CREATIONS = ["zeros", "ones", "empty", "eye", "identity", "zeros_like", "ones_like", "empty_like"]
_REDUCTIONS = [
    *("sum", "prod", "mean", "average", "median", "std", "var", "max", "min", "amax", "amin", "ptp"),
    *("nansum", "nanprod", "nanmean", "nanmedian", "nanstd", "nanvar", "nanmax", "nanmin"),
    *("cumsum", "cumprod", "argmax", "argmin", "all", "any"),
]
_STAND_IN = assignable(0.0)

__all__ = ["c_", "full", "full_like", "r_"]
__all__ += _CONVERSIONS + _CREATIONS + _REDUCTIONS


def _converting(original: Function) -> Function:
    """`like=` is NumPy's way to hand over a call whose arguments it does not inspect."""

    def function(*args: Value, **kwargs: Value) -> Value:
        if holds_tensor((args, kwargs)):
            tensors = (x for x in flatten((args, kwargs))[0] if isinstance(x, Tensor))
            kwargs.setdefault("like", next(tensors, _STAND_IN))
        return original(*args, **kwargs)

    return named_as(original, function)


def _creating(original: Function) -> Function:
    def function(*args: Value, **kwargs: Value) -> Value:
        new = original(*args, **kwargs)
        has_slope = type(new) is np.ndarray and new.dtype.kind in "fc"
        return assignable(new) if has_slope and in_transform() else new

    return named_as(original, function)


def _stacking(original: Function) -> Function:
    def function(a: Value, *args: Value, **kwargs: Value) -> Value:
        is_nested = isinstance(a, list | tuple) and holds_tensor(a)
        return original(_as_operand(a) if is_nested else a, *args, **kwargs)

    return named_as(original, function)


def _full_like(a: Value, fill_value: Value, *args: Value, **kwargs: Value) -> Value:
    if not holds_tensor(fill_value):
        return np.full_like(a, fill_value, *args, **kwargs)
    zeros = np.zeros_like(a, *args, **kwargs)
    return _full(zeros.shape, fill_value, zeros.dtype)


def _full(shape: Any, fill_value: Value, *args: Value, **kwargs: Value) -> Value:
    # A shape may be a Tensor under jit, which is no reason to hand the call over.
    return (_converting(np.full) if holds_tensor(fill_value) else np.full)(shape, fill_value, *args, **kwargs)


class _Concatenator:
    """`np.r_` or `np.c_`."""

    def __init__(self, name: str, join: Function) -> None:
        self._name, self._join = name, join

    def __getitem__(self, key: Any) -> Value:
        if not holds_tensor(key):
            return getattr(np, self._name)[key]
        items = key if isinstance(key, tuple) else (key,)
        if isinstance(items[0], str):
            raise unsupported(self._name, f"the directive {items[0]!r}")
        # Python numbers take the dtype of the arrays.
        parts = [np.r_[x] if isinstance(x, slice) else x if np.isscalar(x) else _as_operand(x) for x in items]
        dtype = np.result_type(*parts)
        return self._join([_as_operand(part).astype(dtype, copy=False) for part in parts])


globals().update({name: _converting(getattr(np, name)) for name in _CONVERSIONS})
globals().update({name: _creating(getattr(np, name)) for name in _CREATIONS})
globals().update({name: _stacking(getattr(np, name)) for name in _REDUCTIONS})
full, full_like = _creating(named_as(np.full, _full)), _creating(named_as(np.full_like, _full_like))
r_ = _Concatenator("r_", lambda parts: np.concatenate([np.atleast_1d(x) for x in parts]))
c_ = _Concatenator(
    "c_", lambda parts: np.concatenate([x if x.ndim > 1 else x.reshape(-1, 1) for x in parts], -1)
)

__getattr__, __dir__ = pass_through(__name__)
