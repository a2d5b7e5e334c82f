"""The sweep for more columns than rows. It works among the n rows, and costs n**2 p.

Given the latent variances v and with the penalized coefficients integrated out, y is normal with covariance
sigma**2 I + sum(scale[b]**2 K[b]), for K[b] = X[b] diag(v) X[b]'. So sigma and tau are drawn free of the
funnel that they form with the coefficients. Those are then drawn by correcting a draw from their prior
(Bhattacharya, Chakraborty and Mallick 2016). A latent variance for each row only reweights the rows.

The latent variance of a large coefficient mixes slowly. So a few such columns stay out of K, with the flat
ones and the small blocks of fixed scale, and these explicit coefficients get several cheap inner sweeps.
"""

import math
from typing import NamedTuple

import numpy as np

from bayeslsq.jit import compile_inline, compile_kernel
from bayeslsq.kernels.linear_algebra import (
    apply_reflections,
    factorize_matrix,
    sample_normal,
    solve_lower,
    tridiagonalize_matrix,
)
from bayeslsq.kernels.mixtures.protocol import Mixtures, update_variances
from bayeslsq.kernels.scale_updates import compute_block_penalty
from bayeslsq.kernels.state import (
    Blocks,
    ChainState,
    DrawBuffer,
    Target,
    compute_block_scale,
    fill_penalties,
    record_draw,
)
from bayeslsq.kernels.sweeps.dual_prior_draws import (
    sample_prior_fit,
    sample_reverse_correction,
    set_kernel_matrix,
    solve_tridiagonal,
)
from bayeslsq.kernels.sweeps.dual_scale_updates import (
    KernelMatrices,
    combine_matrices,
    compute_ratio,
    update_marginal_scales,
)
from bayeslsq.kernels.vector_operations import add_scaled, compute_dot, set_residual
from bayeslsq.kernels.ziggurat import fill_normal
from bayeslsq.types import Array, Indices

_BATCH_SIZE = 256  # columns scaled at a time, so that they stay in cache


class DualSystem(NamedTuple):
    """The rows, and the split of the columns into marginalized and explicit ones."""

    columns: Array
    y: Array
    marginalized: Indices  # in block order
    marginalized_bounds: Indices  # block b has marginalized[bounds[b]:bounds[b + 1]]
    explicit: Indices
    explicit_target: Target  # its blocks index `explicit`
    inner_sweep_count: int
    noise_mixtures: Mixtures
    noise_blocks: Blocks  # one block of all the rows, with scale sigma
    entry_size: float  # the root mean square of `columns`
    max_single_ratio: (
        float  # of (scale / sigma)**2, below which a kernel matrix is summed in single precision
    )


@compile_inline
def _update_explicit(
    rng: np.random.Generator,
    mixtures: Mixtures,
    system: DualSystem,
    band: Array,
    ratio: float,
    columns: Array,
    state: ChainState,
    residual: Array,
) -> None:
    """Draw the explicit coefficients, which `state` holds, and keep the rotated `residual` current."""
    (count, m), sigma, blocks = columns.shape, state.sigma[0], system.explicit_target.blocks
    solved, pivots, information = np.empty(m), np.empty(m), np.empty((count, count))
    factor, linear_terms = np.empty((count, count)), np.empty(count)
    penalties, scratch_buffer = np.zeros(count), np.empty(count)
    for e in range(count):
        add_scaled(residual, state.theta[e], columns[e], m)
    for e in range(count):
        for i in range(m):
            solved[i] = columns[e, i] / sigma**2
        solve_tridiagonal(band, ratio, solved, pivots)
        linear_terms[e] = compute_dot(solved, residual, m)
        for f in range(e + 1):
            information[e, f] = compute_dot(solved, columns[f], m)
    for _ in range(system.inner_sweep_count):
        update_variances(
            mixtures, rng, blocks, sigma, state.tau, state.theta, state.variances, scratch_buffer
        )
        fill_penalties(blocks, sigma, state.tau, state.variances, penalties)
        for e in range(count):
            for f in range(e + 1):
                factor[e, f] = information[e, f]
            factor[e, e] += penalties[e] / sigma**2
            state.theta[e] = linear_terms[e]
        factorize_matrix(factor, count)
        solve_lower(factor, state.theta)
        sample_normal(rng, factor, state.theta)
    set_residual(residual, residual, columns, state.theta)


