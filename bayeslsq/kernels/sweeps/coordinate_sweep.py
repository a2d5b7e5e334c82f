"""The sweep for normal noise where the rows outnumber the effective columns. It costs p**2.

Given the latent variances the posterior is normal. The sweep draws along each coordinate, and then along
each direction in which coordinate moves mix slowly. Both kinds of draw are over-relaxed (Adler 1981).
"""

import math
from typing import NamedTuple

import numpy as np

from bayeslsq.jit import compile_inline, compile_kernel
from bayeslsq.kernels.mixtures.protocol import Mixtures, update_variances
from bayeslsq.kernels.scale_updates import rescale_block, update_scales
from bayeslsq.kernels.state import ChainState, DrawBuffer, Target, fill_penalties, record_draw
from bayeslsq.kernels.vector_operations import add_scaled, compute_dot, set_residual
from bayeslsq.kernels.ziggurat import fill_normal
from bayeslsq.types import Array

GROUP_SIZE = 4  # coordinates that share a pass over the residual
LANE_COUNT = 16  # rows are padded to a multiple of this, so that vector loops have no remainder


class CoordinateSystem(NamedTuple):
    """An upper triangular least-squares system, padded with zeros, and the tuning of its moves."""

    columns: Array  # columns[j] is column j
    y: Array
    group_grams: Array  # the Gram matrix of each group of columns
    directions: Array
    images: Array  # directions @ columns
    squares: Array  # the sums of squares of the columns, and then of the images
    coordinate_relaxation: float
    direction_relaxation: float


@compile_inline
def _compute_padded_length(column: int, row_count: int) -> int:
    """Return the number of leading entries of a column that can be non-zero, padded."""
    return min((column + LANE_COUNT) & -LANE_COUNT, row_count)


@compile_inline
def _sweep_coordinates(columns: Array, group_grams: Array, gain: Array, move: Array, residual: Array) -> None:
    """Turn each `move[j]` into coordinate j's step, in order, and keep the residual current."""
    for group in range(len(group_grams)):
        j = GROUP_SIZE * group
        a, b, c, d, gram = columns[j], columns[j + 1], columns[j + 2], columns[j + 3], group_grams[group]
        size = _compute_padded_length(j + 3, len(residual))
        s0, s1, s2, s3 = 0.0, 0.0, 0.0, 0.0
        for i in range(size):
            s0 += a[i] * residual[i]
            s1 += b[i] * residual[i]
            s2 += c[i] * residual[i]
            s3 += d[i] * residual[i]
        s0 = move[j] + gain[j] * s0
        s1 = move[j + 1] + gain[j + 1] * (s1 - gram[1, 0] * s0)
        s2 = move[j + 2] + gain[j + 2] * (s2 - gram[2, 0] * s0 - gram[2, 1] * s1)
        s3 = move[j + 3] + gain[j + 3] * (s3 - gram[3, 0] * s0 - gram[3, 1] * s1 - gram[3, 2] * s2)
        move[j], move[j + 1], move[j + 2], move[j + 3] = s0, s1, s2, s3
        for i in range(size):
            residual[i] -= s0 * a[i] + s1 * b[i] + s2 * c[i] + s3 * d[i]


@compile_kernel
def run_sweeps(
    rng: np.random.Generator,
    target: Target,
    mixtures: Mixtures,
    system: CoordinateSystem,
    is_initial_warmup: bool,
    state: ChainState,
    thin: int,
    draws: DrawBuffer,
) -> None:
    """Fill `draws`, one row every `thin` sweeps. Every coefficient must be in a block."""
    columns, y, group_grams, directions, images, squares, relaxation, direction_relaxation = system
    theta, blocks, p, m = state.theta, target.blocks, len(state.theta), len(y)
    residual, fitted = np.empty(m), np.empty(m)
    penalty, gain, move = np.empty(p), np.zeros(len(columns)), np.zeros(len(columns))
    noise_factor, direction_noise_factor = (
        math.sqrt(1 - relaxation**2),
        math.sqrt(1 - direction_relaxation**2),
    )
    for sweep in range(len(draws.sigma) * thin):
        if sweep % 256 == 0:
            set_residual(residual, y, columns, theta)
        sigma = state.sigma[0]
        update_variances(mixtures, rng, blocks, sigma, state.tau, theta, state.variances, move)
        fill_penalties(blocks, sigma, state.tau, state.variances, penalty)
        fill_normal(rng, move, p)
        for j in range(p):
            inverse = 1 / (squares[j] + penalty[j])
            gain[j] = (1 + relaxation) * inverse
            move[j] = noise_factor * sigma * math.sqrt(inverse) * move[j] - gain[j] * penalty[j] * theta[j]
        _sweep_coordinates(columns, group_grams, gain, move, residual)
        add_scaled(theta, 1.0, move, p)

        fill_normal(rng, move, len(directions))
        for d in range(len(directions)):
            direction, image = directions[d], images[d]
            curvature, gradient = squares[p + d], compute_dot(image, residual, m)
            for j in range(p):
                weighted = penalty[j] * direction[j]
                curvature += weighted * direction[j]
                gradient -= weighted * theta[j]
            noise = direction_noise_factor * sigma * move[d]
            step = (1 + direction_relaxation) * gradient / curvature + noise / math.sqrt(curvature)
            add_scaled(theta, step, direction, p)
            add_scaled(residual, -step, image, m)

        data_loss = compute_dot(residual, residual, m) / 2
        for _ in range(1 if p < 24 else 2):  # cheap beside the sweep, and one slice move is autocorrelated
            update_scales(rng, target, state, data_loss, is_initial_warmup)
        for b in range(len(blocks)):
            if blocks[b].has_funnel:
                fitted[:] = 0.0
                for j in range(np.intp(blocks[b].start), np.intp(blocks[b].stop)):
                    add_scaled(fitted, theta[j], columns[j], _compute_padded_length(j, m))
                rescale_block(rng, target, state, b, residual, fitted)
        if (sweep + 1) % thin == 0:
            record_draw(draws, sweep // thin, state)
