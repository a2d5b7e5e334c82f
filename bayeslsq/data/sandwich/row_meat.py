"""The middle of the sandwich for rows that are independent (HC0 to HC3) or in one series (HAC)."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from bayeslsq import limits
from bayeslsq.data.columns.rows import Rows
from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.data.reduction.sandwich_types import SandwichOptions
from bayeslsq.data.sandwich.projection import Projection, reduce_source
from bayeslsq.solvers.cluster_leverage import MAX_LEVERAGE
from bayeslsq.types import Array

# A row that alone determines a slope has at least half of its leverage through the slopes.
MIN_SUSPECT_LEVERAGE = 0.49


@dataclass(frozen=True)
class _Sums:
    meat: Array
    directions: Array  # the rows of Q that have a leverage of 1
    # For HAC, the scores of the first and the last `max_lag` input rows.
    head: Array
    tail: Array


def compute_row_meat(data: Dataset, projection: Projection, options: SandwichOptions) -> tuple[Array, Array]:
    """Return the covariance of Q'y, and as rows the directions that one observation alone determines."""
    max_lag = options.max_lag or 0
    sum_rows = partial(_sum_rows, projection, options.leverage_power, max_lag)
    sums = reduce_source(data, sum_rows, partial(_merge_sums, max_lag))
    if options.cov_type not in ("HC1", "HAC"):
        return sums.meat, sums.directions
    count = data.observation_count - (data.absorbed.singleton_count if data.absorbed else 0)
    return sums.meat * count / (data.n - len(sums.meat)), sums.directions


def _sum_rows(projection: Projection, power: float, max_lag: int, rows: Rows) -> _Sums:
    absorbed, width = projection.absorbed, len(projection.inverse_triangle)
    effect_leverages = absorbed.compute_leverages(rows) if absorbed and power else None
    meat, directions = np.zeros((width + 1, width + 1)), [np.empty((0, width))]
    # A dropped row leaves a gap in the series.
    scores, positions = np.zeros((rows.span if max_lag else 0, width)), rows.retained_indices
    for selection, block in projection.iter_blocks(rows):
        Q, multipliers = block[:, :-1], block[:, -1].copy()
        leverages = np.einsum("ij,ij->i", Q, Q)
        if rows.frequencies is not None:
            leverages /= rows.frequencies[selection]
            multipliers /= np.sqrt(rows.frequencies[selection])
        suspects = np.flatnonzero(leverages > MIN_SUSPECT_LEVERAGE)
        if effect_leverages is not None:
            leverages += effect_leverages[selection]
        elif absorbed and len(suspects):
            leverages[suspects] += absorbed.compute_leverages(rows.take(selection.start + suspects))
        directions.append(Q[suspects[leverages[suspects] > MAX_LEVERAGE]])
        if power:
            multipliers /= np.where(leverages > MAX_LEVERAGE, np.inf, 1 - leverages) ** power
        block *= multipliers[:, None]
        if max_lag:
            scores[selection if positions is None else positions[selection]] = Q
        else:
            meat += block.T @ block
    meat = _sum_lag_products(scores, max_lag) if max_lag else meat[:-1, :-1]
    return _Sums(meat, np.vstack(directions), scores[:max_lag].copy(), scores[-max_lag:].copy())


def _sum_lag_products(scores: Array, max_lag: int) -> Array:
    """Return the sum over pairs of rows of their product times Bartlett's weight 1 - lag / (max_lag + 1).

    That is the Gram matrix of the moving sums of max_lag + 1 rows, divided by max_lag + 1.
    """
    (count, width), window = scores.shape, max_lag + 1
    totals, meat = np.zeros((count + 1, width)), np.zeros((width, width))
    np.cumsum(scores, axis=0, out=totals[1:])
    step = max(limits.CHUNK_CELLS // (50 * width), width)
    for start in range(1, count + window, step):
        stops = np.arange(start, min(start + step, count + window))
        sums = totals.take(stops, axis=0, mode="clip") - totals.take(stops - window, axis=0, mode="clip")
        meat += sums.T @ sums
    return meat / window


def _merge_sums(max_lag: int, left: _Sums, right: _Sums) -> _Sums:
    meat, directions = left.meat + right.meat, np.vstack([left.directions, right.directions])
    if not max_lag:
        return _Sums(meat, directions, left.head, right.tail)
    meat += _sum_lag_products(np.vstack([left.tail, right.head]), max_lag)
    meat -= _sum_lag_products(left.tail, max_lag) + _sum_lag_products(right.head, max_lag)
    head, tail = np.vstack([left.head, right.head]), np.vstack([left.tail, right.tail])
    return _Sums(meat, directions, head[:max_lag], tail[-max_lag:])