@compile_kernel
def run_sweeps(
    rng: np.random.Generator,
    target: Target,
    mixtures: Mixtures,
    system: DualSystem,
    is_initial_warmup: bool,
    state: ChainState,
    thin: int,
    draws: DrawBuffer,
) -> int:
    """Fill `draws`, one row every `thin` sweeps, and return the number of sweeps that lost precision."""
    columns, y, marginalized, bounds, explicit, explicit_target, _, noise_mixtures, noise_blocks = system[:9]
    theta, tau, variances, blocks = state.theta, state.tau, state.variances, target.blocks
    m, count, explicit_count = len(y), len(bounds) - 1, len(explicit)
    matrices, band = np.empty((count, m, m)), np.empty((2, m))
    kernels = KernelMatrices(matrices, band, matrices[0] if count == 1 else np.empty((m, m)))
    explicit_state = ChainState(
        np.empty(explicit_count), state.sigma, tau, state.extra, np.ones(explicit_count)
    )
    explicit_columns, explicit_penalties = np.empty((explicit_count, m)), np.empty(len(blocks))
    normals, prior_fits = np.empty(len(marginalized)), np.empty((count, m))
    batch, single_batch = np.empty((_BATCH_SIZE, m)), np.empty((_BATCH_SIZE, m), dtype=np.float32)
    correction = np.empty(m if count == 1 and len(mixtures) > 0 else 0)  # for antithetic prior draws
    row_weights, row_variances, unit_tau = np.ones(m), np.ones(m), np.ones(1)
    residual, scratch_buffer = np.empty(m), np.empty(max(m, len(theta)))
    forward, inaccurate_count = np.bool_(False), 0
    for sweep in range(len(draws.sigma) * thin):
        sigma = state.sigma[0]
        has_changed = sweep == 0 or len(mixtures) + len(noise_mixtures) > 0
        update_variances(mixtures, rng, blocks, sigma, tau, theta, variances, scratch_buffer)
        if len(noise_mixtures):
            set_residual(residual, y, columns, theta)
            update_variances(
                noise_mixtures, rng, noise_blocks, sigma, unit_tau, residual, row_variances, scratch_buffer
            )
            for i in range(m):
                row_weights[i] = 1 / math.sqrt(row_variances[i])

        ratio = compute_ratio(blocks, np.intp(0), sigma, tau)
        for b in range(count * has_changed):
            indices, unit = marginalized[bounds[b] : bounds[b + 1]], system.entry_size
            if ratio < system.max_single_ratio:
                set_kernel_matrix(columns, indices, variances, row_weights, single_batch, unit, matrices[b])
            else:
                set_kernel_matrix(columns, indices, variances, row_weights, batch, unit, matrices[b])
        for e in range(explicit_count):
            explicit_state.theta[e], explicit_state.variances[e] = theta[explicit[e]], variances[explicit[e]]
            for i in range(m):
                explicit_columns[e, i] = row_weights[i] * columns[explicit[e], i]
        for i in range(m):
            residual[i] = row_weights[i] * y[i]
        set_residual(residual, residual, explicit_columns, explicit_state.theta)
        for b in range(len(blocks)):
            block = explicit_target.blocks[b]
            explicit_penalties[b] = compute_block_penalty(
                block, explicit_state.theta, explicit_state.variances
            )

        # One kernel matrix stays tridiagonal at every scale. Several are combined once their scales are
        # drawn.
        if count > 1:
            update_marginal_scales(rng, explicit_target, kernels, residual, explicit_penalties, state)
            combine_matrices(blocks, kernels, state.sigma[0], tau)
        if count > 1 or has_changed:
            tridiagonalize_matrix(kernels.combined, band[0], band[1])
        apply_reflections(kernels.combined, residual, forward)
        if len(correction):
            sample_reverse_correction(rng, band, ratio, sigma, residual, correction, scratch_buffer)
            apply_reflections(kernels.combined, correction, not forward)
            for i in range(m):
                correction[i] *= ratio * row_weights[i]
        for b in range(count):
            part, scale = slice(bounds[b], bounds[b + 1]), compute_block_scale(blocks[b], sigma, tau[b])
            sample_prior_fit(
                rng, columns, marginalized[part], state, scale, correction, normals[part], prior_fits[b]
            )
            for i in range(m):
                prior_fits[b, i] *= row_weights[i]
        if count == 1:
            update_marginal_scales(rng, explicit_target, kernels, residual, explicit_penalties, state)
        sigma = state.sigma[0]
        ratio = compute_ratio(blocks, np.intp(0), sigma, tau) if count == 1 else 1.0

        for e in range(explicit_count):
            apply_reflections(kernels.combined, explicit_columns[e], forward)
        _update_explicit(rng, mixtures, system, band, ratio, explicit_columns, explicit_state, residual)
        for e in range(explicit_count):
            theta[explicit[e]], variances[explicit[e]] = explicit_state.theta[e], explicit_state.variances[e]

        fill_normal(rng, scratch_buffer, m)
        add_scaled(residual, -sigma, scratch_buffer, m)
        for b in range(count):
            apply_reflections(kernels.combined, prior_fits[b], forward)
            add_scaled(residual, -compute_block_scale(blocks[b], sigma, tau[b]), prior_fits[b], m)
        solve_tridiagonal(band, ratio, residual, scratch_buffer)
        apply_reflections(kernels.combined, residual, not forward)
        max_diagonal, min_pivot = 0.0, math.inf
        for i in range(m):
            residual[i] *= row_weights[i]
            max_diagonal, min_pivot = max(max_diagonal, ratio * band[0, i]), min(min_pivot, scratch_buffer[i])
        inaccurate_count += not max_diagonal < 1e13 * min_pivot
        for b in range(count):
            scale = compute_block_scale(blocks[b], sigma, tau[b])
            for k in range(bounds[b], bounds[b + 1]):
                j = marginalized[k]
                shift = (scale / sigma) ** 2 * variances[j] * compute_dot(columns[j], residual, m)
                theta[j] = scale * math.sqrt(variances[j]) * normals[k] + shift
        if (sweep + 1) % thin == 0:
            record_draw(draws, sweep // thin, state)
    return inaccurate_count
