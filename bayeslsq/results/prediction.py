"""Predictions for new rows. Summaries work in blocks, so that no draws-by-rows matrix is held.

Under AR errors a forecast adds the expected error, given the last residuals, to the regression line.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayeslsq.arguments import require_probability
from bayeslsq.data.reduction.dataset import limit_blas_threads
from bayeslsq.inference.exact.gaussian_posterior import GaussianPosterior, StudentPosterior, find_closed_form
from bayeslsq.limits import MAX_GROUP_CELLS, check_cells
from bayeslsq.noise.varying_scale import VaryingScale, compute_draw_scales
from bayeslsq.problem.moment_orders import compute_moment_orders, compute_sigma_moment_order
from bayeslsq.problem.problem import Problem
from bayeslsq.problem.saved_problem import SavedClosedForm
from bayeslsq.results.draw_summaries import (
    Summarizer,
    make_direct_summarizer,
    make_whitened_summarizer,
    stratify_probabilities,
    summarize_values,
)
from bayeslsq.results.forecast import correlate_new_errors, forecast_errors, linearize_forecasts
from bayeslsq.results.groups.effect_draws import EffectDraws
from bayeslsq.results.groups.group_rows import DEFAULT_GROUP_OPTIONS, GroupOptions
from bayeslsq.results.new_rows import NewRows, add_effect_uncertainty, prepare_new_rows
from bayeslsq.results.pointwise import (
    add_intercept_column,
    order_for_products,
    split_row_blocks,
    split_sorted_rows,
)
from bayeslsq.results.tree import SAMPLE_DIMS, Posterior, create_generator, read_posterior
from bayeslsq.solvers.sparse_matrix import get_sparse_entries, select_columns, select_rows
from bayeslsq.threads import map_in_threads
from bayeslsq.types import Array, Indices, Seed

_MIN_SPARSE_ROWS = 64
_TEMPORARY_COUNT = 3  # of (rows, draws) arrays that `_summarize_each_draw` typically holds at once
_WHITENED_BLOCK_WIDTH = 64  # the typical number of draws that can determine the end of an interval


@limit_blas_threads
def summarize_predictions(
    problem: Problem,
    idata: xr.DataTree,
    new_data: Any,
    kind: str,
    ci_prob: float,
    weights: Any,
    group_options: GroupOptions = DEFAULT_GROUP_OPTIONS,
) -> pd.DataFrame:
    """Return the mean, sd and equal-tailed interval of each row: in closed form, or else from the draws."""
    require_probability("ci_prob", ci_prob)
    posterior, new_rows = (
        read_posterior(problem, idata),
        prepare_new_rows(problem, new_data, kind, weights, group_options),
    )
    # A sandwich covariance does not give the uncertainty of absorbed effects.
    has_intervals = not (problem.data.absorbed and problem.data.sandwich_options)
    if has_intervals:
        new_rows = add_effect_uncertainty(problem.data, new_rows)
    if closed_form := find_closed_form(problem):
        summarize_rows, width = make_exact_summarizer(*closed_form, ci_prob), problem.coefficient_count
    else:
        summarize_rows, width = _make_draw_summarizer(problem, posterior, new_rows, ci_prob)
    # A forecast depends on the effects through the last residuals, even if it leaves them out of its mean.
    uses_groups = bool(new_rows.group_factors or (posterior.groups and new_rows.is_forecast.any()))
    has_scaled_noise = new_rows.sigma_matrix is not None or problem.noise.compute_mean() != 0
    if needs_each_draw := uses_groups or (has_scaled_noise and new_rows.row_scales.any()):
        width = _TEMPORARY_COUNT * len(posterior.sigma)
    out = np.empty((len(new_rows.X), 4))
    get_errors = cache(lambda: _build_stratified_errors(problem, posterior))

    def fill_block(block: slice | Indices) -> None:
        rows, is_forecast = (
            add_intercept_column(problem, select_rows(new_rows.X, block)),
            new_rows.is_forecast[block],
        )
        if needs_each_draw or (is_forecast.any() and problem.data.learns_autocorrelation):
            out[block] = _summarize_each_draw(problem, posterior, rows, new_rows, block, get_errors, ci_prob)
        elif is_forecast.any():
            assert new_rows.series_positions is not None
            rows, shifts, row_scales = linearize_forecasts(
                problem.data, new_rows.series_positions[block], is_forecast, rows, new_rows.row_scales[block]
            )
            out[block] = summarize_rows(rows, row_scales) + shifts[:, None] * [1, 0, 1, 1]
        else:
            out[block] = summarize_rows(rows, new_rows.row_scales[block])

    map_in_threads(fill_block, split_sorted_rows(len(out), width, _get_locality_keys(new_rows)))
    if new_rows.offset.any():
        out += new_rows.offset[:, None] * [1, 0, 1, 1]
    _mask_undefined_moments(problem, new_rows, out)
    if not has_intervals:
        out[:, 1:] = np.nan
    return pd.DataFrame(out, index=new_rows.index, columns=["mean", "sd", "lower", "upper"])


def _get_locality_keys(new_rows: NewRows) -> Indices | None:
    """Return keys by which a block of sorted rows filters few series, or reads few group effects."""
    if new_rows.is_forecast.any():
        return new_rows.series_positions
    if factors := new_rows.group_factors:
        return max(factors, key=lambda factor: factor.level_count).codes
    return None


def _mask_undefined_moments(problem: Problem, new_rows: NewRows, out: Array) -> None:
    """Set the mean and sd to NaN where they do not exist."""
    has_noise = new_rows.row_scales.any()
    noise_order = min(compute_sigma_moment_order(problem), problem.noise.tail_index) if has_noise else np.inf
    means = problem.data.reduction.constant_values
    is_constant = ~np.isnan(means)
    constants, means = select_columns(new_rows.X, is_constant), means[is_constant]
    varies_constants = bool(len(means)) and any(
        (np.abs(constants[block] - means) > 1e-12 * np.abs(means)).any()
        for block in split_row_blocks(len(constants), len(means))
    )
    for is_forecast in (value for value in (False, True) if (new_rows.is_forecast == value).any()):
        order = min(compute_moment_orders(problem, is_forecast, varies_constants).min(), noise_order)
        if order > 2:
            continue
        out[np.ix_(new_rows.is_forecast == is_forecast, np.flatnonzero(order <= np.array([1, 2])))] = np.nan


def make_exact_summarizer(
    gaussian: GaussianPosterior | SavedClosedForm, student: StudentPosterior, ci_prob: float
) -> Summarizer:
    """Return the summarizer of a posterior that is Student's t or normal."""
    from scipy.special import stdtrit

    critical_value = stdtrit(student.dof, (1 + ci_prob) / 2)
    standard_sd = np.sqrt(1 + 2 / (student.dof - 2)) if student.dof > 2 else np.nan

    def summarize_rows(rows: Array, row_scales: Array) -> Array:
        mean, variance = gaussian.compute_row_moments(rows, student.ratio, is_in_row_space=False)
        scale = student.sigma * np.sqrt(variance + row_scales[:, None] ** 2)
        return mean * [1, 0, 1, 1] + scale * [0, standard_sd, -critical_value, critical_value]

    return summarize_rows


