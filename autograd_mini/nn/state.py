"""State as named arrays, and the check that it fits before any of it is loaded."""

import copy
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import Tensor, no_grad
from .inputs import Input


class StateDict(dict[str, Any]):
    """Arrays under PyTorch's names. Dropout's state, for which PyTorch has no name, rides in `streams`."""

    def __init__(self, items: Mapping[str, Input] | Iterable[tuple[str, Input]] = ()) -> None:
        super().__init__(items)
        self.streams: dict[str, list[int]] = {}

    def state_dict(self) -> "StateDict":
        """With this and `load_state_dict`, `nn.save` and `nn.load` treat a state like its owner."""
        return copy.copy(self)

    def load_state_dict(self, state: "StateDict") -> None:
        self.update(matched({name: self[name] for name in filter(is_optional, self)} | state, self))
        self.streams = state.streams


def fitted(value: Input, like: Tensor | NDArray[Any], name: str) -> NDArray[Any]:
    """A copy of `value` with the dtype of `like`, whose shape it must have."""
    try:
        with no_grad():
            array = Tensor(value).numpy()
    except TypeError as error:
        raise TypeError(f"{name}: {error}") from None
    if array.shape != like.shape:
        raise ValueError(f"{name} has shape {array.shape} in the saved state, but {like.shape} here.")
    # Converting a whole file to half precision turns its counts into floats too.
    is_whole = array.dtype.kind == "f" and like.dtype.kind in "iu" and np.all(array == np.floor(array))
    if not (is_whole or np.can_cast(array.dtype, like.dtype, "same_kind")):
        raise ValueError(f"{name} has dtype {array.dtype} in the saved state, but {like.dtype} here.")
    with np.errstate(over="ignore", invalid="ignore"):
        cast = array.astype(like.dtype)
    if np.any(np.isinf(cast) != np.isinf(array) if cast.dtype.kind in "fc" else cast != array):
        raise ValueError(f"{name} has saved values that are too large for {like.dtype}.")
    return cast


def is_optional(name: str) -> bool:
    """Many published weights lack batch norm's count of batches, and PyTorch loads them all the same."""
    return name.rpartition(".")[2] == "num_batches_tracked"


def check_names(missing: Collection[str], unexpected: Collection[str]) -> None:
    problems = [
        f"{what} {', '.join(map(repr, list(names)[:8]))}" + (f" and {len(names) - 8} more" * (len(names) > 8))
        for what, names in (("lacks", missing), ("has unexpected", unexpected))
        if names
    ]
    if problems:
        raise ValueError(f"The saved state does not match: it {', and '.join(problems)}.")


def matched(state: Mapping[str, Input], current: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """`state`, if it has exactly the names and shapes of `current`, in the dtypes of `current`."""
    check_names(
        [name for name in current if name not in state], [name for name in state if name not in current]
    )
    return {name: fitted(state[name], like, name) for name, like in current.items()}


def assign(updates: Collection[tuple[Tensor | NDArray[Any], Input]]) -> None:
    """Write values that were all worked out beforehand, so that an error leaves nothing half done."""
    with no_grad():
        for tensor, value in updates:
            tensor[...] = value


def zero_grad(parameters: Collection[Tensor], set_to_none: bool) -> None:
    for p in parameters:
        p.grad = None if set_to_none or p.grad is None else np.zeros(p.shape, p.dtype)
