"""Steps that change nothing, or that would hide a formula."""

import math

import numpy as np

from ....core.op import OPS, Value
from ....ops.basic import ADD, DIVIDE, EXP, MULTIPLY, NEGATIVE, SUM, TRANSPOSE
from ....ops.elementwise import CAST, COPY, POWER, WHERE
from ....ops.indexing import INDEX
from ....ops.shapes import RESHAPE
from ....ops.ufuncs import AT_LEAST, AT_MOST, CLIP
from .expressions import Expression, Rewrites, shaped

ARITHMETIC = Rewrites()
_FAR = 25


@ARITHMETIC.of(POWER)
def _power_of_e(step: Expression) -> Value:
    base, exponent = step.args
    return np.exp(exponent.value) if base.number == math.e else None


@ARITHMETIC.of(MULTIPLY)
def _times_a_reciprocal_sum(step: Expression) -> Value:
    for x, y in step.either_way():
        if x.op is EXP and y.op is DIVIDE and y.args[0].number == 1 and y.args[1].unshaped().op is SUM:
            return x.value / y.args[1].value
    return None


@ARITHMETIC.of(OPS[np.log1p])
def _log_of_a_complement(step: Expression) -> Value:
    p = step.args[0].inside(NEGATIVE)
    return p and np.log(1 - p.value)


@ARITHMETIC.of(DIVIDE)
def _over_one(step: Expression) -> Value:
    return step.args[0].value if step.args[1].number == 1 else None


@ARITHMETIC.of(CLIP, OPS[np.maximum], OPS[np.minimum], AT_LEAST, AT_MOST)
def _far_bound(step: Expression) -> Value:
    """A clip that is there against overflow, such as at ±500, and that no entry has reached."""
    x, *bounds = step.args
    size = np.max(np.abs(x.example), initial=_FAR)
    is_idle = all(bound.number is not None and abs(bound.number) > size for bound in bounds)
    return x.value if is_idle and np.array_equal(x.example, step.example) else None


@ARITHMETIC.of(OPS[np.isnan], OPS[np.isinf], OPS[np.isfinite], OPS[np.equal], OPS[np.not_equal])
def _all_is_finite(step: Expression) -> Value:
    """A test for NaN or inf that comes out the same for every entry."""
    is_such_a_test = len(step.args) == 1 or step.args[1].number in (math.inf, -math.inf)
    return step.as_constant() if is_such_a_test else None


@ARITHMETIC.of(ADD)
def _pythons_sum(step: Expression) -> Value:
    """`sum(x)` is 0 + x[0] + x[1] + ..."""
    x = step.args[1].inside(INDEX)
    if not x or not x.shape:
        return None
    rest = step
    for i in reversed(range(x.shape[0])):
        if rest.op is not ADD or rest.args[1].inside(INDEX) is not x or rest.args[1].kwargs["key"] != (i,):
            return None
        rest = rest.args[0]
    return np.sum(x.value, 0) if rest.number == 0 else None


@ARITHMETIC.of(COPY)
def _same_value(step: Expression) -> Value:
    return step.args[0].value


@ARITHMETIC.of(TRANSPOSE)
def _transposed_back(step: Expression) -> Value:
    (x,) = step.args
    if len(x.shape) != 2 or step.kwargs["axes"] != (1, 0):
        return None
    if x.op is TRANSPOSE and x.kwargs == step.kwargs:
        return x.args[0].value
    for factor, rest in x.either_way() if x.op is MULTIPLY else ():
        if factor.number is not None:
            return factor.number * rest.value.T if rest.shape == x.shape else None
    return None


@ARITHMETIC.of(INDEX)
def _only_column(step: Expression) -> Value:
    """`a[:, 0]` of a matrix with one column selects nothing."""
    x, key = step.args[0], step.kwargs["key"]
    if key is not None and x.example.size == step.example.size and len(x.shape) != len(step.shape):
        return None if any(type(p) is slice and p.step for p in key) else x.value.reshape(step.shape)
    return None


@ARITHMETIC.of(WHERE)
def _no_choice(step: Expression) -> Value:
    condition, yes, no = step.args
    return yes.value if yes is no or condition.number == 1 else no.value if condition.number == 0 else None


@ARITHMETIC.of(RESHAPE)
def _reshaped_back(step: Expression) -> Value:
    x = step.args[0].inside(RESHAPE) or (step.args[0] if step.args[0].shape == step.shape else None)
    return x and shaped(x.value, step.shape)


@ARITHMETIC.of(CAST)
def _truth(step: Expression) -> Value:
    (x,) = step.args
    return x.value != 0 if step.example.dtype == bool and x.example.dtype != bool else None
