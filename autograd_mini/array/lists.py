"""The stand-in for a list or tuple of numbers.

It is a list wherever Python gives a list a meaning: `p + q` joins, and `p * 2` repeats. What only an array
could mean, such as `p**2`, `X @ p` or `p.sum()`, it does as an array.
"""

import opcode
import operator
import sys
from collections.abc import Iterable, Iterator, Sequence
from types import FrameType
from typing import Any

import numpy as np

from ..core.op import Function, Value
from .inputs import PYTHON_NUMBERS, Wrapper, unwrapped
from .layers import is_traced
from .scalars import like
from .stand_ins import BINARY, COMPARISONS, is_asked_about
from .tensor import Tensor


class NumberList(Wrapper):
    """It holds either its `items`, or one `packed` array and the user's sequence as the `model` for their types.

    `readings` is shared by all the lists that come from one argument, and notes whether any was read as an array.
    """

    def __init__(
        self, kind: type, readings: set[str], items: Any = None, packed: Value = None, model: Any = None
    ) -> None:
        self._kind, self._readings = kind, readings
        self._items, self._packed, self._model = items, packed, model
        self._at_first = tuple(items or ())

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._kind

    def _as_array(self) -> Value:
        self._readings.add("array")
        return self._values()

    def _values(self) -> Value:
        if self._items is None:
            return self._packed
        return (
            np.stack([x._values() if type(x) is NumberList else x for x in self._items])
            if self._items
            else np.zeros(0)
        )

    def _unpacked(self) -> Any:
        """A real list or tuple, which from now on is the only copy, so that it can be changed."""
        if self._items is None:
            self._items = self._kind(map(self._part, range(len(self))))
            self._at_first = tuple(self._items)
        return self._items

    def _part(self, key: int | slice) -> Value:
        part, model = self._packed[key], self._model[key]
        if not part.shape:
            return like(
                model,
                part.astype(int)
                if type(model) is int and is_traced(part) and not part.requires_grad
                else part,
            )
        return NumberList(model.__class__, self._readings, packed=part, model=model)

    def _is_unchanging(self) -> bool:
        """Whether items can be made as they are asked for. A row could be changed by whoever gets it."""
        return self._items is None and self._packed.ndim == 1

    def _was_changed(self) -> bool:
        now = self._items or ()
        is_same = len(now) == len(self._at_first) and all(map(operator.is_, now, self._at_first))
        return not is_same or any(row._was_changed() for row in now if type(row) is NumberList)

    def _another(self, items: Any) -> "NumberList":
        return NumberList(self._kind, self._readings, items)

    def __len__(self) -> int:
        return len(self._packed if self._items is None else self._items)

    def __iter__(self) -> Iterator[Value]:
        return map(self._part, range(len(self))) if self._is_unchanging() else iter(self._unpacked())

    def __getitem__(self, key: Any) -> Value:
        if not isinstance(key, int | np.integer | slice):
            return self._as_array()[key]
        if self._is_unchanging():
            return self._part(key if type(key) is slice else operator.index(key))
        return self._another(self._unpacked()[key]) if type(key) is slice else self._unpacked()[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._unpacked()[key] = value

    def __delitem__(self, key: Any) -> None:
        del self._unpacked()[key]

    def __iadd__(self, other: Any) -> Any:
        is_an_array = type(other) is not NumberList and hasattr(type(other), "__array_ufunc__")
        if self._kind is not list or is_an_array or not isinstance(other, Iterable):
            return NotImplemented
        self._unpacked().extend(list(other))
        return self

    def __imul__(self, other: Any) -> Any:
        if self._kind is not list or not _is_pythons("mul", list, other):
            return NotImplemented
        self._unpacked()[:] *= operator.index(other)
        return self

    def copy(self) -> Value:
        return self[:]

    __copy__ = copy

    def __deepcopy__(self, memo: object) -> Value:
        return self._another(self._kind(x.__deepcopy__(memo) if type(x) is NumberList else x for x in self))

    def __hash__(self) -> int:
        return hash(self._unpacked())

    def __repr__(self) -> str:
        return repr(self._unpacked())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or (is_asked_about(name, sys._getframe(1)) and not hasattr(self._kind, name)):
            raise AttributeError(f"{self._kind.__name__!r} object has no attribute {name!r}")
        return getattr(self._unpacked() if hasattr(self._kind, name) else self._as_array(), name)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Value, **kwargs: Any) -> Any:
        # NumPy lets a real list repeat itself for `np.int64(2) * p`, but sends a stand-in here.
        if ufunc is np.multiply and isinstance(args[0], np.integer) and _is_at_an_operator(sys._getframe(1)):
            return self * args[0]  # type: ignore[operator]
        return getattr(ufunc, method)(*unwrapped(args), **kwargs)


def _is_at_an_operator(frame: FrameType) -> bool:
    return opcode.opname[frame.f_code.co_code[frame.f_lasti]] == "BINARY_OP"


def number_list(items: Any, readings: set[str] | None = None) -> Any:
    """The stand-in for nested lists or tuples whose numbers are Tensors already."""
    if type(items) not in (list, tuple):
        return items
    readings = set() if readings is None else readings
    return NumberList(type(items), readings, type(items)(number_list(item, readings) for item in items))


def _is_pythons(name: str, kind: type, other: object) -> bool:
    """Whether Python gives this operator a meaning, for a list or tuple and `other`."""
    if name == "mul":
        return isinstance(other, int | np.integer)
    if name in ("eq", "ne"):
        return not isinstance(other, np.ndarray | np.generic | Tensor) or other.__class__ in PYTHON_NUMBERS
    return name in ("add", *COMPARISONS) and isinstance(other, kind)


def _operator(name: str, reflected: bool = False) -> Function:
    operation = getattr(operator, f"__{name}__")

    def method(self: NumberList, other: Any) -> Any:
        if not _is_pythons(name, self._kind, other):
            pair = self._as_array(), unwrapped(other)
        elif name == "mul":
            pair = self._unpacked(), operator.index(other)
        else:
            pair = self._unpacked(), other._unpacked() if type(other) is NumberList else other
        result = operation(*pair[:: -1 if reflected else 1])
        return self._another(result) if type(result) is self._kind else result

    return method


def _unary(name: str) -> Function:
    return lambda self: getattr(operator, name)(self._as_array())


for _name in BINARY:
    setattr(NumberList, f"__{_name}__", _operator(_name))
    setattr(NumberList, f"__r{_name}__", _operator(_name, reflected=True))
for _name in (*COMPARISONS, "eq", "ne"):
    setattr(NumberList, f"__{_name}__", _operator(_name))
for _name in ("neg", "pos", "abs"):
    setattr(NumberList, f"__{_name}__", _unary(_name))
Sequence.register(NumberList)  # for `match`
