"""The error variance of an `Estimate`'s predictions with group effects.

Given the covariances, it is the effects' conditional variance along a row's z, plus the sampling variance of
the coefficients along x minus the part of x that the predicted effects take up (Henderson). Estimating the
covariances adds twice the variance that their error causes in the prediction (Prasad and Rao), and sets
Satterthwaite's degrees of freedom. Both use forward differences along the axes of that error.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.data.reduction.group_reduction import build_group_factors
from bayeslsq.inference.mode.mixed_model import iter_shifted_solutions
from bayeslsq.results.groups.group_fit import GroupFit, take_known_levels
from bayeslsq.solvers.mixed.group_factor import GroupFactor
from bayeslsq.solvers.mixed.solution import ConditionalSolution
from bayeslsq.types import Array

_STEP = 1e-3  # in units of `MixedSolution.root_errors`


def iter_difference_solutions(data: Dataset, fit: GroupFit) -> Iterable[ConditionalSolution]:
    """Return the solutions of the forward differences, which depend on the data and not on the new rows."""
    assert fit.solution is not None
    if fit.shifted_solutions is not None:
        return fit.shifted_solutions
    return iter_shifted_solutions(data, fit.solution, _STEP)


def compute_prediction_variances(
    data: Dataset, fit: GroupFit, rows: Array, factors: Sequence[GroupFactor]
) -> tuple[Array, Array]:
    """Return the error variance of each row's predicted mean, and its degrees of freedom.

    `fit` is by REML or maximum likelihood, and `rows` has a column per coefficient.
    """
    assert fit.solution is not None
    rows = np.asarray(rows)
    means, variances = compute_conditional_moments(data, fit.solution, rows, factors)
    inverse_dof, inflation = np.full(len(rows), 1 / fit.solution.dof), np.zeros(len(rows))
    for shifted in iter_difference_solutions(data, fit):
        shifted_means, shifted_variances = compute_conditional_moments(data, shifted, rows, factors)
        inflation += 4 * ((shifted_means - means) / _STEP) ** 2
        inverse_dof += ((shifted_variances - variances) / np.where(variances > 0, variances, 1) / _STEP) ** 2
    return variances + inflation, 1 / inverse_dof


def compute_conditional_moments(
    data: Dataset, solution: ConditionalSolution, rows: Array, factors: Sequence[GroupFactor]
) -> tuple[Array, Array]:
    """Return each row's predicted mean and its error variance, with the covariances taken as known."""
    contrasts, variances, known_factors = rows.copy(), np.zeros(len(rows)), []
    for factor, effects in zip(factors, solution.effects, strict=True):
        is_new = factor.codes >= factor.level_count
        for j in range(factor.width):
            contrasts -= factor.columns[:, j, None] * take_known_levels(effects.slopes[:, j], factor.codes)
        variances[is_new] += np.sum((factor.columns[is_new] @ effects.root) ** 2, axis=1)
        codes, columns = np.where(is_new, 0, factor.codes), factor.columns * ~is_new[:, None]
        known_factors.append(replace(factor, codes=codes, columns=columns))
    fit = GroupFit(data.design.structure, solution.sigma, solution.effects)
    variances = fit.sigma**2 * (variances + _compute_effect_variances(data, fit, known_factors))
    variances += np.sum((contrasts @ solution.covariance_root) ** 2, axis=1)
    return rows @ solution.coef + fit.compute_row_effects(factors), variances


def _compute_effect_variances(data: Dataset, fit: GroupFit, factors: Sequence[GroupFactor]) -> Array:
    if len(factors) == 1:
        values = factors[0].columns @ fit.effects[0].root
        return np.vecdot(values, np.matvec(fit.effects[0].covariance_factors[factors[0].codes], values))
    from bayeslsq.solvers.mixed.effect_precision import EffectPrecision, EffectStructure

    rows = data.get_rows("An interval with the effects of several groupings")
    structure = EffectStructure(build_group_factors(fit.structure, rows), rows.total_weights)
    return EffectPrecision(structure, [effects.root for effects in fit.effects]).compute_row_variances(
        factors
    )