def _make_draw_summarizer(
    problem: Problem, posterior: Posterior, new_rows: NewRows, ci_prob: float
) -> tuple[Summarizer, int]:
    """Return the fastest summarizer for `new_rows`, and the number of values that it holds for each row."""
    (draw_count, count), X, coef = posterior.coef.shape, new_rows.X, posterior.coef
    errors = _build_stratified_errors(problem, posterior)
    noise_variance = float(np.mean(posterior.sigma**2 * problem.noise.compute_variance(posterior.parameters)))
    is_plain = get_sparse_entries(X) is None and not new_rows.is_forecast.any()
    if is_plain and 4 * count <= min(draw_count, len(X)):
        width = max(count, _WHITENED_BLOCK_WIDTH)
        return make_whitened_summarizer(coef, errors, noise_variance, ci_prob), width
    if len(X) < _MIN_SPARSE_ROWS:  # reordering the draws would cost more than dense products
        summarize_rows = make_direct_summarizer(coef, errors, noise_variance, ci_prob)
        return lambda rows, row_scales: summarize_rows(np.asarray(rows), row_scales), 1
    summarize_rows = make_direct_summarizer(order_for_products(coef, X), errors, noise_variance, ci_prob)
    # BLAS needs more rows in a block to amortize reading the draws of many coefficients.
    return summarize_rows, draw_count // min(1 + count // 250, 4)


