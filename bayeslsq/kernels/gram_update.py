"""The update of theta and of every scale, given the Gram matrix of a least-squares system. It costs p**3.

A sweep that whitens or weights the rows, or integrates out further effects, reduces the likelihood to
sigma**-row_count exp(-|b - A theta|**2 / (2 sigma**2)). Here `gram` is the lower triangle of the Gram matrix
of [A, b - A origin]. An `origin` near theta keeps the digits that the squares of b would lose.
"""

import math

import numpy as np

from bayeslsq.jit import compile_borrowing, compile_kernel
from bayeslsq.kernels.linear_algebra import factorize_large_matrix, factorize_matrix, sample_normal
from bayeslsq.kernels.local_scale_updates import (
    apply_global_factor,
    select_small_coefficients,
    update_local_penalty,
)
from bayeslsq.kernels.mixtures.protocol import Mixtures, update_variances
from bayeslsq.kernels.scale_updates import sample_rescaling_factor, update_scales
from bayeslsq.kernels.state import ChainState, Target, compute_block_scale, fill_penalties
from bayeslsq.kernels.vector_operations import add_scaled, compute_dot
from bayeslsq.kernels.ziggurat import fill_normal
from bayeslsq.types import Array

# A pivot's square over its diagonal entry: below the first it is rounding error, below the second nearly so.
_SINGULAR_PIVOT, _INACCURATE_PIVOT = 1e-14, 1e-12
_MIN_LAPACK_SIZE = 28


@compile_borrowing
def _has_pivots_above(factor: Array, fraction: float) -> bool:
    is_above = True
    for j in range(len(factor) - 1):
        is_above &= factor[j, j] ** 2 > fraction * compute_dot(factor[j], factor[j], j)
    return is_above


@compile_kernel
def compute_log_evidence(
    target: Target, gram: Array, origin: Array, variances: Array, sigma: float, tau: Array, factor: Array
) -> float:
    """Return log p(b | sigma, tau, variances), with theta integrated out, up to a constant.

    It omits the determinant of any whitening, and is -inf where the precision is singular. `factor`, which
    may be `gram`, is left as the Cholesky factor of the precision, bordered by the linear term at `origin`.
    """
    k = len(origin)
    log_density = (k - target.row_count) * math.log(sigma)
    for i in range(k + 1):
        for j in range(i + 1):
            factor[i, j] = gram[i, j]
    for b in range(len(tau)):
        block = target.blocks[b]
        scale = compute_block_scale(block, sigma, tau[b])
        log_density -= (block.stop - block.start) * math.log(scale)
        for j in range(np.intp(block.start), np.intp(block.stop)):
            penalty = (sigma / scale) ** 2 / variances[j]
            factor[j, j] += penalty
            factor[k, j] -= penalty * origin[j]
            factor[k, k] += penalty * origin[j] ** 2
    squares, is_definite = factor[k, k], True
    if k < _MIN_LAPACK_SIZE:
        factorize_matrix(factor, k)
    else:
        factor[k, k] = 1e300  # so that only the precision can fail to factorize
        is_definite = factorize_large_matrix(factor)
    if not is_definite or not _has_pivots_above(factor, _SINGULAR_PIVOT):
        return -math.inf
    for j in range(k):
        log_density -= math.log(factor[j, j])
    return log_density - (squares - compute_dot(factor[k], factor[k], k)) / (2 * sigma**2)


@compile_borrowing
def _multiply_symmetric(gram: Array, values: Array, out: Array) -> None:
    """Set `out` to A' A values."""
    for i in range(len(values)):
        out[i] = compute_dot(gram[i], values, i + 1)
        add_scaled(out, values[i], gram[i], i)


@compile_borrowing
def _record_step(factor: float, step: Array, image: Array, gradient: Array) -> float:
    """Update `gradient`, A' residual, for a move by factor * step, and return the change in the squares."""
    k = len(step)
    change = factor * (factor * compute_dot(step, image, k) - 2 * compute_dot(step, gradient, k))
    add_scaled(gradient, -factor, image, k)
    return change


