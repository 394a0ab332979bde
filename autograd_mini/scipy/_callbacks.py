"""What the solvers that take a callback share.

SciPy finds the solution on plain arrays, in an op without a derivative (`solved`). A second op hands it on
unchanged, and has the derivative as its rule (`with_derivative`). Both see the callback as a `Closure`.
"""

import copy
import functools
import itertools
import math
from collections.abc import Callable, MutableMapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy.sparse import issparse

from .. import Tensor, custom_vjp, defop, jit, stop_gradient, vjp
from ..drop_in import Function, Value, holds_tensor, named_as, restricted, unsupported
from ..extend import (
    Closure,
    Composite,
    ConversionError,
    Kind,
    ToldWhatIsWanted,
    apply,
    array,
    attempt,
    convert_closure,
    in_transform,
    isolated,
    tree_map,
    without_gradients,
)
from ._factored import floating

Params: TypeAlias = Sequence[Value]
Fields: TypeAlias = MutableMapping[str, Any]
Pullback: TypeAlias = Callable[[list[int], Value, Value, Params], Sequence[Value]]
"""`pullback(wanted, g, solution, params)` gives the shares of the parameters at the positions `wanted`."""

CALLS_BEFORE_COMPILING, CALLS_BEFORE_NATIVE_CODE = 20, 2000
"""By then a callback has taken about as long as that compiler will."""

_NUMERIC = (np.ndarray, np.number, int, float)


def solver(original: Function) -> Callable[[Function], Function]:
    """As `replaces`, for a function whose first argument is a callback, which may close over Tensors."""

    def decorate(ours: Function) -> Function:
        on_tensors, name = restricted(original, ours), ours.__code__.co_varnames[0]

        def function(*args: Any, **kwargs: Any) -> Any:
            callback, *rest = args or [kwargs.pop(name, None)]
            if not holds_tensor((rest, kwargs)):
                try:
                    run = functools.partial(attempt, original) if in_transform() else original
                    # A switch such as `t < onset` leaves no gradient in the result, so the ops are watched too.
                    plain = _giving_arrays(callback) if callable(callback) else callback
                    return without_gradients(functools.partial(run, **kwargs), plain, *rest)
                except (ConversionError, ValueError) as error:  # `a[i] = t` wraps the one in the other
                    if ConversionError not in (type(error), type(error.__cause__)):
                        raise
            return on_tensors(callback, *rest, **kwargs)

        return named_as(original, function, ours.__module__)

    return decorate


def _giving_arrays(callback: Function) -> Function:
    """If the callback's result has a gradient, converting it raises, and so stops SciPy's own solver."""

    def plain(x: Any) -> Any:
        return np.asarray(x)[()] if isinstance(x, Tensor) else x

    def giving_arrays(*args: Any) -> Any:
        out = callback(*args)
        return tree_map(plain, out) if holds_tensor(out) else out

    return giving_arrays


def converted(f: Function, args: Any, *examples: Value) -> Closure:
    """The closure of `f(*variables, *args)`, which returns an array, a list that stands for one, or a sparse matrix."""
    args = args if isinstance(args, tuple) else (args,)

    def call(f: Function, args: Params, *variables: Value) -> Value:
        out = f(*variables, *args)
        return out if issparse(out) else floating(out)

    return convert_closure(functools.partial(call, f, args), *examples)


def derived(closure: Closure, make: Function, params: Params) -> Closure:
    """A callback `make(params, *variables)`, which is built on `closure`."""
    return closure._replace(bind=lambda params: functools.partial(make, params), captured=list(params))


def _compiled(closure: Closure) -> Callable[[Params], Function]:
    """`closure.bind`, for plain arrays. A function that is called often gets compiled."""
    if closure.needs_numbers:
        return closure.bind
    f, calls = _of_all_arguments(closure), itertools.count()
    compiled_by = functools.cache(lambda backend: jit(f, backend=backend))

    def call(params: Params, x: Value, *others: Value) -> Value:
        count = next(calls)
        backend = "numpy" if count < CALLS_BEFORE_NATIVE_CODE else None
        run = f if count < CALLS_BEFORE_COMPILING else compiled_by(backend)
        return run(*params, np.float64(x) if type(x) is float else x, *others)

    return lambda params: functools.partial(call, params)


def evaluated(closure: Closure, params: Params, *variables: Value) -> Value:
    """The callback's value where the variables may be traced or batched, even if it branches on them."""
    f = _of_all_arguments(closure)
    return (_opaque(f) if closure.needs_numbers else f)(*params, *variables)


