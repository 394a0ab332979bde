"""What the user's function gets in place of the arguments that are being differentiated."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..array.inputs import NUMBERS, PYTHON_NUMBERS
from ..array.layers import is_leaf, live
from ..array.lists import NumberList
from ..array.scalars import like
from ..array.stand_ins import StandIn
from ..array.tables import Labelled, axes_of
from ..array.tensor import Tensor
from ..core.modes import Apply, Mode, current_context
from ..core.op import Op, Value
from ..core.tensor import operand, wrap
from .trees import MAX_DEPTH, MAX_ENTRIES

_SEQUENCES = (list, tuple, NumberList)


def stand_in_for(given: Any, value: Value, node: Any) -> Any:
    """A Tensor of `value` and `node` that acts as the argument `given` would."""
    if type(given) is np.ndarray:
        return wrap(value, node, StandIn)
    if isinstance(given, Tensor) and not isinstance(given, StandIn):
        return wrap(value, node, Tensor)
    tensor = like(given, wrap(value, node, StandIn))
    return Labelled(tensor, axes, is_argument=True) if (axes := axes_of(given)) else tensor


def number_types(sequence: Any) -> set[type]:
    """The types of the numbers in a rectangular block of lists and tuples. Anything else has none."""
    if type(sequence) is NumberList and sequence._items is None:
        return number_types(sequence._model)
    level = [sequence]
    for _ in range(MAX_DEPTH):
        if type(level[0]) not in _SEQUENCES:
            kinds = set(map(type, level))
            kinds = kinds if kinds <= NUMBERS else {item.__class__ for item in level}  # stand-ins count too
            return kinds if kinds <= NUMBERS and level[0] is not sequence else set()
        length = len(level[0])
        if not 0 < len(level) * length <= 10 * MAX_ENTRIES:
            break
        if any(type(item) not in _SEQUENCES or len(item) != length for item in level):
            break
        level = list(itertools.chain.from_iterable(level))
    return set()


class ListArgument:
    """A list of numbers, which is differentiated as one array, however long it is and however it is used."""

    def __init__(self, given: Any) -> None:
        is_nested = type(given) is NumberList  # in another transform, whose gradient must take the same form
        self.given, self.readings = given, given._readings if is_nested else set()
        self.array = given._values() if is_nested else operand(given)

    @staticmethod
    def suits(arg: Any) -> bool:
        """One array would give numbers of different kinds, such as real and complex, a gradient of one dtype."""
        kinds = number_types(arg) if type(arg) in _SEQUENCES else set()
        return len(kinds) == 1 or (bool(kinds) and kinds <= PYTHON_NUMBERS - {complex} | {np.float64})

    def presented(self, stand_in: Tensor) -> NumberList:
        return NumberList(self.given.__class__, self.readings, packed=stand_in, model=self.given)

    def shaped(self, block: Value) -> Any:
        """A derivative whose last axes are this argument's: as a list, unless the function used it as an array."""
        if self.readings:
            return block
        count = self.array.ndim
        return _as_lists(np.moveaxis(block, range(-count, 0), range(count)), self.given, count)


def _as_lists(block: Value, model: Any, depth: int) -> Any:
    if depth == 1:
        return model.__class__(block)
    return model.__class__(_as_lists(row, part, depth - 1) for row, part in zip(block, model))


class DirectReads(Mode):
    """Notes which of the Tensors that were passed the function reaches by another way, such as through a model."""

    keeps_no_values = True

    def __init__(self, leaves: Sequence[Any]) -> None:
        tensors = {i: live(x) for i, x in enumerate(leaves) if isinstance(x, Tensor)}
        self.places = {id(x): i for i, x in tensors.items() if is_leaf(x)}
        self.paused = current_context().paused
        self.found: set[int] = set()

    def apply(self, op: Op, args: Sequence[Value], kwargs: dict[str, Any], proceed: Apply) -> Value:
        if not self.places.keys().isdisjoint(map(id, args)) and current_context().paused == self.paused:
            self.found.update(self.places[id(arg)] for arg in args if id(arg) in self.places)
        return proceed(op, args, kwargs)
