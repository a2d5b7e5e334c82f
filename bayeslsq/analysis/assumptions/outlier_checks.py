"""The check for influential outliers, under normal and under Laplace noise."""

from functools import partial
from typing import Any

import numpy as np
from scipy.special import stdtr

from bayeslsq.analysis.assumptions.check_result import SIGNIFICANCE_LEVEL, CheckResult, build_check_result
from bayeslsq.analysis.assumptions.distribution_checks import format_robust_noise
from bayeslsq.analysis.assumptions.remedies import Remedies, join_remedies
from bayeslsq.analysis.assumptions.residuals import Residuals
from bayeslsq.messages import Message
from bayeslsq.solvers.sparse_matrix import select_rows
from bayeslsq.types import Array, Indices

MIN_COEFFICIENT_SHIFT = 0.5  # in standard errors
MIN_SIGMA_RATIO = 1.05
MIN_LAPLACE_SIGMA_RATIO = 1.2  # the width of the intervals is proportional to sqrt(sigma)
_DATA_ERROR_REMEDY = "Check those rows for data errors"


def check_outliers(residuals: Residuals, remedies: Remedies) -> CheckResult:
    """Flag significant outliers whose removal changes the coefficients or sigma."""
    if residuals.laplace_scale is not None:
        result = _check_leverage_outliers(residuals, remedies, residuals.laplace_scale)
        return (
            result
            if result.status == "violated"
            else _check_scale_outliers(residuals, remedies, residuals.laplace_scale)
        )
    p_value, outlier_indices = _find_studentized_outliers(residuals)
    e, Q = residuals.errors[outlier_indices], select_rows(residuals.basis, outlier_indices)
    coef_change = np.zeros(Q.shape[1])
    if 0 < len(e) < len(coef_change):  # the same solution, from the smaller of the two systems
        coef_change = np.linalg.lstsq(np.eye(len(e)) - Q @ Q.T, e, rcond=1e-8)[0] @ Q
    elif len(e):
        coef_change = np.linalg.lstsq(np.eye(len(coef_change)) - Q.T @ Q, e @ Q, rcond=1e-8)[0]
    rss = residuals.errors @ residuals.errors
    deleted_rss = max(rss - e @ e - coef_change @ (e @ Q), 1e-12 * rss)
    deleted_sigma = np.sqrt(deleted_rss / (residuals.dof - len(outlier_indices)))
    shift, ratio = np.linalg.norm(coef_change) / deleted_sigma, np.sqrt(rss / residuals.dof) / deleted_sigma
    effect = f"move the fit by up to {shift:,.1f} standard errors, and sigma by a factor of {ratio:,.2f}"
    if ratio > 1e4:
        effect = "account for nearly all of the residual variance"
    return build_check_result(
        p_value,
        bool(shift >= MIN_COEFFICIENT_SHIFT or ratio >= MIN_SIGMA_RATIO),
        "No residual is a significant outlier",
        f"Outlying row(s) {residuals.rows.format_labels(outlier_indices)} {effect}",
        partial(_format_remedy, residuals, remedies, outlier_indices),
        **_build_plot_data(residuals, residuals.standardized, outlier_indices),
    )


def _describe_exclusion(residuals: Residuals, remedies: Remedies, indices: Indices) -> tuple[str, Message]:
    return "To compare with the fit without them", remedies.format_excluded_rows(
        residuals.rows.positions[indices]
    )


def _format_remedy(residuals: Residuals, remedies: Remedies, indices: Indices, *advice: str) -> Message:
    noise = format_robust_noise(residuals, remedies)
    last = ("If they are valid", noise) if noise else _describe_exclusion(residuals, remedies, indices)
    return join_remedies(_DATA_ERROR_REMEDY, *advice, last)


