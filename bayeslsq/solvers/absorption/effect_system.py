"""The normal equations D'WD of the indicator columns D of some factors, the largest factor first."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from bayeslsq.indexing import list_block_slices
from bayeslsq.solvers.absorption.rank import MODULUS, NullSpace, compute_level_starts, find_null_space
from bayeslsq.types import Array, Indices, Mask

if TYPE_CHECKING:
    from bayeslsq.solvers.absorption.schur import SchurComplement

# Relative to a column's norm: the error of its projection, and the residual norm that counts as zero.
_PROJECTION_TOLERANCE, ABSORPTION_TOLERANCE = 1e-12, 1e-10
_MAX_REFINEMENTS = 8

type Codes = Sequence[Indices]  # for each factor, the level of each row
type SparseRows = tuple[Array, Indices, Indices]  # data, indices and indptr of a CSR matrix


@dataclass(frozen=True, eq=False)
class EffectSystem:
    """D'WD. Levels are numbered factor by factor, and the effects of redundant levels are zero.

    Attributes
    ----------
    level_counts
        The number of levels of each factor.
    first_weights
        The sum of the weights in each level of the first factor.
    null_space
        The dependences among the levels.
    gram, cross
        As in `SchurComplement`; None for a single factor.
    """

    level_counts: tuple[int, ...]
    first_weights: Array
    null_space: NullSpace
    gram: SparseRows | None = None
    cross: SparseRows | None = None

    @cached_property
    def _slices(self) -> list[slice]:
        return list_block_slices(self.level_counts)

    @cached_property
    def first_scales(self) -> Array:
        """The inverse root of each of `first_weights`, or 0 for an empty level."""
        return _compute_inverse_roots(self.first_weights)

    @cached_property
    def schur(self) -> "SchurComplement | None":
        """The system of the other factors once the first is eliminated, if there are any."""
        if self.gram is None:
            return None
        from scipy.sparse import csr_array

        from bayeslsq.solvers.absorption.schur import SchurComplement

        is_free = ~self.null_space.is_redundant[self.level_counts[0] :]
        gram = csr_array(self.gram, (len(is_free), len(is_free)))
        cross = csr_array(self.cross, (self.level_counts[0], len(is_free)))
        return SchurComplement(gram, cross, is_free, self.level_counts[1])

    def sum_by_level(self, codes: Codes, columns: Array, weights: Array | None) -> Array:
        """Return D'W times each row of `columns`."""
        sums = np.empty((len(columns), sum(self.level_counts)))
        for column_sums, column in zip(sums, columns, strict=True):
            weighted = column if weights is None else column * weights
            for factor_codes, levels, count in zip(codes, self._slices, self.level_counts, strict=True):
                column_sums[levels] = np.bincount(factor_codes, weighted, count)
        return sums

    def subtract_effects(self, codes: Codes, columns: Array, effects: Array) -> None:
        """Subtract D times each row of `effects` from that row of `columns`, in place."""
        buffer = np.empty(columns.shape[1])
        for column, column_effects in zip(columns, effects, strict=True):
            for factor_codes, levels in zip(codes, self._slices, strict=True):
                column -= column_effects[levels].take(factor_codes, out=buffer, mode="clip")

    def solve_effects(self, sums: Array, norms: Array) -> Array:
        """Return the effects for each row of `sums`, which come from columns with these weighted `norms`."""
        first = sums[:, self._slices[0]] * self.first_scales
        if (schur := self.schur) is None:
            return first * self.first_scales
        right_sides = sums[:, self.level_counts[0] :].T - schur.cross.T @ first.T
        others = schur.solve_system(right_sides, 0.01 * _PROJECTION_TOLERANCE * norms)
        return np.hstack([(first - (schur.cross @ others).T) * self.first_scales, others.T])

    def project_columns(self, codes: Codes, columns: Array, weights: Array | None) -> Array:
        """Replace each row of `columns` by its residual from the effects, and return those effects.

        The projection is repeated until a further one would change nothing beyond the tolerance.
        """
        norms = np.sqrt(np.vecdot(columns, columns if weights is None else columns * weights))
        # One random combination of the columns reveals an error in any of them.
        multipliers = np.random.default_rng(0).uniform(1, 2, (1, len(norms))) / np.where(norms, norms, 1)
        total, unit = np.zeros((len(columns), sum(self.level_counts))), np.sqrt([len(norms)])
        for _ in range(_MAX_REFINEMENTS):
            effects = self.solve_effects(self.sum_by_level(codes, columns, weights), norms)
            self.subtract_effects(codes, columns, effects)
            total += effects
            if self.gram is None:
                return total
            sums = self.sum_by_level(codes, multipliers @ columns, weights)
            if abs(np.vdot(sums, self.solve_effects(sums, unit))) <= (_PROJECTION_TOLERANCE * unit) ** 2:
                return total
        from bayeslsq.solvers.absorption.schur import build_convergence_error

        raise build_convergence_error()

    def find_estimable_rows(self, codes: Codes) -> Mask:
        """Return the rows whose sum of effects is determined by the fitted rows."""
        vector = self.null_space.vector
        totals = np.sum([vector[levels][c] for c, levels in zip(codes, self._slices, strict=True)], axis=0)
        return totals % MODULUS == 0


def _compute_inverse_roots(weights: Array) -> Array:
    return np.where(weights > 0, weights, np.inf) ** -0.5


def build_indicators(codes: Codes, level_counts: Sequence[int]) -> Any:
    """Return D as a CSR matrix."""
    from scipy.sparse import csr_array

    indices = (np.column_stack(codes) + compute_level_starts(level_counts)[:-1]).ravel()
    row_starts = np.arange(0, len(indices) + 1, len(codes))
    return csr_array((np.ones(len(indices)), indices, row_starts), (len(codes[0]), sum(level_counts)))


def build_effect_system(codes: Codes, level_counts: Sequence[int], weights: Array | None) -> EffectSystem:
    """Return the system of factors in descending order of `level_counts`. Levels may be empty."""
    level_weights = [
        np.bincount(factor_codes, weights, count).astype(float)
        for factor_codes, count in zip(codes, level_counts, strict=True)
    ]
    null_space = find_null_space(codes, level_weights)
    if len(codes) == 1:
        return EffectSystem(tuple(level_counts), level_weights[0], null_space)
    from scipy import sparse

    data = np.ones(len(codes[0])) if weights is None else weights
    narrow_codes = [factor_codes.astype(np.int32) for factor_codes in codes]

    def build_block(left: int, right: int) -> Any:
        if left == right:
            return sparse.diags_array(level_weights[left], format="csr")
        shape = level_counts[left], level_counts[right]
        return sparse.coo_array((data, (narrow_codes[left], narrow_codes[right])), shape).tocsr()

    others = range(1, len(codes))
    gram = sparse.block_array(
        [[build_block(left, right) for right in others] for left in others], format="csr"
    )
    blocks = [build_block(0, right) for right in others]
    cross = blocks[0] if len(blocks) == 1 else sparse.hstack(blocks, format="csr")
    cross.sort_indices()
    cross.data *= np.repeat(_compute_inverse_roots(level_weights[0]), np.diff(cross.indptr))
    return EffectSystem(
        tuple(level_counts),
        level_weights[0],
        null_space,
        (gram.data, gram.indices, gram.indptr),
        (cross.data, cross.indices, cross.indptr),
    )
