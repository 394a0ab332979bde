"""Mistakes in one op's own slope: a factor or a sign that is left out, or applied twice."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from ...extend import Kind
from ..differences import Array
from ..points import packed
from ..recording import Recording, Rule, Shares, Step
from .common import FACTOR, VAGUE, Mistake, grouped, groups
from .paths import is_penalty, is_square
from .places import called, named


def _scaled(
    position: int, factor: Callable[[Step], Array | float], step: Step, g: Array, rule: Rule
) -> Shares:
    return [
        (parent, share * factor(step) if parent is step.inputs[position] else share)
        for parent, share in rule(g)
    ]


def _passed(position: int, step: Step, g: Array, rule: Rule) -> Shares:
    return [(parent, g if parent is step.inputs[position] else share) for parent, share in rule(g)]


def _mistake(
    text: str, steps: Sequence[Step], position: int, factor: Callable[[Step], Array | float]
) -> Mistake:
    return Mistake(text, steps, partial(_scaled, position, factor), [s.inputs[position] for s in steps], text)


def _constant(step: Step) -> float | None:
    """The number that an op multiplies its gradient by, if it has one."""
    numbers = [
        float(s.value.item())
        for s in step.inputs
        if not s.sources and s.value.size == 1 and s.value.dtype.kind in "iuf"
    ]
    if step.name == "square" or (step.name == "multiply" and step.inputs[0] is step.inputs[1]):
        return 2.0
    if step.name == "mean":
        return step.value.size / step.inputs[0].value.size
    if step.name == "cross_entropy":
        return 1 / float(step.kwargs.get("divisor", 1))
    if step.name == "sqrt":
        return 0.5
    if not numbers or not numbers[0] or (step.name != "multiply" and step.inputs[-1].sources):
        return None
    size = abs(numbers[0])
    return {"multiply": size, "power": size, "divide": 1 / size}.get(step.name)


def _constants(steps: Sequence[Step]) -> dict[Step, float]:
    return {step: constant for step in steps if (constant := _constant(step)) and constant != 1}


def _spelled(number: float) -> str:
    whole = round(1 / number)
    return f"1/{whole}" if whole > 1 and np.isclose(whole * number, 1) else f"{number:.6g}"


def wrong_constants(steps: Sequence[Step]) -> Iterator[Mistake]:
    constants = _constants(steps)
    for alike in grouped(constants, constants.__getitem__):
        constant = constants[alike[0]]
        for group in groups(alike):
            ways = {"is left out": 1 / constant}
            if not is_square(group[0]) and group[0].name != "sqrt":  # nobody brings an exponent down twice
                ways["is applied twice"] = constant
            subject = f"{FACTOR} {_spelled(constant)} from"
            for way, factor in ways.items():
                text, family = f"{subject} {called(group)} {way}.", f"{subject} {called(group[:1])} {way}"
                yield Mistake(text, group, partial(_times, factor), group, family)


def wrong_scales(recording: Recording, steps: Sequence[Step], yours: Sequence[Array]) -> Iterator[Mistake]:
    """What passes through one line is scaled, as when only one term of a cost is divided by N.

    The gradient is linear in that scale, so it is solved for. It must then be made of the model's own numbers.
    """
    sizes = {
        n for step in steps for operand in step.inputs for n in (*operand.value.shape, operand.value.size)
    }
    counts = sorted(sizes - {0, 1})
    constants = _constants(steps)
    right = packed(recording.gradient({}))
    for group in reversed(grouped(steps, lambda step: step.site)):
        part = right - packed(recording.gradient(dict.fromkeys(group, partial(_times, 0))))
        scale = 1 + part @ (packed(yours) - right) / (part @ part)
        through = called(group)
        ways: list[tuple[float, str]] = []
        if constant := constants.get(group[0]):
            subject = f"{FACTOR} {_spelled(constant)} from {through}"
            for step, other in constants.items():
                if step.sources & group[0].sources and step.index < group[0].index:
                    text = f"{subject} is left out, and so is the {_spelled(other)} from {called([step])}."
                    ways.append((1 / (constant * other), text))
            ways += [(1 / (n * constant), f"{subject} is taken as 1/{n}.") for n in counts if constant < 0.5]
        if not np.allclose(part, right):
            ways += [(n, f"{FACTOR} 1/{n} is missing from the gradient through {through}.") for n in counts]
            ways += [(1 / n, f"{FACTOR} 1/{n} is extra in the gradient through {through}.") for n in counts]
        for factor, text in ways:  # a stray 2 has too many other explanations
            if math.isclose(scale, factor, rel_tol=1e-3) and round(factor, 6) not in (0.5, 1, 2):
                yield Mistake(text, group, partial(_times, factor), group, text)


def _times(factor: float, _step: Step, g: Array, rule: Rule) -> Shares:
    return rule(g * factor)


def slopes_left_out(steps: Sequence[Step]) -> Iterator[Mistake]:
    """An elementwise op passes its cotangent straight on: dropout without its mask, or a scale without its γ."""
    plain = ("add", "subtract", "negative", "copy", "astype")
    sloped = [s for s in steps if s.is_a(Kind.ELEMENTWISE) and s.name not in plain and s.value.size > 1]
    sloped = [step for step in sloped if not is_square(step)]
    for position in 0, 1:
        chosen = [s for s in sloped if position < len(s.inputs) and s.inputs[position].sources]
        chosen = [
            s for s in chosen if s.name not in ("multiply", "divide") or s.inputs[1 - position].value.size > 1
        ]
        for alike in grouped(chosen, lambda step: step.name):
            for group in groups(alike):
                step = group[0]
                text = f"The slope of {called(group)} is left out."
                if step.name == "multiply" or (step.name == "divide" and position == 0):
                    other = step.inputs[1 - position]
                    factor = (
                        f"the factor {named(other)}" if other.sources else "its mask or other constant array"
                    )
                    text = f"Going back through {called(group)}, {factor} is left out."
                spoils = [step.inputs[position] for step in group]
                # A recognised activation has said the same already, in its own words.
                family = f"The slope of {step.name} is left out" if len(step.inputs) == 1 else text
                yield Mistake(text, group, partial(_passed, position), spoils, family)
                if (
                    all(len(s.parents) == 2 and s.inputs[1].value.size < s.value.size for s in group)
                    and not position
                ):
                    yield Mistake(text, group, _unscaled, group, text)


def _unscaled(step: Step, g: Array, rule: Rule) -> Shares:
    """A normalisation's usual formula has its 1/σ outside the bracket, where it scales every path."""
    scale = step.inputs[1].value
    return rule(g / scale if step.name == "multiply" else g * scale)


