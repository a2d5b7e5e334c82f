"""The classical fits of a loaded dataset: least squares, least absolute deviations, ridge and the lasso."""

import math
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bayeslsq.data.reduction.dataset import Dataset, limit_blas_threads, require_no_groups
from bayeslsq.data.reduction.fold_factors import SplitFactorizer
from bayeslsq.errors import BayeslsqError, emit_warning
from bayeslsq.inference.autocorrelation import estimate_autocorrelation
from bayeslsq.inference.cross_validation import compute_cross_validation_scores
from bayeslsq.inference.mode.least_squares import solve_least_squares
from bayeslsq.inference.mode.penalized_fit import PenalizedFit
from bayeslsq.inference.mode.posterior_mode import Mode, is_mode_unique
from bayeslsq.messages import Message, format_call, format_option
from bayeslsq.noise.quantile import Quantile
from bayeslsq.noise.varying_scale import VaryingScale
from bayeslsq.priors import ElasticNet, Flat, Normal
from bayeslsq.problem.column_rank import require_independent
from bayeslsq.problem.describe import get_least_squares_name
from bayeslsq.problem.group_blocks import require_group_fit_support
from bayeslsq.problem.problem import Problem
from bayeslsq.problem.resolve import resolve_problem
from bayeslsq.problem.standard_form import build_standard_form
from bayeslsq.results.absorbed_lad import fit_with_indicators
from bayeslsq.results.estimate import Estimate
from bayeslsq.results.fit import build_estimate
from bayeslsq.results.quantile_covariance import QuantileCovariance, get_missing_covariance_reason
from bayeslsq.results.sampling_covariance import SamplingCovariance
from bayeslsq.results.sandwich_covariance import build_sandwich_covariance
from bayeslsq.threads import select_blas_threads

SELECTION_REMARKS = {"cv": "cross-validated", "1se": "cross-validated, one-standard-error rule"}
_MAX_SERIAL_BLAS_COLUMNS = 32  # BLAS does not start threads for a triangular solve of this size


def fit_least_squares(data: Dataset, is_maximum_likelihood: bool = False) -> Estimate:
    """Return `ols` of a loaded dataset, or `mle` if `is_maximum_likelihood`."""
    sandwich_data, data = data, data.drop_sandwich()
    problem, remarks = resolve_problem(data, Flat()), {}
    if problem.group_blocks:
        from bayeslsq.results.mixed_fit import fit_mixed_model

        return fit_mixed_model(problem, is_maximum_likelihood)
    if isinstance(problem.noise, VaryingScale):
        from bayeslsq.results.row_fits import fit_scale_regression

        return fit_scale_regression(problem, is_maximum_likelihood)
    is_flat = problem.is_flat
    parameter_count = problem.coefficient_count + 1 + len(data.pacf) * data.learns_autocorrelation
    parameter_count += data.absorbed.rank if data.absorbed else 0
    is_exact_fit = require_independent(data, is_flat).fits_exactly
    if data.learns_autocorrelation:
        name = data.correlation_name
        if is_exact_fit:
            raise BayeslsqError(
                t"The columns fit y exactly, so {name} cannot be estimated from the residuals. "
                t"Remove {format_option('cov')}."
            )
        data = estimate_autocorrelation(data, is_flat, restricted=not is_maximum_likelihood)
        problem = replace(problem, data=data)
        remarks[name] = "maximum likelihood" if is_maximum_likelihood else "REML"
        if abs(extreme := max(data.pacf, key=abs)) > 0.9999:
            emit_warning(
                f"{name} is estimated at the boundary ({extreme:.6f}): the errors are nearly nonstationary, "
                "so the intercept and sigma are poorly identified. Add a trend term, or difference the data."
            )
    with select_blas_threads(len(is_flat)) if len(is_flat) > _MAX_SERIAL_BLAS_COLUMNS else nullcontext():
        fit = solve_least_squares(data)
        unit_root = fit.inverse_triangle
    ml_sigma, dof = math.sqrt(fit.rss / data.observation_count), data.n - len(is_flat)
    unbiased_sigma = math.sqrt(fit.rss / dof) if dof else None
    covariance = None
    if unbiased_sigma is not None:
        covariance = SamplingCovariance(unbiased_sigma * unit_root, dof, sigma=unbiased_sigma)
    if dof and (options := sandwich_data.sandwich_options):
        covariance = build_sandwich_covariance(sandwich_data)
        problem = replace(problem, data=replace(data, sandwich_options=options))
    return build_estimate(
        "Maximum likelihood" if is_maximum_likelihood else get_least_squares_name(data),
        problem,
        Mode(fit.coef, ml_sigma, fit.rss / 2),
        remarks,
        sigma=ml_sigma if is_maximum_likelihood else unbiased_sigma,
        covariance=covariance,
        df_resid=dof,
        parameter_count=parameter_count,
    )


