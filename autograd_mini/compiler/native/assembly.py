"""Writing LLVM assembly with Python's operators.

Each instruction is written once, and in the outermost loop that has its operands. A value that is
the same in all lanes stays a scalar until it meets a vector.
"""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from .expressions import BOOL, INDEX, DType

POINTER = np.dtype(object)
_TYPES = {"f4": "float", "f8": "double", "b1": "i1", "O8": "ptr"}
_FLOAT_TESTS = {"lt": "olt", "le": "ole", "gt": "ogt", "ge": "oge", "eq": "oeq", "ne": "une"}


def type_name(dtype: DType, width: int = 1) -> str:
    scalar = _TYPES.get(f"{dtype.kind}{dtype.itemsize}") or f"i{8 * dtype.itemsize}"
    return scalar if width == 1 else f"<{width} x {scalar}>"


class Code:
    """The lines of one function, by loop depth."""

    def __init__(self, declarations: set[str]) -> None:
        self.declarations = declarations
        self.lines: dict[int, list[str]] = {}
        self._known: dict[str, Val] = {}
        self._count = 0

    def name(self) -> str:
        self._count += 1
        return f"%v{self._count}"

    def write(self, depth: int, line: str) -> None:
        self.lines.setdefault(depth, []).append(line)

    def fresh(self, text: str, dtype: DType, width: int, depth: int) -> "Val":
        value = Val(self, self.name(), dtype, width, depth)
        self.write(depth, f"{value.name} = {text}")
        return value

    def pure(self, text: str, dtype: DType, width: int, *operands: "Val") -> "Val":
        if text not in self._known:
            self._known[text] = self.fresh(text, dtype, width, max([operand.depth for operand in operands]))
        return self._known[text]

    def literal(self, number: Any, dtype: DType) -> "Val":
        if dtype.kind == "f":
            return Val(self, "0x" + struct.pack(">d", float(dtype.type(number))).hex(), dtype, 1, 0)
        return Val(self, str(int(bool(number)) if dtype.kind == "b" else int(number)), dtype, 1, 0)

    def lanes(self, values: Sequence["Val"]) -> "Val":
        """Scalars as one vector."""
        if len(values) == 1:
            return values[0]
        vector = Val(self, "poison", values[0].dtype, len(values), 0)
        for lane, x in enumerate(values):
            vector = self.pure(f"insertelement {vector}, {x}, i32 {lane}", x.dtype, len(values), vector, x)
        return vector


