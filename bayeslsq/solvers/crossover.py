"""Crossover from an interior point to the exact minimum of absolute loss + |penalty_factor coef|**2 / 2."""

import numpy as np

from bayeslsq.types import Array, Mask


def run_crossover(
    Xt: Array,
    y: Array,
    tilts: Array,
    penalty_factor: Array,
    coef: Array,
    dual: Array,
    is_zero: Mask,
    max_attempts: int,
) -> tuple[Array, Array, Mask, bool] | None:
    """Return the exact coefficients, dual vector, zero-residual mask and uniqueness flag, or None on failure.

    `is_zero` is the initial mask. Each further attempt adds the row whose residual first reaches zero along
    the descent direction, or removes the row whose dual value is furthest outside its tilt + [-1, 1].
    """
    is_zero = is_zero.copy()
    for attempts_left in reversed(range(max_attempts)):
        candidate, dual, null_basis = _solve_with_zero_residuals(
            Xt, y, tilts, penalty_factor, coef, dual, is_zero
        )
        signs = dual - tilts
        residual = y - candidate @ Xt
        negative_gradient = Xt @ dual - penalty_factor.T @ (penalty_factor @ candidate)
        tolerances = 1e-12 * (np.abs(y) + np.abs(candidate) @ np.abs(Xt) + np.abs(y).mean()) + 1e-300
        if not (np.abs(residual) <= tolerances)[is_zero].all():
            break
        is_sign_consistent = (-residual * signs <= tolerances)[~is_zero].all()
        is_stationary = np.abs(negative_gradient).max() <= 1e-9 * np.sqrt(len(y))
        if is_sign_consistent and is_stationary and np.abs(signs).max() <= 1 + 1e-9:
            return candidate, dual, is_zero, not null_basis.size
        if not attempts_left:
            break
        if is_sign_consistent and is_stationary:
            coef, row = candidate, np.abs(signs).argmax()
        else:
            start, direction = (
                (candidate, null_basis @ (negative_gradient @ null_basis))
                if is_sign_consistent
                else (coef, candidate - coef)
            )
            fitted_change = direction @ Xt
            step_lengths = np.full(len(y), np.inf)
            np.divide(
                y - start @ Xt, fitted_change, out=step_lengths, where=~is_zero & (fitted_change * signs > 0)
            )
            if step_lengths[row := step_lengths.argmin()] == np.inf:
                break
            coef = start + step_lengths[row] * direction
        is_zero[row] = not is_zero[row]
    return None


def _solve_with_zero_residuals(
    Xt: Array, y: Array, tilts: Array, penalty_factor: Array, coef: Array, dual: Array, is_zero: Mask
) -> tuple[Array, Array, Array]:
    """Return the optimal coefficients and dual vector, with the signs of the non-zero residuals fixed.

    The third result is a basis of the common null space of the `is_zero` rows and `penalty_factor`.
    """
    k = len(coef)
    row_norms = np.linalg.norm(Xt[:, is_zero], axis=0)
    row_norms[row_norms == 0] = 1
    rows = (Xt[:, is_zero] / row_norms).T
    U, singular_values, Vt = np.linalg.svd(rows, full_matrices=len(rows) < k)
    rank = int(np.count_nonzero(singular_values > 1e-10))
    pseudoinverse, row_null_basis = Vt[:rank].T / singular_values[:rank] @ U[:, :rank].T, Vt[rank:].T
    dual = np.where(is_zero, dual, np.sign(dual - tilts) + tilts)
    coef = coef + pseudoinverse @ (y[is_zero] / row_norms - rows @ coef)
    _, penalty_singular_values, penalty_Vt = np.linalg.svd(
        penalty_factor @ row_null_basis, full_matrices=len(penalty_factor) < k - rank
    )
    penalty_rank = int(np.count_nonzero(penalty_singular_values > 1e-12))
    penalized_basis = row_null_basis @ penalty_Vt[:penalty_rank].T / penalty_singular_values[:penalty_rank]
    coef += penalized_basis @ (penalized_basis.T @ (Xt @ dual - penalty_factor.T @ (penalty_factor @ coef)))
    dual[is_zero] += (penalty_factor.T @ (penalty_factor @ coef) - Xt @ dual) @ pseudoinverse / row_norms
    return coef, dual, row_null_basis @ penalty_Vt[penalty_rank:].T
