"""The two questions that Python answers without asking a stand-in: `type(x)`, and `a is b`.

They are looked for in the bytecode, so that a transform can refuse, and not silently take another branch.
"""

import dis
import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np

from ..array.inputs import Wrapper
from ..array.refusals import ConversionError
from ..array.stand_ins import StandIn
from ..array.tensor import Tensor
from ..core.op import Function
from .draws import profiled, with_current
from .reach import Reach, with_nested
from .wrappers import PickledByRecipe

_SUBSCRIPTS = {"BINARY_SUBSCR", "[]"}
_TESTS = {"IS_OP", "CONTAINS_OP", "COMPARE_OP", "get", "issubclass", *_SUBSCRIPTS}
_MESSAGES = {"FORMAT_VALUE", "FORMAT_SIMPLE", "RAISE_VARARGS", "format", "print"}
_TYPE_NAMES = {
    *("ndarray", "float", "int", "bool", "bool_", "complex", "float64", "float32", "int64"),
    *("list", "tuple", "dict", "str", "Series", "DataFrame"),
}
_ITEMS_TRIED = 16
_MAX_REMEMBERED = 1024


class TypeTest(NamedTuple):
    """A test of `type(variable...)`, with the names and operations in those brackets, and those on its line."""

    line: int
    variable: str
    inside: set[str]
    words: set[str]

    def is_misled_by(self, value: Any, depth: int = 3) -> bool:
        """Whether the test could get a wrong answer, if its variable holds `value`."""
        if issubclass(type(value), StandIn | Wrapper) and value.__class__ is not Tensor:
            # `type(x) is list` is rightly False for an array's stand-in. With no type named, we cannot tell.
            named = self.words & _TYPE_NAMES
            own = {"bool_" if value.__class__ is np.bool_ else value.__class__.__name__}
            own |= (
                {value.dtype.name} if self.inside and isinstance(value, np.ndarray) else set()
            )  # x[0], x.sum()
            if own & named or not (named or self.words & _MESSAGES):
                return True
        return depth > 0 and any(self.is_misled_by(part, depth - 1) for part in self._parts(value))

    def _parts(self, value: Any) -> Iterable[Any]:
        """The items or attributes of `value` that the test may be about."""
        if isinstance(value, list | tuple):
            takes_an_item = self.inside & _SUBSCRIPTS or "map" in self.words
            return itertools.islice(value, _ITEMS_TRIED) if takes_an_item else ()
        fields = value if isinstance(value, dict) else getattr(value, "__dict__", {})
        return [part for name, part in fields.items() if name in self.inside]


@functools.lru_cache(maxsize=1024)
def type_tests(code: CodeType) -> list[TypeTest]:
    if "type" not in code.co_names or "Tensor" in code.co_names:  # code that names Tensor knows what it gets
        return []
    steps, words = list(dis.get_instructions(code)), defaultdict[int, set[str]](set)
    calls, found = Counter(_start(step) for step in steps if step.opname == "CALL"), []
    for step in steps:
        is_called = _start(step) in calls  # in `float(x) if type(x) is int else x`, only int is tested for
        words[_start(step)[0]] |= _words(step) - _TYPE_NAMES if is_called else _words(step)
    for i, step in enumerate(steps):
        line = _start(step)[0]
        is_tested = words[line] & _TESTS and calls[_start(step)] < 2  # two calls start at `type(x)(items)`
        if (step.opname, step.argval) != ("LOAD_GLOBAL", "type") or not is_tested:
            continue
        inside = list(itertools.takewhile(lambda s: s.opname not in ("PRECALL", "CALL"), steps[i + 1 :]))
        rest = set().union(*map(_words, inside[1:]))
        found += [TypeTest(line, name, rest, words[line]) for name in _variables(inside[:1])[:1]]
        # From Python 3.12, a list comprehension has no frame to show its variable. Its source is tested instead.
        if "LOAD_FAST_AND_CLEAR" in words[line]:
            sources = [
                a for a, b in itertools.pairwise(steps) if b.opname == "GET_ITER" and _start(a)[0] == line
            ]
            found += [TypeTest(line, name, rest | _SUBSCRIPTS, words[line]) for name in _variables(sources)]
    return found


