"""Leave-one-out densities with the coefficients integrated out, so that only scales are reweighted."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
from scipy.linalg import solve_triangular

from bayeslsq.capabilities import ConvexPenalty, Gaussian, ScaleMixture
from bayeslsq.data.reduction.in_memory_dataset import drop_observation
from bayeslsq.inference.exact.gaussian_posterior import (
    GaussianPosterior,
    build_gaussian_posterior,
    decompose_standard_form,
    eliminate_rows,
)
from bayeslsq.inference.mode.penalized_fit import get_degree, get_penalty_factors
from bayeslsq.noise.protocol import Parameters
from bayeslsq.priors import PriorBlock
from bayeslsq.priors.normal import NormalBlock
from bayeslsq.problem.diagonal_form import DiagonalForm, find_diagonal_form
from bayeslsq.problem.problem import Problem
from bayeslsq.problem.standard_form import StandardForm, build_standard_form
from bayeslsq.results.pointwise import Observations, split_row_blocks
from bayeslsq.results.tree import Posterior
from bayeslsq.solvers.partial_diagonalization import PartialDiagonalization, diagonalize_leading_columns
from bayeslsq.solvers.partial_elimination import eliminate_columns
from bayeslsq.threads import map_in_threads
from bayeslsq.types import Array, Mask

MAX_COST = 3e10  # multiplications: a few seconds
MIN_RELATIVE_DIFFERENCE = 1e-9  # a smaller difference has lost too many digits to cancellation


def compute_densities_given_scales(
    gaussian: GaussianPosterior, observations: Observations, parameters: Parameters
) -> tuple[Array, Array, Mask]:
    """For each row and draw of the scales, return the log density given the other rows and given all rows.

    The mask marks the rows whose leverage is so near 1 that the first density is inaccurate.
    """
    mean, leverage = gaussian.compute_row_moments(
        observations.A, gaussian.compute_ratio(parameters), is_in_row_space=True
    )
    return compute_densities_from_moments(observations, mean, leverage, parameters["sigma"])


def compute_densities_from_moments(
    observations: Observations, mean: Array, leverage: Array, sigma: Array
) -> tuple[Array, Array, Mask]:
    """Return the same as `compute_densities_given_scales`, from each row's fitted mean and leverage."""
    log_jacobian = observations.log_jacobian[:, None]
    residual, complement = observations.b[:, None] - mean + 0 * sigma, np.maximum(1 - leverage, 1e-15)
    left_out = Gaussian.compute_log_density(residual / complement, sigma / np.sqrt(complement))
    left_in = Gaussian.compute_log_density(residual, sigma * np.sqrt(1 + leverage))
    is_inaccurate = (complement < MIN_RELATIVE_DIFFERENCE).mean(axis=1) > 0.05
    return left_out + log_jacobian, left_in + log_jacobian, is_inaccurate


def refit_without_row(problem: Problem, row: int) -> GaussianPosterior:
    """Return the posterior from the other observations, under the same resolved prior."""
    return build_gaussian_posterior(replace(problem, data=drop_observation(problem.data, row)))


def count_affordable_draws(problem: Problem, row_count: int) -> int:
    """Return how many draws `compute_densities_given_variances` can use; 0 if inapplicable or too slow."""
    if problem.find_missing_capability(ScaleMixture | ConvexPenalty, Gaussian):
        return 0
    if problem.has_bounds or problem.data.learns_autocorrelation:
        return 0
    draw_count = min(1000, int(MAX_COST / min(_estimate_costs(problem, row_count))))
    return draw_count if draw_count >= 200 else 0


def _find_diagonal_form(problem: Problem) -> DiagonalForm | None:
    """Return the diagonal form, if each row of the data is sparse in its coordinates too."""
    if DiagonalForm not in problem.cache:
        is_independent = problem.data.cov is None and not problem.data.absorbed
        problem.cache[DiagonalForm] = (
            find_diagonal_form(build_standard_form(problem)) if is_independent else None
        )
    return cast(DiagonalForm | None, problem.cache[DiagonalForm])


