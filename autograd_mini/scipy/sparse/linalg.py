"""`spsolve`, with one factorisation for the solution and all its derivatives."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import linalg

from ...drop_in import Function, Value, holds_tensor, pass_through, unsupported
from ...extend import array
from .._factored import Equation, solution
from ._arrays import TrackedArray, tracked

__all__ = ["spsolve"]


@functools.wraps(linalg.spsolve, ("__doc__",), ())
def spsolve(A: Any, b: Any, permc_spec: str | None = None, use_umfpack: bool = True) -> Value:
    if not any(isinstance(x, TrackedArray) or holds_tensor(x) for x in (A, b)):
        return linalg.spsolve(A, b, permc_spec, use_umfpack)
    if holds_tensor(A) or sparse.issparse(b) or isinstance(b, TrackedArray):
        raise unsupported("spsolve", "a dense A or a sparse b")
    A, b = tracked(A if hasattr(A, "format") else sparse.csc_array(A)), array(b)
    if A.shape[0] != A.shape[1] or b.ndim not in (1, 2) or len(b) != A.shape[0]:
        raise ValueError(
            f"spsolve needs a square A and as many rows in b, not shapes {A.shape} and {b.shape}."
        )
    # SuperLU reads columns, and the rows of a CSR matrix are the columns of its transpose.
    pattern = A.pattern if A.format == "csc" else A.pattern.transposed

    def by_lu(entries: NDArray[Any]) -> Function:
        factors = linalg.splu(pattern.holding(entries).copy(), permc_spec)  # it sorts its argument in place
        return lambda b, transposed: factors.solve(b, "T" if transposed else "N")

    equation = Equation(by_lu, lambda u, x: [pattern.of_product(-u, x)])
    return solution(
        equation, np.ravel(b) if b.shape[1:] == (1,) else b, A.data[None], transposed=A.format == "csr"
    )


__getattr__, __dir__ = pass_through(__name__)
