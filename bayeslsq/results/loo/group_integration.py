"""The density of held-out rows with every group effect that they involve integrated out.

Given the coefficients, the covariances and all other effects, those effects b are normal with precision
(G^-1 + A) / sigma**2 and linear term h / sigma**2, where A = Z'WZ and h = Z'W(residuals without b). With
f(A, h) = log |G^-1 + A| - h' (G^-1 + A)^-1 h / sigma**2, the held-out rows' -2 log density is their own at
b = 0, plus f of all the rows, minus f of the other rows.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bayeslsq.capabilities import Gaussian
from bayeslsq.data.columns.rows import Rows
from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.data.reduction.group_reduction import build_group_factors
from bayeslsq.data.reduction.row_blocks import RowBlocks
from bayeslsq.indexing import split_range
from bayeslsq.problem.problem import Problem
from bayeslsq.results.groups.effect_draws import EffectDraws
from bayeslsq.results.tree import Posterior
from bayeslsq.solvers.mixed.effect_precision import build_block_diagonal
from bayeslsq.solvers.mixed.group_factor import build_sparse_design
from bayeslsq.types import Array, Indices, Mask

_MAX_LEVERAGE, _MAX_PARETO_K = 0.15, 0.5
_BATCH_CELLS = 1_000_000
_MIN_EIGENVALUE = 1e-14  # of a correlation matrix


def can_integrate_effects(problem: Problem) -> bool:
    """Whether the effects are normal given the other parameters, with a precision that the data determine."""
    structure = problem.data.design.structure
    is_normal = isinstance(problem.noise, Gaussian) and problem.data.cov is None
    return bool(structure.group_terms) and is_normal and not structure.sigma_columns


@dataclass(frozen=True)
class HeldOutSets:
    """Sums over the weighted rows of each of m sets, each of which involves k effects.

    Attributes
    ----------
    indices
        (m, k) the effects, as columns of `build_sparse_design`.
    grams, cross_products
        (m, k, k) Z'WZ, and (m, k, draws) Z'W(y - X coef).
    log_densities
        (m, draws) the log density with the effects at 0.
    """

    indices: Indices
    grams: Array
    cross_products: Array
    log_densities: Array


class EffectCrossProducts:
    """Z'WZ and Z'W([1 X y] - `origin`) for all rows of `data`, and where each effect is in the draws."""

    def __init__(self, data: Dataset) -> None:
        reductions, factors = data.level_reductions, data.design.structure.group_factors
        self.origin = reductions[0].origin
        products = [reduction.shift_origin(self.origin).compute_cross_products() for reduction in reductions]
        self.cross_products = np.concatenate([part.reshape(-1, len(self.origin)) for part in products])
        if len(factors) == 1:
            self.gram = build_block_diagonal([reductions[0].compute_level_grams()])
        else:
            rows = data.get_rows("More than one grouping factor")
            design = build_sparse_design(build_group_factors(data.design.structure, rows), rows.total_weights)
            self.gram = design.T.tocsr() @ design
        parts, start, first_column = [], 0, 0
        for factor in factors:
            levels, columns = np.divmod(np.arange(factor.effect_count), len(factor.columns))
            parts.append(
                [start + columns * len(factor.levels) + levels, start + levels, first_column + columns]
            )
            start, first_column = start + factor.effect_count, first_column + len(factor.columns)
        self.draw_indices, self.level_indices, self.column_indices = np.hstack(parts)


class EffectIntegrator:
    """Scores held-out sets of rows of `problem` under the draws of `posterior`."""

    def __init__(self, problem: Problem, posterior: Posterior) -> None:
        assert posterior.groups is not None
        data, products = problem.data, problem.cache.get(EffectCrossProducts)
        if products is None:
            products = problem.cache[EffectCrossProducts] = EffectCrossProducts(data)
        self._structure, self._products = data.design.structure, products
        self._effects, self._sigma = posterior.groups.effect, posterior.sigma
        draw_count = len(self._sigma)
        constant = np.zeros((draw_count, int(not data.design.intercept)))
        self._contrasts = np.hstack([constant, -posterior.coef, np.ones((draw_count, 1))]).T
        self._contrasts[0] += products.origin @ self._contrasts
        self._precisions = np.zeros((draw_count, *(posterior.groups.sd.shape[1],) * 2))
        start = 0
        for covariances in EffectDraws(self._structure, posterior.groups).covariances:
            block = slice(start, start := start + covariances.shape[1])
            scales = np.sqrt(covariances.diagonal(axis1=1, axis2=2))[..., None].clip(1e-100)
            values, vectors = np.linalg.eigh(covariances / scales / scales.mT)
            roots = vectors / np.sqrt(np.maximum(values, _MIN_EIGENVALUE))[:, None] / scales
            self._precisions[:, block, block] = self._sigma[:, None, None] ** 2 * roots @ roots.mT

    def _compute_residuals(self, rows: Rows) -> Array:
        return RowBlocks(rows, self._products.origin).build_shifted_rows() @ self._contrasts

    def _list_row_effects(self, rows: Rows, weights: Array | None) -> tuple[Indices, Array]:
        """Return the index of each effect of each row, and its value in sqrt(`weights`) Z."""
        design = build_sparse_design(build_group_factors(self._structure, rows), weights)
        return design.indices.reshape(len(rows), -1), design.data.reshape(len(rows), -1)

    def select_rows(self, rows: Rows, pareto_k: Array) -> Mask:
        """Return the mask of the `rows` with a high `pareto_k`, or a high leverage on their own effects."""
        indices, values = self._list_row_effects(rows, rows.weights)
        typical = np.argsort(np.trace(self._precisions, axis1=1, axis2=2))[len(self._sigma) // 2]
        matrices = self._get_grams(indices) + self._precisions[typical]
        leverages = np.vecdot(values, np.linalg.solve(matrices, values[..., None])[..., 0])
        return (pareto_k > _MAX_PARETO_K) | (leverages > _MAX_LEVERAGE)

    def score_rows(self, rows: Rows) -> Array:
        """Return the (rows, draws) log densities of one observation of each row, given all the others."""
        indices, values = self._list_row_effects(rows, rows.weights)
        scales = np.ones((len(rows), 1)) if rows.weights is None else np.sqrt(rows.weights)[:, None]
        residuals = self._compute_residuals(rows) * scales
        densities = Gaussian.compute_log_density(residuals.copy(), self._sigma) + np.log(scales)
        grams, products = values[..., None] * values[:, None], values[..., None] * residuals[:, None]
        return self._score_sets(HeldOutSets(indices, grams, products, densities))

    def score_level(self, rows: Rows) -> Array:
        """Return the joint log density of all observations of `rows` given the others, for each draw."""
        design = build_sparse_design(build_group_factors(self._structure, rows), rows.total_weights)
        indices, columns = np.unique(design.indices, return_inverse=True)
        design = sparse.csr_array((design.data, columns, design.indptr))
        weighted = RowBlocks(rows, self._products.origin).build_weighted_rows()
        densities = self._compute_joint_densities(rows, weighted)
        gram, products = (design.T @ design).toarray(), design.T @ weighted @ self._contrasts
        return self._score_sets(HeldOutSets(indices[None], gram[None], products[None], densities[None]))[0]

    def iter_marginal_densities(
        self, rows: Rows, flat_columns: Array, level_rows: Iterable[Indices]
    ) -> Iterator[Array]:
        """Yield `score_level` of each of `level_rows`, with all effects and flat coefficients integrated out.

        `rows` are all the rows, and `flat_columns` spans their columns with a flat prior.
        """
        design = build_sparse_design(build_group_factors(self._structure, rows), rows.total_weights)
        weighted = RowBlocks(rows, self._products.origin).build_weighted_rows()
        columns = sparse.hstack([design, flat_columns * weighted[:, :1]], format="csr")
        effect_count = design.shape[1]
        priors = np.zeros((len(self._sigma), columns.shape[1], columns.shape[1]))
        priors[:, :effect_count, :effect_count] = self._get_priors(
            slice(None), np.arange(effect_count)[None]
        )[:, 0]
        gram, products = (columns.T @ columns).toarray(), columns.T @ weighted
        scaled_contrasts = self._contrasts / self._sigma
        total = _compute_log_integrals(priors + gram, (products @ scaled_contrasts).T)
        for indices in level_rows:
            level_columns = columns[indices]
            other_terms = (products - level_columns.T @ weighted[indices]) @ scaled_contrasts
            others = _compute_log_integrals(
                priors + (gram - (level_columns.T @ level_columns).toarray()), other_terms.T
            )
            yield self._compute_joint_densities(rows.take(indices), weighted[indices]) + total - others

    def _compute_joint_densities(self, rows: Rows, weighted: Array) -> Array:
        """Return the log density of `rows` with the effects at 0, given their `weighted` [1 X y]."""
        squares = np.sum((np.linalg.qr(weighted, mode="r") @ self._contrasts) ** 2, axis=0)
        repeats = np.ones(len(rows)) if rows.frequencies is None else rows.frequencies
        densities = -(squares / self._sigma**2 + repeats.sum() * np.log(2 * np.pi * self._sigma**2)) / 2
        densities += 0 if rows.weights is None else repeats @ np.log(rows.weights) / 2
        return densities

    def _get_priors(self, draws: slice, indices: Indices) -> Array:
        """Return the (draws, m, k, k) prior precisions, times sigma**2, of the (m, k) effects `indices`."""
        levels, columns = self._products.level_indices[indices], self._products.column_indices[indices]
        is_same_level = levels[:, :, None] == levels[:, None, :]
        return self._precisions[draws][:, columns[:, :, None], columns[:, None, :]] * is_same_level

    def _get_grams(self, indices: Indices) -> Array:
        rows, columns = np.broadcast_arrays(indices[:, :, None], indices[:, None, :])
        return self._products.gram[rows.ravel(), columns.ravel()].reshape(rows.shape)

    def _score_sets(self, sets: HeldOutSets) -> Array:
        products, (count, size), draw_count = self._products, sets.indices.shape, len(self._sigma)
        grams, neighbors = self._get_grams(sets.indices), products.gram[sets.indices.ravel()]
        used, columns = np.unique(neighbors.indices, return_inverse=True)
        neighbors = sparse.csr_array((neighbors.data, columns, neighbors.indptr), (count * size, len(used)))
        linear_terms = products.cross_products[sets.indices] @ self._contrasts
        linear_terms -= (neighbors @ self._effects.T[products.draw_indices[used]]).reshape(linear_terms.shape)
        linear_terms += grams @ self._effects.T[products.draw_indices[sets.indices]]
        result, step = sets.log_densities.copy(), max(1, _BATCH_CELLS // (count * (size + 1) ** 2))
        for draws in split_range(draw_count, step):
            priors = self._get_priors(draws, sets.indices)
            terms = linear_terms[..., draws] / self._sigma[draws]
            other_terms = terms - sets.cross_products[..., draws] / self._sigma[draws]
            result[:, draws] += _compute_log_integrals(priors + grams, terms.transpose(2, 0, 1)).T
            result[:, draws] -= _compute_log_integrals(
                priors + (grams - sets.grams), other_terms.transpose(2, 0, 1)
            ).T
        return result


def _compute_log_integrals(precisions: Array, linear_terms: Array) -> Array:
    """Return (h' M^-1 h - log |M|) / 2 for each M of `precisions` and h of `linear_terms`."""
    size = precisions.shape[-1]
    if size == 1:
        return (linear_terms[..., 0] ** 2 / precisions[..., 0, 0] - np.log(precisions[..., 0, 0])) / 2
    bordered = np.full((*precisions.shape[:-2], size + 1, size + 1), 1e300)
    bordered[..., :size, :size], bordered[..., size, :size] = precisions, linear_terms
    lower = np.linalg.cholesky(bordered)
    half, pivots = lower[..., size, :size], lower.diagonal(axis1=-2, axis2=-1)[..., :size]
    return np.vecdot(half, half) / 2 - np.log(pivots).sum(axis=-1)
