"""Finding everything that a function can read, without running it."""

import array
import functools
import operator
import random
import sys
import weakref
from collections import ChainMap, Counter, OrderedDict, UserDict, UserList, defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import (
    BuiltinMethodType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, cast

import numpy as np

from ...array.tensor import Tensor
from .bytecode import FILLERS, READ, Action, Use, names_in
from .checks import ATOMS, Checks
from .origins import EMPTY_CELL, ENGINE, Origin, Origins, wrapped

_MISSING: Any = object()
_NO_DICT: Any = MappingProxyType({})
_NUMBERS = (int, float, np.number)
_BUILT_IN = (list, tuple, dict, set, deque, Counter, defaultdict, OrderedDict)
_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))
_WRAP_A_CONTAINER = (UserDict, UserList, ChainMap, weakref.WeakKeyDictionary, weakref.WeakValueDictionary)
_CONSTRUCTORS = ("__init__", "__new__", "__post_init__")
# Syntax can call any other special method without naming it.
_ONLY_IF_NAMED = {
    *_CONSTRUCTORS,
    *("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__", "__hash__", "__repr__", "__str__"),
    *("__del__", "__getstate__", "__setstate__", "__reduce__", "__replace__", "__init_subclass__"),
}


class Scan:
    """A walk from `f` and its static arguments, which adds a check for each thing that could change.

    Attributes go by name: one is guarded on every object that has it, if any reached code reads that name.
    """

    def __init__(self, f: Any, arguments: Iterable[Any]) -> None:
        self.checks = Checks()
        self.generators: list[Any] = []
        self.unseeded: dict[str, bool] = {}
        self._calls_next = self._reached_iterator = False
        self._origins = Origins(f)
        self._attributes: dict[str, set[Use]] = defaultdict(set)
        self._optional: set[str] = set()
        self._reflecting: set[Origin] = set()
        self._seen: dict[int, Any] = {}
        self._holders: dict[int, Any] = {}  # whatever has attributes
        self._fresh: list[Any] = []
        self._members: dict[type, dict[str, tuple[type, Any]]] = {}  # each with the base that defines it
        self._pending = [f, *arguments]
        self._learned = False
        while self._pending:
            while self._pending:
                self._visit(self._pending.pop())
            # A name that was not known before may be an attribute of an object that was.
            holders = list(self._holders.values()) if self._learned else self._fresh
            self._learned, self._fresh = False, []
            for holder in holders:
                self._class(holder) if issubclass(type(holder), type) else self._instance(holder)

    @property
    def advances_iterator(self) -> bool:
        return self._calls_next and self._reached_iterator

    def reached(self, value: Any) -> bool:
        return id(value) in self._seen

    def _visit(self, value: Any) -> None:
        kind = type(value)
        if kind in ATOMS or id(value) in self._seen or kind is Tensor or kind is np.ufunc:
            return
        self._seen[id(value)] = value
        if issubclass(kind, type):
            self._hold_classes(value)
            for base in self._origins.bases(value):
                self._pending += [vars(base).get(name) for name in _CONSTRUCTORS]
        elif (
            kind is FunctionType
            and (origin := self._origins.of_scope(value.__globals__)) is not Origin.LIBRARY
        ):
            self._function(value, origin)
        elif issubclass(kind, np.generic):
            self._pending.append(value.base)  # a record is a view of its array
        elif issubclass(kind, Tensor):
            if getattr(value, "__dict__", None) or self._origins.of_class(kind) is Origin.USER:
                self._hold(value)
        elif issubclass(kind, weakref.ref):
            self._pending.append(weakref.ref.__call__(value))
        elif kind in weakref.ProxyTypes:
            with suppress(AttributeError, ReferenceError):
                self._pending.append(value.__dir__.__self__)
        elif kind in (operator.attrgetter, operator.methodcaller):  # they name attributes by strings
            self._reflecting.add(Origin.USER)
            self._learned = True
        elif _is_generator(kind):
            self.generators.append(value)
        elif str(kind.__module__).startswith("pandas") and hasattr(kind, "iloc"):
            self.checks.table(value)
        else:
            inside = self._contents(value)
            if not ATOMS.issuperset(map(type, inside)):
                self._pending += inside
            if kind not in _BUILT_IN and kind is not np.ndarray and kind is not FunctionType:
                self._hold(value)

    def _contents(self, value: Any) -> list[Any]:
        kind = type(value)
        if issubclass(kind, np.ndarray):
            return self.checks.array(value)
        if issubclass(kind, tuple | frozenset):
            self.checks.count(len(value))
            return list(value)
        if issubclass(kind, list | set | deque):
            return self.checks.collection(value)
        if issubclass(kind, dict | MappingProxyType):
            return self.checks.mapping(value)
        if issubclass(kind, bytearray | memoryview | array.array):
            self.checks.buffer(value)
        elif issubclass(kind, functools.partial):
            is_ours = kind.__module__.partition(".")[0] == ENGINE  # a transform, which binds no arguments
            return [value.func] if is_ours else [value.func, value.args, value.keywords]
        elif kind in (BuiltinMethodType, MethodWrapperType):
            self._calls_next |= value.__name__ in ("__next__", "send")
            only_fills = value.__name__ in FILLERS and type(value.__self__) in _BUILT_IN
            return [] if only_fills else [value.__self__]
        elif kind is FunctionType and type(vars(value).get("registry")) is MappingProxyType:
            return [value.registry]  # of functools.singledispatch
        elif kind in _VIEWS:
            return [value.mapping]
        elif issubclass(kind, Iterator) and self._origins.of_class(kind) is Origin.LIBRARY:
            self._reached_iterator = True
        return wrapped(value)

    def _function(self, function: Any, origin: Origin) -> None:
        checks, code, scope = self.checks, function.__code__, function.__globals__
        names, fixed = names_in(code), origin is Origin.LAYERS
        if not fixed:
            checks.binding(checks.attribute(function, "__code__"), code)  # notebooks reload it in place
            self._calls_next |= "next" in names.globals or "__next__" in names.attributes
            for name, certain in names.unseeded.items():
                self.unseeded[name] = certain or self.unseeded.get(name, False)
        for name, uses in names.globals.items():
            if fixed and isinstance(scope.get(name), type):
                continue  # named for isinstance; its constructor has nothing of the user's to read
            if name in scope:
                self._slot(checks.item(scope, name), scope[name], uses, fixed)
            elif name not in function.__builtins__:
                checks.absent(name, checks.name(scope))
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            if cell == EMPTY_CELL:
                checks.add(f"{checks.name(cell)} == {checks.name(EMPTY_CELL)}")
            elif name != "__class__":
                uses = names.variables.get(name, set())
                self._slot(checks.attribute(cell, "cell_contents"), cell.cell_contents, uses)
        positional = () if fixed else code.co_varnames[: code.co_argcount][::-1]
        for i, (name, value) in enumerate(zip(positional, (function.__defaults__ or ())[::-1])):
            place = f"{checks.name(function)}.__defaults__[{-1 - i}]"
            self._slot(place, value, names.variables.get(name, ()))
        for name, value in ({} if fixed else function.__kwdefaults__ or {}).items():
            place = f"{checks.name(function)}.__kwdefaults__[{checks.name(name)}]"
            self._slot(place, value, names.variables.get(name, ()))
        for name, level in names.imports:
            package = (scope.get("__package__") or "").rsplit(".", level - 1)[0] if level else ""
            name = f"{package}.{name}".strip(".")
            if name not in sys.modules and self._origins.of_scope(scope) is Origin.USER:
                checks.absent(name, checks.name(sys.modules))  # once f has imported it, there is more to scan
            self._pending += [sys.modules.get(name), sys.modules.get(name.partition(".")[0])]
        for name, uses in names.attributes.items():
            if not (fixed and _is_special(name)):
                self._learned |= not uses <= self._attributes[name]
                self._attributes[name] |= uses
        if not names.optional <= self._optional or (names.reflects and origin not in self._reflecting):
            self._learned = True
            self._optional |= names.optional
            self._reflecting |= {origin} if names.reflects else set()
        self._pending += wrapped(function, closure=False)
        if vars(function):
            self._hold(function)

    def _slot(self, place: str, value: Any, uses: Iterable[Use], fixed: bool = False) -> None:
        """Guard what `uses` read of the `value` that the expression `place` gives, unless it is `fixed` code."""
        for use in uses:
            if _only_writes(value, use):
                continue
            inner, part = place, value
            for key in use.keys:
                if type(part) not in (dict, list, tuple) or _item(part, key) is _MISSING:
                    break
                inner, part = f"{inner}[{self.checks.name(key)}]", part[key]
            is_code = callable(part) or issubclass(type(part), ModuleType | property | classmethod)
            if not (fixed and is_code):
                self.checks.binding(inner, part)
            self._pending.append(part)

    def _hold(self, holder: Any) -> None:
        if id(holder) not in self._holders:
            self.checks.count(1)
            self._holders[id(holder)] = holder
            self._fresh.append(holder)
            self._hold_classes(type(holder))

    def _hold_classes(self, kind: type) -> None:
        if kind not in self._members:
            bases = self._origins.bases(kind)
            self._members[kind] = {
                name: (base, value) for base in bases[::-1] for name, value in vars(base).items()
            }
            for base in bases + self._origins.bases(type(kind)):
                self._hold(base)
                self._hold_classes(base)

    def _class(self, kind: type) -> None:
        checks, members = self.checks, self._members[kind]
        fixed = self._origins.of_class(kind) is Origin.LAYERS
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
                checks.absent(name, checks.name(vars(kind)))

    def _instance(self, holder: Any) -> None:
        checks, kind = self.checks, type(holder)
        members, (own, values) = self._members[kind], _state(holder, self._members[kind])
        is_module = issubclass(kind, ModuleType)
        origin = self._origins.of_scope(own) if is_module else self._origins.of_class(kind)
        if is_module and origin is not Origin.USER:
            if origin is Origin.LAYERS or own.get("__name__") == ENGINE:
                for name in self._attributes.keys() & own.keys():
                    self._slot(checks.item(own, name), own[name], self._attributes[name], fixed=True)
            return
        is_record = kind in (SimpleNamespace, FunctionType) or kind.__name__ == "Namespace"
        foreign = origin is Origin.LIBRARY and not is_record
        everything = (Origin.USER in self._reflecting and not foreign) or issubclass(kind, np.ndarray)
        searched = Origin.LAYERS in self._reflecting and any(
            self._origins.of_class(base) is Origin.LAYERS for base in kind.__mro__
        )
        for name, value in values.items():
            uses = self._attributes.get(name, set())
            if (
                (everything and not _is_special(name))
                or (searched and _may_hold_parameters(value, uses))
                or (foreign and (issubclass(type(value), np.ndarray) or _is_generator(type(value))))
                or (issubclass(kind, _WRAP_A_CONTAINER) and name in ("data", "maps"))
            ):
                uses = {READ}
            if uses and value is _MISSING:
                checks.add(f"not hasattr({checks.name(holder)}, {checks.name(name)})")
            elif uses:
                hooked = "__getattribute__" in members or hasattr(type(getattr(kind, name, None)), "__set__")
                place = checks.item(own, name) if hooked and name in own else checks.attribute(holder, name)
                self._slot(place, value, uses)
        if origin is Origin.USER and not is_module:
            checks.add(f"type({checks.name(holder)}) is {checks.name(kind)}")
        if foreign or own is _NO_DICT:
            return
        namespace = checks.attribute(holder, "__dict__")
        if everything or searched:
            checks.add(f"len({namespace}) == {len(own)}")
            return
        for name in ((members.keys() & self._attributes.keys()) | self._optional) - values.keys():
            uses = self._attributes[name]
            if not _is_special(name) and not all(
                _only_writes(members.get(name, (kind, None))[1], use) for use in uses
            ):
                checks.absent(name, namespace)


def _state(holder: Any, members: dict[str, tuple[type, Any]]) -> tuple[Any, dict[str, Any]]:
    """An object's `__dict__`, and all its attributes with those in slots, without calling `__getattr__`."""
    own, kind = _NO_DICT, cast(Any, type(holder))
    with suppress(AttributeError):
        own = kind.__getattribute__(holder, "__dict__")
    values = dict(own)
    for name, (_, member) in members.items():
        if type(member) is MemberDescriptorType:
            values[name] = _MISSING
            with suppress(AttributeError):
                values[name] = member.__get__(holder)
    return own, values


def _may_hold_parameters(value: Any, uses: set[Use]) -> bool:
    """A Module searches its attributes, but takes no interest in settings, or in what is only noted down."""
    if uses and all(_only_writes(value, use) for use in uses):
        return False
    sample = value if type(value) in (list, tuple) and value else [value]
    return not all(issubclass(type(item), (*_NUMBERS, str, np.ndarray)) for item in sample)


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
        module is not None
        and issubclass(kind, (module.Generator, module.RandomState, module.BitGenerator, module.SeedSequence))
    )
