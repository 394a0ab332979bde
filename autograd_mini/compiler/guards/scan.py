"""Finding all that the code which runs can read or write, just before it runs."""

import array
import gc
import operator
import sys
import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from ...array.tensor import Tensor
from ...transforms.draws import is_generator, state_of
from .. import origins
from ..origins import SCANNED, Origin
from .checks import ATOMS, Checks, Mention
from .names import Uses, names_in

_MISSING: Any = object()
_EMPTY_CELL = CellType()
_RECORDS = (object, SimpleNamespace, threading.local, *origins.LOCKS)
_WHOLE: Uses = {(): 0}


class Scan:
    """A walk from each piece of code that is entered, which adds a check for each thing that could change.

    Attributes go by name: one is guarded on every object that has it, if any entered code mentions that name.
    """

    def __init__(self) -> None:
        self.checks = Checks()
        self.generators: list[tuple[Any, Any, Mention]] = []  # each with the state in which it was found
        self.hidden: list[tuple[Any, Mention]] = []  # objects whose state cannot be compared
        self.namespaces: dict[int, tuple[Any, int, Mention]] = {}  # each with its size when it was found
        self.scopes: dict[int, dict[str, Any]] = {}  # the globals of entered code
        self.seen: dict[int, Any] = {}
        self.mentions: dict[str, Mention] = {}  # of attributes
        self._attributes: dict[str, Uses] = defaultdict(dict)
        self._reflecting: set[Origin] = set()
        self._functions: dict[int, list[FunctionType]] = defaultdict(list)  # by their code, until it runs
        self._entered: set[int] = set()
        self._nested: set[int] = set()
        self._holders: dict[int, tuple[Any, Mention]] = {}  # whatever has attributes
        self._members: dict[type, dict[str, tuple[type, Any]]] = {}  # each with the base that defines it
        self._pending: list[tuple[Any, Mention]] = []

    def reach(self, values: Iterable[Any]) -> None:
        self._follow(values)
        while self._pending:
            value, self.checks.mention = self._pending.pop()
            if id(value) not in self.seen:
                self.seen[id(value)] = value
                self._visit(value)

    def enter(self, code: CodeType, scope: dict[str, Any], origin: Origin) -> None:
        names, checks, fixed = names_in(code), self.checks, origin is Origin.LAYERS
        self._entered.add(id(code))
        self._nested.update(map(id, code.co_consts))
        for name, uses in names.globals.items():
            checks.mention = Mention(name, code.co_filename, min(uses.values()))
            if fixed:
                self._follow(value for value in [scope.get(name)] if is_generator(value))
            elif name in scope:
                self._slot(checks.item(scope, name), scope[name], uses)
            else:
                checks.absent(name, checks.name(scope))
        self.scopes[id(scope)] = scope
        for name in () if fixed else names.imports:
            self._import(name, scope)
        learnt = {code.co_name: {(): code.co_firstlineno}, **names.attributes}  # syntax calls __mul__ unnamed
        learnt = {name: uses for name, uses in learnt.items() if not (fixed and _is_special(name))}
        learnt = {name: uses for name, uses in learnt.items() if uses.keys() - self._attributes[name].keys()}
        for name, uses in learnt.items():
            self._attributes[name] |= uses
            if not fixed:
                self.mentions.setdefault(name, Mention(name, code.co_filename, min(uses.values())))
        reflects = names.reflects and origin not in self._reflecting
        self._reflecting |= {origin} if reflects else set()
        for holder, checks.mention in list(self._holders.values()) if learnt or reflects else ():
            self._guard(holder, self._attributes if reflects else learnt)
        self.reach(())
        functions = self._functions.pop(id(code), [])
        if not (functions or fixed or id(code) in self._nested) and set(code.co_freevars) - {"__class__"}:
            functions = [found for found in gc.get_referrers(code) if type(found) is FunctionType]
        for function in functions:
            self._function(function)
        self.reach(())

    def _follow(self, values: Iterable[Any]) -> None:
        mention = self.checks.mention
        self._pending += [(value, mention) for value in values if type(value) not in ATOMS]

    def _import(self, name: str, scope: dict[str, Any]) -> None:
        """Follow each module that an import statement could mean, whether or not it is relative."""
        parts = str(scope.get("__package__")).split(".")
        meanings = [".".join(parts[:n] + [name]).strip(".") for n in range(len(parts) + 1)]
        self._follow(map(sys.modules.get, [name.partition(".")[0], *meanings]))
        if not any(map(sys.modules.get, meanings)):  # once it is imported, there is more to scan
            self.namespaces.setdefault(id(sys.modules), (sys.modules, len(sys.modules), self.checks.mention))

    def _visit(self, value: Any) -> None:
        kind = type(value)
        if kind is FunctionType:
            if origins.of_scope(value.__globals__) not in SCANNED:
                self._follow([*_callables(value), *map(vars(value).get, ("__wrapped__", "registry"))])
            elif id(value.__code__) in self._entered:
                self._function(value)
            else:
                self._functions[id(value.__code__)].append(value)
            if vars(value) and origins.of_scope(value.__globals__) is Origin.USER:
                self._hold(value)
        elif issubclass(kind, type):
            self._hold_classes(value)
        elif issubclass(kind, ModuleType):
            if origins.of_scope(vars(value)) in (Origin.USER, Origin.STANDARD):
                self._hold(value)
        elif issubclass(kind, Tensor):
            if getattr(value, "__dict__", None) or origins.of_class(kind) is Origin.USER:
                self._hold(value)
        elif is_generator(value):
            self.generators.append((value, state_of(value), self.checks.mention))
        elif origins.of_class(kind) is Origin.ENGINE and not issubclass(kind, tuple | np.ndarray):
            self._follow([getattr(value, "func", None), getattr(value, "__wrapped__", None)])
        elif origins.package(kind.__module__) == "pandas" and hasattr(kind, "iloc"):
            self.checks.table(value)
        elif not (
            origins.package(kind.__module__) == "pandas" and hasattr(kind, "get_loc")
        ):  # labels are fixed
            self._follow(self._contents(value))
            if not origins.is_native(kind) or kind in _RECORDS:
                self._hold(value)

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
            self._reflecting.add(Origin.USER)
            for holder, _ in list(self._holders.values()):
                self._guard(holder, self._attributes)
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
        for i, value in enumerate(function.__defaults__ or ()):
            self._slot(f"{checks.name(function)}.__defaults__[{i}]", value)
        for name, value in (function.__kwdefaults__ or {}).items():
            self._slot(f"{checks.name(function)}.__kwdefaults__[{checks.name(name)}]", value)
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            uses = names_in(code).cells.get(name) or {(): code.co_firstlineno}
            checks.mention = Mention(name, code.co_filename, min(uses.values()))
            self.seen[id(cell)] = cell
            if cell == _EMPTY_CELL:
                checks.add(f"{checks.name(cell)} == {checks.name(_EMPTY_CELL)}")
            elif name != "__class__":
                self._slot(checks.attribute(cell, "cell_contents"), cell.cell_contents, uses)

    def _slot(self, place: str, value: Any, uses: Uses = _WHOLE) -> None:
        """Guard what `uses` read of the `value` that the expression `place` gives."""
        for keys in uses:
            inner, part = place, value
            for key in keys if type(value) in (dict, list, tuple) else ():
                if type(part) not in (dict, list, tuple) or _item(part, key) is _MISSING:
                    break
                inner, part = f"{inner}[{self.checks.name(key)}]", part[key]
            self.checks.binding(inner, part)
            self._follow([part])

    def _hold(self, holder: Any) -> None:
        if id(holder) not in self._holders:
            self.checks.count(1)
            self._holders[id(holder)] = holder, self.checks.mention
            self._hold_classes(type(holder))
            self._guard(holder, self._attributes)

    def _hold_classes(self, kind: type) -> None:
        if kind not in self._members:
            bases = [base for base in kind.__mro__ if origins.of_class(base) in SCANNED]
            self._members[kind] = {name: (b, value) for b in bases[::-1] for name, value in vars(b).items()}
            self._follow(
                v for name, (_, v) in self._members[kind].items() if _is_special(name) and callable(v)
            )
            for base in bases:
                self._hold_classes(base)
                self._hold(base)

    def _guard(self, holder: Any, names: dict[str, Uses]) -> None:
        """Guard the attributes of `holder` that are among `names`, or that code may use without naming."""
        outer = self.checks.mention
        is_class = issubclass(type(holder), type)
        for name, place, value, uses in (self._of_class if is_class else self._of_instance)(holder, names):
            self.checks.mention = self.mentions.get(name) or outer._replace(name=name)
            self._slot(place, value, uses)
        self.checks.mention = outer

    def _of_class(self, kind: type, names: dict[str, Uses]) -> Iterator[tuple[str, str, Any, Uses]]:
        checks, fixed = self.checks, origins.of_class(kind) is Origin.LAYERS
        everything = Origin.USER in self._reflecting and origins.of_class(kind) is Origin.USER
        self.namespaces.setdefault(id(kind), (vars(kind), len(vars(kind)), checks.mention))
        for name, (base, value) in self._members[kind].items():
            is_descriptor = hasattr(type(value), "__get__")
            if type(value) is MemberDescriptorType or (
                is_descriptor and origins.of_class(base) is Origin.LAYERS and fixed
            ):
                continue
            if uses := _WHOLE if everything and not _is_special(name) else names.get(name):
                direct = type(value) in (FunctionType, property) or not is_descriptor
                direct = direct and getattr(kind, name, _MISSING) is value
                yield (
                    name,
                    checks.attribute(kind, name) if direct else checks.item(vars(base), name),
                    value,
                    uses,
                )
        if everything:
            checks.add(f"len({checks.name(vars(kind))}) == {len(vars(kind))}")

    def _of_instance(self, holder: Any, names: dict[str, Uses]) -> Iterator[tuple[str, str, Any, Uses]]:
        checks, kind = self.checks, type(holder)
        members, (own, values) = self._members[kind], _state(holder)
        bases = {base: origins.of_class(base) for base in kind.__mro__ if not origins.is_native(base)}
        # The code of a pure package is not scanned, so it may read any attribute of its objects.
        foreign = any(
            o is Origin.PURE and vars(base).keys() & {"__init__", "__array_finalize__"}
            for base, o in bases.items()
        )
        if issubclass(kind, np.memmap):  # it has been compared as an array
            return
        is_module = issubclass(kind, ModuleType)
        everything = Origin.USER in self._reflecting
        if is_module:
            everything = everything and origins.of_scope(own) is Origin.USER
        searched = Origin.LAYERS in self._reflecting and Origin.LAYERS in bases.values()
        for name, value in values.items():
            unnamed = (
                everything or (foreign and not callable(value)) or (searched and _may_hold_parameters(value))
            )
            uses = _WHOLE if unnamed and not _is_special(name) else names.get(name)
            if is_module and name not in self._attributes and (callable(value) or type(value) is ModuleType):
                if uses:  # following these would lead to every module that is loaded
                    checks.binding(checks.item(own, name), value)
            elif uses and value is _MISSING:
                checks.add(f"not hasattr({checks.name(holder)}, {checks.name(name)})")
            elif uses:
                hooked = "__getattribute__" in members or hasattr(type(getattr(kind, name, None)), "__set__")
                place = (
                    checks.item(own, name)
                    if hooked and name in (own or ())
                    else checks.attribute(holder, name)
                )
                yield name, place, value, uses
            elif foreign or name == "__wrapped__":
                self._follow([value] if callable(value) else [])
        if bases.get(kind) is Origin.USER:
            checks.add(f"type({checks.name(holder)}) is {checks.name(kind)}")
        if own is None or bases.get(kind) is Origin.PURE:
            return
        self.namespaces.setdefault(id(holder), (own, len(own), checks.mention))
        namespace = checks.attribute(holder, "__dict__")
        if everything or searched:
            checks.add(f"len({namespace}) == {len(own)}")
            return
        shadows = names if "__getattr__" in members or "__getattr__" in own else members.keys() & names.keys()
        for name in shadows:
            if names[name] and name not in values and not _is_special(name):
                checks.absent(name, namespace)


