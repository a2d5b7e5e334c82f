"""Designs given as `(X, y)`."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, cast

import numpy as np
import pandas as pd

from bayeslsq.data.columns.categorical_columns import is_categorical_column
from bayeslsq.data.columns.numeric_columns import parse_numeric_column
from bayeslsq.data.columns.rows import Rows, validate_and_filter_rows
from bayeslsq.data.formula.design_columns import check_names
from bayeslsq.data.formula.protocol import Design, EncodedRows
from bayeslsq.data.formula.row_structure import NO_STRUCTURE, Role, RowStructure
from bayeslsq.data.formula.term_structure import TermStructure, build_linear_terms
from bayeslsq.data.reduction.covariance import resolve_covariance
from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.data.reduction.stream import Convert, build_streamed_dataset, check_streamable
from bayeslsq.data.reduction.triangular_factor import PartialReduction, reduce_chunk
from bayeslsq.data.sources.column_chunk import ColumnChunk, find_column_indices
from bayeslsq.data.sources.dask_source import build_aligned_parts, compute_collection, is_dask
from bayeslsq.data.sources.options import NO_FILE_OPTIONS
from bayeslsq.data.sources.paths import is_path
from bayeslsq.data.sources.table_opening import read_new_data, to_positional_array
from bayeslsq.data.sources.tables import as_series, get_library_name, get_shared_index, open_memory_table
from bayeslsq.errors import BayeslsqError
from bayeslsq.limits import check_design
from bayeslsq.noise.ar1 import AR1
from bayeslsq.solvers.sparse_matrix import get_sparse_entries, is_scipy_sparse, pad_missing_rows, wrap_sparse
from bayeslsq.types import Array


@dataclass(frozen=True)
class ArrayDesign:
    """A design whose columns are used unchanged, and matched by name if they had names."""

    response: str
    columns: tuple[str, ...]
    intercept: bool
    named: bool
    terms: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    structure: RowStructure = NO_STRUCTURE
    sigma_design: Design | None = None  # encodes the columns of any `sigma_formula` from those of X

    @property
    def term_structure(self) -> tuple[TermStructure, ...]:
        """One numeric term for each column."""
        return build_linear_terms(self.columns)

    @property
    def offsets(self) -> tuple[str, ...]:
        """Empty, because only a formula has offsets."""
        return ()

    def encode_rows(self, new_data: Any, roles: Collection[Role] = ()) -> EncodedRows:
        """X for new rows, with NaN in each row that has a missing value, and the rows' own index."""
        if _is_numeric(new_data) or is_scipy_sparse(new_data):
            X, index = _to_float_matrix(to_positional_array(new_data, self.columns)), None
        else:
            chunk = self._read_chunk(new_data)
            X, index = _stack_columns(chunk), chunk.index
        if not np.isfinite(X if (entries := get_sparse_entries(X)) is None else entries.data).all():
            complete = validate_and_filter_rows(Rows(X, np.zeros(len(X)), len(X)), self.columns, "", "drop")
            X = pad_missing_rows(complete.X, complete.positions, len(X))
        encoded = EncodedRows(X, pd.RangeIndex(len(X)) if index is None else index, np.zeros(len(X)))
        if self.sigma_design is None or "sigma" not in roles:
            return encoded
        scales = self.sigma_design.encode_rows(pd.DataFrame(np.asarray(X), columns=self.columns), roles)
        return encoded._replace(auxiliary=scales.auxiliary)

    def _read_chunk(self, data: Any) -> ColumnChunk:
        if self.named:
            return read_new_data(data, self.columns, NO_FILE_OPTIONS)
        if isinstance(data, pd.Series):
            data = data.to_frame() if len(self.columns) == 1 else data.to_frame().T
        table = open_memory_table(data)
        if table is None or set(self.columns) <= set(table.header) or len(table.header) != len(self.columns):
            return read_new_data(data, self.columns, NO_FILE_OPTIONS)
        default_names = [str(j) for j in range(len(self.columns))]
        return table.read_columns(default_names if set(default_names) == set(table.header) else table.header)


def from_arrays(X: Any, vectors: Mapping[str, Any], intercept: bool) -> tuple[ArrayDesign, Rows]:
    """Build the design and its unvalidated rows. Float64 arrays are not copied.

    `vectors` holds y, and any weights and frequencies. A string names a column, which is removed from X.
    """
    vectors = {
        key: compute_collection(values) if is_dask(values) else values for key, values in vectors.items()
    }
    response = str(getattr(vectors["y"], "name", None) or "y")
    if _is_numeric(X) and X.ndim == 2 and not any(isinstance(values, str) for values in vectors.values()):
        matrix, names, index = X, None, get_shared_index(vectors)
    else:
        index = get_shared_index({"X": X, **(X if isinstance(X, Mapping) else {}), **vectors})
        column_references = {key: name for key, name in vectors.items() if isinstance(name, str)}
        matrix, names, columns = _read_columns(X, column_references)
        vectors, response = vectors | columns, column_references.get("y", response)
    n, p = matrix.shape
    check_design(n, p)
    if not (p or intercept):
        raise BayeslsqError("X has no columns, and intercept=False, so there is nothing to fit.")
    design = ArrayDesign(response, names or _build_default_names(p), intercept, bool(names))
    floats = {key: parse_vector(key, values, n) for key, values in vectors.items()}
    weights, frequencies = floats.get("weights"), floats.get("frequencies")
    return design, Rows(_to_float_matrix(matrix), floats["y"], n, weights, frequencies, index=index)


def _is_numeric(values: Any) -> bool:
    return type(values) in (np.ndarray, np.memmap) and values.dtype.kind in "biuf"


