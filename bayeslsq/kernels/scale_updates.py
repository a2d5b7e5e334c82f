"""Slice moves of sigma and of each block's tau, given the coefficients."""

import math
from typing import Any

import numpy as np

from bayeslsq.jit import compile_borrowing
from bayeslsq.kernels.scale_density import compute_log_factor
from bayeslsq.kernels.slice_sampling import open_slice, reduce_slice
from bayeslsq.kernels.state import ChainState, Target, compute_block_scale
from bayeslsq.kernels.vector_operations import add_scaled, compute_dot, compute_power, sum_absolute
from bayeslsq.types import Array

_compute_log_factor = compile_borrowing(compute_log_factor)


@compile_borrowing
def compute_log_scale_prior(prior: Any, value: float, log_value: float) -> float:
    """Return the log density of `log_value`, up to a constant."""
    return _compute_log_factor(prior, value * value) + (prior.power + 1) * log_value


@compile_borrowing
def compute_log_prior_change(prior: Any, value: float, factor: float, log_factor: float) -> float:
    """Return the change in the log density of log(value) when `value` is multiplied by `factor`."""
    change = _compute_log_factor(prior, (value * factor) ** 2) - _compute_log_factor(prior, value * value)
    return change + (prior.power + 1) * log_factor


@compile_borrowing
def compute_sigma_prior_change(
    target: Target, sigma: float, tau: Array, factor: float, log_factor: float
) -> float:
    """Return the log priors' change when sigma is multiplied by `factor` and each learned tau divided."""
    change = compute_log_prior_change(target.sigma_prior, sigma, factor, log_factor)
    for b in range(len(tau)):
        if target.blocks[b].learns_tau:
            change += compute_log_prior_change(target.blocks[b].tau_prior, tau[b], 1 / factor, -log_factor)
    return change


@compile_borrowing
def compute_block_penalty(block: Any, theta: Array, variances: Array) -> float:
    """Return minus the log prior of a block's coefficients at scale 1, up to a constant."""
    total = 0.0
    if block.degree == 1:
        for j in range(block.start, block.stop):
            total += abs(theta[j])
        return total
    for j in range(block.start, block.stop):
        total += theta[j] * theta[j] / variances[j]
    return total / 2


@compile_borrowing
def _evaluate_polynomial_change(factor: float, terms: tuple[float, float, float, float]) -> float:
    """Return the change in -terms . (1 / x**2, 1 / x, x, x**2) from x = 1 to x = `factor`."""
    inverse = 1 / factor
    return (factor - 1) * (
        (terms[0] * (inverse + 1) + terms[1]) * inverse - terms[2] - terms[3] * (factor + 1)
    )


@compile_borrowing
def _compute_slice_width(information: float, is_initial_warmup: bool) -> float:
    """Return about 12 posterior standard deviations, or the maximum during the initial warm-up."""
    return 8.0 if is_initial_warmup else min(8.0, 12 / math.sqrt(information))


@compile_borrowing
def _sample_tau_factor(
    rng: np.random.Generator,
    prior: Any,
    tau: float,
    count: float,
    terms: tuple[float, float, float, float],
    width: float,
) -> float:
    """Draw a factor x for `tau`, whose log likelihood is -count log(x) plus the polynomial in `terms`."""
    threshold, low, high, step = open_slice(rng, width)
    while step != 0:
        factor = math.exp(step)
        change = _evaluate_polynomial_change(factor, terms) - count * step
        if change + compute_log_prior_change(prior, tau, factor, step) > threshold:
            return factor
        low, high, step = reduce_slice(rng, low, high, step)
    return 1.0


@compile_borrowing
def compute_sigma_terms(target: Target, state: ChainState, data_loss: float) -> tuple[float, float, float]:
    """Return a, b and c, such that multiplying sigma by x gives the density x**-a exp(-b / x - c / x**2).

    That covers the likelihood, whose loss at sigma = 1 is `data_loss`, and the blocks with a fixed tau.
    """
    sigma, tau, count = state.sigma[0], state.tau, target.row_count
    data_loss /= compute_power(sigma, target.noise_degree)
    linear, quadratic = (data_loss, 0.0) if target.noise_degree == 1 else (0.0, data_loss)
    for b in range(len(tau)):
        block = target.blocks[b]
        if block.sigma_power and not block.learns_tau:
            penalty = compute_block_penalty(block, state.theta, state.variances)
            penalty /= compute_power(compute_block_scale(block, sigma, tau[b]), block.degree)
            count += block.sigma_power * float(block.stop - block.start)
            if block.sigma_power * block.degree == 1:
                linear += penalty
            else:
                quadratic += penalty
    return count, linear, quadratic


