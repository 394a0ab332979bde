"""From a program to tasks. Elementwise steps and views stay lazy expressions until something needs them stored."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...core.op import OPS, Kind, Op, Shape
from ...ops import indexing
from ...ops.basic import BROADCAST_TO, MATMUL, SUM, TRANSPOSE
from ...ops.cumulative import CUMSUM
from ...ops.indexing import pieces_of
from ...ops.reductions import ALL, ANY, MAX, MIN
from ...ops.several import PART, PART_WITHOUT_SLOPE
from ...ops.shapes import CONCATENATE, RESHAPE
from ..program import Program, Var
from . import views
from .expressions import (
    FLOAT32_TERMS,
    INDEX,
    Buffer,
    Call,
    Expr,
    Ref,
    converted,
    dense_strides,
    literal,
    load,
)
from .factorisations import FACTORED
from .forms import FORMULAS, scipy_formulas
from .formulas import supported
from .lookahead import added_products, by_columns, demands, has_short_rows, is_scaled_in_the_loop
from .loops import Planner

CHEAP = 10
"""An expression this cheap is recomputed by each step that uses it, unless it reads many arrays."""
MAX_COST = 150
BLAS_BYTES = 1 << 20
"""A product goes to BLAS, which blocks for the caches, if even the smallest of its three matrices is larger."""


class Lowering:
    def __init__(self, program: Program) -> None:
        self.forms: dict[Op, Callable[..., Expr | None]] = {**FORMS, **FORMULAS, **scipy_formulas()}
        self.planner = Planner()
        self.compute = self.planner.compute
        self.uses = Counter(arg for step in program.steps for arg in set(step.args))
        self.uses.update(program.outputs)
        self.orders, self.stored = demands(program)
        self.values: dict[Var, Expr] = {}
        self.calls: dict[Var, Call] = {}
        self.copied_by_columns: set[Var] = set()
        self.inputs = [
            self._array(var, range(var.ndim)[:: -1 if var.fortran else 1]) for var in program.inputs
        ]
        self.in_place = program.writes_in_place()
        self.overwritten = {step.args[0] for step in self.in_place}
        self.products = {  # these are postponed, so what they read must last
            step: product
            for step, product in added_products(program, self.uses).items()
            if self.overwritten.isdisjoint(product.args)
        }
        postponed = set(self.products.values())
        for step in program.steps:
            if step not in postponed:
                self._lower(step)
        self.outputs = [self._output(var) for var in program.outputs]

    def _array(self, var: Var, order: Sequence[int] | None = None) -> Buffer:
        buffer = Buffer(var.dtype, var.size, var)
        buffer.readers = self.uses[var]
        self.values[var] = load(Ref(buffer, 0, dense_strides(var.shape, order)))
        return buffer

    def value(self, var: Var) -> Expr:
        if var not in self.values:
            array = np.array(var.value, var.dtype, order="C")
            is_large = var.size > 1000 and var.dtype.kind == "f" and supported(var.dtype)
            if is_large and array.tobytes() == (array == 1).astype(var.dtype).tobytes():
                array = array == 1  # basis vectors and masks take an eighth of the room
            ref = Ref(Buffer(array.dtype, var.size, constant=array), 0, dense_strides(var.shape))
            self.values[var] = converted(load(ref), var.dtype)
        return self.values[var]

    def store(self, var: Var, order: Sequence[int] | None = None) -> Ref:
        """`var` in memory. An axis along which it only repeats takes no room, unless a layout is demanded."""
        value = self.value(var)
        return value.ref if value.ref and order is None else self._copy(var, order)

    def _copy(self, var: Var, order: Sequence[int] | None = None) -> Ref:
        value = self.value(var)
        order = self.orders.get(var) if order is None else order
        varies = [order is not None or any(ref.strides[i] for ref in value.loads) for i in range(var.ndim)]
        ref = self.compute(tuple([n if v else 1 for n, v in zip(var.shape, varies)]), value, order=order)
        self.values[var] = load(ref)
        return ref

    def _output(self, var: Var) -> Buffer:
        if not var.size or not supported(var.dtype):
            ref = self.store(var)
            self.planner.work.append(Call(_copying(var), [ref], result := Buffer(var.dtype, var.size, var)))
            return result
        if var.op is MATMUL and var in self.calls:  # BLAS has given it memory of its own
            return self.calls.pop(var).result
        found = self.value(var).ref
        fits = found and found.buffer.size == var.size and found[1:] == (0, dense_strides(var.shape))
        if not (found and fits) or found.buffer.array or found.buffer.constant is not None:
            found = self.compute(var.shape, self.value(var), order=range(var.ndim))
        found.buffer.array = var
        return found.buffer

    def _lower(self, step: Var) -> None:
        if step.op in (PART, PART_WITHOUT_SLOPE) and step.args[0] in self.calls:
            self.calls[step.args[0]].parts[step] = self._array(step)
            return
        value = self._product_plus(step) if step in self.products else None
        if value is None:
            value = self._native(step)
        if value is None:
            args = [arg.value if arg.value is not None else self.store(arg) for arg in step.args]
            self.calls[step] = Call(step, args, self._array(step))
            self.planner.work.append(self.calls[step])
            return
        self.values[step] = value
        doomed = [self.values[arg].loads[0].buffer for arg in step.args if arg in self.overwritten]
        if step not in self.in_place and any(ref.buffer in doomed for ref in value.loads):
            self._copy(step)
        elif not value.ref and (step in self.stored or self._worth_storing(step, value)):
            self.store(step)
        if ref := self.values[step].ref:
            ref.buffer.readers = max(ref.buffer.readers, self.uses[step])

    def _native(self, step: Var) -> Expr | None:
        """The step in its native form, or None to leave it to NumPy."""
        assert step.op
        # An op that runs a ufunc under other rules, such as the root in `std`, has that ufunc's form.
        form = self.forms.get(OPS.get(step.op.forward, step.op))
        if not form or not all(v.size and supported(v.dtype) and _fits_a_word(v) for v in (step, *step.args)):
            return None
        if step.op.kind is not Kind.ELEMENTWISE:
            return form(self, step, *step.args, **step.kwargs)
        is_narrow = step.dtype.kind in "iu" and step.dtype != INDEX
        if is_narrow and any(arg.weak and arg.value is None for arg in step.args):
            return None  # NumPy checks that the Python integer fits
        return form(step, [self.spread(arg, step.shape) for arg in step.args])

    def _worth_storing(self, var: Var, value: Expr) -> bool:
        if value.cost > MAX_COST or len(value.loads) > 12:
            return True
        if self.uses[var] < 2 or not value.cost:
            return False
        if value.gathers and has_short_rows(var):  # short rows are gathered entry by entry
            return True
        arrays = {ref.buffer for ref in value.loads if 2 * ref.span(var.shape) > var.size}
        return value.cost > CHEAP or len(arrays) > 2 or var.size == 1

    def spread(self, var: Var, shape: Shape) -> Expr:
        """`var` broadcast to `shape`, computed once for each of its own entries."""
        if var.shape == shape:
            return self.value(var)
        cost = self.value(var).cost
        if cost and var.size < math.prod(shape) and (var.size > 1 or cost > CHEAP):
            self.store(var)
        return views.broadcast(self.value(var), var.shape, shape)

    def _broadcast_to(self, step: Var, x: Var, shape: Shape) -> Expr:
        return self.spread(x, shape)

    def _transpose(self, step: Var, x: Var, axes: Shape) -> Expr:
        return self.value(x).viewed(lambda ref: ref.along(axes))

    def _reshape(self, step: Var, x: Var, shape: Shape) -> Expr:
        if not all(views.reshaped(ref, x.shape, shape) for ref in self.value(x).loads):
            self.store(x, range(x.ndim))
        return self.value(x).viewed(lambda ref: views.reshaped(ref, x.shape, shape) or ref)

    def _index(self, step: Var, x: Var, *indices: Var, key: Any) -> Expr:
        if key is not None:
            parts = views.ranges(x.shape, key)
            if x.op is None and self.uses[x] > 2 and step.size < x.size and x not in self.copied_by_columns:
                self._copy_by_columns(x, step)
            places = [ref for _, offset in self.value(x).gathers for ref in offset.loads]
            if any(views.sliced(ref, parts).span(step.shape) < ref.span(x.shape) for ref in places):
                self.store(x)  # or the indices that the slice leaves out would go unchecked
            return self.value(x).viewed(lambda ref: views.sliced(ref, parts))
        ref, offset = self._gathering(self.store(x), x.shape, indices, step.shape)
        return Expr("load", x.dtype, (offset,), ref)

    def _copy_by_columns(self, x: Var, part: Var) -> None:
        """Copy a table whose columns are read one by one, so that each is contiguous."""
        if (order := by_columns(x.shape)) and x.shape[order[-1]] in part.shape and not x.fortran:
            self.copied_by_columns.add(x)
            self._copy(x, order)

    def _gathering(self, ref: Ref, source: Shape, indices: Sequence[Var], shape: Shape) -> tuple[Ref, Expr]:
        """A view and a bounds-checked offset that together give `source[indices]`, of `shape`."""
        leading = len(shape) - len(source) + len(indices)
        axes = [*range(leading), *[None] * (len(shape) - leading)]
        terms = []
        for index, n, stride in zip(indices, source, ref.strides):
            place = self.spread(index, shape[:leading]).viewed(lambda ref: ref.along(axes))
            place = Expr("bounded", INDEX, [converted(place, INDEX)], (n, True))
            terms.append(Expr("multiply", INDEX, (place, literal(stride, INDEX))))
        return Ref(ref.buffer, ref.offset, (0,) * leading + ref.strides[len(indices) :]), _total(terms)

    def _reduce(self, step: Var, x: Var, axis: Shape, keepdims: bool, how: str) -> Expr:
        how = {"maximum": "or", "minimum": "and"}.get(how, how) if step.dtype == bool else how
        kept = [i for i in range(x.ndim) if keepdims or i not in axis]
        order = [kept[i] for i in self.orders[step]] if step in self.orders else None
        return load(self.compute(x.shape, converted(self.value(x), step.dtype), how, axis, order).along(kept))

    def _cumsum(self, step: Var, x: Var, axis: int) -> Expr:
        if self.value(x).cost > CHEAP:  # the sum may have to go one entry at a time
            self.store(x)
        target = Ref(Buffer(step.dtype, step.size), 0, dense_strides(step.shape, self.orders.get(step)))
        return load(
            self.compute(step.shape, converted(self.value(x), step.dtype), "running", [axis], target=target)
        )

    def _product_plus(self, step: Var) -> Expr | None:
        """Have a product's kernel add the bias or running total too, if that is in memory."""
        product = self.products[step]
        addend = self.spread(step.args[step.args[0] is product], step.shape).ref
        if step in self.orders:
            self.orders[product] = self.orders[step]
        value = addend and self._matmul(product, product.args[0], product.args[1], addend)
        if value is None:
            self._lower(product)
        return value

    def _matmul(self, step: Var, a: Var, b: Var, addend: Ref | None = None) -> Expr | None:
        m, k, n = a.shape[-2] if a.ndim > 1 else 1, a.shape[-1], b.shape[-1] if b.ndim > 1 else 1
        if step.dtype == bool or min(m * k, k * n, m * n) * step.dtype.itemsize > BLAS_BYTES:
            return None
        batch = step.shape[: step.ndim - (a.ndim > 1) - (b.ndim > 1)]

        def operand(x: Var, last_axes: list[int | None]) -> Expr:
            is_fused = is_scaled_in_the_loop(x, step) and self.value(x).cost <= 2  # a cast and a product
            if x.size < math.prod(batch) * m * n * k and not is_fused:
                self.store(x)
            own = max(x.ndim - 2, 0)
            axes = [*[None] * (len(batch) - own), *range(own), *last_axes]
            return converted(self.value(x).viewed(lambda ref: ref.along(axes)), step.dtype)

        left = operand(a, [-2 if a.ndim > 1 else None, -1, None])
        right = operand(b, [None, -2, -1] if b.ndim > 1 else [None, -1, None])
        both_large = min(m, n) > 8 and min(m, n) * k * step.dtype.itemsize > BLAS_BYTES
        if both_large and all(ref.strides[-2] == 1 for ref in (*left.loads, *right.loads)):
            return None  # one of two large operands would have to be transposed first
        rank = len(batch)
        kept = [*range(rank), *[rank] * (a.ndim > 1), *[rank + 2] * (b.ndim > 1)]
        order = [kept[i] for i in self.orders[step]] if step in self.orders else None
        product = Expr("multiply", step.dtype, (left, right))
        addend = addend and addend.along([*range(rank + 1), None, rank + 1])
        return load(
            self.compute((*batch, m, k, n), product, "add", [rank + 1], order, addend=addend).along(kept)
        )

    def _blank(self, step: Var, like: Var, in_slices: bool = True) -> Ref:
        """A buffer to fill piece by piece, laid out as demanded, or else as the piece `like` is."""
        order = self.orders.get(step)
        if in_slices and has_short_rows(like) and (columns := by_columns(step.shape)):
            order = columns  # copying it to another layout afterwards costs less than filling short rows
        full = [ref for ref in self.value(like).loads if ref.span(like.shape) == like.size]
        if order is None and full and like.ndim == step.ndim and like.size > 256:
            order = sorted(range(step.ndim), key=lambda axis: -(abs(full[0].strides[axis]) or math.inf))
        return Ref(Buffer(step.dtype, step.size), 0, dense_strides(step.shape, order))

    def _fill(self, target: Ref, parts: list[Any], x: Var, how: str = "set") -> None:
        shape = views.sliced_shape(parts)
        value = converted(self.spread(x, shape), target.buffer.dtype)
        self.compute(shape, value, how, target=views.sliced(target, parts))

    def _concatenate(self, step: Var, *parts: Var, axis: int, ends: Shape) -> Expr:
        target = self._blank(step, parts[0])
        for part, end in zip(parts, ends):
            key = (*[slice(None)] * axis, slice(end - part.shape[axis], end))
            self._fill(target, views.ranges(step.shape, key), part)
        return load(target)

    def _assign(self, step: Var, x: Var, value: Var, *indices: Var, key: Any) -> Expr | None:
        if key is not None and 0 in views.sliced_shape(views.ranges(x.shape, key)):
            return None
        if step in self.in_place:
            target = self.store(x)
            self.planner.forget_copies(target.buffer)
        else:
            target = self.compute(step.shape, self.value(x), order=self.orders.get(step))
        if key is None:
            shape = indices[0].shape
            ref, offset = self._gathering(target, x.shape, indices, shape)
            self.compute(shape, converted(self.spread(value, shape), x.dtype), "place", target=ref, at=offset)
        else:
            self._fill(target, views.ranges(x.shape, key), value)
        return load(target)

    def _factored(self, step: Var, a: Var, routine: str) -> Expr:
        target = self.compute(a.shape, self.value(a), order=range(a.ndim))
        matrices = target.along(range(a.ndim - 2))
        self.compute(
            a.shape[:-2],
            Expr("routine", a.dtype, [load(matrices)], (routine, *a.shape[-2:])),
            "routine",
            target=matrices,
        )
        return load(target)

    def _scatter(self, step: Var, *args: Var, keys: Any, shape: Shape) -> Expr | None:
        pieces = [
            (x, [] if key is None else views.ranges(shape, key), at) for x, key, at in pieces_of(args, keys)
        ]
        in_slices = not any(at for _, _, at in pieces)
        target = self._blank(step, pieces[0][0], in_slices)
        if in_slices and self._scatter_in_bands(target, shape, pieces):
            return load(target)
        # Each index may name the same entry, whose float32 total would soon be too large to take in a term.
        terms = sum(math.prod(np.broadcast_shapes(*(i.shape for i in at))) for _, _, at in pieces)
        if step.dtype == np.float32 and terms > FLOAT32_TERMS:
            target = target._replace(buffer=Buffer(np.dtype(np.float64), step.size))
        dtype = target.buffer.dtype
        covered, is_first = np.zeros(shape, bool), []
        for _, key, at in pieces_of(args, keys):
            is_first.append(not at and not covered[key].any())
            if is_first[-1]:
                covered[key] = True
        if not covered.all():
            self.compute(shape, literal(0, dtype), target=target)
        for first, (x, parts, at) in sorted(zip(is_first, pieces), key=lambda pair: not pair[0]):
            if at:
                ref, offset = self._gathering(target, shape, at, x.shape)
                self.compute(x.shape, converted(self.value(x), dtype), "accumulate", target=ref, at=offset)
            else:
                self._fill(target, parts, x, "set" if first else "accumulate")
        return converted(load(target), step.dtype)

    def _scatter_in_bands(self, target: Ref, shape: Shape, pieces: list[Any]) -> bool:
        """Shifted slices of one axis: cut it where they start and stop, and write each band once, as a sum."""
        whole = [range(n) for n in shape]
        if len(pieces) > 6 or not all(
            p and all(type(r) is range and r.step == 1 for r in p) for _, p, _ in pieces
        ):
            return False
        cut = {axis for _, parts, _ in pieces for axis, part in enumerate(parts) if part != whole[axis]}
        if len(cut) != 1:
            return False
        (axis,) = cut
        edges = {0, shape[axis], *(edge for _, p, _ in pieces for edge in (p[axis].start, p[axis].stop))}
        for start, stop in itertools.pairwise(sorted(edges)):

            def band(origin: int, start: int = start, stop: int = stop) -> Any:
                parts = [*whole[:axis], range(start - origin, stop - origin), *whole[axis + 1 :]]
                return lambda ref: views.sliced(ref, parts)

            terms = [self.value(x).viewed(band(p[axis].start)) for x, p, _ in pieces if start in p[axis]]
            value = _total(
                [converted(t, target.buffer.dtype) for t in terms] or [literal(0, target.buffer.dtype)]
            )
            self.compute((*shape[:axis], stop - start, *shape[axis + 1 :]), value, target=band(0)(target))
        return True


