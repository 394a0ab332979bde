"""Telling the user's code, which is scanned, from libraries, which are only seen through."""

import enum
import functools
import os
import sys
from contextlib import suppress
from types import CellType, FunctionType, MethodType
from typing import Any

import numpy as np

ENGINE = __name__.partition(".")[0]
EMPTY_CELL = CellType()
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


class Origin(enum.Enum):
    USER = enum.auto()
    LAYERS = enum.auto()  # our nn and optim: their state is guarded, but their code is taken as fixed
    LIBRARY = enum.auto()


class Origins:
    """Where code comes from, as seen from the function `f`."""

    def __init__(self, f: Any) -> None:
        self._homes = _homes(f)

    def of_scope(self, scope: dict[str, Any]) -> Origin:
        return _origin(str(scope.get("__name__")), str(scope.get("__file__")), self._homes)

    def of_class(self, kind: type) -> Origin:
        name = str(kind.__module__)
        return self.of_scope(getattr(sys.modules.get(name), "__dict__", {"__name__": name}))

    def bases(self, kind: type) -> list[type]:
        """The class and its bases, but for those of libraries."""
        return [base for base in kind.__mro__ if self.of_class(base) is not Origin.LIBRARY]


@functools.lru_cache(maxsize=1024)
def _origin(module: str, file: str, homes: frozenset[str]) -> Origin:
    package, _, rest = module.partition(".")
    if package == ENGINE:
        return Origin.LAYERS if rest.partition(".")[0] in ("nn", "optim") else Origin.LIBRARY
    if "site-packages" in file or "dist-packages" in file:
        return Origin.USER if package in homes else Origin.LIBRARY
    standard = package in sys.stdlib_module_names and (file == "None" or file.startswith(_STANDARD_LIBRARY))
    return Origin.LIBRARY if standard or file.endswith((".so", ".pyd")) else Origin.USER


def _homes(f: Any) -> frozenset[str]:
    """Where `f`, under all its wrappers, is defined: the user's code, even if it is installed."""
    layers = {id(f): f}
    pending, packages = [f], {"__main__"}
    while pending:
        value = pending.pop()
        module = value.__globals__.get("__name__") if type(value) is FunctionType else type(value).__module__
        package = str(module).partition(".")[0]
        inner = [value.func] if isinstance(value, functools.partial) else wrapped(value, package == ENGINE)
        if not any(hasattr(part, "__name__") for part in inner):
            packages.add(package)
        pending += [layers.setdefault(id(part), part) for part in inner if id(part) not in layers]
    return frozenset(packages - {"numpy", "scipy"})


def wrapped(value: Any, closure: bool = True) -> list[Any]:
    """The functions and objects to which a wrapper passes its calls."""
    kind = type(value)
    if kind is MethodType:
        return [value.__func__, value.__self__]
    if kind in (staticmethod, classmethod):
        return [value.__func__]
    if issubclass(kind, property):
        return [value.fget, value.fset]
    if kind in (functools.cached_property, functools.partialmethod):
        return [value.func]
    if kind is np.vectorize:
        return [value.pyfunc]
    found = []
    if callable(value):
        with suppress(AttributeError, KeyError):
            found.append(object.__getattribute__(value, "__dict__")["__wrapped__"])
    if kind is FunctionType and closure:
        for held in (cell.cell_contents for cell in value.__closure__ or () if cell != EMPTY_CELL):
            found += filter(callable, held if type(held) in (list, tuple) else [held])
    return found
