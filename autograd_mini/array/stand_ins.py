"""The Tensors that a function gets inside a transform, in place of arrays and numbers.

A transform must not change what the function means. So when the function asks what it has been given, with
`isinstance` or `hasattr`, a stand-in gives the answer that the plain value would.
"""

import sys
from types import FrameType
from typing import Any

import numpy as np

from ..core.graph import EAGER
from ..core.op import OPS, Function, Value
from ..core.tensor import dispatch
from .advice import PACKAGE, package_of
from .layers import outline, peek
from .refusals import ConversionError
from .tensor import Tensor

BINARY = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "pow": np.power,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "matmul": np.matmul,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
COMPARISONS = {"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal}
"""Python's operators by the names of their methods, each with its ufunc."""


class _Undisclosed(type):
    @property  # type: ignore[misc]
    def __mro__(cls) -> tuple[type, ...]:
        """`isinstance(x, Iterable)` would find `__iter__` here, even for a scalar. Now only `__class__` counts."""
        return ()


class StandIn(Tensor, metaclass=_Undisclosed):
    """Outside the transform, this value would be a plain array or a number, and not a Tensor."""

    __slots__ = ()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        value: Value = self
        while isinstance(value, Tensor):
            if value._node is not None and value._node.layer is EAGER:
                return Tensor  # it was computed from a real one
            value = value._value
        if self.shape:
            return np.ndarray
        value = outline(value)
        is_a_batch = type(value) is np.ndarray and value.ndim > 0
        return self.dtype.type if is_a_batch else type(value)

    def _dispatch_pair(self, ufunc: np.ufunc, a: object, b: object) -> Any:
        if _is_pandas(a) or _is_pandas(b):  # an array combined with a pandas object gives a pandas object
            from .tables import with_labels

            return with_labels(ufunc, "__call__", (a, b), {})
        return dispatch(OPS[ufunc], (a, b))

    def __array_function__(self, function: object, types: Any, args: Any, kwargs: Any) -> Any:
        result = Tensor.__array_function__(self, function, types, args, kwargs)
        is_new = type(result) is Tensor and result._node is None  # as from np.zeros_like(self)
        if is_new and not any(issubclass(kind, Tensor) and not issubclass(kind, StandIn) for kind in types):
            retype(result, StandIn)
        return result

    def __getitem__(self, key: Any) -> Tensor:
        if type(key) is int and not self.shape:  # an IndexError would end a `for` loop quietly
            raise _NoSuchMethod("A scalar cannot be indexed or iterated over.")
        return Tensor.__getitem__(self, key)

    def __hash__(self) -> int:
        if self.shape:
            return id(self)
        if self.requires_grad:
            raise ConversionError(
                "A number that is being differentiated cannot be a key of a dict, set or cache: "
                "what was stored under it would not depend on it. Compare it with == instead."
            )
        return hash(self._without_slope("A lookup in a set or dict").item())

    def __repr__(self) -> str:
        return Tensor.__repr__(self) if np.ndim(peek(self)) else repr(self._plain_scalar())

    def __str__(self) -> str:
        return Tensor.__repr__(self) if np.ndim(peek(self)) else str(self._plain_scalar())

    def _plain_scalar(self) -> object:
        value = self._without_slope("Formatting")
        return value if self.__class__ in (np.ndarray, Tensor) else self.__class__(value[()])

    def __copy__(self) -> Tensor:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Tensor:
        return self.copy()


StandIn._result_type = StandIn
retype: Function = vars(object)["__class__"].__set__
"""`retype(tensor, cls)` changes the class of a Tensor that nobody else has yet."""


def _is_pandas(value: object) -> bool:
    return not isinstance(value, Tensor) and hasattr(type(value), "iloc")


class _NoSuchMethod(AttributeError, TypeError):
    """`hasattr(x, "__len__")` expects the first of these, and `len(x)` the second."""


def is_asked_about(name: str, caller: FrameType) -> bool:
    """Code that asks whether there is an attribute has its name as a string, or else catches AttributeError."""
    code = caller.f_code
    return (name in code.co_consts or "AttributeError" in code.co_names) and package_of(caller) != PACKAGE


class AsItsValueWould:
    """An attribute that `hasattr` finds only if the plain value has it. Used outright, it still works."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.attribute = next(vars(base)[name] for base in Tensor.__mro__ if name in vars(base))

    def __get__(self, tensor: StandIn | None, owner: type) -> Any:
        if (
            tensor is not None
            and is_asked_about(self.name, sys._getframe(1))
            and not hasattr(tensor.__class__, self.name)
        ):
            raise _NoSuchMethod(f"{tensor.__class__.__name__!r} object has no attribute {self.name!r}")
        return self.attribute.__get__(tensor, owner)

    def __set__(self, tensor: StandIn, value: object) -> None:
        self.attribute.__set__(tensor, value)


def answer_as_values_would(cls: type[StandIn], plain_types: tuple[type, ...]) -> None:
    """Cover each attribute of a Tensor that one of the `plain_types` lacks."""
    names = [name for name in dir(Tensor) if not name.startswith("_")] + ["__len__", "__iter__", "__array__"]
    for name in names:
        if not all(hasattr(kind, name) for kind in plain_types):
            setattr(cls, name, AsItsValueWould(name))


answer_as_values_would(StandIn, (np.ndarray, np.float64))
