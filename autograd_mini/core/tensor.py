"""`Tensor`, and how to see through its layers."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .graph import EAGER, NOT_KEPT, Graph, Node, backpropagate
from .inputs import NUMBERS, ConversionError, Data, as_array, read_only
from .modes import DEFAULT, current_mode, levels, unrecorded
from .op import Shape, Value
from .surface import ArraySurface

if TYPE_CHECKING:
    from .views import View

_new = object.__new__
_ndarray = np.ndarray
_grad_lock = threading.Lock()
_LARGE = 4096
_large_arrays: WeakValueDictionary[int, NDArray[Any]] = WeakValueDictionary()


class Tensor(ArraySurface):
    """An array that remembers how it was computed.

    >>> w = Tensor([1.0, 2.0], requires_grad=True)
    >>> np.sum(w * w).backward()
    >>> w.grad
    array([2., 4.])

    A Tensor is a handle on a value that never changes: a write points the handle at a new value.
    """

    __slots__ = ("__weakref__", "_born", "_name", "_node", "_value", "_view")
    _value: Value
    _node: Any  # None for a constant
    _view: View | None
    _born: int  # for data, which could not be computed again: transforms of higher levels began after it

    def __init__(
        self,
        data: ArrayLike | Tensor,
        requires_grad: bool = False,
        dtype: DTypeLike | None = None,
        name: str | None = None,
    ) -> None:
        trace = current_mode().trace
        value: Value
        if trace and isinstance(data, Tensor) and not data.requires_grad:
            value = data.detach().astype(dtype or data.dtype)
            value = value._value if value._node is None else value
            if isinstance(value, Tensor) and value._node.layer is not trace:
                raise ConversionError("Tensor(x) cannot copy a batched value. Use x.copy().")
        else:
            value = as_array(np.array(as_array(data), dtype))
        if requires_grad and dtype is None and value.dtype.kind not in "fc":
            value = value.astype(float)
        if value.size >= _LARGE and type(value) is _ndarray:
            _large_arrays[id(value)] = value
        self._value = trace.constant(value) if trace else value
        self._node = self._view = None
        self._born = next(levels)
        self.name = name
        if requires_grad:
            self.requires_grad = True

    @property
    def shape(self) -> Shape:
        shape: Shape = (self._node or self._value).shape
        return shape

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = (self._node or self._value).dtype
        return dtype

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
        return any(part._node.layer.differentiates for part in layers_of(live(self)))

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        tensor = live(self)
        node = tensor._node
        if node is not None and not is_leaf(tensor):
            if wanted != self.requires_grad:
                raise RuntimeError("requires_grad can only be changed on a leaf. Use t.detach() to make one.")
        elif not wanted:
            tensor._node = None
        elif node is None:
            if self.dtype.kind not in "fc":
                raise TypeError(
                    f"A Tensor of dtype {self.dtype} has no gradient. Use a floating-point dtype."
                )
            tensor._node = Node().of(EAGER, self.shape, self.dtype)
            tensor._node.name = self.name
            if tensor._view is not None and tensor._view.base is not None:
                tensor._view = None  # a leaf is nobody's view

    @property
    def is_leaf(self) -> bool:
        """True unless computed from something that requires grad."""
        return not self.requires_grad or is_leaf(live(self))

    @property
    def grad(self) -> Any:
        """The gradient that `backward` has accumulated: an ndarray, or None."""
        node = (self if current_mode() is DEFAULT else live(self))._node
        if not isinstance(node, Node):
            return None
        if node.grad is NOT_KEPT:
            raise RuntimeError(
                "This Tensor is not a leaf. Call .retain_grad() on it before backward(). "
                "If `w = w - step` made it, write `with ag.no_grad(): w -= step`, which keeps w a leaf."
            )
        return node.grad

    @grad.setter
    def grad(self, grad: Any) -> None:
        node = (self if current_mode() is DEFAULT else live(self))._node
        if grad is not None:
            if not isinstance(node, Node):
                raise RuntimeError("Only a Tensor with requires_grad=True has a .grad.")
            grad = _bare(grad, self, ".grad")
        if isinstance(node, Node):
            node.grad = grad

    def retain_grad(self) -> None:
        """Have `backward` keep this intermediate's gradient, its δ, in `.grad`."""
        node = self._eager_node("retain_grad")
        if node.grad is NOT_KEPT:
            node.grad = None

    def backward(self, gradient: ArrayLike | Tensor | None = None, retain_graph: bool = False) -> None:
        """Add the gradient of this Tensor to `.grad` of every leaf that it depends on."""
        node = self._eager_node("backward")
        if gradient is not None:
            seed = conjugate(_bare(gradient, self, "gradient"))
        elif not node.shape:
            seed = node.dtype.type(1)
        elif self.size == 1:
            seed = np.ones(node.shape, node.dtype)
        else:
            raise ValueError(f"backward needs a scalar, not shape {node.shape}. Sum it, or pass `gradient`.")
        if gradient is None and node.dtype.kind == "c":
            raise TypeError("backward needs a real loss, not a complex one. Take np.real or np.abs of it.")
        owners: set[int] = set()
        found = backpropagate(((node, seed),), retain_graph)
        with _grad_lock:
            for kept, g in found.items():
                old = kept.grad
                g = own(conjugate(g), owners) if old is None else old + conjugate(g)
                found[kept] = g if type(g) is _ndarray or node_is_traced(g) else _as_grad(g)
            for kept, g in found.items():
                kept.grad = g

    def _eager_node(self, caller: str) -> Node:
        node: Node | None = (self if self._view is None and current_mode() is DEFAULT else live(self))._node
        if node is None or node.layer is not EAGER:
            if node is not None and node.layer.level > 0:
                raise RuntimeError(f"{caller}() cannot be used inside grad or vmap. Use ag.grad or ag.vjp.")
            raise RuntimeError(f"{caller}() needs a Tensor computed from one with requires_grad=True.")
        return node

    def detach(self) -> Tensor:
        """The same values with no graph. Writing to either Tensor leaves the other alone."""
        return unrecorded(self.copy)

    @property
    def data(self) -> NDArray[Any]:
        """The values, read-only. Assigning to it replaces them."""
        return read_only(numbers(self, ".data", explicit=True)).view(Data)

    @data.setter
    def data(self, data: ArrayLike | Tensor) -> None:
        unrecorded(self.fill, _bare(data, self, ".data"))

    def numpy(self) -> NDArray[Any]:
        """A copy of the values."""
        return np.array(numbers(self, ".numpy()", explicit=True))

    def _numbers(self, what: str, explicit: bool = False) -> NDArray[Any]:
        return np.asarray(numbers(self, what, explicit))

    def _peek(self) -> Value:
        value: Value = live(self)
        while isinstance(value, Tensor):
            value = value._value
        return value

    def __reduce__(self) -> tuple[Any, ...]:
        values = self._numbers("Copying or pickling", explicit=is_leaf(self))
        extras = self.__dict__ if hasattr(self, "__dict__") else {}
        return (
            _restore,
            (type(self), read_only(values), is_leaf(self), self.name),
            (
                extras or None,
                {"grad": self.grad} if is_leaf(self) else {},
            ),
        )


