"""Read the column that positions rows in a series."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayeslsq.data.columns.categorical_columns import Labels
from bayeslsq.data.formula.column_kinds import ColumnKind, DateType, read_column, read_operand
from bayeslsq.data.formula.expression import add_factor_to_errors
from bayeslsq.data.formula.values import get_row_values, parse_numeric_labels, to_dates
from bayeslsq.data.sources.column_chunk import ColumnChunk
from bayeslsq.errors import BayeslsqError
from bayeslsq.types import Array

TIME_KEY = "|| time"  # of the times among a batch's values

_UTC_OFFSET_PATTERN = re.compile(r"[T ][\d:.]+ ?(Z|[+-]\d\d(?::?\d\d)?)$")
_DESCRIPTIONS: dict[DateType | None, str] = {
    None: "numbers",
    "naive": "dates without a time zone",
    "aware": "dates with a time zone",
    "duration": "durations",
}


def infer_time_kind(chunk: ColumnChunk, name: str, kind: ColumnKind) -> ColumnKind:
    """Return `kind` with the `date_type` and `utc_offset` of the time column `name`."""
    _, date_type, utc_offset = _parse_times(chunk, name, kind)
    return replace(kind, date_type=date_type, utc_offset=utc_offset)


def read_times(chunk: ColumnChunk, name: str, kind: ColumnKind) -> Array:
    """Return the numbers in the column `name`, or its dates as seconds since 1970. NaN is a missing value.

    Dates with a time zone are shifted by the fit's `utc_offset`, so that they fall in their local month.
    """
    times, date_type, _ = _parse_times(chunk, name, kind)
    if date_type != kind.date_type and not np.isnan(times).all():
        raise BayeslsqError(
            f"The time column {name!r} had {_DESCRIPTIONS[kind.date_type]} in the fit, but has "
            f"{_DESCRIPTIONS[date_type]} here, which cannot be positioned in the series. Convert it to the "
            "fitted type; for a time zone, use .dt.tz_localize or write the UTC offset in the text."
        )
    return times + kind.utc_offset


def _parse_times(chunk: ColumnChunk, name: str, kind: ColumnKind) -> tuple[Array, DateType | None, float]:
    """Return the numbers or the seconds since 1970 in UTC, their date type, and their largest UTC offset."""
    dtype = chunk.columns[name].dtype
    if dtype.kind in "Mm" or isinstance(dtype, pd.PeriodDtype):
        values = read_operand(chunk, name, ColumnKind("datetime"))
    else:
        values = read_column(chunk, name, kind, kind.name == "datetime")
    with add_factor_to_errors(name):
        if isinstance(values, Labels):
            return _parse_labels(values)
        if isinstance(values, pd.TimedeltaIndex):
            return _to_seconds(values), "duration", 0.0
        if not isinstance(values, pd.DatetimeIndex):
            return np.asarray(values, dtype=float), None, 0.0
        if values.tz is None:
            return _to_seconds(values), "naive", 0.0
        utc_offset = (values.tz_localize(None) - values.tz_convert(None)).max().total_seconds()
        return _to_seconds(values), "aware", utc_offset


def _parse_labels(labels: Labels) -> tuple[Array, DateType | None, float]:
    """As `_parse_times`, for text and categories. The UTC offsets may differ, as across a clock change."""
    if not np.isnan(numbers := parse_numeric_labels(labels)).any():
        return get_row_values(labels, numbers), None, 0.0
    suffixes = {match and match[1] for match in map(_UTC_OFFSET_PATTERN.search, labels.names)}
    if None in suffixes and len(suffixes) > 1:
        raise ValueError("only some of its dates have a UTC offset; give one to all or to none")
    times = _to_seconds(to_dates(labels, is_utc=True))
    if None in suffixes:
        return times, "naive", 0.0
    return times, "aware", max(-pd.Timestamp(f"1970-01-01T00:00{suffix}").timestamp() for suffix in suffixes)


def _to_seconds(dates: Any) -> Array:
    is_duration = isinstance(dates, pd.TimedeltaIndex)
    durations = dates if is_duration else dates - pd.Timestamp(0, unit="s", tz=dates.tz)
    return np.asarray(durations.total_seconds(), dtype=float)
