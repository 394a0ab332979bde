"""Mistakes in the slope of an activation, and in the Jacobian of a softmax."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from ... import nn
from ..differences import Array
from ..recording import Rule, Shares, Step
from .activations import RELU, SIGMOID, TANH, Activation, Curve, Softmax
from .common import VAGUE, Mistake, grouped, groups, nearest
from .places import named

WrongSlope = Callable[[Activation, Array], Array | float]
"""What the user multiplies the cotangent `g` by, given the activation and `g`."""


def wrong_slopes(activations: Mapping[Step, Activation]) -> Iterator[Mistake]:
    for alike in grouped(activations, lambda step: activations[step].curve):
        curve = activations[alike[0]].curve
        for steps in groups(alike):
            for text, slope in _variants(curve):
                yield slope_mistake(f"The slope of {curve.name} {text}.", steps, activations, slope)
    # One line of a backward loop may serve every layer, whatever its activation.
    curves = dict.fromkeys(activation.curve for activation in activations.values())
    for text, slope in _ANY_CURVE.items() if len(curves) > 1 else ():
        mistake = slope_mistake(
            f"The slope of every activation {text}.", list(activations), activations, slope
        )
        yield mistake._replace(family=VAGUE)
    for curve in curves if len(curves) > 1 else ():
        others = [step for step, activation in activations.items() if activation.curve is not curve]
        if len({activations[step].curve for step in others}) > 1:
            text = f"The slope of {curve.name} is used for every activation."
            yield slope_mistake(text, others, activations, partial(_of_input, curve))


LEFT_OUT, TWICE = "is left out", "is applied twice"
_ANY_CURVE: dict[str, WrongSlope] = {
    LEFT_OUT: lambda a, g: 1.0,
    TWICE: lambda a, g: a.slope**2,
    "is evaluated at its output, where the formula needs its input": lambda a, g: a.curve.slope(
        a.output.value
    ),
    "is evaluated at its input, where the formula needs its output": (
        lambda a, g: (a.curve.slope_from_output or a.curve.slope)(a.z)
    ),
    "is replaced by the activation's own value": lambda a, g: a.output.value,
    "is evaluated at the incoming gradient, instead of the forward value": lambda a, g: a.curve.slope(g),
    "has the wrong sign": lambda a, g: -a.slope,
}


def _of_input(other: Curve, activation: Activation, _g: Array) -> Array:
    return other.slope(activation.z)


def _variants(curve: Curve) -> Iterator[tuple[str, WrongSlope]]:
    def of_output(other: Curve, activation: Activation, _g: Array) -> Array:
        assert other.slope_from_output
        return other.slope_from_output(activation.output.value)

    remarks = {
        (LEFT_OUT, RELU): ", or its mask is always true, as `output >= 0` is",
        (TWICE, SIGMOID): ". With a cross-entropy, a − y has the slope in it already",
    }
    for text, slope in _ANY_CURVE.items():
        yield text + remarks.get((text, curve), ""), slope
    if curve is not RELU:
        yield "is replaced by the activation of its own output", lambda a, g: curve.function(a.output.value)
    for other in SIGMOID, TANH, RELU:
        if other is not curve:
            text = f"is replaced by the slope of {other.name}"
            yield text, partial(_of_input, other)
            if other is not RELU:  # whose slope at a positive output is 1, which is no slope at all
                yield text, partial(of_output, other)
    if curve is RELU:
        yield "has its mask the wrong way round", lambda a, g: 1 - a.slope
    if curve in (SIGMOID, TANH):
        yield "is taken as 1 − a, for the output a", lambda a, g: 1 - a.output.value
    if curve is TANH:
        yield "is taken as (1 − a)², where it is 1 − a²", lambda a, g: (1 - a.output.value) ** 2
        yield "is taken as 1 + a², where it is 1 − a²", lambda a, g: 1 + a.output.value**2


def fused_sigmoids(steps: Sequence[Step]) -> Iterator[Mistake]:
    """A binary cross-entropy of logits has its sigmoid inside."""

    def change(power: int, step: Step, g: Array, rule: Rule) -> Shares:
        return rule(g * SIGMOID.slope(step.inputs[0].value) ** power)

    for group in groups([step for step in steps if step.name == "logistic_loss"]):
        for how, power in ("applied twice", 1), ("left out", -1):
            text = f"The slope of sigmoid is {how}."
            yield Mistake(text, group, partial(change, power), group, text)


def neighbours_slopes(activations: Mapping[Step, Activation], recurrent: bool) -> Iterator[Mistake]:
    """An index that is off by one takes the slope at another layer's or another time step's value."""
    outputs = list(activations)
    sequences = [*grouped(outputs, lambda step: step.site), outputs]
    for steps in groups(outputs, recurrent):
        seen = set()
        for sequence, later in ((sequence, later) for sequence in sequences for later in (False, True)):
            pairs = {step: nearest(step, sequence, later) for step in steps}
            others = {a: b for a, b in pairs.items() if b and b.value.shape == a.value.shape}
            if not others or (key := tuple(others.items())) in seen:
                continue
            seen.add(key)
            step, other = next(iter(others.items()))
            whose = f"the {'next' if later else 'previous'} layer or time step"
            whose = whose if other.site == step.site else f"another activation, {named(other)}"
            text = f"The slope of {activations[step].curve.name} is evaluated at the value of {whose}."
            slopes = {a: partial(activations[a].curve.slope, activations[b].z) for a, b in others.items()}
            yield slope_mistake(text, list(slopes), activations, partial(_looked_up, slopes))
            # The first step of a recurrence has the initial state before it.
            from_output = activations[steps[0]].curve.slope_from_output
            if not later and steps[0] not in others and from_output:
                for state in _states_before(activations[steps[0]].input):
                    first = {steps[0]: partial(from_output, state)}
                    yield slope_mistake(
                        text, [*first, *slopes], activations, partial(_looked_up, first | slopes)
                    )


def later_slopes(activations: Mapping[Step, Activation]) -> Iterator[Mistake]:
    """The output was changed, as by dropout or a residual sum, before the backward pass read it."""

    def slope(activation: Activation, _g: Array) -> Array:
        assert activation.curve.slope_from_output
        return activation.curve.slope_from_output(changed[activation.output].value)

    changed = {
        step: user
        for step, activation in activations.items()
        for user in step.users[:1]
        if activation.curve.slope_from_output and user.value.shape == step.value.shape
    }
    for steps in groups(list(changed)):
        name, value = activations[steps[0]].curve.name, named(changed[steps[0]])
        yield slope_mistake(
            f"The slope of {name} is evaluated at {value}, not at its own output.", steps, activations, slope
        )


def _looked_up(slopes: Mapping[Step, Callable[[], Array]], activation: Activation, _g: Array) -> Array:
    return slopes[activation.output]()


def _states_before(z: Step) -> list[Array]:
    steps = [z]
    for _ in range(4):
        steps = [*steps, *(operand for step in steps for operand in step.inputs)]
    alike = [step.value for step in dict.fromkeys(steps) if not step.op and step.value.shape == z.value.shape]
    return [np.zeros_like(z.value), *alike]


def slope_mistake(
    text: str, steps: Sequence[Step], activations: Mapping[Step, Activation], slope: WrongSlope
) -> Mistake:
    def change(step: Step, g: Array, _rule: Rule) -> Shares:
        activation = activations[step]
        return [(activation.input, np.asarray(activation.sign * g * slope(activation, g)))]

    return Mistake(
        text, steps, change, [activations[step].input for step in steps], text.partition(",")[0].rstrip(".")
    )


def _jacobian(s: Softmax, g: Array, axis: int | None = None) -> Array:
    return np.asarray(s.p * (g - np.sum(g * s.p, s.axis if axis is None else axis, keepdims=True)))


def _across(s: Softmax) -> int:
    return s.axis - 1 if s.axis else min(1, s.p.ndim - 1)


def _normalised_across(s: Softmax, g: Array) -> Array:
    wrong = nn.softmax(s.input.value, axis=_across(s))
    return np.asarray(s.p * g - wrong * np.sum(g * s.p, s.axis, keepdims=True))


SOFTMAX_VARIANTS: dict[str, Callable[[Softmax, Array], Array]] = {
    "Only the diagonal of softmax's Jacobian is used, p(1 − p)": lambda s, g: s.p * (1 - s.p) * g,
    "Softmax's Jacobian is left out": lambda s, g: g,
    "Softmax's Jacobian is applied twice. With a cross-entropy, p − y has it already": (
        lambda s, g: _jacobian(s, _jacobian(s, g))
    ),
    "The gradient is multiplied by p(1 − p) after softmax's Jacobian. With a cross-entropy, p − y is complete": (
        lambda s, g: s.p * (1 - s.p) * _jacobian(s, g)
    ),
    "The path through softmax's denominator is dropped": lambda s, g: s.p * g,
    "Only the path through softmax's denominator is kept, as in p for p − y": (
        lambda s, g: _jacobian(s, g) - s.p * g
    ),
    "The sum in softmax's Jacobian runs along the wrong axis": lambda s, g: _jacobian(s, g, _across(s)),
    "The backward pass normalises its softmax along the wrong axis": _normalised_across,
}
"""The gradient by the logits, given the gradient `g` by the probabilities."""


def wrong_softmaxes(softmaxes: Mapping[Step, Softmax]) -> Iterator[Mistake]:
    def change(variant: Callable[[Softmax, Array], Array], step: Step, g: Array, rule: Rule) -> Shares:
        s = softmaxes[step]
        if step.name == "cross_entropy":  # its share is p − y, which is negative just at the right class
            g = np.minimum(dict(rule(g))[s.input], 0) / (1 - s.p)
        return [(s.input, variant(s, np.where(g == 0, 0, g / s.p) if s.is_log else g))]

    for steps in groups(list(softmaxes)):
        for text, variant in SOFTMAX_VARIANTS.items():
            yield Mistake(
                f"{text}.", steps, partial(change, variant), [softmaxes[s].input for s in steps], text
            )
