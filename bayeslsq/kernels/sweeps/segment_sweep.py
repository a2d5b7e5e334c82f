"""The sweep for a nearly normal posterior under normal noise, by Metropolis moves. It costs p**2 / 2.

Under the approximation, u = factor @ (theta - mean) has independent normal entries of variance sigma**2.
Each move proposes a segment of u afresh. The approximation contains the exact likelihood, so the acceptance
ratio involves only the prior and its normal substitute, which are both sums over the coefficients.
The proposals of many sweeps come from one matrix product per segment.
"""

import math
from typing import NamedTuple

import numpy as np

from bayeslsq.jit import compile_borrowing, compile_inline, compile_kernel
from bayeslsq.kernels.linear_algebra import multiply_matrices
from bayeslsq.kernels.mixtures.protocol import Mixtures
from bayeslsq.kernels.scale_updates import update_scales
from bayeslsq.kernels.state import ChainState, DrawBuffer, Target, fill_prior_terms, record_draw
from bayeslsq.kernels.sweeps import coordinate_sweep
from bayeslsq.kernels.vector_operations import compute_dot
from bayeslsq.kernels.ziggurat import fill_normal
from bayeslsq.types import Array, Indices

# Each period starts with a coordinate sweep, which leaves tails that are heavier than the approximation's.
_PERIOD = 32


class NormalApproximation(NamedTuple):
    """For d = theta - mean, the residual sum of squares is rss + |u|**2 + d @ (gradient - penalties * d)."""

    mean: Array
    factor: Array  # upper triangular
    inverse_columns: Array  # the columns of its inverse
    penalties: Array
    gradient: Array
    rss: float
    bounds: Indices  # segment k is u[bounds[k]:bounds[k + 1]]


class SegmentState(NamedTuple):
    """A row of proposals for each sweep of a period. Row 0 holds the point at which the period starts."""

    normals: Array  # (row, coefficient)
    proposals: Array  # (segment, row, coefficient): the segment's part of theta - mean, at u = normals
    rows: Indices  # segment k of u is now scales[k] * normals[rows[k]]
    scales: Array


@compile_inline
def _start_period(
    rng: np.random.Generator, approximation: NormalApproximation, segments: SegmentState, theta: Array
) -> None:
    """Split `theta` into segments, and draw the proposals."""
    normals, bounds, p = segments.normals, approximation.bounds, len(theta)
    for i in range(p):
        normals[1, i] = theta[i] - approximation.mean[i]
    for i in range(p):
        normals[0, i] = compute_dot(approximation.factor[i, i:], normals[1, i:], p - i)
    for row in range(1, len(normals)):
        fill_normal(rng, normals[row], p)
    for k in range(len(segments.rows)):
        start, stop = bounds[k], bounds[k + 1]
        columns = approximation.inverse_columns[start:stop, :stop]
        multiply_matrices(normals[:, start:stop], columns, segments.proposals[k])
        segments.rows[k], segments.scales[k] = 0, 1.0


@compile_borrowing
def _update_segments(
    rng: np.random.Generator,
    approximation: NormalApproximation,
    segments: SegmentState,
    state: ChainState,
    l1: Array,
    l2: Array,
    row: int,
) -> float:
    """Accept or reject each segment's proposal in `row`, and return the residual sum of squares."""
    mean, _, _, penalties, gradient, rss, bounds = approximation
    normals, proposals, rows, scales = segments
    theta, sigma = state.theta, state.sigma[0]
    for k in range(len(rows)):
        proposal, current, scale, change = proposals[k, row], proposals[k, rows[k]], scales[k], 0.0
        for i in range(bounds[k + 1]):
            step = sigma * proposal[i] - scale * current[i]
            middle = theta[i] + step / 2
            slope = (penalties[i] * (middle - mean[i]) - gradient[i] / 2) / sigma**2 - l2[i] * middle
            change += step * slope + l1[i] * (abs(theta[i]) - abs(theta[i] + step))
        if change >= 0 or rng.random() < math.exp(change):
            rows[k], scales[k] = row, sigma
            for i in range(bounds[k + 1]):
                theta[i] += sigma * proposal[i] - scale * current[i]
        segment = normals[rows[k], bounds[k] : bounds[k + 1]]
        rss += scales[k] ** 2 * compute_dot(segment, segment, len(segment))
    for i in range(len(theta)):
        difference = theta[i] - mean[i]
        rss += difference * (gradient[i] - penalties[i] * difference)
    return rss


@compile_kernel
def run_sweeps(
    rng: np.random.Generator,
    target: Target,
    mixtures: Mixtures,
    system: coordinate_sweep.CoordinateSystem,
    approximation: NormalApproximation,
    is_initial_warmup: bool,
    state: ChainState,
    thin: int,
    draws: DrawBuffer,
) -> None:
    """Fill `draws`, one row every `thin` sweeps. Every coefficient must be in a Laplace or normal block."""
    count, p = len(approximation.bounds) - 1, len(state.theta)
    normals, proposals = np.empty((_PERIOD, p)), np.empty((count, _PERIOD, p))
    segments = SegmentState(normals, proposals, np.empty(count, np.intp), np.empty(count))
    l1, l2, inverse_squares = np.empty(p), np.empty(p), np.empty(len(target.blocks))
    one_sweep = min(thin, 1)  # numba would compile the coordinate sweep again for a literal
    for sweep in range(len(draws.sigma) * thin):
        phase, row = sweep % _PERIOD, sweep // thin
        if phase == 0:
            rows = slice(row, row + 1)
            draw = DrawBuffer(draws.theta[rows], draws.sigma[rows], draws.tau[rows], draws.extra[rows])
            coordinate_sweep.run_sweeps(
                rng, target, mixtures, system, is_initial_warmup, state, one_sweep, draw
            )
            continue
        if phase == 1:
            _start_period(rng, approximation, segments, state.theta)
        fill_prior_terms(target.blocks, state, l1, l2, inverse_squares)
        rss = _update_segments(rng, approximation, segments, state, l1, l2, phase)
        for _ in range(2):  # one slice move is autocorrelated
            update_scales(rng, target, state, rss / 2, is_initial_warmup)
        record_draw(draws, row, state)
