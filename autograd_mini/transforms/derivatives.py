"""Reverse mode as a transform of functions, and forward mode as its transpose."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ParamSpec

import numpy as np

from ..array.gradients import conjugate, unshared_result
from ..array.inputs import NUMBERS
from ..array.layers import ancestors, held, live
from ..array.modes import using
from ..array.refusals import heeding_refusals
from ..array.scopes import Scope
from ..array.stand_ins import StandIn
from ..array.tables import Labelled, labelled
from ..array.tensor import Tensor
from ..core.graph import Layer, Node, backpropagate, dense, leaf, unbroadcast
from ..core.op import Function, Value
from ..ops.declare import array
from ..ops.elementwise import cast
from .arguments import DirectReads, ListArgument, stand_in_for
from .identities import compares_identities, refusing_type_tests
from .trees import flatten, leaves_like, tree_map, unflatten
from .wrappers import transformed

P = ParamSpec("P")
Argnums = int | Sequence[int]
_NEVER_SHARED = NUMBERS | {np.ndarray, StandIn}
_INTEGERS = (int, np.integer)
_HVP_SIGNATURE = inspect.signature(lambda x, v, *args, **kwargs: None)


def entering(value: Any) -> Value:
    """An argument as a value that a new layer can hold: nobody else can change it."""
    if type(value) in NUMBERS:
        return np.asarray(value)[()]
    value = array(value)
    return held(value) if isinstance(value, Tensor) else value.copy("K")


def leaving(value: Any, layer: Layer) -> Any:
    """A result without `layer`. It is a plain array unless an outer layer is still involved."""
    if type(value) is Labelled:
        return labelled(leaving(value._as_array(), layer), value._axes)
    if not isinstance(value, Tensor):
        return value
    value = live(value)
    if value._node is not None and value._node.layer is not layer:
        return held(value)
    return value._value.copy() if type(value._value) is np.ndarray else held(value._value)


def node_in(value: Any, layer: Layer) -> Any:
    """The node of `value`, if it is a Tensor of `layer`."""
    node = value._node if isinstance(value, Tensor) else None
    return node if node is not None and node.layer is layer else None


class Graph(Scope):
    """The graph of one call of `grad` or its kin."""

    differentiates = True

    def __init__(self) -> None:
        super().__init__(records=True)


class Recording:
    """One run of `f(*args)` on a graph of its own, through which cotangents can be pulled back."""

    def __init__(self, f: Function, args: Sequence[Any], has_aux: bool = False) -> None:
        layer, args = Graph(), list(args)
        self.lists: dict[int, ListArgument] = {}
        for i, arg in enumerate(args):
            if type(arg) is not np.ndarray and ListArgument.suits(arg):
                self.lists[i] = ListArgument(arg)
                args[i] = self.lists[i].array
        given, self.structure = flatten(tuple(args))
        self.inputs: list[Node] = []
        stand_ins = []
        for arg in given:
            value = entering(arg)
            if type(value) is not np.ndarray or value.dtype.kind not in "fc":
                value = cast(value, value.dtype if value.dtype.kind in "fc" else np.dtype(float))
            self.inputs.append(node := leaf(layer, value.shape, value.dtype))
            stand_ins.append(stand_in_for(arg, value, node))
        args = list(unflatten(self.structure, stand_ins))
        for i, argument in self.lists.items():
            args[i] = argument.presented(args[i])
        reads = DirectReads(given) if not _NEVER_SHARED.issuperset(map(type, given)) else None
        try:
            result = heeding_refusals(using(reads)(f) if reads and reads.places else f, *args)
            if has_aux:
                if not isinstance(result, tuple | list) or len(result) != 2:
                    raise TypeError("With has_aux=True, the function must return a pair (value, aux).")
                result, self.aux = result[0], tree_map(lambda value: leaving(value, layer), result[1])
            results, self.out_structure = flatten(result)
            self.nodes, self.outputs = [], []
            for out in results:
                out = live(out) if isinstance(out, Tensor) else array(out)[()]
                self.nodes.append(node_in(out, layer))
                self.outputs.append(leaving(out, layer))
        finally:
            layer.close()
        if reads and reads.found:
            self._refuse_direct_reads(given, reads.found)

    def _refuse_direct_reads(self, given: list[Any], places: set[int]) -> None:
        """`grad(lambda y: x * y)(x)` means what it says. A model's parameters, or an unused argument, cannot."""
        used = set(ancestors(filter(None, self.nodes)))
        if any(type(given[i]) is not Tensor or self.inputs[i] not in used for i in places):
            raise ValueError(
                "The function reads Tensors that were passed to it by another way, such as through a model. Only "
                "its argument is differentiated, so that part of the gradient would be lost. For a model, call "
                "loss.backward() and read each parameter's .grad."
            )

    def like_arguments(self, leaves: Iterable[Value]) -> tuple[Any, ...]:
        """A derivative for each input, in the structure of the arguments."""
        args = unflatten(self.structure, leaves)
        return (
            tuple(self.lists[i].shaped(x) if i in self.lists else x for i, x in enumerate(args))
            if self.lists
            else args
        )

    @property
    def value(self) -> Any:
        return unflatten(self.out_structure, self.outputs)

    def pull(self, cotangents: Sequence[Value], retain: bool = True) -> list[Value]:
        """The gradient of each input, given a cotangent (or None) for each output."""
        found = self.cotangents_of_inputs(cotangents, retain)
        taken: set[int] = set()
        return [_finished(g, node, taken) for g, node in zip(found, self.inputs)]

    def cotangents_of_inputs(self, cotangents: Sequence[Value], retain: bool) -> list[Value]:
        """As `pull`, but each just as the backward walk left it, or None if it got none."""
        seeds: dict[Node, Value] = {}
        for node, g in zip(self.nodes, cotangents):
            if node is not None and g is not None:
                seeds[node] = seeds[node] + g if node in seeds else g
        return list(map(backpropagate(seeds, retain).get, self.inputs))


