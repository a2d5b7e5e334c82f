"""The noise of `sigma_formula`: normal or Student-t errors whose log scale is linear in further columns."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from bayeslsq.noise.protocol import NoiseModel, Parameters, VectorParameter
from bayeslsq.priors.protocol import TYPICAL_SIGMA
from bayeslsq.priors.scalar_priors import ProperPrior
from bayeslsq.types import Array

SIGMA_BETA = "sigma_beta"
PRIOR_SD = 2.0  # of a row's log scale about the mean of the rows


@dataclass(frozen=True, repr=False)
class MarginalNormal(ProperPrior):
    """The marginal prior of one entry of `sigma_beta`. `VaryingScale` has their joint prior."""

    sd: float

    def compute_log_density(self, values: Array) -> Array:
        return -np.square(values / self.sd) / 2 - math.log(self.sd * math.sqrt(2 * math.pi))

    def sample_values(self, rng: np.random.Generator, count: int) -> Array:
        return rng.normal(0, self.sd, count)

    def build_pymc_variable(self, name: str) -> Any:
        import pymc as pm

        return pm.Normal(name, 0, self.sd)

    def format_equation(self, name: str) -> tuple[str, str]:
        return name, f"~ Normal(0, {self.sd:.6g})"


@dataclass(frozen=True, repr=False, eq=False)
class VaryingScale(NoiseModel):
    """Row i has the noise of `base`, times exp(z[i] @ sigma_beta).

    It has none of the capabilities of `base`, so no algorithm can overlook the scales. The methods that it
    delegates describe the errors after division by those scales.
    """

    name = "sigma_formula"

    base: NoiseModel
    columns: tuple[str, ...]
    center: Array  # priors that scale with sigma use the scale of a row with these z
    whitening: Array  # (z - center) @ whitening has uncorrelated columns of unit size
    prior_factor: Array  # prior_factor @ sigma_beta is standard normal; it is upper triangular
    coefficients: Array | None = None  # sigma_beta, once it is estimated

    @property
    def title(self) -> str:
        return f"{self.base.title} with sigma_formula"

    @property
    def label(self) -> str:
        return f"{self.base.label}, sigma_formula={' + '.join(self.columns)!r}"

    @property
    def loss_degree(self) -> int | None:
        return self.base.loss_degree

    @property
    def element_names(self) -> list[str]:
        """The name of each entry of sigma_beta among the `Parameters`."""
        return [f"{SIGMA_BETA}_{index}" for index in range(len(self.columns))]

    @property
    def prior_root(self) -> Array:
        """A square root of the prior covariance of sigma_beta."""
        return solve_triangular(self.prior_factor, np.eye(len(self.columns)))

    @property
    def parameter_priors(self) -> Mapping[str, ProperPrior]:
        if self.coefficients is not None:
            return self.base.parameter_priors
        priors = map(MarginalNormal, np.linalg.norm(self.prior_root, axis=1).tolist())
        return {**self.base.parameter_priors, **dict(zip(self.element_names, priors, strict=True))}

    @property
    def vector_parameters(self) -> Mapping[str, VectorParameter]:
        labels = dict(zip(self.element_names, self.columns, strict=True))
        return {SIGMA_BETA: VectorParameter("sigma_term", labels)} if self.coefficients is None else {}

    @property
    def tail_index(self) -> float:
        return self.base.tail_index

    def get_coefficients(self, parameters: Parameters) -> Array:
        """Return the estimated sigma_beta, or else its value in `parameters`, with draws on a last axis."""
        if self.coefficients is not None:
            return self.coefficients
        return np.array([parameters[name] for name in self.element_names])

    def compute_scale_factors(self, Z: Array, parameters: Parameters) -> Array:
        """Return exp(Z @ sigma_beta), with a row for each row of `Z`."""
        return np.exp(Z @ self.get_coefficients(parameters))

    def fix_parameters(self, values: Parameters) -> VaryingScale:
        return replace(
            self, base=self.base.fix_parameters(values), coefficients=self.get_coefficients(values)
        )

    def add_derived_parameters(self, parameters: Parameters) -> dict[str, Any]:
        factor = self.compute_scale_factors(self.center, parameters)
        return {**parameters, TYPICAL_SIGMA: parameters["sigma"] * factor}

    def sample_prior(self, rng: np.random.Generator, count: int) -> dict[str, Array]:
        """Return `count` joint draws from the prior of sigma_beta."""
        values = self.prior_root @ rng.standard_normal((len(self.columns), count))
        return dict(zip(self.element_names, values, strict=True))

    def compute_log_priors(self, parameters: Parameters) -> dict[str, Array]:
        """Return the log prior of each entry of sigma_beta given the later ones.

        They sum to the joint one.
        """
        standardized = self.prior_factor @ self.get_coefficients(parameters)
        return {
            name: MarginalNormal(1.0).compute_log_density(values) + math.log(abs(pivot))
            for name, values, pivot in zip(
                self.element_names, standardized, self.prior_factor.diagonal(), strict=True
            )
        }

    def compute_log_density(self, values: Array, scale: Any, parameters: Parameters) -> Array:
        return self.base.compute_log_density(values, scale, parameters)

    def compute_quantiles(self, probabilities: Array, parameters: Parameters) -> Array:
        return self.base.compute_quantiles(probabilities, parameters)

    def compute_variance(self, parameters: Parameters) -> Any:
        return self.base.compute_variance(parameters)

    def sample_errors(
        self, rng: np.random.Generator, shape: tuple[int, ...], parameters: Parameters
    ) -> Array:
        return self.base.sample_errors(rng, shape, parameters)

    def build_pymc_distribution(self, mean: Any, scale: Any, parameters: Parameters) -> Any:
        return self.base.build_pymc_distribution(mean, scale, parameters)

    def format_scale(self, is_weighted: bool) -> str:
        return self.base.format_scale(is_weighted).replace("sigma", f"sigma exp(Z {SIGMA_BETA})", 1)

    def format_distribution(self, mean: str, scale: str) -> str:
        return self.base.format_distribution(mean, scale)


def get_base_noise(noise: NoiseModel) -> NoiseModel:
    """Return the noise model without any `sigma_formula`."""
    return noise.base if isinstance(noise, VaryingScale) else noise


def compute_draw_scales(noise: NoiseModel, Z: Array | None, parameters: Parameters) -> Array:
    """Return sigma for each draw, with a row for each row of `Z` under `sigma_formula`."""
    if Z is None or not isinstance(noise, VaryingScale):
        return parameters["sigma"]
    factors = noise.compute_scale_factors(Z, parameters)
    return parameters["sigma"] * (factors if factors.ndim == 2 else factors[:, None])
