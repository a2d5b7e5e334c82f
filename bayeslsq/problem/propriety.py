"""Decide whether a posterior exists, and whether it has a mode.

Each result follows from the powers of sigma that the marginal density follows near zero and near infinity.
"""

from dataclasses import replace

import numpy as np

from bayeslsq.data.columns.rows import Rows
from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.data.reduction.in_memory_dataset import build_in_memory_dataset
from bayeslsq.errors import ImproperPosteriorError
from bayeslsq.kernels.scale_density import ScaleDensity
from bayeslsq.messages import Message, format_call, format_option, to_message
from bayeslsq.noise.ar1 import AR1
from bayeslsq.noise.series.positions import split_positions
from bayeslsq.priors import Flat, ScalePrior
from bayeslsq.problem.column_rank import (
    PROPER_PRIOR,
    compute_column_span,
    describe_dependence,
    require_independent,
)
from bayeslsq.problem.group_propriety import require_group_residuals
from bayeslsq.problem.moment_orders import compute_sigma_moment_order
from bayeslsq.problem.problem import Problem, build_bounds, build_flat_mask
from bayeslsq.problem.row_form import RowNoise
from bayeslsq.problem.row_propriety import require_proper_rows
from bayeslsq.solvers.elastic_net import ElasticNetSolver
from bayeslsq.solvers.partial_elimination import eliminate_columns
from bayeslsq.solvers.rank import has_cone_null_vector
from bayeslsq.solvers.sparse_matrix import concatenate_matrices, find_repeated_rows
from bayeslsq.types import Mask

_SIGMA_FIX = to_message(t"Give {format_option('sigma')} a known value or an InverseGamma prior")


def substitute_constant(problem: Problem) -> Dataset:
    """Return the dataset with the constant in the column of a flat latent intercept, if there is one."""
    data, index = problem.data, problem.basis.constant_index
    if index is None:
        return data
    factor = data.reduction.factor.copy()
    factor[:, 1 + index] = factor[:, 0]
    return replace(data, reduction=replace(data.reduction, factor=factor, well_conditioned=False))


def require_proper(problem: Problem) -> None:
    """Raise `ImproperPosteriorError` if the posterior is not integrable."""
    _require_proper_given_scales(problem)
    if isinstance(problem.noise, RowNoise):
        require_proper_rows(problem)


def _require_proper_given_scales(problem: Problem) -> None:
    data, flat_count = problem.data, np.count_nonzero(problem.is_improper)
    require_independent(substitute_constant(problem), problem.is_flat)
    if problem.has_bounds:
        _require_no_flat_ray(problem)
    if data.learns_autocorrelation:
        if reason := describe_short_series(data, int(flat_count)):
            raise ImproperPosteriorError(reason)
        _require_innovations(data)
    sigma = problem.sigma_density
    if sigma is None:
        return
    if compute_sigma_moment_order(problem) <= 0:
        raise ImproperPosteriorError(
            t"The posterior is improper: {data.n:g} row(s) leave too little to estimate sigma after "
            t"{flat_count} coefficient(s) with flat priors. {_SIGMA_FIX}, or {PROPER_PRIOR}."
        )
    if sigma.inverse:
        return
    span = compute_column_span(data, _select_noise_free_columns(problem))
    if span.fits_exactly and data.n - span.rank >= sigma.power + 1 and _can_fit_within_bounds(problem):
        raise ImproperPosteriorError(
            t"The posterior is improper: {_describe_exact_fit(problem)}, so sigma collapses to zero. "
            t"{_format_sigma_fix(problem)}"
        )
    _require_bounded_tau(problem, sigma)
    _require_bounded_local_scales(problem)
    if problem.group_blocks:
        require_group_residuals(problem, sigma)


