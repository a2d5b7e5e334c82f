"""The state of AR errors: the last residuals of each series, and how new rows are positioned after them."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from bayeslsq.data.formula.protocol import Design
from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.data.reduction.row_order import LabelRange, RowOrder
from bayeslsq.data.reduction.series_index import SeriesEnds
from bayeslsq.data.reduction.time_grid import TimeGrid
from bayeslsq.results.forecast import summarize_row_order
from bayeslsq.solvers.mixed.group_factor import GroupFactor
from bayeslsq.storage.record import Record, require_known_fields
from bayeslsq.types import Array

_ROW_ORDER_ENTRIES = ("span", "skipped_count", "checksum", "has_distinct_rows", "has_default_labels")


def write_series(record: Record, data: Dataset, ends: SeriesEnds, coef: Array) -> None:
    """Add the series to `record`, given draws of the coefficients.

    A residual is linear in the coefficients, so its values at their mean and one sd along each axis give its
    value in every draw.
    """
    require_known_fields(ends, ("rows", "positions", "grid", "last_ticks", "group_factors"))
    coef = coef if data.design.intercept else np.column_stack([np.zeros(len(coef)), coef])
    center, steps = coef.mean(axis=0), coef.std(axis=0)
    rows, residuals = ends.rows[:, :-1], ends.rows[:, -1] - ends.rows[:, :-1] @ center
    # Where the draws do not vary, any step will do that changes a residual by about its own size.
    sizes = np.abs(rows).max(axis=0)
    steps = np.maximum(steps, 1e-3 * (np.abs(residuals).max() or 1.0) / np.where(sizes > 0, sizes, np.inf))
    steps[steps == 0] = 1
    record.arrays.update(
        series_coefficients=np.array([center, steps]),
        series_residuals=np.column_stack([residuals, residuals[:, None] - rows * steps]),
        series_positions=ends.positions,
    )
    for index, factor in enumerate(ends.group_factors):
        record.arrays[f"series_group_codes_{index}"] = factor.codes
        record.arrays[f"series_group_columns_{index}"] = factor.columns
    if grid := ends.grid:
        require_known_fields(grid, ("column", "unit", "step", "phase", "code"))
        record.document["time_grid"] = {"unit": grid.unit, "step": grid.step, "phase": grid.phase}
        if grid.code:
            record.document["time_grid"]["code"] = grid.code
        record.arrays["series_last_ticks"] = np.asarray(ends.last_ticks)
    else:
        row_order = summarize_row_order(data)
        record.document["row_order"] = {name: getattr(row_order, name) for name in _ROW_ORDER_ENTRIES}
        if row_order.label_range:
            record.document["label_range"] = asdict(row_order.label_range)
        record.arrays["dropped_positions"] = row_order.dropped_positions


def read_series(record: Record, design: Design) -> tuple[SeriesEnds, RowOrder | None]:
    """Return the ends of the series, and the order of the rows if there is no time column."""
    width, structure = len(design.columns) + 1, design.structure
    center, steps = record.pop_array("series_coefficients", (2, width))
    residuals = record.pop_array("series_residuals", (None, width + 1))
    positions = record.pop_array("series_positions", (len(residuals),), np.intp)
    gradients = (residuals[:, :1] - residuals[:, 1:]) / steps
    rows = np.column_stack([gradients, residuals[:, 0] + gradients @ center])
    factors = tuple(
        GroupFactor(
            record.pop_array(f"series_group_codes_{index}", (len(rows),), np.intp),
            len(factor.levels),
            record.pop_array(f"series_group_columns_{index}", (len(rows), len(factor.columns))),
            factor.block_sizes,
        )
        for index, factor in enumerate(structure.group_factors)
    )
    ends = SeriesEnds(rows, positions, group_factors=factors)
    if structure.time is None:
        entry: dict[str, Any] = record.document.pop("row_order")
        dropped_positions = record.pop_array("dropped_positions", (None,), np.intp)
        if label_range := record.document.pop("label_range", None):
            entry["label_range"] = LabelRange(**label_range)
        return ends, RowOrder(**entry, dropped_positions=dropped_positions)
    series_count = 1 if structure.series is None else len(structure.levels[structure.series])
    grid = TimeGrid(structure.time, **record.document.pop("time_grid"))
    last_ticks = record.pop_array("series_last_ticks", (series_count,), np.intp)
    return replace(ends, grid=grid, last_ticks=last_ticks), None
