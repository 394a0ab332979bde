"""Objects that pass for SciPy's distributions, and take over the calls that have Tensors."""

import functools
import pkgutil
from inspect import ismethod
from typing import Any

import scipy.stats

from ...drop_in import Function, Value, holds_tensor
from ...extend import ConversionError, in_transform


class _Proxy:
    """Passes for `_original`, in `isinstance` too, so that SciPy's own functions accept it."""

    _original: Any
    __wrapped__: (
        object  # where `jit` looks, to notice a change to the parameters or a draw from the generator
    )

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._original, name, value)

    def __dir__(self) -> list[str]:
        return dir(self._original)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(vars(self).get("_original", self))


class Distribution(_Proxy):
    """SciPy's distribution of this name. `methods` are the versions for Tensors, and take the same arguments."""

    _name: str
    _methods: dict[str, Function]

    def __init__(self, name: str, **methods: Function) -> None:
        original = getattr(scipy.stats, name)
        vars(self).update(_name=name, _original=original, _methods=methods, __doc__=original.__doc__)
        vars(self)["__wrapped__"] = original

    def __getattr__(self, name: str) -> Any:
        original = getattr(self._original, name)
        if name.startswith("_") or not callable(original):
            return original

        @functools.wraps(original)
        def method(*args: Value, **kwargs: Value) -> Value:
            if name in self._methods and holds_tensor((args, kwargs)):
                return self._methods[name](*args, **kwargs)
            return self._without_derivative(name, original, *args, **kwargs)

        return vars(self).setdefault(name, method)

    def _without_derivative(self, name: str, function: Function, /, *args: Value, **kwargs: Value) -> Value:
        """SciPy's own `function`, which is fine for as long as there is no gradient to lose."""
        try:
            return function(*args, **kwargs)
        except ConversionError:
            raise NotImplementedError(
                f"{self._name}.{name} has no derivative. These have one: {', '.join(self._methods)}."
            ) from None

    def __call__(self, *args: Value, **kwargs: Value) -> "Frozen":
        return Frozen(self, args, kwargs)

    def __reduce__(self) -> tuple[Function, tuple[str]]:
        return pkgutil.resolve_name, (f"{__package__}:{self._name}",)


class Frozen(_Proxy):
    """A distribution with its parameters. The original is frozen when it is first needed."""

    _distribution: Distribution
    args: tuple[Value, ...]
    kwds: dict[str, Value]

    def __init__(self, distribution: Distribution, args: tuple[Value, ...], kwds: dict[str, Value]) -> None:
        vars(self).update(_distribution=distribution, args=args, kwds=kwds, __wrapped__=[args, kwds])
        # Freezing a univariate original is slow, and runs generated code that `jit` takes for a side effect.
        can_wait = in_transform() and hasattr(distribution, "shapes")
        if not (can_wait or holds_tensor((args, kwds))):
            self._freeze("__call__")

    def _freeze(self, purpose: str) -> Any:
        if "_original" not in vars(self):
            distribution = self._distribution
            original = distribution._without_derivative(
                purpose, distribution._original, *self.args, **self.kwds
            )
            vars(self).update(_original=original, __wrapped__=[self.args, self.kwds, original])
        return self._original

    def __getattr__(self, name: str) -> Any:
        distribution = self._distribution
        if name == "_original":
            return self._freeze(name)
        if name in distribution._methods:
            return functools.partial(self._call, name)
        is_known = hasattr(distribution, name) or name in (
            "mean",
            "cov",
            "dist",
            "cov_object",
            "dim",
            "alpha",
        )
        if "_original" not in vars(self) and (name.startswith("_") or not is_known):
            raise AttributeError(f"A frozen {distribution._name} has no attribute {name!r}.")
        found = getattr(self._freeze(name), name)
        return functools.partial(distribution._without_derivative, name, found) if ismethod(found) else found

    def _call(self, name: str, /, *x: Value, **named_x: Value) -> Value:
        if "_original" in vars(self) and not holds_tensor((x, named_x, self.args, self.kwds)):
            return getattr(self._original, name)(*x, **named_x)
        parameters = {key: value for key, value in self.kwds.items() if key != "seed"}
        return getattr(self._distribution, name)(*x, *named_x.values(), *self.args, **parameters)

    def __reduce__(self) -> tuple[Function, tuple[object, ...], dict[str, Any]]:
        return object.__new__, (Frozen,), vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
