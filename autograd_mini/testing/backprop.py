"""`check_backprop` and `check_layer`: hand-written gradients against the true ones."""

from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any

import numpy as np

from .. import no_grad
from ..extend import flatten, unflatten
from .comparisons import Comparison
from .differences import Array
from .mistakes import can_search
from .other_points import at_unit_scale, follows_the_parameters, is_unfair, off_kinks
from .points import Function, argument_names, kind
from .report import failure
from .subjects import Model, Subject


def check_backprop(manual_grad: Function, f: Function, *args: Any, params: Any = None) -> None:
    """Raise AssertionError unless `manual_grad(*args)` is the gradient of `f(*args)` by its first argument.

    With `params`, which is arrays in containers or a Module, the gradient is by those, and `args` are only data.
    The error says which parameters are wrong and, if it can tell, what the mistake is.

    >>> check_backprop(lambda w, X: X.T @ (X @ w), lambda w, X: np.sum((X @ w) ** 2) / 2, np.ones(2), np.eye(2))
    """
    __tracebackhide__ = True
    if params is not None:
        _check(Model(manual_grad, f, params, args))
        return
    subject = Subject(manual_grad, f, args[0] if args else None, args[1:])
    try:
        _check(subject)
    finally:
        # An f that stores its parameters in a model is left with the user's own.
        with suppress(Exception), no_grad():
            subject.cost(subject.values)


def check_layer(forward: Function, backward: Function, *args: Any) -> None:
    """Raise AssertionError unless `backward(dout, cache)` fits `out, cache = forward(*args)`.

    `backward` returns a gradient for each floating-point array among `args`, in their order.

    >>> check_layer(lambda x, w: (x * w, (x, w)), lambda dout, c: (dout * c[1], dout * c[0]), np.ones(2), np.ones(2))
    """
    __tracebackhide__ = True
    _check(_Layer(forward, backward, args))


class _Layer(Subject):
    """A layer as a cost: the sum of its outputs, weighted by a random `dout`."""

    hint = " backward must return a gradient for each floating-point array argument."
    has_layers = may_be_cached = False

    def __init__(self, forward: Function, backward: Function, args: Sequence[Any]) -> None:
        names = argument_names(forward, len(args))
        arrays = {name: arg for name, arg in zip(names, args) if kind(arg) in "fc" and not np.isscalar(arg)}
        if not arrays:
            raise TypeError("check_layer needs a floating-point array among the arguments of forward.")

        def run(arrays: dict[str, Any]) -> tuple[list[Any], Any, Any]:
            result = forward(
                *(arrays[name] if name in arrays else deepcopy(arg) for name, arg in zip(names, args))
            )
            if not isinstance(result, tuple | list) or len(result) < 2:
                raise TypeError(f"forward must return (out, cache), not a {type(result).__name__}.")
            return *flatten(tuple(result[:-1])), result[-1]

        def douts(outs: list[Any]) -> list[Array]:
            rng = np.random.default_rng(271828)  # a seed that is unlikely to have made the arguments too
            return [np.asarray(rng.normal(size=np.shape(out))) for out in outs]

        def cost(arrays: dict[str, Any]) -> Any:
            outs = run(arrays)[0]
            return sum(np.sum(np.real(out * dout)) for out, dout in zip(outs, douts(outs)))

        def gradient(arrays: dict[str, Any]) -> Any:
            outs, structure, cache = run(arrays)
            return backward(*unflatten(structure, douts(outs)), cache)

        super().__init__(gradient, cost, arrays, [])
        self.names = list(arrays)

    def refuse_unread(self, unread: list[bool], is_constant: bool) -> None:
        """A layer that ignores its arguments has a gradient of zero, and no other place to look for them."""

    def batch_size(self) -> int | None:
        return len(self.values[0]) if self.values[0].ndim > 1 else None


def _check(subject: Subject) -> None:
    __tracebackhide__ = True
    given = off_kinks(Comparison(subject, subject.values))
    # After a failure, the second point only serves to explain it.
    is_needed = given.passes or can_search(given) or not any(p.right.any() for p in given.parameters)
    second = at_unit_scale(given) if is_needed else None
    if not given.passes and second:
        unread = [not (p.right.any() or q.right.any()) for p, q in zip(given.parameters, second.parameters)]
        subject.refuse_unread(unread, is_constant=given.value == second.value)
    if second and is_unfair(given, second):
        second = None
    if not given.passes:
        raise failure(given, second)
    if second and not second.passes and follows_the_parameters(given):
        raise failure(second, given)
