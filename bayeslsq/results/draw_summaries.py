"""The mean, sd and equal-tailed interval of linear predictions, from posterior draws."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from bayeslsq.results.pointwise import split_row_blocks
from bayeslsq.types import Array

# Maps rows with one column per coefficient, and their noise scales, to [mean, sd, lower, upper] for each row.
type Summarizer = Callable[[Array, Array], Array]


def stratify_probabilities(count: int, seed: int) -> Array:
    """Return `count` evenly spaced probabilities, in an order that depends only on `seed`."""
    return (np.random.default_rng(seed).permutation(count) + 0.5) / count


def _find_tail_rank(draw_count: int, ci_prob: float) -> float:
    """Return the fractional zero-based rank of the interval's lower end."""
    return max((draw_count + 1) * (1 - ci_prob) / 2 - 1, 0)


def _interpolate_order_statistic(values: NDArray[np.floating], rank: float) -> Array:
    """Return each row's value of fractional `rank`. The rows of `values` are reordered."""
    lower_rank, fraction = int(rank), rank % 1
    upper_rank = min(lower_rank + 1, values.shape[1] - 1)
    values.partition(upper_rank, axis=1)
    lower, upper = values[:, : lower_rank + 1].max(axis=1), values[:, upper_rank]
    return np.asarray((1 - fraction) * lower + fraction * upper, dtype=float)


def compute_interval(values: NDArray[np.floating], ci_prob: float) -> Array:
    """Return each row's equal-tailed interval, by interpolating its order statistics. Overwrites `values`."""
    rank = _find_tail_rank(values.shape[1], ci_prob)
    lower = _interpolate_order_statistic(values, rank)
    return np.column_stack([lower, -_interpolate_order_statistic(np.negative(values, out=values), rank)])


def _scale_noise_variance(noise_variance: float, row_scales: Array) -> Array:
    """Return each row's noise variance: 0 where `row_scales` is 0, even if `noise_variance` is infinite."""
    with np.errstate(invalid="ignore"):
        return np.where(row_scales == 0, 0, noise_variance * row_scales**2)


def summarize_values(means: Array, errors: Array | None, error_variances: Array, ci_prob: float) -> Array:
    """Summarize `means + errors`, both of shape (rows, draws). Overwrites `means`.

    The distribution of `errors` has mean 0 and, for each row, the variance in `error_variances`.
    """
    mean = means.mean(axis=1)
    means -= mean[:, None]
    sd = np.sqrt(np.vecdot(means, means) / means.shape[1] + error_variances)
    if errors is not None:
        means += errors
    return np.column_stack([mean, sd, mean[:, None] + compute_interval(means, ci_prob)])


def make_direct_summarizer(coef: Array, errors: Array, noise_variance: float, ci_prob: float) -> Summarizer:
    """Return a summarizer that multiplies the rows, which may be sparse, by all of `coef`. It needs no setup.

    `coef` has a row, and `errors` an entry, for each draw.
    """

    def summarize_rows(rows: Array, row_scales: Array) -> Array:
        row_errors = row_scales[:, None] * errors if row_scales.any() else None
        variances = _scale_noise_variance(noise_variance, row_scales)
        return summarize_values(rows @ coef.T, row_errors, variances, ci_prob)

    return summarize_rows


def make_whitened_summarizer(coef: Array, errors: Array, noise_variance: float, ci_prob: float) -> Summarizer:
    """Return the same summarizer for many dense rows, where the draws far outnumber the coefficients.

    The centered draws are factored as `directions @ root`. Means and sds are exact, and the intervals are
    computed in single precision, to about 1e-6 sd.
    """
    draw_count, center = len(coef), coef.mean(axis=0)
    directions, root = np.linalg.qr(coef - center)
    direction_norms, error_unit = np.linalg.norm(directions, axis=1), np.median(np.abs(errors)) or 1.0
    draws = np.vstack([directions.T, errors / error_unit]).astype(np.float32)
    rank = _find_tail_rank(draw_count, ci_prob)
    neighbors = [int(rank), min(int(rank) + 1, draw_count - 1)]

    def select_candidates(sign: int, radius: float) -> tuple[NDArray[np.float32], float]:
        """Return the draws that can determine one end of the interval, and that end's rank among them.

        Draw s of a row, over its noise scale, is within radius * direction_norms[s] of its error.
        """
        lows, highs = (sign * errors + side * radius * direction_norms for side in (-1, 1))
        is_below, is_above = highs < np.sort(lows)[neighbors[0]], lows > np.sort(highs)[neighbors[1]]
        return sign * draws[:, ~is_below & ~is_above], rank - int(np.count_nonzero(is_below))

    def summarize_rows(rows: Array, row_scales: Array) -> Array:
        whitened, mean = rows @ root.T, rows @ center
        squares = np.vecdot(whitened, whitened)
        unit = np.sqrt(squares / draw_count + (row_scales * error_unit) ** 2)[:, None]
        unit[unit == 0] = 1
        scaled = (np.column_stack([whitened, row_scales * error_unit]) / unit).astype(np.float32)
        with np.errstate(divide="ignore", invalid="ignore"):
            radius = float(np.fmax.reduce(np.sqrt(squares) / row_scales, initial=0))
        tails = [select_candidates(sign, radius) for sign in (1, -1)] if radius < np.inf else []
        interval = np.empty((len(rows), 2))
        if tails and sum(candidates.shape[1] for candidates, _ in tails) < draw_count:
            for end, (candidates, candidate_rank) in enumerate(tails):
                for block in split_row_blocks(len(rows), candidates.shape[1]):
                    values = scaled[block] @ candidates
                    interval[block, end] = (-1) ** end * _interpolate_order_statistic(values, candidate_rank)
        else:
            for block in split_row_blocks(len(rows), draw_count):
                interval[block] = compute_interval(scaled[block] @ draws, ci_prob)
        sd = np.sqrt(squares / draw_count + _scale_noise_variance(noise_variance, row_scales))
        return np.column_stack([mean, sd, mean[:, None] + unit * interval])

    return summarize_rows
