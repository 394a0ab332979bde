"""What to tell a user whose code would turn a Tensor into plain numbers: which call did it, and what to write."""

import ast
import importlib
import itertools
import linecache
import sys
import textwrap
from collections.abc import Iterator
from types import FrameType

import numpy as np

PACKAGE = __name__.partition(".")[0]
_IN_OTHER_LIBRARIES = {
    "pandas": "pandas cannot hold a Tensor. Take the numbers out first, as in df.to_numpy() @ t.",
    "xarray": "xarray cannot hold a Tensor. Take the numbers out first, as in data.to_numpy() * t.",
    "matplotlib": "To plot it, use t.detach().",
    "sklearn": "scikit-learn works on plain arrays. Write this step with NumPy's functions.",
}
_LIBRARIES = (PACKAGE, "numpy", "scipy", *_IN_OTHER_LIBRARIES)
_JUST_TO_LOOK = "To log or plot it, use t.detach()."
_OWN_RULE = "Write it with NumPy's functions, or give it a derivative with ag.defop or ag.custom_vjp."
_ROOT_FINDERS = ("fsolve", "bisect", "brenth", "ridder", "toms748", "root_scalar")


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def why_not(what: str) -> str:
    """The message for `what`, a conversion that would drop a gradient, in terms of the call that led to it."""
    frames = list(_callers())
    inside = list(itertools.takewhile(lambda frame: package_of(frame) in _LIBRARIES, frames))
    foreign = [frame for frame in inside if package_of(frame) not in (PACKAGE, "numpy")]
    code = _running(frames[len(inside)]) if len(inside) < len(frames) else None
    call = what if code is None else f"`{textwrap.shorten(ast.unparse(code), 80, placeholder='...')}`"
    if any(frame.f_code.co_qualname == "Tensor.__init__" for frame in inside):
        advice = "Use t.copy() or np.stack to keep the graph, or t.detach() to start a new one."
    elif not foreign:
        advice = _rewrite(code, what)
    elif package_of(foreign[-1]) != "scipy":
        advice = _IN_OTHER_LIBRARIES[package_of(foreign[-1])]
    else:
        name, advice = _for_scipy(foreign[-1], code)
        call = name if code is None else f"{name}, in {call},"
    return f"{call} would drop this Tensor's gradient. {advice}"


