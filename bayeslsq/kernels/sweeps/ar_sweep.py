"""The sweep for AR errors with learned coefficients. It costs p**3.

The angles, arctanh of the partial autocorrelations, move one at a time, with the last coefficients or all of
them integrated out. Sigma moves with each, so as to hold the innovations' standard deviation, which the data
determine. The coefficients are then drawn jointly.

Where an angle's posterior is nearly normal, most moves are independent proposals from a logistic
approximation. The others are slice moves, which need no approximation.
"""

import math
from typing import NamedTuple

import numpy as np

from bayeslsq.jit import compile_borrowing, compile_kernel
from bayeslsq.kernels.gram_update import compute_log_evidence, refresh_variances, update_coefficients
from bayeslsq.kernels.mixtures.protocol import Mixtures
from bayeslsq.kernels.scale_updates import compute_sigma_prior_change
from bayeslsq.kernels.series_gram import SeriesRows, fill_gram
from bayeslsq.kernels.slice_sampling import open_slice, reduce_slice
from bayeslsq.kernels.state import ChainState, DrawBuffer, Target, compute_block_scale, record_draw
from bayeslsq.kernels.vector_operations import compute_dot
from bayeslsq.types import Array

# The fraction of the slice moves that search an angle's whole range, and their number of proposals.
_GLOBAL_MOVE_FRACTION, _GLOBAL_PROPOSAL_COUNT = 0.1, 16
_MAX_SLICE_WIDTH = 8.0


class AngleMoves(NamedTuple):
    """The tuning of the moves of the angles."""

    centers: Array  # of the posterior, by lag
    sds: Array
    slice_fraction: float
    first_collapsed: int  # the coefficients from this one on are integrated out: all, or only flat ones
    max_angle: float


@compile_borrowing
def _center_rows(rows: SeriesRows, step: Array, centered: SeriesRows) -> None:
    """Make the last column of `centered` the residual after `step`. Of the products, set the last row."""
    k = len(step)
    for pair in range(len(rows.products)):
        product, last = rows.products[pair], centered.products[pair, k]
        for j in range(k):
            last[j] = product[k, j] - compute_dot(product[j], step, k)
        last[k] = product[k, k] - compute_dot(product[k], step, k) - compute_dot(last, step, k)
    for i in range(len(rows.segment_rows)):
        centered.segment_rows[i, k] = rows.segment_rows[i, k] - compute_dot(rows.segment_rows[i], step, k)


@compile_borrowing
def _compute_log_prior(target: Target, state: ChainState, sigma: float) -> float:
    """Return the log density of the blocks whose scale follows sigma, given their latent variances."""
    total = 0.0
    for b in range(len(state.tau)):
        block = target.blocks[b]
        if block.sigma_power and not block.learns_tau:
            scale, squares = compute_block_scale(block, sigma, state.tau[b]), 0.0
            for j in range(block.start, block.stop):
                squares += state.theta[j] ** 2 / state.variances[j]
            total -= (block.stop - block.start) * math.log(scale) + squares / (2 * scale**2)
    return total


@compile_borrowing
def _propose_logistic(
    rng: np.random.Generator, angle: float, center: float, sd: float
) -> tuple[float, float]:
    """Return the threshold for the change in log density, and the step to an independent proposal."""
    scale, u = 0.6 * sd, rng.random()
    distance = abs(angle - center) / scale
    threshold = math.log(rng.random() * u * (1 - u) * (1 + math.exp(-distance)) ** 2) + distance
    return threshold, center + scale * math.log(u / (1 - u)) - angle


