"""Moves of half-Cauchy local scales with their coefficients integrated out, and of the global scale."""

import math

import numpy as np

from bayeslsq.jit import compile_borrowing, compile_inline, compile_kernel
from bayeslsq.kernels.mixtures.horseshoe import sample_horseshoe_variances
from bayeslsq.kernels.scale_updates import compute_log_prior_change
from bayeslsq.kernels.slice_sampling import open_slice, reduce_slice
from bayeslsq.kernels.state import ChainState, Target, compute_block_scale
from bayeslsq.kernels.vector_operations import add_scaled, compute_dot
from bayeslsq.types import Array, Indices

_PRODUCT_LENGTH = 64  # factors multiplied before a logarithm. `_SLICE_WIDTH` keeps the product in range.
_SLICE_WIDTH = 4.0
_MIN_INFORMATION = 1e-100  # an all-zero column has none


@compile_inline
def refresh_local_variances(
    rng: np.random.Generator, target: Target, state: ChainState, scratch_buffer: Array
) -> None:
    """Draw the half-Cauchy local scales given theta, which the caller may have moved by a mode jump."""
    for b in range(len(target.blocks)):
        block = target.blocks[b]
        if block.has_local_scales:
            scale, indices = (
                compute_block_scale(block, state.sigma[0], state.tau[b]),
                slice(block.start, block.stop),
            )
            sample_horseshoe_variances(
                rng, state.theta[indices], scale, state.variances[indices], scratch_buffer
            )


@compile_inline
def update_local_variance(
    variance: float, information: float, z_squared: float, cauchy: float, u: float
) -> float:
    """Return the next latent variance of one coefficient, by an independence Metropolis move.

    Given the rest, the data estimate the coefficient with squared z-score `z_squared`, and with precision
    `information` in units of the block's scale. The proposal is the half-Cauchy prior, or else a half-Cauchy
    at the scale of that estimate. `cauchy` and `u` are standard Cauchy and uniform variates.
    """
    signal_variance = max(z_squared, 1.0) / information
    signal_scale = math.sqrt(signal_variance)
    # A cheap approximation of the odds that the coefficient is a signal. Any value gives a valid move.
    odds = 0.3 * (1 + min(z_squared, 500.0) / 32) ** 16 / (signal_scale * (1 + 0.2 * z_squared))
    weight = min(max(odds / (1 + odds), 0.03), 0.9)
    is_signal = u < weight
    proposal = cauchy * cauchy * (signal_variance if is_signal else 1.0)
    u = u / weight if is_signal else (u - weight) / (1 - weight)
    # The proposal density over the prior, at both values.
    old_ratio = 1 - weight + weight * signal_scale * (1 + variance) / (signal_variance + variance)
    new_ratio = 1 - weight + weight * signal_scale * (1 + proposal) / (signal_variance + proposal)
    old_shrinkage, new_shrinkage = 1 / (1 + information * variance), 1 / (1 + information * proposal)
    squared_gain = new_shrinkage * math.exp(min(z_squared * (old_shrinkage - new_shrinkage), 600.0))
    is_accepted = (u * new_ratio) ** 2 * old_shrinkage < old_ratio**2 * squared_gain
    return proposal if is_accepted and proposal > 0 else variance


@compile_inline
def update_local_penalty(
    rng: np.random.Generator,
    state: ChainState,
    j: int,
    square: float,
    linear_term: float,
    normals: Array,
    penalties: Array,
) -> None:
    """Move coefficient j's local scale, given a likelihood of precision `square` and this linear term."""
    variance, square = state.variances[j], max(square, _MIN_INFORMATION)
    unit_penalty, z_squared = penalties[j] * variance, (linear_term / state.sigma[0]) ** 2 / square
    cauchy = normals[3 * j + 1] / normals[3 * j + 2]
    state.variances[j] = update_local_variance(
        variance, square / unit_penalty, z_squared, cauchy, rng.random()
    )
    penalties[j] = unit_penalty / state.variances[j]


@compile_borrowing
def select_small_coefficients(
    rng: np.random.Generator,
    target: Target,
    state: ChainState,
    b: int,
    squares: Array,
    weights: Array,
    is_small: Array,
) -> None:
    """Draw the auxiliary indicators `is_small` for block b, and set the `weights` of their density.

    A coefficient is small with probability 1 / (1 + x), for x its prior variance over its sampling variance.
    """
    for j in range(target.blocks[b].start, target.blocks[b].stop):
        x = squares[j] * state.tau[b] ** 2 * state.variances[j]
        if rng.random() * (1 + x) < 1:
            is_small[j], weights[j] = 1.0, x / (1 + x)
        else:
            is_small[j], weights[j] = 0.0, 1 / (1 + state.variances[j])


@compile_kernel
def apply_global_factor(
    rng: np.random.Generator,
    target: Target,
    state: ChainState,
    b: int,
    square: float,
    cross: float,
    weights: Array,
    is_small: Array,
) -> float:
    """Multiply block b's tau and its small coefficients by a random factor, and return it.

    tau is tightly constrained given either all the coefficients or all their ratios to tau, and only weakly
    given this mixed parameterization. `square` and `cross` are the products of the small coefficients' fit
    with itself and with the residual, over sigma**2.
    """
    block, tau = target.blocks[b], state.tau[b]
    start, stop, large_count = np.intp(block.start), np.intp(block.stop), 0.0
    for j in range(start, stop):
        large_count += 1 - is_small[j]
    threshold, low, high, step = open_slice(rng, _SLICE_WIDTH)
    while step != 0:
        factor = math.exp(step)
        change = (factor - 1) * (cross - (factor - 1) * square / 2) + large_count * step
        for first in range(start, stop, _PRODUCT_LENGTH):
            product, chunk = 1.0, weights[first : min(first + _PRODUCT_LENGTH, stop)]
            for j in range(len(chunk)):
                product *= 1 + (factor * factor - 1) * chunk[j]
            change -= math.log(product)
        if change + compute_log_prior_change(block.tau_prior, tau, factor, step) > threshold:
            state.tau[b] *= factor
            for j in range(start, stop):
                state.theta[j] *= factor if is_small[j] else 1.0
                state.variances[j] /= 1.0 if is_small[j] else factor * factor
            return factor
        low, high, step = reduce_slice(rng, low, high, step)
    return 1.0


@compile_inline
def update_global_scale(
    rng: np.random.Generator,
    target: Target,
    state: ChainState,
    b: int,
    columns: Array,
    lengths: Indices,
    squares: Array,
    residual: Array,
    fitted: Array,
    weights: Array,
    is_small: Array,
) -> None:
    """Move block b's tau, with its small coefficients following, and keep `residual` current."""
    select_small_coefficients(rng, target, state, b, squares, weights, is_small)
    fitted[:] = 0.0
    for j in range(target.blocks[b].start, target.blocks[b].stop):
        if is_small[j]:
            add_scaled(fitted, state.theta[j], columns[j], lengths[j])
    square = compute_dot(fitted, fitted, len(fitted)) / state.sigma[0] ** 2
    cross = compute_dot(fitted, residual, len(fitted)) / state.sigma[0] ** 2
    factor = apply_global_factor(rng, target, state, b, square, cross, weights, is_small)
    add_scaled(residual, 1 - factor, fitted, len(fitted))
