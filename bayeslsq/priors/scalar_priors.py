"""Priors on the scalar parameters: sigma, tau, rho and any that a noise model adds."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np

from bayeslsq.arguments import is_number, require_positive
from bayeslsq.kernels.scale_density import ScaleDensity
from bayeslsq.types import Array


def _format_argument(value: object) -> str:
    return repr(value) if isinstance(value, str) else f"{value:.6g}" if is_number(value) else str(value)


@dataclass(frozen=True, repr=False)
class Specification:
    """An immutable object that prints as the call that constructs it, without the default arguments."""

    def __repr__(self) -> str:
        values = {f.name: getattr(self, f.name) for f in fields(self) if getattr(self, f.name) != f.default}
        arguments = (f"{name}={_format_argument(value)}" for name, value in values.items())
        return f"{type(self).__name__}({', '.join(arguments)})"


@dataclass(frozen=True, repr=False)
class ScalarPrior(Specification, ABC):
    """A prior on one parameter."""

    @abstractmethod
    def build_pymc_variable(self, name: str) -> Any:
        """Add the parameter to the PyMC model in context."""

    def format_equation(self, name: str) -> tuple[str, str]:
        """Return the two sides of the line that `print(model)` shows."""
        return name, f"~ {self}"


@dataclass(frozen=True, repr=False)
class ProperPrior(ScalarPrior):
    """A prior on one parameter that integrates to 1."""

    @abstractmethod
    def compute_log_density(self, values: Array) -> Array:
        """Return the normalized log density of `values`."""

    @abstractmethod
    def sample_values(self, rng: np.random.Generator, count: int) -> Array:
        """Return `count` independent draws."""


@dataclass(frozen=True, repr=False)
class SigmaDensityPrior(ScalarPrior):
    """A prior on a scale whose density is a `ScaleDensity`. It may be improper."""

    @property
    @abstractmethod
    def density(self) -> ScaleDensity:
        """The density, up to a constant."""


@dataclass(frozen=True, repr=False)
class ScalePrior(SigmaDensityPrior, ProperPrior):
    """A proper prior on `sigma` or `tau`."""

    def __post_init__(self) -> None:
        for field in fields(self):
            require_positive(f"{type(self).__name__}'s {field.name}", getattr(self, field.name))

    @property
    @abstractmethod
    def log_normalizer(self) -> float:
        """The log of the integral of `density`."""

    def compute_log_density(self, values: Array) -> Array:
        return self.density.compute_log_density(values) - self.log_normalizer


@dataclass(frozen=True, repr=False)
class HalfNormal(ScalePrior):
    """The absolute value of a normal variable with mean 0, as a prior on `sigma` or `tau`.

    On coefficients it means `Normal(scale=scale, lower=0)`.

    Parameters
    ----------
    scale
        The standard deviation of the normal variable.
    """

    scale: float

    @property
    def density(self) -> ScaleDensity:
        return ScaleDensity(square=0.5 / self.scale**2)

    @property
    def log_normalizer(self) -> float:
        return math.log(self.scale * math.sqrt(math.pi / 2))

    def sample_values(self, rng: np.random.Generator, count: int) -> Array:
        return self.scale * np.abs(rng.standard_normal(count))

    def build_pymc_variable(self, name: str) -> Any:
        import pymc as pm

        return pm.HalfNormal(name, self.scale)


@dataclass(frozen=True, repr=False)
class HalfCauchy(ScalePrior):
    """The absolute value of a Cauchy variable with median 0, as a prior on `sigma` or `tau`.

    Parameters
    ----------
    scale
        The scale of the Cauchy variable, which is the median of this prior.
    """

    scale: float

    @property
    def density(self) -> ScaleDensity:
        return ScaleDensity(cauchy=1.0 / self.scale**2)

    @property
    def log_normalizer(self) -> float:
        return math.log(self.scale * math.pi / 2)

    def sample_values(self, rng: np.random.Generator, count: int) -> Array:
        return self.scale * np.abs(rng.standard_cauchy(count))

    def build_pymc_variable(self, name: str) -> Any:
        import pymc as pm

        return pm.HalfCauchy(name, self.scale)


@dataclass(frozen=True, repr=False)
class InverseGamma(ScalePrior):
    """An inverse gamma prior on the square of `sigma` or `tau`.

    Parameters
    ----------
    shape, scale
        The square v has a density proportional to v**(-shape - 1) exp(-scale / v).
    """

    shape: float
    scale: float

    @property
    def density(self) -> ScaleDensity:
        return ScaleDensity(power=-2.0 * self.shape - 1, inverse=float(self.scale))

    @property
    def log_normalizer(self) -> float:
        return math.lgamma(self.shape) - self.shape * math.log(self.scale) - math.log(2)

    def sample_values(self, rng: np.random.Generator, count: int) -> Array:
        with np.errstate(divide="ignore", over="ignore"):  # a shape near 0 exceeds the range of float64
            return np.sqrt(self.scale / rng.standard_gamma(self.shape, count))

    def build_pymc_variable(self, name: str) -> Any:
        import pymc as pm

        def build_root(shape: Any, scale: Any, size: Any) -> Any:
            return pm.math.sqrt(pm.InverseGamma.dist(shape, scale, size=size))

        transform = pm.distributions.transforms.log
        return pm.CustomDist(
            name, float(self.shape), float(self.scale), dist=build_root, default_transform=transform
        )

    def format_equation(self, name: str) -> tuple[str, str]:
        return f"{name}**2", f"~ {self}"


@dataclass(frozen=True, repr=False)
class ReferencePrior(SigmaDensityPrior):
    """The improper density 1 / sigma, which `sigma=None` selects."""

    density: ClassVar[ScaleDensity] = ScaleDensity(power=-1.0)

    def build_pymc_variable(self, name: str) -> Any:
        import pymc as pm

        value = pm.HalfFlat(name)
        pm.Potential(f"{name}_reference_prior", -pm.math.log(value))
        return value

    def format_equation(self, name: str) -> tuple[str, str]:
        return name, f"~ density 1 / {name}"


@dataclass(frozen=True, repr=False)
class CorrelationPrior(ProperPrior):
    """The uniform prior on (-1, 1)."""

    def compute_log_density(self, values: Array) -> Array:
        return np.full(values.shape, -math.log(2))

    def sample_values(self, rng: np.random.Generator, count: int) -> Array:
        return rng.uniform(-1, 1, count)

    def build_pymc_variable(self, name: str) -> Any:
        import pymc as pm

        return pm.Uniform(name, -1, 1)

    def format_equation(self, name: str) -> tuple[str, str]:
        return name, "~ Uniform(-1, 1)"


type SigmaPrior = float | SigmaDensityPrior | None
