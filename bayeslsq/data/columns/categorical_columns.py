"""Categorical columns: label normalization, level counts and detection of mistyped columns."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import compress, islice
from typing import Any

import numpy as np
import pandas as pd

from bayeslsq.data.columns.numeric_columns import (
    BOOLEAN_VALUES,
    build_non_numeric_error,
    format_categorical_term,
    parse_numeric_column,
)
from bayeslsq.data.sources.cell_text import DATE_PATTERN, format_label, is_number_like, try_parse_floats
from bayeslsq.data.sources.column_chunk import Notation, normalize_column_name
from bayeslsq.data.sources.missing_markers import NUMERIC_NA_VALUES
from bayeslsq.errors import BayeslsqError, format_names
from bayeslsq.types import Indices

_PLAIN_INTEGERS = re.compile(r"(?:(?:0|-?[1-9][0-9]{0,30})(?:\0|\Z))*+")
_SAMPLE_SIZE = 1000  # rows sampled to classify a column as numeric or categorical


@dataclass(frozen=True)
class Labels:
    """A categorical column as integer codes."""

    codes: Indices  # indices into `names`; -1 is a missing value
    names: tuple[str, ...]
    is_declared: bool  # the input had a categorical dtype, so its labels and their order are trusted

    def __getitem__(self, selection: Any) -> Labels:
        return replace(self, codes=self.codes[selection])

    def get_level_indices(self, name: str, levels: Sequence[str]) -> Indices:
        """Return each row's index in `levels`. The column must have no missing values."""
        indices, new_levels = self.encode_levels({level: index for index, level in enumerate(levels)})
        if new_levels:
            raise BayeslsqError(
                f"{name!r} has the level {new_levels[0]!r}, which is not among those of the fit: "
                f"{format_names(levels)}. Correct it, or remove those rows."
            )
        return indices

    def encode_levels(self, level_indices: Mapping[str, int]) -> tuple[Indices, tuple[str, ...]]:
        """Return each row's entry of `level_indices`, and the new levels, whose indices follow those.

        A numeric label also matches by value, so that a file's '0.50' or '07' equals a frame's 0.5 or 7.
        """
        indices = np.array([level_indices.get(label, -1) for label in self.names], dtype=np.intp)
        new_levels: list[str] = []
        if (indices < 0).any():
            indices_by_value = defaultdict(list)
            for level, index in level_indices.items():
                if (value := _parse_decimal(level)) is not None:
                    indices_by_value[value].append(index)
            for code in np.flatnonzero((indices < 0) & (np.bincount(self.codes, minlength=len(indices)) > 0)):
                value = _parse_decimal(self.names[code])
                matches = [] if value is None else indices_by_value[value]
                if len(matches) != 1:
                    matches = [len(level_indices) + len(new_levels)]
                    new_levels.append(self.names[code])
                indices[code] = matches[0]
        return indices[self.codes], tuple(new_levels)


def _parse_decimal(label: str) -> Decimal | None:
    return Decimal(label) if re.fullmatch(r"[-+]?\d*\.?\d+(?:[eE][-+]?\d{1,3})?", label) else None


def parse_categorical_column(name: str, column: pd.Series, notation: Notation | None = None) -> Labels:
    """Encode `column`. Empty cells are missing, and so are numeric markers if `notation` is set."""
    is_declared = isinstance(column.dtype, pd.CategoricalDtype)
    if (
        column.dtype == np.int64
        and not (notation and notation.na_values)
        and len(values := column.to_numpy())
    ):
        lowest = int(values.min())
        if int(values.max()) - lowest < len(values):  # a table indexed by value is faster than hashing
            is_observed = np.bincount(values := values - lowest) > 0
            names = tuple(map(str, (np.flatnonzero(is_observed) + lowest).tolist()))
            return Labels(values if is_observed.all() else (is_observed.cumsum() - 1)[values], names, False)
    try:
        codes, cells = (
            (column.array.codes, column.array.categories) if is_declared else column.array.factorize()
        )
    except TypeError, NotImplementedError:
        raise BayeslsqError(
            f"{name!r} holds lists or other compound cells. Give one value per cell."
        ) from None
    if cells.dtype.kind in "iu" and not (notation and notation.na_values):  # already distinct and normalized
        return Labels(codes.astype(np.intp), tuple(map(str, np.asarray(cells).tolist())), is_declared)
    normalized_labels = [format_label(cell) for cell in cells.tolist()]
    if notation:
        normalized_labels = [
            "" if _is_missing_code(label, notation) else label for label in normalized_labels
        ]
    indices = {label: index for index, label in enumerate(dict.fromkeys(filter(None, normalized_labels)))}
    recoded = np.array([*(indices.get(label, -1) for label in normalized_labels), -1], dtype=np.intp)
    return Labels(recoded[codes], tuple(indices), is_declared)


