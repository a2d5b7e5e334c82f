"""Leave-one-out log densities, by the most exact route that a model allows.

In closed form where the posterior is Student's t or normal. Under other normal priors the coefficients are
still integrated out exactly, and only sigma and tau are reweighted. Otherwise whole draws are reweighted,
and rows for which that fails are done again with the coefficients integrated out given their variances.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from bayeslsq.capabilities import Gaussian
from bayeslsq.data.reduction.dataset import limit_blas_threads
from bayeslsq.errors import BayeslsqError
from bayeslsq.inference.exact.gaussian_posterior import (
    GaussianPosterior,
    build_gaussian_posterior,
    get_unsupported_reason,
)
from bayeslsq.problem.problem import Problem
from bayeslsq.progress import track_progress
from bayeslsq.results.loo.exact import compute_exact_densities
from bayeslsq.results.loo.given_subsets import score_given_subsets
from bayeslsq.results.loo.group_integration import EffectIntegrator, can_integrate_effects
from bayeslsq.results.loo.integrated import (
    compute_densities_given_scales,
    compute_densities_given_variances,
    count_affordable_draws,
    refit_without_row,
)
from bayeslsq.results.loo.psis import (
    MIN_DRAWS,
    compute_pareto_threshold,
    compute_psis_loo,
    compute_psis_scores,
    log_mean_exp,
)
from bayeslsq.results.loo.row_selection import LooRows
from bayeslsq.results.loo.singleton_levels import SingletonIntegrator
from bayeslsq.results.loo.working_scores import rescale_working_scores
from bayeslsq.results.pointwise import (
    ObservationGetter,
    get_locality_keys,
    make_log_likelihood,
    make_observation_getter,
    split_sorted_rows,
)
from bayeslsq.results.tree import Posterior, read_latent, read_posterior
from bayeslsq.threads import map_in_threads
from bayeslsq.types import Array, Indices

_MIN_SUSPECT_K = 0.3  # the estimate of k can be this low for a row of very high leverage
_MIN_THINNED_DRAWS = 500
_MAX_UNTHINNED_CELLS = 10_000_000  # rows x draws


@dataclass(frozen=True)
class LooScores:
    """For each usable row, its log density when left out and when left in."""

    loo_rows: LooRows
    left_out: Array
    left_in: Array
    pareto_k: Array | None = None  # None where the result is exact
    draws: int = 0

    @property
    def unreliable(self) -> str | None:
        """A sentence on the rows whose importance weights are too uneven, if there are any."""
        if (
            self.pareto_k is None
            or not (is_unreliable := self.pareto_k > compute_pareto_threshold(self.draws)).any()
        ):
            return None
        rows = self.loo_rows.rows.format_labels(np.flatnonzero(self.loo_rows.usable)[is_unreliable])
        return (
            f"Pareto k is above {compute_pareto_threshold(self.draws):.2f} for {is_unreliable.sum():,} of "
            f"{len(is_unreliable):,} {self.loo_rows.unit}s: {rows}. They are so influential that their LOO "
            "scores may be too high. Check by refitting without them."
        )


@limit_blas_threads
def compute_loo(problem: Problem, idata: xr.DataTree, loo_rows: LooRows) -> LooScores:
    """Score the rows."""
    posterior, rows = read_posterior(problem, idata), loo_rows.rows
    get_observations = make_observation_getter(problem, rows)
    gaussian = None if get_unsupported_reason(problem) else build_gaussian_posterior(problem)
    student = gaussian and gaussian.find_student_posterior()
    if gaussian and student:
        return LooScores(
            loo_rows,
            *compute_exact_densities(problem, gaussian, student, loo_rows, get_observations)[
                :, loo_rows.usable
            ],
        )

    draws = len(posterior.sigma)
    if draws < MIN_DRAWS:
        raise BayeslsqError(f"LOO needs at least {MIN_DRAWS} draws; found {draws}. Sample more.")
    # Among many rows, most have so little influence that a few hundred draws suffice. Others use all.
    stride = max(1, min(draws // _MIN_THINNED_DRAWS, len(rows) * draws // _MAX_UNTHINNED_CELLS))
    score_block = _make_scorer(
        problem,
        gaussian,
        posterior.select_draws(slice(None, None, stride)),
        loo_rows,
        get_observations,
        np.float32 if stride > 1 else np.float64,
    )
    scores, keys = np.empty((3, len(rows))), get_locality_keys(problem, rows)
    with track_progress("Leaving rows out", len(rows)) as advance:

        def fill_block(block: slice | Indices) -> None:
            scores[:, block] = block_scores = score_block(block)
            advance(block_scores.shape[1])

        map_in_threads(fill_block, split_sorted_rows(len(rows), draws // stride, keys))
    if stride > 1 and len(indices := np.flatnonzero(scores[2] > 0.5)):
        score_with_all_draws = _make_scorer(
            problem, gaussian, posterior, loo_rows, get_observations, np.float64
        )
        blocks = split_sorted_rows(len(indices), draws, None if keys is None else keys[indices])
        index_blocks = [indices[block] for block in blocks]
        scores[:, np.hstack(index_blocks)] = np.hstack(map_in_threads(score_with_all_draws, index_blocks))
    left_out, left_in, k = scores[:, loo_rows.usable]
    if problem.selection_blocks and len(suspects := np.flatnonzero(k > _MIN_SUSPECT_K)):
        observations = get_observations(np.flatnonzero(loo_rows.usable)[suspects])
        if (rescored := score_given_subsets(problem, idata, posterior, observations)) is not None:
            is_accurate = ~np.isnan(rescored[0])
            left_out[suspects[is_accurate]], k[suspects[is_accurate]] = rescored[:, is_accurate]
    is_unreliable = k > compute_pareto_threshold(draws)
    if gaussian is None and is_unreliable.any() and not problem.group_blocks:
        # If many rows are unreliable, Pareto k is probably underestimated for the others.
        is_rescored = np.ones_like(is_unreliable) if is_unreliable.mean() > 0.1 else k > 0.5
        draw_count = min(count_affordable_draws(problem, int(is_rescored.sum())), draws)
        if draw_count >= MIN_DRAWS and (latent := read_latent(problem, idata, posterior)) is not None:
            densities = compute_densities_given_variances(
                problem,
                posterior,
                latent,
                get_observations(np.flatnonzero(loo_rows.usable)[is_rescored]),
                draw_count,
            )
            # Draws with a tiny sigma may be inaccurate. A few of those are omitted.
            is_finite = ~np.isnan(densities).any(axis=0)
            if is_finite.mean() > 0.95:
                left_out[is_rescored], k[is_rescored] = compute_psis_loo(densities[:, is_finite])
                draws = int(is_finite.sum())
    if problem.noise.is_working_likelihood:
        left_out, left_in = rescale_working_scores(problem, loo_rows, left_out, left_in)
    return LooScores(loo_rows, left_out, left_in, k, draws)


def _make_scorer(
    problem: Problem,
    gaussian: GaussianPosterior | None,
    posterior: Posterior,
    loo_rows: LooRows,
    get_observations: ObservationGetter,
    precision: type[np.floating],
) -> Callable[[Any], Array]:
    """Return a function that maps a slice or index array to log densities left out and in, and Pareto k."""
    compute_log_likelihood = make_log_likelihood(problem, posterior, loo_rows.rows, get_observations)
    sigma = posterior.sigma

    integrator_class = EffectIntegrator if can_integrate_effects(problem) else SingletonIntegrator
    integrator = integrator_class(problem, posterior) if problem.group_blocks else None

    def score_block(block: Any) -> Array:
        if gaussian is None:
            left_out_densities = left_in_densities = compute_log_likelihood(block)
        else:
            left_out_densities, left_in_densities, is_inaccurate = compute_densities_given_scales(
                gaussian, get_observations(block), posterior.parameters
            )
            for index in np.flatnonzero(is_inaccurate & loo_rows.usable[block]):
                row = int(block.start + index if isinstance(block, slice) else block[index])
                reduced_posterior, observation = refit_without_row(problem, row), get_observations([row])
                mean, variance = reduced_posterior.compute_row_moments(
                    observation.A,
                    reduced_posterior.compute_ratio(posterior.parameters),
                    is_in_row_space=False,
                )
                density = Gaussian.compute_log_density(
                    observation.b - mean[0] + 0 * sigma, sigma * np.sqrt(1 + variance[0])
                )
                left_out_densities[index] = density + observation.log_jacobian
        left_out, left_in, k = compute_psis_scores(left_out_densities, precision)
        if integrator is not None:
            rows = loo_rows.rows.take(block)
            is_rescored = integrator.select_rows(rows, k)
            if is_rescored.any():
                densities = integrator.score_rows(rows.take(is_rescored))
                left_out[is_rescored], k[is_rescored] = compute_psis_loo(densities)
        return np.array([left_out, left_in if gaussian is None else log_mean_exp(left_in_densities), k])

    return score_block
