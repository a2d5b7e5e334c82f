"""The line sweep's slice moves of sigma and tau, for priors whose normalizing constants depend on them."""

import math
from typing import NamedTuple

import numpy as np

from bayeslsq.jit import compile_inline, compile_kernel
from bayeslsq.kernels.scale_updates import compute_log_prior_change
from bayeslsq.kernels.slice_sampling import open_slice, reduce_slice
from bayeslsq.kernels.state import ChainState, Target, compute_block_scale
from bayeslsq.kernels.vector_operations import add_scaled, compute_power
from bayeslsq.types import Array, Indices


class Penalties(NamedTuple):
    """Block b's density is exp(-(l1[b] |theta| + l2[b] theta**2 / (2 variances)) / scale**degrees[b])."""

    l1: Array
    l2: Array
    degrees: Indices
    lower: Array  # one per coefficient
    upper: Array


class ScaleMoves(NamedTuple):
    """One-parameter groups of transformations, with one entry each.

    A step t adds t times its exponent to log(sigma) and to each log(tau), and moves theta by
    expm1(theta_exponent t) times a displacement, which that same map multiplies by exp(theta_exponent t).
    """

    sigma_exponents: Array
    tau_exponents: Array  # one row per move
    theta_exponents: Array
    dimensions: Array  # of the space of displacements
    widths: Array
    # The displacement is theta - centers[move] on this block. For -1 it is the least-squares step's negative.
    block_indices: Indices
    centers: Array


@compile_inline
def compute_penalty_weights(
    target: Target, penalties: Penalties, b: int, sigma: float, tau: float
) -> tuple[float, float]:
    """Return the coefficients of |theta| and of theta**2 / 2 in minus block b's log density."""
    inverse = 1 / compute_power(compute_block_scale(target.blocks[b], sigma, tau), penalties.degrees[b])
    return penalties.l1[b] * inverse, penalties.l2[b] * inverse


@compile_inline
def _compute_log_erfcx(x: float) -> float:
    """Return log(exp(x**2) erfc(x)), for x >= 0."""
    if x < 25:
        return x * x + math.log(math.erfc(x))
    u = 0.5 / (x * x)
    return math.log1p(-u * (1 - 3 * u * (1 - 5 * u * (1 - 7 * u)))) - math.log(x * math.sqrt(math.pi))


@compile_inline
def _compute_log_normalizer(
    penalties: Penalties, start: np.intp, stop: np.intp, l1: float, l2: float
) -> float:
    """Return the log integral of a block's density, up to a constant. Any bounds must include 0."""
    if l2 == 0:
        return float(start - stop) * math.log(l1)
    total, root = float(start - stop) * math.log(l2) / 2, math.sqrt(l2 / 2)
    if l1 > 0:
        return total + float(stop - start) * _compute_log_erfcx(l1 / (2 * root))
    lower, upper, log_mass = math.nan, math.nan, 0.0
    for j in range(start, stop):
        if penalties.lower[j] != lower or penalties.upper[j] != upper:
            lower, upper = penalties.lower[j], penalties.upper[j]
            log_mass = math.log(math.erf(upper * root) - math.erf(lower * root))
        total += log_mass
    return total


@compile_kernel
def _compute_log_density(
    target: Target,
    penalties: Penalties,
    moves: ScaleMoves,
    move: int,
    state: ChainState,
    residual: Array,
    displacement: Array,
    image: Array,
    step: float,
) -> float:
    """Return the log density after `step`, with its Jacobian, up to a constant."""
    log_factor, theta_step = moves.sigma_exponents[move] * step, moves.theta_exponents[move] * step
    factor, shift = math.exp(log_factor), math.expm1(theta_step)
    sigma, loss = state.sigma[0] * factor, 0.0
    for i in range(len(residual)):
        value = residual[i] - shift * image[i]
        loss += abs(value) if target.noise_degree == 1 else value * value / 2
    total = moves.dimensions[move] * theta_step - target.row_count * log_factor
    total += compute_log_prior_change(target.sigma_prior, state.sigma[0], factor, log_factor)
    for b in range(len(state.tau)):
        block, tau = target.blocks[b], state.tau[b]
        start, stop = np.intp(block.start), np.intp(block.stop)
        if block.learns_tau:
            log_factor = moves.tau_exponents[move, b] * step
            total += compute_log_prior_change(block.tau_prior, tau, math.exp(log_factor), log_factor)
            tau *= math.exp(log_factor)
        absolute_sum, square_sum, violation_count = 0.0, 0.0, 0
        for j in range(block.start, block.stop):
            value = state.theta[j] + shift * displacement[j]
            absolute_sum += abs(value)
            square_sum += value * value / state.variances[j]
            violation_count += (value < penalties.lower[j]) | (value > penalties.upper[j])
        if violation_count:
            return -math.inf
        l1, l2 = compute_penalty_weights(target, penalties, b, sigma, tau)
        total -= l1 * absolute_sum + l2 * square_sum / 2
        if block.sigma_power:
            total -= _compute_log_normalizer(penalties, start, stop, l1, l2)
    return total - loss / compute_power(sigma, target.noise_degree)


@compile_kernel
def apply_scale_move(
    rng: np.random.Generator,
    target: Target,
    penalties: Penalties,
    moves: ScaleMoves,
    move: int,
    is_initial_warmup: bool,
    state: ChainState,
    residual: Array,
    displacement: Array,
    image: Array,
) -> None:
    """Make one slice move, and keep `residual` current. `image` is the columns times `displacement`."""
    arguments = (target, penalties, moves, move, state, residual, displacement, image)
    threshold, low, high, step = open_slice(rng, 8.0 if is_initial_warmup else moves.widths[move])
    threshold += _compute_log_density(*arguments, 0.0)
    while step != 0 and not _compute_log_density(*arguments, step) > threshold:
        low, high, step = reduce_slice(rng, low, high, step)
    state.sigma[0] *= math.exp(moves.sigma_exponents[move] * step)
    for b in range(len(state.tau)):
        state.tau[b] *= math.exp(moves.tau_exponents[move, b] * step)
    shift = math.expm1(moves.theta_exponents[move] * step)
    add_scaled(residual, -shift, image, len(residual))
    for j in range(len(state.theta)):
        state.theta[j] = min(
            max(state.theta[j] + shift * displacement[j], penalties.lower[j]), penalties.upper[j]
        )
