"""What transforms return: functions that can be pickled, and so sent to other processes."""

import functools
import sys
import types
from typing import Any

from ..core.op import Function


class PickledByRecipe:
    """A function made by `transform(f, *settings)`. Pickle cannot store one, so it makes it again."""

    _recipe: tuple[Function, tuple[Any, ...]]

    def __get__(self: Any, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        name, module = getattr(self, "__qualname__", ""), sys.modules.get(self.__module__)
        named: Any = functools.reduce(lambda owner, part: getattr(owner, part, None), name.split("."), module)
        if named is self:  # as a decorator, we took the name by which pickle would find what we wrap
            path = name
            while hasattr(named, "__wrapped__") and getattr(named.__wrapped__, "__qualname__", "") == name:
                named, path = named.__wrapped__, f"{path}.__wrapped__"
                named.__qualname__ = path
        return self._recipe

    def __repr__(self) -> str:
        transform, args = self._recipe
        return f"<{transform.__name__} of {args[0]!r}>"


class Transformed(PickledByRecipe, functools.partial[Any]):
    """A transform's closure."""


def transformed(closure: Function, transform: Function, f: Function, *settings: Any) -> Function:
    """`closure`, with the name and docstring of `f`."""
    if not callable(f):
        raise TypeError(
            f"A transform takes a function, not a {type(f).__name__}. "
            "To differentiate a Tensor that is already computed, call its backward()."
        )
    result = Transformed(closure)
    result._recipe = transform, (f, *settings)
    return functools.update_wrapper(result, f, updated=())
