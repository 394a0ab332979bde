"""Mistakes in the rule of a product, whose share for one factor is the cotangent times the other factor."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from ...extend import Kind, dense
from ..differences import Array
from ..recording import Recording, Rule, Shares, Step
from .activations import Activation
from .common import Mistake, grouped, groups, nearest
from .places import called, named


def products_for(steps: Sequence[Step], position: int) -> list[Step]:
    """The products of two arrays that pass a gradient to the factor at `position`."""
    return [
        step
        for step in steps
        if (step.is_a(Kind.PRODUCT) or step.name == "multiply")
        and step.inputs[position].sources
        and step.inputs[0] is not step.inputs[1]
        and step.inputs[1 - position].value.ndim
    ]


def origin(step: Step) -> Step:
    """The value that the user thinks of: W, for W.T or −W."""
    is_same = step.name in ("transpose", "reshape", "copy", "negative") and step.op
    return origin(step.inputs[0]) if is_same else step


def _like(operand: Step, value: Array) -> Array:
    """`value`, moved about as the origin of `operand` was."""
    return value if origin(operand) is operand else operand.of(_like(operand.inputs[0], value))


def _with_factor(
    factor: Callable[[int, Step], Array], position: int, step: Step, g: Array, rule: Rule
) -> Shares:
    assert step.op
    args = [operand.value for operand in step.inputs]
    args[1 - position] = factor(position, step)
    own_rule = step.op.rules[0 if step.op.joint else position]
    assert own_rule
    share = own_rule(g, step.value, *args, **step.kwargs)
    return replaced(rule(g), step.inputs[position], dense(share[position] if step.op.joint else share))


def replaced(shares: Shares, parent: Step, share: Array) -> Shares:
    return [(step, share if step is parent else right) for step, right in shares]


def _mistake(text: str, steps: Sequence[Step], position: int, change: Callable[..., Shares]) -> Mistake:
    text = f"In the gradient of {named(origin(steps[0].inputs[position]))} through {called(steps)}, {text}."
    spoils = [step.inputs[position] for step in steps]
    return Mistake(text, steps, partial(change, position), spoils, text)


def _is_square(step: Step) -> bool:
    return step.value.ndim > 1 and step.value.shape[-1] == step.value.shape[-2] > 1


def _from_transposed(position: int, step: Step, g: Array, rule: Rule) -> Shares:
    return replaced(rule(g), step.inputs[position], dict(rule(g.mT))[step.inputs[position]])


def _share_transposed(position: int, step: Step, g: Array, rule: Rule) -> Shares:
    return [(parent, share.mT if parent is step.inputs[position] else share) for parent, share in rule(g)]


def missing_transposes(steps: Sequence[Step]) -> Iterator[Mistake]:
    def transposed(position: int, step: Step) -> Array:
        return step.inputs[1 - position].value.mT

    for position in 0, 1:
        products = [step for step in products_for(steps, position) if step.is_a(Kind.PRODUCT)]
        for group in groups([step for step in products if _is_square(step.inputs[1 - position])]):
            text = f"a transpose of {named(origin(group[0].inputs[1 - position]))} is missing or extra"
            yield _mistake(text, group, position, partial(_with_factor, transposed))
        for group in groups([step for step in products if _is_square(step)]):
            text = "a transpose of the incoming gradient is missing or extra"
            yield _mistake(text, group, position, _from_transposed)
        # If it is a parameter's only share, the table says "transposed" already.
        tied = [step for step in products if len(origin(step.inputs[position]).users) > 1]
        for group in groups([step for step in tied if _is_square(step.inputs[position])]):
            yield _mistake("the result is transposed", group, position, _share_transposed)


def flipped_kernels(steps: Sequence[Step]) -> Iterator[Mistake]:
    def flipped(position: int, step: Step) -> Array:
        return step.inputs[1 - position].value[..., ::-1, ::-1]

    for position in 0, 1:
        windows = [
            s
            for s in products_for(steps, position)
            if s.name == "multiply" and s.inputs[position].name == "index"
        ]
        for group in groups([step for step in windows if step.inputs[1 - position].value.ndim > 1], True):
            text = f"{named(origin(group[0].inputs[1 - position]))} is flipped"
            yield _mistake(text, group, position, partial(_with_factor, flipped))


def wrong_factors(
    steps: Sequence[Step], activations: Mapping[Step, Activation], recurrent: bool
) -> Iterator[Mistake]:
    """Another value of the same shape is used: the layer's output for its input, or z for the activation of z."""
    outputs = list(activations)
    inputs = sorted(
        {activation.input: None for activation in activations.values()}, key=lambda step: step.index
    )
    factors = [origin(s.inputs[1 - position]) for position in (0, 1) for s in products_for(steps, position)]
    unscaled = [s.inputs[0] for s in steps if s.name in ("subtract", "divide")]  # as x is to a normalised x
    values = sorted(dict.fromkeys(inputs + outputs + factors + unscaled), key=lambda step: step.index)
    sequences = [inputs, outputs, *grouped(values, lambda step: step.site)]
    alike = [step for step in steps if step.is_a(Kind.PRODUCT)]
    for position in 0, 1:
        for group in groups(products_for(steps, position), recurrent):
            rights = {step: origin(step.inputs[1 - position]) for step in group}
            found = set()
            for choice in [
                *_from_sequences(rights, sequences),
                *_from_neighbours(group, alike, 1 - position),
            ]:
                others = {
                    step: other
                    for step, other in choice
                    if other and other is not rights[step] and other.value.shape == rights[step].value.shape
                }
                # A value that is zero, or is the same in each round of a loop, is nobody's mistake for another.
                is_likely = len(set(others.values())) == len(others) and any(
                    o.value.any() for o in others.values()
                )
                if is_likely and (key := tuple(others.items())) not in found:
                    found.add(key)
                    yield wrong_factor(others, position)


