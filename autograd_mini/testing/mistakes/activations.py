"""Finding activations by their values, however they are spelled."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from ... import elementwise_grad, nn
from ...extend import Kind, apply
from ..differences import Array
from ..recording import Step

DEPTH = 12
"""How many steps back an activation's input is looked for."""


class Curve(NamedTuple):
    name: str
    function: Callable[[Any], Any]
    slope_from_output: Callable[[Array], Array] | None = None

    def slope(self, z: Array) -> Array:
        return np.asarray(elementwise_grad(self.function)(z))


@lru_cache
def _leaky(leak: float) -> Curve:
    return Curve("leaky relu", lambda z: np.where(z > 0, z, leak * z), lambda a: np.where(a > 0, 1, leak))


def _gelu_by_tanh(z: Any) -> Any:
    return z * (1 + np.tanh((2 / np.pi) ** 0.5 * (z + 0.044715 * z**3))) / 2


SIGMOID = Curve("sigmoid", nn.sigmoid, lambda a: a * (1 - a))
TANH = Curve("tanh", np.tanh, lambda a: 1 - a * a)
RELU = Curve("relu", nn.relu, lambda a: 1.0 * (a > 0))
CURVES = [
    SIGMOID,
    TANH,
    RELU,
    Curve("softplus", nn.softplus, lambda a: -np.expm1(-a)),
    Curve(
        "elu", lambda z: np.where(z > 0, z, np.expm1(np.minimum(z, 0))), lambda a: np.where(a > 0, 1, a + 1)
    ),
    Curve("softsign", lambda z: z / (1 + np.abs(z)), lambda a: (1 - np.abs(a)) ** 2),
    Curve("silu", lambda z: z * nn.sigmoid(z)),
    Curve("gelu", nn.gelu),
    Curve("gelu", _gelu_by_tanh),
]


@dataclass(eq=False)
class Activation:
    curve: Curve
    input: Step
    output: Step
    sign: int = 1  # -1 if the graph has only the negated input, as after exp(-w @ x - b)

    @property
    def z(self) -> Array:
        return self.sign * self.input.value

    @cached_property
    def slope(self) -> Array:
        return self.curve.slope(self.z)


class Softmax(NamedTuple):
    input: Step
    output: Step  # the probabilities, their log, or a cross-entropy that has the softmax inside
    p: Array
    axis: int
    is_log: bool


def find_activations(steps: Sequence[Step]) -> dict[Step, Activation]:
    """By output."""
    # Every curve at a step's first few entries, and last the sigmoid of minus them.
    samples: dict[Step, Array] = {}
    own_curves: dict[str, Curve] = {}
    found: dict[tuple[Step, str], Activation] = {}
    for step in steps:
        candidates = []
        for z in _ancestors(step):
            if z not in samples:
                head = z.value.ravel()[:16]
                samples[z] = np.array([*(curve.function(head) for curve in CURVES), nn.sigmoid(-head)])
            close = _close(samples[z], step.value.ravel()[:16]).all(axis=1)
            candidates += [
                Activation(CURVES[i], z, step) if i < len(CURVES) else Activation(SIGMOID, z, step, -1)
                for i in np.flatnonzero(close)
            ]
            lowest = np.argmin(z.value)
            if z.value.flat[lowest] < 0 < (leak := step.value.flat[lowest] / z.value.flat[lowest]) < 1:
                candidates.append(Activation(_leaky(round(float(leak), 12)), z, step))
        if step.op and len(step.inputs) == 1 and _may_be_an_activation(step):
            curve = own_curves.setdefault(step.name, Curve(step.name, partial(apply, step.op, **step.kwargs)))
            candidates.append(Activation(curve, step.inputs[0], step))
        # exp(z) / (1 + exp(z)) is also the softsign of exp(z), and the sigmoid of z is also that of minus −z.
        for activation in sorted(candidates, key=lambda a: (a.curve.name == "softsign", a.sign < 0)):
            if _close(activation.curve.function(activation.z), step.value).all() and not _is_linear(
                activation
            ):
                # A later step with the same values is a copy, unless it chooses between two ways to compute them.
                key = activation.input, activation.curve.name
                if key not in found or step.name == "where":
                    found[key] = activation
                break
    in_order = sorted(found.values(), key=lambda activation: activation.output.index)
    return _outermost({activation.output: activation for activation in in_order})


