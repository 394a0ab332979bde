"""What makes `autograd_mini.numpy` and `autograd_mini.scipy` stand in for NumPy and SciPy.

A module there defines what it can differentiate, lists that in `__all__`, and ends with

    __getattr__, __dir__ = pass_through(__name__)
"""

import functools
import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import inspect
import pkgutil
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from . import Tensor
from .extend import Wrapper

Function: TypeAlias = Callable[..., Any]
Value: TypeAlias = Any
"""An array, a number or a Tensor."""

_PREFIX = f"{__package__}."


def pass_through(module_name: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """`__getattr__` and `__dir__` for a module that takes the names it lacks from the one that it stands in for."""
    original = importlib.import_module(module_name.removeprefix(_PREFIX))
    namespace = vars(sys.modules[module_name])
    # With a path, even an empty one, Python lets a module have submodules.
    ported = {module.name for module in pkgutil.iter_modules(namespace.setdefault("__path__", []))}

    def look_up(name: str) -> Any:
        namespace[name] = (
            importlib.import_module(f"{module_name}.{name}") if name in ported else getattr(original, name)
        )
        return namespace[name]

    return look_up, lambda: dir(original)


def replaces(original: Function) -> Callable[[Function], Function]:
    """Decorate the version of `original` for Tensors. A call without any goes to `original` itself.

    Our version takes the options that it supports, under the original's names. See `restricted`.
    """

    def decorate(ours: Function) -> Function:
        on_tensors = restricted(original, ours)

        def function(*args: Any, **kwargs: Any) -> Any:
            return (on_tensors if holds_tensor((*args, *kwargs.values())) else original)(*args, **kwargs)

        return named_as(original, function, ours.__module__)

    return decorate


def named_as(original: Function, function: Function, module: str | None = None) -> Function:
    """`function` with the name and docstring of `original`. Pickle will look for it in `module`."""
    function.__module__ = module or function.__module__
    return functools.update_wrapper(function, original, ("__name__", "__qualname__", "__doc__"), ())


def restricted(original: Function, ours: Function) -> Function:
    """`ours`, called as `original` is. An option that `ours` does not name raises, unless it has its default."""
    # A ufunc has no signature before NumPy 2.4. Its inputs are positional.
    signature = inspect.signature(
        (lambda *args, **kwargs: None) if isinstance(original, np.ufunc) else original
    )
    supported = inspect.signature(ours).parameters
    kinds = {parameter.kind for parameter in supported.values()}

    def function(*args: Any, **kwargs: Any) -> Any:
        starred, options = (), {}
        for name, value in signature.bind(*args, **kwargs).arguments.items():
            parameter = signature.parameters[name]
            if parameter.kind is parameter.VAR_POSITIONAL:
                starred = value
            elif parameter.kind is parameter.VAR_KEYWORD:
                options.update(value)
            elif name in supported or not _is_default(value, parameter.default):
                options[name] = value
        if inspect.Parameter.VAR_KEYWORD not in kinds and (
            unknown := sorted(options.keys() - supported.keys())
        ):
            raise unsupported(original.__name__, f"{unknown[0]}=")
        return ours(*starred, **options)

    return function


def unsupported(function_name: str, option: str) -> NotImplementedError:
    return NotImplementedError(f"{function_name} cannot be differentiated with {option}.")


def holds_tensor(value: object) -> bool:
    """Whether `value` is a Tensor, or a container with one somewhere inside."""
    if isinstance(value, Tensor | Wrapper):
        return True
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return not {float, int}.issuperset(map(type, items)) and any(map(holds_tensor, items))


def _is_default(value: object, default: object) -> bool:
    return value is default or (type(value) in (bool, int, float, str) and value == default)


class _UnportedModules(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Makes `import autograd_mini.scipy.spatial` work. Python asks this only after it has found no file."""

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        is_ours = name.startswith((f"{_PREFIX}numpy.", f"{_PREFIX}scipy."))
        if is_ours and importlib.util.find_spec(name.removeprefix(_PREFIX)):
            return importlib.machinery.ModuleSpec(name, self)
        return None

    def exec_module(self, module: ModuleType) -> None:
        look_up, names = pass_through(module.__name__)
        vars(module).update(__getattr__=look_up, __dir__=names)


sys.meta_path.append(_UnportedModules())
