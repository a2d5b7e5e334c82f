"""The rows of [1 X y], built one block at a time to avoid a second copy of X."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from bayeslsq.data.columns.rows import Rows
from bayeslsq.solvers.factor import NotFiniteError, factorize_blocks
from bayeslsq.solvers.sparse_matrix import check_dense_size, get_sparse_entries, scale_rows, select_columns
from bayeslsq.types import Array, Indices, Mask

_LARGE_BLOCK_CELL_COUNT = 400_000


class RowBlocks:
    """[1 X y] minus an origin, which avoids cancellation in columns with a large mean.

    Parameters
    ----------
    rows
        The validated rows.
    origin
        The vector to subtract. The default estimates the column means, and is exact for a constant column.
    pieces
        Column blocks that replace `rows.X`, so that they need not be concatenated.
    """

    def __init__(
        self, rows: Rows, origin: Array | None = None, pieces: Sequence[Array] | None = None
    ) -> None:
        self.rows, self._pieces = rows, [rows.X] if pieces is None else pieces
        self._is_sparse = pieces is None and get_sparse_entries(rows.X) is not None
        self.width = 2 + sum(piece.shape[1] for piece in self._pieces)
        self.origin = self._estimate_means() if origin is None else origin
        # Each column block costs one NumPy call per row block, under the GIL, so row blocks are larger.
        self.step = None if pieces is None else _LARGE_BLOCK_CELL_COUNT // self.width
        is_column_major = pieces is not None or (
            not self._is_sparse and rows.X.strides[0] < rows.X.strides[1]
        )
        self._is_column_major = is_column_major and len(rows) >= self.width

    def _estimate_means(self) -> Array:
        rows, origin = self.rows, np.zeros(self.width)
        if row_count := len(rows):
            sample_slice = slice(None, None, max(1, row_count // (64 if row_count > self.width - 2 else 4)))
            sample = np.concatenate(
                [*(piece[sample_slice] for piece in self._pieces), rows.y[sample_slice, None]], axis=1
            )
            with np.errstate(invalid="ignore", over="ignore"):
                deviations, weights = sample - (first := sample[0]), rows.weights
                if weights is None:
                    origin[1:] = first + np.add.reduce(deviations) / len(deviations)
                else:
                    origin[1:] = first + weights[sample_slice] @ deviations / np.add.reduce(
                        weights[sample_slice]
                    )
                if not math.isfinite(origin @ origin):
                    raise NotFiniteError
        return origin * self._is_dense_column if self._is_sparse else origin

    def build_shifted_rows(
        self, start: int = 0, stop: int | None = None, output_buffer: Array | None = None
    ) -> Array:
        """Return rows `start:stop` minus the origin, in `output_buffer` or a new array."""
        y, origin, left = self.rows.y[start:stop], self.origin, 1
        if self._is_sparse:
            check_dense_size((len(y), self.width))
        block: Array = np.ndarray(
            (len(y), self.width), float, output_buffer, order="F" if self._is_column_major else "C"
        )
        block[:, 0] = 1
        for piece in self._pieces:
            columns = slice(left, left := left + piece.shape[1])
            np.subtract(piece[start:stop], origin[columns], out=block[:, columns])
        np.subtract(y, origin[-1], out=block[:, -1])
        return block

    def build_weighted_rows(
        self, start: int = 0, stop: int | None = None, output_buffer: Array | None = None
    ) -> Array:
        """Return `build_shifted_rows`, with each row multiplied by sqrt(weight * frequency)."""
        block = self.build_shifted_rows(start, stop, output_buffer)
        for weights in (self.rows.weights, self.rows.frequencies):
            if weights is not None:
                block *= np.sqrt(weights[start:stop, None])
        return block

    def compute_factor(self) -> tuple[Array, bool]:
        """Return `factorize_blocks` of the weighted rows, for independent errors."""
        if self._is_sparse and len(self.rows) >= self.width:
            from bayeslsq.solvers.sparse_factor import factorize_sparse, is_sparse_route_faster

            entries, dense, column_indices, origin = self.split_sparse_columns()
            if is_sparse_route_faster(entries):
                factor = factorize_sparse(entries, dense, column_indices)
                factor[0] += factor[0, 0] * (origin - self.origin)
                return factor, False
        return factorize_blocks(self.build_weighted_rows, len(self.rows), self.width, self.step)

    @cached_property
    def _is_dense_column(self) -> Mask:
        """Which columns of [1 X y], for a sparse X, are stored in rows that have most of the weight."""
        entries, weights = get_sparse_entries(self.rows.X), self.rows.total_weights
        entry_weights = None if weights is None else np.repeat(weights, np.diff(entries.indptr))
        masses = np.bincount(entries.indices, entry_weights, self.width - 2)
        return np.r_[True, 2 * masses > (len(self.rows) if weights is None else weights.sum()), True]

    def split_sparse_columns(self) -> tuple[Any, Array, Indices, Array]:
        """Split the weighted rows of a sparse X into the columns that are mostly zero, and the others.

        Return a CSR array, a dense array, the index in [1 X y] of each of their columns, and the origin. That
        is 0 for the sparse columns, whose means are smaller than their standard deviations.
        """
        rows, weights = self.rows, self.rows.total_weights
        is_dense = self._is_dense_column
        origin = self.origin * is_dense
        dense = RowBlocks(replace(rows, X=rows.X[:, is_dense[1:-1]]), origin[is_dense]).build_weighted_rows()
        columns = select_columns(rows.X, ~is_dense[1:-1])
        columns = columns if weights is None else scale_rows(columns, np.sqrt(weights))
        return get_sparse_entries(columns), dense, np.argsort(is_dense, kind="stable"), origin
