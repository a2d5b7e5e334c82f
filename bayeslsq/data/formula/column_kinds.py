"""Infer how a formula reads each column of the data, and read a column that way."""

from dataclasses import dataclass
from typing import Literal

import pandas as pd

from bayeslsq.data.columns.categorical_columns import Labels, is_categorical_column, parse_categorical_column
from bayeslsq.data.columns.numeric_columns import BOOLEAN_VALUES, parse_numeric_column
from bayeslsq.data.formula.expression import FactorValues, add_factor_to_errors
from bayeslsq.data.formula.values import Booleans, OrderedLabels, Values, to_dates
from bayeslsq.data.sources.column_chunk import ColumnChunk, Notation

_SAMPLE_SIZE = 100

type DateType = Literal["naive", "aware", "duration"]


@dataclass(frozen=True)
class ColumnKind:
    """The type of a column in the fit, which also applies to later chunks and to new data."""

    name: Literal["numeric", "boolean", "categorical", "datetime"]
    ordered_levels: tuple[str, ...] = ()  # of an ordered categorical
    date_type: DateType | None = None  # set only for the time column of a series, unless it holds numbers
    utc_offset: float = 0.0  # the largest among that column's dates, in seconds


NUMERIC = ColumnKind("numeric")


def infer_column_kind(column: pd.Series, notation: Notation | None) -> ColumnKind:
    """Return the kind of `column`. `notation` is set if the column comes from a file without types."""
    dtype = column.dtype
    if dtype.kind in "iuf":
        return NUMERIC
    if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
        return ColumnKind("categorical", parse_categorical_column("", column.iloc[:0]).names)
    if is_categorical_column(column, notation):
        return ColumnKind("categorical")
    if dtype.kind in "bMm" or isinstance(dtype, pd.PeriodDtype):
        return ColumnKind("boolean" if dtype.kind == "b" else "datetime")
    cells = column.dropna().array[:: 1 + len(column) // _SAMPLE_SIZE].tolist()
    if pd.api.types.infer_dtype(cells).startswith("date"):
        return ColumnKind("datetime")
    is_boolean = any(str(cell).strip().lower() in BOOLEAN_VALUES for cell in cells)
    return ColumnKind("boolean") if is_boolean else NUMERIC


def read_column(
    chunk: ColumnChunk, name: str, kind: ColumnKind, as_categorical: bool = False
) -> FactorValues:
    """Read the column `name` as numbers or labels."""
    is_categorical = kind.name == "categorical"
    if as_categorical or is_categorical:
        return parse_categorical_column(name, chunk.columns[name], None if is_categorical else chunk.notation)
    return parse_numeric_column(name, chunk.columns[name], chunk.notation)


def read_operand(chunk: ColumnChunk, name: str, kind: ColumnKind) -> Values:
    """Read the column `name` for an expression, which also distinguishes Booleans, dates and order."""
    is_datetime = kind.name == "datetime"
    if is_datetime and (column := chunk.columns[name]).dtype.kind in "Mm":
        to_index = pd.DatetimeIndex if column.dtype.kind == "M" else pd.TimedeltaIndex
        return to_index(column)
    if is_datetime and isinstance(column.dtype, pd.PeriodDtype):
        return pd.PeriodIndex(column).to_timestamp()
    values = read_column(chunk, name, kind, is_datetime)
    if not isinstance(values, Labels):
        return Booleans(values) if kind.name == "boolean" else values
    if is_datetime:
        with add_factor_to_errors(name):
            return to_dates(values)
    if not kind.ordered_levels:
        return values
    codes, is_observed = values.codes.copy(), values.codes >= 0
    codes[is_observed] = values[is_observed].get_level_indices(name, kind.ordered_levels)
    return OrderedLabels(codes, kind.ordered_levels, True)
