"""`defop` and `custom_vjp`: ops that users define.

The user's function always runs on plain, read-only arrays, so it may call any library. The user's rule runs
on whatever the backward pass has. If that is Tensors and the rule cannot take them, it becomes an opaque op.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from typing import Any

import numpy as np

from ..array.inputs import NUMBERS, as_array, read_only, unwrapped
from ..array.layers import alias, peek
from ..array.refusals import attempt
from ..array.tensor import Tensor
from ..core.op import Function, Kind, Shape, Value
from ..core.tensor import apply
from ..ops.declare import ToldWhatIsWanted, array, not_offered
from ..ops.several import Bundle, Several, or_zeros, parts
from .trees import LEAF, Structure, flatten, leaves_like, paths, unflatten

_AN_ARRAY = object()


class Call:
    """One call of a user's function. The arrays among its arguments go through the engine. The rest wait here."""

    def __init__(self, function: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.function, self.name = function, _name(function)
        leaves, self.structure = flatten(tuple(args))
        self.settings = [_AN_ARRAY if _is_array(leaf) else leaf for leaf in leaves]
        self.owners = [path[0] for path, leaf in zip(paths(self.structure), leaves) if _is_array(leaf)]
        """For each array, the position of the argument that holds it."""
        self.outputs: Structure = LEAF  # known once the function has run
        self.kwargs = {
            key: deepcopy(value) if isinstance(value, list | tuple | dict | np.ndarray) else value
            for key, value in kwargs.items()
        }

    def arguments(self, arrays: Iterable[Any]) -> tuple[Any, ...]:
        """The positional arguments, with these in place of their arrays."""
        arrays = iter(arrays)
        return tuple(
            unflatten(self.structure, [next(arrays) if x is _AN_ARRAY else x for x in self.settings])
        )

    def run(self, values: Sequence[Value]) -> Any:
        return self.function(*self.arguments(map(_protected, values)), **self.kwargs)

    def shares(self, place: int, given: Any, values: Sequence[Value], wanted: list[int]) -> list[Value]:
        """Check what a rule gave for the argument at `place`, and pick from it the shares of the `wanted` arrays."""
        what, structure = f"The rule of {self.name} for argument {place}", self.structure[2][place]
        numbers = flatten(self.arguments(map(_Numbered, range(len(values))))[place])[0]
        leaves = [None] * len(numbers) if given is None else leaves_like(structure, given, what)
        found: dict[int, Value] = {
            int(number): leaf for number, leaf in zip(numbers, leaves) if type(number) is _Numbered
        }
        for i in wanted:
            if found[i] is None or not _unbroadcasts(np.shape(found[i]), values[i].shape):
                got = "None" if found[i] is None else f"shape {np.shape(found[i])}"
                raise ValueError(f"{what} gave {got}, but needs shape {values[i].shape}.")
        return [array(found[i]).copy() for i in wanted]


class _Numbered(int):
    """Which of a call's arrays stands here."""


class UserOp(ToldWhatIsWanted):
    """Nothing may be assumed about it, not even that the same arguments give the same result."""

    call: Call | None = None  # of the user's function; an op that runs a user's rule has none


class SeveralOfAUser(Several, UserOp):
    pass


def defop(forward: Function, *vjps: Function | None) -> Function:
    """Make a differentiable function from `forward`, which gets plain arrays, and a rule for each argument.

    A rule is called as `vjp(g, out, *args, **kwargs)`, and may leave broadcasting for the engine to undo. For
    an argument that is a list, tuple or dict, it returns one of the same structure.
    Rules in NumPy spelling can be differentiated again, batched and compiled.

    >>> cube = defop(lambda x: x**3, lambda g, out, x: 3 * g * x**2)
    >>> x = Tensor(2.0, requires_grad=True)
    >>> cube(x).backward()
    >>> x.grad
    array(12.)
    """

    def op_for(call: Call) -> UserOp:
        def run(*values: Value) -> Value:
            out = call.run(values)
            if isinstance(out, tuple):
                raise TypeError(
                    f"{call.name} must return one array, not a tuple. For several, use ag.custom_vjp."
                )
            return _output(call, out)

        def shares(place: int, wanted: list[int], g: Value, out: Value, *values: Value) -> list[Value]:
            vjp = (vjps[place] if place < len(vjps) else None) or not_offered(
                f"{call.name} by its argument {place}"
            )
            args = call.arguments(map(_protected, values))
            given = vjp(_protected(g, writable=True), _protected(out), *args, **call.kwargs)
            return call.shares(place, given, values, wanted)

        def rule(wanted: list[int], g: Value, out: Value, *values: Value) -> list[Value]:
            found: dict[int, Value] = {}
            for place, group in itertools.groupby(wanted, call.owners.__getitem__):
                of_place = functools.partial(shares, place, arrays := list(group))
                found.update(zip(arrays, _run_rule(call, of_place, (g, out, *values))))
            return [found.get(i) for i in range(len(values))]

        return UserOp(call.name, Kind.OPAQUE, run, (rule,), joint=True)

    return _differentiable(forward, forward, op_for)


def custom_vjp(f: Callable[..., tuple[Any, Callable[[Any], Sequence[Any]]]]) -> Function:
    """Make a differentiable function from `f`, which gets plain arrays and returns `(out, pullback)`.

    `pullback(g)` returns a tuple with the cotangent of each argument, and runs once for all of them, so it can
    reuse what `f` worked out. Arguments and `out` may be containers. If `f` and its pullback are in NumPy
    spelling, they can be differentiated again, batched and compiled: `f` then runs a second time, on Tensors.

    >>> @custom_vjp
    ... def solve(A, b):
    ...     inverse = np.linalg.inv(A)
    ...     x = inverse @ b
    ...     return x, lambda g: (-np.outer(g @ inverse, x), g @ inverse)
    >>> b = Tensor([1.0, 1.0], requires_grad=True)
    >>> solve(np.diag([2.0, 4.0]), b).sum().backward()
    >>> b.grad
    array([0.5 , 0.25])
    """

    def op_for(call: Call) -> UserOp:
        def run(*values: Value) -> Bundle:
            out, pullback = _out_and_pullback(call.name, call.run(values))
            leaves, call.outputs = flatten(out)
            bundle = Bundle(_output(call, leaf) for leaf in leaves)
            bundle.notes = pullback
            return bundle

        def rule(wanted: list[int], gs: list[Value], bundle: Value, *values: Value) -> list[Value]:
            def shares(bundle: Value, *arrays: Value) -> list[Value]:
                gs, values = arrays[:count], arrays[count:]
                pullback = (
                    _pullback_again(call, bundle, values) if isinstance(bundle, Tensor) else bundle.notes
                )
                given = pullback(unflatten(call.outputs, [_protected(g, writable=True) for g in gs]))
                if not isinstance(given, tuple | list) or len(given) != len(call.structure[2]):
                    raise TypeError(
                        f"The pullback of {call.name} must return a tuple with one cotangent for each of its "
                        f"{len(call.structure[2])} positional arguments."
                    )
                groups = itertools.groupby(wanted, call.owners.__getitem__)
                return [
                    x
                    for place, group in groups
                    for x in call.shares(place, given[place], values, list(group))
                ]

            count = len(gs)
            found = dict(
                zip(wanted, _run_rule(call, shares, (bundle, *or_zeros(gs, parts(bundle)), *values)))
            )
            return [found.get(i) for i in range(len(values))]

        return SeveralOfAUser(call.name, Kind.OPAQUE, run, rule)

    return _differentiable(
        f, lambda *args, **kwargs: _out_and_pullback(_name(f), f(*args, **kwargs))[0], op_for
    )


def _differentiable(f: Function, on_arrays: Function, op_for: Callable[[Call], UserOp]) -> Function:
    def function(*args: Any, **kwargs: Any) -> Any:
        if kwargs and any(isinstance(unwrapped(leaf), Tensor) for leaf in flatten(kwargs)[0]):
            raise TypeError(
                f"{_name(f)} takes Tensors as positional arguments only, so that each has its rule."
            )
        arrays = [unwrapped(leaf) for leaf in flatten(args)[0] if _is_array(leaf)]
        if not any(isinstance(array, Tensor) for array in arrays):
            return on_arrays(*args, **kwargs)
        op = op_for(call := Call(f, args, kwargs))
        op.call, out = call, apply(op, *arrays)
        return unflatten(call.outputs, parts(out)) if isinstance(op, Several) else out

    functools.update_wrapper(function, f, ("__doc__",), ())
    function.__name__ = _name(f)
    return function


def _run_rule(call: Call, rule: Function, args: Sequence[Value]) -> Sequence[Value]:
    """The shares from a user's rule. One that cannot take Tensors runs as an op, which has no rule in turn."""
    if not any(isinstance(arg, Tensor) for arg in args):
        return list(rule(*args))
    with contextlib.suppress(Exception):  # if the Tensors were not the trouble, it will fail again below
        return list(attempt(rule, *args))
    refusal = not_offered(f"{call.name}'s rule, which is not in NumPy spelling,")
    return parts(apply(SeveralOfAUser(f"{call.name}_vjp", Kind.OPAQUE, rule, refusal), *args))


def _pullback_again(call: Call, bundle: Tensor, values: Sequence[Value]) -> Function:
    """A pullback made from Tensors. The first one holds plain arrays, which hide how it depends on the arguments."""
    out, pullback = _out_and_pullback(call.name, call.run(values))
    for again, first in zip(flatten(out)[0], parts(bundle), strict=True):
        size = np.max(np.abs(np.nan_to_num(peek(first), posinf=0, neginf=0)), initial=0)
        if not np.all(peek(np.isclose(again, first, 1e-4, 1e-4 * size, equal_nan=True))):
            raise RuntimeError(f"{call.name} does not repeat: it may draw random numbers.")
    return pullback


def _out_and_pullback(name: str, result: Any) -> tuple[Any, Function]:
    if not isinstance(result, tuple) or len(result) != 2 or not callable(result[1]):
        raise TypeError(f"{name} must return a pair (out, pullback), in which pullback is a function.")
    return result


def _output(call: Call, out: Any) -> Value:
    """A copy, as the user's code may keep the array and change it."""
    if isinstance(out, Tensor):
        raise TypeError(
            f"{call.name} must return plain arrays, but returned a Tensor. Pass it each Tensor that it reads."
        )
    return np.array(as_array(out))[()]


def _protected(value: Value, writable: bool = False) -> Value:
    """Users' code never gets to write to the engine's arrays."""
    if isinstance(value, Tensor) or type(value) in NUMBERS:
        return alias(value)
    return value.copy() if writable else read_only(value)


def _name(function: Function) -> str:
    return str(getattr(function, "__name__", "op")).strip("<>")


def _is_array(leaf: object) -> bool:
    return isinstance(leaf, Tensor | np.ndarray) or hasattr(leaf, "iloc")


def _unbroadcasts(given: Shape, shape: Shape) -> bool:
    return len(given) >= len(shape) and all(n in (1, m) for n, m in zip(shape[::-1], given[::-1]))