def _total(terms: list[Expr]) -> Expr:
    return (
        terms[0]
        if len(terms) == 1
        else Expr("or" if terms[0].dtype == bool else "add", terms[0].dtype, (_total(terms[:-1]), terms[-1]))
    )


def _fits_a_word(var: Var) -> bool:
    return type(var.value) is not int or abs(var.value) < 1 << 63


def _copying(var: Var) -> Var:
    return Var(var.layer, var.shape, var.dtype, _COPY, [var])


_COPY = Op("copy", Kind.ELEMENTWISE, np.array)

FORMS: dict[Op, Callable[..., Expr | None]] = {
    BROADCAST_TO: Lowering._broadcast_to,
    TRANSPOSE: Lowering._transpose,
    RESHAPE: Lowering._reshape,
    indexing.INDEX: Lowering._index,
    indexing.ASSIGN: Lowering._assign,
    indexing.SCATTER: Lowering._scatter,
    CONCATENATE: Lowering._concatenate,
    MATMUL: Lowering._matmul,
    CUMSUM: Lowering._cumsum,
    FACTORED: Lowering._factored,
    SUM: functools.partial(Lowering._reduce, how="add"),
    MAX: functools.partial(Lowering._reduce, how="maximum"),
    MIN: functools.partial(Lowering._reduce, how="minimum"),
    ANY: functools.partial(Lowering._reduce, how="or"),
    ALL: functools.partial(Lowering._reduce, how="and"),
}
"""The native form of each op that is not elementwise. `forms` has the others. Any other op is left to NumPy."""
