"""Reads `explain`'s text back as a mathematician would: every array is a matrix, and a vector is a column."""

import inspect
import operator
import re

import numpy as np
from scipy import signal, special

import autograd_mini as ag

LINE = re.compile(r"^\(\d+\) +(.*?)(?:  \(.*\))? {3,}(\S+)$", re.MULTILINE)
COMPARISONS = dict(
    zip("<≤>≥=≠", [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne])
)
FUNCTIONS = {
    **{
        name: getattr(np, name)
        for name in ("tanh", "sin", "cos", "exp", "log", "sqrt", "abs", "sign", "clip", "where")
    },
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": special.expit,
    "softplus": lambda x: np.logaddexp(0, x),
    "max": lambda x, y=None: x.max(keepdims=True) if y is None else np.maximum(x, y),
    "min": np.minimum,
    "softmax": lambda x, axis=None: special.softmax(x, int(x.shape[1] > 1) if axis is None else axis),
}
for head, reduce in {"Σ": np.sum, "max": np.max, "logsumexp": special.logsumexp}.items():
    for letter, axis in {"": None, "ᵢ": 0, "ⱼ": 1}.items():
        FUNCTIONS.setdefault(
            head + letter, lambda x, reduce=reduce, axis=axis: np.reshape(reduce(x, axis), (-1, 1))
        )


def equations(explanation):
    """Each numbered line, without its number, remark and shape."""
    return [line for line, _ in LINE.findall(str(explanation))]


def as_matrix(x):
    return np.reshape(x, (len(x), -1) if np.ndim(x) else (1, 1))


class Reader:
    def __init__(self, text, values, shape):
        symbols = "|".join(map(re.escape, sorted(values, key=len, reverse=True)))
        calls = "|".join([*FUNCTIONS, "onehot", "ones", "zeros", "broadcast"])
        tokens = re.findall(rf"[\d.]+(?:e−?\d+)?|(?:{calls})\(|axis=|{symbols}|\S", text)
        self.tokens, self.values, self.line_shape = [*tokens, "$"][::-1], values, shape

    def take(self, *options):
        return self.tokens.pop() if self.tokens[-1] in options else None

    def sum(self):
        x = -self.entrywise() if self.take("−") else self.entrywise()
        while sign := self.take("+", "−"):
            x = x + self.entrywise() if sign == "+" else x - self.entrywise()
        return x

    def entrywise(self):
        x = self.product()
        while sign := self.take("⊙", "∧", "/", "⋆", "∗"):
            y = self.product()
            if sign in "⋆∗":
                x = signal.correlate(x, y, "valid") if sign == "⋆" else signal.convolve(x, y)
            else:
                x = x / y if sign == "/" else x * y
        return x

    def product(self):
        x = self.power()
        while self.take("·") or self.tokens[-1] not in "+−⊙∧/⋆∗),]$<≤>≥=≠":
            y = self.power()
            x = x * y if 1 in (x.size, y.size) else x @ y
        return x

    def power(self):
        x = self.atom()
        return x.T if self.take("ᵀ") else x ** self.atom() if self.take("^") else x

    def shape(self):
        return int(self.tokens.pop()), int(self.tokens.pop()) if self.take("×") else 1

    def atom(self):
        token = self.tokens.pop()
        if token == "[":
            x = self.sum()
            x = COMPARISONS[self.tokens.pop()](x, self.sum())
            assert self.take("]")
            return 1.0 * x
        if token[-1] != "(":
            return (
                self.values[token] if token in self.values else np.array([[float(token.replace("−", "-"))]])
            )
        if token in ("ones(", "zeros("):
            x = getattr(np, token[:-1])(self.shape())
        elif token == "broadcast(":
            x = np.broadcast_to(self.sum(), self.take(",") and self.shape())
        else:
            args = [self.sum()]
            while self.take(","):
                args.append(int(self.tokens.pop()) if self.take("axis=") else self.sum())
            x = (
                args[0]
                if token == "("
                else self.one_hot(*args)
                if token == "onehot("
                else FUNCTIONS[token[:-1]](*args)
            )
        assert self.take(")")
        return x

    def one_hot(self, labels, axis=None):
        axis = len(self.line_shape) - 1 if axis is None else axis
        rows = np.eye(self.line_shape[axis])[labels.ravel().astype(int)]
        return rows if axis else rows.T


def evaluated(explanation, values, nudges=None):
    """The value of each symbol. `nudges` are added to some of them as soon as they are defined."""
    nudges = nudges or {}
    values = {name: as_matrix(x) + nudges.get(name, 0.0) for name, x in values.items()}
    for line, shape in LINE.findall(str(explanation)):
        if nudges and line.startswith("∂"):
            break
        *names, right = re.split(r" [=≈] (?![^\[]*\])", line)
        shape = [1 if n == "scalar" else int(n) for n in shape.split("×")]
        reader = Reader(right, values, shape)
        x = reader.sum()
        assert reader.tokens == ["$"] and x.shape == (*shape, 1)[:2], line
        values |= dict.fromkeys(names, x + nudges.get(names[0], 0.0))
    return values


def assert_true(f, *args, **captured):
    """The printed cost is f's, the printed gradient is the engine's, and each ∂C/∂z is the printed cost's slope."""
    explanation = ag.explain(f, *args)
    given = captured | inspect.signature(f).bind(*args).arguments
    values = evaluated(explanation, given)
    slopes = [name for name in values if name.startswith("∂")]
    cost = slopes[0].split("/")[0][1:]
    np.testing.assert_allclose(values[cost], as_matrix(f(*args)), 1e-9, err_msg=str(explanation))
    gradient = values[f"∂{cost}/∂{next(iter(inspect.signature(f).parameters))}"]
    tolerance = 1e-4 if "≈" in str(explanation) else 1e-9
    np.testing.assert_allclose(gradient, as_matrix(ag.grad(f)(*args)), 0, tolerance, err_msg=str(explanation))
    for slope in slopes:
        name = slope.split("/∂")[1]
        step = 1e-7 * np.random.default_rng(0).normal(size=values[name].shape)
        up, down = (evaluated(explanation, given, {name: nudge})[cost] for nudge in (step, -step))
        np.testing.assert_allclose(
            np.sum(values[slope] * step), (up - down) / 2, 1e-4, 1e-13, err_msg=str(explanation)
        )
    return explanation
