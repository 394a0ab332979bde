"""More elementwise ops, after those of `basic`. In a rule, `g` is the cotangent and `y` is the output."""

import operator
from typing import Any

import numpy as np

from ..array.functions import implements
from ..array.layers import alias, outline
from ..array.tensor import Tensor
from ..array.views import link
from ..core.op import Kind, Op, Value
from ..core.tensor import apply
from .axes import unshared
from .basic import elementwise, passes
from .declare import Composite, array
from .selection import Selected

POSITIVE = elementwise(np.positive, lambda g, _y, _x: g, symbol="+", forward=operator.pos)
elementwise(np.remainder, passes, lambda g, y, a, b: g * np.rint((y - a) / b), symbol="%")
SQUARE = elementwise(np.square, lambda g, _y, x: g * x * 2)
elementwise(np.sqrt, lambda g, y, _x: g / (2 * y))
elementwise(np.log1p, lambda g, _y, x: g / (1 + x))
elementwise(np.sin, lambda g, _y, x: g * np.cos(x))
elementwise(np.cos, lambda g, _y, x: -(g * np.sin(x)))
elementwise(np.conjugate, lambda g, _y, _x: np.conjugate(g))

for _ufunc in (
    *(np.logical_and, np.logical_or, np.logical_xor, np.logical_not, np.isnan, np.isinf, np.isfinite),
    *(np.floor, np.ceil, np.trunc, np.rint, np.signbit),
):
    elementwise(_ufunc)
for _operation, _symbol in (
    *[(np.less, "<"), (np.less_equal, "<="), (np.greater, ">"), (np.greater_equal, ">=")],
    *[(np.equal, "=="), (np.not_equal, "!="), (np.floor_divide, "//")],
    *[(np.bitwise_and, "&"), (np.bitwise_or, "|"), (np.bitwise_xor, "^"), (np.invert, "~")],
):
    elementwise(_operation, symbol=_symbol)


def _phase_vjp(g: Value, y: Value, z: Value) -> Value:
    """z / |z| only turns, at a rate of 1 / |z|."""
    return (g * y).imag * 1j * np.conjugate(y) / np.where(z == 0, np.inf, np.absolute(z))


SIGN = Op("sign", Kind.ELEMENTWISE, np.sign)
_phase = Op("phase", Kind.ELEMENTWISE, np.sign, (_phase_vjp,))


@implements(np.sign)
def sign(x: Value) -> Value:
    return apply(_phase if x.dtype.kind == "c" else SIGN, x)


def _one_where(rare: Value, x: Value) -> Value:
    """`x`, with 1 where `rare` holds. Plain numbers can be looked at first, which usually saves the work."""
    return np.where(rare, 1, x) if isinstance(rare, Tensor) or np.any(rare) else x


def _power_by_base(g: Value, _y: Value, x: Value, p: Value) -> Value:
    if type(p) in (int, float):
        if p == 0:
            return keep(g, False)
        return g if p == 1 else g * x * 2 if p == 2 else g * p * POWER.forward(x, p - 1)
    p = cast(p, g.dtype)
    return g * p * _one_where((p == 0) & (x == 0), x) ** (p - 1)  # x⁰ is constant, also at 0


def _power_by_exponent(g: Value, y: Value, x: Value, _p: Value) -> Value:
    return g * y * np.log(cast(_one_where((x == 0) | (y == 0), x), g.dtype))  # 0ᵖ and ∞⁻ᵖ are constant


POWER: Op = elementwise(np.power, _power_by_base, _power_by_exponent, symbol="**", forward=operator.pow)


def share_of_tie(g: Value, loses: Value, ties: Value) -> Value:
    """The share of one argument of `maximum`: none where it loses, and half where it ties."""
    if isinstance(ties, Tensor) or np.any(ties):
        g = g * np.where(ties, g.dtype.type(0.5), g.dtype.type(1))
    return keep(g, np.logical_not(loses))


