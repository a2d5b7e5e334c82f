"""The sweep for normal noise where all but q columns, such as a large factor's, are diagonal. It costs p
q**2.

Given the scales, the q other coefficients are drawn with the diagonal ones integrated out, and then those,
which are independent given them. A half-Cauchy local scale moves with its coefficient integrated out.
"""

import math
from typing import NamedTuple

import numpy as np

from bayeslsq.jit import compile_inline, compile_kernel
from bayeslsq.kernels.linear_algebra import factorize_matrix, sample_normal, solve_lower
from bayeslsq.kernels.local_scale_updates import (
    apply_global_factor,
    refresh_local_variances,
    select_small_coefficients,
    update_local_penalty,
)
from bayeslsq.kernels.mixtures.protocol import Mixtures, update_variances
from bayeslsq.kernels.scale_updates import rescale_block, update_scales
from bayeslsq.kernels.state import ChainState, DrawBuffer, Target, fill_penalties, record_draw
from bayeslsq.kernels.vector_operations import add_scaled, compute_dot, set_residual
from bayeslsq.kernels.ziggurat import fill_normal
from bayeslsq.types import Array


class DiagonalSystem(NamedTuple):
    """A least-squares system whose first columns are diagonal."""

    values: Array  # the diagonal
    columns: Array  # the other columns, one per row
    y: Array
    squares: Array  # of all the columns


@compile_inline
def _sample_others(
    rng: np.random.Generator,
    system: DiagonalSystem,
    sigma: float,
    penalties: Array,
    workspace: Array,
    others: Array,
) -> None:
    """Draw the coefficients `others`, with the diagonal ones integrated out."""
    values, columns, y, squares = system
    size, count, m, row_weights, weighted = len(values), len(columns), len(y), workspace[0], workspace[1]
    precision = np.empty((count, count))
    for i in range(size):
        row_weights[i] = penalties[i] / (squares[i] + penalties[i])
    for e in range(count):
        for i in range(m):
            weighted[i] = row_weights[i] * columns[e, i]
        for f in range(e + 1):
            precision[e, f] = compute_dot(weighted, columns[f], m) / sigma**2
        precision[e, e] += penalties[size + e] / sigma**2
        others[e] = compute_dot(weighted, y, m) / sigma**2
    factorize_matrix(precision, count)
    solve_lower(precision, others)
    sample_normal(rng, precision, others)


@compile_inline
def _set_fitted(
    fitted: Array, system: DiagonalSystem, start: int, stop: int, theta: Array, factors: Array
) -> None:
    """Set `fitted` to the fit of coefficients `start` to `stop`, each times its entry of `factors`."""
    size = len(system.values)
    fitted[:] = 0.0
    for j in range(size if start == 0 else 0):
        fitted[j] = system.values[j] * theta[j] * factors[j]
    for j in range(max(start, size), stop):
        add_scaled(fitted, theta[j] * factors[j], system.columns[j - size], len(fitted))


@compile_kernel
def run_sweeps(
    rng: np.random.Generator,
    target: Target,
    mixtures: Mixtures,
    system: DiagonalSystem,
    is_initial_warmup: bool,
    state: ChainState,
    thin: int,
    draws: DrawBuffer,
) -> None:
    """Fill `draws`, one row every `thin` sweeps. The first block starts with all the diagonal columns.

    `mixtures` lists the blocks without half-Cauchy scales.
    """
    values, columns, y, squares = system
    theta, blocks, size, p, m = state.theta, target.blocks, len(values), len(state.theta), len(y)
    penalties, normals, weights, is_small = np.zeros(p), np.empty(3 * p), np.empty(p), np.empty(p)
    residual, workspace, ones = np.empty(m), np.ones((2, m)), np.ones(p)
    fitted = workspace[1]
    refresh_local_variances(rng, target, state, normals)
    for sweep in range(len(draws.sigma) * thin):
        sigma = state.sigma[0]
        update_variances(mixtures, rng, blocks, sigma, state.tau, theta, state.variances, normals)
        fill_penalties(blocks, sigma, state.tau, state.variances, penalties)
        _sample_others(rng, system, sigma, penalties, workspace, theta[size:])
        set_residual(residual, y, columns, theta[size:])
        if blocks[0].has_local_scales:
            fill_normal(rng, normals, 3 * size)
            for i in range(size):
                update_local_penalty(rng, state, i, squares[i], values[i] * residual[i], normals, penalties)
        fill_normal(rng, normals, size)
        for i in range(size):
            inverse = 1 / (squares[i] + penalties[i])
            theta[i] = inverse * values[i] * residual[i] + sigma * math.sqrt(inverse) * normals[i]
            residual[i] -= values[i] * theta[i]
        for b in range(len(blocks)):
            start, stop = int(np.intp(blocks[b].start)), int(np.intp(blocks[b].stop))
            for j in range(max(start, size), stop if blocks[b].has_local_scales else 0):
                fill_normal(rng, normals[3 * j :], 3)
                linear_term = compute_dot(columns[j - size], residual, m) + squares[j] * theta[j]
                update_local_penalty(rng, state, j, squares[j], linear_term, normals, penalties)
                inverse = 1 / (squares[j] + penalties[j])
                value = linear_term * inverse + sigma * math.sqrt(inverse) * normals[3 * j]
                add_scaled(residual, theta[j] - value, columns[j - size], m)
                theta[j] = value

        data_loss = compute_dot(residual, residual, m) / 2
        for _ in range(2):  # one slice move is autocorrelated
            update_scales(rng, target, state, data_loss, is_initial_warmup)
        for b in range(len(blocks)):
            block, variance = blocks[b], state.sigma[0] ** 2
            start, stop = int(np.intp(block.start)), int(np.intp(block.stop))
            if block.learns_tau and block.has_local_scales:
                for _ in range(3):
                    select_small_coefficients(rng, target, state, b, squares, weights, is_small)
                    _set_fitted(fitted, system, start, stop, theta, is_small)
                    square, cross = (
                        compute_dot(fitted, fitted, m) / variance,
                        compute_dot(fitted, residual, m) / variance,
                    )
                    factor = apply_global_factor(rng, target, state, b, square, cross, weights, is_small)
                    add_scaled(residual, 1 - factor, fitted, m)
            elif block.has_funnel:
                _set_fitted(fitted, system, start, stop, theta, ones)
                rescale_block(rng, target, state, b, residual, fitted)
        if (sweep + 1) % thin == 0:
            record_draw(draws, sweep // thin, state)
