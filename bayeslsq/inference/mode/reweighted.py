"""The posterior mode under Student-t noise, by iteratively reweighted penalized fits from many starts.

Each iteration is a step of the EM algorithm in the rows' precisions, so it never lowers the density.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayeslsq.errors import ImproperPosteriorError
from bayeslsq.inference.mode.penalized_fit import PenalizedFit
from bayeslsq.inference.mode.posterior_mode import NoModeError
from bayeslsq.inference.mode.sigma_search import compute_losses, count_sigma_factors, find_conditional_sigma
from bayeslsq.inference.row_starts import compute_min_nu
from bayeslsq.messages import format_option
from bayeslsq.noise.student_t import StudentT
from bayeslsq.problem.problem import Problem
from bayeslsq.problem.row_form import RowForm, get_row_form, weight_rows
from bayeslsq.problem.row_propriety import require_bounded_likelihood
from bayeslsq.problem.standard_form import StandardForm
from bayeslsq.solvers.robust_starts import THOROUGH_EFFORT, RobustSearch, compute_row_weights
from bayeslsq.types import Array

_MAX_ITERATIONS = 5000
_MAX_START_COUNT = 10
_COARSE_TOLERANCE, _TOLERANCE = 1e-4, 1e-11  # of the change in the residuals, relative to sigma


class _Point(NamedTuple):
    log_density: float
    theta: Array
    sigma: float
    residuals: Array
    is_converged: bool


def _run_reweighting(
    standard_form: StandardForm, nu: float, residuals: Array, sigma: float, tolerance: float
) -> _Point:
    A, b, previous_change, is_converged = standard_form.A, standard_form.b, np.inf, False
    min_sigma = 1e-13 * sigma
    for _ in range(_MAX_ITERATIONS):
        weights = compute_row_weights(residuals, sigma, nu)
        weighted = weight_rows(standard_form, weights)
        if isinstance(standard_form.sigma, float):
            sigma = standard_form.sigma
        theta = PenalizedFit(weighted).solve_at_parameters({"sigma": sigma})
        previous_sigma, sigma = sigma, find_conditional_sigma(weighted, compute_losses(weighted, theta))
        previous, residuals = residuals, b - A @ theta
        change = math.sqrt(weights @ (residuals - previous) ** 2 / len(b)) / sigma + abs(
            sigma / previous_sigma - 1
        )
        # A small change that has stopped falling is rounding error.
        is_converged = change < tolerance or previous_change <= change < 1e-8
        if is_converged or sigma < min_sigma:
            break
        previous_change = change
    log_prior = replace(standard_form, A=A[:0], b=b[:0], n=0).compute_log_density(theta, {"sigma": sigma})
    log_likelihood = StudentT(nu).compute_log_density(residuals, sigma, {}).sum()
    return _Point(log_prior + float(log_likelihood), theta, sigma, residuals, is_converged)


def _require_bounded(problem: Problem, row_form: RowForm, nu: float) -> None:
    form = row_form.standard_form
    if isinstance(form.sigma, float) or form.sigma.inverse:
        return
    prior_count = count_sigma_factors(form) - form.n
    if prior_count - form.sigma.power > form.n * nu:
        raise ImproperPosteriorError(
            t"The posterior has no mode: with so many coefficients whose prior scales with sigma, its "
            t"density at nu={nu:g} is unbounded as sigma goes to zero. Learn nu, or give "
            t"{format_option('sigma')} a known value or an InverseGamma prior."
        )
    search = row_form.get_search(row_form.noise_free_columns)
    require_bounded_likelihood(problem, search, nu, form.sigma.power - prior_count)


def find_student_mode(problem: Problem, nu: float) -> tuple[StandardForm, Array, float]:
    """Return the standard form, and the theta and sigma of the highest local mode that is found."""
    row_form = get_row_form(problem)
    _require_bounded(problem, row_form, nu)
    form, starts = row_form.standard_form, []
    # The flat columns alone give the start at which the priors shrink everything else to zero.
    for columns in {mask.tobytes(): mask for mask in (row_form.pilot_columns, form.is_flat)}.values():
        basis = row_form.get_search(columns).basis
        if len(basis) > basis.shape[1] + 1:
            search_nu = max(nu, compute_min_nu(*basis.shape))
            maxima = RobustSearch(basis, form.b, THOROUGH_EFFORT).find_local_maxima(search_nu, search_nu, 0.3)
            starts += [(form.b - basis @ start.coef, start.sigma) for start in maxima[:_MAX_START_COUNT]]
    # Equal weights start from the mode under normal noise.
    starts.append((np.zeros(len(form.b)), min((sigma for _, sigma in starts), default=form.b.std() or 1.0)))
    best = max(
        (_run_reweighting(form, nu, *start, _COARSE_TOLERANCE) for start in starts),
        key=lambda p: p.log_density,
    )
    best = _run_reweighting(form, nu, best.residuals, best.sigma, _TOLERANCE)
    if not best.is_converged:
        raise NoModeError(
            t"The search for the mode did not converge at nu={nu:g}: sigma tends to zero, or the density is "
            t"nearly flat. Use a larger nu, or give {format_option('sigma')} an InverseGamma prior."
        )
    return form, best.theta, best.sigma
