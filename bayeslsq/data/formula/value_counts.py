"""The distribution of one numeric column, accumulated over chunks."""

from dataclasses import dataclass

import numpy as np

from bayeslsq import limits
from bayeslsq.errors import LimitError
from bayeslsq.types import Array


@dataclass(frozen=True)
class ValueCounts:
    """The distinct values of each chunk with their counts. `+` defers the sort to `merge_chunks`."""

    chunks: tuple[tuple[Array, Array], ...]

    @staticmethod
    def from_values(x: Array, frequencies: Array | None) -> ValueCounts:
        """Count the values of `x`, with value i counted `frequencies[i]` times."""
        if frequencies is None:
            values, counts = np.unique(x, return_counts=True)
            return ValueCounts(((values, counts.astype(float)),))
        values, indices = np.unique(x, return_inverse=True)
        return ValueCounts(((values, np.bincount(indices, frequencies).astype(float)),))

    def __add__(self, other: ValueCounts) -> ValueCounts:
        chunks = self.chunks + other.chunks
        if sum(len(values) for values, _ in chunks) > limits.MAX_DISTINCT_VALUES:
            raise LimitError(
                f"Fitting poly() or a spline in chunks needs over {limits.MAX_DISTINCT_VALUES:,} values. "
                "Use poly(..., raw=True), or give the spline its knots, lower_bound and upper_bound."
            )
        return ValueCounts(chunks)

    def merge_chunks(self) -> tuple[Array, Array]:
        """Return the sorted distinct values and their counts."""
        if len(self.chunks) == 1:
            return self.chunks[0]
        values, counts = (np.concatenate(arrays) for arrays in zip(*self.chunks, strict=True))
        return ValueCounts.from_values(values, counts).chunks[0]
