"""What `source` and `explain` share: a simplified program, laid out in named lines."""

import contextlib
import inspect
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any

import numpy as np

from ...array.layers import peek
from ...array.modes import using
from ...array.refusals import ConversionError, attempt
from ...array.tensor import Tensor
from ...core.op import Function, Kind
from ...ops.activations import RELU, SIGMOID, SOFTPLUS
from ...ops.basic import ADD, TANH, TRANSPOSE
from ...ops.indexing import INDEX
from ...transforms.trees import flatten, paths
from ..arguments import FORMS, as_arrays
from ..calls import TracedCall
from ..loops.loop import Control
from ..loops.tidying import tidied
from ..program import Program, Var
from ..signatures import is_traced, normalised
from ..simplify import Builder, simplify
from ..trace import Trace
from .naming import Observer, distinct
from .textbook.mode import KEPT_WHOLE, Textbook

MAX_OPS_IN_A_LINE = 4
MAX_NESTING = 12  # which counts slight ops too
ACTIVATIONS = (TANH, SIGMOID, RELU, SOFTPLUS)


def bind(f: Function, args: Any, kwargs: Any) -> inspect.BoundArguments:
    # A built-in may have no signature or refuse its own defaults, and a decorator may take other arguments.
    with contextlib.suppress(AttributeError, TypeError, ValueError):
        inner = inspect.unwrap(f)
        if not isinstance(inner, np.ufunc) and str(inner.__module__).split(".")[0] != "numpy":
            return inspect.signature(f).bind(*args, **kwargs)
    return inspect.signature(lambda *args, **kwargs: None).bind(*args, **kwargs)


def subscript(key: Any, show: Callable[[Any], str] = repr) -> str:
    """An index as it is typed."""

    def part(p: Any) -> str:
        if type(p) is not slice:
            return "..." if p is Ellipsis else show(p)
        return ":".join("" if n is None else str(n) for n in (p.start, p.stop, p.step)[: 2 + bool(p.step)])

    return ", ".join(map(part, key)) or "()"


