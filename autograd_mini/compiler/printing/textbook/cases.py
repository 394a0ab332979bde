"""The backward pass for the case that ran.

Rules provide for ties, zeros and infinities. Where the given arguments have none, the provision is left out.
"""

import numpy as np

from ....array.advice import PACKAGE
from ....core.op import OPS, Value
from ....core.tensor import apply
from ....ops.activations import RELU
from ....ops.basic import DIVIDE, MATMUL, MULTIPLY, SUM
from ....ops.indexing import SCATTER
from ..naming import callers
from .expressions import Expression, Rewrites, uniform

CASES = Rewrites()
_STRICT_OPPOSITES = {OPS[np.less]: OPS[np.greater], OPS[np.greater]: OPS[np.less]}
_OPPOSITES = {
    OPS[np.less]: OPS[np.greater_equal],
    OPS[np.greater]: OPS[np.less_equal],
    OPS[np.less_equal]: OPS[np.greater],
    OPS[np.greater_equal]: OPS[np.less],
}


def inside_the_support(step: Expression) -> Value:
    """A distribution tests its arguments in the forward pass. A test with one outcome for all is left out too."""
    modules = (str(frame.f_globals.get("__name__")) for frame in callers())
    is_such_a_test = step.example.dtype == bool and any(
        m.startswith(f"{PACKAGE}.scipy.stats") for m in modules
    )
    return step.as_constant() if is_such_a_test else None


@CASES.of(OPS[np.not_equal])
def _active_units(step: Expression) -> Value:
    """relu(z) ≠ 0 is z > 0, which is worth showing even if it holds for all of z."""
    z = (h := step.beside(OPS[np.not_equal], 0)) and h.inside(RELU)
    return z and z.value > 0


@CASES.of(OPS[np.equal], OPS[np.not_equal])
def _no_exception(step: Expression) -> Value:
    """A test for a tie or a zero that comes out the same for every entry."""
    return step.as_constant()


@CASES.of(SUM)
def _no_tie(step: Expression) -> Value:
    """The number of entries that equal their maximum."""
    return step.as_constant() if step.args[0].example.dtype == bool and uniform(step.example) == 1 else None


@CASES.of(OPS[np.logical_or], OPS[np.bitwise_or])
def _or_never(step: Expression) -> Value:
    assert step.op
    condition = step.beside(step.op, 0)
    return condition and condition.value


@CASES.of(OPS[np.logical_not], OPS[np.invert])
def _opposite(step: Expression) -> Value:
    """Not a < b is a ≥ b or, where no entries are equal, a > b."""
    (condition,) = step.args
    if condition.op in (OPS[np.logical_or], OPS[np.bitwise_or]) and all(
        part.op in _OPPOSITES for part in condition.args
    ):
        return np.logical_not(condition.args[0].value) & np.logical_not(condition.args[1].value)
    if condition.op not in _OPPOSITES:
        return None
    a, b = condition.args
    ties = (a.example == b.example).any()
    opposite = (
        _OPPOSITES[condition.op] if ties else _STRICT_OPPOSITES.get(condition.op, _OPPOSITES[condition.op])
    )
    return apply(opposite, a.value, b.value)


@CASES.of(MULTIPLY, MATMUL)
def _times_zero(step: Expression) -> Value:
    """The share from a recurrent network's first state, for one."""
    return step.as_constant() if any(x.number == 0 for x in step.args) else None


@CASES.of(DIVIDE)
def _length_over_itself(step: Expression) -> Value:
    """The square of a norm gives 2‖x‖ / ‖x‖."""
    top, bottom = step.args
    for _ in range(3):
        if top.op is MULTIPLY:
            top = next((x for x, other in top.either_way() if other.number is not None), top)
    return step.example[()] if top is bottom and not step.shape and np.isfinite(step.example) else None


@CASES.of(SCATTER)
def _reversal(step: Expression) -> Value:
    """The share of `k[::-1]`."""
    return step.args[0].value[::-1] if step.kwargs["keys"] == ((slice(None, None, -1),),) else None


@CASES.of(MATMUL)
def _times_a_number(step: Expression) -> Value:
    """The cotangent of a cost of shape 1×1 only scales."""
    return next((x.number * y.value for x, y in step.either_way() if x.shape == (1, 1) and x.number), None)
