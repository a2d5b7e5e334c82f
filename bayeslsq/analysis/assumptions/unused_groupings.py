"""Columns that the formula does not use, and whose levels the residuals may share."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from bayeslsq.data.columns.rows import Rows
from bayeslsq.data.formula.design import FormulaDesign
from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.data.sources.table_opening import open_table
from bayeslsq.errors import BayeslsqError
from bayeslsq.types import Array, Indices

MIN_LEVEL_COUNT = 15  # fewer levels are better modeled as a factor
_MAX_COLUMNS, _MAX_CELLS = 100, 5_000_000


def read_unused_groupings(data: Any, dataset: Dataset) -> dict[str, Indices]:
    """Return the level codes of the fitted rows, in sorted order, for each unused column that repeats."""
    design, rows = dataset.design, dataset.source
    if not (isinstance(design, FormulaDesign) and isinstance(rows, Rows)):
        return {}
    used_columns = design.encoding_spec.columns
    table = open_table(data, used_columns, design.file_options)
    assert table is not None
    header = pd.Index(table.header, dtype=object)
    names = header[~header.duplicated(keep=False) & ~header.isin(used_columns) & (header != "")].tolist()
    if not (names := names[: min(_MAX_COLUMNS, _MAX_CELLS // rows.span)]):
        return {}
    try:
        columns = table.read_columns(names).columns
    except BayeslsqError:  # the fit does not need these columns to be valid
        return {}
    groupings = {}
    for name, column in columns.items():
        if column.dtype == object and pd.api.types.infer_dtype(column) not in ("string", "integer", "date"):
            continue
        if len(column) == rows.span and not isinstance(column.dtype, pd.ArrowDtype | pd.SparseDtype):
            codes, levels = pd.factorize(column.iloc[rows.positions], sort=True)
            if MIN_LEVEL_COUNT <= len(levels) <= len(rows) / 2 and codes.min() >= 0:
                groupings[name] = codes
    return groupings


def compute_shared_variance(errors: Array, codes: Indices) -> tuple[float, float]:
    """Return the p-value of an analysis of variance of `errors` by level, and the intraclass correlation.

    The variance between levels comes from differences of neighboring ones, so that a smooth effect of an
    omitted number, such as age, does not count. That estimate has two thirds of the usual degrees of freedom.
    """
    counts = np.bincount(codes)
    means = np.bincount(codes, errors) / counts
    within_dof, sampling_variances = len(errors) - len(counts), 1 / counts[1:] + 1 / counts[:-1]
    within = max(np.sum((errors - means[codes]) ** 2) / within_dof, 1e-12 * np.mean(errors**2))
    ratio = np.mean(np.diff(means) ** 2 / sampling_variances) / within
    between = max(ratio - 1, 0) / np.mean(2 / sampling_variances)
    return float(fdtrc(2 * (len(counts) - 1) / 3, within_dof, ratio)), float(between / (1 + between))
