"""Ops with several outputs, such as `eigh`.

To the rest of the engine, such an op has one value: a `Bundle`. Each output is then an op that takes one
part of it. Going backwards, the parts' cotangents gather at the bundle, so the op's rule runs just once.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..array.layers import outline
from ..array.tensor import Tensor
from ..core.graph import Cotangent, Node, Shares, dense
from ..core.op import Function, Kind, Op, Value
from ..core.tensor import IMMUTABLE, apply
from .declare import batched_by
from .selection import TakesSelections, pull_jointly


class Bundle(tuple[Value, ...]):
    """The outputs of one op. `notes` is whatever else the op wants to keep for its rule."""

    shape, dtype = (), np.dtype(object)
    notes: Any = None


IMMUTABLE.add(Bundle)


class Several(Op):
    """An op whose `function` returns a tuple of arrays. Call it through `parts(apply(op, ...))`.

    Its rule is `rule(gs, bundle, *args, **kwargs)`, and returns a share for each argument. `gs` has a
    cotangent for each output, or None for one that was not used. `parts(bundle)` gives the outputs.
    """

    def __init__(self, name: str, kind: Kind, function: Function, rule: Function) -> None:
        def forward(*args: Value, **kwargs: Any) -> Value:
            return bundled(function(*args, **kwargs))

        super().__init__(name, kind, forward, (rule,), joint=True)
        self.function = function


def bundled(outputs: Sequence[Value]) -> Value:
    """The opposite of `parts`."""
    if type(outputs) is Bundle:
        return outputs
    return apply(BUNDLE, *outputs) if any(isinstance(out, Tensor) for out in outputs) else Bundle(outputs)


def parts(bundle: Value) -> tuple[Value, ...]:
    """The separate outputs in the result of an op that has several."""
    examples = outline(bundle)
    return tuple(
        apply(
            PART if example.dtype.kind in "fc" else PART_WITHOUT_SLOPE, bundle, index=i, count=len(examples)
        )
        for i, example in enumerate(examples)
    )


def or_zeros(gs: Sequence[Value], outputs: Sequence[Value]) -> list[Value]:
    """The cotangents of `outputs`, with zeros for those that were not used."""
    return [np.zeros(out.shape, out.dtype) if g is None else g for g, out in zip(gs, outputs)]


class Gathered(Cotangent):
    """The cotangent of a bundle: those that its parts have received so far."""

    shape, dtype = Bundle.shape, Bundle.dtype

    def __init__(self, count: int, received: dict[int, Value]) -> None:
        self.count, self.received = count, received

    def __add__(self, other: "Gathered") -> "Gathered":
        for index, g in other.received.items():
            self.received[index] = self.received[index] + g if index in self.received else g
        return self

    def unbroadcast(self, shape: object, dtype: object) -> "Gathered":
        return self

    def pull(self, node: Node) -> Shares:
        gs = [self.received.get(index) for index in range(self.count)]
        return pull_jointly(node, gs if isinstance(node.op, TakesSelections) else list(map(dense, gs)))


def _part(bundle: Bundle, index: int, count: int) -> Value:
    return bundle[index]


def _gather(g: Value, _y: Value, _bundle: Value, index: int, count: int) -> list[Gathered]:
    return [Gathered(count, {index: g})]


def _same_on_a_batch(op: Op) -> Op:
    """The parts of a batched bundle are batches."""
    return batched_by(op, lambda _size, _batched, bundle, **kwargs: apply(op, bundle, **kwargs))


PART = _same_on_a_batch(TakesSelections("part", Kind.OPAQUE, _part, (_gather,), joint=True))
PART_WITHOUT_SLOPE = _same_on_a_batch(Op("part", Kind.OPAQUE, _part))
BUNDLE = TakesSelections("bundle", Kind.OPAQUE, lambda *outs: Bundle(outs), (lambda gs, *_: gs,), joint=True)


# `vmap` runs an opaque op on each example in turn. These two ops join the bundles, and take them apart again.


def _stacked(*bundles: Bundle) -> Bundle:
    batch = Bundle(map(np.stack, zip(*bundles)))
    batch.notes = bundles
    return batch


def _unstack(gs: list[Value], _y: Value, *_bundles: Value) -> list[Gathered]:
    used = {index: g for index, g in enumerate(gs) if g is not None}
    return [Gathered(len(gs), {index: g[i] for index, g in used.items()}) for i in range(len(_bundles))]


STACK_BUNDLES = Several("stack_bundles", Kind.OPAQUE, _stacked, _unstack)
EXAMPLE_OF_BUNDLE = Op("example", Kind.OPAQUE, lambda batch, index: batch.notes[index])
"""One example's bundle. It needs no rule: an op that takes a bundle reads only its `notes`, which have no slope."""
