"""Least squares from the reduction, with iterative refinement on the rows if X is ill-conditioned."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import lapack, solve_triangular

from bayeslsq.data.columns.rows import Rows
from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.solvers.sparse_matrix import get_sparse_entries
from bayeslsq.types import Array


@dataclass(frozen=True)
class LeastSquares:
    """The solution, its residual sum of squares, and R with R'R = X'X after whitening."""

    coef: Array
    rss: float
    triangle: Array

    @property
    def inverse_triangle(self) -> Array:
        """A square root of the coefficients' covariance at sigma = 1."""
        return lapack.dtrtri(self.triangle)[0]


def solve_least_squares(data: Dataset) -> LeastSquares:
    """Solve the least-squares problem of `data`, whose design must have full column rank."""
    A, b = data.system
    k = A.shape[1]
    if not (data.design.intercept and len(A) > k):  # otherwise the system is already triangular
        augmented_factor = np.linalg.qr(np.column_stack([A, b]), mode="r")
        A, b = augmented_factor[:, :k], augmented_factor[:, k]
    fit = LeastSquares(lapack.dtrtrs(A[:k], b[:k])[0], float(b[k:] @ b[k:]), A[:k])
    if data.reduction.well_conditioned or data.cov is not None or not data.has_row_likelihood:
        return fit
    if not isinstance(data.source, Rows):
        return fit
    return _refine_solution(fit, data.source, data.design.intercept)


def _refine_solution(fit: LeastSquares, rows: Rows, intercept: bool) -> LeastSquares:
    """Take up to 4 Newton steps, with the gradient computed by compensated summation.

    Each step gains about as many digits as the initial solution had.
    """
    from bayeslsq.solvers.compensated_summation import (
        add_dense_residual_products,
        add_sparse_residual_products,
    )

    first_index = 0 if intercept else 1
    coef = np.append(np.zeros(first_index), fit.coef)
    weights = np.ones(len(rows)) if rows.total_weights is None else rows.total_weights
    add_products: Callable[..., None] = add_dense_residual_products
    matrix_parts: tuple[Any, ...] = (rows.X,)
    if (entries := get_sparse_entries(rows.X)) is not None:
        add_products = add_sparse_residual_products
        matrix_parts = entries.data, entries.indices.astype(np.intp), entries.indptr.astype(np.intp)
    arguments = list(map(_get_read_only_view, (*matrix_parts, rows.y, weights)))
    for _ in range(4):
        add_products(*arguments, coef, sums := np.zeros((2, len(coef) + 1)))
        gradient, rss = sums[:, :-1].sum(axis=0), float(sums[:, -1].sum())
        whitened_gradient = solve_triangular(
            fit.triangle, gradient[first_index:], trans="T", check_finite=False
        )
        step = solve_triangular(fit.triangle, whitened_gradient, check_finite=False)
        coef[first_index:] += step
        if (np.abs(step) <= 1e-9 * np.abs(coef[first_index:])).all():
            break
    return LeastSquares(
        coef[first_index:], max(rss - float(whitened_gradient @ whitened_gradient), 0.0), fit.triangle
    )


def _get_read_only_view(values: Array) -> Array:
    """Return a read-only view, so that writable and read-only inputs use one Numba specialization."""
    view = values.view()
    view.flags.writeable = False
    return view
