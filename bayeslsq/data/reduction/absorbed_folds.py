"""The factors of cross-validation under absorbed effects, which are fitted to each training set alone.

A test row's error uses the training set's effects. Test rows whose effects the training set does not
determine, such as those of a held-out firm, are compared with each other instead.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from bayeslsq import limits
from bayeslsq.data.columns.rows import Rows
from bayeslsq.data.reduction.absorbed_effects import AbsorbedEffects, stack_columns
from bayeslsq.data.reduction.absorption import sum_levels
from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.data.reduction.fold_assignment import Folds, RowSet
from bayeslsq.data.reduction.row_blocks import RowBlocks
from bayeslsq.data.reduction.stream import Convert, PartStream
from bayeslsq.errors import BayeslsqError
from bayeslsq.messages import format_option
from bayeslsq.solvers.absorption.effect_system import EffectSystem, build_effect_system
from bayeslsq.solvers.factor import compress_rows
from bayeslsq.types import Array


def reduce_absorbed_folds(
    data: Dataset, rows: Rows, folds: Folds, first_indices: Sequence[int]
) -> tuple[list[Array], Array]:
    """Return the factor and the total weight of each split's training set and then its test set.

    For data in chunks, `rows` lacks X, and `first_indices` holds the index of each part's first row.
    """
    absorbed, source = data.absorbed, data.source
    assert absorbed is not None
    splits = (_split_rows(absorbed, rows, folds, *split) for split in folds.splits)
    if isinstance(source, PartStream):
        cell_count = 2 * len(folds.splits) * absorbed.effects.size
        limits.check_cells("The effects of the folds", cell_count, limits.MAX_HELD_CELLS, "Use fewer folds.")
        row_sets, _, weights = zip(*splits, strict=True)
        factors = _reduce_in_chunks(absorbed, source, first_indices, row_sets)
    else:
        factors, weights = zip(
            *(
                (_reduce_in_memory(absorbed, rows, sets, systems), weights)
                for sets, systems, weights in splits
            ),
            strict=True,
        )
    return [factor for pair in factors for factor in pair], np.ravel(weights)


def _take_row_set(rows: Rows, row_set: RowSet) -> Rows:
    return replace(rows.take(row_set.indices), frequencies=row_set.frequencies)


def _split_rows(
    absorbed: AbsorbedEffects, rows: Rows, folds: Folds, train_indices: list[int], test_index: int
) -> tuple[list[RowSet], list[EffectSystem], list[float]]:
    """Return the training, predictable and other test rows; the first and last's systems; the two weights."""
    counts = [folds.count_observations(indices, len(rows)) for indices in (train_indices, [test_index])]
    weights = 1.0 if rows.weights is None else rows.weights
    codes = absorbed.get_codes(rows.auxiliary)

    def build_system(frequencies: Array) -> EffectSystem:
        indices = np.flatnonzero(frequencies)
        row_weights = (frequencies * weights)[indices]
        return build_effect_system([c[indices] for c in codes], absorbed.system.level_counts, row_weights)

    systems = [build_system(counts[0])]
    other_counts = counts[1] * ~systems[0].find_estimable_rows(codes)
    frequencies = [counts[0], counts[1] - other_counts, other_counts]
    train_weight, test_weight, other_weight = (float(np.sum(values * weights)) for values in frequencies)
    if other_weight:
        systems.append(build_system(other_counts))
        test_weight += other_weight * (1 - systems[1].null_space.rank / other_counts.sum())
    if not test_weight:
        raise BayeslsqError(
            t"A test set of {format_option('folds')} has no row whose absorbed effects the other rows "
            t"determine. Use fewer folds, or hold out whole levels of {absorbed.names[0]!r}."
        )
    row_sets = [RowSet(np.flatnonzero(values), values[values > 0]) for values in frequencies]
    return row_sets, systems, [train_weight, test_weight]


def _factorize_split(fits: Sequence[AbsorbedEffects], subsets: Sequence[Rows]) -> list[Array]:
    """Return the training and test factors, given the effects of the training and the other test rows."""
    origin = np.zeros(len(fits[0].origin) + 1)
    train, *tests = (
        RowBlocks(fit.transform_rows(subset), origin).compute_factor()[0]
        for fit, subset in zip((fits[0], fits[0], fits[-1]), subsets, strict=True)
    )
    return [train, compress_rows(np.vstack(tests))]


def _reduce_in_memory(
    absorbed: AbsorbedEffects, rows: Rows, row_sets: list[RowSet], systems: list[EffectSystem]
) -> list[Array]:
    subsets, fits = [_take_row_set(rows, row_set) for row_set in row_sets], []
    for system, subset in zip(systems, subsets[::2], strict=False):
        codes, columns = absorbed.get_codes(subset.auxiliary), stack_columns(subset, absorbed.origin)
        fits.append(replace(absorbed, effects=system.project_columns(codes, columns, subset.total_weights)))
    return _factorize_split(fits, subsets)


def _reduce_in_chunks(
    absorbed: AbsorbedEffects,
    stream: PartStream,
    first_indices: Sequence[int],
    row_sets: Sequence[list[RowSet]],
) -> Sequence[list[Array]]:
    def reduce_subsets(functions: list[Any], combine: Callable[[Array, Array], Array]) -> list[list[Array]]:
        merge = partial(_merge_results, combine)
        reduce_part = partial(_reduce_part, stream.convert, first_indices, row_sets, functions, merge)
        return stream.parts.reduce_parts(reduce_part, merge, "Reading folds")

    sums = reduce_subsets([partial(_sum_subsets, absorbed)] * len(row_sets), np.add)
    fits = [
        [replace(absorbed, effects=values[2:] / np.where(values[1] > 0, values[1], 1)) for values in pair]
        for pair in sums
    ]
    return reduce_subsets([partial(_factorize_split, pair) for pair in fits], _stack_factors)


def _sum_subsets(absorbed: AbsorbedEffects, subsets: Sequence[Rows]) -> list[Array]:
    level_count = absorbed.system.level_counts[0]
    return [sum_levels(absorbed.names[0], level_count, absorbed.origin, subset) for subset in subsets[::2]]


def _stack_factors(left: Array, right: Array) -> Array:
    return compress_rows(np.vstack([left, right]))


def _merge_results(
    combine: Callable[[Array, Array], Array], left: list[list[Array]], right: list[list[Array]]
) -> list[list[Array]]:
    return [list(map(combine, *pair, strict=True)) for pair in zip(left, right, strict=True)]


def _reduce_part(
    convert: Convert,
    first_indices: Sequence[int],
    row_sets: Sequence[list[RowSet]],
    functions: Sequence[Callable[[list[Rows]], list[Array]]],
    merge: Any,
    part_index: int,
    part: Any,
) -> list[list[Array]]:
    """Apply each split's function to the rows of its sets that are in `part`."""

    def iter_results() -> Iterator[list[list[Array]]]:
        stop = first_indices[part_index]
        for rows in convert(part):
            start, stop = stop, stop + len(rows)
            yield [
                function([_take_row_set(rows, row_set.restrict_rows(start, stop)) for row_set in sets])
                for function, sets in zip(functions, row_sets, strict=True)
            ]

    return reduce(merge, iter_results())