@compile_borrowing
def compute_sigma_change(
    target: Target, state: ChainState, terms: tuple[float, float, float], factor: float, log_factor: float
) -> float:
    """Return the change in log density under `scale_sigma`, given the result of `compute_sigma_terms`."""
    change = _evaluate_polynomial_change(factor, (terms[2], terms[1], 0.0, 0.0)) - terms[0] * log_factor
    return change + compute_sigma_prior_change(target, state.sigma[0], state.tau, factor, log_factor)


@compile_borrowing
def scale_sigma(target: Target, state: ChainState, factor: float) -> None:
    """Multiply sigma by `factor` and divide each learned tau: its block's scale barely depends on sigma."""
    state.sigma[0] *= factor
    for b in range(len(state.tau)):
        state.tau[b] /= factor if target.blocks[b].learns_tau else 1.0


@compile_borrowing
def _update_sigma(
    rng: np.random.Generator, target: Target, state: ChainState, data_loss: float, is_initial_warmup: bool
) -> None:
    terms = compute_sigma_terms(target, state, data_loss)
    width = _compute_slice_width(target.noise_degree * terms[0] + 1, is_initial_warmup)
    threshold, low, high, step = open_slice(rng, width)
    while step != 0:
        factor = math.exp(step)
        if compute_sigma_change(target, state, terms, factor, step) > threshold:
            scale_sigma(target, state, factor)
            return
        low, high, step = reduce_slice(rng, low, high, step)


@compile_borrowing
def update_scales(
    rng: np.random.Generator, target: Target, state: ChainState, data_loss: float, is_initial_warmup: bool
) -> None:
    """Draw sigma and each learned tau. `data_loss` is minus the log likelihood at sigma = 1."""
    if target.learns_sigma:
        _update_sigma(rng, target, state, data_loss, is_initial_warmup)
    for b in range(len(state.tau)):
        block, tau = target.blocks[b], state.tau[b]
        if block.learns_tau:
            penalty = compute_block_penalty(block, state.theta, state.variances)
            penalty /= compute_power(compute_block_scale(block, state.sigma[0], tau), block.degree)
            terms = (0.0, penalty, 0.0, 0.0) if block.degree == 1 else (penalty, 0.0, 0.0, 0.0)
            count = float(block.stop - block.start)
            width = _compute_slice_width(block.degree * count, is_initial_warmup)
            state.tau[b] *= _sample_tau_factor(rng, block.tau_prior, tau, count, terms, width)


@compile_borrowing
def sample_rescaling_factor(
    rng: np.random.Generator, block: Any, tau: float, square: float, cross: float
) -> float:
    """Draw a factor for a block's tau and coefficients, under normal noise.

    `square` and `cross` are the products of the block's fit with itself and with the residual, over sigma**2.
    """
    return _sample_tau_factor(rng, block.tau_prior, tau, 0.0, (0.0, 0.0, -square - cross, square / 2), 4.0)


@compile_borrowing
def rescale_block(
    rng: np.random.Generator, target: Target, state: ChainState, b: int, residual: Array, fitted: Array
) -> None:
    """Multiply block b's tau and coefficients by one factor. `fitted` is the block's part of the fit.

    Where the data are weak, tau and the coefficients form a funnel, and this moves along it.
    """
    block, size, sigma, tau = target.blocks[b], len(residual), state.sigma[0], state.tau[b]
    if target.noise_degree == 1:
        factor, initial_loss = 1.0, sum_absolute(residual, size)
        threshold, low, high, step = open_slice(rng, 4.0)
        while step != 0:
            proposal, loss = math.exp(step), 0.0
            for i in range(size):
                loss += abs(residual[i] - (proposal - 1) * fitted[i])
            prior_change = compute_log_prior_change(block.tau_prior, tau, proposal, step)
            if (initial_loss - loss) / sigma + prior_change > threshold:
                factor = proposal
                break
            low, high, step = reduce_slice(rng, low, high, step)
    else:
        square = compute_dot(fitted, fitted, size) / sigma**2
        cross = compute_dot(fitted, residual, size) / sigma**2
        factor = sample_rescaling_factor(rng, block, tau, square, cross)
    state.tau[b] *= factor
    add_scaled(residual, 1 - factor, fitted, size)
    for j in range(block.start, block.stop):
        state.theta[j] *= factor
