"""Conditions that say "this has not changed", joined into one flat generated function."""

import operator
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from keyword import iskeyword
from typing import Any, NamedTuple

import numpy as np

from .names import WHOLE, Uses

MAX_CHECKS = 50_000
MAX_ENTRIES = 1_000_000
MAX_BYTES = 1 << 30
ATOMS = frozenset({bool, int, float, complex, str, bytes, type(None)})
MISSING: Any = object()

_UNROLLED = 8  # items; a longer container is compared by a loop in C
_COPIED = 2048  # bytes; a larger array is compared where it lies


class Mention(NamedTuple):
    """A name in the user's source, for a warning to point at."""

    name: str
    file: str
    line: int


class TooMuch(Exception):
    """More state than can be compared on every call."""


class Checks:
    """Users' objects, keys and names enter the source only as constants, or as plain identifiers."""

    def __init__(self) -> None:
        self.mention = Mention("an argument", "", 0)  # what led to the conditions that are being added
        self._conditions: dict[str, Mention] = {}
        self.constants: dict[str, Any] = {}
        self._names: dict[int, str] = {}
        self._entries = self._bytes = 0
        self.memories: list[Any] = []  # arrays and buffers that the function could write to

    def name(self, value: Any) -> str:
        """The name of `value` in the generated source."""
        if id(value) not in self._names:
            name = self._names[id(value)] = f"g{len(self._names)}"
            self.constants[name] = value
        return self._names[id(value)]

    def item(self, holder: Any, key: Any) -> str:
        return f"{self.name(holder)}[{self.name(key)}]"

    def attribute(self, holder: Any, name: str) -> str:
        if type(name) is str and name.isascii() and name.isidentifier() and not iskeyword(name):
            return f"{self.name(holder)}.{name}"
        return f"getattr({self.name(holder)}, {self.name(name)})"

    def add(self, condition: str) -> None:
        self._conditions.setdefault(condition, self.mention)
        if len(self._conditions) > MAX_CHECKS:
            raise TooMuch(f"{MAX_CHECKS:,} variables, containers and arrays")

    def count(self, entries: int = 0, nbytes: int = 0) -> None:
        """Account for work before doing it."""
        self._entries += entries
        self._bytes += nbytes
        if self._entries > MAX_ENTRIES:
            raise TooMuch(f"{MAX_ENTRIES:,} entries of containers")
        if self._bytes > MAX_BYTES:
            raise TooMuch(f"{MAX_BYTES >> 20:,} MiB of arrays")

    def binding(self, expression: str, value: Any) -> None:
        """`expression` still gives `value`, or an indistinguishable number or string."""
        name = self.name(value)
        if type(value) in ATOMS or type(value) is tuple or issubclass(type(value), np.number):
            self.add(f"({expression} is {name} or {self.name(_equal)}({expression}, {name}))")
        else:
            self.add(f"{expression} is {name}")

    def slot(self, expression: str, value: Any, uses: Uses = WHOLE) -> list[Any]:
        """Guard the parts that `uses` read of the `value` that `expression` gives, and return them."""
        parts = []
        for keys in uses:
            place, part = expression, value
            for key in keys:
                if type(part) not in (dict, list, tuple) or _item(part, key) is MISSING:
                    break
                place, part = f"{place}[{self.name(key)}]", part[key]
            self.binding(place, part)
            parts.append(part)
        return parts

    def absent(self, key: str, expression: str) -> None:
        self.add(f"{self.name(key)} not in {expression}")

    def collection(self, container: Any) -> list[Any]:
        """Guard the items of a list, set or deque, and return them."""
        base: Any = next(kind for kind in (list, set, deque) if isinstance(container, kind))
        name, size = self.name(container), base.__len__(container)
        self.count(size)
        items = list(base.__iter__(container))
        if type(container) is list and size <= _UNROLLED:
            self.add(f"len({name}) == {size}")
            for i, item in enumerate(items):
                self.binding(f"{name}[{i}]", item)
        else:
            self.add(f"{self.name(base.__len__)}({name}) == {size}")
            self._identical(f"{self.name(base.__iter__)}({name})", items)
        return items

    def mapping(self, mapping: Any) -> list[Any]:
        """Guard a dict's keys, in order, and its values. Return both."""
        # A subclass may make up what its own methods return.
        base: Any = next(kind for kind in (OrderedDict, dict) if isinstance(mapping, kind))
        name, size = self.name(mapping), base.__len__(mapping)
        self.count(size)
        keys, values = list(base.__iter__(mapping)), list(base.values(mapping))
        if type(mapping) is dict and size <= _UNROLLED and all(type(key) is str for key in keys):
            self.add(f"[*{name}] == {self.name(keys)}")
            for key, value in zip(keys, values):
                self.binding(self.item(mapping, key), value)
        else:
            self.add(f"{self.name(base.__len__)}({name}) == {size}")
            self._identical(f"{self.name(base.__iter__)}({name})", keys)
            self._identical(f"{self.name(base.values)}({name})", values)
        return keys + values

    def array(self, array: Any) -> list[Any]:
        """Guard an array's shape, dtype and bits. Return the objects in it, if it holds any."""
        self.memories.append(array)
        name = self.name(array)
        self.add(f"{name}.shape == {self.name(array.shape)} and {name}.dtype is {self.name(array.dtype)}")
        plain = array if type(array) is np.ndarray else np.ndarray.view(array, np.ndarray)
        plain = plain if plain.flags.c_contiguous or not plain.flags.f_contiguous else plain.T
        if plain.dtype.kind in "OT":  # their bits are only pointers
            self.count(plain.size)
            if plain.dtype.kind == "T":
                self.add(f"{name}.tolist() == {self.name(plain.tolist())}")
                return []
            items = list(plain.flat)
            self._identical(f"{self.name(plain)}.flat", items)
            return items
        self.count(nbytes=plain.nbytes)
        bits = self.name(plain.tobytes())
        if plain.nbytes > _COPIED and plain.flags.c_contiguous and plain.dtype.kind in "biufc":
            self.add(f"{bits}.startswith({self.name(plain)})")  # one memcmp
        else:
            self.add(f"{self.name(plain)}.tobytes() == {bits}")
        return []

    def buffer(self, buffer: Any) -> None:
        self.memories.append(buffer)
        self.count(nbytes=memoryview(buffer).nbytes)
        self.add(f"bytes({self.name(buffer)}) == {self.name(bytes(buffer))}")

    def table(self, table: Any) -> None:
        """Guard a pandas Series or DataFrame. Its labels are immutable."""
        self.count(nbytes=8 * table.size)
        columns = [table] if table.ndim == 1 else [column for _, column in table.items()]
        self.memories += map(np.asarray, columns)
        for axis in ("index", "columns")[: table.ndim]:
            self.binding(self.attribute(table, axis), getattr(table, axis))
        self.add(f"{self.name(_contents)}({self.name(table)}) == {self.name(_contents(table))}")

    def _identical(self, expression: str, items: Iterable[Any]) -> None:
        self.add(f"all(map({self.name(operator.is_)}, {expression}, {self.name(items)}))")

    def first_broken(self) -> Mention | None:
        """What has changed."""
        return next((why for test, why in self._conditions.items() if not self._compiled(test)()), None)

    @property
    def source(self) -> str:
        """An expression in `constants` that is true if all conditions hold, and otherwise false or raises."""
        return " and ".join(self._conditions)

    def hold(self) -> bool:
        return not self._conditions or self._compiled(self.source)()

    def _compiled(self, test: str) -> Callable[[], bool]:
        source = f"def hold():\n try: return {test}\n except Exception: return False"
        defined: dict[str, Callable[[], bool]] = {}  # apart from its globals, so that there is no cycle
        exec(compile(source, "<guards>", "exec"), self.constants, defined)
        return defined["hold"]


def _item(container: Any, key: Any) -> Any:
    with suppress(LookupError, TypeError):
        return container[key]
    return MISSING


def _equal(new: Any, old: Any) -> bool:
    if type(new) is not type(old):
        return False
    if type(old) is tuple:
        return len(new) == len(old) and all(map(_equal, new, old))
    if isinstance(old, float | complex | np.number):
        return np.asarray(new).tobytes() == np.asarray(old).tobytes()
    return new is old or (type(old) in ATOMS and new == old)


def _contents(table: Any) -> list[Any]:
    dtypes = [table.dtype] if table.ndim == 1 else list(table.dtypes)
    parts = [table] if len(set(dtypes)) == 1 else [column for _, column in table.items()]
    arrays = [part.to_numpy() for part in parts]
    return [dtypes, *(array.tolist() if array.dtype.hasobject else array.tobytes() for array in arrays)]
