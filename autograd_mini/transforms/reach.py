"""What a function can get to by the names in its code, found without running it."""

import functools
import sys
from collections.abc import Iterable, Mapping
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from ..array.advice import PACKAGE
from ..array.tensor import Tensor
from .wrappers import PickledByRecipe

_LIBRARIES = sys.stdlib_module_names | {PACKAGE, "numpy", "scipy", "pandas"}
_MAX_OBJECTS = 10_000
_PLAIN = frozenset({bool, int, float, str, type(None), np.float64, np.ufunc, Tensor})
_DATA = _PLAIN | {np.ndarray}
_EMPTY_CELL = CellType()


class Reach:
    """A search from `roots` through the user's code and objects. `vmap` runs one on each call, so it is brief."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.objects: dict[int, Any] = {}
        self.codes: list[CodeType] = []  # of the user's functions
        self.names = {"__call__", "__init__", "forward"}
        self.met_a_library = False  # which may use NumPy's global generator
        self._namespaces: list[Mapping[str, Any]] = []
        self._home: str | None = None
        pending, seen = list(roots), self.objects
        seen[id(np)] = np  # nearly every function names it, and there is nothing to find there
        while pending and len(seen) < _MAX_OBJECTS:
            count, nearest, pending = len(seen), pending, []
            for value in nearest:
                if type(value) not in _PLAIN and id(value) not in seen:
                    seen[id(value)] = value
                    pending += self._parts(value)
            if len(seen) > count:  # a name that is new may be an attribute of an object that is not
                for space in self._namespaces:
                    pending += map(space.get, space.keys() & self.names)

    def _parts(self, value: Any) -> Iterable[Any]:
        kind = type(value)
        if kind is np.ndarray:
            return ()
        if kind is FunctionType:
            return self._parts_of_function(value)
        if kind is ModuleType or issubclass(kind, type):
            if not self._is_users(value.__name__ if kind is ModuleType else value.__module__):
                return ()
            self._namespaces.append(vars(value))
            return getattr(value, "__bases__", ())
        if issubclass(kind, (list, tuple, dict)):
            items = dict.values(value) if issubclass(kind, dict) else value
            return () if _DATA.issuperset(map(type, items)) else items
        if issubclass(kind, PickledByRecipe):
            return [value._recipe[1][0]]
        if issubclass(kind, functools.partial):
            return value.func, value.args, value.keywords
        if kind in (MethodType, BuiltinFunctionType, staticmethod, classmethod, property):
            return [getattr(value, name, None) for name in ("__self__", "__func__", "fget")]
        if kind.__dictoffset__ and not issubclass(kind, Tensor):
            self._namespaces.append(vars(value))
            # A model finds its layers, and a distribution its generator, by names that the user's code lacks.
            is_searched = callable(value) or str(kind.__module__).startswith("scipy.stats")
            return [kind, vars(value)] if is_searched else [kind]
        return ()

    def _parts_of_function(self, function: FunctionType) -> Iterable[Any]:
        module = str(function.__globals__.get("__name__"))
        if module.startswith(
            PACKAGE
        ):  # it may hold a user's op, which gets plain arrays, one example at a time
            return ()
        held = [cell.cell_contents for cell in function.__closure__ or () if cell != _EMPTY_CELL]
        if not self._is_users(module):
            return held
        self.codes.append(function.__code__)
        self.names |= (names := _mentioned(function.__code__))
        return [
            *held,
            *map(function.__globals__.get, names),
            *(function.__defaults__ or ()),
            function.__kwdefaults__,
        ]

    def _is_users(self, module: str) -> bool:
        """An installed package counts only if the search began in it."""
        package = str(module).partition(".")[0]
        if package in _LIBRARIES:
            self.met_a_library |= package in ("scipy", "pandas")
            return False
        self._home = self._home or package
        if package == self._home or not is_installed(getattr(sys.modules.get(package), "__file__", "")):
            return True
        self.met_a_library = True
        return False


def is_installed(file: object) -> bool:
    return "site-packages" in str(file) or "dist-packages" in str(file)


def with_nested(code: CodeType) -> list[CodeType]:
    """`code`, and that of all the functions and comprehensions in it."""
    return [code, *(inner for x in code.co_consts if type(x) is CodeType for inner in with_nested(x))]


@functools.lru_cache(maxsize=1024)
def _mentioned(code: CodeType) -> frozenset[str]:
    return frozenset(name for part in with_nested(code) for name in part.co_names)