def _require_no_flat_ray(problem: Problem) -> None:
    """Refuse coefficients with one bound that can move away from it without changing the fit."""
    data, is_one_sided = substitute_constant(problem), problem.is_improper & ~problem.is_flat
    span = compute_column_span(data, problem.is_improper)
    if span.rank == np.count_nonzero(problem.is_improper):
        return
    A, lower = data.system[0], build_bounds(problem.blocks, problem.coefficient_count)[0]
    if has_cone_null_vector(
        A[:, problem.is_flat], (A * np.where(np.isfinite(lower), 1, -1))[:, is_one_sided]
    ):
        raise ImproperPosteriorError(
            t"{describe_dependence(data, span)}, and the bounds let coefficients grow without "
            t"changing the fit, so the posterior is improper. Remove columns, give both lower and upper, or "
            t"use {format_call('Normal', 'lower=0')}."
        )


def _can_fit_within_bounds(problem: Problem, is_growing: Mask | bool = False) -> bool:
    """Return whether the noise-free columns, which span y, also fit it with coefficients in their bounds."""
    if not problem.has_bounds:
        return True
    columns, (A, b) = _select_noise_free_columns(problem) | is_growing, substitute_constant(problem).system
    bounds = build_bounds(problem.blocks, problem.coefficient_count)[:, columns]
    elimination = eliminate_columns(A[:, columns], b, problem.is_flat[columns])
    X, y, penalties = elimination.X, elimination.y, np.zeros(elimination.X.shape[1])
    coef = ElasticNetSolver(X, y, bounds[:, ~elimination.free]).solve_at_penalties(penalties, penalties)
    return bool(np.linalg.norm(y - X @ coef) <= 1e-9 * np.linalg.norm(y) + 1e-13 * np.linalg.norm(b))


def _require_bounded_tau(problem: Problem, sigma: ScaleDensity) -> None:
    """Check the limits in which learned scales grow as 1 / sigma, at a cost that their priors' tails set."""
    data = problem.data
    costs = [
        (block, -block.tau.density.power_at_infinity - 1)
        for block in problem.blocks
        if isinstance(block.tau, ScalePrior) and block.tau.density.power_at_infinity > -np.inf
    ]
    subsets = [costs] * bool(costs) + [[entry] for entry in costs if len(costs) > 1]
    for subset in subsets:
        is_growing = ~build_flat_mask([block for block, _ in subset], problem.coefficient_count)
        span = compute_column_span(data, _select_noise_free_columns(problem) | is_growing)
        if subset is costs and not span.fits_exactly:
            return
        is_collapsing = data.n - span.rank >= sigma.power + 1 + sum(cost for _, cost in subset)
        if span.fits_exactly and is_collapsing and _can_fit_within_bounds(problem, is_growing):
            raise ImproperPosteriorError(
                t"The posterior is improper: the columns fit {data.design.response!r} exactly with rank "
                t"{span.rank:,} for {data.n:,.0f} rows, so sigma collapses to zero as tau grows. "
                t"{_describe_repeated_rows(data)}{_SIGMA_FIX}, or fix tau, as in tau=0.1."
            )


def _require_bounded_local_scales(problem: Problem) -> None:
    """Refuse an exact fit by heavy-tailed coefficients, each of which costs only one power of sigma."""
    if not (blocks := [block for block in problem.blocks if block.tail_index < np.inf]):
        return
    columns = _select_noise_free_columns(problem) | ~build_flat_mask(blocks, problem.coefficient_count)
    span, data = compute_column_span(problem.data, columns), problem.data
    if span.fits_exactly and data.n > span.rank and (not span.dependent or data.n >= 2 * span.rank):
        raise ImproperPosteriorError(
            t"Under the {blocks[0].family} prior sigma can collapse to zero, because "
            t"{_describe_exact_fit(problem)}. {_SIGMA_FIX}."
        )


def _describe_repeated_rows(data: Dataset) -> str:
    rows = data.source
    if not isinstance(rows, Rows) or rows.frequencies is not None:
        return "Repeated rows can cause this: drop any repeats. "
    is_repeat = find_repeated_rows(concatenate_matrices([rows.X, rows.y[:, None]], axis=1))
    if not is_repeat.any():
        return ""
    return (
        f"Row(s) {rows.format_labels(is_repeat)} repeat earlier rows: drop them, as drop_duplicates() does. "
    )


