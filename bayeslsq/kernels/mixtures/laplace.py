"""The Laplace distribution as a normal with an exponentially distributed variance."""

import math
from typing import NamedTuple

import numpy as np

from bayeslsq.jit import compile_kernel
from bayeslsq.kernels.mixtures.protocol import register_mixture
from bayeslsq.kernels.ziggurat import fill_normal
from bayeslsq.types import Array, Indices


class LaplaceMixture(NamedTuple):
    """The blocks whose values are Laplace."""

    block_indices: Indices


@compile_kernel
def sample_laplace_variances(
    rng: np.random.Generator, values: Array, scale: float, variances: Array, scratch_buffer: Array
) -> None:
    """Draw the latent variances of Laplace(0, scale) values, in units of scale**2.

    The reciprocal of a variance given its value is inverse Gaussian. This is the method of Michael, Schucany
    and Haas (1976), arranged without subtraction so that it is accurate for values at or near zero.
    """
    fill_normal(rng, variances, len(values))
    for j in range(len(values)):
        scratch_buffer[j] = rng.random()
    for j in range(len(values)):
        t, a = abs(values[j]) / scale, variances[j] * variances[j] / 2
        larger_root = t + a + math.sqrt(a * (a + 2 * t))
        is_accepted = scratch_buffer[j] * (larger_root + t) <= larger_root
        variances[j] = larger_root if is_accepted else t * t / larger_root


register_mixture(LaplaceMixture, sample_laplace_variances)
