"""The linear map from latent values to coefficients that makes a prior independent of the formula's coding.

Each component of the design gets one latent effect per level or cell. Its columns are made orthogonal to
its lower-order components, and scaled together to a mean variance of 1. Recoding the formula then changes
the latent columns only by a permutation and by signs, which an exchangeable symmetric prior ignores.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from bayeslsq.data.formula.protocol import Design
from bayeslsq.indexing import convert_to_slice, split_range
from bayeslsq.problem.factor_basis import FactorBlock, build_factor_block, find_large_factor_terms
from bayeslsq.problem.orthogonalization import Orthogonalizer
from bayeslsq.problem.term_components import (
    Component,
    find_lower_components,
    list_components,
)
from bayeslsq.types import Array, Indices, Mask

_ZERO_TOLERANCE = 1e-11  # of an entry of the map, relative to the largest in its row and block
_BATCH_CELLS = 100_000


class BasisBlock(NamedTuple):
    """The nonzero rows of some columns of the map."""

    coefficient_indices: Indices
    latent_indices: Indices
    matrix: Array

    def compute_coefficients(self, latent: Array) -> Array:
        """Return `latent @ matrix.T`."""
        return latent @ self.matrix.T

    def transform_columns(self, columns: Array) -> Array:
        """Return `columns @ matrix`."""
        return columns @ self.matrix


@dataclass(frozen=True, eq=False)
class InvariantBasis:
    """The map `coefficients = M @ latent`. Outside `blocks`, M is the identity.

    Attributes
    ----------
    blocks
        The columns of M that are not those of the identity. Their latent columns have a mean variance of 1.
    coefficient_count
        The number of rows of M.
    source_indices
        For each latent value, a coefficient of the same term and prior. The first `coefficient_count` entries
        are their own indices; the others belong to terms with more effects than coefficients.
    constant_index
        The latent value that is the intercept of a formula such as `y ~ 0 + g`, if there is one.
    """

    blocks: tuple[BasisBlock | FactorBlock, ...]
    coefficient_count: int
    source_indices: Indices
    constant_index: int | None

    @property
    def is_identity(self) -> bool:
        """Whether the latent values are the coefficients."""
        return not self.blocks

    @property
    def latent_count(self) -> int:
        """The number of columns of M."""
        return len(self.source_indices)

    @property
    def is_invertible(self) -> bool:
        """Whether the coefficients determine the latent values."""
        return self.latent_count == self.coefficient_count

    @cached_property
    def is_mapped(self) -> Mask:
        """The mask of the latent values that are in one of `blocks`."""
        mask = np.zeros(self.latent_count, dtype=bool)
        for block in self.blocks:
            mask[block.latent_indices] = True
        return mask

    def compute_coefficients(self, latent: Array) -> Array:
        """Return `latent @ M.T`, for latent values along the last axis."""
        if self.is_identity:
            return latent
        count, rows = self.coefficient_count, latent.reshape(-1, self.latent_count)
        coefficients = np.where(self.is_mapped[:count], 0.0, rows[:, :count])
        for block in self.blocks:
            indices = convert_to_slice(block.coefficient_indices)
            for batch in _split_rows(len(rows), block):
                coefficients[batch, indices] += block.compute_coefficients(
                    _take_columns(rows[batch], block.latent_indices)
                )
        return coefficients.reshape(*latent.shape[:-1], count)

    def solve_latent(self, coefficients: Array) -> Array:
        """Return the latent values of least norm that give each row of `coefficients`."""
        if self.is_identity:
            return coefficients
        Q, R = np.linalg.qr(self.build_matrix().T)
        return np.asarray(Q @ solve_triangular(R, coefficients.T, trans="T")).T

    def transform_columns(self, A: Array) -> Array:
        """Return `A @ M`, for an array with one entry per coefficient along its last axis."""
        if self.is_identity:
            return A
        rows = np.asarray(A).reshape(-1, self.coefficient_count)
        result = np.empty((len(rows), self.latent_count))
        result[:, : self.coefficient_count] = rows
        for block in self.blocks:
            indices = convert_to_slice(block.coefficient_indices)
            head, last = _split_last(block.latent_indices)
            for batch in _split_rows(len(rows), block):
                columns = block.transform_columns(rows[batch, indices])
                result[batch, head], result[batch, last] = columns[:, :-1], columns[:, -1]
        return result.reshape(*A.shape[:-1], self.latent_count)

    def transform_system(self, system: Array) -> Array:
        """Return `[A @ M, b]`, for `system = [A, b]`."""
        if self.is_identity:
            return system
        return np.concatenate([self.transform_columns(system[..., :-1]), system[..., -1:]], axis=-1)

    def build_matrix(self) -> Array:
        """Return M."""
        matrix = np.eye(self.coefficient_count, self.latent_count) * ~self.is_mapped
        for block in self.blocks:
            matrix[np.ix_(block.coefficient_indices, block.latent_indices)] = block.matrix
        return matrix


def _split_last(indices: Indices) -> tuple[slice | Indices, int]:
    """Return all but the last of `indices`, which for a factor's effects are consecutive, and the last."""
    return convert_to_slice(indices[:-1]), int(indices[-1])


