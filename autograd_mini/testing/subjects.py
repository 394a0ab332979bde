"""Running a user's cost and hand-written gradient, as they are, at any values of their parameters."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import numpy as np

from .. import Tensor, nn, no_grad
from ..extend import flatten, paths, tree_map, unflatten
from .differences import Array
from .points import Function, argument_names, kind, plain, subscripts
from .results import gradients_in
from .surroundings import Slot, Surroundings, substitute

T = TypeVar("T")


class Subject:
    """`f` and `manual_grad`, which take the parameters as their first argument."""

    hint = " If the arguments are only data, pass the parameters as params=."
    any_order = False
    has_layers = True
    may_be_cached = True  # manual_grad may read what a forward pass stored before the check

    def __init__(self, manual_grad: Function, f: Function, params: Any, data: Sequence[Any]) -> None:
        self.manual_grad, self.f, self.data = manual_grad, f, list(data)
        self.leaves, self.structure = flatten(params)
        if not self.leaves or any(kind(leaf) not in "biufc" for leaf in self.leaves):
            raise TypeError(
                "check_backprop needs the parameters, as the first argument after f or as params=. "
                "They are arrays, which may be in lists, tuples and dicts. params= takes a Module too."
            )
        self.values = [plain(leaf).astype(np.result_type(plain(leaf), 1.0)) for leaf in self.leaves]
        self.names = [argument_names(f, 1)[0] + subscripts(path) for path in paths(self.structure)]
        self.random_state = np.random.get_state(legacy=False)

    @contextmanager
    def holding(self, given: list[Any], traced: bool = False) -> Iterator[list[Any]]:
        """The arguments with which the user's functions see `given` as their parameters."""
        yield [unflatten(self.structure, given), *tree_map(_copied, self.data)]

    def call(self, function: Function, args: Sequence[Any]) -> Any:
        """Each call gets the same dropout masks from np.random."""
        try:
            return function(*args)
        finally:
            np.random.set_state(self.random_state)

    def cost(self, values: Sequence[Any], data_as_tensors: bool = False) -> Any:
        with self.holding(list(map(_dressed, self.leaves, values)), isinstance(values[0], Tensor)) as args:
            result = self.call(self.f, tree_map(_as_tensor, args) if data_as_tensors else args)
        for part in result if isinstance(result, tuple | list) else [result]:  # as in (cost, cache)
            if kind(part) in "biuf" and np.size(part) == 1:
                return part.sum() if isinstance(part, Tensor) else plain(part).sum()
        raise TypeError(f"f must return the cost as one real number, not {_described(result)}.")

    def gradient(
        self, values: Sequence[Array], cost: float, after_f: bool
    ) -> tuple[list[Array | None], list[Array | None]]:
        """The user's gradient, and the new value of each parameter that their code changed in place.

        `after_f` is for a backward pass that reads what the forward pass has left in its object.
        """

        def read(
            result: Any, given: list[Any], _args: list[Any]
        ) -> tuple[list[Array | None], list[Array | None]]:
            template, shapes = unflatten(self.structure, self.names), [value.shape for value in values]
            gradients = gradients_in(result, template, shapes, cost, self.any_order, self.hint)
            return gradients, [
                None if np.array_equal(new, old) else new for new, old in zip(map(plain, given), values)
            ]

        return self.run_manual_grad(values, after_f, read)

    def held_at(self, values: Sequence[Array]) -> list[Array]:
        """The arrays that manual_grad can reach after `f` and it have run at `values`."""

        def read(_result: Any, _given: list[Any], args: list[Any]) -> list[Array]:
            return [array.copy() for array in Surroundings({"": self.manual_grad, "args": args}).arrays()]

        return self.run_manual_grad(values, True, read)

    def run_manual_grad(self, values: Sequence[Array], after_f: bool, read: Callable[..., T]) -> T:
        """`read(result, parameters, args)` runs before the model is put back."""

        def run() -> T:
            given = list(map(_dressed, self.leaves, values))
            with self.holding(given) as args:
                if after_f:
                    self.call(self.f, tree_map(_copied, args))
                return read(self.call(self.manual_grad, args), given, args)

        # Under no_grad it may treat a Tensor like an array, but backward() raises.
        with suppress(RuntimeError), no_grad():
            return run()
        return run()

    def refuse_unread(self, unread: list[bool], is_constant: bool) -> None:
        """`unread` says which parameters have a gradient of zero at two points. Then the call may be at fault."""
        if all(unread) and is_constant:
            raise ValueError(
                "f never uses its first argument, which is what the gradient is taken by. If the parameters are "
                "elsewhere, as in an object, name them: check_backprop(manual_grad, f, *data, params=...)."
            )

    def batch_size(self) -> int | None:
        """The length that most data arrays share, in rows or else in columns. A parameter's side comes last."""
        arrays = [leaf for leaf in flatten(self.data)[0] if kind(leaf) in "biufc" and np.ndim(leaf)]
        if not arrays:
            shapes = {value.shape for value in self.values}
            arrays = [a for a in Surroundings({"": self.f}).arrays() if a.ndim and a.shape not in shapes]
        sides = {side for value in self.values for side in value.shape}
        counts = [Counter(np.shape(array)[axis] for array in arrays) for axis in (0, -1)]
        ranked = [(n, size not in sides, size) for count in counts for size, n in count.items() if size > 1]
        return max(ranked, key=lambda rank: rank[:2])[2] if ranked else None


