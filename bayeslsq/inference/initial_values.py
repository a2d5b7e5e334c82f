"""The initial values of Markov chains."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayeslsq.capabilities import ConvexPenalty, PowerLoss
from bayeslsq.errors import BayeslsqError
from bayeslsq.inference.exact.gaussian_posterior import GaussianPosterior, decompose_standard_form
from bayeslsq.inference.mode.penalized_fit import PenalizedFit
from bayeslsq.inference.mode.sigma_search import find_best_sigma, is_sigma_dependent
from bayeslsq.inference.row_starts import RowStart, build_corrected_form, build_start_form, find_row_starts
from bayeslsq.noise.normal import NormalNoise
from bayeslsq.priors import PriorBlock, ScalePrior
from bayeslsq.priors.normal import NormalBlock
from bayeslsq.problem.problem import Problem
from bayeslsq.problem.row_form import RowNoise, get_row_form
from bayeslsq.problem.standard_form import (
    StandardForm,
    build_standard_form,
    is_overdetermined,
    join_blocks,
    merge_fixed_blocks,
)
from bayeslsq.solvers.ridge import solve_ridge
from bayeslsq.types import Array


class InitialPoint(NamedTuple):
    """theta, and the values of sigma and of each learned tau."""

    theta: Array
    parameters: dict[str, float]


def build_pilot_form(pilot: Problem) -> StandardForm:
    """Return a form that only tunes a sampler, so that normal noise can replace any with no penalty."""
    if isinstance(pilot.noise, RowNoise):
        return build_start_form(build_corrected_form(pilot), find_row_starts(get_row_form(pilot))[0])
    problem = pilot if isinstance(pilot.noise, PowerLoss) else replace(pilot, noise=NormalNoise())
    return merge_fixed_blocks(build_standard_form(problem))


def list_start_points(problem: Problem, start: RowStart, standard_form: StandardForm) -> list[InitialPoint]:
    """Return the initial points in the mode of `start`, with the theta of another form of `problem`."""
    form = build_start_form(get_row_form(problem).standard_form, start)
    return [
        point._replace(theta=standard_form.to_theta(form.to_latent(point.theta)))
        for point in find_initial_points(form)
    ]


def _to_surrogate(block: PriorBlock) -> PriorBlock:
    """Return the block if the penalized solvers support it, or else a normal block of the same scale."""
    if isinstance(block, ConvexPenalty):
        return block
    return NormalBlock(**block.get_common_fields())


def find_initial_points(standard_form: StandardForm) -> list[InitialPoint]:
    """Return dispersed points, so that the chains are unlikely to miss a mode with substantial mass.

    The first attributes as much of y as possible to signal, and the second all of it to noise. Columns in
    different units can create further modes between those, so a third point is near the highest.
    """
    standard_form = replace(standard_form, blocks=tuple(map(_to_surrogate, standard_form.blocks)))
    (row_count, k), is_flat = standard_form.A.shape, standard_form.is_flat
    norms = np.linalg.norm(standard_form.A, axis=0)
    if invariant_indices := [block.column_indices for block in standard_form.blocks if block.is_invariant]:
        # The column of an empty cell is rounding error, which must not be scaled up to fit y.
        indices = np.concatenate(invariant_indices)
        norms[indices] = np.maximum(norms[indices], 1e-3 * norms[indices].max())
    norms[norms == 0] = 1
    scaled, null_fit = standard_form.A / norms, np.zeros(k)
    if is_flat.any():
        null_fit[is_flat] = solve_ridge(scaled[:, is_flat], standard_form.b, 1e-10)
    # Wide data can be fitted exactly, which would make the initial sigma zero.
    full_fit = solve_ridge(scaled, standard_form.b, 1e-2 * k / row_count if row_count <= k else 1e-10)
    thetas = [full_fit / norms, null_fit / norms] if standard_form.blocks else [full_fit / norms]
    thetas = [theta.clip(*standard_form.bounds) for theta in thetas]
    points = [InitialPoint(theta, estimate_scales(standard_form, theta, norms)) for theta in thetas]
    with suppress(BayeslsqError):  # a solver's failure only leaves fewer points
        points = [_refine_point(standard_form, point) for point in points]
        points += (_approximate_marginal_mode if _list_learned_blocks(standard_form) else _find_joint_mode)(
            standard_form, norms
        )
    return points


def _list_learned_blocks(standard_form: StandardForm) -> list[PriorBlock]:
    return [block for block in standard_form.blocks if block.learns_tau]


def _refine_point(standard_form: StandardForm, point: InitialPoint) -> InitialPoint:
    """Move to the conditional mode, where chains would mix slowly along bounds or the loss's ridges."""
    is_absolute = standard_form.noise.degree == 1
    if is_overdetermined(*standard_form.A.shape) if is_absolute else standard_form.has_bounds:
        return point._replace(theta=PenalizedFit(standard_form).solve_at_parameters(point.parameters))
    return point


