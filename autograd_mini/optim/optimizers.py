"""Optimisers with PyTorch's arithmetic.

Whatever changes from step to step is a Tensor that is made once and written in place, so a compiled step sees it.
"""

import math
from collections import UserDict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .. import Tensor, no_grad
from ..nn.inputs import Input, Value, widened, working_dtype
from ..nn.state import StateDict, assign, matched, zero_grad

State = dict[str, Tensor]
Params = Iterable[Tensor] | Iterable[dict[str, Any]]
"""Tensors, or groups: dicts that each hold "params" and any settings that differ for them."""


def _checked(name: str, value: Any) -> Any:
    """A setting as plain Python numbers, which leave float32 arithmetic in float32."""
    if name == "nesterov":
        return bool(value)
    if name == "betas":
        if np.shape(value) != (2,) or not all(0 <= beta < 1 for beta in value):
            raise ValueError(f"betas must be two numbers in [0, 1), not {value!r}.")
        return float(value[0]), float(value[1])
    if not 0 <= value < math.inf:
        raise ValueError(f"{name} must be finite and not negative, but is {value!r}.")
    return float(value)


class Group(UserDict[str, Any]):
    """Parameters and their settings. "lr" is kept in a Tensor, so that changing it compiles nothing anew."""

    def __init__(self, params: list[Tensor], settings: dict[str, Any]) -> None:
        self.data = {"params": params, **{name: _checked(name, value) for name, value in settings.items()}}
        self.data["lr"] = Tensor(self.data["lr"])

    def __getitem__(self, name: str) -> Any:
        return self.data[name].item() if name == "lr" else self.data[name]

    def __setitem__(self, name: str, value: Any) -> None:
        if name == "params" or name not in self.data:
            raise KeyError(f"{name!r} is not a setting that can be changed.")
        if name == "lr":  # a Tensor may be an argument of a compiled step, which cannot be checked
            assign([(self.data[name], value if isinstance(value, Tensor) else _checked(name, value))])
        else:
            self.data[name] = _checked(name, value)


class Optimizer:
    """`params` is Tensors, or dicts that each hold "params" and any settings that differ for them."""

    def __init__(self, params: Params, **defaults: float | tuple[float, float]) -> None:
        if isinstance(params, Tensor | Mapping | set) or callable(params):
            raise TypeError(
                f"params must be a list, such as model.parameters(), not a {type(params).__name__}."
            )
        given: list[Any] = list(params)
        self.param_groups: list[Group] = []
        for group in given if given and isinstance(given[0], dict) else [{"params": given}]:
            settings: dict[str, Any] = defaults | group
            if unknown := settings.keys() - defaults.keys() - {"params"}:
                raise TypeError(f"{type(self).__name__} has no setting {min(unknown)!r}.")
            self.param_groups.append(Group(_leaves(settings.pop("params")), settings))
        self._params: list[Tensor] = [p for group in self.param_groups for p in group["params"]]
        if not self._params:
            raise ValueError("There are no parameters to optimise.")
        if len(set(map(id, self._params))) < len(self._params):
            raise ValueError("A parameter is in more than one group.")
        self._states = [self._new_state(p) for p in self._params]

    def _new_state(self, p: Tensor) -> State:
        raise NotImplementedError

    def _update(self, p: Tensor, g: Value, state: State, **settings: Any) -> list[tuple[Tensor, Value]]:
        """The next value of `p` and of each part of its state, worked out in the dtype of the gradient `g`.

        That is float32 if `p` is float16. `settings["lr"]` is a float64 Tensor.
        """
        raise NotImplementedError

    @property
    def lr(self) -> float:
        """The learning rate. Assigning to it sets that of every group."""
        rates: set[float] = {group["lr"] for group in self.param_groups}
        if len(rates) > 1:
            raise ValueError('The groups have different rates. Use opt.param_groups[i]["lr"].')
        return rates.pop()

    @lr.setter
    def lr(self, lr: float) -> None:
        for group in self.param_groups:
            group["lr"] = lr

    def zero_grad(self, set_to_none: bool = True) -> None:
        zero_grad(self._params, set_to_none)

    def step(self) -> None:
        """Update every parameter that has a gradient: all of them or, on an error, none."""
        updates, states = [], iter(self._states)
        with no_grad():
            for group in self.param_groups:
                settings = dict(group.data)
                for p, state in zip(settings.pop("params"), states):
                    if p.grad is not None:
                        updates += self._update(p, widened(p.grad), state, **settings)
        assign(updates)

    def _tensors(self) -> State:
        return {f"state.{i}.{name}": t for i, state in enumerate(self._states) for name, t in state.items()}

    def _settings(self) -> dict[str, tuple[Group, str]]:
        """Named after the class, so that AdamW's state cannot be taken for Adam's."""
        return {
            f"{type(self).__name__}.{i}.{name}": (group, name)
            for i, group in enumerate(self.param_groups)
            for name in group
            if name != "params"
        }

    def state_dict(self) -> StateDict:
        """Copies of the settings, and of each parameter's state by its position."""
        state = StateDict((key, np.array(group[name])) for key, (group, name) in self._settings().items())
        state.update((key, tensor.numpy()) for key, tensor in self._tensors().items())
        return state

    def load_state_dict(self, state: Mapping[str, Input]) -> None:
        """Restore the settings and the state. If anything does not fit, nothing changes."""
        state = matched(state, self.state_dict())
        settings = [
            (group, name, _checked(name, state[key])) for key, (group, name) in self._settings().items()
        ]
        assign([(tensor, state[key]) for key, tensor in self._tensors().items()])
        for group, name, value in settings:
            group[name] = value


