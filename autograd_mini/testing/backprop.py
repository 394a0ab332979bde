"""`check_backprop`: a hand-written gradient against the engine's, with a report of what is wrong and where."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import Tensor, grad, no_grad, value_and_grad
from ..transforms.trees import flatten, leaves_like, paths, tree_map, unflatten
from .diagnoses import Parameter, diagnose
from .differences import Array, KinkError
from .layers import layer_numbers
from .points import Function, Point, argument_names, kind, packed, plain, subscripts, widened


def check_backprop(manual_grad: Function, f: Function, *args: Any) -> None:
    """Raise AssertionError unless `manual_grad(*args)` is the gradient of `f(*args)` by its first argument.

    >>> check_backprop(lambda w, X: X.T @ (X @ w), lambda w, X: np.sum((X @ w) ** 2) / 2, np.ones(2), np.eye(2))
    """
    __tracebackhide__ = True
    if not args or not flatten(args[0])[0]:
        raise TypeError("check_backprop needs the parameters: check_backprop(manual_grad, f, params, *data).")
    leaves, structure = flatten(args[0])
    values, data = [plain(leaf) for leaf in leaves], args[1:]
    names = [argument_names(f, 1)[0] + subscripts(path) for path in paths(structure)]
    layers: list[int | None] = []

    def cost(*values: Any) -> Any:
        return f(unflatten(structure, values), *_copied(data))

    def traced(values: list[Any]) -> Any:
        output = cost(*values)
        layers.extend(layer_numbers(output, values))
        return output

    with no_grad():
        value, rights = value_and_grad(traced)([widened(value) for value in values])
        if not np.isfinite(packed([value, *rights])).all():
            raise AssertionError("f or its gradient is NaN or inf here. ag.detect_anomaly() finds the cause.")
        returned = leaves_like(structure, manual_grad(*_copied(args)), "The result of manual_grad")
        yours = list(map(_as_gradient, returned, names))
        rights = [plain(right) for right in rights]
        tolerances = _tolerances(cost, abs(plain(value).item()), values, rights, yours)
        parameters = list(map(Parameter, names, values, yours, rights, tolerances))
        if not all(p.accepts(p.yours) for p in parameters):
            raise _failure(
                parameters, layers, _batch_size(data), Point(cost, values, names, [0] * len(names))
            )


def _as_gradient(returned: Any, name: str) -> Array | None:
    try:
        gradient = None if returned is None else plain(returned)
        if gradient is None or kind(gradient) in "biufc":
            return gradient
    except ValueError:  # ragged, as (cost, gradient) is
        pass
    raise TypeError(f"manual_grad must return just an array for {name}, not a {type(returned).__name__}.")


def _copied(tree: Any) -> Any:
    """Hand-written code often works in place."""
    return tree_map(lambda leaf: leaf.copy() if isinstance(leaf, np.ndarray | Tensor) else leaf, tree)


def _tolerances(
    cost: Function, value: float, values: list[Array], rights: list[Array], yours: list[Array | None]
) -> list[Array]:
    """A little more than the engine's own gradient moves when the parameters move by a rounding error."""
    floats = [array for array in [*values, *yours] if array is not None and array.dtype.kind in "fc"]
    eps = max(float(np.finfo(array.dtype).eps) for array in [*floats, np.zeros(0)])
    largest = max(abs(right).max(initial=0) for right in rights)
    rng, gradient = np.random.default_rng(0), grad(lambda values: cost(*values))
    trials = [
        gradient(
            [(v * (1 + 2 * eps * rng.normal(size=v.shape))).astype(np.result_type(v, 1.0)) for v in values]
        )
        for _ in range(3)
    ]
    tolerances = []
    for right, *nearby in zip(rights, *trials):
        moves = np.array([abs(plain(other) - right) for other in nearby])
        noise = moves[moves < eps**0.5 * max(largest, 1)].max(initial=0)  # a larger move crossed a kink
        size = abs(right).max(initial=0)
        size = size if size > 1e-12 * largest else largest  # a zero may be what is left of large terms
        # A cost near 0 may be what is left of terms near 1, as in 1 − p, and its gradient is then as coarse.
        cancelled = 16 * eps / max(value, 16 * eps / 1e-4)
        floor = 8 * noise + (16 * eps + cancelled) * size + 1e-15 * min(value, 1)
        tolerances.append(np.asarray(min(max(1e-6, 1e3 * eps), 1e-2) * abs(right) + floor))
    return tolerances


