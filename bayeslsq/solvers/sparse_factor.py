"""The triangular factor of a tall sparse design, as accurate as Householder QR of its dense rows.

A basis of sparse columns is factored through its Gram matrix: for free if their supports are disjoint, as
those of a factor's indicators are. The few other columns are projected on that basis, and their residuals
are factored in blocks of rows. So a linear dependence is never judged from squares.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import cho_solve, lapack

from bayeslsq.solvers.factor import MAX_AMPLIFICATION, NotFiniteError, compress_rows, factorize_blocks
from bayeslsq.threads import select_blas_threads
from bayeslsq.types import Array, Indices

_MIN_SQUARED_PIVOT = 1e-6  # of a column of unit norm, for it to join the basis
_BLOCK_CELLS = 2_000_000
_MIN_BORDERED_ROWS = 32
_SPARSE_COST = 50  # of a sparse multiplication, in dense ones


@dataclass(frozen=True)
class SparseProjection:
    """The columns of [`entries`, `dense`] outside `basis`, as `basis @ coefficients` plus residuals."""

    basis: Any
    other_indices: Indices  # the nonzero columns of `entries` outside the basis; those of `dense` follow
    others: Any
    dense: Array
    coefficients: Array

    def compute_residuals(self, start: int, stop: int, output_buffer: Array | None = None) -> Array:
        """Return rows `start:stop` of the residuals."""
        residuals = np.hstack([self.others[start:stop].toarray(), self.dense[start:stop]])
        residuals -= self.basis[start:stop] @ self.coefficients
        return residuals


def _find_nonzero_columns(entries: Any) -> Indices:
    return np.flatnonzero(np.bincount(entries.indices[entries.data != 0], minlength=entries.shape[1]))


def _compute_column_squares(entries: Any) -> Array:
    """Return each column's sum of squares, or 0 where it may have underflowed."""
    squares = np.bincount(entries.indices, entries.data**2, entries.shape[1]).astype(float)
    if not np.isfinite(squares.sum()):
        raise NotFiniteError
    return np.where(squares > 1e-280, squares, 0)


def select_disjoint_columns(entries: Any) -> tuple[Indices, Array]:
    """Return the longest run of columns of the CSR array `entries` that share no row, and their norms."""
    squares, entries = _compute_column_squares(entries), entries.sorted_indices()
    is_row_start = np.zeros(entries.nnz + 1, dtype=bool)
    is_row_start[entries.indptr] = True
    followers = np.flatnonzero(~is_row_start[:-1])
    starts = np.zeros(len(squares) + 1, dtype=np.intp)  # starts[j] is the start of the run that stops at j
    np.maximum.at(starts, entries.indices[followers] + 1, entries.indices[followers - 1].astype(np.intp) + 1)
    starts = np.maximum.accumulate(starts)
    stop = int((np.arange(len(starts)) - starts).argmax())
    indices = starts[stop] + np.flatnonzero(squares[starts[stop] : stop])
    return indices, np.sqrt(squares[indices])


def is_sparse_route_faster(entries: Any) -> bool:
    """Return whether the Gram matrix of the CSR array `entries` costs less than that of its dense rows."""
    row_count, width = entries.shape
    return bool(2 * _SPARSE_COST * np.sum(np.diff(entries.indptr) ** 2.0) < row_count * width**2)


