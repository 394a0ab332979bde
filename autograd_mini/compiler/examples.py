"""The values of a trace. Small ones are computed at once, and large ones only if somebody needs the numbers.

Mostly nobody does, as the compiled program makes the first call too.
"""

import math
import weakref
from collections import deque
from typing import Any

import numpy as np

from ..array.layers import Deferred, computed
from ..core.modes import DEFAULT
from ..core.op import Op, Value
from ..core.tensor import IMMUTABLE
from ..ops.indexing import ASSIGN, INDEX
from .inference import inferred
from .program import Var

SMALL = 2048
"""Entries. Up to here, computing a result takes less time than inferring its shape."""
MAX_HELD_BYTES = 1 << 26
"""Steps that wait keep their arguments alive. When so much has been computed meanwhile, they wait no longer."""


class Waiting(Deferred):
    """The value of a step that has not run yet."""

    __slots__ = ("__weakref__", "args", "examples", "step", "value")

    def __init__(self, examples: "Examples", step: Var, args: list[Value], blank: Value) -> None:
        self.examples, self.step, self.args, self.blank = examples, step, args, blank
        self.shape, self.dtype = step.shape, step.dtype
        self.value: Value = None

    def compute(self) -> Value:
        if self.value is None:
            self.examples.catch_up(self)
        if self.value is None:
            raise RuntimeError("This Tensor was left behind by a call of jit that was interrupted.")
        return self.value


IMMUTABLE.add(Waiting)


class Examples:
    """The steps that wait. They run in their first order and then let go of their arguments, as eager ops do.

    So no step runs twice, and one whose value nobody holds any more never runs.
    """

    def __init__(self, may_wait: bool) -> None:
        self.may_wait = may_wait
        self.queue: deque[weakref.ref[Waiting]] = deque()
        self.held_bytes = 0

    def blank_for(self, op: Op, values: list[Value], kwargs: dict[str, Any]) -> Value:
        """What `op` will return, in outline, if it can wait and that is worth it. Otherwise None."""
        has_to_wait = hasattr(op, "bodies")  # a loop may be long, however small its values are
        largest = math.prod(kwargs["shape"]) if type(kwargs.get("shape")) is tuple else 0
        for value in values:
            if type(value) is np.ndarray:
                largest = max(largest, value.size)
            elif type(value) is Waiting:
                largest, has_to_wait = max(largest, value.step.size), has_to_wait or value.value is None
        if not self.may_wait or not (has_to_wait or largest > SMALL):
            return None
        blank = inferred(op, values, kwargs)
        return blank if has_to_wait or getattr(blank, "size", 0) > SMALL else None

    def defer(self, step: Var, values: list[Value], blank: Value) -> Waiting:
        # A constant is the trace's own copy, which the function cannot change.
        args = [value if arg.value is None else arg.value for arg, value in zip(step.args, values)]
        waiting = Waiting(self, step, args, blank)
        self.queue.append(weakref.ref(waiting))
        return waiting

    def kept(self, step: Var, value: Value) -> Value:
        """What to keep of a value that was computed at once. Later steps may hold it while they wait."""
        if type(value) is np.ndarray and value.base is None:
            self.held_bytes += value.nbytes
            if self.held_bytes > MAX_HELD_BYTES:
                self.catch_up()
        return _apart_from_its_base(step, value)

    def catch_up(self, last: Waiting | None = None) -> None:
        """Run the steps that wait, up to `last`. The function has moved on, so it is too late for warnings."""
        with np.errstate(all="ignore"):
            while self.queue and (last is None or last.value is None):
                if (waiting := self.queue[0]()) is not None and waiting.value is None:
                    step = waiting.step
                    assert step.op
                    out = DEFAULT.run(step.op.forward, *map(computed, waiting.args), **step.kwargs)
                    waiting.value, waiting.args = _apart_from_its_base(step, out), []
                self.queue.popleft()
        if not self.queue:
            self.held_bytes = 0

    def stop_waiting(self) -> None:
        self.may_wait = False
        self.catch_up()


def _apart_from_its_base(step: Var, out: Value) -> Value:
    """A view of one row would keep each version of an array that is being filled."""
    is_a_row = step.op is INDEX and step.args[0].op is ASSIGN and 8 * step.size < step.args[0].size
    return out.copy() if is_a_row else out
