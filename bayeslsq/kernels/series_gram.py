"""The Gram matrix of whitened rows under AR(p) errors. `noise.series` has the same filter in NumPy."""

import math
from typing import NamedTuple

import numpy as np

from bayeslsq.jit import compile_borrowing, compile_kernel
from bayeslsq.kernels.levinson import fill_coefficients
from bayeslsq.kernels.linear_algebra import add_outer_products
from bayeslsq.types import Array, Indices

_fill_coefficients = compile_borrowing(fill_coefficients)
_MIN_BLAS_COST = 4000  # multiplications


class SeriesRows(NamedTuple):
    """`LagStatistics` of [A b], with the regular rows as cross-products."""

    # The lag polynomial is a combination of fixed filters, with weights to_weights @ [1, -phi].
    to_weights: Array
    products: Array  # symmetric: of the rows under filters a and b <= a, plus its transpose if b < a
    regular_count: float
    segment_rows: Array
    starts: Indices
    lengths: Indices
    multiplicities: Array
    distance_indices: Indices  # of each of `segment_rows`
    distances: Indices  # 0 starts a series


@compile_borrowing
def _propagate_covariance(matrix: Array, covariance: Array, noise: Array, scratch_buffer: Array) -> None:
    """Set `covariance` to matrix covariance matrix' + noise. One step's matrix is mostly zeros."""
    order = len(matrix)
    for i in range(order):
        for j in range(order):
            scratch_buffer[j, i] = 0.0
        for m in range(order):
            for j in range(order if matrix[i, m] != 0 else 0):
                scratch_buffer[j, i] += matrix[i, m] * covariance[m, j]
    for i in range(order):
        for j in range(order):
            covariance[i, j] = noise[i, j]
        for m in range(order):
            for j in range(order if matrix[i, m] != 0 else 0):
                covariance[i, j] += matrix[i, m] * scratch_buffer[m, j]


@compile_borrowing
def _multiply_left(matrix: Array, values: Array, scratch_buffer: Array) -> None:
    """Multiply `values`, which may be `matrix`, by `matrix`."""
    order, width = values.shape
    for i in range(order):
        for j in range(width):
            scratch_buffer[i, j] = 0.0
        for m in range(order):
            for j in range(width if matrix[i, m] != 0 else 0):
                scratch_buffer[i, j] += matrix[i, m] * values[m, j]
    for i in range(order):
        for j in range(width):
            values[i, j] = scratch_buffer[i, j]


@compile_borrowing
def _fill_transitions(phi: Array, acf: Array, variance: float, distances: Indices, out: Array) -> None:
    """Set M and N of `state_space.compute_transitions` for each distance.

    `out` is 0, with two spare pairs.
    """
    order, count = len(phi), len(distances)
    for d in range(count + 1):
        if d < count and distances[d] == 0:
            for i in range(order):
                for j in range(order):
                    out[d, 1, i, j] = acf[abs(i - j)]
        else:
            out[d, 1, 0, 0] = variance
            for i in range(order):
                out[d, 0, 0, i] = phi[i]
                if i:
                    out[d, 0, i, i - 1] = 1.0
    bit = 1
    while bit < distances[-1]:
        power, power_noise, scratch_buffer = out[count, 0], out[count, 1], out[count + 1, 0]
        for d in range(count):
            if distances[d] and (distances[d] - 1) & bit:
                _multiply_left(power, out[d, 0], scratch_buffer)
                _propagate_covariance(power, out[d, 1], power_noise, scratch_buffer)
        _propagate_covariance(power, power_noise, power_noise, scratch_buffer)
        _multiply_left(power, power, scratch_buffer)
        bit *= 2


@compile_borrowing
def _filter_segments(
    rows: SeriesRows, transitions: Array, min_variance: float, means: Array, out: Array
) -> float:
    """Set `out` to the innovations of the last columns of the segments, and return their log determinant."""
    order, width, values = transitions.shape[-1], out.shape[1], rows.segment_rows
    covariances = transitions[len(rows.distances)]
    mean, covariance, first, count, log_det = means[0], covariances[0], values.shape[1] - width, 0, 0.0
    for s in range(len(rows.starts)):
        start = rows.starts[s]
        for i in range(order):
            for j in range(width):
                mean[i, j] = values[max(start - 1 - i, 0), first + j]
            for j in range(order):
                covariance[i, j] = 0.0
        for row in range(start, start + rows.lengths[s]):
            matrix, noise = (
                transitions[rows.distance_indices[row], 0],
                transitions[rows.distance_indices[row], 1],
            )
            _multiply_left(matrix, mean, means[1])
            _propagate_covariance(matrix, covariance, noise, covariances[1])
            variance = max(covariance[0, 0], min_variance)
            inverse_sd = 1 / math.sqrt(variance)
            log_det += rows.multiplicities[s] * math.log(variance)
            for j in range(width):
                out[count, j] = (values[row, first + j] - mean[0, j]) * inverse_sd
            for i in range(order - 1, -1, -1):  # row 0 changes last
                loading = covariance[i, 0] * inverse_sd
                for j in range(width):
                    mean[i, j] += loading * out[count, j]
                for j in range(order):
                    covariance[i, j] -= loading * inverse_sd * covariance[0, j]
            count += 1
    return log_det


@compile_kernel
def fill_gram(rows: SeriesRows, pacf: Array, innovations: Array, gram: Array) -> float:
    """Set the lower triangle of `gram` for its last columns, and return the correlation's log determinant.

    `innovations` is a buffer for the segments' rows, as wide as `gram`.
    """
    order, width = len(pacf), len(gram)
    vectors, first = np.empty((3, order + 1)), rows.segment_rows.shape[1] - width
    phi, acf, weights = vectors[0, :order], vectors[1, :order], vectors[2]
    variance = _fill_coefficients(pacf, phi, acf)
    for a in range(order + 1):
        weights[a] = rows.to_weights[a, 0]
        for lag in range(order):
            weights[a] -= rows.to_weights[a, lag + 1] * phi[lag]
    # Whole rows vectorize better than triangles do.
    gram[:] = 0.0
    pair, offset = 0, np.uintp(first)
    for a in range(order + 1):
        for b in range(a + 1):
            weight, product = weights[a] * weights[b] / variance, rows.products[pair]
            for i in range(np.uintp(width)):
                for j in range(np.uintp(width)):
                    gram[i, j] += weight * product[offset + i, offset + j]
            pair += 1
    transitions = np.zeros((len(rows.distances) + 2, 2, order, order))
    _fill_transitions(phi, acf, variance, rows.distances, transitions)
    log_det = _filter_segments(rows, transitions, variance, np.empty((2, order, width)), innovations)
    if innovations.size * width > _MIN_BLAS_COST:
        add_outer_products(gram, innovations, len(innovations))
    else:
        for row in range(len(innovations)):
            for i in range(width):
                for j in range(i + 1):
                    gram[i, j] += innovations[row, i] * innovations[row, j]
    return log_det + rows.regular_count * math.log(variance)
