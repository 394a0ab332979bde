"""Which names a code object uses, and how."""

import dis
import enum
from collections import defaultdict
from types import CodeType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary


class Action(enum.Enum):
    READ = enum.auto()
    ASSIGN = enum.auto()  # x.name = ...
    FILL = enum.auto()  # x.append(...) or x[key] = ...
    INCREMENT = enum.auto()  # x += ...
    INCREMENT_ITEM = enum.auto()  # x[key] += ..., where the key is not a literal


class Use(NamedTuple):
    """`x["a"][0] += 1` uses `x` with the keys ("a", 0) and the action INCREMENT."""

    keys: tuple[Any, ...]
    action: Action


READ = Use((), Action.READ)
FILLERS = {"add", "append", "appendleft", "extend"}

_CONSTANTS = {"LOAD_CONST", "LOAD_SMALL_INT"}
_ATTRIBUTES = {"IMPORT_FROM", "LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"}
_GLOBALS = {"LOAD_FROM_DICT_OR_GLOBALS", "LOAD_GLOBAL", "LOAD_NAME"}
_CELLS = {"LOAD_CLASSDEREF", "LOAD_DEREF", "LOAD_FROM_DICT_OR_DEREF"}
_PADDING = {"EXTENDED_ARG", "NOP", "PUSH_NULL"}
_CALLS = {"CALL", "PRECALL"}
_REFLECTION = {"__dict__", "__getattribute__", "asdict", "astuple", "attrgetter", "deepcopy", "vars"}
_COMPARISONS = ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__")
_GENERATORS = {"MT19937", "PCG64", "Philox", "Random", "RandomState", "SFC64", "SeedSequence", "default_rng"}


class Names:
    """The names in one code object and in the code nested in it."""

    def __init__(self, code: CodeType) -> None:
        self.globals: dict[str, set[Use]] = defaultdict(set)
        self.variables: dict[str, set[Use]] = defaultdict(set)  # parameters and closure cells
        self.attributes: dict[str, set[Use]] = defaultdict(set)
        self.optional: set[str] = set()  # attributes whose absence the code can notice
        self.imports: set[tuple[str, int]] = set()
        self.reflects = False  # whether it computes the names of attributes
        self.unseeded: dict[str, bool] = {}  # generators made with no seed, and whether unconditionally
        pending = [code]
        while pending:
            current = pending.pop()
            self._read(current, certain=current is code and code.co_name != "__init__")
            pending += [constant for constant in current.co_consts if type(constant) is CodeType]
        if "AttributeError" in self.globals:
            self.optional.update(self.attributes)

    def _read(self, code: CodeType, certain: bool) -> None:
        steps = [step for step in dis.get_instructions(code) if step.opname not in _PADDING]
        steps += steps[-1:] * 8  # so that looking ahead needs no bounds check
        cells = code.co_cellvars + code.co_freevars
        for i, step in enumerate(steps[:-8]):
            kind, name = step.opname, step.argval
            if kind in _GLOBALS or kind in _ATTRIBUTES:
                (self.globals if kind in _GLOBALS else self.attributes)[name].add(_use(steps, i))
                self._notice(name, steps, i, certain)
            elif kind in _CELLS:
                self.variables[name].add(_use(steps, i))
            elif "LOAD_FAST" in kind:
                # Newer Pythons fuse two loads, and load a bare cell this way to build a closure.
                *others, last = name if type(name) is tuple else (name,)
                for variable, use in [*((other, READ) for other in others), (last, _use(steps, i))]:
                    if variable not in cells:
                        self.variables[variable].add(use)
            elif kind == "STORE_ATTR" and code.co_name != "__init__":
                self.attributes[name].add(Use((), Action.ASSIGN))
            elif kind == "IMPORT_NAME":
                self.imports.add((name, steps[i - 2].argval))
            elif kind == "MATCH_CLASS":
                self.reflects = True
            elif kind == "COMPARE_OP" and steps[i - 1].opname not in _CONSTANTS:
                for method in _COMPARISONS:
                    self.attributes[method].add(READ)
            elif "JUMP" in kind or kind == "FOR_ITER":
                certain = False

    def _notice(self, name: str, steps: list[dis.Instruction], i: int, certain: bool) -> None:
        """Take note of the few functions that matter by name."""
        if name in ("getattr", "hasattr") and (attribute := _literal_attribute(steps, i)):
            self.attributes[attribute].add(READ)
            self.optional.add(attribute)
        elif name in _REFLECTION or name in ("getattr", "hasattr"):
            self.reflects = True
        elif name in ("str", "repr"):
            self.attributes["__repr__"].add(READ)
            self.attributes["__str__"].add(READ)
        elif name in _GENERATORS:
            given_none = steps[i + 1].opname in _CONSTANTS and steps[i + 1].argval is None
            call = steps[i + 1 + given_none]
            if call.opname in _CALLS and call.arg == given_none:
                self.unseeded[name] = certain or self.unseeded.get(name, False)


