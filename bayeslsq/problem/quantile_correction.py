"""Correct the check loss, as a working likelihood, so that its posterior has the estimator's covariance.

The asymmetric Laplace posterior has precision 2 H / sigma, where the estimator has H J^-1 H / (q (1 - q))
(Yang, Wang and He 2016). Fixing sigma by the errors' density at the quantile equates the two if all rows have
one density. A linear map of the fitted values about the estimate (Chandler and Bate 2007) equates them in
general. Both act on the likelihood alone, so they apply under any prior.
"""

from dataclasses import dataclass, replace

import numpy as np

from bayeslsq.capabilities import CheckLoss
from bayeslsq.data.reduction.dataset import limit_blas_threads
from bayeslsq.errors import BayeslsqError
from bayeslsq.messages import format_call, format_option
from bayeslsq.priors.scalar_priors import ReferencePrior
from bayeslsq.problem.problem import Problem
from bayeslsq.problem.row_form import build_orthonormal_basis, expand_rows
from bayeslsq.problem.standard_form import build_weighted_rows
from bayeslsq.solvers.elastic_net import ElasticNetSolver
from bayeslsq.solvers.lad import solve_tall_lad
from bayeslsq.solvers.quantile_density import (
    compute_bandwidth,
    count_excess_ties,
    count_spacing_dof,
    estimate_density_matrix,
)
from bayeslsq.solvers.ridge import compute_spectrum
from bayeslsq.types import Array

# With fewer rows in all, or beyond the quantile, every row is taken to have the same density.
_MIN_ROWS_PER_COLUMN, _MIN_TAIL_ROWS_PER_COLUMN = 3, 0.5
_FOLD_COUNT = 5


@dataclass(frozen=True)
class QuantileCorrection:
    """The calibrated sigma, and the map that multiplies column j of `basis` by sqrt(gains[j] * sigma)."""

    sigma: float
    basis: Array  # orthonormal, with one row per observation
    gains: Array
    residuals: Array  # of the unpenalized fit, times the weights

    def correct_rows(self, A: Array, b: Array, sigma: float) -> tuple[Array, Array]:
        """Return the corrected system, for weighted rows whose columns lie in the span of the design."""
        changes = (np.sqrt(self.gains * sigma) - 1)[:, None]
        system = np.column_stack([A, b - self.residuals])
        system += self.basis @ (changes * (self.basis.T @ system))
        return system[:, :-1], system[:, -1] + self.residuals


def get_quantile_correction(problem: Problem) -> QuantileCorrection:
    """Return the correction for a problem with `CheckLoss` noise. It is cached, and ignores the priors."""
    if QuantileCorrection not in problem.cache:
        problem.cache[QuantileCorrection] = _estimate_correction(problem)
    correction: QuantileCorrection = problem.cache[QuantileCorrection]
    return correction


@limit_blas_threads
def calibrate_sigma(problem: Problem) -> Problem:
    """Return the problem with the sigma of its working likelihood, unless that is given."""
    if not isinstance(problem.sigma, float | ReferencePrior):
        raise BayeslsqError(
            t"{format_option('sigma')} cannot be {problem.sigma!r} under {problem.noise!r}, whose sigma is "
            t"set by the errors' density at the quantile. Remove it, or pass corrected=False to Quantile."
        )
    correction = get_quantile_correction(problem)
    # Saved draws record sigma, so it is rounded to digits that are the same on every machine.
    sigma = problem.sigma if isinstance(problem.sigma, float) else float(f"{correction.sigma:.4g}")
    calibrated = replace(problem, sigma=sigma)
    calibrated.cache[QuantileCorrection] = correction
    return calibrated


