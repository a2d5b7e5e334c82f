"""The group terms of rows as plain arrays, and their reduction within each level."""

import numpy as np

from bayeslsq.data.columns.rows import Rows
from bayeslsq.data.formula.protocol import EncodedRows
from bayeslsq.data.formula.row_structure import RowStructure
from bayeslsq.solvers.mixed.group_factor import GroupFactor
from bayeslsq.solvers.mixed.level_reduction import LevelReduction, reduce_levels


def build_group_factors(structure: RowStructure, rows: Rows | EncodedRows) -> list[GroupFactor]:
    """Return the codes and columns of each of `structure.group_factors`."""
    return [
        GroupFactor(
            rows.auxiliary.codes[factor.grouping],
            len(factor.levels),
            np.hstack([rows.auxiliary.group_matrices[index] for index in factor.term_indices]),
            factor.block_sizes,
        )
        for factor in structure.group_factors
    ]


def reduce_group_factors(structure: RowStructure, rows: Rows) -> list[LevelReduction]:
    """Return the reduction of `rows` by each of `structure.group_factors`."""
    factors = build_group_factors(structure, rows)
    return [reduce_levels(factor, rows.X, rows.y, rows.total_weights) for factor in factors]
