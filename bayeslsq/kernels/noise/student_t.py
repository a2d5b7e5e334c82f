"""Student's t errors as normal errors with gamma-distributed precisions."""

import math

import numpy as np

from bayeslsq.jit import compile_borrowing, compile_kernel
from bayeslsq.kernels.noise.nu_prior import MIN_NU, NU_RATE, NU_SHAPE
from bayeslsq.kernels.slice_sampling import open_slice, reduce_slice
from bayeslsq.kernels.ziggurat import fill_normal
from bayeslsq.types import Array

_MAX_PRODUCT_LENGTH = 512


@compile_borrowing
def sum_log1p_squares(values: Array, factor: float) -> float:
    """Return sum(log(1 + factor values**2)), with one logarithm for each product of many."""
    total, start, length = 0.0, 0, _MAX_PRODUCT_LENGTH
    while start < len(values):
        product, stop = 1.0, min(start + length, len(values))
        for i in range(np.uintp(start), np.uintp(stop)):
            product *= 1 + factor * values[i] * values[i]
        if product == math.inf and length > 1:
            length //= 2
        else:
            total, start = total + math.log(product), stop
    return total


@compile_kernel
def compute_log_normalizer(nu: float) -> float:
    """Return the log density of Student's t at 0, plus log(pi) / 2."""
    return math.lgamma((nu + 1) / 2) - math.lgamma(nu / 2) - math.log(nu) / 2


@compile_kernel
def compute_log_likelihood(residuals: Array, sigma: float, nu: float) -> float:
    """Return the log likelihood with the row precisions integrated out, up to a constant."""
    loss = (nu + 1) / 2 * sum_log1p_squares(residuals, 1 / (nu * sigma * sigma))
    return len(residuals) * (compute_log_normalizer(nu) - math.log(sigma)) - loss


@compile_kernel
def compute_nu_prior_change(nu: float, proposal: float, log_ratio: float) -> float:
    """Return the change in the log prior density of log(nu) from `nu` to `proposal`."""
    return NU_SHAPE * log_ratio - NU_RATE * (proposal - nu) if proposal >= MIN_NU else -math.inf


@compile_kernel
def sample_nu(rng: np.random.Generator, residuals: Array, sigma: float, nu: float) -> float:
    """Return the next nu, by a slice move with the row precisions integrated out.

    The precisions must be drawn again before they are next used.
    """
    current = compute_log_likelihood(residuals, sigma, nu)
    threshold, low, high, step = open_slice(rng, 4.0)
    while step != 0:
        proposal = nu * math.exp(step)
        change = compute_log_likelihood(residuals, sigma, proposal) - current
        if change + compute_nu_prior_change(nu, proposal, step) > threshold:
            return proposal
        low, high, step = reduce_slice(rng, low, high, step)
    return nu


@compile_kernel
def sample_row_precisions(
    rng: np.random.Generator, residuals: Array, sigma: float, nu: float, precisions: Array
) -> None:
    """Draw `precisions`, given which residual i is Normal(0, sigma / sqrt(precisions[i])).

    Each is Gamma((nu + 1) / 2, rate (nu + (residual / sigma)**2) / 2). The first proposal of Marsaglia and
    Tsang's (2000) method uses the fast normal variates, and a rejected one is drawn again by the generator.
    """
    shape = (nu + 1) / 2
    offset = shape - 1 / 3
    slope = 1 / math.sqrt(9 * offset)
    fill_normal(rng, precisions, len(residuals))
    for i in range(len(residuals)):
        square, cube, u = precisions[i] ** 2, (1 + slope * precisions[i]) ** 3, rng.random()
        is_accepted = (
            shape >= 1
            and cube > 0
            and (
                u < 1 - 0.0331 * square * square
                or math.log(u) < square / 2 + offset * (1 - cube + math.log(cube))
            )
        )
        precisions[i] = offset * cube if is_accepted else rng.standard_gamma(shape)
    for i in range(len(residuals)):
        precisions[i] *= 2 / (nu + (residuals[i] / sigma) ** 2)
