"""`Tensor`, and `dispatch`, which runs one operation on Tensors and records it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from .graph import EAGER, NOT_KEPT, Cotangent, Layer, Node, backpropagate, countdown, dense, leaf
from .modes import current_context
from .op import FUNCTIONS, OPS, Op, Plan, Shape, Value

NO_KEYWORDS: dict[str, Any] = {}
IMMUTABLE = {float, int, bool, complex, *(np.dtype(code).type for code in "?bhilqBHILQefdgFDG")}
"""Python's and NumPy's scalar types. They cannot be changed in place, so that an op may keep one as it is."""

_new = object.__new__


def _operator(ufunc: np.ufunc) -> Callable[[Tensor, Value], Any]:
    return lambda self, other: dispatch(OPS[ufunc], (self, other))


def _reflected(ufunc: np.ufunc) -> Callable[[Tensor, Value], Any]:
    return lambda self, other: dispatch(OPS[ufunc], (other, self))


class Tensor:
    """A value, and the node that says how it came about. A constant has no node.

    This class has what reverse mode needs. The Tensor that users get extends it with the rest of what an
    ndarray can do, with `no_grad` and updates in place, and with checks of their input.
    """

    __slots__ = ("_link", "_node", "_value")
    _value: Value  # an array that is never changed, or a Tensor of a lower layer
    _node: Any
    _link: Any  # None, unless a write to another Tensor can change this one: then call its `refresh` first

    def __init__(self, data: ArrayLike, requires_grad: bool = False) -> None:
        self._value, self._link = np.array(data, float), None
        self._node = leaf(EAGER, self._value.shape, self._value.dtype) if requires_grad else None

    @property
    def shape(self) -> Shape:
        shape: Shape = (self._node or self._value).shape
        return shape

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = (self._node or self._value).dtype
        return dtype

    # The forward pass. Operators, and NumPy's functions of a Tensor, look up their op and dispatch it.

    __add__, __radd__ = _operator(np.add), _reflected(np.add)
    __sub__, __rsub__ = _operator(np.subtract), _reflected(np.subtract)
    __mul__, __rmul__ = _operator(np.multiply), _reflected(np.multiply)
    __truediv__, __rtruediv__ = _operator(np.divide), _reflected(np.divide)
    __matmul__, __rmatmul__ = _operator(np.matmul), _reflected(np.matmul)

    def __neg__(self) -> Any:
        return dispatch(OPS[np.negative], (self,))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Value, **kwargs: Any) -> Any:
        """NumPy calls this for `np.exp(t)` or `array * t`."""
        if method == "__call__" and not kwargs and ufunc in OPS:
            return dispatch(OPS[ufunc], args)
        return self.__array_function__(ufunc if method == "__call__" else (ufunc, method), (), args, kwargs)

    def __array_function__(self, function: object, types: object, args: Any, kwargs: Any) -> Any:
        """NumPy calls this for its other functions, such as `np.sum(t)`."""
        return FUNCTIONS[function](*args, **kwargs) if function in FUNCTIONS else NotImplemented

    def sum(self, *args: Any, **kwargs: Any) -> Any:
        return FUNCTIONS[np.sum](self, *args, **kwargs)

    @property
    def T(self) -> Any:
        return FUNCTIONS[np.transpose](self)

    # The backward pass.

    def backward(self, gradient: Value = None, retain_graph: bool = False) -> None:
        """Add the gradient of this Tensor to `.grad` of every leaf that it depends on.

        The walk starts from ∂self/∂self = 1. A Tensor that is not a scalar needs a `gradient` to start from.
        """
        node = self._eager_node("backward")
        if gradient is None:
            if self._value.size != 1:
                raise ValueError(
                    f"backward needs a scalar, not shape {node.shape}. Sum it, or pass `gradient`."
                )
            gradient = np.ones(node.shape, node.dtype) if node.shape else node.dtype.type(1)
        self._accumulate(backpropagate({node: gradient}, retain_graph))

    def _accumulate(self, cotangents: dict[Node, Value]) -> None:
        for node, g in cotangents.items():
            node.grad = np.array(dense(g) if node.grad is None else node.grad + dense(g))

    def retain_grad(self) -> None:
        """Have `backward` keep this intermediate's gradient, its δ, in `.grad`."""
        node = self._eager_node("retain_grad")
        if node.grad is NOT_KEPT:
            node.grad = None

    @property
    def grad(self) -> Any:
        """The gradient that `backward` has accumulated: an ndarray, or None."""
        grad = getattr(self._current()._node, "grad", None)
        if grad is NOT_KEPT:
            raise RuntimeError(
                "This Tensor is not a leaf. Call .retain_grad() on it before backward(). "
                "If `w = w - step` made it, write `with ag.no_grad(): w -= step`, which keeps w a leaf."
            )
        return grad

    def _eager_node(self, caller: str) -> Node:
        node: Node | None = self._current()._node
        if node is not None and node.layer.level > EAGER.level:
            raise RuntimeError(
                f"{caller}() cannot be used inside grad or another transform. Use ag.grad or ag.vjp."
            )
        if node is None or node.layer is not EAGER:
            raise RuntimeError(f"{caller}() needs a Tensor computed from one with requires_grad=True.")
        return node

    # A subclass can refine these.

    def _current(self) -> Self:
        """The Tensor whose node to use."""
        return self

    def _constant(self, value: Value) -> Tensor:
        """A result that was computed from this Tensor, but has no gradient."""
        constant: Tensor = wrap(value, None, Tensor)
        return constant

    def _snapshot(self, array: ndarray[Any, Any]) -> ndarray[Any, Any]:
        """What to save of a plain array, which its owner may change before the backward pass."""
        return array.copy("K")


