"""Roots and fixed points, differentiated by the implicit function theorem.

If f(x, θ) = 0 and J = ∂f/∂x, then dx/dθ = -J⁻¹ ∂f/∂θ, however x was found. So the starting point has no slope.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize
from scipy.sparse.linalg import LinearOperator, gcrotmk

from .. import defop, grad, jacobian, stop_gradient, vjp
from ..drop_in import Function, Value, pass_through
from ..extend import Closure
from ._callbacks import (
    Fields,
    Params,
    converted,
    derived,
    evaluated,
    not_converged,
    pulled,
    solved,
    solver,
    with_derivative,
)
from ._factored import floating

__all__ = ["brentq", "fixed_point", "newton", "root"]

MAX_DENSE_UNKNOWNS = 200
"""With more, a solver that forms no Jacobian gets a derivative that forms none."""


@solver(optimize.root)
def root(
    fun: Function, x0: Any, args: Any = (), method: str = "hybr", jac: Any = None, **options: Any
) -> Any:
    forms_jacobian = method.lower() in ("hybr", "lm")
    x0 = floating(x0).ravel() if forms_jacobian else floating(x0)[()]
    if jac and not callable(jac):  # `fun` returns both
        fun, jac = functools.partial(_part, 0, fun), functools.partial(_part, 1, fun)

    def solve(x0: Value, f: Function, jac: Function | None = None) -> Any:
        result = optimize.root(f, x0, method=method, jac=jac, **options)
        if not result.success:
            raise not_converged("root", result.message)
        return result

    f = converted(fun, args, x0)
    result = solved("root", solve, x0, f=f, jac=converted(jac, args, x0) if jac else None)
    condition = f
    if method.lower() == "lm":  # it finds the least squares, which need not be zero
        condition = derived(f, grad(lambda params, x: np.sum(f.bind(params)(x) ** 2), 1), f.captured)
    result.x = _implicit("root", condition, result.x, forms_jacobian)
    for key in result.keys() & {"fjac", "r", "qtf", "cov_x", *(["fun"] if condition is not f else [])}:
        if result[key] is not None:
            result[key] = _field_of_a_result(result[key], result.x)
    return result


@solver(optimize.brentq)
def brentq(f: Function, a: Any, b: Any, args: Any = (), full_output: bool = False, **options: Any) -> Any:
    def solve(a: Value, b: Value, f: Function) -> Any:
        return _checked("brentq", optimize.brentq(f, a, b, full_output=True, **options)[1])

    residual = converted(f, args, a := floating(a)[()])
    result = solved("brentq", solve, a, floating(b)[()], f=residual)
    result.root = _implicit("brentq", residual, result.root, xtol=options.get("xtol", 2e-12))
    return (result.root, result) if full_output else result.root


class _Roots(NamedTuple):
    """What `newton` gives for an array. SciPy makes its own class anew on each call."""

    root: Value
    converged: Value
    zero_der: Value


@solver(optimize.newton)
def newton(
    func: Function,
    x0: Any,
    fprime: Function | None = None,
    args: Any = (),
    fprime2: Function | None = None,
    x1: Any = None,
    full_output: bool = False,
    **options: Any,
) -> Any:
    def solve(x0: Value, x1: Value, f: Function, **slopes: Function) -> Any:
        result = optimize.newton(f, x0, x1=x1, full_output=True, **slopes, **options)
        if x0.size == 1:
            return _checked("newton", result[1])
        if not result.converged.all():
            raise not_converged("newton", f"{np.sum(~result.converged)} of {x0.size} entries failed.")
        return dict(result._asdict())

    x0, f = _shaped_as_its_result(func, args, x0)
    slopes = {
        "fprime": fprime and converted(fprime, args, x0),
        "fprime2": fprime2 and converted(fprime2, args, x0),
    }
    result = solved("newton", solve, x0, x1, f=f, **slopes)
    result["root"] = x = _implicit("newton", f, result["root"], xtol=options.get("tol", 1.48e-8))
    return x if not full_output else (x, result) if x0.size == 1 else _Roots(**result)


@solver(optimize.fixed_point)
def fixed_point(func: Function, x0: Any, args: Any = (), **options: Any) -> Any:
    x0, f = _shaped_as_its_result(func, args, x0)
    x = solved("fixed_point", lambda x0, f: {"x": optimize.fixed_point(f, x0, **options)}, x0, f=f)["x"]
    return _implicit("fixed_point", derived(f, lambda params, x: f.bind(params)(x) - x, f.captured), x)


@defop
def _field_of_a_result(value: Value, _x: Value) -> Value:
    """It depends on the solution, so to differentiate it must raise."""
    return value


def _part(index: int, f: Function, *args: Value) -> Value:
    return f(*args)[index]


def _shaped_as_its_result(func: Function, args: Any, x0: Any) -> tuple[Value, Closure]:
    """One number may start an iteration whose first step makes it an array."""
    f = converted(func, args, x0 := floating(x0)[()])
    shape = np.broadcast_shapes(x0.shape, evaluated(f, *stop_gradient((f.captured, x0))).shape)
    if shape != x0.shape:
        f = converted(func, args, x0 := np.broadcast_to(x0, shape))
    return x0, f


def _checked(name: str, result: Any) -> Any:
    if not result.converged:
        raise not_converged(name, result.flag)
    return result


def _implicit(name: str, f: Closure, x: Value, dense: bool = False, xtol: float | None = None) -> Value:
    """The root `x` of `f`, as a function of what `f` has captured."""

    def pullback(wanted: list[int], g: Value, x: Value, params: Params) -> Sequence[Value]:
        def residual(params: Params, x: Value) -> Value:
            return evaluated(f, params, x).reshape(x.shape)

        one: Value = 1  # or NaN, which must also reach a parameter that f only compares with
        if x.size == 1:
            value, pull = vjp(functools.partial(residual, params), x)
            slope = pull(np.ones(x.shape))[0]
            u = g / slope
            if xtol is not None:  # these solvers also stop at a jump, or where f is merely flat
                is_root = np.abs(value) <= np.abs(slope) * (100 * xtol + 1e-3 * np.abs(x))
                one = np.where(np.all(is_root), np.ones((), g.dtype), np.nan)
        elif dense or x.size <= MAX_DENSE_UNKNOWNS:
            matrix = jacobian(residual, 1)(params, x).reshape(x.size, x.size)
            u = np.linalg.solve(matrix.T, g.ravel()).reshape(x.shape)
        else:
            u = _solved_by_products(name, f, params, x, g)
        return [one * share for share in pulled(lambda params: residual(params, x), params, wanted, -u)]

    return with_derivative(name, x, f.captured, pullback)


def _solved_by_products(name: str, f: Closure, params: Params, x: Value, g: Value) -> Value:
    """The u for which Jᵀu = g, from products with Jᵀ alone. It is a root too, which gives its derivatives."""

    def product(known: Params, u: Value) -> Value:
        *params, x = known
        return vjp(lambda x: f.bind(params)(x).reshape(x.shape), x)[1](u.reshape(x.shape))[0].ravel()

    def solve(g: Value, product: Function) -> Fields:
        operator = LinearOperator((g.size, g.size), product, dtype=float)
        with np.errstate(all="ignore"):
            guess = g / product(
                np.ones(g.size)
            )  # which is the answer, if each entry is an equation of its own
            is_close = np.linalg.norm(product(guess) - g) < np.linalg.norm(g)
        u, failure = gcrotmk(operator, g, guess if is_close else None, rtol=1e-10, m=50)
        if failure:
            raise not_converged(f"The derivative of {name}", "its Jacobian is singular, or nearly so.")
        return {"u": u}

    u = solved(name, solve, g.ravel(), product=derived(f, product, [*params, x]))["u"]
    error = derived(f, lambda known, u: product(known[:-1], u) - known[-1].ravel(), [*params, x, g])
    return _implicit(name, error, u).reshape(x.shape)


__getattr__, __dir__ = pass_through(__name__)