def _state(holder: Any) -> tuple[Any, dict[str, Any]]:
    """An object's `__dict__`, and all its attributes with those in slots, without calling `__getattr__`."""
    own, kind = None, type(holder)
    with suppress(AttributeError):
        own = origins.native_base(kind).__getattribute__(holder, "__dict__")  # type: ignore[call-arg]
    values = dict(own or {})
    for base in kind.__mro__:
        for name, member in (
            vars(base).items() if "__slots__" in vars(base) and not issubclass(Tensor, base) else ()
        ):
            if type(member) is MemberDescriptorType and getattr(kind, name) is member:
                values[name] = _MISSING
                with suppress(AttributeError):
                    values[name] = member.__get__(holder)
    return own, values


def _callables(function: FunctionType) -> list[Any]:
    """What a library's closure passes its calls to. The rest of it is that library's own business."""
    held = [cell.cell_contents for cell in function.__closure__ or () if cell != _EMPTY_CELL]
    return [f for value in held for f in (value if type(value) in (list, tuple) else [value]) if callable(f)]


def _may_hold_parameters(value: Any) -> bool:
    """A Module searches its attributes, but takes no interest in settings, or in what is only noted down."""
    sample = value if type(value) in (list, tuple) and value else [value]
    return not all(issubclass(type(item), (int, float, np.number, str, np.ndarray)) for item in sample)


def _is_value(kind: Any) -> bool:
    """Whether its objects are hashed and compared by what they hold, as only immutable ones may be."""
    return kind.__hash__ is not None and kind.__eq__ is not object.__eq__


def _item(container: Any, key: Any) -> Any:
    with suppress(LookupError, TypeError):
        return container[key]
    return _MISSING


def _is_special(name: Any) -> bool:
    return type(name) is not str or (name.startswith("__") and name.endswith("__"))
