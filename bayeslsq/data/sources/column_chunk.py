"""Chunks of unparsed columns, and column lookup by name."""

import difflib
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Protocol

import pandas as pd

from bayeslsq.errors import BayeslsqError, format_names
from bayeslsq.types import Array


@dataclass(frozen=True)
class Notation:
    """The number format of a file that may store numbers as text."""

    decimal: str = "."
    thousands: str | None = None
    na_values: tuple[str, ...] | None = None  # None selects the default spellings of a missing value

    @property
    def has_float_syntax(self) -> bool:
        """Whether numbers are written as float literals."""
        return self.decimal == "." and not self.thousands


@dataclass(frozen=True)
class ColumnChunk:
    """Consecutive rows of the used columns, before validation."""

    columns: Mapping[str, pd.Series]
    size: int
    index: pd.Index | None = None
    notation: Notation | None = None  # None for typed tables, in which text is never parsed as numbers
    vectors: Mapping[str, Array] = field(default_factory=dict)  # weights that are not a column
    location: str = ""  # the row range or partition, for error messages

    def iter_slices(self, max_row_count: int) -> Iterator[ColumnChunk]:
        """Yield slices of at most `max_row_count` rows. An empty chunk yields one empty slice."""
        if self.size <= max_row_count:
            yield self
            return
        for start in range(0, self.size, max_row_count):
            rows = slice(start, start + max_row_count)
            yield replace(
                self,
                columns={name: column.iloc[rows] for name, column in self.columns.items()},
                size=min(max_row_count, self.size - start),
                index=None if self.index is None else self.index[rows],
                vectors={name: values[rows] for name, values in self.vectors.items()},
            )

    def copy(self) -> ColumnChunk:
        """Return a chunk that shares no memory with the input data."""
        columns = {name: column.copy() for name, column in self.columns.items()}
        return replace(self, columns=columns, vectors={name: v.copy() for name, v in self.vectors.items()})


@contextmanager
def add_location_to_errors(chunk: ColumnChunk) -> Iterator[None]:
    """Prefix errors with `chunk.location`, because their row counts refer to that chunk only."""
    try:
        yield
    except BayeslsqError as error:
        if not chunk.location:
            raise
        raise type(error)(t"In {chunk.location}: {error}") from None


class Table(Protocol):
    """A source of named columns."""

    @property
    def header(self) -> Sequence[str]:
        """The column names."""

    @property
    def ignore_case(self) -> bool:
        """Whether column lookup is case-insensitive."""

    def read_columns(self, names: Sequence[str]) -> ColumnChunk:
        """Read all rows of the columns in `names`."""


def normalize_column_name(name: str, ignore_case: bool) -> str:
    """Apply NFKC, collapse whitespace and, if `ignore_case`, fold case."""
    name = " ".join(unicodedata.normalize("NFKC", name).split())
    return name.casefold() if ignore_case else name


def find_column_indices(header: Sequence[str], names: Iterable[str], ignore_case: bool) -> dict[str, int]:
    """Map each name to its index in `header`. An exact match takes precedence over a normalized one."""
    exact_indices, normalized_indices = defaultdict(list), defaultdict(list)
    for index, name in enumerate(header):
        exact_indices[name].append(index)
        normalized_indices[normalize_column_name(name, ignore_case)].append(index)
    names_by_index: dict[int, str] = {}
    for name in names:
        indices = exact_indices.get(name) or normalized_indices.get(normalize_column_name(name, ignore_case))
        if not indices:
            raise build_unknown_column_error(name, header)
        if len(indices) > 1:
            raise BayeslsqError(f"The data have {len(indices)} columns called {name!r}. Rename all but one.")
        if names_by_index.setdefault(indices[0], name) != name:
            raise BayeslsqError(
                f"{names_by_index[indices[0]]!r} and {name!r} are the same column. Use one spelling."
            )
    return {name: index for index, name in names_by_index.items()}


def build_unknown_column_error(name: str, header: Sequence[str]) -> BayeslsqError:
    """Build the error for a `name` that is not in `header`, with the closest match."""
    names_by_key = {normalize_column_name(other, True): other for other in header if other}
    requested_key = normalize_column_name(name, True)
    close_keys = difflib.get_close_matches(requested_key, names_by_key, n=1) or [
        key for key in names_by_key if requested_key in key.split()
    ]
    hint = ""
    if close_keys:
        suggestion = names_by_key[close_keys[0]]
        quoting_hint = "" if suggestion.isidentifier() else " In a formula, put that name in `backticks`."
        hint = f" Did you mean {suggestion!r}?{quoting_hint}"
    return BayeslsqError(
        f"The data have no column {name!r}.{hint} The columns are {format_names(names_by_key.values())}."
    )
