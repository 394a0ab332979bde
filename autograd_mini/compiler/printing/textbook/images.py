"""Convolutions and poolings as one step each, although they are composed of many slices.

They are known by their function's name, so those of `nn` and people's own are treated alike.
"""

import functools
import inspect
import re
from types import FrameType
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ....array.advice import PACKAGE
from ....array.layers import alias, layers_of
from ....core.modes import DEFAULT
from ....core.op import Function, Kind, Op, Value
from ....core.tensor import Tensor, apply
from ....ops.declare import not_offered
from ....ops.indexing import INDEX
from ....ops.signals import CONVOLVE
from ....transforms.derivatives import vjp
from ..naming import callers
from .expressions import Expression, Expressions, example

_NAME = re.compile(
    r"(my_|naive_|cross_?|max_?|avg_?|mean_?|average_?)?(conv(olve|olution)?|corr(elate|elation)?|pool(ing)?)"
    r"_?(\d[dD])?(_forward|_naive|_valid|_same|_loops?)*"
)


def _correlate(x: Value, kernel: Value) -> Value:
    return np.tensordot(sliding_window_view(x, kernel.shape), kernel, kernel.ndim)


def _convolve_fully(x: Value, kernel: Value) -> Value:
    return _correlate(np.pad(x, [(n - 1, n - 1) for n in kernel.shape]), np.flip(kernel))


_NO_SECOND_DERIVATIVE = not_offered("a convolution's gradient in explain")
FULL_CONVOLUTION = Op("convolve", Kind.OPAQUE, _convolve_fully, (_NO_SECOND_DERIVATIVE,) * 2)
CORRELATE: Op = Op(
    "correlate",
    Kind.PRODUCT,
    _correlate,
    (lambda g, _y, _x, k: apply(FULL_CONVOLUTION, g, k), lambda g, _y, x, _k: apply(CORRELATE, x, g)),
)
"""Slides a kernel over an array with as many axes, and stays inside it."""


class Images:
    """No op says that it is a function's last. So when such a function starts, we run it first, to know its result."""

    def __init__(self, expressions: Expressions) -> None:
        self.expressions = expressions
        self.is_whole: dict[FrameType, bool] = {}
        self.is_rehearsing = False
        self.calls: dict[Expression, tuple[Op, list[Value], dict[str, Any]]] = {}

    def notice_a_call(self) -> None:
        """Of nested calls, take the outermost that can be one step."""
        frames = [] if self.is_rehearsing else callers()
        for frame in filter(_is_image_function, frames):
            if frame not in self.is_whole:
                self.is_rehearsing = True
                try:
                    self.is_whole[frame] = self._rehearse(frame, frames)
                except (TypeError, ValueError, IndexError, RuntimeError):
                    self.is_whole[frame] = False  # it has changed its arguments, or reads other traced values
                finally:
                    self.is_rehearsing = False
            if self.is_whole[frame]:
                return

    def _rehearse(self, frame: FrameType, frames: list[FrameType]) -> bool:
        code = frame.f_code
        found = (
            scope.get(code.co_name) for caller in frames for scope in (caller.f_globals, caller.f_locals)
        )
        function = next((f for f in found if getattr(f, "__code__", None) is code), None)
        if function is None:
            return False
        arguments = {name: alias(frame.f_locals.get(name)) for name in inspect.signature(function).parameters}
        arrays = {name: x for name, x in arguments.items() if isinstance(x, Tensor | np.ndarray)}
        defaults = {name: p.default for name, p in inspect.signature(function).parameters.items()}
        settings = {
            name: x for name, x in arguments.items() if name not in arrays and _shortest(x) != defaults[name]
        }
        op = _op(function, tuple(arrays), settings)
        examples = [example(x).copy() for x in arrays.values()]
        # A function that reads other Tensors than its arguments gives a Tensor even for plain arrays.
        if type(op.forward(*examples)) is not np.ndarray:
            return False
        shown = {name: _shortest(x) for name, x in settings.items()}
        if _correlates(op.forward, examples):
            op, shown = CORRELATE, {}
        self.calls[self.expressions.of(function(**arguments))] = op, list(arrays.values()), shown
        return True

    def as_one_step(self, step: Expression) -> Value:
        if len(layers_of(step.value)) > 2:  # a second derivative may be wanted
            return None
        if step in self.calls:
            op, arrays, settings = self.calls[step]
            return apply(op, *arrays, **settings)
        if step.op is CONVOLVE and step.kwargs["mode"] == "valid":  # this is how np.correlate is composed
            x, reversed_kernel = step.args
            is_reversed = reversed_kernel.op is INDEX and reversed_kernel.kwargs["key"] == (
                slice(None, None, -1),
            )
            if is_reversed and x.shape >= reversed_kernel.shape:
                return apply(CORRELATE, x.value, reversed_kernel.args[0].value)
        return None


def _is_image_function(frame: FrameType) -> bool:
    is_numpys = str(frame.f_globals.get("__name__")).startswith((f"{PACKAGE}.ops", "numpy"))
    return bool(_NAME.fullmatch(frame.f_code.co_name)) and not is_numpys


def _correlates(function: Function, arrays: list[Value]) -> bool:
    """Whether `function` is a plain correlation, both of `arrays` and of random ones like them."""
    if (
        len(arrays) != 2
        or arrays[0].ndim != arrays[1].ndim
        or np.less(arrays[0].shape, arrays[1].shape).any()
    ):
        return False
    draw = np.random.default_rng(0).normal
    for x, kernel in (arrays, [10 * draw(size=array.shape) for array in arrays]):
        given, expected = function(x, kernel), _correlate(x, kernel)
        if given.shape != expected.shape or not np.allclose(given, expected, 1e-10, 1e-10):
            return False
    return True


def _shortest(setting: Any) -> Any:
    """2 for (2, 2)."""
    return setting[0] if type(setting) is tuple and len(set(setting)) == 1 else setting


def _op(function: Function, names: tuple[str, ...], settings: dict[str, Any]) -> Op:
    """`function` as an op on the arrays with these names. Its gradients are ops too, such as conv2d_grad_weight."""

    def call(*arrays: Value, **_shown: Any) -> Value:
        return function(**dict(zip(names, arrays)), **settings)

    def rule_for(position: int, name: str) -> Function:
        def share(g: Value, *arrays: Value, **_shown: Any) -> Value:
            return vjp(call, *arrays)[1](g)[position]

        rules = (_NO_SECOND_DERIVATIVE,) * (1 + len(names))
        op = Op(f"{function.__name__}_grad_{name}", Kind.OPAQUE, functools.partial(DEFAULT.run, share), rules)
        return lambda g, _y, *arrays, **shown: apply(op, g, *arrays, **shown)

    rules = [rule_for(position, name) for position, name in enumerate(names)]
    if function.__module__.startswith(PACKAGE) and names[2:] == ("bias",):
        rules[2] = lambda g, _y, *_arrays, **_shown: g.sum(tuple(i for i in range(g.ndim) if i != g.ndim - 3))
    kind = Kind.PRODUCT if names[1:] else Kind.OPAQUE
    return Op(function.__name__, kind, functools.partial(DEFAULT.run, call), tuple(rules))