def _finished(g: Value, node: Node, taken: set[int]) -> Value:
    g = np.zeros(node.shape, node.dtype) if g is None else unshared_result(conjugate(dense(g)), taken)
    return g if node.shape or isinstance(g, Tensor) else g[()]


def seed(cotangent: Any, out: Value, what: str = "cotangent") -> Value:
    """A user's cotangent, checked against the output that it belongs to."""
    g = entering(cotangent)
    if isinstance(cotangent, Tensor) and type(g) is np.ndarray:
        g = g.copy()  # it may come back as a gradient
    if g.shape != out.shape:
        raise ValueError(f"A {what} must have shape {out.shape}, not {g.shape}.")
    return unbroadcast(conjugate(g), out.shape, out.dtype if out.dtype.kind in "fc" else np.dtype(float))


def record(f: Function, argnums: Argnums, args: Sequence[Any], kwargs: Any, has_aux: bool) -> Recording:
    """Record `f` with respect to the arguments at `argnums`."""
    if type(argnums) is int and not argnums and len(args) == 1 and not kwargs:
        return Recording(refusing_type_tests(f), args, has_aux)
    places = [argnums] if isinstance(argnums, _INTEGERS) else list(argnums)
    try:
        chosen = [args[place] for place in places]
    except IndexError:
        raise TypeError(
            f"argnums={argnums}, but the function got {len(args)} positional arguments."
        ) from None
    if len(places) > 1 and len({place % len(args) for place in places}) != len(places):
        raise ValueError(f"argnums={argnums} names an argument twice.")

    def partial(*chosen: Any) -> Any:
        merged = list(args)
        for place, arg in zip(places, chosen):
            merged[place] = arg
        return refusing_type_tests(f)(*merged, **kwargs)

    if len(set(map(id, args))) < len(args) and compares_identities(f):
        arrays = [id(arg) for arg in args if isinstance(arg, np.ndarray)]
        if any(arrays.count(id(arg)) > 1 for arg in chosen):
            raise ValueError(
                "One array was passed twice to a function that tests with `is`, where it would look like two. "
                "To differentiate by both, write lambda x: f(x, x). To differentiate by one, pass a copy."
            )
    return Recording(partial, chosen, has_aux)


def by_argnums(recording: Recording, leaves: list[Any], argnums: Argnums) -> Any:
    tree = recording.like_arguments(leaves)
    return tree[0] if isinstance(argnums, _INTEGERS) else tree


def _gradient(recording: Recording, argnums: Argnums, scalar: bool = True) -> Any:
    out = recording.value
    if not hasattr(out, "dtype"):
        raise TypeError(
            f"The function must return one array, not {type(out).__name__}. See has_aux and jacobian."
        )
    if scalar and out.size != 1:
        raise ValueError(
            f"grad needs a scalar output, not shape {out.shape}. See jacobian and elementwise_grad."
        )
    if out.dtype.kind == "c":
        raise TypeError("grad needs a real output, not a complex one. Take np.real or np.abs of it.")
    ones = np.ones(out.shape, out.dtype) if out.shape else out.dtype.type(1)
    return by_argnums(recording, recording.pull([ones], retain=False), argnums)


