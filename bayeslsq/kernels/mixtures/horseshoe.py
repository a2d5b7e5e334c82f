"""The horseshoe distribution as a normal whose standard deviation is half-Cauchy."""

import math
from typing import NamedTuple

import numpy as np

from bayeslsq.jit import compile_inline, compile_kernel
from bayeslsq.kernels.mixtures.protocol import register_mixture
from bayeslsq.types import Array, Indices


class HorseshoeMixture(NamedTuple):
    """The blocks whose values are horseshoe."""

    block_indices: Indices


@compile_inline
def _sample_precision(rng: np.random.Generator, rate: float) -> float:
    """Draw x > 0 with density proportional to exp(-rate x) / (1 + x), by rejection.

    Below a knot at 1 + x = 1 / rate the envelope omits the exponential, and above it the denominator.
    """
    knot = max(1 / rate, 1.0)
    head_mass, tail_mass = math.log(knot), math.exp(-rate * (knot - 1)) / (rate * knot)
    while True:
        position, u = rng.random() * (head_mass + tail_mass), rng.random()
        if position < head_mass:
            precision = math.expm1(position)
            if u < math.exp(-rate * precision):
                return precision
        else:
            precision = knot - 1 - math.log(1 - rng.random()) / rate
            if u * (1 + precision) < knot:
                return precision


@compile_kernel
def sample_horseshoe_variances(
    rng: np.random.Generator, values: Array, scale: float, variances: Array, scratch_buffer: Array
) -> None:
    """Draw the latent variances of horseshoe values with global scale `scale`, in units of scale**2."""
    for j in range(len(values)):
        rate = (values[j] / scale) ** 2 / 2
        variances[j] = 1 / _sample_precision(rng, max(rate, 1e-30)) if rate < math.inf else math.nan


register_mixture(HorseshoeMixture, sample_horseshoe_variances)