def _estimate_correction(problem: Problem) -> QuantileCorrection:
    noise, has_intercept = problem.noise, problem.data.design.intercept
    assert isinstance(noise, CheckLoss)
    A, b, _ = build_weighted_rows(problem, expand_rows(problem), has_intercept)
    q, ones, density_matrix = noise.q, np.ones(len(b)), None
    max_rank = len(b) * min(1 / _MIN_ROWS_PER_COLUMN, min(q, 1 - q) / _MIN_TAIL_ROWS_PER_COLUMN)
    if A.shape[1] <= len(b) and 0 < (rank := (basis := build_orthonormal_basis(A)).shape[1]) <= max_rank:
        coef = solve_tall_lad(basis, b, np.zeros(rank), np.zeros(rank), noise.tilt).coef
        if tie_count := count_excess_ties(basis, b, coef, q, ones):
            raise _build_tie_error(problem, f"{tie_count:,} of {len(b):,} residuals are tied near it")
        if density_matrix := estimate_density_matrix(basis, b, q, ones, has_intercept):
            precisions = (
                density_matrix.densities / _compute_inflation(count_spacing_dof(q, len(b), rank))
            ) ** 2
            gains = precisions / density_matrix.densities / (2 * q * (1 - q))
            # At this sigma, leaving a row out moves the posterior as far, on average, as the estimate.
            sigma = float(np.sum(1 / precisions) / np.sum(gains / precisions))
            return QuantileCorrection(sigma, basis @ density_matrix.to_coefficients, gains, b - basis @ coef)
    bandwidth = compute_bandwidth(q, len(b), 1)
    errors = _compute_held_out_errors(A, b, has_intercept) if len(b) >= _FOLD_COUNT else np.zeros(1)
    if not (spacing := float(np.ptp(np.quantile(errors, [q - bandwidth, q + bandwidth])))) > 0:
        raise _build_tie_error(problem, f"the {len(b):,} row(s) are too few, or too many are tied")
    sigma = q * (1 - q) * spacing / bandwidth * _compute_inflation(count_spacing_dof(q, len(b), 1)) ** 2
    return QuantileCorrection(sigma, A[:, :0], np.zeros(0), np.zeros(len(b)))


def _compute_inflation(dof: float) -> float:
    """Return the factor on the posterior's width that allows for the error of an estimated density.

    The width follows the density's square root, which has a quarter of its variance.
    """
    from scipy.special import ndtri, stdtrit

    return float(stdtrit(4 * dof, 0.975) / ndtri(0.975))


def _build_tie_error(problem: Problem, cause: str) -> BayeslsqError:
    return BayeslsqError(
        t"Intervals under {format_call('Quantile', '...')} noise need the density of "
        t"{problem.data.design.response!r} at its quantile, but {cause}. If it is rounded or discrete, add "
        t"uniform noise as wide as one step, or use normal noise. lad() still gives the estimate."
    )


def _compute_held_out_errors(A: Array, b: Array, has_intercept: bool) -> Array:
    """Return the cross-validated errors of the best ridge or lasso fit, by mean absolute error."""
    flat, X = A[:, : int(has_intercept)], A[:, int(has_intercept) :]
    projection = np.linalg.pinv(flat)
    X = X - flat @ (projection @ X)
    norms = np.linalg.norm(X, axis=0)
    X = X[:, norms > 0] / norms[norms > 0]
    # Clipping keeps gross outliers from dominating the least-squares fits.
    limit = 10 * np.median(np.abs(b)) or np.inf
    clipped, folds, errors = b.clip(-limit, limit), np.argsort(np.argsort(b)) % _FOLD_COUNT, []
    max_weight = np.abs(clipped @ X).max(initial=0)
    for fold in range(_FOLD_COUNT):
        is_held_out = folds == fold
        system = np.column_stack([X, clipped])
        system -= flat @ (np.linalg.pinv(flat[~is_held_out]) @ system[~is_held_out])
        training, response = system[~is_held_out, :-1], system[~is_held_out, -1]
        paths = [compute_spectrum(training, response).solve_path(np.logspace(3, -3, 13))]
        if max_weight:
            weights, l1 = max_weight * np.logspace(0, -2, 11), np.ones(training.shape[1])
            path = ElasticNetSolver(training, response).solve_path(weights, l1, 0 * l1)
            refits = np.zeros_like(path)  # least squares on the selected columns, which has less bias
            for refit, is_selected in zip(refits, path != 0, strict=True):
                refit[is_selected] = np.linalg.lstsq(training[:, is_selected], response)[0]
            paths += [path, refits]
        targets = (system[:, -1] + b - clipped)[is_held_out]
        errors.append(targets - np.vstack(paths) @ system[is_held_out, :-1].T)
    candidates = np.hstack(errors)
    return candidates[np.abs(candidates).mean(axis=1).argmin()]
