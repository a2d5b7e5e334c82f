"""Choose the remedy for correlated residuals: clusters, group effects, AR errors or a HAC covariance."""

from typing import Any

import numpy as np
from scipy.linalg import solve_toeplitz

from bayeslsq.analysis.assumptions.remedies import Remedies, compute_max_lag, join_remedies
from bayeslsq.analysis.assumptions.residuals import Residuals
from bayeslsq.data.columns.numeric_columns import quote_column
from bayeslsq.messages import Message, format_call, format_option, to_message
from bayeslsq.noise.autoregression import Autoregression
from bayeslsq.types import Array

MIN_AUTOCORRELATION = 0.05
LAGS = (1, 2, 3, 4, 7, 12)
_SEASONAL_LAGS = (7, 12)
_ROBUST_PURPOSE = "To correct only the coefficients' intervals"
_GROUP_ADVICE = to_message(
    t"If adjacent rows share a person, firm or site, name its column in {format_option('cluster')}, or add "
    t"(1 | column) to the formula"
)


def format_grouping_remedy(remedies: Remedies, name: str) -> Message:
    """Name group effects and clusters for the column `name`."""
    allows_groups = remedies.data.cov is None and remedies.data.sandwich_options is None
    return join_remedies(
        (
            "To model it",
            remedies.format_added_terms(f"+ (1 | {quote_column(name)})") if allows_groups else None,
        ),
        (_ROBUST_PURPOSE, remedies.format_clusters(name)),
    )


def format_serial_remedy(residuals: Residuals, remedies: Remedies, lag: int) -> Message:
    """Name the remedies for autocorrelation at `lag`. The last one covers it at any lag."""
    data, structure, options = remedies.data, remedies.data.design.structure, remedies.data.sandwich_options
    is_clustered = bool(options and options.cluster_keys)
    if remedies.has_groups:
        terms = "Add a term for the trend or season, a group slope as in (time | g), or another grouping"
        return join_remedies(terms, (_ROBUST_PURPOSE, remedies.format_sandwich()))
    if structure.absorbed and not is_clustered:
        return join_remedies(
            "Add terms for the trend or season",
            (_ROBUST_PURPOSE, remedies.format_clusters(structure.absorbed[0])),
        )
    acf = _estimate_autocorrelations(residuals)
    order = None if structure.absorbed else _select_order(residuals, acf, lag)
    model = (
        None
        if order is None
        else remedies.format_arguments(format_option("cov", _format_ar(remedies, order)))
    )
    if structure.series is not None:
        return join_remedies(("To model it", model), (_ROBUST_PURPOSE, remedies.format_sandwich()))
    hac = remedies.format_hac(max(compute_max_lag(acf[1], len(residuals.errors)), 2 * lag))
    if options and options.max_lag:
        return join_remedies(("To allow for more lags", hac))
    advice: list[str] = [
        to_message(t"If the rows share another grouping, add its column to {format_option('cluster')}")
        if is_clustered
        else _GROUP_ADVICE
    ]
    advice *= structure.time is None  # with `time` and no `group`, the rows are one series
    advice += ["Ignore this if the rows are sorted by y"] * (data.cov is None)
    return join_remedies(
        *advice,
        ("For one time series, to correct only the coefficients' intervals", hac),
        ("To model it, which also gives forecasts", model),
    )


def _estimate_autocorrelations(residuals: Residuals) -> Array:
    """Return the autocorrelations of the errors before any whitening, from lag 0, while there are pairs."""
    errors = residuals.correlated_errors if residuals.data.cov else residuals.errors
    correlations: list[Any] = [1.0]
    for lag in range(1, min(max(LAGS) + 1, max(3, len(errors) // 8)) + 1):
        later, earlier = residuals.find_pairs(lag)
        if not len(later) and lag > 1:
            break
        correlations.append(
            errors[later]
            @ errors[earlier]
            / (errors @ errors)
            * residuals.compute_pair_factor(lag, len(later))
        )
    return np.array(correlations)


def _select_order(residuals: Residuals, acf: Array, violated_lag: int) -> int | None:
    """Return the lowest order after which the partial autocorrelations would pass the check, if any."""
    lags = np.arange(1, len(acf))
    if np.linalg.eigvalsh(acf[np.abs(lags[:, None] - lags)])[0] < 1e-8:
        return None
    magnitudes = np.abs([solve_toeplitz(acf[:lag], acf[1 : lag + 1])[-1] for lag in lags])
    scores = magnitudes * np.sqrt(residuals.dof) * (magnitudes >= 0.8 * MIN_AUTOCORRELATION)
    min_order = 1 + len(residuals.data.pacf) * residuals.input_data.learns_autocorrelation
    if min_order > 1 and violated_lag in _SEASONAL_LAGS:  # a lower order would leave that correlation too
        min_order = max(min_order, violated_lag)
    if min_order == len(lags) > max(LAGS):  # the product of a seasonal autoregression and AR(1)
        return min_order
    for order in range(min_order, len(lags)):
        if scores[order] < 2 and not (scores[order:] > 2.8)[np.isin(lags[order:], LAGS)].any():
            return order
    return None


def _format_ar(remedies: Remedies, order: int) -> Message:
    cov = remedies.data.cov
    columns = {"time": cov.time, "group": cov.group} if isinstance(cov, Autoregression) else {}
    arguments = [str(order)] * (order > 1) + [
        format_option(key, name) for key, name in columns.items() if name
    ]
    return format_call("AR" if order > 1 else "AR1", *arguments)
