"""Arrays that a function captures, or makes with plain NumPy.

Each becomes an input of the trace, so that no arithmetic is done on it ahead of time. NumPy may have done some
already, such as 1 − y. That is undone by looking the result up among the usual forms of the other arrays.
"""

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from ....core.op import Value
from ....core.tensor import apply
from ....ops.softmax import ONE_HOT
from ...trace import active_trace
from ..naming import Observer

Array = np.ndarray[Any, Any]
Form = Callable[[Value], Value]

MAX_TARGETS = 1_000_000
"""Of an array with more entries, only the transpose is looked for."""
_ARITHMETIC: list[Form] = [
    lambda x: x,
    lambda x: 1 - x,
    lambda x: x - 1,
    lambda x: -1 * x,
    lambda x: 2 * x - 1,
]
_LAYOUTS: list[Form] = [
    lambda x: x,
    lambda x: x.T,
    lambda x: x.reshape(-1),
    lambda x: x.reshape(-1, 1),
    lambda x: x.reshape(1, -1),
]


class Constants:
    """Arrays are told apart by their content, as NumPy's results do not say where they came from."""

    def __init__(self, seen: Observer) -> None:
        self.seen = seen
        self.traced: dict[Hashable, Value] = {}
        self.names: dict[Hashable, str] = {}
        self.origins: defaultdict[Hashable, list[tuple[Array, Form, Form]]] = defaultdict(list)
        self.waiting: defaultdict[int, list[tuple[str | None, Array]]] = defaultdict(list)  # by size
        self.named_so_far = 0

    def of(self, array: Array) -> Value:
        """The traced Tensor that stands for `array`."""
        key = _content(array)
        if key not in self.traced:
            self._list_origins(array.size)
            derived = self._derived(array)
            tensor = self.traced[key] = self._input(array) if derived is None else derived
            if key in self.names:
                self.seen.chosen.setdefault(tensor._node, self.names[key])
        return self.traced[key]

    def add(self, array: Array, tensor: Value) -> None:
        """Have `tensor` stand for `array` from now on."""
        self.traced[_content(array)] = tensor
        self.waiting[array.size].append((None, array))

    def _input(self, array: Array) -> Value:
        tensor = active_trace().input(array.copy())
        self.seen.constants[tensor._node] = tensor._value
        self.add(tensor._value, tensor)
        return tensor

    def _derived(self, array: Array) -> Value:
        """`array` in terms of one that is in use or, if it has no name itself, of one that has."""
        key = _content(array)

        def will_do(source: Array) -> bool:
            origin = _content(source)
            return origin in self.traced or (origin in self.names and key not in self.names)

        for source, arithmetic, layout in self.origins[key]:
            if will_do(source):
                return layout(arithmetic(self.of(source)))
        for axis in (1, 0) if array.ndim == 2 else ():
            labels, classes = array.argmax(axis), array.shape[axis]
            self._list_origins(labels.size)
            if will_do(labels) and np.array_equal(array, ONE_HOT.forward(labels, classes=classes, axis=axis)):
                return apply(ONE_HOT, self.of(labels), classes=classes, axis=axis).astype(array.dtype)
        return None

    def _list_origins(self, size: int) -> None:
        """Work out the forms of the arrays of this size. The others, such as a whole data set, can wait."""
        self.seen.read_names()
        newest = list(
            itertools.islice(reversed(self.seen.arrays.values()), len(self.seen.arrays) - self.named_so_far)
        )
        self.named_so_far += len(newest)
        for name, array in reversed(newest):
            self.waiting[array.size].append((name, array))
        for label, array in self.waiting.pop(size, []):
            if label:
                self.names.setdefault(_content(array), label)
            source = array.copy()
            may_be_targets = array.dtype.kind in "bif" and array.size <= MAX_TARGETS
            forms = (_ARITHMETIC, _LAYOUTS) if may_be_targets else (_ARITHMETIC[:1], _LAYOUTS[:2])
            for arithmetic, layout in itertools.product(*forms):
                self.origins[_content(layout(arithmetic(source)))].append((source, arithmetic, layout))


def _content(array: Array) -> Hashable:
    return array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest()
