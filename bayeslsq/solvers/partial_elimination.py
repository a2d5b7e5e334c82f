"""Elimination of the unpenalized columns from a least-squares system, and back substitution."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from bayeslsq.types import Array, Mask


@dataclass(frozen=True)
class Elimination:
    """|b - A coef|**2 = |target - triangle coef[free] - coupling coef[~free]|**2 + |y - X coef[~free]|**2.

    The first term can be minimized to zero or integrated out, so coef[~free] depends only on `X` and `y`.
    """

    free: Mask
    triangle: Array
    coupling: Array
    target: Array
    X: Array
    y: Array

    def solve_triangle(self, right_side: Array) -> Array:
        """Solve `triangle` @ x = `right_side`."""
        return lapack.dtrtrs(self.triangle, right_side)[0] if right_side.size else right_side

    def restore_free_coefficients(self, penalized_coef: Array) -> Array:
        """Return all coefficients along the last axis, with the free ones optimal given `penalized_coef`."""
        coef = np.empty((*penalized_coef.shape[:-1], len(self.free)))
        count = len(self.triangle)
        coef[..., slice(count, None) if self.free[:count].all() else ~self.free] = penalized_coef
        coef[..., self.free] = self.solve_triangle((self.target - penalized_coef @ self.coupling.T).T).T
        return coef


def eliminate_columns(A: Array, b: Array, free: Mask) -> Elimination:
    """Eliminate the `free` columns, which must be linearly independent."""
    free_count = int(np.count_nonzero(free))
    if np.count_nonzero(free[:free_count]) == free_count and is_upper_triangular(A[:, :free_count]):
        return Elimination(
            free,
            A[:free_count, :free_count],
            A[:free_count, free_count:],
            b[:free_count],
            A[free_count:, free_count:],
            b[free_count:],
        )
    householder_vectors, tau = lapack.dgeqrf(A[:, free], lwork=64 * free_count)[:2]
    remaining = np.column_stack([A[:, ~free], b])
    remaining = lapack.dormqr("L", "T", householder_vectors, tau, remaining, 64 * remaining.shape[1] + 5000)[
        0
    ]
    return Elimination(
        free,
        np.triu(householder_vectors[:free_count]),
        remaining[:free_count, :-1],
        remaining[:free_count, -1],
        remaining[free_count:, :-1],
        remaining[free_count:, -1],
    )


def is_upper_triangular(A: Array) -> bool:
    """Return whether every entry of `A` below its diagonal is 0."""
    return not (A[1:].size and lapack.dlantr("M", A[1:].T, uplo="U"))


def append_penalty_rows(A: Array, b: Array, columns: Mask, weight: float | Array) -> tuple[Array, Array]:
    """Return the system augmented so that its sum of squares includes (weight * coef)**2 for `columns`."""
    column_indices = np.flatnonzero(columns)
    if len(column_indices) == 0:
        return A, b
    penalty_rows = np.zeros((len(column_indices), A.shape[1]))
    penalty_rows[np.arange(len(column_indices)), column_indices] = weight
    return np.vstack([A, penalty_rows]), np.append(b, np.zeros(len(column_indices)))
