"""The global maximum of the posterior density in (coefficients, sigma)."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bayeslsq.capabilities import ConvexPenalty, Gaussian, PowerLoss
from bayeslsq.data.reduction.ar_statistics import compute_lag_statistics
from bayeslsq.data.reduction.dataset import limit_blas_threads
from bayeslsq.errors import BayeslsqError
from bayeslsq.inference.mode.least_squares import solve_least_squares
from bayeslsq.inference.mode.penalized_fit import PenalizedFit, compute_penalty_weight
from bayeslsq.inference.mode.sigma_search import (
    compute_losses,
    find_best_sigma,
    find_conditional_sigma,
    is_sigma_dependent,
)
from bayeslsq.problem.problem import Problem
from bayeslsq.problem.row_form import RowNoise
from bayeslsq.problem.standard_form import StandardForm, build_standard_form, merge_fixed_blocks
from bayeslsq.types import Array

_PERTURBATION = 1e-7  # relative; well above the tolerances of the solvers


class NoModeError(BayeslsqError):
    """A prior or the noise model has no penalty that the exact solvers minimize."""


@dataclass(frozen=True)
class Mode:
    """The point of highest density, and the main prior's penalty weight there."""

    coef: Array
    sigma: float | None  # None for a classical fit that does not estimate it
    data_loss: float  # half the whitened sum of squares, or the weighted sum of absolute residuals
    weight: float = 0.0
    unique: bool = True
    latent: Array | None = None  # set by `build_mode`


def require_mode_support(problem: Problem) -> None:
    """Raise `NoModeError` unless the noise is a `PowerLoss` or `RowNoise` and each prior is convex."""
    if reason := problem.find_missing_capability(ConvexPenalty, PowerLoss | RowNoise):
        raise NoModeError(
            f"The mode is not available: {reason}, which has no squared or absolute penalty to minimize. "
            "Use the posterior mean or median of the draws."
        )


def fix_parameters(problem: Problem, values: dict[str, float]) -> Problem:
    """Return the problem with the named parameters, other than the coefficients, fixed at `values`."""
    data = problem.data
    if data.cov is not None and (
        pacf := [values[name] for name in data.cov.parameter_priors if name in values]
    ):
        data = compute_lag_statistics(data).build_dataset(pacf)
    blocks = tuple(
        replace(block, tau=values.get(block.tau_name, block.tau)) if block.learns_tau else block
        for block in problem.blocks
    )
    noise = problem.noise.fix_parameters(values)
    return replace(problem, data=data, blocks=blocks, noise=noise, sigma=values.get("sigma", problem.sigma))


@limit_blas_threads
def find_mode(problem: Problem) -> Mode:
    """Return the mode of a problem whose only unknowns are the coefficients and sigma."""
    require_mode_support(problem)
    standard_form = merge_fixed_blocks(build_standard_form(problem))
    if isinstance(problem.noise, Gaussian) and not problem.blocks:
        solution = solve_least_squares(problem.data)
        return Mode(
            solution.coef, find_conditional_sigma(standard_form, [solution.rss / 2]), solution.rss / 2
        )

    sigma_prior = standard_form.sigma
    if isinstance(sigma_prior, float) or not is_sigma_dependent(standard_form):
        fit = PenalizedFit(standard_form)
        theta = fit.solve_at_parameters({"sigma": sigma_prior if isinstance(sigma_prior, float) else 1.0})
        sigma = find_conditional_sigma(standard_form, compute_losses(standard_form, theta))
    else:
        fit = PenalizedFit(standard_form, is_repeated=True)
        sigma = find_best_sigma(fit, sigma_prior)
        theta = fit.solve_at_parameters({"sigma": sigma})
    return replace(
        build_mode(problem, standard_form, theta, sigma),
        unique=is_mode_unique(problem, fit, lambda other: other.solve_at_parameters({"sigma": sigma})),
    )


def build_mode(problem: Problem, standard_form: StandardForm, theta: Array, sigma: float) -> Mode:
    """Return the `Mode` at `theta` and `sigma`."""
    block = problem.main_block
    weight = compute_penalty_weight(standard_form.noise, block, {"sigma": sigma}) if block else 0.0
    latent, data_loss = standard_form.to_latent(theta), standard_form.compute_data_loss(theta)
    return Mode(problem.basis.compute_coefficients(latent), sigma, data_loss, weight, latent=latent)


def is_mode_unique(problem: Problem, fit: PenalizedFit, solve: Callable[[PenalizedFit], Array]) -> bool:
    """Return whether the last solution of `fit`, which `solve` reproduces, has unique coefficients.

    With more latent values than coefficients, minimizers can differ in the latent values alone. Opposite
    perturbations of the rows and columns select opposite vertices of the set of minimizers.
    """
    data, standard_form = problem.data, fit.standard_form
    if isinstance(problem.noise, Gaussian) and data.reduction.clearly_independent:
        return True
    if (is_unique := fit.is_unique()) or problem.basis.is_invertible:
        return is_unique
    rng, thetas = np.random.default_rng(0), []
    row_changes, column_changes = (rng.normal(0, _PERTURBATION, (size,)) for size in standard_form.A.shape)
    for sign in (1, -1):
        row_scales, column_scales = 1 + sign * row_changes, 1 + sign * column_changes
        A, b = standard_form.A * row_scales[:, None] * column_scales, standard_form.b * row_scales
        thetas.append(solve(PenalizedFit(replace(standard_form, A=A, b=b))) * column_scales)
    coefs = standard_form.to_coefficients(np.array(thetas))
    slopes = coefs[:, int(data.design.intercept) :] * data.reduction.column_sd
    return all(
        np.linalg.norm(first - second) <= 1000 * _PERTURBATION * np.linalg.norm(first)
        for first, second in (slopes, thetas @ standard_form.A.T)
    )
