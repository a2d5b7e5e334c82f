"""Leave-one-out densities under a spike-and-slab prior, in which only subsets and scales are reweighted."""

import numpy as np
import xarray as xr
from scipy.linalg import solve_triangular

from bayeslsq.capabilities import Gaussian
from bayeslsq.inference.selection.subset_model import eliminate_flat_columns
from bayeslsq.priors.spike_slab import SpikeSlabBlock
from bayeslsq.problem.problem import Problem
from bayeslsq.problem.standard_form import build_standard_form
from bayeslsq.results.loo.integrated import MAX_COST, MIN_RELATIVE_DIFFERENCE, compute_densities_from_moments
from bayeslsq.results.loo.psis import compute_psis_loo
from bayeslsq.results.pointwise import Observations
from bayeslsq.results.selection import read_subsets
from bayeslsq.results.tree import Posterior, to_full_tree
from bayeslsq.types import Array

_MIN_EFFECTIVE_FRACTION = 0.25  # of the draws, for importance weights that count as nearly equal


def score_given_subsets(
    problem: Problem, idata: xr.DataTree, posterior: Posterior, observations: Observations
) -> Array | None:
    """Return two rows: each observation's log density when left out, and Pareto k. NaN if inaccurate."""
    if (densities := _compute_densities(problem, idata, posterior, observations)) is None:
        return None
    scores, is_accurate = np.full((2, len(densities)), np.nan), ~np.isnan(densities).any(axis=1)
    if not is_accurate.any():
        return None
    densities = densities[is_accurate]
    weights = np.exp(densities.min(axis=1, keepdims=True) - densities)
    left_out, k = compute_psis_loo(densities)
    # The weights cluster by subset, and a gap between two clusters resembles a heavy tail. Where they are
    # nearly equal they need no smoothing, and their variance is evidently finite, which means k < 0.5.
    is_even = weights.mean(axis=1) ** 2 >= _MIN_EFFECTIVE_FRACTION * (weights**2).mean(axis=1)
    unsmoothed = densities.min(axis=1) - np.log(weights.mean(axis=1))
    scores[:, is_accurate] = np.where(is_even, [unsmoothed, np.fmin(k, 0.5)], [left_out, k])
    return scores


def _compute_densities(
    problem: Problem, idata: xr.DataTree, posterior: Posterior, observations: Observations
) -> Array | None:
    """Return each row's log density given the others, for each draw's subset and scales. NaN if inaccurate.

    Return None if the coefficients are not normal given those, or if it would be too slow.
    """
    idata = to_full_tree(idata)
    is_normal = not problem.find_missing_capability(Gaussian | SpikeSlabBlock, Gaussian)
    if not is_normal or problem.data.learns_autocorrelation or "included" not in idata["posterior"].data_vars:
        return None
    if problem.group_blocks:  # the standard form lacks their effects
        return None
    subsets, standard_form = read_subsets(problem, idata), build_standard_form(problem)
    elimination, penalized = eliminate_flat_columns(standard_form), np.flatnonzero(~standard_form.is_flat)
    X, y, block_indices = elimination.X, elimination.y, np.zeros(len(penalized), dtype=np.intp)
    for index, block in enumerate(problem.blocks):
        block_indices[np.searchsorted(penalized, block.column_indices)] = index
    term_indices = np.full(len(standard_form.unit), -1)
    for block, indices in zip(problem.selection_blocks, problem.selection_term_indices, strict=True):
        term_indices[block.column_indices] = indices
    is_included = np.column_stack([subsets, np.ones(len(subsets), dtype=bool)])[:, term_indices[penalized]]
    sizes = is_included.sum(axis=1) + 10.0
    if sizes**2 @ (len(y) + len(observations.b) + sizes) > MAX_COST:
        return None

    rows = problem.basis.transform_columns(observations.A)
    mean, rows = rows @ standard_form.center, rows * standard_form.unit
    flat = rows[:, elimination.free] @ elimination.solve_triangle(np.eye(len(elimination.target)))
    rows = rows[:, penalized] - flat @ elimination.coupling
    means = np.tile((mean + flat @ elimination.target)[:, None], len(subsets))
    leverages = np.tile(np.vecdot(flat, flat)[:, None], len(subsets))
    weights = np.array(
        [posterior.sigma / block.compute_scale(posterior.parameters) for block in problem.blocks]
    )
    has_g_prior = problem.selection_blocks[0].has_g_prior
    for draw in np.flatnonzero(is_included.any(axis=1)):
        columns = np.flatnonzero(is_included[draw])
        column_weights = weights[block_indices[columns], draw]
        stacked = np.vstack(
            [X[:, columns], X[:, columns] * column_weights if has_g_prior else np.diag(column_weights)]
        )
        R = np.linalg.qr(np.column_stack([stacked, np.append(y, np.zeros(len(stacked) - len(y)))]), mode="r")
        half = solve_triangular(R[: len(columns), :-1], rows[:, columns].T, trans="T", check_finite=False)
        means[:, draw] += R[: len(columns), -1] @ half
        leverages[:, draw] += (half * half).sum(axis=0)
    left_out = compute_densities_from_moments(observations, means, leverages, posterior.sigma)[0]
    return np.where(1 - leverages < MIN_RELATIVE_DIFFERENCE, np.nan, left_out)
