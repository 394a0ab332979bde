"""The ways in which people spell sigmoid, tanh, relu and softplus."""

import functools
import sys

import numpy as np

from ....array.advice import PACKAGE
from ....core.op import OPS, Op, Value
from ....core.tensor import apply
from ....ops.activations import RELU, SOFTPLUS, relu, sigmoid, softplus
from ....ops.basic import ADD, DIVIDE, EXP, LOG, MATMUL, MULTIPLY, NEGATIVE, SUBTRACT, TANH
from ....ops.elementwise import CAST, POWER, WHERE
from ....ops.ufuncs import AT_LEAST
from ..naming import traced
from .expressions import Expression, Rewrite, Rewrites

ACTIVATIONS = Rewrites()
_ABOVE, _BELOW = (OPS[np.greater], OPS[np.greater_equal]), (OPS[np.less], OPS[np.less_equal])


def _negation(x: Expression, depth: int = 2) -> Value:
    """−x, if that takes a minus sign away."""
    if found := x.inside(NEGATIVE) or x.beside(MULTIPLY, -1):
        return found.value
    if (
        x.op in (MATMUL, MULTIPLY, SUBTRACT)
        and depth
        and (first := _negation(x.args[0], depth - 1)) is not None
    ):
        return apply(ADD if x.op is SUBTRACT else x.op, first, x.args[1].value)
    return None


def _exponent_beside_one(x: Expression) -> Expression | None:
    """z, if x is 1 + exp(z)."""
    power = x.beside(ADD, 1)
    return power and power.inside(EXP)


@ACTIVATIONS.of(DIVIDE, OPS[np.reciprocal], POWER)
def _sigmoid(step: Expression) -> Value:
    """1 / (1 + exp(−z)), or exp(z) / (1 + exp(z))."""
    first, last = step.args[0], step.args[-1]
    z = _exponent_beside_one(last if step.op is DIVIDE else first)
    if z is None or (step.op is POWER and last.number != -1):
        return None
    if step.op is not DIVIDE or first.number == 1:
        return sigmoid(-z.value if (negation := _negation(z)) is None else negation)
    return sigmoid(z.value) if first.inside(EXP) is z else None


def _halved(x: Expression) -> Expression | None:
    """z, if x is z / 2."""
    return x.args[0] if x.op is DIVIDE and x.args[1].number == 2 else x.beside(MULTIPLY, 0.5)


@ACTIVATIONS.of(DIVIDE, MULTIPLY)
def _sigmoid_from_tanh(step: Expression) -> Value:
    """(1 + tanh(z / 2)) / 2."""
    z = (x := _halved(step)) and (x := x.beside(ADD, 1)) and (x := x.inside(TANH)) and _halved(x)
    return z and sigmoid(z.value)


@ACTIVATIONS.of(DIVIDE)
def _tanh(step: Expression) -> Value:
    """(exp(z) − exp(−z)) / (exp(z) + exp(−z))."""
    top, bottom = step.args
    if top.op is SUBTRACT and bottom.op is ADD and top.args in bottom.either_way():
        z, minus_z = (part.inside(EXP) for part in top.args)
        if z and minus_z and minus_z.inside(NEGATIVE) is z:
            return np.tanh(z.value)
    return None


def _compares_with_zero(condition: Expression, z: Expression, comparisons: tuple[Op, Op]) -> bool:
    """Whether `condition` compares `z` with 0 by one of `comparisons`."""
    condition = condition.inside(CAST) or condition
    compared = condition.inside(*comparisons)
    return bool(compared and condition.args[1].number == 0 and traced(compared.value) is traced(z.value))


def _rectified(step: Expression) -> Expression | None:
    """z, if `step` is max(z, 0) in any spelling."""
    if step.op is WHERE:
        condition, yes, no = step.args
        if no.number == 0 and _compares_with_zero(condition, yes, _ABOVE):
            return yes
        return no if yes.number == 0 and _compares_with_zero(condition, no, _BELOW) else None
    if (total := _halved(step)) and total.op is ADD:
        return next((z for z, size in total.either_way() if size.inside(OPS[np.absolute]) is z), None)
    if step.op is MULTIPLY:
        return next((z for z, mask in step.either_way() if _compares_with_zero(mask, z, _ABOVE)), None)
    return step.inside(RELU) or step.beside(OPS[np.maximum], 0) or step.beside(AT_LEAST, 0)


@ACTIVATIONS.of(OPS[np.maximum], AT_LEAST, WHERE, MULTIPLY, DIVIDE)
def _relu(step: Expression) -> Value:
    """The spellings differ in their slope at 0, so they are all relu only if no entry is 0."""
    z = _rectified(step)
    return relu(z.value) if z and z.example.all() else None


@ACTIVATIONS.of(LOG, OPS[np.log1p])
def _softplus(step: Expression) -> Value:
    z = _exponent_beside_one(step.args[0]) if step.op is LOG else step.args[0].inside(EXP)
    return z and softplus(z.value)


@ACTIVATIONS.of(OPS[np.logaddexp])
def _softplus_from_logaddexp(step: Expression) -> Value:
    z = step.beside(OPS[np.logaddexp], 0)
    return z and softplus(z.value)


@ACTIVATIONS.of(ADD)
def _softplus_without_overflow(step: Expression) -> Value:
    """max(z, 0) + softplus(−|z|), perhaps with the − yz of a cross-entropy in between."""
    for head, tail in step.either_way():
        z = (x := tail.inside(SOFTPLUS)) and (x := x.inside(NEGATIVE)) and x.inside(OPS[np.absolute])
        if z and _rectified(head) is z:
            return softplus(z.value)
        if z and head.op is SUBTRACT and _rectified(head.args[0]) is z:
            return softplus(z.value) - head.args[1].value
    return None


def _binary_cross_entropy(step: Expression) -> Value:
    p, d = sigmoid(step.args[0].value), step.args[1].value
    return -(d * np.log(p) + (1 - d) * np.log(1 - p))


def late_formulas(op: Op | None) -> list[Rewrite]:
    """For the ops of SciPy and of nn, which exist only once the user has imported them."""
    expit = getattr(sys.modules.get("scipy.special"), "expit", None)
    of_nn = functools.partial(getattr, sys.modules.get(f"{PACKAGE}.nn.elementwise"))
    formulas: dict[Op | None, Rewrite] = {
        OPS.get(expit): lambda step: sigmoid(step.args[0].value),
        of_nn("_logistic_loss", None): _binary_cross_entropy,
        of_nn("_gated", None): lambda step: step.args[0].value * step.args[1].value,
        of_nn("_saturated", None): lambda step: step.args[0].value,
    }
    return [formulas[op]] if op and op in formulas else []
