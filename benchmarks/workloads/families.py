"""A few functions of each family, on 100 and on a million elements: the value, and its VJP with a dense vector."""

from functools import partial

import numpy as np

from ..engines.by_hand import xp as numpy_namespace
from . import Draw, Workload


def assign_slice(xp, x, y):
    x = xp.copy(x)
    x[::2] = y[::2]
    return x


def add_at_indices(xp, x, y, order):
    x = xp.copy(x)
    x[order] += y
    return x


# Each function's arguments, by the letters in INPUTS: first those to differentiate, then the others.
FUNCTIONS = {
    "elementwise-exp": ("v", "", lambda xp, x: xp.exp(x)),
    "elementwise-tanh": ("v", "", lambda xp, x: xp.tanh(x)),
    "elementwise-power": ("pv", "", lambda xp, x, y: x**y),
    "elementwise-maximum": ("vv", "", lambda xp, x, y: xp.maximum(x, y)),
    "special-erf": ("v", "", lambda xp, x: xp.erf(x)),
    "special-gammaln": ("p", "", lambda xp, x: xp.gammaln(x)),
    "reductions-sum": ("m", "", lambda xp, x: x.sum(0)),
    "reductions-max": ("m", "", lambda xp, x: xp.max(x, 1)),
    "reductions-prod": ("p", "", lambda xp, x: xp.prod(x)),
    "statistics-std": ("m", "", lambda xp, x: xp.std(x, 1)),
    "statistics-cov": ("m", "", lambda xp, x: xp.cov(x)),
    "cumulative-cumsum": ("v", "", lambda xp, x: xp.cumsum(x, 0)),
    "cumulative-cumprod": ("p", "", lambda xp, x: xp.cumprod(x, 0)),
    "sorting-sort": ("v", "", lambda xp, x: xp.sort(x)),
    "sorting-median": ("v", "", lambda xp, x: xp.median(x)),
    "shapes-concatenate": ("mm", "", lambda xp, x, y: xp.concatenate([x, y], 1)),
    "shapes-transpose": ("m", "", lambda xp, x: x.T.reshape(-1)),
    "shapes-pad": ("m", "", lambda xp, x: xp.pad(x, 2)),
    "indexing-gather": ("v", "i", lambda xp, x, i: x[i]),
    "indexing-mask": ("v", "", lambda xp, x: x[x > 0]),
    "assignment-slice": ("vv", "", assign_slice),
    "assignment-indices": ("vv", "o", add_at_indices),
    "products-matmul": ("mm", "", lambda xp, x, y: x @ y),
    "products-einsum": ("mm", "", lambda xp, x, y: xp.einsum("ij,ij->i", x, y)),
    "linalg-solve": ("sr", "", lambda xp, a, b: xp.solve(a, b)),
    "linalg-cholesky": ("s", "", lambda xp, a: xp.cholesky(a + a.T)),
    "linalg-eigvalsh": ("s", "", lambda xp, a: xp.eigvalsh(a + a.T)),
    "linalg-norm": ("v", "", lambda xp, x: xp.norm(x)),
    "fft-rfft": ("v", "", lambda xp, x: xp.abs(xp.rfft(x))),
    "fft-fft2": ("m", "", lambda xp, x: xp.real(xp.fft2(x))),
    "signal-convolve": ("vk", "", lambda xp, x, k: xp.convolve(x, k, "valid")),
    "signal-diff": ("v", "", lambda xp, x: xp.diff(x)),
    "signal-interp": ("vk", "g", lambda xp, x, values, grid: xp.interp(x, grid, values)),
}
INPUTS = {
    "v": lambda draw, n: draw(n * n),
    "p": lambda draw, n: np.exp(draw(n * n, std=1 / n)),  # positive, with a product near 1
    "m": lambda draw, n: draw(n, n),
    "s": lambda draw, n: draw(n, n, std=0.2 * n**-0.5) + np.eye(n),  # well conditioned
    "r": lambda draw, n: draw(n),
    "k": lambda draw, n: draw(9),
    "g": lambda draw, n: np.linspace(-8, 8, 9),
    "i": lambda draw, n: draw.indices(n * n, n * n),
    "o": lambda draw, n: draw.rng.permutation(n * n),
}


def build(name, side, scale):
    *letters, f = FUNCTIONS[name]
    draw, side = Draw(), round(side * scale**0.5)
    params, data = ([INPUTS[letter](draw, side) for letter in group] for group in letters)
    return Workload(f, params, data, "vjp", draw(*np.shape(f(numpy_namespace, *params, *data))))


WORKLOADS = {
    f"{name}-{size}": partial(build, name, side)
    for size, side in (("small", 10), ("large", 1000))
    for name in FUNCTIONS
}
