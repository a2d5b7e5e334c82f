"""The exact rank of the indicator columns D of some factors, and the rows that they fit exactly.

Levels are numbered factor by factor. The results do not depend on the weights, or on any tolerance.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayeslsq.errors import LimitError
from bayeslsq.limits import MAX_HELD_CELLS, MAX_RANK_CONSTRAINTS
from bayeslsq.types import Array, Indices, Mask

MODULUS = 2**31 - 1  # a prime whose square fits in int64
_SAMPLE_ROWS_PER_LEVEL = 20


@dataclass(frozen=True, eq=False)
class NullSpace:
    """The linear dependences among the columns of D.

    Attributes
    ----------
    is_redundant
        The levels whose removal leaves a basis. In the first factor, only the empty levels are redundant.
    vector
        A random solution of D v = 0 modulo `MODULUS`. A combination of levels is in the row space of D if
        its entries sum to zero, and otherwise has a chance of 1 / `MODULUS` to do so.
    """

    is_redundant: Mask
    vector: Indices

    @property
    def rank(self) -> int:
        """The rank of D."""
        return int(np.count_nonzero(~self.is_redundant))


def compute_level_starts(level_counts: Sequence[int]) -> Indices:
    """Return the number of each factor's first level, and then the total."""
    return np.cumsum([0, *level_counts])


def find_null_space(codes: Sequence[Indices], level_sizes: Sequence[Array]) -> NullSpace:
    """Analyze the factors with these `codes` and sums of weights by level. The largest should be first."""
    rng = np.random.default_rng(0)
    is_empty = np.concatenate(level_sizes) == 0
    level_counts = list(map(len, level_sizes))
    vector = rng.integers(1, MODULUS, len(is_empty))
    if len(codes) == 1:
        return NullSpace(is_empty, vector * is_empty)
    if len(codes) == 2:
        return _analyze_components(codes, level_counts, is_empty, vector)
    return _eliminate_levels(codes, level_counts, is_empty, vector, rng)


def _analyze_components(
    codes: Sequence[Indices], level_counts: Sequence[int], is_empty: Mask, vector: Indices
) -> NullSpace:
    """Two factors have one dependence for each connected component of their bipartite graph."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    (first, second), (first_count, count) = codes, level_counts
    neighbors = np.zeros(first_count, dtype=np.intp)
    neighbors[first] = second
    components = np.arange(count)
    # A sample of the edges usually merges most components, which leaves few edges for the second round.
    for step in (1 + len(first) // (_SAMPLE_ROWS_PER_LEVEL * count), 1):
        if components.any():
            left, right = components[neighbors[first[::step]]], components[second[::step]]
            is_edge = left != right
            graph = coo_array((np.ones(is_edge.sum()), (left[is_edge], right[is_edge])), (count, count))
            components = connected_components(graph, directed=False)[1][components]
    values, is_redundant = vector[first_count:][components], is_empty.copy()
    is_redundant[first_count + np.unique(components, return_index=True)[1]] = True
    first_values = np.where(is_empty[:first_count], vector[:first_count], MODULUS - values[neighbors])
    return NullSpace(is_redundant, np.concatenate([first_values, values]))


def _eliminate_levels(
    codes: Sequence[Indices],
    level_counts: Sequence[int],
    is_empty: Mask,
    vector: Indices,
    rng: np.random.Generator,
) -> NullSpace:
    """Express every level by a few parameters, and find the constraints that the other rows put on those.

    A random combination of the rows gives a new constraint, unless all have been found.
    """
    from bayeslsq.kernels.levels import elimination

    levels, count = np.column_stack(codes) + compute_level_starts(level_counts)[:-1], len(vector)
    starts = np.append(0, np.bincount(levels.ravel(), minlength=count).cumsum())
    order, pivots = np.empty(count, dtype=np.intp), np.empty(count, dtype=np.intp)
    rows = np.argsort(levels.ravel()) // len(codes)
    order = order[: elimination.order_levels(levels, starts, rows, order, pivots)]
    parameters, order = order[pivots[order] < 0], order[pivots[order] >= 0]
    pivot_rows = levels[pivots[order]]
    capacity = min(len(parameters), MAX_RANK_CONSTRAINTS, MAX_HELD_CELLS // max(len(parameters), 1))
    basis, columns, rank = np.empty((capacity, len(parameters)), np.intp), np.empty(capacity, np.intp), 0
    for sample in (np.ascontiguousarray(levels[:: 1 + len(levels) // count]), levels, levels):
        while True:
            totals, multipliers = np.zeros(count, dtype=np.intp), rng.integers(0, MODULUS, len(sample))
            elimination.combine_rows(sample, multipliers, pivot_rows, order, totals, MODULUS)
            constraint = totals[parameters] % MODULUS
            elimination.reduce_vector(constraint, basis, columns[:rank], MODULUS)
            if not constraint.any():
                break
            if rank == capacity:
                raise LimitError(
                    f"The {len(codes)} absorbed factors overlap too sparsely for exact degrees of freedom: "
                    f"their elimination leaves over {capacity:,} dense equations. Absorb fewer factors, or "
                    "remove the levels with very few rows."
                )
            columns[rank] = constraint.argmax()
            basis[rank] = constraint * pow(int(constraint.max()), -1, MODULUS) % MODULUS
            rank += 1
    values = vector[parameters]
    for index in reversed(range(rank)):
        values[columns[index]] = (values[columns[index]] - (basis[index] * values % MODULUS).sum()) % MODULUS
    vector[parameters] = values
    elimination.substitute_levels(pivot_rows, order, vector, MODULUS)
    is_redundant = is_empty.copy()
    is_redundant[np.delete(parameters, columns[:rank])] = True
    return NullSpace(is_redundant, vector)


def find_singletons(
    codes: Sequence[Indices], level_counts: Sequence[int], frequencies: Array | None
) -> tuple[int, Mask]:
    """Remove rows that are alone in a level, repeatedly. Return their count, and the levels left empty."""
    counts = [np.bincount(c, frequencies, count) for c, count in zip(codes, level_counts, strict=True)]
    candidates = [np.flatnonzero(factor_counts == 1) for factor_counts in counts]
    singleton_count, index_sums = 0, []
    if any(map(len, candidates)):
        # For a level with one row left, the sum of its row indices identifies that row.
        row_indices = np.arange(len(codes[0]), dtype=float)
        index_sums = [np.bincount(factor_codes, row_indices) for factor_codes in codes]
    while any(map(len, candidates)):
        rows = np.unique(np.concatenate([s[c] for s, c in zip(index_sums, candidates, strict=True)]))
        singleton_count += len(rows)
        for factor, factor_codes in enumerate(codes):
            np.subtract.at(counts[factor], levels := factor_codes[rows.astype(np.intp)], 1)
            np.subtract.at(index_sums[factor], levels, rows)
            candidates[factor] = levels[counts[factor][levels] == 1]
    return singleton_count, np.concatenate(counts) == 0
