"""In-memory tables (pandas, Arrow, dicts, and other frames through narwhals), converted to pandas columns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bayeslsq.data.sources.arrow_columns import convert_arrow_column, from_arrow, list_data_columns
from bayeslsq.data.sources.column_chunk import ColumnChunk, find_column_indices
from bayeslsq.errors import BayeslsqError

# Dask frames are never collected implicitly, and the others should not pay for the import of narwhals.
_NON_NARWHALS_LIBRARIES = ("builtins", "numpy", "pandas", "scipy", "dask", "dask_expr")


@dataclass(frozen=True)
class MemoryTable:
    """A table whose columns are converted only if they are used."""

    header: Sequence[str]
    read_by_index: Callable[[dict[str, int]], ColumnChunk]
    ignore_case = False

    def read_columns(self, names: Sequence[str]) -> ColumnChunk:
        """Read all rows of the columns in `names`."""
        return self.read_by_index(find_column_indices(self.header, names, self.ignore_case))


def get_library_name(data: object) -> str:
    """Return the top-level package of the type of `data`, without importing it."""
    return type(data).__module__.partition(".")[0]


def open_memory_table(data: Any, required_columns: Sequence[str] = ()) -> MemoryTable | None:
    """Open `data` as a table; None if it has no column names. A stored index is a column only if required."""
    if isinstance(data, np.ndarray) and data.dtype.names:
        data = {name: data[name] for name in data.dtype.names}
    elif isinstance(data, list) and data and isinstance(data[0], Mapping):
        data = pd.DataFrame(data)
    if isinstance(data, pd.DataFrame):
        return MemoryTable(
            [str(name) for name in data.columns.tolist()], lambda indices: from_pandas(data, indices)
        )
    if isinstance(data, Mapping):
        return MemoryTable(
            [str(name) for name in data], lambda indices: _from_mapping(list(data.values()), indices)
        )
    if isinstance(data, pa.Table | pa.RecordBatch):
        data = data.select(
            list_data_columns(data.schema.names, required_columns, data.schema.pandas_metadata)
        )
        return MemoryTable(data.schema.names, partial(from_arrow, data))
    if get_library_name(data) in _NON_NARWHALS_LIBRARIES:
        return None
    import narwhals as nw

    frame = nw.from_native(data, pass_through=True)
    if not isinstance(frame, nw.DataFrame | nw.LazyFrame):
        return None
    names = frame.collect_schema().names()
    indices = list_data_columns(names, required_columns)
    return MemoryTable([names[index] for index in indices], partial(_from_narwhals, frame, indices))


def from_pandas(frame: pd.DataFrame, column_indices: Mapping[str, int]) -> ColumnChunk:
    """Select columns of a pandas frame. `column_indices` maps output names to indices."""
    keys = frame.columns.tolist()
    columns = {name: _convert_arrow_dtype(frame[keys[index]]) for name, index in column_indices.items()}
    return ColumnChunk(columns, len(frame), frame.index)


def _convert_arrow_dtype(column: pd.Series) -> pd.Series:
    """Convert a column of `pd.ArrowDtype`, under which a dictionary is not categorical."""
    if not isinstance(column.dtype, pd.ArrowDtype):
        return column
    return convert_arrow_column(pa.array(column.array), is_from_pandas=True).set_axis(column.index)


def _from_narwhals(
    frame: Any, stored_indices: Sequence[int], column_indices: Mapping[str, int]
) -> ColumnChunk:
    import narwhals as nw

    # By index, because Polars expands a name such as "*" or "^a$" as a pattern.
    frame = frame.select(nw.nth([stored_indices[index] for index in column_indices.values()] or [0]))
    frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame

    def convert_column(column: Any) -> pd.Series:
        if column.dtype in (nw.Int128, nw.UInt128, nw.Object):  # Arrow has no such types
            return pd.Series(column.to_list(), dtype=object)
        return convert_arrow_column(column.to_arrow())

    columns = dict(zip(column_indices, map(convert_column, frame.iter_columns()), strict=False))
    return ColumnChunk(columns, len(frame))


def _from_mapping(values: list[Any], column_indices: Mapping[str, int]) -> ColumnChunk:
    input_columns = {name: values[index] for name, index in column_indices.items()}
    vector_names = [
        name for name, column in input_columns.items() if np.iterable(column) and not isinstance(column, str)
    ]
    columns = {name: as_series(name, input_columns[name]) for name in vector_names}
    sizes = {len(column): name for name, column in columns.items()}
    if len(sizes) > 1:
        description = " and ".join(f"{size:,} in {name!r}" for size, name in sizes.items())
        raise BayeslsqError(f"Every column needs the same number of values; found {description}.")
    size = next(iter(sizes), 1) if input_columns or not values else np.size(values[0])
    repeated = {
        name: pd.Series([value] * size) for name, value in input_columns.items() if name not in columns
    }
    return ColumnChunk(columns | repeated, size, get_shared_index(input_columns))


def as_series(name: str, values: Any) -> pd.Series:
    """Convert a vector or a one-column table to a Series. `name` is for error messages."""
    if isinstance(values, pd.Series):
        return _convert_arrow_dtype(values)
    table = None if isinstance(values, Mapping) else open_memory_table(values)
    if table is not None and len(table.header) == 1:
        return table.read_columns(table.header).columns[table.header[0]]
    if get_library_name(values) == "polars" and table is None:
        return as_series(name, values.to_frame())
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return convert_arrow_column(values)
    if isinstance(values, pd.Index | pd.api.extensions.ExtensionArray):
        return pd.Series(values)
    array = np.asarray(values, dtype=object) if isinstance(values, list | tuple) else np.asanyarray(values)
    if array.ndim == 0 or array.shape[1:] not in ((), (1,)):
        description = f"shape {array.shape}" if array.ndim else f"a {type(values).__name__}"
        raise BayeslsqError(f"{name!r} must be one column, with one value for each row; found {description}.")
    flat = np.asarray(array).reshape(-1)
    column = pd.Series(flat.astype(flat.dtype.newbyteorder("="), copy=False), copy=False)
    return column.mask(np.ma.getmaskarray(array).reshape(-1)) if np.ma.is_masked(array) else column


def get_shared_index(inputs: Mapping[str, Any]) -> pd.Index | None:
    """Return the index of the pandas objects among `inputs`, which must all be equal."""
    indexes = [
        (name, part.index) for name, part in inputs.items() if isinstance(part, pd.Series | pd.DataFrame)
    ]
    for name, index in indexes[1:]:
        if not index.equals(indexes[0][1]):
            raise BayeslsqError(
                f"{name} has a different index from {indexes[0][0]}, or a different row order. "
                "Align them with .loc[index], or use .to_numpy() to pair rows by position."
            )
    return indexes[0][1] if indexes else None
