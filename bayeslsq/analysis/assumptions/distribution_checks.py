"""Checks of the shape of the error distribution, under normal and under Laplace noise."""

from functools import partial

import numpy as np
from scipy.special import chdtrc, ndtr

from bayeslsq.analysis.assumptions.check_result import CheckResult, build_check_result
from bayeslsq.analysis.assumptions.remedies import MEDIAN_NOISE, STUDENT_NOISE, Remedies, join_remedies
from bayeslsq.analysis.assumptions.residuals import Residuals
from bayeslsq.messages import Message
from bayeslsq.types import Array

MIN_SKEWNESS, MIN_EXCESS_KURTOSIS = 0.25, 0.5
# The coefficient of variation of |error| is 1 for Laplace errors. For normal errors it is 0.76, and the 95%
# intervals of a model with Laplace noise cover 89%.
MIN_MAGNITUDE_VARIATION = 0.9
MIN_TIE_COUNT, MIN_TIE_FRACTION = 5, 0.1
MIN_QUANTILE_SKEWNESS = 0.15


def check_distribution(residuals: Residuals, remedies: Remedies) -> CheckResult:
    """Check the distribution that the noise model assumes."""
    return (_check_normality if residuals.lad_errors is None else _check_laplace_shape)(residuals, remedies)


def check_symmetry(values: Array, remedies: Remedies, ok_text: str) -> CheckResult:
    """Test the skewness of the 20%, 50% and 80% quantiles, which a tenth of outliers barely change."""
    lower, median, upper = np.quantile(values, [0.2, 0.5, 0.8])
    skewness = (upper + lower - 2 * median) / (upper - lower) if upper > lower else 0.0
    median_noise = None if remedies.has_groups else remedies.format_arguments(MEDIAN_NOISE)
    return build_check_result(
        2 * ndtr(-abs(skewness) * np.sqrt(len(values)) / 1.3),  # under normality its sd is 1.2 / sqrt(n)
        abs(skewness) >= MIN_QUANTILE_SKEWNESS,
        ok_text,
        f"The residuals are skewed to the {'right' if skewness > 0 else 'left'}, with quantile skewness "
        f"{skewness:.2f}",
        lambda: join_remedies(
            "Transform y",
            ("To fit the median with no distribution", median_noise),
            ("To fit the mean with none", None if median_noise else remedies.format_sandwich()),
        ),
        y=values,
    )


def format_robust_noise(residuals: Residuals, remedies: Remedies) -> Message | None:
    """Name noise that resists outliers: Student's t for symmetric errors, or else the median's loss."""
    values = (
        residuals.standardized[residuals.is_testable]
        if residuals.lad_errors is None
        else residuals.lad_errors
    )
    if not remedies.allows_noise or _count_modal_values(residuals.rows.y) >= _compute_tie_threshold(
        len(values)
    ):
        return None
    if check_symmetry(values, remedies, "").status == "ok":
        return remedies.format_arguments(STUDENT_NOISE, retained=["sigma_formula"])
    return None if remedies.has_groups else remedies.format_arguments(MEDIAN_NOISE)


def _format_sandwich_remedy(remedies: Remedies, *advice: str) -> Message:
    return join_remedies(
        *advice, ("For intervals of the coefficients that assume no distribution", remedies.format_sandwich())
    )


