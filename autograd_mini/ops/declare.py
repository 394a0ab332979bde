"""What an op can tell `vmap` and the compiler, besides its kind."""

import functools
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from ..array.tensor import Tensor
from ..core.op import Function, Op, Plan, Value
from ..core.tensor import operand

AnyOp = TypeVar("AnyOp", bound=Op)

BATCH_RULES: WeakKeyDictionary[Op, Function] = WeakKeyDictionary()


class Composite(Op):
    """An op whose `forward` is in NumPy spelling too, so the compiler can use the ops that it is made of."""


class ToldWhatIsWanted(Op):
    """An op whose joint rule takes one more argument, before `g`: the positions of the shares that are needed."""

    reads_output = True

    def plan(self, wanted: str) -> Plan:
        rule: Any = self.rules[0]
        positions = [i for i, flag in enumerate(wanted) if flag == "+"]
        return Plan(
            [(0, functools.partial(rule, positions))], self.reads_output, list(range(len(wanted))), []
        )


def batched_by(op: AnyOp, rule: Function) -> AnyOp:
    """Give `op` a rule for `vmap`, if its kind does not say how to run it on a batch.

    It is called as `rule(size, batched, *args, **kwargs)`. `batched` has a flag for each argument, and those
    that are flagged have the batch as their first axis. So must the result.
    """
    BATCH_RULES[op] = rule
    return op


def not_offered(what: str) -> Function:
    """The rule for a derivative that exists, but that we do not compute."""

    def rule(*_args: Value, **_kwargs: Any) -> Value:
        raise NotImplementedError(
            f"The derivative of {what} is not offered. To fit it, write its rule with ag.defop or ag.custom_vjp."
        )

    return rule


def array(value: Any) -> Value:
    """`value` as something with a shape and a dtype: a Tensor, an ndarray or a NumPy scalar."""
    if isinstance(value, Tensor) or (
        type(value) is np.ndarray and value.dtype.kind in "fib" and value.dtype.isnative
    ):
        return value
    value = operand(value)
    return value if hasattr(value, "dtype") else np.asarray(value)
