"""The formula of each elementwise op that has one."""

import math
import sys

import numpy as np

from ...core.op import OPS, Op
from ...ops import ufuncs  # noqa: F401 (importing it declares the rarer ones)
from ...ops.elementwise import CAST, KEEP, SIGN, WHERE
from ...ops.softmax import CHECK_RANGE
from ...transforms.checkpoints import RECOMPUTED
from . import formulas
from .formulas import Formula

FORMULAS: dict[Op, Formula] = {
    RECOMPUTED: lambda _step, args: args[0],
    CAST: formulas.cast,
    WHERE: formulas.where,
    KEEP: formulas.keep,
    CHECK_RANGE: formulas.check_range,
    SIGN: formulas.arithmetic("sign"),
    OPS[np.add]: formulas.arithmetic("add", on_bools="or"),
    OPS[np.multiply]: formulas.arithmetic("multiply", on_bools="and"),
    OPS[np.maximum]: formulas.arithmetic("maximum", on_bools="or"),
    OPS[np.minimum]: formulas.arithmetic("minimum", on_bools="and"),
    **{OPS[f]: formulas.arithmetic(f.__name__) for f in (np.subtract, np.negative, np.absolute)},
    OPS[np.square]: formulas.square,
    OPS[np.floor_divide]: formulas.floor_divide,
    OPS[np.remainder]: formulas.remainder,
    OPS[np.power]: formulas.power,
    OPS[np.reciprocal]: formulas.on_floats(formulas.reciprocal),
    OPS[np.logaddexp]: formulas.on_floats(formulas.logaddexp),
    **{
        OPS[f]: formulas.floating(f.__name__)
        for f in (np.divide, np.sqrt, np.floor, np.ceil, np.trunc, np.rint)
    },
    **{
        OPS[f]: formulas.floating(f.__name__)
        for f in (np.exp, np.expm1, np.log, np.log1p, np.tanh, np.sin, np.cos)
    },
    **{OPS[f]: formulas.libm(f.__name__) for f in (np.cbrt, np.exp2, np.log2, np.log10, np.hypot)},
    **{
        OPS[f]: formulas.libm(f.__name__.replace("arc", "a"))
        for f in (np.arcsin, np.arccos, np.arcsinh, np.arccosh, np.arctanh)
    },
    **{
        OPS[f]: formulas.long_formula(f.__name__, f.__name__.replace("arc", "a"))
        for f in (np.tan, np.sinh, np.cosh, np.arctan, np.arctan2)
    },
    **{
        OPS[f]: formulas.comparison(f.__name__)
        for f in (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
    },
    OPS[np.isnan]: formulas.isnan,
    OPS[np.isinf]: formulas.size_test("equal"),
    OPS[np.isfinite]: formulas.size_test("less"),
    **{OPS[f]: formulas.bitwise("and") for f in (np.bitwise_and, np.logical_and)},
    **{OPS[f]: formulas.bitwise("or") for f in (np.bitwise_or, np.logical_or)},
    **{OPS[f]: formulas.bitwise("xor") for f in (np.bitwise_xor, np.logical_xor)},
    **{OPS[f]: formulas.invert for f in (np.invert, np.logical_not)},
}


def scipy_formulas() -> dict[Op, Formula]:
    """The rest of `FORMULAS`. These ops exist only once the user has called on SciPy."""
    special = sys.modules.get("scipy.special")
    if special is None or getattr(special, "erf", None) not in OPS:
        return {}
    from . import gamma  # noqa: F401

    return {
        OPS[special.gammaln]: formulas.floating("gammaln"),
        OPS[special.psi]: formulas.floating("psi"),
        OPS[special.erf]: formulas.libm("erf", longest=math.inf),  # SciPy's own loops are no faster
        OPS[special.erfc]: formulas.libm("erfc", longest=math.inf),
        OPS[special.expit]: formulas.on_floats(formulas.expit),
    }
