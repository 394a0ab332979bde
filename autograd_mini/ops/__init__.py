"""The ops, one file for each family. Importing a file registers its functions."""

from . import elementwise, indexing, products, reductions, shapes  # noqa: F401
