"""The exact likelihood of autoregressive errors, in PyTensor."""

from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt

from bayeslsq.data.reduction.ar_statistics import compute_lag_statistics
from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.noise.autoregression import Autoregression
from bayeslsq.noise.protocol import Parameters
from bayeslsq.noise.series.positions import Segments, compute_distances, find_order, find_segments
from bayeslsq.noise.series.state_space import Process, build_process, compute_transitions, observe_value
from bayeslsq.types import Indices

_MAX_UNROLLED_LEVELS = 3  # beyond this a loop compiles faster


def _build_process(cov: Autoregression, parameters: Parameters) -> Process:
    return build_process([pt.cast(value, "float64")[None] for value in cov.get_pacf(parameters)], pt.stack)


def _multiply_matrices(left: Any, right: Any) -> Any:
    """Return left @ right by elementwise operations, which compile faster than a batched product."""
    return (left[..., None] * right[..., None, :, :]).sum(axis=-2)


def _filter_segments(process: Process, segments: Segments, values: Any) -> tuple[Indices, Indices, Any, Any]:
    """Return the segments' rows, and for each the index of its segment, its prediction error and variance.

    Shorter segments repeat their last row, and those results are discarded.
    """
    depths = np.arange(segments.lengths[0])[:, None]
    rows = segments.starts + np.minimum(depths, segments.lengths - 1)
    matrices, noises = compute_transitions(process, segments.distinct_distances, _multiply_matrices)

    def advance_level(indices: Any, value: Any, mean: Any, covariance: Any) -> tuple[Any, ...]:
        matrix = matrices[indices, 0]
        predicted = _multiply_matrices(_multiply_matrices(matrix, covariance), matrix.mT) + noises[indices, 0]
        error, variance, _, new_mean, new_covariance = observe_value(
            process, _multiply_matrices(matrix, mean), predicted, value[:, None, None]
        )
        return error[:, 0, 0], variance[:, 0, 0], new_mean, new_covariance

    indices, shape = segments.get_distance_indices(rows), (len(segments.starts), process.order)
    state = [values[segments.get_anchors(process.order)][..., None], pt.zeros((*shape, process.order))]
    if len(rows) <= _MAX_UNROLLED_LEVELS:
        results = []
        for level_indices, level_rows in zip(indices, rows, strict=True):
            error, variance, *state = advance_level(level_indices, values[level_rows], *state)
            results.append((error, variance))
        errors, variances = (pt.stack(parts) for parts in zip(*results, strict=True))
    else:

        def advance_loop(*arguments: Any) -> tuple[Any, ...]:
            error, variance, mean, covariance = advance_level(*arguments)
            return (
                error,
                variance,
                pt.specify_shape(mean, (*shape, 1)),
                pt.specify_shape(covariance, (*shape, process.order)),
            )

        initial = [pt.specify_shape(state[0], (*shape, 1)), state[1]]
        errors, variances, _, _ = pytensor.scan(
            advance_loop, [pt.as_tensor(indices), values[rows]], [None, None, *initial], return_updates=False
        )
    is_used = np.nonzero(depths < segments.lengths)
    return rows[is_used], is_used[1], errors[is_used], variances[is_used]


def predict_errors(
    cov: Autoregression, positions: Indices, errors: Any, parameters: Parameters
) -> tuple[Any, Any]:
    """Return the mean and the sd over sigma of each of `errors`, given the earlier ones in its series."""
    process, order = _build_process(cov, parameters), find_order(positions)
    segments = find_segments(compute_distances(positions[order]), cov.order)
    values = errors[order]
    count = len(positions)
    padded = pt.concatenate([pt.zeros(cov.order), values])
    means = sum(process.phi[0, lag] * padded[cov.order - 1 - lag :][:count] for lag in range(cov.order))
    rows, _, segment_errors, segment_variances = _filter_segments(process, segments, values)
    means = pt.as_tensor(means)[rows].set(values[rows] - segment_errors)
    sds = pt.full(count, pt.sqrt(process.innovation_variance[0, 0, 0]))[rows].set(pt.sqrt(segment_variances))
    ranks = order if isinstance(order, slice) else np.argsort(order)
    return means[ranks], sds[ranks]


def build_reduced_terms(data: Dataset, combination: Any, parameters: Parameters) -> tuple[Any, Any]:
    """Return the whitened squares of [1 X y] @ `combination`, and the correlation's log determinant."""
    statistics = compute_lag_statistics(data)
    process = _build_process(statistics.cov, parameters)
    combination = combination[0].inc(statistics.origin @ combination)
    variance = process.innovation_variance[0, 0, 0]
    _, segment_indices, errors, variances = _filter_segments(
        process, statistics.segments, statistics.segment_rows @ combination
    )
    squares = pt.sum(errors**2 / variances)
    log_det = pt.sum(statistics.multiplicities[segment_indices] * pt.log(variances))
    if statistics.regular_count:
        current, *previous = (rows @ combination for rows in statistics.lagged)
        innovations = current - sum(process.phi[0, lag] * values for lag, values in enumerate(previous))
        squares = squares + pt.sum(innovations**2) / variance
        log_det = log_det + float(statistics.regular_count) * pt.log(variance)
    return squares, log_det