def _variables(steps: list[dis.Instruction]) -> list[str]:
    loads = [step.argval for step in steps if step.opname.startswith(("LOAD_FAST", "LOAD_DEREF"))]
    return [name for load in loads for name in ([load] if type(load) is str else load)]  # a step may load two


def _start(step: dis.Instruction) -> tuple[int, int]:
    at = step.positions
    return (at.lineno or 0, at.col_offset or 0) if at else (0, 0)


def _words(step: dis.Instruction) -> set[str]:
    return {step.opname, step.argval if type(step.argval) is str else step.argrepr}


def misled_line(frame: FrameType) -> int | None:
    """The line at which `frame`, as it starts or returns, tests the type of a stand-in."""
    for test in type_tests(frame.f_code):
        if test.is_misled_by(frame.f_locals.get(test.variable)):
            return test.line
    return None


def refusing_type_tests(f: Function) -> Function:
    """`f`, made to raise if it tests the exact type of a stand-in."""
    if not _questions(f).tests_types:
        return f

    def watched(*args: Any, **kwargs: Any) -> Any:
        misled: list[str] = []

        def hook(frame: FrameType, event: str, _arg: Any) -> None:
            if id(frame.f_code) in codes and event in ("call", "return") and (line := misled_line(frame)):
                misled.append(f"Line {line}, in {frame.f_code.co_name},")

        try:
            return profiled(with_current(hook), lambda: f(*args, **kwargs))
        finally:
            if misled:
                raise ConversionError(
                    f"{misled[0]} tests type() of a value that a transform has replaced with a stand-in, "
                    "and so could take the wrong branch. Use isinstance, which a stand-in answers as its value would."
                )

    codes = set(map(id, _questions(f).tests_types))
    return watched


def compares_identities(f: Function) -> bool:
    """Whether `f`, or a function that it names, has an `is` between two variables, as in `if Y is X`."""
    return _questions(f).has_is


class _Questions(NamedTuple):
    tests_types: list[CodeType]
    has_is: bool
    origin: list[object]  # kept, so that the ids in its key stay taken


_remembered: dict[tuple[int, ...], _Questions] = {}


def _questions(f: Function) -> _Questions:
    """Searching on every call would be slow. It is done once for each piece of code, however many closures it has."""
    origin = _origin(f)
    key = tuple(map(id, origin))
    if (found := _remembered.get(key)) is None:
        if len(_remembered) >= _MAX_REMEMBERED:
            _remembered.clear()
        codes = [part for code in Reach([f]).codes for part in with_nested(code)]
        found = _remembered[key] = _Questions(
            list(filter(type_tests, codes)), any(map(_has_is, codes)), origin
        )
    return found


def _origin(f: Any) -> list[object]:
    """The code or class of `f`, and of what it holds."""
    kind = type(f)
    if kind is FunctionType:
        origin: list[object] = [f.__code__]
        for cell in f.__closure__ or ():
            try:
                held = cell.cell_contents
            except ValueError:  # not yet assigned
                continue
            origin.append(held.__code__ if type(held) is FunctionType else type(held))
        return origin
    if kind is MethodType:
        return [type(f.__self__), *_origin(f.__func__)]
    if issubclass(kind, PickledByRecipe):
        return _origin(f._recipe[1][0])
    return _origin(f.func) if kind is functools.partial else [kind]


def _has_is(code: CodeType) -> bool:
    pairs = itertools.pairwise(dis.get_instructions(code))
    return any(b.opname == "IS_OP" and a.opname != "LOAD_CONST" for a, b in pairs)
