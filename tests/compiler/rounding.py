"""What "equal to rounding" means for one function at one point.

The function's steps are run again and again, each with a random error of the size that floating point
allows it. How far that moves an entry of the result is how far a correct compiler may move it. So an
ill-conditioned entry or a near tie gets the room it needs, and its neighbours get a few ulps.
"""

import numpy as np

from autograd_mini.compiler.trace import Trace
from autograd_mini.core.op import Kind

MAX_RUNS = 60
MARGIN = 3
SELECTING = {"max", "min", "maximum", "minimum"}  # exact, but free to choose between 0.0 and -0.0
EXACT = {"where", "keep", "copy", "astype", "negative", "real", "imag", "conjugate", "sign", "floor", "ceil"}


class Rounding:
    def __init__(self, f, args):
        self.f, self.args = f, args
        self.expected = [np.asarray(out) for out in f(*args)]
        self.room = [np.zeros(out.shape) for out in self.expected]
        self.runs = self._runs()

    def faults(self, results):
        """How `results` differ from `f(*args)`, beyond what rounding explains."""
        results = [np.asarray(out) for out in results]
        kinds = [[f"{out.dtype}{list(out.shape)}" for out in outs] for outs in (results, self.expected)]
        if kinds[0] != kinds[1]:
            return [f"gave {kinds[0]}, not {kinds[1]}"]
        while True:
            wrong = [distance(a, b) > MARGIN * room for a, b, room in zip(results, self.expected, self.room)]
            if not any(map(np.any, wrong)) or not next(self.runs, False):
                break
        return [
            f"result {i}{list(map(int, at))} is {results[i][at]!r}, not {self.expected[i][at]!r} "
            f"± {MARGIN * self.room[i][at]:.1e} ({np.sum(bad)} of {bad.size} entries are wrong)"
            for i, bad in enumerate(wrong)
            for at in map(tuple, np.argwhere(bad)[:1])
        ]

    def _runs(self):
        """Widen `room` by one more run at a time, so that results which agree cost none."""
        trace = Trace()
        inputs = [trace.input(arg) for arg in self.args]
        program = trace.run(lambda: trace.program(list(self.f(*inputs))))
        rng = np.random.default_rng(0)
        plain = evaluate(program, self.args, lambda step, args: step.op.forward(*args, **step.kwargs))
        for run in range(MAX_RUNS):
            noisy = evaluate(
                program, self.args, lambda step, args, ulps=(4, 1)[run % 2]: rounded(step, args, ulps, rng)
            )
            self.room = [np.maximum(room, distance(a, b)) for room, a, b in zip(self.room, noisy, plain)]
            yield True


def evaluate(program, args, run_step):
    values = dict(zip(program.inputs, args))
    for step in program.steps:
        values[step] = run_step(step, [values.get(arg, arg.value) for arg in step.args])
    return [np.asarray(values.get(out, out.value)) for out in program.outputs]


@np.errstate(all="ignore")
def distance(a, b):
    """|a − b|, which is infinite unless a NaN or inf in one is matched in the other."""
    if a.dtype.kind == "c":  # which part of a complex number turns NaN or inf depends on the formula
        a, b = (np.where(np.isfinite(z), z, np.nan) for z in (a, b))
    elif a.dtype.kind != "f":
        return np.maximum(np.abs(a.astype(float) - b.astype(float)), a != b)
    gap = np.abs(a.astype(np.promote_types(a.dtype, float)) - b)
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.where(np.isnan(gap), np.inf, gap))


def rounded(step, args, ulps, rng):
    """One step's result, off by up to `ulps` units of its own rounding error."""
    name, out = step.op.name, step.op.forward(*args, **step.kwargs)
    moves_only = step.op.kind is Kind.REARRANGEMENT and name != "scatter"
    if step.dtype.kind not in "fc" or step.weak or name in EXACT or moves_only:
        return out
    info, size = np.finfo(step.dtype), np.abs(out).astype(float)
    error = info.eps * size + info.smallest_subnormal * (size > 0)
    if name in ("sum", "matmul", "cumsum", "scatter"):
        # Terms may be added in any order, and NumPy's own order need not be a good one.
        floats = [np.asarray(arg).dtype.kind in "fc" or name != "scatter" for arg in args]
        wide = [
            np.asarray(a).astype(np.promote_types(step.dtype, np.longdouble if name == "sum" else float))
            if f
            else a
            for a, f in zip(args, floats)
        ]
        terms = args[0].shape[-1] if name == "matmul" else np.size(args[0]) / max(step.size, 1)
        magnitude = step.op.forward(*(np.abs(a) if f else a for a, f in zip(wide, floats)), **step.kwargs)
        # Products without BLAS add their terms in a row, where the errors of equal terms do not cancel.
        growth = max(1, terms**0.5 / 8, terms / 64 if name == "matmul" else 0)
        error = error + info.eps * magnitude * growth
        error = error + np.abs(out - step.op.forward(*wide, **step.kwargs))
    error = np.where(np.isfinite(error) & (name not in SELECTING), error, 0)
    shift = rng.uniform(-ulps, ulps, step.shape)
    if step.dtype.kind == "c":
        shift = shift + 1j * rng.uniform(-ulps, ulps, step.shape)
    out = np.where(error > 0, out + shift * error, out).astype(step.dtype)
    if name in SELECTING or name in ("add", "subtract", "sum", "matmul", "scatter"):
        out = np.where((out == 0) & (rng.random(step.shape) < 0.5), -out, out)
    return out[()]
