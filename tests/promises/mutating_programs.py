"""Random functions of a 3×4 array that take views and write through them, each made from one integer."""

import random

import numpy as np

KEYS = [
    "0",
    "-1",
    "1:",
    ":2",
    "::2",
    "::-1",
    "...",
    "None",
    ":, 1",
    ":, ::2",
    "1, 2",
    "..., 0",
    "0, ...",
    "1:, :-1",
]
COPYING_KEYS = [
    "[0, 0, 1]",
    "[1, 0]",
    ":, [1, 1]",
    "[0, 1], [1, 0]",
    "np.array(1)",
    "np.arange(len({a})) != 1",
]
VIEWS = ["{a}[{key}]"] * 5 + [
    "{a}", "{a}.T", "np.swapaxes({a}, 0, -1)", "np.squeeze({a})", "np.expand_dims({a}, 0)", "{a}.real",
    "{a}.astype(float, copy=False)", "np.astype({a}, float, copy=False)", "np.moveaxis({a}, 0, -1)",
]  # fmt: skip
LAYOUT_DEPENDENT = [
    "{a}.reshape(-1)", "{a}.reshape(2, -1)", "{a}.ravel()", "{a}.reshape(-1, 2, order='F')",
    "np.broadcast_to({a}, (2, *{a}.shape))",
]  # fmt: skip
COPIES = [
    "{a}.copy()", "{a}.flatten()", "+{a}", "{a} * 1", "{a}.astype(float)", "np.tanh({a} * {b})", "{a}[{copying_key}]",
    "{a}.sum(0)", "{a}.sum(())", "np.zeros_like({a}) + {b}", "np.stack([{a}])", "np.concatenate([{a}])",
    "{a} * outside[0]", "{a}[places]", "np.where({a} > 99, 0, {a})",
]  # fmt: skip
WRITES = [
    "{a} += {b}", "{a} -= np.sin({b})", "{a} *= np.cos({b})", "{a} *= 0.5", "{a} += {a}[::-1]", "{a}[{key}] = {b}",
    "{a}[{key}] = 0.3", "{a}[{key}] += {b}", "{a}[{key}] *= np.sin({b}[{other_key}])", "{a}[{key}] = {b}[{other_key}]",
    "{a}[{copying_key}] = {b}[{other_key}]", "{a}[{copying_key}] += {b}.sum()", "{a}[{key}][{other_key}] = {b}.mean()",
    "{a}[0], {a}[1] = {a}[1], {a}[0]", "np.multiply({a}, np.cos({b}), out={a})", "for row in {a}: row *= 0.7",
    "{a}[{key}] = outside[0]", "outside *= -1.5", "places[0] = 1 - places[0]",
]  # fmt: skip
START = ["v0 = x * 1", "outside = np.array([[0.5], [2.0]])", "places = np.array([0, 1])"]


def mutating_program(seed, layout_dependent):
    """The function and its text. Only if `layout_dependent` may NumPy's sharing hang on memory layout."""
    pick = random.Random(seed).choice
    lines, names = list(START), ["v0"]
    reads = VIEWS + COPIES + LAYOUT_DEPENDENT * 2 * layout_dependent
    length = len(START) + pick(range(3, 14))
    while len(lines) < length:
        writes, fresh = pick([True, False]), f"v{len(names)}"
        line = pick(WRITES) if writes else f"{fresh} = {pick(reads)}"
        line = line.replace("{copying_key}", pick(COPYING_KEYS))
        line = line.format(a=pick(names), b=pick(names), key=pick(KEYS), other_key=pick(KEYS))
        scope = {"np": np, "x": np.ones((3, 4))}
        try:
            exec("\n".join([*lines, line]), scope)
        except (TypeError, ValueError, IndexError, AttributeError):
            continue
        if writes or scope[fresh].size:
            lines.append(line)
            names += [] if writes else [fresh]
    read = [name for name in names[:-1] if not layout_dependent or pick([True, False])] + names[-1:]
    terms = [f"np.sum(np.sin({name} + np.arange({name}.size).reshape({name}.shape)))" for name in read]
    text = "\n    ".join(["def f(x):", *lines, f"return {' + '.join(terms)}"])
    scope = {"np": np}
    exec(text, scope)
    return scope["f"], text
