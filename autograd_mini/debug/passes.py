"""One forward and one backward pass of a function, with every value, gradient and name written down."""

import contextlib
import inspect
import traceback
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any

import numpy as np

from ..array.advice import PACKAGE, package_of
from ..array.gradients import conjugate
from ..array.layers import peek
from ..array.lists import number_list
from ..array.tensor import Tensor
from ..core.graph import Shares, backpropagate
from ..core.modes import Apply, Pull
from ..core.op import Value
from ..extend import ConversionError, Mode, Node, Op, dense, flatten, node_of, paths, unflatten, using
from ..transforms.arguments import number_types


class Passes(Mode):
    """Runs `f(*args)`, and differentiates it if the result is a scalar. No Tensor's `.grad` changes."""

    def __init__(self, f: Callable[..., Any], args: Sequence[Any]) -> None:
        self.values: dict[Node, Value] = {}
        self.gradients: dict[Node, Value] = {}
        self.arguments: dict[Node, list[Value]] = {}  # of the op that made the node
        self.names: dict[Node | int, str] = {}  # a constant goes by its id
        self._frames: dict[FrameType, None] = {}
        self.output = self._forward(f, args)
        self._read_names()
        if root := self._note(self.output):
            self._backward(root)

    def _forward(self, f: Callable[..., Any], args: Sequence[Any]) -> Value:
        """Give `f` as many Tensors as it can take: an integer may be a count, and data may go to plain NumPy."""
        leaves, structure = flatten(tuple(args))
        first, names = len(flatten(args[:1])[0]), _leaf_names(f, args)

        def run(is_variable: Callable[[Any], bool]) -> Value:
            self._frames.clear()
            given = [
                Tensor(peek(x), requires_grad=True, name=getattr(x, "name", None) or name)
                if not node_of(x) and (is_variable(x) or (i < first and _kind(x) in "iufc"))
                else x
                for i, (x, name) in enumerate(zip(leaves, names))
            ]
            self.names |= {node: name for x, name in zip(given, names) if (node := node_of(x))}
            shown = [
                number_list(x) if number_types(arg) else x
                for x, arg in zip(unflatten(structure, given), args)
            ]
            with using(self):
                return f(*shown)

        for is_variable in (lambda x: type(x) is int or _kind(x) in "fc", lambda x: _kind(x) in "fc"):
            with contextlib.suppress(ConversionError, TypeError, IndexError):
                return run(is_variable)
        return run(lambda x: False)

    def _backward(self, root: Node) -> None:
        if np.size(self.values[root]) == 1:
            with using(self):
                found = backpropagate({root: np.ones(root.shape, root.dtype)}, retain_graph=True)
            self.gradients |= {node: conjugate(dense(g)) for node, g in found.items()}

    def _note(self, value: Value) -> Node | None:
        if (node := node_of(value)) and node.dtype != object:
            self.values[node] = peek(value)
        return node

    def apply(self, op: Op, args: Sequence[Value], kwargs: dict[str, Any], proceed: Apply) -> Value:
        out = proceed(op, args, kwargs)
        if node := self._note(out):
            self.arguments[node] = [self._note(arg) or peek(arg) for arg in args]
            self._frames |= dict.fromkeys(reversed(list(_callers())))
        return out

    def pull(self, node: Node, g: Value, proceed: Pull) -> Shares:
        if node in self.values:
            self.gradients[node] = conjugate(np.array(dense(g)))
        return proceed(node, g)

    def _read_names(self) -> None:
        """The frames have finished, so each variable names the last value that it held. Callers come first."""
        for frame in self._frames:
            scope: dict[str, Any] = {
                name: frame.f_globals.get(name) for name in frame.f_code.co_names
            } | dict(frame.f_locals)
            is_users = package_of(frame) not in (PACKAGE, "numpy")
            for name, value in scope.items():
                is_model = hasattr(type(value), "named_parameters")
                for label, x in value.named_parameters() if is_model else [(name, value)] * is_users:
                    if isinstance(x, Tensor | np.ndarray):
                        self.names.setdefault(node_of(x) or id(peek(x)), label)
        self._frames.clear()


def _callers() -> Iterator[FrameType]:
    """The frames inside the function that is being run, innermost first."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_code is Passes._forward.__code__:
            return
        yield frame


def _kind(x: Any) -> str:
    """NumPy's letter for the kind of numbers in x, or O for any other object."""
    is_numeric = isinstance(x, Tensor | np.ndarray | np.generic | int | float | complex)
    return np.asarray(peek(x)).dtype.kind if is_numeric else "O"


def _leaf_names(f: Callable[..., Any], args: Sequence[Any]) -> list[str]:
    """`w` for a parameter, `W[0]` for an item of a list, and the key for an item of a dict."""
    try:
        arguments = dict(inspect.signature(f).bind(*args).arguments)
    except (TypeError, ValueError):  # a built-in may have no signature
        arguments = {"args": args}
    names = []
    for path in paths(flatten(arguments)[1]):
        last = max(i for i, key in enumerate(path) if isinstance(key, str))
        names.append(path[last] + "".join(f"[{key}]" for key in path[last + 1 :]))
    return names