elementwise(
    np.maximum,
    lambda g, _y, a, b: share_of_tie(g, a < b, a == b),
    lambda g, _y, a, b: share_of_tie(g, b < a, a == b),
)
elementwise(
    np.minimum,
    lambda g, _y, a, b: share_of_tie(g, a > b, a == b),
    lambda g, _y, a, b: share_of_tie(g, b > a, a == b),
)


def _chosen(g: Value, mask: Value) -> Selected:
    return Selected(keep(g, mask), mask)


WHERE = Op(
    "where",
    Kind.ELEMENTWISE,
    np.where,
    (None, lambda g, _y, c, _a, _b: _chosen(g, c), lambda g, _y, c, _a, _b: _chosen(g, np.logical_not(c))),
)


@implements(np.where)
def where(condition: Any, *choices: Any) -> Any:
    condition = array(condition)
    if not choices:
        return np.nonzero(condition)
    if len(choices) != 2:
        raise ValueError("np.where takes a condition and two choices.")
    return apply(WHERE, condition if condition.dtype == bool else condition != 0, *choices)


def _zero_unless(x: Value, mask: Value) -> Value:
    if type(x) is np.ndarray and x.size > 512 and x.dtype.char in "fd":
        # Multiplying the bits avoids np.where's branch on each entry, and still clears a NaN.
        return (x.view(f"i{x.itemsize}") * mask).view(x.dtype)
    return np.where(mask, x, x.dtype.type(0))


KEEP = Op("keep", Kind.ELEMENTWISE, _zero_unless, (lambda g, _y, _x, mask: _chosen(g, mask), None))


def keep(x: Value, mask: Value) -> Value:
    """`np.where(mask, x, 0)` for a boolean mask, but faster."""
    return apply(KEEP, x, mask)


def _astype(x: Value, dtype: np.dtype[Any]) -> Value:
    return x.astype(dtype) if hasattr(x, "dtype") else dtype.type(x)


CAST = Op("astype", Kind.ELEMENTWISE, _astype, (lambda g, _y, _x, dtype: g,))


def cast(x: Any, dtype: Any) -> Value:
    """`x` in `dtype`, copied only if it has another."""
    return (
        x if getattr(x, "dtype", None) is dtype and not _is_weak(x) else apply(CAST, x, dtype=np.dtype(dtype))
    )


def floating(x: Any) -> Value:
    """`x` as an array or Tensor, with integers made float64."""
    x = array(x)
    return x if x.dtype.kind in "fc" else cast(x, np.dtype(float))


def at_least_single(x: Value) -> Value:
    """`x`, with float16 made float32: its squares and sums overflow at 65,504."""
    return cast(x, np.dtype(np.float32)) if x.dtype == np.float16 else x


def _is_weak(x: Value) -> bool:
    """Whether `x` stands for a Python number under `jit`, and so takes the dtype of whatever it meets."""
    return isinstance(x, Tensor) and not x.shape and not hasattr(outline(x), "dtype")


@implements(np.astype)
def astype(x: Value, dtype: Any, copy: bool = True) -> Value:
    out = cast(x, np.dtype(dtype))
    return _copy_of(x) if copy and out is x else out


COPY = Composite("copy", Kind.ELEMENTWISE, lambda x: x, (lambda g, _y, _x: g,))


@implements(np.copy)
def _copy_of(a: Value, order: str = "K", subok: bool = False) -> Value:
    """No data is copied, since a Tensor's array never changes. A Tensor hides its layout, so `order` is moot."""
    return alias(apply(COPY, cast(a, a.dtype)))  # the cast makes a Python number under jit a NumPy one


REAL = Op("real", Kind.ELEMENTWISE, np.real, (lambda g, _y, _x: g,))
IMAG = Op("imag", Kind.ELEMENTWISE, np.imag, (lambda g, _y, _x: g * -1j,))


@implements(np.real, view=True)
def real(val: Value) -> Value:
    return link(apply(REAL, val), val) if val.dtype.kind == "c" else val


@implements(np.imag, view=True)
def imag(val: Value) -> Value:
    return link(apply(IMAG, val), val) if val.dtype.kind == "c" else unshared(np.zeros_like(val))
