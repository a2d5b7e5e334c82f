"""The dataset of rows that are all in memory."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayeslsq.data.columns.rows import Rows
from bayeslsq.data.formula.protocol import Design
from bayeslsq.data.reduction.absorption import absorb_effects
from bayeslsq.data.reduction.covariance import Covariance, resolve_covariance
from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.data.reduction.series_index import index_series
from bayeslsq.data.reduction.triangular_factor import finish_reduction, reduce_chunk
from bayeslsq.noise.autoregression import Autoregression
from bayeslsq.noise.known_covariance import KnownCovariance


def build_in_memory_dataset(design: Design, rows: Rows, cov: Any) -> Dataset:
    """The dataset of validated rows."""
    return reduce_rows(design, rows, resolve_covariance(cov, rows))


def reduce_rows(design: Design, rows: Rows, cov: Covariance) -> Dataset:
    """The dataset of validated rows, for a `cov` that is already resolved."""
    rows, ends = index_series(design, rows, cov) if isinstance(cov, Autoregression) else (rows, None)
    return Dataset(design, rows, cov, finish_reduction(reduce_chunk(rows, cov)), series_ends=ends)


def drop_observation(data: Dataset, row: int) -> Dataset:
    """The dataset without one observation of that row."""
    rows, cov = data.get_rows("LOO of a row with a leverage near 1"), data.cov
    others = np.arange(len(rows)) != row
    if rows.frequencies is not None:
        rows = replace(rows, frequencies=rows.frequencies - ~others)
        others = rows.frequencies != 0
    if isinstance(cov, KnownCovariance):
        lower = np.linalg.qr(cov.cholesky[others].T, mode="r").T
        cov = KnownCovariance(lower * np.sign(lower.diagonal()))
    reduced = reduce_rows(data.design, rows.take(others), cov)
    return absorb_effects(reduced, checks_columns=False) if data.absorbed else reduced
