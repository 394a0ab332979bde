"""Choosing the loops of one task: the axis to vectorise, what to transpose first, and the result's layout."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from ...core.op import Shape
from . import machine
from .expressions import IN_PLACE, Buffer, Call, DType, Expr, Ref, Task, dense_strides, load

TALL = 4096
"""An axis this long is likely to run over the data, and to be the one that most steps share."""
NEARBY = 4
"""Entries up to this far apart, such as a pixel's colours, are loaded together and then picked out."""


def lanes(dtypes: Iterable[DType], length: int) -> int:
    """The vector width for a loop: as wide as the machine's, but a power of two within the length."""
    itemsize = max((dtype.itemsize for dtype in dtypes if dtype.kind == "f"), default=8)
    return min(machine.host().vector_bytes // itemsize, 1 << length.bit_length() - 1)


class Planner:
    """Collects the program's work, in order."""

    def __init__(self) -> None:
        self.work: list[Task | Call] = []
        self._packed: defaultdict[Buffer, dict[Any, Ref]] = defaultdict(dict)

    def forget_copies(self, buffer: Buffer) -> None:
        """`buffer` is about to change, so later tasks must not use the packed copies made of it so far."""
        self._packed.pop(buffer, None)

    def compute(
        self,
        shape: Shape,
        value: Expr,
        how: str = "set",
        reduced: Collection[int] = (),
        order: Sequence[int] | None = None,
        target: Ref | None = None,
        at: Expr | None = None,
        addend: Ref | None = None,
    ) -> Ref:
        """Add a task. Without a `target`, its result goes to a new buffer, laid out in `order` if that is given."""
        axes = [axis for axis, n in enumerate(shape) if n != 1]
        kept = [axis for axis in axes if axis not in reduced]
        if target is None and (order is not None or len(kept) < 2):
            target = _allocate(value.dtype, shape, [axis for axis in order or kept if axis in kept])
        if len(axes) > 1:
            refs = {*value.loads, *(at.loads if at else ())}
            offsets = [offset for _, offset in value.gathers] + ([at] if at else [])

            def cost(axis: int) -> float:
                scattered = sum(any(ref.strides[axis] for ref in offset.loads) for offset in offsets)
                penalty = 3 * scattered * math.prod(shape)
                if how == "running":  # follow the result's layout
                    return abs(target.strides[axis]) if target else 0
                return self._cost(shape, axis, value, how, refs, reduced, target) + penalty

            vector = min(axes[::-1], key=cost)
            if any(self._packing_pays(ref, shape, vector) for ref in refs):
                value = value.viewed(lambda ref: self._pack(ref, shape, vector, value))
            full = [ref for ref in (target, *value.loads) if ref and all(ref.strides[axis] for axis in axes)]
            axes.sort(key=lambda axis: (axis == vector, -abs(full[0].strides[axis]) if full else 0))
        if target is None:
            target = _allocate(value.dtype, shape, [axis for axis in axes if axis in kept])
        others = [addend] if addend else at.loads if at else []
        lengths, loops = _coalesced(shape, axes, [target, *value.loads, *others], reduced)
        is_reduced = tuple([axis in reduced for axis in loops])
        if how not in IN_PLACE and not any(is_reduced):
            how = "set"
        self.work.append(Task(lengths, loops, is_reduced, target, value, how, at, addend))
        return target

    def _cost(
        self,
        shape: Shape,
        axis: int,
        value: Expr,
        how: str,
        refs: set[Ref],
        reduced: Collection[int],
        target: Ref | None,
    ) -> float:
        """Roughly the instructions that the task takes if `axis` is the one vectorised."""
        points = math.prod(shape)
        results = points // math.prod([shape[i] for i in reduced])
        guide = max([*refs, target] if target else refs, key=lambda ref: ref.span(shape), default=None)
        others = [i for i, n in enumerate(shape) if n != 1 and i != axis]
        others.sort(key=lambda i: -abs(guide.strides[i]) if guide else 0)
        length = _coalesced(shape, [*others, axis], [*refs, target] if target else list(refs), reduced)[0][-1]
        width = lanes([value.dtype, *(ref.buffer.dtype for ref in refs if ref.strides[axis])], length)
        cost = points / length * -(-length // width) * (value.cost + (0.25 if reduced else 2))
        if (
            how == "accumulate" and length % width
        ):  # each row's last vector waits for the store that it overlaps
            cost += 24 * points / length
        for ref in refs:
            if abs(ref.strides[axis]) > 1:
                stride = ref.strides[axis]
                gathering = 2 * points * (stride / width if 1 < stride <= min(NEARBY, width) else 1)
                cost += min(gathering, self._packing_cost(ref, shape, axis))
        if axis in reduced:  # a product in this form has no operand that one load can serve to all lanes
            is_product = sum(8 * ref.span(shape) <= points for ref in refs if ref.strides[axis]) > 1
            return cost * (1.4 if is_product else 1) + 8 * results
        if target:
            return cost + (3 * results if abs(target.strides[axis]) > 1 else 0)
        last = max(i for i, n in enumerate(shape) if n != 1 and i not in reduced)
        # Later steps are likely to meet arrays in C order, unless their rows are too short for vectors too.
        unusual = axis != last and shape[last] >= width and not (guide and guide.span(shape) == points)
        return cost + (2 * results if unusual else 0)

    def _packing_cost(self, ref: Ref, shape: Shape, axis: int) -> float:
        if _pack_key(ref, shape, axis) in self._packed[ref.buffer]:
            return 0
        shared = ref.buffer.readers if ref.span(shape) == ref.buffer.size and ref.buffer.readers > 4 else 1
        return (2 * ref.span(shape) + 200) / shared

    def _packing_pays(self, ref: Ref, shape: Shape, axis: int) -> bool:
        reused = 2 * ref.span(shape) < math.prod(shape)
        return (
            abs(ref.strides[axis]) > 1 and reused and self._packing_cost(ref, shape, axis) < math.prod(shape)
        )

    def _pack(self, ref: Ref, shape: Shape, axis: int, value: Expr) -> Ref:
        """A copy of a much-read operand, in which the vectorised axis is contiguous."""
        if not self._packing_pays(ref, shape, axis) or ref in dict(value.gathers):
            return ref
        key, copies = _pack_key(ref, shape, axis), self._packed[ref.buffer]
        axes = [i for i, stride in enumerate(ref.strides) if stride and i != axis] + [axis]
        if key not in copies:
            lengths = tuple([shape[i] for i in axes])
            copies[key] = self.compute(lengths, load(ref.along(axes)), order=range(len(axes)))
        return copies[key].along([axes.index(i) if i in axes else None for i in range(len(shape))])


def _pack_key(ref: Ref, shape: Shape, axis: int) -> Any:
    others = tuple([(shape[i], stride) for i, stride in enumerate(ref.strides) if stride and i != axis])
    return ref.offset, others, shape[axis], ref.strides[axis]


def _allocate(dtype: DType, shape: Shape, order: list[int]) -> Ref:
    return Ref(Buffer(dtype, math.prod([shape[axis] for axis in order])), 0, dense_strides(shape, order))


def _coalesced(
    shape: Shape, axes: list[int], refs: list[Ref], reduced: Collection[int]
) -> tuple[Shape, list[int]]:
    """Join neighbouring axes that every ref steps through as one. Returns the loops' lengths and axes."""
    lengths: list[int] = []
    loops: list[int] = []
    for axis in axes:
        outer = loops[-1] if loops else None
        if (
            outer is not None
            and (outer in reduced) == (axis in reduced)
            and not (shape[axis] >= TALL and lengths[-1] < TALL)  # stages will want to cut this axis alone
            and all(ref.strides[outer] == ref.strides[axis] * shape[axis] for ref in refs)
        ):
            lengths[-1] *= shape[axis]
            loops[-1] = axis
        else:
            lengths.append(shape[axis])
            loops.append(axis)
    return tuple(lengths), loops