def wrong_factor(others: Mapping[Step, Step], position: int) -> Mistake:
    """The share of each step's factor at `position` is made with the value in `others`, for the other factor."""
    step = next(reversed(list(others)))
    other, right = others[step], origin(step.inputs[1 - position])
    text = f"{named(other)} is used in place of {named(right)}"
    if other.site == right.site:
        when = "next" if other.index > right.index else "previous"
        text = f"{named(other)} is taken from the {when} layer or time step"
    return _mistake(text, list(others), position, partial(_with_factor, partial(_other_factor, others)))


def _from_sequences(
    rights: Mapping[Step, Step], sequences: Sequence[Sequence[Step]]
) -> Iterator[list[tuple[Step, Step | None]]]:
    shapes = {right.value.shape for right in rights.values()}
    for sequence in sequences:
        if any(step.value.shape in shapes for step in sequence):
            for later in True, False:
                yield [(step, nearest(step, sequence, later, right)) for step, right in rights.items()]


def _from_neighbours(
    group: Sequence[Step], products: Sequence[Step], position: int
) -> Iterator[list[tuple[Step, Step | None]]]:
    """The factor that the next or the previous product has at `position`."""
    for sequence in group, products:
        for later in True, False:
            pairs = [(step, nearest(step, sequence, later)) for step in group]
            yield [(step, other and origin(other.inputs[position])) for step, other in pairs]


def _other_factor(others: Mapping[Step, Step], position: int, step: Step) -> Array:
    return _like(step.inputs[1 - position], others[step].value)


def updated_too_soon(steps: Sequence[Step], updated: Mapping[Step, Array]) -> Iterator[Mistake]:
    """`updated` has the parameters that the user's backward pass changed, with their new values."""

    def factor(position: int, step: Step) -> Array:
        operand = step.inputs[1 - position]
        return _like(operand, updated[origin(operand)])

    for position in 0, 1:
        stale = [
            step for step in products_for(steps, position) if origin(step.inputs[1 - position]) in updated
        ]
        for group in groups(stale):
            text = f"{named(origin(group[0].inputs[1 - position]))} is used after it has been updated"
            yield _mistake(text, group, position, partial(_with_factor, factor))


def neighbours_cotangents(steps: Sequence[Step], cotangents: Mapping[Step, Array]) -> Iterator[Mistake]:
    """A weight's gradient is made from another layer's δ. `cotangents` has the right δ of each step."""

    def change(others: Mapping[Step, Step], position: int, step: Step, g: Array, rule: Rule) -> Shares:
        weight = step.inputs[position]
        return replaced(rule(g), weight, dict(rule(dense(cotangents[others[step]])))[weight])

    for position in 0, 1:
        layers = [
            s for s in products_for(steps, position) if not origin(s.inputs[position]).op and s in cotangents
        ]
        for group, later in itertools.product(groups(layers), (True, False)):
            pairs = [(step, nearest(step, layers, later)) for step in group]
            if others := {
                step: other for step, other in pairs if other and other.value.shape == step.value.shape
            }:
                text = f"the incoming gradient is that of the {'next' if later else 'previous'} layer or time step"
                yield _mistake(text, list(others), position, partial(change, others))


def wrong_cotangents(
    recording: Recording, steps: Sequence[Step], activations: Mapping[Step, Activation]
) -> Iterator[Mistake]:
    """One rule gets the gradient by an activation's output (dA), where it needs that by its input (dZ)."""

    def change(position: int, step: Step, g: Array, rule: Rule) -> Shares:
        parent, output = step.inputs[position], after[step]
        return replaced(rule(g), parent, dict(rule(dense(recording.cotangents[output])))[parent])

    after: dict[Step, Step] = {}
    for activation in activations.values():
        terms = [activation.input]
        for term in terms:
            after[term] = activation.output
            terms += [
                t for t in term.parents if term.name == "add" and t.op and t.value.shape == term.value.shape
            ]
    for position in 0, 1:
        linear = [
            s
            for s in steps
            if s in after and (s.name == "add" or s.is_a(Kind.PRODUCT)) and s.inputs[position].sources
        ]
        for group in groups(linear):
            curve, parent = activations[after[group[0]]].curve, origin(group[0].inputs[position])
            text = (
                f"The slope of {curve.name} is left out of the gradient of {named(parent)} through "
                f"{called(group)}: it uses the gradient by the activation's output, not by its input."
            )
            if any(len(step.parents) > 1 for step in group):  # or else it is the slope left out altogether
                spoils = [step.inputs[position] for step in group]
                yield Mistake(
                    text, group, partial(change, position), spoils, f"The slope of {curve.name} is left out"
                )
