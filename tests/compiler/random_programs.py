"""Random programs, each made from one integer, and a check that every way of running one agrees.

    python tests/compiler/random_programs.py N [first_seed]

prints each disagreement, with its program. `RandomProgram(seed)` has `f`, `gradient` and `arguments()`.
"""

import math
import random
import sys
import warnings
from typing import NamedTuple

import numpy as np

import autograd_mini as ag
from autograd_mini import nn

if __package__:
    from .rounding import Rounding
else:
    from rounding import Rounding

LENGTHS = [1, 1, 2, 2, 3, 3, 3, 4, 5, 7, 7, 8, 8, 9, 16, 17, 17, 33, 70]
LARGE_SHAPES = [(100_003,), (317, 331), (33_335, 3), (3, 33_335), (70, 33, 47), (1025, 128)]
MAX_SIZE = 400_000
LAYOUTS = ["C"] * 6 + ["F", "strided", "reversed", "repeated", "read-only", "unaligned"]
NUMBERS = [
    *map(str, (2, 3, 1, 0, -1, 0.5, 2.0, 1.0, 0.0, -1.0, 0.3, -1.7)),
    "np.float32(1.5)",
    "np.float64(0.7)",
]
FUNCTIONS = [
    "np.exp", "np.log", "np.log1p", "np.expm1", "np.tanh", "np.sin", "np.cos", "np.sqrt", "np.abs", "np.sign",
    "np.floor", "np.ceil", "np.square", "np.tanh", "np.sin", "np.isnan", "np.isfinite", "np.logical_not", "np.real",
    "np.conj", "nn.sigmoid", "nn.relu", "nn.softplus",
]  # fmt: skip
UNARY = [
    *(f"{name}({{}})" for name in FUNCTIONS),
    *(f"{{}} ** {power}" for power in (2, 2, 3, 4, 0, 1, 0.5, -1.0, -2.0, 1.5, -0.5)),
    *("-{}", "~{}", "2.0 ** {}", "np.log(np.abs({}) + 0.5)", "np.sqrt(np.abs({}))", "opaque({})", "{}.copy()"),
]  # fmt: skip
BINARY = [
    *(f"{{}} {sign} {{}}" for sign in (*"+-*/+-*/+*+*", "<", "<=", ">", ">=", "==", "!=", *"&|^")),
    *(f"np.{name}({{}}, {{}})" for name in ("maximum", "minimum", "maximum")),
    *(f"np.logical_{name}({{}}, {{}})" for name in ("and", "or", "xor")),
    "(np.abs({}) + 0.5) ** np.tanh({} * 1.0)",
]

opaque = ag.defop(lambda x: np.arctan(x * 1.0), lambda g, out, x: g / (1 + x * x))


def writable(base, value):
    """A copy of `base` that can hold `value`."""
    return (
        ag.Tensor(base) if isinstance(value, ag.Tensor) and not isinstance(base, ag.Tensor) else base.copy()
    )


class Input(NamedTuple):
    shape: tuple
    dtype: str
    layout: str = "C"  # or "python", for a Python number
    values: object = "normal"  # "positive", "ties", "special", or the length of an axis to index

    def draw(self, rng):
        if isinstance(self.values, int):
            data = rng.integers(-self.values, self.values, self.shape)
        elif self.dtype == "bool":
            data = rng.random(self.shape) < 0.5
        elif self.values == "ties" or "int" in self.dtype:
            data = rng.integers(-3, 5, self.shape)
        else:
            data = (
                rng.uniform(0.2, 2, self.shape) if self.values == "positive" else rng.normal(size=self.shape)
            )
            if "complex" in self.dtype:
                data = data + 1j * rng.normal(size=self.shape)
            elif self.values == "special":
                special = rng.choice([np.nan, np.inf, -np.inf, 0.0, -0.0, 800.0, -800.0, 1e-20], self.shape)
                data = np.where(rng.random(self.shape) < min(0.3, 4 / max(np.size(data), 1)), special, data)
        return laid_out(np.asarray(data).astype(self.dtype), self.layout)


def laid_out(array, layout):
    if layout == "python":
        return array.item()
    if layout == "read-only":
        array.flags.writeable = False
    elif layout == "unaligned":
        array = np.frombuffer(bytearray(b"\0" + array.tobytes()), array.dtype, offset=1).reshape(array.shape)
    elif array.ndim and layout == "F":
        array = np.asfortranarray(array)
    elif array.ndim and layout == "strided":
        array = np.repeat(array, 2, axis=-1)[..., ::2]
    elif array.ndim and layout == "reversed":
        array = array[::-1]
    elif array.ndim and layout == "repeated":
        array = np.broadcast_to(array[:1], array.shape)
    return array