def _take_columns(rows: Array, indices: Indices) -> Array:
    selection = convert_to_slice(indices)
    return rows[:, selection] if isinstance(selection, slice) else rows.take(selection, axis=1)


def _split_rows(row_count: int, block: BasisBlock | FactorBlock) -> list[slice]:
    """Return batches in which a `FactorBlock` stays in cache. A matrix product needs only one."""
    step = max(_BATCH_CELLS // len(block.latent_indices) if isinstance(block, FactorBlock) else row_count, 1)
    return split_range(row_count, step)


def build_invariant_basis(
    design: Design, get_factor: Callable[[], Array], prior_indices: Indices, is_normal: Mask
) -> InvariantBasis:
    """Return the map. It is the identity if standardizing each column is already invariant.

    Parameters
    ----------
    design
        The terms.
    get_factor
        Returns R with R'R = Z'WZ for Z = [1 X] and any further columns, whose first column is zero below the
        top. It is called only if a map is needed.
    prior_indices
        For each coefficient, a number that identifies its prior, or -1 if that prior is not invariant.
        M has the rows of the identity for the latter. Columns that share a factor's contrasts, but not a
        prior, are not mapped.
    is_normal
        For each coefficient, whether its prior is normal. Such a prior is invariant to rotation, so the
        effects of a factor are reduced to as many orthonormal contrasts as it has coefficients.
    """
    identity = InvariantBasis((), len(prior_indices), np.arange(len(prior_indices)), None)
    if prior_indices.max() < 0 or all(
        columns == (name,) and name.isidentifier() for name, columns in design.terms.items()
    ):
        return identity
    terms = design.term_structure
    large_terms = find_large_factor_terms(terms)
    components = list_components(terms, int(design.intercept), large_terms)
    lower_components = find_lower_components(components)

    def has_invariant_prior(column_indices: Indices) -> bool:
        priors = prior_indices[column_indices]
        return bool(priors[0] >= 0 and (priors == priors[0]).all())

    def requires_map(component: Component) -> bool:
        indices = component.group.column_indices
        is_plain = len(indices) == 1 and component.monomial and not lower_components[component]
        return not is_plain and has_invariant_prior(indices)

    blocks: list[BasisBlock | FactorBlock] = []
    source_indices, constant_index, stop = list(range(len(prior_indices))), None, int(design.intercept)
    for term, columns in design.terms.items() if large_terms else ():
        indices = np.arange(stop, stop := stop + len(columns))
        if term in large_terms and has_invariant_prior(indices):
            extra_index = None if is_normal[indices[0]] else len(source_indices)
            source_indices += [indices[0]] * (extra_index is not None)
            blocks.append(
                build_factor_block(get_factor(), indices[0] + (not design.intercept), indices, extra_index)
            )
    if mapped_components := list(filter(requires_map, components)):
        orthogonalizer = Orthogonalizer(get_factor(), design.intercept, lower_components)
    elif not blocks:
        return identity
    for component in mapped_components:
        coefficients, latent_indices = orthogonalizer.get_latent(component)[0], component.latent_indices
        row_indices = np.concatenate([group.column_indices for group in coefficients])
        order = np.argsort(row_indices)
        order = order[prior_indices[row_indices[order]] >= 0]
        matrix = np.vstack(list(coefficients.values()))[order]
        if not component.monomial:
            constant_index = int(latent_indices[0])
        elif len(latent_indices) > 1 and not is_normal[latent_indices[0]]:
            cell_map = component.compute_cell_map()
            matrix = matrix @ cell_map * np.sqrt(cell_map.shape[1] / len(cell_map))
            # Restore structural zeros, so that the lasso's zero effects give coefficients of exactly 0.
            matrix[np.abs(matrix) < _ZERO_TOLERANCE * np.abs(matrix).max(axis=1, keepdims=True)] = 0
            extra_indices = len(source_indices) + np.arange(cell_map.shape[1] - len(cell_map))
            source_indices += [latent_indices[0]] * len(extra_indices)
            latent_indices = np.concatenate([latent_indices, extra_indices])
        blocks.append(BasisBlock(row_indices[order], latent_indices, matrix))
    return InvariantBasis(tuple(blocks), len(prior_indices), np.array(source_indices), constant_index)
