"""Sums over an orthonormal basis of the design, which is an array or a `SparseMatrix`.

A sparse basis has leading columns with disjoint supports, such as the levels of a factor, and a few others.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from bayeslsq.data.columns.rows import Rows
from bayeslsq.data.reduction.row_blocks import RowBlocks
from bayeslsq.limits import MAX_HELD_CELLS, check_cells
from bayeslsq.solvers.sparse_matrix import (
    SparseMatrix,
    concatenate_matrices,
    get_sparse_entries,
    select_columns,
)
from bayeslsq.types import Array, Mask


def check_basis_size(row_count: int, column_count: int) -> None:
    """Raise `LimitError` if this many dense columns of the basis of a sparse design are too large."""
    remedy = "Check the assumptions on a sample of the rows."
    check_cells("The basis of the design", row_count * column_count, MAX_HELD_CELLS, remedy)


def build_sparse_basis(rows: Rows, column_mask: Mask, has_intercept: bool) -> tuple[Any, int]:
    """Return a basis of the weighted, independent columns `column_mask`, and its disjoint count."""
    from scipy.sparse import diags_array

    from bayeslsq.solvers.sparse_factor import project_on_sparse_basis, select_disjoint_columns

    rows = replace(rows, X=select_columns(rows.X, column_mask[int(has_intercept) :]))
    origin = None if has_intercept else np.zeros(rows.X.shape[1] + 2)
    entries, dense, *_ = RowBlocks(rows, origin).split_sparse_columns()
    indices, root = select_disjoint_columns(entries)
    check_basis_size(len(rows), int(np.count_nonzero(column_mask)) - len(indices))
    projection = project_on_sparse_basis(entries, dense[:, int(not has_intercept) : -1], indices, root)
    others = np.linalg.qr(projection.compute_residuals(0, len(rows)))[0]
    return concatenate_matrices([SparseMatrix(projection.basis @ diags_array(1 / root)), others], 1), len(
        root
    )


def sum_row_products(basis: Array, lag: int = 0) -> Array:
    """Return the inner product of each row of `basis` with the row `lag` before it."""
    stop = len(basis) - lag
    if (entries := get_sparse_entries(basis)) is None:
        return np.einsum("ij,ij->i", basis[lag:], basis[:stop])
    return np.asarray((entries[lag:] * entries[:stop]).sum(axis=1))


def sum_squared_hat_entries(basis: Array, disjoint_count: int, weights: Array) -> Array:
    """Return H**2 @ `weights`, for the elementwise square of the hat matrix H = basis @ basis.T."""
    dense = basis[:, disjoint_count:]
    sums = np.einsum("ij,ij->i", dense @ ((dense.T * weights) @ dense), dense)
    if disjoint_count:
        disjoint = get_sparse_entries(basis)[:, :disjoint_count]
        squares = disjoint**2
        sums += 2 * np.einsum("ij,ij->i", disjoint @ (disjoint.T @ (dense * weights[:, None])), dense)
        sums += squares @ (weights @ squares)
    return sums
