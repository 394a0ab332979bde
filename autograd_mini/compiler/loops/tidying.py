"""Simplifying loops: running each once, dropping what nothing reads, and moving out what need not be in them."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from ...core.op import Function, Kind, Shape, Value
from ...core.tensor import apply
from ...ops.basic import ADD, BROADCAST_TO
from ...ops.declare import Composite
from ...ops.elementwise import CAST
from ...ops.indexing import ASSIGN, INDEX, SCATTER, pieces_of
from ...ops.several import BUNDLE, PART, PART_WITHOUT_SLOPE
from ...ops.shapes import aligned
from ...ops.softmax import CHECK_RANGE
from ..program import CHECK, Program, Var
from .bodies import DETACH, blank, capture, upstream
from .branches import Cond
from .loop import Control, Loop
from .scans import Scan
from .whiles import Rewind

T = TypeVar("T")
Simplify = Callable[[Program], Program]


def tidied(program: Program, simplify: Simplify, keep: Collection[str]) -> Program:
    """`program` must be one that `simplify` has just made, because its steps are changed in place."""
    parts: defaultdict[Var, list[Var]] = defaultdict(list)
    for step in program.steps:
        if step.op in (PART, PART_WITHOUT_SLOPE):
            parts[step.args[0]].append(step)
    _merge_twins(program.steps, parts)
    needed, steps = set(program.outputs), list[Var]()
    for step in reversed(program.steps):
        group = [step]
        if isinstance(step.op, Control) and step in needed:
            used = [part for part in parts[step] if part in needed]
            group = _tidy(step, list(used), simplify, keep)
            needed.update(arg for part in used for arg in part.args)  # a part may have become another step
        for new in reversed(group):
            steps.append(new)
            if new in needed or new.op is CHECK:
                needed.update(new.args)
    return program._replace(steps=steps[::-1]).pruned()


def _tidy(step: Var, used: list[Var], simplify: Simplify, keep: Collection[str]) -> list[Var]:
    """One loop or branch, of which these parts are `used`, among the steps that have moved out of it."""
    before, after = list[Var](), list[Var]()
    step.args = tuple(_cast(arg, arg.dtype, before) if arg.weak else arg for arg in step.args)
    _drop_unread(step, used)
    assert isinstance(step.op, Control)
    fixed = _same_on_every_trip(step.op, step.args) if isinstance(step.op, Loop) else {}
    numbers = {var: arg for var, arg in fixed.items() if arg.value is not None and not arg.shape}
    step.op = step.op.changed(bodies=[simplify(flattened(body, keep, numbers)) for body in step.op.bodies])
    if isinstance(step.op, Loop):
        before += _hoisted(step, step.op)
        after += _scattered_afterwards(step, used)
    _drop_unread(step, used)
    return [*before, step, *after]


def _merge_twins(steps: list[Var], parts: dict[Var, list[Var]]) -> None:
    """A scan that only stores the history of an earlier one has that one store it."""
    firsts: dict[object, Var] = {}
    for step in steps:
        if not isinstance(step.op, Scan):
            continue
        first = firsts.setdefault((id(step.op.body.steps), step.args), step)
        if first is not step:
            assert isinstance(first.op, Scan)
            body, count = first.op.body, step.op.carries
            first.op = first.op.changed(
                bodies=[body._replace(outputs=body.outputs + step.op.body.outputs[count:])]
            )
            for part in parts[step]:
                index = part.kwargs["index"]
                part.args = (first,)
                part.kwargs = {"index": index if index < count else index - count + len(body.outputs)}
            parts[first] += parts.pop(step)


def _drop_unread(step: Var, used: list[Var]) -> None:
    """Leave the op only the outputs that are `used`, the carries that those need, and the arguments that it reads."""
    op, indices = step.op, {part.kwargs["index"] for part in used}
    assert isinstance(op, Control)
    if isinstance(op, Loop):
        step.op, args = _narrowed(op, step.args, indices)
    elif isinstance(op, Rewind):
        (forth, back), (trips, own, start, shared) = op.loops, op.split(step.args)
        history: list[Any] = list(range(forth.carries, len(forth.body.outputs)))
        back, kept = _narrowed(back, [*start, *history, *shared], indices)
        start, read, shared = back.split(kept)
        forth, own = _narrowed(forth, own, {i for i in history if i in read})
        step.op, args = Rewind(forth, back, op.places), [trips, *own, *start, *shared]
    elif isinstance(op, Cond):
        bodies, args = [], [step.args[0]]
        for branch, body in enumerate(op.bodies):
            needed = upstream(body, indices, 0)
            places = [i for i, var in enumerate(body.inputs) if var in needed]
            bodies.append(_with_outputs(body, indices)._replace(inputs=_pick(body.inputs, places)))
            args += _pick(step.args[op.places(branch)], places)
        step.op = op.changed(bodies=bodies)
    step.args, order = tuple(args), sorted(indices)
    for part in used:
        part.kwargs = {"index": order.index(part.kwargs["index"]), "count": len(order)}


def _narrowed(loop: Loop, args: Sequence[T], outputs: set[int]) -> tuple[Loop, list[T]]:
    """The loop and arguments that give only these `outputs`, to which it adds the carries that they need."""
    outputs |= {0} if loop.length is None else set()
    needed = upstream(loop.body, outputs, loop.carries)
    outputs.update(i for i in range(loop.carries) if loop.body.inputs[i] in needed)
    places = [
        i for i, var in enumerate(loop.body.inputs) if var in needed or (i < loop.carries and i in outputs)
    ]
    carries, columns, _ = (len(set(group) & set(places)) for group in loop.split(range(len(args))))
    body = _with_outputs(loop.body, outputs)._replace(inputs=_pick(loop.body.inputs, places))
    return loop.changed(bodies=[body], carries=carries, columns=columns), _pick(args, places)


def _with_outputs(body: Program, indices: Iterable[int]) -> Program:
    return body._replace(outputs=_pick(body.outputs, sorted(indices))).pruned()


def _pick(items: Sequence[T], places: Iterable[int]) -> list[T]:
    return [items[i] for i in places]


def flattened(body: Program, keep: Collection[str], constants: dict[Var, Var]) -> Program:
    """Derivatives are done with, so composite ops can give way to their parts, and Python's numbers to NumPy's."""
    steps: list[Var] = []
    inputs = [Var(var.layer, var.shape, var.dtype) for var in body.inputs]
    new = dict(zip(body.inputs, inputs)) | constants
    for step in body.steps:
        assert step.op
        op, args = step.op, [new.get(arg, arg) for arg in step.args]
        if op.kind is Kind.ELEMENTWISE and any(arg.weak and arg.value is None for arg in step.args):
            common = np.result_type(*map(blank, step.args), *[step.dtype] * step.weak)
            if common.kind in "fc" or common == step.dtype:
                args = [_cast(arg, common, steps) if old.weak else arg for arg, old in zip(args, step.args)]
        if op is DETACH:
            new[step] = args[0]
        elif isinstance(op, Composite) and op.name not in keep:
            (new[step],) = inlined(lambda *xs, f=op.forward, s=step: [f(*xs, **s.kwargs)], args, steps, keep)
        elif op in (PART, PART_WITHOUT_SLOPE) and args[0].op is BUNDLE:
            new[step] = args[0].args[step.kwargs["index"]]
        else:
            new[step] = Var(step.layer, step.shape, step.dtype, op, args, step.kwargs)
            steps.append(new[step])
    for old, var in new.items():
        var.name = var.name or (old.name if var.value is None else None)
    return Program(inputs, steps, [new.get(out, out) for out in body.outputs])


def _cast(var: Var, dtype: np.dtype[Any], steps: list[Var]) -> Var:
    steps.append(Var(var.layer, var.shape, dtype, CAST, [var], {"dtype": dtype}))
    return steps[-1]


def inlined(f: Function, args: Sequence[Var], steps: list[Var], keep: Collection[str] = ()) -> list[Var]:
    """Add the ops of `f(*args)` to `steps`, and return its results."""
    program, _ = capture(f, [blank(arg) if arg.value is None else arg.value for arg in args], keep)
    given = dict(zip(program.inputs, args))
    for step in program.steps:
        step.args = tuple(given.get(arg, arg) for arg in step.args)
    steps += program.steps
    return [given.get(out, out) for out in program.outputs]


def _same_on_every_trip(loop: Loop, args: Sequence[Var]) -> dict[Var, Var]:
    """Inputs of the body, each with its value outside. A column may repeat one row, as the cotangent of a sum does."""
    carries, columns, shared = loop.split(list(zip(loop.body.inputs, args)))
    shared += [(var, arg) for (var, arg), out in zip(carries, loop.body.outputs) if out is var]
    rows = {var: arg.args[0] for var, arg in columns if arg.op is BROADCAST_TO and not arg.args[0].weak}
    return dict(shared) | {var: row for var, row in rows.items() if row.shape == var.shape}


def _hoisted(step: Var, loop: Loop) -> list[Var]:
    """Take out the steps that give the same on every trip, and return them. Their results become shared values."""
    outer, inside, before = _same_on_every_trip(loop, step.args), [], []
    carries, columns, _ = loop.split(list(zip(loop.body.inputs, step.args)))
    carries = [(Var(var.layer, var.shape, var.dtype) if var in outer else var, arg) for var, arg in carries]
    columns = [(var, arg) for var, arg in columns if var not in outer]
    for inner in loop.body.steps:
        if _may_move(inner) and all(arg in outer or arg.value is not None for arg in inner.args):
            args = [outer.get(arg, arg) for arg in inner.args]
            outer[inner] = Var(inner.layer, inner.shape, inner.dtype, inner.op, args, inner.kwargs)
            before.append(outer[inner])
            inner.op, inner.args = None, ()
        else:
            inside.append(inner)
    pairs = [*carries, *columns, *outer.items()]
    body = Program([var for var, _ in pairs], inside, loop.body.outputs)
    step.op, step.args = loop.changed(bodies=[body], columns=len(columns)), tuple(arg for _, arg in pairs)
    return before


def _scattered_afterwards(step: Var, used: list[Var]) -> list[Var]:
    """The derivative of `a[i]` would add all of `a` to a total on each trip. Stack the pieces, and scatter once.

    Returns the steps that do so. The part of the loop that was the total adds it to what it began as.
    """
    loop, after = step.op, list[Var]()
    if not isinstance(loop, Scan):
        return after
    terms, outputs = terms_of_sums(loop), list(loop.body.outputs)
    for part in list(used):
        term = terms.get(place := part.kwargs["index"])
        if not term or term.op is not SCATTER or term.size <= max(64, 4 * sum(arg.size for arg in term.args)):
            continue
        stacks = [
            Var(arg.layer, (loop.trips, *arg.shape), arg.dtype, PART, [step], {"index": index})
            for index, arg in enumerate(term.args, len(outputs))
        ]
        outputs += term.args
        after += stacks
        used[:] = [other for other in used if other is not part] + stacks
        (total,) = inlined(functools.partial(_scatter_all, **term.kwargs), stacks, after)
        part.op, part.args, part.kwargs = ADD, (step.args[place], total), {}
    step.op = loop.changed(bodies=[loop.body._replace(outputs=outputs)])
    return after


def _scatter_all(*stacks: Value, keys: object, shape: Shape) -> list[Value]:
    args = []
    for values, _, indices in pieces_of(stacks, keys):
        ndim = max([index.ndim - 1 for index in indices], default=0)
        args += [values if indices else values.sum(0, values.dtype), *(aligned(i, ndim) for i in indices)]
    return [apply(SCATTER, *args, keys=keys, shape=shape)]


def terms_of_sums(loop: Loop) -> dict[int, Var]:
    """The carries that are only running totals, each with what a trip adds to it."""
    body = loop.body
    uses = Counter(arg for step in body.steps for arg in step.args) + Counter(body.outputs)
    return {
        place: out.args[out.args[0] is var]
        for place, (var, out) in enumerate(zip(body.inputs[: loop.carries], body.outputs))
        if out.op is ADD and var in out.args and uses[var] == uses[out] == 1
    }


def _may_move(step: Var) -> bool:
    """The loop may have no trips, so it must not be a step that can raise. A broadcast is smaller as it is."""
    assert step.op
    is_checked = step.op is CHECK_RANGE or (step.op in (INDEX, SCATTER, ASSIGN) and len(step.args) > 1)
    return step.op.kind not in (Kind.OPAQUE, Kind.MATRIX) and step.op is not BROADCAST_TO and not is_checked
