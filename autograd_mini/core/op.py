"""The record of one operation, and the registry in which a Tensor finds it."""

import enum
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

Value: TypeAlias = Any
"""Whatever NumPy spelling runs on: an array, a number or a Tensor."""
Function: TypeAlias = Callable[..., Any]
Shape: TypeAlias = tuple[int, ...]


class Kind(enum.Enum):
    """How an op's output depends on its inputs: all that masks, `vmap` and the compiler need to know."""

    ELEMENTWISE = enum.auto()
    REDUCTION = enum.auto()  # takes `axis`, a sorted tuple, and `keepdims`
    ALONG_AXIS = enum.auto()  # takes `axis`, an int, and treats the other axes as a batch
    REARRANGEMENT = enum.auto()  # only moves, repeats or adds up entries
    PRODUCT = enum.auto()
    MATRIX = enum.auto()  # works on the last two axes of each argument and broadcasts the others
    OPAQUE = enum.auto()


Plan: TypeAlias = tuple[tuple[tuple[int, Function], ...], bool, tuple[int, ...], bool, bool]
"""For some tracked arguments: their (position, rule) pairs, whether those read the output, the arguments that
they do not read, and whether they read the first and the second."""


@dataclass(eq=False, slots=True)
class Op:
    """A forward function and, for each argument, a rule `vjp(g, out, *args, **kwargs)`.

    A rule of None means that no gradient flows to that argument. A rule's parameter that starts with
    an underscore is not saved: it arrives as None or, for the rule's own argument, as a stand-in with
    `shape`, `ndim` and `dtype`. Rules need not undo broadcasting or restore the dtype.
    """

    name: str
    kind: Kind
    forward: Function
    rules: tuple[Function | None, ...] = ()
    joint: bool = False  # one rule returns the cotangents of all arguments, however many
    composite: bool = False  # `forward` also runs on Tensors, so it can stand in for the op
    takes_masks: bool = False  # the joint rule gets a `Partial` cotangent as it is, and carries its mask on
    foreign: bool = False  # a user's op: nothing may be assumed from its name
    batch: Function | None = None  # `batch(size, batched, *args, **kwargs)`, where the kind does not say
    plans: dict[int, Plan] = field(default_factory=dict, init=False, repr=False)

    def plan(self, tracked: int, count: int) -> Plan:
        """Plan for `count` arguments, of which those in the bit set `tracked` are tracked."""
        rules = tuple(
            (i, rule) for i, rule in enumerate(self.rules) if rule and (self.joint or tracked >> i & 1)
        )
        reads = [_reads(rule, count) for _, rule in rules]
        unread = tuple(i for i in range(count) if not any(read[i + 1] for read in reads))
        plan = rules, any(read[0] for read in reads), unread, 0 not in unread, 1 not in unread
        if not self.joint and count == len(self.rules):
            self.plans[tracked] = plan
        return plan


def _reads(rule: Function, count: int) -> list[bool]:
    """Whether `rule` reads the output, and each of `count` arguments."""
    code = rule.__code__
    names = code.co_varnames[1 : code.co_argcount]
    if code.co_flags & inspect.CO_VARARGS:
        names += (code.co_varnames[code.co_argcount + code.co_kwonlyargcount],) * (count + 1)
    return [not name.startswith("_") for name in names[: count + 1]]


def passes(g: Value, *_others: Value) -> Value:
    """The rule of an argument that is added to the output as it is."""
    return g


OPS: dict[Any, Op] = {}
"""NumPy functions that are one op with the same arguments."""

FUNCTIONS: dict[Any, Function] = {}
"""NumPy functions, or (ufunc, method name) pairs, that are written in terms of ops."""

LOADERS: list[Callable[[], object]] = []
"""Called in turn when a function is not registered, so that rare families cost nothing at start-up."""
