"""From the backward walk's cotangents to the gradients that users get, and back."""

import threading

import numpy as np

from ..core.graph import Node, dense
from ..core.op import Value
from ..core.tensor import Tensor
from .layers import held

_accumulating = threading.RLock()


def conjugate(g: Value) -> Value:
    """Rules are the same for real and complex values because cotangents are conjugated on the way in and out."""
    return np.conjugate(g) if g.dtype.kind == "c" else g


def unshared_result(value: Value, taken: set[int]) -> Value:
    """`value` with memory of its own, copied only if need be. `taken` has the ids of arrays given out already."""
    if type(value) is not np.ndarray:
        value = held(value)
        if type(value) is not np.ndarray:
            return value
        return value.copy()  # a constant Tensor has it too
    if value.base is None and id(value) not in taken:
        taken.add(id(value))
        return value
    owner = value.base if type(value.base) is np.ndarray else value
    is_whole = (
        owner is not value
        and owner.flags.owndata
        and value.flags.writeable
        and value.flags.forc
        and owner.nbytes == value.nbytes
    )
    if id(owner) in taken or not is_whole:
        return value.copy()
    taken.add(id(owner))
    return value


def accumulate(cotangents: dict[Node, Value]) -> None:
    """Add each cotangent to its node's `grad`. Threads that share a weight take turns."""
    taken: set[int] = set()
    try:
        _accumulating.acquire()  # `with` has a gap in which Ctrl-C would leave the lock held
        for node, g in cotangents.items():
            old = node.grad
            if type(g) is not np.ndarray or g.dtype.kind == "c":
                g = conjugate(dense(g))
            g = unshared_result(g, taken) if old is None else old + g
            cotangents[node] = g if type(g) is np.ndarray or isinstance(g, Tensor) else np.array(g)
        for node, g in cotangents.items():  # nothing here can fail, so all gradients change or none
            node.grad = g
    finally:
        try:  # noqa: SIM105
            _accumulating.release()
        except RuntimeError:  # Ctrl-C came before we had it
            pass
