"""Assign rows to the training and test sets of cross-validation, as `folds=` specifies."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from bayeslsq.arguments import require_integer
from bayeslsq.data.columns.rows import Rows
from bayeslsq.errors import BayeslsqError, LimitError
from bayeslsq.limits import MAX_FOLDS
from bayeslsq.messages import format_option
from bayeslsq.types import Array, Indices

# Ranks map to folds through a permutation of this many entries, repeated, so the cost does not grow with n.
_MAX_PERIOD = 20_000


@dataclass(frozen=True)
class RowSet:
    """Ascending indices of retained rows, with their frequencies in this set if any differs from 1."""

    indices: Indices
    frequencies: Array | None = None

    def restrict_rows(self, start: int, stop: int, offset: int = 0) -> RowSet:
        """Return the rows with indices in [start, stop), renumbered so that `start` becomes `offset`."""
        selection = slice(*np.searchsorted(self.indices, [start, stop]))
        frequencies = None if self.frequencies is None else self.frequencies[selection]
        return RowSet(self.indices[selection] - start + offset, frequencies)


@dataclass(frozen=True)
class Folds:
    """Sets of rows, and for each split the indices into `row_sets` of its training sets and its test set."""

    row_sets: list[RowSet]
    splits: list[tuple[list[int], int]]
    is_partition: bool = False

    def count_observations(self, set_indices: Iterable[int], row_count: int) -> Array:
        """Return the frequency of each row in the union of these `row_sets`."""
        counts = np.zeros(row_count)
        for row_set in (self.row_sets[index] for index in set_indices):
            counts[row_set.indices] += 1 if row_set.frequencies is None else row_set.frequencies
        return counts


def assign_folds(folds: Any, rows: Rows, compute_tie_keys: Callable[[], Array]) -> Folds:
    """Return the splits for a fold count, a vector of labels or a scikit-learn splitter.

    `compute_tie_keys` returns one number per row that depends on its values, and not on its position.
    """
    if hasattr(folds, "split"):
        return _assign_by_splitter(folds, rows)
    if isinstance(folds, Integral) or np.ndim(folds) == 0:
        return _assign_by_rank(require_integer("folds", folds, 2), rows, compute_tie_keys)
    return _assign_by_label(folds, rows)


def _build_partition(row_sets: list[RowSet]) -> Folds:
    indices = range(len(row_sets))
    return Folds(row_sets, [([train for train in indices if train != test], test) for test in indices], True)


def _check_fold_count(fold_count: int) -> None:
    if fold_count > MAX_FOLDS:
        raise LimitError(
            f"folds= defines more than {MAX_FOLDS:,} folds, which is the limit. Use fewer folds, "
            "or Model(...).loo() for leave-one-out."
        )


def _sort_rows(y: Array, compute_tie_keys: Callable[[], Array]) -> Indices:
    """Return the permutation that sorts rows by y and then by tie key. Only identical rows remain tied."""
    order = np.argsort(y)
    is_new_value = np.diff(y[order]) > 0
    if is_new_value.all():
        return order
    tie_keys = compute_tie_keys()[order]
    tie_keys -= tie_keys.min()
    # One sort of rank + fraction is several times faster than np.lexsort.
    return order[np.argsort(np.append(0, np.cumsum(is_new_value)) + tie_keys / (2 * tie_keys.max() or 1))]


@lru_cache(maxsize=4)
def _build_fold_sequence(length: int, fold_count: int) -> Indices:
    return np.random.default_rng(0).permutation(length) % fold_count


def _assign_by_rank(fold_count: int, rows: Rows, compute_tie_keys: Callable[[], Array]) -> Folds:
    """Sort the observations by value, then map ranks to folds of equal size by a fixed permutation.

    Rank modulo `fold_count` would stratify on y, and the spread between folds would understate `se`.
    """
    _check_fold_count(fold_count)
    observation_count = len(rows) if rows.frequencies is None else int(rows.frequencies.sum())
    if observation_count < fold_count:
        raise BayeslsqError(
            t"Cross-validation with {format_option('folds', fold_count)} needs at least {fold_count} rows; "
            t"found {observation_count}. Pass fewer folds, or a number for alpha."
        )
    period = min(observation_count, _MAX_PERIOD // fold_count * fold_count)
    fold_by_rank = _build_fold_sequence(period, fold_count)
    order = _sort_rows(rows.y, compute_tie_keys)
    if rows.frequencies is None:
        fold_by_row = np.empty(len(rows), dtype=np.int16)
        fold_by_row[order] = np.resize(fold_by_rank, len(rows))
        return _build_partition([RowSet(np.flatnonzero(fold_by_row == fold)) for fold in range(fold_count)])
    cycles, offsets = np.divmod(np.append(0, np.cumsum(rows.frequencies[order].astype(np.int64))), period)
    row_sets, frequencies = [], np.empty(len(rows))
    for fold in range(fold_count):
        cumulative_counts = np.append(0, np.cumsum(fold_by_rank == fold))
        frequencies[order] = np.diff(cycles * cumulative_counts[-1] + cumulative_counts[offsets])
        row_sets.append(_select_rows(np.flatnonzero(frequencies), frequencies))
    return _build_partition(row_sets)


def _select_rows(indices: Indices, frequencies: Array | None) -> RowSet:
    return RowSet(indices, None if frequencies is None else frequencies[indices])


def _assign_by_label(labels: Any, rows: Rows) -> Folds:
    if np.shape(labels) != (rows.span,):
        raise BayeslsqError(
            f"folds must be a count, a column name, a scikit-learn splitter, or one label for each of "
            f"{rows.span:,} rows; found shape {np.shape(labels)}."
        )
    has_indexes = isinstance(labels, pd.Series) and rows.index is not None
    if has_indexes and not labels.index[rows.positions].equals(rows.index):
        raise BayeslsqError(
            "The index of folds differs from the index of the data. Align it with folds.loc[data.index], "
            "or pass folds.to_numpy() to pair rows by position."
        )
    codes, levels = pd.factorize(np.asarray(labels)[rows.positions])
    if missing_count := np.count_nonzero(codes < 0):
        raise BayeslsqError(f"folds is missing in {missing_count:,} row(s). Give every row a fold label.")
    if len(levels) < 2:
        raise BayeslsqError(f"folds must have at least 2 distinct labels; found only {levels.tolist()[0]!r}.")
    _check_fold_count(len(levels))
    return _build_partition(
        [_select_rows(np.flatnonzero(codes == code), rows.frequencies) for code in range(len(levels))]
    )


def _generate_splits(splitter: Any, rows: Rows) -> Iterable[tuple[Any, Any]]:
    """Split all input rows, including dropped ones, so that `PredefinedSplit` has the user's length."""
    y = np.full(rows.span, rows.y[0])
    y[rows.positions] = rows.y
    try:
        return list(islice(splitter.split(np.empty((rows.span, 0)), y), MAX_FOLDS + 1))
    except (ValueError, TypeError) as error:
        raise BayeslsqError(
            f"folds={type(splitter).__name__}(...) cannot split the rows: {error} "
            "To hold out groups, pass their labels or their column name as folds=."
        ) from error


def _assign_by_splitter(splitter: Any, rows: Rows) -> Folds:
    row_sets: list[RowSet] = []
    for split in _generate_splits(splitter, rows):
        for name, positions in zip(("training", "test"), split, strict=True):
            counts = np.bincount(np.asarray(positions, dtype=np.intp), minlength=rows.span)
            if len(counts) > rows.span or not (counts := counts[rows.positions]).any():
                raise BayeslsqError(
                    f"The {name} set of split {len(row_sets) // 2} of folds= is empty, or has an index "
                    f"beyond the {rows.span:,} rows of the data. Correct the splitter."
                )
            frequencies = np.multiply(counts, 1.0 if rows.frequencies is None else rows.frequencies)
            row_sets.append(_select_rows(np.flatnonzero(counts), frequencies))
    if (split_count := len(row_sets) // 2) == 0:
        raise BayeslsqError("folds= is a splitter that yields no splits. Correct the splitter.")
    _check_fold_count(split_count)
    return Folds(row_sets, [([2 * split], 2 * split + 1) for split in range(split_count)])
