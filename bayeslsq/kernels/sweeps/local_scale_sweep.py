"""The sweep for half-Cauchy local scales under normal noise, tall or wide. It costs min(n, p) p.

Given its local scale a coefficient near zero cannot leave, and the reverse. So each local scale moves with
its coefficient integrated out. Correlated columns form groups, within which all the coefficients are
integrated
out, so that a signal can pass from one column to another.
"""

import math
from typing import NamedTuple

import numpy as np

from bayeslsq.jit import compile_kernel
from bayeslsq.kernels.local_scale_updates import (
    refresh_local_variances,
    update_global_scale,
    update_local_penalty,
)
from bayeslsq.kernels.mixtures.protocol import Mixtures, update_variances
from bayeslsq.kernels.scale_updates import rescale_block, update_scales
from bayeslsq.kernels.state import (
    ChainState,
    DrawBuffer,
    Target,
    fill_penalties,
    record_draw,
)
from bayeslsq.kernels.vector_operations import add_scaled, compute_dot, set_residual
from bayeslsq.kernels.ziggurat import fill_normal
from bayeslsq.types import Array, Indices, Mask


class LocalScaleSystem(NamedTuple):
    """A least-squares system, and a partition of its columns into single ones and groups."""

    columns: Array  # columns[j] is column j
    lengths: Indices  # the entries of column j from lengths[j] on are zero
    y: Array
    squares: Array
    has_local_scale: Mask  # by column
    single_indices: Indices
    group_indices: Indices  # one row per group, with group_sizes[g] entries in use
    group_sizes: Indices
    group_grams: Array


@compile_kernel
def _update_group(
    rng: np.random.Generator,
    system: LocalScaleSystem,
    g: int,
    state: ChainState,
    normals: Array,
    penalties: Array,
    residual: Array,
    workspace: Array,
) -> None:
    """Move each local scale of group g with the group's coefficients integrated out, and then draw those.

    `schur` holds the likelihood's precision for a step from theta, with its gradient in row `size`. Columns
    are eliminated from it in order, each once its prior is final, which leaves a Cholesky factorization.
    """
    indices, size, theta = system.group_indices[g], system.group_sizes[g], state.theta
    schur, cavity = workspace[0], workspace[1]
    for a in range(size):
        for c in range(a + 1):
            schur[a, c] = system.group_grams[g, a, c]
        schur[size, a] = compute_dot(system.columns[indices[a]], residual, system.lengths[indices[a]])
    for a in range(size):
        j = indices[a]
        if system.has_local_scale[j]:
            for row in range(a, size + 1):
                for c in range(a, min(row + 1, size)):
                    cavity[row, c] = schur[row, c]
            for last in range(size - 1, a, -1):
                inverse = 1 / (max(cavity[last, last], 0.0) + penalties[indices[last]])
                gradient = cavity[size, last] - penalties[indices[last]] * theta[indices[last]]
                for row in range(a, last):
                    multiplier = cavity[last, row] * inverse
                    cavity[size, row] -= multiplier * gradient
                    for c in range(a, row + 1):
                        cavity[row, c] -= multiplier * cavity[last, c]
            # A duplicate of this column can leave only rounding error.
            square = max(cavity[a, a], 1e-14 * system.squares[j])
            update_local_penalty(
                rng, state, j, square, cavity[size, a] + square * theta[j], normals, penalties
            )
        schur[a, a] = max(schur[a, a], 0.0) + penalties[j]
        schur[size, a] -= penalties[j] * theta[j]
        for row in range(a + 1, size + 1):
            multiplier = schur[row, a] / schur[a, a]
            for c in range(a + 1, min(row + 1, size)):
                schur[row, c] -= multiplier * schur[c, a]
    for a in range(size - 1, -1, -1):
        j, gradient = indices[a], schur[size, a]
        for row in range(a + 1, size):
            gradient -= schur[row, a] * cavity[size, row]
        cavity[size, a] = step = gradient / schur[a, a] + state.sigma[0] * normals[3 * j] / math.sqrt(
            schur[a, a]
        )
        theta[j] += step
        add_scaled(residual, -step, system.columns[j], system.lengths[j])


@compile_kernel
def run_sweeps(
    rng: np.random.Generator,
    target: Target,
    mixtures: Mixtures,
    system: LocalScaleSystem,
    is_initial_warmup: bool,
    state: ChainState,
    thin: int,
    draws: DrawBuffer,
) -> None:
    """Fill `draws`, one row every `thin` sweeps. `mixtures` lists the blocks without half-Cauchy scales."""
    columns, lengths, y, squares, has_local_scale, single_indices, group_indices, _, _ = system
    theta, variances, blocks, p, m = state.theta, state.variances, target.blocks, len(state.theta), len(y)
    residual, fitted, penalties, normals = np.empty(m), np.empty(m), np.empty(p), np.empty(3 * p)
    workspace = np.empty((2, group_indices.shape[1] + 1, group_indices.shape[1] + 1))
    refresh_local_variances(rng, target, state, penalties)
    for sweep in range(len(draws.sigma) * thin):
        if sweep % 256 == 0:
            set_residual(residual, y, columns, theta)
        sigma = state.sigma[0]
        update_variances(mixtures, rng, blocks, sigma, state.tau, theta, variances, penalties)
        fill_penalties(blocks, sigma, state.tau, variances, penalties)
        fill_normal(rng, normals, 3 * p)
        for j in single_indices:
            linear_term = compute_dot(columns[j], residual, lengths[j]) + squares[j] * theta[j]
            if has_local_scale[j]:
                update_local_penalty(rng, state, j, squares[j], linear_term, normals, penalties)
            inverse = 1 / (squares[j] + penalties[j])
            value = linear_term * inverse + sigma * normals[3 * j] * math.sqrt(inverse)
            add_scaled(residual, theta[j] - value, columns[j], lengths[j])
            theta[j] = value
        for g in range(len(group_indices)):
            _update_group(rng, system, g, state, normals, penalties, residual, workspace)

        update_scales(rng, target, state, compute_dot(residual, residual, m) / 2, is_initial_warmup)
        for b in range(len(blocks)):
            if blocks[b].learns_tau and has_local_scale[blocks[b].start]:
                for _ in range(3 if p <= m else 1):  # on wide data, sigma limits how far tau can move
                    update_global_scale(
                        rng, target, state, b, columns, lengths, squares, residual, fitted, penalties, normals
                    )
            elif blocks[b].has_funnel:
                fitted[:] = 0.0
                for j in range(blocks[b].start, blocks[b].stop):
                    add_scaled(fitted, theta[j], columns[j], lengths[j])
                rescale_block(rng, target, state, b, residual, fitted)
        if (sweep + 1) % thin == 0:
            record_draw(draws, sweep // thin, state)
