"""The mode under which `explain` traces a function."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....array.layers import layers_of, peek
from ....core.graph import Node, Shares, dense
from ....core.modes import Apply, Mode, Pull
from ....core.op import Kind, Op, Value
from ....core.tensor import Tensor, apply, wrap
from ....ops.activations import RELU, SIGMOID, SOFTPLUS
from ....ops.basic import restored
from ....ops.elementwise import cast
from ....ops.indexing import INDEX
from ....ops.softmax import CROSS_ENTROPY, LOG_SOFTMAX, LOGSUMEXP, ONE_HOT, SOFTMAX
from ....ops.ufuncs import CLIP
from ...program import Var
from ..naming import Observer, traced
from .activations import ACTIVATIONS, late_formulas
from .arithmetic import ARITHMETIC
from .cancelling import Cancellation
from .cases import CASES, inside_the_support
from .constants import Constants
from .expressions import Expression, Expressions, example, is_variable, uniform
from .images import Images
from .labels import LABELS, NONZERO
from .softmaxes import SOFTMAXES

KEPT_WHOLE = (
    *(
        op.name
        for op in (SOFTMAX, LOG_SOFTMAX, LOGSUMEXP, CROSS_ENTROPY, ONE_HOT, SIGMOID, RELU, SOFTPLUS, CLIP)
    ),
    *("normal_cdf", "logistic_loss", "gated", "saturated"),  # nn's
    *("log_gamma", "digamma", "convolve_nd"),  # those of the SciPy drop-in
)
"""The composite ops that say more than their parts would."""
ROUGHLY = Op("roughly", Kind.ELEMENTWISE, lambda x: x, (lambda g, _y, _x: g,))
"""Marks a share in which a guard such as + 1e-9 has been neglected."""
TOLERANCE = 1e-4
"""How far such a share may be from the true one, as a part of its largest entry."""


class Textbook(Mode):
    def __init__(self, seen: Observer) -> None:
        self.seen, self.constants = seen, Constants(seen)
        self.expressions = Expressions(seen.backward_steps)
        self.images = Images(self.expressions)
        self.is_busy = False  # with an op, which then comes by again for each layer below
        self.revealed = 0  # how many of the observer's conditions have been taken in

    def apply(self, op: Op, args: Sequence[Value], kwargs: dict[str, Any], proceed: Apply) -> Value:
        nodes = [part._node for arg in args for part in layers_of(arg)]
        is_batched = not all(isinstance(node, Node | Var) for node in nodes)
        if is_batched or not (nodes or (op is ONE_HOT and not self.is_busy)):
            return proceed(op, args, kwargs)
        was_busy = self.is_busy
        if not was_busy:
            self.images.notice_a_call()
            args = self._with_constants_traced(op, args)
        self.is_busy = True
        try:
            out = proceed(op, args, kwargs)
        finally:
            self.is_busy = was_busy
        if not isinstance(out, Tensor) or not traced(out) or out.dtype.kind not in "biuf":
            return out
        step = self.expressions.record(op, args, kwargs, out)
        return out if was_busy else self._in_place_of(out, self._plainest(step))

    def _with_constants_traced(self, op: Op, args: Sequence[Value]) -> list[Value]:
        for tensor in self.seen.revealed[self.revealed :]:
            self.constants.add(example(tensor), tensor)
        self.revealed = len(self.seen.revealed)
        if (
            op is INDEX
            and self.seen.revealed
            and (mask := self.seen.revealed[-1]).dtype == bool
            and mask.shape
        ):
            places = np.nonzero(example(mask))
            if len(places) == len(args) - 1 and all(map(np.array_equal, places, map(example, args[1:]))):
                return [args[0], *(apply(NONZERO, mask, axis=axis) for axis in range(mask.ndim))]
        if op.kind is Kind.ELEMENTWISE:
            args = [_as_number(arg, args) for arg in args]
        return [self._traced(arg, even_if_uniform=op is ONE_HOT) for arg in args]

    def _traced(self, arg: Value, even_if_uniform: bool) -> Value:
        if is_variable(arg):
            return arg
        array = example(arg)
        if not even_if_uniform and (array.size <= 1 or uniform(array) is not None):
            return arg
        tensor = self.constants.of(array)
        self.expressions.of(tensor).is_constant = True
        return tensor

    def _plainest(self, step: Expression) -> Value:
        tables = [*[CASES] * step.is_backward, ARITHMETIC, ACTIVATIONS, SOFTMAXES, LABELS]
        rewrites = [rewrite for table in tables for rewrite in table.get(step.op, [])]
        with np.errstate(all="ignore"):  # as written in a textbook, it may overflow
            for rewrite in (self.images.as_one_step, inside_the_support, *rewrites, *late_formulas(step.op)):
                if (value := rewrite(step)) is not None:
                    value = cast(value, step.example.dtype)
                    return value if value.shape == step.shape else np.broadcast_to(value, step.shape)
        return step.value

    def _in_place_of(self, out: Tensor, value: Value) -> Value:
        """`value`, but with the very numbers of `out`, so that the function goes on as it always would."""
        if not layers_of(value):
            return value
        if isinstance(value._node, Node) and not value._node.parents:
            return out  # a copy of an argument may be written to, unlike the argument
        result = peek(out)
        for part in reversed(layers_of(value)):
            result = wrap(result, part._node)
        self.expressions.of(value).value = result
        return wrap(result._value, result._node, type(out))

    def pull(self, node: Node, g: Value, proceed: Pull) -> Shares:
        """A dense cotangent has no mask, so there is none to keep track of."""
        if node.dtype == object:  # the outputs of one op, together
            return proceed(node, g)
        with np.errstate(all="ignore"):
            g = dense(g)
            shares = proceed(node, g)
            if node.op is LOGSUMEXP:  # without the rule's shift, which only guards against overflow
                (x,), axis = node.args, node.kwargs["axis"]
                g, y = (restored(value, x.shape, axis) for value in (g, node.output))
                return [(node.parents[0], g * np.exp(x - y))]
            if node.op in (SOFTMAX, SIGMOID) and traced(g) and traced(node.output):
                ((parent, share),) = shares
                return [(parent, self._cancelled(node.output, g, share))]
            return shares

    def _cancelled(self, p: Value, g: Value, share: Value) -> Value:
        cancellation = Cancellation(self.expressions, self.expressions.of(p))
        short = cancellation.share(self.expressions.of(g))
        if short is None:
            return share
        self.seen.hinted[p._node] = "p"
        if cancellation.is_exact:
            return short
        error = np.max(np.abs(example(short) - example(share)))
        return apply(ROUGHLY, short) if error <= TOLERANCE * np.max(np.abs(example(share))) else share


def _as_number(arg: Value, operands: Sequence[Value]) -> Value:
    """A constant such as [[1]] as a plain number, if another operand has as many axes."""
    if is_variable(arg) or not np.ndim(arg) or np.size(arg) != 1:
        return arg
    is_covered = any(is_variable(other) and other.ndim >= np.ndim(arg) for other in operands)
    return example(arg).flat[0] if is_covered else arg
