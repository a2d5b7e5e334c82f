"""Numeric rows of a design, and their validation and filtering."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from bayeslsq.data.columns.auxiliary_columns import (
    NO_AUXILIARY_COLUMNS,
    AuxiliaryColumns,
    concatenate_auxiliary_columns,
)
from bayeslsq.data.sources.missing_markers import MissingValueError
from bayeslsq.errors import BayeslsqError, format_names
from bayeslsq.messages import format_option
from bayeslsq.solvers.sparse_matrix import concatenate_matrices, get_sparse_entries, select_rows
from bayeslsq.types import Array, Indices


@dataclass(frozen=True)
class Rows:
    """Consecutive rows of a design, in float64. After filtering, values are finite and weights positive."""

    X: Array  # (n, p), with no column for the intercept. It may be a `SparseMatrix`, which acts as an array.
    y: Array  # the response minus `offset`
    span: int  # the row count before filtering
    weights: Array | None = None
    frequencies: Array | None = None
    retained_indices: Indices | None = None  # indices into range(span); None if no row was removed
    index: Any = None  # the user's labels for these rows, if any
    dropped: int = 0  # rows removed for missing values
    offset: Array | None = None  # the sum of the formula's offset(...) terms
    auxiliary: AuxiliaryColumns = NO_AUXILIARY_COLUMNS

    def __len__(self) -> int:
        return len(self.y)

    @property
    def response(self) -> Array:
        """The observed response, which includes the offset."""
        return self.add_offset(self.y)

    def add_offset(self, values: Any) -> Any:
        """Add the offset to `values`, whose last axis indexes the rows."""
        return values if self.offset is None else values + self.offset

    @property
    def positions(self) -> Indices:
        """Each row's index in the input data."""
        return np.arange(len(self)) if self.retained_indices is None else self.retained_indices

    @property
    def series_positions(self) -> Indices:
        """The positions that set the lags of AR errors: from `time` and `group`, or else the row order."""
        return self.positions if self.auxiliary.series_positions is None else self.auxiliary.series_positions

    @property
    def labels(self) -> pd.Index:
        """The user's index, or else the positions."""
        return pd.Index(self.positions) if self.index is None else self.index

    def format_labels(self, selection: Any, max_count: int = 5) -> str:
        """Format the labels of the selected rows for a message, noting if they are zero-based positions."""
        origin_note = " (the first row of data is 0)" if self.index is None else ""
        return format_names(self.labels[selection].unique(), max_count) + origin_note

    @property
    def total_weights(self) -> Array | None:
        """Weights times frequencies: each row's multiplier in a sum over rows."""
        if self.weights is None or self.frequencies is None:
            return self.frequencies if self.weights is None else self.weights
        return self.weights * self.frequencies

    def take(self, selection: Any) -> Rows:
        """Select rows by slice, boolean mask or index array."""
        parts = {
            name: getattr(self, name) for name in ("X", "y", "weights", "frequencies", "index", "offset")
        }
        selected = {name: select_rows(part, selection) for name, part in parts.items() if part is not None}
        auxiliary = self.auxiliary[selection]
        return replace(self, retained_indices=self.positions[selection], auxiliary=auxiliary, **selected)

    def expand_frequencies(self) -> Rows:
        """Repeat each row by its frequency."""
        if self.frequencies is None:
            return self
        return replace(
            self.take(np.repeat(np.arange(len(self)), self.frequencies.astype(int))), frequencies=None
        )

    def copy(self, *, share_matrix: bool = False) -> Rows:
        """Return rows that share no memory with the input arrays, except for X if `share_matrix`."""
        names = ("X", "y", "weights", "frequencies", "offset")[share_matrix:]
        parts = {name: getattr(self, name) for name in names}
        copies: dict[str, Any] = {
            name: np.array(part) if get_sparse_entries(part) is None else part.copy()
            for name, part in parts.items()
            if part is not None
        }
        return replace(self, **copies)


def concatenate_rows(chunks: Sequence[Rows]) -> Rows:
    """Return consecutive `chunks` as one, positioned within their total span and without labels."""
    starts = np.cumsum([0, *(chunk.span for chunk in chunks)])
    positions = np.concatenate(
        [chunk.positions + start for chunk, start in zip(chunks, starts, strict=False)]
    )
    arrays: dict[str, Any] = {
        name: concatenate_matrices([getattr(chunk, name) for chunk in chunks])
        for name in ("X", "y", "weights", "frequencies", "offset")
        if getattr(chunks[0], name) is not None
    }
    auxiliary = concatenate_auxiliary_columns([chunk.auxiliary for chunk in chunks])
    return Rows(span=int(starts[-1]), retained_indices=positions, auxiliary=auxiliary, **arrays)


def validate_and_filter_rows(rows: Rows, columns: Sequence[str], response: str, missing: str) -> Rows:
    """Reject invalid values. Remove zero-weight rows and, if `missing="drop"`, incomplete rows."""
    retained_mask = np.ones(len(rows), dtype=bool)
    vectors = {response: rows.y}
    for name, values in (("weights", rows.weights), ("frequencies", rows.frequencies)):
        if values is not None:
            _check_weights(name, values)
            retained_mask &= values != 0
            vectors[name] = values
    with np.errstate(invalid="ignore", over="ignore"):
        nonfinite_columns = np.flatnonzero(~np.isfinite(np.ones(len(rows)) @ rows.X)).tolist()
    is_incomplete = np.zeros(len(rows), dtype=bool)
    for name, values in chain(vectors.items(), ((columns[j], rows.X[:, j]) for j in nonfinite_columns)):
        if infinite_count := np.count_nonzero(np.isinf(values) & retained_mask):
            raise BayeslsqError(f"{name!r} is infinite in {infinite_count:,} row(s). Correct or remove them.")
        is_missing = np.isnan(values) & retained_mask
        if is_missing.any() and missing == "raise":
            raise MissingValueError(
                t"{name!r} is missing (NaN) in {np.count_nonzero(is_missing):,} row(s). "
                t"Fill them in, or pass {format_option('missing', 'drop')} to leave those rows out."
            )
        is_incomplete |= is_missing
    retained_mask &= ~is_incomplete
    return (
        rows
        if retained_mask.all()
        else replace(rows.take(retained_mask), dropped=rows.dropped + int(is_incomplete.sum()))
    )


def _check_weights(name: str, values: Array) -> None:
    is_invalid = (values < 0) | np.isinf(values)
    if is_invalid.any():
        raise BayeslsqError(f"{name} must be finite and not negative; found {values[is_invalid][0]:g}.")
    if name == "frequencies" and (is_fractional := values % 1 > 0).any():
        raise BayeslsqError(
            t"frequencies are counts, so they must be whole numbers; found {values[is_fractional][0]:g}. "
            t"For precisions, use {format_option('weights')}."
        )
