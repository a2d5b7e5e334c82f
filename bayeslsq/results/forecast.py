"""The errors of new rows under AR errors, given the fitted residuals at the end of each series."""

import numpy as np
import pandas as pd

from bayeslsq.data.columns.rows import Rows
from bayeslsq.data.formula.protocol import EncodedRows
from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.data.reduction.row_order import LabelRange, RowOrder, compute_row_checksum
from bayeslsq.data.reduction.series_index import SeriesEnds, count_earlier_rows, join_positions
from bayeslsq.data.reduction.unsaved import UnsavedRows
from bayeslsq.errors import BayeslsqError
from bayeslsq.noise.autoregression import Autoregression
from bayeslsq.noise.series.filtering import forecast_values
from bayeslsq.noise.series.positions import compute_distances, split_positions
from bayeslsq.results.groups.effect_draws import EffectDraws
from bayeslsq.results.tree import Posterior
from bayeslsq.solvers.sparse_matrix import find_repeated_rows
from bayeslsq.types import Array, Indices, Mask


def _get_series(data: Dataset) -> tuple[Autoregression, SeriesEnds]:
    assert isinstance(data.cov, Autoregression)
    assert data.series_ends is not None
    return data.cov, data.series_ends


def locate_new_rows(data: Dataset, encoded: EncodedRows, is_conditional: bool) -> tuple[Indices, Mask]:
    """Return each row's position, with step 0 at the end of its fitted series, and whether it is a forecast.

    Rows past that end are forecasts if `is_conditional`.
    """
    ends, name, times = _get_series(data)[1], data.design.structure.series, encoded.auxiliary.times
    series = (
        np.zeros(len(encoded.X), dtype=np.intp)
        if name is None
        else encoded.auxiliary.codes[name].astype(np.intp)
    )
    if ends.grid is None:
        if name is not None:  # a row with a missing value may have no series, and must not count in another
            series = np.where(np.isnan(encoded.offset), series.max(initial=0) + ends.series_count, series)
        steps = _count_steps_in_row_order(data, encoded.X, encoded.labels, series, is_conditional)
    else:
        assert times is not None
        assert ends.last_ticks is not None
        steps, is_complete = np.zeros(len(times), dtype=np.intp), ~np.isnan(times)
        references = np.zeros(max(int(series.max(initial=0)) + 1, ends.series_count), dtype=np.intp)
        references[series[is_complete]] = ends.grid.count_ticks(
            times[is_complete]
        )  # any time of a new series
        references[: ends.series_count] = ends.last_ticks
        steps[is_complete] = ends.grid.count_steps(times[is_complete], references[series[is_complete]])
    return join_positions(series, steps), (steps > 0) & (series < ends.series_count) & is_conditional


def _count_steps_in_row_order(
    data: Dataset, X: Array, index: pd.Index, series: Indices, is_conditional: bool
) -> Indices:
    """Rows that were fitted keep their steps, and the others follow their series in order."""
    rows = data.source
    if isinstance(rows, UnsavedRows):
        return _count_steps_without_rows(data, np.asarray(X), index, series, is_conditional)
    if not isinstance(rows, Rows):
        border = data.reduction.border
        assert border is not None
        steps = np.arange(1, len(X) + 1) + border.after
        ends = np.array([border.first[1:-1] / border.first[0], border.last[1:-1] / border.last[0]])
        is_fitted = (
            len(X) == data.reduction.span and _match_rows(X[[border.before, -1 - border.after]], ends).all()
        )
        return steps - len(X) * is_fitted
    (fitted_series, fitted_steps), fitted_X = split_positions(rows.series_positions), rows.X
    if data.design.structure.series is None:
        fitted_steps = fitted_steps - fitted_steps[-1]
    else:
        X, fitted_X = np.column_stack([X, series]), np.column_stack([fitted_X, fitted_series])
    is_identifiable = _has_distinct_rows(fitted_X)
    has_all_rows = len(X) >= rows.span if is_identifiable else len(X) == rows.span
    is_fitted_row, row_indices = np.zeros(len(X), dtype=bool), np.zeros(len(X), dtype=np.intp)
    last_position = rows.positions[-1]
    skipped_count = rows.span - 1 - last_position
    if has_all_rows and _match_rows(X[rows.positions], fitted_X).all():
        if len(rows) < rows.span:
            return np.arange(len(X)) - last_position
        is_fitted_row[: len(rows)], row_indices[: len(rows)] = True, np.arange(len(rows))
    elif is_identifiable and rows.labels.is_unique and rows.labels.nlevels == index.nlevels:
        row_indices = rows.labels.get_indexer(index)
        is_fitted_row = (row_indices >= 0) & _match_rows(X, fitted_X[row_indices])
    # Final rows that were dropped for a missing response are skipped, unless they are the new rows.
    if np.array_equal(rows.labels, rows.positions) and last_position + 1 in index[~is_fitted_row][:1]:
        skipped_count = 0
    steps = fitted_steps[row_indices]
    steps[~is_fitted_row] = skipped_count + 1 + count_earlier_rows(series[~is_fitted_row])
    return steps


