"""`np.linalg`. An op has one output, so a decomposition is packed into one array and then sliced.

Rules that need a conjugate transpose start from `conjugate(g)`, as textbooks do, and conjugate their result.
"""

from . import determinants, factors, inverses, norms, products, spectra  # noqa: F401
