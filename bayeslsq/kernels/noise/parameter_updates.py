"""Moves of sigma, nu and the coefficients of the log scale, given the residuals."""

import math

import numpy as np

from bayeslsq.jit import compile_inline, compile_kernel
from bayeslsq.kernels.noise.row_loss import NoiseSystem, compute_row_loss, fill_exponentials, get_nu
from bayeslsq.kernels.noise.student_t import compute_log_normalizer, compute_nu_prior_change
from bayeslsq.kernels.scale_updates import (
    compute_log_prior_change,
    compute_sigma_prior_change,
    compute_sigma_terms,
    scale_sigma,
)
from bayeslsq.kernels.slice_sampling import open_direction_move, open_slice, reduce_slice
from bayeslsq.kernels.state import ChainState, Target
from bayeslsq.kernels.vector_operations import compute_dot
from bayeslsq.types import Array

_SLICE_WIDTH = 9.0  # in posterior standard deviations


@compile_inline
def get_prior_sigma(noise: NoiseSystem, state: ChainState) -> float:
    """Return the sigma to which `Target.sigma_prior` applies."""
    return state.sigma[0] * math.exp(-compute_dot(state.extra, noise.scale_offsets, len(noise.scale_offsets)))


@compile_inline
def _move_sigma_and_nu(
    rng: np.random.Generator,
    target: Target,
    noise: NoiseSystem,
    state: ChainState,
    errors: Array,
    loss: float,
    moves_nu: bool,
    width: float,
) -> float:
    """Move sigma, or else nu with sigma in proportion to nu / (nu + 1), and return the new loss.

    Those two moves are orthogonal in the expected information. Each learned tau moves inversely with sigma.
    """
    sigma, nu, prior_sigma = state.sigma[0], get_nu(noise, state), get_prior_sigma(noise, state)
    count, linear, quadratic = compute_sigma_terms(target, state, 0.0)
    normalizer = compute_log_normalizer(nu) if moves_nu else 0.0
    threshold, low, high, step = open_slice(rng, width)
    while step != 0:
        new_nu, factor, log_factor, change = nu, math.exp(step), step, 0.0
        if moves_nu:
            new_nu = nu * factor
            factor = factor * (nu + 1) / (new_nu + 1) if noise.learns_sigma else 1.0
            log_factor = math.log(factor)
            change = compute_nu_prior_change(nu, new_nu, step)
            change += len(errors) * (compute_log_normalizer(new_nu) - normalizer)
        new_loss = compute_row_loss(noise.loss, noise.tilt, errors, sigma * factor, new_nu)
        change += loss - new_loss - count * log_factor
        change += (1 - 1 / factor) * (linear + quadratic * (1 + 1 / factor))
        if (
            change + compute_sigma_prior_change(target, prior_sigma, state.tau, factor, log_factor)
            > threshold
        ):
            scale_sigma(target, state, factor)
            if moves_nu:
                state.extra[len(state.extra) - 1] += step
            return new_loss
        low, high, step = reduce_slice(rng, low, high, step)
    return loss


@compile_kernel
def update_noise(
    rng: np.random.Generator,
    target: Target,
    noise: NoiseSystem,
    is_initial_warmup: bool,
    state: ChainState,
    errors: Array,
    factors: Array,
    scratch_buffer: Array,
) -> None:
    """Update each learned parameter of the noise, and with them `factors` and `errors`.

    `factors` are from `fill_inverse_scales`, and `errors` are the residuals times them. `scratch_buffer` has
    two rows of their length.
    """
    gamma, sigma, nu, size = state.extra, state.sigma[0], get_nu(noise, state), len(noise.scale_columns)
    multipliers, proposal = scratch_buffer[0], scratch_buffer[1]
    loss = compute_row_loss(noise.loss, noise.tilt, errors, sigma, nu)
    for j in range(size):
        sd, slope = noise.sds[j], compute_dot(noise.scale_precision[j], gamma, size) + noise.scale_sums[j]
        is_slice_move, prior_sigma = rng.random() < noise.slice_fraction, get_prior_sigma(noise, state)
        threshold, low, high, step = open_direction_move(
            rng, is_slice_move, is_initial_warmup, (gamma[j] - noise.centers[j]) / sd
        )
        while step != 0:
            shift = step * sd
            fill_exponentials(noise.scale_columns[j], -shift, noise.scale_limits[j], multipliers)
            for i in range(len(errors)):
                proposal[i] = errors[i] * multipliers[i]
            new_loss = compute_row_loss(noise.loss, noise.tilt, proposal, sigma, nu)
            change = loss - new_loss - shift * (slope + shift * noise.scale_precision[j, j] / 2)
            if noise.scale_offsets[j] != 0:
                offset = noise.scale_offsets[j] * shift
                change += compute_log_prior_change(
                    target.sigma_prior, prior_sigma, math.exp(-offset), -offset
                )
            if change > threshold:
                gamma[j], loss = gamma[j] + shift, new_loss
                for i in range(len(errors)):
                    errors[i], factors[i] = proposal[i], factors[i] * multipliers[i]
                break
            if not is_slice_move:
                break
            low, high, step = reduce_slice(rng, low, high, step)
    for moves_nu in range(0 if noise.learns_sigma else 1, 2 if noise.learns_nu else 1):
        width = 8.0 if is_initial_warmup else _SLICE_WIDTH * noise.sds[len(noise.sds) - 1 - moves_nu]
        loss = _move_sigma_and_nu(rng, target, noise, state, errors, loss, moves_nu == 1, width)
