"""Evaluate the factors of a formula on one chunk, and remove the rows that are not used."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from bayeslsq.data.columns.categorical_columns import Labels
from bayeslsq.data.columns.numeric_columns import parse_numeric_column
from bayeslsq.data.columns.rows import Rows, validate_and_filter_rows
from bayeslsq.data.formula.column_kinds import NUMERIC, ColumnKind, read_column, read_operand
from bayeslsq.data.formula.expression import Factor, FactorValues, TransformStates, evaluate_factor
from bayeslsq.data.formula.groupings import Grouping
from bayeslsq.data.formula.times import TIME_KEY, read_times
from bayeslsq.data.formula.values import Booleans, Values
from bayeslsq.data.sources.column_chunk import ColumnChunk
from bayeslsq.types import Array


@dataclass(frozen=True)
class EncodingSpec:
    """The factors to evaluate on each chunk of a table, and how to read their columns."""

    factors: tuple[Factor, ...]
    missing: str
    weight_columns: Mapping[str, str] = field(default_factory=dict)  # by option: weights, frequencies
    column_kinds: Mapping[str, ColumnKind] = field(default_factory=dict)  # the default kind is numeric
    groupings: tuple[Grouping, ...] = ()  # their own factors are among `factors`
    time: str | None = None

    @property
    def columns(self) -> list[str]:
        """The names of the columns to read."""
        factor_columns = [name for factor in self.factors for name in factor.columns]
        time_columns = [] if self.time is None else [self.time]
        return list(dict.fromkeys([*factor_columns, *self.weight_columns.values(), *time_columns]))

    @property
    def numeric_columns(self) -> set[str]:
        """The columns that are read as numbers if all their cells are numbers."""
        label_factors = [factor for factor in self.factors if factor.categorical_options]
        label_factors += [factor for grouping in self.groupings for factor in grouping.factors]
        return set(self.columns) - {name for factor in label_factors for name in factor.columns} - {self.time}

    @property
    def value_count(self) -> int:
        """The number of factor values per row."""
        return sum(len(factor.basis_names) if factor.basis_names else 1 for factor in self.factors)


@dataclass(frozen=True)
class Batch:
    """Columns and factor values without missing values. `rows` identifies the rows, and has no X or y yet."""

    rows: Rows
    missing: str
    inputs: Mapping[str, Values]  # the columns that expressions use
    values: Mapping[str, FactorValues]  # by factor name

    def filter_rows(self, named_values: Iterable[tuple[str, Values]]) -> Batch:
        """Remove rows of zero weight, and apply the `missing` option to each of `named_values`."""
        with np.errstate(invalid="ignore", over="ignore"):
            nonfinite = [(name, x) for name, v in named_values if (x := _find_nonfinite(v)) is not None]
        if not nonfinite and self.rows.total_weights is None:
            return self
        X = np.array([x for _, x in nonfinite]).reshape(len(nonfinite), len(self.rows)).T
        filtered = validate_and_filter_rows(
            replace(self.rows, X=X, retained_indices=None), [name for name, _ in nonfinite], "", self.missing
        )
        if (indices := filtered.retained_indices) is None:
            return self
        inputs = {name: column[indices] for name, column in self.inputs.items()}
        values = {name: column[indices] for name, column in self.values.items()}
        return Batch(replace(self.rows.take(indices), dropped=filtered.dropped), self.missing, inputs, values)

    def add_factors(self, factors: Iterable[Factor], states: TransformStates) -> Batch:
        """Evaluate each of `factors` that has no value yet and whose transforms are all in `states`."""
        added = {
            factor.name: evaluate_factor(factor, self.inputs, states)
            for factor in (factors if len(self.rows) else ())
            if factor.name not in self.values and all(call.source in states for call in factor.stateful_calls)
        }
        return replace(self, values={**self.values, **added}).filter_rows(added.items()) if added else self


def _find_nonfinite(values: Values) -> Array | None:
    """Return a column that is NaN or infinite in the same rows as `values`, or None if all are finite."""
    if isinstance(values, np.ndarray):
        column = np.abs(values).sum(axis=1) if values.ndim == 2 else values
        return None if math.isfinite(column @ column) else column
    if isinstance(values, Booleans):
        return _find_nonfinite(values.numbers)
    is_missing = values.codes < 0 if isinstance(values, Labels) else values.isna()
    return np.where(is_missing, np.nan, 0.0) if is_missing.any() else None


def _read_weights(spec: EncodingSpec, chunk: ColumnChunk) -> Rows:
    """Return the rows of `chunk` with their weights and frequencies, and no X or y."""
    vectors = {
        option: parse_numeric_column(name, chunk.columns[name], chunk.notation)
        for option, name in spec.weight_columns.items()
    }
    rows = Rows(np.empty((chunk.size, 0)), np.zeros(chunk.size), chunk.size, index=chunk.index)
    if spec.missing == "raise":  # report a missing weight under the name of its column
        named_vectors = [(name, vectors[option]) for option, name in spec.weight_columns.items()]
        Batch(rows, spec.missing, {}, {}).filter_rows(named_vectors)
    vectors = {option: np.array(values) for option, values in (vectors | dict(chunk.vectors)).items()}
    return replace(rows, weights=vectors.get("weights"), frequencies=vectors.get("frequencies"))


def evaluate_batch(
    spec: EncodingSpec, chunk: ColumnChunk, states: TransformStates, *, assume_finite: bool = False
) -> Batch:
    """Evaluate the factors of `spec` on `chunk`.

    Parameters
    ----------
    spec, chunk
        The factors, and the columns that they use.
    states
        The fitted state of each stateful transform. A factor that lacks one is skipped.
    assume_finite
        Whether to skip the search for missing values in numeric columns that are factors themselves.
    """
    inputs: dict[str, Values] = {}
    values: dict[str, FactorValues] = {}
    checked_values: list[tuple[str, Values]] = []
    for factor in spec.factors:
        for name in factor.columns:
            kind = spec.column_kinds.get(name, NUMERIC)
            if factor.is_column:
                column = values[factor.name] = read_column(
                    chunk, name, kind, bool(factor.categorical_options)
                )
                if not assume_finite or isinstance(column, Labels):
                    checked_values.append((name, column))
            elif name not in inputs:
                inputs[name] = read_operand(chunk, name, kind)
    if spec.time is not None:
        values[TIME_KEY] = read_times(chunk, spec.time, spec.column_kinds.get(spec.time, NUMERIC))
        checked_values.append((spec.time, values[TIME_KEY]))
    batch = Batch(_read_weights(spec, chunk), spec.missing, inputs, values)
    batch = batch.filter_rows([*checked_values, *inputs.items()]).add_factors(spec.factors, {})
    if spec.groupings and len(batch.rows):
        labels = {grouping.key: grouping.combine_labels(batch.values) for grouping in spec.groupings}
        batch = replace(batch, values={**batch.values, **labels})
    return batch.add_factors(spec.factors, states) if states else batch
