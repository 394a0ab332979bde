"""Sparse arrays that multiply Tensors, and whose stored entries may be a Tensor. The pattern is a constant."""

from ...drop_in import pass_through
from ._arrays import csc_array, csr_array

__all__ = ["csc_array", "csr_array"]

__getattr__, __dir__ = pass_through(__name__)
