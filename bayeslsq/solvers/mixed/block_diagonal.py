"""Symmetric matrices that are block diagonal with dense blocks, stored in one vector."""

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack

from bayeslsq.solvers.mixed.single_factor import invert_cholesky_factors
from bayeslsq.types import Array, Indices

_MAX_BATCHED_SIZE = 24  # larger blocks are factored one at a time, in place


def _get_csr_arrays(matrix: sparse.csr_array) -> tuple[Indices, Indices, Array]:
    matrix.sort_indices()
    return matrix.indptr.astype(np.intp, copy=False), matrix.indices.astype(np.intp, copy=False), matrix.data


class BlockLayout:
    """The positions of consecutive blocks of ascending `sizes`. Only each lower triangle is read."""

    def __init__(self, sizes: Indices) -> None:
        row_sizes = np.repeat(sizes, sizes)
        self.first_columns = np.repeat(np.cumsum(sizes) - sizes, sizes)
        self.row_starts = np.cumsum(row_sizes) - row_sizes - self.first_columns
        self.cell_count = int(row_sizes.sum())
        self._size_counts = list(zip(*np.unique(sizes, return_counts=True), strict=True))

    def pack_lower_triangle(self, matrix: sparse.csr_array) -> Array:
        """Return the storage of the symmetric `matrix`, which has no duplicate entries."""
        entries, packed = sparse.tril(matrix, format="coo"), np.zeros(self.cell_count)
        packed[self.row_starts[entries.row] + entries.col] = entries.data
        return packed

    def get_entries(self, packed: Array, rows: Indices, columns: Indices) -> Array:
        """Return the entries at `rows` and `columns`, each pair of which is within a block."""
        return packed[self.row_starts[np.maximum(rows, columns)] + np.minimum(rows, columns)]

    def _list_batches(self, packed: Array) -> list[tuple[slice, Array]]:
        """Return the row range and a (count, size, size) view of the blocks of each size."""
        batches, row, cell = [], 0, 0
        for size, count in self._size_counts:
            blocks = packed[cell : (cell := cell + count * size * size)].reshape(count, size, size)
            batches.append((slice(row, row := row + count * size), blocks))
        return batches

    def invert_in_place(self, packed: Array) -> Array:
        """Overwrite the positive definite `packed` with its inverse, and return its Cholesky pivots."""
        pivots = np.empty(len(self.row_starts))
        for rows, blocks in self._list_batches(packed):
            block_pivots = pivots[rows].reshape(len(blocks), -1)
            if blocks.shape[1] <= _MAX_BATCHED_SIZE:
                inverses, block_pivots[:] = invert_cholesky_factors(blocks)
                blocks[:] = inverses.mT @ inverses
                continue
            for block, diagonal in zip(blocks, block_pivots, strict=True):
                if lapack.dpotrf(block.T, clean=False, overwrite_a=True)[1]:
                    raise np.linalg.LinAlgError("The Schur complement is not positive definite.")
                diagonal[:] = block.diagonal()
                lapack.dpotri(block.T, overwrite_c=True)
        return pivots

    def multiply_inverse(self, packed: Array, right: Array) -> Array:
        """Return `packed @ right`, for the output of `invert_in_place`."""
        result = np.empty(right.shape)
        for rows, blocks in self._list_batches(packed):
            shape = (*blocks.shape[:2], right.shape[1])
            inputs, outputs = right[rows].reshape(shape), result[rows].reshape(shape)
            if blocks.shape[1] <= _MAX_BATCHED_SIZE:
                np.matmul(blocks, inputs, out=outputs)
            else:
                outputs[:] = [blas.dsymm(1.0, a.T, b) for a, b in zip(blocks, inputs, strict=True)]
        return result

    def subtract_gram(self, packed: Array, matrix: sparse.csr_array) -> None:
        """Subtract `matrix.T @ matrix` from `packed`. Each row of `matrix` is within one block."""
        from bayeslsq.solvers.mixed.sparse_kernels import subtract_gram

        subtract_gram(_get_csr_arrays(matrix), self.row_starts, packed)

    def compute_lower_forms(
        self,
        packed: Array,
        left: sparse.csr_array,
        left_rows: Indices,
        right: sparse.csr_array,
        right_rows: Indices,
    ) -> Array:
        """Return `left[i] @ T @ right[j]` for each pair of row indices, where T + T' is `packed`."""
        from bayeslsq.solvers.mixed.sparse_kernels import accumulate_lower_forms

        out, layout = np.zeros(len(left_rows)), (self.row_starts, self.first_columns)
        accumulate_lower_forms(
            _get_csr_arrays(left), left_rows, _get_csr_arrays(right), right_rows, layout, packed, out
        )
        return out
