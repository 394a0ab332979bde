"""What must hold for each call. The oracle is always plain NumPy, or finite differences of it."""

import contextlib
import warnings

import numpy as np
import pytest

import autograd_mini as ag
from autograd_mini import Tensor
from autograd_mini.array.refusals import ConversionError
from autograd_mini.compiler.inference import inferred
from autograd_mini.compiler.trace import Trace
from table.corners import corners_for


def leaves(result):
    return [x for part in result for x in leaves(part)] if isinstance(result, tuple | list) else [result]


def is_array(value):
    return isinstance(value, Tensor | np.ndarray | np.generic)


def plain(value):
    return value.numpy() if isinstance(value, Tensor) else value


def has_slope(value):
    return is_array(value) and value.dtype.kind in "fc"


def assert_same(ours, expected, tolerance=1e-10):
    ours, expected = leaves(ours), leaves(expected)
    assert len(ours) == len(expected)
    for mine, theirs in zip(map(plain, ours), expected):
        if not is_array(theirs):
            assert mine == theirs
            continue
        assert (np.shape(mine), np.asarray(mine).dtype) == (theirs.shape, theirs.dtype)
        if has_slope(theirs):
            size = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
            np.testing.assert_allclose(mine, theirs, rtol=tolerance, atol=tolerance * size)
        else:
            np.testing.assert_array_equal(mine, theirs)


def function_of(case, places, run=None, arrays=None):
    """The call as a function of the arrays at `places`."""

    def f(*values):
        given = dict(zip(places, values))
        args, kwargs = case.arguments(given.get(i, x.copy()) for i, x in enumerate(arrays or case.arrays))
        return (run or case.record.run)(*args, **kwargs)

    return f


def expected(case, arrays=None):
    return function_of(case, [], case.record.oracle, arrays)()


def tensors(case, arrays, tracked=True):
    return [Tensor(arrays[i], requires_grad=tracked and has_slope(arrays[i])) for i in case.chosen]


def check_value(case):
    ours, theirs = function_of(case, case.chosen)(*tensors(case, case.arrays)), expected(case)
    assert_same(ours, theirs)
    if isinstance(theirs, tuple | list):
        assert type(ours) is type(theirs)


def check_lists(case):
    """Arguments that are not Tensors may be lists and numbers."""
    if len(case.chosen) < len(case.arrays) and not hasattr(case.record.run, "func"):
        values = [x if i in case.chosen or not x.size else x.tolist() for i, x in enumerate(case.arrays)]
        try:
            theirs = function_of(case, range(len(values)), case.record.oracle)(*values)
        except (TypeError, ValueError, AttributeError):  # here NumPy itself needs an array
            return
        for i, tensor in zip(case.chosen, tensors(case, case.arrays)):
            values[i] = tensor
        assert_same(function_of(case, range(len(values)))(*values), theirs)


def check_corners(case):
    """The same call on arguments that records rarely draw. Where NumPy has an answer, it is ours too."""
    everything = range(len(case.arrays))
    choices = [everything, *([i] for i in everything if len(everything) > 1)]
    changed = choices[case.seed % len(choices)]
    for name, change in corners_for(case.record).items():
        with warnings.catch_warnings(action="ignore"):
            arrays = [change(x) if i in changed else x for i, x in enumerate(case.arrays)]
            try:
                _check_corner(case, arrays, name)
            except Exception as error:
                error.add_note(f"In the corner {name!r}, with arrays {arrays}")
                raise


def _check_corner(case, arrays, name):
    try:
        theirs = leaves(expected(case, arrays))
    except (TypeError, ValueError, IndexError, ArithmeticError, RuntimeError):
        return
    inputs = tensors(case, arrays)
    try:
        ours = leaves(function_of(case, case.chosen, arrays=arrays)(*inputs))
    except TypeError as error:
        if name in ("integers", "booleans") and "would lose" in str(error):  # a gradient stored in integers
            return
        raise
    compared = map(_unless_nan, ours, theirs) if name == "infinities" else ours
    assert_same(list(compared), theirs, precision(theirs))
    with contextlib.suppress(np.linalg.LinAlgError):  # a singular matrix may have no slope, and says so
        _check_backward(ours, inputs)


def _unless_nan(mine, theirs):
    """Whether infinities end in a NaN depends on the order of the arithmetic, so NumPy's NaN binds nobody."""
    return np.where(np.isnan(theirs), theirs, plain(mine)) if has_slope(theirs) else mine


def _check_backward(results, inputs):
    tracked = [np.sum(y.real) for y in leaves(results) if isinstance(y, Tensor) and y.requires_grad]
    if tracked:
        sum(tracked).backward()
        assert all(x.grad is None or (x.grad.shape, x.grad.dtype) == (x.shape, x.dtype) for x in inputs)


