"""JSON Lines files. They are loaded whole, because any line may add a key."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from bayeslsq.data.sources.column_chunk import ColumnChunk, find_column_indices
from bayeslsq.data.sources.options import FileOptions
from bayeslsq.data.sources.reader import Reader
from bayeslsq.data.sources.text_stream import decode_stream, open_stream
from bayeslsq.errors import BayeslsqError


class JsonLinesFile(Reader):
    """A reader for one object per line. Unlike Arrow's, it accepts NaN and mixed types under one key."""

    def __init__(self, path: Path, required_columns: Sequence[str], options: FileOptions) -> None:
        options.check_applicable("a JSON Lines file", "decimal", "thousands", "na_values")
        self.options, self.records = options, []
        with open_stream(path) as (_, stream):
            try:
                for line in filter(str.strip, decode_stream(stream, None)):
                    if not isinstance(record := json.loads(line), dict):
                        raise ValueError(f"it is a {type(record).__name__}")
                    self.records.append(record)
            except (ValueError, RecursionError) as error:
                reason = getattr(error, "msg", error)
                raise BayeslsqError(
                    f"Record {len(self.records) + 1:,} is not a JSON object ({reason}). "
                    "JSON Lines has one object on each line, in UTF-8."
                ) from None
        if not self.records:
            raise BayeslsqError("The file is empty.")
        self.header = list({key: None for record in self.records for key in record})

    def count_rows(self, exact_limit: int) -> int:
        return len(self.records)

    def iter_chunks(self, names: Sequence[str]) -> Iterator[ColumnChunk]:
        columns = {}
        for name, index in find_column_indices(self.header, names, True).items():
            column = pd.Series([record.get(self.header[index]) for record in self.records], dtype=object)
            columns[name] = (
                column.mask(column.isin(self.options.na_values)) if self.options.na_values else column
            )
        yield ColumnChunk(columns, len(self.records), notation=self.options.notation)
