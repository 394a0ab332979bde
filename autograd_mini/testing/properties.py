"""`check_op`: `gradcheck` on inputs that Hypothesis chooses, and shrinks when one fails."""

import inspect
import sys
from typing import Any

import numpy as np

from ..extras import require
from ..transforms.trees import tree_map
from .differences import KinkError
from .gradients import gradcheck
from .points import Function


def check_op(f: Function, *arguments: Any, domain: tuple[float, float] | None = None, order: int = 1) -> None:
    """Run `gradcheck` on many inputs. A failure shrinks to a small one, given as a call that can be pasted.

    Each argument is a strategy or a fixed value, and a lone strategy of tuples gives all of them. With none,
    each required parameter of `f` gets an array in `domain`, and the arrays broadcast together.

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
    arguments = arguments or (strategies.broadcastable_arrays(_arity(f), domain or strategies.REAL),)
    drawn = st.tuples(*(a if isinstance(a, st.SearchStrategy) else st.just(a) for a in arguments))
    spread = len(arguments) == 1 and isinstance(arguments[0], st.SearchStrategy)
    failures: list[tuple[Any, ...]] = []

    def holds(args: tuple[Any, ...]) -> None:
        args = args[0] if spread and isinstance(args[0], tuple) else args
        try:
            gradcheck(f, *args, order=order)
        except KinkError:
            hypothesis.reject()
        except Exception:
            failures.append(args)
            raise

    settings = hypothesis.settings(
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    try:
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