class Model(Subject):
    """`f` and `manual_grad`, which find the parameters by themselves: in an object, a closure or globals."""

    hint = ""
    any_order = True

    def __init__(self, manual_grad: Function, f: Function, params: Any, data: Sequence[Any]) -> None:
        tree = dict(params.named_parameters()) if isinstance(params, nn.Module) else params
        super().__init__(manual_grad, f, tree, data)
        found = Surroundings({"": f, "manual_grad": manual_grad, "args": self.data})
        self.slots = [
            self._slots(found, leaf, path) for leaf, path in zip(self.leaves, paths(self.structure))
        ]
        self.tuples = [slot for slot in found.slots if isinstance(slot.value, tuple)]
        self.names = [
            path[0] if tree is not params else slots[0].name if slots else "params" + subscripts(path)
            for slots, path in zip(self.slots, paths(self.structure))
        ]
        arrays = [id(leaf) for leaf in self.leaves if not np.isscalar(leaf)]
        if len(set(arrays)) < len(arrays):
            raise ValueError("params= has one array twice. List a shared parameter once.")
        self.restore = found.snapshot(largest=max(sum(value.size for value in self.values), 1000))

    def refuse_unread(self, unread: list[bool], is_constant: bool) -> None:
        if names := [name for name, slots, flag in zip(self.names, self.slots, unread) if flag and not slots]:
            raise ValueError(
                f"f does not read {', '.join(names)}. Pass the model's own arrays, not copies of them."
            )

    def _slots(self, found: Surroundings, leaf: Any, path: tuple[Any, ...]) -> list[Slot]:
        slots = found.slots_of(leaf)
        if not np.isscalar(leaf):
            return slots
        # Equal numbers are often one object, as the bias and the penalty are after `self.b = self.reg = 0.0`.
        if len(slots) > 1 and path:
            endings = f"[{path[-1]!r}]", f".{path[-1]}"
            slots = [slot for slot in slots if f".{slot.name}".endswith(endings)]
        if len(slots) != 1 or not slots[0].put:
            raise TypeError(
                f"params{subscripts(path)} is a plain number, and it is not clear where f keeps it. "
                "Pass it in a dict under its attribute's name, or keep it in an array."
            )
        return slots

    @contextmanager
    def holding(self, given: list[Any], traced: bool = False) -> Iterator[list[Any]]:
        try:
            substitute(self.tuples, {id(a): b for a, b in zip(self.leaves, given) if not np.isscalar(a)})
            for leaf, value, slots in zip(self.leaves, given, self.slots):
                substitute(slots, {id(leaf): value})
                # For code that reads the array by a route that we have not found, such as a view. A Tensor cannot
                # go that way, and NaN then shows that the engine has seen only a part of the function.
                _overwrite(leaf, np.full(value.shape, np.nan) if traced else value)
            own = set(map(id, given))
            yield tree_map(lambda leaf: leaf if id(leaf) in own else _copied(leaf), self.data)
        finally:
            for leaf, value in zip(self.leaves, self.values):
                _overwrite(leaf, value)
            self.restore()


def _dressed(original: Any, value: Any) -> Any:
    """A copy of `value` in the type that the user gave."""
    if isinstance(value, Tensor):
        return value
    if isinstance(original, Tensor):
        return type(original)(value, requires_grad=original.requires_grad)
    if hasattr(original, "iloc"):
        return 0 * original + value
    return value[()] if np.isscalar(original) else value.copy()


def _overwrite(leaf: Any, value: Array) -> None:
    if isinstance(leaf, Tensor) and kind(leaf) in "fc":
        leaf.data = value
    elif isinstance(leaf, np.ndarray) and kind(leaf) in "fc" and leaf.flags.writeable:
        leaf[...] = value


def _copied(leaf: Any) -> Any:
    """Hand-written code often works in place."""
    return leaf.copy() if isinstance(leaf, np.ndarray | Tensor) else leaf


def _as_tensor(leaf: Any) -> Any:
    return Tensor(leaf) if type(leaf) is np.ndarray and leaf.dtype.kind == "f" else leaf


def _described(result: Any) -> str:
    return f"an array of shape {np.shape(result)}" if kind(result) != "O" else f"a {type(result).__name__}"
