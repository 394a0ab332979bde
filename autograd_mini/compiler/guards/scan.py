"""Finding all that the code which runs can read or write, just before it runs."""

import array
import functools
import gc
import operator
import sys
import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from ...array.tensor import Tensor
from ...transforms.draws import is_generator, state_of
from .. import origins
from ..origins import Origin
from .attributes import Attributes
from .checks import ATOMS, Checks, Mention
from .names import names_in

_EMPTY_CELL = CellType()
_RECORDS = (object, SimpleNamespace, threading.local, *origins.LOCKS)
"""Classes in C whose objects have no state that matters, apart from their attributes."""


class Scan:
    """A walk from each piece of code that is entered, which adds a check for each thing that could change."""

    def __init__(self) -> None:
        self.checks = Checks()
        self._pending: list[tuple[Any, Mention]] = []
        self._follow = functools.partial(_queue, self._pending, self.checks)  # a method would make a cycle
        self.attributes = Attributes(self.checks, self._follow)
        self.generators: list[tuple[Any, Any, Mention]] = []  # each with the state in which it was found
        self.hidden: list[tuple[Any, Mention]] = []  # objects whose state cannot be compared
        self.scopes: dict[int, dict[str, Any]] = {}  # the globals of entered code
        self.seen: dict[int, Any] = {}
        self._waiting: dict[int, list[FunctionType]] = defaultdict(list)  # functions, until their code runs
        self._entered: set[int] = set()
        self._nested: set[int] = set()  # code within entered code

    def reach(self, values: Iterable[Any]) -> None:
        self._follow(values)
        while self._pending:
            value, self.checks.mention = self._pending.pop()
            if id(value) not in self.seen:
                self.seen[id(value)] = value
                self._visit(value)

    def enter(self, code: CodeType, scope: dict[str, Any], origin: Origin) -> None:
        names, checks, is_ours = names_in(code), self.checks, origin is Origin.LAYERS
        self._entered.add(id(code))
        self._nested.update(map(id, code.co_consts))
        self.scopes[id(scope)] = scope
        for name, uses in names.globals.items():
            checks.mention = Mention(name, code.co_filename, min(uses.values()))
            if is_ours:
                self._follow(filter(is_generator, [scope.get(name)]))
            elif name in scope:
                self._follow(checks.slot(checks.item(scope, name), scope[name], uses))
            else:
                checks.absent(name, checks.name(scope))
        for name in () if is_ours else names.imports:
            self._import(name, scope)
        own_name = {code.co_name: {(): code.co_firstlineno}}  # syntax calls __mul__ without naming it
        self.attributes.learn({**own_name, **names.attributes}, code.co_filename, origin)
        if names.reflects:
            self.attributes.reflect(origin)
        self.reach(())
        functions = self._waiting.pop(id(code), [])
        if not (functions or is_ours or id(code) in self._nested) and set(code.co_freevars) - {"__class__"}:
            # A closure from outside, held where the walk could not look. This search is slow, but rare.
            functions = [found for found in gc.get_referrers(code) if type(found) is FunctionType]
        for function in functions:
            self._function(function)
        self.reach(())

    def _import(self, name: str, scope: dict[str, Any]) -> None:
        """Follow each module that an import statement could mean, whether or not it is relative."""
        parts = str(scope.get("__package__")).split(".")
        meanings = [".".join(parts[:n] + [name]).strip(".") for n in range(len(parts) + 1)]
        self._follow(map(sys.modules.get, [name.partition(".")[0], *meanings]))
        if not any(map(sys.modules.get, meanings)):  # once it is imported, there is more to scan
            self.attributes.namespaces.setdefault(
                id(sys.modules), (sys.modules, len(sys.modules), self.checks.mention)
            )

    def _visit(self, value: Any) -> None:
        kind = type(value)
        if kind is FunctionType:
            if origins.of_scope(value.__globals__) not in origins.SCANNED:
                self._follow([*_callables(value), *map(vars(value).get, ("__wrapped__", "registry"))])
            elif id(value.__code__) in self._entered:
                self._function(value)
            else:
                self._waiting[id(value.__code__)].append(value)
            if origins.of_scope(value.__globals__) is Origin.USER:
                self.attributes.hold(value)
        elif issubclass(kind, type):
            self.attributes.hold_classes(value)
        elif issubclass(kind, ModuleType):
            if origins.of_scope(vars(value)) in (Origin.USER, Origin.STANDARD):
                self.attributes.hold(value)
        elif issubclass(kind, Tensor):
            if getattr(value, "__dict__", None) or origins.of_class(kind) is Origin.USER:
                self.attributes.hold(value)
        elif is_generator(value):
            self.generators.append((value, state_of(value), self.checks.mention))
        elif origins.of_class(kind) is Origin.ENGINE and not issubclass(kind, tuple | np.ndarray):
            self._follow([getattr(value, "func", None), getattr(value, "__wrapped__", None)])
        elif (is_pandas := origins.package(kind.__module__) == "pandas") and hasattr(kind, "iloc"):
            self.checks.table(value)
        elif not (is_pandas and hasattr(kind, "get_loc")):  # an Index never changes
            self._follow(self._contents(value))
            if kind in _RECORDS or not (origins.is_native(kind) or kind is np.memmap):
                self.attributes.hold(value)

    def _contents(self, value: Any) -> Iterable[Any]:
        """Guard the part of `value` that is written in C, and return the objects in that."""
        kind = origins.native_base(type(value))
        home = origins.package(kind.__module__)
        if issubclass(kind, np.ndarray):
            return self.checks.array(value)
        if issubclass(kind, np.generic):
            return [value.base]  # a record is a view of its array
        if issubclass(kind, tuple | frozenset):
            self.checks.count(len(value))
            return list(kind.__iter__(value))
        if issubclass(kind, list | set | deque):
            return self.checks.collection(value)
        if issubclass(kind, dict):
            return self.checks.mapping(value)
        if kind in _RECORDS or value is sys.stdout or value is sys.stderr:
            return []
        if issubclass(kind, bytearray | memoryview | array.array):
            self.checks.buffer(value)
        elif issubclass(kind, weakref.ref):
            return [weakref.ref.__call__(value)]
        elif kind in weakref.ProxyTypes:
            with suppress(AttributeError, ReferenceError):
                return [value.__dir__.__self__]
        elif kind in (operator.attrgetter, operator.methodcaller):  # they name attributes by strings
            self.attributes.reflect(Origin.USER)
        elif issubclass(kind, Iterator):
            self.hidden.append((value, self.checks.mention))
        elif "cython_function" in kind.__name__:
            if origins.package(value.__module__) not in origins.PURE:
                self.hidden.append((value, self.checks.mention))
        elif home in origins.PURE_STANDARD:  # a wrapper, such as a bound method, a partial or a cache
            inside = [part for part in gc.get_referents(value) if part is not type(value)]
            # What C calls is not seen to be called.
            calls = [part for part in inside if type(part) is BuiltinFunctionType and callable(value)]
            self.hidden += [(f, self.checks.mention) for f in calls if not origins.repeats(f, Origin.USER)]
            return inside
        elif home not in origins.PURE and not _is_value(kind):
            self.hidden.append((value, self.checks.mention))
        return []

    def _function(self, function: Any) -> None:
        checks, code = self.checks, function.__code__
        if origins.of_scope(function.__globals__) is Origin.LAYERS:
            self._follow(_callables(function))
            return
        checks.mention = Mention(code.co_name, code.co_filename, code.co_firstlineno)
        checks.binding(checks.attribute(function, "__code__"), code)  # notebooks reload it in place
        checks.mention = checks.mention._replace(name=f"{code.co_name}.__defaults__")
        for i, value in enumerate(function.__defaults__ or ()):
            self._follow(checks.slot(f"{checks.name(function)}.__defaults__[{i}]", value))
        for name, value in (function.__kwdefaults__ or {}).items():
            self._follow(checks.slot(f"{checks.name(function)}.__kwdefaults__[{checks.name(name)}]", value))
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            uses = names_in(code).cells.get(name) or {(): code.co_firstlineno}
            checks.mention = Mention(name, code.co_filename, min(uses.values()))
            self.seen[id(cell)] = cell
            if cell == _EMPTY_CELL:
                checks.add(f"{checks.name(cell)} == {checks.name(_EMPTY_CELL)}")
            elif name != "__class__":
                self._follow(checks.slot(checks.attribute(cell, "cell_contents"), cell.cell_contents, uses))


def _queue(pending: list[tuple[Any, Mention]], checks: Checks, values: Iterable[Any]) -> None:
    pending += [(value, checks.mention) for value in values if type(value) not in ATOMS]


def _callables(function: FunctionType) -> list[Any]:
    """What a library's closure passes its calls to. The rest of it is that library's own business."""
    held = [cell.cell_contents for cell in function.__closure__ or () if cell != _EMPTY_CELL]
    return [f for value in held for f in (value if type(value) in (list, tuple) else [value]) if callable(f)]


def _is_value(kind: Any) -> bool:
    """Whether its objects are hashed and compared by what they hold, as only immutable ones may be."""
    return kind.__hash__ is not None and kind.__eq__ is not object.__eq__
