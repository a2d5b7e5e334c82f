"""Compiled products of CSR rows with a symmetric block-diagonal matrix.

The matrix is stored by its lower triangle: entry (i, j), j <= i, is `packed[row_starts[i] + j]`, and is zero
unless j >= `first_columns[i]`.
"""

import numpy as np

from bayeslsq.jit import compile_kernel
from bayeslsq.types import Array, Indices

type CsrArrays = tuple[Indices, Indices, Array]  # indptr, sorted indices and data


@compile_kernel
def subtract_gram(matrix: CsrArrays, row_starts: Indices, packed: Array) -> None:
    """Subtract `matrix.T @ matrix` from `packed`."""
    indptr, indices, data = matrix
    for row in range(len(indptr) - 1):
        for a in range(indptr[row], indptr[row + 1]):
            start, value = row_starts[indices[a]], data[a]
            for b in range(indptr[row], a + 1):
                packed[np.uintp(start + indices[np.uintp(b)])] -= value * data[np.uintp(b)]


@compile_kernel
def accumulate_lower_forms(
    left: CsrArrays,
    left_rows: Indices,
    right: CsrArrays,
    right_rows: Indices,
    layout: tuple[Indices, Indices],
    packed: Array,
    out: Array,
) -> None:
    """Add `left[left_rows[k]] @ T @ right[right_rows[k]]` to `out[k]`. T is triangular; T + T' = packed."""
    left_indptr, left_indices, left_data = left
    right_indptr, right_indices, right_data = right
    row_starts, first_columns = layout
    for k in range(len(out)):
        first = stop = right_indptr[right_rows[k]]
        end = right_indptr[right_rows[k] + 1]
        for a in range(left_indptr[left_rows[k]], left_indptr[left_rows[k] + 1]):
            i = left_indices[a]
            while stop < end and right_indices[stop] < i:
                stop += 1
            while first < stop and right_indices[first] < first_columns[i]:
                first += 1
            start, total = row_starts[i], 0.0
            for b in range(first, stop):
                total += packed[np.uintp(start + right_indices[np.uintp(b)])] * right_data[np.uintp(b)]
            if stop < end and right_indices[stop] == i:
                total += packed[start + i] * right_data[stop] / 2
            out[k] += left_data[a] * total
