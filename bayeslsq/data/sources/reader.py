"""The interface of a file format."""

from collections.abc import Iterator, Sequence
from typing import Protocol

import pandas as pd

from bayeslsq.data.sources.column_chunk import ColumnChunk
from bayeslsq.data.sources.missing_markers import MarkersByColumn


class Reader(Protocol):
    """A reader for one file. Implementations are picklable."""

    header: list[str]

    def count_rows(self, exact_limit: int) -> int:
        """Count rows. The result may be an estimate above `exact_limit`."""

    def iter_chunks(self, names: Sequence[str]) -> Iterator[ColumnChunk]:
        """Yield the columns in `names`, in row order."""

    def find_missing_markers(self) -> MarkersByColumn:
        """Return spellings that `iter_chunks` has read as missing values."""
        return {}

    def restore_dtype(self, name: str, column: pd.Series) -> pd.Series:
        """Apply any dtype that the file's metadata record for column `name`."""
        return column