@limit_blas_threads
def fit_lad(data: Dataset, q: float = 0.5, name: str = "LAD") -> Estimate:
    """Return `lad` of a loaded dataset at the quantile `q`. At the median it is titled with `name`."""
    require_no_groups(data, name, "Sample the Model with this noise instead.")
    if data.absorbed:
        return fit_with_indicators(data, partial(fit_lad, q=q, name=name))
    problem = resolve_problem(data, Flat(), noise="laplace" if q == 0.5 else Quantile(q, corrected=False))
    require_independent(data, problem.is_flat)
    standard_form = build_standard_form(problem)
    fit = PenalizedFit(standard_form)
    theta = fit.solve_at_weight(0.0)
    data_loss, frequencies = standard_form.compute_data_loss(theta), data.get_rows(name).frequencies
    frequencies = np.ones(len(standard_form.b)) if frequencies is None else frequencies
    reason = get_missing_covariance_reason(standard_form, theta, q, frequencies)
    return build_estimate(
        name if q == 0.5 else f"Quantile regression (quantile {q:g})",
        problem,
        Mode(standard_form.to_coefficients(theta), data_loss / data.n, data_loss, unique=fit.is_unique()),
        covariance=None if reason else QuantileCovariance(standard_form, q, frequencies),
        notes=(f"No standard errors: {reason}.",) if reason else (),
        df_resid=data.n - problem.coefficient_count,
        parameter_count=problem.coefficient_count + 1,
    )


@limit_blas_threads
def fit_penalized(data: Dataset, prior: Normal | ElasticNet, alpha: Any, folds: Any) -> Estimate:
    """Return `ridge` or `lasso` of a loaded dataset, with the penalty of `prior` at the strength `alpha`."""
    name = "Ridge"
    if isinstance(prior, ElasticNet):
        name = "Lasso" if prior.l1_ratio == 1 else f"Elastic net (l1_ratio={prior.l1_ratio:g})"
    require_group_fit_support(data)
    if data.learns_autocorrelation:
        example = (
            format_call("AR1", "0.5")
            if data.correlation_name == "rho"
            else Message("AR(2, phi=[0.5, 0.2])", "ar:2,phi=0.5/0.2")
        )
        raise BayeslsqError(
            t"{name} cannot estimate {data.correlation_name}. Pass a value, as in "
            t"{format_option('cov', example)}, or use Model(...).mode()."
        )
    if data.design.structure.sigma_columns:
        raise BayeslsqError(
            t"{name} cannot estimate the scales of {format_option('sigma_formula')}. Pass "
            t"{format_option('weights')}, or use Model(...).mode()."
        )
    if alpha == 0 or not data.design.columns:
        return fit_least_squares(data)
    if options := data.sandwich_options:
        raise BayeslsqError(
            t"{name} has no standard errors, so {options.option} does not apply. Leave it out, or use "
            t"Model(..., prior=...) for a robust posterior."
        )
    problem, fit_slopes = resolve_problem(data, prior), partial(_fit_penalized_slopes, name, alpha, folds)
    if problem.group_blocks:
        from bayeslsq.results.mixed_fit import fit_penalized_mixed_model

        return fit_penalized_mixed_model(problem, name, fit_slopes)
    return fit_slopes(problem)


def _fit_penalized_slopes(
    name: str, alpha: Any, folds: Any, problem: Problem, factorize_split: SplitFactorizer | None = None
) -> Estimate:
    weight_per_alpha = 1.0 if isinstance(problem.prior, Normal) else problem.data.reduction.totals.weight
    remarks, cv_table = {}, None
    if isinstance(alpha, str):
        scores = compute_cross_validation_scores(problem, folds, factorize_split)
        weight, remarks["alpha"] = scores.select_weight(alpha), SELECTION_REMARKS[alpha]
        cv_table = np.column_stack([scores.weights / weight_per_alpha, scores.mean, scores.se])
    else:
        weight = float(alpha * weight_per_alpha)
    standard_form = build_standard_form(problem)
    fit = PenalizedFit(standard_form)
    theta = fit.solve_at_weight(weight)
    return build_estimate(
        name,
        problem,
        Mode(
            standard_form.to_coefficients(theta),
            None,
            standard_form.compute_data_loss(theta),
            weight,
            is_mode_unique(problem, fit, lambda other: other.solve_at_weight(weight)),
        ),
        remarks,
        cv_table=cv_table,
    )
