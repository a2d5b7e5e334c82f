"""A rotation of a least-squares system that makes its leading columns diagonal."""

from dataclasses import dataclass

import numpy as np

from bayeslsq.solvers.orthogonal_columns import compute_column_norms
from bayeslsq.solvers.ridge import compute_spectrum
from bayeslsq.types import Array

_RANK_TOLERANCE = 1e-10  # singular values below this fraction of the largest are treated as zero


@dataclass(frozen=True)
class PartialDiagonalization:
    """The system [X Z y] as [[diag(values), upper], [0, lower]], for X's coefficients = directions @ theta.

    `upper` and `lower` have the columns of [Z y]. `directions` is None for the identity.
    """

    values: Array
    directions: Array | None
    upper: Array
    lower: Array

    def build_system(self) -> Array:
        """Return the rotated [X Z y]."""
        size, others = len(self.values), np.vstack([self.upper, self.lower])
        system = np.zeros((len(others), size + others.shape[1]), order="F")
        system[np.arange(size), np.arange(size)], system[:, size:] = self.values, others
        return system


def diagonalize_leading_columns(X: Array, others: Array) -> PartialDiagonalization:
    """Rotate the system whose columns are `X` and then `others`, which ends with y."""
    spectrum = compute_spectrum(X, others[:, -1])
    is_nonzero = spectrum.values > _RANK_TOLERANCE * spectrum.values.max()
    return _project_other_columns(X, others, spectrum.values * is_nonzero, spectrum.directions)


def diagonalize_orthogonal_columns(X: Array, others: Array) -> PartialDiagonalization:
    """As `diagonalize_leading_columns`, for an `X` whose columns are orthogonal. They are not rotated."""
    return _project_other_columns(X, others, compute_column_norms(X), None)


def _project_other_columns(
    X: Array, others: Array, values: Array, directions: Array | None
) -> PartialDiagonalization:
    inverse_values = np.reciprocal(values, where=values > 0, out=np.zeros(len(values)))[:, None]
    upper, residuals = np.zeros((len(values), others.shape[1])), others
    for _ in range(2):  # the second pass restores orthogonality
        products = (residuals.T @ X).T
        upper += inverse_values * (products if directions is None else directions.T @ products)
        coefficients = inverse_values * upper
        residuals = others - X @ (coefficients if directions is None else directions @ coefficients)
    return PartialDiagonalization(values, directions, upper, np.linalg.qr(residuals, mode="r"))
