"""The ufunc methods `reduce` and `outer`. `accumulate` is with the running sums, and `at` with the writes."""

from typing import Any

import numpy as np

from ..array.functions import implements
from ..core.op import FUNCTIONS, Function, Value
from .declare import array
from .elementwise import cast
from .softmax import logsumexp


def _logaddexp_reduce(
    a: Value, axis: Any, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Value:
    total = logsumexp(a if where is True else np.where(where, a, -np.inf), axis, keepdims)
    return total if initial is None else np.logaddexp(total, cast(initial, total.dtype))


def _reduce(function: Function) -> Function:
    def reduce(a: Any, axis: Any = 0, dtype: Any = None, **kwargs: Any) -> Value:
        # NumPy's own would come back here, if only `where` is a Tensor.
        ours = FUNCTIONS.get(function, function)
        if dtype is None:
            return ours(array(a), axis, **kwargs)
        return cast(ours(cast(array(a), dtype), axis, **kwargs), dtype)

    return reduce


def _outer(ufunc: Any) -> Function:
    def outer(a: Any, b: Any, **kwargs: Any) -> Value:
        a, b = array(a), array(b)
        return ufunc(a.reshape(a.shape + (1,) * b.ndim), b, **kwargs)

    return outer


REDUCTIONS: dict[Any, Function] = {
    np.add: np.sum,
    np.multiply: np.prod,
    np.maximum: np.max,
    np.minimum: np.min,
    np.fmax: np.nanmax,
    np.fmin: np.nanmin,
    np.logical_and: np.all,
    np.logical_or: np.any,
    np.logaddexp: _logaddexp_reduce,
}
for _ufunc, _function in REDUCTIONS.items():
    implements((_ufunc, "reduce"))(_reduce(_function))

for _ufunc in (
    *(np.add, np.subtract, np.multiply, np.divide, np.power, np.maximum, np.minimum, np.hypot, np.logaddexp),
    *(np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal),
):
    implements((_ufunc, "outer"))(_outer(_ufunc))
