"""What the draws of the group effects add to rows, for fitted levels and for new ones."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from bayeslsq.data.formula.row_structure import RowStructure
from bayeslsq.indexing import list_block_slices
from bayeslsq.inference.chains import GroupDraws
from bayeslsq.results.groups.group_fit import list_correlated_pairs
from bayeslsq.solvers.mixed.group_factor import GroupFactor
from bayeslsq.types import Array, Indices, Mask


def build_covariances(structure: RowStructure, sd: Array, corr: Array) -> list[Array]:
    """Return each factor's (..., q, q) covariance, from `group_sd` and `group_corr` along the last axis."""
    covariances, sd_start, corr_start = [], 0, 0
    for factor in structure.group_factors:
        first, second = list_correlated_pairs(factor.block_sizes)
        scales = sd[..., sd_start : (sd_start := sd_start + len(factor.columns))]
        matrices = np.ones((*sd.shape[:-1], 1, 1)) * np.eye(len(factor.columns))
        values = corr[..., corr_start : (corr_start := corr_start + len(first))]
        matrices[..., first, second] = matrices[..., second, first] = values
        covariances.append(matrices * scales[..., None] * scales[..., None, :])
    return covariances


def compute_covariance_roots(covariances: Array) -> Array:
    """Return a root of each covariance, with any negative eigenvalue of its correlations set to 0."""
    scales = np.sqrt(covariances.diagonal(axis1=-2, axis2=-1))[..., None]
    units = np.where(scales > 0, scales, 1)
    values, vectors = np.linalg.eigh(covariances / units / units.mT)
    return scales * vectors * np.sqrt(np.maximum(values, 0))[..., None, :]


class EffectDraws:
    """The draws in `groups`, with the chains concatenated, by factor of `structure`."""

    def __init__(self, structure: RowStructure, groups: GroupDraws) -> None:
        self._structure, self._groups = structure, groups
        self._slices = list_block_slices([factor.effect_count for factor in structure.group_factors])

    @cached_property
    def covariances(self) -> list[Array]:
        """Each factor's (draws, q, q) covariances."""
        return build_covariances(self._structure, self._groups.sd, self._groups.corr)

    def get_effects(self, factor_index: int) -> Array:
        """Return a (draws, q, levels) view of a factor's effects."""
        values = self._groups.effect[:, self._slices[factor_index]]
        return values.reshape(len(values), len(self._structure.group_factors[factor_index].columns), -1)

    def compute_row_effects(
        self, factors: Sequence[GroupFactor], rows: slice | Indices | Mask = slice(None)
    ) -> Array:
        """Return the (rows, draws) sum of the effects of fitted levels. `factors` is not empty."""
        from scipy.sparse import csr_array

        column_parts, index_parts = [], []
        for factor, effect_slice in zip(factors, self._slices, strict=True):
            codes = factor.codes[rows][:, None]
            is_fitted = codes < factor.level_count
            column_parts.append(factor.columns[rows] * is_fitted)
            starts = effect_slice.start + factor.level_count * np.arange(factor.width)
            index_parts.append(starts + np.where(is_fitted, codes, 0))
        columns = np.hstack(column_parts)
        used_indices, indices = np.unique(np.hstack(index_parts).ravel(), return_inverse=True)
        row_starts = columns.shape[1] * np.arange(len(columns) + 1)
        design = csr_array((columns.ravel(), indices, row_starts), (len(columns), len(used_indices)))
        return design @ self._groups.effect[:, used_indices].T

    def compute_new_variances(self, factors: Sequence[GroupFactor], rows: slice | Indices) -> Array:
        """Return the (rows, draws) variance of the sum of the effects of new levels."""
        total = np.zeros((len(factors[0].codes[rows]), len(self._groups.sd)))
        for index, factor in enumerate(factors):
            if (is_new := factor.codes[rows] >= factor.level_count).any():
                columns = factor.columns[rows][is_new]
                products = (columns[:, :, None] * columns[:, None, :]).reshape(len(columns), -1)
                total[is_new] += products @ self.covariances[index].reshape(total.shape[1], -1).T
        return np.maximum(total, 0)

    def sample_row_effects(self, rng: np.random.Generator, factors: Sequence[GroupFactor]) -> Array:
        """Return `compute_row_effects`, plus effects drawn for each new level and shared by its rows."""
        total = self.compute_row_effects(factors)
        for index, factor in enumerate(factors):
            if (is_new := factor.codes >= factor.level_count).any():
                codes = factor.codes[is_new] - factor.level_count
                roots = compute_covariance_roots(self.covariances[index])
                for j in range(factor.width):
                    normals = rng.standard_normal((int(codes.max()) + 1, len(roots)))
                    total[is_new] += (factor.columns[is_new] @ roots[:, :, j].T) * normals[codes]
        return total
