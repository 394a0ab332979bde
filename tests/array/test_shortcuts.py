"""The shortcuts for one and two arguments record just what the core's `dispatch` does."""

import itertools

import numpy as np
import pytest

from autograd_mini import Tensor
from autograd_mini.core.op import OPS
from autograd_mini.core.tensor import dispatch

KINDS = [
    lambda x: Tensor(x, requires_grad=True),
    lambda x: Tensor(x, requires_grad=True)[::-1],
    Tensor,
    np.array,
    lambda x: np.array(x, object),
    list,
    lambda x: x[0],
]


def summary(run, args):
    out = run(*args)
    node = out._node if isinstance(out, Tensor) else None
    if node is None:
        return type(out), repr(out)
    saved = [type(value) for value in (node.output, *node.args)]
    shared = [value is arg for value, arg in zip(node.args, args) if type(arg) is np.ndarray]
    parents = [parent is getattr(arg, "_node", None) for parent, arg in zip(node.parents, args)]
    return (
        type(out),
        repr(out),
        node.op,
        node.rules,
        node.shape,
        node.dtype,
        node.layer,
        saved,
        shared,
        parents,
    )


@pytest.mark.parametrize(
    "ufunc", [np.multiply, np.divide, np.add, np.matmul, np.less, np.tanh, np.log, np.floor]
)
def test_the_shortcuts_record_what_dispatch_does(ufunc):
    for kinds in itertools.product(KINDS[: -1 if ufunc is np.matmul else None], repeat=ufunc.nin):
        args = [kind([1.5, 2.5]) for kind in kinds]
        if any(isinstance(arg, Tensor) for arg in args):
            assert summary(lambda *args: dispatch(OPS[ufunc], args), args) == summary(ufunc, args)
