"""Factorisations, solvers and functions of matrices.

`overwrite_a`, `check_finite` and their kin are accepted as `hints`: nothing is overwritten, and NaN gives NaN.
"""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from .. import stop_gradient
from ..drop_in import Function, Value, pass_through, replaces, unsupported
from ..extend import Kind, Op, apply, array
from ._factored import Equation, floating, solution

__all__ = [
    "block_diag",
    "cho_factor",
    "cho_solve",
    "cholesky",
    "det",
    "eigh",
    "expm",
    "inv",
    "logm",
    "lu_factor",
    "lu_solve",
    "solve",
    "solve_banded",
    "solve_continuous_lyapunov",
    "solve_discrete_lyapunov",
    "solve_sylvester",
    "solve_triangular",
    "sqrtm",
    "toeplitz",
]


def _square(a: Any) -> Value:
    a = np.atleast_2d(floating(a))
    if a.shape[-1] != a.shape[-2]:
        raise ValueError(f"Expected square matrices, but got shape {a.shape}.")
    return a


def _adjoint(a: Value) -> Value:
    return np.conjugate(a).mT if a.dtype.kind == "c" else a.mT


def _triangle(a: Value, lower: bool, strictly: bool = False) -> Value:
    return np.tril(a, -int(strictly)) if lower else np.triu(a, int(strictly))


def _mirrored(a: Value, lower: bool, hermitian: bool = True) -> Value:
    """The symmetric or Hermitian matrix that has one triangle of `a`."""
    inner = _triangle(a, lower, strictly=True)
    diagonal = np.where(np.eye(a.shape[-1], dtype=bool), a.real if hermitian else a, 0)
    return inner + diagonal + (_adjoint(inner) if hermitian else inner.mT)


_routine = functools.cache(linalg.get_lapack_funcs)


def _lapack(name: str, a: NDArray[Any], *args: Any, **options: Any) -> Any:
    """The first results of a LAPACK routine, whose last says whether it failed."""
    *results, failure = _routine(name, dtype=a.dtype)(a, *args, **options)
    if failure:
        raise linalg.LinAlgError(
            f"The matrix is {'not positive definite' if name == 'potrf' else 'singular'}."
        )
    return results if len(results) > 1 else results[0]


def _solved(equation: Equation, a: Value, b: Any, trans: int | str = 0) -> Value:
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}.")
    b = np.atleast_1d(array(b))
    if b.shape[-min(b.ndim, 2)] != a.shape[-1]:
        raise ValueError(f"Shapes {a.shape} and {b.shape} are incompatible.")
    return solution(
        equation, b, np.conjugate(a) if trans in (2, "C") else a, transposed=trans not in (0, "N")
    )


# Dense and banded systems


def _outer_share(u: Value, x: Value) -> list[Value]:
    return [-u @ x.mT]


def _by_lu(a: NDArray[Any]) -> Function:
    lu, pivots = _lapack("getrf", a)
    return lambda b, transposed: _lapack("getrs", lu, pivots, b, trans=int(transposed))


def _by_cholesky(a: NDArray[Any]) -> Function:
    factor = _lapack("potrf", a)  # the transpose of a Hermitian matrix is its conjugate
    return lambda b, transposed: (
        _lapack("potrs", factor, b.conj()).conj() if transposed else _lapack("potrs", factor, b)
    )


@functools.cache
def _triangular(lower: bool, unit: bool) -> Equation:
    def by_substitution(a: NDArray[Any]) -> Function:
        # LAPACK would copy a matrix in C order, but reads its transpose in place.
        return lambda b, transposed: _lapack(
            "trtrs", a.T, b, lower=not lower, trans=not transposed, unitdiag=unit
        )

    return Equation(by_substitution, lambda u, x: [_triangle(-u @ x.mT, lower, unit)], worth_keeping=False)


_GENERAL, _POSITIVE_DEFINITE = Equation(_by_lu, _outer_share), Equation(_by_cholesky, _outer_share)


@replaces(linalg.solve)
def solve(
    a: Any, b: Any, lower: bool = False, assume_a: str | None = None, transposed: bool = False, **hints: bool
) -> Value:
    a, equation = _square(a), _GENERAL
    if assume_a in ("sym", "symmetric", "her", "hermitian"):
        a = _mirrored(a, lower, hermitian=assume_a.startswith("her"))
    elif assume_a in ("pos", "positive definite"):
        a, equation = _mirrored(a, lower), _POSITIVE_DEFINITE
    elif assume_a in ("lower triangular", "upper triangular"):
        equation = _triangular(assume_a.startswith("lower"), False)
    elif assume_a not in (None, "gen", "general"):
        raise unsupported("solve", f"assume_a={assume_a!r}")
    return _solved(equation, a, b, int(transposed))


