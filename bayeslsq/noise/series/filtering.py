"""Whiten, simulate, smooth and forecast autoregressive series, in time linear in the rows.

`values` have shape (sorted rows, parameters or 1, columns). Regular rows take one vectorized pass. All the
segments are filtered together, level by level.
"""

import math
from collections.abc import Iterator
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from bayeslsq.noise.series.positions import SERIES_START, Segments, join_ranges
from bayeslsq.noise.series.state_space import Process, compute_transitions, observe_value
from bayeslsq.types import Array, Indices

_MAX_LOOP_ROWS = 100  # above this, a linear filter is faster than a loop over the rows
_MIN_BATCH_SIZE, _MAX_BATCHED_CELLS = 64, 36  # parameter values and matrix cells at which einsum beats matmul


class FilterStep(NamedTuple):
    """The Kalman filter at one level. The arrays have shape (rows, parameters, ., .)."""

    rows: Indices
    error: Array
    variance: Array
    gain: Array
    mean: Array  # of the state, given these rows and the earlier ones
    covariance: Array


def _is_batched(matrices: Array) -> bool:
    return matrices.shape[-3] >= _MIN_BATCH_SIZE and math.prod(matrices.shape[-2:]) <= _MAX_BATCHED_CELLS


def _order_for_batches(matrices: Array) -> Array:
    """Return small `matrices` with the parameter axis innermost in memory, so that NumPy's loops are long."""
    if not _is_batched(matrices) or matrices.strides[-3] == matrices.itemsize:
        return matrices
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(matrices, -3, -1)), -1, -3)


def _multiply_matrices(*factors: Array) -> Array:
    """Return the product of `factors`. For small matrices, matmul's overhead far exceeds the arithmetic."""
    if not all(map(_is_batched, factors)):
        return reduce(np.matmul, factors)
    product, *others = map(_order_for_batches, factors)
    for factor in others:
        product = np.moveaxis(np.einsum("...dik,...dkj->...ijd", product, factor, order="C"), -1, -3)
    return product


def _compute_transitions(process: Process, distances: Indices) -> tuple[Array, Array]:
    matrices, noises = compute_transitions(process, distances, _multiply_matrices)
    return _order_for_batches(matrices), _order_for_batches(noises)


def filter_segments(process: Process, segments: Segments, values: Array) -> Iterator[FilterStep]:
    """Yield the filter's step at each level of `segments`."""
    matrices, noises = _compute_transitions(process, segments.distinct_distances)
    mean, covariance = values[segments.get_anchors(process.order)].swapaxes(1, 2), None
    for rows in segments.levels:
        indices = segments.get_distance_indices(rows)
        matrix, predicted = matrices[indices], noises[indices]
        if covariance is not None:
            predicted += _multiply_matrices(matrix, covariance[: len(rows)], matrix.mT)
        predicted_mean = _multiply_matrices(matrix, mean[: len(rows)])
        observed = observe_value(process, predicted_mean, predicted, values[rows, :, None])
        step = FilterStep(rows, *observed)
        mean, covariance = step.mean, step.covariance
        yield step


def _compute_regular_errors(process: Process, values: Array) -> Array:
    """Return each row's prediction error, as if it were regular."""
    errors = values * np.ones((len(process.phi), 1))
    for lag in range(1, process.order + 1):
        errors[lag:] -= process.phi[:, lag - 1, None] * values[:-lag]
    return errors


def compute_innovations(process: Process, segments: Segments, values: Array) -> tuple[Array, Array]:
    """Return the standardized prediction errors, and the log determinant of the rows' correlation."""
    innovations, floor = _compute_regular_errors(process, values), process.innovation_variance[:, 0]
    innovations /= np.sqrt(floor)
    log_det = (len(values) - segments.lengths.sum()) * np.log(floor[:, 0])
    for step in filter_segments(process, segments, values):
        innovations[step.rows] = (step.error / np.sqrt(step.variance))[:, :, 0]
        log_det += np.log(step.variance).sum(axis=0).ravel()
    return innovations, log_det


def correlate_innovations(process: Process, segments: Segments, values: Array) -> Array:
    """Invert `compute_innovations`, in place."""
    matrices = compute_transitions(process, segments.distinct_distances)[0]
    anchors = segments.get_anchors(process.order)
    steps = [
        (segments.get_distance_indices(step.rows), np.sqrt(step.variance) * step.gain)
        for step in filter_segments(process, segments, values[..., :0])
    ]
    by_start = np.argsort(segments.starts)
    for s, next_start in zip(by_start, np.append(segments.starts[by_start], len(values))[1:], strict=True):
        state, start, length = values[anchors[s]].swapaxes(0, 1), segments.starts[s], segments.lengths[s]
        for row, (indices, loadings) in enumerate(steps[:length], start):
            state = matrices[indices[s]] @ state + loadings[s] * values[row, :, None]
            values[row] = state[:, 0]
        if start + length < next_start:
            _extend_series(process, values[start + length - process.order : next_start])
    return values


