"""SciPy, with derivatives: write `from autograd_mini.scipy import stats` in place of `from scipy import stats`.

Each module's `__all__` lists what takes Tensors. Every other name, and every call on plain arrays, is SciPy's.
"""

from ..drop_in import pass_through
from ..extend import require

require("scipy", "scipy")

__getattr__, __dir__ = pass_through(__name__)