def _estimate_costs(problem: Problem, row_count: int) -> tuple[float, float]:
    """Return the multiplications per draw with a new decomposition, and with the largest block diagonal."""
    (m, k), diagonal_cost = problem.data.system[0].shape, np.inf
    if diagonal_form := _find_diagonal_form(problem):
        return np.inf, (m + row_count) * (len(diagonal_form.other_indices) ** 2 + 1000)
    if isinstance(block := max(problem.blocks, key=lambda block: block.size, default=None), Gaussian):
        count = sum(other.size for other in problem.blocks) - block.size + 1
        diagonal_cost = count * (m + count) * (2 * count + row_count) + 10 * count**3
    return m * k * (2 * m + row_count) + 10 * m**3, diagonal_cost


def _sample_prior_sds(block: PriorBlock, rng: np.random.Generator, theta: Array, scale: Array) -> Array:
    """Draw the latent sd, given which each entry of `theta` has a normal prior."""
    from bayeslsq.kernels.mixtures.laplace import LaplaceMixture
    from bayeslsq.kernels.mixtures.protocol import sample_variances

    if isinstance(block, ScaleMixture):
        mixture_class = block.get_mixture_class()
        return scale * (np.sqrt(sample_variances(mixture_class, rng, theta / scale)) if mixture_class else 1)
    l1, l2 = (factor / scale ** get_degree(block) for factor in get_penalty_factors(block))
    return (l2 + l1**2 / sample_variances(LaplaceMixture, rng, l1 * theta)) ** -0.5


def compute_densities_given_variances(
    problem: Problem, posterior: Posterior, latent: Array, observations: Observations, draw_count: int
) -> Array:
    """Return each row's log density given the others, for some draws of the latent variances. NaN if
    inaccurate.

    A scale mixture is normal given its latent variance, which one row influences far less than the
    coefficient.
    """
    standard_form, rng = build_standard_form(problem), np.random.default_rng(0)
    draw_indices = np.linspace(0, len(latent) - 1, draw_count).astype(int)
    posterior, theta = posterior.select_draws(draw_indices), standard_form.to_theta(latent[draw_indices])
    sds = np.ones(theta.shape)
    for block in problem.blocks:
        indices, scale = block.column_indices, block.compute_scale(posterior.parameters)[:, None]
        sds[:, indices] = _sample_prior_sds(block, rng, theta[:, indices], scale)
    dense_cost, diagonal_cost = _estimate_costs(problem, len(observations.b))
    if diagonal_cost < dense_cost:
        ratios = sds / posterior.sigma[:, None]
        if diagonal_form := _find_diagonal_form(problem):
            mean, leverage = _compute_level_moments(diagonal_form, observations.A, ratios)
        else:
            mean, leverage = _compute_diagonal_moments(standard_form, observations.A, ratios)
        left_out = compute_densities_from_moments(observations, mean, leverage, posterior.sigma)[0]
        return np.where(1 - leverage < MIN_RELATIVE_DIFFERENCE, np.nan, left_out)
    indices = np.flatnonzero(~standard_form.is_flat)
    blocks = (NormalBlock(column_indices=indices, center=np.zeros(len(indices)), unit=np.ones(len(indices))),)

    def compute_densities(i: int) -> Array:
        scaled = replace(
            standard_form, A=standard_form.A * sds[i], unit=standard_form.unit * sds[i], blocks=blocks
        )
        parameters = {"sigma": posterior.sigma[i : i + 1]}
        left_out, _, is_inaccurate = compute_densities_given_scales(
            decompose_standard_form(scaled), observations, parameters
        )
        return np.where(is_inaccurate[:, None], np.nan, left_out)

    return np.hstack(
        map_in_threads(compute_densities, range(draw_count), 1 if standard_form.A.size < 20_000 else None)
    )


