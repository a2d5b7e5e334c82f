"""Dask collections as delayed parts. Tasks run on the active scheduler, on the worker that holds the part."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched
from typing import Any

import numpy as np
import pandas as pd

from bayeslsq.data.sources.column_chunk import ColumnChunk, find_column_indices
from bayeslsq.data.sources.tables import from_pandas, get_library_name
from bayeslsq.errors import BayeslsqError
from bayeslsq.progress import show_status


def is_dask(data: object) -> bool:
    """Return whether `data` is a Dask collection, without importing Dask."""
    return get_library_name(data) in ("dask", "dask_expr")


def compute_collection(collection: Any, label: str = "Reading rows") -> Any:
    """Compute a Dask collection or task, with `label` as a status line if that takes long."""
    with show_status(label):
        return collection.compute()


def _create_task(function: Callable[..., Any], *arguments: Any) -> Any:
    from dask import delayed

    return delayed(function, pure=False)(*arguments)


@dataclass(frozen=True)
class DaskParts:
    """Delayed parts. Tasks have no side effects, so Dask can recompute them after a worker fails."""

    parts: Sequence[Any]

    def map_parts[T](self, function: Callable[[Any], T]) -> Iterator[T]:
        """Lazily apply `function` to each part in order."""
        return (compute_collection(_create_task(function, part)) for part in self.parts)

    def reduce_parts[T](
        self, function: Callable[[int, Any], T], combine: Callable[[T, T], T], label: str
    ) -> T:
        """Map and reduce in a binary tree whose shape, and so rounding, depends only on the part count."""
        level = [_create_task(function, part_index, part) for part_index, part in enumerate(self.parts)]
        while len(level) > 1:
            level = [
                _create_task(combine, *pair) if len(pair) == 2 else pair[0]
                for pair in batched(level, 2, strict=False)
            ]
        return compute_collection(level[0], label)


@dataclass(frozen=True)
class DaskTable:
    """A Dask DataFrame."""

    frame: Any
    ignore_case = False

    @property
    def header(self) -> list[str]:
        """The column names."""
        return [str(name) for name in self.frame.columns]

    def _select_columns(self, names: Sequence[str]) -> tuple[Any, dict[str, int]]:
        column_indices = find_column_indices(self.header, names, self.ignore_case)
        frame = self.frame[list(self.frame.columns[list(column_indices.values())])]
        return frame, {name: index for index, name in enumerate(column_indices)}

    def read_columns(self, names: Sequence[str]) -> ColumnChunk:
        """Collect all rows of the columns in `names` in this process."""
        frame, column_indices = self._select_columns(names)
        return from_pandas(compute_collection(frame), column_indices)

    def build_parts(self, names: Sequence[str]) -> DaskParts:
        """Return one delayed `ColumnChunk` per partition, with the columns in `names`."""
        frame, column_indices = self._select_columns(names)
        return DaskParts(
            [
                _create_task(partial(_convert_partition, column_indices, j), part)
                for j, part in enumerate(frame.to_delayed())
            ]
        )


def _convert_partition(
    column_indices: Mapping[str, int], part_index: int, frame: pd.DataFrame
) -> ColumnChunk:
    return replace(from_pandas(frame, column_indices), location=f"partition {part_index}")


def build_aligned_parts(X: Any, vectors: Mapping[str, Any]) -> DaskParts:
    """Build delayed tuples of (rows of X, {name: the vector's values for those rows})."""
    if not hasattr(X, "chunks"):
        for name, vector in vectors.items():
            if hasattr(vector, "chunks") or getattr(vector, "npartitions", None) != X.npartitions:
                raise BayeslsqError(
                    f"X is a Dask DataFrame, so {name} must be a Dask Series with the same partitions. "
                    "Take both from one frame."
                )
        # Full optimization merges Parquet partitions by byte size, so differently for X and a vector.
        # `simplify` still restricts the read to the selected columns.
        blocks = [frame.simplify().to_delayed(optimize_graph=False) for frame in (X, *vectors.values())]
    else:
        blocks = [array.to_delayed().ravel() for array in _align_chunks(X, vectors)]
    return DaskParts(
        [_create_task(partial(_label_vectors, list(vectors)), *part) for part in zip(*blocks, strict=True)]
    )


def _label_vectors(names: list[str], X: Any, *vectors: Any) -> tuple[Any, dict[str, Any]]:
    return X, dict(zip(names, vectors, strict=True))


def _align_chunks(X: Any, vectors: Mapping[str, Any]) -> list[Any]:
    """Rechunk X and the vectors to the same row boundaries, with no column boundaries."""
    import dask.array as da

    arrays = [da.asanyarray(values) for values in (X, *vectors.values())]
    with show_status("Counting rows"):
        arrays = [a.copy().compute_chunk_sizes() if np.isnan(a.shape).any() else a for a in arrays]
    n = arrays[0].shape[0]
    for name, array in zip(vectors, arrays[1:], strict=True):
        if array.shape not in ((n,), (n, 1)):
            raise BayeslsqError(
                f"{name} must have one value for each of {n:,} rows; found shape {array.shape}."
            )
    return [array.rechunk((arrays[0].chunks[0], *array.shape[1:])) for array in arrays]
