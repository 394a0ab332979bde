"""Objects that pass for SciPy's distributions, and take over the calls that have Tensors."""

import functools
import pkgutil
from typing import Any

import scipy.stats

from ...drop_in import Function, Value, holds_tensor
from ...extend import ConversionError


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
        return type(self) if self._original is None else type(self._original)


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
        return Frozen(
            self, None if holds_tensor((args, kwargs)) else self._original(*args, **kwargs), args, kwargs
        )

    def __reduce__(self) -> tuple[Function, tuple[str]]:
        return pkgutil.resolve_name, (f"{__package__}:{self._name}",)


class Frozen(_Proxy):
    """A distribution with its parameters. If they hold Tensors, there is no original."""

    _distribution: Distribution
    args: tuple[Value, ...]
    kwds: dict[str, Value]

    def __init__(
        self, distribution: Distribution, original: Any, args: tuple[Value, ...], kwds: dict[str, Value]
    ) -> None:
        vars(self).update(_distribution=distribution, _original=original, args=args, kwds=kwds)
        vars(self)["__wrapped__"] = args, kwds, original

    def __getattr__(self, name: str) -> Any:
        distribution, original = self._distribution, self._original
        if name in distribution._methods:
            return functools.partial(self._call, name)
        if original is not None or name.startswith("_") or name not in (*dir(distribution), "mean", "cov"):
            return getattr(original, name)
        plainly = functools.partial(distribution._without_derivative, name)
        found = getattr(plainly(distribution._original, *self.args, **self.kwds), name)
        return functools.partial(plainly, found) if callable(found) else found

    def _call(self, name: str, /, *x: Value, **named_x: Value) -> Value:
        if self._original is not None and not holds_tensor((x, named_x)):
            return getattr(self._original, name)(*x, **named_x)
        parameters = {key: value for key, value in self.kwds.items() if key != "seed"}
        return self._distribution._methods[name](*x, *named_x.values(), *self.args, **parameters)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Frozen, (self._distribution, self._original, self.args, self.kwds)
