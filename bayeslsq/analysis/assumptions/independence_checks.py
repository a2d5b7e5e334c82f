"""The checks for autocorrelation, and for errors that rows of one level share."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import ndtr, ndtri

from bayeslsq.analysis.assumptions.check_result import SIGNIFICANCE_LEVEL, CheckResult, build_check_result
from bayeslsq.analysis.assumptions.independence_remedies import (
    LAGS,
    MIN_AUTOCORRELATION,
    format_grouping_remedy,
    format_serial_remedy,
)
from bayeslsq.analysis.assumptions.remedies import Remedies, compute_max_lag
from bayeslsq.analysis.assumptions.residuals import PURPOSE, Residuals
from bayeslsq.analysis.assumptions.unused_groupings import compute_shared_variance
from bayeslsq.messages import to_message
from bayeslsq.types import Indices

# AR errors are fitted to short series, where the test of a further lag has little power at the usual level.
NEXT_LAG_SIGNIFICANCE_LEVEL = 0.025
_MIN_PAIR_COUNT = 5


def check_independence(residuals: Residuals, remedies: Remedies) -> CheckResult:
    """Test the autocorrelations, and the levels of unused columns. A sandwich covariance allows for some."""
    if residuals.input_data.get_rows(PURPOSE).frequencies is not None:
        return CheckResult("not tested", "Rows with frequencies have no order.")
    result, lag, correlation = _check_autocorrelations(residuals, remedies)
    options, structure = remedies.data.sandwich_options, remedies.data.design.structure
    if options and options.cluster_keys:
        return _check_across_clusters(residuals, remedies, result) if result.status == "violated" else result
    if options and options.max_lag:
        if result.status == "violated" and options.max_lag >= max(
            lag, compute_max_lag(correlation, len(residuals.errors)) // 2
        ):
            finding = to_message(
                t"{result.finding} {options.option} allows for it up to lag {options.max_lag}."
            )
            return replace(result, status="ok", finding=finding, remedy="")
        return result
    if structure.group_terms or structure.absorbed or structure.series is not None:
        return result
    return _check_unused_groupings(residuals, remedies, result)


def _describe_order(residuals: Residuals) -> str:
    structure = residuals.data.design.structure
    order = "row order" if structure.time is None else f"the order of {structure.time!r}"
    return order if structure.series is None else f"{order} within {structure.series!r}"


def _check_autocorrelations(residuals: Residuals, remedies: Remedies) -> tuple[CheckResult, int, float]:
    """Test each autocorrelation, corrected by its expectation under independent errors.

    Under AR(p) errors, also test the coefficient of lag p + 1. The finding quotes the statistic whose p-value
    is reported. Also return the most significant lag, and the autocorrelation at the first.
    """
    e, order, is_estimated = (
        residuals.errors,
        len(residuals.data.pacf),
        residuals.input_data.learns_autocorrelation,
    )
    # Estimating p coefficients constrains the first p autocorrelations.
    min_lag = 1 + order * is_estimated
    tests = []
    for lag in sorted({min_lag, *(lag for lag in LAGS if min_lag < lag <= max(2, len(e) // 10))}):
        later, earlier = residuals.find_pairs(lag)
        if len(later) >= _MIN_PAIR_COUNT:
            factor = residuals.compute_pair_factor(lag, len(later))
            correlation = e[later] @ e[earlier] / (e @ e) + residuals.compute_lag_trace(lag) / residuals.dof
            tests.append((lag, factor * correlation, np.sqrt(factor / (residuals.dof + 2))))
    if not tests:
        return (
            CheckResult("not tested", f"Too few rows are {min_lag} or more steps apart in one series."),
            0,
            0.0,
        )
    lags, correlations, standard_errors = map(np.array, zip(*tests, strict=True))
    # Weighted Bonferroni correction: the first lag has half of the significance level.
    level_fractions = np.ones(1)
    if len(lags) > 1:
        level_fractions = np.append(0.5, np.full(len(lags) - 1, 0.5 / (len(lags) - 1)))
    p_values = 2 * ndtr(-np.abs(correlations) / standard_errors) / level_fractions
    j = int(np.lexsort((-np.abs(correlations), p_values))[0])
    labels = lags.tolist()
    statistics = correlations
    limits = -ndtri(SIGNIFICANCE_LEVEL * level_fractions / 2) * standard_errors
    next_test = _estimate_next_coefficient(residuals) if residuals.data.pacf.any() else None
    if next_test:
        labels, statistics = [*labels, f"AR({order + 1})"], np.append(statistics, next_test[0])
        limits = np.append(limits, -ndtri(NEXT_LAG_SIGNIFICANCE_LEVEL / 2) * next_test[1])
    plot_data, row_order = {"x": labels, "y": statistics, "limit": limits}, _describe_order(residuals)
    scope = "Only row order is tested, so sort by any column that groups the rows and check again"
    remedy = partial(format_serial_remedy, residuals, remedies, int(lags[j]))
    result = build_check_result(
        p_values[j],
        abs(correlations[j]) >= MIN_AUTOCORRELATION,
        f"{scope if row_order == 'row order' else f'The residuals are tested in {row_order}'}. The most "
        f"significant autocorrelation is {correlations[j]:.2f}, at lag {lags[j]}",
        f"In {row_order}, residuals {lags[j]} row(s) apart have correlation {correlations[j]:.2f}",
        remedy,
        **plot_data,
    )
    if next_test and (result.status == "ok" or is_estimated):
        next_result = build_check_result(
            2 * ndtr(-abs(next_test[0]) / next_test[1]),
            abs(next_test[0]) >= MIN_AUTOCORRELATION,
            "",
            f"The errors are not AR({order}): in {row_order}, their AR({order + 1}) coefficient is "
            f"{next_test[0]:.2f}",
            remedy,
            significance_level=NEXT_LAG_SIGNIFICANCE_LEVEL,
            **plot_data,
        )
        if next_result.status == "violated" and (
            result.status == "ok" or next_result.p_value < result.p_value
        ):
            result = next_result
    return result, int(lags[j]), float(correlations[0])


def _estimate_next_coefficient(residuals: Residuals) -> tuple[float, float] | None:
    """Return the errors' partial autocorrelation at lag p + 1, corrected for the design, and its sd.

    It is the correlation of each innovation with the part of that earlier error that the errors in between do
    not explain, which is the REML score for the coefficient.
    """
    e, errors, lag = residuals.errors, residuals.correlated_errors, len(residuals.data.pacf) + 1
    previous = np.full(len(e) + 1, -1)  # the last entry keeps a missing row missing
    later, earlier = residuals.find_pairs(1)
    previous[later] = earlier
    history = [np.arange(len(e))]
    for _ in range(lag):
        history.append(previous[history[-1]])
    current, *earlier_rows = np.array(history)[:, history[-1] >= 0]
    if len(current) < _MIN_PAIR_COUNT + lag:
        return None
    lagged = errors[np.array(earlier_rows)].T
    weights = np.append(-np.linalg.lstsq(lagged[:, :-1], lagged[:, -1])[0], 1)
    regressor, Q, basis = lagged @ weights, residuals.basis[current], residuals.correlated_basis
    trace = weights @ [np.vdot(Q, basis[rows]) for rows in earlier_rows]
    score = e[current] @ regressor + trace * (e @ e) / residuals.dof
    factor = residuals.compute_pair_factor(lag, len(current))
    # The floor on the regressor's norm applies if it is 0, as for errors that alternate exactly.
    norm = np.sqrt((e @ e) / factor * max(regressor @ regressor, 1e-12 * (errors @ errors)))
    return float(score / norm), float(np.sqrt(factor / (residuals.dof + 2)))


def _select_crossing_pairs(residuals: Residuals, lag: int, *all_codes: Indices) -> tuple[Indices, Indices]:
    later, earlier = residuals.find_pairs(lag)
    is_crossing = np.all([codes[later] != codes[earlier] for codes in all_codes], axis=0)
    return later[is_crossing], earlier[is_crossing]


def _check_across_clusters(residuals: Residuals, remedies: Remedies, result: CheckResult) -> CheckResult:
    """Test only pairs of rows that share no cluster. Products for the same two clusters are correlated."""
    options, e, tests = remedies.data.sandwich_options, residuals.errors, [(1.0, 0.0, 1)]
    assert options is not None
    all_codes = [residuals.rows.auxiliary.codes[key].astype(np.intp) for key in options.cluster_keys]
    codes = min(all_codes, key=np.max)
    for lag in LAGS:
        later, earlier = _select_crossing_pairs(residuals, lag, *all_codes)
        products, (low, high) = e[later] * e[earlier], np.sort([codes[later], codes[earlier]], axis=0)
        sums = np.bincount(np.unique(low * len(e) + high, return_inverse=True)[1], products)
        if sums.any():
            tests.append(
                (2 * ndtr(-abs(sums.sum()) / np.linalg.norm(sums)), float(products.sum() / (e @ e)), lag)
            )
    p_value, correlation, lag = min(tests)
    crossing = build_check_result(
        p_value * len(LAGS),
        abs(correlation) >= MIN_AUTOCORRELATION,
        "",
        f"In row order, residuals {lag} row(s) apart are correlated across clusters, which adds "
        f"{correlation:.2f} to their autocorrelation",
        partial(format_serial_remedy, residuals, remedies, lag),
        **result.plot_data,
    )
    finding = to_message(t"{result.finding} {options.option} allows for it within clusters.")
    return (
        crossing
        if crossing.status == "violated"
        else replace(result, status="ok", finding=finding, remedy="")
    )


def _check_unused_groupings(residuals: Residuals, remedies: Remedies, result: CheckResult) -> CheckResult:
    """Report the unused column whose levels share the most variance, unless `result` shows a time series."""
    e, tests = residuals.correlated_errors if residuals.data.cov else residuals.errors, []
    if residuals.data.cov is not None and result.status != "violated":
        return result
    for name, codes in remedies.unused_groupings.items():
        later, earlier = _select_crossing_pairs(residuals, 1, codes)
        # Serial correlation, unlike a level's effect, continues from one level to the next.
        is_serial = np.mean(e[later] * e[earlier]) > np.mean(e[1:] * e[:-1]) / 2
        if not (result.status == "violated" and is_serial):
            tests.append((*compute_shared_variance(e, codes), name))
    if not tests:
        return result
    p_value, correlation, name = min(tests, key=lambda test: (test[0], -test[1]))
    shared = build_check_result(
        p_value * len(remedies.unused_groupings),
        correlation >= MIN_AUTOCORRELATION,
        "",
        f"Whatever the row order, residuals with the same {name!r} have correlation {correlation:.2f}",
        partial(format_grouping_remedy, remedies, name),
        **result.plot_data,
    )
    return shared if shared.status == "violated" else result
