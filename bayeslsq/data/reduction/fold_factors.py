"""Reduce the rows of each cross-validation fold to a triangular factor, in memory or in chunks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from bayeslsq import limits
from bayeslsq.data.columns.rows import Rows, concatenate_rows
from bayeslsq.data.reduction.absorbed_folds import reduce_absorbed_folds
from bayeslsq.data.reduction.covariance import Covariance, whiten_rows
from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.data.reduction.fold_assignment import Folds, RowSet, assign_folds
from bayeslsq.data.reduction.row_blocks import RowBlocks
from bayeslsq.data.reduction.stream import Convert, PartStream
from bayeslsq.errors import LimitError
from bayeslsq.solvers.factor import compress_rows, factorize_array, factorize_blocks, try_cholesky
from bayeslsq.solvers.sparse_matrix import get_sparse_entries
from bayeslsq.threads import map_in_threads
from bayeslsq.types import Array, Indices

_MIN_THREADED_WORK = 5e7  # rows x columns**2

# From the training rows, the test rows and the origin of [1 X y], to the factor of each of the two sets.
type SplitFactorizer = Callable[[Rows, Rows, Array], list[Array]]


@dataclass(frozen=True)
class FoldFactors:
    """For each row set, the factor of its whitened rows of [1 X y] and the sum of its row weights.

    With an intercept, X and y are centered on the means of all rows. `splits` is as in `Folds`.
    """

    factors: list[Array]
    total_weights: Array
    splits: list[tuple[list[int], int]]


def compute_fold_factors(
    data: Dataset, folds: Any, factorize_split: SplitFactorizer | None = None
) -> FoldFactors:
    """Return the factors for `folds`: a count, a vector of labels or a scikit-learn splitter.

    Group terms require `factorize_split`, because their effects are predicted from each training set alone.
    """
    data.require_response_distribution("Cross-validation")
    if data.design.structure.group_terms:
        assert factorize_split is not None
        data.get_rows("Cross-validation with group terms")
    origin = np.append(0, data.reduction.moments[1, 1:]) * data.design.intercept
    direction = np.random.default_rng(0).uniform(1, 2, len(origin) - 2) / data.reduction.column_sd
    if isinstance(source := data.source, PartStream):
        rows, previous_rows, first_indices = _scan_stream(source, direction, data.reduction.totals.rows)
        assignment = assign_folds(folds, rows, rows.X.ravel)
    else:
        rows, previous_rows, first_indices = data.get_rows("Cross-validation"), [], []
        assignment = assign_folds(folds, rows, partial(_compute_tie_keys, rows, direction))
    _check_factor_size(assignment, len(origin))
    paired_splits = [([2 * split], 2 * split + 1) for split in range(len(assignment.splits))]
    if data.absorbed:
        return FoldFactors(*reduce_absorbed_folds(data, rows, assignment, first_indices), paired_splits)
    if factorize_split is not None:
        return FoldFactors(*_factorize_splits(rows, assignment, origin, factorize_split), paired_splits)
    if isinstance(source, PartStream):
        reducer = _PartReducer(
            source.convert, assignment.row_sets, origin, data.cov, previous_rows, first_indices
        )
        factors = source.parts.reduce_parts(reducer.reduce_part, _merge_factors, "Reading folds")
    else:
        factors = _factorize_in_memory(data, rows, assignment, origin)
    total_weights = [_sum_weights(rows, row_set) for row_set in assignment.row_sets]
    return FoldFactors(factors, np.array(total_weights), assignment.splits)


def _factorize_splits(
    rows: Rows, folds: Folds, origin: Array, factorize_split: SplitFactorizer
) -> tuple[list[Array], Array]:
    """Return the factor and the total weight of each split's training set and then its test set."""
    factors, total_weights = [], []
    for train_indices, test_index in folds.splits:
        counts = [folds.count_observations(indices, len(rows)) for indices in (train_indices, [test_index])]
        train, test = (replace(rows, frequencies=values).take(values > 0) for values in counts)
        factors += factorize_split(train, test, origin)
        total_weights += [
            np.sum(values * (1.0 if rows.weights is None else rows.weights)) for values in counts
        ]
    return factors, np.array(total_weights)


def _check_factor_size(folds: Folds, width: int) -> None:
    cell_count = width * sum(min(len(row_set.indices), width) for row_set in folds.row_sets)
    limits.check_cells("The factors of the folds", cell_count, limits.MAX_DENSE_CELLS, "Use fewer folds.")


def _compute_tie_keys(rows: Rows, direction: Array) -> Array:
    """Project X on `direction`, which has no rational ratios, so distinct rows get distinct keys."""
    keys = rows.X @ direction + (0 if rows.weights is None else np.log(rows.weights))
    for index, codes in enumerate(rows.auxiliary.codes.values()):
        keys += np.sin(index + codes * np.sqrt(2 + index))
    return keys


def _sum_weights(rows: Rows, row_set: RowSet) -> float:
    if rows.weights is None:
        return len(row_set.indices) if row_set.frequencies is None else float(row_set.frequencies.sum())
    weights = rows.weights[row_set.indices]
    return float(weights.sum() if row_set.frequencies is None else weights @ row_set.frequencies)


def _take_rows(X: Array, indices: Indices) -> Array:
    """Return `X[indices]`. `take` is faster, but copies the whole of a non-contiguous array first."""
    if X.flags.c_contiguous:
        return X.take(indices, axis=0)
    return X.T.take(indices, axis=1).T if X.flags.f_contiguous else X[indices]


