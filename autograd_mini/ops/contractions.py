"""Products of arrays. Whatever sums over an axis goes through `matmul`, and so through BLAS."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..array.functions import implements
from ..core.op import Value
from .assembly import with_ndim
from .axes import arranged
from .declare import array
from .reductions import no_positional_out


@implements(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Value:
    a, b = array(a), array(b)
    of_a, of_b = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    of_a, of_b = normalize_axis_tuple(of_a, a.ndim), normalize_axis_tuple(of_b, b.ndim)
    summed = [a.shape[i] for i in of_a]
    if summed != [b.shape[i] for i in of_b]:
        raise ValueError(
            f"tensordot cannot pair axes {of_a} of shape {a.shape} with {of_b} of shape {b.shape}."
        )
    left, right = [i for i in range(a.ndim) if i not in of_a], [i for i in range(b.ndim) if i not in of_b]
    rows, columns, inner = [a.shape[i] for i in left], [b.shape[i] for i in right], math.prod(summed)
    a = arranged(a, (*left, *of_a), (math.prod(rows), inner))
    b = arranged(b, (*of_b, *right), (inner, math.prod(columns)))
    return (a @ b).reshape(rows + columns)


@implements(np.dot)
def dot(a: Any, b: Any, out: None = None) -> Value:
    no_positional_out(out)
    a, b = array(a), array(b)
    if not a.ndim or not b.ndim:
        return a * b
    return a @ b if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@implements(np.inner)
def inner(a: Any, b: Any) -> Value:
    a, b = array(a), array(b)
    return dot(a, b.swapaxes(-1, -2) if a.ndim and b.ndim > 1 else b)


@implements(np.vdot)
def vdot(a: Any, b: Any) -> Value:
    return array(a).conj().reshape(-1) @ array(b).reshape(-1)


@implements(np.outer)
def outer(a: Any, b: Any, out: None = None) -> Value:
    no_positional_out(out)
    return array(a).reshape(-1, 1) * array(b).reshape(-1)


@implements(np.vecdot)
def vecdot(x1: Any, x2: Any, *, axis: int = -1, keepdims: bool = False, dtype: Any = None) -> Value:
    a, b = (np.moveaxis(x if dtype is None else x.astype(dtype), axis, -1) for x in map(array, (x1, x2)))
    a = a.conj()
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"vecdot needs vectors of one length, not {a.shape[-1]} and {b.shape[-1]}.")
    if a.ndim == 1 or b.ndim == 1:
        result = a @ b if b.ndim == 1 else b @ a
    else:
        result = np.sum(a * b, -1, np.result_type(a, b))
    return np.expand_dims(result, axis) if keepdims else result


def _matrices(x: Any) -> Value:
    x = array(x)
    if x.ndim < 2:
        raise ValueError(f"Expected a matrix or a stack of them, but got shape {x.shape}.")
    return x


implements(np.matvec)(lambda a, v: (_matrices(a) @ array(v)[..., None])[..., 0])
implements(np.vecmat)(lambda v, a: (array(v).conj()[..., None, :] @ _matrices(a))[..., 0, :])


@implements(np.kron)
def kron(a: Any, b: Any) -> Value:
    a, b = array(a), array(b)
    a, b = with_ndim(a, b.ndim), with_ndim(b, a.ndim)
    if not a.ndim:
        return a * b
    blocks = a.reshape([m for n in a.shape for m in (n, 1)]) * b.reshape([m for n in b.shape for m in (1, n)])
    return blocks.reshape([n * m for n, m in zip(a.shape, b.shape)])


@implements(np.cross)
def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Value:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = np.moveaxis(array(a), axisa, -1), np.moveaxis(array(b), axisb, -1)
    if not {a.shape[-1], b.shape[-1]} <= {2, 3}:
        raise ValueError(f"cross needs vectors of length 3 or 2, not {a.shape[-1]} and {b.shape[-1]}.")
    u, v = ([x[..., i] if i < x.shape[-1] else 0 for i in range(3)] for x in (a, b))
    if a.shape[-1] == b.shape[-1] == 2:
        return array(u[0] * v[1] - u[1] * v[0])[...]
    return np.stack([u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))], axisc)
