"""Laplace noise, whose maximum likelihood estimate is least absolute deviations."""

from typing import Any

import numpy as np

from bayeslsq.capabilities import PowerLoss, ScaleMixture
from bayeslsq.noise.protocol import NoiseModel, Parameters
from bayeslsq.types import Array


class LaplaceNoise(PowerLoss, ScaleMixture, NoiseModel):
    """Laplace errors. A weight divides a row's scale, so it multiplies the row's absolute loss."""

    name = "laplace"
    degree = 1
    weight_exponent = 1.0

    def compute_quantiles(self, probabilities: Array, parameters: Parameters) -> Array:
        return np.copysign(np.log(2 * np.minimum(probabilities, 1 - probabilities)), probabilities - 0.5)

    def compute_variance(self, parameters: Parameters) -> float:
        return 2.0

    def build_pymc_distribution(self, mean: Any, scale: Any, parameters: Parameters) -> Any:
        import pymc as pm

        return pm.Laplace.dist(mean, scale)

    def get_mixture_class(self) -> type:
        from bayeslsq.kernels.mixtures.laplace import LaplaceMixture

        return LaplaceMixture
