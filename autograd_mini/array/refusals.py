"""Making sure that a refusal is heard.

Inside a transform, a stand-in refuses some things that the plain array would do. If the user's code, or a
library, caught that error and carried on, the transform would silently compute another function. So each
refusal is noted when it is made, and the transform raises it whatever became of it.
"""

import traceback
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

from .advice import PACKAGE, package_of

T = TypeVar("T")
E = TypeVar("E", bound=BaseException)

_noted: ContextVar[list[BaseException] | None] = ContextVar("autograd_mini.refusals", default=None)
_attempting = ContextVar("autograd_mini.attempting", default=False)
is_attempting = _attempting.get
"""Whether the caller has another way to its result. `jit` then refuses numbers, where it would give and check them."""


class Refusal(Exception):
    def __init__(self, *args: object) -> None:
        super().__init__(*args)
        refused(self)


class ConversionError(Refusal, TypeError):
    """A Tensor was used where its gradient, its batch or its place in a compiled program would be lost."""


def refused(error: E) -> E:
    """Note an error that plain NumPy would not have raised."""
    noted = _noted.get()
    if noted is not None:
        noted[:] = [error]  # the latest is the best explained, where one was raised from another
    return error


def in_transform() -> bool:
    """Whether this code was called by a function that `grad`, `vmap`, `jit` or their kin is running."""
    return _noted.get() is not None


def was_refused() -> bool:
    """Whether the function that a transform is running has met a refusal."""
    return bool(_noted.get())


def heeding_refusals(f: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """`f(*args, **kwargs)`, unless something was refused on the way. Transforms run the user's function so."""
    outer, noted = _noted.get(), list[BaseException]()
    try:
        _noted.set(noted)
        result = f(*args, **kwargs)
    except Exception as error:
        # NumPy and SciPy make vague errors of ours. MINPACK's is called just "error".
        if noted and type(error).__name__ in ("ValueError", "SystemError", "error"):
            raise noted[0] from None
        if _is_pandas_fault(error):
            error.add_note("pandas took a Tensor for an array. Call .to_numpy() on the pandas data first.")
        raise
    finally:
        _noted.set(outer)
        if noted:
            refused(noted[0])
    if noted:
        noted[0].add_note("This error was caught, but going on without it would have changed the function.")
        raise noted[0]
    return result


def _is_pandas_fault(error: Exception) -> bool:
    """Whether pandas has tripped over a Tensor, as in `df.mul(t)` or `series += t`, without saying so."""
    packages = [package_of(frame) for frame, _ in traceback.walk_tb(error.__traceback__)]
    if "pandas" not in packages or "to_numpy" in str(error):
        return False
    return packages[-1] == PACKAGE or "NotImplementedType" in str(error)


def attempt(f: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """`f(*args, **kwargs)`, for a caller who will catch a refusal and get the same result in another way."""
    outer, was_attempting = _noted.get(), is_attempting()
    before = list(outer or ())
    try:
        _attempting.set(True)
        return heeding_refusals(f, *args, **kwargs)
    finally:
        _attempting.set(was_attempting)
        if outer is not None:
            outer[:] = before
