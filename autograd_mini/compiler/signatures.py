"""What a compiled function was traced for, and the generated checks that a new call is the same."""

from collections.abc import Hashable
from contextvars import Context
from types import FunctionType
from typing import Any

import numpy as np

from ..array.inputs import NUMBERS, PLAIN_VALUES, Wrapper, as_array
from ..array.layers import is_leaf, live, reaches_a_leaf
from ..array.tensor import Tensor
from ..core.graph import EAGER
from ..transforms.trees import LEAF, Structure, container, flatten
from .script import Script, row


def is_traced(leaf: Any) -> bool:
    """Arrays and numbers become inputs of the program. Anything else, a bool included, is part of it."""
    return (
        type(leaf) is np.ndarray
        or isinstance(leaf, Tensor)
        or (type(leaf) in NUMBERS and type(leaf) is not bool)
    )


def normalised(leaf: Any) -> Any:
    if isinstance(leaf, Tensor):
        return live(leaf)
    if isinstance(leaf, Wrapper):
        return leaf
    is_array_like = hasattr(leaf, "__array__") or hasattr(leaf, "toarray")
    return as_array(leaf) if is_array_like and not isinstance(leaf, np.generic | type) else leaf


def status(tensor: Tensor) -> str:
    node = tensor._node
    if node is None or is_leaf(tensor):
        return "constant" if node is None else "leaf"
    return "spent" if node.layer is EAGER and not reaches_a_leaf(node) else "computed"


def describe(leaf: Any, traced: bool) -> Any:
    if not traced:
        return _exactly(leaf)
    if isinstance(leaf, Tensor):
        return status(leaf), leaf.shape, leaf.dtype
    return (leaf.shape, leaf.dtype) if type(leaf) is np.ndarray else type(leaf)


def _exactly(value: Any) -> Any:
    """A key that tells apart what `==` does not: 1 and 1.0, 0.0 and -0.0, or a field that `__eq__` skips."""
    kind: Any = type(value)
    if isinstance(value, Tensor) or not isinstance(value, Hashable):
        return id(value)
    if isinstance(value, float | complex | np.inexact):
        return kind, repr(value)
    if isinstance(value, tuple | frozenset):
        return kind, tuple(map(_exactly, value))
    if type(kind.__eq__) is FunctionType:
        fields, structure = flatten(object.__getstate__(value))
        return kind, value, structure, tuple(map(_exactly, fields))
    return kind, value


MISS: Any = object()
"""What a compiled entry returns when the call is not one that it was traced for."""


def require(script: Script, condition: str) -> None:
    script.lines.append(f"if not ({condition}): return {script.bind(MISS)}")


def stops_at_float_errors() -> bool:
    return not {"ignore", "warn"}.issuperset(np.geterr().values())


def check_error_handling(script: Script) -> None:
    """A program does not look for floating-point errors, so it cannot serve under `np.errstate(all="raise")`."""
    # np.geterr takes a microsecond. NumPy keeps the settings in one context variable, which is quick to read.
    (empty := Context()).run(np.seterr)
    (settings,) = empty
    is_known = (
        "False"
        if stops_at_float_errors()
        else f"{script.bind(settings.get)}() is {script.bind(settings.get())}"
    )
    require(script, f"{is_known} or not {script.bind(stops_at_float_errors)}()")


def unpack(script: Script, structure: Structure, name: str) -> list[str]:
    """Check that the variable `name` has `structure`, and return the variables that then hold its leaves."""
    if structure is LEAF:
        return [name]
    if structure is None:
        require(script, f"{name} is None")
        return []
    kind, keys, children = structure
    same = f"len({name}) == {len(children)}" if keys is None else f"tuple({name}) == {script.bind(keys)}"
    is_made_by_python = name in ("args", "kwargs")
    require(script, same if is_made_by_python else f"type({name}) is {script.bind(kind)} and {same}")
    if keys and not all(type(key) is str for key in keys):  # 1, 1.0 and True are equal keys
        require(script, f"tuple(map(type, {name})) == {script.bind(tuple(map(type, keys)))}")
    names = [script.local() for _ in children]
    script.lines.append(f"({row(names)}) = {name}{'' if keys is None else '.values()'}")
    return [leaf for child, part in zip(children, names) for leaf in unpack(script, child, part)]


def pack(script: Script, structure: Structure, leaves: Any) -> str:
    """The expression that builds `structure` from an iterator of expressions."""
    if structure is LEAF or structure is None:
        return next(leaves) if structure else "None"
    kind, keys, children = structure
    items = [pack(script, child, leaves) for child in children]
    if kind is dict:
        return f"{{{row(f'{script.bind(key)}: {item}' for key, item in zip(keys, items))}}}"
    if kind in (tuple, list):
        return f"({row(items)})" if kind is tuple else f"[{row(items)}]"
    return f"{script.bind(container)}({script.bind(kind)}, {script.bind(keys)}, [{row(items)}])"


def check_leaf(script: Script, name: str, leaf: Any, traced: bool) -> None:
    bind = script.bind
    if not traced:
        require(script, f"{name} is {bind(leaf)} or {bind(_exactly)}({name}) == {bind(_exactly(leaf))}")
    elif type(leaf) is np.ndarray:
        same = f"{name}.shape == {leaf.shape} and {name}.dtype == {bind(leaf.dtype)}"
        require(script, f"type({name}) is {bind(np.ndarray)} and {same}")
    elif isinstance(leaf, Tensor):
        require(script, f"isinstance({name}, {bind(Tensor)})")
        value = read_tensor(script, name, leaf)
        require(script, f"{value}.shape == {leaf.shape} and {value}.dtype == {bind(leaf.dtype)}")
    else:
        require(script, f"type({name}) is {bind(type(leaf))}")


def read_tensor(script: Script, name: str, tensor: Tensor) -> str:
    """Check that the Tensor `name` is still a constant, or a leaf, and put its value in `name_value`."""
    script.lines.append(f"if {name}._link is not None: {name}._link.refresh({name})")
    script.lines.append(f"{name}_value = {name}._value")
    kind = status(tensor)
    same = f"{name}._node is None" if kind == "constant" else f"{script.bind(status)}({name}) == {kind!r}"
    if kind == "leaf":
        same = (
            f"(node := {name}._node) is not None and not node.parents and node.layer is {script.bind(EAGER)}"
        )
    require(script, f"{same} and type({name}_value) in {script.bind(PLAIN_VALUES)}")
    return f"{name}_value"
