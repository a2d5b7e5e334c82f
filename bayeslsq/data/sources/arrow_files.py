"""Typed files that Arrow reads: Parquet and Feather."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from bayeslsq.data.sources.arrow_columns import from_arrow, list_data_columns
from bayeslsq.data.sources.column_chunk import ColumnChunk, find_column_indices
from bayeslsq.data.sources.options import FileOptions
from bayeslsq.data.sources.reader import Reader
from bayeslsq.limits import compute_chunk_row_count
from bayeslsq.threads import count_available_cores


class ArrowFile(Reader, ABC):
    """A reader of record batches. A stored pandas index is a column only if it is in `required_columns`."""

    description: str

    def __init__(self, path: Path, required_columns: Sequence[str], options: FileOptions) -> None:
        options.check_applicable(self.description)
        self.path = path
        self.row_count, schema = self.read_metadata()
        names, metadata = schema.names, schema.pandas_metadata or {}
        self.header = [names[index] for index in list_data_columns(names, required_columns, metadata)]
        self.pandas_columns = {
            column.get("field_name", column["name"]): column for column in metadata.get("columns", [])
        }

    @abstractmethod
    def read_metadata(self) -> tuple[int, Any]:
        """Return the row count and the schema."""

    @abstractmethod
    def iter_batches(self, columns: list[str]) -> Iterator[Any]:
        """Yield record batches that contain at least `columns`."""

    def count_rows(self, exact_limit: int) -> int:
        return self.row_count

    def iter_chunks(self, names: Sequence[str]) -> Iterator[ColumnChunk]:
        stored_names = {
            name: self.header[index] for name, index in find_column_indices(self.header, names, True).items()
        }
        for batch in self.iter_batches(list(stored_names.values())):
            chunk = from_arrow(
                batch, {name: batch.schema.get_field_index(stored) for name, stored in stored_names.items()}
            )
            columns = {
                name: self.restore_dtype(stored_names[name], column) for name, column in chunk.columns.items()
            }
            yield replace(chunk, columns=columns)

    def restore_dtype(self, name: str, column: pd.Series) -> pd.Series:
        """Make `column` categorical if pandas wrote it so. Parquet itself records that only for text."""
        if (saved := self.pandas_columns.get(name)) and saved["pandas_type"] == "categorical":
            return column.astype(pd.CategoricalDtype(ordered=saved["metadata"]["ordered"]))
        return column


class ParquetFile(ArrowFile):
    """A Parquet file, of which only the used columns are read."""

    description = "a Parquet file"

    def read_metadata(self) -> tuple[int, Any]:
        with pq.ParquetFile(self.path) as file:
            return file.metadata.num_rows, file.schema_arrow

    def iter_batches(self, columns: list[str]) -> Iterator[Any]:
        use_threads = count_available_cores() > 2  # one core reads and one reduces
        with pq.ParquetFile(self.path, pre_buffer=False, buffer_size=1 << 16) as file:
            yield from file.iter_batches(
                compute_chunk_row_count(len(columns)), columns=columns, use_threads=use_threads
            )


class FeatherFile(ArrowFile):
    """A Feather (Arrow IPC) file, of which only the used columns are read."""

    description = "a Feather file"

    def read_metadata(self) -> tuple[int, Any]:
        with pa.OSFile(str(self.path)) as source, pa.ipc.open_file(source) as file:
            self.field_names = file.schema.names
            return file.count_rows(), file.schema

    def iter_batches(self, columns: list[str]) -> Iterator[Any]:
        options = pa.ipc.IpcReadOptions(included_fields=list(map(self.field_names.index, columns)))
        with pa.OSFile(str(self.path)) as source, pa.ipc.open_file(source, options=options) as file:
            yield from map(file.get_batch, range(file.num_record_batches))
