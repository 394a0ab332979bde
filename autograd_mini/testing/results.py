"""Finding the gradients in whatever a hand-written backprop returns."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ..extend import flatten
from .differences import Array
from .points import kind, plain

SPELLINGS = ("d{}", "d_{}", "grad_{}", "grad{}", "{}_grad", "g{}", "nabla_{}", "dL_d{}", "dJ_d{}", "{}")
"""The keys that stand for a parameter's gradient."""


def gradients_in(
    result: Any, template: Any, shapes: Sequence[tuple[int, ...]], cost: float, any_order: bool, hint: str
) -> list[Array | None]:
    """One for each parameter. `template` has the parameters' names, in their containers.

    Of the ways to read `result`, we take the first of those that give the most gradients of the right shape.
    """

    def fit(gradients: list[Array | None]) -> int:
        return sum(g is not None and g.shape == shape for g, shape in zip(gradients, shapes))

    readings, errors = [], []
    for part in _parts(result, len(template) if isinstance(template, list | tuple | dict) else 1, cost):
        try:
            readings.append(_aligned(template, part))
        except (TypeError, ValueError) as error:
            errors.append(error)
            if len(leaves := flatten(part)[0]) == len(shapes):  # the same arrays, nested in another way
                with suppress(TypeError):
                    readings.append(list(map(_as_gradient, leaves, flatten(template)[0])))
        if any_order and isinstance(part, list | tuple) and len(part) <= 4:  # as (biases, weights)
            for order in itertools.permutations(part):
                with suppress(TypeError, ValueError):
                    reordered = _aligned(template, order)
                    if fit(reordered) == len(shapes) or len(part) < len(shapes):
                        readings.append(reordered)
    if not readings:
        raise type(errors[0])(f"{errors[0]}{hint}")
    return max(readings, key=fit)


def _parts(result: Any, count: int, cost: float) -> Iterator[Any]:
    """All of `result`, and then the parts that could be the gradients, as in (loss, grads) or (loss, dW, db, h)."""
    yield result
    if isinstance(result, tuple | list):
        is_cost = [kind(x) == "f" and np.size(x) == 1 and np.isclose(plain(x), cost).all() for x in result]
        first = 1 if len(result) > 1 and (is_cost[0] or not any(is_cost)) and _is_number(result[0]) else 0
        yield from result[first:]
        yield from (result[start : start + count] for start in range(first, len(result) - count + 1))


def _is_number(value: Any) -> bool:
    return kind(value) in "fiu" and np.size(value) == 1


def _aligned(template: Any, result: Any) -> list[Array | None]:
    if template is None:
        return []
    if isinstance(template, str):
        if isinstance(result, Mapping) and (key := _key(result, template, [])) is not None:
            result = result[key]
        return [_as_gradient(result, template)]
    branches = list(template.values() if isinstance(template, dict) else template)
    if isinstance(result, Mapping):
        keys = [_key(result, name, list(template)) for name in template]
        fits = any(key is not None for key in keys)
        parts = [None if key is None else result[key] for key in keys]
    else:
        numbers = kind(result) != "O" and np.ndim(result) == 1
        parts = list(result) if isinstance(result, list | tuple) or numbers else []
        fits = len(parts) == len(branches)
    if not fits:
        expected = (
            f"a dict with keys {list(template)}"
            if isinstance(template, dict)
            else f"a sequence of {len(template)}"
        )
        detail = (
            f" with keys {list(result)}" if isinstance(result, Mapping) else f" of {len(parts)}" * bool(parts)
        )
        raise ValueError(
            f"The result of manual_grad has the wrong structure: expected {expected}, "
            f"but got {type(result).__name__}{detail}."
        )
    return [
        gradient
        for branch, part in zip(branches, parts)
        for gradient in ([None] * len(flatten(branch)[0]) if part is None else _aligned(branch, part))
    ]


def _key(result: Mapping[Any, Any], name: Any, others: list[Any]) -> Any:
    """The key of the gradient for `name`. Of `net.W1`, only the last word counts if the whole is not there."""
    if not isinstance(name, str):
        return name if isinstance(name, int | tuple) and name in result else None
    keys = [spelling.format(word) for word in (name, name.rpartition(".")[2]) for spelling in SPELLINGS]
    return next((key for key in keys if key in result and (key == name or key not in others)), None)


def _as_gradient(returned: Any, name: str) -> Array | None:
    with suppress(ValueError):  # ragged, as (cost, gradient) is
        gradient = None if returned is None else plain(returned)
        if gradient is None or kind(gradient) in "biufc":
            return gradient
    raise TypeError(f"manual_grad must return an array for {name}, not a {type(returned).__name__}.")
