"""The Cholesky factor of the included columns' posterior precision, as terms enter and leave."""

import math
from typing import NamedTuple

from bayeslsq.jit import compile_inline
from bayeslsq.types import Array, Indices

_MIN_RELATIVE_PIVOT = 1e-12  # squared; under a g-prior, a column with a smaller pivot is dependent


class Columns(NamedTuple):
    """The columns, term by term, after the flat ones are projected out."""

    values: Array  # one row per column
    squares: Array  # the diagonal of X'X
    products: Array  # X'y
    gram: Array  # some rows of X'X
    gram_rows: Indices  # each column's row in `gram`, or -1


class SubsetFactor(NamedTuple):
    """L with L L' = X'X + diag(precision) on the included columns. The caller tracks their count."""

    lower: Array  # its diagonal holds the reciprocals of L's
    projections: Array  # the solution of L z = X'y
    column_indices: Indices


@compile_inline
def append_columns(
    columns: Columns, factor: SubsetFactor, size: int, start: int, stop: int, precision: float
) -> tuple[float, float]:
    """Write columns `start` to `stop` after the first `size` of `factor`. `precision` is 0 for a g-prior.

    Return the increase in the explained sum of squares, and the log of the factor by which the determinant of
    y's covariance grows. The latter is 0 for a g-prior, or infinite if the columns are dependent.
    """
    lower, projections, indices = factor
    values, gram, gram_rows = columns.values, columns.gram, columns.gram_rows
    explained = log_det = 0.0
    for j in range(start, stop):
        k = size + j - start
        pivot, product = columns.squares[j], columns.products[j]
        for i in range(k):
            other, entry = indices[i], 0.0
            if gram_rows[other] >= 0:
                entry = gram[gram_rows[other], j]
            else:
                for row in range(values.shape[1]):
                    entry += values[other, row] * values[j, row]
            for previous in range(i):
                entry -= lower[i, previous] * lower[k, previous]
            entry *= lower[i, i]
            lower[k, i] = entry
            pivot -= entry * entry
            product -= entry * projections[i]
        if precision > 0:
            pivot = max(pivot, 0.0) + precision
            log_det += math.log(pivot / precision)
        elif pivot <= _MIN_RELATIVE_PIVOT * columns.squares[j] or k >= values.shape[1]:
            pivot, log_det = 1.0, math.inf
        lower[k, k] = 1 / math.sqrt(pivot)
        projections[k], indices[k] = product * lower[k, k], j
        explained += projections[k] * projections[k]
    return explained, log_det


@compile_inline
def remove_columns(factor: SubsetFactor, size: int, start: int, stop: int) -> int:
    """Remove columns `start` to `stop` from the first `size` of `factor`, and return the new size."""
    lower, projections, indices = factor
    position = 0
    while indices[position] != start:
        position += 1
    for _ in range(start, stop):
        size -= 1
        for i in range(position, size):
            indices[i] = indices[i + 1]
            for j in range(i + 2):
                lower[i, j] = lower[i + 1, j]
        for i in range(position, size):
            a, b = lower[i, i], 1 / lower[i, i + 1]
            lower[i, i] = 1 / math.sqrt(a * a + b * b)
            cosine, sine = a * lower[i, i], b * lower[i, i]
            for row in range(i + 1, size):
                a, b = lower[row, i], lower[row, i + 1]
                lower[row, i], lower[row, i + 1] = cosine * a + sine * b, cosine * b - sine * a
            a, b = projections[i], projections[i + 1]
            projections[i], projections[i + 1] = cosine * a + sine * b, cosine * b - sine * a
    return size
