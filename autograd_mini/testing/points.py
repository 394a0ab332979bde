"""A function at a point, seen as a map between real vectors whose entries have the user's names."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from .. import Tensor, no_grad
from ..extend import flatten, paths, unflatten
from .differences import Array, Verdict, judge

Function = Callable[..., Any]


def plain(value: Any) -> Array:
    array = value.detach().numpy() if isinstance(value, Tensor) else np.asarray(value)
    return array.astype(array.dtype.newbyteorder("="))


def widened(array: Array) -> Array:
    return array.astype(complex if array.dtype.kind == "c" else float)


def precision(arrays: Iterable[Array | None]) -> float:
    """The machine epsilon of the coarsest floating-point type among `arrays`, or of float64."""
    floats = [array.dtype for array in arrays if array is not None and array.dtype.kind in "fc"]
    return max(float(np.finfo(dtype).eps) for dtype in [*floats, np.dtype(float)])


def packed(arrays: Iterable[Any]) -> Array:
    """All entries in one float64 vector. A complex entry takes two places."""
    return np.concatenate([widened(plain(array)).ravel().view(float) for array in arrays])


def unpacked(vector: Array, like: Sequence[Array]) -> list[Array]:
    parts = np.split(vector, np.cumsum([width(array) for array in like]))
    return [
        part.view(complex if array.dtype.kind == "c" else float).reshape(array.shape).astype(array.dtype)
        for part, array in zip(parts, like)
    ]


def width(array: Array) -> int:
    return array.size * (2 if array.dtype.kind == "c" else 1)


def subscripts(path: Iterable[Any]) -> str:
    return "".join(f"[{key!r}]" for key in path)


def entry_name(names: Sequence[str], arrays: Sequence[Array], place: int) -> str:
    """What the user would call entry `place` of `packed(arrays)`."""
    for name, array in zip(names, arrays):
        if place < width(array):
            index, part = divmod(place, width(array) // array.size)
            name += str([int(i) for i in np.unravel_index(index, array.shape)]) if array.shape else ""
            return name + ((".real", ".imag")[part] if array.dtype.kind == "c" else "")
        place -= width(array)
    raise IndexError(place)


def argument_names(f: Function, count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(f).parameters.values())
    except ValueError:  # some built-ins have no signature
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return (names + [f"args[{i}]" for i in range(len(names), count)])[:count]


def kind(leaf: Any) -> str:
    if isinstance(leaf, Tensor):
        return leaf.dtype.kind
    return np.asarray(leaf).dtype.kind if np.isscalar(leaf) or hasattr(leaf, "__array__") else "O"


class Point:
    """`f`, from arrays to a list of arrays, at a float64 copy of `inputs`."""

    def __init__(self, f: Function, inputs: list[Array], names: list[str], arguments: list[int]) -> None:
        self.f, self.given, self.names, self.arguments = f, inputs, names, arguments
        self.inputs = [widened(array) for array in inputs]
        self.x = packed(inputs)
        self.scale = np.concatenate([_scale(array) for array in self.inputs])
        with no_grad():
            outputs, structure = flatten(f(*map(Tensor, self.inputs)))
        self.output_names = ["output" + subscripts(path) for path in paths(structure)]
        if not outputs or any(kind(out) not in "biufc" for out in outputs):
            raise TypeError("The function must return numbers: an array, or containers of arrays.")
        self.outputs = [plain(out) if kind(out) in "fc" else widened(plain(out)) for out in outputs]
        self.y = packed(self.outputs)
        self.eps = precision(self.outputs)

    @classmethod
    def of(cls, f: Function, args: Sequence[Any]) -> "Point":
        """`f` as a function of its floating-point leaves or, if it has none, of its first argument."""
        leaves, structure = flatten(tuple(args))
        routes, names = paths(structure), argument_names(f, len(args))
        chosen = [i for i, leaf in enumerate(leaves) if kind(leaf) in "fc"]
        inputs = [plain(leaves[i]) for i in chosen]
        if not chosen:
            chosen = [i for i, leaf in enumerate(leaves) if routes[i][0] == 0 and kind(leaf) in "iu"]
            inputs = [widened(plain(leaves[i])) for i in chosen]
        if not chosen:
            raise TypeError("There is nothing to differentiate. Pass floating-point numbers or arrays.")

        def of_chosen(*values: Any) -> Any:
            given = dict(zip(chosen, values))
            return f(*unflatten(structure, [given.get(i, leaf) for i, leaf in enumerate(leaves)]))

        labels = [names[routes[i][0]] + subscripts(routes[i][1:]) for i in chosen]
        return cls(of_chosen, inputs, labels, [routes[i][0] for i in chosen])

    def listed(self, *inputs: Any) -> list[Any]:
        return flatten(self.f(*inputs))[0]

    def evaluate(self, x: Array) -> Array:
        with no_grad():
            return packed(self.listed(*map(Tensor, unpacked(x, self.inputs))))

    def judge(self, direction: Array, claim: Array, weights: Array | None = None) -> Verdict:
        """Whether `claim` is the slope along `direction` of each output, or of `weights @ outputs`."""

        def change(t: float) -> Array:
            try:
                difference = self.evaluate(self.x + t * direction) - self.y
            except (ValueError, ArithmeticError):  # the step left the domain, or changed a shape
                difference = np.full_like(self.y, np.nan)
            return difference if weights is None else weights @ difference

        size = abs(self.y) if weights is None else np.sqrt(weights**2 @ self.y**2)
        with np.errstate(all="ignore"):
            return judge(change, claim, size, self.eps, 1 / abs(direction).max())


def _scale(array: Array) -> Array:
    """How far each entry may move. Zeros borrow their neighbours' size, and infinities stay where they are."""
    finite = np.isfinite(array).ravel()
    size = np.where(finite, abs(array).ravel(), 0)
    known = size > 1e-100
    size = np.where(known, size, np.median(size[known]) if known.any() else 1) * finite
    return np.repeat(size, 2 if array.dtype.kind == "c" else 1)
