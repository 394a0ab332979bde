"""Filling a Tensor in place, as `torch.nn.init` does. `nn.seed` fixes the draws."""

import math

from .. import Tensor, no_grad
from .inputs import Input
from .randomness import generator


def constant_(tensor: Tensor, val: Input) -> Tensor:
    with no_grad():
        tensor[...] = val
    return tensor


def zeros_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 1)


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> Tensor:
    return constant_(tensor, generator.uniform(a, b, tensor.shape))


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    return constant_(tensor, generator.normal(mean, std, tensor.shape))


def xavier_uniform_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Uniform, with variance 2 gain² / (fan in + fan out)."""
    bound = gain * math.sqrt(6 / sum(_fans(tensor)))
    return uniform_(tensor, -bound, bound)


def kaiming_normal_(tensor: Tensor) -> Tensor:
    """Normal, with the variance 2 / fan in that suits ReLU."""
    return normal_(tensor, std=math.sqrt(2 / _fans(tensor)[0]))


def _fans(weight: Tensor) -> tuple[int, int]:
    if weight.ndim < 2:
        raise ValueError(f"Fan in and fan out need a weight of shape (out, in, ...), not {weight.shape}.")
    return weight.size // weight.shape[0], weight.size // weight.shape[1]
