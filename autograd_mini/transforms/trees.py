"""Nested lists, tuples and dicts, whose leaves are everything else. None is an empty container."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterable
from typing import Any, TypeAlias

from ..core.op import Function
from ..core.tensor import Tensor

MAX_DEPTH = 100
MAX_ENTRIES = 1_000_000

Structure: TypeAlias = Any
"""LEAF, or a hashable (container type, dict keys or None, children's structures)."""
LEAF = "*"


_CONTAINERS = (list, tuple, dict)


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    # A stand-in is slow to say what it is not, so it is asked first what it is.
    if isinstance(tree, Tensor) or not isinstance(tree, _CONTAINERS):
        return ([], None) if tree is None else ([tree], LEAF)
    leaves: list[Any] = []
    return leaves, _flatten(tree, leaves, 0, [0])


def _flatten(tree: Any, leaves: list[Any], depth: int, entries: list[int]) -> Structure:
    entries[0] += len(tree)
    if depth >= MAX_DEPTH or entries[0] > MAX_ENTRIES:
        raise ValueError(
            f"Containers may be {MAX_DEPTH} deep and have {MAX_ENTRIES:,} entries. "
            "Does this one contain itself, or hold numbers that belong in an array?"
        )
    keys, children = (tuple(tree), tree.values()) if isinstance(tree, dict) else (None, tree)
    parts: list[Structure] = []
    for child in children:
        if child is None:
            parts.append(None)
        elif not isinstance(child, Tensor) and isinstance(child, _CONTAINERS):
            parts.append(_flatten(child, leaves, depth + 1, entries))
        else:
            leaves.append(child)
            parts.append(LEAF)
    return tree.__class__, keys, tuple(parts)


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    leaves = iter(leaves)
    if structure is LEAF or structure is None:
        return structure and next(leaves)
    kind, keys, children = structure
    items = [next(leaves) if child is LEAF else unflatten(child, leaves) for child in children]
    return kind(items) if kind is tuple or kind is list else container(kind, keys, items)


def container(kind: Any, keys: tuple[Any, ...] | None, items: list[Any]) -> Any:
    if keys is None:
        return kind(*items) if hasattr(kind, "_fields") else kind(items)
    pairs = dict(zip(keys, items))
    return (
        pairs if kind in (dict, defaultdict) else OrderedDict(pairs) if kind is OrderedDict else kind(**pairs)
    )


def tree_map(function: Function, tree: Any) -> Any:
    leaves, structure = flatten(tree)
    return unflatten(structure, map(function, leaves))


def leaves_like(structure: Structure, tree: Any, what: str) -> list[Any]:
    """The parts of `tree` that stand where `structure` has leaves. Dicts are matched by key."""
    if structure is LEAF or structure is None:
        return [tree] if structure is LEAF else []
    _, keys, children = structure
    fits = (
        isinstance(tree, list | tuple) if keys is None else isinstance(tree, dict) and set(tree) == set(keys)
    )
    if not fits or len(tree) != len(children):
        expected = f"a sequence of {len(children)}" if keys is None else f"a dict with keys {list(keys)}"
        detail = f" with keys {list(tree)}" if isinstance(tree, dict) else ""
        detail = f" of {len(tree)}" if isinstance(tree, list | tuple) else detail
        raise ValueError(
            f"{what} has the wrong structure: expected {expected}, but got {type(tree).__name__}{detail}."
        )
    parts = tree if keys is None else [tree[key] for key in keys]
    return [leaf for child, part in zip(children, parts) for leaf in leaves_like(child, part, what)]


def paths(structure: Structure) -> list[tuple[Any, ...]]:
    """For each leaf, the indices and keys that lead to it."""
    if structure is LEAF or structure is None:
        return [()] if structure is LEAF else []
    _, keys, children = structure
    return [
        (key, *path) for key, child in zip(keys or range(len(children)), children) for path in paths(child)
    ]
