"""The ways in which people spell softmax, its logarithm and logsumexp."""

import numpy as np

from ....core.op import Shape, Value
from ....ops.basic import ADD, DIVIDE, EXP, LOG, MULTIPLY, NEGATIVE, SUBTRACT, SUM, TRANSPOSE
from ....ops.elementwise import CAST
from ....ops.reductions import MAX
from ....ops.softmax import CROSS_ENTROPY, LOG_SOFTMAX, LOGSUMEXP, ONE_HOT, SOFTMAX, logsumexp, softmax
from .expressions import Expression, Rewrites, reduced_axis, shaped
from .labels import choice_in

SOFTMAXES = Rewrites()


def _lines_up(total: Expression, shape: Shape, axis: int) -> bool:
    """Whether broadcasting brings each line of an array of `shape` its own total. A lost keepdims does not."""
    padded = (1,) * (len(shape) - len(total.shape)) + total.shape
    return padded == (*shape[:axis], 1, *shape[axis + 1 :])


@SOFTMAXES.of(DIVIDE)
def _softmax(step: Expression) -> Value:
    """exp(z) / Σ exp(z), also as (exp(z).T / Σ exp(z)).T."""
    top, bottom = step.args
    total = bottom.unshaped()
    powers = total.inside(SUM)
    if not powers or powers.op is not EXP or (axis := reduced_axis(total)) is None:
        return None
    if top is powers and _lines_up(bottom, top.shape, axis):
        return softmax(powers.args[0].value, axis)
    if (
        top.inside(TRANSPOSE) is powers
        and top.kwargs["axes"] == (1, 0)
        and _lines_up(bottom, top.shape, 1 - axis)
    ):
        return softmax(powers.args[0].value, axis).T
    return None


def _shift(x: Expression, axis: int) -> Expression | None:
    """m, if x is z − m for a maximum m that is the same all along `axis`."""
    if x.op is not SUBTRACT or x.args[0].shape != x.shape:
        return None
    m = x.args[1]
    return m if m.unshaped().op is MAX and m.is_constant_along(axis, len(x.shape)) else None


@SOFTMAXES.of(SOFTMAX)
def _softmax_of_plain_logits(step: Expression) -> Value:
    """A shift changes nothing, and a transpose can wait."""
    (x,), axis = step.args, step.kwargs["axis"]
    if _shift(x, axis):
        return softmax(x.args[0].value, axis)
    if x.op is TRANSPOSE and x.kwargs["axes"] == (1, 0):
        return softmax(x.args[0].value, 1 - axis).T
    return None


def _total(x: Expression, axis: int, depth: int = 5) -> float | None:
    """What each line of x adds up to, if x is a combination of probabilities such as (p − d) / 5."""
    if x.op in (SOFTMAX, ONE_HOT):
        return 1 if x.kwargs["axis"] == axis else None
    if not depth or x.op not in (ADD, SUBTRACT, NEGATIVE, MULTIPLY, CAST):
        return None
    totals = [_total(arg, axis, depth - 1) if arg.shape == x.shape else None for arg in x.args]
    if x.op is MULTIPLY:
        pairs = zip(totals, (arg.number for arg in x.args[::-1]))
        return next(
            (total * number for total, number in pairs if total is not None and number is not None), None
        )
    if None in totals or (x.op is CAST and x.example.dtype.kind != "f"):
        return None
    total: float = x.op.forward(*totals, **x.kwargs)
    return total


@SOFTMAXES.of(SUM)
def _probabilities_add_up_to_one(step: Expression) -> Value:
    axes = step.kwargs["axis"]
    total = _total(step.args[0], axes[0]) if len(axes) == 1 else None
    return None if total is None else np.full(step.shape, total, step.example.dtype)[()]


@SOFTMAXES.of(LOG)
def _logsumexp(step: Expression) -> Value:
    total = step.args[0].unshaped()
    z = (powers := total.inside(SUM)) and powers.inside(EXP)
    return z and shaped(logsumexp(z.value, **total.kwargs), step.shape)


@SOFTMAXES.of(ADD)
def _logsumexp_shifted_back(step: Expression) -> Value:
    """logsumexp(z − m) + m."""
    for first, m in step.either_way():
        total = first.unshaped()
        if total.op is LOGSUMEXP and first.shape == step.shape and (axis := reduced_axis(total)) is not None:
            x = total.args[0]
            shift = _shift(x, axis)
            one_each = m.shape == first.shape and shift and _lines_up(shift, x.shape, axis)
            if shift and shift.unshaped() is m.unshaped() and (one_each or m.example.size == 1):
                return shaped(logsumexp(x.args[0].value, **total.kwargs), step.shape)
    return None


@SOFTMAXES.of(SUBTRACT, ADD)
def _log_softmax(step: Expression) -> Value:
    """z − logsumexp(z) or its negative, for all of z or for the entries that labels pick from it."""
    first, second = step.args
    if step.op is SUBTRACT:
        readings = [(first, second, 1), (second, first, -1)]
    else:
        readings = [(x.args[0], other, -1) for x, other in step.either_way() if x.op is NEGATIVE]
    for part, normaliser, sign in readings:
        total = normaliser.unshaped()
        if total.op is not LOGSUMEXP or (axis := reduced_axis(total)) is None:
            continue
        (z,), choice = total.args, choice_in(part.unshaped())
        if part is z and _lines_up(normaliser, z.shape, axis):
            log_p = np.log(softmax(z.value, axis))
            return log_p if sign > 0 else -log_p
        if choice and choice.x is z and choice.axis == axis and part.shape == normaliser.shape:
            return sign * choice.of(np.log(softmax(z.value, axis)), part.shape)
    return None


@SOFTMAXES.of(LOG_SOFTMAX)
def _log_of_softmax(step: Expression) -> Value:
    return np.log(softmax(step.args[0].value, **step.kwargs))


@SOFTMAXES.of(EXP)
def _softmax_from_its_log(step: Expression) -> Value:
    p = step.args[0].inside(LOG)
    return p.value if p and p.op is SOFTMAX else None


@SOFTMAXES.of(CROSS_ENTROPY)
def _cross_entropy(step: Expression) -> Value:
    _, log_p, d = step.args
    return -np.sum(d.value * log_p.value, step.kwargs["axis"]) / step.kwargs["divisor"]
