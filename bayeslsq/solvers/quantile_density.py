"""The density of each row's error at its quantile, on which the accuracy of quantile regression depends.

The estimator's covariance is q (1 - q) H^-1 J H^-1, for J = sum(x x') and H = sum(density x x'). A row's
density is 2 h over the distance between the fits of quantiles q - h and q + h (Hendricks and Koenker 1992).
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from bayeslsq.solvers.factor import factorize_scaled_rows
from bayeslsq.solvers.lad import solve_tall_lad
from bayeslsq.types import Array

_MAX_FLOOR_ITERATIONS = 20
_MIN_TIE_COUNT = 5
_MAX_TAIL_FRACTION = 0.75  # of the probability beyond q, that h may take
_FLOOR_FRACTION = 0.7


@dataclass(frozen=True)
class DensityMatrix:
    """H = factor' vectors diag(densities) vectors' factor, where J = factor' factor."""

    factor: Array
    vectors: Array
    densities: Array
    q: float

    @property
    def to_coefficients(self) -> Array:
        """The map from the coordinates in which J is the identity and H is diagonal."""
        return lapack.dtrtri(self.factor)[0] @ self.vectors

    @property
    def covariance_root(self) -> Array:
        """A square root of the estimator's covariance."""
        return self.to_coefficients * (math.sqrt(self.q * (1 - self.q)) / self.densities)


def compute_bandwidth(q: float, observation_count: float, column_count: int) -> float:
    """Return Hall and Sheather's h for 95% intervals, or enough for a row per column on each side."""
    from scipy.special import ndtri

    z = float(ndtri(q))
    squared_density = math.exp(-z * z) / (2 * math.pi)
    bandwidth = (float(ndtri(0.975)) ** 2 * 1.5 * squared_density / (2 * z * z + 1) / observation_count) ** (
        1 / 3
    )
    return min(max(bandwidth, column_count / observation_count), _MAX_TAIL_FRACTION * min(q, 1 - q))


def count_spacing_dof(q: float, observation_count: float, column_count: int) -> float:
    """Return the degrees of freedom of the t distribution that allows for the error of the densities.

    A spacing is about a sum of 2 h n exponential variables, so its relative variance is that of a standard
    deviation with h n degrees of freedom.
    """
    return max(compute_bandwidth(q, observation_count, column_count) * observation_count, 2.0)


def count_excess_ties(X: Array, y: Array, coef: Array, q: float, frequencies: Array) -> int:
    """Return the size of the largest tie among the residuals near 0, if it rules out a density, or else 0."""
    residuals, total = (y - X @ coef) / frequencies, frequencies.sum()
    window_size = compute_bandwidth(q, total, 1) * total
    order = np.argsort(residuals)
    tolerance = 1e-11 * np.mean(np.minimum(np.abs(y), np.abs(y - residuals * frequencies)) / frequencies)
    starts = np.append(0, 1 + np.flatnonzero(np.diff(residuals[order]) > tolerance))
    counts = np.add.reduceat(frequencies[order], starts)
    ends = np.cumsum(counts)
    center = frequencies @ (residuals < 0)
    count = counts[(ends >= center - window_size) & (ends - counts <= center + window_size)].max()
    return int(count) if count > X.shape[1] + max(_MIN_TIE_COUNT, window_size / 2) else 0


def _compute_spacings(X: Array, y: Array, q: float, bandwidth: float, constant: Array | None) -> Array:
    """Return the distance between the two fits in each row. They also get any `constant` that X lacks."""
    if constant is not None and np.abs(X @ np.linalg.lstsq(X, constant)[0] / constant - 1).max() > 1e-6:
        X = np.column_stack([X, constant])
    zeros = np.zeros(X.shape[1])
    lower, upper = (
        solve_tall_lad(X, y, zeros, zeros, 2 * p - 1).coef for p in (q - bandwidth, q + bandwidth)
    )
    return X @ (upper - lower)


def estimate_density_matrix(
    X: Array, y: Array, q: float, frequencies: Array, has_intercept: bool
) -> DensityMatrix | None:
    """Return H, or None if the two fits coincide. Each row is already multiplied by its frequency."""
    total, roots = frequencies.sum(), np.sqrt(frequencies)
    bandwidth = compute_bandwidth(q, total, X.shape[1])
    # Fits through the origin would cross there, whatever the errors' density.
    spacings = _compute_spacings(X, y, q, bandwidth, None if has_intercept else frequencies) / frequencies
    factor = factorize_scaled_rows(X, y, 1 / roots)[: X.shape[1], :-1]
    to_basis = lapack.dtrtri(factor)[0]
    typical_spacing = frequencies @ np.abs(spacings) / total
    if not typical_spacing > 1e-10 * np.median(np.abs(y) / frequencies):
        return None
    # Where the two fits nearly cross, the reciprocal of the spacing is mostly noise, and would make the
    # standard errors far too small. So a spacing counts as at least most of its standard error.
    densities, vectors = np.full(X.shape[1], 2 * bandwidth / typical_spacing), np.eye(X.shape[1])
    is_small = spacings < _FLOOR_FRACTION * typical_spacing
    scales = np.sqrt(2 * bandwidth / np.where(is_small, np.inf, spacings)) / roots
    scaled = factorize_scaled_rows(X, y, scales)[:, :-1] @ to_basis
    fixed_part, basis = scaled.T @ scaled, X[is_small] @ to_basis / roots[is_small, None]
    spacings = spacings[is_small]
    floored = np.zeros(len(spacings))
    for _ in range(_MAX_FLOOR_ITERATIONS):
        deviations = basis @ (vectors / densities)
        floors = np.sqrt(
            2 * bandwidth * np.einsum("ij,ij->i", deviations, deviations) / frequencies[is_small]
        )
        floors = _FLOOR_FRACTION * floors.clip(1e-10 * typical_spacing, typical_spacing)
        previous, floored = floored, np.maximum(spacings, floors)
        densities, vectors = np.linalg.eigh(fixed_part + (basis.T * (2 * bandwidth / floored)) @ basis)
        if not densities[0] > 0 or np.abs(previous / floored - 1).max(initial=0) < 1e-2:
            break
    return DensityMatrix(factor, vectors, densities, q) if densities[0] > 0 else None