def _extend_series(process: Process, values: Array) -> None:
    """Turn the innovations that follow the anchor at the start of `values` into errors."""
    order, phi = process.order, process.phi
    values[order:] *= np.sqrt(process.innovation_variance[:, 0])
    if len(phi) == 1 and len(values) > _MAX_LOOP_ROWS:
        from scipy.signal import lfilter

        values[:order] = _compute_regular_errors(process, values[:order])  # the input that reproduces them
        values[:] = lfilter([1.0], np.append(1.0, -phi[0]), values, axis=0)
        return
    coefficients = np.ascontiguousarray(phi.T[::-1, :, None])
    for row in range(order, len(values)):
        values[row] += (coefficients * values[row - order : row]).sum(axis=0)


def compute_conditionals(process: Process, segments: Segments, values: Array) -> tuple[Array, Array]:
    """Return Q values / sqrt(q) and q, for the precision Q with diagonal q.

    These are the gradient and the curvature of half the sum of the squared innovations. Within a segment,
    `score` and `information` carry those of the later rows back, as functions of the state.
    """
    is_regular = np.ones((len(values), 1, 1))
    is_regular[join_ranges(segments.starts, segments.starts + segments.lengths)] = 0
    weights = is_regular / process.innovation_variance[:, 0]
    scaled = _compute_regular_errors(process, values) * weights
    gradient, precision, order = scaled.copy(), weights.copy(), process.order
    for lag in range(1, order + 1):
        gradient[:-lag] -= process.phi[:, lag - 1, None] * scaled[lag:]
        precision[:-lag] += process.phi[:, lag - 1, None] ** 2 * weights[lag:]

    matrices = _compute_transitions(process, segments.distinct_distances)[0]
    shape = (len(segments.starts), len(process.phi), order)
    scores = _order_for_batches(np.zeros((*shape, values.shape[-1])))
    informations = _order_for_batches(np.zeros((*shape, order)))
    steps: list[Any] = [step[:4] for step in filter_segments(process, segments, values)]
    for rows, error, variance, gain in reversed(steps):
        matrix = matrices[segments.get_distance_indices(rows)]
        score = scores[: len(rows)]
        information = informations[: len(rows)]
        gradient[rows] += (error / variance + _multiply_matrices(gain.mT, score))[:, :, 0]
        precision[rows] += (1 / variance + _multiply_matrices(gain.mT, information, gain))[:, :, 0]
        predictor = matrix[..., :1, :]
        propagator = matrix - gain * predictor
        score[:] = _multiply_matrices(propagator.mT, score) - predictor.mT * error / variance
        information[:] = _multiply_matrices(propagator.mT, information, propagator)
        information += predictor.mT * predictor / variance
    has_anchor = segments.distances[segments.starts] != SERIES_START
    for lag, rows in enumerate(segments.get_anchors(order)[has_anchor].T):
        gradient[rows] += scores[has_anchor, :, lag]
        precision[rows] += informations[has_anchor, :, lag, lag, None]
    gradient /= np.sqrt(precision)
    return gradient, precision


def forecast_values(
    process: Process, distances: Indices, values: Array, series_indices: Indices, horizons: Indices
) -> tuple[Array, Array]:
    """Return the mean and the sd of values that lie `horizons` steps past the ends of their series.

    `series_indices` count the series in `distances`. The sd has shape (horizons, parameters).
    """
    starts = np.flatnonzero(distances == SERIES_START)
    lengths = np.diff(starts, append=len(values))
    by_length, shape = np.argsort(-lengths), (len(starts), len(process.phi), process.order)
    means = _order_for_batches(np.zeros((*shape, values.shape[-1])))
    covariances = _order_for_batches(np.zeros((*shape, process.order)))
    for step in filter_segments(process, Segments(starts[by_length], lengths[by_length], distances), values):
        active = by_length[: len(step.rows)]
        means[active], covariances[active] = step.mean, step.covariance
    distinct, indices = np.unique(horizons, return_inverse=True)
    matrices, noises = _compute_transitions(process, distinct)
    predictors = matrices[indices, :, :1]
    propagated = _multiply_matrices(predictors, covariances[series_indices], predictors.mT)
    variances = propagated[..., 0, 0].clip(0) + noises[indices, :, 0, 0]
    return _multiply_matrices(predictors, means[series_indices])[:, :, 0], np.sqrt(variances)
