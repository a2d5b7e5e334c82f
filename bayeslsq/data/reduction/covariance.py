"""Resolve the argument `cov=` to a correlation, and whiten rows under it."""

from typing import Any

import numpy as np
import pandas as pd

from bayeslsq.data.columns.rows import Rows
from bayeslsq.errors import BayeslsqError, LimitError
from bayeslsq.limits import MAX_COV_ROWS
from bayeslsq.messages import Message, format_argument_name, format_call, format_option
from bayeslsq.noise.autoregression import Autoregression
from bayeslsq.noise.known_covariance import KnownCovariance, factorize_covariance
from bayeslsq.types import Array

type Covariance = Autoregression | KnownCovariance | None


def resolve_covariance(cov: Any, rows: Rows) -> Covariance:
    """Validate `cov`, and restrict a matrix to the retained rows."""
    if cov is not None and rows.frequencies is not None:
        raise BayeslsqError(
            t"{format_option('frequencies')} cannot go with {format_option('cov')}: the covariance of "
            t"repeated rows is undefined. Use {format_option('weights')}."
        )
    if cov is None or isinstance(cov, Autoregression):
        return cov
    if isinstance(cov, str | type):
        raise BayeslsqError(
            f"cov must be a matrix, AR1(rho), AR1() to estimate rho, or AR(order); found {cov!r}."
        )
    if np.shape(cov) != (rows.span, rows.span):
        raise BayeslsqError(
            t"{format_argument_name('cov')} must be {format_call('AR1', '...')} or a "
            t"{rows.span} x {rows.span} matrix, one row and column per row of data; "
            t"found shape {np.shape(cov)}. "
            t"For variances alone, use {Message('weights=1/variances', 'their inverses as --weights')}."
        )
    if len(rows) > MAX_COV_ROWS:
        raise LimitError(
            t"A dense cov may have {MAX_COV_ROWS:,} rows; found {len(rows):,}. "
            t"Use {format_call('AR1', '...')} or {format_option('weights')}."
        )
    if isinstance(cov, pd.DataFrame) and rows.index is not None:
        _check_labels(cov, rows)
    matrix, indices = np.asarray(cov, dtype=float), rows.retained_indices
    return factorize_covariance(matrix if indices is None else matrix[np.ix_(indices, indices)])


def _check_labels(cov: pd.DataFrame, rows: Rows) -> None:
    if not (cov.index[rows.positions].equals(rows.index) and cov.columns[rows.positions].equals(rows.index)):
        raise BayeslsqError(
            "cov's labels are not the data's index in the same order. "
            "Align it with cov.loc[index, index], or pass cov.to_numpy() to pair rows by position."
        )


def whiten_rows(values: Array, rows: Rows, cov: Covariance) -> Array:
    """Map the columns `values` so that normal errors are independent with equal variances.

    Frequencies are not applied.
    """
    if rows.weights is not None:
        values = values * np.sqrt(rows.weights)[:, None]
    return values if cov is None else cov.whiten_rows(values, rows.series_positions)
