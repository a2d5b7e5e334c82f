"""Reduce a tall absolute-loss problem to the rows near its solution (Portnoy and Koenker 1997).

The rows whose residuals are clearly positive are replaced by their sum, and so are the clearly negative ones.
That never raises the loss, so a solution at which every summed row keeps its sign solves the full problem.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from bayeslsq.solvers.factor import factorize_scaled_rows
from bayeslsq.types import Array, Mask

_MIN_ROWS, _MIN_ROWS_PER_COLUMN = 4000, 300
_SUBSAMPLE_ROWS_PER_COLUMN = 60
_BAND_WIDTH = 5.0  # the band of retained rows, in standard errors of the subsample's fit
_MIN_BAND_ROWS, _BAND_ROWS_PER_COLUMN = 300, 30
_MAX_NEWTON_STEPS = 8
_MIN_PIVOT = 1e-6
_BLOCK_ROWS = 2048

# (X, y, the fraction of the penalties to apply) -> the coefficients, and the solver's own result.
type RowSolver[T] = Callable[[Array, Array, float], tuple[Array, T]]


def solve_by_screening[T](
    X: Array, y: Array, tilt: float, solve_rows: RowSolver[T], is_penalized: bool
) -> tuple[T, Mask] | None:
    """Return the solver's result and the mask of the rows that it got, or None if that saves nothing."""
    row_count, k = X.shape
    if not k or row_count < max(_MIN_ROWS, _MIN_ROWS_PER_COLUMN * k):
        return None
    factor = factorize_scaled_rows(X, y)[:-1, :-1]
    if not (np.abs(factor.diagonal()) > _MIN_PIVOT * np.linalg.norm(factor, axis=0)).all():
        return None
    to_basis = lapack.dtrtri(factor)[0]
    blocks = (X[start : start + _BLOCK_ROWS] @ to_basis for start in range(0, row_count, _BLOCK_ROWS))
    norms = np.sqrt(np.concatenate([np.einsum("ij,ij->i", block, block) for block in blocks])) + 1e-150

    # Rows of high leverage are more likely to be drawn, so that rare levels are not missed.
    size = (row_count * k) ** (2 / 3) if is_penalized else _SUBSAMPLE_ROWS_PER_COLUMN * k + _MIN_BAND_ROWS
    probabilities = np.minimum(size * np.maximum(norms**2 / k / 2, 1 / row_count), 1)
    drawn = np.flatnonzero(np.random.default_rng(0).random(row_count) < probabilities)
    weights = size / row_count / probabilities[drawn]
    if not _has_full_rank(X[drawn] @ to_basis):
        return None
    residual = y - X @ solve_rows(X[drawn] * weights[:, None], y[drawn] * weights, size / row_count)[0]
    band_size = _MIN_BAND_ROWS + _BAND_ROWS_PER_COLUMN * k
    if is_penalized:
        band_size += int(_BAND_WIDTH * row_count * math.sqrt((1 - tilt**2) / 4 * k / size))
    else:
        residual = _refine_residual(X, to_basis, residual, norms, tilt)

    distances = np.abs(residual) / norms
    is_retained = _select_nearest(distances, band_size)
    while is_retained.mean() < 0.6:
        wrong_count = row_count
        if _has_full_rank(X[is_retained] @ to_basis):
            signs = np.sign(residual) * ~is_retained
            members = np.array([signs > 0, signs < 0], dtype=float)
            rows, response = np.vstack([X[is_retained], members @ X]), np.append(y[is_retained], members @ y)
            coef, result = solve_rows(rows, response, 1.0)
            has_wrong_sign = ((y - X @ coef) * signs <= 0) & ~is_retained
            if not (wrong_count := int(np.count_nonzero(has_wrong_sign))):
                return result, is_retained
        if wrong_count > band_size // 4:
            band_size *= 3
            is_retained |= _select_nearest(distances, band_size)
        else:
            is_retained |= has_wrong_sign
    return None


def _select_nearest(distances: Array, count: int) -> Mask:
    count = min(count, len(distances) - 1)
    return distances <= np.partition(distances, count)[count]


def _has_full_rank(rows: Array) -> bool:
    return bool(np.linalg.eigvalsh(rows.T @ rows)[0] > _MIN_PIVOT**2)


def _refine_residual(X: Array, to_basis: Array, residual: Array, norms: Array, tilt: float) -> Array:
    """Take Newton steps, with a Hessian from the density of the small residuals, until few signs change."""
    row_count, k = X.shape
    count = max(int(row_count * (1 - abs(tilt)) / 20), _BAND_ROWS_PER_COLUMN * k)
    for _ in range(_MAX_NEWTON_STEPS):
        distances = np.abs(residual) / norms
        is_near = _select_nearest(distances, count)
        rows, signs = X[is_near] @ to_basis, np.sign(residual)
        hessian = (rows.T / norms[is_near]) @ rows
        hessian += 1e-6 * np.trace(hessian) * np.eye(k)
        step = np.linalg.solve(hessian, (signs + tilt) @ X @ to_basis) * distances[is_near].max()
        change = X @ (to_basis @ step)
        for _ in range(4):
            proposal = residual - change
            if (np.abs(proposal) - np.abs(residual) - tilt * change).sum() < 0:
                break
            change /= 4
        else:
            break
        residual = proposal
        if np.count_nonzero(np.sign(residual) != signs) < _BAND_ROWS_PER_COLUMN * k / 2:
            break
    return residual
