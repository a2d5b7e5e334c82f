"""Asymmetric Laplace noise, whose maximum likelihood estimate is quantile regression."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayeslsq.arguments import is_number
from bayeslsq.capabilities import CheckLoss
from bayeslsq.errors import BayeslsqError
from bayeslsq.noise.protocol import NoiseModel, Parameters
from bayeslsq.types import Array


def require_quantile(name: str, value: object) -> None:
    """Raise an error unless `value` is a number strictly between 0 and 1."""
    if not (is_number(value) and 0 < value < 1):  # type: ignore[operator]
        raise BayeslsqError(f"{name} must lie strictly between 0 and 1, such as 0.9; found {value!r}.")


@dataclass(frozen=True, repr=False)
class Quantile(CheckLoss, NoiseModel):
    """The regression line is the conditional q-quantile. A weight multiplies a row's check loss.

    Parameters
    ----------
    q
        The probability below the line, strictly between 0 and 1.
    corrected
        By default the check loss is only a working likelihood, whose curvature is corrected so that intervals
        cover at their stated rate. False assumes asymmetric Laplace errors, and learns their sigma.
    """

    name = "quantile"
    weight_exponent = 1.0
    loss_degree = 1

    q: float
    corrected: bool = True

    def __post_init__(self) -> None:
        require_quantile("Quantile's q", self.q)
        if not isinstance(self.corrected, bool | np.bool_):
            raise BayeslsqError(f"Quantile's corrected must be True or False; found {self.corrected!r}.")

    @property
    def is_working_likelihood(self) -> bool:
        return self.corrected

    def compute_log_density(self, values: Array, scale: Any, parameters: Parameters) -> Array:
        return np.log(2 * self.q * (1 - self.q) / scale) - (np.abs(values) + self.tilt * values) / scale

    def compute_quantiles(self, probabilities: Array, parameters: Parameters) -> Array:
        lower = np.log(probabilities / self.q) / (1 - self.tilt)
        upper = -np.log((1 - probabilities) / (1 - self.q)) / (1 + self.tilt)
        return np.where(probabilities < self.q, lower, upper)

    def compute_mean(self) -> float:
        return 1 / (1 + self.tilt) - 1 / (1 - self.tilt)

    def compute_variance(self, parameters: Parameters) -> float:
        return (1 + self.tilt) ** -2 + (1 - self.tilt) ** -2

    def build_pymc_distribution(self, mean: Any, scale: Any, parameters: Parameters) -> Any:
        import pymc as pm

        rate = 2 * math.sqrt(self.q * (1 - self.q)) / scale
        return pm.AsymmetricLaplace.dist(kappa=math.sqrt(self.q / (1 - self.q)), mu=mean, b=rate)

    def format_distribution(self, mean: str, scale: str) -> str:
        clause = ", as a working likelihood with corrected curvature" * bool(self.corrected)
        return f"AsymmetricLaplace({mean}, {scale}, q={self.q:.6g}){clause}"
