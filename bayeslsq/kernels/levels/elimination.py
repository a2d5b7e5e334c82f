"""Structured Gaussian elimination, modulo a prime, on a matrix with one 1 per factor in each row.

`levels[i, f]` is the column of row i's 1 for factor f.
"""

import numpy as np

from bayeslsq.jit import compile_kernel
from bayeslsq.types import Indices


@compile_kernel
def order_levels(levels: Indices, starts: Indices, rows: Indices, order: Indices, pivots: Indices) -> int:
    """Fill `order` with the nonempty levels in triangular order, and return their count.

    Level l occurs in `rows[starts[l]:starts[l + 1]]`. `pivots[l]` becomes a row whose other levels all
    precede l. If no row determines a further level, one outside the first factor is made a parameter, with
    the pivot -1.
    """
    row_count, factor_count = levels.shape
    unknown_counts, is_known = np.full(row_count, factor_count), np.zeros(len(order), np.intp)
    # Queue q holds the rows that have had q + 1 unknown levels.
    queues, heads, tails = np.empty((2, row_count), np.intp), np.zeros(2, np.intp), np.zeros(2, np.intp)
    count = next_row = 0
    while next_row < row_count:
        queue = 0 if heads[0] < tails[0] else 1
        if heads[queue] < tails[queue]:
            row = queues[queue, heads[queue]]
            heads[queue] += 1
        else:
            row = next_row
            next_row += unknown_counts[row] == 0
        if unknown_counts[row] == 0:
            continue
        factor = factor_count - 1
        while is_known[levels[row, factor]]:
            factor -= 1
        level = levels[row, factor]
        is_known[level], order[count] = 1, level
        pivots[level] = row if unknown_counts[row] == 1 else -1
        count += 1
        for index in range(starts[level], starts[level + 1]):
            other = rows[index]
            unknown_counts[other] -= 1
            queue = unknown_counts[other] - 1
            if 0 <= queue < 2:
                queues[queue, tails[queue]] = other
                tails[queue] += 1
    return count


@compile_kernel
def combine_rows(
    levels: Indices, multipliers: Indices, pivot_rows: Indices, order: Indices, totals: Indices, modulus: int
) -> None:
    """Add a combination of the rows to `totals`, and cancel each level of `order` by its pivot row."""
    for row in range(len(levels)):
        for factor in range(levels.shape[1]):
            totals[levels[row, factor]] += multipliers[row]
    for index in range(len(order) - 1, -1, -1):
        multiplier = totals[order[index]] % modulus
        for factor in range(levels.shape[1]):
            totals[pivot_rows[index, factor]] -= multiplier


@compile_kernel
def reduce_vector(vector: Indices, basis: Indices, pivots: Indices, modulus: int) -> None:
    """Subtract from `vector` the rows of the echelon matrix `basis`, whose entries at `pivots` are 1."""
    for index in range(len(pivots)):
        multiplier = modulus - vector[pivots[index]]
        for column in range(len(vector)):
            vector[column] = (vector[column] + multiplier * basis[index, column]) % modulus


@compile_kernel
def substitute_levels(pivot_rows: Indices, order: Indices, values: Indices, modulus: int) -> None:
    """Set the entries `order` of `values` so that each of `pivot_rows` sums to zero."""
    for index in range(len(order)):
        total = values[order[index]]
        for factor in range(pivot_rows.shape[1]):
            total -= values[pivot_rows[index, factor]]
        values[order[index]] = total % modulus
