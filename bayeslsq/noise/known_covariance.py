"""Errors with a dense covariance matrix that is known up to sigma**2."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import issymmetric, lapack, solve_triangular

from bayeslsq.errors import BayeslsqError
from bayeslsq.noise.correlation import Correlation
from bayeslsq.noise.protocol import Parameters
from bayeslsq.types import Array, Indices


@dataclass(frozen=True)
class KnownCovariance(Correlation):
    """The covariance of the rows in use, as its lower Cholesky factor."""

    cholesky: Array

    @property
    def variances(self) -> Array:
        """The covariance's diagonal."""
        return np.einsum("ij,ij->i", self.cholesky, self.cholesky)

    def whiten_rows(self, values: Array, positions: Indices) -> Array:
        return solve_triangular(self.cholesky, values, lower=True, check_finite=False)

    def correlate_errors(self, errors: Array, positions: Indices, parameters: Parameters) -> Array:
        return self.cholesky @ errors

    def compute_conditionals(self, values: Array, positions: Indices) -> tuple[Array, Array]:
        inverse = lapack.dtrtri(self.cholesky, lower=True)[0]
        precision = np.einsum("ij,ij->j", inverse, inverse)
        return inverse.T @ self.whiten_rows(values, positions) / np.sqrt(precision)[:, None], precision

    def format_description(self) -> str:
        return "times the root of a known covariance"


def factorize_covariance(matrix: Array) -> KnownCovariance:
    """Check that `matrix` is symmetric and positive definite, and factorize it."""
    if not np.isfinite(matrix).all():
        raise BayeslsqError("cov holds NaN or infinity. Every entry must be a finite number.")
    sd = np.sqrt(np.abs(matrix.diagonal()))
    if not issymmetric(matrix):
        _check_approximate_symmetry(matrix, sd)
    cholesky, status = lapack.dpotrf(matrix.T, lower=True)
    # A pivot at the level of rounding error means that the matrix is singular, although it factorized.
    is_singular = cholesky.diagonal() ** 2 < 4 * len(matrix) * np.finfo(float).eps * sd**2
    if status or is_singular.any():
        row = status - 1 if status else int(is_singular.argmax())
        raise BayeslsqError(
            f"cov is not positive definite: row {row} has no variance left, given the rows before it. "
            "Correct the matrix, or remove that row."
        )
    return KnownCovariance(cholesky)


def _check_approximate_symmetry(matrix: Array, sd: Array) -> None:
    for start in range(0, len(matrix), 256):
        band = slice(start, start + 256)
        is_asymmetric = np.abs(matrix[band] - matrix[:, band].T) > 1e-10 * np.outer(sd[band], sd)
        if is_asymmetric.any():
            i, j = np.argwhere(is_asymmetric)[0] + (start, 0)
            raise BayeslsqError(
                f"cov is not symmetric: [{i}, {j}] is {matrix[i, j]:g} but [{j}, {i}] is {matrix[j, i]:g}."
            )