class Val:
    __slots__ = ("code", "depth", "dtype", "name", "type", "width")

    def __init__(self, code: Code, name: str, dtype: DType, width: int, depth: int) -> None:
        self.code, self.name, self.dtype, self.width, self.depth = code, name, dtype, width, depth
        self.type = type_name(dtype, width)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def at_depth(self, depth: int) -> "Val":
        return Val(self.code, self.name, self.dtype, self.width, depth)

    def splat(self, width: int) -> "Val":
        if self.width == width:
            return self
        if not self.name.startswith("%"):
            return Val(self.code, f"splat ({self})", self.dtype, width, 0)
        first = self.code.pure(
            f"insertelement {type_name(self.dtype, width)} poison, {self}, i32 0", self.dtype, width, self
        )
        return first.shuffle([0] * width)

    def shuffle(self, lanes: Sequence[int], other: "Val | None" = None) -> "Val":
        if len(lanes) == 1:
            return self.lane(lanes[0])
        mask = f"<{len(lanes)} x i32> <{', '.join([f'i32 {lane}' for lane in lanes])}>"
        text = f"shufflevector {self}, {other or self.type + ' poison'}, {mask}"
        return self.code.pure(text, self.dtype, len(lanes), self, other or self)

    def lane(self, lane: int) -> "Val":
        return (
            self
            if self.width == 1
            else self.code.pure(f"extractelement {self}, i32 {lane}", self.dtype, 1, self)
        )

    def alike(self, *others: Any) -> list["Val"]:
        """This and other values or numbers, all of one width."""
        values = [self, *(x if isinstance(x, Val) else self.code.literal(x, self.dtype) for x in others)]
        width = max([x.width for x in values])
        return [x.splat(width) for x in values]

    def binary(self, instruction: str, other: Any, dtype: DType | None = None) -> "Val":
        a, b = self.alike(other)
        return self.code.pure(f"{instruction} {a}, {b.name}", dtype or a.dtype, a.width, a, b)

    def _arithmetic(self, instruction: str, other: Any) -> "Val":
        return self.binary("f" + instruction if self.dtype.kind == "f" else instruction, other)

    def __add__(self, other: Any) -> "Val":
        return self._arithmetic("add", other)

    def __sub__(self, other: Any) -> "Val":
        return self._arithmetic("sub", other)

    def __mul__(self, other: Any) -> "Val":
        return self._arithmetic("mul", other)

    def __truediv__(self, other: Any) -> "Val":
        return self.binary("fdiv", other)

    def __neg__(self) -> "Val":
        return (
            self.code.pure(f"fneg {self}", self.dtype, self.width, self)
            if self.dtype.kind == "f"
            else self * -1
        )

    def __and__(self, other: Any) -> "Val":
        return self.binary("and", other)

    def __or__(self, other: Any) -> "Val":
        return self.binary("or", other)

    def test(self, relation: str, other: Any) -> "Val":
        if self.dtype.kind == "f":
            return self.binary(f"fcmp {_FLOAT_TESTS[relation]}", other, BOOL)
        sign = "" if relation in ("eq", "ne") else "s" if self.dtype.kind == "i" else "u"
        return self.binary(f"icmp {sign}{relation}", other, BOOL)

    def where(self, condition: "Val", otherwise: Any) -> "Val":
        """This where `condition` holds."""
        a, b, condition = self.alike(otherwise, condition)
        return self.code.pure(f"select {condition}, {a}, {b}", a.dtype, a.width, condition, a, b)

    def unless(self, condition: "Val", replacement: Any) -> "Val":
        return self.alike(replacement)[1].where(condition, self)

    def call(self, function: str, *others: Any) -> "Val":
        args = self.alike(*others)
        kind, width = args[0].type, args[0].width
        if function.startswith("llvm."):
            function += f".{f'v{width}' * (width > 1)}{'f' if self.dtype.kind == 'f' else 'i'}{8 * self.dtype.itemsize}"
        self.code.declarations.add(f"declare {kind} @{function}({', '.join([kind] * len(args))})")
        return self.code.pure(
            f"call {kind} @{function}({', '.join(map(str, args))})", self.dtype, width, *args
        )

    def fma(self, factor: Any, term: Any) -> "Val":
        return self.call("llvm.fmuladd", factor, term)

    def cast(self, instruction: str, dtype: DType) -> "Val":
        return self.code.pure(
            f"{instruction} {self} to {type_name(dtype, self.width)}", dtype, self.width, self
        )

    def to(self, dtype: DType) -> "Val":
        """As NumPy's astype."""
        source, grows = self.dtype.kind, dtype.itemsize > self.dtype.itemsize
        if dtype.kind == "b":
            return self if source == "b" else self.test("ne", 0)
        if type_name(dtype) == type_name(self.dtype):
            return Val(self.code, self.name, dtype, self.width, self.depth)
        if dtype.kind == "f":
            resize = "fpext" if grows else "fptrunc"
            return self.cast({"f": resize, "i": "sitofp"}.get(source, "uitofp"), dtype)
        if source == "f":  # frozen, because LLVM may assume anything of a value that is out of range
            whole = self.cast(
                "fptoui" if dtype == np.uint64 else "fptosi",
                dtype if dtype.itemsize > 2 and dtype != np.uint32 else INDEX,
            )
            return self.code.pure(f"freeze {whole}", whole.dtype, whole.width, whole).to(dtype)
        extend = "sext" if source == "i" else "zext"
        return self.cast(extend if grows or source == "b" else "trunc", dtype)

    def any(self) -> "Val":
        if self.width == 1:
            return self
        bits = self.code.pure(f"bitcast {self} to i{self.width}", INDEX, 1, self)
        return self.code.pure(f"icmp ne i{self.width} {bits.name}, 0", BOOL, 1, self)

    def rarely(self, condition: "Val", instruction: str, result: bool = True) -> "Val":
        """Branch aside to run `instruction` if `condition` holds. Its result then replaces this value."""
        code, depth = self.code, max(self.depth, condition.depth)
        before, aside, after, value = (code.name() for _ in range(4))
        code.write(
            depth, f"br label {before}\n{before[1:]}:\nbr {condition}, label {aside}, label {after}, !prof !0"
        )
        code.write(
            depth, f"{aside[1:]}:\n{f'{value} = ' * result}{instruction}\nbr label {after}\n{after[1:]}:"
        )
        if not result:
            return self
        return code.fresh(
            f"phi {self.type} [{self.name}, {before}], [{value}, {aside}]", self.dtype, self.width, depth
        )

    def offset(self, count: "Val | int", dtype: DType) -> "Val":
        """This pointer, `count` elements on."""
        if isinstance(count, int):
            if not count:
                return self
            count = self.code.literal(count, INDEX)
        return self.code.pure(
            f"getelementptr i{8 * dtype.itemsize}, {self}, {count}", POINTER, 1, self, count
        )
