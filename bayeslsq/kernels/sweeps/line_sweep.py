"""The sweep for bounds and the elastic net, under either noise and at any shape. It costs n p.

Given latent variances for the absolute penalties and for absolute loss, the posterior is a truncated normal.
The sweep draws exactly from it along p directions that are uncorrelated under an approximation, and then
along each coordinate. Each direction moves one coefficient, and compensates with a few leading ones.
"""

import math
from typing import NamedTuple

import numpy as np

from bayeslsq.jit import compile_inline, compile_kernel
from bayeslsq.kernels.mixtures.laplace import sample_laplace_variances
from bayeslsq.kernels.mixtures.protocol import Mixtures, update_variances
from bayeslsq.kernels.state import ChainState, DrawBuffer, Target, record_draw
from bayeslsq.kernels.sweeps.line_scale_updates import (
    Penalties,
    ScaleMoves,
    apply_scale_move,
    compute_penalty_weights,
)
from bayeslsq.kernels.truncated_normal import sample_truncated_normal
from bayeslsq.kernels.vector_operations import add_scaled, compute_dot, set_residual
from bayeslsq.types import Array, Indices


class LineSystem(NamedTuple):
    """The rows, and the directions. Apart from `columns`, arrays list the coefficients in `order`.

    Direction d adds 1 to coefficient d, and couplings[d, i] to each leading coefficient i < d.
    """

    columns: Array
    y: Array
    order: Indices
    lower: Array
    upper: Array
    couplings: Array
    images: Array  # the change in the fit along each direction
    has_bounds: bool
    pseudoinverse: Array  # from a residual to the step of the leading coefficients that best fits it


@compile_inline
def _fill_precisions(
    rng: np.random.Generator,
    target: Target,
    penalties: Penalties,
    state: ChainState,
    precisions: Array,
    scratch_buffer: Array,
) -> None:
    """Draw the latent variances of the absolute penalties, and set each coefficient's prior precision."""
    for b in range(len(state.tau)):
        start, stop = target.blocks[b].start, target.blocks[b].stop
        l1, l2 = compute_penalty_weights(target, penalties, b, state.sigma[0], state.tau[b])
        if l1 > 0:
            sample_laplace_variances(
                rng, state.theta[start:stop], 1 / l1, precisions[start:stop], scratch_buffer
            )
        for j in range(start, stop):
            precisions[j] = l2 / state.variances[j] + (l1 * l1 / precisions[j] if l1 > 0 else 0.0)


@compile_kernel
def _sweep_lines(
    rng: np.random.Generator,
    system: LineSystem,
    uses_directions: bool,
    theta: Array,
    precisions: Array,
    row_precisions: Array,
    residual: Array,
) -> None:
    """Draw along each direction, or else each coordinate. `theta` and `precisions` are in `system.order`."""
    lower, upper, couplings = system.lower, system.upper, system.couplings
    for d in range(len(theta)):
        image = system.images[d] if uses_directions else system.columns[system.order[d]]
        coupling, count = couplings[d], min(d, couplings.shape[1]) if uses_directions else 0
        gradient, curvature = -precisions[d] * theta[d], precisions[d]
        for i in range(len(residual)):
            weighted = row_precisions[i] * image[i]
            gradient += weighted * residual[i]
            curvature += weighted * image[i]
        for i in range(count):
            weighted = precisions[i] * coupling[i]
            gradient -= weighted * theta[i]
            curvature += weighted * coupling[i]
        low, high = lower[d] - theta[d], upper[d] - theta[d]
        if not system.has_bounds:
            step = gradient / curvature + rng.standard_normal() / math.sqrt(curvature)
        else:
            for i in range(count):
                if coupling[i] != 0:
                    to_lower, to_upper = (
                        (lower[i] - theta[i]) / coupling[i],
                        (upper[i] - theta[i]) / coupling[i],
                    )
                    low, high = max(low, min(to_lower, to_upper)), min(high, max(to_lower, to_upper))
            step = sample_truncated_normal(rng, gradient, curvature, min(low, 0.0), max(high, 0.0))
        theta[d] += step
        add_scaled(theta, step, coupling, count)
        add_scaled(residual, -step, image, len(residual))


@compile_inline
def _fill_displacement(
    target: Target,
    system: LineSystem,
    moves: ScaleMoves,
    move: int,
    theta: Array,
    residual: Array,
    displacement: Array,
    image: Array,
) -> None:
    """Compute the displacement of a scale move, and its `image` under the columns."""
    displacement[:] = 0.0
    image[:] = 0.0
    if moves.theta_exponents[move] == 0:
        return
    b = moves.block_indices[move]
    if b < 0:
        for d in range(len(system.pseudoinverse)):
            displacement[system.order[d]] = -compute_dot(system.pseudoinverse[d], residual, len(residual))
    else:
        for j in range(target.blocks[b].start, target.blocks[b].stop):
            displacement[j] = theta[j] - moves.centers[move, j]
    for j in range(len(theta)):
        if displacement[j] != 0:
            add_scaled(image, displacement[j], system.columns[j], len(image))


@compile_kernel
def run_sweeps(
    rng: np.random.Generator,
    target: Target,
    mixtures: Mixtures,
    penalties: Penalties,
    system: LineSystem,
    moves: ScaleMoves,
    is_initial_warmup: bool,
    state: ChainState,
    thin: int,
    draws: DrawBuffer,
) -> None:
    """Fill `draws`, one row every `thin` sweeps. `mixtures` lists only the blocks with no convex penalty."""
    theta, order, (p, m) = state.theta, system.order, system.columns.shape
    residual, image, row_precisions = np.empty(m), np.empty(m), np.empty(m)
    precisions, displacement, scratch_buffer = np.zeros(p), np.empty(p), np.empty(max(m, p))
    ordered_theta, ordered_precisions = np.empty(p), np.empty(p)
    for sweep in range(len(draws.sigma) * thin):
        if sweep % 64 == 0:
            set_residual(residual, system.y, system.columns, theta)
        sigma = state.sigma[0]
        update_variances(
            mixtures, rng, target.blocks, sigma, state.tau, theta, state.variances, scratch_buffer
        )
        for pass_index in range(2 if system.has_bounds or is_initial_warmup else 1):
            _fill_precisions(rng, target, penalties, state, precisions, scratch_buffer)
            if target.noise_degree == 1:
                sample_laplace_variances(rng, residual, sigma, row_precisions, scratch_buffer)
            for i in range(m):
                row_precisions[i] = 1 / (sigma**2 * (row_precisions[i] if target.noise_degree == 1 else 1.0))
            for d in range(p):
                ordered_theta[d], ordered_precisions[d] = theta[order[d]], precisions[order[d]]
            _sweep_lines(
                rng, system, pass_index == 0, ordered_theta, ordered_precisions, row_precisions, residual
            )
            for d in range(p):  # a step to a bound can pass it by a rounding error
                theta[order[d]] = min(max(ordered_theta[d], system.lower[d]), system.upper[d])
        for move in range(len(moves.widths)):
            _fill_displacement(target, system, moves, move, theta, residual, displacement, image)
            apply_scale_move(
                rng, target, penalties, moves, move, is_initial_warmup, state, residual, displacement, image
            )
        if (sweep + 1) % thin == 0:
            record_draw(draws, sweep // thin, state)
