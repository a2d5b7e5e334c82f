"""Fit the flat-prior model whose residuals the assumption checks use."""

from dataclasses import replace

import numpy as np
from scipy.linalg import lapack, qr

from bayeslsq.analysis.assumptions.basis import (
    build_sparse_basis,
    check_basis_size,
)
from bayeslsq.analysis.assumptions.residuals import PURPOSE, Residuals
from bayeslsq.capabilities import PowerLoss
from bayeslsq.data.arrays import ArrayDesign
from bayeslsq.data.columns.rows import Rows
from bayeslsq.data.reduction.absorption import absorb_effects
from bayeslsq.data.reduction.covariance import whiten_rows
from bayeslsq.data.reduction.dataset import Dataset, compute_fitted_values
from bayeslsq.data.reduction.group_reduction import build_group_factors
from bayeslsq.data.reduction.in_memory_dataset import build_in_memory_dataset
from bayeslsq.data.reduction.row_blocks import RowBlocks
from bayeslsq.errors import BayeslsqError
from bayeslsq.inference.autocorrelation import estimate_autocorrelation
from bayeslsq.inference.mode.mixed_model import estimate_mixed_model
from bayeslsq.limits import CHUNK_CELLS, MAX_HELD_CELLS, check_cells
from bayeslsq.noise.protocol import NoiseModel
from bayeslsq.priors import Flat
from bayeslsq.problem.column_rank import compute_column_span
from bayeslsq.problem.resolve import resolve_problem
from bayeslsq.results.classical_fits import fit_lad
from bayeslsq.solvers.mixed.symmetric_whitening import SymmetricWhitening
from bayeslsq.solvers.rank import Span
from bayeslsq.solvers.sparse_matrix import get_sparse_entries, scale_rows, select_columns
from bayeslsq.types import Array, Mask


def compute_residuals(input_data: Dataset, noise: NoiseModel) -> Residuals:
    """Fit by least squares, or under Laplace noise by least absolute deviations."""
    if not isinstance(noise, PowerLoss):
        raise BayeslsqError(
            f"The assumptions cannot be checked under {noise.title} noise: the checks use the "
            "residuals of squared or absolute loss. Check the same formula under normal or Laplace noise."
        )
    input_data = input_data.drop_sandwich()
    rows, all_columns = input_data.get_rows(PURPOSE), resolve_problem(input_data, Flat(), noise=noise).is_flat
    span = compute_column_span(input_data, all_columns)
    if span.rank + (input_data.absorbed.rank if input_data.absorbed else 0) >= len(rows):
        raise BayeslsqError(
            f"The assumptions cannot be checked: {len(rows):,} row(s) leave no residuals after "
            f"{len(all_columns):,} coefficients. Check a model with fewer columns."
        )
    if span.fits_exactly:
        raise BayeslsqError(
            f"The assumptions cannot be checked: the columns fit {input_data.design.response!r} exactly, so "
            "there are no residuals. Look for a column that was computed from it."
        )
    data, column_mask = _expand_rows(input_data, noise), _select_independent_columns(input_data, span.rank)
    if data.design.structure.group_terms:
        if noise.degree != 2:
            raise BayeslsqError(
                f"The assumptions cannot be checked with group terms under {noise.title} noise. Check the "
                "same formula under normal noise."
            )
        return _compute_group_residuals(data, input_data, span, column_mask)
    if data.learns_autocorrelation:
        data = estimate_autocorrelation(data, column_mask, restricted=True)
    rows = data.get_rows(PURPOSE)
    basis, unwhitened_basis, disjoint_count = _build_basis(data, column_mask)
    errors, fitted = _fit_least_squares(data, basis, unwhitened_basis)
    residuals = Residuals(
        data, input_data, span, basis, fitted, errors, errors, unwhitened_basis, disjoint_count=disjoint_count
    )
    if noise.degree == 2:
        return residuals

    fitted = _compute_lad_fitted_values(input_data, column_mask, rows)
    lad_errors = whiten_rows((rows.y - fitted)[:, None], rows, None)[:, 0]
    residuals = replace(residuals, fitted=fitted, lad_errors=lad_errors)
    assert residuals.laplace_scale is not None
    # Outliers are expected under Laplace noise. Clipping keeps them from masking other violations.
    errors = lad_errors.clip(-4 * residuals.laplace_scale, 4 * residuals.laplace_scale)
    return replace(residuals, errors=errors - basis @ (errors @ basis))


def _compute_group_residuals(data: Dataset, input_data: Dataset, span: Span, column_mask: Mask) -> Residuals:
    """Fit by REML, and whiten by the symmetric root of the estimated covariance of y."""
    independent = _select_dataset_columns(data, column_mask)
    rows, has_intercept = independent.get_rows(PURPOSE), data.design.intercept
    check_basis_size(*rows.X.shape)
    solution = estimate_mixed_model(independent, is_restricted=True)
    factors, roots = build_group_factors(data.design.structure, rows), [e.root for e in solution.effects]
    whitening = SymmetricWhitening(factors, rows.weights, roots)
    origin = independent.level_reductions[0].origin * has_intercept
    columns = RowBlocks(rows, origin).build_weighted_rows()[:, int(not has_intercept) :]
    whitened = whitening.whiten_columns(columns)
    basis = np.linalg.qr(whitened[:, :-1])[0]
    errors = whitened[:, -1] - basis @ (whitened[:, -1] @ basis)
    fitted = compute_fitted_values(rows.X, solution.coef)
    residuals = Residuals(data, input_data, span, basis, fitted, errors, errors, basis)
    return replace(residuals, group_effects=solution.effects, group_whitening=whitening)


