"""The columns of Z that belong to one grouping factor, stored as level codes and per-row values."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np

from bayeslsq.indexing import list_block_slices
from bayeslsq.types import Array, Indices

if TYPE_CHECKING:
    from scipy import sparse


@dataclass(frozen=True)
class GroupFactor:
    """All group terms on one grouping factor. Row i adds `columns[i] @ effects[codes[i]]` to the mean.

    Attributes
    ----------
    codes
        (n,) level of each row, in range(level_count).
    level_count
        The number of levels. A level may have no rows.
    columns
        (n, q) unweighted values of the columns that vary by level. An intercept is a column of ones.
    block_sizes
        The column count of each term, which sum to q. Effects are correlated within a term only.
    """

    codes: Indices
    level_count: int
    columns: Array
    block_sizes: tuple[int, ...]

    @property
    def width(self) -> int:
        """q, the number of effects per level."""
        return self.columns.shape[1]


def build_sparse_design(factors: Sequence[GroupFactor], weights: Array | None = None) -> sparse.csr_array:
    """Return Z with rows multiplied by sqrt(`weights`). Columns are ordered by factor, level, then effect.

    The cross-product of the designs of two factors a and b has at most n q_a q_b entries.
    """
    from scipy import sparse

    starts = list(accumulate((factor.level_count * factor.width for factor in factors), initial=0))
    indices = np.hstack(
        [
            start + factor.codes[:, None].astype(np.intp) * factor.width + np.arange(factor.width)
            for start, factor in zip(starts, factors, strict=False)
        ]
    )
    values = np.hstack([factor.columns for factor in factors])
    if weights is not None:
        values *= np.sqrt(weights)[:, None]
    row_starts = np.arange(len(values) + 1) * values.shape[1]
    return sparse.csr_array((values.ravel(), indices.ravel(), row_starts), shape=(len(values), starts[-1]))


def label_components(factors: Sequence[GroupFactor]) -> list[Indices]:
    """Return the connected component of each level of each of two or more factors. A row joins its levels."""
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    slices = list_block_slices([factor.level_count for factor in factors])
    targets = np.concatenate([f.codes + s.start for f, s in zip(factors[1:], slices[1:], strict=True)])
    edges = (np.ones(len(targets)), (np.tile(factors[0].codes, len(factors) - 1), targets))
    labels = connected_components(sparse.coo_array(edges, (slices[-1].stop,) * 2), directed=False)[1]
    return [labels[levels].astype(np.intp) for levels in slices]
