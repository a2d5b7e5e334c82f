"""Add clusters that are given as vectors of labels, or as columns of X, to the rows of a dataset."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayeslsq.data.columns.categorical_columns import Labels, parse_categorical_column
from bayeslsq.data.columns.rows import Rows, validate_and_filter_rows
from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.data.reduction.in_memory_dataset import reduce_rows
from bayeslsq.data.reduction.stream import Convert, PartStream
from bayeslsq.data.reduction.triangular_factor import finish_reduction, merge_reductions, reduce_chunk
from bayeslsq.data.sandwich.options import SandwichRequest
from bayeslsq.data.sources.column_chunk import find_column_indices
from bayeslsq.data.sources.dask_source import build_aligned_parts, compute_collection, is_dask
from bayeslsq.data.sources.streaming_error import build_streaming_error
from bayeslsq.data.sources.tables import as_series, open_memory_table
from bayeslsq.errors import BayeslsqError
from bayeslsq.messages import format_option
from bayeslsq.types import Indices

_OPTION = "cluster"


def split_cluster_columns(X: Any, request: SandwichRequest) -> tuple[Any, dict[str, Any]]:
    """Return X without the columns that `request` names, and the labels of every grouping by key."""
    if not (names := request.columns):
        return X, request.vectors
    if is_dask(X) and hasattr(X, "columns"):
        indices = find_column_indices(list(map(str, X.columns)), names, False)
        columns = {name: X.columns[index] for name, index in indices.items()}
        labels = {name: X[column] for name, column in columns.items()}
        return X.drop(columns=list(columns.values())), request.vectors | labels
    if (table := open_memory_table(X, names)) is None:
        raise BayeslsqError(f'cluster="{names[0]}" names a column, but X has no names. Pass the labels.')
    cluster_indices = find_column_indices(table.header, names, False).values()
    others = [name for index, name in enumerate(table.header) if index not in cluster_indices]
    return dict(table.read_columns(others).columns), request.vectors | dict(table.read_columns(names).columns)


def add_cluster_labels(data: Dataset, vectors: Mapping[str, Any], missing: str) -> Dataset:
    """Return `data`, whose rows are in memory, with the codes of `vectors`."""
    if not isinstance(rows := data.source, Rows):
        alternative = t"Or name a column, as in {format_option(_OPTION, 'firm')}."
        raise build_streaming_error("A vector of cluster labels", alternative)
    codes = {}
    for key, values in vectors.items():
        values = compute_collection(values) if is_dask(values) else values
        codes[key] = _parse_labels(values, rows.span).codes
        is_indexed = isinstance(values, pd.Series) and rows.index is not None
        if is_indexed and not values.index[rows.positions].equals(rows.index):
            raise BayeslsqError(
                "The index of cluster differs from the index of the data. Align it with "
                "cluster.loc[data.index], or pass cluster.to_numpy() to pair rows by position."
            )
    labeled = _add_codes(rows, codes, missing)
    if len(labeled) == len(rows):
        return replace(data, source=labeled)
    return replace(data, source=labeled, reduction=reduce_rows(data.design, labeled, None).reduction)


def _parse_labels(values: Any, row_count: int | None = None) -> Labels:
    column = as_series(_OPTION, values)
    if row_count is not None and len(column) != row_count:
        raise BayeslsqError(
            f"cluster must have one label for each of {row_count:,} rows; found {len(column):,}."
        )
    return parse_categorical_column(_OPTION, column)


def _add_codes(rows: Rows, codes: Mapping[str, Indices], missing: str) -> Rows:
    """Return `rows` with `codes`, which cover the input rows. `missing` applies where a code is -1."""
    if rows.retained_indices is not None:
        codes = {key: values[rows.retained_indices] for key, values in codes.items()}
    rows = replace(rows, auxiliary=replace(rows.auxiliary, codes={**rows.auxiliary.codes, **codes}))
    if not (is_missing := np.any([values < 0 for values in codes.values()], axis=0)).any():
        return rows
    marked = Rows(np.empty((len(rows), 0)), np.where(is_missing, np.nan, 0), len(rows))
    dropped_count = validate_and_filter_rows(marked, (), _OPTION, missing).dropped
    return replace(rows.take(~is_missing), dropped=rows.dropped + dropped_count)


def add_dask_cluster_labels(
    data: Dataset, X: Any, numeric_vectors: Mapping[str, Any], vectors: Mapping[str, Any], missing: str
) -> Dataset:
    """Return the dataset of a Dask `X` and its `numeric_vectors`, with the codes of `vectors`."""
    assert isinstance(data.source, PartStream)
    aligned = {key: values for key, values in numeric_vectors.items() if not isinstance(values, str)}
    keys = [f"{_OPTION} {index}" for index in range(len(vectors))]
    parts = build_aligned_parts(X, aligned | dict(zip(keys, vectors.values(), strict=True)))
    levels = parts.reduce_parts(partial(_list_levels, keys), _merge_levels, "Finding the clusters")
    groupings = {
        key: (part_key, {level: index for index, level in enumerate(sorted(labels - {None}))})
        for key, part_key, labels in zip(vectors, keys, levels, strict=True)
    }
    stream = replace(
        data.source, parts=parts, convert=partial(_convert_part, data.source.convert, groupings, missing)
    )
    if not any(None in labels for labels in levels):
        return replace(data, source=stream)
    merged = stream.reduce_chunks(partial(reduce_chunk, cov=None), merge_reductions, "Reading rows")
    reduction = finish_reduction(replace(merged, factor=merged.factor.copy()))
    return replace(data, source=replace(stream, row_count=reduction.totals.rows), reduction=reduction)


def _list_levels(keys: list[str], part_index: int, part: Sequence[Any]) -> list[set[Any]]:
    """Return the labels of each grouping in `part`, with None if one is missing."""
    columns = [_parse_labels(part[1][key]) for key in keys]
    return [{*labels.names, *[None] * bool((labels.codes < 0).any())} for labels in columns]


def _merge_levels(left: list[set[Any]], right: list[set[Any]]) -> list[set[Any]]:
    return list(map(set.union, left, right, strict=True))


def _convert_part(
    convert: Convert, groupings: Mapping[str, tuple[str, dict[str, int]]], missing: str, part: Sequence[Any]
) -> Iterator[Rows]:
    X, vectors, codes = part[0], dict(part[1]), {}
    for key, (part_key, level_indices) in groupings.items():
        labels = _parse_labels(vectors.pop(part_key), len(X))
        codes[key] = np.array([*(level_indices[name] for name in labels.names), -1])[labels.codes]
    for rows in convert((X, vectors)):
        yield _add_codes(rows, codes, missing)
