"""Ways to turn a record's ordinary arrays into unusual ones."""

import numpy as np


def _cut_to(length):
    return lambda x: x[(slice(length),) * x.ndim + (...,)]


def _with(*values):
    def replace(x):
        x = x.copy()
        if x.dtype.kind in "fc":
            x.flat[::2] = np.resize(values, x.flat[::2].size)
        return x

    return replace


def _integers(x):
    return np.asarray(np.rint(x * 3), int) if x.dtype.kind == "f" and np.isfinite(x).all() else x


CORNERS = {
    "no axes": lambda x: x[(0,) * x.ndim + (...,)] if x.size else x,
    "size 1": _cut_to(1),
    "one row": lambda x: x[:1] if x.ndim else x,
    "one more axis": lambda x: x[None],
    "empty": _cut_to(0),
    "no rows": lambda x: x[:0] if x.ndim else x,
    "no columns": lambda x: x[..., :0] if x.ndim else x,
    "integers": _integers,
    "booleans": lambda x: np.asarray(x > 0) if x.dtype.kind == "f" else x,
    "zeros": _with(0.0),
    "infinities": _with(np.inf, -np.inf),
    "NaN": _with(np.nan),
}
EMPTY, NOT_FINITE = {"empty", "no rows", "no columns"}, {"infinities", "NaN"}

# Records, and the corners in which NumPy is no oracle for them.
LEFT_OUT = [
    # It never returns from wrapping an index round an empty axis.
    ("take put", EMPTY),
    # For empty input it takes a shortcut, which skips its own checks, or gives another shape or dtype.
    ("compress cov corrcoef nanquantile nanpercentile", EMPTY),
    ("einsum einsum-sublists pad-linear_ramp", EMPTY),
    ("linalg.pinv", EMPTY | {"integers", "booleans"}),
    # What it does with booleans is an accident of which loop it picks.
    ("power-whole logaddexp.reduce quantile percentile nanquantile nanpercentile", {"booleans"}),
    # It keeps integers for a whole-numbered q, and rounds after each float that it adds to an integer.
    ("quantile nanquantile", {"integers"}),
    ("add.at subtract.at", {"integers", "booleans"}),
    # With extra axes, it counts the values along the wrong one.
    ("insert", {"one more axis"}),
    # Which entries a NaN reaches depends on the order of the arithmetic.
    ("einsum einsum-sublists linalg.lstsq linalg.lstsq-truncated pad-reflect", NOT_FINITE),
    # With one weight left, the degrees of freedom are rounding noise.
    ("cov", {"zeros"}),
    # It takes an empty mask for an axis of any length.
    ("getitem-boolean setitem-boolean setitem-boolean-add", {"one more axis"}),
    # Coordinates must be finite and increasing.
    ("gradient interp", NOT_FINITE | {"zeros", "integers", "booleans"}),
    # The border is whatever was in memory.
    ("pad-empty", set(CORNERS)),
]


def corners_for(record):
    module = getattr(record.function, "__module__", "numpy") or ""  # ufuncs and their methods may have none
    if not module.startswith(("numpy", "_operator")):
        return {}
    left_out = {corner for names, corners in LEFT_OUT if record.name in names.split() for corner in corners}
    return {name: change for name, change in CORNERS.items() if name not in left_out}
