"""One array taken for another of the same shape, wherever in the forward pass that other is.

There are many such pairs, so they are tried only if none of the usual mistakes fits.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain

from ...extend import Kind, dense
from ..differences import Array
from ..recording import Rule, Shares, Step
from .activations import Activation
from .common import FEW, Mistake, grouped, groups
from .places import called, named
from .products import origin, products_for, replaced, wrong_factor
from .slopes import slope_mistake

Others = dict[Step, Step]
"""For each step, the value that it is given by mistake."""


class MixUps:
    def __init__(self, steps: Sequence[Step], recurrent: bool) -> None:
        self.steps, self.recurrent = steps, recurrent
        self.lists: list[tuple[list[int], list[Step]]] = []
        """What a backward pass may have stored: each result or operand of one line, and when that line ran."""
        for runs in grouped(steps, lambda step: step.site):
            times = [step.index for step in runs]
            operands = zip(*(map(origin, step.inputs) for step in runs))
            self.lists += [(times, list(values)) for values in (runs, *operands)]

    def choices(self, rights: Others) -> Iterator[Others]:
        """Each list, read at the nearest places. A negative index wraps around, as it does in Python."""
        shapes, seen = {right.value.shape for right in rights.values()}, set()
        lists = [pair for pair in self.lists if any(value.value.shape in shapes for value in pair[1][:FEW])]
        for offset in 0, -1, 1, -2:
            for times, values in lists:
                places = {step: bisect_left(times, step.index) + offset for step in rights}
                others = {
                    step: values[place]
                    for step, place in places.items()
                    if -len(values) <= place < len(values)
                    and values[place].value.shape == rights[step].value.shape
                    and values[place] is not rights[step]
                }
                # Zeros would lose the path, which is another mistake.
                if any(other.value.any() for other in others.values()) and (
                    (key := tuple(others.items())) not in seen
                ):
                    seen.add(key)
                    yield others

    def of_factors(self) -> Iterator[Mistake]:
        for position in 0, 1:
            products = products_for(self.steps, position)
            # A cell's gates all multiply one state, so one wrong variable spoils them together.
            sites = grouped([step for step in products if step.is_a(Kind.PRODUCT)], lambda step: step.site)
            gates = grouped(sites, partial(_last_factor, 1 - position))
            together = [list(chain(*some)) for some in gates if len(some) > 1]
            for group in chain(groups(products, self.recurrent), together):
                for others in self.choices({step: origin(step.inputs[1 - position]) for step in group}):
                    yield wrong_factor(others, position)

    def of_slopes(self, activations: Mapping[Step, Activation]) -> Iterator[Mistake]:
        def slope(others: Others, from_output: bool, activation: Activation, _g: Array) -> Array:
            curve = activation.curve
            return ((from_output and curve.slope_from_output) or curve.slope)(others[activation.output].value)

        for group in groups(list(activations), self.recurrent):
            for others in self.choices({step: step for step in group}):
                step = next(reversed(others))
                curves = " and ".join(dict.fromkeys(activations[step].curve.name for step in others))
                text = f"The slope of {curves} is evaluated at {_whose(others[step], activations[step].input, step)}."
                for from_output in True, False:
                    yield slope_mistake(text, list(others), activations, partial(slope, others, from_output))

    def of_cotangents(self, cotangents: Mapping[Step, Array]) -> Iterator[Mistake]:
        """`cotangents` has the right gradient by each step."""

        def change(others: Others, position: int | None, step: Step, g: Array, rule: Rule) -> Shares:
            shares = rule(dense(cotangents[others[step]]))
            if position is None:
                return shares
            return replaced(rule(g), step.inputs[position], dict(shares)[step.inputs[position]])

        for position in 0, 1, None:
            layers = self.steps if position is None else products_for(self.steps, position)
            layers = [step for step in layers if step.is_a(Kind.PRODUCT)]
            for group in groups(layers, self.recurrent):
                for others in self.choices({step: step for step in group}):
                    if all(other in cotangents for other in others.values()):
                        step = next(reversed(others))
                        text = (
                            f"Going back through {called(list(others))}, the incoming gradient is the one for "
                            f"{_whose(others[step], step)}."
                        )
                        yield Mistake(text, list(others), partial(change, others, position), group, text)


def _last_factor(position: int, runs: Sequence[Step]) -> Step:
    return origin(runs[-1].inputs[position])


def _whose(other: Step, *rights: Step) -> str:
    return named(other) + " of another layer or time step" * any(other.site == right.site for right in rights)


def extra_slopes(steps: Sequence[Step], activations: Mapping[Step, Activation]) -> Iterator[Mistake]:
    """A linear layer, usually the last, is treated like the layers that have an activation."""

    def change(slope: Callable[[Array], Array], step: Step, g: Array, rule: Rule) -> Shares:
        return rule(g * slope(step.value))

    inputs = {activation.input for activation in activations.values()}
    layers = dict.fromkeys(_with_bias(step) for step in steps if step.is_a(Kind.PRODUCT))
    for curve in dict.fromkeys(activation.curve for activation in activations.values()):
        for group in groups([step for step in layers if step not in inputs]):
            text = f"The slope of {curve.name} is applied to {named(group[0])}, which has no activation."
            for slope in filter(None, (curve.slope_from_output, curve.slope)):
                yield Mistake(text, group, partial(change, slope), group, text)


def _with_bias(product: Step) -> Step:
    return next((user for user in product.users if user.name == "add"), product)