def _callers() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def _running(frame: FrameType) -> ast.AST | None:
    """The expression or statement that `frame` is in the middle of, if its source can be read."""
    positions = itertools.islice(frame.f_code.co_positions(), frame.f_lasti // 2, None)
    first, last, start, end = next(positions)
    lines = linecache.getlines(frame.f_code.co_filename, frame.f_globals)
    if first is None or last is None or start is None or last > len(lines):
        return None
    try:
        nodes = ast.walk(ast.parse("".join(lines)))
    except SyntaxError:
        return None
    # A method call that is spread over several lines may be placed at its name, so only its end is matched.
    ending = [
        n for n in nodes if (getattr(n, "end_lineno", 0), getattr(n, "end_col_offset", 0)) == (last, end)
    ]
    starting_before = [n for n in ending if (n.lineno, n.col_offset) <= (first, start)]  # type: ignore[attr-defined]
    return starting_before[-1] if starting_before else None


def _rewrite(code: ast.AST | None, what: str) -> str:
    if what in (".item()", ".tolist()", ".numpy()", ".data"):
        return f"Leave it out: a Tensor works as an array, and one entry as a number. {_JUST_TO_LOOK}"
    match code:
        case ast.BinOp(left=ast.Constant(value=str()), op=ast.Mod()):
            return 'The % operator formats plain numbers. Use an f-string, as in f"{t:.3f}".'
        case ast.Subscript(value=ast.Attribute(attr="r_" | "c_")):
            return "Join them with np.hstack or np.column_stack, or import autograd_mini.numpy as np."
        case ast.Call(
            func=ast.Attribute(attr="normal" | "uniform" | "exponential" | "lognormal" | "laplace")
        ):
            return "Draw plain numbers and then shift and scale them, as in mean + std * rng.normal(size=n)."
        case ast.Call(func=ast.Attribute(value=left, attr="dot"), args=[right]):
            product = ast.unparse(ast.BinOp(left, ast.MatMult(), right))
            return f"An array's own dot cannot hand over to a Tensor. Write {product}."
        case ast.Subscript(ctx=ast.Store()):
            return (
                "A plain array cannot hold a gradient. Make it with np.zeros(shape, like=t) or np.zeros_like(t), "
                "or import autograd_mini.numpy as np, or collect the parts in a list for np.stack."
            )
        case ast.AugAssign(target=target, op=operation, value=value):
            name, anew = ast.unparse(target), ast.unparse(ast.BinOp(target, operation, value))
            rebinding = f"Write {name} = {anew}, or make" if isinstance(target, ast.Name) else "Make"
            return (
                f"A plain array cannot hold a gradient. {rebinding} the array with np.zeros(shape, like=t)."
            )
        case ast.Call(func=ast.Attribute(value=ast.Name(id="math" | "cmath"), attr=name)):
            return f"math works on plain numbers. Use {_counterpart(name)}."
        case ast.Call(func=ast.Name(id="float" | "complex")):
            return f"Leave the conversion out: a Tensor with one entry works as a number. {_JUST_TO_LOOK}"
        case ast.Call(func=ast.Attribute(attr="full" | "full_like")):
            return (
                "Write np.full(shape, t, like=t) or t * np.ones(shape), or import autograd_mini.numpy as np."
            )
        case ast.Call(args=[ast.List() | ast.Tuple() | ast.ListComp(), *_]):
            return (
                "NumPy does not look for Tensors inside a list. Join them first, with np.stack([t, u]) or, "
                f"for rows as well, autograd_mini.numpy.array. {_JUST_TO_LOOK}"
            )
        case ast.Call(func=ast.Attribute(attr="array" | "asarray" | "asanyarray" | "float64" | "float32")):
            return (
                "A Tensor needs no conversion, and np.stack joins a list of them. Or import autograd_mini.numpy "
                f"as np, whose version keeps the gradient. {_JUST_TO_LOOK}"
            )
        case ast.Call(keywords=keywords) if all(k.arg != "out" for k in keywords):
            return f"Join any list of Tensors with np.stack. Otherwise it has no derivative. {_OWN_RULE}"
    return (
        "Stay with Tensors: a @ t for a.dot(t), np.exp(t) for math.exp(t), np.stack([t, u]) for np.array([t, u]), "
        f"a = a + t for a += t, and np.zeros(n, like=t) for an array to assign into. {_JUST_TO_LOOK}"
    )


def _counterpart(name: str) -> str:
    """NumPy's or SciPy's name for a function of the math module."""
    if name in ("erf", "erfc", "gamma", "lgamma"):
        return f"scipy.special.{name.replace('lgamma', 'gammaln')}"
    is_inverse = name.startswith(("asin", "acos", "atan"))
    return "np." + {"pow": "power", "fsum": "sum", "dist": "linalg.norm"}.get(
        name, "arc" + name[1:] if is_inverse else name
    )


def _for_scipy(frame: FrameType, code: ast.AST | None) -> tuple[str, str]:
    """The public name of the SciPy function that `frame` runs, and what to use in its place."""
    # A decorator's wrapper lives in SciPy's private library, and has the public function in its closure.
    wrapped = next(
        (
            x
            for x in frame.f_locals.values()
            if callable(x) and str(getattr(x, "__module__", "")).startswith("scipy.")
        ),
        None,
    )
    module, name = str(frame.f_globals["__name__"]), frame.f_code.co_name
    if module.startswith("scipy._lib") and wrapped is not None:
        module, name = wrapped.__module__, getattr(wrapped, "__name__", name)
    module = ".".join(itertools.takewhile(lambda part: not part.startswith("_"), module.split(".")[1:]))
    owner = frame.f_locals.get("self")
    if module == "stats" and owner is not None:  # a method of a distribution, perhaps a frozen one
        name = f"{getattr(getattr(owner, 'dist', owner), 'name', type(owner).__name__.removesuffix('_gen'))}.{name}"
    elif owner is not None:
        name = type(owner).__name__
    elif isinstance(code, ast.Call) and not hasattr(sys.modules.get(f"scipy.{module}"), name):
        name = ast.unparse(code.func).rpartition(".")[2]  # the frame is that of some other wrapper
    ours, called = f"{PACKAGE}.scipy.{module}", f"scipy.{module}.{name}"
    try:
        namespace = vars(importlib.import_module(ours))
    except ImportError:
        namespace = {}
    is_ported = str(namespace.get("__name__")).startswith(PACKAGE) and "__file__" in namespace
    if is_ported and name.partition(".")[0].replace("_matrix", "_array") in namespace.get("__all__", ()):
        parent, _, leaf = ours.rpartition(".")
        return called, f"Write `from {parent} import {leaf}`, whose version has a derivative."
    if module in ("linalg", "fft") and hasattr(getattr(np, module), name):
        return called, f"Write np.{module}.{name}, which has a derivative."
    if name in _ROOT_FINDERS:
        return called, f"Use root, brentq or newton from {PACKAGE}.scipy.optimize, which have derivatives."
    if name in ("minimize", "least_squares", "curve_fit", "minimize_scalar"):
        return (
            f"scipy.{module}.{name}",
            "Give it plain arrays, and a function from ag.grad or ag.jacobian as jac=.",
        )
    return called, f"{PACKAGE}.scipy has no version of it. {_OWN_RULE}"
