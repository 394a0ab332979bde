"""Arguments that are not arrays: what a program takes in their place, and what the function gets while traced."""

import hashlib
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from ..array.inputs import Wrapper, as_array
from ..array.lists import NumberList, number_list
from ..array.tables import Labelled, UnreadIndex, axes_of
from ..array.tensor import Tensor
from ..core.op import Function
from ..transforms.arguments import number_types
from ..transforms.identities import compares_identities
from ..transforms.reach import Reach
from ..transforms.trees import container, flatten, paths, unflatten

FORMS = "<forms>"
"""The keyword under which `Forms` travels with the arguments, so that programs are told apart by it."""

_SEPARATE_INPUTS = 64
"""A list of up to this many numbers is quicker as an input for each, and a longer one as one array."""


class Forms(str):
    """What some of a program's arrays stand for. The text has all of that on which the program may depend."""

    lists: dict[int, Any]  # by position, the user's lists that were packed into arrays
    labels: dict[tuple[Any, ...], tuple[Any, ...]]  # by their paths, the axes of the pandas objects
    original: tuple[Sequence[Any], dict[str, Any]]


def as_arrays(
    args: Sequence[Any], kwargs: dict[str, Any], static: Collection[int] = (), pack: Collection[int] = ()
) -> tuple[Any, Any]:
    """`args` and `kwargs` with arrays for long lists and for pandas objects, and `Forms` to say so.

    Lists at the positions in `pack` become arrays however short they are.
    """
    lists = {i: arg for i, arg in enumerate(args) if i in pack or (i not in static and _is_long_list(arg))}
    leaves, structure = flatten(([np.array(x) if i in lists else x for i, x in enumerate(args)], kwargs))
    if not lists and not any(map(axes_of, leaves)):
        return args, kwargs
    labels, indices = {}, list[Any]()
    for i, path in enumerate(paths(structure)):
        if (axes := axes_of(leaves[i])) and not (path[0] == 0 and path[1] in static):
            labels[path] = _unread(axes[0], indices), *axes[1:]
            leaves[i] = _numbers_of(leaves[i])
    kinds = [(i, type(arg), type(arg[0]), _item_types(arg)) for i, arg in lists.items()]
    described = [(path, rows, *map(list, columns)) for path, (rows, *columns) in labels.items()]
    forms = Forms(repr((kinds, described)))
    forms.lists, forms.labels, forms.original = lists, labels, (args, kwargs)
    args, kwargs = unflatten(structure, leaves)
    return tuple(args), kwargs | {FORMS: forms}


def _is_long_list(arg: Any) -> bool:
    if type(arg) not in (list, tuple) or not arg:
        return False
    size = len(arg) * (len(arg[0]) if type(arg[0]) in (list, tuple) else 1)
    kinds = number_types(arg) if size > _SEPARATE_INPUTS else set()
    if type(arg) is tuple and len(arg) < size and _may_be_an_index(arg):  # as in a[rows, columns]
        return False
    # Booleans are not traced, and an array could not hold a huge integer.
    return bool(kinds) and bool not in kinds and np.array(arg).dtype == np.result_type(*kinds)


def _item_types(arg: Any) -> object:
    kinds = number_types(arg)
    return (
        kinds
        if len(kinds) == 1
        else hashlib.sha256(repr(list(map(type, flatten(arg)[0]))).encode()).hexdigest()
    )


def _unread(index: Any, seen: list[Any]) -> Any:
    """Row labels other than 0, 1, 2... differ from batch to batch. Only which of them are equal is kept."""
    if type(index).__name__ == "RangeIndex" and (index.start, index.step) == (0, 1):
        return index
    seen.append(index)
    return UnreadIndex(next(i for i, other in enumerate(seen) if other is index or other.equals(index)))


def _numbers_of(table: Any) -> Any:
    """One array or, for a DataFrame of several dtypes, a list of columns with None for those of text."""
    if table.ndim == 1 or (len(set(table.dtypes)) == 1 and table.dtypes.iloc[0].kind in "biufc"):
        return as_array(table)
    return [as_array(column) if column.dtype.kind in "biufc" else None for _, column in table.items()]


def has_its_own_maths(leaf: Any) -> bool:
    """Whether this is another library's array, such as xarray's, whose `max` and `std` may skip NaN."""
    is_ours = isinstance(leaf, np.ndarray | np.generic | Tensor | Wrapper | type)
    return not is_ours and hasattr(leaf, "__array__") and hasattr(leaf, "max")


def calling_with_originals(f: Function) -> Function:
    """`f`, for arguments that came from `as_arrays`."""

    def call(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = kwargs[FORMS].original if FORMS in kwargs else (args, kwargs)
        return f(*args, **kwargs)

    return call


def presented(args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """Traced arguments as the function expects them: with stand-ins for lists of numbers and for pandas objects."""
    forms = kwargs.get(FORMS)
    both = list(args), {name: value for name, value in kwargs.items() if name != FORMS}
    for path, axes in forms.labels.items() if forms else ():
        both = _with_labels(both, path, axes)
    args = both[0]
    for i, arg in enumerate(args):
        if forms and i in forms.lists:
            args[i] = NumberList(type(forms.lists[i]), set(), packed=arg, model=forms.lists[i])
        elif number_types(arg) and not _may_be_an_index(arg):
            is_traced = any(isinstance(leaf, Tensor) for leaf in flatten(arg)[0])
            args[i] = number_list(arg) if is_traced else arg
    return args, both[1]


def _may_be_an_index(arg: Any) -> bool:
    """NumPy reads `a[(0, 1)]` as `a[0, 1]` only for a real tuple. With a stand-in it would pick two rows."""
    return type(arg) is tuple and all(issubclass(kind, int | np.integer) for kind in number_types(arg))


def _with_labels(tree: Any, path: tuple[Any, ...], axes: tuple[Any, ...]) -> Any:
    if not path:
        return Labelled(tree, axes, is_argument=True)
    keys = tuple(tree) if isinstance(tree, dict) else None
    items = [
        _with_labels(tree[key], path[1:], axes) if key == path[0] else tree[key]
        for key in keys or range(len(tree))
    ]
    return container(type(tree), keys, items)


def arrays_told_apart(f: Function) -> list[Any] | None:
    """If `f` tests with `is`, the arrays that it captures. A stand-in is never one of them, nor another stand-in."""
    if not compares_identities(f):
        return None
    return [value for value in Reach([f]).objects.values() if type(value) is np.ndarray]
