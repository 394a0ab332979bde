"""`Module`, which finds its own parameters, and its containers."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, ParamSpec, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .. import Tensor, no_grad
from .inputs import Input
from .randomness import Stream
from .state import StateDict, assign, check_names, fitted, is_optional, zero_grad

P = ParamSpec("P")
R_co = TypeVar("R_co", covariant=True)
Layer = Callable[..., Any]
"""A Module, or a plain function such as `np.tanh`."""


class _HasForward(Protocol[P, R_co]):
    def forward(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...


class Parameter(Tensor):
    """A copy of `data` that a Module trains and saves. It stays a parameter when frozen."""

    def __init__(
        self, data: Input, requires_grad: bool = True, dtype: DTypeLike | None = None, name: str | None = None
    ) -> None:
        with no_grad():
            super().__init__(data, requires_grad, dtype, name)


class Buffer(Tensor):
    """A copy of `data` that a Module saves but does not train, such as a running mean."""


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


class Module:
    """Subclass it, keep layers and Parameters in attributes, lists, tuples or dicts, and define `forward`.

    >>> class Scale(Module):
    ...     def __init__(self):
    ...         self.factors = [Parameter([2.0])]
    ...     def forward(self, x):
    ...         return self.factors[0] * x
    >>> Scale().state_dict()
    {'factors.0': array([2.])}
    """

    training = True

    def __call__(self: _HasForward[P, R_co], *args: P.args, **kwargs: P.kwargs) -> R_co:
        return self.forward(*args, **kwargs)

    def _no_forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} needs a forward method.")

    forward: Callable[..., Any] = _no_forward

    def register_buffer(self, name: str, tensor: Input, persistent: bool = True) -> None:
        """`self.name = Buffer(tensor)`, or a plain Tensor if it is not to be saved."""
        super().__setattr__(name, Buffer(tensor) if persistent else Tensor(tensor))

    def __setattr__(self, name: str, value: Any) -> None:
        old = vars(self).get(name)
        if isinstance(old, Parameter) and not (value is None or _is_parameter(value)):
            raise TypeError(
                f"{name} is a Parameter, and would no longer be trained or saved. Assign a Parameter, "
                f"or change its values with `with ag.no_grad(): module.{name}[...] = values`."
            )
        if isinstance(old, Buffer) and not (value is None or isinstance(value, Buffer | Parameter)):
            old.data = value  # `self.mean = 0.9 * self.mean + ...` must leave it a buffer, and live under jit
        else:
            super().__setattr__(name, value)

    def named_modules(self) -> list[tuple[str, "Module"]]:
        """This Module, under the name "", and all that are inside it."""
        return _distinct(item for item in _walk(self) if isinstance(item[1], Module))

    def named_children(self) -> list[tuple[str, "Module"]]:
        """The Modules that this one holds itself."""
        return _distinct(item for item in _walk(self, deep=False) if item[0] and isinstance(item[1], Module))

    def named_parameters(self) -> list[tuple[str, Tensor]]:
        return _distinct(item for item in _walk(self) if _is_parameter(item[1]))

    def named_buffers(self) -> list[tuple[str, Tensor]]:
        return _distinct(item for item in _walk(self) if isinstance(item[1], Buffer))

    def modules(self) -> list["Module"]:
        return [module for _, module in self.named_modules()]

    def children(self) -> list["Module"]:
        return [module for _, module in self.named_children()]

    def parameters(self) -> list[Tensor]:
        """Each Parameter, and each other leaf that requires grad, once however often it is shared."""
        return [parameter for _, parameter in self.named_parameters()]

    def buffers(self) -> list[Tensor]:
        return [buffer for _, buffer in self.named_buffers()]

    def apply(self, function: Callable[["Module"], object]) -> Self:
        """Call `function` on every Module, each one after those inside it."""
        for module in reversed(self.modules()):
            function(module)
        return self

    def train(self, mode: bool = True) -> Self:
        for module in self.modules():
            module.training = mode
        return self

    def eval(self) -> Self:
        """Turn dropout off, and have batch norm use its running statistics."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        zero_grad(self.parameters(), set_to_none)

    def _saved(self) -> tuple[dict[str, Tensor], dict[str, Stream]]:
        tensors: dict[str, Tensor] = {}
        for name, value in _walk(self):
            is_saved = _is_parameter(value) or isinstance(value, Buffer | Stream)
            if is_saved and tensors.setdefault(name, value) is not value:
                raise ValueError(f"Two different Tensors would both be saved as {name!r}.")
        streams = {name: value for name, value in tensors.items() if isinstance(value, Stream)}
        return {name: value for name, value in tensors.items() if name not in streams}, streams

    def state_dict(self) -> StateDict:
        """Copies of the parameters and buffers. As in PyTorch, a shared one appears under each of its names."""
        tensors, streams = self._saved()
        state = StateDict((name, tensor.numpy()) for name, tensor in tensors.items())
        state.streams = {name: stream.tolist() for name, stream in streams.items()}
        return state

    def load_state_dict(self, state: Mapping[str, Input], strict: bool = True) -> IncompatibleKeys:
        """Copy values in, keeping each Tensor and its dtype. If anything does not fit, nothing changes."""
        tensors, streams = self._saved()
        updates: dict[int, tuple[Tensor, NDArray[Any]]] = {}
        for targets, values in ((tensors, state), (streams, getattr(state, "streams", {}))):
            for name in filter(values.__contains__, targets):
                value = fitted(values[name], targets[name], name)
                _, first = updates.setdefault(id(targets[name]), (targets[name], value))
                if not np.array_equal(first, value, equal_nan=True):
                    raise ValueError(
                        f"{name} is shared here, but the saved state has different values for it."
                    )
        unmatched = IncompatibleKeys(
            [name for name, tensor in tensors.items() if id(tensor) not in updates and not is_optional(name)],
            [name for name in state if name not in tensors],
        )
        if strict:
            check_names(*unmatched)
        assign(updates.values())
        return unmatched

    def __repr__(self) -> str:
        return "\n".join(_outline(name, module) for name, module in self.named_modules())


