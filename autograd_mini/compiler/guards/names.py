"""Which names a code object mentions."""

import dis
import functools
import re
from collections import defaultdict
from types import CodeType
from typing import Any

Uses = dict[tuple[Any, ...], int]
"""For each chain of literal keys after a name, the line. `x["a"][0]` has ("a", 0), and a bare `x` has ()."""
WHOLE: Uses = {(): 0}

_REFLECTION = {"getattr", "hasattr", "setattr", "delattr", "vars", "dir", "__dict__", "__getattribute__"}
_REFLECTION |= {"AttributeError", "asdict", "astuple", "attrgetter", "methodcaller"}
_CALLS_FROM_C = {"map", "filter", "iter", "starmap", "accumulate", "reduce", "partial", "defaultdict"}


class Names:
    reflects: bool
    """Whether it may use attributes that it does not name."""
    catches: bool
    """Whether it may catch an exception."""
    clock = seeding = 0
    """Lines with what no watching would show: `np.datetime64("now")` and `np.random.seed(0)`."""

    def __init__(self, code: CodeType) -> None:
        self.globals: dict[str, Uses] = defaultdict(dict)
        self.cells: dict[str, Uses] = defaultdict(dict)
        self.attributes: dict[str, Uses] = defaultdict(dict)
        self.imports: list[str] = []
        self.handed_to_c: dict[int, set[str]] = {}  # the names on each line like `map(print, rows)`
        self.reflects = not _REFLECTION.isdisjoint(code.co_names)
        self.catches = code.co_name == "__exit__" or "suppress" in code.co_names
        steps, words = list(dis.get_instructions(code)), defaultdict[int, set[str]](set)
        for i, step in enumerate(steps):
            kind, name = step.opname, step.argval
            line = (step.positions and step.positions.lineno) or code.co_firstlineno
            words[line] |= {kind, name if type(name) is str else ""}
            if kind == "IMPORT_NAME":
                self.imports.append(name)
            elif step.opcode in dis.hasname:
                names = self.globals if "GLOBAL" in kind or "NAME" in kind else self.attributes
                names[name].setdefault(_keys(steps, i), line)
                if name == "seed" and names is self.attributes and steps[i - 1].argval in ("random", "nn"):
                    self.seeding = line
            elif "DEREF" in kind:
                self.cells[name].setdefault(_keys(steps, i), line)
            self.reflects |= kind == "MATCH_CLASS"
            self.catches |= kind == "PUSH_EXC_INFO" and steps[i + 1].opname != "WITH_EXCEPT_START"
        for line, found in words.items():
            if found & {"Timestamp", "datetime64", "to_datetime"} and found & {"now", "today", "utcnow"}:
                self.clock = line
            if found & _CALLS_FROM_C:
                self.handed_to_c[line] = found
        for constant in code.co_consts:
            if type(constant) is CodeType:  # a closure made here reads these cells without being seen to
                for name in constant.co_freevars:
                    self.cells[name] |= names_in(constant).cells[name]
            elif type(constant) is str:
                self.reflects |= bool(re.search(r"\{\w*\.\w", constant))  # "{0.k}".format(a)


names_in = functools.lru_cache(maxsize=1024)(Names)


def _keys(steps: list[dis.Instruction], i: int) -> tuple[Any, ...]:
    """Missing a key here is safe: the whole container is then guarded, and not just the item."""
    keys = []
    for j in range(i + 1, len(steps) - 1, 2) if "LOAD" in steps[i].opname else ():
        key, then = steps[j : j + 2]
        is_literal = key.opname in ("LOAD_CONST", "LOAD_SMALL_INT") and type(key.argval) in (int, str)
        is_subscript = then.opname == "BINARY_SUBSCR" or (then.opname, then.argrepr) == ("BINARY_OP", "[]")
        if not (is_literal and is_subscript):
            break
        keys.append(key.argval)
    return tuple(keys)
