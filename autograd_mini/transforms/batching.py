"""`vmap`: run a function on a whole batch at once, by giving each op one more axis."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..array.gradients import unshared_result
from ..array.inputs import unwrapped
from ..array.layers import live
from ..array.modes import using
from ..array.refusals import ConversionError, heeding_refusals
from ..array.scopes import Placeholder, Scope
from ..array.stand_ins import StandIn
from ..array.tensor import Tensor
from ..core.modes import Mode, current_context
from ..core.op import Function, Kind, Op, Shape, Value
from ..core.tensor import apply, operand, wrap
from ..ops.declare import BATCH_RULES, array
from ..ops.several import EXAMPLE_OF_BUNDLE, STACK_BUNDLES, Bundle
from ..ops.shapes import aligned, with_batch
from .arguments import number_types
from .derivatives import entering, leaving, node_in
from .draws import without_draws
from .identities import refusing_type_tests
from .trees import LEAF, Structure, flatten, leaves_like, paths, unflatten
from .wrappers import transformed

_SHARED_DRAWS = (
    "Under vmap, this function draws random numbers once, and all examples would share them. "
    "Draw them outside, with a row for each example, and map over them too."
)


class Batch(Scope):
    """A Tensor of this layer looks like one example, and holds all of them along its value's first axis."""

    def __init__(self, inputs: Sequence[Value]) -> None:
        super().__init__()
        self.size = inputs[0].shape[0]
        # No result may share the memory of an input, or of another result.
        self.taken = {id(x if x.base is None else x.base) for x in inputs if type(x) is np.ndarray}

    def wrap(self, value: Value) -> Value:
        if isinstance(value, Tensor) and value._node is None:
            value = value._value
        return wrap(value, Placeholder(self, value.shape[1:], value.dtype))

    def unwrap(self, value: Any) -> Value:
        value = live(value) if isinstance(value, Tensor) else array(value)
        batched = node_in(value, self) is not None
        if batched and type(value._value) is np.ndarray:
            return unshared_result(value._value, self.taken)
        return leaving(value, self) if batched else with_batch(leaving(value, self), False, self.size).copy()

    def process(self, op: Op, values: list[Value], nodes: list[Any], kwargs: dict[str, Any]) -> Value:
        batched = [node is not None for node in nodes]
        if op in BATCH_RULES:
            return self.wrap(BATCH_RULES[op](self.size, batched, *values, **kwargs))
        if op.kind in (Kind.ELEMENTWISE, Kind.MATRIX):
            ndim = max([len(getattr(value, "shape", ())) - flag for value, flag in zip(values, batched)])
            values = [aligned(value, ndim) if flag else value for value, flag in zip(values, batched)]
            return self.wrap(apply(op, *values, **kwargs))
        if op.kind in (Kind.REDUCTION, Kind.ALONG_AXIS):
            axis = kwargs["axis"]
            axis = tuple(i + 1 for i in axis) if isinstance(axis, tuple) else axis + 1
            values = [with_batch(value, flag, self.size) for value, flag in zip(values, batched)]
            return self.wrap(apply(op, *values, **{**kwargs, "axis": axis}))
        if not self.size:
            raise ValueError(f"{op.name} is opaque to vmap, which cannot find its shape from an empty batch.")
        examples = (
            [_example(v, i) if flag else v for v, flag in zip(values, batched)] for i in range(self.size)
        )
        results = [apply(op, *example, **kwargs) for example in examples]
        return self.wrap(
            apply(STACK_BUNDLES, *results) if results[0].dtype == Bundle.dtype else np.stack(results)
        )

    def reveal(self, tensor: Value, what: str) -> None:
        if not self.open:
            raise RuntimeError(
                "This Tensor stood for a whole batch inside vmap. Return it from the function."
            )
        raise ConversionError(
            f"{what} needs one value, but vmap has one for each example. "
            "Choose with np.where, and write Tensor(a)[t] for a[t]."
        )


