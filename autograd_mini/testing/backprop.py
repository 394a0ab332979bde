"""`check_backprop` and `check_layer`: hand-written gradients against the true ones."""

from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any

import numpy as np

from .. import no_grad
from ..extend import flatten, unflatten
from .comparisons import DISPUTED, KINK, Comparison
from .differences import Array
from .estimates import NotFiniteError
from .mistakes import can_search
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
    with no_grad():
        if params is not None:
            _check(Model(manual_grad, f, params, args))
            return
        subject = Subject(manual_grad, f, args[0] if args else None, args[1:])
        try:
            _check(subject)
        finally:
            with suppress(
                Exception
            ):  # an f that stores its parameters in a model is left with the user's own
                subject.cost(subject.values)


def check_layer(forward: Function, backward: Function, *args: Any) -> None:
    """Raise AssertionError unless `backward(dout, cache)` fits `out, cache = forward(*args)`.

    `backward` returns a gradient for each floating-point array among `args`, in their order.

    >>> check_layer(lambda x, w: (x * w, (x, w)), lambda dout, c: (dout * c[1], dout * c[0]), np.ones(2), np.ones(2))
    """
    __tracebackhide__ = True
    with no_grad():
        _check(_Layer(forward, backward, args))


class _Layer(Subject):
    """A layer as a cost: the sum of its outputs, weighted by a random `dout`."""

    hint = " backward must return a gradient for each floating-point array argument."
    has_layers = False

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
    given = _off_kinks(Comparison(subject, subject.values))
    # After a failure, the second point only serves to explain it.
    is_needed = given.passes or can_search(given) or not any(p.right.any() for p in given.parameters)
    second = _at_unit_scale(given) if is_needed else None
    if not given.passes and second:
        unread = [not (p.right.any() or q.right.any()) for p, q in zip(given.parameters, second.parameters)]
        subject.refuse_unread(unread, is_constant=given.value == second.value)
    if second and (_same_answer(given, second) or _is_clipped(second)):
        second = None
    if not given.passes:
        raise failure(given, second)
    if second and not second.passes:
        raise failure(second, given)


def _off_kinks(comparison: Comparison) -> Comparison:
    """Zero biases put a relu exactly on its kink, where every convention is valid. Nearby, only one slope is."""
    excuses = set() if comparison.passes else set(map(comparison.second_opinion, comparison.wrong()))
    if not excuses & {KINK, DISPUTED}:
        return comparison
    rng, values = np.random.default_rng(0), comparison.values
    sizes = [abs(value).mean() if value.any() else 0.01 for value in values]
    moved = _cast([v + 0.01 * size * rng.normal(size=v.shape) for v, size in zip(values, sizes)], values)
    where = comparison.where or "next to your parameters, which are on a kink"
    try:
        nearby = Comparison(comparison.subject, moved, comparison.coarse, where)
    except NotFiniteError:
        return comparison
    return nearby if nearby.passes or KINK in excuses else comparison


def _at_unit_scale(given: Comparison) -> Comparison | None:
    """Tiny weights make every activation look linear, and zeros and ones hide a missing term or factor."""
    rng = np.random.default_rng(0)
    values = [_rescaled(value, rng) for value in given.wide]
    try:
        with np.errstate(all="ignore"):
            # With large inputs those weights would saturate the network, which a much higher cost gives away.
            costs = [given.value, given.cost([value / 1000 for value in values])]
            limit = 2 * np.nanmax(np.abs(costs)) + 1 if given.subject.has_layers else np.inf
            for shrink in 1, 3, 10, 30, 100:
                if abs(given.cost(shrunk := [np.asarray(value / shrink) for value in values])) < limit:
                    where = "at a second point, where the parameters are of unit scale"
                    return _off_kinks(Comparison(given.subject, _cast(shrunk, given.values), True, where))
    except (ValueError, ArithmeticError, AssertionError):  # the point is outside the domain
        pass
    return None


def _rescaled(value: Array, rng: np.random.Generator) -> Array:
    """The size that keeps a layer's output near 1. Scaling keeps signs, symmetry and zeros, on which f may rely."""
    if not value.any():
        value = value + rng.normal(size=value.shape)
    elif np.all(value == value.flat[0]):
        return np.asarray(value / abs(value) * rng.uniform(0.5, 0.9, value.shape))
    fan = value.size / min(value.shape) if value.ndim > 1 else value.size
    return np.asarray(value / np.sqrt(max(fan, 2) * np.mean(abs(value) ** 2))) if value.size else value


def _cast(values: Sequence[Any], like: Sequence[Array]) -> list[Array]:
    return [np.asarray(value, array.dtype) for value, array in zip(values, like)]


def _is_clipped(comparison: Comparison) -> bool:
    """Recurrent networks clip their gradients on purpose, and it was we who made them large."""
    return not comparison.passes and all(p.clipped_at() for p in comparison.wrong())


def _same_answer(a: Comparison, b: Comparison) -> bool:
    """Then manual_grad had its answer ready, and knows of no point but the user's."""
    pairs = [(p.yours, q.yours) for p, q in zip(a.parameters, b.parameters)]
    is_same = all(x is not None and y is not None and np.array_equal(x, y) for x, y in pairs)
    return is_same and any(p.right.any() for p in a.parameters) and not isinstance(a.subject, _Layer)
