"""Plain gradient descent on a function of arrays."""

import math
from collections.abc import Callable
from typing import Any, Generic, Literal, NamedTuple, TypeVar

import numpy as np

from .. import Tensor, no_grad, value_and_grad
from ..extend import flatten, tree_map, unflatten
from ..nn.inputs import Input, widened

Tree = TypeVar("Tree")


class Descent(NamedTuple, Generic[Tree]):
    params: Tree  # where it stopped, in the structure that was given
    costs: list[float]  # before the first step and after each; the last is the cost of `params`
    reason: Literal["converged", "max_steps", "diverged"]


def gradient_descent(
    f: Callable[[Any], Input], params: Tree, lr: float = 0.01, tol: float = 1e-9, max_steps: int = 1000
) -> Descent[Tree]:
    """Repeat w ← w − lr ∂C/∂w, where C = f(w), until |ΔC| ≤ tol.

    A run has "diverged" if its cost stops being finite, in which case that last step is not taken, or if it
    runs out of steps with a higher cost than it began with.

    >>> result = gradient_descent(lambda w: (w - 3) ** 2, 0.0, lr=0.5)
    >>> float(result.params), result.costs, result.reason
    (3.0, [9.0, 0.0, 0.0], 'converged')
    """
    if not (0 < lr < math.inf and tol >= 0 and max_steps >= 0):
        raise ValueError(f"Expected lr > 0, tol ≥ 0 and max_steps ≥ 0, but got {lr}, {tol} and {max_steps}.")
    cost_and_slopes = value_and_grad(f)
    # Overflow is reported as divergence, and no_grad keeps outside Tensors from recording the whole run.
    with no_grad(), np.errstate(over="ignore", invalid="ignore"):
        params = tree_map(lambda leaf: Tensor(leaf, requires_grad=True).numpy()[()], params)
        cost, slopes = cost_and_slopes(params)
        costs = [float(cost.item())]
        if not math.isfinite(costs[0]):
            return Descent(params, costs, "diverged")
        for _ in range(max_steps):
            leaves, structure = flatten(params)
            moved = [
                (w - float(lr) * widened(slope)).astype(w.dtype)
                for w, slope in zip(leaves, flatten(slopes)[0])
            ]
            cost, slopes = cost_and_slopes(unflatten(structure, moved))
            if not (math.isfinite(cost.item()) and all(np.isfinite(w).all() for w in moved)):
                return Descent(params, costs, "diverged")
            params = unflatten(structure, moved)
            costs.append(float(cost.item()))
            if abs(costs[-1] - costs[-2]) <= tol:
                return Descent(params, costs, "converged")
    rose = costs[-1] > costs[0] and not math.isclose(costs[-1], costs[0], abs_tol=tol)
    return Descent(params, costs, "diverged" if rose else "max_steps")