def _is_missing_code(label: str, notation: Notation) -> bool:
    if notation.na_values is None:
        return label.lower() in NUMERIC_NA_VALUES and label.lower() != "none"
    value = _parse_decimal(label)
    return value is not None and value in map(_parse_decimal, notation.na_values)


def is_categorical_column(column: pd.Series, notation: Notation | None) -> bool:
    """Return whether `column` is parsed as categories instead of numbers."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return True
    if column.dtype.kind not in "OU":
        return False
    if (
        notation
        and isinstance(column.dtype, pd.StringDtype)
        and try_parse_floats(_sample_rows(column)) is not None
    ):
        return False
    cells = _sample_cells(column)
    text = Counter(cell.strip() for cell in cells if isinstance(cell, str))
    if not text or (notation and {label.lower() for label in text} <= {*NUMERIC_NA_VALUES, *BOOLEAN_VALUES}):
        return False
    return not _is_mostly_numeric(text, len(cells) - text.total())


def has_observed_values(column: pd.Series) -> bool:
    """Return whether `column` has a non-missing value, from which its type can be inferred."""
    if column.dtype.kind in "biuf":
        return bool(column.notna().any())
    return any(
        not isinstance(cell, str) or cell.strip().lower() not in NUMERIC_NA_VALUES
        for cell in _sample_cells(column)
    )


def _sample_rows(column: pd.Series) -> pd.Series:
    return column.iloc[:: 1 + len(column) // _SAMPLE_SIZE] if len(column) >= _SAMPLE_SIZE else column


def _sample_cells(column: pd.Series) -> list[Any]:
    """Return about `_SAMPLE_SIZE` non-blank cells, evenly spaced where possible."""

    def iter_nonblank(cells: Any) -> Iterator[Any]:
        return (cell for cell in cells[~cells.isna()].tolist() if not isinstance(cell, str) or cell.strip())

    sample = list(iter_nonblank(_sample_rows(column).array))
    return sample or list(islice(iter_nonblank(column.array), _SAMPLE_SIZE))


def _is_mostly_numeric(counts: Mapping[str, int], typed_count: int = 0) -> bool:
    observed_counts = {
        label: count for label, count in counts.items() if label.lower() not in NUMERIC_NA_VALUES
    }
    numeric_counts = [count for label, count in observed_counts.items() if is_number_like(label)] + [
        1
    ] * typed_count
    is_row_majority = 2 * sum(numeric_counts) >= sum(observed_counts.values()) + typed_count
    return bool(numeric_counts) and (
        is_row_majority or 2 * len(numeric_counts) > len(observed_counts) + typed_count
    )


@dataclass(frozen=True)
class LevelCounts:
    """The number of rows with each label. Counts of separate chunks can be added."""

    counts: Counter[str]
    order: tuple[str, ...] | None  # the declared order; empty where chunks disagree on it

    @staticmethod
    def from_column(column: Labels) -> LevelCounts:
        """Count the labels of a column that has no missing values."""
        counts = np.bincount(column.codes, minlength=len(column.names)).tolist()
        observed_counts = Counter(dict(compress(zip(column.names, counts, strict=True), counts)))
        return LevelCounts(observed_counts, column.names if column.is_declared else None)

    def __add__(self, other: LevelCounts) -> LevelCounts:
        if not (self.counts and other.counts):
            return self if self.counts else other
        return LevelCounts(self.counts + other.counts, self.order if self.order == other.order else ())

    def get_levels(self) -> tuple[str, ...]:
        """Return the observed labels: in declared order, else in numeric order, else sorted as text."""
        if self.order:
            return tuple(label for label in self.order if label in self.counts)
        if _PLAIN_INTEGERS.fullmatch("\0".join(self.counts)):
            return tuple(sorted(self.counts, key=int))
        if all(_parse_decimal(label) is not None for label in self.counts):
            return tuple(sorted(sorted(self.counts), key=Decimal))
        return tuple(sorted(self.counts))

    def check_labels(self, name: str) -> None:
        """Reject labels that are mostly numbers or dates, or that differ only in case or a final period."""
        if self.order is not None:
            return
        frequent_counts = dict(self.counts.most_common(_SAMPLE_SIZE))
        if _is_mostly_numeric(frequent_counts):
            parse_numeric_column(name, pd.Series(list(frequent_counts), dtype="str"))
        dates = [label for label in frequent_counts if DATE_PATTERN.fullmatch(label)]
        if 2 * len(dates) > len(frequent_counts):
            raise build_non_numeric_error(name, dates[0], None)
        self.check_spellings(name)

    def check_spellings(self, name: str) -> None:
        """Reject labels that differ only in case or a final period, unless the categories were declared."""
        spellings: dict[str, str] = {}
        for label in self.counts if self.order is None else ():
            first = spellings.setdefault(
                normalize_column_name(label, ignore_case=True).removesuffix("."), label
            )
            if first != label:
                raise BayeslsqError(
                    f"{name!r} has both {first!r} and {label!r}. Use one spelling if they are one category, "
                    f"or write {format_categorical_term(name)} if they differ."
                )