@compile_kernel
def refresh_variances(
    rng: np.random.Generator, target: Target, mixtures: Mixtures, state: ChainState
) -> None:
    """Draw the latent variances given theta. A sweep starts with this, since a mode jump ignores them."""
    scratch_buffer = np.empty(len(state.theta))
    update_variances(
        mixtures, rng, target.blocks, state.sigma[0], state.tau, state.theta, state.variances, scratch_buffer
    )


@compile_kernel
def update_coefficients(
    rng: np.random.Generator,
    target: Target,
    mixtures: Mixtures,
    gram: Array,
    origin: Array,
    is_initial_warmup: bool,
    state: ChainState,
) -> int:
    """Update theta, the latent variances, each learned tau, and sigma if `target.learns_sigma`.

    theta is drawn first, so a move that integrated it out may precede this. `origin` may be `state.theta`.
    Return 1 if the precision was nearly singular, and otherwise 0.
    """
    theta, blocks, k, sigma = state.theta, target.blocks, len(state.theta), state.sigma[0]
    factor, vectors, normals = np.empty((k + 1, k + 1)), np.empty((6, k)), np.empty(3 * k)
    step, image, gradient, squares = vectors[0], vectors[1], vectors[2], vectors[3]
    weights, is_small = vectors[4], vectors[5]
    log_evidence = compute_log_evidence(target, gram, origin, state.variances, sigma, state.tau, factor)
    if log_evidence == -math.inf:
        for j in range(k):
            step[j] = (theta[j] - origin[j]) / sigma
    else:
        for j in range(k):
            step[j] = factor[k, j] / sigma
        sample_normal(rng, factor, step)
    for j in range(k):
        step[j] *= sigma
        theta[j], gradient[j], squares[j] = origin[j] + step[j], gram[k, j], gram[j, j]
    _multiply_symmetric(gram, step, image)
    residual_squares = gram[k, k] + _record_step(1.0, step, image, gradient)

    # Given its local scale a coefficient near zero cannot leave, so the two move together.
    for b in range(len(blocks)):
        if blocks[b].has_local_scales:
            fill_penalties(blocks, sigma, state.tau, state.variances, weights)
            fill_normal(rng, normals, 3 * k)
            for j in range(np.intp(blocks[b].start), np.intp(blocks[b].stop)):
                linear_term = gradient[j] + squares[j] * theta[j]
                update_local_penalty(rng, state, j, squares[j], linear_term, normals, weights)
                inverse = 1 / (squares[j] + weights[j])
                value = linear_term * inverse + sigma * normals[3 * j] * math.sqrt(inverse)
                change, theta[j] = value - theta[j], value
                residual_squares += change * (change * squares[j] - 2 * gradient[j])
                add_scaled(gradient, -change, gram[j], j)
                for i in range(j, k):
                    gradient[i] -= change * gram[i, j]

    for _ in range(2):  # cheap beside the rest, and one slice move is autocorrelated
        update_scales(rng, target, state, max(residual_squares, 0.0) / 2, is_initial_warmup)
    for b in range(len(blocks)):
        block, variance = blocks[b], state.sigma[0] ** 2
        start, stop, is_local = np.intp(block.start), np.intp(block.stop), block.has_local_scales
        for _ in range(3 if is_local and block.learns_tau else np.intp(block.has_funnel)):
            if is_local:
                select_small_coefficients(rng, target, state, b, squares, weights, is_small)
            for j in range(k):
                step[j] = theta[j] if start <= j < stop and (not is_local or is_small[j]) else 0.0
            _multiply_symmetric(gram, step, image)
            square, cross = compute_dot(step, image, k) / variance, compute_dot(step, gradient, k) / variance
            if is_local:
                ratio = apply_global_factor(rng, target, state, b, square, cross, weights, is_small)
            else:
                ratio = sample_rescaling_factor(rng, block, state.tau[b], square, cross)
                state.tau[b] *= ratio
                for j in range(start, stop):
                    theta[j] *= ratio
            add_scaled(gradient, 1 - ratio, image, k)
    refresh_variances(rng, target, mixtures, state)
    return 0 if log_evidence > -math.inf and _has_pivots_above(factor, _INACCURATE_PIVOT) else 1
