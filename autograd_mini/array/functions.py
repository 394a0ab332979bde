"""How a NumPy call on a Tensor finds its op."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ..core.op import FUNCTIONS, OPS, Function, Value
from ..core.tensor import Tensor, apply, operand
from .inputs import read_only
from .layers import alias, numbers, peek
from .refusals import ConversionError, refused
from .views import is_scalar, link, write

F = TypeVar("F", bound=Function)
VIEW_FUNCTIONS: set[object] = set()

LOADERS: list[Callable[[], object]] = []
"""Called in turn when a function is not registered, so that rare families cost nothing at start-up."""


def implements(*functions: Any, view: bool = False) -> Callable[[F], F]:
    """Register an implementation. `view` says that NumPy's result may share memory with the first argument."""

    def register(implementation: F) -> F:
        FUNCTIONS.update(dict.fromkeys(functions, implementation))
        if view:
            VIEW_FUNCTIONS.update(functions)
        return implementation

    return register


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run a NumPy function, a ufunc or a (ufunc, method name) pair with Tensors among its arguments."""
    if "out" in kwargs:
        return _call_with_out(function, args, kwargs)
    if function not in FUNCTIONS:
        for load in LOADERS:
            if function not in FUNCTIONS and function not in OPS:
                load()
        if function in OPS:
            return _call_ufunc(function, args, **kwargs)
        if function not in FUNCTIONS:
            return _call_on_numbers(function, args, kwargs)
    try:
        result = FUNCTIONS[function](*args, **kwargs)
    except (TypeError, RuntimeError) as error:  # such as an option that we lack. NumPy's own are ValueErrors.
        refused(error)
        raise
    if isinstance(result, Tensor) and kwargs.get("copy") is not False:
        if function not in VIEW_FUNCTIONS:
            # A composition of views, or no op at all, must still act as the copy that NumPy makes.
            return alias(result) if result._link is not None or id(result) in map(id, args) else result
        if result._link is None and args and result is not args[0] and not is_scalar(result):
            link(result, args[0])
    return result


def _call_ufunc(
    ufunc: Any, args: tuple[Any, ...], dtype: Any = None, where: Any = True, **others: Any
) -> Value:
    if where is not True:
        raise ConversionError(
            f"{ufunc.__name__}(where=...) leaves entries unset unless out= is given. Use np.where."
        )
    if others:
        raise ConversionError(f"{ufunc.__name__} on Tensors does not support {', '.join(others)}=.")
    return apply(OPS[ufunc], *(args if dtype is None else _cast_for(ufunc, args, np.dtype(dtype))))


def _cast_for(ufunc: np.ufunc, args: tuple[Any, ...], dtype: np.dtype[Any]) -> list[Value]:
    """`dtype=` picks the loop that a ufunc computes in, so it applies to the inputs too."""
    values = [operand(arg) for arg in args]
    given = [type(x) if type(x) in (int, float, complex) else np.asarray(x).dtype for x in map(peek, values)]
    needed = ufunc.resolve_dtypes((*given, None), signature=(*[None] * ufunc.nin, dtype))
    if dtype.kind == "b":  # nothing to convert, and a comparison takes Python integers of any size
        return values
    return [x.astype(to) if hasattr(x, "astype") else to.type(x) for x, to in zip(values, needed)]


def _call_with_out(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    kwargs = dict(kwargs)
    out = kwargs.pop("out")
    out = out[0] if isinstance(out, tuple) and len(out) == 1 else out
    if out is None:
        return call(function, args, kwargs)
    where = kwargs.pop("where", True) if isinstance(function, np.ufunc) else True
    casting = kwargs.pop("casting", "same_kind")
    result = call(function, args, kwargs)
    if not np.can_cast(result.dtype, out.dtype, casting):
        raise TypeError(f"Cannot store a result of dtype {result.dtype} in `out` of dtype {out.dtype}.")
    if result.shape != out.shape and not isinstance(function, np.ufunc):
        raise ValueError(f"Cannot store a result of shape {result.shape} in `out` of shape {out.shape}.")
    if where is not True:
        result = np.where(where, result, out)
    if isinstance(result, Tensor) and not isinstance(out, Tensor):
        result = numbers(result, "Storing the result in a plain array (`a += t`, or out=a)")
    out[...] = result
    return out


def _call_on_numbers(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A function with no rule is fine for as long as there is no gradient to lose."""
    name = f"{function[0].__name__}.{function[1]}" if isinstance(function, tuple) else function.__name__
    if name.endswith(".at") and isinstance(args[0], Tensor):
        raise ConversionError(f"{name} cannot write to a Tensor. Assign to t[index] instead.")

    def plain(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(plain, value))
        return read_only(numbers(value, "Calling it")) if isinstance(value, Tensor) else value

    try:
        args, kwargs = plain(args), {key: plain(value) for key, value in kwargs.items()}
    except ConversionError as error:
        raise ConversionError(
            f"{name} has no rule for Tensors. Write it with supported functions, or give it one with ag.defop."
        ) from error
    return (getattr(*function) if isinstance(function, tuple) else function)(*args, **kwargs)


def update(tensor: Value, ufunc: np.ufunc, other: Any) -> Value:
    """`tensor += other` and its kin."""
    result = apply(OPS[ufunc], tensor, other)
    if is_scalar(tensor):
        return result
    if result.shape != tensor.shape:
        raise ValueError(
            f"An in-place {ufunc.__name__} cannot change shape {tensor.shape} to {result.shape}."
        )
    if result.dtype != tensor.dtype:
        if not np.can_cast(result.dtype, tensor.dtype, "same_kind"):
            raise TypeError(f"An in-place {ufunc.__name__} cannot store {result.dtype} in {tensor.dtype}.")
        result = result.astype(tensor.dtype)
    if tensor.shape:
        write(tensor, result)
    else:
        tensor[...] = result  # stays an array, where the bare result would be a scalar
    return tensor