def _compute_diagonal_moments(standard_form: StandardForm, rows: Array, ratios: Array) -> tuple[Array, Array]:
    """Return the fitted value and leverage of `rows`, with a column for each row of prior sds over sigma.

    The largest block is normal, so one rotation makes it diagonal at every scale.
    """
    elimination = eliminate_columns(standard_form.A, standard_form.b, standard_form.is_flat)
    flat_mean, flat_rows, rows = eliminate_rows(standard_form, elimination, rows)
    block = max(standard_form.blocks, key=lambda block: block.size)
    indices = np.flatnonzero(~elimination.free)
    is_leading = np.isin(indices, block.column_indices)
    others = np.column_stack([elimination.X[:, ~is_leading], elimination.y])
    rotation = diagonalize_leading_columns(elimination.X[:, is_leading], others)
    assert rotation.directions is not None
    leading_rows = rows[:, is_leading] @ rotation.directions
    other_rows = np.pad(rows[:, ~is_leading], ((0, 0), (0, 1)))
    sources = np.append(np.full(len(rotation.values), block.column_indices[0]), indices[~is_leading])
    means, leverages = _solve_each_draw(rotation, leading_rows, other_rows, ratios[:, sources] ** -2.0)
    return flat_mean + means, np.vecdot(flat_rows, flat_rows)[:, None] + leverages


def _compute_level_moments(diagonal_form: DiagonalForm, rows: Array, ratios: Array) -> tuple[Array, Array]:
    """Return the same as `_compute_diagonal_moments`, for any prior on columns that are already diagonal."""
    from scipy import sparse

    standard_form, leading_blocks, other_blocks = diagonal_form.standard_form, [], []
    for block in split_row_blocks(len(rows), rows.shape[1]):
        latent_rows = standard_form.basis.transform_columns(rows[block])
        leading, others = diagonal_form.transform_rows(latent_rows * standard_form.unit)
        others[:, -1] += latent_rows @ standard_form.center
        is_entry = np.abs(leading) > 1e-11 * np.abs(leading).max(axis=1, keepdims=True)
        leading_blocks.append(sparse.csr_array(leading * is_entry))
        other_blocks.append(others)
    sources, other_rows = diagonal_form.source_indices, np.vstack(other_blocks)
    other_rows[:, -1] *= -1
    penalties = np.where(standard_form.is_flat[sources], 0, ratios[:, sources] ** -2.0)
    return _solve_each_draw(diagonal_form.system, sparse.vstack(leading_blocks), other_rows, penalties)


def _solve_each_draw(
    system: PartialDiagonalization, leading_rows: Any, other_rows: Array, penalties: Array
) -> tuple[Array, Array]:
    """Return the fitted value and leverage of rows, with a column for each row of ridge `penalties`.

    The last column of `other_rows` is subtracted from the fitted value. `leading_rows` may be sparse.
    """
    size, count = len(system.values), other_rows.shape[1] - 1
    inverses = 1 / (system.values**2 + penalties[:, :size])
    means, leverages = np.empty((2, len(penalties), len(other_rows)))
    for i, (leading_penalties, other_penalties) in enumerate(
        zip(*np.split(penalties, [size], axis=1), strict=True)
    ):
        weighted = system.upper * np.sqrt(leading_penalties * inverses[i])[:, None]
        prior_rows = np.eye(count, count + 1) * np.sqrt(other_penalties)[:, None]
        factor = np.linalg.qr(np.vstack([weighted, system.lower, prior_rows]), mode="r")
        # The last column is minus the leading block's fit to y.
        residuals = other_rows - leading_rows @ (system.upper * (system.values * inverses[i])[:, None])
        whitened = solve_triangular(
            factor[:count, :count], residuals[:, :-1].T, trans="T", check_finite=False
        )
        means[i] = factor[:count, -1] @ whitened - residuals[:, -1]
        leverages[i] = np.einsum("ij,ij->j", whitened, whitened)
    return means.T, leverages.T + leading_rows**2 @ inverses.T
