"""Guarding attributes by name: one is guarded on every object that has it, if any code that ran mentions it."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from ...array.tensor import Tensor
from .. import origins
from ..origins import Origin
from .checks import MISSING, Checks, Mention
from .names import WHOLE, Uses


class Attributes:
    def __init__(self, checks: Checks, follow: Callable[[Iterable[Any]], None]) -> None:
        """`follow` is given the objects that attributes hold."""
        self.checks, self.follow = checks, follow
        self.mentions: dict[str, Mention] = {}
        self.namespaces: dict[int, tuple[Any, int, Mention]] = {}  # each with its size when it was found
        self._names: dict[str, Uses] = defaultdict(dict)
        self._reflecting: set[Origin] = set()
        self._holders: dict[int, tuple[Any, Mention]] = {}
        self._members: dict[type, dict[str, tuple[type, Any]]] = {}  # each with the base that defines it

    def learn(self, names: dict[str, Uses], file: str, origin: Origin) -> None:
        """Code in `file` is about to use these attributes, of objects that are held already or will be."""
        is_ours = origin is Origin.LAYERS
        new = {
            name: uses
            for name, uses in names.items()
            if uses.keys() - self._names[name].keys() and not (is_ours and _is_special(name))
        }
        for name, uses in new.items():
            self._names[name] |= uses
            if not is_ours:
                self.mentions.setdefault(name, Mention(name, file, min(uses.values())))
        if new:
            self._guard_all(new)

    def reflect(self, origin: Origin) -> None:
        """Code of this origin is about to use attributes that it does not name."""
        if origin not in self._reflecting:
            self._reflecting.add(origin)
            self._guard_all(self._names)

    def hold(self, holder: Any) -> None:
        if id(holder) not in self._holders:
            self.checks.count(1)
            self._holders[id(holder)] = holder, self.checks.mention
            self.hold_classes(type(holder))
            self._guard(holder, self._names)

    def hold_classes(self, kind: type) -> None:
        if kind not in self._members:
            bases = [base for base in kind.__mro__ if origins.of_class(base) in origins.SCANNED]
            members = {name: (base, value) for base in bases[::-1] for name, value in vars(base).items()}
            self._members[kind] = members
            self.follow(
                value for name, (_, value) in members.items() if _is_special(name) and callable(value)
            )
            for base in bases:
                self.hold_classes(base)
                self.hold(base)

    def _guard_all(self, names: dict[str, Uses]) -> None:
        for holder, mention in list(self._holders.values()):
            self.checks.mention = mention
            self._guard(holder, names)

    def _guard(self, holder: Any, names: dict[str, Uses]) -> None:
        if issubclass(type(holder), type):
            self._guard_class(holder, names)
        elif issubclass(type(holder), ModuleType):
            self._guard_module(holder, names)
        else:
            self._guard_instance(holder, names)

    def _slot(self, name: str, place: str, value: Any, uses: Uses) -> None:
        outer = self.checks.mention
        self.checks.mention = self.mentions.get(name) or outer._replace(name=name)
        self.follow(self.checks.slot(place, value, uses))
        self.checks.mention = outer

    def _watch_size(self, holder: Any, namespace: Any) -> None:
        self.namespaces.setdefault(id(holder), (namespace, len(namespace), self.checks.mention))

    def _guard_class(self, kind: type, names: dict[str, Uses]) -> None:
        checks, origin = self.checks, origins.of_class(kind)
        everything = origin is Origin.USER and origin in self._reflecting
        self._watch_size(kind, vars(kind))
        for name, (base, value) in self._members[kind].items():
            is_descriptor = hasattr(type(value), "__get__")
            is_fixed = type(value) is MemberDescriptorType or (is_descriptor and origin is Origin.LAYERS)
            uses = WHOLE if everything and not _is_special(name) else names.get(name)
            if uses and not is_fixed:
                is_plain = type(value) in (FunctionType, property) or not is_descriptor
                direct = is_plain and getattr(kind, name, MISSING) is value  # this also sees a later override
                self._slot(
                    name,
                    checks.attribute(kind, name) if direct else checks.item(vars(base), name),
                    value,
                    uses,
                )
        if everything:
            checks.add(f"len({checks.name(vars(kind))}) == {len(vars(kind))}")

    def _guard_module(self, module: ModuleType, names: dict[str, Uses]) -> None:
        checks, scope = self.checks, vars(module)
        everything = Origin.USER in self._reflecting and origins.of_scope(scope) is Origin.USER
        self._watch_size(module, scope)
        for name, value in list(scope.items()):
            is_code = callable(value) or type(value) is ModuleType  # following all these would never end
            if everything and not _is_special(name):
                checks.binding(checks.item(scope, name), value)
                self.follow([] if is_code else [value])
            if uses := names.get(name):
                self._slot(name, checks.item(scope, name), value, uses)
        if everything:
            checks.add(f"len({checks.name(scope)}) == {len(scope)}")

    def _guard_instance(self, holder: Any, names: dict[str, Uses]) -> None:
        checks, kind = self.checks, type(holder)
        members, (own, values) = self._members[kind], _state(holder)
        bases = {base: origins.of_class(base) for base in kind.__mro__ if not origins.is_native(base)}
        # The code of a pure package is not scanned, so it may read any attribute that it has set.
        is_foreign = any(origin is Origin.PURE and _sets_attributes(base) for base, origin in bases.items())
        everything = Origin.USER in self._reflecting
        is_searched = Origin.LAYERS in self._reflecting and Origin.LAYERS in bases.values()
        for name, value in values.items():
            unnamed = everything or (is_foreign and not callable(value))
            unnamed = unnamed or (is_searched and _may_hold_parameters(value))
            uses = WHOLE if unnamed and not _is_special(name) else names.get(name)
            if uses and value is MISSING:
                checks.add(f"not hasattr({checks.name(holder)}, {checks.name(name)})")
            elif uses:
                is_hooked = "__getattribute__" in members or hasattr(
                    type(getattr(kind, name, None)), "__set__"
                )
                direct = not is_hooked or name not in (own or ())
                self._slot(
                    name, checks.attribute(holder, name) if direct else checks.item(own, name), value, uses
                )
            elif callable(value) and (is_foreign or name == "__wrapped__"):
                self.follow([value])
        if bases.get(kind) is Origin.USER:
            checks.add(f"type({checks.name(holder)}) is {checks.name(kind)}")
        if own is None or bases.get(kind) is Origin.PURE:
            return
        self._watch_size(holder, own)
        namespace = checks.attribute(holder, "__dict__")
        if everything or is_searched:
            checks.add(f"len({namespace}) == {len(own)}")
            return
        # An attribute that is set later would hide the one that was found on the class.
        for name in names if "__getattr__" in members else members.keys() & names.keys():
            if names[name] and name not in values and not _is_special(name):
                checks.absent(name, namespace)


def _state(holder: Any) -> tuple[Any, dict[str, Any]]:
    """An object's `__dict__`, and all its attributes with those in slots, without calling `__getattr__`."""
    own, kind = None, type(holder)
    with suppress(AttributeError):
        own = origins.native_base(kind).__getattribute__(holder, "__dict__")  # type: ignore[call-arg]
    values = dict(own or {})
    slotted = [base for base in kind.__mro__ if "__slots__" in vars(base) and not issubclass(Tensor, base)]
    for name, member in (item for base in slotted for item in vars(base).items()):
        if type(member) is MemberDescriptorType and getattr(kind, name) is member:
            values[name] = MISSING
            with suppress(AttributeError):
                values[name] = member.__get__(holder)
    return own, values


def _sets_attributes(kind: type) -> bool:
    return "__init__" in vars(kind) or "__array_finalize__" in vars(kind)


def _may_hold_parameters(value: Any) -> bool:
    """A Module searches its attributes, but takes no interest in settings, or in what is only noted down."""
    sample = value if type(value) in (list, tuple) and value else [value]
    return not all(issubclass(type(item), (int, float, np.number, str, np.ndarray)) for item in sample)


def _is_special(name: Any) -> bool:
    return type(name) is not str or (name.startswith("__") and name.endswith("__"))
