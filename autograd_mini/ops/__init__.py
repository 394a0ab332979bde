"""The ops: the plain rules in `basic`, then one file for each family.

Importing a file registers its functions.
"""

import sys

from ..array.functions import LOADERS
from . import basic, elementwise, kernels, kinks, products, reductions, shapes, subscripts, ties  # noqa: F401

# isort: split
from . import factored, large_kernels, outer_products  # noqa: F401  # these speed up the ops above


def _load_the_rest_of_numpy() -> None:
    from . import assembly, contractions, creation, cumulative, einsum, methods, padding  # noqa: F401, I001
    from . import queries, selecting, signals, sorting, statistics, ufuncs  # noqa: F401


def _load_numerical_families() -> None:
    from . import fft, linalg  # noqa: F401

    if "scipy.special" in sys.modules:  # or else nobody holds one of its functions
        from . import special  # noqa: F401


LOADERS.extend([_load_the_rest_of_numpy, _load_numerical_families])
