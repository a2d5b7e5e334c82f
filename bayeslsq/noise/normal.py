"""Normal noise, whose maximum likelihood estimate is least squares."""

from typing import Any

import numpy as np

from bayeslsq.capabilities import Gaussian
from bayeslsq.noise.protocol import NoiseModel, Parameters
from bayeslsq.types import Array


class NormalNoise(Gaussian, NoiseModel):
    """Normal errors. A weight divides a row's variance."""

    name = "normal"

    def compute_quantiles(self, probabilities: Array, parameters: Parameters) -> Array:
        from scipy.special import ndtri

        return ndtri(probabilities)

    def compute_variance(self, parameters: Parameters) -> float:
        return 1.0

    def sample_errors(
        self, rng: np.random.Generator, shape: tuple[int, ...], parameters: Parameters
    ) -> Array:
        return rng.standard_normal(shape)

    def build_pymc_distribution(self, mean: Any, scale: Any, parameters: Parameters) -> Any:
        import pymc as pm

        return pm.Normal.dist(mean, scale)
