"""Integrals and ODEs, by their parameters, their initial state and their limits."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import integrate, sparse

from .. import stop_gradient
from ..drop_in import Function, Value, holds_tensor, pass_through, unsupported
from ..extend import Closure, ConversionError
from ._callbacks import (
    Fields,
    Params,
    converted,
    derived,
    evaluated,
    inexact,
    joined,
    magnitude,
    not_converged,
    pulled,
    solved,
    solver,
    split,
    with_derivative,
)
from ._jumps import nudgeable, refuse_moving_jumps
from ._odes import solution

__all__ = ["odeint", "quad", "solve_ivp"]

_ODEINT_TOLERANCE = 1.49012e-8


@solver(integrate.solve_ivp)
def solve_ivp(
    fun: Function,
    t_span: Any,
    y0: Any,
    method: Any = "RK45",
    t_eval: Any = None,
    args: Any = None,
    jac: Any = None,
    **options: Any,
) -> Any:
    for name in ("dense_output", "events", "vectorized"):
        if options.pop(name, None):
            raise unsupported("solve_ivp", f"{name}=")
    t_span, y0, args = inexact(t_span), inexact(y0), () if args is None else tuple(args)
    f = converted(fun, args, t_span[0], y0)
    if holds_tensor(jac):
        jac = functools.partial(lambda matrix, *_: matrix, jac)
    elif jac is not None and not callable(jac):
        options["jac"], jac = jac, None
    shared = {key: x for key, x in options.items() if x is not None and key not in ("jac", "first_step")}
    shared["method"] = (
        method.__name__ if method in (integrate.BDF, integrate.Radau, integrate.LSODA) else method
    )
    if shared.keys() & {"lband", "uband"}:
        shared = {"lband": 0, "uband": 0, **shared}

    def solve(t_span: Value, y0: Value, t_eval: Value, f: Function, **jacobian: Function) -> Any:
        given = jacobian["jac"](t_span[0], y0) if jacobian else options.get("jac")
        if sparse.issparse(given):
            shared["jac_sparsity"] = given != 0
        result = integrate.solve_ivp(f, t_span, y0, method, t_eval, **jacobian, **options)
        if not result.success:
            raise not_converged("solve_ivp", result.message)
        return result

    if t_eval is None:
        _check_that_steps_may_vary([t_span, y0, *f.captured])
    times = None if t_eval is None else inexact(t_eval)
    result = solved(
        "solve_ivp", solve, t_span, y0, times, f=f, jac=jac and converted(jac, args, t_span[0], y0)
    )
    if times is None:
        times = np.concatenate([t_span[:1], result.t[1:-1], t_span[1:]])
    result.t, result.status = times.copy(), 0
    result.y = solution("solve_ivp", result.y.T, f, t_span[0], times, y0, shared).T
    return result


def _check_that_steps_may_vary(inputs: Params) -> None:
    """Asking for the numbers also tells `jit` that its program holds for these alone."""
    try:
        list(map(np.asarray, stop_gradient(inputs)))
    except ConversionError:
        raise ConversionError(
            "Under vmap, solve_ivp needs t_eval, as the number of its steps depends on the data. "
            "For just the last state, pass t_eval=[t_span[1]]."
        ) from None


@solver(integrate.odeint)
def odeint(
    func: Function,
    y0: Any,
    t: Any,
    args: Any = (),
    Dfun: Function | None = None,
    full_output: bool = False,
    tfirst: bool = False,
    **options: Any,
) -> Any:
    if options.get("tcrit") is not None:
        raise unsupported("odeint", "tcrit=")
    y0, t = np.atleast_1d(inexact(y0)), inexact(t)
    given = {key: value for key, value in options.items() if value is not None}
    shared = {"method": "LSODA", **{key: given.get(key, _ODEINT_TOLERANCE) for key in ("rtol", "atol")}}
    if given.get("hmax"):
        shared["max_step"] = given["hmax"]
    if max(given.get("ml", -1), given.get("mu", -1)) >= 0:
        shared.update(lband=max(given.get("ml", 0), 0), uband=max(given.get("mu", 0), 0))

    def time_first(f: Function) -> Closure:
        return converted(f if tfirst else functools.partial(_swapped, f), args, t[0], y0)

    def solve(y0: Value, t: Value, f: Function, **jacobian: Function) -> Fields:
        y, info = integrate.odeint(f, y0, t, full_output=True, tfirst=True, **jacobian, **options)
        if not info["message"].startswith(("Integration successful", "Nothing was done")):
            raise not_converged("odeint", info["message"])
        return {"y": y, **(info if full_output else {})}

    f = time_first(func)
    info = solved("odeint", solve, y0, t, f=f, Dfun=Dfun and time_first(Dfun))
    y = solution("odeint", info.pop("y"), f, t[0], t, y0, shared)
    return (y, info) if full_output else y


def _swapped(f: Function, t: Value, y: Value, *args: Any) -> Value:
    return f(y, t, *args)


@solver(integrate.quad)
def quad(func: Function, a: Any, b: Any, args: Any = (), full_output: bool = False, **options: Any) -> Any:
    for name, value in options.items():
        if holds_tensor(value):
            raise unsupported("quad", f"a Tensor for {name}=")
        if name in ("complex_func", "wopts") and value:
            raise unsupported("quad", f"{name}=")

    def solve(a: Value, b: Value, f: Function) -> Fields:
        value, error, info, *failure = integrate.quad(f, float(a), float(b), full_output=True, **options)
        if failure:
            raise not_converged("quad", failure[0])
        return {"value": value, "error": error, **(info if full_output else {})}

    a, b = inexact(a), inexact(b)
    low, high = stop_gradient((np.minimum(a, b), np.maximum(a, b)))
    inside = np.clip(0.5, low, high)
    inside = (
        np.maximum(low, inside - 1) + np.minimum(high, inside + 1)
    ) / 2  # f may be singular at the limits
    f = converted(func, args, inside)
    info = solved("quad", solve, a, b, f=f)
    value, error = _with_leibniz_rule(info.pop("value"), f, a, b, inside, options), info.pop("error")
    return (value, error, info) if full_output else (value, error)


def _with_leibniz_rule(
    integral: Value, f: Closure, a: Value, b: Value, inside: Value, options: Fields
) -> Value:
    """The integral of `f`, which may be a vector. Its derivative is the integral of f's, and f at the limits."""
    count = len(f.captured)

    def pullback(wanted: list[int], g: Value, _integral: Value, known: Params) -> Sequence[Value]:
        *params, a, b, inside = known
        shares: list[Value] = []
        if inner := [i for i in wanted if i < count]:
            # A scalar g stays outside the integral, so that one integral serves all the rows of a Jacobian.
            unit, weights = (magnitude(g), g / magnitude(g)) if g.shape else (g, np.float64(1))

            def gradient(known: Params, x: Value) -> Value:
                *params, weights = known
                return joined(pulled(lambda p: f.bind(p)(x).reshape(weights.shape), params, inner, weights))

            slope = derived(f, gradient, [*params, weights])
            solve, nudged = functools.partial(_each_entry, options), nudgeable(f, params, inner)
            flat = solved("quad", solve, a, b, inside, f=slope, nudged=nudged)["integrals"]
            flat = _with_leibniz_rule(flat, slope, a, b, inside, options)
            shares += split(unit * flat, [params[i] for i in inner])
        for place, limit, sign in (count, a, -1), (count + 1, b, 1):
            if place in wanted:
                if options.get("weight") is not None:
                    raise unsupported("quad", "weight=, by its limits")
                at_limit = evaluated(f, params, inexact(np.where(np.isfinite(limit), limit, inside)))
                shares.append(np.where(np.isfinite(limit), sign * np.sum(g * at_limit), 0))
        return shares

    return with_derivative("quad", integral, [*f.captured, a, b, inside], pullback)