def _may_be_an_activation(step: Step) -> bool:
    """Besides those in CURVES. A user's own op of one argument is one, if it keeps the shape."""
    is_users = step.is_a(Kind.OPAQUE) and step.value.shape == step.inputs[0].value.shape
    return is_users or step.name in ("sin", "cos", "arctan", "arcsinh", "erf")


def _outermost(activations: dict[Step, Activation]) -> dict[Step, Activation]:
    """A sigmoid may be written with a tanh, and an elu with a relu. But 1 − a and −log(a) belong to the cost."""
    for outer in [activation for activation in activations.values() if activation.curve.slope_from_output]:
        parts = [step for step in between(outer.input, outer.output) - {outer.output} if step in activations]
        is_cost = outer.curve is not TANH and any(activations[step].curve is SIGMOID for step in parts)
        for step in [outer.output] if is_cost else parts:
            del activations[step]
    return activations


def _is_linear(activation: Activation) -> bool:
    """A copy looks like a relu above 0 and like a tanh near it. Below 0, a division by 5 looks like a leaky relu."""
    curve, z, output = activation.curve, activation.z, activation.output
    if output.name in ("relu", "maximum", "tanh"):
        return False
    is_scaled = "elu" in curve.name and np.all(z < 0) and output.name in ("multiply", "divide")
    return bool(is_scaled or _close(output.value, z).all())


def find_softmaxes(steps: Sequence[Step]) -> dict[Step, Softmax]:
    """By output."""
    found: dict[Step, Softmax] = {}
    for step in steps:
        if step.name == "cross_entropy" and (logs := step.inputs[1]) in found:
            found[step] = found.pop(logs)._replace(output=step)
        is_log = bool(np.all(step.value <= 0))
        p = np.exp(step.value) if is_log else step.value
        for axis in (
            axis for axis, size in enumerate(p.shape) if size > 1 and _close(p.sum(axis), 1, 1e-6).all()
        ):
            softmax = partial(nn.softmax, axis=axis)
            inputs = [
                z
                for z in _ancestors(step)
                if z.name != "exp" and _close(np.asarray(softmax(z.value)), p, 1e-6).all()
            ]
            if inputs and inputs[0] not in found:
                found[step] = Softmax(_unshifted(inputs[0]), step, p, axis, is_log)
    return found


def _unshifted(logits: Step) -> Step:
    """A hand-written backward pass ignores the maximum or the log of the sum that is subtracted from each row."""
    is_shifted = logits.name == "subtract" and logits.op and logits.inputs[1].value.size < logits.value.size
    return _unshifted(logits.inputs[0]) if is_shifted and logits.inputs[1].op else logits


def between(start: Step, end: Step) -> set[Step]:
    """The steps that make `end` from `start`."""
    inside, waiting = {end}, [end]
    while waiting:
        fresh = {step for step in waiting.pop().parents if step.index > start.index} - inside
        inside |= fresh
        waiting += fresh
    return inside


def _ancestors(step: Step) -> Iterator[Step]:
    """Those of the same shape, nearest first."""
    queue = [step]
    for current in queue:
        for parent in current.parents:
            if (
                parent.value.shape == step.value.shape
                and step.value.size
                and parent not in queue
                and len(queue) <= DEPTH
            ):
                queue.append(parent)
                yield parent


def _close(a: Array, b: Array | float, tolerance: float = 1e-10) -> Array:
    return np.asarray(abs(a - b) <= tolerance * np.abs(b) + 1e-15)
