"""Data on which the checks for normal noise test a model with Student-t, quantile or `sigma_formula` noise.

The response is replaced by the fit plus errors that, under the model, are independent and of one variance.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import ndtri, stdtr

from bayeslsq.analysis.assumptions.check_result import CheckResult
from bayeslsq.analysis.assumptions.distribution_checks import check_symmetry
from bayeslsq.analysis.assumptions.remedies import Remedies
from bayeslsq.analysis.assumptions.residuals import PURPOSE
from bayeslsq.capabilities import CheckLoss, StudentLoss
from bayeslsq.data.reduction.dataset import Dataset, compute_fitted_values
from bayeslsq.data.reduction.in_memory_dataset import reduce_rows
from bayeslsq.noise.protocol import NoiseModel
from bayeslsq.noise.varying_scale import VaryingScale, get_base_noise
from bayeslsq.priors import Flat
from bayeslsq.problem.resolve import resolve_problem
from bayeslsq.results.classical_fits import fit_lad, fit_least_squares
from bayeslsq.results.estimate import Estimate
from bayeslsq.results.row_fits import fit_student_regression, reweight_dataset
from bayeslsq.types import Array

_OUTLIER_WEIGHT = 0.05
_SCALE_NOTE = "The weights are those of the scales that sigma_formula estimates."


@dataclass(frozen=True)
class NormalEquivalent:
    """The data to check under normal noise, and the results of the checks that the model makes needless."""

    data: Dataset
    method: str
    notes: list[str]
    results: dict[str, CheckResult] = field(default_factory=dict)


def find_normal_equivalent(data: Dataset, noise: NoiseModel, remedies: Remedies) -> NormalEquivalent | None:
    """Return the equivalent data, or None if the checks apply to `noise` directly or not at all."""
    base, has_scales = get_base_noise(noise), bool(data.design.structure.sigma_columns)
    if not (has_scales or isinstance(base, StudentLoss) or base.is_working_likelihood):
        return None
    data.get_rows(PURPOSE)
    if isinstance(base, CheckLoss):
        return _score_signs(fit_lad(data, base.q), base.q)
    problem = resolve_problem(data, Flat(), noise=base)
    fit = fit_student_regression(problem) if isinstance(base, StudentLoss) else fit_least_squares(data)
    sigma = fit.sigma or 1.0
    if isinstance(scales := fit.problem.noise, VaryingScale):
        data = reweight_dataset(data, scales)
        sigma *= float(scales.compute_scale_factors(scales.center, {}))
    if isinstance(base, StudentLoss):
        return _score_student_errors(data, fit, sigma, [_SCALE_NOTE] * has_scales, remedies)
    return NormalEquivalent(data, "feasible GLS", [_SCALE_NOTE])


def _replace_residuals(data: Dataset, fit: Estimate, residuals: Array) -> Dataset:
    rows = data.get_rows(PURPOSE)
    rows = replace(rows, y=compute_fitted_values(rows.X, fit.values) + residuals)
    return replace(data, source=rows, reduction=reduce_rows(data.design, rows, None).reduction)


def _score_student_errors(
    data: Dataset, fit: Estimate, sigma: float, notes: list[str], remedies: Remedies
) -> NormalEquivalent:
    rows, weights, nu = data.get_rows(PURPOSE), fit.row_weights, fit.nu
    assert weights is not None
    assert nu is not None
    scales = sigma / (1.0 if rows.weights is None else np.sqrt(rows.weights))
    errors = fit.residuals.to_numpy() / scales
    scores = -np.sign(errors) * ndtri(np.maximum(stdtr(nu, -np.abs(errors)), 0.5 / data.n))
    finding = (
        f"Student-t noise gives outliers little weight, and no row has a weight below {_OUTLIER_WEIGHT}."
    )
    if (is_outlier := weights.to_numpy() < _OUTLIER_WEIGHT).any():
        finding = (
            f"Student-t noise gives outliers little weight: below {_OUTLIER_WEIGHT} for "
            f"{is_outlier.sum():,} row(s), {rows.format_labels(is_outlier)}."
        )
    results = {
        "normality": check_symmetry(
            scores,
            remedies,
            f"Student-t noise, with nu = {nu:.3g}, allows for heavy tails, and the residuals look symmetric",
        ),
        "influential outliers": CheckResult("ok", finding),
    }
    notes = [
        *notes,
        "The checks apply to the normal scores of the residuals under the fitted t distribution.",
    ]
    return NormalEquivalent(_replace_residuals(data, fit, scores * scales), "t regression", notes, results)


def _score_signs(fit: Estimate, q: float) -> NormalEquivalent:
    """The indicator of a negative residual has the mean q in every row, whatever the errors' distribution."""
    data, residuals, scale = fit.problem.data, fit.residuals.to_numpy(), fit.sigma or 1.0
    rows = data.get_rows(PURPOSE)
    scores = np.where(np.abs(residuals) <= 1e-11 * np.abs(rows.y), 0, q - (residuals < 0))
    data = _replace_residuals(
        data, fit, scale * scores / (1.0 if rows.weights is None else np.sqrt(rows.weights))
    )
    findings = {
        "constant variance": "The intervals of Quantile noise allow for unequal variances.",
        "normality": "Quantile noise assumes only that the errors are continuous.",
        "influential outliers": "Under Quantile noise, an outlier in y counts only by its sign.",
    }
    results = {name: CheckResult("ok", finding) for name, finding in findings.items()}
    notes = ["Linearity and independence are checked on the signs of the residuals."]
    return NormalEquivalent(data, f"quantile regression at {q:g}", notes, results)
