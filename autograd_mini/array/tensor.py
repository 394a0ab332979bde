"""The Tensor that users get: the core's, with NumPy's methods and with checks of what goes in and out."""

from __future__ import annotations

from typing import Any, ClassVar, Self, cast
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ..core.graph import EAGER, Node, leaf
from ..core.modes import DEFAULT, current_context, levels, unrecorded
from ..core.op import Value
from ..core.tensor import Tensor as CoreTensor
from .gradients import accumulate, conjugate
from .inputs import Data, as_array, read_only
from .layers import constant, held, is_data, is_leaf, layers_of, live, numbers
from .methods import ArrayMethods
from .refusals import ConversionError

_LARGE = 4096
_large_values: WeakValueDictionary[int, NDArray[Any]] = WeakValueDictionary()
"""The large arrays that Tensors were made with. Nobody can change these, so they never need copying."""


class Tensor(ArrayMethods):
    """An array that remembers how it was computed.

    >>> w = Tensor([1.0, 2.0], requires_grad=True)
    >>> np.sum(w * w).backward()
    >>> w.grad
    array([2., 4.])

    A Tensor is a handle on a value that never changes: a write points the handle at a new value.
    """

    __slots__ = ("__weakref__", "_created_at", "_name")
    _created_at: int  # only for data: a transform whose level is higher than this began after it was made
    _result_type: ClassVar[
        type[Tensor]
    ]  # the class of constants computed from it; a subclass may set its own

    _any_is_tracked: ClassVar[bool] = False  # whether this process has ever set requires_grad

    def __init__(
        self,
        data: ArrayLike | Tensor,
        requires_grad: bool = False,
        dtype: DTypeLike | None = None,
        name: str | None = None,
    ) -> None:
        value: Value
        if isinstance(data, Tensor) and not data.requires_grad:
            value = held(data.detach().astype(dtype or data.dtype))
            if not isinstance(value, Tensor):
                value = np.asarray(value)
            elif not is_data(value):
                raise ConversionError("Tensor(x) cannot copy a batched value. Use x.copy().")
        else:
            value = as_array(np.array(as_array(data), dtype))
        if requires_grad and dtype is None and value.dtype.kind not in "fc":
            value = value.astype(float)
        if value.size >= _LARGE and type(value) is np.ndarray:
            _large_values[id(value)] = value
        self._value, self._node = (value._value, value._node) if isinstance(value, Tensor) else (value, None)
        self._link, self._created_at = None, next(levels)
        self.name = name
        if requires_grad:
            self.requires_grad = True

    @property
    def name(self) -> str | None:
        """A label for `explain`, `source` and `draw`."""
        return getattr(self, "_name", None)

    @name.setter
    def name(self, name: str | None) -> None:
        self._name = name
        if name is not None:
            for part in layers_of(self):
                part._node.name = name

    @property
    def requires_grad(self) -> bool:
        return any(
            part._node.layer is EAGER or part._node.layer.differentiates for part in layers_of(live(self))
        )

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        tensor = live(self)
        if wanted == self.requires_grad:
            return
        if not is_data(tensor) and not is_leaf(tensor):
            raise RuntimeError("requires_grad can only be changed on a leaf. Use t.detach() to make one.")
        if not wanted:
            inner = constant(tensor._value)
            tensor._value, tensor._node = inner._value, inner._node
            return
        if self.dtype.kind not in "fc":
            raise TypeError(f"A Tensor of dtype {self.dtype} has no gradient. Use a floating-point dtype.")
        tensor._value, tensor._node = held(tensor), leaf(EAGER, self.shape, self.dtype)
        tensor._node.name, Tensor._any_is_tracked = self.name, True
        if tensor._link is not None and tensor._link.base is not None:
            tensor._link = None  # a leaf is nobody's view

    @property
    def is_leaf(self) -> bool:
        """True unless computed from something that requires grad."""
        return not self.requires_grad or is_leaf(live(self))

    def _set_grad(self, grad: ArrayLike | Tensor | None) -> None:
        node = (self if grad is None and current_context() is DEFAULT else self._current())._node
        if isinstance(node, Node):
            node.grad = None if grad is None else self._fitted(grad, ".grad")
        elif grad is not None:
            raise RuntimeError("Only a Tensor with requires_grad=True has a .grad.")

    def _get_grad(self) -> Any:
        node = self._node
        if type(node) is Node and not node.parents and current_context() is DEFAULT and node.layer is EAGER:
            return node.grad  # a leaf's, which an optimiser asks for on every step
        return super().grad

    grad: Any = property(_get_grad, _set_grad, doc=vars(CoreTensor)["grad"].__doc__)

    def backward(self, gradient: ArrayLike | Tensor | None = None, retain_graph: bool = False) -> None:
        """Add the gradient of this Tensor to `.grad` of every leaf that it depends on."""
        if gradient is not None:
            gradient = conjugate(self._fitted(gradient, "gradient"))
        elif (self._node or self._value).dtype.kind == "c":
            raise TypeError("backward needs a real loss, not a complex one. Take np.real or np.abs of it.")
        CoreTensor.backward(self, gradient, retain_graph)

    def detach(self) -> Tensor:
        """The same values with no graph. Writing to either Tensor leaves the other alone."""
        return unrecorded(self.copy)

    @property
    def data(self) -> NDArray[Any]:
        """The values, read-only. Assigning to it replaces them."""
        return read_only(numbers(self, ".data", explicit=True)).view(Data)

    @data.setter
    def data(self, data: ArrayLike | Tensor) -> None:
        unrecorded(self.__setitem__, ..., self._fitted(data, ".data"))

    def numpy(self) -> NDArray[Any]:
        """A copy of the values."""
        return np.array(numbers(self, ".numpy()", explicit=True))

    def _fitted(self, data: ArrayLike | Tensor, what: str) -> Value:
        """A copy of `data` that has no graph, with this Tensor's shape and dtype."""
        value = data.detach() if isinstance(data, Tensor) else as_array(data)
        if value.shape != self.shape:
            raise ValueError(f"{what} must have the Tensor's shape {self.shape}, not {value.shape}.")
        if not np.can_cast(value.dtype, self.dtype, "same_kind"):
            raise TypeError(f"{what} of dtype {value.dtype} does not fit a Tensor of dtype {self.dtype}.")
        value = value.astype(self.dtype)
        if not isinstance(value, Tensor):
            return value
        return held(value) if layers_of(value) and is_data(value) else np.array(value)

    def __reduce__(self) -> tuple[Any, ...]:
        values = read_only(numbers(self, "Copying or pickling", explicit=is_leaf(self)))
        state = getattr(self, "__dict__", None) or None, {"grad": self.grad} if is_leaf(self) else {}
        return _restore, (type(self), values, is_leaf(self), self.name), state

    # What the core leaves for a subclass to refine.

    _accumulate = staticmethod(accumulate)

    def _current(self) -> Self:
        node = self._node
        if self._link is None and node is not None and node.layer is EAGER and current_context() is DEFAULT:
            return self
        return cast(Self, live(self))

    def _constant(self, value: Value) -> Tensor:
        tensor: Tensor = constant(value, self._result_type)
        return tensor

    def _snapshot(self, array: NDArray[Any]) -> NDArray[Any]:
        # In a second derivative, rules pass a Tensor's bare value to ops, where it looks like anybody's array.
        is_ours = array.size >= _LARGE and id(array if array.base is None else array.base) in _large_values
        return array if is_ours else array.copy("K")


Tensor._result_type = EAGER.tensor_type = Tensor


def _restore(cls: type[Tensor], values: NDArray[Any], requires_grad: bool, name: str | None) -> Tensor:
    tensor = object.__new__(cls)
    Tensor.__init__(tensor, values, requires_grad, name=name)
    return tensor
