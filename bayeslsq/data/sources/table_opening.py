"""Dispatch on the type of the input data, for fitting and for prediction."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayeslsq.data.sources.column_chunk import ColumnChunk, Table
from bayeslsq.data.sources.dask_source import DaskTable, is_dask
from bayeslsq.data.sources.files import FileTable
from bayeslsq.data.sources.options import FileOptions
from bayeslsq.data.sources.paths import is_path
from bayeslsq.data.sources.tables import as_series, open_memory_table
from bayeslsq.errors import BayeslsqError, format_names
from bayeslsq.solvers.sparse_matrix import is_scipy_sparse


def open_table(data: Any, required_columns: Sequence[str], options: FileOptions) -> Table | None:
    """Open `data` as a table; None if it has no column names. `required_columns` locate a header."""
    if is_path(data):
        return FileTable(data, required_columns, options)
    return (
        DaskTable(data)
        if is_dask(data) and hasattr(data, "columns")
        else open_memory_table(data, required_columns)
    )


def read_new_data(data: Any, names: Sequence[str], options: FileOptions) -> ColumnChunk:
    """Read the columns in `names`: by name if `data` has names, otherwise by position.

    A file is read with those of the fit's `options` that apply to its format.
    """
    if is_scipy_sparse(data):  # a formula's variables, which are few
        data = data.toarray()
    if isinstance(data, pd.Series) and names:
        is_row = len(names) > 1 or (names[0] in data.index and data.name != names[0])
        data = data.to_frame().T if is_row else data.to_frame(names[0] if data.name is None else data.name)
    if (table := open_table(data, names, replace(options, sheet=None, inherited=True))) is not None:
        return table.read_columns(names)
    array = to_positional_array(
        np.array(data, dtype=object) if isinstance(data, list | tuple) else data, names
    )
    return ColumnChunk({name: as_series(name, array[:, j]) for j, name in enumerate(names)}, len(array))


def to_positional_array(data: Any, names: Sequence[str]) -> Any:
    """Convert `data` to a 2-D array with one column per name. A vector is one column or one row."""
    array = data if is_scipy_sparse(data) else np.asanyarray(data)
    if array.ndim == 1:
        array = array.reshape((-1, 1) if len(names) == 1 else (1, -1))
    if array.ndim != 2 or array.shape[1] != len(names):
        raise BayeslsqError(
            f"The new data must be a table, or an array with the {len(names):,} column(s) "
            f"{format_names(names)}; found {f'shape {np.shape(data)}' if array.ndim else repr(data)}."
        )
    return array