def _expand_rows(data: Dataset, noise: NoiseModel) -> Dataset:
    """Return the dataset with one row per observation, and with weights that are inverse variances."""
    input_rows = rows = data.get_rows(PURPOSE)
    if rows.frequencies is not None:
        entries = get_sparse_entries(rows.X)
        cells = int(data.n * (2 + (rows.X.shape[1] if entries is None else 2 * entries.nnz / len(rows))))
        check_cells("The repeated rows", cells, MAX_HELD_CELLS, "Check the assumptions on a sample of them.")
        rows = rows.expand_frequencies()
    if rows.weights is not None and noise.weight_exponent != 0.5:
        rows = replace(rows, weights=noise.compute_row_scales(rows.weights) ** -2)
    if rows is input_rows:
        return data
    expanded = build_in_memory_dataset(data.design, rows, None)
    return absorb_effects(expanded) if data.absorbed else expanded


def _select_independent_columns(data: Dataset, rank: int) -> Mask:
    """Return a mask of `rank` linearly independent columns that includes the intercept."""
    A, first_slope = data.system[0], int(data.design.intercept)
    column_mask = np.ones(A.shape[1], dtype=bool)
    if rank < len(column_mask):
        slope_columns = A[first_slope:, first_slope:]
        norms = np.linalg.norm(slope_columns, axis=0) + np.abs(A[0, first_slope:]) / 25
        pivots = qr(slope_columns / np.where(norms > 0, norms, 1), mode="r", pivoting=True)[1]
        column_mask[first_slope + pivots[rank - first_slope :]] = False
    return column_mask


def _build_basis(data: Dataset, column_mask: Mask) -> tuple[Array, Array, int]:
    """Return the basis after and before whitening, and `Residuals.disjoint_count`.

    Columns are centered first, to avoid cancellation in those with a large mean, such as timestamps.
    """
    rows = data.get_rows(PURPOSE)
    if get_sparse_entries(rows.X) is not None:
        if data.cov is None and not data.absorbed:
            basis, disjoint_count = build_sparse_basis(rows, column_mask, data.design.intercept)
            return (
                basis,
                basis if rows.weights is None else scale_rows(basis, rows.weights**-0.5),
                disjoint_count,
            )
        check_basis_size(*rows.X.shape)
    rows, factor = data.absorbed.transform_rows(rows) if data.absorbed else rows, data.reduction.factor.copy()
    origin, first_column = np.zeros(factor.shape[1]), int(not data.design.intercept)
    if data.design.intercept:
        origin[1:], factor[0, 1:] = factor[0, 1:] / factor[0, 0], 0
    indices = first_column + np.flatnonzero(column_mask)
    to_basis = np.zeros((len(origin), len(indices)))
    if len(indices):
        to_basis[indices] = lapack.dtrtri(np.linalg.qr(factor[:, indices], mode="r"))[0]
    basis, chunk_size = np.empty((len(rows), len(indices))), max(1, CHUNK_CELLS // len(origin))
    for start in range(0, len(rows), chunk_size):
        np.matmul(
            RowBlocks(rows, origin).build_shifted_rows(start, start + chunk_size),
            to_basis,
            out=basis[start : start + chunk_size],
        )
    return np.ascontiguousarray(whiten_rows(basis, rows, data.cov)), basis, 0


def _fit_least_squares(data: Dataset, basis: Array, unwhitened_basis: Array) -> tuple[Array, Array]:
    """Return the whitened residuals and the fitted values."""
    rows, top = data.get_rows(PURPOSE), data.reduction.factor[0]
    origin = top[-1] / top[0] if data.design.intercept else 0.0
    within_y = data.absorbed.transform_rows(rows).y if data.absorbed else rows.y
    y = whiten_rows((within_y - origin)[:, None], rows, data.cov)[:, 0]
    projections = y @ basis
    projections += (y - basis @ projections) @ basis  # one step of iterative refinement
    return y - basis @ projections, unwhitened_basis @ projections + origin + (rows.y - within_y)


def _select_dataset_columns(data: Dataset, column_mask: Mask) -> Dataset:
    if column_mask.all():
        return data
    rows, design, slope_mask = data.get_rows(PURPOSE), data.design, column_mask[int(data.design.intercept) :]
    names = tuple(design.columns[index] for index in np.flatnonzero(slope_mask))
    selected = ArrayDesign(design.response, names, design.intercept, named=True, structure=design.structure)
    return build_in_memory_dataset(selected, replace(rows, X=select_columns(rows.X, slope_mask)), None)


def _compute_lad_fitted_values(data: Dataset, column_mask: Mask, target_rows: Rows) -> Array:
    coef = np.zeros(len(column_mask))
    coef[column_mask] = fit_lad(_select_dataset_columns(data, column_mask)).values
    return compute_fitted_values(target_rows.X, coef)
