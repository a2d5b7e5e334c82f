"""Map rows to an orthonormal basis of the design, and to their least-squares residuals."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from bayeslsq import limits
from bayeslsq.data.columns.rows import Rows
from bayeslsq.data.reduction.absorbed_effects import AbsorbedEffects
from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.data.reduction.row_blocks import RowBlocks
from bayeslsq.data.reduction.stream import PartStream
from bayeslsq.solvers.sparse_matrix import get_sparse_entries
from bayeslsq.types import Array

_BLOCK_CELLS = 60_000  # a block and its projection fit in the CPU cache


@dataclass(frozen=True, eq=False)
class Projection:
    """`matrix` maps weighted rows of [1 X y], minus `origin`, to [Q e]: Q'Q = I, and e is the residual."""

    origin: Array
    matrix: Array
    inverse_triangle: Array  # maps coefficients on Q to coefficients on X
    absorbed: AbsorbedEffects | None

    @cached_property
    def _effect_tables(self) -> dict[str, Array]:
        """For each absorbed factor, `matrix` applied to the effects of each level."""
        if (absorbed := self.absorbed) is None:
            return {}
        starts = np.cumsum(absorbed.system.level_counts[:-1], dtype=np.intp)
        return dict(zip(absorbed.names, np.split(absorbed.effects.T @ self.matrix[1:], starts), strict=True))

    def iter_blocks(self, rows: Rows, output: Array | None = None) -> Iterator[tuple[slice, Array]]:
        """Yield consecutive slices of `rows` with their [Q e], which is in `output` or else is temporary.

        Each row has the factor sqrt(weight * frequency).
        """
        blocks, weights = RowBlocks(rows, self.origin), rows.total_weights
        step = min(max(_BLOCK_CELLS // blocks.width, 4 * blocks.width), max(len(rows), 1))
        buffer, temporary = np.empty(step * blocks.width), np.empty((step, len(self.matrix.T)))
        for start in range(0, len(rows), step):
            selection = slice(start, start + step)
            with np.errstate():
                np.setbufsize(400)  # within this block only: NumPy copies rows shorter than its buffer
                shifted = blocks.build_shifted_rows(start, start + step, buffer)
            block = temporary[: len(shifted)] if output is None else output[selection]
            np.matmul(shifted, self.matrix, out=block)
            for name, table in self._effect_tables.items():
                block -= table.take(rows.auxiliary.codes[name][selection], axis=0)
            if weights is not None:
                block *= np.sqrt(weights[selection, None])
            yield selection, block

    def project_rows(self, rows: Rows) -> Array:
        """Return [Q e] for all of `rows`."""
        result = np.empty((len(rows), len(self.matrix.T)))
        deque(self.iter_blocks(rows, result), maxlen=0)
        return result


def build_projection(data: Dataset) -> Projection:
    """Return the projection of a dataset whose columns are linearly independent."""
    if isinstance(data.source, Rows) and get_sparse_entries(data.source.X) is not None:
        remedy = "Absorb the factors with many levels, as in 'y ~ x | g'."
        limits.check_cells("The scores of the sandwich", data.source.X.size, limits.MAX_HELD_CELLS, remedy)
    factor, first = data.reduction.factor.copy(), int(not data.design.intercept)
    origin = np.zeros(factor.shape[1])
    if data.design.intercept:
        origin[1:], factor[0, 1:] = factor[0, 1:] / factor[0, 0], 0
    count = len(origin) - first - 1
    triangle, matrix = np.linalg.qr(factor[:, first:], mode="r"), np.zeros((len(origin), count + 1))
    inverse = lapack.dtrtri(triangle[:count, :count])[0]
    matrix[first:-1, :-1], matrix[first:-1, -1], matrix[-1, -1] = inverse, -inverse @ triangle[:count, -1], 1
    inverse[0] -= origin[first:-1] @ inverse
    if data.absorbed:
        origin[1:] = data.absorbed.origin
    return Projection(origin, matrix, inverse, data.absorbed)


def reduce_source[T](data: Dataset, function: Callable[[Rows], T], combine: Callable[[T, T], T]) -> T:
    """Return `function` of the rows in memory, or combine its results for consecutive chunks."""
    if isinstance(data.source, Rows):
        return function(data.source)
    assert isinstance(data.source, PartStream)
    return data.source.reduce_chunks(function, combine, "Summing the residuals' products")
