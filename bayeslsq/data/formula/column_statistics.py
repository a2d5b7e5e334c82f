"""The statistics of all rows that encoding any row requires: levels, and the states of transforms.

A transform whose argument contains another is fitted in a later stage. Each stage is one pass over the rows.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from bayeslsq.data.columns.categorical_columns import Labels, LevelCounts
from bayeslsq.data.formula.batch import Batch, EncodingSpec, evaluate_batch
from bayeslsq.data.formula.expression import (
    Factor,
    TransformCall,
    TransformStates,
    add_factor_to_errors,
    evaluate_node,
    list_stateful_calls,
)
from bayeslsq.data.formula.values import to_numbers
from bayeslsq.data.sources.column_chunk import ColumnChunk, add_location_to_errors
from bayeslsq.errors import BayeslsqError
from bayeslsq.limits import compute_chunk_row_count


@dataclass(frozen=True)
class ColumnStatistics:
    """A summary of the retained rows. `+` merges the summaries of separate chunks."""

    row_count: int
    level_counts: Mapping[str, LevelCounts]  # by categorical factor
    false_factors: frozenset[str]  # the Boolean expressions that are false in every row
    summaries: Mapping[str, Any]  # of the argument of each transform in the current stage

    def __add__(self, other: ColumnStatistics) -> ColumnStatistics:
        if not (self.row_count and other.row_count):
            return self if self.row_count else other
        return ColumnStatistics(
            self.row_count + other.row_count,
            {name: counts + other.level_counts[name] for name, counts in self.level_counts.items()},
            self.false_factors & other.false_factors,
            {source: summary + other.summaries[source] for source, summary in self.summaries.items()},
        )


def list_next_stage(factors: Sequence[Factor], states: TransformStates) -> list[TransformCall]:
    """Return the calls in `factors` that lack a state in `states`, and whose inner calls have one."""
    calls = {call.source: call for factor in factors for call in factor.stateful_calls}
    return [
        call
        for call in calls.values()
        if call.source not in states and all(c.source in states for c in list_stateful_calls(call.argument))
    ]


def summarize_batch(batch: Batch, factors: Sequence[Factor], states: TransformStates) -> ColumnStatistics:
    """Summarize the rows of `batch` for which every transform of the next stage has a value."""
    if not len(batch.rows):
        return ColumnStatistics(0, {}, frozenset(), {})
    summaries: dict[str, Any] = {}
    if calls := list_next_stage(factors, states):
        batch, summaries = _summarize_arguments(batch, calls, states)
    level_counts = {
        name: LevelCounts.from_column(v) for name, v in batch.values.items() if isinstance(v, Labels)
    }
    false_factors = frozenset(
        f.name for f in factors if f.is_boolean and not to_numbers(batch.values.get(f.name, 1)).any()
    )
    return ColumnStatistics(len(batch.rows), level_counts, false_factors, summaries)


def _summarize_arguments(
    batch: Batch, calls: Sequence[TransformCall], states: TransformStates
) -> tuple[Batch, dict[str, Any]]:
    """Return the rows of `batch` that are valid for all `calls`, and the summary of each call's argument."""
    arguments, is_valid = {}, np.ones(len(batch.rows), dtype=bool)
    for call in calls:
        with add_factor_to_errors(call.source):
            arguments[call.source] = to_numbers(evaluate_node(call.argument, batch.inputs, states))
        is_valid &= call.transform.find_valid_rows(arguments[call.source])
    if not is_valid.all():
        values = {name: column[is_valid] for name, column in batch.values.items()}
        batch = Batch(batch.rows.take(is_valid), batch.missing, {}, values)
        arguments = {source: x[is_valid] for source, x in arguments.items()}
    frequencies = batch.rows.frequencies
    with np.errstate(over="ignore", invalid="ignore"):
        return batch, {
            c.source: c.transform.summarize_values(arguments[c.source], frequencies) for c in calls
        }


def summarize_chunk(spec: EncodingSpec, states: TransformStates, chunk: ColumnChunk) -> ColumnStatistics:
    """Evaluate and summarize `chunk`, in slices with a bounded number of cells."""
    with add_location_to_errors(chunk):
        slices = chunk.iter_slices(compute_chunk_row_count(spec.value_count))
        batches = (evaluate_batch(spec, rows, states) for rows in slices)
        return reduce(add, (summarize_batch(batch, spec.factors, states) for batch in batches))


def check_row_count(statistics: ColumnStatistics) -> None:
    """Raise if `statistics` covers no rows."""
    if not statistics.row_count:
        raise BayeslsqError(
            "No rows are left to fit: the data have none, or each has a missing value or zero weight. "
            "Check for a column that is empty."
        )


def fit_stage(
    factors: Sequence[Factor], states: TransformStates, statistics: ColumnStatistics
) -> TransformStates:
    """Return `states` with those of the next stage added, from the `statistics` of all rows."""
    check_row_count(statistics)
    fitted_states = dict(states)
    for call in list_next_stage(factors, states):
        with add_factor_to_errors(call.source):
            fitted_states[call.source] = call.transform.fit_state(statistics.summaries[call.source])
    return fitted_states


def fit_batch(spec: EncodingSpec, chunk: ColumnChunk) -> tuple[Batch, TransformStates]:
    """Fit every transform of `spec` to `chunk`, which holds all rows, and evaluate every factor."""
    states: TransformStates = {}
    batch = evaluate_batch(spec, chunk, states)
    while list_next_stage(spec.factors, states):
        states = fit_stage(spec.factors, states, summarize_batch(batch, spec.factors, states))
        batch = batch.add_factors(spec.factors, states)
    return batch, states
