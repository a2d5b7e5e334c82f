"""The sweep for absolute loss with many more rows than columns. It costs n p, with no latent row variances.

The posterior is close to normal, so along each of p uncorrelated directions an independent proposal from a
logistic approximation is nearly always accepted. A fraction of the moves are slice moves, which need no
approximation.
"""

import math
from typing import NamedTuple

import numpy as np

from bayeslsq.jit import compile_borrowing, compile_inline, compile_kernel
from bayeslsq.kernels.mixtures.protocol import Mixtures, update_variances
from bayeslsq.kernels.scale_updates import rescale_block, update_scales
from bayeslsq.kernels.slice_sampling import open_direction_move, reduce_slice
from bayeslsq.kernels.state import ChainState, DrawBuffer, Target, fill_prior_terms, record_draw
from bayeslsq.kernels.vector_operations import add_scaled, set_residual, sum_absolute
from bayeslsq.types import Array


class DirectionSystem(NamedTuple):
    """The rows, and a normal approximation along each direction.

    Along direction d it has precision data_precisions[d] / sigma**2 + block_precisions[d] @ scales**-2, for
    the blocks' scales, and mean linear_terms[d] / sigma**2 / precision.
    """

    columns: Array
    y: Array
    directions: Array
    images: Array  # directions @ columns
    duals: Array  # duals[d] @ theta is the position along directions[d]
    data_precisions: Array
    block_precisions: Array
    linear_terms: Array
    slice_fraction: float


@compile_inline
def _move_residual(residual: Array, step: float, image: Array, out: Array) -> float:
    """Set `out` to residual - step * image, and return its absolute loss."""
    total = 0.0
    for i in range(len(residual)):
        out[i] = residual[i] - step * image[i]
        total += abs(out[i])
    return total


@compile_borrowing
def approximate_conditional(
    system: DirectionSystem, d: int, theta: Array, sigma: float, inverse_squares: Array
) -> tuple[float, float]:
    """Return the approximate standard deviation along direction d, and theta's standardized position."""
    precision, position = system.data_precisions[d] / sigma**2, 0.0
    for b in range(len(inverse_squares)):
        precision += system.block_precisions[d, b] * inverse_squares[b]
    for j in range(len(theta)):
        position += system.duals[d, j] * theta[j]
    sd = 1 / math.sqrt(precision)
    return sd, (position - system.linear_terms[d] / sigma**2 / precision) / sd


@compile_inline
def compute_prior_change(theta: Array, step: float, direction: Array, l1: Array, l2: Array) -> float:
    """Return the change in the log prior when theta moves by step * direction."""
    change = 0.0
    for j in range(len(l1)):
        old, new = theta[j], theta[j] + step * direction[j]
        change += l1[j] * (abs(old) - abs(new)) + l2[j] * (old * old - new * new) / 2
    return change


@compile_kernel
def run_sweeps(
    rng: np.random.Generator,
    target: Target,
    mixtures: Mixtures,
    system: DirectionSystem,
    is_initial_warmup: bool,
    state: ChainState,
    thin: int,
    draws: DrawBuffer,
) -> None:
    """Fill `draws`, one row every `thin` sweeps. `mixtures` need only list the blocks of degree 2."""
    columns, y, directions, images = system[:4]
    (p, n), theta, blocks = columns.shape, state.theta, target.blocks
    penalized_count = np.intp(blocks[-1].stop) if len(blocks) else 0
    l1, l2, inverse_squares = np.zeros(penalized_count), np.zeros(penalized_count), np.empty(len(blocks))
    residuals, scratch_buffer, current, data_loss = np.empty((2, n)), np.empty(p), 0, 0.0
    for sweep in range(len(draws.sigma) * thin):
        if sweep % 256 == 0:
            set_residual(residuals[current], y, columns, theta)
            data_loss = sum_absolute(residuals[current], n)
        sigma = state.sigma[0]
        update_variances(mixtures, rng, blocks, sigma, state.tau, theta, state.variances, scratch_buffer)
        fill_prior_terms(blocks, state, l1, l2, inverse_squares)

        for d in range(p):
            sd, position = approximate_conditional(system, d, theta, sigma, inverse_squares)
            is_slice_move = rng.random() < system.slice_fraction
            threshold, low, high, step = open_direction_move(rng, is_slice_move, is_initial_warmup, position)
            while step != 0:
                new_loss = _move_residual(residuals[current], step * sd, images[d], residuals[1 - current])
                prior_change = compute_prior_change(theta, step * sd, directions[d], l1, l2)
                if (data_loss - new_loss) / sigma + prior_change > threshold:
                    add_scaled(theta, step * sd, directions[d], p)
                    data_loss, current = new_loss, 1 - current
                    break
                if not is_slice_move:
                    break
                low, high, step = reduce_slice(rng, low, high, step)

        update_scales(rng, target, state, data_loss, is_initial_warmup)
        for b in range(len(blocks)):
            if blocks[b].has_funnel:
                fitted = residuals[1 - current]
                fitted[:] = 0.0
                for j in range(blocks[b].start, blocks[b].stop):
                    add_scaled(fitted, theta[j], columns[j], n)
                rescale_block(rng, target, state, b, residuals[current], fitted)
                data_loss = sum_absolute(residuals[current], n)
        if (sweep + 1) % thin == 0:
            record_draw(draws, sweep // thin, state)
