"""Complex arithmetic as real arithmetic on pairs, which fuses like any other.

Where a formula meets an inf or NaN, whose complex rules are intricate, it raises the failure flag.
"""

import functools
from collections.abc import Callable

import numpy as np

from ...core.op import OPS, Kind, Op, Value
from ...core.tensor import apply
from ...ops.basic import ADD, BROADCAST_TO, DIVIDE, EXP, MATMUL, MULTIPLY, NEGATIVE, SUBTRACT, SUM, TRANSPOSE
from ...ops.cumulative import CUMSUM
from ...ops.elementwise import CAST, IMAG, KEEP, POWER, REAL, SQUARE, WHERE
from ...ops.indexing import ASSIGN, INDEX, SCATTER
from ...ops.kinks import ABSOLUTE
from ...ops.shapes import CONCATENATE, RESHAPE
from ..loops.tidying import inlined
from ..program import Program, Var
from .rewriting import Rewriter, failing_if

Pair = tuple[Value, Value]
LARGEST_PRODUCT = 1 << 22
"""Multiplications up to which four real products are as quick as BLAS's one complex product."""

_TO_PAIRS = Op("to_pairs", Kind.OPAQUE, lambda z: np.array(z, order="C")[..., None].view(z.real.dtype))
_FROM_PAIRS = Op(
    "from_pairs", Kind.OPAQUE, lambda x: np.ascontiguousarray(x).view(x.dtype.char.upper())[..., 0][()]
)


def _finite(*parts: Value) -> list[Value]:
    return [failing_if(~np.isfinite(part), part) for part in parts]


def _product(a: Pair, b: Pair, times: Callable[[Value, Value], Value] = np.multiply) -> list[Value]:
    return [times(a[0], b[0]) - times(a[1], b[1]), times(a[0], b[1]) + times(a[1], b[0])]


def _quotient(a: Pair, b: Pair) -> list[Value]:
    """The divisor is scaled to about 1 first, so that its square can neither overflow nor underflow."""
    size = np.maximum(np.abs(b[0]), np.abs(b[1]))
    real, imag = b[0] / size, b[1] / size
    (divisor,) = _finite(b[0] * real + b[1] * imag)
    return _finite(*(part / divisor for part in _product(a, (real, -imag))))


def _size(z: Pair) -> list[Value]:
    larger, smaller = np.maximum(np.abs(z[0]), np.abs(z[1])), np.minimum(np.abs(z[0]), np.abs(z[1]))
    return _finite(larger * np.sqrt(1 + (smaller / np.where(larger == 0, 1, larger)) ** 2))


def _exp(z: Pair) -> list[Value]:
    size = np.exp(z[0])
    return _finite(size * np.cos(z[1]), size * np.sin(z[1]))


_FORMULAS: dict[Op, Callable[..., list[Value]]] = {
    MULTIPLY: _product,
    DIVIDE: _quotient,
    SQUARE: lambda z: _product(z, z),
    POWER: lambda z, _two: _product(z, z),
    MATMUL: lambda a, b: _finite(*_product(a, b, np.matmul)),
    EXP: _exp,
    ABSOLUTE: _size,
    REAL: lambda z: [z[0]],
    IMAG: lambda z: [z[1]],
    CAST: list,
    OPS[np.conjugate]: lambda z: [z[0], -z[1]],
}
_LINEAR = {ADD, SUBTRACT, NEGATIVE, WHERE, KEEP, SUM, CUMSUM}
_MOVES = {RESHAPE, TRANSPOSE, BROADCAST_TO, INDEX, ASSIGN, SCATTER, CONCATENATE}
"""Both kinds treat the two parts alike."""


def in_real_parts(program: Program) -> Program:
    if all(step.dtype.kind != "c" for step in program.steps):
        return program
    splitter = Splitter()
    return splitter.run(program, splitter.replace)


class Splitter(Rewriter):
    """Each complex result is also put together again. That step is dropped unless NumPy or the caller needs it."""

    def __init__(self) -> None:
        super().__init__()
        self.pairs: dict[Var, list[Var]] = {}

    def replace(self, step: Var, _old: Var) -> Var | None:
        if not self._suits(step):
            return None
        assert step.op
        dtype = step.dtype if step.dtype.kind == "c" else step.args[0].dtype
        real = np.finfo(dtype).dtype
        if step.op in _FORMULAS:
            parts = [part for arg in step.args for part in self._parts(arg, real)]
            results = inlined(functools.partial(_on_pairs, _FORMULAS[step.op]), parts, self.steps)
        else:
            pairs = [[arg, arg] if _only_selects(arg, step) else self._parts(arg, real) for arg in step.args]
            results = [Var(step.layer, step.shape, real, step.op, args, step.kwargs) for args in zip(*pairs)]
            self.steps += results
        if step.dtype.kind != "c":
            return results[0]
        joined = self.traced(lambda *parts: apply(_FROM_PAIRS, np.stack(parts, -1)), *results)
        self.pairs[joined] = results
        return joined

    def _suits(self, step: Var) -> bool:
        values = (step, *step.args)
        if not any(x.dtype.kind == "c" for x in values) or step.weak:
            return False
        if not all(x.size and x.dtype.isnative and x.dtype.char in "?bhilqBHILQfdFD" for x in values):
            return False
        if step.op in _MOVES:  # taking an array apart only to move its entries would not pay
            return any(arg in self.pairs for arg in step.args)
        if step.op is CAST:
            return step.dtype.kind == "c"
        if step.op is POWER:
            return not step.args[1].shape and step.args[1].value == 2
        if step.op is MATMUL:
            return step.size * step.args[0].shape[-1] <= LARGEST_PRODUCT
        return step.op in _FORMULAS or step.op in _LINEAR

    def _parts(self, x: Var, real: np.dtype[np.floating]) -> list[Var]:
        if x.value is not None:
            value = np.asarray(x.value)
            return [Var.constant(x.layer, part.astype(real)[()]) for part in (value.real, value.imag)]
        if x.dtype.kind != "c":
            zeros = Var.constant(x.layer, np.broadcast_to(real.type(0), x.shape)[()])
            return [self.traced(lambda x: apply(CAST, x, dtype=real), x), zeros]
        if x not in self.pairs:
            both = self.traced(lambda z: apply(_TO_PAIRS, apply(CAST, z, dtype=x.dtype)), x)
            self.pairs[x] = inlined(lambda both: [both[..., 0], both[..., 1]], [both], self.steps)
        return [
            self.traced(lambda part: part.astype(real), p) if p.dtype != real else p for p in self.pairs[x]
        ]


def _on_pairs(formula: Callable[..., list[Value]], *parts: Value) -> list[Value]:
    return formula(*zip(parts[0::2], parts[1::2]))


def _only_selects(arg: Var, step: Var) -> bool:
    """Whether `arg` is a condition or an index."""
    if step.op in (WHERE, KEEP):
        return arg is step.args[step.op is KEEP]
    return step.op in (INDEX, ASSIGN, SCATTER) and arg.dtype.kind in "iu"
