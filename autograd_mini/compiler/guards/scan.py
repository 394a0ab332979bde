"""Finding everything that a function can read, without running it."""

import array
import enum
import functools
import os
import random
import sys
from collections import ChainMap, Counter, OrderedDict, UserDict, UserList, defaultdict, deque
from collections.abc import Iterable, Iterator, MappingView
from contextlib import suppress
from types import (
    BuiltinMethodType,
    CellType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from ...core.tensor import Tensor
from .bytecode import FILLERS, READ, Action, Use, names_in
from .checks import ATOMS, Checks

_ENGINE = __name__.partition(".")[0]
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_MISSING: Any = object()
_EMPTY_CELL = CellType()
_NUMBERS = (int, float, np.number)
_BUILT_IN = (list, tuple, dict, set, deque, Counter, defaultdict, OrderedDict)
_COLLECTIONS = (list, set, deque, UserList, type({}.keys()), type({}.values()))
_MAPPINGS = (dict, MappingProxyType, UserDict, ChainMap)
_CONSTRUCTORS = ("__init__", "__new__", "__post_init__")
# Syntax can call any other special method without naming it.
_ONLY_IF_NAMED = {
    *_CONSTRUCTORS,
    *("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__", "__hash__", "__repr__", "__str__"),
    *("__del__", "__getstate__", "__setstate__", "__reduce__", "__replace__", "__init_subclass__"),
}


class Origin(enum.Enum):
    USER = enum.auto()
    LAYERS = enum.auto()  # our nn and optim: their state is guarded, but their code is taken as fixed
    LIBRARY = enum.auto()


class Scan:
    """A walk from `f` and its static arguments, which adds a check for each thing that could change.

    Attributes go by name: one is guarded on every object that has it, if any reached code reads that name.
    """

    def __init__(self, f: Any, arguments: Iterable[Any]) -> None:
        self.checks = Checks()
        self.generators: list[Any] = []
        self.unseeded: dict[str, bool] = {}
        self._calls_next = self._reached_iterator = False
        self._homes = _packages_of(f)
        self._attributes: dict[str, set[Use]] = defaultdict(set)
        self._optional: set[str] = set()
        self._reflecting: set[Origin] = set()
        self._seen: dict[int, Any] = {}
        self._holders: dict[int, Any] = {}
        self._pending = [f, *arguments]
        self._learned = False
        while self._pending:
            known = len(self._holders)
            self._fresh: list[Any] = []
            while self._pending:
                self._visit(self._pending.pop())
            # A name that was not known before may be an attribute of an object that was.
            holders = list(self._holders.values()) if self._learned and known else self._fresh
            self._learned = False
            for holder in holders:
                self._class(holder) if issubclass(type(holder), type) else self._instance(holder)

    @property
    def advances_iterator(self) -> bool:
        return self._calls_next and self._reached_iterator

    def _visit(self, value: Any) -> None:
        kind = type(value)
        if kind in ATOMS or id(value) in self._seen or issubclass(kind, Tensor | np.generic | np.ufunc):
            return
        self._seen[id(value)] = value
        if issubclass(kind, type):
            self._hold_classes(value)
            for base in value.__mro__:
                if self._origin_of_class(base) is not Origin.LIBRARY:
                    self._pending += [vars(base).get(name) for name in _CONSTRUCTORS]
        elif kind is FunctionType and (origin := self._origin(value.__globals__)) is not Origin.LIBRARY:
            self._function(value, origin)
        elif _is_generator(kind):
            self.generators.append(value)
        elif kind.__module__.startswith("pandas") and hasattr(kind, "iloc"):
            self.checks.table(value)
        else:
            inside = self._contents(value)
            if not ATOMS.issuperset(map(type, inside)):
                self._pending += inside
            if kind not in _BUILT_IN and kind is not np.ndarray and kind is not FunctionType:
                self._hold(value)
                self._hold_classes(kind)

    def _contents(self, value: Any) -> list[Any]:
        kind = type(value)
        if issubclass(kind, np.ndarray):
            return self.checks.array(value)
        if issubclass(kind, tuple | frozenset):
            self.checks.count(len(value))
            return list(value)
        if issubclass(kind, _COLLECTIONS):
            return self.checks.collection(value)
        if issubclass(kind, _MAPPINGS):
            return self.checks.mapping(value)
        if issubclass(kind, bytearray | memoryview | array.array):
            self.checks.buffer(value)
        elif issubclass(kind, functools.partial):
            return [value.func, value.args, value.keywords or None]
        elif kind is BuiltinMethodType:
            only_fills = value.__name__ in FILLERS and type(value.__self__) in _BUILT_IN
            return [] if only_fills else [value.__self__]
        elif issubclass(kind, MappingView) and hasattr(value, "mapping"):
            return [value.mapping]
        elif issubclass(kind, Iterator) and self._origin_of_class(kind) is Origin.LIBRARY:
            self._reached_iterator = True
        return _wrapped(value)

    def _function(self, function: Any, origin: Origin) -> None:
        checks, code, scope = self.checks, function.__code__, function.__globals__
        names, fixed = names_in(code), origin is Origin.LAYERS
        if not fixed:
            checks.binding(checks.attribute(function, "__code__"), code)  # notebooks reload it in place
            self._calls_next |= "next" in names.globals or "__next__" in names.attributes
            for name, certain in names.unseeded.items():
                self.unseeded[name] = certain or self.unseeded.get(name, False)
        for name, uses in names.globals.items():
            if name in scope:
                self._slot(checks.item(scope, name), scope[name], uses, fixed)
            elif name not in function.__builtins__:
                checks.absent(name, scope)
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            if cell == _EMPTY_CELL:
                checks.add(f"{checks.name(cell)} == {checks.name(_EMPTY_CELL)}")
            elif name != "__class__":
                uses = names.variables.get(name, set())
                self._slot(checks.attribute(cell, "cell_contents"), cell.cell_contents, uses)
        positional = code.co_varnames[: code.co_argcount][::-1]
        for i, (name, value) in enumerate(zip(positional, (function.__defaults__ or ())[::-1])):
            place = f"{checks.name(function)}.__defaults__[{-1 - i}]"
            self._slot(place, value, names.variables.get(name, ()), fixed, constant=fixed)
        for name, value in (function.__kwdefaults__ or {}).items():
            place = f"{checks.name(function)}.__kwdefaults__[{checks.name(name)}]"
            self._slot(place, value, names.variables.get(name, ()), fixed, constant=fixed)
        for name, level in names.imports:
            package = (scope.get("__package__") or "").rsplit(".", level - 1)[0] if level else ""
            name = f"{package}.{name}".strip(".")
            if name not in sys.modules and self._origin(scope) is Origin.USER:
                checks.absent(name, sys.modules)  # once f has imported it, there is more to scan
            self._pending += [sys.modules.get(name), sys.modules.get(name.partition(".")[0])]
        for name, uses in names.attributes.items():
            self._learned |= not uses <= self._attributes[name]
            self._attributes[name] |= uses
        if not names.optional <= self._optional or (names.reflects and origin not in self._reflecting):
            self._learned = True
            self._optional |= names.optional
            self._reflecting |= {origin} if names.reflects else set()
        self._pending += _wrapped(function, closure=False)
        if vars(function):
            self._hold(function)

    def _slot(
        self, place: str, value: Any, uses: Iterable[Use], fixed: bool = False, constant: bool = False
    ) -> None:
        """Guard what `uses` read of the `value` that the expression `place` gives."""
        for use in uses:
            if _only_writes(value, use):
                continue
            inner, part = place, value
            for key in use.keys:
                if type(part) not in (dict, list, tuple) or _item(part, key) is _MISSING:
                    break
                inner, part = f"{inner}[{self.checks.name(key)}]", part[key]
            is_code = callable(part) or issubclass(type(part), ModuleType | property | classmethod)
            if not (constant or (fixed and is_code)):
                self.checks.binding(inner, part)
            self._pending.append(part)

    def _hold(self, holder: Any) -> None:
        if id(holder) not in self._holders:
            self.checks.count(1)
            self._holders[id(holder)] = holder
            self._fresh.append(holder)

    def _hold_classes(self, kind: type) -> None:
        for base in (*kind.__mro__, *type.mro(type(kind))[:-2]) if type(kind) is not type else kind.__mro__:
            if self._origin_of_class(base) is not Origin.LIBRARY:
                self._hold(base)

    def _members(self, kind: type) -> dict[str, tuple[type, Any]]:
        """The attributes that a class and its bases define outside libraries, and who defines each."""
        bases = [base for base in kind.__mro__[::-1] if self._origin_of_class(base) is not Origin.LIBRARY]
        return {name: (base, value) for base in bases for name, value in vars(base).items()}

    def _class(self, kind: type) -> None:
        checks, members = self.checks, self._members(kind)
        fixed = self._origin_of_class(kind) is Origin.LAYERS
        for name, (base, value) in members.items():
            uses = self._attributes.get(name, set())
            if _is_special(name):
                wanted = callable(value) and name not in _ONLY_IF_NAMED
            else:
                wanted = Origin.USER in self._reflecting and not fixed
            if wanted or (uses and hasattr(type(value), "__get__")):
                uses = {READ}
            if uses and type(value) is not MemberDescriptorType:
                direct = type(value) in (FunctionType, property) or not hasattr(type(value), "__get__")
                direct = direct and getattr(kind, name, _MISSING) is value
                place = checks.attribute(kind, name) if direct else checks.item(vars(base), name)
                self._slot(place, value, uses, fixed)
        if not fixed:
            for name in self._optional - members.keys():
                checks.absent(name, vars(kind))

    def _instance(self, holder: Any) -> None:
        checks, kind = self.checks, type(holder)
        own: Any = {}
        with suppress(AttributeError):
            own = kind.__getattribute__(holder, "__dict__")
        is_module = issubclass(kind, ModuleType)
        origin = self._origin(own) if is_module else self._origin_of_class(kind)
        if is_module and origin is not Origin.USER:
            if origin is Origin.LAYERS or own.get("__name__") == _ENGINE:
                for name in self._attributes.keys() & own.keys():
                    self._slot(checks.item(own, name), own[name], self._attributes[name], fixed=True)
            return
        is_record = kind in (SimpleNamespace, FunctionType) or kind.__name__ == "Namespace"
        foreign = origin is Origin.LIBRARY and not is_record
        members = self._members(kind)
        values = dict(own)
        for name, (_, member) in members.items():
            if type(member) is MemberDescriptorType:
                values[name] = _MISSING
                with suppress(AttributeError):
                    values[name] = member.__get__(holder)
        everything = (Origin.USER in self._reflecting and not foreign) or issubclass(kind, np.ndarray)
        searched = Origin.LAYERS in self._reflecting and any(
            self._origin_of_class(base) is Origin.LAYERS for base in kind.__mro__
        )
        for name, value in values.items():
            uses = self._attributes.get(name, set())
            # A Module's search for its parameters takes no interest in what forward merely notes down.
            noted = uses and all(_only_writes(value, use) for use in uses)
            held = foreign and (issubclass(type(value), np.ndarray) or _is_generator(type(value)))
            if held or ((everything or (searched and not noted)) and not _is_special(name)):
                uses = {READ}
            if uses and value is _MISSING:
                checks.add(f"not hasattr({checks.name(holder)}, {checks.name(name)})")
            elif uses:
                hooked = "__getattribute__" in members or hasattr(type(getattr(kind, name, None)), "__set__")
                place = checks.item(own, name) if hooked and name in own else checks.attribute(holder, name)
                self._slot(place, value, uses)
        if (everything or searched) and not is_module:
            checks.length(own)
        elif not foreign:
            for name in ((members.keys() & self._attributes.keys()) | self._optional) - values.keys():
                if not _is_special(name) and any(use.action is Action.READ for use in self._attributes[name]):
                    checks.absent(name, own)

    def _origin_of_class(self, kind: type) -> Origin:
        name = kind.__module__
        return self._origin(getattr(sys.modules.get(name), "__dict__", {"__name__": name}))

    def _origin(self, scope: dict[str, Any]) -> Origin:
        return _origin(str(scope.get("__name__")), str(scope.get("__file__")), self._homes)


@functools.lru_cache(maxsize=1024)
def _origin(module: str, file: str, homes: frozenset[str]) -> Origin:
    package, _, rest = module.partition(".")
    if package == _ENGINE:
        return Origin.LAYERS if rest.partition(".")[0] in ("nn", "optim") else Origin.LIBRARY
    if "site-packages" in file or "dist-packages" in file:
        return Origin.USER if package in homes else Origin.LIBRARY
    standard = package in sys.stdlib_module_names and (file == "None" or file.startswith(_STANDARD_LIBRARY))
    return Origin.LIBRARY if standard or file.endswith((".so", ".pyd")) else Origin.USER


def _packages_of(f: Any) -> frozenset[str]:
    """Where `f`, under all its wrappers, is defined: the user's code, even if it is installed."""
    layers = {id(f): f}
    pending, packages = [f], {"__main__"}
    while pending:
        value = pending.pop()
        module = value.__globals__.get("__name__") if type(value) is FunctionType else type(value).__module__
        package = str(module).partition(".")[0]
        inner = [value.func] if isinstance(value, functools.partial) else _wrapped(value, package == _ENGINE)
        if not any(hasattr(part, "__name__") for part in inner):
            packages.add(package)
        pending += [layers.setdefault(id(part), part) for part in inner if id(part) not in layers]
    return frozenset(packages - {"numpy"})


def _wrapped(value: Any, closure: bool = True) -> list[Any]:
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
        for held in (cell.cell_contents for cell in value.__closure__ or () if cell != _EMPTY_CELL):
            found += filter(callable, held if type(held) in (list, tuple) else [held])
    return found


def _only_writes(value: Any, use: Use) -> bool:
    """Whether `use` is bookkeeping that cannot affect the result. Updating a Tensor or an array is not."""
    if use.action in (Action.READ, Action.ASSIGN):
        return use.action is Action.ASSIGN
    for key in use.keys:
        if type(value) not in _BUILT_IN:
            return False
        if (value := _item(value, key)) is _MISSING:
            return True
    if use.action is Action.INCREMENT:
        return isinstance(value, _NUMBERS)
    if use.action is Action.FILL or type(value) not in _BUILT_IN:
        return type(value) in _BUILT_IN
    return all(isinstance(item, _NUMBERS) for item in (value.values() if isinstance(value, dict) else value))


def _item(container: Any, key: Any) -> Any:
    with suppress(IndexError, TypeError):
        return container.get(key, _MISSING) if isinstance(container, dict) else container[key]
    return _MISSING


def _is_special(name: Any) -> bool:
    return type(name) is not str or (name.startswith("__") and name.endswith("__"))


def _is_generator(kind: type) -> bool:
    module = sys.modules.get("numpy.random")
    return issubclass(kind, random.Random) or (
        module is not None and issubclass(kind, module.Generator | module.RandomState | module.BitGenerator)
    )
