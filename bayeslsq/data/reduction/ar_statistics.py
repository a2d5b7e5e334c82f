"""One pass over the rows that gives the AR(p) reduction at every value of the parameters.

A whitened regular row is a combination of that row and the p before it, so the factor of such rows, side by
side, is sufficient. Segments with the same pattern of gaps are compressed likewise.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayeslsq.data.columns.rows import Rows
from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.data.reduction.row_blocks import RowBlocks
from bayeslsq.data.reduction.triangular_factor import PartialReduction, Totals, finish_reduction
from bayeslsq.limits import MAX_FACTOR_CELLS, check_cells
from bayeslsq.noise.autoregression import Autoregression
from bayeslsq.noise.series.filtering import filter_segments
from bayeslsq.noise.series.positions import (
    SERIES_START,
    Segments,
    compute_distances,
    find_order,
    find_segments,
    join_ranges,
)
from bayeslsq.noise.series.state_space import build_process
from bayeslsq.solvers.factor import compress_rows
from bayeslsq.types import Array, Indices

_BLOCK_ROWS = 4096


@dataclass(frozen=True)
class LagStatistics:
    """Rows of [1 X y] less `origin`, whose whitened cross-products equal those of the data."""

    data: Dataset
    cov: Autoregression
    origin: Array
    lagged: Array  # lagged[j] holds the regular rows at lag j, for j = 0, ..., p
    regular_count: int  # of the data's regular rows
    segment_rows: Array  # with their anchors
    segments: Segments
    multiplicities: Array  # the number of the data's segments that each of `segments` stands for

    @property
    def size(self) -> int:
        """About the number of cells that `whiten_rows` needs for one value of the parameters."""
        return self.lagged[0].size + self.segment_rows.size + len(self.segment_rows) * self.cov.order

    def whiten_rows(self, pacf: Array) -> tuple[Array, Array]:
        """For each column of `pacf`, return whitened rows and the log determinant of the correlation."""
        process, (_, row_count, width) = build_process(pacf), self.lagged.shape
        variance = process.innovation_variance[:, 0]
        regular = self.lagged[0] - (process.phi @ self.lagged[1:].reshape(len(pacf), -1)).reshape(
            len(variance), row_count, width
        )
        regular /= np.sqrt(variance)[..., None]
        parts, log_det = [], self.regular_count * np.log(variance[:, 0])
        if not self.segments.distinct_distances.any():  # only the first rows of series, which need no filter
            return np.hstack([np.tile(self.segment_rows, (len(variance), 1, 1)), regular]), log_det
        for step in filter_segments(process, self.segments, self.segment_rows[:, None]):
            parts.append((step.error / np.sqrt(step.variance))[:, :, 0].swapaxes(0, 1))
            log_det += self.multiplicities[: len(step.rows)] @ np.log(step.variance[..., 0, 0])
        return np.concatenate([*parts, regular], axis=1), log_det

    def map_columns(self, transform: Callable[[Array], Array]) -> LagStatistics:
        """Apply a linear `transform` to the columns. `build_dataset` is not valid on the result."""
        lagged = np.array([transform(rows) for rows in self.lagged])
        return replace(self, lagged=lagged, segment_rows=transform(self.segment_rows))

    def build_dataset(self, pacf: Sequence[float] | Array) -> Dataset:
        """Return the dataset with the partial autocorrelations fixed at `pacf`."""
        independent, (rows, log_det) = self.data.reduction, self.whiten_rows(np.reshape(pacf, (-1, 1)))
        totals = independent.totals + Totals(log_det=float(log_det[0]))
        partial = PartialReduction(
            self.origin, compress_rows(rows[0]), totals, 0, uncorrelated_moments=independent.moments
        )
        return replace(self.data, cov=self.cov.fix_pacf(pacf), reduction=finish_reduction(partial))


def _reduce_regular_rows(blocks: RowBlocks, segments: Segments, order: int) -> Array:
    width, is_regular = (order + 1) * blocks.width, np.ones(len(blocks.rows), dtype=bool)
    is_regular[join_ranges(segments.starts, segments.starts + segments.lengths)] = False
    cell_count = width * min(len(is_regular), width)
    check_cells(
        f"The lags of AR({order})", cell_count, MAX_FACTOR_CELLS, "Use a lower order or fewer columns."
    )
    factor, step = np.zeros((0, width)), max(_BLOCK_ROWS, 4 * width)
    for start in range(order, len(is_regular), step):
        block = blocks.build_weighted_rows(start - order, start + step)
        lagged = np.hstack([block[order - lag : len(block) - lag] for lag in range(order + 1)])
        factor = compress_rows(np.vstack([factor, lagged[is_regular[start : start + step]]]))
    return np.ascontiguousarray(factor.reshape(len(factor), order + 1, blocks.width).swapaxes(0, 1))


def _reduce_segments(
    rows: Rows, origin: Array, segments: Segments, order: int
) -> Iterator[tuple[Array, Indices, int, float]]:
    """Yield segments of one length, longest first: their rows, distances, anchor size and multiplicity."""
    keys = -2 * segments.lengths + (segments.distances[segments.starts] != SERIES_START)
    for key in np.unique(keys).tolist():
        anchor_size = order * (key % 2)
        indices = segments.starts[keys == key, None] + np.arange(-anchor_size, -(key // 2))
        values = (
            RowBlocks(rows.take(indices.ravel()), origin).build_weighted_rows().reshape(*indices.shape, -1)
        )
        distances, is_retained = segments.distances[indices], np.ones(len(indices), dtype=bool)
        if len(values) > values[0].size:
            _, patterns, counts = np.unique(
                distances[:, anchor_size:], return_inverse=True, return_counts=True, axis=0
            )
            for pattern in np.flatnonzero(counts > values[0].size):
                members = np.flatnonzero(patterns == pattern)
                factor = compress_rows(values[members].reshape(len(members), -1))
                is_retained[members] = False
                yield (
                    factor.reshape(-1, *values.shape[1:]),
                    distances[members[: len(factor)]],
                    anchor_size,
                    len(members) / len(factor),
                )
        yield values[is_retained], distances[is_retained], anchor_size, 1.0


def compute_lag_statistics(data: Dataset) -> LagStatistics:
    """Reduce the rows of a dataset whose autocorrelation is unknown."""
    rows, cov = data.get_rows("Estimating the autocorrelation"), data.cov
    assert isinstance(cov, Autoregression)
    if not isinstance(order := find_order(rows.series_positions), slice):
        rows = rows.take(order)
    blocks, segments = RowBlocks(rows), find_segments(compute_distances(rows.series_positions), cov.order)
    values, distances, anchor_sizes, multiplicities = zip(
        *_reduce_segments(rows, blocks.origin, segments, cov.order), strict=True
    )
    counts = [len(part) for part in values]
    sizes = np.repeat([part.shape[1] for part in values], counts)
    lengths = sizes - np.repeat(anchor_sizes, counts)
    return LagStatistics(
        data=data,
        cov=cov,
        origin=blocks.origin,
        lagged=_reduce_regular_rows(blocks, segments, cov.order),
        regular_count=len(rows) - int(segments.lengths.sum()),
        segment_rows=np.vstack([part.reshape(-1, blocks.width) for part in values]),
        segments=Segments(
            np.cumsum(sizes) - lengths, lengths, np.concatenate([part.ravel() for part in distances])
        ),
        multiplicities=np.repeat(multiplicities, counts),
    )
