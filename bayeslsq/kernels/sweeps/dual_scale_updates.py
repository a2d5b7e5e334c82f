"""Slice moves of sigma and tau with the marginalized coefficients of the dual sweep integrated out.

The residual is then normal with covariance sigma**2 (I + sum(ratio[b] K[b])), where K[b] is block b's
n x n kernel matrix and ratio[b] is its (scale / sigma)**2.
"""

import math
from typing import NamedTuple

import numpy as np

from bayeslsq.jit import compile_inline, compile_kernel
from bayeslsq.kernels.linear_algebra import factorize_large_matrix, solve_lower
from bayeslsq.kernels.scale_updates import compute_log_prior_change
from bayeslsq.kernels.slice_sampling import open_slice, reduce_slice
from bayeslsq.kernels.state import Blocks, ChainState, Target, compute_block_scale
from bayeslsq.kernels.vector_operations import add_scaled, compute_dot, compute_power
from bayeslsq.types import Array


class KernelMatrices(NamedTuple):
    """K[b] for the first few blocks. With one block, `band` holds it in tridiagonal form."""

    matrices: Array
    band: Array  # the diagonal, and the off-diagonal
    combined: Array  # the output of `combine_matrices`


@compile_inline
def compute_ratio(blocks: Blocks, b: int | np.intp, sigma: float, tau: Array) -> float:
    """Return (scale / sigma)**2 for block b."""
    return (compute_block_scale(blocks[b], sigma, tau[b]) / sigma) ** 2


@compile_kernel
def combine_matrices(blocks: Blocks, kernels: KernelMatrices, sigma: float, tau: Array) -> None:
    """Set `kernels.combined` to sum(ratio[b] K[b])."""
    kernels.combined[:] = 0.0
    for b in range(len(kernels.matrices)):
        ratio = compute_ratio(blocks, b, sigma, tau)
        for i in range(len(kernels.combined)):
            add_scaled(kernels.combined[i], ratio, kernels.matrices[b, i], i + 1)


@compile_inline
def _evaluate_tridiagonal(band: Array, ratio: float, residual: Array) -> tuple[float, float]:
    """Return the log determinant of I + ratio K, and the quadratic form of its inverse in `residual`."""
    inverse, solved, squares, product, log_det = 0.0, 0.0, 0.0, 1.0, 0.0
    for i in range(len(residual)):
        off_diagonal = ratio * band[1, i]
        pivot = 1 + ratio * band[0, i] - off_diagonal * off_diagonal * inverse
        if not pivot > 0.5:  # an exact pivot is at least 1
            return math.inf, 0.0
        solved = residual[i] - off_diagonal * inverse * solved
        inverse = 1 / pivot
        squares += solved * solved * inverse
        product *= pivot
        if product > 1e150:
            log_det, product = log_det + math.log(product), 1.0
    return log_det + math.log(product), squares


@compile_inline
def _evaluate_dense(matrix: Array, residual: Array) -> tuple[float, float]:
    """Return the same for I + `matrix`, which is overwritten."""
    solved, log_det = np.empty(len(residual)), 0.0
    for i in range(len(residual)):
        matrix[i, i] += 1.0
        solved[i] = residual[i]
    if not factorize_large_matrix(matrix):
        return math.inf, 0.0
    for i in range(len(residual)):
        log_det += 2 * math.log(matrix[i, i]) if matrix[i, i] > 0.7 else math.inf
    solve_lower(matrix, solved)
    return log_det, compute_dot(solved, solved, len(solved))


@compile_kernel
def _compute_log_density(
    target: Target, kernels: KernelMatrices, residual: Array, penalties: Array, sigma: float, tau: Array
) -> float:
    """Return the log density of `residual` and of the explicit coefficients, whose blocks are `target`'s."""
    if len(kernels.matrices) == 1:
        ratio = compute_ratio(target.blocks, np.intp(0), sigma, tau)
        log_det, squares = _evaluate_tridiagonal(kernels.band, ratio, residual)
    else:
        combine_matrices(target.blocks, kernels, sigma, tau)
        log_det, squares = _evaluate_dense(kernels.combined, residual)
    log_density = -target.row_count * math.log(sigma) - (log_det + squares / sigma**2) / 2
    for b in range(len(tau)):
        block = target.blocks[b]
        scale = compute_block_scale(block, sigma, tau[b])
        log_density -= (block.stop - block.start) * math.log(scale)
        log_density -= penalties[b] / compute_power(scale, block.degree)
    return log_density


@compile_inline
def _compute_typical_diagonal(kernels: KernelMatrices, b: int) -> float:
    """Return the harmonic mean of K[b]'s diagonal, which a few rows of large weight do not dominate."""
    m, total = len(kernels.band[0]), 0.0
    is_tridiagonal = len(kernels.matrices) == 1
    middle = kernels.band[0, m // 2] if is_tridiagonal else kernels.matrices[b, m // 2, m // 2]
    for i in range(m):
        entry = kernels.band[0, i] if is_tridiagonal else kernels.matrices[b, i, i]
        total += 1 / (abs(entry) + 1e-3 * abs(middle) + 1e-300)
    return m / total


@compile_kernel
def update_marginal_scales(
    rng: np.random.Generator,
    target: Target,
    kernels: KernelMatrices,
    residual: Array,
    penalties: Array,
    state: ChainState,
) -> None:
    """Move each learned tau, and all of them together, at a fixed variance of y; and sigma at fixed tau.

    `penalties` holds each block's penalty on its explicit coefficients, at scale 1.
    """
    tau, blocks, count = state.tau, target.blocks, len(kernels.matrices)
    new_tau, typical_diagonals, learned_count = np.empty(len(tau)), np.zeros(len(tau)), 0
    for b in range(count):
        if blocks[b].learns_tau:
            typical_diagonals[b], learned_count = _compute_typical_diagonal(kernels, b), learned_count + 1
    log_density = _compute_log_density(target, kernels, residual, penalties, state.sigma[0], tau)
    joint_move, sigma_move = count, count + 1
    for iteration in range((count + 2) * (2 if count == 1 else 1)):  # tridiagonal moves are cheap
        move, sigma = iteration % (count + 2), state.sigma[0]
        if not (
            blocks[move].learns_tau
            if move < count
            else target.learns_sigma and (move == sigma_move or learned_count > 1)
        ):
            continue
        width = 8.0 if move < sigma_move else 4.0 if count == 1 else 12 / math.sqrt(target.row_count + 8)
        threshold, low, high, step = open_slice(rng, width)
        while step != 0:
            factor, change, old_variance, new_variance = math.exp(step), 0.0, 1.0, 1.0
            for b in range(len(tau)):
                new_tau[b] = tau[b]
                if blocks[b].learns_tau and move in (b, joint_move):
                    new_tau[b] *= factor
                    change += compute_log_prior_change(blocks[b].tau_prior, tau[b], factor, step)
                old_variance += typical_diagonals[b] * tau[b] ** 2
                new_variance += typical_diagonals[b] * new_tau[b] ** 2
            if move < sigma_move:
                factor = math.sqrt(old_variance / new_variance) if target.learns_sigma else 1.0
            change += compute_log_prior_change(target.sigma_prior, sigma, factor, math.log(factor))
            proposed = _compute_log_density(target, kernels, residual, penalties, sigma * factor, new_tau)
            if proposed - log_density + change > threshold:
                state.sigma[0], log_density = sigma * factor, proposed
                for b in range(len(tau)):
                    tau[b] = new_tau[b]
                break
            low, high, step = reduce_slice(rng, low, high, step)