def spread_maxima(steps: Sequence[Step]) -> Iterator[Mistake]:
    def change(evenly: bool, step: Step, g: Array, _rule: Rule) -> Shares:
        x = step.inputs[0].value
        g = g.reshape([1 if axis in step.kwargs["axis"] else size for axis, size in enumerate(x.shape)])
        return [(step.inputs[0], np.broadcast_to(g * g.size / x.size if evenly else g, x.shape))]

    for group in groups([step for step in steps if step.name == "max" and step.is_a(Kind.REDUCTION)]):
        for how, evenly in (
            ("goes to every entry", False),
            ("is shared among all entries, as a mean's is", True),
        ):
            text = f"The gradient of {called(group)} {how}. Only the largest should get it."
            yield Mistake(text, group, partial(change, evenly), group, text)


def wrong_signs(steps: Sequence[Step]) -> Iterator[Mistake]:
    """For a sign that is wrong on some paths only, so that the whole gradient is not just flipped."""
    for group in groups([s for s in steps if s.name in ("subtract", "divide") and s.inputs[1].sources]):
        text = f"The minus sign is missing from the gradient of {named(group[0].inputs[1])} through {called(group)}."
        yield _mistake(text, group, 1, lambda step: -1.0)._replace(family="sign")
    for group in groups([s for s in steps if s.name in ("negative", "power", "log")]):
        text = f"The slope of {called(group)} has the wrong sign."
        yield _mistake(text, group, 0, lambda step: -1.0)._replace(family="sign")


def partial_factors(wrong: Sequence[Step], batch: int | None) -> Iterator[Mistake]:
    """A factor that is wrong in the penalty only, or in all but the penalty."""

    def change(factor: float, _step: Step, g: Array, rule: Rule) -> Shares:
        return [(parent, share * factor if parent in wrong else share) for parent, share in rule(g)]

    names = ", ".join(parameter.name for parameter in wrong)
    users = [user for parameter in wrong for user in parameter.users]
    factors: dict[str, float] = {
        "has the wrong sign": -1,
        "is twice too large": 2,
        "is half of what it should be": 0.5,
    }
    if batch:
        factors[f"lacks the factor 1/{batch}, for the batch size"] = batch
        factors[f"has an extra factor 1/{batch}, for the batch size"] = 1 / batch
    for part in grouped(users, is_penalty) if any(map(is_penalty, users)) else ():
        subject = (
            "The gradient of the penalty on"
            if is_penalty(part[0])
            else "Apart from any penalty, the gradient of"
        )
        for text, factor in factors.items():
            yield Mistake(f"{subject} {names} {text}.", part, partial(change, factor), wrong, VAGUE)


def wrong_sums(steps: Sequence[Step]) -> Iterator[Mistake]:
    """A value that is broadcast, as a bias is over the examples, gets the sum of its shares."""

    def mean(position: int, step: Step) -> float:
        return step.inputs[position].value.size / step.value.size

    def first(position: int, step: Step) -> Array:
        places = np.arange(step.inputs[position].value.size).reshape(step.inputs[position].value.shape)
        firsts = np.unique(np.broadcast_to(places, step.value.shape), return_index=True)[1]
        return np.isin(np.arange(step.value.size), firsts).reshape(step.value.shape)

    for position in 0, 1:
        sums = [s for s in steps if s.name in ("add", "multiply") and s.inputs[position].sources]
        for group in groups(
            [step for step in sums if 0 < step.inputs[position].value.size < step.value.size]
        ):
            subject = f"The gradient of {named(group[0].inputs[position])} through {called(group)}"
            for text, factor in ("is a mean", mean), ("is taken from one example only", first):
                mistake = _mistake(
                    f"{subject} {text}, where it should be a sum.", group, position, partial(factor, position)
                )
                yield mistake._replace(family=VAGUE)
