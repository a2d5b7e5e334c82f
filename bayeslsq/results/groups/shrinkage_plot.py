"""Pair each level's effects with their least-squares estimates from its own rows, and plot them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import ndtri

from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.data.reduction.group_reduction import build_group_factors
from bayeslsq.errors import BayeslsqError
from bayeslsq.report.group_effects_plot import MAX_LISTED_LEVELS, EffectPanel, plot_group_effects
from bayeslsq.results.groups.effect_draws import EffectDraws
from bayeslsq.results.groups.group_fit import GroupFit
from bayeslsq.results.tree import Posterior
from bayeslsq.solvers.mixed.level_reduction import reduce_levels
from bayeslsq.types import Array

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_PANELS = 24


def plot_estimated_effects(data: Dataset, coef: Array, fit: GroupFit | None, group: str | None) -> "Figure":
    """Plot the predicted effects, with normal intervals from their conditional standard deviations."""
    indices = _select_factors(data, group)
    assert fit is not None
    means = [effects.means for effects in fit.effects]
    intervals = {
        i: means[i] + np.multiply.outer(ndtri([0.025, 0.975]), fit.compute_conditional_sd(i)) for i in indices
    }
    return _plot_panels(data, coef, means, intervals)


def plot_sampled_effects(data: Dataset, posterior: Posterior, group: str | None) -> "Figure":
    """Plot the posterior means of the effects, with their equal-tailed intervals."""
    indices, structure = _select_factors(data, group), data.design.structure
    assert posterior.groups is not None
    draws = EffectDraws(structure, posterior.groups)
    means = [draws.get_effects(i).mean(axis=0).T for i in range(len(structure.group_factors))]
    intervals = {
        i: np.quantile(draws.get_effects(i), [0.025, 0.975], axis=0).mT
        if len(means[i]) <= MAX_LISTED_LEVELS
        else np.array([means[i]] * 2)  # a scatter plot shows no intervals
        for i in indices
    }
    return _plot_panels(data, posterior.coef.mean(axis=0), means, intervals)


def _select_factors(data: Dataset, group: str | None) -> list[int]:
    structure = data.design.structure
    if not structure.group_factors:
        raise BayeslsqError("The model has no group effects to plot. Add a term such as (1 | g).")
    return list(range(len(structure.group_factors))) if group is None else [structure.find_factor(group)]


def compute_separate_estimates(data: Dataset, coef: Array, means: Sequence[Array], index: int) -> Array:
    """Return each level's regression on its columns, of y less the coefficients' and other factors' parts.

    It is NaN for a level whose rows do not determine it.
    """
    reduction = data.level_reductions[index]
    contrast = np.concatenate([[0.0] * (not data.design.intercept), -coef, [1.0]])
    contrast[0] += reduction.origin @ contrast
    projections, R = reduction.projections @ contrast, reduction.level_factors
    if len(means) > 1:
        rows = data.get_rows("More than one grouping factor")
        factors = build_group_factors(data.design.structure, rows)
        others = np.sum(
            [np.vecdot(f.columns, means[i][f.codes]) for i, f in enumerate(factors) if i != index], 0
        )
        other_reduction = reduce_levels(
            factors[index], rows.X[:, :0], others, rows.total_weights, np.zeros(2)
        )
        projections -= other_reduction.projections[..., -1]
    estimates, is_determined = np.full(projections.shape, np.nan), R.diagonal(axis1=1, axis2=2).all(axis=1)
    estimates[is_determined] = np.linalg.solve(R[is_determined], projections[is_determined, :, None])[..., 0]
    return estimates


def _plot_panels(data: Dataset, coef: Array, means: Sequence[Array], intervals: dict[int, Array]) -> "Figure":
    panels = []
    for index, (lower, upper) in intervals.items():
        factor = data.design.structure.group_factors[index]
        separate = compute_separate_estimates(data, coef, means, index)
        squares = data.level_reductions[index].compute_level_grams().diagonal(axis1=1, axis2=2)
        row_counts = data.n * squares / squares.sum(axis=0).clip(np.finfo(float).tiny)
        panels += [
            EffectPanel(
                f"{column} by {factor.grouping}",
                factor.levels,
                *(values[:, j] for values in (row_counts, separate, means[index], lower, upper)),
            )
            for j, column in enumerate(factor.columns)
        ]
    title = f"Group effects on {data.design.response}, shrunk from their separate estimates"
    if len(panels) > _MAX_PANELS:
        title += f" (the first {_MAX_PANELS} of {len(panels):,} columns)"
    return plot_group_effects(title, panels[:_MAX_PANELS])
