"""Elementwise ops as expressions, with NumPy's type promotion made explicit."""

import math
from typing import Any

import numpy as np

from ..program import Var
from .expressions import BOOL, INDEX, DType, Expr, converted, literal

_ANY = {"add", "subtract", "multiply", "negative", "maximum", "minimum", "absolute", "sign"}
_FLOAT = {
    "divide",
    "sqrt",
    "exp",
    "expm1",
    "log",
    "log1p",
    "tanh",
    "sin",
    "cos",
    "floor",
    "ceil",
    "trunc",
    "rint",
}
_COMPARISONS = {"less", "less_equal", "greater", "greater_equal", "equal", "not_equal"}
_BITWISE = {"bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor"}
_LOGICAL = {"logical_and": "and", "logical_or": "or", "logical_xor": "xor"}
_ON_BOOLS = {"add": "or", "maximum": "or", "multiply": "and", "minimum": "and"}
_LIBM = {
    **{
        name: name
        for name in ("tan", "sinh", "cosh", "cbrt", "exp2", "log2", "log10", "hypot", "erf", "erfc")
    },
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    "power": "pow",
}
_LIBM_SIZE = 128
"""Above this many entries, NumPy's own vector loops beat calling the C library on each."""


def supported(dtype: DType) -> bool:
    return dtype.isnative and (dtype.kind in "biu" or dtype.char in "fd")


def formula(step: Var, args: list[Expr]) -> Expr | None:
    """The expression for an elementwise step, or None to leave it to NumPy."""
    name, dtype = step.opname or "", step.dtype
    if dtype.kind in "iu" and dtype != INDEX and any(arg.weak and arg.value is None for arg in step.args):
        return None  # NumPy checks that the Python integer fits
    if name == "astype":
        return converted(args[0], dtype)
    if name == "where":
        return _select(args[0], converted(args[1], dtype), converted(args[2], dtype))
    if name == "keep":
        return _select(converted(args[1], BOOL), args[0], literal(0, dtype))
    if name == "check_range" and dtype.kind != "b":
        return converted(
            Expr("bounded", INDEX, [converted(args[0], INDEX)], (step.kwargs["size"], False)), dtype
        )
    if name in _COMPARISONS:
        common = _common_type(step)
        return common and Expr(name, BOOL, [converted(arg, common) for arg in args])
    if name in ("isnan", "isinf", "isfinite") and args[0].dtype.kind == "f":
        (x,) = args
        if name == "isnan":
            return Expr("not_equal", BOOL, (x, x))
        size = Expr("absolute", x.dtype, (x,))
        return Expr("equal" if name == "isinf" else "less", BOOL, (size, literal(math.inf, x.dtype)))
    args = [converted(arg, dtype) for arg in args]
    if name in ("logical_not", "invert"):
        return Expr("xor", dtype, (args[0], literal(-1, dtype)))
    if name in _LOGICAL or name in _BITWISE or (dtype.kind == "b" and name in _ON_BOOLS):
        return Expr({**_LOGICAL, **_BITWISE, **_ON_BOOLS}[name], dtype, args)
    if dtype.kind == "b":
        return None
    if name in _ANY:
        return Expr(name, dtype, args)
    if name == "square":
        return Expr("multiply", dtype, args * 2)
    return _float_formula(name, step, args) if dtype.kind == "f" else None


def _float_formula(name: str, step: Var, args: list[Expr]) -> Expr | None:
    dtype, x = step.dtype, args[0]

    def op(name: str, *operands: Any) -> Expr:
        operands = tuple(a if isinstance(a, Expr) else literal(a, dtype) for a in operands)
        return Expr(name, BOOL if name in _COMPARISONS else dtype, operands)

    if name in _FLOAT:
        return op(name, *args)
    if name == "reciprocal":
        return op("divide", 1, x)
    if name == "expit":
        return op("divide", 1, op("add", 1, op("exp", op("negative", x))))
    if name == "logaddexp":
        gap = op("absolute", op("subtract", *args))
        gap = _select(op("equal", *args), literal(0, dtype), gap)  # inf − inf
        return op("add", op("maximum", *args), op("log1p", op("exp", op("negative", gap))))
    p = None if name != "power" or step.args[1].shape else step.args[1].value
    if p is not None and 0 < abs(p) <= 8 and (2 * p) % 1 == 0:
        whole, half = divmod(abs(float(p)), 1)
        if half and p != 0.5:
            x = _select(op("equal", x, -math.inf), literal(math.inf, dtype), op("add", x, 0))  # as pow does
        if p < 0 and (whole > 1 or (whole and half)):  # inverting last would overflow on the way
            x, p = op("divide", 1, x), -p
        result = op("sqrt", x) if half else None
        for bit in f"{int(whole):b}"[::-1]:
            result = result if bit == "0" else x if result is None else op("multiply", result, x)
            x = op("multiply", x, x)
        return op("divide", 1, result) if p < 0 else result
    return Expr("libm", dtype, args, _LIBM[name]) if name in _LIBM and step.size <= _LIBM_SIZE else None


def _select(condition: Expr, a: Expr, b: Expr) -> Expr:
    return Expr("select", a.dtype, (condition, a, b))


def _common_type(step: Var) -> DType | None:
    if all(arg.dtype.kind != "f" for arg in step.args):
        return None if any(arg.dtype == np.uint64 for arg in step.args) else INDEX
    return np.result_type(*(arg.dtype.type(0).item() if arg.weak else arg.dtype for arg in step.args))