class _Mapping(Mode):
    """Says that the running code is inside a `vmap`. Like any mode, it makes a compiled function run its Python."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch


def per_example(make: Callable[[Shape], Value]) -> Value:
    """A value that differs between the examples of each `vmap` around this call, as random numbers must.

    `make(sizes)` returns an array whose first axes have those sizes: one for each `vmap`, the outermost first.
    """
    batches = [mode.batch for mode in current_context().modes if isinstance(mode, _Mapping)]
    value = make(tuple(batch.size for batch in batches))
    for batch in batches:
        value = batch.wrap(value)
    return value


def _example(batch: Value, index: int) -> Value:
    return apply(EXAMPLE_OF_BUNDLE, batch, index=index) if batch.dtype == Bundle.dtype else batch[index]


def map_leading(f: Function, values: Sequence[Value]) -> list[Value]:
    """`f`, from values to a list of values, applied along the first axis of each."""
    batch = Batch(values)
    try:
        return [batch.unwrap(out) for out in f(*map(batch.wrap, values))]
    finally:
        batch.close()


def _axis_of_each_leaf(axes: Any, structure: Structure, what: str) -> list[int | None]:
    """`axes` may stop short of the leaves: an integer or None covers all that lies below it."""
    if axes is None or isinstance(axes, int | np.integer):
        return [axes if axes is None else int(axes)] * len(paths(structure))
    if structure is LEAF or structure is None:
        raise ValueError(f"{what} has {axes!r} for a single array, which needs an integer or None.")
    kind, keys, children = structure
    parts = leaves_like((kind, keys, (LEAF,) * len(children)), axes, what)
    return [axis for part, child in zip(parts, children) for axis in _axis_of_each_leaf(part, child, what)]


def vmap(f: Function, in_axes: Any = 0, out_axes: Any = 0) -> Function:
    """`f` mapped over an axis of its positional arguments, without a loop. An axis of None is not mapped.

    >>> vmap(lambda row, w: row @ w, in_axes=(0, None))(np.eye(2), np.array([3.0, 4.0]))
    array([3., 4.])
    """

    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = flatten(_lists_as_arrays(args, in_axes))
        is_one_axis = type(in_axes) is int
        axes = [in_axes] * len(leaves) if is_one_axis else _axis_of_each_leaf(in_axes, structure, "in_axes")
        inputs = {i: _batch_first(leaves[i], axis) for i, axis in enumerate(axes) if axis is not None}
        sizes = {value.shape[0] for value in inputs.values()}
        if len(sizes) != 1:
            raise ValueError(f"vmap needs mapped axes of one length, but got {sorted(sizes)}.")
        batch = Batch(list(inputs.values()))
        try:
            for i, leaf in enumerate(leaves):
                if i in inputs:
                    leaves[i] = batch.wrap(inputs[i])
                elif type(leaf) is np.ndarray:  # a Tensor all the same, so that a batch can index it
                    leaves[i] = StandIn(leaf)
            given = {i: (leaves[i], leaves[i]._node) for i in inputs}
            with using(_Mapping(batch)):
                shown = unflatten(structure, leaves)
                run = functools.partial(heeding_refusals, refusing_type_tests(f), *shown, **kwargs)
                outputs, out_structure = flatten(without_draws(run, [f, args, kwargs], _SHARED_DRAWS))
                outputs = unwrapped(outputs)
            if any(tensor._node is not node for tensor, node in given.values()):
                raise RuntimeError("A mapped argument cannot be written to. Start with `x = x.copy()`.")
            places = _axis_of_each_leaf(out_axes, out_structure, "out_axes")
            return unflatten(out_structure, [_placed(batch, out, axis) for out, axis in zip(outputs, places)])
        finally:
            batch.close()

    return transformed(mapped, vmap, f, in_axes, out_axes)


def _lists_as_arrays(args: tuple[Any, ...], in_axes: Any) -> tuple[Any, ...]:
    """A list of numbers is mapped as one array."""
    if {np.ndarray}.issuperset(map(type, args)):
        return args
    is_one_each = isinstance(in_axes, list | tuple) and len(in_axes) == len(args)
    axes = in_axes if is_one_each else [in_axes] * len(args)
    return tuple(
        operand(x) if isinstance(axis, int) and number_types(x) else x for x, axis in zip(args, axes)
    )


def _batch_first(arg: Any, axis: int) -> Value:
    value = entering(arg)
    if not value.shape:
        raise ValueError("vmap cannot map over a scalar. Give it in_axes None.")
    return np.moveaxis(value, axis, 0) if axis else value


def _placed(batch: Batch, out: Any, axis: int | None) -> Any:
    if axis is not None:
        return np.moveaxis(batch.unwrap(out), 0, axis) if axis else batch.unwrap(out)
    if node_in(out, batch):
        raise ValueError("out_axes is None for an output that differs between examples.")
    return leaving(out, batch)
