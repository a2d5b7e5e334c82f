"""Load `(formula, data)`: in memory if the design fits, and otherwise in chunks."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from bayeslsq import limits
from bayeslsq.data.arrays import parse_vector
from bayeslsq.data.columns.categorical_columns import has_observed_values
from bayeslsq.data.formula.auxiliary_encoding import AuxiliaryTerms, check_level_counts
from bayeslsq.data.formula.batch import EncodingSpec, evaluate_batch
from bayeslsq.data.formula.column_kinds import ColumnKind, infer_column_kind
from bayeslsq.data.formula.column_statistics import (
    ColumnStatistics,
    fit_batch,
    fit_stage,
    list_next_stage,
    summarize_batch,
    summarize_chunk,
)
from bayeslsq.data.formula.design import FormulaDesign, build_design
from bayeslsq.data.formula.design_columns import select_products
from bayeslsq.data.formula.expression import TransformStates
from bayeslsq.data.formula.parser import Formula, list_named_columns, parse_formula
from bayeslsq.data.formula.raw_columns import copy_raw_columns
from bayeslsq.data.formula.row_structure import NO_STRUCTURE_OPTIONS, StructureOptions
from bayeslsq.data.formula.times import infer_time_kind
from bayeslsq.data.missing_values import report_missing_values
from bayeslsq.data.reduction.covariance import resolve_covariance
from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.data.reduction.in_memory_dataset import build_in_memory_dataset
from bayeslsq.data.reduction.stream import LocalParts, Parts, build_streamed_dataset, check_streamable
from bayeslsq.data.reduction.triangular_factor import PartialReduction, reduce_chunk
from bayeslsq.data.sources.column_chunk import ColumnChunk, Table, add_location_to_errors, find_column_indices
from bayeslsq.data.sources.dask_source import DaskTable, compute_collection, is_dask
from bayeslsq.data.sources.files import FileTable
from bayeslsq.data.sources.options import FileOptions
from bayeslsq.data.sources.paths import is_path
from bayeslsq.data.sources.streaming_error import build_streaming_error
from bayeslsq.data.sources.table_opening import open_table
from bayeslsq.data.sources.tables import get_shared_index
from bayeslsq.errors import BayeslsqError
from bayeslsq.messages import format_option
from bayeslsq.noise.ar1 import AR1
from bayeslsq.solvers.factor import NotFiniteError

_READ_BOUND_COLUMN_COUNT = 50  # with fewer columns, reducing a chunk is no slower than reading it


@dataclass(frozen=True)
class _LoadRequest:
    formula: Formula
    encoding_spec: EncodingSpec
    file_options: FileOptions
    cov: Any
    auxiliary_terms: AuxiliaryTerms | None
    has_frequencies: bool

    def build_design(
        self, spec: EncodingSpec, statistics: ColumnStatistics, states: TransformStates
    ) -> FormulaDesign:
        design = build_design(self.formula, spec, statistics, states, self.file_options, self.auxiliary_terms)
        check_level_counts(design.structure, math.inf if self.has_frequencies else statistics.row_count)
        return design


def load_formula_dataset(
    text: str,
    data: Any,
    weight_options: Mapping[str, Any],
    missing: str,
    cov: Any,
    file_options: FileOptions,
    reserved_columns: Sequence[str] = (),
    structure_options: StructureOptions = NO_STRUCTURE_OPTIONS,
    absorbed_terms: tuple[str, ...] = (),
) -> Dataset:
    """Build the dataset of a formula. It shares no memory with `data`.

    Parameters
    ----------
    text
        The formula.
    data
        A frame, a dict of columns, a path or a Dask DataFrame.
    weight_options
        The `weights` and `frequencies` options that are set, each a column name or a vector.
    missing, cov
        The options of the same names.
    file_options
        How to parse `data` if it is a path.
    reserved_columns
        Further columns that `.` excludes.
    structure_options
        The further columns and formulas that the rows carry.
    absorbed_terms
        The terms that get no columns, because the absorbed effects span them.
    """
    weight_columns = {option: name for option, name in weight_options.items() if isinstance(name, str)}
    vectors = {option: values for option, values in weight_options.items() if option not in weight_columns}
    excluded_columns = [*weight_columns.values(), *reserved_columns, *structure_options.columns]
    sigma_text = _complete_sigma_formula(text, structure_options.sigma_formula)
    sigma_columns = list_named_columns(sigma_text) if sigma_text else ()
    named_columns = list(dict.fromkeys([*list_named_columns(text), *sigma_columns, *excluded_columns]))
    if not is_path(data):
        file_options.check_applicable("data that are not a file")
    table = open_table(data, named_columns, file_options)
    if table is None:
        raise BayeslsqError(
            "A formula needs a data frame, a dict of columns or a path; "
            f"found a {type(data).__name__}. For arrays, pass (X, y) and no formula."
        )
    header = _normalize_header(table, named_columns)
    formula = replace(parse_formula(text, header, excluded_columns), absorbed_terms=absorbed_terms)
    auxiliary_terms = None
    spec = EncodingSpec((formula.response, *formula.predictors, *formula.offsets), missing, weight_columns)
    if formula.group_terms or formula.absorbed or structure_options != NO_STRUCTURE_OPTIONS:
        sigma_formula = parse_formula(sigma_text, header, excluded_columns) if sigma_text else None
        auxiliary_terms = AuxiliaryTerms.from_options(formula, structure_options, sigma_formula)
        spec = auxiliary_terms.extend_spec(spec)
    request = _LoadRequest(formula, spec, file_options, cov, auxiliary_terms, "frequencies" in weight_options)
    return report_missing_values(partial(_load_table, request, table, vectors), table)


def _complete_sigma_formula(text: str, sigma_formula: str | None) -> str | None:
    """Return `sigma_formula`, which may start with `~` or `sigma ~`, with the response of `text`."""
    if sigma_formula is None:
        return None
    right_side = re.sub(r"^\s*(?:sigma\s*)?~", "", sigma_formula)
    response_columns = list_named_columns(f"{text.partition('~')[0]} ~ 1")
    if set(response_columns) <= set(list_named_columns(f"`~` ~ {right_side}")):
        raise BayeslsqError(
            t"{format_option('sigma_formula', sigma_formula)} uses the response {response_columns[0]!r}, "
            t"whose distribution it describes. Use predictors instead."
        )
    return f"`{response_columns[0]}` ~ {right_side}"


def _load_table(request: _LoadRequest, table: Table, vectors: Mapping[str, Any]) -> Dataset:
    spec = request.encoding_spec
    if (parts := _partition_table(table, spec.columns)) is not None:
        for option in vectors:
            alternative = t"Or name a column, as in {format_option(option, 'w')}."
            raise build_streaming_error(f"A vector of {option}", alternative)
        return _load_in_chunks(request, parts)
    vectors = {
        option: compute_collection(values) if is_dask(values) else values
        for option, values in vectors.items()
    }
    chunk = (
        table.read_columns(spec.columns, spec.numeric_columns)
        if isinstance(table, FileTable)
        else table.read_columns(spec.columns)
    )
    indexed_data = {} if chunk.index is None else {"the data": chunk.columns[spec.columns[0]]}
    index = get_shared_index(indexed_data | vectors)
    vectors = {option: parse_vector(option, values, chunk.size) for option, values in vectors.items()}
    return _load_in_memory(request, replace(chunk, index=index, vectors=vectors))


def _normalize_header(table: Table, named_columns: Sequence[str]) -> list[str]:
    """Return the header with each of `named_columns` spelled as in the formula."""
    header = list(table.header)
    if set(header).issuperset(named_columns):
        return header
    for name, index in find_column_indices(header, named_columns, table.ignore_case).items():
        header[index] = name
    return header


def _partition_table(table: Table, names: Sequence[str]) -> Parts | None:
    """Return the parts of `table`, or None if its columns `names` fit in memory."""
    if isinstance(table, DaskTable):
        return table.build_parts(names)
    max_row_count = limits.MAX_FILE_CELLS // len(names)
    if isinstance(table, FileTable) and (row_count := table.count_rows(max_row_count)) > max_row_count:
        return LocalParts(partial(table.iter_chunks, names), row_count)
    return None


def _load_in_memory(request: _LoadRequest, chunk: ColumnChunk) -> Dataset:
    kinds = _infer_kinds(chunk)
    if (time := request.encoding_spec.time) is not None:
        kinds[time] = infer_time_kind(chunk, time, kinds[time])
    spec = replace(request.encoding_spec, column_kinds=kinds)
    max_cell_count = max(limits.MAX_HELD_CELLS, 2 * chunk.size * len(chunk.columns))
    _check_basis_columns(spec, chunk.size)
    if chunk.size * spec.value_count > max_cell_count:  # the table fits in memory, but its bases do not
        return _load_in_chunks(request, _slice_chunk(chunk, spec.value_count))
    batch, states = fit_batch(spec, chunk)
    statistics = summarize_batch(batch, spec.factors, states)
    design = request.build_design(spec, statistics, states)
    if len(batch.rows) * design.layout.stored_width <= max_cell_count:
        data = build_in_memory_dataset(design, design.build_rows(batch), request.cov)
        return replace(data, raw_columns=copy_raw_columns(design, chunk))
    # The table fits in memory, but X does not.
    check_streamable(request.cov)
    return reduce_parts(design, _slice_chunk(chunk, design.layout.stored_width), request.cov)


def _check_basis_columns(spec: EncodingSpec, row_count: int) -> None:
    """Raise if the polynomials and splines alone make the design too wide, before any is evaluated."""
    limits.check_design(row_count, spec.value_count - len(spec.factors), "Use a smaller df or degree.")


def _slice_chunk(chunk: ColumnChunk, column_count: int) -> LocalParts:
    return LocalParts(
        partial(chunk.copy().iter_slices, limits.compute_chunk_row_count(column_count)), chunk.size
    )


def _load_in_chunks(request: _LoadRequest, parts: Parts) -> Dataset:
    formula, spec = request.formula, request.encoding_spec
    check_streamable(request.cov)
    _check_basis_columns(spec, parts.row_count if isinstance(parts, LocalParts) else 0)
    spec = replace(spec, column_kinds=_infer_part_kinds(parts, len(spec.columns)))
    states, statistics = _fit_parts(formula, spec, parts)
    design = request.build_design(spec, statistics, states)
    if isinstance(parts, LocalParts):
        parts = replace(parts, is_read_bound=len(design.columns) < _READ_BOUND_COLUMN_COUNT)
    return reduce_parts(design, parts, request.cov)


def _fit_parts(
    formula: Formula, spec: EncodingSpec, parts: Parts
) -> tuple[TransformStates, ColumnStatistics]:
    """Fit the transforms and find the levels, with one pass per stage and as few others as possible."""

    def summarize_parts(states: TransformStates) -> ColumnStatistics:
        summarize, merge = partial(_summarize_part, spec, states), partial(_merge_statistics, formula)
        return parts.reduce_parts(summarize, merge, "Finding levels and fitting transforms")

    states: TransformStates = {}
    statistics = ColumnStatistics(0, {}, frozenset(), {})
    while list_next_stage(spec.factors, states):
        statistics = summarize_parts(states)
        states = fit_stage(spec.factors, states, statistics)
    # The first part shows whether some factor needs statistics that no pass has computed.
    first = next(parts.map_parts(partial(summarize_chunk, spec, states)))
    if (
        not first.row_count
        or first.false_factors
        or first.level_counts.keys() - statistics.level_counts.keys()
    ):
        return states, summarize_parts(states)
    return states, statistics if statistics.row_count else first


def _infer_part_kinds(parts: Parts, column_count: int) -> dict[str, ColumnKind]:
    """Infer the kind of each column from the first part in which it has an observed value."""
    kinds: dict[str, ColumnKind] = {}
    for part_kinds in parts.map_parts(_infer_observed_kinds):
        kinds = part_kinds | kinds
        if len(kinds) == column_count:
            break
    return kinds


def _infer_observed_kinds(chunk: ColumnChunk) -> dict[str, ColumnKind]:
    observed = {name: column for name, column in chunk.columns.items() if has_observed_values(column)}
    return _infer_kinds(replace(chunk, columns=observed))


def _infer_kinds(chunk: ColumnChunk) -> dict[str, ColumnKind]:
    return {name: infer_column_kind(column, chunk.notation) for name, column in chunk.columns.items()}


def _summarize_part(
    spec: EncodingSpec, states: TransformStates, part_index: int, part: ColumnChunk
) -> ColumnStatistics:
    return summarize_chunk(spec, states, part)


def _merge_statistics(formula: Formula, left: ColumnStatistics, right: ColumnStatistics) -> ColumnStatistics:
    """Return `left + right`. Raise `LimitError` as soon as the levels seen make the design too wide."""
    merged = left + right
    levels = {name: level_counts.counts for name, level_counts in merged.level_counts.items()}
    select_products(formula, levels, merged.row_count)
    return merged


def reduce_parts(design: FormulaDesign, parts: Parts, cov: AR1 | None) -> Dataset:
    """Build the dataset of a fitted `design` in one pass over `parts`."""
    return build_streamed_dataset(design, parts, design.iter_rows, partial(_iter_reductions, design), cov)


def _iter_reductions(design: FormulaDesign, part: ColumnChunk, cov: AR1 | None) -> Iterator[PartialReduction]:
    """Yield the reduction of each chunk of `part`, without materializing its X."""
    with add_location_to_errors(part):
        for chunk in part.iter_slices(design.chunk_row_count):
            # The reduction detects NaN at no cost, so the columns are searched only to build the error.
            try:
                yield _reduce_chunk(design, chunk, cov, assume_finite=design.encoding_spec.missing == "raise")
            except NotFiniteError:
                yield _reduce_chunk(design, chunk, cov, assume_finite=False)


def _reduce_chunk(
    design: FormulaDesign, chunk: ColumnChunk, cov: AR1 | None, assume_finite: bool
) -> PartialReduction:
    batch = evaluate_batch(design.encoding_spec, chunk, design.states, assume_finite=assume_finite)
    covariance, row_count = resolve_covariance(cov, batch.rows), len(batch.rows)
    if row_count == 0 or design.layout.is_sparse:
        return reduce_chunk(design.build_rows(batch), covariance)
    rows = replace(batch.rows, y=design.compute_response(batch)[0])
    return reduce_chunk(rows, covariance, list(design.layout.iter_column_blocks(batch.values, row_count)))
