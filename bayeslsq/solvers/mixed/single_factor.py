"""The mixed system of one grouping factor, whose V is block diagonal. It needs only a `LevelReduction`."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import lapack

from bayeslsq.indexing import list_block_slices
from bayeslsq.solvers.factor import compress_rows
from bayeslsq.solvers.mixed.deviance import WhitenedSystem
from bayeslsq.solvers.mixed.level_reduction import LevelReduction
from bayeslsq.types import Array

_RANK_TOLERANCE = 1e-11  # of a column's residual norm, relative to its norm


def invert_cholesky_factors(matrices: Array) -> tuple[Array, Array]:
    """Return L^-1 and the diagonal of L for each of a stack of positive definite matrices L L'."""
    size = matrices.shape[-1]
    if size == 1:
        lower = np.sqrt(matrices)
        return 1 / lower, lower[:, 0]
    lower = np.linalg.cholesky(matrices)
    return np.linalg.inv(lower), lower.diagonal(axis1=1, axis2=2)


def _compute_basis(level_factors: Array, block_sizes: Sequence[int]) -> Array:
    """Return the transformation of the columns. A term with dependent columns is left as it is."""
    level_count, width, _ = level_factors.shape
    basis = np.eye(width)
    for block in list_block_slices(block_sizes):
        triangle = compress_rows(level_factors[:, :, block].reshape(level_count * width, -1).copy())
        is_independent = np.abs(triangle.diagonal()) > _RANK_TOLERANCE * np.abs(triangle).max(axis=0)
        if is_independent.all():
            basis[block, block] = lapack.dtrtri(triangle)[0] * level_count**0.5
    return basis


class SingleFactorSystem:
    """A `MixedSystem`.

    Parameters
    ----------
    reduction
        The rows, reduced by level.
    block_sizes
        The column count of each term.
    first_column
        1 to leave the constant out of D, else 0.
    """

    is_small = True

    def __init__(self, reduction: LevelReduction, block_sizes: Sequence[int], first_column: int = 0) -> None:
        self.bases = [_compute_basis(reduction.level_factors, block_sizes)]
        self.level_factors = reduction.level_factors @ self.bases[0]
        self._width = len(self.bases[0])
        self._identity = np.eye(self._width)
        self._rank = np.count_nonzero(reduction.level_factors.diagonal(axis1=1, axis2=2))
        self._within = reduction.within_factor[:, first_column:]
        self._rows = np.concatenate([self.level_factors, reduction.projections[..., first_column:]], axis=2)

    def whiten_system(self, covariances: Sequence[Array]) -> WhitenedSystem:
        """Return the products at the relative covariance `covariances[0]`."""
        width, R = self._width, self.level_factors
        inverses, pivots = invert_cholesky_factors(R @ covariances[0] @ R.mT + self._identity)
        rows = inverses @ self._rows
        products = rows[..., :width].mT @ rows
        stacked = np.concatenate([self._within, rows[..., width:].reshape(len(R) * width, -1)])
        return WhitenedSystem(
            2 * float(np.log(pivots).sum()),
            compress_rows(stacked),
            [products[..., width:]],
            [products[..., :width]],
        )

    def estimate_covariances(self, observation_count: float, is_restricted: bool) -> list[Array]:
        """Return one scoring step from G = I, which is the optimum for a balanced growth-curve design."""
        return [self.estimate_moments(observation_count, is_restricted)[0]]

    def estimate_moments(self, observation_count: float, is_restricted: bool) -> tuple[Array, float]:
        """Return moment estimates of the relative covariance and, from within the levels, of sigma**2."""
        whitened, level_count = self.whiten_system([self._identity]), len(self.level_factors)
        contrast = lapack.dtrtri(whitened.factor)[0][:, -1] * whitened.factor[-1, -1]
        residuals, scores = self._within @ contrast, whitened.products[0] @ contrast
        total_variance = whitened.factor[-1, -1] ** 2 / observation_count
        if observation_count <= self._rank:
            return self._identity, total_variance
        variance = max(residuals @ residuals / (observation_count - self._rank), 1e-12 * total_variance)
        # The ridge covers terms that repeat a column.
        mean_precision = np.add.reduce(whitened.precisions[0]) / level_count
        inverse = np.linalg.inv(mean_precision + 1e-12 * self._identity)
        excess = scores.T @ scores / (variance * max(level_count - is_restricted, 1)) - mean_precision
        return self._identity + inverse @ excess @ inverse, variance