def _split_rows(row_count: int, width: int) -> list[tuple[int, int]]:
    step = max(_BLOCK_CELLS // max(width, 1), width)
    return [(start, min(start + step, row_count)) for start in range(0, row_count, step)]


def project_on_sparse_basis(
    entries: Any, dense: Array, basis_indices: Indices, root: Array
) -> SparseProjection:
    """Project `dense`, and the other columns of the CSR array `entries`, on its columns `basis_indices`.

    `root` is the triangular factor of those, or their norms if they are orthogonal.
    """
    other_indices = np.setdiff1d(_find_nonzero_columns(entries), basis_indices)
    coefficients = np.zeros((len(basis_indices), len(other_indices) + dense.shape[1]))
    basis, others = entries[:, basis_indices], entries[:, other_indices]
    projection = SparseProjection(basis, other_indices, others, dense, coefficients)
    products = np.hstack([(basis.T @ others).toarray(), basis.T @ dense])
    # Later passes remove the error of the normal equations.
    for pass_index in range(2 if root.ndim == 1 else 3):
        if pass_index:
            products[:] = 0
            for start, stop in _split_rows(len(dense), coefficients.shape[1]):
                products += basis[start:stop].T @ projection.compute_residuals(start, stop)
        if root.ndim == 1:
            coefficients += products / root[:, None] ** 2
        else:
            coefficients += cho_solve((root, False), products, check_finite=False)
    return projection


def _select_independent_columns(entries: Any) -> tuple[Indices, Array]:
    """Return as many clearly independent columns of `entries` as pivoting finds, and their factor."""
    candidates = np.flatnonzero(_compute_column_squares(entries))
    gram = (entries.T @ entries).tocsr()[candidates][:, candidates]
    norms = np.sqrt(gram.diagonal())
    scaled = gram.toarray() / norms / norms[:, None]
    norm = np.abs(scaled).sum(axis=0).max()
    root, order, rank, _ = lapack.dpstrf(scaled.T, tol=_MIN_SQUARED_PIVOT, overwrite_a=True)
    root, order = np.triu(root[:rank, :rank]), order[:rank] - 1
    is_accurate = lapack.dpocon(root, norm)[0] * MAX_AMPLIFICATION > 1
    root *= norms[order]
    if is_accurate:
        return candidates[order], root
    # Q = X inverse is nearly orthonormal. Q'Q, as inverse' (X'Q), has errors of order cond(X), not squared.
    basis, inverse = entries[:, candidates[order]], np.ascontiguousarray(lapack.dtrtri(root)[0])
    products = np.zeros((rank, rank))
    for start, stop in _split_rows(basis.shape[0], rank):
        block = basis[start:stop]
        products += block.T @ (block @ inverse)
    return candidates[order], np.linalg.cholesky(inverse.T @ products, upper=True) @ root


def _factorize_bordered(
    norms: Array, coefficients: Array, lower: Array, basis: Indices, others: Indices, width: int
) -> Array:
    """Return the factor where orthogonal columns have the `others` on either side, at a cost of width**2.

    With each row at the index of its own column, only the columns on the left are not triangular. Reflections
    clear them in blocks of rows from the bottom up, which causes no fill below the diagonal.
    """
    order, system = np.argsort(others), np.zeros((width, width))
    system[np.ix_(others[order], others[order])] = compress_rows(lower[:, order])
    system[basis, basis], system[np.ix_(basis, others)] = norms, norms[:, None] * coefficients
    left = np.sort(others[others < basis[0]])
    step = max(len(left), _MIN_BORDERED_ROWS)
    for stop in range(basis[-1] + 1, basis[0], -step) if len(left) else ():
        indices = np.append(left, np.arange(max(stop - step, basis[0]), stop))
        square = np.ix_(indices, indices)
        Q, system[square] = np.linalg.qr(system[square])
        system[indices, stop:] = Q.T @ system[indices, stop:]
    return system


def factorize_sparse(entries: Any, dense: Array, column_indices: Indices) -> Array:
    """Return the factor of the matrix whose `column_indices` are the columns of `entries` and of `dense`."""
    width = len(column_indices)
    with select_blas_threads(width), np.errstate(invalid="ignore", over="ignore"):
        indices, root = select_disjoint_columns(entries)
        other_count = np.count_nonzero(_compute_column_squares(entries)) - len(indices)
        if len(dense) * float(other_count) ** 2 > _SPARSE_COST * entries.nnz * width + width**3:
            indices, root = _select_independent_columns(entries)
        projection = project_on_sparse_basis(entries, dense, indices, root)
        coefficients, rank = projection.coefficients, len(root)
        basis = column_indices[indices]
        others = np.append(column_indices[projection.other_indices], column_indices[entries.shape[1] :])
        lower = factorize_blocks(projection.compute_residuals, len(dense), len(others))[0]
        if root.ndim == 1 and rank and (np.diff(basis) > 0).all():
            is_between = (basis[0] < others) & (others < basis[-1])
            if not is_between.any():
                return _factorize_bordered(root, coefficients, lower, basis, others, width)
        system = np.zeros((width, width), order="F")
        if root.ndim == 1:
            system[np.arange(rank), basis], system[:rank, others] = root, root[:, None] * coefficients
        else:
            system[:rank, basis], system[:rank, others] = root, root @ coefficients
        system[rank : rank + len(others), others] = lower
        return compress_rows(system)
