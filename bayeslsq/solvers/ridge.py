"""Ridge regression: minimize |y - X coef|**2 + alpha |coef|**2."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.linalg import eigh, lapack, solve_triangular, svd

from bayeslsq.errors import BayeslsqError
from bayeslsq.messages import STANDARDIZE_OPTION
from bayeslsq.solvers.factor import MAX_AMPLIFICATION, try_cholesky
from bayeslsq.solvers.partial_elimination import append_penalty_rows, eliminate_columns
from bayeslsq.threads import multiply_large_matrices
from bayeslsq.types import Array

_MIN_SCREENED_SIZE = 64  # of a Gram matrix, for a Cholesky test of its condition to save time


@dataclass(frozen=True)
class Spectrum:
    """X = U diag(values) V', in which the ridge solution at any alpha is diagonal."""

    values: Array
    projections: Array  # U'y
    residual_squares: float  # the sum of squares of y outside U's span
    expand: Callable[[Array], Array]  # multiplies by V

    @cached_property
    def directions(self) -> Array:
        """V, with a row per column of X and min(rows, columns) columns."""
        return self.expand(np.eye(len(self.values)))

    def solve_path(self, alphas: Array) -> Array:
        """Return one ridge solution per row, for each of `alphas`."""
        return self.expand((self.values * self.projections / (self.values**2 + alphas[:, None])).T).T


def compute_spectrum(X: Array, y: Array) -> Spectrum:
    """Decompose X by the fastest method that computes its small singular values accurately."""
    rows, columns = X.shape
    if X.size == 0:
        return Spectrum(np.zeros(0), np.zeros(0), float(y @ y), np.zeros((columns, 0)).__matmul__)
    if (eigenpairs := _try_eigendecomposition(X @ X.T if rows < columns else X.T @ X)) is not None:
        squares, basis = eigenpairs
        values = np.sqrt(squares)
        if rows < columns:
            return Spectrum(values, y @ basis, 0.0, partial(_multiply_in_sequence, X.T, basis / values))
        U, V = X @ (basis / values), basis
    else:
        U, values, V = _compute_svd(X)
    projections = y @ U
    residual = y - U @ projections
    return Spectrum(values, projections, float(residual @ residual) if rows > columns else 0.0, V.__matmul__)


def _try_eigendecomposition(gram: Array) -> tuple[Array, Array] | None:
    """Return the eigenvalues and eigenvectors of `gram`, or None if it is ill-conditioned."""
    if len(gram) >= _MIN_SCREENED_SIZE:
        # Every squared pivot is at least the smallest eigenvalue, and Cholesky is far cheaper than `eigh`.
        factor, status = lapack.dpotrf(gram)
        if status or factor.diagonal().min() ** 2 * MAX_AMPLIFICATION < gram.diagonal().max():
            return None
    squares, basis = eigh(gram, driver="evd", check_finite=False)
    return (squares, basis) if squares[0] * MAX_AMPLIFICATION > squares[-1] else None


def _multiply_in_sequence(left: Array, middle: Array, right: Array) -> Array:
    return left @ (middle @ right)


def _compute_svd(X: Array) -> tuple[Array, Array, Array]:
    column_norms = np.linalg.norm(X, axis=0)
    if column_norms.max() <= 1e6 * column_norms.min(initial=np.inf, where=column_norms > 0):
        U, values, Vt = svd(X, full_matrices=False, check_finite=False)
        return U, values, Vt.T
    # Jacobi's method is slower, but its errors are relative to each column's norm.
    is_wide = X.shape[0] < X.shape[1]
    values, U, V, work, _, status = lapack.dgejsv(X.T if is_wide else X, joba=2, jobr=0, jobt=1, jobp=1)
    if status:
        raise BayeslsqError(
            t"The singular value decomposition of X did not converge (dgejsv returned {status}). The column "
            t"norms differ by a factor above 1e6: rescale the columns, or pass {STANDARDIZE_OPTION}."
        )
    values = values * work[0] / work[1]
    return (V, values, U) if is_wide else (U, values, V)


def solve_ridge(X: Array, y: Array, alpha: float) -> Array:
    """Return the ridge solution at one positive `alpha`."""
    rows, columns = X.shape
    if rows < columns:
        kernel = multiply_large_matrices(X, X.T) + alpha * np.eye(rows)
        factor, status = lapack.dpotrf(kernel)
        if (
            rows
            and not status
            and lapack.dpocon(factor, np.linalg.norm(kernel, 1))[0] * MAX_AMPLIFICATION > 1
        ):
            return lapack.dpotrs(factor, y)[0] @ X
        return compute_spectrum(X, y).solve_path(np.array([alpha]))[0]
    augmented = np.column_stack([X, y])
    gram = augmented.T @ augmented
    gram.flat[: -1 : columns + 2] += alpha
    factor = try_cholesky(gram)
    if factor is not None:
        return solve_triangular(factor[:-1, :-1], factor[:-1, -1], check_finite=False)
    all_columns = np.ones(columns, dtype=bool)
    A, b = append_penalty_rows(X, y, all_columns, np.sqrt(alpha))
    # Householder QR is accurate for rows of small norm only if the rows are sorted by decreasing norm.
    order = np.argsort(-np.abs(A).max(axis=1), kind="stable")
    return eliminate_columns(A[order], b[order], all_columns).restore_free_coefficients(np.zeros(0))