class RandomProgram:
    """Lines are proposed at random, and kept if plain NumPy can run them."""

    def __init__(self, seed, dtypes=None, kinds=None):
        self.seed, self.random = seed, random.Random(seed)
        self.inputs, self.lines, self.values, self.used = {}, [], {}, set()
        self.scope = {"np": np, "nn": nn, "opaque": opaque, "writable": writable}
        self.dtypes = dtypes or self.pick(
            [["float64"]] * 4
            + [["float32"]] * 2
            + [["float64", "float64", "float32", "float32", "int64", "int32", "bool"]] * 3
            + [["float64", "float32", "float16", "complex128", "complex64", "int8", "uint8", "bool"]]
        )
        self.kinds = kinds or self.pick(
            [["normal"], ["positive"], ["normal", "positive", "ties"], ["normal", "special"]]
        )
        shape = tuple(self.length() for _ in range(self.pick([0, 1, 1, 2, 2, 2, 2, 3, 3, 4])))
        self.new_input(self.pick(LARGE_SHAPES) if self.chance(0.03) else shape, self.dtypes[0])
        steps = [self.unary] * 5 + [self.binary] * 8 + [self.reduce] * 3 + [self.matmul, self.slice] * 2
        steps += [self.where, self.astype, self.reshape, self.transpose, self.gather, self.assign]
        steps += [self.join, self.along_axis, self.broadcast]
        wanted = self.random.randint(3, 25)
        with quiet():
            while len(self.lines) < wanted:
                self.attempt(self.pick(steps))
        results = [name for name in self.values if name not in self.inputs]
        outputs = [name for name in results if name not in self.used][-4:]
        outputs += [self.pick(list(self.values)) for _ in range(self.pick([0, 0, 1, 2]))]
        body = "".join(f"    {line}\n" for line in self.lines)
        self.text = f"def f({', '.join(self.inputs)}):\n{body}    return {', '.join(outputs)},\n"
        exec(self.text, self.scope)
        self.f = self.scope["f"]
        self.argnums = [i for i, spec in enumerate(self.inputs.values()) if np.dtype(spec.dtype).kind in "fc"]
        self.gradient = ag.grad(weighted_sum(self.f), self.argnums)

    def __str__(self):
        return "".join(f"# {name}: {spec}\n" for name, spec in self.inputs.items()) + self.text

    def arguments(self, variant=0):
        rng = np.random.default_rng([self.seed, variant])
        return [spec.draw(rng) for spec in self.inputs.values()]

    def attempt(self, step):
        before = dict(self.inputs), dict(self.values), set(self.used)
        name = f"v{len(self.lines)}"
        try:
            line = f"{name} = {step(self.variable())}".replace("RESULT", name)
            exec(line, self.scope, self.values)
            if np.size(self.values[name]) > MAX_SIZE:
                raise ValueError("too large")
            self.lines.append(line)
        except (TypeError, ValueError, IndexError, OverflowError):
            self.inputs, self.values, self.used = before

    def pick(self, choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def length(self):
        return 0 if self.chance(0.02) else self.pick(LENGTHS)

    def new_input(self, shape, dtype=None, **spec):
        if math.prod(shape) > MAX_SIZE:
            shape = shape[-2:]
        name = f"x{len(self.inputs)}"
        spec = {"layout": self.pick(LAYOUTS), "values": self.pick(self.kinds), **spec}
        self.inputs[name] = Input(tuple(shape), dtype or self.pick(self.dtypes), **spec)
        value = self.inputs[name].draw(np.random.default_rng(0))
        self.values[name] = value
        return name

    def variable(self, fits=lambda shape: True):
        """Mostly a recent one, so that chains grow. None if none fits."""
        names = [name for name, value in self.values.items() if hasattr(value, "dtype") and fits(value.shape)]
        name = self.pick(names[-2:] if self.chance(0.6) else names) if names else None
        self.used.add(name)
        return name

    def shape(self, name):
        return self.values[name].shape

    def partner(self, shape, widen=True):
        """Something that broadcasts with `shape`: a variable, an argument or a constant."""

        def fits(other):
            pairs = list(zip(shape[::-1], other[::-1]))
            if widen:
                return (
                    all(n == m or 1 in (n, m) for n, m in pairs)
                    and math.prod(np.broadcast_shapes(shape, other)) <= MAX_SIZE
                )
            return len(other) <= len(shape) and all(m in (n, 1) for n, m in pairs)

        if self.chance(0.55) and (name := self.variable(fits)):
            return name
        if self.chance(0.3):
            return f"({self.pick(NUMBERS)})"
        if self.chance(0.2):
            number = self.new_input(
                (), self.pick(["float64", "float64", "int64"]), layout="python", values="positive"
            )
            return self.pick([number, number, f"(1 - {number} * 2)"]) if widen else number
        other = tuple(1 if self.chance(0.3) else n for n in shape[self.pick([0, 0, 1, 2]) :])
        if widen and self.chance(0.2) and math.prod(shape) < 2000 and len(shape) < 4:
            other = (self.length(),) + (1,) * (len(shape) - len(other)) + other
        if self.chance(0.2):
            return f"np.linspace(-1, 2, {math.prod(other)}, dtype='{self.dtypes[0]}').reshape({other})"
        return self.new_input(other)

    def axis(self, x):
        return self.random.randrange(-len(self.shape(x)), len(self.shape(x)))

    def unary(self, x):
        return self.pick(UNARY).format(x)

    def binary(self, x):
        return self.pick(BINARY).format(*self.random.sample([x, self.partner(self.shape(x))], 2))

    def where(self, x):
        condition = f"{self.partner(self.shape(x), False)} > {self.pick([x, '0.5', '0'])}"
        choices = self.random.sample([x, self.partner(self.shape(x))], 2)
        return f"np.where({condition}, {', '.join(choices)})"

    def astype(self, x):
        dtype = self.pick([*self.dtypes, "float64", "float32", "int64", "bool"])
        if self.values[x].dtype.kind == "c":
            x = f"{x}.real"
        if "int" in dtype:  # C leaves it undefined what NaN or a number out of range becomes
            x = f"np.where(np.abs({x}) < 100, {f'np.abs({x})' if 'u' in dtype else x}, 0)"
        return f"{x}.astype('{dtype}')"

    def reduce(self, x):
        name = self.pick(
            ["np.sum"] * 4 + ["np.mean", "np.max"] * 2 + ["np.min", "np.any", "np.all", "nn.logsumexp"]
        )
        axes = tuple(i for i in range(len(self.shape(x))) if self.chance(0.5))
        axis = self.pick([None, axes, axes]) if self.chance(0.5) else self.axis(x)
        return f"{name}({x}, axis={axis}, keepdims={self.chance(0.5)})"

    def along_axis(self, x):
        shape = self.shape(x)
        if self.values[x].dtype.kind == "c":
            x = f"{x}.real"
        if self.chance(0.2):
            labels = self.new_input(shape[:-1], "int64", values=shape[-1])
            return f"nn.cross_entropy({x}, np.where({labels} < 0, 0, {labels}), '{self.pick(['mean', 'sum', 'none'])}')"
        name = self.pick(["nn.softmax", "nn.log_softmax", "np.cumsum"])
        return f"{name}({x}, axis={self.random.randrange(-len(shape), len(shape))})"

    def reshape(self, x):
        size, shape = math.prod(self.shape(x)), []
        for _ in range(self.pick([0, 1, 1, 2])):
            shape.append(self.pick([n for n in range(1, 71) if size % n == 0]))
            size //= shape[-1]
        return f"{x}.reshape({tuple(self.random.sample([*shape, size], len(shape) + 1))})"

    def transpose(self, x):
        ndim = len(self.shape(x))
        return self.pick([f"{x}.T", f"{x}.transpose({self.random.sample(range(ndim), ndim)})"])

    def broadcast(self, x):
        shape = [self.length() if n == 1 else n for n in (1,) * (len(self.shape(x)) < 3) + self.shape(x)]
        return f"np.broadcast_to({x}, {tuple(shape)})"

    def basic_key(self, shape):
        def part(n):
            start, stop = sorted(self.random.randint(0, n) for _ in range(2))
            index = self.random.randrange(-n, n) if n else ":"
            return self.pick(
                [
                    ":",
                    ":",
                    "1:",
                    ":-1",
                    "::2",
                    "1::3",
                    "::-1",
                    "::-2",
                    "-2::-1",
                    f"{start}:{stop + 1}",
                    index,
                    index,
                ]
            )

        return [str(part(n)) for n in shape]

    def array_key(self, shape):
        key = self.basic_key(shape) if self.chance(0.3) else [":"] * len(shape)
        size = (self.pick(LENGTHS[:14]),) if self.chance(0.8) else self.pick([(2, 3), (), (0,)])
        for axis in self.random.sample(range(len(shape)), self.pick([1, 1, 1, 2])):
            if self.chance(0.6):
                key[axis] = self.new_input(size, self.pick(["int64", "int64", "int32"]), values=shape[axis])
            else:
                key[axis] = str(
                    [self.random.randrange(-shape[axis], shape[axis]) for _ in range(size[-1] if size else 1)]
                )
        return key

    def slice(self, x):
        key = self.basic_key(self.shape(x))
        if self.chance(0.2):
            key.insert(self.random.randint(0, len(key)), "None")
        return f"{x}[{', '.join(key) or '...'}]"

    def gather(self, x):
        return f"{x}[{', '.join(self.array_key(self.shape(x)))}]"

    def assign(self, x):
        key = ", ".join(self.pick([self.basic_key, self.array_key])(self.shape(x))) or "..."
        value = self.partner(np.shape(eval(f"{x}[{key}]", self.scope, self.values)), widen=False)
        if not np.can_cast(
            np.result_type(eval(value, self.scope, self.values)), self.values[x].dtype, "same_kind"
        ):
            raise TypeError("the value would be truncated")
        return f"writable({x}, {value}); RESULT[{key}] {self.pick(['=', '=', '+=', '*='])} {value}"

    def join(self, x):
        shape = self.shape(x)
        if self.chance(0.5):
            parts = [
                x,
                *(self.variable(lambda other: other == shape) for _ in range(self.pick([0, 1, 1, 2]))),
            ]
            return f"np.stack([{', '.join(parts)}], {self.random.randint(0, len(shape))})"
        axis = self.axis(x) % len(shape)
        other = self.new_input((*shape[:axis], self.length(), *shape[axis + 1 :]))
        parts = self.random.sample([x, other, self.variable(lambda other: other == shape)], self.pick([2, 3]))
        return f"np.concatenate([{', '.join(parts)}], {axis})"

    def matmul(self, x):
        shape = self.shape(x)
        if self.chance(0.15) and math.prod(shape) < 600:
            return self.pick([f"{x}.mT @ {x}", f"{x} @ {x}.mT"]) if len(shape) > 1 else f"{x} @ {x}"
        batch = self.pick([(), (), shape[:-2], (1,), (2,)])
        if self.chance(0.5):
            inner = shape[-1]
            other = self.chance(0.5) and self.variable(lambda s: s[-2:][:1] == (inner,) and len(s) <= 2)
            other = other or self.new_input(self.pick([(inner,), *[(*batch, inner, self.length())] * 2]))
            return f"{x} @ {other}"
        inner = shape[-2:][0]
        return f"{self.new_input(self.pick([(inner,), *[(*batch, self.length(), inner)] * 2]))} @ {x}"


def weighted_sum(f):
    def loss(*args):
        total = 0.0
        for out in f(*args):
            out = out if hasattr(out, "dtype") else np.multiply(out, 1)  # a Python number
            if out.dtype.kind in "fc":
                weights = np.cos(np.arange(out.size)).reshape(out.shape).astype(out.dtype)
                total = total + np.real(np.sum(out * weights if out.size % 3 else out))
        return total

    return loss


def quiet():
    return warnings.catch_warnings(action="ignore")


def with_tensors(f):
    def run(*args):
        outputs = f(*(ag.Tensor(x) if isinstance(x, np.ndarray) else x for x in args))
        return [out.numpy() if isinstance(out, ag.Tensor) else out for out in outputs]

    return run


def disagreements(seed, backends=("numpy", "native")):
    """A line for each result of this seed's program that differs from the eager one by more than rounding."""
    program = RandomProgram(seed)
    args = program.arguments()
    found = []
    with quiet():
        for what, f in (("value", program.f), ("gradient", program.gradient)):
            runners = {backend: ag.jit(f, backend=backend) for backend in backends}
            if what == "value":
                runners["Tensors"] = with_tensors(f)
            name = "eager"
            try:
                rounding = Rounding(f, args)
                for name, run in runners.items():
                    earlier = run(*program.arguments(1))  # traced on other data
                    kept = [np.array(out) for out in earlier]
                    faults = rounding.faults(run(*args))
                    if not all(map(same, earlier, kept)):
                        faults.append("an earlier result was overwritten")
                    if not all(map(same, args, program.arguments())):
                        faults.append("an argument was changed")
                    found += [f"{what}, {name}: {fault}" for fault in faults]
            except Exception as error:
                found.append(f"{what}, {name}: raised {error!r}")
    return found


def same(a, b):
    return np.array_equal(a, b, equal_nan=True)


if __name__ == "__main__":
    count, first = int(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 0
    failed = []
    for seed in range(first, first + count):
        print(f"seed {seed}", end="\r", file=sys.stderr, flush=True)  # names the seed after a crash
        if found := disagreements(seed):
            failed.append(seed)
            print(f"=== seed {seed}", *found, RandomProgram(seed), sep="\n", flush=True)
    print(
        f"{count - len(failed)} of {count} programs agree.",
        *(["Seeds that do not:", *failed] if failed else []),
    )
    sys.exit(bool(failed))
