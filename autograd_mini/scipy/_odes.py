"""The derivatives of the solution of y' = f(t, y, θ).

For a few parameters, the sensitivities S = ∂y/∂θ solve S' = ∂f/∂y S + ∂f/∂θ, beside y. That is one more ODE,
so its own derivatives come in the same way. For many, the adjoint λ solves λ' = -λ ∂f/∂y backwards, along the
stored y, and θ's share is the integral of λ ∂f/∂θ. Neither runs y backwards, which would ruin a stiff problem.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import integrate, sparse

from .. import jvp, stop_gradient, vmap
from ..drop_in import Function, Value
from ..extend import Closure
from ._callbacks import (
    Fields,
    Params,
    derived,
    evaluated,
    joined,
    magnitude,
    not_converged,
    pulled,
    replaced,
    solved,
    split,
    with_derivative,
)
from ._jumps import nudgeable, refuse_moving_jumps_along

MAX_SENSITIVITIES = 32
"""With more parameters than this, the adjoint is cheaper."""
MAX_DENSE_STATES, MAX_DENSE_STATES_OF_LSODA = 100, 1000
"""The largest systems whose Jacobian is left dense. LSODA takes no sparse one."""

_STEPS_PER_PANEL = 8
"""A panel of the quadrature has 15 nodes, so it still sees all that the solver saw."""

START_TIME, TIMES = 0, 1
"""The first two parameters of every problem."""


class Problem(NamedTuple):
    name: str
    slope: Closure  # of t and y; what it has captured are the problem's parameters
    start: Function  # from the parameters to the initial state
    options: dict[str, Any]  # of solve_ivp


def solution(
    name: str, y: Value, f: Closure, t0: Value, times: Value, y0: Value, options: dict[str, Any]
) -> Value:
    """`y`, which has a row for each of the `times`, as a function of all that it depends on."""
    count = len(f.captured)

    def slope(params: Params, t: Value, y: Value) -> Value:
        return np.broadcast_to(f.bind(params[3 : 3 + count])(t, y), y.shape)

    params = [t0, times, y0, *f.captured]
    return _with_derivative(Problem(name, derived(f, slope, params), lambda params: params[2], options), y)


def _with_derivative(problem: Problem, y: Value) -> Value:
    def pullback(wanted: list[int], g: Value, y: Value, params: Params) -> Sequence[Value]:
        shares, others = {}, [i for i in wanted if i != TIMES]
        if TIMES in wanted:
            slopes = vmap(lambda t, y: evaluated(problem.slope, params, t, y))(params[TIMES], y)
            shares[TIMES] = np.sum(g * slopes, -1)
        if others:
            count = sum(np.size(params[i]) for i in others)
            is_dense = problem.options["method"] == "LSODA" and "lband" not in problem.options
            most = min(MAX_SENSITIVITIES, MAX_DENSE_STATES_OF_LSODA // y.shape[1] if is_dense else count)
            flat = (_by_sensitivities if count <= most else _by_adjoint)(problem, params, others, g, y)
            shares.update(zip(others, split(flat, [params[i] for i in others])))
        return [shares[i] for i in wanted]

    return with_derivative(problem.name, y, problem.slope.captured, pullback)


def _scales(params: Params, wanted: list[int]) -> Value:
    """The sensitivity to a large parameter is small, and would hide below the absolute tolerance."""
    return np.maximum(np.abs(joined(stop_gradient([params[i] for i in wanted]))), 1.0)


def _by_sensitivities(problem: Problem, params: Params, wanted: list[int], g: Value, y: Value) -> Value:
    scales = _scales(params, wanted)
    return np.tensordot(g, _tangents(problem, params, wanted, np.diag(scales), y), 2) / scales


def _nudged_start(problem: Problem, params: Params, moved: Params) -> Value:
    """The state at the start time of `params`, to first order in how far they have `moved`."""
    if moved[START_TIME] is params[START_TIME]:
        return problem.start(moved)
    delay = moved[START_TIME] - params[START_TIME]
    return problem.start(moved) - delay * evaluated(
        problem.slope, params, params[START_TIME], problem.start(params)
    )


def _tangents(
    problem: Problem, params: Params, wanted: list[int], directions: Value, y: Value = None
) -> Value:
    """The derivatives of y along each row of `directions`, as a last axis. `y` is given if it is known."""
    count, size = len(params), np.size(problem.start(params))

    def pushed(f: Function, known: Params, *states: Value) -> Value:
        """f(params, y) and its tangents as the columns of a matrix, flattened. `states` is y and its tangents."""
        primals = [known[i] for i in wanted]

        def by_wanted(*args: Value) -> Value:
            return f(replaced(known[:count], wanted, args), *args[len(wanted) :])

        along = vmap(lambda *vs: jvp(by_wanted, [*primals, *states[:1]], vs), out_axes=(None, 1))
        value, tangents = along(*split(known[count], primals), *states[1:])
        return np.concatenate([value[:, None], tangents], 1).ravel()

    def slope(known: Params, t: Value, z: Value) -> Value:
        z = z.reshape(size, -1)
        return pushed(lambda params, y: problem.slope.bind(params)(t, y), known, z[:, 0], z[:, 1:].T)

    def start(known: Params) -> Value:
        return pushed(functools.partial(_nudged_start, problem, known[:count]), known)

    def solve(
        t0: Value, times: Value, z0: Value, y: Value, slope: Function, nudged: Function | None = None
    ) -> Fields:
        sign = -1 if np.any(times < t0) else 1
        grid, places = np.unique(sign * times, return_inverse=True)
        if np.all(times == t0):
            return {"z": np.tile(z0, (len(times), 1))}
        run = _run(both, slope, t0, sign * grid[-1], z0, t_eval=sign * grid, dense_output=bool(nudged))
        z = run.y.T[places]
        if nudged:
            refuse_moving_jumps_along(problem.name, nudged, run.sol.ts, run.sol(run.sol.ts)[::width].T)
        if y is not None:
            _check_same_path(problem, z[:, ::width], y)
        return {"z": z}

    known, width = [*params, directions], 1 + len(directions)
    both = Problem(
        problem.name, derived(problem.slope, slope, known), start, _widened(problem.options, size, width)
    )
    z0 = start(stop_gradient(known))
    callbacks = {"slope": both.slope, "nudged": nudgeable(problem.slope, params, wanted)}
    z = solved(problem.name, solve, params[START_TIME], params[TIMES], z0, y, **callbacks)["z"]
    return _with_derivative(both, z).reshape(len(z), size, width)[..., 1:]


def _widened(options: dict[str, Any], size: int, width: int) -> dict[str, Any]:
    """The options for a system in which each of `size` states is followed by its tangents, `width` in all."""
    options = dict(options)
    for key in options.keys() & {"rtol", "atol"}:
        options[key] = np.repeat(options[key], width) if np.ndim(options[key]) else options[key]
    for key in options.keys() & {"lband", "uband"}:
        options[key] = (options[key] + 1) * width - 1
    pattern = options.pop("jac_sparsity", None)
    if options["method"] in ("BDF", "Radau") and size * width > MAX_DENSE_STATES:
        coupling = np.eye(width)
        coupling[:, 0] = 1  # a tangent's slope depends on y and on itself, but on no other tangent
        options["jac_sparsity"] = sparse.kron(
            np.ones((size, size)) if pattern is None else pattern, coupling, "csc"
        )
    return options


def _by_adjoint(problem: Problem, params: Params, wanted: list[int], g: Value, y: Value) -> Value:
    options, swapped = problem.options, {"lband": "uband", "uband": "lband"}
    rtol = np.min(options.get("rtol", 1e-3))
    backwards = {swapped.get(key, key): value for key, value in options.items()}
    backwards.update(rtol=rtol, atol=min(np.min(options.get("atol", 1e-6)), rtol))
    if "jac_sparsity" in options:
        backwards["jac_sparsity"] = sparse.csc_array(options["jac_sparsity"]).T

    def by_state(params: Params, t: Value, y: Value, adjoint: Value) -> Value:
        return -pulled(lambda states: problem.slope.bind(params)(t, *states), [y], [0], adjoint)[0]

    def by_params(params: Params, t: Value, y: Value, adjoint: Value) -> Value:
        return joined(pulled(lambda params: problem.slope.bind(params)(t, y), params, wanted, adjoint))

    def solve(
        params: Params,
        g: Value,
        y: Value,
        slope: Function,
        by_state: Function,
        by_params: Function,
        nudged: Function | None = None,
    ) -> Fields:
        times, scales, unit = [params[START_TIME], *params[TIMES]], _scales(params, wanted), magnitude(g)
        adjoint, share = np.zeros(g.shape[1]), np.zeros(len(scales))
        if np.any(g) and times[0] != times[-1]:
            path = _run(problem, slope, times[0], times[-1], problem.start(params), dense_output=True).sol
            _check_same_path(problem, path(params[TIMES]).T, y)
            if nudged:
                refuse_moving_jumps_along(problem.name, nudged, path.ts, path(path.ts).T)
        for end, begin, jump in zip(times[::-1], times[-2::-1], g[::-1] / unit):
            adjoint = adjoint + jump
            if end != begin and np.any(adjoint):
                reverse = problem._replace(options=backwards)
                run = _run(
                    reverse, lambda t, a: by_state(t, path(t), a), end, begin, adjoint, dense_output=True
                )
                steps = np.union1d(run.t, path.ts[(path.ts - begin) * (end - path.ts) > 0])
                part = _integral(
                    problem, lambda t, a=run.sol: scales * by_params(t, path(t), a(t)), steps, rtol
                )
                share += np.sign(end - begin) * part
                adjoint = run.y[:, -1]
        at_start = pulled(functools.partial(_nudged_start, problem, params), params, wanted, adjoint)
        return {"share": unit * (share / scales + joined(at_start))}

    def pullback(again: list[int], v: Value, _share: Value, known: Params) -> Sequence[Value]:
        """v times the share is g times the tangent along v."""
        unit = magnitude(v / _scales(known, wanted))

        def inner(known: Params) -> Value:
            *params, g = known
            return np.sum(g * _tangents(problem, params, wanted, v[None] / unit)[..., 0])

        return pulled(inner, known, again, unit)

    callbacks = {f.__name__: derived(problem.slope, f, params) for f in (by_state, by_params)}
    slope, nudged = problem.slope._replace(captured=list(params)), nudgeable(problem.slope, params, wanted)
    share = solved(problem.name, solve, params, g, y, slope=slope, nudged=nudged, **callbacks)
    return with_derivative(problem.name, share["share"], [*params, g], pullback)


def _integral(problem: Problem, f: Function, steps: NDArray[Any], rtol: float) -> Value:
    """Over the sorted `steps` of the solvers of y and the adjoint, which crowd where those change fast."""
    value, _, info = integrate.quad_vec(
        f,
        steps[0],
        steps[-1],
        epsrel=rtol,
        points=steps[_STEPS_PER_PANEL:-1:_STEPS_PER_PANEL],
        limit=10_000 + len(steps),
        quadrature="gk15",
        full_output=True,
    )
    if info.status == 1:  # the others are success, rounding error, and a NaN, which speaks for itself
        raise not_converged(f"The derivative of {problem.name}", info.message)
    return value


def _check_same_path(problem: Problem, again: NDArray[Any], y: NDArray[Any]) -> None:
    """The derivative's solver takes steps of its own, and could stride over a short pulse that the first one met."""
    share = np.clip(1000 * np.max(problem.options.get("rtol", 1e-3)), 0.01, 0.5)
    if np.any(
        np.abs(again - y) > share * np.max(np.abs(y), 0) + 1000 * np.max(problem.options.get("atol", 1e-6))
    ):
        reason = "solving again gave another solution. Limit the step size, or tighten the tolerances."
        raise not_converged(f"The derivative of {problem.name}", reason)


def _run(problem: Problem, slope: Function, t0: float, t1: float, y0: Value, **wanted: Any) -> Any:
    if not np.all(np.isfinite(slope(t0, y0))):  # SciPy would try forever
        raise not_converged(f"The derivative of {problem.name}", f"its slope is not finite at t = {t0}.")
    result = integrate.solve_ivp(slope, (t0, t1), y0, **problem.options, **wanted)
    if not result.success:
        raise not_converged(f"The derivative of {problem.name}", result.message)
    return result
