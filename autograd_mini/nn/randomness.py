"""Where initial weights, dropout masks and shuffles come from."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import Tensor, defop
from ..extend import per_example

Shape = tuple[int, ...]
Sampler = Callable[[np.random.Generator, Shape, Any], ArrayLike]

generator = np.random.Generator(np.random.PCG64())


def seed(n: int) -> None:
    """Fix the weights, dropout masks and shuffles of everything that is created from now on."""
    generator.bit_generator.state = np.random.PCG64(n).state


def new_key() -> int:
    return int(generator.integers(2**63))


def keyed(key: int, count: int) -> np.random.Generator:
    """The generator for draw number `count` under `key`, so that two integers are all there is to save."""
    return np.random.default_rng(np.random.SeedSequence(int(key), spawn_key=(int(count),)))


@defop
def _draw(stream: NDArray[np.int64], sample: Sampler, shape: Shape, setting: object) -> NDArray[Any]:
    return np.asarray(sample(keyed(*stream), shape, setting))


class Stream(Tensor):
    """A key and a count of draws. Being a Tensor, it advances inside a compiled step too."""

    def __init__(self, key: int) -> None:
        super().__init__([key, 0], dtype=np.int64)

    def draw(self, sample: Sampler, shape: Shape, setting: object) -> Tensor:
        """`sample(rng, shape, setting)` with a NumPy generator that no other draw has had."""
        values: Tensor = per_example(
            lambda sizes: _draw(self, sample=sample, shape=sizes + shape, setting=setting)
        )
        self[...] = self + np.array([0, 1])
        return values

    def __deepcopy__(self, memo: dict[int, object]) -> "Stream":
        """People stack blocks by copying one, and each needs noise of its own. Pickling keeps the stream."""
        return Stream(new_key())
