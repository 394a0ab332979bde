"""The code that is known to give the same results each time. All other code has to show that it does."""

import enum
import os
import sys
import threading
from types import BuiltinFunctionType, FrameType
from typing import Any, NamedTuple

from ..array.advice import PACKAGE
from ..transforms.reach import is_installed

PURE_STANDARD = {
    *("abc", "array", "bisect", "builtins", "cmath", "collections", "contextlib", "copy", "copyreg"),
    *("dataclasses", "decimal", "enum", "fractions", "functools", "heapq", "itertools", "json", "math"),
    *("numbers", "operator", "random", "re", "sre", "statistics", "string", "struct", "types", "typing"),
    "weakref",
}
PURE = PURE_STANDARD | {"numpy", "scipy", "pandas", "xarray"}
"""Packages whose functions depend on their arguments alone, unless they draw or reach the system."""

LOCKS = type(threading.Lock()), type(threading.RLock())
_SYSTEM = frozenset({"io", "mmap", "nt", "posix", "socket", "time"})
_EXCEPTIONS = frozenset({"breakpoint", "fromfile", "globals", "input", "print", "tofile"})
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_IMMUTABLE_TYPE = 1 << 8


class Origin(enum.Enum):
    USER = enum.auto()  # any installed package that is not known, too
    STANDARD = enum.auto()  # the rest of Python's library: taken for a part of whatever calls it
    PURE = enum.auto()
    LAYERS = enum.auto()  # our nn and optim: their state is guarded, but their code is taken as fixed
    ENGINE = enum.auto()


SCANNED = (Origin.USER, Origin.STANDARD, Origin.LAYERS)


class Obstacle(NamedTuple):
    """Why a function cannot be compiled."""

    cause: str
    remedy: str
    file: str = ""
    line: int = 0


def package(module: object) -> str:
    """The top-level name, where a module's part in C, such as `_operator`, goes by the module's name."""
    return str(module).partition(".")[0].lstrip("_")


def of_scope(scope: dict[str, Any]) -> Origin:
    name = str(scope.get("__name__"))
    top, _, rest = name.partition(".")
    if getattr(sys.modules.get(name), "__dict__", None) is not scope and name != "collections.abc":
        return Origin.USER
    if top == PACKAGE:
        return Origin.LAYERS if package(rest) in ("nn", "optim") else Origin.ENGINE
    if top not in sys.stdlib_module_names:
        return Origin.PURE if top in PURE else Origin.USER
    file = str(scope.get("__file__"))
    if file.endswith(".py") and not file.startswith(_STANDARD_LIBRARY):
        return Origin.USER  # a file that merely has a standard module's name
    return Origin.PURE if package(top) in PURE else Origin.STANDARD


def of_new_scope(frame: FrameType) -> Origin:
    """Source that a pure package runs with `exec`, as SciPy does for each distribution, is part of that package."""
    is_exec = frame.f_code.co_name == "<module>" and "__name__" not in frame.f_globals
    if is_exec and frame.f_back and of_scope(frame.f_back.f_globals) is Origin.PURE:
        return Origin.PURE
    return of_scope(frame.f_globals)


def of_frame(frame: FrameType) -> Origin:
    """Whose work a frame of Python's own library is doing."""
    while frame.f_back and package(frame.f_globals.get("__name__")) in sys.stdlib_module_names:
        if of_scope(frame.f_globals) is Origin.USER:
            break
        frame = frame.f_back
    origin = of_scope(frame.f_globals)
    return Origin.ENGINE if origin is Origin.LAYERS else origin


def is_engine_making_a_named_tuple(frame: FrameType) -> bool:
    """The `__new__` of a named tuple has globals of its own, which look like a user's."""
    is_new = str(frame.f_globals.get("__name__")).startswith("namedtuple_")
    return is_new and frame.f_back is not None and of_frame(frame.f_back) is Origin.ENGINE


def users_line(frame: FrameType | None) -> tuple[str, int]:
    """The file and line of the innermost call that the user's code is making, outside installed packages if any."""
    lines = []
    while frame:
        if of_scope(frame.f_globals) is Origin.USER:
            lines.append((frame.f_code.co_filename, frame.f_lineno))
            if not is_installed(frame.f_code.co_filename):
                return lines[-1]
        frame = frame.f_back
    return lines[0] if lines else ("", 0)


def of_class(kind: type) -> Origin:
    if is_native(kind):
        return Origin.PURE
    return of_scope(getattr(sys.modules.get(str(kind.__module__)), "__dict__", {}))


def is_native(kind: type) -> bool:
    """Whether the class is written in C, and so may have state that no attribute shows."""
    return bool(kind.__flags__ & _IMMUTABLE_TYPE) or type(vars(kind).get("__new__")) is BuiltinFunctionType


def native_base(kind: type) -> type:
    return next(filter(is_native, kind.__mro__))


def repeats(function: Any, caller: Origin) -> bool:
    """Whether a function in C is known to repeat. A pure package is trusted with all but the system's."""
    owner = function.__self__
    kind = owner if issubclass(type(owner), type) else type(owner)
    home = package(function.__module__ or native_base(kind).__module__)
    if kind in LOCKS or function in (os.fspath, sys.intern):
        return True
    if caller is Origin.PURE:
        return home not in _SYSTEM and function.__name__ not in ("fromfile", "tofile", "print")
    return home in PURE and function.__name__ not in _EXCEPTIONS
