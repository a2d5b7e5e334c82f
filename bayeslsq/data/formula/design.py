"""A formula with its fitted state, which encodes any rows as X."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayeslsq.data.columns.numeric_columns import format_categorical_term
from bayeslsq.data.columns.rows import Rows
from bayeslsq.data.formula.auxiliary_encoding import AuxiliaryEncoding, AuxiliaryTerms, fit_auxiliary_encoding
from bayeslsq.data.formula.batch import Batch, EncodingSpec, evaluate_batch
from bayeslsq.data.formula.column_statistics import ColumnStatistics, check_row_count
from bayeslsq.data.formula.design_columns import Layout, build_layout, format_term_name
from bayeslsq.data.formula.expression import TransformStates
from bayeslsq.data.formula.parser import Formula
from bayeslsq.data.formula.protocol import EncodedRows
from bayeslsq.data.formula.row_structure import NO_STRUCTURE, Role, RowStructure
from bayeslsq.data.formula.term_analysis import build_term_structure
from bayeslsq.data.formula.term_structure import TermStructure
from bayeslsq.data.sources.column_chunk import ColumnChunk, add_location_to_errors
from bayeslsq.data.sources.options import FileOptions
from bayeslsq.data.sources.table_opening import read_new_data
from bayeslsq.errors import BayeslsqError, emit_warning, format_names
from bayeslsq.limits import compute_chunk_row_count
from bayeslsq.solvers.sparse_matrix import pad_missing_rows
from bayeslsq.types import Array

# A categorical column with at least this many levels, and this many levels per row, is probably an ID.
_ID_MIN_LEVEL_COUNT, _ID_MIN_LEVELS_PER_ROW = 20, 0.9


@dataclass(frozen=True)
class FormulaDesign:
    """A formula, fitted to data. It implements `Design`."""

    response: str
    intercept: bool
    offsets: tuple[str, ...]
    encoding_spec: EncodingSpec  # its first factor is the response
    states: TransformStates
    layout: Layout
    file_options: FileOptions
    formula: Formula
    auxiliary_encoding: AuxiliaryEncoding | None = None

    @property
    def structure(self) -> RowStructure:
        """The meaning of the rows' auxiliary columns."""
        return self.auxiliary_encoding.structure if self.auxiliary_encoding else NO_STRUCTURE

    @property
    def columns(self) -> tuple[str, ...]:
        """The column names of X, excluding the intercept."""
        return self.layout.columns

    @property
    def terms(self) -> Mapping[str, tuple[str, ...]]:
        """The column names of each term."""
        return self.layout.terms

    @property
    def term_structure(self) -> tuple[TermStructure, ...]:
        """The structure of each term, in column order."""
        spec = self.encoding_spec
        boolean_columns = {name for name, kind in spec.column_kinds.items() if kind.name == "boolean"}
        return build_term_structure(self.layout, spec.factors, boolean_columns)

    def list_lower_order_terms(self, columns: frozenset[str]) -> tuple[str, ...]:
        """Return the terms that lie within `columns` and are part of an interaction that does not."""
        factors = {format_term_name(term): {factor.name for factor in term} for term in self.formula.terms}
        contained = [name for name, names in self.terms.items() if columns.issuperset(names)]
        others = [factors[name] for name in self.terms if name not in contained]
        return tuple(name for name in contained if any(factors[name] < other for other in others))

    def compute_response(self, batch: Batch) -> tuple[Array, Array | None]:
        """Return the response minus the offset, and the offset if there is one. `batch` is not empty."""
        response = np.asarray(batch.values[self.response])
        if not self.offsets:
            return response, None
        offset = self._sum_offsets(batch)
        return response - offset, offset

    def _sum_offsets(self, batch: Batch) -> Array:
        return sum((np.asarray(batch.values[name]) for name in self.offsets), np.zeros(len(batch.rows)))

    def build_rows(self, batch: Batch) -> Rows:
        """Build X and y from the factor values in `batch`."""
        rows, row_count = batch.rows, len(batch.rows)
        if encoding := self.auxiliary_encoding:
            rows = replace(rows, auxiliary=encoding.build_columns(batch, encoding.terms)[0])
        if row_count == 0:
            offset = np.empty(0) if self.offsets else None
            return replace(rows, X=np.empty((0, len(self.columns))), offset=offset)
        y, offset = self.compute_response(batch)
        return replace(rows, X=self._build_matrix(batch), y=y.copy(), offset=offset)

    def _build_matrix(self, batch: Batch) -> Array:
        if not len(batch.rows):
            return np.empty((0, len(self.columns)))
        build = self.layout.build_sparse_matrix if self.layout.is_sparse else self.layout.build_matrix
        return build(batch.values, len(batch.rows))

    @property
    def chunk_row_count(self) -> int:
        """The number of rows that are encoded at a time."""
        return max(map(compute_chunk_row_count, (len(self.columns), self.layout.stored_width)))

    def iter_rows(self, part: ColumnChunk) -> Iterator[Rows]:
        """Yield the retained rows of `part`, in chunks with a bounded number of cells."""
        with add_location_to_errors(part):
            for chunk in part.iter_slices(self.chunk_row_count):
                yield self.build_rows(evaluate_batch(self.encoding_spec, chunk, self.states))

    def encode_rows(self, new_data: Any, roles: Collection[Role] = ()) -> EncodedRows:
        """Encode `new_data`, which needs no response, and auxiliary columns only for `roles`."""
        factors, encoding = (*self.formula.predictors, *self.formula.offsets), self.auxiliary_encoding
        spec = EncodingSpec(factors, "drop", {}, self.encoding_spec.column_kinds)
        if encoding:
            spec = (terms := encoding.terms.select_roles(roles)).extend_spec(spec)
        chunk = read_new_data(new_data, spec.columns, self.file_options)
        batch = evaluate_batch(spec, chunk, self.states)
        X = pad_missing_rows(self._build_matrix(batch), batch.rows.positions, chunk.size)
        offset = np.full(chunk.size, np.nan)
        if len(batch.rows):
            offset[batch.rows.positions] = self._sum_offsets(batch)
        labels = pd.RangeIndex(chunk.size) if chunk.index is None else chunk.index
        if not encoding:
            return EncodedRows(X, labels, offset)
        auxiliary, new_levels = encoding.build_columns(batch, terms)
        return EncodedRows(
            X, labels, offset, auxiliary.map_arrays(partial(_pad_rows, batch.rows)), new_levels
        )