def _to_float_matrix(X: Any) -> Array:
    if not is_scipy_sparse(X):
        return np.asarray(X, dtype=float)
    if X.dtype.kind not in "biuf":
        raise BayeslsqError(f"A sparse X must hold real numbers; found the type {X.dtype}.")
    return cast(Array, wrap_sparse(X))


def _read_columns(
    X: Any, column_references: Mapping[str, str]
) -> tuple[Array, tuple[str, ...] | None, dict[str, Any]]:
    """Return X as a matrix, its column names if any, and the columns in `column_references`."""
    if isinstance(X, pd.Series) or (get_library_name(X) == "polars" and not hasattr(X, "collect_schema")):
        X = X.to_frame() if X.name not in (None, "") else X.to_numpy()
    table = None if is_scipy_sparse(X) else open_memory_table(X, list(column_references.values()))
    if table is None:
        for key, name in column_references.items():
            raise BayeslsqError(f'{key}="{name}" names a column, but X has no names. Pass the values.')
        return _to_numeric_matrix(X), None, {}
    indices = find_column_indices(table.header, dict.fromkeys(column_references.values()), False)
    names = tuple(name for index, name in enumerate(table.header) if index not in indices.values())
    check_names(names)
    columns = {key: table.read_columns([name]).columns[name] for key, name in column_references.items()}
    is_frame = isinstance(X, pd.DataFrame)
    if (
        is_frame
        and not column_references
        and all(isinstance(t, np.dtype) and t.kind in "biuf" for t in set(X.dtypes))
    ):
        matrix = X.to_numpy(dtype=float)
    else:
        matrix = _stack_columns(table.read_columns(names))
    return matrix, None if is_frame and X.columns.equals(pd.RangeIndex(len(names))) else names, columns


def _to_numeric_matrix(X: Any) -> Array:
    if is_scipy_sparse(X):
        if X.ndim > 2:
            raise BayeslsqError(f"A sparse X must have rows and columns; found shape {X.shape}.")
        return cast(Array, X.reshape(-1, 1) if X.ndim == 1 else X)
    try:
        array = np.asanyarray(X)
    except ValueError:
        raise BayeslsqError("X's rows differ in length. Give each row one value for every column.") from None
    if array.ndim not in (1, 2):
        description = f"shape {array.shape}" if array.ndim else f"a {type(X).__name__}"
        raise BayeslsqError(f"The data must be (formula, table) or (X, y) with a 2-D X; found {description}.")
    if array.dtype.kind == "U" and not isinstance(X, np.ndarray):
        array = np.array(X, dtype=object)  # so that one word in a list does not turn its numbers into text
    array = array[:, None] if array.ndim == 1 else array
    if _is_numeric(array):
        return array
    return _stack_columns(
        ColumnChunk({f"x{j}": as_series("X", array[:, j]) for j in range(array.shape[1])}, len(array))
    )


@lru_cache(maxsize=4)
def _build_default_names(count: int) -> tuple[str, ...]:
    return tuple(f"x{j}" for j in range(count))


def _stack_columns(chunk: ColumnChunk) -> Array:
    transposed = np.empty((len(chunk.columns), chunk.size))
    for row, (name, column) in zip(transposed, chunk.columns.items(), strict=True):
        if is_categorical_column(column, chunk.notation):
            raise BayeslsqError(
                f"X's column {name!r} holds text or categories, such as {column.dropna().tolist()[:1]}. "
                "Use a formula, as in ('y ~ .', data), which gives each level a column."
            )
        row[:] = parse_numeric_column(name, column, chunk.notation)
    return transposed.T


def parse_vector(name: str, values: Any, n: int) -> Array:
    """Convert `values` to a float64 vector of length `n`. `name` is for error messages."""
    if _is_numeric(values) and values.shape == (n,):
        return np.asarray(values, dtype=float)
    if is_path(values):
        raise BayeslsqError(f"{name} must hold numbers; found a path. For a file, use (formula, path).")
    column = as_series(name, values)
    if len(column) != n:
        raise BayeslsqError(f"{name} must have one value for each of {n:,} rows; found {len(column):,}.")
    return parse_numeric_column(name, column)


def from_dask(X: Any, vectors: Mapping[str, Any], intercept: bool, missing: str, cov: Any) -> Dataset:
    """Build the dataset of a Dask X, reducing each partition on its worker."""
    check_streamable(cov)
    if X.ndim not in (1, 2):
        raise BayeslsqError(f"X must have rows and columns; found {X.ndim} dimension(s). Reshape it.")
    column_references = {key: name for key, name in vectors.items() if isinstance(name, str)}
    parts = build_aligned_parts(
        X, {key: values for key, values in vectors.items() if key not in column_references}
    )
    design = next(parts.map_parts(partial(_build_part_design, column_references, intercept)))
    convert = partial(_convert_part, column_references, intercept, missing)
    return build_streamed_dataset(design, parts, convert, partial(_reduce_part, convert), cov)


def _reduce_part(convert: Convert, part: Sequence[Any], cov: AR1 | None) -> Iterator[PartialReduction]:
    return (reduce_chunk(rows, resolve_covariance(cov, rows)) for rows in convert(part))


def _build_part_design(
    column_references: Mapping[str, str], intercept: bool, part: Sequence[Any]
) -> ArrayDesign:
    return from_arrays(part[0], part[1] | column_references, intercept)[0]


def _convert_part(
    column_references: Mapping[str, str], intercept: bool, missing: str, part: Sequence[Any]
) -> Iterator[Rows]:
    design, rows = from_arrays(part[0], part[1] | column_references, intercept)
    yield validate_and_filter_rows(rows, design.columns, design.response, missing)