def value_and_grad(
    f: Callable[P, Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[P, tuple[Any, Any]]:
    """A function giving `(f(...), gradient)`, or `((value, aux), gradient)` with `has_aux`."""

    def value_and_gradient(*args: Any, **kwargs: Any) -> Any:
        recording = record(f, argnums, args, kwargs, has_aux)
        gradient = _gradient(recording, argnums)
        return (recording.outputs[0], recording.aux) if has_aux else recording.outputs[0], gradient

    return transformed(value_and_gradient, value_and_grad, f, argnums, has_aux)


def grad(f: Callable[P, Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[P, Any]:
    """The gradient of a scalar function, in the structure of its argument; `(gradient, aux)` with `has_aux`.

    >>> grad(lambda p: p["a"] * p["b"])({"a": 2.0, "b": 3.0})
    {'a': np.float64(3.0), 'b': np.float64(2.0)}
    """

    def gradient(*args: Any, **kwargs: Any) -> Any:
        recording = record(f, argnums, args, kwargs, has_aux)
        result = _gradient(recording, argnums)
        return (result, recording.aux) if has_aux else result

    return transformed(gradient, grad, f, argnums, has_aux)


def elementwise_grad(f: Callable[P, Any], argnums: Argnums = 0) -> Callable[P, Any]:
    """The gradient of the sum of `f`'s outputs: the derivative of each entry, if `f` works entry by entry."""

    def gradient(*args: Any, **kwargs: Any) -> Any:
        recording = record(f, argnums, args, kwargs, False)
        return _gradient(recording, argnums, scalar=False)

    return transformed(gradient, elementwise_grad, f, argnums)


def vjp(f: Function, *args: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`(f(*args), pullback)`, and `aux` after them with `has_aux`. `pullback(v)` gives vᵀJ for each argument."""
    recording = Recording(refusing_type_tests(f), args, has_aux)

    def pullback(cotangent: Any) -> Any:
        given = leaves_like(recording.out_structure, cotangent, "The cotangent")
        return recording.like_arguments(recording.pull(list(map(seed, given, recording.outputs))))

    return (recording.value, pullback, recording.aux) if has_aux else (recording.value, pullback)


def transposed(recording: Recording) -> Callable[[Sequence[Value]], list[Value]]:
    """The map from input tangents to output tangents. A pullback is linear, so its own pullback is J."""
    blanks = [np.zeros(out.shape, out.dtype) for out in recording.outputs]
    with np.errstate(invalid="ignore"):  # only the slopes matter, not what they make of the blanks
        return Recording(lambda *vs: recording.pull([conjugate(v) for v in vs]), blanks).pull


def jvp(
    f: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """`(f(*primals), J @ tangents)`, and `aux` after them with `has_aux`."""
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError("jvp takes primals and tangents as tuples, with one entry for each argument.")
    recording = Recording(refusing_type_tests(f), primals, has_aux)
    given = leaves_like(recording.structure, tangents, "tangents")
    pushed = transposed(recording)([seed(v, node, "tangent") for v, node in zip(given, recording.inputs)])
    result = recording.value, unflatten(recording.out_structure, pushed)
    return (*result, recording.aux) if has_aux else result


def hvp(f: Function) -> Function:
    """`hvp(f)(x, v, *args)` is the Hessian of `f(x, *args)` times `v`, as SciPy's `hessp` wants it."""

    def product(x: Any, v: Any, *args: Any, **kwargs: Any) -> Any:
        def gradient(x: Any) -> Any:
            return _gradient(record(f, 0, (x, *args), kwargs, False), 0)

        return vjp(gradient, x)[1](v)[0]

    result = transformed(product, hvp, f)
    vars(result)["__signature__"] = _HVP_SIGNATURE  # not that of f, which has no v
    return result


def stop_gradient(x: Any) -> Any:
    """The same values, through which no gradient flows."""
    return tree_map(_detached, x)


def _detached(value: Any) -> Any:
    if type(value) is Labelled:
        return Labelled(_detached(value._as_array()), value._axes)
    return value.detach() if isinstance(value, Tensor) else value