def _factorize_row_sets(
    rows: Rows, row_sets: Sequence[RowSet], origin: Array, cov: Covariance
) -> list[Array]:
    if cov is not None:
        whitened = whiten_rows(RowBlocks(rows, origin).build_shifted_rows(), rows, cov)
        return [factorize_array(whitened[row_set.indices])[0] for row_set in row_sets]

    def compute_factor(row_set: RowSet) -> Array:
        if get_sparse_entries(rows.X) is not None:
            selected = replace(rows.take(row_set.indices), frequencies=row_set.frequencies)
            blocks = RowBlocks(selected)
            factor = blocks.compute_factor()[0]
            factor[:1] += factor[:1, :1] * (blocks.origin - origin)
            return factor

        def build_block(start: int, stop: int, buffer: Array | None) -> Array:
            indices = row_set.indices[start:stop]
            X = _take_rows(rows.X, indices)
            weights = None if rows.weights is None else rows.weights[indices]
            frequencies = None if row_set.frequencies is None else row_set.frequencies[start:stop]
            block_rows = Rows(X, rows.y[indices], len(indices), weights, frequencies)
            return RowBlocks(block_rows, origin).build_weighted_rows(0, None, buffer)

        return factorize_blocks(build_block, len(row_set.indices), len(origin))[0]

    return map_in_threads(
        compute_factor, row_sets, 1 if rows.X.size * len(origin) < _MIN_THREADED_WORK else None
    )


def _factorize_in_memory(data: Dataset, rows: Rows, folds: Folds, origin: Array) -> list[Array]:
    """Return the factors. On tall data, the last fold's Gram matrix is the total minus the others."""
    is_tall = len(rows) > 10 * len(folds.splits) * len(origin)
    if not (folds.is_partition and is_tall and data.reduction.well_conditioned):
        return _factorize_row_sets(rows, folds.row_sets, origin, data.cov)
    factors = _factorize_row_sets(rows, folds.row_sets[:-1], origin, data.cov)
    total = data.reduction.factor - np.outer(data.reduction.factor[:, 0], origin)
    total_gram, others = total.T @ total, np.vstack(factors)
    gram = total_gram - others.T @ others
    # Restoring and removing a mean that is far larger than the sd, or cancellation, would lose digits.
    is_accurate = (gram.diagonal() > 0.01 * total_gram.diagonal()).all() and (
        origin**2 * total_gram[0, 0] < 1e6 * total_gram.diagonal()
    ).all()
    if is_accurate and (factor := try_cholesky(gram)) is not None:
        return [*factors, factor]
    return factors + _factorize_row_sets(rows, folds.row_sets[-1:], origin, data.cov)


def _retain_last_row(*chunks: Rows) -> Rows:
    """Return the last row of consecutive chunks, if any, positioned within their total span."""
    return concatenate_rows([chunk.take(slice(-1, None)) for chunk in chunks]).take(slice(-1, None))


def _scan_part(convert: Convert, direction: Array, part_index: int, part: Any) -> list[tuple[Rows, Rows]]:
    key_rows, last_rows = [], []
    for rows in convert(part):
        key_rows.append(replace(rows, X=_compute_tie_keys(rows, direction)[:, None]).copy())
        last_rows.append(_retain_last_row(rows))
    return [(concatenate_rows(key_rows), _retain_last_row(*last_rows))]


def _scan_stream(stream: PartStream, direction: Array, row_count: int) -> tuple[Rows, list[Rows], list[int]]:
    """Return all rows with X replaced by their tie keys, and each part's preceding row and first index."""
    if row_count > limits.MAX_CROSS_VALIDATION_ROWS:
        raise LimitError(
            f"Cross-validation sorts one key per row in memory. The limit is "
            f"{limits.MAX_CROSS_VALIDATION_ROWS:,} rows; found {row_count:,}. Pass a number for alpha."
        )
    scan_part = partial(_scan_part, stream.convert, direction)
    key_rows, last_rows = zip(*stream.parts.reduce_parts(scan_part, add, "Assigning folds"), strict=True)
    previous_rows = [last_rows[0].take(slice(0))]
    for last_row in last_rows[:-1]:
        previous_rows.append(_retain_last_row(previous_rows[-1], last_row))
    return concatenate_rows(key_rows), previous_rows, np.cumsum([0, *map(len, key_rows)]).tolist()


@dataclass(frozen=True)
class _PartReducer:
    convert: Convert
    row_sets: list[RowSet]
    origin: Array
    cov: Covariance
    previous_rows: list[Rows]
    first_indices: list[int]

    def reduce_part(self, part_index: int, part: Any) -> list[Array]:
        """Return the factor of each row set, restricted to one part."""
        previous_row, start = self.previous_rows[part_index], self.first_indices[part_index]
        chunk_factors = []
        for rows in self.convert(part):
            # AR(1) whitening of the first row needs the row before it.
            extended = rows if self.cov is None else concatenate_rows([previous_row, rows])
            stop, offset = start + len(rows), len(extended) - len(rows)
            row_sets = [row_set.restrict_rows(start, stop, offset) for row_set in self.row_sets]
            chunk_factors.append(_factorize_row_sets(extended, row_sets, self.origin, self.cov))
            chunk_factors = [reduce(_merge_factors, chunk_factors)]
            previous_row, start = _retain_last_row(previous_row, rows), stop
        return chunk_factors[0]


def _merge_factors(left: list[Array], right: list[Array]) -> list[Array]:
    return [compress_rows(np.vstack(pair)) for pair in zip(left, right, strict=True)]