def _each_entry(
    options: Fields, a: Value, b: Value, inside: Value, f: Function, nudged: Function | None = None
) -> Fields:
    """QUADPACK on each entry, which so gets its own tolerance. Their nodes mostly coincide."""
    at = functools.cache(f)

    def run(f: Function, **changes: Any) -> Any:
        return integrate.quad(f, float(a), float(b), full_output=True, **{**options, **changes})

    def integral(index: int) -> Value:
        result = run(lambda x: at(x)[index])
        if result[3:]:  # an integral that cancels can only be known relative to the size of its parts
            size = run(lambda x: abs(at(x)[index]), epsrel=1e-3)
            if size[3:] or not result[1] <= options.get("epsrel", 1.49e-8) * abs(size[0]):
                raise not_converged("The derivative of quad", result[3])
        return result[0]

    if nudged:  # to integrate once more gives nodes that resolve the integrand
        nodes: dict[float, Value] = {}
        run(lambda x: nodes.setdefault(x, np.sum(nudged(x, 0.0))))
        refuse_moving_jumps("quad", nudged, np.array(sorted(nodes)))
    with np.errstate(all="ignore"):
        count = len(f(float(inside)))
    return {"integrals": np.array([integral(index) for index in range(count)])}


__getattr__, __dir__ = pass_through(__name__)
