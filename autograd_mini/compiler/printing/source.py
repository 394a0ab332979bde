"""`source`: a program as readable, standalone NumPy."""

import builtins
import inspect
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...array.tensor import Tensor
from ...core.op import Function, Kind, Op
from ...ops.basic import BROADCAST_TO, MATMUL, MULTIPLY, NEGATIVE, SUM, TRANSPOSE
from ...ops.elementwise import CAST, IMAG, KEEP, REAL, WHERE
from ...ops.indexing import ASSIGN, INDEX, SCATTER, pieces_of
from ...ops.reductions import ALL, ANY, MAX, MIN
from ...ops.several import BUNDLE, PART, PART_WITHOUT_SLOPE, Several
from ...ops.shapes import CONCATENATE, RESHAPE
from ...ops.softmax import CHECK_RANGE
from ...transforms.custom import UserOp
from ...transforms.trees import LEAF, Structure, flatten, paths
from ..loops.loop import Control
from ..program import Program, Var
from .blocks import Blocks
from .listing import Listing, bind, is_view, subscript
from .literals import Preamble, identifier, number, sequence
from .naming import distinct

COMPARISON, OR, XOR, AND, ADDITION, PRODUCT, UNARY, EXPONENTIATION, ATOM = range(9)
PRECEDENCE: dict[str | None, int] = {
    **dict.fromkeys(("<", "<=", "==", ">", ">=", "!="), COMPARISON),
    "|": OR,
    "^": XOR,
    "&": AND,
    "+": ADDITION,
    "-": ADDITION,
    "*": PRODUCT,
    "/": PRODUCT,
    "@": PRODUCT,
    "**": EXPONENTIATION,
}
STATEMENTS = (SCATTER, ASSIGN)
VIEWS = (RESHAPE, TRANSPOSE, INDEX, REAL, IMAG, CHECK_RANGE)
NOUNS: dict[Op | None, str] = {
    SUM: "total",
    MAX: "largest",
    MIN: "smallest",
    INDEX: "picked",
    CONCATENATE: "joined",
}


class Source(str):
    """A string that a notebook shows as code."""

    def _repr_markdown_(self) -> str:
        fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", self)))
        return f"{fence}python\n{self}{fence}"

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)  # so that it unpickles where this package is missing

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        printer.text(self)


def source(f: Function, /, *args: Any, **kwargs: Any) -> str:
    """The code of one function that computes what `f` does, for arguments of these shapes, in plain NumPy.

    >>> from autograd_mini import grad
    >>> def energy(x):
    ...     return np.sum(np.sin(x) * x)
    >>> print(source(grad(energy), np.ones(3)))
    import numpy as np
    <BLANKLINE>
    <BLANKLINE>
    def energy(x):
        assert x.shape == (3,)
        grad_x = np.sin(x) + x * np.cos(x)  # (3,)
        return grad_x
    <BLANKLINE>
    """
    return Source(Writer(f, args, kwargs).module())