_known: WeakKeyDictionary[CodeType, Names] = WeakKeyDictionary()


def names_in(code: CodeType) -> Names:
    return _known.get(code) or _known.setdefault(code, Names(code))


def _use(steps: list[dis.Instruction], i: int) -> Use:
    """What becomes of the value that `steps[i]` loads."""
    keys: tuple[Any, ...] = ()
    while _is_key(steps[i + 1]) and _is_subscript(steps[i + 2]):
        keys, i = (*keys, steps[i + 1].argval), i + 2
    first, second, third = steps[i + 1 : i + 4]
    if first.opname in _ATTRIBUTES:
        return Use(keys, Action.FILL if first.argval in FILLERS else Action.READ)
    if not _is_load(first):
        return Use(keys, Action.READ)
    if second.opname == "STORE_SUBSCR":
        return Use(keys, Action.FILL)
    if second.opname == third.opname == "COPY" and second.arg == third.arg == 2:
        if _is_key(first):
            return Use((*keys, first.argval), Action.INCREMENT)
        return Use(keys, Action.INCREMENT_ITEM)
    return Use(keys, Action.INCREMENT if not keys and _is_incremented(steps, i) else Action.READ)


def _is_incremented(steps: list[dis.Instruction], i: int) -> bool:
    """Whether the value is the left side of one operator, whose result only goes back under its name."""
    name, above = steps[i].argval, 0
    for j in range(i + 1, len(steps) - 2):
        step = steps[j]
        if step.opname == "BINARY_OP" and above == 1:
            after = steps[j + 1]
            if step.argrepr.endswith("="):
                return True
            if steps[i].opname == "LOAD_ATTR":
                return _is_load(after) and (steps[j + 2].opname, steps[j + 2].argval) == ("STORE_ATTR", name)
            return (after.opname, after.argval) == (steps[i].opname.replace("LOAD", "STORE"), name)
        above += dis.stack_effect(step.opcode, step.arg)
        if above < 1 or step.opname in ("COPY", "SWAP") or "JUMP" in step.opname:
            break
    return False


def _literal_attribute(steps: list[dis.Instruction], i: int) -> str | None:
    """The "name" in `getattr(a.b, "name")` or `getattr(a.b, "name", default)`."""
    if not _is_load(steps[i + 1]):
        return None
    i += 2
    while steps[i].opname == "LOAD_ATTR":
        i += 1
    name, with_default = steps[i], _is_load(steps[i + 1])
    call = steps[i + 1 + with_default]
    called = call.opname in _CALLS and call.arg == 2 + with_default
    return name.argval if called and name.opname == "LOAD_CONST" and type(name.argval) is str else None


def _is_load(step: dis.Instruction) -> bool:
    """Whether `step` pushes one value and takes none."""
    kind = step.opname
    if kind.startswith("LOAD_FAST"):
        return type(step.argval) is str
    return kind in _CONSTANTS or kind in ("LOAD_DEREF", "LOAD_GLOBAL")


def _is_key(step: dis.Instruction) -> bool:
    return step.opname in _CONSTANTS and type(step.argval) in (int, str)


def _is_subscript(step: dis.Instruction) -> bool:
    return step.opname == "BINARY_SUBSCR" or (step.opname == "BINARY_OP" and step.argrepr == "[]")