def _has_distinct_rows(X: Array) -> bool:
    """Repeated rows, such as seasonal dummies, match their own continuation, so they identify no row."""
    return bool(X.shape[1]) and not find_repeated_rows(X).any()


def summarize_row_order(data: Dataset) -> RowOrder:
    """Return what `_count_steps_without_rows` needs of the fitted rows."""
    if isinstance(rows := data.source, UnsavedRows):
        assert rows.row_order is not None
        return rows.row_order
    if not isinstance(rows, Rows):
        assert data.reduction.border is not None
        return RowOrder(data.reduction.span, data.reduction.border.after, None, np.arange(0), False, False)
    X = np.column_stack([rows.X, split_positions(rows.series_positions)[0]])
    has_distinct_rows = _has_distinct_rows(X)
    return RowOrder(
        rows.span,
        rows.span - 1 - int(rows.positions[-1]),
        compute_row_checksum(X),
        np.delete(np.arange(rows.span), rows.positions),
        has_distinct_rows,
        np.array_equal(rows.labels, rows.positions),
        LabelRange.from_rows(X, rows.labels) if has_distinct_rows and rows.labels.is_unique else None,
    )


def _count_steps_without_rows(
    data: Dataset, X: Array, index: pd.Index, series: Indices, is_conditional: bool
) -> Indices:
    """As `_count_steps_in_row_order`, for a loaded model. It refuses what may be some of the fitted rows."""
    order, ends = summarize_row_order(data), _get_series(data)[1]
    last_rows = ends.rows[split_positions(ends.positions)[1] == 0]
    last_X = last_rows[:, 1:-1] / last_rows[:, :1]
    # The ends are computed from residuals, so they are less accurate than `_match_rows` requires.
    tolerances = 1e-9 * np.abs(last_X).max(axis=0)
    is_last_row = (np.abs(X - last_X.take(series, axis=0, mode="clip")) <= tolerances).all(axis=1)
    is_last_row &= series < ends.series_count
    steps, last_position = 1 + count_earlier_rows(series), order.span - 1 - order.skipped_count
    X = np.column_stack([X, series])
    if order.has_fitted_prefix(X) and is_last_row[last_position]:
        return steps - np.bincount(series[: last_position + 1], minlength=series.max() + 1)[series]
    labels = order.label_range if is_conditional else None
    if labels and (is_ambiguous := labels.find_ambiguous_rows(X, index, is_last_row)).any():
        raise BayeslsqError(
            f"New row {index[is_ambiguous].tolist()[0]!r} may be a fitted row, which a loaded model cannot "
            'verify without time=. For fitted rows pass kind="marginal", or all of them in order. For rows '
            "that continue the series, use .reset_index(drop=True)."
        )
    is_dropped_tail = order.has_default_labels and last_position + 1 in index[:1]
    return steps + order.skipped_count * (not is_dropped_tail)


