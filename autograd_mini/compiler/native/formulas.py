"""Elementwise ops as expressions, with NumPy's type promotion made explicit.

A formula takes a step and the expressions of its arguments. It returns None to leave the step to NumPy.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from ..program import Var
from .expressions import BOOL, INDEX, DType, Expr, converted, literal

Formula = Callable[[Var, list[Expr]], Expr | None]

_LIBM_SIZE = 128
"""Above this many entries, NumPy's own vector loops beat calling the C library on each."""


def supported(dtype: DType) -> bool:
    return dtype.isnative and (dtype.kind in "biu" or dtype.char in "fd")


def arithmetic(instruction: str, on_bools: str | None = None) -> Formula:
    """One instruction on integers or floats, and maybe another on booleans."""

    def formula(step: Var, args: list[Expr]) -> Expr | None:
        chosen = on_bools if step.dtype == bool else instruction
        return Expr(chosen, step.dtype, _promoted(step, args)) if chosen else None

    return formula


def bitwise(instruction: str) -> Formula:
    return arithmetic(instruction, instruction)


def on_floats(function: Callable[..., Expr]) -> Formula:
    """`function` of the promoted arguments, if the result is a float."""
    return lambda step, args: function(*_promoted(step, args)) if step.dtype.kind == "f" else None


def floating(instruction: str) -> Formula:
    return on_floats(lambda *args: _op(instruction, *args))


def libm(function: str, longest: float = _LIBM_SIZE) -> Formula:
    """A call of the C library."""

    def formula(step: Var, args: list[Expr]) -> Expr | None:
        pays = step.dtype.kind == "f" and step.size <= longest
        return Expr("libm", step.dtype, _promoted(step, args), function) if pays else None

    return formula


def long_formula(instruction: str, function: str) -> Formula:
    """An instruction that is slow to compile. A single number is better off with the C library's `function`."""
    return lambda step, args: (libm(function) if step.size == 1 else floating(instruction))(step, args)


def comparison(instruction: str) -> Formula:
    def formula(step: Var, args: list[Expr]) -> Expr | None:
        common = _common_type(step)
        return common and Expr(instruction, BOOL, [converted(arg, common) for arg in args])

    return formula


def size_test(instruction: str) -> Formula:
    """A comparison of a float's size with infinity."""
    return lambda step, args: (
        _test(instruction, _op("absolute", *args), math.inf) if args[0].dtype.kind == "f" else None
    )


def isnan(step: Var, args: list[Expr]) -> Expr | None:
    return _test("not_equal", args[0], args[0]) if args[0].dtype.kind == "f" else None


def cast(step: Var, args: list[Expr]) -> Expr:
    return converted(args[0], step.dtype)


def where(step: Var, args: list[Expr]) -> Expr:
    return _select(args[0], *_promoted(step, args[1:]))


def keep(step: Var, args: list[Expr]) -> Expr:
    return _select(converted(args[1], BOOL), args[0], literal(0, step.dtype))


def check_range(step: Var, args: list[Expr]) -> Expr | None:
    checked = Expr("bounded", INDEX, [converted(args[0], INDEX)], (step.kwargs["size"], False))
    return None if step.dtype == bool else converted(checked, step.dtype)


def invert(step: Var, args: list[Expr]) -> Expr:
    return _op("xor", *_promoted(step, args), -1)


def square(step: Var, args: list[Expr]) -> Expr:
    (x,) = _promoted(step, args)
    return _op("multiply", x, x)


def floor_divide(step: Var, args: list[Expr]) -> Expr | None:
    return _op("floor_divide", *_promoted(step, args)) if step.dtype.kind == "i" else None


def remainder(step: Var, args: list[Expr]) -> Expr | None:
    """It has the divisor's sign."""
    a, b = _promoted(step, args)
    if step.dtype.kind == "i":
        rest = _op("subtract", a, _op("multiply", b, _op("floor_divide", a, b)))
        return _select(_test("equal", b, 0), b, rest)
    if (left := libm("fmod")(step, args)) is None:
        return None
    differs = _op("xor", _test("less", left, 0), _test("less", b, 0))
    signed = _select(differs, _op("add", left, b), left)
    return _select(_test("equal", left, 0), _op("multiply", _op("sign", b), 0), signed)


def reciprocal(x: Expr) -> Expr:
    return _op("divide", literal(1, x.dtype), x)


def expit(x: Expr) -> Expr:
    return reciprocal(_op("add", literal(1, x.dtype), _op("exp", _op("negative", x))))


def logaddexp(a: Expr, b: Expr) -> Expr:
    gap = _op("absolute", _op("subtract", a, b))
    gap = _select(_test("equal", a, b), literal(0, a.dtype), gap)  # inf − inf
    return _op("add", _op("maximum", a, b), _op("log1p", _op("exp", _op("negative", gap))))


def power(step: Var, args: list[Expr]) -> Expr | None:
    """A small constant power, whole or half, is multiplied out."""
    p = None if step.args[1].shape else step.args[1].value
    if step.dtype.kind != "f" or p is None or not 0 < abs(p) <= 8 or (2 * p) % 1:
        return long_formula("power", "pow")(step, args)
    x, (whole, half) = converted(args[0], step.dtype), divmod(abs(float(p)), 1)
    if half and p != 0.5:  # as pow does
        x = _select(_test("equal", x, -math.inf), literal(math.inf, x.dtype), _op("add", x, 0))
    if p < 0 and (whole > 1 or (whole and half)):  # inverting last would overflow on the way
        x, p = reciprocal(x), -p
    factors = [_op("sqrt", x)] if half else []
    for bit in f"{int(whole):b}"[::-1]:
        factors += [x] if bit == "1" else []
        x = _op("multiply", x, x)
    result = functools.reduce(lambda a, b: _op("multiply", a, b), factors)
    return reciprocal(result) if p < 0 else result


def _op(instruction: str, x: Expr, *others: Expr | float, dtype: DType | None = None) -> Expr:
    """An instruction on `x` and other expressions or numbers. Its result is like `x`, unless `dtype` is given."""
    operands = [x, *(a if isinstance(a, Expr) else literal(a, x.dtype) for a in others)]
    return Expr(instruction, x.dtype if dtype is None else dtype, operands)


def _test(instruction: str, x: Expr, other: Expr | float) -> Expr:
    return _op(instruction, x, other, dtype=BOOL)


def _select(condition: Expr, a: Expr, b: Expr) -> Expr:
    return Expr("select", a.dtype, (condition, a, b))


def _promoted(step: Var, args: list[Expr]) -> list[Expr]:
    return [converted(arg, step.dtype) for arg in args]


def _common_type(step: Var) -> DType | None:
    if all(arg.dtype.kind != "f" for arg in step.args):
        return None if any(arg.dtype == np.uint64 for arg in step.args) else INDEX
    return np.result_type(*(arg.dtype.type(0).item() if arg.weak else arg.dtype for arg in step.args))
