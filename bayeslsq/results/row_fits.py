"""The classical fits and the modes under Student-t, quantile and `sigma_formula` noise."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular

from bayeslsq.capabilities import CheckLoss, StudentLoss
from bayeslsq.data.reduction.dataset import (
    Dataset,
    compute_fitted_values,
    limit_blas_threads,
    require_no_groups,
)
from bayeslsq.data.reduction.in_memory_dataset import reduce_rows
from bayeslsq.errors import BayeslsqError, ImproperPosteriorError, emit_warning
from bayeslsq.inference.mode.least_squares import solve_least_squares
from bayeslsq.inference.mode.posterior_mode import Mode, build_mode, find_mode
from bayeslsq.inference.mode.reweighted import find_student_mode
from bayeslsq.inference.row_starts import compute_min_nu, list_student_fits
from bayeslsq.kernels.noise.nu_prior import MIN_NU
from bayeslsq.messages import format_call
from bayeslsq.noise.varying_scale import VaryingScale, get_base_noise
from bayeslsq.problem.column_rank import require_independent
from bayeslsq.problem.problem import Problem
from bayeslsq.problem.row_form import get_row_form
from bayeslsq.problem.row_propriety import COLLAPSED_SCALE, require_bounded_likelihood
from bayeslsq.problem.sigma_formula import compute_reported_sigma, get_sigma_matrix
from bayeslsq.results.estimate import Estimate
from bayeslsq.results.fit import build_estimate
from bayeslsq.results.sampling_covariance import SamplingCovariance
from bayeslsq.solvers.robust_starts import THOROUGH_EFFORT, RobustSearch, compute_row_weights
from bayeslsq.solvers.scale_regression import MAX_NU, fit_normal_scales
from bayeslsq.types import Array

_NORMAL_NU = 1e12  # stands for an infinite estimate of nu


def reweight_dataset(data: Dataset, noise: VaryingScale) -> Dataset:
    """Return the dataset whose weights include the estimated scales, relative to that at `noise.center`."""
    rows = data.get_rows("sigma_formula")
    weights = noise.compute_scale_factors(get_sigma_matrix(rows) - noise.center, {}) ** -2
    rows = replace(rows, weights=weights if rows.weights is None else weights * rows.weights)
    return replace(data, source=rows, reduction=reduce_rows(data.design, rows, None).reduction)


def _build_row_estimate(
    name: str, problem: Problem, mode: Mode, remarks: Mapping[str, str], **extra: Any
) -> Estimate:
    """Return the estimate of a problem whose noise has no unknown parameter. `mode` has the typical sigma."""
    noise, rows, sigma = problem.noise, problem.data.get_rows("Estimate"), mode.sigma
    assert sigma is not None
    scales = sigma * noise.compute_row_scales(np.ones(len(rows)) if rows.weights is None else rows.weights)
    if isinstance(noise, VaryingScale):
        scales *= noise.compute_scale_factors(get_sigma_matrix(rows) - noise.center, {})
        coefficients, index = noise.get_coefficients({}), pd.Index(noise.columns, name="sigma_term")
        ratio = float(compute_reported_sigma(noise, 1.0, coefficients))
        extra["sigma"] = ratio * extra.get("sigma", sigma)
        if covariance := extra.get("covariance"):
            extra["covariance"] = replace(covariance, sigma=ratio * covariance.sigma)
        extra["sigma_beta"] = pd.Series(coefficients, index=index, name="sigma_beta", copy=True)
    if isinstance(base := get_base_noise(noise), StudentLoss):
        extra["nu"] = base.get_nu({})
    log_densities = noise.compute_log_density(rows.y - compute_fitted_values(rows.X, mode.coef), scales, {})
    extra.setdefault("loglik", float(np.average(log_densities, weights=rows.frequencies) * problem.data.n))
    return build_estimate(name, problem, mode, remarks, **extra)


@limit_blas_threads
def estimate_row_mode(problem: Problem, title: str, remarks: Mapping[str, str]) -> Estimate:
    """Return the mode of a problem whose only unknowns are the coefficients and sigma."""
    noise, reduced = get_base_noise(problem.noise), problem
    if isinstance(noise, CheckLoss):
        fields = {"loglik": None} if noise.corrected else {}
        remarks = {**remarks, "sigma": "of the working likelihood"} if noise.corrected else remarks
        return build_estimate(title, problem, find_mode(problem), remarks, **fields)
    if isinstance(scales := problem.noise, VaryingScale):
        remarks = {**remarks, "sigma_beta": "posterior mean"}
        assert isinstance(problem.sigma, float)
        sigma = float(problem.sigma * scales.compute_scale_factors(scales.center, {}))
        reduced = replace(problem, data=reweight_dataset(problem.data, scales), noise=noise, sigma=sigma)
    if isinstance(noise, StudentLoss):
        mode = build_mode(reduced, *find_student_mode(reduced, noise.get_nu({})))
    else:
        mode = find_mode(reduced)
    return _build_row_estimate(title, problem, mode, remarks)


def _check_rows(problem: Problem) -> int:
    """Return the residual degrees of freedom, or refuse data that leave too few residuals."""
    require_no_groups(problem.data, f"{problem.noise.title} regression", "Sample the Model with this noise.")
    data, noise = problem.data, problem.noise
    dof, scale_count = round(data.n) - problem.coefficient_count, len(noise.parameter_priors) + 1
    if require_independent(data, problem.is_flat).fits_exactly or dof < scale_count:
        cause = "the columns fit it exactly" if dof >= scale_count else f"{data.n:g} row(s) are too few"
        raise BayeslsqError(
            f"The {noise.title} noise of {data.design.response!r} cannot be estimated: {cause}. Add rows, or "
            "use normal noise with one scale."
        )
    return dof


def _fix_scales(problem: Problem, eta: Array, **changes: Any) -> Problem:
    noise = replace(get_base_noise(problem.noise), **changes)
    if isinstance(scales := problem.noise, VaryingScale):
        noise = replace(scales, base=noise, coefficients=scales.whitening @ eta[1:])
    return replace(problem, noise=noise)


@limit_blas_threads
def fit_scale_regression(problem: Problem, is_maximum_likelihood: bool) -> Estimate:
    """Return `ols` or `mle` under normal noise and `sigma_formula`, for a problem with flat priors."""
    dof, row_form, data = _check_rows(problem), get_row_form(problem), problem.data
    basis, design = row_form.get_search(row_form.pilot_columns).basis, row_form.scale_design
    is_informative = np.einsum("ij,ij->i", basis, basis) < 1 - 1e-9
    fit = fit_normal_scales(basis, row_form.standard_form.b, design, not is_maximum_likelihood)
    if not fit.is_converged or np.linalg.matrix_rank(design[is_informative], tol=1e-6) < design.shape[1]:
        raise ImproperPosteriorError(t"The scales cannot be estimated: {COLLAPSED_SCALE}.")
    problem = _fix_scales(problem, fit.eta)
    assert isinstance(problem.noise, VaryingScale)
    solution = solve_least_squares(reweight_dataset(data, problem.noise))
    ml_sigma, unbiased_sigma = math.sqrt(solution.rss / data.n), math.sqrt(solution.rss / dof)
    return _build_row_estimate(
        "Maximum likelihood" if is_maximum_likelihood else "Feasible GLS",
        problem,
        Mode(solution.coef, ml_sigma, solution.rss / 2),
        {"sigma_beta": "maximum likelihood" if is_maximum_likelihood else "REML"},
        sigma=ml_sigma if is_maximum_likelihood else unbiased_sigma,
        covariance=SamplingCovariance(unbiased_sigma * solution.inverse_triangle, dof, sigma=unbiased_sigma),
        df_resid=dof,
        parameter_count=len(basis.T) + design.shape[1],
    )


def _compute_variance_inflation(errors: Array, nu: float) -> float:
    """Return the ratio of the sandwich variance to the model's, if it exceeds 1.

    It is about 1 for Student-t errors. Gross outliers among normal errors force a small nu, and raise it.
    """
    weights = compute_row_weights(errors, 1.0, nu)
    curvatures = weights * (nu - errors**2) / (nu + errors**2)
    return max(1.0, float(np.sum((weights * errors) ** 2) / curvatures.sum()))


@limit_blas_threads
def fit_student_regression(problem: Problem) -> Estimate:
    """Return `mle` under Student-t noise, for a problem with flat priors."""
    dof, row_form, noise = _check_rows(problem), get_row_form(problem), get_base_noise(problem.noise)
    assert isinstance(noise, StudentLoss)
    form, design, k = row_form.standard_form, row_form.scale_design, problem.coefficient_count
    basis, triangle = np.linalg.qr(form.A)
    search, min_nu = RobustSearch(basis, form.b, THOROUGH_EFFORT), compute_min_nu(*basis.shape)
    require_bounded_likelihood(problem, search, noise.nu or min_nu, 0.0)
    if not (fits := list_student_fits(search, design, noise.nu, MAX_NU, 0.3)):
        cause = COLLAPSED_SCALE if row_form.scale_model else "sigma tends to zero. Use a larger nu"
        raise ImproperPosteriorError(t"The Student-t likelihood has no maximum: {cause}.")
    fit, remarks = fits[0], dict.fromkeys(["sigma_beta", *noise.parameter_priors], "maximum likelihood")
    if noise.nu is None and fit.nu > 0.999 * MAX_NU:
        fit = list_student_fits(search, design, _NORMAL_NU, _NORMAL_NU, 0.3)[0]
        remarks["nu"] = "the tails are no heavier than normal"
    elif noise.nu is None and fit.nu < 1.001 * MIN_NU:
        remarks["nu"] = "its lower limit"
    elif noise.nu is None and fit.nu < 1.001 * min_nu:
        emit_warning(
            t"nu is estimated at its lower limit of {min_nu:.3g}, where a few rows determine the fit. Give "
            t"it, as in {format_call('StudentT', 'nu=4')}."
        )
    # The observed information, with the correction for the degrees of freedom that `ols` has.
    errors = (form.b - basis @ fit.coef) * np.exp(-design @ fit.eta)
    factor = _compute_variance_inflation(errors, fit.nu) * form.n / dof
    inverse = SamplingCovariance.from_matrix(np.linalg.inv(fit.information)[:k, :k] * factor, dof)
    root = form.to_directions(solve_triangular(triangle, inverse.root))
    coef = form.to_coefficients(solve_triangular(triangle, fit.coef))
    estimate = _build_row_estimate(
        "Maximum likelihood (Student-t noise)",
        _fix_scales(problem, fit.eta, nu=fit.nu),
        Mode(coef, math.exp(fit.eta[0]), 0.0),
        remarks,
        covariance=SamplingCovariance(root, dof, sigma=math.exp(fit.eta[0]) * math.sqrt(form.n / dof)),
        df_resid=dof,
        parameter_count=k + design.shape[1] + (noise.nu is None),
    )
    return replace(estimate, nu=math.inf) if fit.nu == _NORMAL_NU else estimate
