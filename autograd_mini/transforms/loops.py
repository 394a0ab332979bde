"""`scan`, `while_loop` and `cond`. Wherever Python can have the numbers, they are Python's own loops and `if`.

It cannot under `jit`, nor where a condition differs between the examples of a `vmap`. Then `compiler/loops/`
makes one op of the whole loop.
"""

import operator
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, TypeVar

import numpy as np

from ..array.inputs import PYTHON_NUMBERS, unwrapped
from ..array.layers import Substitution, alias, is_traced, layers_of, live
from ..array.tensor import Tensor
from ..core.modes import current_context
from ..core.op import Value
from ..ops.declare import array
from ..ops.elementwise import cast
from .arguments import number_types
from .batching import Batch
from .trees import Structure, flatten, leaves_like, paths, tree_map, unflatten

Carry = TypeVar("Carry")
R = TypeVar("R")


def scan(
    f: Callable[[Carry, Any], tuple[Carry, Any]],
    init: Carry,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Carry, Any]:
    """Run `carry, y = f(carry, x)` for each row `x` of `xs`. Returns the last carry, and each `y` stacked.

    >>> scan(lambda total, x: (total + x, total), 0.0, np.array([1.0, 2.0, 3.0]))
    (np.float64(6.0), array([0., 1., 3.]))
    """
    carry, structure = numeric_leaves(init, "The carry")
    columns, row_structure = numeric_leaves(array(xs) if number_types(xs) else xs, "xs")
    length = _length(columns, length)
    y_structures: list[Structure] = []

    def trip(carry: Sequence[Value], row: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        result = f(unflatten(structure, carry), unflatten(row_structure, row))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError("scan's function must return a pair (carry, y). Its y may be None.")
        y_structures[:] = y_structures or [flatten(result[1])[1]]
        return next_carry(carry, structure, result[0]), matching(y_structures[0], result[1], "y")

    if _is_being_traced() or not length:  # with no trip, only tracing can find the shape of y
        carry, ys = _staging().scan(trip, carry, columns, length, bool(reverse), [f])
    else:
        columns, rows = list(map(_private, columns)), []
        for t in range(length)[:: -1 if reverse else 1]:
            carry, y = trip(list(map(_private, carry)), [column[t] for column in columns])
            rows.append(list(map(_private, y)))
        ys = [np.stack([fitted(y, ys[-1]) for y in ys][:: -1 if reverse else 1]) for ys in zip(*rows)]
    return unflatten(structure, map(_finished, carry)), unflatten(y_structures[0], ys)


def while_loop(cond_fun: Callable[[Carry], Any], body_fun: Callable[[Carry], Carry], init: Carry) -> Carry:
    """Run `carry = body_fun(carry)` while `cond_fun(carry)`. Derivatives are those of the trips that ran.

    >>> while_loop(lambda x: x < 100, lambda x: x * x, 3.0)
    np.float64(6561.0)
    """
    carry, structure = numeric_leaves(init, "The carry")

    def test(carry: Sequence[Value]) -> Value:
        return _truth(cond_fun(unflatten(structure, carry)), "while_loop")

    def trip(carry: Sequence[Value]) -> list[Value]:
        return next_carry(carry, structure, body_fun(unflatten(structure, carry)))

    while not _is_being_traced() and not _is_batched(goes_on := test(carry)):
        if not goes_on:
            break
        carry = trip(list(map(_private, carry)))
    else:
        carry = _staging().while_loop(test, trip, carry, [cond_fun, body_fun])
    result: Carry = unflatten(structure, map(_finished, carry))
    return result


def cond(pred: Any, true_fun: Callable[..., R], false_fun: Callable[..., R], *operands: Any) -> R:
    """`true_fun(*operands) if pred else false_fun(*operands)`. The other branch adds nothing to a derivative.

    >>> cond(4.0 > 0, np.sqrt, np.zeros_like, 4.0)
    np.float64(2.0)
    """
    pred = _truth(pred, "cond")
    if not is_traced(pred) and not _is_batched(pred):
        return (true_fun if pred else false_fun)(*tree_map(_private, operands))
    result: R = _staging().cond(pred, [true_fun, false_fun], operands)
    return result


def numeric_leaves(tree: Any, what: str) -> tuple[list[Value], Structure]:
    leaves, structure = flatten(tree)
    return [_numeric(leaf, what) for leaf in leaves], structure


def matching(structure: Structure, tree: Any, what: str) -> list[Value]:
    """The leaves of `tree`, which must have this structure."""
    leaves = leaves_like(structure, tree, what)
    if len(flatten(tree)[0]) != len(leaves) or any(isinstance(x, list | tuple | dict | None) for x in leaves):
        expected, got = (unflatten(s, ["*"] * len(paths(s))) for s in (structure, flatten(tree)[1]))
        raise ValueError(f"{what} has the wrong structure: expected {expected}, but got {got}.")
    return [_numeric(leaf, what) for leaf in leaves]


def next_carry(old: Sequence[Value], structure: Structure, returned: Any) -> list[Value]:
    """The leaves that a trip returned, which must be like those that it got. A Python number fits any dtype."""
    new = matching(structure, returned, "The new carry")
    for place, (before, after) in enumerate(zip(old, new)):
        new[place] = after = fitted(after, before)
        if np.shape(before) != np.shape(after) or not (is_number(before) or before.dtype == after.dtype):
            raise TypeError(
                f"carry{subscripts(structure, place)} went into a trip as {described(before)}, and came out as "
                f"{described(after)}. Give it its final shape and dtype from the start."
            )
    return new


def is_number(value: Value) -> bool:
    """Whether `value` is a Python number, or stands for one."""
    return value.__class__ in PYTHON_NUMBERS


def fitted(value: Value, model: Value) -> Value:
    """`value` in the dtype of `model`, if it is a Python number which that dtype can hold."""
    if is_number(value) and not is_number(model):
        return cast(value, np.result_type(model.dtype, value.__class__(0)))
    return value


def described(value: Value) -> str:
    return value.__class__.__name__ if is_number(value) else f"{value.dtype}{list(value.shape)}"


def subscripts(structure: Structure, place: int) -> str:
    return "".join(f"[{key!r}]" for key in paths(structure)[place])


def _numeric(leaf: Any, what: str) -> Value:
    if type(leaf) in PYTHON_NUMBERS or isinstance(leaf, Tensor | np.number | np.bool_):
        return leaf
    if isinstance(leaf, str) or not hasattr(type(leaf), "__array__"):
        raise TypeError(f"{what} must be made of arrays and numbers, not {type(leaf).__name__}.")
    return array(unwrapped(leaf))


def _length(columns: list[Value], length: int | None) -> int:
    if not all(map(np.ndim, columns)):
        raise ValueError("scan cannot loop over a scalar in xs. Let the function close over it instead.")
    lengths = {len(column) for column in columns} | (set() if length is None else {operator.index(length)})
    if len(lengths) != 1 or min(lengths) < 0:
        raise ValueError(
            f"scan needs one length of 0 or more, from xs or `length`, but got {sorted(lengths)}."
        )
    return lengths.pop()


def _truth(value: Any, caller: str) -> Value:
    value = _numeric(value, f"The condition of {caller}")
    if np.shape(value):
        raise TypeError(
            f"The condition of {caller} must be a scalar, not shape {value.shape}. See np.any and np.where."
        )
    return value != 0 if isinstance(value, Tensor) and value.dtype != bool else value


def _private(value: Value) -> Value:
    """`value` for a function that may write to it, as in `carry += x`."""
    if isinstance(value, Tensor):
        return value if is_number(value) else alias(value)
    return value.copy() if type(value) is np.ndarray else value


def _finished(value: Value) -> Value:
    return np.asarray(value)[()] if type(value) in PYTHON_NUMBERS else _private(value)


def _is_being_traced() -> bool:
    return any(isinstance(mode, Substitution) for mode in current_context().modes)


def _is_batched(value: Value) -> bool:
    layers = layers_of(live(value)) if isinstance(value, Tensor) else []
    return any(isinstance(part._node.layer, Batch) for part in layers)


def _staging() -> ModuleType:
    from ..compiler.loops import staging  # so that plain loops never load the compiler

    return staging
