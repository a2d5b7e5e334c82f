"""High-breakdown starting points for Student-t regression, whose likelihood can have several local maxima.

Fits to many small subsets of the rows are concentrated on the rows that they fit best, as in Rousseeuw and
Van Driessen's (2006) algorithm for least trimmed squares. All the starts are iterated together, as one batch.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayeslsq.types import Array, Mask

THOROUGH_EFFORT = 6  # for a point estimate; a sampler's warm-up continues the search itself
_MIN_SUBSAMPLE_ROWS, _SUBSAMPLE_ROWS_PER_COLUMN = 300, 12
_START_BUDGET = 4e6  # multiplications per iteration, at an effort of 1
_MAX_START_COUNT, _MIN_START_COUNT = 60, 4
_RETAINED_COUNT = 8
_ROUND_ITERATIONS = 12  # of reweighting, after which duplicate fits are dropped
_DUPLICATE_DISTANCE = 0.1  # between fitted values in Euclidean norm, in units of sigma
_BATCH_CELLS = 2_000_000
_EXCLUDED_WEIGHT = 1e-10  # not 0, so that a subset that omits a factor's level still has a solution
_CONCENTRATION_FRACTION = 0.3  # of the rows besides the k that any fit passes through


@dataclass(frozen=True)
class StudentStart:
    """An approximate local maximum of the Student-t likelihood."""

    coef: Array
    sigma: float
    nu: float


def compute_row_weights(residuals: Array, sigma: float | Array, nu: float | Array) -> Array:
    """Return the expected precision of each row under Student-t noise, given its residual."""
    return (nu + 1) / (nu + np.square(residuals / sigma))


def _solve_weighted(basis: Array, y: Array, weights: Array) -> Array:
    """Return a row of weighted least-squares coefficients for each row of `weights`."""
    (row_count, k), results = basis.shape, []
    # With many rows of weights, one product with the rows' outer products gives all the Gram matrices.
    uses_outer_products = len(weights) > 2 * k and basis.size * k <= _BATCH_CELLS
    step = len(weights) if uses_outer_products else max(1, _BATCH_CELLS // basis.size)
    for start in range(0, len(weights), step):
        batch = weights[start : start + step]
        if uses_outer_products:
            grams = (batch @ np.einsum("ij,ik->ijk", basis, basis).reshape(row_count, -1)).reshape(-1, k, k)
        else:
            grams = (basis.T * batch[:, None]) @ basis
        diagonals = np.einsum("sii->si", grams)
        diagonals += 1e-15 * diagonals.max(axis=1, keepdims=True)
        results.append(np.linalg.solve(grams, (batch @ (basis * y[:, None]))[..., None])[..., 0])
    return np.concatenate(results)


class RobustSearch:
    """The search on one problem, whose `basis` has orthonormal columns. It uses a fixed seed."""

    def __init__(self, basis: Array, y: Array, effort: int = 1) -> None:
        (row_count, k), self._rng = basis.shape, np.random.default_rng(0)
        self.basis, self.y, self._effort = basis, y, effort
        self._min_scale = 1e-14 * (np.median(np.abs(y)) or np.abs(y).max() or 1.0)
        # Sorting makes the result independent of the order of the rows.
        leverages = np.einsum("ij,ij->i", basis, basis)
        order = np.lexsort([leverages, y])
        size = max(_MIN_SUBSAMPLE_ROWS, _SUBSAMPLE_ROWS_PER_COLUMN * k) * math.isqrt(effort)
        order = order[
            self._rng.random(row_count) < size * np.maximum(1 / row_count, leverages[order] / k / 4)
        ]
        self._rows, self._response, self._leverages = basis[order], y[order], leverages[order]

    def _compute_scales(self, residuals: Array) -> Array:
        row_count, k = residuals.shape[1], self.basis.shape[1]
        rank = k + int(_CONCENTRATION_FRACTION * (row_count - k))
        return np.maximum(np.partition(np.abs(residuals), rank, axis=1)[:, rank, None], self._min_scale)

    def _list_subsets(self) -> Mask:
        """Return the rows that are central in y, X or both, those of the commonest y, and random sets."""
        (row_count, k), y = self._rows.shape, self._response
        values, counts = np.unique(y, return_counts=True)
        deviations = np.abs(self._rows - np.median(self._rows, axis=0)).sum(axis=1)
        ranks = np.array([np.abs(y - np.median(y)), deviations, self._leverages]).argsort().argsort()
        is_central = ranks < (row_count + k) / 2
        count = self._effort * int(
            np.clip(_START_BUDGET / (row_count * k * k), _MIN_START_COUNT, _MAX_START_COUNT)
        )
        keys = self._rng.random((count, row_count))
        is_drawn = keys <= np.partition(keys, k - 1, axis=1)[:, k - 1, None]
        return np.vstack([is_central, is_central[0] & is_central[1], y == values[counts.argmax()], is_drawn])

    @cached_property
    def concentrated(self) -> Array:
        """A row of coefficients for each of the starts that fit a part of the rows best, the best first."""
        rows, y = self._rows, self._response
        coefs = _solve_weighted(rows, y, np.where(self._list_subsets(), 1.0, _EXCLUDED_WEIGHT))
        for _ in range(2):
            residuals = y - coefs @ rows.T
            weights = (1 + np.minimum(np.square(residuals / self._compute_scales(residuals)), 1e30)) ** -2
            coefs = _solve_weighted(rows, y, weights + _EXCLUDED_WEIGHT * weights**0.25)
        scales = self._compute_scales(y - coefs @ rows.T)[:, 0]
        return coefs[np.argsort(scales)[: _RETAINED_COUNT * self._effort]]

    def count_exact_rows(self, min_count: int) -> int:
        """Return the size of a set of at least `min_count` rows that one fit passes through, or else 0."""
        basis, y = self.basis, self.y
        residuals, previous = y - self.concentrated[:2] @ basis.T, np.full((2, 1), np.inf)
        for _ in range(30):
            magnitudes = np.abs(residuals)
            limits = np.partition(magnitudes, min_count - 1, axis=1)[:, min_count - 1, None]
            tolerances = 1e-11 * (np.abs(y) + np.abs(y - residuals)) + 1000 * self._min_scale
            if (count := int((magnitudes <= tolerances).sum(axis=1).max())) >= min_count:
                return count
            if (limits > 0.8 * previous).all():
                break
            residuals, previous = residuals - _solve_subsets(basis, residuals, magnitudes <= limits), limits
        return 0

    def find_local_maxima(self, nu: float, least_squares_nu: float, separation: float) -> list[StudentStart]:
        """Return distinct fits in descending order of likelihood, by iteratively reweighted least squares.

        One start is least squares, iterated at `least_squares_nu`. Two fits are distinct if their fitted
        values differ by more than `separation` times sigma, in Euclidean norm.
        """
        rows, y = self._rows, self._response
        coefs = np.vstack([self.concentrated, self.y @ self.basis])
        nus = np.append(np.full(len(coefs) - 1, nu), least_squares_nu)[:, None]
        residuals = y - coefs @ rows.T
        sigmas = 2 * self._compute_scales(residuals)
        for iteration in range(_ROUND_ITERATIONS * self._effort):
            if iteration and not iteration % _ROUND_ITERATIONS:
                is_retained = ~_find_duplicate_fits(coefs, sigmas, nus)
                residuals, sigmas, nus = residuals[is_retained], sigmas[is_retained], nus[is_retained]
            weights = compute_row_weights(residuals, sigmas, nus)
            coefs = _solve_weighted(rows, y, weights)
            residuals = y - coefs @ rows.T
            variances = np.vecdot(weights, residuals**2) / weights.sum(axis=1)
            sigmas = np.maximum(np.sqrt(variances), self._min_scale)[:, None]
        losses = (nu + 1) / 2 * np.log1p(np.square(residuals / sigmas) / nu).mean(axis=1) + np.log(
            sigmas[:, 0]
        )
        radius = separation * math.sqrt(len(self.y) / len(y))
        starts: list[StudentStart] = []
        for index in np.argsort(losses):
            sigma = float(sigmas[index, 0])
            if all(
                np.linalg.norm(coefs[index] - other.coef) > radius * min(sigma, other.sigma)
                for other in starts
            ):
                starts.append(StudentStart(coefs[index], sigma, float(nus[index, 0])))
        return starts


def _find_duplicate_fits(coefs: Array, sigmas: Array, nus: Array) -> Mask:
    """Return whether each fit has converged on an earlier one. `sigmas` and `nus` are columns."""
    distances = np.linalg.norm(coefs[:, None] - coefs, axis=2) + np.abs(sigmas - sigmas.T)
    is_close = (distances < _DUPLICATE_DISTANCE * np.minimum(sigmas, sigmas.T)) & (nus == nus.T)
    return np.tril(is_close, -1).any(axis=1)


def _solve_subsets(basis: Array, residuals: Array, is_included: Mask) -> Array:
    """Return the fitted values of least squares on each row of `residuals`, within its subset."""
    pairs = zip(residuals, is_included, strict=True)
    return (
        np.vstack([_solve_weighted(basis[mask], row[mask], np.ones((1, mask.sum()))) for row, mask in pairs])
        @ basis.T
    )
