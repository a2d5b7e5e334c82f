"""Convert Arrow columns to pandas without losing integer digits or categories."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayeslsq.data.sources.column_chunk import ColumnChunk, normalize_column_name

_UNNAMED_INDEX_PATTERN = re.compile(r"__index_level_\d+__|__null_dask_index__")
# By default a null makes integers float64, which merges distinct values above 2**53.
_NULLABLE_DTYPES = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}


def list_data_columns(
    names: Sequence[str], required_columns: Sequence[str], pandas_metadata: Any = None
) -> list[int]:
    """Return the indices of `names`, except those of a stored pandas index that is not required."""
    index_columns = (pandas_metadata or {}).get("index_columns", [])
    required_keys = {normalize_column_name(name, True) for name in required_columns}
    return [
        index
        for index, name in enumerate(names)
        if not (name in index_columns or _UNNAMED_INDEX_PATTERN.fullmatch(name))
        or normalize_column_name(name, True) in required_keys
    ]


def from_arrow(table: Any, column_indices: Mapping[str, int]) -> ColumnChunk:
    """Convert columns of an Arrow table or batch. `column_indices` maps output names to indices."""
    is_from_pandas = b"pandas" in (table.schema.metadata or {})
    columns = {
        name: convert_arrow_column(table.column(index), is_from_pandas)
        for name, index in column_indices.items()
    }
    return ColumnChunk(columns, table.num_rows)


def convert_arrow_column(column: Any, is_from_pandas: bool = False) -> pd.Series:
    """Convert an Arrow array. `is_from_pandas` means that the order of a dictionary was declared."""
    if column.type == pa.float64():  # several times faster than the general conversion
        return pd.Series(column.to_numpy(zero_copy_only=False), copy=False)
    if pa.types.is_dictionary(column.type):
        return _convert_dictionary(column, is_from_pandas)
    if pa.types.is_run_end_encoded(column.type):
        return convert_arrow_column(pc.run_end_decode(column))
    if column.null_count and column.type in _NULLABLE_DTYPES:
        return column.to_pandas(types_mapper=_NULLABLE_DTYPES.get)
    return _cast_views(column).to_pandas()


def _cast_views(column: Any) -> Any:
    """Cast view types, which most compute functions lack, to offset types."""
    if column.type == pa.string_view():
        return column.cast(pa.large_string())
    return column.cast(pa.large_binary()) if column.type == pa.binary_view() else column


def _convert_dictionary(column: Any, is_from_pandas: bool) -> pd.Series:
    """Convert to a categorical. Unlike its categories, a dictionary may hold nulls and duplicates."""
    chunks = getattr(column, "chunks", [column]) or [pa.array([], column.type)]
    dictionaries = [_cast_views(chunk.dictionary) for chunk in chunks]
    categories = pa.chunked_array(dictionaries).unique()
    categories = categories.filter(pc.invert(categories.is_null(nan_is_null=True)))
    if not (is_from_pandas or column.type.ordered):
        categories = categories.sort()  # other libraries list values in order of first occurrence
    codes = [
        pc.index_in(dictionary, categories).take(chunk.indices).fill_null(-1).to_numpy()
        for chunk, dictionary in zip(chunks, dictionaries, strict=True)
    ]
    return pd.Series(
        pd.Categorical.from_codes(np.concatenate(codes), categories.to_pandas(), column.type.ordered)
    )
