"""Values and functions as Python source that needs nothing of this package."""

import ast
import inspect
import keyword
import sys
import textwrap
import types
import unicodedata
from typing import Any

import numpy as np

from ...ops.several import Bundle
from .naming import distinct

MAX_LISTED_ENTRIES = 1000
_MODULES = (
    "numpy",
    "numpy.linalg",
    "numpy.fft",
    "scipy.special",
    "scipy.linalg",
    "scipy.signal",
    "math",
    "operator",
)


def identifier(text: str) -> str:
    text = "".join(c if f"_{c}".isidentifier() else "_" for c in unicodedata.normalize("NFKC", text))
    text = text.strip("_") or "t"
    return text + "_" * keyword.iskeyword(text) if text.isidentifier() else f"v{text}"


def number(x: Any) -> str:
    """A Python number that gives exactly `x` in the dtype of `x`."""
    if isinstance(x, np.floating) and x.itemsize < 8 and type(x)(float(str(x))) == x:
        return number(float(str(x)))
    x = x.item() if isinstance(x, np.generic) else x
    if type(x) is complex:
        return f"complex({number(x.real)}, {number(x.imag)})"
    return repr(x).replace("nan", "np.nan").replace("inf", "np.inf")


def sequence(items: list[str], kind: type = tuple) -> str:
    return f"[{', '.join(items)}]" if kind is list else f"({', '.join(items)}{',' * (len(items) == 1)})"


def _nested(x: Any) -> str:
    return sequence(list(map(_nested, x)), list) if x.ndim else number(x[()])


def _array(x: Any) -> str:
    dtype = f"np.{x.dtype.name}" if x.dtype.char not in "gG" else f"np.{x.dtype.type.__name__}"
    if not x.size:
        return f"np.zeros({x.shape}, {dtype})"
    if x.size > MAX_LISTED_ENTRIES or x.dtype.char in "gG":
        digits = np.asarray(x, x.dtype.newbyteorder("<")).tobytes().hex()
        rows = "".join(f'\n    "{digits[i : i + 96]}"' for i in range(0, len(digits), 96))
        return f'np.frombuffer(bytes.fromhex({rows}\n), "<{x.dtype.str[1:]}").reshape({x.shape})[()]'
    if isinstance(x, np.generic):
        return f"{dtype}({number(x)})"
    if x.dtype == np.intp and x.ndim == 1 and x.size > 1 and (x == np.arange(x.size)).all():
        return f"np.arange({x.size})"
    rows = _nested(x)
    if len(rows) > 80:
        lines = rows[1:-1].replace("], ", "],\n").splitlines()
        rows = (
            "["
            + "".join(
                f"\n    {part}" for line in lines for part in textwrap.wrap(line, 100, break_on_hyphens=False)
            )
            + "\n]"
        )
    return f"np.array({rows})" if x.dtype == float else f"np.array({rows}, {dtype})"