def _restore(cls: type[Tensor], values: NDArray[Any], requires_grad: bool, name: str | None) -> Tensor:
    tensor = _new(cls)
    Tensor.__init__(tensor, values, requires_grad, name=name)
    return tensor


def safe_to_save(array: NDArray[Any]) -> NDArray[Any]:
    """A copy of an array from outside. Rules pass a Tensor's bare array on to ops, and that needs none."""
    is_ours = array.size >= _LARGE and id(array if array.base is None else array.base) in _large_arrays
    return array if is_ours else array.copy("K")


def box(value: Value, node: Any) -> Tensor:
    tensor = _new(Tensor)
    tensor._value, tensor._node, tensor._view = value, node, None
    return tensor


def constant(value: Value) -> Tensor:
    """`value`, which must be ours alone, as a Tensor."""
    if isinstance(value, Tensor):
        return box(value, None) if node_is_traced(value) else value
    trace = current_mode().trace
    tensor: Tensor = trace.constant(value) if trace else box(value, None)
    tensor._born = next(levels)
    return tensor


def alias(value: Value) -> Value:
    """A handle of its own on the same value, out of reach of later writes."""
    if not isinstance(value, Tensor):
        return value
    value = live(value)
    return box(value._value, value._node)


def operand(value: Any) -> Value:
    """`value` as a Tensor, an ndarray or a number."""
    if isinstance(value, Tensor) or type(value) in NUMBERS:
        return value
    if isinstance(value, list | tuple):
        try:
            return as_array(value)
        except ConversionError:
            return np.stack([operand(item) for item in value])
    return as_array(value)


