"""Checks of group effects: their distribution, omitted group slopes, and their correlation with columns."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import betaincc, ndtr

from bayeslsq.analysis.assumptions.check_result import CheckResult, build_check_result
from bayeslsq.analysis.assumptions.distribution_checks import MIN_EXCESS_KURTOSIS, MIN_SKEWNESS
from bayeslsq.analysis.assumptions.outlier_checks import MIN_COEFFICIENT_SHIFT
from bayeslsq.analysis.assumptions.remedies import Remedies, join_remedies
from bayeslsq.analysis.assumptions.residuals import Residuals
from bayeslsq.data.columns.numeric_columns import quote_column
from bayeslsq.data.formula.protocol import INTERCEPT
from bayeslsq.data.formula.row_structure import FactorStructure
from bayeslsq.data.reduction.group_reduction import build_group_factors
from bayeslsq.messages import Message
from bayeslsq.solvers.mixed.group_factor import GroupFactor
from bayeslsq.solvers.mixed.level_reduction import reduce_levels
from bayeslsq.types import Array

MIN_NORMALITY_LEVELS = 10
MIN_SLOPE_VARIANCE_RATIO = 1.2  # of the variance of the levels' slopes to that from noise alone
_MAX_TESTED_COLUMNS, _MAX_TESTED_LEVELS = 50, 5_000


def check_group_assumptions(
    residuals: Residuals, remedies: Remedies, results: dict[str, CheckResult]
) -> dict[str, CheckResult]:
    """Return `results` with the checks of the group effects."""
    return results | {
        "group slopes": _check_omitted_slopes(residuals, remedies),
        "group normality": _check_effect_normality(residuals, remedies),
        "group exogeneity": _check_effect_exogeneity(residuals, remedies),
    }


def _format_slope_remedy(remedies: Remedies, column: str, grouping: str) -> Message:
    term = remedies.find_term(repr(column))
    grouping = grouping if ":" in grouping else quote_column(grouping)
    formula = remedies.format_added_terms(f"+ (0 + {term[0]} | {grouping})") if term and term[1] else None
    return join_remedies(
        f"Without a group slope, as in (x | {grouping}), the slope's interval is too narrow",
        ("To add one", formula),
        ("To correct only the coefficients' intervals", None if formula else remedies.format_sandwich()),
    )


def _format_fixed_effects(residuals: Residuals, remedies: Remedies, grouping: str, advice: str) -> Message:
    """Absorbed effects assume no distribution, but determine any term that is constant in their levels."""
    design, rows, omitted_terms = residuals.data.design, residuals.rows, set()
    for factor in design.structure.group_factors:
        codes = rows.auxiliary.codes[factor.grouping]
        first_rows = np.unique(codes, return_index=True)[1][codes]
        for term, columns in design.terms.items():
            values = rows.X[:, design.columns.index(columns[0])] if columns else first_rows
            if (values == values[first_rows]).all():
                omitted_terms.add(term)
    return join_remedies(
        advice, ("To absorb the effects instead", remedies.format_absorbed_effects(grouping, omitted_terms))
    )


def _iter_factor_columns(residuals: Residuals) -> Iterator[tuple[FactorStructure, GroupFactor, str, Array]]:
    """Yield each factor with the name and values of each tested column of X, those of large terms last."""
    design, rows = residuals.data.design, residuals.rows
    factors = list(
        zip(design.structure.group_factors, build_group_factors(design.structure, rows), strict=True)
    )
    sizes = [len(columns) for columns in design.terms.values()]
    is_in_large_term = np.repeat(sizes, sizes) > _MAX_TESTED_COLUMNS
    for index in np.argsort(is_in_large_term, kind="stable")[:_MAX_TESTED_COLUMNS]:
        values = residuals.read_columns(np.array([index]))[1][0]
        yield from ((structure, factor, design.columns[index], values) for structure, factor in factors)


def _check_omitted_slopes(residuals: Residuals, remedies: Remedies) -> CheckResult:
    """Test whether a column's slope differs between levels, beyond the factor's own columns.

    Each level's score for its slope has at most the variance of the noise, so the test is conservative.
    """
    assert residuals.group_whitening is not None
    rows, rss, tests = residuals.rows, residuals.errors @ residuals.errors, []
    conditional = residuals.group_whitening.whiten_columns(residuals.errors[:, None])[:, 0]
    conditional /= 1 if rows.weights is None else np.sqrt(rows.weights)
    for structure, factor, name, values in _iter_factor_columns(residuals):
        extended = replace(factor, columns=np.column_stack([factor.columns, values]))
        reduction = reduce_levels(extended, np.empty((len(rows), 0)), conditional, rows.weights, np.zeros(2))
        count = np.count_nonzero(reduction.level_factors[:, -1, -1])
        if name not in structure.columns and 1 < count < residuals.dof:
            fraction = min(float(np.sum(reduction.projections[:, -1, -1] ** 2) / rss), 1.0)
            p_value = betaincc(count / 2, (residuals.dof - count) / 2, fraction)
            tests.append((p_value, -fraction * residuals.dof / count, name, structure.grouping))
    if not tests:
        return CheckResult("not tested", "No column without a group slope varies within the levels.")
    p_value, negative_ratio, name, grouping = min(tests)
    return build_check_result(
        p_value * len(tests),
        bool(-negative_ratio >= MIN_SLOPE_VARIANCE_RATIO),
        "No other slope differs between the levels",
        f"The slope of {name!r} differs between the levels of {grouping!r}, with {-negative_ratio:,.1f} "
        "times the variance that noise explains",
        partial(_format_slope_remedy, remedies, name, grouping),
    )


def _check_effect_normality(residuals: Residuals, remedies: Remedies) -> CheckResult:
    """Run Shapiro and Wilk's test on each column's predicted effects over their standard deviations."""
    from scipy.stats import kurtosis, shapiro, skew

    tests = []
    for factor, effects in zip(
        residuals.data.design.structure.group_factors, residuals.group_effects, strict=True
    ):
        explained = np.eye(len(effects.root)) - effects.covariance_factors
        variances = np.vecdot(effects.root @ explained, effects.root)
        prior_variances = np.sum(effects.root**2, 1)
        for j, column in enumerate(factor.columns):
            (levels,) = np.nonzero(variances[:, j] > 1e-4 * prior_variances[j])
            levels = levels[:: len(levels) // _MAX_TESTED_LEVELS + 1]
            values = effects.means[levels, j] / np.sqrt(variances[levels, j])
            if len(levels) >= MIN_NORMALITY_LEVELS:
                extreme = factor.levels[levels[np.abs(values).argmax()]]
                tests.append(
                    (
                        shapiro(values / values.std()).pvalue,
                        skew(values),
                        kurtosis(values),
                        column,
                        factor.grouping,
                        extreme,
                    )
                )
    if not tests:
        return CheckResult("not tested", f"No effect varies over {MIN_NORMALITY_LEVELS} or more levels.")
    p_value, skewness, excess_kurtosis, column, grouping, extreme = min(tests)
    return build_check_result(
        p_value * len(tests),
        abs(skewness) >= MIN_SKEWNESS or abs(excess_kurtosis) >= MIN_EXCESS_KURTOSIS,
        "The group effects look normal",
        f"The effects of {column!r} by {grouping!r} are not normal, with skewness {skewness:.2f} and excess "
        f"kurtosis {excess_kurtosis:.2f}; the most extreme level is {extreme!r}",
        partial(
            _format_fixed_effects,
            residuals,
            remedies,
            grouping,
            "Check that level for data errors, or add a predictor that describes the levels. Predictions for "
            "new levels are affected most",
        ),
    )


def _check_effect_exogeneity(residuals: Residuals, remedies: Remedies) -> CheckResult:
    """Run Mundlak's test: add each column's level means, which have no slope if the effects are exogenous."""
    rows, errors, tests = residuals.rows, residuals.errors, []
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    for structure, factor, name, values in _iter_factor_columns(residuals):
        if INTERCEPT not in structure.columns:
            continue
        values = values - values.mean()
        means = np.bincount(factor.codes, weights * values) / np.bincount(factor.codes, weights)
        if np.ptp(means) <= 1e-9 * np.ptp(values):
            continue
        added = residuals.whiten_columns(means[factor.codes, None])[:, 0]
        projections = added @ residuals.basis
        if (norm := np.linalg.norm(added - residuals.basis @ projections)) > 1e-4 * np.linalg.norm(added):
            z = abs(added @ errors) / norm / np.sqrt(errors @ errors / residuals.dof)
            tests.append((z, z * np.linalg.norm(projections) / norm, name, structure.grouping))
    if not tests:
        return CheckResult("not tested", "No column varies both within and between the levels.")
    z, shift, name, grouping = max(tests)
    return build_check_result(
        2 * ndtr(-z) * len(tests),
        bool(shift >= MIN_COEFFICIENT_SHIFT),
        "The slopes between the levels agree with those within them",
        f"The effects of {grouping!r} are correlated with {name!r}, which moves the coefficients by up to "
        f"{shift:,.1f} standard errors from their values within the levels",
        partial(
            _format_fixed_effects,
            residuals,
            remedies,
            grouping,
            f"Add each level's mean of {name!r} as a predictor",
        ),
    )
