"""The density of a row that is alone in its level, with that level's effects integrated out, for any noise.

Without the row, those effects have their prior, so its density is the convolution of the noise with a normal.
The quadrature takes evenly spaced quantiles of both, so that it is accurate whichever is the narrower.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from bayeslsq.capabilities import Gaussian
from bayeslsq.data.columns.rows import Rows
from bayeslsq.data.reduction.group_reduction import build_group_factors
from bayeslsq.noise.series.positions import split_positions
from bayeslsq.noise.varying_scale import compute_draw_scales
from bayeslsq.problem.problem import Problem
from bayeslsq.results.groups.effect_draws import EffectDraws
from bayeslsq.results.pointwise import add_intercept_column
from bayeslsq.results.tree import Posterior
from bayeslsq.types import Array, Mask

_PROBABILITIES = (np.arange(24) + 0.5) / 24
_WIDENING = 2.0  # of both distributions, so that the nodes reach their tails


class SingletonIntegrator:
    """Scores such rows of `problem`, which has group terms, under the draws of `posterior`."""

    def __init__(self, problem: Problem, posterior: Posterior) -> None:
        assert posterior.groups is not None
        self._problem, self._posterior, self._structure = problem, posterior, problem.data.design.structure
        self._effects, rows = EffectDraws(self._structure, posterior.groups), problem.data.get_rows("LOO")
        self._is_singleton = {
            factor.grouping: np.bincount(rows.auxiliary.codes[factor.grouping], rows.frequencies) == 1
            for factor in self._structure.group_factors
        }

    @cached_property
    def _noise_nodes(self) -> Array:
        quantiles = self._problem.noise.compute_quantiles(_PROBABILITIES[:, None], self._posterior.parameters)
        return _WIDENING * self._posterior.sigma * quantiles

    @cached_property
    def _is_singleton_series(self) -> Mask:
        return np.bincount(split_positions(self._problem.data.get_rows("LOO").series_positions)[0]) == 1

    def select_rows(self, rows: Rows, pareto_k: Array) -> Mask:
        """Return the mask of the `rows` that are alone in a level and in any series, whatever `pareto_k`."""
        codes = rows.auxiliary.codes
        is_selected = np.any([mask[codes[name]] for name, mask in self._is_singleton.items()], axis=0)
        if self._problem.data.cov is None:
            return is_selected
        return is_selected & self._is_singleton_series[split_positions(rows.series_positions)[0]]

    def score_rows(self, rows: Rows) -> Array:
        """Return the (rows, draws) log densities of the rows that `select_rows` selects."""
        noise, sigma, parameters = self._problem.noise, self._posterior.sigma, self._posterior.parameters
        factors = [
            replace(
                factor, codes=np.where(mask[factor.codes], factor.level_count, factor.codes.astype(np.intp))
            )
            for factor, mask in zip(
                build_group_factors(self._structure, rows), self._is_singleton.values(), strict=True
            )
        ]
        weights = np.ones(len(rows)) if rows.weights is None else rows.weights
        scale_factors = compute_draw_scales(noise, rows.auxiliary.sigma_matrix, parameters) / sigma
        row_scales = noise.compute_row_scales(weights)[:, None] * scale_factors
        means = add_intercept_column(self._problem, rows.X) @ self._posterior.coef.T
        residuals = (rows.y[:, None] - means - self._effects.compute_row_effects(factors)) / row_scales
        effect_sd = np.sqrt(self._effects.compute_new_variances(factors, slice(None))) / row_scales
        effect_sd = np.maximum(effect_sd, 1e-6 * sigma)

        def compute_log_densities(errors: Array, widening: float) -> tuple[Array, Array]:
            return (
                noise.compute_log_density(errors.copy(), widening * sigma, parameters),
                Gaussian.compute_log_density(residuals - errors, widening * effect_sd),
            )

        total = np.full(residuals.shape, -np.inf)
        for noise_node, normal_node in zip(self._noise_nodes, _WIDENING * ndtri(_PROBABILITIES), strict=True):
            for index, errors in enumerate((noise_node[None], residuals - normal_node * effect_sd)):
                # The two rules share the integrand in proportion to the squares of their densities.
                widened = compute_log_densities(errors, _WIDENING)
                log_weights = widened[index] - np.logaddexp(2 * widened[0], 2 * widened[1])
                total = np.logaddexp(total, np.add(*compute_log_densities(errors, 1.0)) + log_weights)
        return total - np.log(len(_PROBABILITIES) * row_scales)
