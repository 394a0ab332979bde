"""The doors through which ops are declared."""

import functools
from typing import Any

import numpy as np

from ..core.apply import apply
from ..core.inputs import NUMBERS, ConversionError, as_array, read_only
from ..core.op import OPS, Function, Kind, Op, Value
from ..core.tensor import Tensor, alias, operand


def elementwise(ufunc: Any, *rules: Function | None, forward: Function | None = None) -> Op:
    """Declare a ufunc with one rule for each argument, or with none if it has no slope."""
    OPS[ufunc] = Op(ufunc.__name__, Kind.ELEMENTWISE, forward or ufunc, rules)
    return OPS[ufunc]


def not_offered(what: str) -> Function:
    """The rule for a derivative that exists, but that we do not compute."""

    def rule(*_args: Any, **_kwargs: Any) -> Value:
        raise NotImplementedError(
            f"The derivative of {what} is not offered. Pass ag.stop_gradient(...) there."
        )

    return rule


def array(value: Any) -> Value:
    """`value` as something with a shape and a dtype: a Tensor, an ndarray or a NumPy scalar."""
    if isinstance(value, Tensor) or (
        type(value) is np.ndarray and value.dtype.kind in "fib" and value.dtype.isnative
    ):
        return value
    value = operand(value)
    return value if hasattr(value, "dtype") else np.asarray(value)


def defop(forward: Function, *vjps: Function | None) -> Function:
    """Make a differentiable function from `forward`, which gets plain arrays, and a rule for each argument.

    A rule is called as `vjp(g, out, *args, **kwargs)`, and may leave broadcasting for the engine to undo.
    Rules in NumPy spelling can be differentiated again, batched and compiled.

    >>> cube = defop(lambda x: x**3, lambda g, out, x: 3 * g * x**2)
    >>> x = Tensor(2.0, requires_grad=True)
    >>> cube(x).backward()
    >>> x.grad
    array(12.)
    """
    name = getattr(forward, "__name__", "op").strip("<>")
    rules = [vjp or not_offered(f"{name} by its argument {i}") for i, vjp in enumerate(vjps)]

    def function(*args: Any, **kwargs: Any) -> Any:
        if any(isinstance(value, Tensor) for value in kwargs.values()):
            raise TypeError(f"{name} takes Tensors as positional arguments only, so that each has its rule.")
        if not any(isinstance(arg, Tensor) for arg in args):
            return forward(*args, **kwargs)
        padded = rules + [not_offered(f"{name} by its argument {i}") for i in range(len(rules), len(args))]
        return _call_user_op(name, forward, padded, args, kwargs)

    functools.update_wrapper(function, forward, ("__doc__",), ())
    function.__name__ = name
    return function


def _call_user_op(name: str, forward: Function, rules: list[Function], args: Any, kwargs: Any) -> Value:
    """Users' code never gets to write to the engine's arrays, nor to keep one that the engine holds."""
    from copy import deepcopy

    places = [i for i, arg in enumerate(args) if isinstance(arg, Tensor | np.ndarray) or hasattr(arg, "iloc")]
    settings, kwargs = (
        [
            None if i in places else deepcopy(arg) if isinstance(arg, list | tuple | dict) else arg
            for i, arg in enumerate(args)
        ],
        {
            key: deepcopy(v) if isinstance(v, list | tuple | dict | np.ndarray) else v
            for key, v in kwargs.items()
        },
    )

    def merged(values: tuple[Value, ...]) -> list[Any]:
        given = dict(zip(places, map(_guarded, values)))
        return [given.get(i, setting) for i, setting in enumerate(settings)]

    def run(*values: Value) -> Value:
        out = forward(*merged(values), **kwargs)
        if isinstance(out, tuple | Tensor):
            raise TypeError(f"{name} must return one plain array, but returned a {type(out).__name__}.")
        return np.array(as_array(out))[()]

    def checked(position: int, place: int) -> Function:
        def vjp(g: Value, out: Value, *values: Value) -> Value:
            share = rules[place](_guarded(g, writable=True), _guarded(out), *merged(values), **kwargs)
            shape = values[position].shape
            if share is None or not _unbroadcasts(np.shape(share), shape):
                got = "None" if share is None else f"shape {np.shape(share)}"
                raise ValueError(
                    f"The rule of {name} for argument {place} gave {got}, but needs shape {shape}."
                )
            return share if isinstance(share, Tensor) else np.array(as_array(share))

        def rule(g: Value, out: Value, *values: Value) -> Value:
            try:
                return vjp(g, out, *values)
            except ConversionError:  # the rule needs plain arrays, so it is an opaque op itself
                again = not_offered(f"{name}'s rule, which is not in NumPy spelling,")
                return apply(
                    Op(f"{name}_vjp", Kind.OPAQUE, vjp, (again,) * (len(values) + 2), foreign=True),
                    g,
                    out,
                    *values,
                )

        return rule

    op = Op(
        name,
        Kind.OPAQUE,
        run,
        tuple(checked(position, place) for position, place in enumerate(places)),
        foreign=True,
    )
    return apply(op, *(args[place] for place in places))


def _guarded(value: Value, writable: bool = False) -> Value:
    if isinstance(value, Tensor) or type(value) in NUMBERS:
        return alias(value)
    return value.copy() if writable else read_only(value)


def _unbroadcasts(given: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    return len(given) >= len(shape) and all(n in (1, m) for n, m in zip(shape[::-1], given[::-1]))