def _match_rows(X: Array, fitted_X: Array) -> Mask:
    """Return whether each row equals the fitted one, up to rounding in a transform."""
    return (np.abs(X - fitted_X) <= 1e-12 * np.abs(fitted_X).max(axis=0, initial=0)).all(axis=1)


def _select_ends(data: Dataset, positions: Indices, posterior: Posterior | None) -> tuple[Array, Indices]:
    """Return the end rows of the series in `positions`, or their residuals in `posterior`, with positions."""
    ends = _get_series(data)[1]
    is_selected = np.isin(split_positions(ends.positions)[0], split_positions(positions)[0])
    values = ends.rows[is_selected]
    if posterior is not None:
        values = values[:, -1:] - values[:, -1 - posterior.coef.shape[1] : -1] @ posterior.coef.T
        if posterior.groups:
            effects = EffectDraws(data.design.structure, posterior.groups)
            values -= effects.compute_row_effects(ends.group_factors, is_selected)
    return values, ends.positions[is_selected]


def forecast_errors(
    data: Dataset,
    positions: Indices,
    is_forecast: Mask,
    posterior: Posterior | None = None,
) -> tuple[Array, Array]:
    """Return the mean and the sd over sigma of each new error, at weight 1, as matrices with a row for each.

    With a `posterior`, both have a column per draw. Without it, the mean is a row of [1 X y] whose residual
    is the forecast, and the sd has one column.
    """
    cov, ends = _get_series(data)
    means = np.zeros((len(positions), ends.rows.shape[1] if posterior is None else len(posterior.coef)))
    sds = np.ones((len(positions), 1 if posterior is None else len(posterior.coef)))
    if is_forecast.any():
        series, horizons = split_positions(positions[is_forecast])
        values, end_positions = _select_ends(data, positions[is_forecast], posterior)
        forecasts, sds[is_forecast] = forecast_values(
            cov.build_process({} if posterior is None else posterior.parameters),
            compute_distances(end_positions),
            np.expand_dims(values, 2 if cov.pacf is None else 1),  # axis 1 is that of the parameters
            np.unique(series, return_inverse=True)[1],
            horizons,
        )
        means[is_forecast] = forecasts.reshape(len(horizons), -1)
    return means, sds


def linearize_forecasts(
    data: Dataset, positions: Indices, is_forecast: Mask, rows: Array, row_scales: Array
) -> tuple[Array, Array, Array]:
    """Return A, c and s such that, with a known autocorrelation, new y is Normal(A coef + c, sigma s).

    `rows` and `row_scales` are those of the marginal distribution.
    """
    forecasts, sds = (row_scales[:, None] * part for part in forecast_errors(data, positions, is_forecast))
    return rows - forecasts[:, -1 - rows.shape[1] : -1], forecasts[:, -1], sds[:, 0]


def correlate_new_errors(
    data: Dataset, positions: Indices, is_forecast: Mask, posterior: Posterior, errors: Array
) -> None:
    """Turn independent `errors` into stationary series, and into continuations for the forecasts.

    Rows at the same position share one error.
    """
    cov, parameters = _get_series(data)[0], posterior.parameters
    for is_selected in (~is_forecast, is_forecast):
        if not is_selected.any():
            continue
        distinct, first_indices, indices = np.unique(
            positions[is_selected], return_index=True, return_inverse=True
        )
        innovations = errors[np.flatnonzero(is_selected)[first_indices]]
        if is_selected is is_forecast:
            residuals, end_positions = _select_ends(data, distinct, posterior)
            innovations = np.vstack(
                [cov.compute_innovations(residuals, end_positions, parameters)[0], innovations]
            )
            distinct, indices = np.append(end_positions, distinct), indices + len(end_positions)
        errors[is_selected] = cov.correlate_errors(innovations, distinct, parameters)[indices]
