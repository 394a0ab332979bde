"""How a record is written.

    record(np.cumsum, lambda d: call(x := d.array(), **d.some(axis=d.axis(x))))

The second argument draws one call. In it, also inside lists and keywords, floating and complex arrays are
differentiated, integer and boolean arrays are traced and batched, and all else (or `fixed(x)`) is a setting.
Choices come from Hypothesis and numbers from `d.rng`, so the same call can be made again with other numbers.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st

RECORDS = {}


@dataclass
class Record:
    function: object
    draw: Callable
    run: Callable
    oracle: Callable
    static: bool
    mixed: bool
    batches: bool
    name: str


def name_of(function):
    if isinstance(function, tuple):
        return f"{function[0].__name__}.{function[1]}"
    module = getattr(function, "__module__", None) or ""
    family = next((f"{part}." for part in ("linalg", "fft") if part in module), "")
    return family + function.__name__


def record(
    functions, draw=None, *, run=None, oracle=None, static=True, batches=False, mixed=True, label=None
):
    """Add a record for a function or a (ufunc, method name) pair, or for each in a list. Also a decorator.

    run:    called as `run(function, *args, **kwargs)` in place of the function, on arrays and on Tensors.
    oracle: gives the expected value, where the function is ours and not NumPy's.
    static: False if the result's shape depends on the data, so that `vmap` must refuse.
    batches: True if `vmap` must work although the record is not static, as only a dtype depends on the data.
    mixed:  False if NumPy dispatches on the first array only, which then is always a Tensor.
    label:  tells several records of one function apart.
    """
    if draw is None:
        return lambda draw: record(
            functions, draw, run=run, oracle=oracle, static=static, batches=batches, mixed=mixed, label=label
        )
    for function in functions if isinstance(functions, list) else [functions]:
        name = name_of(function) + (f"-{label}" if label else "")
        assert name not in RECORDS, f"{name} has two records. Give one a label."
        target = getattr(*function) if isinstance(function, tuple) else function
        target = functools.partial(run, target) if run else target
        RECORDS[name] = Record(
            function, draw, target, oracle or target, static, mixed, static or batches, name
        )
    return draw


def call(*args, **kwargs):
    return args, kwargs


@dataclass
class fixed:
    """An array that is a setting: never a Tensor."""

    value: object


def in_place(function, x, *args, **kwargs):
    """A `run` for functions that write to their first argument."""
    x = x.copy()
    function(x, *args, **kwargs)
    return x


def resized(shape, axis, length):
    return tuple(length if i == axis % len(shape) else n for i, n in enumerate(shape))


class Draw:
    def __init__(self, draw, seed):
        self._draw, self.choices, self.rng = draw, [], np.random.default_rng(seed)

    def __call__(self, strategy):
        self.choices.append(self._draw(strategy))
        return self.choices[-1]

    def int(self, low, high):
        """Both ends are included."""
        return self(st.integers(low, high))

    def bool(self):
        return self(st.booleans())

    def one(self, *options):
        return options[self.int(0, len(options) - 1)]

    def some(self, **keywords):
        return {name: value for name, value in keywords.items() if self.bool()}

    def shape(self, min_dims=0, max_dims=3, min_side=0):
        sides = [n for n in (3, 2, 4, 1, 3, 2, 5, 0) if n >= min_side]
        ranks = [n for n in (2, 1, 3, 2, 0, 4) if min_dims <= n <= max_dims]
        return tuple(self.one(*sides) for _ in range(self.one(*ranks)))

    def broadcastable(self, shape):
        """A shape that broadcasts to `shape`."""
        return tuple(self.one(n, n, 1) for n in shape[self.one(0, *range(len(shape) + 1)) :])

    def array(self, shape=None, low=-2.0, high=2.0, *, complex=False, **limits):
        """Uniform in (low, high). With `complex`, it is sometimes complex. `limits` go to `shape`."""
        shape = self.shape(**limits) if shape is None else shape
        x = self.rng.uniform(low, high, shape)
        if complex and self.one(False, False, True):
            x = x + 1j * self.rng.uniform(-1, 1, shape)
        return np.asarray(x)

    def arrays(self, count, low=-2.0, high=2.0, *, complex=False):
        """Arrays that broadcast together."""
        shape = self.shape()
        return [self.array(self.broadcastable(shape), low, high, complex=complex) for _ in range(count)]

    def integers(self, shape, low, high):
        """In [low, high)."""
        return np.asarray(self.rng.integers(low, high, shape))

    def mask(self, shape):
        return np.asarray(self.rng.random(shape) < 0.6)

    def axis(self, x):
        """An axis of `x`, which may be negative. None if it has none."""
        return self.int(-x.ndim, x.ndim - 1) if x.ndim else None

    def distinct_axes(self, x, count):
        return tuple(i - self.one(0, x.ndim) for i in self(st.permutations(range(x.ndim)))[:count])

    def axes(self, x):
        """None, an axis, or a tuple of axes."""
        form = self.one("one", "tuple", None)
        return form and (self.axis(x) if form == "one" else self.distinct_axes(x, self.int(0, x.ndim)))


@dataclass(repr=False)
class Case:
    """One call: its arrays, other arrays that would do as well, and which of them become Tensors."""

    record: Record
    call: tuple
    others: list
    chosen: list
    seed: int

    @property
    def arrays(self):
        return _arrays_in(self.call)

    def arguments(self, arrays):
        return _replaced(self.call, iter(arrays))

    def __repr__(self):
        return f"call(*{self.call[0]!r}, **{self.call[1]!r}) with Tensors at {self.chosen}"

    def _repr_pretty_(self, printer, _cycle):
        printer.text(repr(self))


def _arrays_in(value):
    if type(value) in (tuple, list, dict):
        return [x for part in (value.values() if type(value) is dict else value) for x in _arrays_in(part)]
    return [value] if isinstance(value, np.ndarray) else []


def _replaced(value, arrays):
    if type(value) is dict:
        return {name: _replaced(part, arrays) for name, part in value.items()}
    if type(value) in (tuple, list):
        return type(value)(_replaced(part, arrays) for part in value)
    if isinstance(value, fixed):
        return value.value
    return next(arrays) if isinstance(value, np.ndarray) else value


@st.composite
def cases(draw, record):
    first = Draw(draw, 0)
    record.draw(first)
    # Drawn last, so that Hypothesis spends its examples on the choices above.
    seed = draw(st.integers(0, 255))

    def again(seed):
        choices = iter(first.choices)
        return record.draw(Draw(lambda _: next(choices), seed))

    drawn = again([seed, 0])
    places = range(len(_arrays_in(drawn)))
    chosen = [i for i in places if (i == 0 and not record.mixed) or not draw(st.booleans())] or list(places)
    return Case(record, drawn, _arrays_in(again([seed, 1])), chosen, seed)
