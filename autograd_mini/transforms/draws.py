"""Noticing random draws, which `vmap` would share among examples and `jit` among calls."""

import functools
import pickle
import random
import sys
from collections.abc import Callable, Iterable, Mapping
from types import BuiltinFunctionType, CellType, CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, TypeVar

import numpy as np

from ..array.tensor import Tensor
from .wrappers import PickledByRecipe

T = TypeVar("T")
Hook = Callable[[FrameType, str, Any], None]

_ENGINE = __name__.partition(".")[0]
_LIBRARIES = sys.stdlib_module_names | {_ENGINE, "numpy", "scipy", "pandas"}
_MAY_SEED = frozenset(
    {"random", "default_rng", "Random", "RandomState", "secrets", "urandom", "sample", "rvs"}
)
_MAX_OBJECTS = 10_000
_PLAIN = frozenset({bool, int, float, str, type(None), np.ndarray, np.float64, np.ufunc, Tensor})


def is_generator(value: object) -> bool:
    module = sys.modules.get("numpy.random")  # importing it would slow every start
    names = ("Generator", "RandomState", "BitGenerator", "SeedSequence")
    return issubclass(type(value), (random.Random, *(getattr(module, name, random.Random) for name in names)))


def state_of(generator: Any) -> object:
    """A snapshot that any draw changes, unless it comes from the operating system."""
    if isinstance(generator, random.Random):
        return None if isinstance(generator, random.SystemRandom) else generator.getstate()
    if hasattr(generator, "get_state"):
        return pickle.dumps(generator.get_state(legacy=False))
    bits = getattr(generator, "bit_generator", generator)
    return pickle.dumps(bits.state), getattr(getattr(bits, "seed_seq", None), "n_children_spawned", 0)


class GlobalGenerator:
    """The one behind `np.random.rand`, which SciPy and pandas use too."""

    def __init__(self) -> None:
        self._before = state_of(np.random) if "numpy.random" in sys.modules else None

    def has_advanced(self) -> bool:
        if self._before is not None:
            return state_of(np.random) != self._before
        # It has been imported since, if at all, and that leaves a Mersenne Twister at position 623.
        module = sys.modules.get("numpy.random")
        return module is not None and module.get_state()[2] != 623


def is_unseeded(frame: FrameType) -> bool:
    """Whether this call takes its numbers from the operating system, as a generator with no seed does."""
    code = frame.f_code
    if code is random.Random.seed.__code__:
        return frame.f_locals["a"] is None
    return code is random.SystemRandom.getrandbits.__code__ or code is random.SystemRandom.random.__code__


def profiled(hook: Hook | None, function: Callable[[], T]) -> T:
    """Call `function`, and have Python tell `hook` of each call that it makes."""
    previous: Any = sys.getprofile()
    try:
        sys.setprofile(hook)
        return function()
    finally:
        sys.setprofile(previous if callable(previous) else None)
        if hasattr(previous, "enable"):  # before Python 3.12, cProfile's hook cannot be set from Python
            previous.enable()


def without_draws(function: Callable[[], T], reached: Iterable[Any], message: str) -> T:
    """Call `function`, and raise if it draws from a generator that it makes, or finds among `reached`."""
    search = _Search(reached)
    generators, names = search.generators, search.names
    generators += [random.random.__self__] if "random" in names else []  # type: ignore[attr-defined]
    may_seed = not _MAY_SEED.isdisjoint(names)
    if not (generators or may_seed or search.met_a_library):
        return function()
    before, shared, unseeded = list(map(state_of, generators)), GlobalGenerator(), []
    outer: Any = sys.getprofile()
    was_imported = "numpy.random" in sys.modules

    def hook(frame: FrameType, event: str, arg: Any) -> None:
        if event == "call" and is_unseeded(frame) and (was_imported or not _is_importing(frame)):
            unseeded.append(True)
        if callable(outer):
            outer(frame, event, arg)

    # Watching each call is slow, so it is left to code that may make a generator.
    result = profiled(hook, function) if may_seed or None in before else function()
    if unseeded or shared.has_advanced() or list(map(state_of, generators)) != before:
        raise RuntimeError(message)
    return result


def _is_importing(frame: FrameType | None) -> bool:
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame is not None


class _Search:
    """The generators that functions can get to by the names in their code. It runs on each call, so it is brief."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.generators: list[Any] = []
        self.names = {"__call__", "__init__", "forward"}
        self.met_a_library = False  # which may use NumPy's global generator
        self._namespaces: list[Mapping[str, Any]] = []
        self._home: str | None = None
        nearest, seen = list(roots), dict[int, object]()
        while nearest and len(seen) < _MAX_OBJECTS:
            fresh = {id(x): x for x in nearest if type(x) not in _PLAIN and id(x) not in seen}
            seen |= fresh
            nearest = [part for value in fresh.values() for part in self._parts(value)]
            if fresh:  # a name that is new may be an attribute of an object that is not
                nearest += [space[name] for space in self._namespaces for name in space.keys() & self.names]

    def _parts(self, value: Any) -> Iterable[Any]:
        kind = type(value)
        if kind is FunctionType:
            module = str(value.__globals__.get("__name__"))
            cells = (
                () if module.startswith(_ENGINE) else value.__closure__
            )  # a user's op runs for each example
            held = [cell.cell_contents for cell in cells or () if cell != CellType()]
            if not self._is_users(module):
                return held
            self.names |= (names := _mentioned(value.__code__))
            return [*held, *map(value.__globals__.get, names), value.__defaults__, value.__kwdefaults__]
        if issubclass(kind, PickledByRecipe):
            return [value._recipe[1][0]]
        if issubclass(kind, list | tuple | dict):
            items = dict.values(value) if issubclass(kind, dict) else value
            return () if _PLAIN.issuperset(map(type, items)) else items
        if issubclass(kind, functools.partial):
            return value.func, value.args, value.keywords
        if kind in (MethodType, BuiltinFunctionType, staticmethod, classmethod, property):
            return [getattr(value, name, None) for name in ("__self__", "__func__", "fget")]
        if is_generator(value):
            self.generators.append(value)
        elif kind is ModuleType or issubclass(kind, type):
            if self._is_users(value.__name__ if kind is ModuleType else value.__module__):
                self._namespaces.append(vars(value))
                return getattr(value, "__bases__", ())
        elif kind.__dictoffset__ and not issubclass(kind, Tensor):
            self._namespaces.append(vars(value))
            # A model finds its layers, and a distribution its generator, by names that the user's code lacks.
            is_searched = callable(value) or str(kind.__module__).startswith("scipy.stats")
            return [kind, vars(value)] if is_searched else [kind]
        return ()

    def _is_users(self, module: str) -> bool:
        """An installed package counts only if the mapped function is its own."""
        package = str(module).partition(".")[0]
        if package in _LIBRARIES:
            self.met_a_library |= package in ("scipy", "pandas")
            return False
        self._home = self._home or package
        file = str(getattr(sys.modules.get(package), "__file__", ""))
        is_a_library = package != self._home and ("site-packages" in file or "dist-packages" in file)
        self.met_a_library |= is_a_library
        return not is_a_library


@functools.lru_cache(maxsize=1024)
def _mentioned(code: CodeType) -> frozenset[str]:
    nested = [_mentioned(constant) for constant in code.co_consts if type(constant) is CodeType]
    return frozenset(code.co_names).union(*nested)