class Listing:
    """`f(*args, **kwargs)` as a program. A path is a parameter's name, then the keys that lead to a leaf."""

    def __init__(self, f: Function, args: Any, kwargs: Any, as_textbook: bool = False) -> None:
        """A textbook's program has whole formulas in place of what is stable or fast, and moves no scalar."""
        self._trace(f, args, kwargs, as_textbook)
        if self.call.read_as_arrays:  # such a list reads better as one symbol
            self._trace(f, args, kwargs, as_textbook, self.call.read_as_arrays)
        call, seen = self.call, self.seen
        if any(state.written for state in call.states):
            raise RuntimeError(
                "A function that writes to an outside Tensor cannot be printed. Return the new value."
            )
        places = paths(flatten(self.bound.arguments)[1])
        self.fixed = {path: leaf for path, leaf, t in zip(places, call.leaves, call.traced) if not t}
        self.inputs = {
            path: call.variables.get(i) or call.trace.states[id(leaf)].initial._node
            for i, (path, leaf) in enumerate(zip(places, call.leaves))
            if call.traced[i]
        }
        self.paths = {var: path for path, var in self.inputs.items()}
        self.examples = {var: call.leaves[i] for i, var in call.variables.items()} | seen.constants
        for state in call.states:
            self.examples[state.initial._node] = peek(state.tensor)
            if state.leaf and state.leaf.initial:
                self.examples[state.leaf.initial] = state.leaf.original.grad
        arrays = map(call.trace.var, call.outputs)
        outputs = [
            next(arrays) if isinstance(x, Tensor | np.ndarray) else call.trace.var(x) for x in call.results
        ]
        conditions = {tensor._node: tensor._value for tensor in seen.revealed}
        program = Program(call.trace.inputs, call.trace.steps, [*outputs, *conditions]).pruned()
        count = len(program.outputs)
        constants = self._name_constants(program)
        before = [*program.inputs, *constants, *program.steps]
        # Asking for every variable as an output tells what has become of each.
        builder = Builder(move_scales=not as_textbook, signed_zeros=False)
        program = builder.run(program._replace(outputs=program.outputs + before))
        after = dict(zip(before, program.outputs[count:]))
        keep = call.trace.keep
        simplify_body = partial(
            simplify, move_scales=not as_textbook, signed_zeros=False, keep=keep, tangents=False
        )
        self.program = tidied(program._replace(outputs=program.outputs[:count]).pruned(), simplify_body, keep)
        self.results = self.program.outputs[: len(outputs)]
        self.conditions = dict(zip(self.program.outputs[len(outputs) :], conditions.values()))
        """The values that Python was told. The program holds only where they come out the same."""
        self.chosen = {after[v]: name for v, name in reversed(seen.chosen.items()) if v in after}
        self.chosen |= {var: str(var.name) for var in after.values() if var.name}
        self.in_bodies = dict.fromkeys(_constants_in_bodies(self.program))
        arrays_named = {_content(x): name for name, x in seen.arrays.values() if self.in_bodies}
        self.chosen |= {v: name for v in self.in_bodies if (name := arrays_named.get(_content(v.value)))}
        self.hinted = {after[v]: name for v, name in reversed(seen.hinted.items()) if v in after}
        pairs = [(after[g], after[x]) for g, x in seen.cotangents.values() if g in after and x in after]
        merged = Counter(after.get(x) for _, x in seen.cotangents.values())  # these have only a part each
        pairs = [(g, x) for g, x in pairs if merged[x] == 1 and x.op]
        layers = [(g, x) for g, x in pairs if g.shape and is_product(x)]
        pairs = layers + [(after[g], x) for g, x in seen.gradients(outputs)] + pairs
        forward = {after[var] for var in before if var not in seen.backward_steps}
        self.owner = {g: x for g, x in reversed(pairs) if g not in forward and g.op}
        """For a cotangent, the value that it belongs to."""
        self.errors = {g for g, _ in layers if g in self.owner}
        """The cotangents of products: the δ of each layer."""

    def _trace(
        self, f: Function, args: Any, kwargs: Any, as_textbook: bool, pack: Collection[int] = ()
    ) -> None:
        given = bind(f, args, kwargs)
        given.apply_defaults()
        args, kwargs = as_arrays(given.args, given.kwargs, pack=pack)
        self.bound = bind(f, args, {name: value for name, value in kwargs.items() if name != FORMS})
        self.bound.apply_defaults()
        leaves, structure = flatten((args, kwargs))
        leaves, first = list(map(normalised, leaves)), len(flatten(args[:1])[0])
        # A number that steers Python, such as an axis or a depth, has to become part of the program.
        for settings in ((), (int,), (int, float)):
            traced = [is_traced(x) and (i < first or type(x) not in settings) for i, x in enumerate(leaves)]
            self.seen = Observer(for_equations=as_textbook)
            run, keep = (using(Textbook(self.seen))(f), KEPT_WHOLE) if as_textbook else (f, ())
            try:
                self.call = attempt(
                    TracedCall,
                    partial(self.seen.run, run),
                    structure,
                    leaves,
                    traced,
                    Trace(keep, on_shapes=False),
                )
                return
            except (ConversionError, TypeError):
                if float in settings or not any(
                    t and type(x) in (int, float) for x, t in zip(leaves[first:], traced[first:])
                ):
                    raise

    def _name_constants(self, program: Program) -> list[Var]:
        """A constant array takes the name of an equal one, or becomes the transpose of another."""
        constants = [
            arg for step in program.steps for arg in step.args if arg.value is not None and arg.size > 1
        ]
        constants = [var for var in dict.fromkeys(constants) if (var.value != var.value.flat[0]).any()]
        shapes = {shape for var in constants for shape in (var.shape, var.shape[::-1])}
        names: dict[Any, str | None] = {
            _content(x): name for name, x in reversed(self.seen.arrays.values()) if x.shape in shapes
        }
        for place, var in enumerate(constants):
            if var.ndim == 2 and _content(var.value) not in names and _content(var.value.T) in names:
                constants[place] = base = Var.constant(var.layer, var.value.T)
                var.op, var.args, var.kwargs, var.value = TRANSPOSE, (base,), {"axes": (1, 0)}, None
                program.steps.insert(0, var)
            if name := names.setdefault(_content(constants[place].value), None):
                self.seen.chosen[constants[place]] = name
        return constants

    def leaves(self) -> list[Var]:
        """The arguments, then the captured Tensors and the constants that are used."""
        used = [*(arg for step in self.program.steps for arg in step.args), *self.program.outputs]
        return list(dict.fromkeys([*self.paths, *(var for var in used if not var.op), *self.in_bodies]))

    def lines(
        self, required: Callable[[Var], bool], slight: Callable[[Var], bool], body: Program | None = None
    ) -> list[Var]:
        """The steps that get a line. The others are written out where they are used, slight ones even twice."""
        program = body or self.program
        uses = Counter(arg for step in program.steps for arg in step.args) + Counter(program.outputs)
        steps = [
            step for step in program.steps if not isinstance(step.op, Control)
        ]  # these name their outputs
        owners: set[Var] = set()
        for _ in range(2):  # once a cotangent has a line, its value needs one too
            ops: Counter[Var] = Counter()
            depth: Counter[Var] = Counter()
            lines = []
            for step in steps:
                is_named = isinstance(step.args[0].op, Control)
                ops[step] = (not slight(step) and not is_named) + sum(ops[arg] for arg in step.args)
                depth[step] = 1 + max(depth[arg] for arg in step.args)
                wanted = (
                    uses[step] > 1 or step in self.errors or step in owners or ops[step] > MAX_OPS_IN_A_LINE
                )
                if (
                    required(step)
                    or step in self.chosen
                    or (wanted and ops[step])
                    or depth[step] > MAX_NESTING
                ):
                    lines.append(step)
                    ops[step] = depth[step] = 0
            owners = {self.owner[g] for g in lines if g in self.owner}
        return lines

    def names(self, variables: list[Var], clean: Callable[[str], str], taken: set[str]) -> dict[Var, str]:
        """A name of its own for each variable: the user's, or else the customary one."""
        plain = {var: clean(path[0]) for var, path in self.paths.items() if len(path) == 1 and not var.name}
        taken |= set(plain.values())
        unnamed = {path[0] for var, path in self.paths.items() if var not in self.chosen}
        wishes, numbered = {}, set()
        product = "z" if "x" in {*taken, *self.chosen.values()} else "x"
        for var in (var for var in variables if var not in plain):
            wish, path = self.chosen.get(var), self.paths.get(var)
            if path and not var.name and (isinstance(path[-1], str) or path[0] in unnamed):
                wish = [key for key in path if isinstance(key, str)][-1]
            elif (
                not wish
                and (is_product(var) or var.op in ACTIVATIONS)
                and var.shape
                and self.hinted.get(var) != "p"
            ):
                wish = product if is_product(var) else "h"
                numbered.add(var)
            wishes[var] = clean(wish or self.hinted.get(var) or ("t" if var.op else "c"))
        return plain | distinct(wishes, taken, numbered)


def _constants_in_bodies(program: Program) -> Iterator[Var]:
    for body in (body for step in program.steps if isinstance(step.op, Control) for body in step.op.bodies):
        used = [*(arg for step in body.steps for arg in step.args), *body.outputs]
        yield from (var for var in used if var.value is not None and var.shape)
        yield from _constants_in_bodies(body)


def is_view(step: Var) -> bool:
    """Whether `step` is `x.T` or a slice, which reads better than any name."""
    return (step.op is TRANSPOSE and step.ndim == 2) or (step.op is INDEX and not step.args[1:])


def is_product(var: Var) -> bool:
    """Whether `var` is a product, perhaps plus a bias."""
    parts = var.args if var.op is ADD else [var]
    return any(part.op and part.op.kind is Kind.PRODUCT for part in parts)


def _content(array: Any) -> Any:
    return array.dtype, array.shape, array.tobytes()