class Writer:
    def __init__(self, f: Function, args: Any, kwargs: Any) -> None:
        self.listing = listing = Listing(f, args, kwargs)
        given, structure = flatten(bind(f, args, kwargs).arguments)
        self.given = dict(zip(paths(structure), given))
        self.parameters = listing.bound.signature.parameters
        taken = {"np", "complex", "bytes", "slice", "range", "reversed"}
        self.title = distinct({0: identifier(getattr(f, "__name__", "f").replace("<lambda>", "f"))}, taken)[0]
        taken |= {*self.parameters, *dir(builtins)}
        self.roots = {name: name for name in self.parameters}
        if "np" in self.roots:
            self.roots["np"] = distinct({0: "np_"}, taken)[0]
        outputs = set(listing.results)

        def required(var: Var) -> bool:
            hinted = var in listing.hinted and var.op is not RESHAPE and not _is_slight(var)
            return hinted or var.op in STATEMENTS or (var in outputs and var in listing.owner)

        self.lines = listing.lines(required, _is_slight)
        for var in self.lines:
            listing.hinted.setdefault(var, "mask" if var.dtype == bool else NOUNS.get(var.op, "t"))
        self.leaves = [
            var for var in listing.leaves() if not _is_short(var) or var in listing.chosen and var.shape
        ]
        named = {*self.leaves, *self.lines}
        gradients = [var for var in self.lines if var in listing.owner and var not in listing.chosen]
        values = [var for var in self.lines if var not in listing.owner or var in listing.chosen]
        self.names = listing.names(self.leaves + values, identifier, taken)
        self.names |= {var: self.roots[path[0]] for var, path in listing.paths.items() if len(path) == 1}
        for var in gradients:
            owner = listing.owner[var]
            self.names[var] = (
                f"grad_{self.names[owner]}" if owner in named and owner in self.names else "grad"
            )
        self.names |= distinct({var: self.names[var] for var in gradients}, taken)
        self.preamble, self.taken = Preamble(taken), taken
        self.literal = self.preamble.literal
        self.texts = {var: (self.names[var], ATOM) for var in self.leaves}
        self.blocks = Blocks(self)

    def module(self) -> str:
        listing = self.listing
        constants = [
            f"{self.names[var]} = {self.literal(listing.examples.get(var, var.value))}"
            for var in self.leaves
            if var not in listing.paths
        ]
        body = [*self.entry(), *(self.assertion(var) for var in listing.conditions if not var.op)]
        body += self.steps(listing.program.steps, set(self.lines))
        result = self.packed(listing.call.out_structure, self.results())
        body.append(f"return {result}")
        function = "\n    ".join([f"def {self.title}{self.signature()}:", *body])
        head = "\n\n".join(filter(None, ["\n".join(sorted(self.preamble.imports)), "\n".join(constants)]))
        return "\n\n\n".join([head, *self.preamble.helpers, function]) + "\n"

    def steps(self, steps: list[Var], lines: set[Var]) -> Iterator[str]:
        for step in steps:
            if isinstance(step.op, Control):
                yield from self.blocks.statements(step, step.op)
                continue
            if step.op is CHECK_RANGE:
                index = self.text(step.args[0], ATOM)
                yield f"assert np.all(({index} >= 0) & ({index} < {step.kwargs['size']}))"
            if step in lines:
                first, *rest = self.statements(step)
                dtype = "" if step.dtype == float else f" {step.dtype.name}"
                yield from [f"{first}  # {step.shape or 'scalar'}{dtype}", *rest]
            self.texts[step] = (self.names[step], ATOM) if step in lines else self.expression(step)
            if step in self.listing.conditions:
                yield self.assertion(step)

    def body(self, body: Program, inputs: list[str]) -> Iterator[str]:
        """The statements of a loop's body or a branch, given the text of each input."""
        self.texts |= {var: (text, ATOM) for var, text in zip(body.inputs, inputs)}
        lines = self.listing.lines(lambda var: var.op in STATEMENTS or bool(var.name), _is_slight, body)
        self.names |= {var: self.blocks.name(var, NOUNS.get(var.op, "t")) for var in lines}
        return self.steps(body.steps, set(lines))

    def fresh(self, wish: str) -> str:
        return distinct({0: wish}, self.taken)[0]

    def atom(self, var: Var) -> str:
        return self.text(var, ATOM)

    def assertion(self, var: Var) -> str:
        """That `var` is what it was when Python branched on it, or indexed with it."""
        value = np.asarray(self.listing.conditions[var])
        if var.shape:
            return f"assert np.array_equal({self.text(var)}, {self.literal(value)})"
        if var.dtype == bool:
            return f"assert {'' if value else 'not '}{self.text(var)}"
        return f"assert {self.text(var, OR)} == {value}"

    def signature(self) -> str:
        """f's own, without annotations. A default that cannot be written is already part of the program."""
        parameters = [
            p.replace(
                annotation=p.empty,
                default=p.empty if p.default is p.empty else _Code(self.setting(p.default) or "None"),
            )
            for p in self.parameters.values()
        ]
        return str(inspect.Signature(parameters))

    def setting(self, value: Any) -> str | None:
        """A literal for data, and None for functions and other objects."""
        plain = all(
            isinstance(x, str | int | float | complex | np.ndarray | np.generic) for x in flatten(value)[0]
        )
        return self.literal(value) if plain else None

    def entry(self) -> Iterator[str]:
        """Unpack the arguments, and check what the program has built in: their shapes, and any settings."""
        if "np" in self.roots:
            yield from (f"{self.roots['np']} = np", "import numpy as np")
        checks = []
        for var, path in self.listing.paths.items():
            name, place = self.names[var], self.place(path)
            if not isinstance(self.given.get(path), np.ndarray | Tensor) and var.shape:
                place = f"np.asarray({place})"
            if name != place:
                yield f"{name} = {place}"
            checks += [f"{name}.shape == {var.shape}"] if var.shape else []
        for path, value in self.listing.fixed.items():
            if (text := self.setting(value)) and value == value:
                checks.append(f"{self.place(path)} == {text}")
            else:
                yield f"# {self.place(path)} is built in, and is not read."
        for start in range(0, len(checks), 3):
            yield "assert " + " and ".join(checks[start : start + 3])

    def place(self, path: tuple[Any, ...]) -> str:
        return self.roots[path[0]] + "".join(f"[{self.literal(key)}]" for key in path[1:])

    def results(self) -> Iterator[str]:
        """Each result has memory of its own."""
        returned = set()
        for var in self.listing.results:
            base = var
            while base.op in VIEWS:
                base = base.args[0]
            shared = not base.op or base in returned or (base.op is BROADCAST_TO and not _is_full(base))
            shared = shared or base.args[0] in self.blocks.results  # a carry may still be what it started as
            yield f"{self.text(var, ATOM)}.copy()" if shared and var.shape else self.text(var)
            returned.add(base)

    def packed(self, structure: Structure, leaves: Iterator[str]) -> str:
        if structure is LEAF or structure is None:
            return next(leaves) if structure else "None"
        kind, keys, children = structure
        items = [self.packed(child, leaves) for child in children]
        if keys is None:
            return sequence(items, list if issubclass(kind, list) else tuple)
        return "{" + ", ".join(f"{self.literal(key)}: {item}" for key, item in zip(keys, items)) + "}"

    def text(self, var: Var, level: int = COMPARISON, bare: bool = False) -> str:
        """`var` where it must bind as tightly as `level`. A `bare` number need not say its dtype."""
        if var in self.texts:
            text, own = self.texts[var]
        else:
            text = number(var.value[()]) if bare and _is_number(var) else self.literal(var.value)
            own = UNARY if text[0] == "-" else ATOM
        return text if own >= level else f"({text})"

    def statements(self, step: Var) -> Iterator[str]:
        name, args, options = self.names[step], step.args, step.kwargs
        if step.op is SCATTER:
            yield f"{name} = np.zeros({step.shape}{self.dtype(step)})"
            for value, key, indices in pieces_of(args, options["keys"]):
                if key is None:
                    places = sequence(list(map(self.text, indices))) if indices[1:] else self.text(indices[0])
                    yield f"np.add.at({name}, {places}, {self.text(value)})"
                else:
                    yield f"{name}[{subscript(key)}] += {self.text(value, bare=True)}"
        elif step.op is ASSIGN:
            yield f"{name} = np.array({self.text(args[0])})"
            yield f"{name}[{self.index(options['key'], args[2:])}] = {self.text(args[1], bare=True)}"
        else:
            yield f"{name} = {self.expression(step)[0]}"

    def index(self, key: Any, indices: Any) -> str:
        return ", ".join(self.text(index, bare=True) for index in indices) if key is None else subscript(key)

    def dtype(self, var: Var) -> str:
        return "" if var.dtype == float else f", {self.literal(var.dtype)}"

    def expression(self, step: Var) -> tuple[str, int]:
        assert step.op
        op, args = step.op, step.args
        if args[0] in self.blocks.results:
            return self.blocks.results[args[0]][step.kwargs["index"]], ATOM
        if op is MULTIPLY and args[0].shape and not args[1].shape and not args[1].op:
            args = args[::-1]
        # Beside an array of its own dtype, a NumPy scalar acts like a Python number.
        strong = [a.dtype for a in args if not a.weak and a in self.texts]
        bare = [op.kind is Kind.ELEMENTWISE and a.dtype in strong for a in args]
        if op.symbol in PRECEDENCE and args[1:] and (step.weak or not all(arg.weak for arg in args)):
            symbol, level = op.symbol, PRECEDENCE[op.symbol]
            left = level + (level in (EXPONENTIATION, COMPARISON))
            if level == PRODUCT and MATMUL in (op, args[0].op) and args[0].op is not op:
                left = UNARY  # few readers are sure how * and @ bind
            return (
                f"{self.text(args[0], left, bare[0])} {symbol} {self.text(args[1], level + 1, bare[1])}",
                level,
            )
        if op is NEGATIVE:
            x = args[0]
            scale = x.op is MULTIPLY and next((a for a in x.args if not a.shape and not a.op), None)
            if scale and x.shape and scale.dtype.kind == "f" and self.texts[x][1] == PRODUCT:
                return f"-{self.text(x)}", PRODUCT  # the sign joins the scalar in front
            return f"-{self.text(args[0], EXPONENTIATION)}", UNARY
        return self.call(step, [self.text(arg, bare=flag) for arg, flag in zip(args, bare)]), ATOM

    def call(self, step: Var, texts: list[str]) -> str:
        assert step.op
        op, options, x = step.op, step.kwargs, step.args[0]
        array = f"np.asarray({texts[0]})" if x.weak else self.text(x, ATOM)
        if op is INDEX:
            return f"{array}[{self.index(options['key'], step.args[1:])}]"
        if op in (PART, PART_WITHOUT_SLOPE):
            return f"{array}[{options['index']}]"
        if op is BUNDLE:
            return sequence(texts)
        if op is CHECK_RANGE:
            return array
        if op is TRANSPOSE:
            return f"{array}.T" if x.ndim == 2 else f"{array}.transpose{options['axes']}"
        if op is RESHAPE:
            return f"{array}.reshape({', '.join(map(str, step.shape)) or '()'})"
        if op is BROADCAST_TO and _is_full(step):
            value = number(np.asarray(x.value)[()])
            dtype = self.dtype(step)
            return (
                f"np.zeros({step.shape}{dtype})"
                if value == "0.0"
                else f"np.full({step.shape}, {value}{dtype})"
            )
        if op is BROADCAST_TO:
            return f"np.broadcast_to({texts[0]}, {step.shape})"
        if op is CONCATENATE:
            return f"np.concatenate({sequence(texts, list)}, axis={options['axis']})"
        if op is CAST:
            dtype = self.literal(step.dtype)
            return f"{dtype}({texts[0]})" if x.weak else f"{array}.astype({dtype})"
        if op is WHERE:
            return f"np.where({', '.join(texts)})"
        if op is KEEP:
            zero = "0" if step.dtype != bool and not x.weak else self.literal(step.dtype.type(0))
            return f"np.where({self.text(step.args[1])}, {self.text(x)}, {zero})"
        if op in (SUM, MAX, MIN, ALL, ANY):
            axis = options["axis"]
            texts += [f"axis={axis[0] if len(axis) == 1 else axis}"] * (len(axis) < x.ndim)
            return f"np.{op.name}({', '.join(texts + ['keepdims=True'] * options['keepdims'])})"
        function = step.op.function if isinstance(step.op, Several) else step.op.forward
        try:
            if isinstance(step.op, UserOp):
                return self.call_of_a_user(step.op, texts)
            texts += [f"{key}={self.literal(value)}" for key, value in options.items()]
            return f"{self.literal(function, step.op.name)}({', '.join(texts)})"
        except TypeError as error:
            raise TypeError(f"source cannot write the op {step.op.name!r} in NumPy: {error}.") from None

    def call_of_a_user(self, op: UserOp, texts: list[str]) -> str:
        """The user's function behind an op from `defop` or `custom_vjp`, with all its arguments."""
        if op.call is None:
            raise TypeError("it runs Python code that is not in NumPy spelling")
        leaves, structure = flatten(op.call.arguments(map(_Code, texts)))
        written = (leaf if isinstance(leaf, _Code) else self.literal(leaf) for leaf in leaves)
        args = [self.packed(argument, written) for argument in structure[2]]
        args += [f"{key}={self.literal(value)}" for key, value in op.call.kwargs.items()]
        text = f"{self.literal(op.call.function, op.name)}({', '.join(args)})"
        if not isinstance(op, Several):
            return text
        outputs = [
            "out" + "".join(f"[{self.literal(key)}]" for key in path) for path in paths(op.call.outputs)
        ]
        return f"(lambda out: {sequence(outputs)})({text}[0])"


class _Code(str):
    __repr__ = str.__str__


def _is_slight(step: Var) -> bool:
    return is_view(step) or step.op is CHECK_RANGE


def _is_number(var: Var) -> bool:
    return isinstance(var.value, np.generic | np.ndarray) and not var.shape and var.dtype.char not in "gG"


def _is_full(step: Var) -> bool:
    return step.args[0].value is not None and not step.args[0].shape and step.dtype.char not in "gG"


def _is_short(var: Var) -> bool:
    """Whether `var` is a constant that is best written where it is used."""
    if var.value is None or var.dtype.char in "gG":
        return False
    return not var.shape or (var.dtype == np.intp and np.array_equal(var.value, np.arange(var.size)))
