"""What a noise model implements."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np

from bayeslsq.capabilities import PowerLoss
from bayeslsq.errors import BayeslsqError
from bayeslsq.priors.scalar_priors import ProperPrior, Specification
from bayeslsq.types import Array

# Values by parameter name: numbers, one draw per entry of an array's last axis, or PyMC variables.
type Parameters = Mapping[str, Any]


@dataclass(frozen=True)
class VectorParameter:
    """Scalar parameters that the tree and `to_pymc()` stack into one variable."""

    dim: str
    labels: Mapping[str, str | int]  # the coordinate of each scalar, by its name among the `Parameters`


@dataclass(frozen=True, repr=False)
class NoiseModel(Specification, ABC):
    """Independent errors `sigma * row_scale * z`, for z of one distribution.

    A subclass may also inherit from the classes in `capabilities`.
    """

    name: ClassVar[str]
    weight_exponent: ClassVar[float] = 0.5  # a row of weight w has row_scale w**-weight_exponent

    @property
    def title(self) -> str:
        """The name as messages show it."""
        return self.name.title()

    @property
    def loss_degree(self) -> int | None:
        """Whether `alpha` is relative to squared (2) or absolute (1) loss, or None if it has no meaning."""
        return self.degree if isinstance(self, PowerLoss) else None

    @property
    def is_working_likelihood(self) -> bool:
        """Whether the density only defines a loss, and is no distribution for y."""
        return False

    @property
    def label(self) -> str:
        """The name, with any arguments. Saved draws record it."""
        return repr(self) if fields(self) else self.name

    @property
    def parameter_priors(self) -> Mapping[str, ProperPrior]:
        """The prior of each parameter that the model learns besides sigma, by name."""
        return {}

    @property
    def vector_parameters(self) -> Mapping[str, VectorParameter]:
        """The variables into which some of `parameter_priors` are stacked, by name."""
        return {}

    @property
    def tail_index(self) -> float:
        """The order below which the moments of z are finite."""
        return math.inf

    @abstractmethod
    def compute_log_density(self, values: Array, scale: Any, parameters: Parameters) -> Array:
        """Return the elementwise normalized log density of `values`, each `scale` times a z."""

    @abstractmethod
    def compute_quantiles(self, probabilities: Array, parameters: Parameters) -> Array:
        """Return the quantiles of z."""

    @abstractmethod
    def compute_variance(self, parameters: Parameters) -> Any:
        """Return the variance of z."""

    @abstractmethod
    def build_pymc_distribution(self, mean: Any, scale: Any, parameters: Parameters) -> Any:
        """Return the unnamed PyMC distribution of mean + scale * z."""

    def fix_parameters(self, values: Parameters) -> NoiseModel:
        """Return the model with its learned parameters fixed at any `values`. Only its mode requires this."""
        return self

    def add_derived_parameters(self, parameters: Parameters) -> dict[str, Any]:
        """Return `parameters` with any functions of them that the priors read."""
        return dict(parameters)

    def compute_mean(self) -> float:
        """Return the mean of z."""
        return 0.0

    def sample_errors(
        self, rng: np.random.Generator, shape: tuple[int, ...], parameters: Parameters
    ) -> Array:
        """Return independent draws of z."""
        return self.compute_quantiles(rng.uniform(np.finfo(float).tiny, 1, shape), parameters)

    def compute_row_scales(self, weights: Any) -> Any:
        """Return the noise scale of rows with these `weights`, over sigma."""
        return 1 / weights**self.weight_exponent

    def format_scale(self, is_weighted: bool) -> str:
        """Return a row's scale as `print(model)` shows it."""
        divisor = {0.5: "sqrt(weights)", 1.0: "weights"}.get(
            self.weight_exponent, f"weights**{self.weight_exponent}"
        )
        return "sigma" + f" / {divisor}" * is_weighted

    def format_distribution(self, mean: str, scale: str) -> str:
        """Return the distribution of y as `print(model)` shows it."""
        return f"{self.title}({', '.join([mean, scale, *self.parameter_priors])})"


def require_response_distribution(noise: NoiseModel, purpose: str, remedy: str) -> None:
    """Raise an error if `noise` is only a working likelihood."""
    if noise.is_working_likelihood:
        raise BayeslsqError(
            t"{purpose} needs a distribution for y, but {noise!r} describes only one quantile of it. {remedy}"
        )
