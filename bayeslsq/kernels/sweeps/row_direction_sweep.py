"""The sweep for Student-t, quantile and `sigma_formula` noise with many more rows than columns. It costs n p.

The coefficients move as in `direction_sweep`, with every latent variable of the rows integrated out.
"""

import math

import numpy as np

from bayeslsq.jit import compile_borrowing, compile_inline, compile_kernel
from bayeslsq.kernels.mixtures.protocol import Mixtures, update_variances
from bayeslsq.kernels.noise.parameter_updates import update_noise
from bayeslsq.kernels.noise.row_loss import (
    NoiseSystem,
    compute_row_loss,
    fill_inverse_scales,
    get_nu,
)
from bayeslsq.kernels.scale_updates import compute_log_prior_change, update_scales
from bayeslsq.kernels.slice_sampling import open_direction_move, open_slice, reduce_slice
from bayeslsq.kernels.state import ChainState, DrawBuffer, Target, fill_prior_terms, record_draw
from bayeslsq.kernels.sweeps.direction_sweep import (
    DirectionSystem,
    approximate_conditional,
    compute_prior_change,
)
from bayeslsq.kernels.vector_operations import add_scaled, set_residual
from bayeslsq.types import Array

_MIN_COLUMNS_FOR_REPEAT = 12  # from here a second update of the noise is cheap beside the coefficients'


@compile_borrowing
def _shift_errors(noise: NoiseSystem, errors: Array, step: float, image: Array, factors: Array) -> None:
    """Update `errors` in place for a change of step * image in the fit. Most proposals are accepted."""
    if len(noise.scale_columns):
        for i in range(len(errors)):
            errors[i] -= step * image[i] * factors[i]
    else:
        add_scaled(errors, -step, image, len(errors))


@compile_inline
def _rescale_block(
    rng: np.random.Generator,
    target: Target,
    noise: NoiseSystem,
    state: ChainState,
    b: int,
    columns: Array,
    errors: Array,
    factors: Array,
    fitted: Array,
) -> None:
    """Multiply block b's tau and coefficients by one factor, which moves along their funnel."""
    block, sigma, nu = target.blocks[b], state.sigma[0], get_nu(noise, state)
    fitted[:] = 0.0
    for j in range(block.start, block.stop):
        add_scaled(fitted, state.theta[j], columns[j], len(fitted))
    loss = compute_row_loss(noise.loss, noise.tilt, errors, sigma, nu)
    threshold, low, high, step = open_slice(rng, 4.0)
    factor = 1.0
    while True:
        _shift_errors(noise, errors, math.exp(step) - factor, fitted, factors)
        factor = math.exp(step)
        change = loss - compute_row_loss(noise.loss, noise.tilt, errors, sigma, nu)
        if (
            step == 0
            or change + compute_log_prior_change(block.tau_prior, state.tau[b], factor, step) > threshold
        ):
            break
        low, high, step = reduce_slice(rng, low, high, step)
    state.tau[b] *= factor
    for j in range(block.start, block.stop):
        state.theta[j] *= factor


@compile_kernel
def run_sweeps(
    rng: np.random.Generator,
    target: Target,
    mixtures: Mixtures,
    system: DirectionSystem,
    noise: NoiseSystem,
    is_initial_warmup: bool,
    state: ChainState,
    thin: int,
    draws: DrawBuffer,
) -> None:
    """Fill `draws`, one row every `thin` sweeps. `target.learns_sigma` must be false: `noise` moves sigma."""
    (p, n), theta, blocks = system.columns.shape, state.theta, target.blocks
    penalized_count = np.intp(blocks[-1].stop) if len(blocks) else 0
    l1, l2, inverse_squares = np.zeros(penalized_count), np.zeros(penalized_count), np.empty(len(blocks))
    errors, fitted, factors, scratch_buffer = np.empty(n), np.empty(n), np.empty(n), np.empty((2, n))
    variance_buffer = np.empty(p)
    for sweep in range(len(draws.sigma) * thin):
        if sweep % 128 == 0 or is_initial_warmup:
            set_residual(errors, system.y, system.columns, theta)
            fill_inverse_scales(noise.scale_columns, state.extra, factors)
            for i in range(n):
                errors[i] *= factors[i]
        sigma, nu = state.sigma[0], get_nu(noise, state)
        update_variances(mixtures, rng, blocks, sigma, state.tau, theta, state.variances, variance_buffer)
        fill_prior_terms(blocks, state, l1, l2, inverse_squares)
        loss = compute_row_loss(noise.loss, noise.tilt, errors, sigma, nu)
        for d in range(p):
            sd, position = approximate_conditional(system, d, theta, sigma, inverse_squares)
            is_slice_move = rng.random() < system.slice_fraction
            threshold, low, high, step = open_direction_move(rng, is_slice_move, is_initial_warmup, position)
            applied_step = 0.0
            while True:  # a step of 0 restores the errors, and ends the move
                _shift_errors(noise, errors, (step - applied_step) * sd, system.images[d], factors)
                if step == 0:
                    break
                applied_step, new_loss = step, compute_row_loss(noise.loss, noise.tilt, errors, sigma, nu)
                if (
                    loss - new_loss + compute_prior_change(theta, step * sd, system.directions[d], l1, l2)
                    > threshold
                ):
                    add_scaled(theta, step * sd, system.directions[d], p)
                    loss = new_loss
                    break
                low, high, step = reduce_slice(rng, low, high, step) if is_slice_move else (low, high, 0.0)

        for _ in range(1 if p < _MIN_COLUMNS_FOR_REPEAT else 2):  # one slice move is autocorrelated
            update_noise(rng, target, noise, is_initial_warmup, state, errors, factors, scratch_buffer)
        update_scales(rng, target, state, 0.0, is_initial_warmup)
        for b in range(len(blocks)):
            if blocks[b].has_funnel:
                _rescale_block(rng, target, noise, state, b, system.columns, errors, factors, fitted)
        if (sweep + 1) % thin == 0:
            record_draw(draws, sweep // thin, state)
