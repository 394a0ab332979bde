"""`check_op`: `gradcheck` on inputs that Hypothesis chooses, and shrinks when one fails."""

import inspect
import sys
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from .. import no_grad, vjp
from ..extend import require, tree_map
from .differences import Array, KinkError
from .gradients import gradcheck
from .points import Function, Point, entry_name, packed

SCALES = (10, 100, 0.01)
"""The default arrays are also tried at these multiples, since a rule may be wrong only far from 1."""


def check_op(f: Function, *arguments: Any, domain: tuple[float, float] | None = None, order: int = 1) -> None:
    """Run `gradcheck` on many inputs. A failure shrinks to a small one, given as a call that can be pasted.

    Each argument is a strategy or a fixed value, and a lone strategy of tuples gives all of them. With none,
    each required parameter of `f` gets an array in `domain`, and the arrays broadcast together. With no
    `domain` either, they are tried at several scales. Exact zeros must not make a NaN gradient.

    >>> check_op(np.log, domain=(0.1, 5))
    """
    __tracebackhide__ = True
    hypothesis = require("hypothesis", "testing")
    from . import strategies

    if arguments and domain is not None:
        raise TypeError(
            "domain= is for the default arrays. With strategies, use strategies.arrays(domain=...)."
        )
    st = hypothesis.strategies
    scales = SCALES if not arguments and domain is None else ()
    zeros = not arguments and (domain is None or domain[0] < 0 < domain[1])
    arguments = arguments or (strategies.broadcastable_arrays(_arity(f), domain or strategies.REAL),)
    drawn = st.tuples(*(a if isinstance(a, st.SearchStrategy) else st.just(a) for a in arguments))
    spread = len(arguments) == 1 and isinstance(arguments[0], st.SearchStrategy)
    failures: list[tuple[Any, ...]] = []

    def attempt(check: Function, args: tuple[Any, ...]) -> bool:
        """Whether the check could be made."""
        try:
            check(*args)
        except KinkError:
            return False
        except Exception:
            failures.append(args)
            raise
        return True

    def holds(args: tuple[Any, ...]) -> None:
        args = args[0] if spread and isinstance(args[0], tuple) else args
        hypothesis.assume(attempt(partial(gradcheck, f, order=order), args))
        with np.errstate(all="ignore"):
            for scale in scales:
                scaled = tuple(np.asarray(np.round(array * scale, 6)) for array in args)
                if _is_defined(f, scaled):
                    attempt(partial(gradcheck, f), scaled)
            for zeroed in _with_zeros(args) if zeros else ():
                if _is_defined(f, zeroed):
                    attempt(partial(_check_for_nan, f, args), zeroed)

    settings = hypothesis.settings(
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    try:
        with warnings.catch_warnings(record=True) as caught:
            settings(hypothesis.given(drawn)(holds))()
    except hypothesis.errors.Unsatisfiable as error:
        raise KinkError("Every input was on a kink or was filtered out, so nothing was checked.") from error
    except Exception as error:
        if not failures:
            raise
        caller = sys._getframe(1)  # f.__name__ will not do: an op shares it with its plain forward function
        call = [
            next(
                (
                    name
                    for name, value in (caller.f_globals | dict(caller.f_locals)).items()
                    if value is f and name.isidentifier()
                ),
                "f",
            )
        ]
        call += [repr(tree_map(_pasteable, arg)) for arg in failures[-1]] + [f"order={order}"] * (order > 1)
        cause = None if isinstance(error, AssertionError) else error
        raise AssertionError(
            f"{f'{type(error).__name__}: ' if cause else ''}{error}\nTo reproduce: gradcheck({', '.join(call)})"
        ) from cause
    for message in {str(warning.message): warning.message for warning in caught}.values():
        warnings.warn(message, stacklevel=2)  # once, and not for each input


def _is_defined(f: Function, args: tuple[Array, ...]) -> bool:
    """Whether `f` has a value here, and one far enough from overflow that its rules can square it."""
    try:
        return bool(np.all(abs(Point.of(f, args).y) < 1e150))
    except (ValueError, ArithmeticError):
        return False


def _with_zeros(args: tuple[Array, ...]) -> Iterator[tuple[Array, ...]]:
    """`args` with each one zero in turn, and with all of them zero."""
    for chosen in dict.fromkeys([*((i,) for i in range(len(args))), tuple(range(len(args)))]):
        yield tuple(np.zeros_like(array) if i in chosen else array for i, array in enumerate(args))


def _check_for_nan(f: Function, origin: tuple[Array, ...], *args: Array) -> None:
    """Zeros are often a kink, where any finite slope will do. NaN will not, unless the slope there is infinite."""
    point = Point.of(f, args)

    def gradient(distance: float) -> Array:
        inputs = [array + distance * (start - array) for array, start in zip(point.inputs, origin)]
        with no_grad():
            outputs, pullback = vjp(point.listed, *inputs)
            return packed(pullback([np.ones(out.shape) for out in outputs]))

    faults = np.isnan(gradient(0))
    if faults.any() and (faults := faults & (abs(gradient(1e-7)) <= 2 * abs(gradient(1e-3)))).any():
        name = entry_name(point.names, point.inputs, int(np.argmax(faults)))
        raise AssertionError(
            f"The gradient by {name} is NaN at an exact zero, though the slopes nearby are finite."
        )


def _arity(f: Function) -> int:
    if isinstance(ufunc := inspect.unwrap(f), np.ufunc):
        return ufunc.nin
    parameters = inspect.signature(f).parameters.values()
    return max(1, sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters))


class _Code(str):
    __repr__ = str.__str__


def _pasteable(leaf: Any) -> Any:
    if not isinstance(leaf, np.ndarray):
        return leaf
    if not leaf.size:
        return _Code(f"np.zeros({leaf.shape}, {leaf.dtype.name!r})")
    dtype = "" if np.array(leaf.tolist()).dtype == leaf.dtype else f", {leaf.dtype.name!r}"
    return _Code(f"np.array({leaf.tolist()}{dtype})")
