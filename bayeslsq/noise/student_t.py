"""Student's t noise, which gives outliers little weight."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayeslsq.arguments import require_positive
from bayeslsq.capabilities import StudentLoss
from bayeslsq.kernels.noise.nu_prior import MIN_NU, NU_RATE, NU_SHAPE
from bayeslsq.noise.protocol import NoiseModel, Parameters
from bayeslsq.priors.scalar_priors import ProperPrior
from bayeslsq.types import Array


@dataclass(frozen=True, repr=False)
class NuPrior(ProperPrior):
    """The gamma prior of a learned nu, restricted to at least `MIN_NU`."""

    def compute_log_density(self, values: Array) -> Array:
        from scipy.special import gammaincc

        log_normalizer = math.lgamma(NU_SHAPE) + math.log(gammaincc(NU_SHAPE, NU_RATE * MIN_NU) / NU_RATE)
        log_density = (NU_SHAPE - 1) * np.log(NU_RATE * values) - NU_RATE * values - log_normalizer
        return np.where(values >= MIN_NU, log_density, -np.inf)

    def sample_values(self, rng: np.random.Generator, count: int) -> Array:
        from scipy.special import gammainc, gammaincinv

        return gammaincinv(NU_SHAPE, rng.uniform(gammainc(NU_SHAPE, NU_RATE * MIN_NU), 1, count)) / NU_RATE

    def build_pymc_variable(self, name: str) -> Any:
        import pymc as pm

        transform = pm.distributions.transforms.Interval(MIN_NU, None)
        return pm.Gamma(name, NU_SHAPE, NU_RATE, default_transform=transform)

    def format_equation(self, name: str) -> tuple[str, str]:
        return name, f"~ Gamma({NU_SHAPE:g}, rate {NU_RATE:g}), at least {MIN_NU:g}"


@dataclass(frozen=True, repr=False)
class StudentT(StudentLoss, NoiseModel):
    """Errors that are sigma times Student's t. A weight divides a row's squared scale.

    Parameters
    ----------
    nu
        The degrees of freedom: 1 is the Cauchy distribution, and large values approach the normal. By
        default it is learned under Gamma(2, rate 0.1), restricted to at least 0.5.
    """

    name = "student_t"
    title = "Student-t"
    loss_degree = 2

    nu: float | None = None

    def __post_init__(self) -> None:
        if self.nu is not None:
            require_positive("StudentT's nu", self.nu)

    @property
    def parameter_priors(self) -> Mapping[str, ProperPrior]:
        return {"nu": NuPrior()} if self.nu is None else {}

    @property
    def tail_index(self) -> float:
        """A given nu. For a learned one, `compute_variance` decides from the draws."""
        return math.inf if self.nu is None else self.nu

    def get_nu(self, parameters: Parameters) -> Any:
        return parameters["nu"] if self.nu is None else float(self.nu)

    def fix_parameters(self, values: Parameters) -> StudentT:
        return StudentT(values["nu"]) if "nu" in values else self

    def compute_log_density(self, values: Array, scale: Any, parameters: Parameters) -> Array:
        from scipy.special import betaln

        nu = self.get_nu(parameters)
        result = np.log1p(np.square(values / (scale * np.sqrt(nu))))
        result *= -(nu + 1) / 2
        result -= np.log(scale * np.sqrt(nu)) + betaln(nu / 2, 0.5)
        return result

    def compute_quantiles(self, probabilities: Array, parameters: Parameters) -> Array:
        from scipy.special import stdtrit

        return stdtrit(self.get_nu(parameters), probabilities)

    def compute_variance(self, parameters: Parameters) -> Any:
        nu = self.get_nu(parameters)
        return nu / np.where(nu > 2, nu - 2, np.nan)

    def sample_errors(
        self, rng: np.random.Generator, shape: tuple[int, ...], parameters: Parameters
    ) -> Array:
        return rng.standard_t(self.get_nu(parameters), shape)

    def build_pymc_distribution(self, mean: Any, scale: Any, parameters: Parameters) -> Any:
        import pymc as pm

        return pm.StudentT.dist(self.get_nu(parameters), mu=mean, sigma=scale)

    def format_distribution(self, mean: str, scale: str) -> str:
        return f"StudentT({'nu' if self.nu is None else format(self.nu, '.6g')}, {mean}, {scale})"