def check_float32(case):
    single = {"f": np.float32, "c": np.complex64}
    arrays = [x.astype(single.get(x.dtype.kind, x.dtype)) for x in case.arrays]
    inputs = tensors(case, arrays)
    ours = function_of(case, case.chosen, arrays=arrays)(*inputs)
    assert_same(ours, expected(case, arrays), 1e-3)
    _check_backward(ours, inputs)


class Problem:
    """A call as a function of its differentiable arrays, and a curved real loss of its results."""

    def __init__(self, case):
        self.rng = np.random.default_rng(case.seed)
        self.places = [i for i in case.chosen if has_slope(case.arrays[i])]
        self.x = [case.arrays[i] for i in self.places]
        self.ours = self._sloped(function_of(case, self.places))
        self.theirs = self._sloped(function_of(case, self.places, case.record.oracle))
        self.y = self.theirs(*self.x)
        self.scales = [np.abs(y[np.isfinite(y)]).max(initial=1) for y in self.y]
        self.weights = self.like(self.y)

    @staticmethod
    def _sloped(f):
        return lambda *x: [y for y in leaves(f(*x)) if has_slope(y)]

    def like(self, values):
        def one(x):
            real, imaginary = self.rng.uniform(-1, 1, (2, *x.shape))
            return np.asarray(real + 1j * imaginary if x.dtype.kind == "c" else real, x.dtype)

        return [one(x) for x in values]

    def loss(self, ys):
        terms = zip(ys, self.scales, self.weights)
        return sum(np.sum(np.real(w * (y / scale + 1) * (y / scale))) for y, scale, w in terms) + 0.0

    def gradient(self, *x):
        return ag.grad(lambda x: self.loss(self.ours(*x)))(list(x))

    def moved(self, *steps):
        """Plain NumPy's loss after some steps, each a length and a direction."""
        x = [np.asarray(x + sum(h * v[i] for h, v in steps)) for i, x in enumerate(self.x)]
        return self.loss(self.theirs(*x))


def inner(us, vs):
    return sum(np.sum(np.real(np.conjugate(u) * v)) for u, v in zip(us, vs))


class TooNearAKink(Exception):
    """Finite differences are no oracle for this case."""


def assert_limit(ours, difference, step, tolerance):
    """Compare with Richardson's extrapolation. Where two steps disagree, a kink or a pole is too near."""
    fine, coarse = difference(step), difference(2 * step)
    size = max(1, abs(fine))
    if not abs(fine - coarse) <= tolerance * size:
        raise TooNearAKink
    assert abs(ours - (4 * fine - coarse) / 3) <= tolerance * size, f"{ours}, but differences give {fine}"


def check_derivatives(case):
    p = Problem(case)
    if not p.x or not p.y or any(y.dtype not in (float, complex) for y in p.y):
        return
    u, v = p.like(p.x), p.like(p.x)
    gradient = p.gradient(*p.x)
    assert [(g.shape, g.dtype) for g in gradient] == [(x.shape, x.dtype) for x in p.x]
    assert_limit(inner(gradient, u), lambda h: (p.moved((h, u)) - p.moved((-h, u))) / (2 * h), 1e-6, 1e-7)

    def mixed(h):
        return sum(a * b * p.moved((a * h, u), (b * h, v)) for a in (1, -1) for b in (1, -1)) / (4 * h * h)

    curvature = ag.grad(lambda x: inner(p.gradient(*x), u))(p.x)
    assert_limit(inner(curvature, v), mixed, 1e-4, 1e-5)

    forward = inner(p.weights, ag.jvp(p.ours, p.x, u)[1])
    assert forward == pytest.approx(inner(ag.vjp(p.ours, *p.x)[1](p.weights), u), rel=1e-9, abs=1e-9)


def results_and_gradients(case):
    """A function of the chosen arrays, giving all that `vmap` and `jit` must reproduce."""
    p, f = Problem(case), function_of(case, case.chosen)
    places = [case.chosen.index(i) for i in p.places]

    def both(*values):
        def loss(*values):
            results = [np.bool_(y) if y is True or y is False else y for y in leaves(f(*values))]
            results = [y for y in results if is_array(y)]
            sloped = [y for y in results if has_slope(y)]
            return p.loss(sloped) if case.record.static else sum(np.sum(y.real) for y in sloped), results

        return ag.grad(loss, places, has_aux=True)(*values) if places else loss(*values)[1]

    return both, [[arrays[i] for i in case.chosen] for arrays in (case.arrays, case.others)]


