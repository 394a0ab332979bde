"""What `special` and `stats` share."""

import inspect
from types import SimpleNamespace

import numpy as np
import scipy.special

from ..drop_in import Value
from ..extend import Kind, Op, apply, array

sp = SimpleNamespace(**{name: inspect.unwrap(getattr(scipy.special, name)) for name in scipy.special.__all__})
"""`scipy.special`, without the wrappers that SCIPY_ARRAY_API=1 puts on its ufuncs, which refuse Tensors."""


def real(x: Value, dtype: type | np.dtype[np.floating] = float) -> Value:
    """Any real input as an array or Tensor of `dtype`."""
    x = array(x)
    if x.dtype.kind == "c":
        raise TypeError("Expected real numbers, but got complex ones.")
    return x.astype(dtype, copy=False)


def float_dtype(*values: Value) -> np.dtype[np.floating]:
    """What NumPy's promotion makes of these, in floating-point arithmetic."""
    return np.result_type(*(x if type(x) in (int, float) else array(x) for x in values), 1.0)


def _check(holds: Value, message: str) -> Value:
    if not np.all(holds):
        raise ValueError(message)
    return holds


_CHECK = Op("check", Kind.ELEMENTWISE, _check)


def provided(holds: Value, message: str, result: Value) -> Value:
    """`result`, or a ValueError unless all of `holds` is true. As an op, the check also runs under `jit`."""
    return result * apply(_CHECK, np.all(holds), message=message)
