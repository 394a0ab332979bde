"""The few names that a new op, transform or tool needs, beyond `defop` and `custom_vjp`.

docs/architecture.md shows them in use.
"""

from numpy.typing import ArrayLike

from .array.inputs import Wrapper
from .array.modes import using
from .array.refusals import ConversionError, attempt, in_transform
from .array.stand_ins import StandIn as _StandIn
from .core.graph import Cotangent as _Cotangent
from .core.graph import Node, dense
from .core.modes import Mode
from .core.op import Kind, Op
from .core.tensor import Tensor as _Tensor
from .core.tensor import apply
from .core.tensor import operand as _operand
from .extras import require
from .ops import network_ops
from .ops.declare import Composite, ToldWhatIsWanted, array, batched_by
from .ops.elementwise import keep
from .ops.several import Bundle
from .transforms.batching import per_example
from .transforms.closures import Closure, convert_closure, isolated, without_gradients
from .transforms.trees import flatten, paths, tree_map, unflatten

__all__ = [
    # Ops
    "Bundle",
    "Composite",
    "ConversionError",
    "Kind",
    "Op",
    "ToldWhatIsWanted",
    "Wrapper",
    "apply",
    "array",
    "assignable",
    "attempt",
    "batched_by",
    "in_transform",
    "has_its_own_operators",
    "keep",
    "network_ops",
    "per_example",
    # Watching or changing what the engine does
    "Mode",
    "Node",
    "dense",
    "node_of",
    "using",
    # Ops that call a function of the user's
    "Closure",
    "convert_closure",
    "isolated",
    "without_gradients",
    # Containers
    "flatten",
    "paths",
    "tree_map",
    "unflatten",
    # Optional dependencies
    "require",
]


def assignable(array: ArrayLike) -> _StandIn:
    """A copy of `array` that still passes for an ndarray, but in which a Tensor can be stored."""
    return _StandIn(array)


def has_its_own_operators(cls: type) -> None:
    """Have `t @ x`, `t * x` and the like call the reflected method of `x`, if it is an instance of `cls`."""
    _operand.register(cls, lambda _: _Deferred())


class _Deferred(_Cotangent):
    """Given a Cotangent, a Tensor's operator returns NotImplemented."""

    def __array__(self, *_args: object, **_kwargs: object) -> None:
        raise TypeError("This object works with a Tensor through its operators only, as in A @ t.")


def node_of(value: object) -> Node | None:
    """The node by which the newest graph that `value` is in knows it, or None if it is in none."""
    node = value._current()._node if isinstance(value, _Tensor) else None
    return node if isinstance(node, Node) else None