def _pad_rows(rows: Rows, values: Any) -> Any:
    """Return the `values` of `rows` with an entry for each removed row: NaN, or 0 among integers."""
    padded = np.full((rows.span, *values.shape[1:]), np.nan if values.dtype.kind == "f" else 0, values.dtype)
    padded[rows.positions] = values
    return padded


def build_design(
    formula: Formula,
    spec: EncodingSpec,
    statistics: ColumnStatistics,
    states: TransformStates,
    file_options: FileOptions,
    auxiliary_terms: AuxiliaryTerms | None = None,
) -> FormulaDesign:
    """Build the design of `formula`.

    Parameters
    ----------
    formula, spec
        The terms, and how to read their columns.
    statistics
        The summary of all retained rows.
    states
        The fitted state of each stateful transform.
    file_options
        How to parse files of new rows.
    auxiliary_terms
        The groupings, secondary formulas and times, if there are any.
    """
    check_row_count(statistics)
    response = formula.response.name
    if response in statistics.level_counts or formula.response.basis_names:
        labels = statistics.level_counts.get(response)
        actual = format_names(labels.counts, 3) if labels else "several columns"
        raise BayeslsqError(f"The response {response!r} must be one column of numbers; found {actual}.")
    offsets = tuple(factor.name for factor in formula.offsets)
    for name in offsets:
        if labels := statistics.level_counts.get(name):
            raise BayeslsqError(f"{name!r} must be numbers; found {format_names(labels.counts, 3)}.")
    levels, formulas = {}, [formula, *(auxiliary_terms.formulas if auxiliary_terms else ())]
    for factor in (factor for part in formulas for factor in part.predictors):
        if level_counts := statistics.level_counts.get(factor.name):
            options = factor.categorical_options
            if factor.is_column and not options:
                level_counts.check_labels(factor.name)
            levels[factor.name] = (options and options.levels) or level_counts.get_levels()
    layout = build_layout(formula, levels, statistics.row_count)
    if not (layout.columns or formula.intercept):
        raise BayeslsqError("The formula has neither predictors nor an intercept. Add a term on the right.")
    min_id_level_count = max(_ID_MIN_LEVEL_COUNT, _ID_MIN_LEVELS_PER_ROW * statistics.row_count)
    for factor in formula.predictors:
        level_count = len(levels.get(factor.name, ()))
        if factor.name in statistics.false_factors:
            emit_warning(
                f"{factor.name!r} is false in every row that is used, so the data do not determine its "
                "coefficient. Check the spelling of the values that it compares."
            )
        if not factor.categorical_options and level_count >= min_id_level_count:
            emit_warning(
                f"{factor.name!r} looks like an ID: it has {level_count:,} levels in "
                f"{statistics.row_count:,} rows, and each gets a coefficient. Leave it out, as in "
                f"'y ~ . - id', or write {format_categorical_term(factor.name)} to keep it."
            )
    encoding = fit_auxiliary_encoding(auxiliary_terms, spec, statistics, levels) if auxiliary_terms else None
    intercept = formula.intercept and not formula.absorbed
    return FormulaDesign(response, intercept, offsets, spec, states, layout, file_options, formula, encoding)
