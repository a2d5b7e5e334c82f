"""Leave-one-out densities in closed form, where the posterior is Student's t or normal."""

from math import lgamma

import numpy as np

from bayeslsq.capabilities import Gaussian
from bayeslsq.inference.exact.gaussian_posterior import GaussianPosterior, StudentPosterior
from bayeslsq.problem.problem import Problem
from bayeslsq.results.loo.integrated import MIN_RELATIVE_DIFFERENCE, refit_without_row
from bayeslsq.results.loo.row_selection import LooRows
from bayeslsq.results.pointwise import ObservationGetter, Observations, split_row_blocks
from bayeslsq.types import Array


def compute_exact_densities(
    problem: Problem,
    gaussian: GaussianPosterior,
    student: StudentPosterior,
    loo_rows: LooRows,
    get_observations: ObservationGetter,
) -> Array:
    """Return two rows: each observation's log density when left out, and when left in."""
    blocks = split_row_blocks(len(loo_rows.rows), problem.coefficient_count)
    densities = np.hstack(
        [_downdate_posterior(gaussian, student, get_observations(block)) for block in blocks]
    )
    for row in np.flatnonzero(np.isnan(densities[0]) & loo_rows.usable).tolist():
        densities[0, row] = _compute_predictive_density(
            refit_without_row(problem, row), get_observations([row])
        )
    return densities


def _downdate_posterior(
    gaussian: GaussianPosterior, student: StudentPosterior, observations: Observations
) -> Array:
    """Return each row's log density when left out (NaN where cancellation is severe) and when left in."""
    mean, leverage = (
        values[:, 0]
        for values in gaussian.compute_row_moments(observations.A, student.ratio, is_in_row_space=True)
    )
    residual, dof, variance = observations.b - mean, student.dof, student.sigma**2
    complement = np.where(1 - leverage > MIN_RELATIVE_DIFFERENCE, 1 - leverage, np.nan)
    reduced_variance = np.full(len(complement), variance)
    if dof < np.inf:
        squares = student.squares - residual**2 / complement
        is_accurate = squares * complement > MIN_RELATIVE_DIFFERENCE * student.squares
        reduced_variance = np.where(is_accurate, squares, np.nan) / (dof - 1)
    left_out = _compute_student_density(residual / complement, reduced_variance / complement, dof - 1)
    left_in = _compute_student_density(residual, variance * (1 + leverage), dof)
    return np.array([left_out, left_in]) + observations.log_jacobian


def _compute_predictive_density(gaussian: GaussianPosterior, observation: Observations) -> float:
    student = gaussian.find_student_posterior()
    assert student is not None
    if student.sigma == 0:  # the other rows are fitted exactly, and this one is not
        return -np.inf
    mean, variance = (
        values[0]
        for values in gaussian.compute_row_moments(observation.A, student.ratio, is_in_row_space=False)
    )
    density = _compute_student_density(observation.b - mean, student.sigma**2 * (1 + variance), student.dof)
    return float(density[0] + observation.log_jacobian[0])


def _compute_student_density(residual: Array, variance: Array, dof: float) -> Array:
    """Return the log density of Student's t with squared scale `variance`."""
    if dof == np.inf:
        return Gaussian.compute_log_density(residual, np.sqrt(variance))
    constant = lgamma((dof + 1) / 2) - lgamma(dof / 2) - np.log(np.pi * dof * variance) / 2
    return constant - (dof + 1) / 2 * np.log1p(residual**2 / (dof * variance))
