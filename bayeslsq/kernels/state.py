"""The arguments that every sweep shares: the posterior's structure, a chain's state, and its draws."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayeslsq.jit import compile_borrowing
from bayeslsq.kernels.scale_density import ScaleDensity
from bayeslsq.kernels.vector_operations import compute_power
from bayeslsq.types import Array

# theta[start:stop] has scale tau * sigma**sigma_power. A learned tau has a sigma_power of 1.
BLOCK_DTYPE = np.dtype(
    [
        ("start", np.uintp),  # unsigned, so that loops need no check for negative indices
        ("stop", np.uintp),
        ("sigma_power", np.intp),
        # 1: the penalty is sum(|theta|), with the latent variances integrated out.
        # 2: it is sum(theta**2 / variances) / 2.
        ("degree", np.intp),
        ("tau_prior", [(name, np.float64) for name in ScaleDensity._fields]),
        ("learns_tau", np.bool_),
        ("has_funnel", np.bool_),  # whether tau and the coefficients are also rescaled together
        ("has_local_scales", np.bool_),  # whether the latent standard deviations are half-Cauchy
    ],
    align=True,
)

type Blocks = NDArray[Any]


class Target(NamedTuple):
    """The posterior, apart from its data. Coefficients after the last block have flat priors."""

    row_count: float
    noise_degree: int
    learns_sigma: bool
    sigma_prior: ScaleDensity
    blocks: Blocks


class ChainState(NamedTuple):
    """The current point of a chain, which sweeps modify in place. A scalar is an array of length 1."""

    theta: Array
    sigma: Array
    tau: Array  # one per block
    extra: Array  # the sampler's further parameters, each on the whole real line
    variances: Array  # latent, one per coefficient, in units of its block's squared scale


class DrawBuffer(NamedTuple):
    """Recorded states. The leading axes index the draws."""

    theta: Array
    sigma: Array
    tau: Array
    extra: Array

    def select_draws(self, index: Any) -> DrawBuffer:
        """Return the draws at `index` of the leading axes."""
        return DrawBuffer(*(values[index] for values in self))


@compile_borrowing
def compute_block_scale(block: Any, sigma: float, tau: float) -> float:
    """Return the scale of a block's prior."""
    return tau * compute_power(sigma, block.sigma_power)


@compile_borrowing
def fill_penalties(blocks: Blocks, sigma: float, tau: Array, variances: Array, out: Array) -> None:
    """Set `out` to sigma**2 times the prior precision of each coefficient in a block, given `variances`."""
    for b in range(len(blocks)):
        ratio = (sigma / compute_block_scale(blocks[b], sigma, tau[b])) ** 2
        for j in range(blocks[b].start, blocks[b].stop):
            out[j] = ratio / variances[j]


@compile_borrowing
def fill_prior_terms(blocks: Blocks, state: ChainState, l1: Array, l2: Array, inverse_squares: Array) -> None:
    """Set the factors of each |theta| and theta**2 / 2 in minus the log prior, and each block's scale**-2."""
    for b in range(len(blocks)):
        inverse = 1 / compute_block_scale(blocks[b], state.sigma[0], state.tau[b])
        inverse_squares[b] = inverse**2
        for j in range(blocks[b].start, blocks[b].stop):
            l1[j], l2[j] = (inverse, 0.0) if blocks[b].degree == 1 else (0.0, inverse**2 / state.variances[j])


@compile_borrowing
def record_draw(draws: DrawBuffer, row: int, state: ChainState) -> None:
    """Copy `state` into one row of `draws`."""
    for j in range(len(state.theta)):
        draws.theta[row, j] = state.theta[j]
    for b in range(len(state.tau)):
        draws.tau[row, b] = state.tau[b]
    for j in range(len(state.extra)):
        draws.extra[row, j] = state.extra[j]
    draws.sigma[row] = state.sigma[0]
