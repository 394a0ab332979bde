"""Shuffled minibatches."""

from collections.abc import Iterator, Mapping

import numpy as np

from ..extend import array
from .inputs import Input, Value, whole
from .randomness import keyed, new_key
from .state import StateDict, matched


class Minibatches:
    """Each loop over it is one epoch: tuples of matching rows of `arrays`, in a fresh order.

    Saved with a model and loaded again, it goes on from the batch after the last one that it gave.

    >>> [y.tolist() for X, y in Minibatches(np.eye(5), range(5), batch_size=2, shuffle=False)]
    [[0, 1], [2, 3], [4]]
    """

    def __init__(
        self, *arrays: Input, batch_size: int, shuffle: bool = True, drop_last: bool = False
    ) -> None:
        self.arrays = [array(data) for data in arrays]
        lengths = {data.shape[:1] for data in self.arrays}
        if len(lengths) != 1 or () in lengths:
            shapes = [data.shape for data in self.arrays]
            raise ValueError(f"Minibatches needs arrays with the same number of rows, not shapes {shapes}.")
        self.rows = len(self.arrays[0])
        self.batch_size, self.shuffle, self.drop_last = whole(batch_size, "batch_size"), shuffle, drop_last
        if not len(self):
            raise ValueError(f"{self.rows} rows make no batch of {batch_size}.")
        self._key, self._given, self._resuming = new_key(), 0, False

    def __len__(self) -> int:
        return self.rows // self.batch_size if self.drop_last else -(-self.rows // self.batch_size)

    def __iter__(self) -> Iterator[tuple[Value, ...]]:
        epoch, first = divmod(self._given, len(self))
        if first and not self._resuming:  # the last loop was left early
            epoch, first = epoch + 1, 0
        self._resuming = False
        order = keyed(self._key, epoch).permutation(self.rows) if self.shuffle else np.arange(self.rows)
        for batch in range(first, len(self)):
            self._given = epoch * len(self) + batch + 1
            rows = order[batch * self.batch_size : (batch + 1) * self.batch_size]
            yield tuple(data[rows] for data in self.arrays)

    def state_dict(self) -> StateDict:
        state = {"key": self._key, "given": self._given, "layout": [self.rows, self.batch_size, len(self)]}
        return StateDict((name, np.array(value, np.int64)) for name, value in state.items())

    def load_state_dict(self, state: Mapping[str, Input]) -> None:
        current = self.state_dict()
        state = matched(state, current)
        if not np.array_equal(state["layout"], current["layout"]):
            raise ValueError(
                f"The saved rows, batch size and batches were {state['layout']}, but are {current['layout']} here."
            )
        self._key, self._given, self._resuming = int(state["key"]), int(state["given"]), True
