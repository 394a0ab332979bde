"""Where initial weights, dropout masks and shuffles come from."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import Tensor, defop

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
def _bernoulli(stream: NDArray[Any], shape: tuple[int, ...], p: float) -> NDArray[Any]:
    return np.asarray(keyed(*stream).random(shape, np.float32) < p)


class Stream(Tensor):
    """A key and a count of draws. Being a Tensor, it advances inside a compiled step too."""

    def bernoulli(self, shape: tuple[int, ...], p: float) -> Any:
        """A fresh mask, each entry of which is true with probability `p`."""
        mask = _bernoulli(self, shape=shape, p=p)
        self[...] = self + np.array([0, 1])
        return mask