def live(tensor: Tensor) -> Tensor:
    """`tensor` as ops must see it now: up to date, rid of finished transforms, and traced under `jit`."""
    if tensor._view is not None:
        tensor._view.refresh(tensor)
    while tensor._node is not None and not tensor._node.layer.open:
        tensor._node.layer.reveal(tensor._node, "Using it")
        inner = tensor._value
        tensor._value, tensor._node = (inner._value, inner._node) if type(inner) is Tensor else (inner, None)
        if type(tensor._value) in NUMBERS:
            tensor._value = np.asarray(tensor._value)[()]
    if type(tensor._value) is Tensor and live(tensor._value)._node is None:
        inner = tensor._value._value
        if not node_is_traced(inner):
            tensor._value = inner
    trace = current_mode().trace
    return trace.stand_in(tensor) if trace else tensor


def layers_of(value: Value) -> list[Tensor]:
    """The nested Tensors in `value` that have a node, outermost first."""
    parts = []
    while isinstance(value, Tensor):
        if value._node is not None:
            parts.append(value)
        value = value._value
    return parts


def is_leaf(tensor: Tensor) -> bool:
    return tensor._node is not None and tensor._node.layer is EAGER and tensor._node.op is None


def node_is_traced(value: Value) -> bool:
    return type(value) is Tensor and value._node is not None and value._node.layer.level < 0


def numbers(tensor: Tensor, what: str, explicit: bool = False) -> Value:
    """The array inside `tensor`, unless that loses something. `explicit` requests may leave the eager graph."""
    value: Value = live(tensor)
    paused = current_mode().paused
    while isinstance(value, Tensor):
        node = value._node
        if type(node and node.layer) is Graph:
            exempt = node.layer.level <= paused or (explicit and node.layer is EAGER)
            if not exempt and node.reaches_a_leaf():
                raise ConversionError(
                    f"{what} would drop this Tensor's gradient. Stay with Tensors: np.exp(t) for math.exp(t), "
                    "np.stack([t, u]) for np.array([t, u]), np.zeros(n, like=t) for an array to assign into, "
                    "a = a + t for a += t. If you only want the numbers, use t.detach()."
                )
        elif node is not None:
            node.layer.reveal(node, what)
        value = value._value
    return value


def conjugate(g: Value) -> Value:
    """Rules are the same for real and complex values because cotangents are conjugated on the way in and out."""
    return np.conjugate(g) if g.dtype.kind == "c" else g


def own(g: Value, owners: set[int]) -> Value:
    """A result with memory of its own. `owners` has the ids of the arrays that are taken already."""
    if type(g) is not _ndarray:
        return alias(g)
    owner = g if g.base is None else g.base
    is_whole = owner is g or (g.flags.writeable and g.flags.forc and owner.nbytes == g.nbytes)
    if id(owner) in owners or not is_whole:
        return g.copy()
    owners.add(id(owner))
    return g


def _as_grad(g: Value) -> Value:
    return g._value if isinstance(g, Tensor) and node_is_traced(g._value) else np.array(g)


def _bare(data: Any, like: Tensor, what: str) -> Value:
    """A copy of `data` that has no graph, with the shape and dtype of `like`."""
    value = data.detach() if isinstance(data, Tensor) else as_array(data)
    if value.shape != like.shape:
        raise ValueError(f"{what} must have the Tensor's shape {like.shape}, not {value.shape}.")
    if not np.can_cast(value.dtype, like.dtype, "same_kind"):
        raise TypeError(f"{what} of dtype {value.dtype} does not fit a Tensor of dtype {like.dtype}.")
    value = value.astype(like.dtype)
    return value if node_is_traced(value) else _as_grad(value)
