"""Random programs of nested loops and branches. `python tests/compiler/random_loops.py 1000` checks that many.

A program takes the library that runs its loops: ours, or `Python`, which shares no code with it.
"""

import random
import sys

import numpy as np

import autograd_mini as ag

SIZE = 3


class Python:
    @staticmethod
    def scan(f, carry, xs, reverse):
        ys = [None] * len(xs)
        for t in reversed(range(len(xs))) if reverse else range(len(xs)):
            carry, ys[t] = f(carry, xs[t])
        return carry, np.stack(ys)

    @staticmethod
    def while_loop(test, body, carry):
        while test(carry):
            carry = body(carry)
        return carry

    @staticmethod
    def cond(pred, if_true, if_false, *operands):
        return if_true(*operands) if pred else if_false(*operands)


PLAIN = [
    lambda a, b: np.tanh(a) * b,
    lambda a, b: np.sin(a + b),
    lambda a, b: a[::-1] - 0.5 * b,
    lambda a, b: a * np.cos(b.sum()),
    lambda a, b: np.stack([a[1] * b[0], a[2], np.tanh(b[2])]),
    lambda a, b: np.where(a > b, np.sin(a), 0.3 * b),
    lambda a, b: np.tanh(np.outer(a, b)) @ a / 3,
    lambda a, b: np.linalg.solve(2 * np.eye(SIZE) + np.sin(np.outer(a, b)) / 2, b),
    lambda a, b: ag.nn.softmax(a) + b / 2,
    lambda a, b: ag.checkpoint(lambda u: np.sin(u) * b)(a),
    lambda a, b: ag.grad(lambda u: np.sum(np.sin(u * b)))(a),
]


def block(rng, depth):
    """A function from a library and some vectors to a vector."""
    steps = [step(rng, depth) for _ in range(rng.randint(1, 2))]

    def run(library, values):
        for function in steps:
            values = [*values, function(library, values)]
        return values[-1] + values[-2] / 4

    return run


def step(rng, depth):
    kind = rng.choice(["scan", "while", "cond", "plain"]) if depth else "plain"
    i, j, k = (rng.randrange(100) for _ in range(3))
    plain, reverse, limit = rng.choice(PLAIN), rng.random() < 0.5, rng.uniform(-0.5, 2)
    first, second = (block(rng, depth - 1) for _ in range(2)) if kind != "plain" else (None, None)

    def run(library, values):
        a, b, c = (values[-1 - n % len(values)] for n in (i % 2, j, k))
        if kind == "scan":

            def trip(carry, x):
                new = first(library, [*values, x, carry["u"]])
                return {"u": np.tanh(new), "v": carry["v"] + new[0]}, new * carry["v"]

            carry, ys = library.scan(trip, {"u": a, "v": 1}, np.stack([b, c, a]), reverse=reverse)
            return [carry["u"], ys[-1] / 3, ys.sum(0) / 9, carry["u"] * carry["v"] / 3][k % 4]
        if kind == "while":

            def advance(carry):
                u, time = carry
                return np.tanh(first(library, [*values, u])), time + 0.6 + u[0] ** 2

            u, time = library.while_loop(lambda carry: carry[1] < limit, advance, (a, 0.0))
            return u + time / 4
        if kind == "cond":
            branches = [lambda u, f=f: f(library, [*values, u]) for f in (first, second)]
            return library.cond(b[k % SIZE] > 0.1, *branches, a)
        return plain(a, b)

    return run


def check(seed, backends=("numpy", "native")):
    rng = random.Random(seed)
    program = block(rng, 2)
    x, w, v = np.random.default_rng(seed).normal(size=(3, SIZE))
    batch = np.stack([x, -x, v])

    def results(library, mapped):
        def f(x):
            return program(library, [w * x, x]) @ v

        second = [ag.hessian(f), lambda x: ag.hvp(f)(x, v), lambda x: ag.jvp(ag.grad(f), (x,), (v,))[1]]
        over_batch = [mapped(ag.grad(f)), ag.grad(lambda xs: np.sum(mapped(f)(xs) ** 2))]
        return [(ag.value_and_grad(f), x), (second[seed % 3], x), (over_batch[seed % 2], batch)]

    expected = [f(arg) for f, arg in results(Python, lambda f: lambda xs: np.stack([f(x) for x in xs]))]
    for backend in (None, *backends):
        for (f, arg), wanted in zip(results(ag, ag.vmap), expected):
            got = (ag.jit(f, backend=backend) if backend else f)(arg)
            np.testing.assert_allclose(
                np.hstack(got), np.hstack(wanted), 1e-8, 1e-10, err_msg=f"{seed} {backend}"
            )


if __name__ == "__main__":
    for number in range(int(sys.argv[1])):
        check(number)