@compile_kernel
def _update_angles(
    rng: np.random.Generator,
    target: Target,
    rows: SeriesRows,
    moves: AngleMoves,
    is_initial_warmup: bool,
    state: ChainState,
    pacf: Array,
    innovations: Array,
    gram: Array,
) -> None:
    """Move each angle in turn, with sigma and each learned tau, and keep `pacf` current."""
    tau, first, origin = state.tau, moves.first_collapsed, state.theta[moves.first_collapsed :]
    new_tau = np.empty(0 if first else len(tau))  # without blocks, the collapsed coefficients are flat
    current = 0.0  # the log likelihood
    for move in range(len(pacf) + 1):  # move 0 only evaluates the current point
        lag = max(move - 1, 0)
        angle, sigma, is_slice_move = state.extra[lag], state.sigma[0], rng.random() < moves.slice_fraction
        threshold, low, high, step, global_count = -math.inf, 0.0, 0.0, 0.0, 0
        if move and not is_slice_move:
            threshold, step = _propose_logistic(rng, angle, moves.centers[lag], moves.sds[lag])
        elif move:
            threshold, low, high, step = open_slice(rng, min(8 * moves.sds[lag], _MAX_SLICE_WIDTH))
            # To reach any other mode, some moves propose over the whole range before they shrink it.
            if is_initial_warmup or rng.random() < _GLOBAL_MOVE_FRACTION:
                low, high, global_count = (
                    -moves.max_angle - angle,
                    moves.max_angle - angle,
                    _GLOBAL_PROPOSAL_COUNT,
                )
        while True:
            if global_count:
                step, global_count = low + (high - low) * rng.random(), global_count - 1
            if abs(angle + step) < moves.max_angle or move == 0:
                sigma_factor = math.cosh(angle + step) / math.cosh(angle) if move else 1.0
                log_factor = math.log(sigma_factor)
                prior_change = -2 * log_factor  # each partial autocorrelation is uniform
                if target.learns_sigma:
                    prior_change += compute_sigma_prior_change(target, sigma, tau, sigma_factor, log_factor)
                else:
                    sigma_factor = 1.0
                for b in range(len(new_tau)):
                    new_tau[b] = tau[b] / sigma_factor if target.blocks[b].learns_tau else tau[b]
                pacf[lag], new_sigma = math.tanh(angle + step), sigma * sigma_factor
                proposed = -fill_gram(rows, pacf, innovations, gram) / 2
                proposed += compute_log_evidence(
                    target, gram, origin, state.variances, new_sigma, new_tau, gram
                )
                if first:
                    proposed += _compute_log_prior(target, state, new_sigma)
                if move == 0 or proposed + prior_change > current + threshold:
                    current, state.extra[lag], state.sigma[0] = proposed, angle + step, new_sigma
                    for b in range(len(tau)):
                        tau[b] /= sigma_factor if target.blocks[b].learns_tau else 1.0
                    break
            if is_slice_move and not global_count:
                low, high, step = reduce_slice(rng, low, high, step)
            if step == 0 or not is_slice_move:
                pacf[lag] = math.tanh(angle)
                break


@compile_kernel
def run_sweeps(
    rng: np.random.Generator,
    target: Target,
    mixtures: Mixtures,
    rows: SeriesRows,
    centered: SeriesRows,
    origin: Array,
    moves: AngleMoves,
    is_initial_warmup: bool,
    state: ChainState,
    thin: int,
    draws: DrawBuffer,
) -> int:
    """Fill `draws`, one row every `thin` sweeps, and return the number of nearly singular factorizations.

    The last column of `rows` is the residual at `origin`. `centered` is the chain's copy of them.
    """
    theta, k, row_count, inaccurate_count = state.theta, len(state.theta), 0, 0
    for length in rows.lengths:
        row_count += length
    width, step, pacf = k + 1 - moves.first_collapsed, np.empty(k), np.empty(len(state.extra))
    innovations, gram = np.empty((row_count, k + 1)), np.empty((k + 1, k + 1))
    collapsed_innovations, collapsed_gram = np.empty((row_count, width)), np.empty((width, width))
    for lag in range(len(pacf)):
        pacf[lag] = math.tanh(state.extra[lag])
    refresh_variances(rng, target, mixtures, state)
    for sweep in range(len(draws.sigma) * thin):
        for j in range(k):
            step[j] = theta[j] - origin[j]
        _center_rows(rows, step, centered)
        _update_angles(
            rng,
            target,
            centered,
            moves,
            is_initial_warmup,
            state,
            pacf,
            collapsed_innovations,
            collapsed_gram,
        )
        fill_gram(centered, pacf, innovations, gram)
        inaccurate_count += update_coefficients(rng, target, mixtures, gram, theta, is_initial_warmup, state)
        if (sweep + 1) % thin == 0:
            record_draw(draws, sweep // thin, state)
    return inaccurate_count