def _find_joint_mode(standard_form: StandardForm, norms: Array) -> list[InitialPoint]:
    prior = standard_form.sigma
    if isinstance(prior, float) or not is_sigma_dependent(standard_form):
        return []
    if not prior.inverse and len(standard_form.b) <= len(norms):  # the density may be unbounded
        return []
    fit = PenalizedFit(standard_form, is_repeated=True)
    parameters = {"sigma": find_best_sigma(fit, prior)}
    return [InitialPoint(fit.solve_at_parameters(parameters), parameters)]


def _approximate_marginal_mode(standard_form: StandardForm, norms: Array) -> list[InitialPoint]:
    """Maximize the marginal of one tau, shared by the learned blocks, as if priors and noise were normal."""
    if not all(isinstance(block, PowerLoss) for block in standard_form.blocks):
        return []
    learned_blocks, reduced = _list_learned_blocks(standard_form), standard_form
    for block in (block for block in standard_form.blocks if not block.learns_tau):
        if block.size > len(standard_form.b):
            return []
        reduced = reduced.absorb_block(
            block, estimate_scales(standard_form, np.zeros(len(norms)), norms)["sigma"]
        )
    block = join_blocks(learned_blocks)
    posterior = decompose_standard_form(replace(reduced, blocks=(block,)))
    taus, sigmas, log_densities = tabulate_tau_marginal(posterior, norms[block.column_indices])
    best = int(log_densities.argmax())
    if not sigmas[best] > 0:
        return []
    theta = posterior.elimination.restore_free_coefficients(
        posterior.spectrum.solve_path(taus[[best]] ** -2.0)[0]
    )
    parameters = {"sigma": float(sigmas[best])} | {
        block.tau_name: float(taus[best]) for block in learned_blocks
    }
    return [_refine_point(standard_form, InitialPoint(theta, parameters))]


def tabulate_tau_marginal(posterior: GaussianPosterior, norms: Array) -> tuple[Array, Array, Array]:
    """Return a grid of the learned tau, the best sigma for each, and the log density of log(tau) there.

    `norms` are those of the block's columns.
    """
    block, sigma = posterior.standard_form.blocks[0], posterior.standard_form.sigma
    assert isinstance(block.tau, ScalePrior)
    taus = np.exp(np.arange(-np.log(norms.max()) - 5, -np.log(norms.min()) + 15, 0.5))
    squares = posterior.compute_squares(taus) + (0 if isinstance(sigma, float) else 2 * sigma.inverse)
    sigmas = (
        np.full(len(taus), sigma) if isinstance(sigma, float) else np.sqrt(squares / max(posterior.dof, 1))
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        log_densities = (
            posterior.compute_log_evidence(sigmas, taus) + block.tau.compute_log_density(taus) + np.log(taus)
        )
    return taus, sigmas, np.nan_to_num(log_densities, nan=-np.inf)


def estimate_scales(standard_form: StandardForm, theta: Array, norms: Array) -> dict[str, float]:
    """Return values of sigma and each learned tau that suit `theta`, given the `norms` of the columns."""
    sigma, n = standard_form.sigma, standard_form.n
    if not isinstance(sigma, float):
        loss = standard_form.compute_data_loss(theta)
        squares = (loss**2 / n if standard_form.noise.degree == 1 else 2 * loss) + 2 * sigma.inverse
        sigma = float(np.sqrt(squares / max(n, 1))) or 1.0
    parameters = {"sigma": sigma}
    for block in _list_learned_blocks(standard_form):
        indices = block.column_indices
        parameters[block.tau_name] = float(
            max(np.abs(theta[indices]).mean() / sigma, 0.3 / np.median(norms[indices]))
        )
    return parameters
