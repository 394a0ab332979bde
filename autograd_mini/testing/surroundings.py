"""The objects that a user's function reads without being passed them: its `self`, its closure and its globals.

A model written as a class keeps its parameters there. To try other values we put them where it will look,
and afterwards put everything back.
"""

import functools
import operator
import os
import sys
import sysconfig
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from .. import Tensor, nn
from .differences import Array

LONGEST = 2000
"""A container with more members than this is taken for a data set, and is not looked into."""

_FOLDERS = [
    *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")),
    os.path.dirname(os.path.dirname(__file__)),
]
_LIBRARIES = tuple(folder + os.sep for folder in _FOLDERS)


class Slot(NamedTuple):
    """One place that holds a value."""

    name: str  # as the user would write it, such as layers[0].W
    value: Any
    holder: Any
    put: Callable[[Any], object] | None  # None for a place that cannot be changed, as in a tuple


class Surroundings:
    def __init__(self, roots: Mapping[str, Any]) -> None:
        self.slots: list[Slot] = []
        self.objects: dict[int, Any] = {}
        waiting = deque(roots.items())
        while waiting:  # breadth first, so that each value is met under its shortest name first
            name, value = waiting.popleft()
            if id(value) not in self.objects:
                self.objects[id(value)] = value
                members = list(_members(name, value))
                self.slots += members
                waiting += [(slot.name, slot.value) for slot in members]

    def slots_of(self, value: Any) -> list[Slot]:
        return [slot for slot in self.slots if slot.value is value]

    def arrays(self) -> list[Array]:
        return [value for value in self.objects.values() if type(value) is np.ndarray]

    def snapshot(self, largest: int) -> Callable[[], None]:
        """A function that brings back the present state, with the contents of arrays of up to `largest` entries."""
        undos = [
            functools.partial(slot.put, slot.value) for slot in self.slots if _is_variable(slot) and slot.put
        ]
        undos += filter(None, (_undo(value, largest) for value in self.objects.values()))

        def restore() -> None:
            for undo in undos:
                undo()

        return restore


def substitute(slots: Iterable[Slot], replacements: Mapping[int, Any]) -> None:
    """Give each slot the replacement for its value, which is looked up by `id`. Tuples are rebuilt."""

    def replaced(value: Any) -> Any:
        if not isinstance(value, tuple) or len(value) > LONGEST:
            return replacements.get(id(value), value)
        members = list(map(replaced, value))
        return value if all(map(operator.is_, members, value)) else getattr(value, "_make", tuple)(members)

    for slot in slots:
        if slot.put and (new := replaced(slot.value)) is not slot.value:
            slot.put(new)


def _is_variable(slot: Slot) -> bool:
    return isinstance(slot.holder, types.FunctionType | types.ModuleType)


def _undo(value: Any, largest: int) -> Any:
    """A call that gives `value` its present contents again, or None if it has none to lose."""
    if isinstance(value, Tensor):
        is_state = value.size <= largest and value.is_leaf
        return functools.partial(setattr, value, "data", value.detach()) if is_state else None
    if type(value) is np.ndarray:
        is_state = value.size <= largest and value.flags.writeable
        return functools.partial(np.copyto, value, value.copy()) if is_state else None
    if isinstance(value, np.random.Generator):
        return functools.partial(setattr, value.bit_generator, "state", value.bit_generator.state)
    if isinstance(value, np.random.RandomState):
        return functools.partial(value.set_state, value.get_state(legacy=False))
    if isinstance(value, list) and len(value) <= LONGEST:
        return functools.partial(value.__setitem__, slice(None), value.copy())
    contents = vars(value) if _is_model(value) else value
    if isinstance(contents, dict) and len(contents) <= LONGEST:
        return functools.partial(_refill, contents, dict(contents))
    return None


def _refill(contents: dict[Any, Any], saved: dict[Any, Any]) -> None:
    contents.clear()
    contents.update(saved)


def is_users(filename: str | None) -> bool:
    return not (filename or "").startswith(_LIBRARIES)


def _is_model(value: Any) -> bool:
    """Whether this is an instance whose attributes are the user's business, unlike those of a logger or a figure."""
    if isinstance(value, nn.Module | types.SimpleNamespace):
        return True
    if isinstance(value, type | types.FunctionType | types.MethodType | types.ModuleType | dict | list):
        return False
    # Under pytest or a debugger, __main__ is the tool's file, but the classes that claim it are still the user's.
    module = None if type(value).__module__ == "__main__" else sys.modules.get(type(value).__module__)
    return hasattr(value, "__dict__") and is_users(getattr(module, "__file__", None))


def _members(name: str, value: Any) -> Iterator[Slot]:
    def entries(contents: Any, keys: Iterable[Any], label: Callable[[Any], str]) -> Iterator[Slot]:
        for key in keys:
            put = None if isinstance(contents, tuple) else functools.partial(contents.__setitem__, key)
            yield Slot(label(key), contents[key], value, put)

    if isinstance(value, dict | list | tuple):
        keys = value if isinstance(value, dict) else range(len(value))
        yield from entries(value, keys if len(value) <= LONGEST else (), lambda key: f"{name}[{key!r}]")
    elif isinstance(value, types.MethodType):
        yield from (Slot("", part, value, None) for part in (value.__self__, value.__func__))
    elif isinstance(value, functools.partial):
        yield from (Slot(name, part, value, None) for part in (value.func, value.args, value.keywords))
    elif isinstance(value, types.FunctionType) and is_users(value.__code__.co_filename):
        yield from entries(
            value.__globals__, [n for n in _names(value.__code__) if n in value.__globals__], str
        )
        for variable, cell in zip(value.__code__.co_freevars, value.__closure__ or ()):
            if cell != types.CellType():  # not empty
                yield Slot(
                    variable, cell.cell_contents, value, functools.partial(setattr, cell, "cell_contents")
                )
    elif isinstance(value, types.ModuleType):
        if hasattr(value, "__file__") and is_users(value.__file__):
            yield from entries(vars(value), [key for key in vars(value) if not key.startswith("__")], str)
    elif _is_model(value):
        yield from entries(vars(value), vars(value), lambda key: f"{name}.{key}" if name else key)
        for cls in type(value).__mro__:  # methods may read globals
            methods = (member for member in vars(cls).values() if isinstance(member, types.FunctionType))
            yield from (Slot("", method, cls, None) for method in methods)


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)
