"""The log density of each observation given all the others, for each draw, in blocks of rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from bayeslsq.data.columns.rows import Rows
from bayeslsq.data.reduction.group_reduction import build_group_factors
from bayeslsq.indexing import split_range
from bayeslsq.noise.autoregression import Autoregression
from bayeslsq.noise.series.positions import Neighborhoods
from bayeslsq.noise.varying_scale import compute_draw_scales
from bayeslsq.problem.problem import Problem
from bayeslsq.results.groups.effect_draws import EffectDraws
from bayeslsq.results.tree import Posterior
from bayeslsq.solvers.cluster_leverage import MAX_LEVERAGE
from bayeslsq.solvers.sparse_matrix import (
    concatenate_matrices,
    get_sparse_entries,
    scale_rows,
)
from bayeslsq.types import Array, Indices

_BLOCK_CELLS = 250_000


def split_row_blocks(row_count: int, width: int) -> list[slice]:
    """Return slices of the rows, such that a block of `width` columns stays in cache."""
    return split_range(row_count, max(16, _BLOCK_CELLS // max(width, 1)))


def split_sorted_rows(row_count: int, width: int, keys: Indices | None) -> Sequence[slice | Indices]:
    """Return the blocks of `split_row_blocks`, or given `keys` their indices in the order of `keys`."""
    blocks = split_row_blocks(row_count, width)
    if keys is None:
        return blocks
    order = np.argsort(keys, kind="stable")
    return [order[block] for block in blocks]


def get_locality_keys(problem: Problem, rows: Rows) -> Indices | None:
    """Return keys by which rows that share the work of `make_log_likelihood` sort together, or None."""
    if isinstance(problem.data.cov, Autoregression):
        return rows.series_positions
    if factors := problem.data.design.structure.group_factors:
        return rows.auxiliary.codes[max(factors, key=lambda factor: len(factor.levels)).grouping]
    return None


def add_intercept_column(problem: Problem, X: Array) -> Array:
    """Return X with a column for each coefficient. It is sparse if X is."""
    return concatenate_matrices([np.ones((len(X), 1)), X], axis=1) if problem.data.design.intercept else X


def order_for_products(coef: Array, X: Array) -> Array:
    """Return the draws `coef` in the memory order that repeated products `X[block] @ coef.T` require."""
    return coef if get_sparse_entries(X) is None else transpose_blockwise(coef).T


def transpose_blockwise(values: Array) -> Array:
    """Return a C-ordered copy of `values.T`, several times faster than NumPy copies a large one."""
    result = np.empty(values.shape[::-1])
    for start in range(0, len(values), 64):
        result[:, start : start + 64] = values[start : start + 64].T
    return result


def compute_group_effects(problem: Problem, posterior: Posterior, rows: Rows) -> Array:
    """Return what the group effects add to each of the fitted `rows`, with shape (rows, draws)."""
    assert posterior.groups is not None
    structure = problem.data.design.structure
    return EffectDraws(structure, posterior.groups).compute_row_effects(build_group_factors(structure, rows))


@dataclass(frozen=True)
class Observations:
    """Rows mapped so that b - A coef has scale sigma, given the other rows."""

    A: Array  # a `SparseMatrix` if X is one and the errors are independent
    b: Array
    log_jacobian: Array


type ObservationGetter = Callable[[Any], Observations]


def make_observation_getter(problem: Problem, rows: Rows) -> ObservationGetter:
    """Return a function that maps a slice or an index array to the `Observations` of those rows."""
    cov, absorbed = problem.data.cov, problem.data.absorbed

    def map_rows(selected: Rows) -> Observations:
        selected = absorbed.transform_rows(selected) if absorbed else selected
        A, b, log_jacobian = add_intercept_column(problem, selected.X), selected.y, np.zeros(len(selected))
        if selected.weights is not None:
            row_scales = problem.noise.compute_row_scales(selected.weights)
            A, b, log_jacobian = scale_rows(A, 1 / row_scales), b / row_scales, -np.log(row_scales)
        if cov is None and absorbed is None:
            return Observations(A, b, log_jacobian)
        values = np.column_stack([A, b])
        if cov is not None:
            values, precision = cov.compute_conditionals(values, selected.series_positions)
            log_jacobian += np.log(precision) / 2
        if absorbed:
            # Without this row, the effects miss it by its residual over 1 - leverage.
            complements = 1 - problem.data.compute_effect_leverages(rows)
            is_determined = complements > 1 - MAX_LEVERAGE
            values /= np.sqrt(np.where(is_determined, complements, np.inf))[:, None]
            log_jacobian += np.log(np.where(is_determined, complements, 1)) / 2
        return Observations(values[:, :-1], values[:, -1], log_jacobian)

    if cov is None and absorbed is None:
        positioned = replace(rows, retained_indices=rows.positions, index=None)
        return lambda index: map_rows(positioned.take(index))
    mapped = map_rows(rows)
    return lambda index: Observations(mapped.A[index], mapped.b[index], mapped.log_jacobian[index])


def compute_draw_residuals(
    problem: Problem, posterior: Posterior, rows: Rows, block: Any, observations: Observations
) -> Array:
    """Return the (rows, draws) residuals of `observations`, which are `block` of `rows`, less any effects."""
    residuals = observations.A @ posterior.coef.T
    np.subtract(observations.b[:, None], residuals, out=residuals)
    if posterior.groups:
        effects = compute_group_effects(problem, posterior, rows.take(block))
        if observations.log_jacobian.any():
            effects *= np.exp(observations.log_jacobian)[:, None]
        residuals -= effects
    return residuals


def make_log_likelihood(
    problem: Problem, posterior: Posterior, rows: Rows, get_observations: ObservationGetter
) -> Callable[[Any], Array]:
    """Return a function that maps a slice or an index array to log densities, of shape (rows, draws)."""
    ordered, cov = replace(posterior, coef=order_for_products(posterior.coef, rows.X)), problem.data.cov
    if posterior.groups and cov is not None:  # the effects are subtracted before conditioning on other rows
        get_observations = make_observation_getter(
            replace(problem, data=replace(problem.data, cov=None)), rows
        )

    def compute_residuals(block: Any) -> tuple[Array, Array]:
        observations = get_observations(block)
        residuals = compute_draw_residuals(problem, ordered, rows, block, observations)
        return residuals, observations.log_jacobian[:, None]

    get_residuals: Callable[[Any], tuple[Array, Array]] = compute_residuals
    if isinstance(cov, Autoregression) and (cov.pacf is None or posterior.groups):
        get_residuals = _condition_residuals(cov, posterior, rows.series_positions, compute_residuals)

    def compute_log_likelihood(block: Any) -> Array:
        residuals, log_jacobian = get_residuals(block)
        scales = compute_draw_scales(problem.noise, rows.auxiliary[block].sigma_matrix, posterior.parameters)
        log_density = problem.noise.compute_log_density(residuals, scales, posterior.parameters)
        if log_jacobian.any():
            log_density += log_jacobian
        return log_density

    return compute_log_likelihood


def _condition_residuals(
    cov: Autoregression,
    posterior: Posterior,
    positions: Indices,
    compute_residuals: Callable[[Indices], tuple[Array, Array]],
) -> Callable[[Any], tuple[Array, Array]]:
    """Return `compute_residuals` given each row's neighbors, under the autocorrelation of each draw."""
    neighborhoods = Neighborhoods(positions, cov.order)

    @lru_cache(maxsize=1)  # in a series that is never anchored, every block has the same neighbors
    def condition_rows(key: bytes) -> tuple[Array, Array]:
        indices = np.frombuffer(key, dtype=np.intp)
        residuals, log_jacobian = compute_residuals(indices)
        residuals, precision = cov.condition_on_neighbors(residuals, positions[indices], posterior.parameters)
        return residuals, log_jacobian + np.log(precision) / 2

    def select_block(block: Any) -> tuple[Array, Array]:
        extended, inner = neighborhoods.extend_rows(block)
        residuals, log_jacobian = condition_rows(extended.tobytes())
        return residuals[inner], log_jacobian[inner]

    return select_block