def _batch_size(data: Sequence[Any]) -> int | None:
    """The length that most data arrays share: of their rows or, failing that, of their columns."""
    shapes = [np.shape(leaf) for leaf in flatten(data)[0] if kind(leaf) in "biufc" and np.ndim(leaf)]
    rows, columns = (Counter(shape[axis] for shape in shapes).most_common(1) for axis in (0, -1))
    size = max(rows + columns, key=lambda pair: pair[1], default=(1, 0))[0]
    return size if size > 1 else None


def _failure(
    parameters: list[Parameter], layers: list[int | None], batch: int | None, point: Point
) -> AssertionError:
    rows = [["parameter", "shape", "wrong", "worst at", "yours", "correct", "diagnosis"]]
    wrong, kinks = [], 0
    for p, layer in zip(parameters, layers):
        rows.append([p.name, str(p.right.shape), "none", "", "", "", "ok"])
        if p.accepts(p.yours):
            continue
        wrong.append((layer, p.name))
        diagnosis = diagnose(p, [other for other in parameters if other is not p], batch)
        if p.yours is None or p.yours.shape != p.right.shape:
            rows[-1][2:] = "all", "", "", "", diagnosis
            continue
        misses = p.misses(p.yours)
        index = np.unravel_index(np.argmax(np.where(misses, abs(p.yours - p.right), -1)), misses.shape)
        excuse = _second_opinion(point, parameters, p, index)
        kinks += excuse == _KINK
        rows[-1][2:] = (
            f"{misses.sum()} of {misses.size}",
            str([int(i) for i in index]) if index else "",
            f"{p.yours[index] + 0:.6g}",
            f"{p.right[index] + 0:.6g}",
            excuse or diagnosis,
        )
    widths = [max(map(len, column)) for column in zip(*rows)]
    table = "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    if kinks == len(wrong):
        return KinkError(f"The gradients differ on a kink. Check at a point nearby.\n\n{table}")
    return AssertionError(
        f"The gradient is wrong for {len(wrong)} of {len(parameters)} parameters.\n\n{table}{_entry(wrong, layers)}"
    )


_KINK = "on a kink, where both values are valid"


def _second_opinion(point: Point, parameters: list[Parameter], p: Parameter, index: Any) -> str:
    """Ask finite differences about one entry, before blaming the user for it."""
    assert p.yours is not None
    steps = [np.zeros_like(other.right) for other in parameters]
    next(step for step, other in zip(steps, parameters) if other is p)[index] = 1
    direction = packed(steps) * point.scale
    if not direction.any():
        return ""
    yours, right = (np.array([gradient[index].real * direction.max()]) for gradient in (p.yours, p.right))
    verdict = point.judge(direction, right)
    if verdict.right[0]:
        return ""
    if verdict.kink[0] != 0:
        return _KINK if abs(yours - verdict.slope) <= 0.5001 * abs(verdict.kink) else ""
    return "finite differences side with you: gradcheck f" if point.judge(direction, yours).right[0] else ""


def _entry(wrong: list[tuple[int | None, str]], layers: list[int | None]) -> str:
    count, last = max(layer or 0 for layer in layers), max(layer or 0 for layer, _ in wrong)
    if count < 2 or not last:
        return ""
    names = ", ".join(name for layer, name in wrong if layer == last)
    text = f"\n\nThe error enters at layer {last} of {count} ({names})."
    text += " The layers nearer the output are right." if last < count else ""
    return text + (" Earlier layers may only inherit it." if any(k != last for k, _ in wrong) else "")
