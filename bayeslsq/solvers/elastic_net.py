"""The exact elastic net with bounds, of which the lasso and bounded least squares are special cases.

It minimizes |y - X coef|**2 / 2 + sum(l1 |coef|) + sum(l2 coef**2) / 2, for penalties and bounds by column.
Every solution is verified against the optimality conditions on X itself.
"""

from typing import Any

import numpy as np
from scipy.linalg import lapack

from bayeslsq.errors import BayeslsqError
from bayeslsq.messages import STANDARDIZE_OPTION
from bayeslsq.solvers.dual_newton import DualProblem
from bayeslsq.solvers.orthogonal_columns import compute_column_norms
from bayeslsq.solvers.rank import has_cone_null_vector
from bayeslsq.types import Array, Indices

RELATIVE_TOLERANCE = 2e-14  # of a gradient, relative to the magnitudes of its summands
_ITERATIONS_PER_CALL = 50  # a kernel cannot be interrupted, so it returns regularly
_WIDE_BATCH_SIZE = 14  # weights that share a working set, and one pass over X for their verification
# A column joins the working set if predicted to enter at this fraction of the penalty.
_SCREENING_MARGIN = 0.85
_MAX_KERNEL_FACTORIZATION = 250  # a larger active set is factored again by LAPACK


class ElasticNetSolver:
    """A solver for one X, y and `bounds`, in which each solve is warm-started from the previous solution.

    `bounds` has a row of lower and a row of upper bounds. By default there are none.
    """

    def __init__(self, X: Array, y: Array, bounds: Array | None = None) -> None:
        (row_count, count), self.X, self.y, self._has_bounds = X.shape, X, y, bounds is not None
        self.bounds = (
            np.repeat([[-np.inf], [np.inf]], count, axis=1) if bounds is None else np.array(bounds, order="C")
        )
        self.coef = np.zeros(count) if bounds is None else np.zeros(count).clip(*bounds)
        self._column_norms, self._y_norm = compute_column_norms(X), np.sqrt(y @ y)
        # Wide data are solved on a working set of columns, which avoids a p x p matrix.
        self._gram = X.T @ X if count <= max(2 * row_count, 100) else None
        self._correlations = (y - X @ self.coef if self.coef.any() else y) @ X
        self._active = np.zeros(0, dtype=np.intp)
        self._factor: Array | None = None  # of the active columns' Gram matrix, if known
        self._l1 = self._l2 = np.zeros(count)  # the penalties at a weight of 1
        self._weight, self._correlation_slopes = 1.0, np.zeros(count)

    def solve_at_penalties(self, l1: Array, l2: Array) -> Array:
        """Return the solution."""
        return self.solve_path(np.ones(1), l1, l2)[0]

    def solve_path(self, weights: Array, l1: Array, l2: Array) -> Array:
        """Return one solution per row, for the penalties times each of `weights`. Descending is fastest."""
        self._l1, self._l2, start = l1, l2, 0
        if len(weights) == 1 and self._count_optimal(weights, self.coef[None], self._correlations[None]):
            self._weight = weights[0]
            return self.coef[None] + 0.0
        max_count = len(weights) if self._gram is not None else _WIDE_BATCH_SIZE
        path, count, is_dual_allowed = np.empty((len(weights), len(l1))), max_count, True
        can_use_dual = self._gram is None and bool(l2.all() and weights.all())
        for _ in range(1000 + 4 * len(weights) + len(l1)):
            batch = weights[start : start + count]
            if uses_dual := can_use_dual and is_dual_allowed and len(self._active) > 2 * len(self.y) + 50:
                batch, problem = (
                    batch[:1],
                    DualProblem(self.X, self.y, batch[0] * l1, batch[0] * l2, self.bounds),
                )
                (coef, self._active), self._factor = problem.solve_from(self.coef), None
                coefs, fitted = coef[None], (self.X @ coef)[None]
            else:
                coefs, fitted = self._run_kernel(batch)
            correlations = (self.y - fitted) @ self.X
            optimal_count = self._count_optimal(batch, coefs, correlations)
            self._restart_path(min(optimal_count, len(batch) - 1), batch, coefs, correlations)
            np.add(
                coefs[:optimal_count], 0.0, out=path[start : start + optimal_count]
            )  # converts -0.0 to 0.0
            if (start := start + optimal_count) == len(weights):
                return path
            count = min(4 * optimal_count, max_count) or 1
            # Any rounding error that the dual route leaves is left to the kernel.
            is_dual_allowed = optimal_count > 0 or (is_dual_allowed and not uses_dual)
        raise BayeslsqError(
            t"The penalized or bounded fit cannot be solved to full accuracy: the columns are too nearly "
            t"dependent. Remove some, center the variables before taking powers, or use a larger penalty or "
            t"{STANDARDIZE_OPTION}."
        )

    def _restart_path(self, index: int, weights: Array, coefs: Array, correlations: Array) -> None:
        """Make row `index` of a batch the current point."""
        self.coef, self._correlations, self._weight = coefs[index], correlations[index], weights[index]
        if index < len(weights) - 1:
            is_free = ((self.coef != 0) | (self._l1 == 0)) & (self.coef != self.bounds).all(axis=0)
            self._active, self._factor = np.flatnonzero(is_free), None
        if self._gram is None and weights[previous := max(index - 2, 0)] != self._weight:
            change = self._correlations - correlations[previous]
            self._correlation_slopes = change / (self._weight - weights[previous])

    def _compute_tolerances(self, weights: Any, coef: Array, indices: Indices | slice = slice(None)) -> Array:
        """Return the rounding error of the gradient at `indices`, which include the nonzero coefficients."""
        magnitudes, norms = np.abs(coef), self._column_norms[indices]
        data_term = np.multiply.outer(self._y_norm + magnitudes @ norms, norms)
        return RELATIVE_TOLERANCE * (data_term + weights * self._l2[indices] * magnitudes)

    def _compute_descent_rates(
        self, weights: Any, coef: Array, correlations: Array, indices: Indices | slice = slice(None)
    ) -> tuple[Array, Array]:
        """Return the objective's rate of decrease as each coefficient falls, and as it rises."""
        l1 = weights * self._l1[indices]
        gradient = correlations - weights * self._l2[indices] * coef - l1 * np.sign(coef)
        kinks = l1 * (coef == 0)
        falling, rising = -gradient - kinks, gradient - kinks
        if self._has_bounds:
            falling[coef == self.bounds[0, indices]] = rising[coef == self.bounds[1, indices]] = -np.inf
        return falling, rising

    def _count_optimal(self, weights: Array, coefs: Array, correlations: Array) -> int:
        """Return the number of leading rows of `coefs` that satisfy the optimality conditions."""
        indices: Indices | slice = slice(None)
        if self._gram is None:
            is_suspect = ~(np.abs(correlations) <= weights[:, None] * self._l1) | (coefs != 0)
            indices = np.flatnonzero(is_suspect.any(axis=0))
        weights, coefs = weights[:, None], coefs[:, indices]
        rates = np.maximum(*self._compute_descent_rates(weights, coefs, correlations[:, indices], indices))
        is_optimal = (rates <= 2 * self._compute_tolerances(weights, coefs, indices)).all(axis=1)
        return len(is_optimal) if is_optimal.all() else int(is_optimal.argmin())

    def _select_working_set(self, weights: Array) -> Indices:
        """Return the active columns, followed by those that are most likely to enter at `weights`."""
        weight, correlations = weights[-1], self._correlations
        if len(weights) > 1:
            correlations = correlations + self._correlation_slopes * (weight - self._weight)
            weight *= _SCREENING_MARGIN
        excess = np.maximum(*self._compute_descent_rates(weight, self.coef, correlations))
        excess[self._active] = 0
        candidates, max_count = np.flatnonzero(excess > 0), 100 + len(self._active)
        if len(candidates) > max_count:
            norms = np.hypot(self._column_norms[candidates], np.sqrt(weight * self._l2[candidates]))
            candidates = candidates[np.argpartition(-excess[candidates] / norms, max_count)[:max_count]]
        return np.append(self._active, candidates)

    def _run_kernel(self, weights: Array) -> tuple[Array, Array]:
        """Return the solutions on a working set of columns, and their fitted values, as a row per weight."""
        from bayeslsq.solvers.active_set import run_active_set_path

        indices: Indices | slice = slice(None)
        X, gram, size, has_l2 = self.X, self._gram, len(self._active), bool(self._l2.any())
        if gram is None:
            X = X[:, indices := self._select_working_set(weights)]
            gram = X.T @ X
        capacity = len(gram) if has_l2 else max(min(len(gram), len(self.y) + 2), size)
        active, factor = np.arange(capacity), np.empty((capacity, capacity))
        if self._gram is not None:
            active[:size] = self._active
        if is_factored := self._factor is not None and not has_l2:
            factor[:size, :size] = self._factor
        coef, correlations = self.coef[indices].copy(), self._correlations[indices].copy()
        penalties = np.array([self._l1[indices], self._l2[indices]])
        bounds = np.ascontiguousarray(self.bounds[:, indices])
        solutions = np.empty((len(weights), len(gram)))
        start = 0
        while start < len(weights):
            if size and not is_factored:
                block = gram.take(active[:size], axis=0).take(active[:size], axis=1)
                block.flat[:: size + 1] += weights[start] * penalties[1, active[:size]]
                factor[:size, :size], status = lapack.dpotrf(block.T, lower=True, overwrite_a=True)
                size *= not status  # the kernel can start from an empty active set at any feasible point
            is_single = has_l2 and size > _MAX_KERNEL_FACTORIZATION
            batch = slice(
                start, start := start + (1 if is_single else min(4_000_000 // (gram.size + 1) + 1, 25))
            )
            tolerances = self._compute_tolerances(weights[batch.start], coef, indices)
            problem = (gram, penalties, bounds, tolerances, weights[batch].copy())
            size = run_active_set_path(
                *problem, correlations, coef, factor, active, size, _ITERATIONS_PER_CALL, solutions[batch]
            )
            is_factored = not has_l2
        self._factor = None if has_l2 else factor[:size, :size]
        if isinstance(indices, slice):
            self._active = active[:size]
            return solutions, solutions @ X.T
        self._active, coefs = indices[active[:size]], np.tile(self.coef, (len(weights), 1))
        coefs[:, indices] = 0
        fixed_fit = self.X @ coefs[0] if coefs[0].any() else 0.0  # of the coefficients at a nonzero bound
        coefs[:, indices] = solutions
        return coefs, solutions @ X.T + fixed_fit

    def is_unique(self) -> bool:
        """Return whether the last solution is unique.

        It is not if the coefficients that can move at no first-order cost have a feasible null vector.
        """
        rates = np.array(self._compute_descent_rates(self._weight, self.coef, self._correlations))
        can_move = (rates >= -100 * self._compute_tolerances(self._weight, self.coef)) & (self._l2 == 0)
        is_one_sided, is_free = can_move[0] != can_move[1], can_move[0] & can_move[1]
        # The kernel keeps the active columns independent, and an absolute penalty keeps them well apart.
        is_independent = self._l1[is_free].all() and is_free[self._active].sum() == is_free.sum()
        if is_independent and not is_one_sided.any():
            return True
        free, norms = self.X[:, is_free], self._column_norms[is_free]
        if not is_independent and (
            not norms.all() or np.linalg.matrix_rank(free / norms, 1e-10) < len(norms)
        ):
            return False
        return not has_cone_null_vector(
            free, self.X[:, is_one_sided] * np.where(can_move[1], 1, -1)[is_one_sided]
        )