def _of_all_arguments(closure: Closure) -> Function:
    bind, count = closure.bind, len(closure.captured)
    return lambda *args: bind(args[:count])(*args[count:])


def _opaque(f: Function) -> Function:
    """`f` as an op that gets plain arrays under `jit` and `vmap`, as do its derivatives."""

    def rule(place: int) -> Function:
        def pull(g: Value, *args: Value) -> Value:
            return pulled(lambda args: f(*args), args, [place], g)[0]

        return lambda g, _out, *args: _opaque(pull)(g, *args)

    return lambda *args: defop(functools.partial(isolated, f), *map(rule, range(len(args))))(*args)


def solved(name: str, solve: Callable[..., Fields], *values: Value, **callbacks: Closure | None) -> Any:
    """The dict `solve(*values, **callbacks)`, run on plain arrays. Under `jit` or `vmap` its numbers are Tensors."""
    closures = {key: closure for key, closure in callbacks.items() if closure}
    binders = {key: _compiled(closure) for key, closure in closures.items()}
    latest: list[Fields] = []

    def run(values: Params, captured: dict[str, Params]) -> tuple[Any, Function]:
        functions = {key: bind(captured[key]) for key, bind in binders.items()}
        latest[:] = [fields := isolated(solve, *values, **functions)]
        numbers = {key: x for key, x in fields.items() if type(x) is not bool and isinstance(x, _NUMERIC)}
        return (numbers, 0), lambda _g: (None, None)

    run.__name__ = name
    captured = {key: closure.captured for key, closure in closures.items()}
    numbers, zero = custom_vjp(run)(*stop_gradient((values, captured)))
    fields = copy.copy(latest[0])
    if isinstance(zero, Tensor):  # an integer is left plain, unless it may differ between calls or examples
        fields.update(numbers)
    return fields


class _Solution(Composite, ToldWhatIsWanted):
    """To the compiler, it is no step at all."""


def with_derivative(name: str, solution: Value, params: Params, pullback: Pullback) -> Value:
    """`solution`, which is a constant, as a function of `params`."""

    def rule(wanted: list[int], g: Value, out: Value, *args: Value) -> list[Value]:
        params, wanted = args[:-1], [i for i in wanted if i < len(args) - 1]
        if any(x.dtype.kind == "c" for x in (out, *(params[i] for i in wanted))):
            raise unsupported(name, "complex values")
        return list(map(dict(zip(wanted, pullback(wanted, g, out, params))).get, range(len(args))))

    op = _Solution(name, Kind.OPAQUE, lambda *args: args[-1], (rule,), joint=True)
    return apply(op, *params, array(solution)[()])


def inexact(x: Any) -> Value:
    """`x` in double precision, which is what SciPy's solvers work in."""
    x = array(x)
    return x.astype(np.result_type(x.dtype, float), copy=False)[()]


def not_converged(name: str, reason: object) -> RuntimeError:
    return RuntimeError(f"{name} did not converge, so its result has no derivative: {reason}")


def replaced(params: Params, wanted: list[int], values: Sequence[Value]) -> list[Value]:
    """`params`, with `values` at the positions `wanted`."""
    return list((dict(enumerate(params)) | dict(zip(wanted, values))).values())


def pulled(f: Function, params: Params, wanted: list[int], g: Value) -> Sequence[Value]:
    """The shares of the `wanted` parameters, if `g` is the cotangent of `f(params)`."""
    _, pullback = vjp(lambda *values: f(replaced(params, wanted, values)), *(params[i] for i in wanted))
    return tuple(pullback(g))


def joined(arrays: Sequence[Value]) -> Value:
    return np.concatenate([np.ravel(x) for x in arrays])


def split(flat: Value, like: Sequence[Value]) -> list[Value]:
    """The opposite of `joined`, along the last axis."""
    ends = [0, *itertools.accumulate(math.prod(np.shape(x)) for x in like)]
    return [flat[..., i:j].reshape(flat.shape[:-1] + np.shape(x)) for i, j, x in zip(ends, ends[1:], like)]


def magnitude(x: Value) -> Value:
    """What to divide `x` by, so that an absolute tolerance means the same whatever its units."""
    largest = np.max(np.abs(stop_gradient(x)), initial=0)
    return np.where(largest == 0, 1, largest)
