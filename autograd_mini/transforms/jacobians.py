"""Whole Jacobians and Hessians, from batches of basis vectors."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..array.layers import ancestors
from ..array.tensor import Tensor
from ..core.graph import Node
from ..core.op import Function, Value
from ..ops.elementwise import cast
from ..ops.selection import Selected
from .batching import map_leading
from .custom import defop
from .derivatives import Argnums, P, by_argnums, grad, record, transposed
from .trees import unflatten
from .wrappers import transformed

CHUNK_ENTRIES = 1 << 22
"""A batch of basis vectors is as large as keeps its widest cotangent within this many entries."""


def jacobian(f: Callable[P, Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[P, Any]:
    """∂f/∂x, of shape `f(x).shape + x.shape`. Containers nest as outputs first, then inputs."""

    def matrix(*args: Any, **kwargs: Any) -> Any:
        recording = record(f, argnums, args, kwargs, has_aux)
        inputs, outputs = recording.inputs, recording.outputs
        complex_inputs = any(node.dtype.kind == "c" for node in inputs)
        complex_outputs = any(out.dtype.kind == "c" for out in outputs)
        if complex_inputs and complex_outputs:
            raise TypeError(
                "A Jacobian from complex to complex is ambiguous. Split one side into real and imaginary parts."
            )
        chunk = max(1, CHUNK_ENTRIES // max(_widest(recording.nodes), _entries(inputs), _entries(outputs), 1))
        # Forward mode costs one more backward pass to set up, so it must save more than a few vectors.
        if complex_outputs or (not complex_inputs and 2 * _entries(inputs) < _entries(outputs)):
            push = transposed(recording)
            columns = [_sweep(push, inputs, place, chunk) for place in range(len(inputs))]
            blocks = [[np.moveaxis(column[i], 0, -1) for column in columns] for i in range(len(outputs))]
        else:
            blocks = [_sweep(recording.pull, outputs, place, chunk) for place in range(len(outputs))]
        rows = [
            by_argnums(recording, [_shaped(block, out, node) for block, node in zip(row, inputs)], argnums)
            for row, out in zip(blocks, outputs)
        ]
        result = unflatten(recording.out_structure, rows)
        return (result, recording.aux) if has_aux else result

    return transformed(matrix, jacobian, f, argnums, has_aux)


def hessian(f: Callable[P, Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[P, Any]:
    """The Jacobian of the gradient, of shape `x.shape + x.shape`."""
    return transformed(jacobian(grad(f, argnums, has_aux), argnums, has_aux), hessian, f, argnums, has_aux)


@defop
def _basis(start: Value, count: int, size: int) -> Value:
    """Rows of the identity matrix."""
    return np.eye(count, size, int(start), bool)


def _sweep(linear: Function, sources: Sequence[Any], place: int, chunk: int) -> list[Value]:
    """`linear` of each basis vector of one of its arguments, stacked."""
    shape, dtype = sources[place].shape, sources[place].dtype
    size = math.prod(shape)

    def one(mask: Value) -> Any:
        basis = Selected(cast(mask, dtype), mask)  # its zeros select, so one NaN slope spoils no other row
        return linear([basis if i == place else None for i in range(len(sources))])

    parts = []
    for start in range(0, max(size, 1), chunk):
        count = min(chunk, size - start)
        # `jit` would keep constant rows, and all that follows from them alone: many times the result's size.
        # An op on a Tensor is run on each call instead.
        rows = np.eye(size, dtype=bool) if count == size else _basis(Tensor(start), count=count, size=size)
        parts.append(map_leading(one, [rows.reshape(count, *shape)]))
    return parts[0] if len(parts) == 1 else [np.concatenate(pieces) for pieces in zip(*parts)]


def _shaped(block: Value, out: Value, source: Node) -> Value:
    block = block.reshape(out.shape + source.shape)
    block = block if block.dtype.kind == "c" else cast(block, source.dtype)
    return block if block.shape else block[()]


def _entries(values: Sequence[Any]) -> int:
    return sum(math.prod(value.shape) for value in values)


def _widest(roots: list[Node | None]) -> int:
    return max((math.prod(node.shape) for node in ancestors(filter(None, roots))), default=0)
