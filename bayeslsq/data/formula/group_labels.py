"""The labels of the group parameters, in the order of the draws: by factor, then column, then level."""

from collections.abc import Sequence
from itertools import accumulate, combinations, pairwise

from bayeslsq.data.formula.protocol import INTERCEPT
from bayeslsq.data.formula.row_structure import RowStructure

# The dimension of each variable of the tree.
GROUP_DIMS = {"group_sd": "group_term", "group_corr": "group_pair", "group_effect": "group_level"}


def format_term_label(columns: Sequence[str], grouping: str) -> str:
    """Return a label such as "1, Days|Subject", where 1 is the intercept."""
    return f"{', '.join('1' if column == INTERCEPT else column for column in columns)}|{grouping}"


def list_sd_labels(structure: RowStructure) -> list[str]:
    """Return labels such as "Days|Subject"."""
    return [
        format_term_label([column], factor.grouping)
        for factor in structure.group_factors
        for column in factor.columns
    ]


def list_correlation_labels(structure: RowStructure) -> list[str]:
    """Return labels such as "1, Days|Subject", for the pairs of columns within each term."""
    return [
        format_term_label(pair, factor.grouping)
        for factor in structure.group_factors
        for start, stop in pairwise(accumulate(factor.block_sizes, initial=0))
        for pair in combinations(factor.columns[start:stop], 2)
    ]


def list_effect_labels(structure: RowStructure) -> list[str]:
    """Return labels such as "Days|Subject[308]"."""
    return [
        f"{label}[{level}]"
        for factor in structure.group_factors
        for label in [format_term_label([column], factor.grouping) for column in factor.columns]
        for level in factor.levels
    ]


def build_group_coords(structure: RowStructure) -> dict[str, list[str]]:
    """Return the labels of each dimension in `GROUP_DIMS` that has any."""
    labels = (list_sd_labels(structure), list_correlation_labels(structure), list_effect_labels(structure))
    return {dim: values for dim, values in zip(GROUP_DIMS.values(), labels, strict=True) if values}