def _find_studentized_outliers(residuals: Residuals) -> tuple[float, Indices]:
    """Apply Bonferroni's test to the largest studentized residual, remove it, and repeat.

    This is Rosner's procedure, which detects outliers that mask each other by inflating sigma. Return the
    smallest p-value and the indices of the outliers.
    """
    order = np.argsort(-np.abs(residuals.standardized))
    e, steps = residuals.errors[order], np.arange(residuals.dof // 5)
    sums, squares = (np.cumsum(values[::-1])[::-1][steps] for values in (e, e**2))
    # Outliers of one sign shift the mean of the remaining residuals.
    means = np.append(0, sums[1:] / (len(e) - steps[1:]))
    rss_reductions = (e[steps] - means) ** 2 * residuals.leverage_correction[order[steps]]
    dof = residuals.dof - 1 - steps
    remaining_rss = np.maximum(squares - means * sums - rss_reductions, 1e-12 * squares[0])
    t = np.sqrt(rss_reductions * dof / remaining_rss)
    candidates = np.flatnonzero((t > 3) | (steps == 0))
    test_counts = (residuals.is_testable.sum() - candidates) * np.where(candidates, 2, 1)
    p_values = 2 * stdtr(dof[candidates], -t[candidates]) * test_counts
    return float(p_values.min()), order[: candidates[p_values < SIGNIFICANCE_LEVEL].max(initial=-1) + 1]


def _check_leverage_outliers(residuals: Residuals, remedies: Remedies, scale: float) -> CheckResult:
    """Flag outliers of high leverage, to which least absolute deviations is not robust."""
    has_high_leverage = residuals.is_testable & (residuals.leverage > max(0.2, 3 * residuals.leverage.mean()))
    scaled_errors = residuals.least_squares_errors * np.sqrt(residuals.leverage_correction) / scale
    tail_probabilities = _compute_laplace_tail(scaled_errors, residuals.dof)
    p_values = np.where(has_high_leverage, tail_probabilities * has_high_leverage.sum(), 1)
    outlier_indices = np.flatnonzero(p_values < SIGNIFICANCE_LEVEL)
    return build_check_result(
        p_values.min(),
        True,
        "No row of high leverage is an outlier",
        f"Row(s) {residuals.rows.format_labels(outlier_indices)} are outliers of high leverage",
        lambda: join_remedies(
            _DATA_ERROR_REMEDY,
            "Laplace noise is not robust to outliers of high leverage",
            _describe_exclusion(residuals, remedies, outlier_indices),
        ),
        **_build_plot_data(residuals, scaled_errors / np.sqrt(2), outlier_indices),
    )


def _check_scale_outliers(residuals: Residuals, remedies: Remedies, scale: float) -> CheckResult:
    """Flag outliers that inflate sigma, which is the mean absolute residual, and so widen every interval."""
    assert residuals.lad_errors is not None
    scaled_errors = residuals.lad_errors / scale
    p_values = _compute_laplace_tail(scaled_errors, residuals.dof) * residuals.dof
    outlier_indices = np.flatnonzero(p_values < SIGNIFICANCE_LEVEL)
    outlier_indices = outlier_indices[np.argsort(-np.abs(scaled_errors[outlier_indices]))]
    magnitudes = residuals.free_lad_magnitudes
    remaining_mean = magnitudes[: len(magnitudes) - len(outlier_indices)].mean()
    ratio = magnitudes.mean() / max(remaining_mean, 1e-12 * magnitudes.mean())
    effect = "account for nearly all of sigma" if ratio > 1e6 else f"raise sigma by a factor of {ratio:,.2f}"
    return build_check_result(
        p_values.min(),
        bool(ratio >= MIN_LAPLACE_SIGMA_RATIO),
        "No residual is a significant outlier under Laplace noise",
        f"Outlying row(s) {residuals.rows.format_labels(outlier_indices)} {effect}",
        partial(
            _format_remedy,
            residuals,
            remedies,
            outlier_indices,
            "Under Laplace noise only the mode is robust to them: they widen every interval",
        ),
        **_build_plot_data(residuals, scaled_errors / np.sqrt(2), outlier_indices),
    )


def _compute_laplace_tail(scaled_errors: Array, dof: int) -> Array:
    """Return the two-sided tail probabilities, integrated over the uncertainty in the scale."""
    return (1 + 2 * np.abs(scaled_errors) / dof) ** (-dof / 2)


def _build_plot_data(residuals: Residuals, values: Array, outlier_indices: Indices) -> dict[str, Any]:
    labels = list(residuals.rows.labels[outlier_indices[:5]])
    return {"x": residuals.leverage, "y": values, "outlier_indices": outlier_indices, "labels": labels}