@replaces(linalg.solve_triangular)
def solve_triangular(
    a: Any, b: Any, trans: int | str = 0, lower: bool = False, unit_diagonal: bool = False, **hints: bool
) -> Value:
    return _solved(_triangular(bool(lower), bool(unit_diagonal)), _square(a), b, trans)


@replaces(linalg.solve_banded)
def solve_banded(l_and_u: tuple[int, int], ab: Any, b: Any, **hints: bool) -> Value:
    (below, above), ab = l_and_u, floating(ab)
    if ab.ndim < 2 or ab.shape[-2] != below + above + 1:
        raise ValueError(f"ab needs l + u + 1 = {below + above + 1} rows, but has shape {ab.shape}.")

    def by_lu(ab: NDArray[Any]) -> Function:
        if below == above == 1 and ab.shape[1] > 2:  # LAPACK's routines for three diagonals are much quicker
            factors = _lapack("gttrf", ab[2, :-1], ab[1], ab[0, 1:])
            return lambda b, transposed: _lapack("gttrs", *factors, b, trans="T" if transposed else "N")
        lu, pivots = _lapack(
            "gbtrf", np.concatenate([np.zeros_like(ab, shape=(below, ab.shape[1])), ab]), below, above
        )
        return lambda b, transposed: _lapack("gbtrs", lu, below, above, b, pivots, trans=int(transposed))

    def share(u: Value, x: Value) -> list[Value]:
        """Row k of `ab` holds the entries (j + k - above, j)."""
        padded, size = np.pad(-u, [(0, 0)] * (u.ndim - 2) + [(above, below), (0, 0)]), x.shape[-2]
        return [
            np.stack([np.sum(padded[..., k : k + size, :] * x, -1) for k in range(below + above + 1)], -2)
        ]

    return _solved(Equation(by_lu, share), ab, b)