def _outline(name: str, module: Module) -> str:
    settings = [
        f"{key}={value!r}"
        for key, value in vars(module).items()
        if isinstance(value, int | float | str | tuple) and key != "training" and len(repr(value)) < 30
    ]
    return (f"  {name}: " if name else "") + f"{type(module).__name__}({', '.join(settings)})"


def _is_parameter(value: object) -> bool:
    return isinstance(value, Parameter) or (type(value) is Tensor and value.requires_grad and value.is_leaf)


def _walk(
    value: Any, deep: bool = True, name: str = "", path: tuple[int, ...] = ()
) -> Iterator[tuple[str, Any]]:
    """Every Module and Tensor within `value`, under each of its dotted names. `path` guards against cycles."""
    if id(value) in path:
        return
    if isinstance(value, Module | Tensor):
        yield name, value
        if isinstance(value, Tensor) or (path and not deep):
            return
    members = vars(value) if isinstance(value, Module) else value
    for key, member in members.items() if isinstance(members, dict) else enumerate(members):
        if isinstance(member, (Module, Tensor, dict, list, tuple)):
            yield from _walk(member, deep, f"{name}.{key}" if name else str(key), (*path, id(value)))


def _distinct(items: Iterable[tuple[str, Any]]) -> list[tuple[str, Any]]:
    first: dict[int, tuple[str, Any]] = {}
    for item in items:
        first.setdefault(id(item[1]), item)
    return list(first.values())


class ModuleList(Module):
    """Modules named "0", "1" and so on. A plain list does as well, unless you want Module's methods on it."""

    def __init__(self, modules: Iterable[Layer] = ()) -> None:
        self._names: list[str] = []
        self.extend(modules)

    def _add(self, name: str, layer: Layer) -> Self:
        if not callable(layer) or isinstance(layer, type):
            raise TypeError(
                f"{type(self).__name__} takes layers such as nn.ReLU(), or functions, not {layer!r}."
            )
        if hasattr(self, name):
            raise ValueError(f"The name {name!r} is taken.")
        setattr(self, name, layer)
        self._names.append(name)
        return self

    def append(self, module: Layer) -> Self:
        return self._add(str(len(self)), module)

    def extend(self, modules: Iterable[Layer]) -> Self:
        for module in list(modules):
            self.append(module)
        return self

    def __len__(self) -> int:
        return len(self._names)

    def __iter__(self) -> Iterator[Any]:
        return (getattr(self, name) for name in self._names)

    def __getitem__(self, index: int | slice) -> Any:
        """A layer, whose class only the caller knows, or for a slice a `Sequential`."""
        return Sequential(*list(self)[index]) if isinstance(index, slice) else list(self)[index]

    def __setitem__(self, index: int, module: Layer) -> None:
        setattr(self, self._names[index], module)


class Sequential(ModuleList):
    """Layers or plain functions, applied in turn. To name them, give one dict."""

    def __init__(self, *layers: Layer | dict[str, Layer]) -> None:
        super().__init__()
        named: dict[Any, Any]
        named = layers[0] if len(layers) == 1 and isinstance(layers[0], dict) else dict(enumerate(layers))
        for name, layer in named.items():
            self._add(str(name), layer)

    def forward(self, x: Any) -> Any:
        for layer in self:
            x = layer(x)
        return x
