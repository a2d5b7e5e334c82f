"""Position rows in their autoregressive series, and keep what forecasts need."""

from dataclasses import dataclass, replace

import numpy as np

from bayeslsq.data.columns.rows import Rows
from bayeslsq.data.formula.design import FormulaDesign
from bayeslsq.data.formula.protocol import Design
from bayeslsq.data.reduction.group_reduction import build_group_factors
from bayeslsq.data.reduction.row_blocks import RowBlocks
from bayeslsq.data.reduction.time_grid import MIN_MONTH_DAYS, TimeGrid, infer_time_grid
from bayeslsq.errors import BayeslsqError, LimitError
from bayeslsq.noise.autoregression import Autoregression
from bayeslsq.noise.series.positions import (
    MAX_STEP,
    SERIES_START,
    SERIES_STRIDE,
    compute_distances,
    find_history_starts,
    find_order,
    join_ranges,
    split_positions,
)
from bayeslsq.solvers.mixed.group_factor import GroupFactor
from bayeslsq.types import Array, Indices


@dataclass(frozen=True)
class SeriesEnds:
    """The last `order` consecutive rows of each series and any after them, which determine its state."""

    rows: Array  # of [1 X y], times the root of their weights, sorted
    positions: Indices  # each series ends at step 0
    grid: TimeGrid | None = None
    last_ticks: Indices | None = None  # with a grid, the last time of each series
    group_factors: tuple[GroupFactor, ...] = ()  # of `rows`, with columns that are weighted likewise

    @property
    def series_count(self) -> int:
        """The number of independent series."""
        return int(self.positions[-1]) // SERIES_STRIDE + 1


def join_positions(series: Indices, steps: Indices) -> Indices:
    """Return the positions of `steps` in `series`."""
    if (span := np.abs(steps).max(initial=0)) >= MAX_STEP:
        raise LimitError(
            f"A series spans {span:,} time steps; the limit is {MAX_STEP:,}. Use a coarser time column."
        )
    return series * SERIES_STRIDE + steps


def count_earlier_rows(series: Indices) -> Indices:
    """Return the number of earlier rows in each row's series."""
    order, counts = np.argsort(series, kind="stable"), np.empty(len(series), dtype=np.intp)
    counts[order] = np.arange(len(series)) - np.searchsorted(series[order], series[order])
    return counts


def index_series(design: Design, rows: Rows, cov: Autoregression) -> tuple[Rows, SeriesEnds | None]:
    """Return the rows with their `series_positions`, and the ends of the series."""
    if not len(rows):
        return rows, None
    grid, last_ticks, origin = None, None, np.zeros(rows.X.shape[1] + 2)
    if cov.order == 1 and not (cov.has_columns or design.structure.group_terms):  # the last row is the state
        return rows, SeriesEnds(RowBlocks(rows, origin).build_weighted_rows(-1), np.zeros(1, dtype=np.intp))
    if (
        cov.has_columns and rows.auxiliary.series_positions is None
    ):  # a subset of the rows keeps its positions
        name = design.structure.series
        series = (
            np.zeros(len(rows), dtype=np.intp) if name is None else rows.auxiliary.codes[name].astype(np.intp)
        )
        if cov.time is None:
            steps = _count_steps_in_row_order(rows, series, cov)
        else:
            grid, last_ticks, steps = _count_time_steps(design, rows, series, cov.time)
        auxiliary = replace(rows.auxiliary, series_positions=join_positions(series, steps))
        rows = replace(rows, auxiliary=auxiliary)
        if cov.pacf is None:
            _check_spacing(cov, compute_distances(np.sort(rows.series_positions)))
    order = find_order(rows.series_positions)
    positions = rows.series_positions[order]
    distances = compute_distances(positions)
    stops = np.append(np.flatnonzero(distances == SERIES_START)[1:], len(rows))
    starts = find_history_starts(distances, cov.order)[stops - 1]
    indices, last_steps = join_ranges(starts, stops), split_positions(positions[stops - 1])[1]
    end_rows = rows.take(indices if isinstance(order, slice) else order[indices])
    end_positions = positions[indices] - np.repeat(last_steps, stops - starts)
    values = RowBlocks(end_rows, origin).build_weighted_rows()
    factors = build_group_factors(design.structure, end_rows)
    weighted_factors = tuple(replace(factor, columns=factor.columns * values[:, :1]) for factor in factors)
    return rows, SeriesEnds(values, end_positions, grid, last_ticks, weighted_factors)


def _count_steps_in_row_order(rows: Rows, series: Indices, cov: Autoregression) -> Indices:
    if len(rows) < rows.span:
        raise BayeslsqError(
            f"{rows.span - len(rows):,} row(s) are dropped or have zero weight, so row order no longer gives "
            f"the spacing within each level of {cov.group!r}. Also pass time=, a column of integers or dates."
        )
    return count_earlier_rows(series) + 1 - np.bincount(series)[series]


def _count_time_steps(
    design: Design, rows: Rows, series: Indices, column: str
) -> tuple[TimeGrid, Indices, Indices]:
    """Return the grid, the last tick of each series, and each row's step from it."""
    times, structure = rows.auxiliary.times, design.structure
    assert times is not None
    assert isinstance(design, FormulaDesign)
    order = np.lexsort((times, series))
    has_previous = np.append(False, np.diff(series[order]) == 0)
    is_date = design.encoding_spec.column_kinds[column].date_type is not None
    grid = infer_time_grid(column, times[order], has_previous, is_date)
    last_ticks = grid.count_ticks(times[order][np.append(~has_previous[1:], True)])
    steps = grid.count_steps(times, last_ticks[series])
    if len(repeats := np.flatnonzero(has_previous[1:] & (np.diff(steps[order]) == 0))):
        pair = order[repeats[0] : repeats[0] + 2]
        location = ""
        fix = "If the rows are several series, name their column with group=; otherwise average them"
        if structure.series:
            location = f" for {structure.series} {structure.levels[structure.series][series[pair[0]]]!r}"
            fix = "Average them, or pass a group= that separates them"
        raise BayeslsqError(
            f"The time column {column!r} repeats {grid.format_time(times[pair[0]])}{location}, in rows "
            f"{rows.format_labels(pair)}. A series has one row per time. {fix}."
        )
    return grid, last_ticks, steps


def _check_spacing(cov: Autoregression, distances: Indices) -> None:
    """Raise if the rows carry no information about the correlation of neighboring steps."""
    if (divisor := int(np.gcd.reduce(distances))) == 0:
        raise BayeslsqError(
            f"Each series has one row, so the autocorrelation of {cov} cannot be estimated. Pass a group= "
            "whose levels repeat, or remove cov=."
        )
    if divisor > 1:
        raise BayeslsqError(
            f"Every interval in the time column {cov.time!r} is a multiple of {divisor}, so the correlation "
            f"of times that differ by 1 cannot be estimated. Divide the column by {divisor}, with //."
        )
    if cov.order > 1 and (shortest := distances[distances != SERIES_START].min()) >= MIN_MONTH_DAYS:
        raise BayeslsqError(
            f"The times in {cov.time!r} are at least {shortest} steps apart, as are months that are counted "
            f"in days, but {cov} relates times that are 1 step apart. Write dates, such as 2024-01-31, or "
            "number the periods consecutively."
        )
