"""What all distributions of one variable share: `loc` and `scale`, invalid parameters, and the support.

A distribution supplies formulas in the standardised variable z, which only need to hold inside the support:

    log_density(z, *shapes)
    tail(z, *shapes, upper=, log=)      the probability below z, or above it, or the log of either
    quantile(q, *shapes, upper=)        the inverse of that probability

Nothing here branches on data, so a likelihood compiles once.
"""

import functools
import inspect
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.stats

from ...drop_in import Function, Value
from .._common import real
from ._objects import Distribution


class Parameters(NamedTuple):
    """Invalid ones have been multiplied by NaN, so that slopes are NaN too. None stands for a default."""

    shapes: list[Value]
    loc: Value
    scale: Value
    one: Value  # NaN where any is invalid

    def standardised(self, x: Value) -> Value:
        x = x if self.loc is None else x - self.loc
        return x if self.scale is None else x / self.scale


@dataclass
class Formulas:
    log_density: Function
    tail: Function
    quantile: Function | None = None
    low: float = -math.inf
    high: float | Function = math.inf  # or a function of the shapes
    valid: Callable[..., list[Value]] = lambda *shapes: [shape > 0 for shape in shapes]
    discrete: bool = False

    def parameters(self, shapes: list[Value], loc: Value = None, scale: Value = None) -> Parameters:
        checked = [*zip(shapes, self.valid(*shapes)), *([] if scale is None else [(scale, scale > 0)])]
        ones = [np.where(is_valid, 1.0, np.nan) for _, is_valid in checked]
        values = [value * one for (value, _), one in zip(checked, ones)]
        one = functools.reduce(operator.mul, ones, 1.0)
        return Parameters(values[: len(shapes)], loc, None if scale is None else values[-1], one)

    def top(self, p: Parameters) -> Value:
        return self.high(*p.shapes) if callable(self.high) else self.high

    def logpdf(self, x: Value, p: Parameters) -> Value:
        z = p.standardised(x)
        if self.low == -math.inf:
            log = self.log_density(z, *p.shapes)
        else:
            outside = (z < self.low) | (z == math.inf if self.high == math.inf else z > self.top(p))
            if self.discrete:
                outside = outside | (np.floor(z) < z)
            inner = self.log_density(np.where(outside, self.inner_point, z), *p.shapes)
            log = np.where(outside, -math.inf * p.one, inner)
        return log if p.scale is None else log - np.log(p.scale)

    def pdf(self, x: Value, p: Parameters) -> Value:
        log = self.logpdf(x, p)
        # A density that is 0 stays so as the parameters move. A probability may rise, as Poisson's do from μ = 0.
        return np.exp(log) if self.discrete else np.where(log == -math.inf, 0, np.exp(log))

    def probability(self, x: Value, p: Parameters, upper: bool, log: bool) -> Value:
        z = np.floor(p.standardised(x)) if self.discrete else p.standardised(x)
        below, above = z < self.low if self.discrete else z <= self.low, z >= self.top(p)
        outside = below | above
        at_ends = np.where(below if upper else above, *((0.0, -math.inf) if log else (1.0, 0.0)))
        inner = self.tail(np.where(outside, self.inner_point, z), *p.shapes, upper=upper, log=log)
        return np.where(outside, at_ends * p.one, inner)

    def inverse(self, q: Value, p: Parameters, upper: bool) -> Value:
        assert self.quantile
        z = self.quantile(q * np.where((q >= 0) & (q <= 1), 1.0, np.nan), *p.shapes, upper=upper)
        z = z if p.scale is None else z * p.scale
        return z if p.loc is None else z + p.loc

    @property
    def inner_point(self) -> float:
        """What the formulas get in place of a point outside the support."""
        return 0.0 if self.discrete else 0.5


def distribution(name: str, formulas: Formulas) -> Distribution:
    original, density = getattr(scipy.stats, name), "pmf" if formulas.discrete else "pdf"
    shapes = original.shapes.split(", ") if original.shapes else []
    optional = ["loc"] if formulas.discrete else ["loc", "scale"]
    methods: dict[str, Function] = {f"log{density}": formulas.logpdf, density: formulas.pdf}
    for tail, inverse, upper in ("cdf", "ppf", False), ("sf", "isf", True):
        methods[tail] = functools.partial(formulas.probability, upper=upper, log=False)
        methods[f"log{tail}"] = functools.partial(formulas.probability, upper=upper, log=True)
        if formulas.quantile:
            methods[inverse] = functools.partial(formulas.inverse, upper=upper)

    def with_scipys_signature(method_name: str, method: Function) -> Function:
        variable, *_ = inspect.signature(getattr(original, method_name)).parameters
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        required = [inspect.Parameter(name, kind) for name in (variable, *shapes)]
        signature = inspect.Signature(
            required + [inspect.Parameter(name, kind, default=None) for name in optional]
        )

        def call(*args: Value, **kwargs: Value) -> Value:
            given = {name: real(value) for name, value in signature.bind(*args, **kwargs).arguments.items()}
            with np.errstate(all="ignore"):  # infinite and NaN results are SciPy's answers too
                p = formulas.parameters(
                    [given.pop(shape) for shape in shapes], given.get("loc"), given.get("scale")
                )
                result = method(given[variable], p)
            return result if result.ndim else result[()]

        return call

    return Distribution(name, **{key: with_scipys_signature(key, method) for key, method in methods.items()})
