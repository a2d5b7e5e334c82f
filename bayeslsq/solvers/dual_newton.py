"""The elastic net with far more nonzero coefficients than rows, by Newton's method on its dual.

The dual is piecewise quadratic in the residual, so a step solves a system with one equation per row.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lu_factor, lu_solve

from bayeslsq.types import Array, Indices, Mask

_MAX_STEPS = 200


@dataclass(frozen=True)
class DualProblem:
    """The problem of `ElasticNetSolver`, with every entry of `l2` positive."""

    X: Array
    y: Array
    l1: Array
    l2: Array
    bounds: Array

    def solve_from(self, coef: Array) -> tuple[Array, Indices]:
        """Return the solution, starting from `coef`, and the indices of those that are off a breakpoint."""
        residual = self.y - self.X @ coef
        coef, is_active, objective = self._solve_given_residual(residual)
        for _ in range(_MAX_STEPS):
            scaled = self.X[:, is_active] / np.sqrt(self.l2[is_active])
            gradient, step_length = self.y - self.X @ coef - residual, 1.0
            step = np.linalg.solve(scaled @ scaled.T + np.eye(len(scaled)), gradient)
            while True:
                new_coef, is_new_active, new_objective = self._solve_given_residual(
                    residual + step_length * step
                )
                is_same_piece = (is_new_active == is_active).all() and (new_coef * coef >= 0).all()
                if is_same_piece or new_objective <= objective - 1e-4 * step_length * (gradient @ step):
                    break
                step_length /= 2
            residual += step_length * step
            coef, is_active, objective = new_coef, is_new_active, new_objective
            if is_same_piece and np.abs(step).max() <= 1e-9 * np.abs(residual).max():
                break
        self._refine_coefficients(coef, active := np.flatnonzero(is_active))
        return coef, active

    def _solve_given_residual(self, residual: Array) -> tuple[Array, Mask, float]:
        """Return the coefficients for a dual point, which are off a breakpoint, and the dual objective."""
        correlations, l1, l2 = residual @ self.X, self.l1, self.l2
        unclipped = (correlations - correlations.clip(-l1, l1)) / l2
        coef = unclipped.clip(*self.bounds)
        conjugate = correlations @ coef - l1 @ np.abs(coef) - l2 @ coef**2 / 2
        objective = residual @ (residual / 2 - self.y) + conjugate
        return coef, (coef == unclipped) & (np.abs(correlations) >= l1), float(objective)

    def _refine_coefficients(self, coef: Array, active: Indices) -> None:
        """Take Newton steps on `coef`, which loses digits when computed from the dual point."""
        roots = np.sqrt(self.l2[active])
        scaled, slopes = self.X[:, active] / roots, np.copysign(self.l1, coef)[active]
        factor = lu_factor(scaled @ scaled.T + np.eye(len(scaled)), check_finite=False)
        for _ in range(3):
            residual, values = self.y - self.X @ coef, coef[active]
            gradient = residual @ scaled - slopes / roots - roots * values
            values += (gradient - lu_solve(factor, scaled @ gradient) @ scaled) / roots
            coef[active] = np.where(values * slopes < 0, 0.0, values).clip(*self.bounds[:, active])