@replaces(linalg.inv)
def inv(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Value:
    return np.linalg.inv(floating(a))


@replaces(linalg.det)
def det(a: Any, **hints: bool) -> Value:
    a = floating(a)
    return np.linalg.det(a.astype(np.result_type(a.dtype, float)))


# Factors


@replaces(linalg.cholesky)
def cholesky(a: Any, lower: bool = False, **hints: bool) -> Value:
    return np.linalg.cholesky(_square(a), upper=not lower)


_LEAVES_OTHER_TRIANGLE = linalg.cho_factor(np.eye(2) + 1)[0][1, 0] != 0  # newer SciPy clears it


@replaces(linalg.cho_factor)
def cho_factor(a: Any, lower: bool = False, **hints: bool) -> tuple[Value, bool]:
    a, factor = _square(a), cholesky(a, lower)
    return factor + _triangle(a, not lower, strictly=True) if _LEAVES_OTHER_TRIANGLE else factor, lower


@replaces(linalg.cho_solve)
def cho_solve(c_and_lower: tuple[Any, bool], b: Any, **hints: bool) -> Value:
    c, lower = _square(c_and_lower[0]), bool(np.all(c_and_lower[1]))
    equation, is_vector = _triangular(lower, False), np.ndim(b) == 1
    half = _solved(equation, c, array(b)[:, None] if is_vector else b, "N" if lower else "C")
    x = _solved(equation, c, half, "C" if lower else "N")
    return x[..., 0] if is_vector else x


def _lu_with_pivots(a: NDArray[Any]) -> NDArray[Any]:
    """The pivots are a last row, so that one array holds both."""
    lu, pivots = linalg.lu_factor(a, check_finite=False)
    return np.concatenate([lu, pivots[..., None, :].astype(lu.dtype)], -2)


def _unpacked(packed: Value) -> tuple[Value, Value]:
    return packed[..., :-1, :].copy(), packed[..., -1, :].real.astype(np.int32)


def _lu_vjp(g: Value, packed: Value, _a: Value) -> Value:
    (lu, pivots), g = _unpacked(packed), g[..., :-1, :]
    lower = np.tril(lu, -1) + np.eye(lu.shape[-1], dtype=lu.dtype)
    inner = np.tril(lower.mT @ np.tril(g, -1), -1) + np.triu(np.triu(g) @ np.triu(lu).mT)
    inner = _solved(_triangular(False, False), lu, inner.mT).mT
    return _swapped(_solved(_triangular(True, True), lu, inner, "T"), pivots, undo=True)


def _order_of_rows(pivots: NDArray[Any]) -> Value:
    order = np.indices(pivots.shape)[-1]
    for index in np.ndindex(pivots.shape[:-1]):
        rows = order[index]
        for i, j in enumerate(pivots[index].tolist()):
            rows[i], rows[j] = rows[j], rows[i]
    return order


_LU = Op("lu_factor", Kind.MATRIX, _lu_with_pivots, (_lu_vjp,))
_ORDER_OF_ROWS = Op("order_of_rows", Kind.MATRIX, _order_of_rows)


def _swapped(b: Value, pivots: Value, undo: bool = False) -> Value:
    order = apply(_ORDER_OF_ROWS, pivots[..., None, :]).mT
    order = np.argsort(order, -2) if undo else order
    batch = np.broadcast_shapes(b.shape[:-2], order.shape[:-2])
    b, order = (np.broadcast_to(x, batch + x.shape[-2:]) for x in (b, order))
    return np.take_along_axis(b, order, -2)


@replaces(linalg.lu_factor)
def lu_factor(a: Any, **hints: bool) -> tuple[Value, Value]:
    if np.shape(a)[-2:-1] != np.shape(a)[-1:]:
        raise unsupported("lu_factor", "a matrix that is not square")
    return _unpacked(apply(_LU, _square(a)))


@replaces(linalg.lu_solve)
def lu_solve(lu_and_piv: tuple[Any, Any], b: Any, trans: int = 0, **hints: bool) -> Value:
    lu, pivots, b = _square(lu_and_piv[0]), array(lu_and_piv[1]), array(b)
    lower, upper, x = _triangular(True, True), _triangular(False, False), b[:, None] if b.ndim == 1 else b
    if trans:
        x = _swapped(_solved(lower, lu, _solved(upper, lu, x, trans), trans), pivots, undo=True)
    elif x.shape[-2] != lu.shape[-1]:
        raise ValueError(f"Shapes {lu.shape} and {b.shape} are incompatible.")
    else:
        x = _solved(upper, lu, _solved(lower, lu, _swapped(x, pivots)))
    return x[..., 0] if b.ndim == 1 else x


def _scipy_s_vectors(*matrices: NDArray[Any], **options: Any) -> Value:
    return linalg.eigh(*matrices, check_finite=False, **options)[1]


_SCIPY_S_VECTORS = Op("eigenvectors", Kind.MATRIX, _scipy_s_vectors)


@replaces(linalg.eigh)
def eigh(
    a: Any,
    b: Any = None,
    lower: bool = True,
    eigvals_only: bool = False,
    subset_by_index: tuple[int, int] | None = None,
    driver: str | None = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    given = [_square(x) for x in (a, b) if x is not None]
    first, last = (0, given[0].shape[-1] - 1) if subset_by_index is None else subset_by_index
    if not 0 <= first <= last < given[0].shape[-1]:
        raise ValueError(f"subset_by_index={subset_by_index} does not fit shape {given[0].shape}.")
    standard, equation = _mirrored(given[0], lower), _triangular(True, False)
    if b is not None:  # with B = L Lᴴ, the eigenvalues are those of L⁻¹ A L⁻ᴴ
        factor = cholesky(_mirrored(given[1], lower), lower=True)
        standard = _solved(equation, factor, _adjoint(_solved(equation, factor, standard)))
    if eigvals_only:
        return np.linalg.eigvalsh(standard, "L" if lower else "U")[..., first : last + 1]
    values, vectors = (x[..., first : last + 1] for x in np.linalg.eigh(standard, "L" if lower else "U"))
    vectors = vectors if b is None else _solved(equation, factor, vectors, "C")
    # The sign of a vector depends on the algorithm, and a transform must not change it.
    theirs = apply(
        _SCIPY_S_VECTORS, *stop_gradient(given), lower=lower, subset_by_index=subset_by_index, driver=driver
    )
    return values, np.where(
        np.sum(np.conjugate(theirs) * vectors, -2, keepdims=True).real < 0, -vectors, vectors
    )


# Sylvester's equation, A X + X B = Q


def _by_schur(a: NDArray[Any], b: NDArray[Any]) -> Function:
    r, u = linalg.schur(a, check_finite=False)
    is_lyapunov = np.array_equal(b, _adjoint(a))  # then the same factors serve, in reverse order
    s, v = (_adjoint(r)[::-1, ::-1], u[:, ::-1]) if is_lyapunov else linalg.schur(b, check_finite=False)

    def solve(q: NDArray[Any], transposed: bool) -> Value:
        q, flag = (q.conj(), "C") if transposed else (q, "N")
        y, scale = _lapack("trsyl", r, s, _adjoint(u) @ q @ v, trana=flag, tranb=flag)
        x = u @ (y / scale) @ _adjoint(v)
        return x.conj() if transposed else x

    return solve


_SYLVESTER = Equation(_by_schur, lambda u, x: [-u @ x.mT, -x.mT @ u], by_columns=False)


@replaces(linalg.solve_sylvester)
def solve_sylvester(a: Any, b: Any, q: Any) -> Value:
    a, b, q = _square(a), _square(b), np.atleast_2d(array(q))
    if q.shape[-2:] != (a.shape[-1], b.shape[-1]):
        raise ValueError(f"Shapes {a.shape}, {b.shape} and {q.shape} are incompatible.")
    return solution(_SYLVESTER, q, a, b)


@replaces(linalg.solve_continuous_lyapunov)
def solve_continuous_lyapunov(a: Any, q: Any) -> Value:
    a = _square(a)
    return solve_sylvester(a, _adjoint(a), q)


@replaces(linalg.solve_discrete_lyapunov)
def solve_discrete_lyapunov(a: Any, q: Any, method: str | None = None) -> Value:
    """Either `method` solves the same equation. C = (A + I)⁻¹ turns it into a continuous one."""
    if method is not None and method.lower() not in ("direct", "bilinear"):
        raise ValueError(f"Unknown solver {method}")
    a, q = _square(a), _square(q)
    identity = np.eye(a.shape[-1])
    c = np.linalg.inv(a + identity)
    return solve_continuous_lyapunov(c @ (a - identity), -2 * c @ q @ _adjoint(c))


# Functions of a matrix


def _block_triangle(diagonal: Value, corner: Value) -> Value:
    diagonal, corner = np.broadcast_arrays(diagonal, corner)
    top, bottom = (np.concatenate(row, -1) for row in ([diagonal, corner], [np.zeros_like(corner), diagonal]))
    return np.concatenate([top, bottom], -2)


def _matrix_function(f: Function) -> Op:
    """f([[A, E], [0, A]]) has in its corner the derivative of f at A along E. The share of A is that at Aᵀ along g."""

    def along(a: NDArray[Any], e: NDArray[Any]) -> Value:
        size, largest = a.shape[-1], np.max(np.abs(e), (-2, -1), keepdims=True, initial=0)
        scale = np.where(
            largest == 0, 1, largest * size
        )  # a large corner would cost the diagonal its accuracy
        return f(_block_triangle(a, e / scale))[..., :size, size:] * scale

    def by_matrix(g: Value, _out: Value, a: Value, e: Value) -> Value:
        size = a.shape[-1]
        return apply(derivative, _block_triangle(a.mT, e.mT), _block_triangle(g, np.zeros_like(g)))[
            ..., :size, size:
        ]

    rules = by_matrix, lambda g, _out, a, _e: apply(derivative, a.mT, g)
    derivative: Op = Op(f"{f.__name__}_frechet", Kind.MATRIX, along, rules)
    return Op(f.__name__, Kind.MATRIX, f, (lambda g, _out, a: apply(derivative, a.mT, g),))


@functools.wraps(linalg.logm, ("__name__",), ())
def _logm_without_draws(a: NDArray[Any]) -> Value:
    """SciPy estimates a norm with NumPy's global generator, which `vmap` and `jit` would take for the user's doing."""
    state = np.random.get_state()
    try:
        return linalg.logm(a)
    finally:
        np.random.set_state(state)


_EXPM, _LOGM = _matrix_function(linalg.expm), _matrix_function(_logm_without_draws)
_SQRTM = Op(
    "sqrtm",
    Kind.MATRIX,
    lambda a: linalg.sqrtm(a).copy(),
    (lambda g, y, _a: solution(_SYLVESTER, g, y, y, transposed=True),),
)


@replaces(linalg.expm)
def expm(A: Any) -> Value:
    return apply(_EXPM, _square(A))


@replaces(linalg.logm)
def logm(A: Any) -> Value:
    return apply(_LOGM, _square(A))


@replaces(linalg.sqrtm)
def sqrtm(A: Any) -> Value:
    return apply(_SQRTM, _square(A))


# Special matrices


@replaces(linalg.block_diag)
def block_diag(*arrs: Any) -> Value:
    blocks = [np.atleast_2d(array(block)) for block in arrs]
    batch = np.broadcast_shapes(*(block.shape[:-2] for block in blocks))
    ends, rows = np.cumsum([block.shape[-1] for block in blocks]), []
    for block, end in zip(blocks, ends):
        widths = [(0, 0)] * (len(batch) + 1) + [(end - block.shape[-1], ends[-1] - end)]
        rows.append(np.pad(np.broadcast_to(block, batch + block.shape[-2:]), widths))
    return np.concatenate(rows, -2)


@replaces(linalg.toeplitz)
def toeplitz(c: Any, r: Any = None) -> Value:
    c = np.atleast_1d(array(c))
    r = np.conjugate(c) if r is None else np.atleast_1d(array(r))
    batch, rows, columns = np.broadcast_shapes(c.shape[:-1], r.shape[:-1]), c.shape[-1], r.shape[-1]
    entries = np.concatenate(
        [np.broadcast_to(x, batch + x.shape[-1:]) for x in (c[..., ::-1], r[..., 1:])], -1
    )
    return entries[..., np.arange(columns) + np.arange(rows)[::-1, None]]


__getattr__, __dir__ = pass_through(__name__)
