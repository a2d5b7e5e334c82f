"""The sweep for Student-t, quantile and `sigma_formula` noise under any scale mixture. It costs n p**2 +
p**3.

Given a latent precision for each row, the likelihood is that of weighted least squares, times a linear term
for the check loss.
"""

import math

import numpy as np

from bayeslsq.jit import compile_inline, compile_kernel
from bayeslsq.kernels.gram_update import compute_log_evidence, refresh_variances, update_coefficients
from bayeslsq.kernels.linear_algebra import add_outer_products
from bayeslsq.kernels.mixtures.laplace import sample_laplace_variances
from bayeslsq.kernels.mixtures.protocol import Mixtures
from bayeslsq.kernels.noise.parameter_updates import get_prior_sigma, update_noise
from bayeslsq.kernels.noise.row_loss import CHECK_LOSS, STUDENT_LOSS, NoiseSystem, fill_inverse_scales, get_nu
from bayeslsq.kernels.noise.student_t import sample_row_precisions
from bayeslsq.kernels.scale_updates import compute_sigma_prior_change, scale_sigma
from bayeslsq.kernels.state import ChainState, DrawBuffer, Target, record_draw
from bayeslsq.kernels.vector_operations import compute_dot
from bayeslsq.types import Array

_CHUNK_ROWS = 256


@compile_inline
def _move_collapsed_sigma(
    rng: np.random.Generator, target: Target, noise: NoiseSystem, gram: Array, state: ChainState
) -> None:
    """Make a Metropolis move of sigma with theta integrated out. Given many coefficients, it barely moves."""
    step = 2 * rng.standard_normal() / math.sqrt(max(target.row_count - len(state.theta), 8.0))
    sigma, factor, scratch_buffer = state.sigma[0], math.exp(step), np.empty(gram.shape)
    change = compute_sigma_prior_change(target, get_prior_sigma(noise, state), state.tau, factor, step)
    change -= compute_log_evidence(
        target, gram, state.theta, state.variances, sigma, state.tau, scratch_buffer
    )
    scale_sigma(target, state, factor)
    change += compute_log_evidence(
        target, gram, state.theta, state.variances, sigma * factor, state.tau, scratch_buffer
    )
    if not change > math.log(1 - rng.random()):
        scale_sigma(target, state, 1 / factor)


@compile_kernel
def run_sweeps(
    rng: np.random.Generator,
    target: Target,
    mixtures: Mixtures,
    system: tuple[Array, Array, Array],
    noise: NoiseSystem,
    is_initial_warmup: bool,
    state: ChainState,
    thin: int,
    draws: DrawBuffer,
) -> int:
    """Fill `draws`, one row every `thin` sweeps, and return the number of inaccurate sweeps.

    `system` holds the rows, y and the sums of the columns. `target.learns_sigma` must be false.
    """
    rows, y, column_sums = system
    (n, p), inaccurate_count = rows.shape, 0
    errors, factors, precisions, scratch_buffer = np.empty(n), np.empty(n), np.ones(n), np.empty((2, n))
    gram, chunk = np.empty((p + 1, p + 1)), np.empty((_CHUNK_ROWS, p + 1))
    refresh_variances(rng, target, mixtures, state)
    for sweep in range(len(draws.sigma) * thin):
        if sweep % 128 == 0:
            fill_inverse_scales(noise.scale_columns, state.extra, factors)
        for i in range(n):
            errors[i] = (y[i] - compute_dot(rows[i], state.theta, p)) * factors[i]
        update_noise(rng, target, noise, is_initial_warmup, state, errors, factors, scratch_buffer)
        refresh_variances(rng, target, mixtures, state)  # sigma moved with the Laplace ones integrated out

        sigma = state.sigma[0]
        if noise.loss == STUDENT_LOSS:
            sample_row_precisions(rng, errors, sigma, get_nu(noise, state), precisions)
        elif noise.loss == CHECK_LOSS:
            sample_laplace_variances(rng, errors, sigma, precisions, scratch_buffer[0])
            for i in range(n):
                precisions[i] = 1 / precisions[i]
        gram[:] = 0.0
        for start in range(0, n, _CHUNK_ROWS):
            count = min(_CHUNK_ROWS, n - start)
            for i in range(count):
                root, row, out = math.sqrt(precisions[start + i]), rows[start + i], chunk[i]
                out[p], factor = root * errors[start + i], root * factors[start + i]
                for j in range(p):
                    out[j] = factor * row[j]
            add_outer_products(gram, chunk, count)
        for j in range(p):
            gram[p, j] += noise.tilt * sigma * column_sums[j]

        if noise.learns_sigma and noise.tilt == 0 and 3 * p > n:
            _move_collapsed_sigma(rng, target, noise, gram, state)
        inaccurate_count += update_coefficients(
            rng, target, mixtures, gram, state.theta, is_initial_warmup, state
        )
        if (sweep + 1) % thin == 0:
            record_draw(draws, sweep // thin, state)
    return inaccurate_count
