"""The Tensors that a function gets inside a transform, in place of arrays and numbers."""

from typing import Any

from .tensor import Tensor


class StandIn(Tensor):
    """Outside the transform, this value would be a plain array or a number, and not a Tensor."""

    __slots__ = ()

    def __array_function__(self, function: object, types: Any, args: Any, kwargs: Any) -> Any:
        result = super().__array_function__(function, types, args, kwargs)
        if (
            type(result) is Tensor
            and result._node is None
            and all(issubclass(t, StandIn) for t in types or (StandIn,))
        ):
            result.__class__ = StandIn  # such as np.zeros_like(self), which would be a plain array too
        return result


StandIn._result_type = StandIn
