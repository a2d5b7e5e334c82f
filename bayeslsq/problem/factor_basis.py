"""The block of the invariant basis for the main effect of a factor with many levels, in closed form.

Under treatment coding that block is a multiple of the identity plus a matrix of rank one. So a product with
it costs one pass over its operand, where the general block costs a pass for each level.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayeslsq.data.formula.term_structure import FactorCoding, TermStructure
from bayeslsq.types import Array, Indices

MIN_LEVEL_COUNT = 100


@dataclass(frozen=True, eq=False)
class FactorBlock:
    """The map from a factor's latent values to `scale` times each level's effect minus the first level's.

    The latent values are the effects of all levels or, if there is one fewer, their orthonormal contrasts.
    """

    coefficient_indices: Indices
    latent_indices: Indices
    scale: float

    @property
    def has_contrasts(self) -> bool:
        """Whether the latent values are contrasts."""
        return len(self.latent_indices) == len(self.coefficient_indices)

    @property
    def matrix(self) -> Array:
        """The dense map."""
        return self.transform_columns(np.eye(len(self.coefficient_indices)))

    @property
    def _root(self) -> float:
        return float(np.sqrt(len(self.coefficient_indices) + 1))

    def compute_coefficients(self, latent: Array) -> Array:
        """Return `latent @ matrix.T`."""
        if self.has_contrasts:
            result = latent + latent.sum(axis=-1, keepdims=True) / (self._root + 1)
        else:
            result = latent[..., 1:] - latent[..., :1]
        result *= self.scale
        return result

    def transform_columns(self, columns: Array) -> Array:
        """Return `columns @ matrix`."""
        if self.has_contrasts:
            return self.compute_coefficients(columns)  # the matrix is symmetric
        result = np.concatenate([-columns.sum(axis=-1, keepdims=True), columns], axis=-1)
        result *= self.scale
        return result

    def convert_effects(self, effects: Array) -> Array:
        """Return the latent values for the `effects` of all levels, which lie along the last axis."""
        return self._invert_contrasts(effects[..., 1:] - effects[..., :1]) if self.has_contrasts else effects

    def restore_indicators(self, latent_columns: Array, constant: Array) -> Array:
        """Return `scale` times the indicator of each level, from the latent columns and the constant one."""
        others = self._invert_contrasts(latent_columns) if self.has_contrasts else latent_columns[:, 1:]
        return np.column_stack([self.scale * constant - others.sum(axis=1), others])

    def _invert_contrasts(self, values: Array) -> Array:
        return values - values.sum(axis=-1, keepdims=True) / (self._root * (self._root + 1))


def _is_large_treatment_coding(coding: FactorCoding) -> bool:
    contrasts = coding.contrasts
    if contrasts is None or coding.monomials or len(contrasts) < MIN_LEVEL_COUNT:
        return False
    is_reduced = len(contrasts) - 1 == contrasts.shape[1] == np.count_nonzero(contrasts)
    return bool(is_reduced and (contrasts.diagonal(-1) == 1).all())


def find_large_factor_terms(terms: Sequence[TermStructure]) -> list[str]:
    """Return the terms that consist of a large factor in treatment coding, which no other term contains."""
    codings = {term.name: [coding for product in term.products for coding in product] for term in terms}
    use_counts = Counter(coding.factor for term_codings in codings.values() for coding in term_codings)
    return [
        name
        for name, term_codings in codings.items()
        if len(term_codings) == 1 == use_counts[term_codings[0].factor]
        and _is_large_treatment_coding(term_codings[0])
    ]


def build_factor_block(
    factor: Array, first_column: int, coefficient_indices: Indices, extra_index: int | None
) -> FactorBlock:
    """Return the block, whose latent columns have a mean variance of 1.

    Parameters
    ----------
    factor
        The triangular factor of [1 X y], in which the indicators start at `first_column`.
    first_column, coefficient_indices
        The position of the indicators in `factor`, and among the coefficients.
    extra_index
        The index of the last level's latent effect, or None for contrasts.
    """
    latent_indices = (
        coefficient_indices if extra_index is None else np.append(coefficient_indices, extra_index)
    )
    centered = factor[1:, first_column : first_column + len(coefficient_indices)]
    first_level = centered.sum(axis=1)
    variance = (np.einsum("ij,ij->", centered, centered) + first_level @ first_level) / factor[0, 0] ** 2
    # The variances of the indicators sum to rounding error only if all rows have the same level.
    scale = np.sqrt(len(latent_indices) / (variance if variance > 1e-24 else 1.0))
    return FactorBlock(coefficient_indices, latent_indices, float(scale))