def _format_fixed_correlation(data: Dataset) -> Message:
    if isinstance(data.cov, AR1):
        return to_message(t"Give it, as in {Message('AR1(0.5)', 'ar1:0.5')}")
    return to_message(t"Use a lower order, or give {Message('phi=', 'phi')}")


def describe_short_series(data: Dataset, coefficient_count: int) -> Message | None:
    """Return why the rows cannot estimate the autocorrelation beside so many coefficients, or None."""
    order, name = len(data.pacf), "rho" if isinstance(data.cov, AR1) else f"the coefficients of {data.cov}"
    if data.n < coefficient_count + 1 + order:
        return to_message(
            t"{data.n:g} row(s) are too few to estimate {name} beside {coefficient_count} coefficient(s). "
            t"{_format_fixed_correlation(data)}."
        )
    if data.design.structure.series is None:
        return None
    # Under time= or group=, steps count back from the end of each series.
    if (span := 1 - split_positions(data.get_rows("A panel").series_positions)[1].min()) <= order:
        return to_message(
            t"The longest series spans {span} steps, too few to estimate {name}. Use an order below {span}."
        )
    return None


def _require_innovations(data: Dataset) -> None:
    """Refuse errors that can repeat or alternate exactly, for which rho's density is unbounded at 1 or -1."""
    rows, all_columns = data.get_rows("Estimating rho"), np.ones(len(data.names) + 1, dtype=bool)
    for rho, pattern in ((-1, "alternate in sign"), (1, "are all equal"))[: 2 - data.design.intercept]:
        errors = float(rho) ** (rows.series_positions % 2) / (
            1 if rows.weights is None else np.sqrt(rows.weights)
        )
        augmented = replace(rows, X=concatenate_matrices([rows.X, errors[:, None]], axis=1))
        span = compute_column_span(build_in_memory_dataset(data.design, augmented, None), all_columns)
        if span.fits_exactly and span.rank < data.n - 1:
            raise ImproperPosteriorError(
                t"The posterior is improper: the columns can leave errors that {pattern} exactly, so rho "
                t"collapses to {rho}. {_format_fixed_correlation(data)}, or drop {format_option('cov')}."
            )


def _select_noise_free_columns(problem: Problem) -> Mask:
    """Return the columns that can fit y as sigma goes to zero: those whose prior is free of sigma."""
    return build_flat_mask(
        [block for block in problem.blocks if block.sigma_power], problem.coefficient_count
    )


def _describe_exact_fit(problem: Problem) -> str:
    data = problem.data
    if compute_column_span(data, np.arange(problem.coefficient_count) < data.design.intercept).fits_exactly:
        return f"{data.design.response!r} is constant"
    return f"the columns fit {data.design.response!r} exactly"


def _format_sigma_fix(problem: Problem) -> Message:
    has_absolute_scale = any(
        block.sigma_power == 0 and not isinstance(block.prior, Flat) for block in problem.blocks
    )
    return to_message(
        t"{_SIGMA_FIX}{', or replace scale= by a fixed tau, as in tau=0.1' * has_absolute_scale}."
    )


def require_bounded(problem: Problem) -> None:
    """Refuse the mode of a proper posterior whose density is unbounded as sigma goes to zero."""
    sigma = problem.sigma_density
    if sigma is None or sigma.inverse:
        return
    span = compute_column_span(problem.data, _select_noise_free_columns(problem))
    if span.fits_exactly and _can_fit_within_bounds(problem):
        raise ImproperPosteriorError(
            t"The posterior has no mode: {_describe_exact_fit(problem)}, so its density is unbounded as "
            t"sigma goes to zero. {Message('sample()', 'Sampling')} still works. {_format_sigma_fix(problem)}"
        )
