"""Reduction to a small factor R with R'R = Z'Z, for a tall or wide Z whose first column is the constant."""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np
from scipy.linalg import blas, lapack

from bayeslsq.errors import BayeslsqError
from bayeslsq.threads import map_in_threads, select_blas_threads
from bayeslsq.types import Array

EPS = float(np.finfo(float).eps)
# Forming Z'Z multiplies rounding errors by its condition number. Below this, 11 digits remain.
MAX_AMPLIFICATION = 1e5
_SMALL_CELLS, _SMALL_AMPLIFICATION = 2_000, 1e3
_BLOCK_CELLS = 130_000  # a block of rows fits in the CPU cache
# In rows x columns**2: below the first, BLAS is single-threaded; above the second, a thread pool is faster.
_SMALL_WORK, _SEGMENT_WORK = 1e5, 2e7

# (start, stop, buffer) -> Z[start:stop], which the caller overwrites. The result may be a view of buffer.
type Block = Callable[[int, int, Array | None], Array]


class NotFiniteError(BayeslsqError):
    """The rows contain NaN or infinity, or their squares overflow."""

    def __init__(self, message: str = "Values beyond 1e150 overflow when squared. Rescale them.") -> None:
        super().__init__(message)


def factorize_blocks(get_block: Block, n: int, width: int, step: int | None = None) -> tuple[Array, bool]:
    """Return R for the `n` x `width` matrix Z, and whether Z is well conditioned.

    With `step`, a single thread processes that many rows at a time. R is upper triangular if Z is tall.
    If Z is wide, only its first column is zero below the diagonal.
    """
    if n >= width and n * width**2 < _SMALL_WORK:
        with np.errstate(invalid="ignore", over="ignore"):
            return _factorize_small(get_block(0, n, None))
    with select_blas_threads(min(n, width)):
        if n < width:
            return compress_rows(get_block(0, n, None)), False
        # The segments depend on the shape alone, so the sums do not depend on the number of cores.
        segment_count = 2 if width > 200 else 8
        segment_count = (
            segment_count
            if step is None and n * width**2 > _SEGMENT_WORK and n > segment_count * width
            else 1
        )
        # Accumulating a block's Gram matrix costs width**2, so a block has several times `width` rows.
        min_block_rows = width * (4 if width <= 1000 else 2)
        return _factorize_tall(
            get_block, n, width, max(step or _BLOCK_CELLS // width, min_block_rows), segment_count
        )


def _factorize_small(rows: Array) -> tuple[Array, bool]:
    # Householder QR is cheap at this size, so Cholesky is used only if it retains 13 digits.
    max_amplification = _SMALL_AMPLIFICATION if rows.size < _SMALL_CELLS else MAX_AMPLIFICATION
    factor = try_cholesky(blas.dgemm(1.0, rows.T, rows.T, trans_b=True), max_amplification)
    return (compress_rows(rows), False) if factor is None else (factor, True)


def _factorize_tall(
    get_block: Block, n: int, width: int, step: int, segment_count: int
) -> tuple[Array, bool]:
    segments = list(pairwise(n * i // segment_count for i in range(segment_count + 1)))

    def accumulate_gram(segment: tuple[int, int]) -> Array:
        # An allocation per block is slow under the malloc settings of Dask's workers.
        total, buffer = np.zeros((width, width)), np.empty(min(step, segment[1] - segment[0]) * width)
        with np.errstate(invalid="ignore", over="ignore"):
            np.setbufsize(400)  # within this block only: NumPy copies rows shorter than its buffer
            for start in range(*segment, step):
                rows = get_block(start, min(start + step, segment[1]), buffer)
                total += rows.T @ rows
        return total

    def accumulate_factor(segment: tuple[int, int]) -> Array:
        total = np.zeros((0, width))
        for start in range(*segment, step):
            total = compress_rows(np.vstack([total, get_block(start, min(start + step, segment[1]), None)]))
        return total

    first_gram, *other_grams = map_in_threads(accumulate_gram, segments)
    factor = try_cholesky(sum(other_grams, first_gram))
    if factor is not None:
        return factor, True
    return compress_rows(np.vstack(map_in_threads(accumulate_factor, segments))), False


def factorize_array(rows: Array) -> tuple[Array, bool]:
    """Apply `factorize_blocks` to an in-memory Z."""
    return factorize_blocks(lambda start, stop, buffer: rows[start:stop].copy(), *rows.shape)


def factorize_scaled_rows(X: Array, y: Array, scales: Array | None = None) -> Array:
    """Return R for [X y] with each row times its scale, without a full copy of X."""

    def get_block(start: int, stop: int, buffer: Array | None) -> Array:
        block = np.column_stack([X[start:stop], y[start:stop]])
        return block if scales is None else np.multiply(block, scales[start:stop, None], out=block)

    return factorize_blocks(get_block, len(y), X.shape[1] + 1)[0]


def compress_rows(rows: Array) -> Array:
    """Compute R for `rows` by Householder reflections. `rows` is overwritten."""
    n, width = rows.shape
    if n >= width:
        return np.triu(lapack.dgeqrt(min(width, 32 if width > 100 else 8), rows)[0][:width])
    if n == 0:
        return rows
    with np.errstate(invalid="ignore", over="ignore"):
        householder_vector = rows[:, 0].copy()
        householder_vector[0] += np.copysign(np.linalg.norm(householder_vector), householder_vector[0])
        projections = householder_vector @ rows
    if not np.isfinite(projections).all():
        raise NotFiniteError
    rows = blas.dger(
        -2 / (householder_vector @ householder_vector),
        projections,
        householder_vector,
        a=rows.T,
        overwrite_a=True,
    ).T
    rows[1:, 0] = 0
    return rows


def try_cholesky(gram: Array, max_amplification: float = MAX_AMPLIFICATION) -> Array | None:
    """Return the Cholesky factor of `gram`, or None if error amplification exceeds the maximum."""
    column_norms = np.sqrt(gram.diagonal())
    norm_list = column_norms.tolist()
    if not math.isfinite(sum(norm_list)):
        raise NotFiniteError
    if min(norm_list) < 1e-140:
        return None
    scaled = gram / column_norms
    scaled /= column_norms[:, None]
    norm = lapack.dlange("1", scaled.T)  # an upper bound on the norm of the design's submatrix
    factor, status = lapack.dpotrf(scaled.T, overwrite_a=True)
    if status:
        return None
    design = np.asfortranarray(factor[:-1, :-1])
    slopes = blas.dtrsv(design, factor[:-1, -1])
    if 1 + slopes @ slopes > max_amplification * factor[-1, -1] ** 2:
        return None
    if lapack.dpocon(design, norm)[0] < 1 / max_amplification:
        return None
    factor *= column_norms
    return factor
