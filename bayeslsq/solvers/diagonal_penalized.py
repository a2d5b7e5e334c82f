"""The exact elastic net for a system whose leading columns are diagonal, at a cost linear in their number.

Given the other coefficients, each diagonal one has a closed form. What remains is a convex, piecewise
quadratic function of the others, which Newton's method minimizes in finitely many steps.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from bayeslsq.solvers.elastic_net import RELATIVE_TOLERANCE, ElasticNetSolver
from bayeslsq.solvers.orthogonal_columns import compute_column_norms
from bayeslsq.solvers.partial_diagonalization import PartialDiagonalization
from bayeslsq.types import Array

_MAX_STEPS, _MAX_HALVINGS = 60, 60
_MIN_CURVATURE = 1e-10  # in a Newton step, relative to a column's: absolute penalties can leave none


class _Point(NamedTuple):
    coef: Array  # the diagonal coefficients, and then the others
    residual: Array
    objective: float


class DiagonalPenalizedSolver:
    """Minimizes |y - X coef|**2 / 2 + sum(l1 |coef|) + sum(l2 coef**2) / 2. Each call is warm-started."""

    def __init__(self, system: PartialDiagonalization) -> None:
        stacked = np.vstack([system.upper, system.lower])
        self._values, self._Z, self._y = system.values, stacked[:, :-1], stacked[:, -1]
        self._size, self._others = len(system.values), np.zeros(self._Z.shape[1])
        self._norms = np.append(system.values, compute_column_norms(self._Z))

    def solve_at_penalties(self, l1: Array, l2: Array) -> tuple[Array, bool] | None:
        """Return a verified solution and whether it is proved to be unique, or None on failure."""
        size, point = self._size, self._evaluate_point(self._others, l1, l2)
        squares = self._values**2 + l2[:size]
        other_squares = np.where(self._norms > 0, self._norms**2, 1)[size:]
        for _ in range(_MAX_STEPS):
            coef, residual, _ = point
            gradient = np.append(self._values * residual[:size], residual @ self._Z) - l2 * coef
            scale = np.linalg.norm(self._y) + np.abs(coef) @ self._norms
            tolerances = RELATIVE_TOLERANCE * (scale * self._norms + l2 * np.abs(coef))
            is_zero = (coef == 0) & (l1 > 0)
            violations = np.abs(gradient - l1 * np.sign(coef)) - l1 * is_zero
            curvatures = np.where(is_zero[:size], 1, l2[:size] / np.where(squares > 0, squares, 1))
            if (violations <= tolerances).all():
                self._others, is_tied = coef[size:], is_zero & (l2 == 0) & (violations > -100 * tolerances)
                factor = self._factorize_curvature(curvatures, l2[size:]) / np.sqrt(other_squares + l2[size:])
                has_full_rank = (
                    np.linalg.matrix_rank(factor[:, ~is_zero[size:]], 1e-10) == (~is_zero[size:]).sum()
                )
                return coef + 0.0, bool(
                    has_full_rank and squares[~is_zero[:size]].all() and not is_tied.any()
                )
            factor = self._factorize_curvature(curvatures, l2[size:] + _MIN_CURVATURE * other_squares)
            target = _solve_newton_model(factor, coef[size:], gradient[size:], l1[size:])
            point = self._search_line(point, target, l1, l2)
        return None

    def _evaluate_point(self, others: Array, l1: Array, l2: Array) -> _Point:
        size, residual = self._size, self._y - self._Z @ others
        products, squares = self._values * residual[:size], self._values**2 + l2[:size]
        leading = (products - products.clip(-l1[:size], l1[:size])) / np.where(squares > 0, squares, 1)
        residual[:size] -= self._values * leading
        coef = np.append(leading, others)
        return _Point(
            coef, residual, float(residual @ residual + l2 @ coef**2) / 2 + float(l1 @ np.abs(coef))
        )

    def _factorize_curvature(self, curvatures: Array, l2: Array) -> Array:
        weighted = self._Z[: self._size] * np.sqrt(curvatures)[:, None]
        return np.linalg.qr(np.vstack([weighted, self._Z[self._size :], np.diag(np.sqrt(l2))]), mode="r")

    def _search_line(self, point: _Point, target: Array, l1: Array, l2: Array) -> _Point:
        """Return the first point, halving the step to `target`, that is lower or is on the same piece."""
        start, signs = point.coef[self._size :], np.sign(point.coef[: self._size])
        for _ in range(_MAX_HALVINGS):
            candidate = self._evaluate_point(target, l1, l2)
            is_same_piece = ((np.sign(candidate.coef[: self._size]) == signs) | (l1[: self._size] == 0)).all()
            if is_same_piece or candidate.objective < point.objective:
                break
            target = (start + target) / 2
        return candidate


def _solve_newton_model(factor: Array, coef: Array, gradient: Array, l1: Array) -> Array:
    """Minimize |factor (new - coef)|**2 / 2 - gradient (new - coef) + sum(l1 |new|)."""
    whitened = solve_triangular(factor, gradient, trans="T", check_finite=False)
    if not l1.any():
        return coef + solve_triangular(factor, whitened, check_finite=False)
    return ElasticNetSolver(factor, factor @ coef + whitened).solve_at_penalties(l1, np.zeros(len(l1)))