def _leaves(params: Tensor | Iterable[Tensor]) -> list[Tensor]:
    distinct = list({id(p): p for p in ([params] if isinstance(params, Tensor) else params)}.values())
    for p in distinct:
        if not isinstance(p, Tensor) or p.dtype.kind != "f":
            raise TypeError(f"Optimisers take real floating-point Tensors, not {p!r:.60}.")
        if not p.is_leaf:
            raise ValueError("A computed Tensor cannot be optimised. Make a leaf of it with nn.Parameter(t).")
    return distinct


def _zeros(p: Tensor) -> Tensor:
    return Tensor(np.zeros(p.shape, working_dtype(p.dtype)))


class SGD(Optimizer):
    """With g = ∂C/∂w + weight_decay·w: v ← momentum·v + g, then w ← w − lr·v.

    With `nesterov`, w ← w − lr·(g + momentum·v).
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        momentum: float = 0.0,
        *,
        weight_decay: float = 0.0,
        nesterov: bool = False,
    ) -> None:
        super().__init__(params, lr=lr, momentum=momentum, weight_decay=weight_decay, nesterov=nesterov)
        if any(group["nesterov"] and not group["momentum"] for group in self.param_groups):
            raise ValueError("nesterov needs a momentum above 0.")

    def _new_state(self, p: Tensor) -> State:
        return {"momentum_buffer": _zeros(p)}

    def _update(self, p: Tensor, g: Value, state: State, **settings: Any) -> list[tuple[Tensor, Value]]:
        momentum, updates = settings["momentum"], []
        if settings["weight_decay"]:
            g = g + settings["weight_decay"] * widened(p)
        if momentum:
            velocity = momentum * state["momentum_buffer"] + g
            updates.append((state["momentum_buffer"], velocity))
            g = g + momentum * velocity if settings["nesterov"] else velocity
        return [*updates, (p, p - settings["lr"].astype(g.dtype) * g)]


class Adam(Optimizer):
    """m ← β₁m + (1 − β₁)g and v ← β₂v + (1 − β₂)g², then w ← w − lr·m̂ / (√v̂ + eps).

    At step t, m̂ = m / (1 − β₁ᵗ) and v̂ = v / (1 − β₂ᵗ). g is ∂C/∂w + weight_decay·w.
    """

    _decoupled = False

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(params, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay)

    def _new_state(self, p: Tensor) -> State:
        # A float32 gradient's square needs twice its range. At inf, v would freeze the weight for good.
        squares = Tensor(np.zeros(p.shape)) if p.dtype == np.float32 else _zeros(p)
        return {"step": Tensor(0.0), "exp_avg": _zeros(p), "exp_avg_sq": squares}

    def _update(self, p: Tensor, g: Value, state: State, **settings: Any) -> list[tuple[Tensor, Value]]:
        lr, (beta1, beta2), decay, w = settings["lr"], settings["betas"], settings["weight_decay"], p
        if decay and self._decoupled:
            w = p * (1 - lr * decay).astype(g.dtype)
        elif decay:
            g = g + decay * widened(p)
        t = state["step"] + 1
        m = beta1 * state["exp_avg"] + (1 - beta1) * g
        wide = g.astype(state["exp_avg_sq"].dtype, copy=False)
        v = beta2 * state["exp_avg_sq"] + (1 - beta2) * (wide * wide)
        # Both corrections go into two scalars, worked out in float64.
        root = np.sqrt(1 - beta2**t)
        rate, eps = (lr * root / (1 - beta1**t)).astype(g.dtype), (settings["eps"] * root).astype(g.dtype)
        w = w - rate * m / (np.sqrt(v).astype(g.dtype, copy=False) + eps)
        return [(state["step"], t), (state["exp_avg"], m), (state["exp_avg_sq"], v), (p, w)]


class AdamW(Adam):
    """Adam whose weight decay stays out of the moments: each step starts with w ← (1 − lr·weight_decay) w."""

    _decoupled = True

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay)
