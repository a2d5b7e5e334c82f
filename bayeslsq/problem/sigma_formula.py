"""Bind `sigma_formula` to the rows: its center, its whitening and its prior."""

import numpy as np
from scipy.linalg import solve_triangular

from bayeslsq.data.columns.rows import Rows
from bayeslsq.data.reduction.dataset import Dataset, limit_blas_threads
from bayeslsq.errors import BayeslsqError, format_names
from bayeslsq.messages import format_option
from bayeslsq.noise.protocol import NoiseModel
from bayeslsq.noise.varying_scale import PRIOR_SD, VaryingScale, get_base_noise
from bayeslsq.solvers.rank import compute_span
from bayeslsq.types import Array

_MAX_LOG_EXTRAPOLATION = 300.0  # beyond this, the square of sigma can overflow


def get_sigma_matrix(rows: Rows) -> Array:
    """Return the columns of `sigma_formula`, for rows that have them."""
    assert rows.auxiliary.sigma_matrix is not None
    return rows.auxiliary.sigma_matrix


def apply_sigma_formula(data: Dataset, noise: NoiseModel, learns_sigma: bool) -> NoiseModel:
    """Return `noise` with the scales of the dataset's `sigma_formula`, if it has one."""
    noise = get_base_noise(noise)
    return _build_varying_scale(data, noise, learns_sigma) if data.design.structure.sigma_columns else noise


@limit_blas_threads
def _build_varying_scale(data: Dataset, noise: NoiseModel, learns_sigma: bool) -> VaryingScale:
    rows, columns = data.get_rows("sigma_formula"), data.design.structure.sigma_columns
    Z = get_sigma_matrix(rows)
    frequencies = np.ones(len(rows)) if rows.frequencies is None else rows.frequencies
    roots = np.sqrt(frequencies / data.n)[:, None]
    mean = np.average(Z, axis=0, weights=frequencies)
    factor = np.linalg.qr(roots * np.column_stack([np.ones(len(Z)), Z - mean]), mode="r")
    _require_independent(factor, mean, columns)
    # Each row's centered log scale has a prior precision in proportion to its leverage. That depends on no
    # unit or coding, and gives every level of a factor about the same prior, however rare it is.
    basis = solve_triangular(factor[1:, 1:], (Z - mean).T, trans="T").T
    leverages = (1 + np.einsum("ij,ij->i", basis, basis))[:, None] * roots**2
    prior_factor = np.linalg.qr(np.sqrt(leverages) * (Z - mean), mode="r") / PRIOR_SD
    center = mean if learns_sigma else np.zeros(len(mean))
    triangle = factor[1:, 1:] if learns_sigma else np.linalg.qr(roots * Z, mode="r")
    return VaryingScale(noise, columns, center, solve_triangular(triangle, np.eye(len(mean))), prior_factor)


def _require_independent(factor: Array, mean: Array, columns: tuple[str, ...]) -> None:
    uncentered = factor + np.outer(factor[:, 0], np.append(0, mean))
    span = compute_span(uncentered, np.zeros(len(factor)), np.ones(len(mean) + 1, dtype=bool), True)
    if span.rank <= len(columns):
        names = format_names([columns[index - 1] for index in span.dependent if index])
        raise BayeslsqError(
            t"In {format_option('sigma_formula')}, column(s) {names} are constant or linearly dependent. "
            t"Remove {len(columns) + 1 - span.rank} of them."
        )


def compute_reported_sigma(noise: VaryingScale, typical_sigma: Array | float, coefficients: Array) -> Array:
    """Return the scale at z = 0, given that at `noise.center`. The last axis of `coefficients` is z's."""
    log_ratios = coefficients @ noise.center
    if np.abs(log_ratios).max() > _MAX_LOG_EXTRAPOLATION:
        raise BayeslsqError(
            t"sigma is the scale where the columns of {format_option('sigma_formula')} are 0, which is so "
            t"far from the data that it overflows. Center them, as in center(x)."
        )
    return typical_sigma * np.exp(-log_ratios)