class Preamble:
    """The imports and helper functions that expressions have asked for."""

    def __init__(self, taken: set[str]) -> None:
        self.taken = taken
        self.imports = {"import numpy as np"}
        self.helpers: list[str] = []
        self.names: dict[Any, str] = {}

    def literal(self, value: Any, title: str = "helper") -> str:
        """An expression for `value`, or else a TypeError. `title` names it if it is a lambda."""
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc":
            return _array(value)
        if type(value) in (bool, int, float, complex):
            return number(value)
        if value is None or value is Ellipsis or type(value) in (str, bytes, slice, range):
            return repr(value)
        if isinstance(value, np.dtype | np.str_):
            return self.literal(value.type if isinstance(value, np.dtype) else str(value))
        if isinstance(value, tuple) and hasattr(value, "_fields"):  # a helper may read it by name
            kind = f"{self._module('collections')}.namedtuple({type(value).__name__!r}, {value._fields!r})"
            return kind + self.literal(tuple(value))
        if isinstance(value, Bundle) and value.notes is not None:
            raise TypeError("source cannot write what a solver keeps, such as its factors, in NumPy")
        if isinstance(value, tuple | list):
            return sequence(list(map(self.literal, value)), type(value))
        if isinstance(value, dict):
            return "{" + ", ".join(f"{self.literal(k)}: {self.literal(v)}" for k, v in value.items()) + "}"
        value = value.__wrapped__ if hasattr(value, "cache_info") else value
        name = getattr(value, "__name__", "")
        if isinstance(getattr(value, "__self__", None), np.ufunc):
            return f"{self.literal(value.__self__)}.{name}"
        if isinstance(value, type) and value in (bool, int, float, complex):
            return name
        if isinstance(value, types.ModuleType) and name in _MODULES:
            return self._module(name)
        for module in _MODULES:
            if name and getattr(sys.modules.get(module), name, None) is value:
                return f"{self._module(module)}.{name}"
        if isinstance(value, types.FunctionType) and value.__module__.split(".")[0] not in ("numpy", "scipy"):
            return self.names.get(value) or self._helper(value, name.replace("<lambda>", title))
        raise TypeError(f"{name or type(value).__name__} is not plain NumPy")

    def _module(self, name: str) -> str:
        if name.startswith("numpy"):
            return name.replace("numpy", "np")
        if name not in self.names:
            self.names[name] = distinct({0: name.split(".")[-1]}, self.taken)[0]
            self.imports.add(f"import {name}" + f" as {self.names[name]}" * (self.names[name] != name))
        return self.names[name]

    def _helper(self, function: types.FunctionType, title: str) -> str:
        """Copy a function's code, with whatever it reads from outside written in place."""
        self.names[function] = name = distinct({0: "_" + identifier(title)}, self.taken)[0]
        code, definition = function.__code__, _definition(function)
        cells = dict(zip(code.co_freevars, (cell.cell_contents for cell in function.__closure__ or ())))
        outside = function.__globals__ | cells
        for argument in (node for node in ast.walk(definition) if isinstance(node, ast.arg)):
            argument.annotation = None
            outside.pop(argument.arg, None)
        body = definition.body if isinstance(definition, ast.FunctionDef) else [ast.Return(definition.body)]
        for node in (node for statement in body for node in ast.walk(statement)):
            if isinstance(node, ast.Import | ast.ImportFrom | ast.Global | ast.Nonlocal):
                raise TypeError(f"{function.__name__} has an import, global or nonlocal statement")
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                outside.pop(node.id, None)
        for node in (node for statement in body for node in ast.walk(statement)):
            if isinstance(node, ast.Name) and node.id in outside:
                text = self.literal(outside[node.id])
                node.id = f"({text})" if text[0] == "-" or text.isdigit() else text
        arguments, keywords = definition.args, function.__kwdefaults__ or {}
        arguments.defaults = [ast.Name(self.literal(x)) for x in function.__defaults__ or ()]
        arguments.kw_defaults = [
            ast.Name(self.literal(keywords[a.arg])) if a.arg in keywords else None
            for a in arguments.kwonlyargs
        ]
        statements = textwrap.indent(ast.unparse(ast.Module([*body], [])), " " * 4)
        self.helpers.append(f"def {name}({ast.unparse(arguments)}):\n{statements}")
        return name


def _definition(function: types.FunctionType) -> ast.FunctionDef | ast.Lambda:
    """The innermost definition that spans all the function's instructions. Lambdas may share a line."""
    code = function.__code__
    try:
        tree = ast.parse("".join(inspect.findsource(code)[0]))
    except OSError:
        raise TypeError(f"the code of {function.__name__} cannot be read") from None
    spans = [(a, c, b, d) for a, b, c, d in code.co_positions() if a and (c or d)]
    found = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef | ast.Lambda)
        and getattr(node, "name", "<lambda>") == code.co_name
        and min(n.lineno for n in (node, *getattr(node, "decorator_list", ()))) == code.co_firstlineno
        and all(
            (node.lineno, node.col_offset) <= s[:2] and s[2:] <= (node.end_lineno, node.end_col_offset)
            for s in spans
        )
    ]
    if not found:
        raise TypeError(f"the code of {function.__name__} cannot be read")
    return found[-1]
