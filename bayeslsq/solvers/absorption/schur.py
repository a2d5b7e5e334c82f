"""Solve with the Schur complement S = Z'WZ - C' inv(W1) C that eliminating the largest factor leaves.

Z holds the other factors' indicators, C their cross-products with the largest, and W1 that one's diagonal.
Redundant levels are fixed at zero, which makes S positive definite.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import blas, cho_solve, cho_solve_banded, cholesky_banded, lapack

from bayeslsq import limits
from bayeslsq.errors import BayeslsqError
from bayeslsq.types import Array, Mask

_MIN_DENSE_FRACTION = 0.07  # of nonzero entries in a row, from which BLAS is faster
_MAX_BAND_CELLS = 30_000_000  # also bounds the multiplications that form the banded block
_MAX_ITERATIONS = 20_000


def build_convergence_error() -> BayeslsqError:
    """Return the error for effects that cannot be computed to working precision."""
    return BayeslsqError(
        "The absorbed effects cannot be computed accurately: their levels are linked by too few rows, or by "
        "rows of negligible weight. Absorb fewer factors, or remove the rows with extreme weights."
    )


def _subtract_lower_gram(matrix: Array, rows: sparse.csr_array) -> None:
    """Subtract `rows`' `rows` from the lower triangle of `matrix`. Each row's indices must be sorted.

    It is several times faster than a sparse product, which computes both triangles in two passes.
    """
    size, row_sizes, entries = len(matrix), np.diff(rows.indptr), matrix.reshape(-1)
    is_dense = row_sizes > size * _MIN_DENSE_FRACTION
    dense_rows, step = np.flatnonzero(is_dense), max(size // 4, limits.CHUNK_CELLS // size)
    for start in range(0, len(dense_rows), step):
        block = rows[dense_rows[start : start + step]].toarray()
        blas.dsyrk(-1.0, block.T, 1.0, matrix.T, overwrite_c=True)
    for row_size in np.flatnonzero(np.bincount(row_sizes[~is_dense])).tolist():
        positions = np.arange(row_size)[:, None] + rows.indptr[:-1][row_sizes == row_size]
        columns, values = rows.indices[positions].astype(np.intp), rows.data[positions]
        for index in range(row_size):
            targets = columns[index] * size + columns[: index + 1]
            np.subtract.at(entries, targets.ravel(), (values[index] * values[: index + 1]).ravel())


@dataclass(frozen=True, eq=False)
class SchurComplement:
    """S, as `gram - cross' cross`. The first `leading_count` levels are those of the second factor."""

    gram: sparse.csr_array
    cross: sparse.csr_array  # C with each row divided by the root of its level's weight
    is_free: Mask
    leading_count: int

    @cached_property
    def cholesky(self) -> Array:
        """The upper factor of S, with the identity in the redundant levels."""
        matrix = self.gram.toarray()
        _subtract_lower_gram(matrix, self.cross)
        fixed = np.flatnonzero(~self.is_free)
        matrix[fixed], matrix[:, fixed] = 0, 0
        matrix[fixed, fixed] = 1
        factor, status = lapack.dpotrf(matrix.T, overwrite_a=True)
        if status:
            raise build_convergence_error()
        return factor

    @cached_property
    def inverse(self) -> Array:
        """The inverse of S, with zeros in the redundant levels."""
        inverse = lapack.dpotri(self.cholesky)[0].T
        for row in range(len(inverse)):
            inverse[:row, row] = inverse[row, :row]
        inverse[~self.is_free] = 0
        return inverse

    def solve_system(self, right_sides: Array, tolerances: Array) -> Array:
        """Return inv(S) `right_sides`. `tolerances` bound each column's preconditioned residual norm."""
        right_sides = right_sides * self.is_free[:, None]
        if len(self.is_free) <= limits.MAX_DIRECT_LEVELS:
            return cho_solve((self.cholesky, False), right_sides, check_finite=False)
        return self._run_conjugate_gradients(right_sides, tolerances)

    def _run_conjugate_gradients(self, residuals: Array, tolerances: Array) -> Array:
        solution, directions = np.zeros_like(residuals), np.zeros_like(residuals)
        active, previous = np.arange(len(tolerances)), np.ones(len(tolerances))
        transposed = self.cross.T
        for _ in range(_MAX_ITERATIONS):
            preconditioned = self._preconditioner(residuals)
            squares = np.einsum("ij,ij->j", residuals, preconditioned)
            directions = preconditioned + squares / previous * directions
            if not (is_active := squares > tolerances[active] ** 2).any():
                return solution
            if not is_active.all():
                active, squares = active[is_active], squares[is_active]
                residuals, directions = residuals[:, is_active], directions[:, is_active]
            products = self.gram @ directions - transposed @ (self.cross @ directions)
            products[~self.is_free] = 0
            steps = squares / np.einsum("ij,ij->j", directions, products)
            solution[:, active] += steps * directions
            residuals, previous = residuals - steps * products, squares
        raise build_convergence_error()

    @cached_property
    def _preconditioner(self) -> Callable[[Array], Array]:
        """Divide by the diagonal of S, but solve the second factor's block exactly if it can be banded.

        The diagonal suffices for well-connected levels. Those in long chains, for which it does not, are the
        ones that have a narrow band.
        """
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        diagonal = self.gram.diagonal() - np.bincount(
            self.cross.indices, self.cross.data**2, len(self.is_free)
        )
        if not (diagonal[self.is_free] > 0).all():
            raise build_convergence_error()
        scales = 1 / np.where(self.is_free, diagonal, np.inf)[:, None]
        indices = np.flatnonzero(self.is_free[: self.leading_count])
        cross = self.cross[:, indices]
        if not len(indices) or np.sum(np.diff(cross.indptr).astype(float) ** 2) > _MAX_BAND_CELLS:
            return lambda residuals: scales * residuals
        block = self.gram[indices][:, indices] - cross.T.tocsr() @ cross
        order = reverse_cuthill_mckee(block, symmetric_mode=True)
        entries, indices = block.tocoo(), indices[order]
        rows, columns = np.argsort(order)[np.array(entries.coords)]
        width, is_lower = int((rows - columns).max()) + 1, rows >= columns
        if width * len(indices) > _MAX_BAND_CELLS or width**2 > 25 * len(indices):
            return lambda residuals: scales * residuals
        band = np.zeros((width, len(indices)), order="F")
        band[(rows - columns)[is_lower], columns[is_lower]] = entries.data[is_lower]
        try:
            band = cholesky_banded(band, overwrite_ab=True, lower=True, check_finite=False)
        except np.linalg.LinAlgError:
            raise build_convergence_error() from None

        def solve_blocks(residuals: Array) -> Array:
            result = scales * residuals
            result[indices] = cho_solve_banded((band, True), residuals[indices], check_finite=False)
            return result

        return solve_blocks