def _check_normality(residuals: Residuals, remedies: Remedies) -> CheckResult:
    """Run D'Agostino and Pearson's omnibus test, corrected for the correlation of the residuals."""
    from scipy.stats import normaltest

    values = residuals.standardized[residuals.is_testable]
    z = (values - values.mean()) / values.std()
    skewness, excess_kurtosis = float(z**2 @ z) / len(z), float(z**2 @ z**2) / len(z) - 3
    is_skewed = skewness**2 / 6 > excess_kurtosis**2 / 24 or _has_quantile_skewness(values, np.sign(skewness))
    if is_skewed:
        shape = f"skewed to the {'right' if skewness > 0 else 'left'}"
        advice = residuals.suggest_transform(skewness > 0).capitalize()
    elif excess_kurtosis <= 0:
        shape, advice = "light-tailed", "Look for a missing factor or a bounded y"
    else:
        shape, advice = "heavy-tailed", "Look for outliers or unequal variances"

    def format_remedy() -> Message:
        if not is_skewed and excess_kurtosis > 0 and (noise := format_robust_noise(residuals, remedies)):
            return join_remedies(advice, ("To allow for heavy tails", noise))
        return _format_sandwich_remedy(remedies, advice, "Prediction intervals are affected most")

    moments_text = f"skewness {skewness:.2f}, excess kurtosis {excess_kurtosis:.2f}"
    correction = residuals.squared_correlation_sums[residuals.is_testable].mean()
    return build_check_result(
        chdtrc(2, normaltest(values).statistic / correction),
        abs(skewness) >= MIN_SKEWNESS or abs(excess_kurtosis) >= MIN_EXCESS_KURTOSIS,
        f"The residuals look normal, with {moments_text}",
        f"The residuals are {shape}, with {moments_text}",
        format_remedy,
        y=values,
    )


def _check_laplace_shape(residuals: Residuals, remedies: Remedies) -> CheckResult:
    """Flag ties and light tails. Either makes the intervals under Laplace noise too narrow."""
    assert residuals.lad_errors is not None
    magnitudes, row_count = residuals.free_lad_magnitudes, len(residuals.errors)
    plot_data = {"y": residuals.lad_errors / (np.sqrt(2) * magnitudes.mean()), "distribution": "Laplace"}
    format_remedy = partial(_format_sandwich_remedy, remedies, "Fit the mean instead")
    modal_count = _count_modal_values(residuals.rows.y)
    zero_count = int(np.count_nonzero(magnitudes <= 1e-9 * np.quantile(magnitudes, 0.9)))
    # Continuous columns smooth the ties of a finely rounded y, which then matter only if the fit passes
    # through them.
    tie_count = max(zero_count, modal_count if modal_count >= MIN_TIE_FRACTION * row_count else 0)
    if tie_count >= _compute_tie_threshold(row_count):
        tied_quantity = "residual" if tie_count > modal_count else "value of y"
        finding = (
            f"Laplace noise assumes continuous errors, but {tie_count:,} of {row_count:,} rows have the same "
            f"{tied_quantity}. Ties concentrate the posterior on them, so the intervals are too narrow."
        )
        return CheckResult("violated", finding, format_remedy(), plot_data=plot_data)
    # For exponential magnitudes, the coefficient of variation has mean 1 and variance 1 / count.
    variation = float(magnitudes.std(ddof=1) / magnitudes.mean())
    statistic_text = f"the sd of their absolute values is {variation:.2f} times the mean, against 1"
    return build_check_result(
        ndtr((variation - 1) * np.sqrt(len(magnitudes))),
        variation < MIN_MAGNITUDE_VARIATION,
        f"The residuals have few ties, and tails no lighter than Laplace noise assumes: {statistic_text}",
        f"The residuals have lighter tails than Laplace noise assumes, which narrows the intervals: "
        f"{statistic_text}",
        format_remedy,
        **plot_data,
    )


def _count_modal_values(values: Array) -> int:
    return int(np.unique_counts(values).counts.max())


def _compute_tie_threshold(row_count: int) -> float:
    """The 95% interval of a median spans 2 sqrt(row_count) rows. Ties matter if they fill half of it."""
    return max(MIN_TIE_COUNT, row_count**0.5)


def _has_quantile_skewness(values: Array, sign: float) -> bool:
    """Test whether the 5%, 50% and 95% quantiles are skewed in the direction of `sign`.

    Unlike the third moment, this statistic is robust to outliers. Under normality its variance is near 1 / n.
    """
    lower, median, upper = np.quantile(values, [0.05, 0.5, 0.95])
    threshold = max(0.1, 3 / np.sqrt(len(values)))
    return bool(sign * (upper + lower - 2 * median) > (upper - lower) * threshold)