def check_vmap(case):
    both, examples = results_and_gradients(case)
    # Leave the last argument unmapped in half of the cases.
    shared = len(case.chosen) > 1 and case.seed % 2
    if shared:
        examples[1][-1] = examples[0][-1]
    batches = [np.stack(pair) for pair in zip(*examples)]
    axes = [0] * len(batches)
    if shared:
        batches[-1], axes[-1] = examples[0][-1], None
    mapped = ag.vmap(both, tuple(axes))
    if not case.record.batches:
        with pytest.raises(ConversionError, match="one for each example"):
            mapped(*batches)
        return
    looped = [np.stack(pair) for pair in zip(*(leaves(both(*example)) for example in examples))]
    assert_same(mapped(*batches), looped, precision(looped))


def check_jit(case):
    """Where a shape depends on the data, `jit` may warn that it runs uncompiled, but is still right."""
    both, examples = results_and_gradients(case)
    compiled = ag.jit(both)
    for example in examples:
        eager = both(*example)
        with contextlib.nullcontext() if case.record.static else warnings.catch_warnings(action="ignore"):
            assert_same(compiled(*example), eager, precision(eager))


@np.errstate(all="ignore")
def check_inference(case):
    """Each step of the call and its gradient gives what `jit` would infer without running it."""
    both, (example, _) = results_and_gradients(case)
    trace = Trace(on_shapes=False)
    inputs = list(map(trace.input, example))
    trace.run(lambda: both(*inputs))
    values = dict(zip(trace.inputs, example))
    for step in trace.steps:
        args = [values.get(arg, arg.value) for arg in step.args]
        out = values[step] = step.op.forward(*args, **step.kwargs)
        if (blank := inferred(step.op, args, step.kwargs)) is not None:
            assert (type(blank), blank.shape, blank.dtype) == (type(out), out.shape, out.dtype), step.op.name


def precision(results):
    dtypes = {y.dtype.char for y in leaves(results) if is_array(y)}
    return 1e-2 if "e" in dtypes else 1e-4 if dtypes & {"f", "F"} else 1e-9


UNFOLLOWED = {"real", "imag", "broadcast_to", "broadcast_arrays", "meshgrid"}


def check_aliasing(case):
    """After a write to the results or to the arguments, the other side is as in NumPy.

    Reading it may raise instead only if memory layout decides NumPy's answer, or for the views in UNFOLLOWED.
    """
    for side in (0, 1):
        arrays, inputs = [case.arrays[i].copy() for i in case.chosen], tensors(case, case.arrays, False)
        theirs = arrays, leaves(function_of(case, case.chosen, case.record.oracle)(*arrays))
        ours = inputs, leaves(function_of(case, case.chosen)(*inputs))
        for mine, reference in zip(ours[side], theirs[side]):
            _overwrite(mine, reference)
        for mine, reference in zip(ours[1 - side], theirs[1 - side]):
            try:
                assert_same(mine, reference, precision(reference))
            except RuntimeError:
                if case.record.name not in UNFOLLOWED and not _layout_decides_sharing(case):
                    raise


def _layout_decides_sharing(case):
    def with_gaps(x):
        return np.empty([2 * n + 1 for n in x.shape], x.dtype)[(slice(1, None, 2),) * x.ndim + (...,)]

    def shares(layout):
        arrays = [layout(case.arrays[i]) for i in case.chosen]
        for x, i in zip(arrays, case.chosen):
            x[...] = case.arrays[i]
        results = leaves(function_of(case, case.chosen, case.record.oracle)(*arrays))
        return [np.shares_memory(x, y) for x in arrays for y in results if isinstance(y, np.ndarray)]

    if (
        case.record.name in ("ravel", "reshape") and case.arrays[0].size <= 1
    ):  # too small to have several layouts
        return True
    found = [shares(layout) for layout in (np.copy, lambda x: x.copy("F"), with_gaps)]
    return any(other != found[0] for other in found)


def _overwrite(mine, reference):
    if type(mine) is bool:  # a setting handed back, which newer SciPy wraps in an array
        return
    if isinstance(reference, np.ndarray) and all(
        x.flags.writeable for x in (reference, mine) if hasattr(x, "flags")
    ):
        mine[...] = reference[...] = 7
    if has_slope(reference) and not reference.shape and isinstance(mine, Tensor):
        before = mine
        mine *= 1
        assert (mine is before) == isinstance(reference, np.ndarray), "A scalar and a 0-d array differ in *=."


CHEAP_CHECKS = (check_value, check_lists, check_aliasing)
COSTLY_CHECKS = (check_derivatives, check_corners, check_float32, check_vmap)
