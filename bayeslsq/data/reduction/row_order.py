"""What a saved model knows of the order of its fitted rows, for AR errors without a time column."""

import zlib
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayeslsq.types import Array, Indices, Mask

_CHECKSUM_DECIMALS = 6  # with more, the checksum of a short design of integers could identify its values
_HASH_MODULUS = 2**16  # likewise


@dataclass(frozen=True)
class LabelRange:
    """Enough to detect that new rows may be some of the fitted ones, which a model with rows recognizes.

    Attributes
    ----------
    kind, lower, upper
        From `_convert_labels`: the type of the fitted labels, and the range of their numbers.
    first_row_hash
        Of the row with the lowest label.
    """

    kind: str
    lower: float
    upper: float
    first_row_hash: int

    @classmethod
    def from_rows(cls, X: Array, labels: pd.Index) -> LabelRange:
        """Return the summary of the fitted rows `X`."""
        kind, numbers = _convert_labels(labels)
        return cls(kind, float(numbers.min()), float(numbers.max()), _hash_row(X[numbers.argmin()]))

    def find_ambiguous_rows(self, X: Array, labels: pd.Index, is_last_row: Mask) -> Mask:
        """Return the new rows that may be fitted ones. `is_last_row` marks those that equal a series' end."""
        kind, numbers = _convert_labels(labels)
        if kind != self.kind:
            return np.zeros(len(X), dtype=bool)
        if not labels.equals(pd.RangeIndex(len(X))):
            return (self.lower <= numbers) & (numbers <= self.upper)
        # Every fresh table has the default labels, so only the values can identify a fitted row.
        is_ambiguous = is_last_row & (numbers == self.upper)
        for index in np.flatnonzero(numbers == self.lower):
            is_ambiguous[index] |= _hash_row(X[index]) == self.first_row_hash
        return is_ambiguous


def _convert_labels(labels: pd.Index) -> tuple[str, Array]:
    """Return the type of `labels` and a number for each, which is 0 unless they are numbers or dates."""
    if isinstance(labels, pd.PeriodIndex):
        labels = labels.to_timestamp()
    if isinstance(labels, pd.DatetimeIndex):
        return "date", np.asarray((labels - pd.Timestamp(0, unit="s", tz=labels.tz)).total_seconds())
    if labels.dtype.kind in "iuf":
        return "number", labels.to_numpy(float, na_value=np.nan)
    return "other", np.zeros(len(labels))


def _hash_row(row: Array) -> int:
    return zlib.crc32((row + 0.0).astype("<f4").tobytes()) % _HASH_MODULUS


@dataclass(frozen=True)
class RowOrder:
    """Enough to recognize all the fitted rows, if they are passed again in order.

    Attributes
    ----------
    span
        The number of input rows, including those that were dropped.
    skipped_count
        The number of dropped rows after the last fitted one.
    checksum
        From `compute_row_checksum`, or None if the data were read in chunks.
    dropped_positions
        The rows that the checksum omits.
    has_distinct_rows
        Whether no two fitted rows are equal, so that a new row that equals one is probably that row.
    has_default_labels
        Whether the rows were labeled by their positions.
    label_range
        None unless labels and values identify single rows.
    """

    span: int
    skipped_count: int
    checksum: float | None
    dropped_positions: Indices
    has_distinct_rows: bool
    has_default_labels: bool
    label_range: LabelRange | None = None

    def has_fitted_prefix(self, X: Array) -> bool:
        """Return whether the length and checksum of `X` allow its first `span` rows to be the fitted ones."""
        if len(X) < self.span or (len(X) > self.span and not self.has_distinct_rows):
            return False
        if self.checksum is None:
            return True
        checksum = compute_row_checksum(np.delete(X[: self.span], self.dropped_positions, axis=0))
        return abs(checksum - self.checksum) < 1.5 * 10**-_CHECKSUM_DECIMALS


def compute_row_checksum(X: Array) -> float:
    """Return one number that depends on every entry of `X` and on its position."""
    scaled = X / np.abs(X).max(axis=0).clip(np.finfo(float).tiny)
    row_weights, column_weights = (np.cos(np.arange(1.0, size + 1) ** 1.5) for size in X.shape)
    return round(float(row_weights @ scaled @ column_weights), _CHECKSUM_DECIMALS)