EAGER.tensor_type = Tensor


def wrap(value: Value, node: Any, tensor_type: type[Tensor] | None = None) -> Any:
    """A new Tensor around `value` and `node`, with nothing copied or checked."""
    tensor = _new(tensor_type or node.layer.tensor_type)
    tensor._value, tensor._node, tensor._link = value, node, None
    return tensor


@functools.singledispatch
def operand(value: object) -> Value:
    """Any argument of an op as a Tensor, an array or a number."""
    return value if isinstance(value, Tensor) or type(value) in IMMUTABLE else np.asarray(value, float)


def apply(op: Op, /, *args: Value, **kwargs: Any) -> Value:
    """`dispatch`, with the arguments written out."""
    return dispatch(op, args, kwargs)


def dispatch(op: Op, args: Sequence[Value], kwargs: dict[str, Any] = NO_KEYWORDS, seen: int = 0) -> Value:
    """Run `op` and, if an argument is in a graph, add a node to that graph. Every op passes through here.

    On a first reading, assume no modes, no links and one graph. Then this unwraps, computes and records.
    `seen` counts the modes that have had their turn with this call.
    """
    context = current_context()
    if context.modes and seen < len(context.modes):
        return context.modes[seen].apply(op, args, kwargs, functools.partial(dispatch, seen=seen + 1))

    # Take each argument apart, into its value and its node. `wanted` gets a + for each that has a node.
    values, parents = [], []
    tensor = layer = None
    wanted, has_arrays, is_nested = "", False, False
    for arg in args:
        if type(arg) in IMMUTABLE:
            node = None
        elif isinstance(arg, Tensor):
            tensor = arg
            if tensor._link is not None:
                tensor._link.refresh(tensor)
            arg, node = tensor._value, tensor._node
            if type(arg) is not ndarray and type(arg) not in IMMUTABLE:
                is_nested = True
        elif type(arg) is ndarray and not arg.dtype.hasobject:
            node, has_arrays = None, True
        elif isinstance(arg, Cotangent):
            return NotImplemented  # so that Python leaves `tensor + arg` to the Cotangent
        else:
            return dispatch(op, list(map(operand, args)), kwargs, seen)
        values.append(arg)
        parents.append(node)
        if node is None:
            wanted += "-"
        elif layer is None or layer is node.layer:
            wanted += "+"
            layer = node.layer
        else:
            return dispatch(op, _for_highest_layer(args), kwargs, seen)
    if layer is not None and not layer.records:
        return layer.interpret(op, values, parents, kwargs)

    # Compute. Values that are themselves Tensors go round again, so that their own layer sees the op too.
    if is_nested:
        output = dispatch(op, values, kwargs)
        if isinstance(output, Tensor) and output._node is None:  # the lower layer was not recording
            output, is_nested = output._value, False
    else:
        try:
            output = op.forward(*values, **kwargs) if kwargs else op.forward(*values)
        except ValueError as error:
            name_the_shapes(error, op, values)
            raise
    if tensor is None:
        return output

    # Record, unless no gradient could flow back through the output.
    plan = op.plans.get(wanted) or op.plan(wanted)
    is_whole_numbers = output.dtype.kind in "biu"  # booleans and integers
    if layer is None or layer.level <= context.paused or not plan.rules or is_whole_numbers:
        is_index_or_truth = is_whole_numbers and not op.rules  # left plain, so that it can index plain arrays
        return output if is_index_or_truth or is_nested else tensor._constant(output)
    if has_arrays:
        for i in plan.read:
            if type(args[i]) is ndarray:
                values[i] = tensor._snapshot(args[i])
    return record(layer, op, plan, output, values, parents, kwargs)


def record(
    layer: Layer, op: Op, plan: Plan, output: Value, values: list[Value], parents: list[Any], kwargs: Any
) -> Tensor:
    """`output` as a Tensor, with a new node that saves just the values that the rules will read."""
    for i in plan.unread:
        values[i] = parents[i]  # its node, or None for a constant, takes its place
    node = Node()
    node.layer, node.order, node.grad = layer, next(countdown), NOT_KEPT
    node.op, node.parents, node.rules = op, parents, plan.rules
    node.shape, node.dtype = output.shape, output.dtype
    node.output, node.args, node.kwargs = output if plan.reads_output else None, values, kwargs
    result = _new(layer.tensor_type)
    result._value, result._node, result._link = output, node, None
    return result


def _for_highest_layer(args: Sequence[Value]) -> list[Value]:
    """`args` as the highest graph sees them. In grad(lambda x: grad(lambda y: x * y)(1.0)), x is a constant to y's.

    So a Tensor of a lower layer is wrapped in one with no node, and its own layer gets its turn afterwards.
    """
    nodes = [arg._node if isinstance(arg, Tensor) else None for arg in args]
    highest = max(node.layer.level for node in nodes if node)
    return [
        wrap(wrap(arg._value, node), None, node.layer.tensor_type)
        if node and node.layer.level < highest
        else arg
        for arg, node in zip(args, nodes)
    ]


def name_the_shapes(error: ValueError, op: Op, values: list[Value]) -> None:
    if type(error) is ValueError:
        error.args = (f"{op.name} of shapes {', '.join(str(np.shape(v)) for v in values)}: {error}",)
