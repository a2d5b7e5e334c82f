"""Leave out one level of a grouping factor at a time, and score its rows jointly, as those of a new level."""

from itertools import batched, compress
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayeslsq.data.columns.rows import Rows
from bayeslsq.data.reduction.dataset import limit_blas_threads
from bayeslsq.data.reduction.group_reduction import build_group_factors
from bayeslsq.errors import BayeslsqError, LimitError
from bayeslsq.problem.problem import Problem
from bayeslsq.progress import track_progress
from bayeslsq.results.loo.group_integration import (
    EffectIntegrator,
    can_integrate_effects,
)
from bayeslsq.results.loo.psis import MIN_DRAWS, compute_psis_loo, log_mean_exp
from bayeslsq.results.loo.row_selection import LooRows
from bayeslsq.results.loo.scores import LooScores
from bayeslsq.results.pointwise import add_intercept_column
from bayeslsq.results.tree import read_posterior
from bayeslsq.types import Array, Indices, Mask

_WORK_BUDGET, _MAX_WORK = 2e11, 5e12  # over all the draws
# One of a few levels has much influence on the coefficients and the other effects. Up to this work per draw
# they are all integrated out, so that only the variances and the penalized coefficients are reweighted.
_MAX_MARGINAL_WORK, _MARGINAL_DRAWS = 3e7, 1000
_MIN_THINNED_DRAWS = 200


@limit_blas_threads
def compute_level_loo(problem: Problem, idata: xr.DataTree, grouping: str) -> LooScores:
    """Return one score for each level of `grouping`."""
    structure = problem.data.design.structure
    levels = structure.group_factors[structure.find_factor(grouping)].levels
    if not can_integrate_effects(problem):
        raise BayeslsqError(
            "group= integrates a level's effects out, which needs independent normal noise without "
            "sigma_formula. Refit without each level, and predict it with allow_new_levels=True."
        )
    posterior, rows = read_posterior(problem, idata), problem.data.get_rows("LOO by level")
    if (draw_count := len(posterior.sigma)) < MIN_DRAWS:
        raise BayeslsqError(f"LOO needs at least {MIN_DRAWS} draws; found {draw_count}. Sample more.")
    codes = rows.auxiliary.codes[grouping]
    counts = np.bincount(codes)
    level_rows = np.split(np.argsort(codes, kind="stable"), np.cumsum(counts)[:-1])
    size = sum(factor.effect_count for factor in structure.group_factors) + int(problem.is_flat.sum())
    is_marginal = len(levels) * _count_operations(size) <= _MAX_MARGINAL_WORK
    stride = (
        -(-draw_count // _MARGINAL_DRAWS)
        if is_marginal
        else _select_stride(problem, rows, grouping, draw_count)
    )
    posterior = posterior.select_draws(slice(None, None, stride))
    basis = np.linalg.qr(problem.select_flat_columns(add_intercept_column(problem, rows.X)))[0]
    usable = ~_find_indispensable_levels(basis, level_rows)
    if usable.sum() < 2:
        raise BayeslsqError(
            f"LOO by level needs more levels of {grouping!r}: without one of them, a coefficient with a flat "
            "prior is not determined. Use proper priors."
        )
    integrator, scores = EffectIntegrator(problem, posterior), []
    scored_rows = list(compress(level_rows, usable))
    level_densities = (
        integrator.iter_marginal_densities(rows, basis, scored_rows)
        if is_marginal
        else (integrator.score_level(rows.take(indices)) for indices in scored_rows)
    )
    with track_progress("Leaving levels out", len(scored_rows)) as advance:
        for batch in batched(level_densities, 64, strict=False):
            densities = np.array(batch)
            scores.append([*compute_psis_loo(densities), log_mean_exp(densities)])
            advance(len(batch))
    left_out, pareto_k, left_in = np.hstack(scores)
    # The response of a level is its total, by which `az.compare` checks that it pairs the same observations.
    totals = np.bincount(codes, rows.response * (1 if rows.frequencies is None else rows.frequencies))
    units = Rows(np.empty((len(levels), 0)), totals, len(levels), index=pd.Index(levels))
    return LooScores(LooRows(units, usable, 1.0, "level"), left_out, left_in, pareto_k, len(posterior.sigma))


def _count_operations(effect_count: Any) -> Any:
    """Return the work per draw of integrating out this many effects for one level."""
    return effect_count**3 + 100 * effect_count**2


def _select_stride(problem: Problem, rows: Rows, grouping: str, draw_count: int) -> int:
    """Return the thinning that keeps the work within `_WORK_BUDGET`, or raise if it exceeds `_MAX_WORK`."""
    codes, sizes = rows.auxiliary.codes[grouping].astype(np.intp), np.zeros(1)
    for factor in build_group_factors(problem.data.design.structure, rows):
        pairs = np.unique(codes * factor.level_count + factor.codes)
        sizes = sizes + factor.width * np.bincount(pairs // factor.level_count)
    work = float(np.sum(_count_operations(sizes)))
    if work * _MIN_THINNED_DRAWS > _MAX_WORK:
        raise LimitError(
            f"LOO by level of {grouping!r} would take {work:.1e} operations per draw, because a level's rows "
            f"involve up to {np.max(sizes):,.0f} group effects; the limit is "
            f"{_MAX_WORK / _MIN_THINNED_DRAWS:.1e}. "
            "Leave out a grouping with smaller levels, or refit without some levels."
        )
    return max(1, min(draw_count // _MIN_THINNED_DRAWS, int(work * draw_count / _WORK_BUDGET)))


def _find_indispensable_levels(basis: Array, level_rows: list[Indices]) -> Mask:
    """Return the levels without which the orthonormal `basis` of the flat-prior columns loses rank."""
    leverages = np.vecdot(basis, basis)
    return np.array(
        [leverages[i].sum() > 1 - 1e-9 and np.linalg.norm(basis[i], 2) > 1 - 1e-9 for i in level_rows]
    )
