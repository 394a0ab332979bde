"""Simplification: constants, identities, common subexpressions and dead code.

No rewrite may turn a finite result into inf, NaN or 0, so a scale factor stays on its side of a product.
Nor may one hide a NaN or inf that an input holds, so `x * 0` and `x - x` stay.
"""

import contextlib
import math
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from ..array.bulk import unrepeated
from ..core.op import OPS, Kind, Op, Shape
from ..ops.basic import (
    ADD,
    BROADCAST_TO,
    DIVIDE,
    EXP,
    LOG,
    MATMUL,
    MULTIPLY,
    NEGATIVE,
    SUBTRACT,
    SUM,
    TRANSPOSE,
)
from ..ops.elementwise import CAST, COPY, KEEP, POSITIVE, POWER, WHERE
from ..ops.indexing import ASSIGN, INDEX, SCATTER, pieces_of
from ..ops.reductions import MAX
from ..ops.several import Bundle
from ..ops.shapes import RESHAPE
from .loops.loop import Control
from .loops.tangents import with_tangents
from .loops.tidying import tidied
from .program import Program, Var

Rule = Callable[["Builder", Var], Var | None]
RULES: dict[Op | None, list[Rule]] = {}
MAX_DEPTH = 16
"""How deep rules may set off further rules. Following a long chain back would overflow Python's stack."""


class Builder:
    """Collects the steps of the new program, simplifying each as it comes."""

    def __init__(self, move_scales: bool, signed_zeros: bool) -> None:
        self.move_scales, self.signed_zeros = move_scales, signed_zeros
        self.steps: list[Var] = []
        self.known: dict[Any, Var] = {}
        self.replaced: dict[Var, Var] = {}
        self.shared: set[Var] = set()  # new variables that several steps read
        self.depth = 0

    def run(self, program: Program) -> Program:
        uses = Counter(arg for step in program.steps for arg in step.args)
        for step in program.steps:
            new = self.add(step.op, [self.get(arg) for arg in step.args], step, **step.kwargs)
            self.replaced[step] = new
            new.name = new.name or step.name
            if uses[step] > 1:
                self.shared.add(new)
        return Program(program.inputs, self.steps, [self.get(out) for out in program.outputs]).pruned()

    def get(self, var: Var) -> Var:
        if var not in self.replaced:
            self.replaced[var] = var if var.value is None else self.constant(var, var.value)
            self.replaced[var].name = self.replaced[var].name or var.name
        return self.replaced[var]

    def constant(self, like: Var, value: Any) -> Var:
        """Equal constants become one, and an array of one repeated value becomes a broadcast."""
        if type(value) is Bundle:
            return like
        array = np.asarray(value)
        core = unrepeated(array)
        data = core.tobytes()
        if array.size > 1 and data == data[: core.itemsize] * core.size:
            return self.broadcast(self.constant(like, core.flat[0]), array.shape)
        if array.size and core.shape != array.shape:
            return self.broadcast(self.constant(like, core.copy()), array.shape)
        key = (type(value), array.dtype, array.shape, data if array.dtype != object else value)
        return self.known.setdefault(key, Var.constant(like.layer, value))

    def add(self, op: Any, args: list[Var], like: Var, size: Any = None, /, **kwargs: Any) -> Var:
        """A step with the dtype of `like`, and its shape unless `size` gives another."""
        key = self.key(op, args, kwargs)
        if key not in self.known:
            var = Var(
                like.layer, like.shape if size is None else size, like.dtype, op, args, kwargs, like.weak
            )
            self.depth += 1
            simpler = self.rewritten(var) if self.depth <= MAX_DEPTH else None
            self.depth -= 1
            if simpler is None:
                self.steps.append(var)
            self.known[key] = simpler or var
        return self.known[key]

    def rewritten(self, var: Var) -> Var | None:
        for rule in RULES.get(var.op, ()):
            if (simpler := rule(self, var)) is not None:
                return simpler
        return _elementwise(self, var) if var.op and var.op.kind is Kind.ELEMENTWISE else None

    def key(self, op: Op, args: list[Var], kwargs: dict[str, Any]) -> Any:
        commutes = op in (ADD, MULTIPLY)
        return (
            op,
            frozenset(args) if commutes else tuple(args),
            _hashable(tuple(kwargs.items())) if kwargs else (),
        )

    def elementwise(self, op: Op, like: Var, *args: Var) -> Var:
        return self.add(op, list(args), like, _common_shape(args))

    def broadcast(self, var: Var, shape: Shape) -> Var:
        if var.shape == shape:
            return var
        return self.add(BROADCAST_TO, [var], Var(var.layer, shape, var.dtype), shape=shape)

    def as_result(self, var: Var, like: Var) -> Var:
        """`var` in the shape and dtype of the step that it replaces."""
        if var.dtype != like.dtype or (var.weak and not like.weak):
            var = self.add(CAST, [var], Var(var.layer, var.shape, like.dtype), dtype=like.dtype)
        return self.broadcast(var, like.shape)


