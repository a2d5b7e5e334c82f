"""The check for constant variance.

Residuals are correlated even when the errors are not. Test statistics that assume independent residuals are
divided by the mean of `Residuals.squared_correlation_sums`.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.special import chdtrc

from bayeslsq.analysis.assumptions.check_result import CheckResult, build_check_result
from bayeslsq.analysis.assumptions.remedies import MEDIAN_NOISE, Remedies, join_remedies
from bayeslsq.analysis.assumptions.residuals import FITTED_VALUES_LABEL, Residuals
from bayeslsq.capabilities import Gaussian
from bayeslsq.messages import Message, format_option
from bayeslsq.solvers.sparse_matrix import select_columns, select_rows
from bayeslsq.types import Array, Indices

MIN_SCALE_RATIO = 1.15
_MAX_SCALE_TERMS = 6


def check_constant_variance(residuals: Residuals, remedies: Remedies) -> CheckResult:
    """Run Koenker's Breusch-Pagan test on sqrt(|residual|), against one variable at a time.

    That transform is nearly normal, so small p-values are accurate and one outlier does not cause rejection.
    """
    tested_rows = slice(None) if residuals.is_testable.all() else residuals.is_testable
    magnitudes = np.abs(residuals.standardized[tested_rows])
    correlation_sums = residuals.squared_correlation_sums[tested_rows]
    roots = np.sqrt(magnitudes) - np.sqrt(magnitudes).mean()
    indicator_indices, test_count = _screen_indicators(residuals, roots, correlation_sums)
    best = None
    for names, values in _iter_variance_predictors(residuals, indicator_indices):
        values = values[:, tested_rows]
        centered = values - values.mean(axis=1, keepdims=True)
        norms = np.sqrt(np.einsum("ij,ij->i", values, values))
        for template in ("{}", "the distance from the mean of {}"):
            squares = np.einsum("ij,ij,j->i", centered, centered, correlation_sums)
            is_varying = np.sqrt(squares) > 1e-12 * norms
            scores = np.where(is_varying, (centered @ roots) ** 2 / np.where(is_varying, squares, 1), -1)
            test_count, j = test_count + int(is_varying.sum()), int(scores.argmax())
            if is_varying[j] and (best is None or scores[j] > best[0] * (1 + 1e-9)):
                best = scores[j], template.format(names[j]), centered[j].copy(), names[j], values[j].copy()
            np.abs(centered, out=centered)
            centered -= centered.mean(axis=1, keepdims=True)
    if best is None or np.ptp(magnitudes) < 1e-9:
        return CheckResult("not tested", "The columns, or the absolute residuals, are constant.")
    _, description, z, name, x = best
    z /= z.std()
    statistic = (z @ roots) ** 2 / (roots @ roots)  # n R**2
    lower, upper = np.quantile(z, [0.2, 0.8])
    tail_masks = (z <= lower, z >= upper) if lower < upper else (z < 0, z > 0)
    low_scale, high_scale = (magnitudes[mask].mean() for mask in tail_masks)
    ratio = max(low_scale, high_scale) / max(min(low_scale, high_scale), 1e-3 * magnitudes.mean())
    is_increasing = high_scale > low_scale
    return build_check_result(
        chdtrc(1, statistic / np.mean(z**2 * correlation_sums)) * test_count,
        ratio >= MIN_SCALE_RATIO,
        "The scale of the residuals does not depend on the fitted values or on any column",
        f"The scale of the residuals {'increases' if is_increasing else 'decreases'} with {description}, "
        f"by a factor of {ratio:,.2f}",
        partial(_format_remedy, residuals, remedies, name, description == name, is_increasing),
        x=x,
        y=magnitudes,
        label=name,
    )


def _format_remedy(
    residuals: Residuals, remedies: Remedies, label: str, is_monotone: bool, is_increasing: bool
) -> Message:
    """Name a model of the scale, and then intervals that need none, as far as the other options allow."""
    advice = (
        "Intervals depend on it. If the variances are known, pass their inverses as weights; or "
        f"{residuals.suggest_transform(is_increasing)}"
    )
    model = None
    if residuals.laplace_scale is not None and remedies.allows_noise:
        return join_remedies(
            advice.replace("variances", "scales"),
            ("For the median, with intervals that allow for it", remedies.format_arguments(MEDIAN_NOISE)),
        )
    if remedies.allows_sigma_formula and (
        terms := _select_scale_terms(residuals, remedies, label, is_monotone)
    ):
        model = remedies.format_arguments(format_option("sigma_formula", terms), retained=["noise"])
    needs_sandwich = isinstance(remedies.noise, Gaussian) or model is None
    return join_remedies(
        advice,
        ("To model it, which also corrects prediction intervals", model),
        (
            "To correct only the coefficients' intervals",
            remedies.format_sandwich() if needs_sandwich else None,
        ),
    )


def _select_scale_terms(
    residuals: Residuals, remedies: Remedies, label: str, is_monotone: bool
) -> str | None:
    """Return a `sigma_formula` that adds the variable `label` to the present one, in its best form."""
    design, present = remedies.data.design, list(remedies.data.design.structure.sigma_columns)
    if label == FITTED_VALUES_LABEL and len(design.columns) == 1:
        label = repr(design.columns[0])
    texts = list(remedies.term_texts.values())
    if not (term := remedies.find_term(label)):
        is_possible = (
            label == FITTED_VALUES_LABEL and is_monotone and len(texts) <= _MAX_SCALE_TERMS and not present
        )
        return " + ".join(texts) if is_possible else None
    (text, is_numeric), prefix = term, remedies.sigma_text and f"{remedies.sigma_text} + "
    x = residuals.read_columns(np.array([list(map(repr, design.columns)).index(label)]))[1][0]
    if not is_numeric or ":" in text or len(np.unique(x)) <= 4:
        return prefix + text
    if present and text in remedies.sigma_text:
        return f"{prefix}I({text}**2)"
    logs = np.log(np.abs(residuals.standardized) + 0.05)
    if not is_monotone:
        return f"{prefix}bs({text}, df=4)"
    is_power = x.min() > 0 and abs(np.corrcoef(np.log(x), logs)[0, 1]) > abs(np.corrcoef(x, logs)[0, 1])
    return prefix + (f"log({text})" if is_power else text)


def _screen_indicators(residuals: Residuals, roots: Array, correlation_sums: Array) -> tuple[Indices, int]:
    """Return the indicator column of highest score, if any, and the number of tests of the others."""
    indices = np.flatnonzero(residuals.is_indicator)
    if not len(indices):
        return indices, 0
    indicators = select_rows(select_columns(residuals.rows.X, indices), residuals.is_testable)
    counts, weighted_counts, products = np.array([np.ones(len(roots)), correlation_sums, roots]) @ indicators
    means, is_varying = counts / len(roots), (counts > 0) & (counts < len(roots))
    squares = weighted_counts * (1 - 2 * means) + means**2 * correlation_sums.sum()
    best = int(np.where(is_varying, products**2 / np.where(is_varying, squares, 1), -1).argmax())
    test_counts = is_varying * (1 + (means != 0.5))  # the distance from a mean of 0.5 is constant
    return indices[[best]], int(test_counts.sum() - test_counts[best])


def _iter_variance_predictors(
    residuals: Residuals, indicator_indices: Indices
) -> Iterator[tuple[list[str], Array]]:
    yield from residuals.iter_variables()
    if len(indicator_indices):
        yield residuals.read_columns(indicator_indices)
    if residuals.rows.weights is not None:
        log_weights = np.log(residuals.rows.weights)[None] / (1 + bool(residuals.laplace_scale))
        yield ["the log of the weights"], log_weights
