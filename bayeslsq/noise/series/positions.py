"""Where rows lie in their series, and which of them need a Kalman filter.

A row's position is one integer: its series times `SERIES_STRIDE`, plus its step within that series. Under
AR(p), p consecutive rows, an anchor, determine the state. A row that directly follows an anchor is regular.
The others form segments, each of which starts a series or follows an anchor after a gap.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayeslsq.types import Indices

SERIES_STRIDE = 2**42
MAX_STEP = 2**40  # the limit on the magnitude of a step
SERIES_START = 0  # the distance that marks the first row of a series


def split_positions(positions: Indices) -> tuple[Indices, Indices]:
    """Return each row's series and its step."""
    series = (positions + SERIES_STRIDE // 2) // SERIES_STRIDE
    return series, positions - series * SERIES_STRIDE


def find_order(positions: Indices) -> Indices | slice:
    """Return the index that sorts the rows: a slice if they are sorted, so that no copy is made."""
    return slice(None) if (positions[1:] > positions[:-1]).all() else np.argsort(positions, kind="stable")


def compute_distances(positions: Indices) -> Indices:
    """Return the number of steps from the previous row to each of the sorted `positions`."""
    distances = np.full(len(positions), SERIES_START)
    np.subtract(positions[1:], positions[:-1], out=distances[1:])
    distances[distances >= SERIES_STRIDE // 2] = SERIES_START
    return distances


def _count_consecutive_rows(distances: Indices) -> Indices:
    """Return the length of the run of consecutive rows that ends at each row."""
    indices = np.arange(len(distances))
    return indices + 1 - np.maximum.accumulate(np.where(distances == 1, 0, indices))


def find_history_starts(distances: Indices, order: int) -> Indices:
    """Return, for each row, the first of the rows up to it on which later rows depend."""
    indices, is_anchor_end = np.arange(len(distances)), _count_consecutive_rows(distances) >= order
    starts = np.where(is_anchor_end, indices + 1 - order, np.where(distances == SERIES_START, indices, 0))
    return np.maximum.accumulate(starts)


def join_ranges(starts: Indices, stops: Indices) -> Indices:
    """Return the concatenation of `range(start, stop)` over the pairs."""
    lengths = stops - starts
    return np.repeat(stops - np.cumsum(lengths), lengths) + np.arange(lengths.sum())


@dataclass(frozen=True)
class Segments:
    """Ranges of sorted rows, longest first. The anchor of a segment is the rows that precede it."""

    starts: Indices
    lengths: Indices
    distances: Indices  # of every row, from the previous one

    @cached_property
    def levels(self) -> list[Indices]:
        """The first rows of the segments, the second rows of those that have one, and so on."""
        counts = np.searchsorted(-self.lengths, -np.arange(self.lengths.max(initial=0)))
        return [self.starts[:count] + depth for depth, count in enumerate(counts.tolist())]

    @cached_property
    def distinct_distances(self) -> Indices:
        """The sorted distances of the rows in the segments."""
        return np.unique(self.distances[join_ranges(self.starts, self.starts + self.lengths)])

    def get_distance_indices(self, rows: Indices) -> Indices:
        """Return the index of each row's distance in `distinct_distances`."""
        return np.searchsorted(self.distinct_distances, self.distances[rows])

    def get_anchors(self, order: int) -> Indices:
        """Return the rows of each segment's anchor, latest first. They are arbitrary at a series' start."""
        return np.maximum(self.starts[:, None] - np.arange(1, order + 1), 0)


def find_segments(distances: Indices, order: int) -> Segments:
    """Return the segments of sorted rows under AR(`order`)."""
    run_lengths = _count_consecutive_rows(distances)
    irregular = np.flatnonzero(run_lengths <= order)
    is_start = (distances[irregular] == SERIES_START) | (run_lengths[irregular - 1] >= order)
    lengths = np.diff(np.flatnonzero(np.append(is_start, True)))
    by_length = np.argsort(-lengths, kind="stable")
    return Segments(irregular[is_start][by_length], lengths[by_length], distances)


class Neighborhoods:
    """For each row, the rows of its series on which its distribution depends, given all the others."""

    def __init__(self, positions: Indices, order: int) -> None:
        count = len(positions)
        self._order = np.argsort(positions, kind="stable")
        self._ranks = np.argsort(self._order)
        ordered = positions[self._order]
        self._starts = np.append(0, find_history_starts(compute_distances(ordered), order)[:-1])
        reversed_starts = find_history_starts(compute_distances(-ordered[::-1]), order)
        self._stops = np.append(count - reversed_starts[::-1][1:], count)

    def extend_rows(self, index: slice | Indices) -> tuple[Indices, Indices]:
        """Return the rows at `index` with their neighbors, and where the former are among them."""
        ranks = self._ranks[index]
        ordered = np.sort(ranks)
        stops = self._stops[ordered]
        extended = join_ranges(np.maximum(self._starts[ordered], np.append(0, stops[:-1])), stops)
        return self._order[extended], np.searchsorted(extended, ranks)