def simplify(
    program: Program,
    move_scales: bool = True,
    signed_zeros: bool = True,
    keep: Collection[str] = (),
    tangents: bool = True,
) -> Program:
    """Without `move_scales`, a scalar factor stays on its side of a product, so that each δ is whole.

    Without `signed_zeros`, `x + 0` becomes `x`, although it turns −0 into 0. In the bodies of loops, composite ops
    are replaced by what they are made of, unless named in `keep`. Without `tangents`, a loop's gradient always goes
    backwards.
    """
    program = Builder(move_scales, signed_zeros).run(program)
    if not any(isinstance(step.op, Control) for step in program.steps):
        return program
    program = with_tangents(program) if tangents else program
    program = tidied(program, lambda body: simplify(body, move_scales, signed_zeros, keep, tangents), keep)
    return Builder(move_scales, signed_zeros).run(program)


def _hashable(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return tuple(map(_hashable, value))
    if isinstance(value, slice):
        return slice, value.start, value.stop, value.step
    return (type(value), value) if value.__hash__ else id(value)


def _common_shape(args: Any) -> Shape:
    shapes = {arg.shape for arg in args} - {()}
    return np.broadcast_shapes(*shapes) if len(shapes) > 1 else next(iter(shapes), ())


def _elementwise(b: Builder, var: Var) -> Var | None:
    """Fold constants, and broadcast after an elementwise op instead of before it."""
    assert var.op
    # A boolean's square has one dtype for arrays and another for scalars.
    is_quirky = var.op is POWER and var.args[0].dtype == bool
    if not is_quirky and any(arg.op is BROADCAST_TO for arg in var.args):
        args = [
            b.as_result(a.args[0], Var(a.layer, a.args[0].shape, a.dtype)) if a.op is BROADCAST_TO else a
            for a in var.args
        ]
        return b.broadcast(b.add(var.op, args, var, _common_shape(args), **var.kwargs), var.shape)
    if all(arg.value is not None for arg in var.args):
        with np.errstate(all="ignore"), contextlib.suppress(IndexError):  # a check must fail when it is run
            return b.constant(var, var.op.forward(*(arg.value for arg in var.args), **var.kwargs))
    return None


def rule(*ops: Op) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        for op in ops:
            RULES.setdefault(op, []).append(function)
        return function

    return register


def number(var: Var) -> Any:
    """The value of a constant scalar, or None."""
    return None if var.shape else var.value


def _same_float(var: Var, *others: Var) -> bool:
    """Whether steps can be regrouped without any of them changing precision."""
    return var.dtype.kind == "f" and not var.weak and all(o.dtype == var.dtype and not o.weak for o in others)


def _scaled(var: Var) -> tuple[Var, Var] | None:
    """(s, x) if `var` is a scalar s times x."""
    if var.op is MULTIPLY:
        for scale, rest in (var.args, var.args[::-1]):
            if not scale.shape and (rest.shape or scale.value is not None) and _same_float(var, rest):
                return scale, rest
    return None


def _merged_scale(outer: Var, inner: Var, var: Var) -> float | None:
    """Two constant factors as one, if their product is exact and well within the range of `var`'s dtype."""
    if number(outer) is None or number(inner) is None or var.dtype.itemsize < 4:
        return None
    a, b = abs(float(outer.value)), abs(float(inner.value))
    is_exact = 0.5 in (math.frexp(a)[0], math.frexp(b)[0])  # one is a power of two
    return float(outer.value) * float(inner.value) if is_exact and 1e-4 < a < 1e4 and 1e-4 < b < 1e4 else None


@rule(COPY, POSITIVE)
def _identity(b: Builder, var: Var) -> Var | None:
    return b.as_result(var.args[0], var)


@rule(OPS[np.conjugate])
def _conjugate_of_a_real(b: Builder, var: Var) -> Var | None:
    return _identity(b, var) if var.dtype.kind == "f" else None


@rule(CAST, RESHAPE, BROADCAST_TO)
def _no_change(b: Builder, var: Var) -> Var | None:
    (x,) = var.args
    if x.shape == var.shape and x.dtype == var.dtype and not x.weak:
        return x
    if x.op is var.op is not CAST:
        return b.add(var.op, [x.args[0]], var, **var.kwargs)
    return None


@rule(RESHAPE, TRANSPOSE, INDEX)
def _rearranged_scalar(b: Builder, var: Var) -> Var | None:
    x = var.args[0]
    if len(var.args) == 1 and x.op is BROADCAST_TO and not x.args[0].shape:
        return b.as_result(x.args[0], var)
    return None


@rule(TRANSPOSE)
def _transposes(b: Builder, var: Var) -> Var | None:
    (x,), axes = var.args, var.kwargs["axes"]
    if axes == tuple(range(len(axes))):
        return x
    if x.op is TRANSPOSE:
        return b.add(var.op, [x.args[0]], var, axes=tuple(x.kwargs["axes"][i] for i in axes))
    if x.op is MATMUL and x not in b.shared and all(arg.ndim == 2 for arg in x.args):  # (AB)ᵀ = BᵀAᵀ
        return b.add(x.op, [b.add(var.op, [a], a, a.shape[::-1], axes=axes) for a in x.args[::-1]], var)
    if (scaled := _scaled(x)) is not None and (b.move_scales or scaled[1].op is TRANSPOSE):
        return b.elementwise(MULTIPLY, var, scaled[0], b.add(var.op, [scaled[1]], var, axes=axes))
    return None


@rule(SUM)
def _sum_of_one(b: Builder, var: Var) -> Var | None:
    return b.as_result(var.args[0], var) if var.args[0].shape == var.shape else None


def _changes_a_zero(var: Var, zero: Any) -> bool:
    """−0 + 0 is 0, which 1 / x, arctan2 and a complex square root can tell from −0."""
    if var.dtype.kind != "f":
        return var.dtype.kind == "c"
    return (math.copysign(1, zero) > 0) == (var.op is ADD)


@rule(ADD, SUBTRACT)
def _sums(b: Builder, var: Var) -> Var | None:
    x, y = var.args
    adding = var.op is ADD
    for rest, zero in [(x, y), (y, x)][: 1 + adding]:
        if number(zero) == 0 and not (b.signed_zeros and _changes_a_zero(var, zero.value)):
            return b.as_result(rest, var)
    if y.op is NEGATIVE and _same_float(var, y):
        return b.elementwise(SUBTRACT if adding else ADD, var, x, y.args[0])
    if adding and x.op is NEGATIVE and _same_float(var, x):
        return b.elementwise(SUBTRACT, var, y, x.args[0])
    if adding and x is y and _same_float(var, x):
        return b.elementwise(MULTIPLY, var, b.constant(var, 2), x)
    return None


@rule(ADD)
def _update_of_a_few_entries(b: Builder, var: Var) -> Var | None:
    """The gradient of a loop of writes adds to one row at a time. As writes too, those can be done in place."""
    for x, sparse in (var.args, var.args[::-1]):
        if x.op is ASSIGN and sparse.op is SCATTER and (x.shape, x.dtype) == (sparse.shape, sparse.dtype):
            pieces = pieces_of(sparse.args, sparse.kwargs["keys"])
            if all(key is not None for _, key, _ in pieces) and 8 * sum(p.size for p in sparse.args) < x.size:
                for piece, key, _ in pieces:
                    old = b.add(INDEX, [x], var, piece.shape, key=key)
                    x = b.add(ASSIGN, [x, b.elementwise(ADD, var, old, piece)], var, key=key)
                return x
    return None


@rule(MULTIPLY)
def _products(b: Builder, var: Var) -> Var | None:
    if var.dtype.kind != "f":
        return None
    for x, y in (var.args, var.args[::-1]):
        if number(x) == 1:
            return b.as_result(y, var)
        if number(x) == -1 and _same_float(var, y):
            return b.elementwise(NEGATIVE, var, y)
        if x.op is NEGATIVE and _same_float(var, x):
            return b.elementwise(NEGATIVE, var, b.elementwise(MULTIPLY, var, x.args[0], y))
        inner = _scaled(y) if _same_float(var, y) else None
        if inner and (factor := _merged_scale(x, inner[0], var)) is not None:
            return b.elementwise(MULTIPLY, var, b.constant(var, factor), inner[1])
    return None


@rule(DIVIDE, POWER)
def _by_one(b: Builder, var: Var) -> Var | None:
    x, y = var.args
    if number(y) == -1 and var.op is DIVIDE and _same_float(var, x):
        return b.elementwise(NEGATIVE, var, x)
    return b.as_result(x, var) if number(y) == 1 and var.dtype.kind == "f" else None


@rule(NEGATIVE)
def _double_negative(b: Builder, var: Var) -> Var | None:
    return var.args[0].args[0] if var.args[0].op is NEGATIVE else None


@rule(WHERE, KEEP)
def _known_choice(b: Builder, var: Var) -> Var | None:
    condition, *choices = var.args if var.op is WHERE else var.args[::-1]
    if number(condition) is None:
        return None
    return b.as_result(choices[0] if condition.value else [*choices, b.constant(var, 0)][1], var)


@rule(MATMUL)
def _product_with_a_number(b: Builder, var: Var) -> Var | None:
    """A constant 1×1 matrix, such as the seed of eᵀe, only scales the other."""
    for x, y in (var.args, var.args[::-1]):
        if x.shape == (1, 1) and x.value is not None and y.ndim == 2 and _same_float(var, x, y):
            return b.elementwise(MULTIPLY, var, b.constant(var, x.value[0, 0]), y)
    return None


@rule(MATMUL)
def _sign_after_product(b: Builder, var: Var) -> Var | None:
    """Negate the result of a product where that is less work than negating an operand."""
    for place, x in enumerate(var.args if b.move_scales else ()):
        if x.op is NEGATIVE and _same_float(var, x) and x.size > var.size:
            product = b.add(var.op, [x.args[0] if i == place else arg for i, arg in enumerate(var.args)], var)
            return b.elementwise(NEGATIVE, var, product)
    return None


@rule(EXP)
def _softmax_from_its_log(b: Builder, var: Var) -> Var | None:
    """exp(z − log Σeᶻ) is eᶻ / Σeᶻ, whose parts are already there. With z = x − max x, neither overflows."""
    (x,) = var.args
    if x.op is SUBTRACT and x.args[1].op is LOG and (total := x.args[1].args[0]).op is SUM:
        e = total.args[0]
        if e.op is EXP and e.args[0] is x.args[0] and total.kwargs["keepdims"]:
            z, top = x.args[0], x.args[0].args[-1:]
            if z.op is SUBTRACT and top[0].op is MAX and top[0].args[0] is z.args[0]:
                return b.elementwise(DIVIDE, var, e, total) if top[0].kwargs == total.kwargs else None
    return None