def _summarize_each_draw(
    problem: Problem,
    posterior: Posterior,
    rows: Array,
    new_rows: NewRows,
    block: slice | Indices,
    get_errors: Callable[[], Array],
    ci_prob: float,
) -> Array:
    """Summarize predictions whose mean or noise scale depends on more than the coefficients and sigma."""
    means = rows @ posterior.coef.T
    noise, scales = problem.noise, new_rows.row_scales[block, None]  # over sigma, by row and possibly by draw
    if isinstance(noise, VaryingScale) and new_rows.sigma_matrix is not None:
        scale_factors = noise.compute_scale_factors(new_rows.sigma_matrix[block], posterior.parameters)
        scales = scales * scale_factors.reshape(len(scales), -1)
    if new_rows.series_positions is not None:
        shifts, sds = forecast_errors(
            problem.data, new_rows.series_positions[block], new_rows.is_forecast[block], posterior
        )
        means, scales = means + scales * shifts, scales * sds
    errors, variances = None, np.zeros(len(means))
    if scales.any():
        if (noise_means := posterior.sigma * noise.compute_mean()).any():
            means += scales * noise_means
        errors = scales * (get_errors() - noise_means)
        noise_variances = posterior.sigma**2 * noise.compute_variance(posterior.parameters)
        variances += np.vecdot(np.broadcast_to(scales**2, means.shape), noise_variances) / means.shape[1]
    if factors := new_rows.group_factors:
        assert posterior.groups is not None
        effects = EffectDraws(problem.data.design.structure, posterior.groups)
        means += effects.compute_row_effects(factors, block)
        if any((factor.codes[block] >= factor.level_count).any() for factor in factors):
            from scipy.special import ndtri

            new_variances = effects.compute_new_variances(factors, block)
            new_effects = np.sqrt(new_variances) * ndtri(stratify_probabilities(means.shape[1], seed=1))
            variances += new_variances.mean(axis=1)
            errors = new_effects if errors is None else errors + new_effects
    return summarize_values(means, errors, variances, ci_prob)


def _build_stratified_errors(problem: Problem, posterior: Posterior) -> Array:
    """Return an error for each draw: evenly spaced quantiles in a fixed order, so a summary needs no seed."""
    probabilities = stratify_probabilities(len(posterior.sigma), seed=0)
    return posterior.sigma * problem.noise.compute_quantiles(probabilities, posterior.parameters)


def sample_predictions(
    problem: Problem,
    idata: xr.DataTree,
    new_data: Any,
    kind: str,
    weights: Any,
    seed: Seed,
    group_options: GroupOptions = DEFAULT_GROUP_OPTIONS,
) -> xr.DataArray:
    """Return one prediction for each draw and row. Under AR errors they are joint across the rows."""
    posterior, new_rows = (
        read_posterior(problem, idata),
        prepare_new_rows(problem, new_data, kind, weights, group_options),
    )
    row_count = len(new_rows.X)
    remedy = "Use predict(), or pass fewer rows at a time."
    check_cells(f"Draws for {row_count:,} rows", len(posterior.sigma) * row_count, MAX_GROUP_CELLS, remedy)
    values = posterior.coef @ add_intercept_column(problem, new_rows.X).T
    if new_rows.offset.any():
        values += new_rows.offset
    rng = create_generator(idata, seed)
    if (absorbed := problem.data.absorbed) and (levels := new_rows.absorbed_levels):
        problem.data.require_response_distribution("Sampling absorbed effects", "use predict() for the means")
        values += (posterior.sigma * absorbed.sample_errors(levels, rng, len(values))).T
    if new_rows.group_factors and posterior.groups:
        effects = EffectDraws(problem.data.design.structure, posterior.groups)
        values += effects.sample_row_effects(rng, new_rows.group_factors).T
    if kind != "mean":
        errors = problem.noise.sample_errors(rng, (row_count, len(values)), posterior.parameters)
        errors *= compute_draw_scales(problem.noise, new_rows.sigma_matrix, posterior.parameters)
        if new_rows.series_positions is not None:
            correlate_new_errors(
                problem.data, new_rows.series_positions, new_rows.is_forecast, posterior, errors
            )
        errors *= new_rows.row_scales[:, None]
        values += errors.T
    coords = posterior.coords | {"obs": new_rows.index.to_flat_index().rename("obs")}
    return xr.DataArray(values.reshape(*posterior.shape, -1), coords, (*SAMPLE_DIMS, "obs"), name="y")
