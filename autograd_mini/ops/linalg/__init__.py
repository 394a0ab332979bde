"""`np.linalg`.

Textbooks state these rules with conjugate transposes. So for complex matrices, such a rule starts from
`conjugate(g)` and conjugates its result. For real matrices that changes nothing.
"""

from . import determinants, factors, inverses, norms, products, spectra  # noqa: F401
