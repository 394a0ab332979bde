"""What an operation is, and the registry in which a Tensor finds one.

Backprop by hand has one δ rule for each layer. Here each operation y = f(a, b) has one rule for each
argument. A rule is given g = ∂loss/∂y, called the *cotangent* of y, and returns the argument's *share*:
this op's contribution to ∂loss/∂a. For y = a * b, the share of a is g * b.
This is the chain rule, as a vector-Jacobian product.
"""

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
    """How an op's output depends on its inputs. Reverse mode has no need of this, but code above it has."""

    ELEMENTWISE = enum.auto()
    REDUCTION = enum.auto()  # takes `axis`, a sorted tuple, and `keepdims`
    ALONG_AXIS = enum.auto()  # takes `axis`, an int, and works on each line along it separately
    REARRANGEMENT = enum.auto()  # only moves, repeats or adds up entries
    PRODUCT = enum.auto()
    MATRIX = enum.auto()  # works on the last two axes of each argument, and broadcasts the others
    OPAQUE = enum.auto()  # none of these


@dataclass(slots=True)
class Plan:
    """What the backward pass will need of one call of an op."""

    rules: list[tuple[int, Function]]  # each with the position of its argument
    reads_output: bool
    read: list[int]  # the positions of the arguments whose numbers the rules read
    unread: list[int]


@dataclass(eq=False)
class Op:
    """A forward function and, for each argument, a rule that is called as `rule(g, output, *args, **kwargs)`.

    A rule of None means that no gradient flows to that argument. Rules need not undo broadcasting.
    To save memory, a rule puts an underscore before each parameter whose numbers it does not read, and that
    value is not saved. The rule's own argument then arrives as its node, which still has `shape` and `dtype`.
    """

    name: str
    kind: Kind
    forward: Function
    rules: tuple[Function | None, ...] = ()
    symbol: str | None = None  # Python's operator for it, if there is one
    joint: bool = False  # one rule returns the shares of all the arguments, as concatenate's does
    plans: dict[str, Plan] = field(default_factory=dict, init=False, repr=False)

    def plan(self, wanted: str) -> Plan:
        """What the backward pass will need. `wanted` is "+-" if only the first of two arguments needs a gradient."""
        rules = [(i, rule) for i, rule in enumerate(self.rules) if rule and (self.joint or wanted[i] == "+")]
        reads = [_reads(rule, len(wanted)) for _, rule in rules]
        plan = Plan(rules, any(read[0] for read in reads), [], [])
        for i in range(len(wanted)):
            (plan.read if any(read[1 + i] for read in reads) else plan.unread).append(i)
        if len(wanted) <= 4:  # longer lists of arguments rarely come again
            self.plans[wanted] = plan
        return plan


def _reads(rule: Function, count: int) -> list[bool]:
    """Whether `rule` reads the output, and each of `count` arguments, going by its parameters' names."""
    code = rule.__code__
    names = code.co_varnames[1 : code.co_argcount]
    if code.co_flags & inspect.CO_VARARGS:  # the name after the star stands for all the rest
        names += (code.co_varnames[code.co_argcount + code.co_kwonlyargcount],) * (1 + count)
    return [not name.startswith("_") for name in names]


OPS: dict[object, Op] = {}
"""The op behind each NumPy ufunc, such as `np.add`, and behind `np.sum`."""

FUNCTIONS: dict[object, Function] = {}
"""Our version of each other NumPy function. It tidies its arguments, and applies one op or several."""
