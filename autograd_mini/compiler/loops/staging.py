"""From the user's functions to ops. Each function is traced once, or again if a carry has to change its type."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...array.inputs import PYTHON_NUMBERS
from ...array.layers import alias
from ...core.op import Function, Value
from ...core.tensor import apply
from ...ops.elementwise import CAST, cast
from ...ops.several import parts
from ...transforms.draws import without_draws
from ...transforms.loops import described, matching, subscripts
from ...transforms.trees import Structure, flatten, tree_map, unflatten
from ..guards.bodies import without_effects
from ..program import Program, Var
from .bodies import blank, capture, example
from .branches import Cond, opaque
from .scans import Scan
from .whiles import COUNTER, While

Values = Sequence[Value]

_DRAWS = (
    "A traced loop's body or branch draws random numbers once, and every trip would get the same. "
    "Draw them outside, and pass them in xs."
)


def scan(
    trip: Callable[[Values, Values], tuple[Values, Values]],
    carry: Values,
    columns: Values,
    length: int,
    reverse: bool,
    users: list[Function],
) -> tuple[Values, Values]:
    count = len(carry)

    def body(*inputs: Value) -> list[Value]:
        carry, ys = trip(inputs[:count], inputs[count:])
        return [*carry, *ys]

    rows = [
        example(c)[-1 if reverse else 0] if length else blank(np.empty(c.shape[1:], c.dtype)) for c in columns
    ]
    program, carry, shared = _settled(body, carry, rows, users)
    loop = Scan(program, count, len(columns), length, reverse)
    if not length or not program.outputs:
        return carry, [np.array(y) for y in loop.blanks()[count:]]
    outputs = parts(apply(loop, *map(opaque, [*carry, *columns]), *shared))
    return outputs[:count], outputs[count:]


def while_loop(
    test: Callable[[Values], Value], trip: Callable[[Values], Values], carry: Values, users: list[Function]
) -> Values:
    """The condition becomes a carry, so each trip ends by testing for the next."""

    def body(_goes_on: Value, trips: Value, *carry: Value) -> list[Value]:
        new = trip(carry)
        return [cast(test(new), np.dtype(bool)), trips + 1, *new]

    program, (_, zero, *carry), shared = _settled(body, [np.True_, np.int64(0), *carry], [], users)
    program.inputs[0].name, program.inputs[COUNTER].name = "again", "trips"
    goes_on = cast(test(list(map(opaque, carry))), np.dtype(bool))
    return parts(apply(While(program, 2 + len(carry)), goes_on, opaque(zero), *carry, *shared))[2:]


def cond(pred: Value, functions: list[Function], operands: tuple[Any, ...]) -> Any:
    operands = tree_map(opaque, operands)
    structures: list[Structure] = []

    def branch(function: Function) -> list[Value]:
        result = function(*tree_map(alias, operands))
        structures.append(flatten(result)[1])
        return matching(structures[0], result, "The result of cond's other branch")

    (first, first_args), (second, second_args) = (
        _captured(functools.partial(branch, function), [], functions) for function in functions
    )
    for place, pair in enumerate(zip(first.outputs, second.outputs)):
        a, b = map(blank, pair)
        dtype = np.result_type(a, b)
        if np.shape(a) != np.shape(b) or any(var.dtype != dtype and not var.weak for var in pair):
            raise TypeError(
                f"The branches of cond must agree, but result{subscripts(structures[0], place)} is "
                f"{described(a)} in one and {described(b)} in the other."
            )
        for body in (first, second):
            _cast_output(body, place, dtype)
    if not first.outputs:
        return unflatten(structures[0], [])
    op = Cond("cond", [first, second])
    return unflatten(structures[0], parts(apply(op, cast(pred, np.dtype(bool)), *first_args, *second_args)))


def _captured(f: Function, examples: Values, users: list[Function]) -> tuple[Program, list[Value]]:
    return without_effects(lambda: without_draws(lambda: capture(f, examples), users, _DRAWS), users)


def _settled(
    body: Function, carry: Values, rows: Values, users: list[Function]
) -> tuple[Program, list[Value], list[Value]]:
    """The body, the first carry and the shared values. A Python number takes on the type that a trip gives it."""
    examples = list(map(example, carry))
    while True:
        program, shared = _captured(body, [*examples, *rows], users)
        promoted = [_promoted(value, out) for value, out in zip(examples, program.outputs)]
        if list(map(type, promoted)) == list(map(type, examples)):
            break
        examples = promoted
    for place, var in enumerate(program.inputs[: len(carry)]):
        _cast_output(program, place, var.dtype, var.weak)
    return program, [cast(value, var.dtype) for value, var in zip(carry, program.inputs)], shared


def _promoted(value: Value, out: Var) -> Value:
    if type(value) not in PYTHON_NUMBERS:
        return value
    promoted = np.result_type(value, blank(out)).type(value)
    return promoted.item() if out.weak else promoted


def _cast_output(body: Program, place: int, dtype: np.dtype[Any], weak: bool = False) -> None:
    out = body.outputs[place]
    if out.dtype != dtype or (out.weak and not weak):
        body.steps.append(Var(out.layer, out.shape, dtype, CAST, [out], {"dtype": dtype}))
        body.outputs[place] = body.steps[-1]
