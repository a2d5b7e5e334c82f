"""Exact least absolute deviations and quantile regression, with optional penalties.

Minimizes sum(|r| + tilt r) + sum(l1 |coef|) + sum(l2 coef**2) / 2, for r = y - X coef. A tilt of 2 q - 1
gives twice the check loss of quantile q. An interior-point method (Mehrotra's predictor and corrector) finds
which residuals are zero. The solution is then computed from those rows, and accepted only with a dual vector
that proves it optimal.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from bayeslsq.errors import BayeslsqError
from bayeslsq.solvers.crossover import run_crossover
from bayeslsq.solvers.factor import compress_rows
from bayeslsq.solvers.row_screening import solve_by_screening
from bayeslsq.types import Array, Mask


@dataclass(frozen=True)
class Optimum:
    """A solution, whether it is unique, and each row's dual value (tilt + its residual's sign, if any)."""

    coef: Array
    unique: bool
    dual: Array


def solve_lad(X: Array, y: Array, l1: Array, l2: Array, tilt: float | Array = 0.0) -> Optimum:
    """Minimize the objective with per-column penalties `l1` and `l2`, and one `tilt` or one per row.

    The unpenalized columns must be linearly independent.
    """
    # The solution depends on an outlier only through its residual's sign, so clipping y preserves precision.
    clip_bound = 1e6 * np.median(np.abs(y[y != 0])) if y.any() else 1.0
    if (is_clipped := np.abs(y) > clip_bound).any():
        clipped_solution = solve_lad(X, y.clip(-clip_bound, clip_bound), l1, l2, tilt)
        if (np.sign(y[is_clipped]) * (X[is_clipped] @ clipped_solution.coef) < clip_bound / 2).all():
            return clipped_solution
    if np.count_nonzero(l2) > len(y) and not (l1 * l2).any():
        return _solve_in_row_space(X, y, l1, l2, tilt)
    if np.count_nonzero(l1) > max(len(y), 50):
        return _solve_on_working_set(X, y, l1, l2, tilt)
    return _solve_with_penalty_rows(X, y, l1, l2, tilt)


def solve_tall_lad(X: Array, y: Array, l1: Array, l2: Array, tilt: float) -> Optimum:
    """As `solve_lad`, but many rows are first reduced to those near the solution."""

    def solve_rows(rows: Array, response: Array, penalty_fraction: float) -> tuple[Array, Optimum]:
        optimum = solve_lad(rows, response, penalty_fraction * l1, penalty_fraction * l2, tilt)
        return optimum.coef, optimum

    if (reduced := solve_by_screening(X, y, tilt, solve_rows, bool(l1.any() or l2.any()))) is None:
        return solve_lad(X, y, l1, l2, tilt)
    optimum, is_retained = reduced
    dual = np.sign(y - X @ optimum.coef) + tilt
    dual[is_retained] = optimum.dual[: np.count_nonzero(is_retained)]
    return Optimum(optimum.coef, optimum.unique, dual)


def solve_bounded_lad(X: Array, y: Array, l1: Array, l2: Array, bounds: Array, tilt: float = 0.0) -> Optimum:
    """Minimize the objective within `bounds`, which has a row of lower and a row of upper bounds.

    Two rows add weight (|coef - lower| + |coef - upper|), which is constant between the bounds and, at a
    large enough weight, an exact penalty. An infinite bound is replaced by one that is moved until inactive.
    """
    indices = np.flatnonzero(np.isfinite(bounds).any(axis=0))
    if not len(indices):
        return solve_tall_lad(X, y, l1, l2, tilt)
    limits, norms = bounds[:, indices], np.abs(X[:, indices]).sum(axis=0)
    norms[norms == 0] = 1
    nearest = np.zeros(len(indices)).clip(*limits)
    weights = (1 + abs(tilt)) * norms + l1[indices] + l2[indices] * np.abs(nearest)
    rows = np.zeros((len(indices), X.shape[1]))
    rows[np.arange(len(indices)), indices] = weights
    radius = (np.abs(y - X[:, indices] @ nearest).sum() or 1.0) / norms
    tilts = np.append(np.full(len(y), tilt), np.zeros(2 * len(indices)))
    for factor in 100.0 ** np.arange(1, 8):
        ends = limits.clip(nearest - factor * radius, nearest + factor * radius)
        optimum = solve_lad(np.vstack([X, rows, rows]), np.append(y, ends * weights), l1, l2, tilts)
        is_at_end = np.abs(optimum.coef[indices] - ends) <= 1e-10 * radius + 1e-13 * np.abs(ends)
        if not (is_at_end & (ends != limits)).any():
            break
    optimum.coef[indices] = np.select(list(is_at_end), list(ends), optimum.coef[indices])
    return Optimum(optimum.coef, optimum.unique, optimum.dual[: len(y)])


def _solve_with_penalty_rows(X: Array, y: Array, l1: Array, l2: Array, tilt: float | Array) -> Optimum:
    """Solve with one augmented row for each coefficient that has an L1 penalty."""
    n, l1_indices = len(y), np.flatnonzero(l1)
    if len(l1_indices):
        X, y = np.vstack([X, np.diag(l1)[l1_indices]]), np.append(y, np.zeros(len(l1_indices)))
    penalty_factor = np.diag(np.sqrt(l2))[l2 > 0]
    to_coef = lapack.dtrtri(compress_rows(np.vstack([X, penalty_factor])))[0]
    tilts = np.zeros(len(y))
    tilts[:n] = tilt
    coef, dual, is_zero, unique = _run_interior_point(to_coef.T @ X.T, y, tilts, penalty_factor @ to_coef)
    rounding_errors = 1e-14 * np.linalg.norm(coef) * np.linalg.norm(to_coef[l1_indices], axis=1)
    coef = to_coef @ coef
    # At a degenerate vertex a penalty row can have a zero residual without being in `is_zero`.
    coef[l1_indices[is_zero[n:] | (np.abs(coef[l1_indices]) < rounding_errors)]] = 0
    return Optimum(coef, unique, dual[:n])


def _solve_in_row_space(X: Array, y: Array, l1: Array, l2: Array, tilt: float | Array) -> Optimum:
    """Solve with more ridge columns than rows, whose coefficients lie in the row space of X."""
    is_ridge = l2 > 0
    basis, R = np.linalg.qr((X[:, is_ridge] / np.sqrt(l2[is_ridge])).T)
    n = len(y)
    reduced_solution = solve_lad(
        np.column_stack([R.T, X[:, ~is_ridge]]),
        y,
        np.append(np.zeros(n), l1[~is_ridge]),
        np.append(np.ones(n), l2[~is_ridge]),
        tilt,
    )
    coef = np.empty(len(l2))
    coef[is_ridge], coef[~is_ridge] = (
        basis @ reduced_solution.coef[:n] / np.sqrt(l2[is_ridge]),
        reduced_solution.coef[n:],
    )
    return Optimum(coef, reduced_solution.unique, reduced_solution.dual)


def _solve_on_working_set(X: Array, y: Array, l1: Array, l2: Array, tilt: float | Array) -> Optimum:
    """Solve with more lasso columns than rows, by adding the columns that violate dual feasibility."""
    is_working, dual = l1 == 0, np.sign(y - np.quantile(y, (1 + np.max(tilt)) / 2)) + tilt
    solution: Optimum | None = None
    while True:
        dual_ratios = np.where(is_working, 0, np.abs(dual @ X) / np.where(is_working, 1, l1))
        # Columns exactly at the threshold are added too, since they may make the solution non-unique.
        if solution is not None and dual_ratios.max() < 1 - 1e-9:
            coef = np.zeros(len(l1))
            coef[is_working] = solution.coef
            return Optimum(coef, solution.unique, dual)
        candidates = np.argsort(-dual_ratios)[: max(20, len(y) // 3)]
        is_working[candidates if solution is None else candidates[dual_ratios[candidates] >= 1 - 1e-9]] = True
        solution = _solve_with_penalty_rows(X[:, is_working], y, l1[is_working], l2[is_working], tilt)
        dual = solution.dual


def _run_interior_point(
    Xt: Array, y: Array, tilts: Array, penalty_factor: Array
) -> tuple[Array, Array, Mask, bool]:
    """Minimize the loss + |penalty_factor coef|**2 / 2, where [X; penalty_factor] has orthonormal columns.

    The residual is parts[0] - parts[1], both positive. The dual vector u has slacks 1 + tilts - u and
    1 - tilts + u. The complementarity products parts * dual_slack converge to zero.
    """
    curvature = penalty_factor.T @ penalty_factor
    coef = Xt @ y
    residual = y - coef @ Xt
    residual_scale = np.abs(residual).mean() + 1e-14 * np.abs(y).mean() or 1.0
    parts = np.maximum([residual, -residual], 0) + residual_scale / 2
    dual_slack, dual = np.array([1 + tilts, 1 - tilts]), np.zeros(len(y))
    part_signs, gap, step_fraction = np.array([[1.0], [-1.0]]), np.inf, 0.9995
    for _ in range(200):
        previous_gap, gap = gap, np.vdot(parts, dual_slack) / parts.size
        if gap > previous_gap:  # steps that end near the boundary can cycle
            step_fraction = 0.8
        if gap < 1e-7 * residual_scale:
            is_zero = parts.max(axis=0) < dual_slack.min(axis=0) * min(
                residual_scale, float(np.sqrt(gap * residual_scale)) * 1e4
            )
            # The crossover resolves near ties, row by row, once the iteration has reached its precision.
            max_attempts = 10 if gap < 1e-15 * residual_scale else 1
            if (
                exact := run_crossover(Xt, y, tilts, penalty_factor, coef, dual, is_zero, max_attempts)
            ) is not None:
                return exact
        ratio = parts / dual_slack
        weight = 1 / (ratio[0] + ratio[1])
        weighted = Xt * weight
        normal_matrix = weighted @ Xt.T + curvature
        normal_matrix.flat[:: len(normal_matrix) + 1] *= 1 + 1e-14
        factor = lapack.dpotrf(normal_matrix)[0]
        primal_residual, dual_residual = y - coef @ Xt - parts[0] + parts[1], Xt @ dual - curvature @ coef
        target_parts = -parts
        for is_corrector in (False, True):
            right_side = primal_residual - target_parts[0] + target_parts[1]
            d_coef = lapack.dpotrs(factor, weighted @ right_side + dual_residual)[0]
            d_dual = weight * (right_side - d_coef @ Xt)
            d_slack = -part_signs * d_dual
            d_parts = target_parts - ratio * d_slack
            primal_step = step_fraction / max(-(d_parts / parts).min(), step_fraction)
            dual_step = step_fraction / max(-(d_slack / dual_slack).min(), step_fraction)
            if len(penalty_factor):
                primal_step = dual_step = min(primal_step, dual_step)
            if not is_corrector:
                predicted_gap = (
                    np.vdot(parts + primal_step * d_parts, dual_slack + dual_step * d_slack) / parts.size
                )
                target_parts = (gap * (predicted_gap / gap) ** 3 - d_parts * d_slack) / dual_slack - parts
        coef = coef + primal_step * d_coef
        parts += primal_step * d_parts
        dual += dual_step * d_dual
        dual_slack += dual_step * d_slack
        if not gap > 1e-60 * residual_scale:
            break
    raise BayeslsqError(
        "Least absolute deviations cannot be solved to full accuracy: the columns are too nearly dependent. "
        "Remove some, or center the variables before taking powers."
    )
